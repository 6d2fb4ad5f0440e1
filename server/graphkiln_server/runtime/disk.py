"""The disk cache. It is disposable: whatever is missing or damaged is compiled again.

A file is a checksum, the length of a pickle, the pickle, and then raw buffers. The folder holds
code that the server will run, so it must belong to this user and be closed to others.
"""

from __future__ import annotations

import contextlib
import itertools
import logging
import os
import pickle
import shutil
import struct
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any

import xxhash

from .limits import DEFAULTS
from .memory import Buffer, map_together

log = logging.getLogger(__name__)

SUFFIX, UNFINISHED = ".kiln", "unfinished-"
# An unfinished write that is this old was left by a server that was killed.
ABANDONED_SECONDS = 600
READERS, READ_BYTES = 4, 16 << 20
_HEADER = struct.Struct("<16s16sQ")  # The checksums of the pickle and of the buffers, and the pickle's length.


class DiskCache:
    def __init__(self, root: Path, most_bytes: int = DEFAULTS.disk_cache_bytes) -> None:
        self._folder, self._most_bytes = root / "executables", most_bytes

    def _is_usable(self) -> bool:
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        if _is_private(self._folder.stat()):
            return True
        log.warning("not using the cache in %s, as other users can write to it", self._folder)
        return False

    def read(self, key: str) -> tuple[Any, list[Buffer]] | None:
        path = self._folder / f"{key}{SUFFIX}"
        try:
            if not self._is_usable():
                return None
            with path.open("rb") as file:
                if found := _description(file, path):
                    value, counts, buffers_sum = found
                    buffers = map_together(counts, "cached weights")
                    _fill(buffers, file)
                    if _checksum(buffers) == buffers_sum:
                        with contextlib.suppress(OSError):
                            path.touch()
                        return value, buffers
            log.warning("ignoring the damaged cache file %s", path)
        except FileNotFoundError:
            pass
        except OSError as error:
            log.warning("cannot read the cache: %s", error)
        return None

    def files(self) -> list[Path]:
        return list(self._folder.glob(f"*{SUFFIX}"))

    def peek(self, path: Path) -> Any:
        """A file's value, without its buffers, and without counting as a use. None if it is damaged or gone."""
        with contextlib.suppress(OSError), path.open("rb") as file:
            if self._is_usable() and (found := _description(file, path)):
                return found[0]
        return None

    def write(self, key: str, value: Any, buffers: Sequence[Buffer] = ()) -> None:
        description = pickle.dumps((value, [buffer.size for buffer in buffers]))
        if len(description) + sum(buffer.size for buffer in buffers) > self._most_bytes:
            return  # It would push out every other file, and then go itself.
        try:
            if not self._is_usable():
                return
            with tempfile.TemporaryDirectory(prefix=UNFINISHED, dir=self._folder) as unfinished:
                with (path := Path(unfinished, key)).open("wb") as file:
                    sums = xxhash.xxh3_128_digest(key.encode() + description), _checksum(buffers)
                    file.writelines([_HEADER.pack(*sums, len(description)), description])
                    file.writelines(buffer.bytes.data for buffer in buffers)
                path.chmod(0o600)
                path.replace(self._folder / f"{key}{SUFFIX}")
        except OSError as error:
            log.warning("cannot write to the cache: %s", error)
        self.evict()

    def evict(self) -> None:
        """The least recently used go first, whichever version of graphkiln wrote them and whatever their names."""
        entries, paths = [], []
        with contextlib.suppress(OSError):
            paths = list(self._folder.iterdir()) if self._is_usable() else []
        for path in paths:
            with contextlib.suppress(OSError):  # Another server may be at work here.
                statuses = [each.lstat() for each in ([path] if path.is_symlink() else [path, *path.glob("**/*")])]
                entries.append((max(s.st_mtime for s in statuses), sum(s.st_size for s in statuses), path))
        total = sum(size for _, size, _ in entries)
        for used_at, size, path in sorted(entries):
            is_unfinished = path.name.startswith(UNFINISHED)
            if time.time() - used_at > ABANDONED_SECONDS if is_unfinished else total > self._most_bytes:
                with contextlib.suppress(OSError):
                    shutil.rmtree(path) if is_unfinished else path.unlink()
                    total -= size


def _is_private(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid() and not status.st_mode & 0o022


def _description(file: IO[bytes], path: Path) -> tuple[Any, list[int], bytes] | None:
    """The value, and the buffers' lengths and checksum."""
    # Whoever can write to a folder above ours could have swapped it since it was checked.
    if not _is_private(os.fstat(file.fileno())):
        return None
    description_sum, buffers_sum, length = _HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size))
    description = file.read(min(length, path.stat().st_size))
    if xxhash.xxh3_128_digest(path.stem.encode() + description) != description_sum:
        return None
    value, counts = pickle.loads(description)
    return value, counts, buffers_sum


def _fill(buffers: Sequence[Buffer], file: IO[bytes]) -> None:
    """On several threads, as most of the time goes on the first touch of each page. The checksum shows a short read."""
    parts = [x.bytes[start : start + READ_BYTES] for x in buffers for start in range(0, x.size, READ_BYTES)]
    offsets = itertools.accumulate(map(len, parts), initial=file.tell())
    with ThreadPoolExecutor(READERS) as threads:
        list(threads.map(lambda part, offset: os.preadv(file.fileno(), [part], offset), parts, offsets))


def _checksum(buffers: Sequence[Buffer]) -> bytes:
    checksum = xxhash.xxh3_128()
    for buffer in buffers:
        checksum.update(buffer.bytes.data)
    return checksum.digest()
