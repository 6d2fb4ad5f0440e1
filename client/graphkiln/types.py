"""oneDNN's enums, with its names and its numbers."""

from __future__ import annotations

import enum
from typing import Any, NoReturn

import ml_dtypes
import numpy as np

from .errors import InvalidArguments, InvalidDataType, Unimplemented

MAX_RANK = 12


class Named(enum.Enum):
    """Calling one of these takes a member, its number or its name."""

    @classmethod
    def _missing_(cls, value: object) -> Named:
        return cls[value] if isinstance(value, str) and value in cls.__members__ else cls._refuse(value)

    @classmethod
    def _refuse(cls, value: object) -> NoReturn:
        choices = f"; use one of {', '.join(cls.__members__)}" if len(cls) < 32 else ""
        raise InvalidArguments(f"{value!r} is not a {cls.__name__}{choices}")

    __hash__ = object.__hash__  # Members are unique, and Enum's own runs Python code on the path of each call.

    def __str__(self) -> str:
        return self.name

    @property
    def number(self) -> Any:
        """Its value, typed so that protobuf's own enums take it."""
        return self._value_


class DataType(Named):
    undef = 0
    f16 = 1
    bf16 = 2
    f32 = 3
    s32 = 4
    s8 = 5
    u8 = 6
    f64 = 7
    boolean = 8
    f8_e5m2 = 9
    f8_e4m3 = 10
    s4 = 11
    u4 = 12
    e8m0 = 13
    f4_e2m1 = 14
    f4_e3m0 = 15
    s64 = 16
    u16 = 260
    s16 = 261
    u32 = 268
    u64 = 269
    f8_e4m3fnuz = 274
    f8_e5m2fnuz = 276
    u2 = 281
    s2 = 282
    f6_e2m3 = 283
    f6_e3m2 = 284

    @property
    def numpy(self) -> np.dtype[Any]:
        if self not in _NUMPY:
            raise Unimplemented(f"there are no arrays of type {self.name}")
        return _NUMPY[self]

    @staticmethod
    def of(dtype: Any) -> DataType:
        """The type of a NumPy dtype, in either byte order."""
        if (found := _FROM_NUMPY.get(dtype) or _FROM_NUMPY.get(np.dtype(dtype).newbyteorder("="))) is None:
            raise InvalidDataType(f"arrays of {np.dtype(dtype)} are not supported")
        return found

    @staticmethod
    def named(dtype: Any) -> DataType:
        """From one of these or its name, or from whatever NumPy takes for a type."""
        if isinstance(dtype, DataType) or (isinstance(dtype, str) and dtype in DataType.__members__):
            return DataType(dtype)
        try:
            return DataType.of(np.dtype(dtype))
        except TypeError:
            raise InvalidArguments(f"{dtype!r} is not a data type; pass such as 'f32' or numpy.float32") from None

    @property
    def onnx(self) -> int:
        return _EQUIVALENTS[DataType.of(self.numpy)][1]

    @staticmethod
    def from_onnx(number: int) -> DataType | None:
        return _FROM_ONNX.get(number)


