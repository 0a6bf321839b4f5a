"""The disk cache of compiled kernels: one checksummed file per content hash, published by rename."""

import functools
import hashlib
import os
import stat
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import platformdirs

_CHECKSUM_BYTES = 32
_PACKAGE = Path(__file__).parents[1]


def content_key(*parts: object) -> str:
    """A hash of the `repr` of everything that shapes a kernel's machine code."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:40]


@functools.cache
def _source_key() -> str:
    """Kernels take helpers and constants from all over this package, so every file of it counts."""
    digests = [hashlib.sha256(path.read_bytes()).digest() for path in sorted(_PACKAGE.rglob("*.py"))]
    # Numba compiles Python's bytecode, and NumPy works out the kernels' constants.
    return content_key(digests, sys.implementation.cache_tag, np.__version__)


def maker_key(make: Callable[..., object]) -> str:
    """A hash of a function of this package that makes kernels, with all the source that it can reach."""
    return content_key(_source_key(), make.__module__, make.__name__)


def cache_folder() -> Path:
    """Where kernels are kept. Users who share `BATCHNLP_CACHE_DIR` each get their own folder in it."""
    root = os.environ.get("BATCHNLP_CACHE_DIR") or platformdirs.user_cache_dir("batchnlp")
    return Path(root).expanduser() / (f"kernels-{os.getuid()}" if os.name == "posix" else "kernels")


def is_cached(key: str) -> bool:
    return os.path.exists(cache_folder() / key)


def cached(key: str, build: Callable[[], bytes]) -> bytes:
    """The entry `key`; it is built and stored if it is missing or damaged."""
    try:
        entry = (_private_folder() / key).read_bytes()
        if entry[:_CHECKSUM_BYTES] == _checksum(key, entry[_CHECKSUM_BYTES:]):
            return entry[_CHECKSUM_BYTES:]
    except OSError:
        pass  # a miss; a folder that cannot be used is reported below
    payload = build()
    try:
        _publish(_private_folder() / key, _checksum(key, payload) + payload)
    except OSError as error:
        reason = error.strerror or error
        message = (
            f"cannot keep kernels in {cache_folder()} ({reason}); set BATCHNLP_CACHE_DIR to a usable folder"
        )
        warnings.warn(message, RuntimeWarning, stacklevel=1)
    return payload


def _checksum(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).digest()


def _private_folder() -> Path:
    """The cache holds machine code, so nobody else may be able to write to it."""
    folder = cache_folder()
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    is_exposed = os.name == "posix" and (status.st_uid != os.getuid() or status.st_mode & 0o022)
    if is_exposed or not stat.S_ISDIR(status.st_mode):
        raise PermissionError("it is a link, or other users can write to it")
    return folder


def _publish(path: Path, content: bytes) -> None:
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".draft-")
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
