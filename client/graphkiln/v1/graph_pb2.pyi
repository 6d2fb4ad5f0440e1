from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class DataType(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    DATA_TYPE_UNSPECIFIED: _ClassVar[DataType]
    DATA_TYPE_F16: _ClassVar[DataType]
    DATA_TYPE_BF16: _ClassVar[DataType]
    DATA_TYPE_F32: _ClassVar[DataType]
    DATA_TYPE_S32: _ClassVar[DataType]
    DATA_TYPE_S8: _ClassVar[DataType]
    DATA_TYPE_U8: _ClassVar[DataType]
    DATA_TYPE_F64: _ClassVar[DataType]
    DATA_TYPE_BOOLEAN: _ClassVar[DataType]
    DATA_TYPE_F8_E5M2: _ClassVar[DataType]
    DATA_TYPE_F8_E4M3: _ClassVar[DataType]
    DATA_TYPE_S4: _ClassVar[DataType]
    DATA_TYPE_U4: _ClassVar[DataType]
    DATA_TYPE_E8M0: _ClassVar[DataType]
    DATA_TYPE_F4_E2M1: _ClassVar[DataType]
    DATA_TYPE_F4_E3M0: _ClassVar[DataType]
    DATA_TYPE_S64: _ClassVar[DataType]
    DATA_TYPE_U16: _ClassVar[DataType]
    DATA_TYPE_S16: _ClassVar[DataType]
    DATA_TYPE_U32: _ClassVar[DataType]
    DATA_TYPE_U64: _ClassVar[DataType]
    DATA_TYPE_F8_E4M3FNUZ: _ClassVar[DataType]
    DATA_TYPE_F8_E5M2FNUZ: _ClassVar[DataType]
    DATA_TYPE_U2: _ClassVar[DataType]
    DATA_TYPE_S2: _ClassVar[DataType]
    DATA_TYPE_F6_E2M3: _ClassVar[DataType]
    DATA_TYPE_F6_E3M2: _ClassVar[DataType]

class LayoutType(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    LAYOUT_TYPE_UNSPECIFIED: _ClassVar[LayoutType]
    LAYOUT_TYPE_ANY: _ClassVar[LayoutType]
    LAYOUT_TYPE_STRIDED: _ClassVar[LayoutType]
    LAYOUT_TYPE_OPAQUE: _ClassVar[LayoutType]

class PropertyType(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    PROPERTY_TYPE_UNSPECIFIED: _ClassVar[PropertyType]
    PROPERTY_TYPE_VARIABLE: _ClassVar[PropertyType]
    PROPERTY_TYPE_CONSTANT: _ClassVar[PropertyType]
    PROPERTY_TYPE_HOST_SCALAR: _ClassVar[PropertyType]

class EngineKind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    ENGINE_KIND_UNSPECIFIED: _ClassVar[EngineKind]
    ENGINE_KIND_CPU: _ClassVar[EngineKind]
    ENGINE_KIND_GPU: _ClassVar[EngineKind]

class FpmathMode(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    FPMATH_MODE_STRICT: _ClassVar[FpmathMode]
    FPMATH_MODE_BF16: _ClassVar[FpmathMode]
    FPMATH_MODE_F16: _ClassVar[FpmathMode]
    FPMATH_MODE_ANY: _ClassVar[FpmathMode]
    FPMATH_MODE_TF32: _ClassVar[FpmathMode]

class OpKind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    OP_KIND_ABS: _ClassVar[OpKind]
    OP_KIND_ABS_BACKWARD: _ClassVar[OpKind]
    OP_KIND_ADD: _ClassVar[OpKind]
    OP_KIND_AVG_POOL: _ClassVar[OpKind]
    OP_KIND_AVG_POOL_BACKWARD: _ClassVar[OpKind]
    OP_KIND_BATCH_NORM_BACKWARD: _ClassVar[OpKind]
    OP_KIND_BATCH_NORM_FORWARD_TRAINING: _ClassVar[OpKind]
    OP_KIND_BATCH_NORM_INFERENCE: _ClassVar[OpKind]
    OP_KIND_BIAS_ADD: _ClassVar[OpKind]
    OP_KIND_BIAS_ADD_BACKWARD: _ClassVar[OpKind]
    OP_KIND_CLAMP: _ClassVar[OpKind]
    OP_KIND_CLAMP_BACKWARD: _ClassVar[OpKind]
    OP_KIND_CONCAT: _ClassVar[OpKind]
    OP_KIND_CONVOLUTION: _ClassVar[OpKind]
    OP_KIND_CONVOLUTION_BACKWARD_DATA: _ClassVar[OpKind]
    OP_KIND_CONVOLUTION_BACKWARD_WEIGHTS: _ClassVar[OpKind]
    OP_KIND_CONV_TRANSPOSE: _ClassVar[OpKind]
    OP_KIND_CONV_TRANSPOSE_BACKWARD_DATA: _ClassVar[OpKind]
    OP_KIND_CONV_TRANSPOSE_BACKWARD_WEIGHTS: _ClassVar[OpKind]
    OP_KIND_DEQUANTIZE: _ClassVar[OpKind]
    OP_KIND_DIVIDE: _ClassVar[OpKind]
    OP_KIND_DYNAMIC_DEQUANTIZE: _ClassVar[OpKind]
    OP_KIND_DYNAMIC_QUANTIZE: _ClassVar[OpKind]
    OP_KIND_ELU: _ClassVar[OpKind]
    OP_KIND_ELU_BACKWARD: _ClassVar[OpKind]
    OP_KIND_END: _ClassVar[OpKind]
    OP_KIND_EXP: _ClassVar[OpKind]
    OP_KIND_GELU: _ClassVar[OpKind]
    OP_KIND_GELU_BACKWARD: _ClassVar[OpKind]
    OP_KIND_HARD_SWISH: _ClassVar[OpKind]
    OP_KIND_HARD_SWISH_BACKWARD: _ClassVar[OpKind]
    OP_KIND_INTERPOLATE: _ClassVar[OpKind]
    OP_KIND_INTERPOLATE_BACKWARD: _ClassVar[OpKind]
    OP_KIND_LAYER_NORM: _ClassVar[OpKind]
    OP_KIND_LAYER_NORM_BACKWARD: _ClassVar[OpKind]
    OP_KIND_LEAKY_RELU: _ClassVar[OpKind]
    OP_KIND_LOG: _ClassVar[OpKind]
    OP_KIND_LOG_SOFTMAX: _ClassVar[OpKind]
    OP_KIND_LOG_SOFTMAX_BACKWARD: _ClassVar[OpKind]
    OP_KIND_MATMUL: _ClassVar[OpKind]
    OP_KIND_MAXIMUM: _ClassVar[OpKind]
    OP_KIND_MAX_POOL: _ClassVar[OpKind]
    OP_KIND_MAX_POOL_BACKWARD: _ClassVar[OpKind]
    OP_KIND_MINIMUM: _ClassVar[OpKind]
    OP_KIND_MISH: _ClassVar[OpKind]
    OP_KIND_MISH_BACKWARD: _ClassVar[OpKind]
    OP_KIND_MULTIPLY: _ClassVar[OpKind]
    OP_KIND_PRELU: _ClassVar[OpKind]
    OP_KIND_PRELU_BACKWARD: _ClassVar[OpKind]
    OP_KIND_QUANTIZE: _ClassVar[OpKind]
    OP_KIND_RECIPROCAL: _ClassVar[OpKind]
    OP_KIND_REDUCE_L1: _ClassVar[OpKind]
    OP_KIND_REDUCE_L2: _ClassVar[OpKind]
    OP_KIND_REDUCE_MAX: _ClassVar[OpKind]
    OP_KIND_REDUCE_MEAN: _ClassVar[OpKind]
    OP_KIND_REDUCE_MIN: _ClassVar[OpKind]
    OP_KIND_REDUCE_PROD: _ClassVar[OpKind]
    OP_KIND_REDUCE_SUM: _ClassVar[OpKind]
    OP_KIND_RELU: _ClassVar[OpKind]
    OP_KIND_RELU_BACKWARD: _ClassVar[OpKind]
    OP_KIND_REORDER: _ClassVar[OpKind]
    OP_KIND_ROUND: _ClassVar[OpKind]
    OP_KIND_SIGMOID: _ClassVar[OpKind]
    OP_KIND_SIGMOID_BACKWARD: _ClassVar[OpKind]
    OP_KIND_SOFTMAX: _ClassVar[OpKind]
    OP_KIND_SOFTMAX_BACKWARD: _ClassVar[OpKind]
    OP_KIND_SOFTPLUS: _ClassVar[OpKind]
    OP_KIND_SOFTPLUS_BACKWARD: _ClassVar[OpKind]
    OP_KIND_SQRT: _ClassVar[OpKind]
    OP_KIND_SQRT_BACKWARD: _ClassVar[OpKind]
    OP_KIND_SQUARE: _ClassVar[OpKind]
    OP_KIND_SQUARED_DIFFERENCE: _ClassVar[OpKind]
    OP_KIND_STATIC_RESHAPE: _ClassVar[OpKind]
    OP_KIND_STATIC_TRANSPOSE: _ClassVar[OpKind]
    OP_KIND_SUBTRACT: _ClassVar[OpKind]
    OP_KIND_TANH: _ClassVar[OpKind]
    OP_KIND_TANH_BACKWARD: _ClassVar[OpKind]
    OP_KIND_TYPE_CAST: _ClassVar[OpKind]
    OP_KIND_WILDCARD: _ClassVar[OpKind]
    OP_KIND_HARD_SIGMOID: _ClassVar[OpKind]
    OP_KIND_HARD_SIGMOID_BACKWARD: _ClassVar[OpKind]
    OP_KIND_SELECT: _ClassVar[OpKind]
    OP_KIND_POW: _ClassVar[OpKind]
    OP_KIND_GROUP_NORM: _ClassVar[OpKind]
    OP_KIND_GEN_INDEX: _ClassVar[OpKind]
    OP_KIND_GREATER_EQUAL: _ClassVar[OpKind]
    OP_KIND_RMS_NORM: _ClassVar[OpKind]
    OP_KIND_DROPOUT: _ClassVar[OpKind]
DATA_TYPE_UNSPECIFIED: DataType
DATA_TYPE_F16: DataType
DATA_TYPE_BF16: DataType
DATA_TYPE_F32: DataType
DATA_TYPE_S32: DataType
DATA_TYPE_S8: DataType
DATA_TYPE_U8: DataType
DATA_TYPE_F64: DataType
DATA_TYPE_BOOLEAN: DataType
DATA_TYPE_F8_E5M2: DataType
DATA_TYPE_F8_E4M3: DataType
DATA_TYPE_S4: DataType
DATA_TYPE_U4: DataType
DATA_TYPE_E8M0: DataType
DATA_TYPE_F4_E2M1: DataType
DATA_TYPE_F4_E3M0: DataType
DATA_TYPE_S64: DataType
DATA_TYPE_U16: DataType
DATA_TYPE_S16: DataType
DATA_TYPE_U32: DataType
DATA_TYPE_U64: DataType
DATA_TYPE_F8_E4M3FNUZ: DataType
DATA_TYPE_F8_E5M2FNUZ: DataType
DATA_TYPE_U2: DataType
DATA_TYPE_S2: DataType
DATA_TYPE_F6_E2M3: DataType
DATA_TYPE_F6_E3M2: DataType
LAYOUT_TYPE_UNSPECIFIED: LayoutType
LAYOUT_TYPE_ANY: LayoutType
LAYOUT_TYPE_STRIDED: LayoutType
LAYOUT_TYPE_OPAQUE: LayoutType
PROPERTY_TYPE_UNSPECIFIED: PropertyType
PROPERTY_TYPE_VARIABLE: PropertyType
PROPERTY_TYPE_CONSTANT: PropertyType
PROPERTY_TYPE_HOST_SCALAR: PropertyType
ENGINE_KIND_UNSPECIFIED: EngineKind
ENGINE_KIND_CPU: EngineKind
ENGINE_KIND_GPU: EngineKind
FPMATH_MODE_STRICT: FpmathMode
FPMATH_MODE_BF16: FpmathMode
FPMATH_MODE_F16: FpmathMode
FPMATH_MODE_ANY: FpmathMode
FPMATH_MODE_TF32: FpmathMode
OP_KIND_ABS: OpKind
OP_KIND_ABS_BACKWARD: OpKind
OP_KIND_ADD: OpKind
OP_KIND_AVG_POOL: OpKind
OP_KIND_AVG_POOL_BACKWARD: OpKind
OP_KIND_BATCH_NORM_BACKWARD: OpKind
OP_KIND_BATCH_NORM_FORWARD_TRAINING: OpKind
OP_KIND_BATCH_NORM_INFERENCE: OpKind
OP_KIND_BIAS_ADD: OpKind
OP_KIND_BIAS_ADD_BACKWARD: OpKind
OP_KIND_CLAMP: OpKind
OP_KIND_CLAMP_BACKWARD: OpKind
OP_KIND_CONCAT: OpKind
OP_KIND_CONVOLUTION: OpKind
OP_KIND_CONVOLUTION_BACKWARD_DATA: OpKind
OP_KIND_CONVOLUTION_BACKWARD_WEIGHTS: OpKind
OP_KIND_CONV_TRANSPOSE: OpKind
OP_KIND_CONV_TRANSPOSE_BACKWARD_DATA: OpKind
OP_KIND_CONV_TRANSPOSE_BACKWARD_WEIGHTS: OpKind
OP_KIND_DEQUANTIZE: OpKind
OP_KIND_DIVIDE: OpKind
OP_KIND_DYNAMIC_DEQUANTIZE: OpKind
OP_KIND_DYNAMIC_QUANTIZE: OpKind
OP_KIND_ELU: OpKind
OP_KIND_ELU_BACKWARD: OpKind
OP_KIND_END: OpKind
OP_KIND_EXP: OpKind
OP_KIND_GELU: OpKind
OP_KIND_GELU_BACKWARD: OpKind
OP_KIND_HARD_SWISH: OpKind
OP_KIND_HARD_SWISH_BACKWARD: OpKind
OP_KIND_INTERPOLATE: OpKind
OP_KIND_INTERPOLATE_BACKWARD: OpKind
OP_KIND_LAYER_NORM: OpKind
OP_KIND_LAYER_NORM_BACKWARD: OpKind
OP_KIND_LEAKY_RELU: OpKind
OP_KIND_LOG: OpKind
OP_KIND_LOG_SOFTMAX: OpKind
OP_KIND_LOG_SOFTMAX_BACKWARD: OpKind
OP_KIND_MATMUL: OpKind
OP_KIND_MAXIMUM: OpKind
OP_KIND_MAX_POOL: OpKind
OP_KIND_MAX_POOL_BACKWARD: OpKind
OP_KIND_MINIMUM: OpKind
OP_KIND_MISH: OpKind
OP_KIND_MISH_BACKWARD: OpKind
OP_KIND_MULTIPLY: OpKind
OP_KIND_PRELU: OpKind
OP_KIND_PRELU_BACKWARD: OpKind
OP_KIND_QUANTIZE: OpKind
OP_KIND_RECIPROCAL: OpKind
OP_KIND_REDUCE_L1: OpKind
OP_KIND_REDUCE_L2: OpKind
OP_KIND_REDUCE_MAX: OpKind
OP_KIND_REDUCE_MEAN: OpKind
OP_KIND_REDUCE_MIN: OpKind
OP_KIND_REDUCE_PROD: OpKind
OP_KIND_REDUCE_SUM: OpKind
OP_KIND_RELU: OpKind
OP_KIND_RELU_BACKWARD: OpKind
OP_KIND_REORDER: OpKind
OP_KIND_ROUND: OpKind
OP_KIND_SIGMOID: OpKind
OP_KIND_SIGMOID_BACKWARD: OpKind
OP_KIND_SOFTMAX: OpKind
OP_KIND_SOFTMAX_BACKWARD: OpKind
OP_KIND_SOFTPLUS: OpKind
OP_KIND_SOFTPLUS_BACKWARD: OpKind
OP_KIND_SQRT: OpKind
OP_KIND_SQRT_BACKWARD: OpKind
OP_KIND_SQUARE: OpKind
OP_KIND_SQUARED_DIFFERENCE: OpKind
OP_KIND_STATIC_RESHAPE: OpKind
OP_KIND_STATIC_TRANSPOSE: OpKind
OP_KIND_SUBTRACT: OpKind
OP_KIND_TANH: OpKind
OP_KIND_TANH_BACKWARD: OpKind
OP_KIND_TYPE_CAST: OpKind
OP_KIND_WILDCARD: OpKind
OP_KIND_HARD_SIGMOID: OpKind
OP_KIND_HARD_SIGMOID_BACKWARD: OpKind
OP_KIND_SELECT: OpKind
OP_KIND_POW: OpKind
OP_KIND_GROUP_NORM: OpKind
OP_KIND_GEN_INDEX: OpKind
OP_KIND_GREATER_EQUAL: OpKind
OP_KIND_RMS_NORM: OpKind
OP_KIND_DROPOUT: OpKind

class Dim(_message.Message):
    __slots__ = ("size", "name")
    SIZE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    size: int
    name: str
    def __init__(self, size: _Optional[int] = ..., name: _Optional[str] = ...) -> None: ...

class Shape(_message.Message):
    __slots__ = ("dims",)
    DIMS_FIELD_NUMBER: _ClassVar[int]
    dims: _containers.RepeatedCompositeFieldContainer[Dim]
    def __init__(self, dims: _Optional[_Iterable[_Union[Dim, _Mapping]]] = ...) -> None: ...

class LogicalTensor(_message.Message):
    __slots__ = ("id", "data_type", "shape", "layout_type", "strides", "layout_id", "property_type", "name", "omitted")
    ID_FIELD_NUMBER: _ClassVar[int]
    DATA_TYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    LAYOUT_TYPE_FIELD_NUMBER: _ClassVar[int]
    STRIDES_FIELD_NUMBER: _ClassVar[int]
    LAYOUT_ID_FIELD_NUMBER: _ClassVar[int]
    PROPERTY_TYPE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    OMITTED_FIELD_NUMBER: _ClassVar[int]
    id: int
    data_type: DataType
    shape: Shape
    layout_type: LayoutType
    strides: _containers.RepeatedScalarFieldContainer[int]
    layout_id: int
    property_type: PropertyType
    name: str
    omitted: bool
    def __init__(self, id: _Optional[int] = ..., data_type: _Optional[_Union[DataType, str]] = ..., shape: _Optional[_Union[Shape, _Mapping]] = ..., layout_type: _Optional[_Union[LayoutType, str]] = ..., strides: _Optional[_Iterable[int]] = ..., layout_id: _Optional[int] = ..., property_type: _Optional[_Union[PropertyType, str]] = ..., name: _Optional[str] = ..., omitted: _Optional[bool] = ...) -> None: ...

class Tensor(_message.Message):
    __slots__ = ("id", "data_type", "dims", "data", "handle", "sha256", "new", "strides")
    ID_FIELD_NUMBER: _ClassVar[int]
    DATA_TYPE_FIELD_NUMBER: _ClassVar[int]
    DIMS_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    HANDLE_FIELD_NUMBER: _ClassVar[int]
    SHA256_FIELD_NUMBER: _ClassVar[int]
    NEW_FIELD_NUMBER: _ClassVar[int]
    STRIDES_FIELD_NUMBER: _ClassVar[int]
    id: int
    data_type: DataType
    dims: _containers.RepeatedScalarFieldContainer[int]
    data: bytes
    handle: int
    sha256: bytes
    new: bool
    strides: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, id: _Optional[int] = ..., data_type: _Optional[_Union[DataType, str]] = ..., dims: _Optional[_Iterable[int]] = ..., data: _Optional[bytes] = ..., handle: _Optional[int] = ..., sha256: _Optional[bytes] = ..., new: _Optional[bool] = ..., strides: _Optional[_Iterable[int]] = ...) -> None: ...

class Attribute(_message.Message):
    __slots__ = ("f32", "f32_list", "s64", "s64_list", "boolean", "text", "text_list", "tensor", "graph")
    class Integers(_message.Message):
        __slots__ = ("values",)
        VALUES_FIELD_NUMBER: _ClassVar[int]
        values: _containers.RepeatedScalarFieldContainer[int]
        def __init__(self, values: _Optional[_Iterable[int]] = ...) -> None: ...
    class Floats(_message.Message):
        __slots__ = ("values",)
        VALUES_FIELD_NUMBER: _ClassVar[int]
        values: _containers.RepeatedScalarFieldContainer[float]
        def __init__(self, values: _Optional[_Iterable[float]] = ...) -> None: ...
    class Strings(_message.Message):
        __slots__ = ("values",)
        VALUES_FIELD_NUMBER: _ClassVar[int]
        values: _containers.RepeatedScalarFieldContainer[str]
        def __init__(self, values: _Optional[_Iterable[str]] = ...) -> None: ...
    F32_FIELD_NUMBER: _ClassVar[int]
    F32_LIST_FIELD_NUMBER: _ClassVar[int]
    S64_FIELD_NUMBER: _ClassVar[int]
    S64_LIST_FIELD_NUMBER: _ClassVar[int]
    BOOLEAN_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    TEXT_LIST_FIELD_NUMBER: _ClassVar[int]
    TENSOR_FIELD_NUMBER: _ClassVar[int]
    GRAPH_FIELD_NUMBER: _ClassVar[int]
    f32: float
    f32_list: Attribute.Floats
    s64: int
    s64_list: Attribute.Integers
    boolean: bool
    text: str
    text_list: Attribute.Strings
    tensor: Tensor
    graph: Graph
    def __init__(self, f32: _Optional[float] = ..., f32_list: _Optional[_Union[Attribute.Floats, _Mapping]] = ..., s64: _Optional[int] = ..., s64_list: _Optional[_Union[Attribute.Integers, _Mapping]] = ..., boolean: _Optional[bool] = ..., text: _Optional[str] = ..., text_list: _Optional[_Union[Attribute.Strings, _Mapping]] = ..., tensor: _Optional[_Union[Tensor, _Mapping]] = ..., graph: _Optional[_Union[Graph, _Mapping]] = ...) -> None: ...

class Operator(_message.Message):
    __slots__ = ("domain", "name", "version")
    DOMAIN_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    domain: str
    name: str
    version: int
    def __init__(self, domain: _Optional[str] = ..., name: _Optional[str] = ..., version: _Optional[int] = ...) -> None: ...

class Op(_message.Message):
    __slots__ = ("id", "op_kind", "operator", "name", "inputs", "outputs", "attributes")
    class AttributesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Attribute
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Attribute, _Mapping]] = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    OP_KIND_FIELD_NUMBER: _ClassVar[int]
    OPERATOR_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    ATTRIBUTES_FIELD_NUMBER: _ClassVar[int]
    id: int
    op_kind: OpKind
    operator: Operator
    name: str
    inputs: _containers.RepeatedCompositeFieldContainer[LogicalTensor]
    outputs: _containers.RepeatedCompositeFieldContainer[LogicalTensor]
    attributes: _containers.MessageMap[str, Attribute]
    def __init__(self, id: _Optional[int] = ..., op_kind: _Optional[_Union[OpKind, str]] = ..., operator: _Optional[_Union[Operator, _Mapping]] = ..., name: _Optional[str] = ..., inputs: _Optional[_Iterable[_Union[LogicalTensor, _Mapping]]] = ..., outputs: _Optional[_Iterable[_Union[LogicalTensor, _Mapping]]] = ..., attributes: _Optional[_Mapping[str, Attribute]] = ...) -> None: ...

class Function(_message.Message):
    __slots__ = ("operator", "body", "default_attributes")
    class DefaultAttributesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Attribute
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Attribute, _Mapping]] = ...) -> None: ...
    OPERATOR_FIELD_NUMBER: _ClassVar[int]
    BODY_FIELD_NUMBER: _ClassVar[int]
    DEFAULT_ATTRIBUTES_FIELD_NUMBER: _ClassVar[int]
    operator: Operator
    body: Graph
    default_attributes: _containers.MessageMap[str, Attribute]
    def __init__(self, operator: _Optional[_Union[Operator, _Mapping]] = ..., body: _Optional[_Union[Graph, _Mapping]] = ..., default_attributes: _Optional[_Mapping[str, Attribute]] = ...) -> None: ...

