"""Inputs as people hold them, and the conversions that lose nothing."""

import ctypes
import itertools
import math
import tracemalloc
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import graphkiln as gk
from graphkiln._arrays import as_array

PORTS = gk.LogicalTensor(0, "f32", ["n"]), gk.LogicalTensor(1, "s32", ["m"])
GRAPH = gk.Graph(gk.Op(n, gk.Operator("", "Neg", 17), [x], [gk.LogicalTensor(n + 2)]) for n, x in enumerate(PORTS))


@pytest.fixture(scope="module")
def negate(client):
    model = client.compile(GRAPH)
    return lambda floats=(), integers=(): [x.tolist() for x in model.run({0: floats, 1: integers}).values()]


class Foreign:
    """Another library's tensor, which has only DLPack. `code` is its DLDataTypeCode, if NumPy has no such type."""

    def __init__(self, array, code=None, device=1):
        self._array, self._code, self._device = array, code, device

    def __dlpack_device__(self):
        return self._device, 0

    def __dlpack__(self, stream=None):
        if self._code is None:
            return self._array.__dlpack__()
        capsule = self._array.view(f"u{self._array.itemsize}").__dlpack__()
        signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        address = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        ctypes.c_uint8.from_address(address + 20).value = self._code
        return capsule


def test_lists_narrower_types_and_dlpack_are_taken(negate):
    assert negate([0.1, math.inf], [1, True]) == [[-np.float32(0.1), -math.inf], [-1, -1]]
    assert negate(np.float16([1.5]), np.int64([2**31 - 1])) == [[-1.5], [1 - 2**31]]
    assert negate(np.uint8([255]), range(2)) == [[-255], [0, -1]]
    assert negate(Foreign(np.arange(6, dtype=np.float32)[::2]), [3.0]) == [[0, -2, -4], [-3]]
    assert negate(Foreign(np.array([1.5, 9, 2], ml_dtypes.bfloat16)[::2], code=4)) == [[-1.5, -2], []]


REFUSED = {
    r"float32, not float64.*astype\('float32'\)": {"floats": np.zeros(2)},
    "float32, not float64": {"floats": [np.float64(1)]},
    "int32, not float32": {"integers": np.float32([1])},
    "cannot hold its value 16777217": {"floats": np.int64([1, 2**24 + 1])},
    "cannot hold its value 1e\\+39": {"floats": [1e39]},
    "cannot hold its value 2147483648": {"integers": [2**31]},
    "cannot hold its value 0.5": {"integers": [1, 0.5]},
    "cannot hold its value nan": {"integers": [math.nan]},
    "not complex": {"floats": [1j]},
    "not <U": {"floats": ["1"]},
    "fit in 64 bits": {"integers": [2**70]},
    "NoneType": {"floats": None},
    "masked": {"floats": np.ma.array(np.float32([1, 2]), mask=[0, 1])},
    r"\.cpu\(\)": {"floats": Foreign(np.float32([1]), device=2)},
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_would_lose_something_is_refused_with_advice(negate, message):
    with pytest.raises((gk.InvalidDataType, gk.InvalidArguments), match=message):
        negate(**REFUSED[message])


@pytest.mark.parametrize(("values", "dtype"), [([2**63 + 1, 1], np.uint64), ([-(2**53) - 1, 1.0], np.int64)])
def test_a_list_keeps_every_bit_of_its_integers(values, dtype):
    assert as_array(values, "x", np.dtype(dtype)).tolist() == values


@pytest.mark.parametrize(("value", "dtype"), [(1000.0, "f4_e2m1"), (math.inf, "f8_e4m3"), (-1e6, "f16")])
def test_an_overflow_is_refused_however_the_type_shows_it(client, value, dtype):
    with pytest.raises(gk.InvalidDataType, match="cannot hold"):
        client.upload([1e-30, 1.3, value], dtype=dtype)
    assert client.upload([1e-30, 1.3], dtype=dtype).numpy().tolist() == pytest.approx([0, 1.3], abs=0.25)


def test_constants_uploads_and_writes_convert_too(client):
    assert client.compile(GRAPH, constants={0: [0.5]}).run({1: []})[2].tolist() == [-0.5]
    for dtype in ("bf16", gk.DataType.bf16, ml_dtypes.bfloat16):
        resident = client.upload([1, 2.5], dtype=dtype)
        resident.write([3, 4.5])
        assert (resident.dtype, resident.numpy().tolist()) == (ml_dtypes.bfloat16, [3, 4.5])
    with pytest.raises(gk.InvalidArguments, match="not a data type"):
        client.upload([1], dtype="real")
    with pytest.raises(gk.InvalidArguments, match=r"numpy\(\)"):
        np.asarray(resident)


def test_no_conversion_between_any_two_types_changes_a_value():
    def exactly(array):
        value = array.astype(np.float64).item() if "float" in array.dtype.name else int(array.item())
        return Fraction(value) if math.isfinite(value) else str(value)

    types = [dtype.numpy for dtype in gk.DataType if dtype.name not in ("undef", "f4_e3m0")]
    patterns = [b"\0" * 8, b"\1" + b"\0" * 7, b"\xff" * 8, b"\x7f" * 8, b"\x80" * 8, b"\xff" * 7 + b"\x7f", b"\x03" * 8]
    taken = set()
    for source, target, pattern in itertools.product(types, types, patterns):
        with np.errstate(all="ignore"):
            array = np.frombuffer(pattern, source, 1)
            array = array.astype(np.float32).astype(source) if array.itemsize == 1 else array
            try:
                result = as_array(array, "x", target)
            except gk.InvalidDataType:
                continue
            assert (result.dtype, exactly(result)) == (target, exactly(array)), source
        taken.add((source.name, target.name))
    assert {("float8_e4m3fn", "bfloat16"), ("int4", "float32"), ("int64", "bool"), ("bool", "float16")} <= taken


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_transfer_holds_no_second_copy(client, order):
    array = np.ones((4096, 4096), np.float32, order)
    tracemalloc.start()
    try:
        resident = client.upload(Foreign(array))
        after_upload = tracemalloc.get_traced_memory()[1]
        copy = resident.numpy()
        after_download = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert copy.all()
    assert max(after_upload, after_download - array.nbytes) < array.nbytes / 4
