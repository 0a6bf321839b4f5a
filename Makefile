PYTHON ?= python3
BIN := .venv/bin
OUT ?= build/$@
GPU_PYTHON ?= 3.12

.PHONY: demo test lint docs bench emulate gpu gpu-wheels ptxas

# Solves 2,000 optimal power flows with random loads, and scores the answers.
demo: .venv/base
	rm -rf build/demo
	$(BIN)/batchnlp dataset ac-opf:118 --samples 2000 --out build/demo
	$(BIN)/batchnlp eval ac-opf:118 --dataset build/demo --x build/demo/test/ACOPF/primal.h5

test: .venv/dev
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist worksteal

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy

docs: .venv/dev
	$(BIN)/mkdocs build -q

bench: .venv/dev
	$(BIN)/python -m benchmarks.cpu --out $(OUT) $(if $(STEPS),--step $(STEPS))

# A power grid evaluated and solved on its compiled PTX, with no GPU. PROBLEM= names another model.
emulate: .venv/dev
	$(BIN)/python -m tests.emulator $(PROBLEM)

# With the host's own Python, since a GPU host may have no way to install anything.
# WITHIN=9.5 stops before a step that may end later than so many minutes, and FROM= goes on from there.
gpu:
	$(PYTHON) -m benchmarks.gpu --out $(OUT) $(if $(STEPS),--step $(STEPS)) \
		$(if $(FROM),--from $(FROM)) $(if $(WITHIN),--within $(WITHIN))

# For a GPU host with no index: run this elsewhere, and bring .wheels along.
# batchnlp's own wheel gives only its metadata; the code that runs is the checkout's.
gpu-wheels:
	rm -rf .wheels
	$(PYTHON) -m pip download -q --no-deps -d .wheels --only-binary :all: --python-version $(GPU_PYTHON) \
		--platform manylinux_2_28_x86_64 --platform manylinux2014_x86_64 \
		filelock platformdirs proclimits qdldl threadpoolctl
	$(PYTHON) -m pip wheel -q --no-deps -w .wheels .

# Each CUDA kernel's registers and spills; it needs no GPU.
ptxas: .venv/dev
	$(BIN)/python -m benchmarks.gpu_assembly

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/base: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

.venv/dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e ".[dev]"
	touch $@