class Graph(_message.Message):
    __slots__ = ("engine_kind", "fpmath_mode", "fpmath_applies_to_integers", "ops", "inputs", "outputs", "constants", "functions")
    ENGINE_KIND_FIELD_NUMBER: _ClassVar[int]
    FPMATH_MODE_FIELD_NUMBER: _ClassVar[int]
    FPMATH_APPLIES_TO_INTEGERS_FIELD_NUMBER: _ClassVar[int]
    OPS_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    CONSTANTS_FIELD_NUMBER: _ClassVar[int]
    FUNCTIONS_FIELD_NUMBER: _ClassVar[int]
    engine_kind: EngineKind
    fpmath_mode: FpmathMode
    fpmath_applies_to_integers: bool
    ops: _containers.RepeatedCompositeFieldContainer[Op]
    inputs: _containers.RepeatedCompositeFieldContainer[LogicalTensor]
    outputs: _containers.RepeatedCompositeFieldContainer[LogicalTensor]
    constants: _containers.RepeatedCompositeFieldContainer[Tensor]
    functions: _containers.RepeatedCompositeFieldContainer[Function]
    def __init__(self, engine_kind: _Optional[_Union[EngineKind, str]] = ..., fpmath_mode: _Optional[_Union[FpmathMode, str]] = ..., fpmath_applies_to_integers: _Optional[bool] = ..., ops: _Optional[_Iterable[_Union[Op, _Mapping]]] = ..., inputs: _Optional[_Iterable[_Union[LogicalTensor, _Mapping]]] = ..., outputs: _Optional[_Iterable[_Union[LogicalTensor, _Mapping]]] = ..., constants: _Optional[_Iterable[_Union[Tensor, _Mapping]]] = ..., functions: _Optional[_Iterable[_Union[Function, _Mapping]]] = ...) -> None: ...

