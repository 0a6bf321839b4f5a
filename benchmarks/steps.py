"""Run a list of commands in turn, each within a time limit, and keep what they print in a folder."""

import argparse
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.report import table

ROOT = Path(__file__).parents[1]


class Step(NamedTuple):
    """A command line, in which the word `python` is this interpreter and `{out}` is the folder."""

    command: str
    minutes: float


def run_step(name: str, step: Step, folder: Path, seconds: float, environment: Mapping[str, str]) -> str:
    """Run one step into NAME.md, with its standard error in NAME.log, and say how it ended."""
    words = [sys.executable if word == "python" else word.format(out=folder) for word in step.command.split()]
    if shutil.which(words[0]) is None:
        return f"skipped: no {words[0]} on the PATH"
    with (folder / f"{name}.md").open("w") as output, (folder / f"{name}.log").open("w") as log:
        print(shlex.join(words), file=log, flush=True)
        # A group of its own, so that the limit also ends its workers and compilers.
        process = subprocess.Popen(
            words, cwd=ROOT, env={**os.environ, **environment}, stdout=output, stderr=log, process_group=0
        )
        try:
            status = process.wait(seconds)
        except subprocess.TimeoutExpired:
            return "**out of time**"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
    return f"**failed** with status {status}" if status else "done"


def run_steps(
    steps: Mapping[str, Step],
    description: str | None,
    arguments: Sequence[str] | None,
    publish: Callable[[str, str], None],
) -> int:
    """Run the steps that the command line chooses. A failure stops nothing, and makes the result 1.

    `publish` gets the name and the output of each step that succeeds.
    """
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument("--step", nargs="+", choices=steps, default=list(steps))
    parser.add_argument("--minutes", type=float, help="the limit of each step, in place of its own")
    options = parser.parse_args(arguments)
    folder, rows = options.out.resolve(), []
    folder.mkdir(parents=True, exist_ok=True)
    for name in options.step:
        print(f"{name}: {steps[name].command}", file=sys.stderr, flush=True)
        begin, seconds = time.perf_counter(), 60 * (options.minutes or steps[name].minutes)
        result = run_step(name, steps[name], folder, seconds, {"PYTHONUNBUFFERED": "1"})
        if result == "done":
            publish(name, (folder / f"{name}.md").read_text(encoding="utf-8"))
        rows.append({"step": name, "result": result, "seconds": f"{time.perf_counter() - begin:.0f}"})
        (folder / "summary.md").write_text(table(rows) + "\n", encoding="utf-8")
    print(f"\n{table(rows)}\n\nEach step's output is in {folder}.")
    return int(any(row["result"].startswith("**") for row in rows))
