from graphkiln.v1 import graph_pb2 as _graph_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ExplainOptions(_message.Message):
    __slots__ = ("ir", "assembly", "profile_seconds")
    IR_FIELD_NUMBER: _ClassVar[int]
    ASSEMBLY_FIELD_NUMBER: _ClassVar[int]
    PROFILE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    ir: bool
    assembly: bool
    profile_seconds: float
    def __init__(self, ir: _Optional[bool] = ..., assembly: _Optional[bool] = ..., profile_seconds: _Optional[float] = ...) -> None: ...

class Explanation(_message.Message):
    __slots__ = ("stages", "timed_runs")
    STAGES_FIELD_NUMBER: _ClassVar[int]
    TIMED_RUNS_FIELD_NUMBER: _ClassVar[int]
    stages: _containers.RepeatedCompositeFieldContainer[ExplainedStage]
    timed_runs: int
    def __init__(self, stages: _Optional[_Iterable[_Union[ExplainedStage, _Mapping]]] = ..., timed_runs: _Optional[int] = ...) -> None: ...

class ExplainedStage(_message.Message):
    __slots__ = ("runs", "arena_bytes", "constant_bytes", "steps", "ir", "assembly")
    RUNS_FIELD_NUMBER: _ClassVar[int]
    ARENA_BYTES_FIELD_NUMBER: _ClassVar[int]
    CONSTANT_BYTES_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    IR_FIELD_NUMBER: _ClassVar[int]
    ASSEMBLY_FIELD_NUMBER: _ClassVar[int]
    runs: int
    arena_bytes: int
    constant_bytes: int
    steps: _containers.RepeatedCompositeFieldContainer[ExplainedStep]
    ir: _containers.RepeatedCompositeFieldContainer[Listing]
    assembly: _containers.RepeatedCompositeFieldContainer[Listing]
    def __init__(self, runs: _Optional[int] = ..., arena_bytes: _Optional[int] = ..., constant_bytes: _Optional[int] = ..., steps: _Optional[_Iterable[_Union[ExplainedStep, _Mapping]]] = ..., ir: _Optional[_Iterable[_Union[Listing, _Mapping]]] = ..., assembly: _Optional[_Iterable[_Union[Listing, _Mapping]]] = ...) -> None: ...

class ExplainedStep(_message.Message):
    __slots__ = ("kernel", "ops", "result", "layout", "product_type", "after", "inputs", "outputs", "operations", "bytes", "seconds")
    KERNEL_FIELD_NUMBER: _ClassVar[int]
    OPS_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    LAYOUT_FIELD_NUMBER: _ClassVar[int]
    PRODUCT_TYPE_FIELD_NUMBER: _ClassVar[int]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    OPERATIONS_FIELD_NUMBER: _ClassVar[int]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    kernel: str
    ops: _containers.RepeatedCompositeFieldContainer[ExplainedOp]
    result: str
    layout: str
    product_type: _graph_pb2.DataType
    after: _containers.RepeatedScalarFieldContainer[int]
    inputs: _containers.RepeatedScalarFieldContainer[int]
    outputs: _containers.RepeatedScalarFieldContainer[int]
    operations: float
    bytes: float
    seconds: float
    def __init__(self, kernel: _Optional[str] = ..., ops: _Optional[_Iterable[_Union[ExplainedOp, _Mapping]]] = ..., result: _Optional[str] = ..., layout: _Optional[str] = ..., product_type: _Optional[_Union[_graph_pb2.DataType, str]] = ..., after: _Optional[_Iterable[int]] = ..., inputs: _Optional[_Iterable[int]] = ..., outputs: _Optional[_Iterable[int]] = ..., operations: _Optional[float] = ..., bytes: _Optional[float] = ..., seconds: _Optional[float] = ...) -> None: ...

class ExplainedOp(_message.Message):
    __slots__ = ("id", "kind", "name")
    ID_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    id: int
    kind: str
    name: str
    def __init__(self, id: _Optional[int] = ..., kind: _Optional[str] = ..., name: _Optional[str] = ...) -> None: ...

class Listing(_message.Message):
    __slots__ = ("name", "text")
    NAME_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    name: str
    text: str
    def __init__(self, name: _Optional[str] = ..., text: _Optional[str] = ...) -> None: ...