class Partition(_message.Message):
    __slots__ = ("id", "op_ids", "supported", "input_ports", "output_ports")
    ID_FIELD_NUMBER: _ClassVar[int]
    OP_IDS_FIELD_NUMBER: _ClassVar[int]
    SUPPORTED_FIELD_NUMBER: _ClassVar[int]
    INPUT_PORTS_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_PORTS_FIELD_NUMBER: _ClassVar[int]
    id: int
    op_ids: _containers.RepeatedScalarFieldContainer[int]
    supported: bool
    input_ports: _containers.RepeatedCompositeFieldContainer[LogicalTensor]
    output_ports: _containers.RepeatedCompositeFieldContainer[LogicalTensor]
    def __init__(self, id: _Optional[int] = ..., op_ids: _Optional[_Iterable[int]] = ..., supported: _Optional[bool] = ..., input_ports: _Optional[_Iterable[_Union[LogicalTensor, _Mapping]]] = ..., output_ports: _Optional[_Iterable[_Union[LogicalTensor, _Mapping]]] = ...) -> None: ...

class Kernel(_message.Message):
    __slots__ = ("name", "op_ids")
    NAME_FIELD_NUMBER: _ClassVar[int]
    OP_IDS_FIELD_NUMBER: _ClassVar[int]
    name: str
    op_ids: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, name: _Optional[str] = ..., op_ids: _Optional[_Iterable[int]] = ...) -> None: ...

