"""The disk cache of compiled kernels: one checksummed file per content hash, published by rename."""

import functools
import hashlib
import os
import stat
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import platformdirs

_CHECKSUM_BYTES = 32


def content_key(*parts: object) -> str:
    """A hash of the `repr` of everything that shapes a kernel's machine code."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:40]


@functools.cache
def source_key(*patterns: str) -> str:
    """A hash of the files of this package that match `patterns`."""
    package = Path(__file__).parent
    return content_key(*(path.read_bytes() for pattern in patterns for path in sorted(package.glob(pattern))))


def maker_key(make: Callable[..., object]) -> str:
    """A hash of a function that makes kernels, with all the source of its subpackage."""
    subpackage = make.__module__.removeprefix("batchnlp.kernels.").split(".")[0]
    return content_key(
        source_key(f"{subpackage}/**/*.py", f"{subpackage}.py"), make.__module__, make.__name__
    )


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
