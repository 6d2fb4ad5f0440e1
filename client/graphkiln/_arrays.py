"""From what people hold to an array of the type that is needed, without losing anything."""

from __future__ import annotations

from typing import Any, Protocol, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _dlpack
from .errors import InvalidArguments, InvalidDataType
from .types import DataType


class SupportsDLPack(Protocol):
    def __dlpack__(self, *arguments: Any, **options: Any) -> Any: ...


Data: TypeAlias = ArrayLike | SupportsDLPack

_FIRST_ROUNDED = 2.0**53


def as_array(value: Data, label: str, dtype: np.dtype[Any] | None = None) -> NDArray[Any]:
    """It shares the value's memory, whatever the strides and byte order, unless the type must change."""
    array = value if type(value) is np.ndarray else _view(value, label)
    if dtype is None or array.dtype == dtype or array.dtype.newbyteorder("=") == dtype:
        return array
    is_typed = not _is_python_number(value)
    result = _convert(array, dtype, label, is_typed=is_typed)
    if not is_typed and _is_float(array.dtype) and not _is_float(dtype) and (abs(array) >= _FIRST_ROUNDED).any():
        # NumPy makes floats of a list that has a float, or integers of both 63 and 64 bits.
        return _convert(np.array(value, object).astype(np.uint64 if dtype.kind == "u" else np.int64), dtype, label)
    return result


def _view(value: Any, label: str) -> NDArray[Any]:
    if isinstance(value, np.ndarray) and np.ma.is_masked(value):
        raise InvalidArguments(f"{label} has masked elements; pass `.filled(value)` to say what they are")
    try:
        if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
            return _dlpack.view(value)
        array = np.asarray(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InvalidArguments(f"{label} is not an array that can be read: {error}") from None
    if array.dtype == object:
        raise InvalidArguments(f"{label} is not an array of numbers that fit in 64 bits, but a {type(value).__name__}")
    return array


def _is_python_number(value: object) -> bool:
    """Or nested lists of them."""
    while isinstance(value, list | tuple) and value:
        value = value[0]
    return type(value) in (bool, int, float, list, tuple)


def _is_float(dtype: np.dtype[Any]) -> bool:
    return "float" in dtype.name  # ml_dtypes' types have no kind that tells.


def _convert(array: NDArray[Any], dtype: np.dtype[Any], label: str, *, is_typed: bool = True) -> NDArray[Any]:
    """Floats only widen, so that whether a call works never hangs on their rounding. Integers go wherever they fit.

    Python's floats have no width that anyone chose, so they are rounded to any float type.
    """
    needs = f"{label} must be {dtype}"
    advice = f"pass `numpy.asarray(x).astype({dtype.name!r})` if that loss is meant"
    try:
        DataType.of(array.dtype)
    except InvalidDataType:
        raise InvalidDataType(f"{needs}, not {array.dtype}") from None
    from_float, to_float = _is_float(array.dtype), _is_float(dtype)
    if from_float and is_typed and not (to_float and dtype.itemsize > array.itemsize):
        raise InvalidDataType(f"{needs}, not {array.dtype}, whose values may not fit; {advice}")
    if (
        array.dtype.kind in "biuf"
        and dtype.kind in "iuf"
        and dtype.itemsize > array.itemsize
        and np.can_cast(array.dtype, dtype)
    ):
        return array.astype(dtype)
    # Not every pair of narrow types has a cast, but all have one to and from these.
    wide = np.float64 if from_float else np.uint64 if array.dtype.kind == "u" else np.int64
    with np.errstate(all="ignore"):
        source = array.astype(wide, copy=False)
        result = source.astype(dtype)
        roughly = result.astype(np.float64)
        if from_float and to_float and not is_typed:
            # An overflow gives an infinity, a NaN or the largest value, depending on the type.
            limits = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
            kept = np.isclose(roughly, source, float(limits.eps) / 2, float(limits.tiny), equal_nan=True)
        else:
            # The way back alone misses a wrap around both ways, and f64 alone the last bits of a 64-bit integer.
            kept = ((result.astype(wide) == source) & (roughly == source)) | (np.isnan(roughly) & np.isnan(source))
    if not kept.all():
        raise InvalidDataType(f"{needs}, which cannot hold its value {source[~kept].flat[0]}; {advice}")
    return result