class CompiledPartition(_message.Message):
    __slots__ = ("id", "inputs", "outputs", "kernels", "constant_bytes", "inplace_ports", "scratchpad_bytes")
    class InplacePortsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: int
        def __init__(self, key: _Optional[int] = ..., value: _Optional[int] = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    KERNELS_FIELD_NUMBER: _ClassVar[int]
    CONSTANT_BYTES_FIELD_NUMBER: _ClassVar[int]
    INPLACE_PORTS_FIELD_NUMBER: _ClassVar[int]
    SCRATCHPAD_BYTES_FIELD_NUMBER: _ClassVar[int]
    id: str
    inputs: _containers.RepeatedCompositeFieldContainer[LogicalTensor]
    outputs: _containers.RepeatedCompositeFieldContainer[LogicalTensor]
    kernels: _containers.RepeatedCompositeFieldContainer[Kernel]
    constant_bytes: int
    inplace_ports: _containers.ScalarMap[int, int]
    scratchpad_bytes: int
    def __init__(self, id: _Optional[str] = ..., inputs: _Optional[_Iterable[_Union[LogicalTensor, _Mapping]]] = ..., outputs: _Optional[_Iterable[_Union[LogicalTensor, _Mapping]]] = ..., kernels: _Optional[_Iterable[_Union[Kernel, _Mapping]]] = ..., constant_bytes: _Optional[int] = ..., inplace_ports: _Optional[_Mapping[int, int]] = ..., scratchpad_bytes: _Optional[int] = ...) -> None: ...
