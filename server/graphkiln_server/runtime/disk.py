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
from pathlib import Path
from typing import IO, Any

import xxhash

from .memory import Buffer, map_together

log = logging.getLogger(__name__)

MAX_BYTES = 16 << 30
SUFFIX = ".kiln"
# An unfinished write that is this old was left by a server that was killed.
ABANDONED_SECONDS = 3600
_HEADER = struct.Struct("<16s16sQ")  # The checksums of the pickle and of the buffers, and the pickle's length.


class DiskCache:
    def __init__(self, root: Path) -> None:
        self._folder = root / "executables"

    def _is_usable(self) -> bool:
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        status = self._folder.stat()
        if status.st_uid == os.geteuid() and not status.st_mode & 0o022:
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
                    for buffer in buffers:
                        file.readinto(buffer.bytes.data)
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
        if len(description) + sum(buffer.size for buffer in buffers) > MAX_BYTES:
            return  # It would push out every other file, and then go itself.
        try:
            if not self._is_usable():
                return
            with tempfile.TemporaryDirectory(prefix="unfinished-", dir=self._folder) as unfinished:
                with (path := Path(unfinished, key)).open("wb") as file:
                    sums = xxhash.xxh3_128_digest(key.encode() + description), _checksum(buffers)
                    file.writelines([_HEADER.pack(*sums, len(description)), description])
                    file.writelines(buffer.bytes.data for buffer in buffers)
                path.replace(self._folder / f"{key}{SUFFIX}")
            self._evict()
        except OSError as error:
            log.warning("cannot write to the cache: %s", error)

    def _evict(self) -> None:
        """The least recently used files go first."""
        for folder in self._folder.glob("unfinished-*"):
            with contextlib.suppress(OSError):  # Its writer may finish meanwhile.
                if time.time() - folder.stat().st_mtime > ABANDONED_SECONDS:
                    shutil.rmtree(folder)
        files = sorted(((path.stat(), path) for path in self.files()), key=lambda f: -f[0].st_mtime)
        for total, (_, path) in zip(itertools.accumulate(status.st_size for status, _ in files), files, strict=True):
            if total > MAX_BYTES:
                path.unlink(missing_ok=True)


def _description(file: IO[bytes], path: Path) -> tuple[Any, list[int], bytes] | None:
    """The value, and the buffers' lengths and checksum."""
    description_sum, buffers_sum, length = _HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size))
    description = file.read(min(length, path.stat().st_size))
    if xxhash.xxh3_128_digest(path.stem.encode() + description) != description_sum:
        return None
    value, counts = pickle.loads(description)
    return value, counts, buffers_sum


def _checksum(buffers: Sequence[Buffer]) -> bytes:
    checksum = xxhash.xxh3_128()
    for buffer in buffers:
        checksum.update(buffer.bytes.data)
    return checksum.digest()
