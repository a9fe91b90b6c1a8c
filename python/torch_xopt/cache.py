"""The compile cache. An entry appears whole or not at all, and locks only save work."""

import contextlib
import fcntl
import os
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

from . import _runtime
from .messages import warn_once

_SUFFIX = ".xopt-cache"
_PATIENCE_SECONDS = 120


def write_atomically(path: Path, contents: bytes) -> None:
    draft = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        draft.write_bytes(contents)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _get_folder() -> Path:
    shared = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "xopt")
    return Path(os.path.expanduser(os.environ.get("XOPT_CACHE_DIR") or shared))


def _get_limit() -> int:
    text = os.environ.get("XOPT_CACHE_BYTES", str(2**30)).strip()
    if not text.isdecimal():
        raise ValueError(f"expected XOPT_CACHE_BYTES to be a number of bytes, found {text!r}")
    return int(text)


def _evict(folder: Path, limit: int) -> None:
    """Keeps the most recently used. Drafts that a killed process left go the same way."""
    entries = []
    for path in folder.glob(f"*{_SUFFIX}"):
        with contextlib.suppress(FileNotFoundError):
            entries.append((path.stat(), path))
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        if (limit := limit - status.st_size) < 0:
            path.unlink(missing_ok=True)


@contextlib.contextmanager
def _taking_turns(path: Path) -> Iterator[None]:
    """Waits for another process that builds `path`, unless it dies or takes too long."""
    lock = path.with_suffix(".lock")
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            file = stack.enter_context(lock.open("ab"))
            stack.callback(_remove, lock)
            for _ in range(_PATIENCE_SECONDS * 20):
                with contextlib.suppress(BlockingIOError):
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                time.sleep(1 / 20)
        yield


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()


def _read(path: Path) -> tuple[bytes, ...] | None:
    with contextlib.suppress(RuntimeError):
        parts = _runtime.read_archive(os.fsencode(path))
        with contextlib.suppress(OSError):
            os.utime(path)
        return parts
    return None


def _store(path: Path, parts: tuple[bytes, ...], limit: int) -> tuple[bytes, ...]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, _runtime.pack_archive(*parts))
        _evict(path.parent, limit)
    except OSError as error:
        warn_once(f"cannot store compiled code in {path.parent}: {error.strerror}")
    return parts


def fetch(key: str, build: Callable[[], tuple[bytes, ...]]) -> tuple[bytes, ...]:
    """The parts stored under `key`, or else those that `build` makes, which are then stored."""
    path, limit = _get_folder() / f"{key}{_SUFFIX}", _get_limit()
    if parts := _read(path):
        return parts
    with _taking_turns(path):
        return _read(path) or _store(path, build(), limit)
