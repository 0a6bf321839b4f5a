"""The `batchnlp` command. Each subcommand imports the numerical packages itself, so that help is instant."""

import atexit
import gc
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

import batchnlp
from batchnlp.cli import bench, check, dataset, evaluate, info, solve, train

_OBJECTS_PER_COLLECTION = 200_000

app = typer.Typer(
    help="Evaluate and score batches of nonlinear programs.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("info")(info.run)
app.command("eval")(evaluate.run)
app.command("check")(check.run)
app.command("solve")(solve.run)
app.command("dataset")(dataset.run)
app.command("train")(train.run)
app.command("bench")(bench.run)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"batchnlp {batchnlp.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the release.")
    ] = False,
) -> None:
    """Options that come before the command."""


def main(args: Sequence[str] | None = None) -> None:
    """Run the command and exit: with 0, with 1 after an error, or with 2 if the command line is wrong."""
    if args is None:  # the process is the command's own
        # Imports and tracing make many objects that last, which the collector would visit again and again.
        gc.set_threshold(_OBJECTS_PER_COLLECTION)
        atexit.register(gc.freeze)
    try:
        app(args, prog_name="batchnlp")
    except Exception as error:
        from batchnlp.cli.terminal import error_line

        print(error_line(error), file=sys.stderr)
        sys.exit(1)
