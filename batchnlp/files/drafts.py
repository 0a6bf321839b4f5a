"""Files that are written as drafts, and take their place in one step once they are complete."""

import glob
import io
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from batchnlp.files.claims import InUseError, claimed

_PREFIX, _DRAFT, _MARKER = ".batchnlp-", "draft", "lease"
_DRAFTS = f"{_PREFIX}????????/{_DRAFT}.*"
_ABANDONED_SECONDS = 3600


class WriteError(OSError, ValueError):
    """A file cannot be written. The message names it, and `errno` and `strerror` are the system's."""

    def __str__(self) -> str:
        return f"cannot write {self.filename}: {self.strerror}"


@contextmanager
def naming(target: Path) -> Iterator[None]:
    """Turn the system's errors, which name a draft or nothing, into ones that name `target`."""
    try:
        yield
    except OSError as error:
        raise WriteError(error.errno, error.strerror or str(error), str(target)) from error


class _Draft(io.FileIO):
    def __init__(self, path: Path, target: Path) -> None:
        self.target = target
        super().__init__(path, "w+")

    def write(self, data: Any) -> int:
        with naming(self.target):
            return super().write(data)

    def truncate(self, size: int | None = None) -> int:
        with naming(self.target):
            return super().truncate(size)


def open_draft(path: Path, target: Path) -> io.BufferedRandom:
    """A new file at `path` whose errors name `target`, whichever library meets them."""
    with naming(target):
        return io.BufferedRandom(_Draft(path, target))


def sync(stream: io.BufferedRandom, target: Path) -> None:
    """Wait until the contents have reached the disk."""
    with naming(target):
        stream.flush()
        os.fsync(stream.fileno())


def release_cache(stream: io.IOBase) -> None:
    """Let the system write the file out and reuse its cached pages, so that a huge one displaces nothing."""
    if sys.platform == "linux":
        os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@contextmanager
def hdf5_file(stream: io.BufferedRandom, attributes: Mapping[str, Any], **options: Any) -> Iterator[Any]:
    """A new HDF5 file in a draft. Given a path in its place, HDF5 crashes the process on a full disk."""
    import h5py  # slow to import

    with h5py.File(stream, "w", **options) as file:
        file.attrs.update(attributes)
        yield file


def followed(path: Path) -> Path:
    """Where `path` leads. A link stays, and the file that it names is written, whether it exists or not."""
    return Path(os.path.realpath(path))


def require_writable(path: Path) -> None:
    """Refuse what a rename would replace although it is no file to write to."""
    if path.is_dir():
        raise ValueError(f"cannot write {path}: it is a folder")
    if os.path.lexists(followed(path)) and not path.is_file():
        raise ValueError(f"cannot write {path}: it is not a regular file")
    if path.exists() and not os.access(path, os.W_OK):
        raise ValueError(f"cannot write {path}: it is read-only")


def _clear_if_abandoned(folder: Path) -> None:
    touched = {file.name: file.stat().st_mtime for file in folder.iterdir()}
    # Only on the machine that ran it can a process be known at once to be dead.
    if time.time() - max(touched.values(), default=0) < _ABANDONED_SECONDS:
        if _MARKER not in touched:
            return
        with claimed(folder / _MARKER, folder, wait=False):
            pass
    shutil.rmtree(folder)


@contextmanager
def draft_folder(path: Path) -> Iterator[Path]:
    """A private folder beside `path`. Those that killed runs have left there are removed first."""
    require_writable(path)
    parent = followed(path).parent
    for other in {Path(draft).parent for draft in glob.glob(_DRAFTS, root_dir=parent)}:
        with suppress(OSError, InUseError):  # it is live, another user's, or just gone
            _clear_if_abandoned(parent / other)
    with ExitStack() as stack:
        with naming(path):
            private = tempfile.TemporaryDirectory(prefix=_PREFIX, dir=parent, ignore_cleanup_errors=True)
            folder = Path(stack.enter_context(private))
            stack.enter_context(claimed(folder / _MARKER, path))
            (folder / f"{_DRAFT}.owned").touch()  # only now, so that no live folder is found without a claim
        yield folder


@contextmanager
def replacing(path: Path, folder: Path | None = None) -> Iterator[io.BufferedRandom]:
    """A draft that replaces `path` if the block ends without an error.

    It lies in a `draft_folder` of its own, or in a `folder` on the same disk that only the caller uses.
    """
    with ExitStack() as stack:
        draft = (folder or stack.enter_context(draft_folder(path))) / _DRAFT
        with open_draft(draft, path) as stream:
            yield stream
            sync(stream, path)
        with naming(path):
            if path.exists():
                shutil.copymode(path, draft)
            draft.replace(followed(path))
