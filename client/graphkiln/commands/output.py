"""The file that a command writes, which is never left half written."""

from __future__ import annotations

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from ..errors import InvalidFile


@contextlib.contextmanager
def replacing(file: Path) -> Iterator[IO[bytes]]:
    """A stream that becomes the file only if the block succeeds. A file that cannot be written fails on entry."""
    target = Path(os.path.realpath(file))
    draft = target.parent / f".graphkiln-{secrets.token_hex(8)}"
    try:
        if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
            raise InvalidFile(f"cannot write {file}: it is read-only, or not a regular file")
        with draft.open("xb") as stream:
            if target.exists():
                shutil.copymode(target, draft)
            yield stream
        draft.replace(target)
    except OSError as error:
        raise InvalidFile(f"cannot write {file}: {error.strerror or error}") from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
