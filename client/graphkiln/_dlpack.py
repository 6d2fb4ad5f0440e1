"""NumPy views of other libraries' tensors, also of types that NumPy itself refuses to import."""

from __future__ import annotations

import ctypes
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

# From dlpack.h: the devices whose memory the CPU can read, and the codes of types.
_HOST_DEVICES = {1, 3, 11, 13}
_UNSIGNED = 1
_STAND_INS = {
    4: ml_dtypes.bfloat16,
    6: np.bool_,
    10: ml_dtypes.float8_e4m3fn,
    11: ml_dtypes.float8_e4m3fnuz,
    12: ml_dtypes.float8_e5m2,
    13: ml_dtypes.float8_e5m2fnuz,
    14: ml_dtypes.float8_e8m0fnu,
}
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Description(ctypes.Structure):
    """The start of a DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("rank", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
    )


class _AsUnsigned:
    """An export whose description says unsigned integers, if its real type is one that NumPy may refuse."""

    def __init__(self, tensor: Any) -> None:
        self._capsule, self.__dlpack_device__ = tensor.__dlpack__(), tensor.__dlpack_device__
        description = _Description.from_address(_capsule_pointer(self._capsule, b"dltensor"))
        self.dtype = _STAND_INS.get(description.type_code)
        if self.dtype:
            description.type_code = _UNSIGNED

    def __dlpack__(self, **_: object) -> Any:
        return self._capsule


def view(tensor: Any) -> NDArray[Any]:
    if tensor.__dlpack_device__()[0] not in _HOST_DEVICES:
        raise BufferError("it is in a device's memory, so copy it to the host first, as PyTorch's `.cpu()` does")
    if hasattr(tensor, "resolve_neg"):
        # PyTorch will not export a tensor that it tracks, and would drop a negation that it has put off.
        tensor = tensor.detach().resolve_neg()
    try:
        return np.from_dlpack(tensor)
    except (BufferError, RuntimeError):
        export: Any = _AsUnsigned(tensor)
        return np.asarray(np.from_dlpack(export).view(export.dtype))
