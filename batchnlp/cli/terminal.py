"""What the commands print."""

import errno
import io
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from rich.console import Console, RenderableType

from batchnlp.display import as_json_values, printable
from batchnlp.files.drafts import naming

# Errors whose message was written for the user. Any other is given with its type.
_EXPLAINED = (ValueError, IndexError, TypeError, OSError, ImportError, RuntimeError)


@contextmanager
def _printing() -> Iterator[None]:
    try:
        with naming(Path("standard output")):
            yield
    except OSError as error:
        if error.errno != errno.EPIPE:  # Typer ends quietly after that one
            with suppress(OSError):
                sys.stdout.close()  # else Python tries again at exit, and prints a second error
        raise


def show(*parts: RenderableType) -> None:
    """Print to standard output. Brackets and colons in the text mean nothing special."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a pipe on Windows has no θ
    console = Console(markup=False, emoji=False, highlight=False)
    with _printing():
        for part in parts:
            console.print(part)


def show_json(document: Any) -> None:
    """Print strictly valid JSON: NaN and infinity become null."""
    with _printing():
        print(json.dumps(as_json_values(document), indent=2), flush=True)


def error_line(error: Exception) -> str:
    """An error as a single line of plain text."""
    message = " ".join(line.strip() for line in str(error).splitlines())
    if not (message and isinstance(error, _EXPLAINED)):
        message = f"{type(error).__name__}: {message}".removesuffix(": ")
    return f"Error: {printable(message)}"