# For each type that arrays can have: NumPy's type, and ONNX's number.
_EQUIVALENTS: dict[DataType, tuple[Any, int]] = {
    DataType.f32: (np.float32, 1),
    DataType.u8: (np.uint8, 2),
    DataType.s8: (np.int8, 3),
    DataType.u16: (np.uint16, 4),
    DataType.s16: (np.int16, 5),
    DataType.s32: (np.int32, 6),
    DataType.s64: (np.int64, 7),
    DataType.boolean: (np.bool_, 9),
    DataType.f16: (np.float16, 10),
    DataType.f64: (np.float64, 11),
    DataType.u32: (np.uint32, 12),
    DataType.u64: (np.uint64, 13),
    DataType.bf16: (ml_dtypes.bfloat16, 16),
    DataType.f8_e4m3: (ml_dtypes.float8_e4m3fn, 17),
    DataType.f8_e4m3fnuz: (ml_dtypes.float8_e4m3fnuz, 18),
    DataType.f8_e5m2: (ml_dtypes.float8_e5m2, 19),
    DataType.f8_e5m2fnuz: (ml_dtypes.float8_e5m2fnuz, 20),
    DataType.u4: (ml_dtypes.uint4, 21),
    DataType.s4: (ml_dtypes.int4, 22),
    DataType.f4_e2m1: (ml_dtypes.float4_e2m1fn, 23),
    DataType.e8m0: (ml_dtypes.float8_e8m0fnu, 24),
    DataType.u2: (ml_dtypes.uint2, 25),
    DataType.s2: (ml_dtypes.int2, 26),
    DataType.f6_e2m3: (ml_dtypes.float6_e2m3fn, 27),
    DataType.f6_e3m2: (ml_dtypes.float6_e3m2fn, 28),
}
_NUMPY: dict[DataType, np.dtype[Any]] = {dtype: np.dtype(numpy) for dtype, (numpy, _) in _EQUIVALENTS.items()}
_FROM_NUMPY = {numpy: dtype for dtype, numpy in _NUMPY.items()}
_FROM_ONNX = {number: dtype for dtype, (_, number) in _EQUIVALENTS.items()}


class LayoutType(Named):
    undef = 0
    any = 1
    strided = 2
    opaque = 3


class PropertyType(Named):
    undef = 0
    variable = 1
    constant = 2
    host_scalar = 3


class Policy(Named):
    fusion = 1
    debug = 2


class Engine(Named):
    any = 0
    cpu = 1
    gpu = 2


class FpmathMode(Named):
    strict = 0
    bf16 = 1
    f16 = 2
    any = 3
    tf32 = 4


class OpKind(Named):
    Abs = 0
    AbsBackward = 1
    Add = 2
    AvgPool = 3
    AvgPoolBackward = 4
    BatchNormTrainingBackward = 5
    BatchNormForwardTraining = 6
    BatchNormInference = 7
    BiasAdd = 8
    BiasAddBackward = 9
    Clamp = 10
    ClampBackward = 11
    Concat = 12
    Convolution = 13
    ConvolutionBackwardData = 14
    ConvolutionBackwardWeights = 15
    ConvTranspose = 16
    ConvTransposeBackwardData = 17
    ConvTransposeBackwardWeights = 18
    Dequantize = 19
    Divide = 20
    DynamicDequantize = 21
    DynamicQuantize = 22
    Elu = 23
    EluBackward = 24
    End = 25
    Exp = 26
    GELU = 27
    GELUBackward = 28
    HardSwish = 29
    HardSwishBackward = 30
    Interpolate = 31
    InterpolateBackward = 32
    LayerNorm = 33
    LayerNormBackward = 34
    LeakyReLU = 35
    Log = 36
    LogSoftmax = 37
    LogSoftmaxBackward = 38
    MatMul = 39
    Maximum = 40
    MaxPool = 41
    MaxPoolBackward = 42
    Minimum = 43
    Mish = 44
    MishBackward = 45
    Multiply = 46
    PReLU = 47
    PReLUBackward = 48
    Quantize = 49
    Reciprocal = 50
    ReduceL1 = 51
    ReduceL2 = 52
    ReduceMax = 53
    ReduceMean = 54
    ReduceMin = 55
    ReduceProd = 56
    ReduceSum = 57
    ReLU = 58
    ReLUBackward = 59
    Reorder = 60
    Round = 61
    Sigmoid = 62
    SigmoidBackward = 63
    SoftMax = 64
    SoftMaxBackward = 65
    SoftPlus = 66
    SoftPlusBackward = 67
    Sqrt = 68
    SqrtBackward = 69
    Square = 70
    SquaredDifference = 71
    StaticReshape = 72
    StaticTranspose = 73
    Subtract = 74
    Tanh = 75
    TanhBackward = 76
    TypeCast = 77
    Wildcard = 78
    HardSigmoid = 79
    HardSigmoidBackward = 80
    Select = 81
    Pow = 82
    GroupNorm = 83
    GenIndex = 84
    GreaterEqual = 85
    RMSNorm = 86
    Dropout = 87
