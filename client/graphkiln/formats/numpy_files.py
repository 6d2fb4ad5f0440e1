"""NumPy's .npy and .npz files. Nothing is ever unpickled.

`np.load` and `np.savez` confuse some names, such as "file" or "x.npy", so archives are opened here.
"""

from __future__ import annotations

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from ..errors import InvalidDataType, InvalidFile


def read(file: Path) -> NDArray[Any] | dict[str, NDArray[Any]]:
    """One array or several by name, whichever the file holds."""
    try:
        with file.open("rb") as stream:
            if stream.peek().startswith(npy.MAGIC_PREFIX):
                return npy.read_array(stream, allow_pickle=False)
            with zipfile.ZipFile(stream) as archive:
                return {
                    name.removesuffix(".npy"): npy.read_array(archive.open(name), allow_pickle=False)
                    for name in archive.namelist()
                }
    except OSError as error:
        raise InvalidFile(f"cannot read {file}: {error.strerror or error}") from None
    except Exception as error:  # Damage surfaces as almost any class, from zlib, tokenize, zipfile or NumPy.
        raise InvalidFile(f"{file} is not a whole .npy or .npz file of numbers: {error}") from None


def write(stream: IO[bytes], arrays: Mapping[str, NDArray[Any]]) -> None:
    with zipfile.ZipFile(stream, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array(member, array.astype(stored_type(array.dtype), copy=False), allow_pickle=False)


def stored_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The type itself if a file can name it. Those that NumPy lacks, such as bf16, are widened exactly."""
    if dtype.type.__module__ == np.__name__:
        return dtype
    return np.dtype(np.int8 if "int" in dtype.name else np.float32)


def restore(array: NDArray[Any], dtype: np.dtype[Any], label: str) -> NDArray[Any]:
    """An array from a file, as a type that files cannot name. Any other is left as it is."""
    if stored_type(dtype) == dtype:
        return array
    if array.dtype == np.dtype((np.void, dtype.itemsize)):  # This is what `np.save` makes of such a type.
        return array.view(dtype)
    if array.dtype != stored_type(dtype):
        raise InvalidDataType(f"{label} is {dtype}, so its file must hold {stored_type(dtype)}, not {array.dtype}")
    narrowed = array.astype(dtype)
    if array.dtype.kind == "i" and (narrowed.astype(array.dtype) != array).any():
        raise InvalidDataType(f"{label} is {dtype}, but its file holds values outside that range")
    return narrowed
