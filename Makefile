PYTHON ?= python3
BIN := .venv/bin
OUT ?= build/$@

.PHONY: demo test lint docs bench gpu

demo: .venv/base
	$(BIN)/batchnlp eval ac-opf:1354 --batch 1024

test: .venv/dev
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/dev
	$(BIN)/mkdocs build -q

bench: .venv/dev
	$(BIN)/python -m benchmarks.cpu --out $(OUT) $(if $(STEPS),--step $(STEPS))

# With the host's own Python, since a GPU host may have no way to install anything.
gpu:
	$(PYTHON) -m benchmarks.gpu --out $(OUT) $(if $(STEPS),--step $(STEPS))

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/base: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

.venv/dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e ".[dev]"
	touch $@
