from graphkiln.v1 import explain_pb2 as _explain_pb2
from graphkiln.v1 import graph_pb2 as _graph_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Policy(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    POLICY_UNSPECIFIED: _ClassVar[Policy]
    POLICY_FUSION: _ClassVar[Policy]
    POLICY_DEBUG: _ClassVar[Policy]

class Move(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    MOVE_UNSPECIFIED: _ClassVar[Move]
    MOVE_REBALANCE: _ClassVar[Move]
    MOVE_STOPPING: _ClassVar[Move]
POLICY_UNSPECIFIED: Policy
POLICY_FUSION: Policy
POLICY_DEBUG: Policy
MOVE_UNSPECIFIED: Move
MOVE_REBALANCE: Move
MOVE_STOPPING: Move

class PartitionRequest(_message.Message):
    __slots__ = ("graph", "policy")
    GRAPH_FIELD_NUMBER: _ClassVar[int]
    POLICY_FIELD_NUMBER: _ClassVar[int]
    graph: _graph_pb2.Graph
    policy: Policy
    def __init__(self, graph: _Optional[_Union[_graph_pb2.Graph, _Mapping]] = ..., policy: _Optional[_Union[Policy, str]] = ...) -> None: ...

class PartitionResponse(_message.Message):
    __slots__ = ("partitions",)
    PARTITIONS_FIELD_NUMBER: _ClassVar[int]
    partitions: _containers.RepeatedCompositeFieldContainer[_graph_pb2.Partition]
    def __init__(self, partitions: _Optional[_Iterable[_Union[_graph_pb2.Partition, _Mapping]]] = ...) -> None: ...

class CompileRequest(_message.Message):
    __slots__ = ("graph", "ports", "device", "onnx_model", "onnx_handle")
    GRAPH_FIELD_NUMBER: _ClassVar[int]
    PORTS_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    ONNX_MODEL_FIELD_NUMBER: _ClassVar[int]
    ONNX_HANDLE_FIELD_NUMBER: _ClassVar[int]
    graph: _graph_pb2.Graph
    ports: _containers.RepeatedCompositeFieldContainer[_graph_pb2.LogicalTensor]
    device: int
    onnx_model: bytes
    onnx_handle: int
    def __init__(self, graph: _Optional[_Union[_graph_pb2.Graph, _Mapping]] = ..., ports: _Optional[_Iterable[_Union[_graph_pb2.LogicalTensor, _Mapping]]] = ..., device: _Optional[int] = ..., onnx_model: _Optional[bytes] = ..., onnx_handle: _Optional[int] = ...) -> None: ...

class CompileResponse(_message.Message):
    __slots__ = ("compiled", "missing_constants")
    COMPILED_FIELD_NUMBER: _ClassVar[int]
    MISSING_CONSTANTS_FIELD_NUMBER: _ClassVar[int]
    compiled: _graph_pb2.CompiledPartition
    missing_constants: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, compiled: _Optional[_Union[_graph_pb2.CompiledPartition, _Mapping]] = ..., missing_constants: _Optional[_Iterable[bytes]] = ...) -> None: ...

class QueryRequest(_message.Message):
    __slots__ = ("executable_id",)
    EXECUTABLE_ID_FIELD_NUMBER: _ClassVar[int]
    executable_id: str
    def __init__(self, executable_id: _Optional[str] = ...) -> None: ...

class QueryResponse(_message.Message):
    __slots__ = ("compiled",)
    COMPILED_FIELD_NUMBER: _ClassVar[int]
    compiled: _graph_pb2.CompiledPartition
    def __init__(self, compiled: _Optional[_Union[_graph_pb2.CompiledPartition, _Mapping]] = ...) -> None: ...

class ExecuteRequest(_message.Message):
    __slots__ = ("executable_id", "inputs", "keep", "into", "donate", "strided", "scratchpad", "keep_donated", "explain")
    class IntoEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: int
        def __init__(self, key: _Optional[int] = ..., value: _Optional[int] = ...) -> None: ...
    EXECUTABLE_ID_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    KEEP_FIELD_NUMBER: _ClassVar[int]
    INTO_FIELD_NUMBER: _ClassVar[int]
    DONATE_FIELD_NUMBER: _ClassVar[int]
    STRIDED_FIELD_NUMBER: _ClassVar[int]
    SCRATCHPAD_FIELD_NUMBER: _ClassVar[int]
    KEEP_DONATED_FIELD_NUMBER: _ClassVar[int]
    EXPLAIN_FIELD_NUMBER: _ClassVar[int]
    executable_id: str
    inputs: _containers.RepeatedCompositeFieldContainer[_graph_pb2.Tensor]
    keep: _containers.RepeatedScalarFieldContainer[int]
    into: _containers.ScalarMap[int, int]
    donate: _containers.RepeatedScalarFieldContainer[int]
    strided: bool
    scratchpad: int
    keep_donated: bool
    explain: _explain_pb2.ExplainOptions
    def __init__(self, executable_id: _Optional[str] = ..., inputs: _Optional[_Iterable[_Union[_graph_pb2.Tensor, _Mapping]]] = ..., keep: _Optional[_Iterable[int]] = ..., into: _Optional[_Mapping[int, int]] = ..., donate: _Optional[_Iterable[int]] = ..., strided: _Optional[bool] = ..., scratchpad: _Optional[int] = ..., keep_donated: _Optional[bool] = ..., explain: _Optional[_Union[_explain_pb2.ExplainOptions, _Mapping]] = ...) -> None: ...

class ExecuteResponse(_message.Message):
    __slots__ = ("outputs", "missing_constants", "explanation")
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    MISSING_CONSTANTS_FIELD_NUMBER: _ClassVar[int]
    EXPLANATION_FIELD_NUMBER: _ClassVar[int]
    outputs: _containers.RepeatedCompositeFieldContainer[_graph_pb2.Tensor]
    missing_constants: _containers.RepeatedScalarFieldContainer[bytes]
    explanation: _explain_pb2.Explanation
    def __init__(self, outputs: _Optional[_Iterable[_Union[_graph_pb2.Tensor, _Mapping]]] = ..., missing_constants: _Optional[_Iterable[bytes]] = ..., explanation: _Optional[_Union[_explain_pb2.Explanation, _Mapping]] = ...) -> None: ...

class UploadRequest(_message.Message):
    __slots__ = ("tensor", "constant", "chunk")
    TENSOR_FIELD_NUMBER: _ClassVar[int]
    CONSTANT_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    tensor: _graph_pb2.Tensor
    constant: bool
    chunk: bytes
    def __init__(self, tensor: _Optional[_Union[_graph_pb2.Tensor, _Mapping]] = ..., constant: _Optional[bool] = ..., chunk: _Optional[bytes] = ...) -> None: ...

class UploadResponse(_message.Message):
    __slots__ = ("tensor",)
    TENSOR_FIELD_NUMBER: _ClassVar[int]
    tensor: _graph_pb2.Tensor
    def __init__(self, tensor: _Optional[_Union[_graph_pb2.Tensor, _Mapping]] = ...) -> None: ...

class DownloadRequest(_message.Message):
    __slots__ = ("handle", "strides")
    HANDLE_FIELD_NUMBER: _ClassVar[int]
    STRIDES_FIELD_NUMBER: _ClassVar[int]
    handle: int
    strides: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, handle: _Optional[int] = ..., strides: _Optional[_Iterable[int]] = ...) -> None: ...

class DownloadResponse(_message.Message):
    __slots__ = ("tensor", "chunk")
    TENSOR_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    tensor: _graph_pb2.Tensor
    chunk: bytes
    def __init__(self, tensor: _Optional[_Union[_graph_pb2.Tensor, _Mapping]] = ..., chunk: _Optional[bytes] = ...) -> None: ...

class FreeRequest(_message.Message):
    __slots__ = ("handles", "executable_ids")
    HANDLES_FIELD_NUMBER: _ClassVar[int]
    EXECUTABLE_IDS_FIELD_NUMBER: _ClassVar[int]
    handles: _containers.RepeatedScalarFieldContainer[int]
    executable_ids: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, handles: _Optional[_Iterable[int]] = ..., executable_ids: _Optional[_Iterable[str]] = ...) -> None: ...

class FreeResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class DescribeRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class DescribeResponse(_message.Message):
    __slots__ = ("target", "threads", "compiles", "disk_loads", "uploaded_bytes", "resident_tensors", "models", "gpus")
    TARGET_FIELD_NUMBER: _ClassVar[int]
    THREADS_FIELD_NUMBER: _ClassVar[int]
    COMPILES_FIELD_NUMBER: _ClassVar[int]
    DISK_LOADS_FIELD_NUMBER: _ClassVar[int]
    UPLOADED_BYTES_FIELD_NUMBER: _ClassVar[int]
    RESIDENT_TENSORS_FIELD_NUMBER: _ClassVar[int]
    MODELS_FIELD_NUMBER: _ClassVar[int]
    GPUS_FIELD_NUMBER: _ClassVar[int]
    target: str
    threads: int
    compiles: int
    disk_loads: int
    uploaded_bytes: int
    resident_tensors: int
    models: _containers.RepeatedScalarFieldContainer[str]
    gpus: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, target: _Optional[str] = ..., threads: _Optional[int] = ..., compiles: _Optional[int] = ..., disk_loads: _Optional[int] = ..., uploaded_bytes: _Optional[int] = ..., resident_tensors: _Optional[int] = ..., models: _Optional[_Iterable[str]] = ..., gpus: _Optional[_Iterable[str]] = ...) -> None: ...

class Cancel(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class SessionRequest(_message.Message):
    __slots__ = ("id", "timeout_seconds", "trace_context", "free", "partition", "compile", "query", "execute", "upload", "download", "describe", "cancel")
    ID_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    TRACE_CONTEXT_FIELD_NUMBER: _ClassVar[int]
    FREE_FIELD_NUMBER: _ClassVar[int]
    PARTITION_FIELD_NUMBER: _ClassVar[int]
    COMPILE_FIELD_NUMBER: _ClassVar[int]
    QUERY_FIELD_NUMBER: _ClassVar[int]
    EXECUTE_FIELD_NUMBER: _ClassVar[int]
    UPLOAD_FIELD_NUMBER: _ClassVar[int]
    DOWNLOAD_FIELD_NUMBER: _ClassVar[int]
    DESCRIBE_FIELD_NUMBER: _ClassVar[int]
    CANCEL_FIELD_NUMBER: _ClassVar[int]
    id: int
    timeout_seconds: float
    trace_context: str
    free: FreeRequest
    partition: PartitionRequest
    compile: CompileRequest
    query: QueryRequest
    execute: ExecuteRequest
    upload: UploadRequest
    download: DownloadRequest
    describe: DescribeRequest
    cancel: Cancel
    def __init__(self, id: _Optional[int] = ..., timeout_seconds: _Optional[float] = ..., trace_context: _Optional[str] = ..., free: _Optional[_Union[FreeRequest, _Mapping]] = ..., partition: _Optional[_Union[PartitionRequest, _Mapping]] = ..., compile: _Optional[_Union[CompileRequest, _Mapping]] = ..., query: _Optional[_Union[QueryRequest, _Mapping]] = ..., execute: _Optional[_Union[ExecuteRequest, _Mapping]] = ..., upload: _Optional[_Union[UploadRequest, _Mapping]] = ..., download: _Optional[_Union[DownloadRequest, _Mapping]] = ..., describe: _Optional[_Union[DescribeRequest, _Mapping]] = ..., cancel: _Optional[_Union[Cancel, _Mapping]] = ...) -> None: ...

class Error(_message.Message):
    __slots__ = ("reason", "message")
    REASON_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    reason: str
    message: str
    def __init__(self, reason: _Optional[str] = ..., message: _Optional[str] = ...) -> None: ...

class SessionResponse(_message.Message):
    __slots__ = ("id", "more", "move", "error", "partition", "compile", "query", "execute", "upload", "download", "describe")
    ID_FIELD_NUMBER: _ClassVar[int]
    MORE_FIELD_NUMBER: _ClassVar[int]
    MOVE_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    PARTITION_FIELD_NUMBER: _ClassVar[int]
    COMPILE_FIELD_NUMBER: _ClassVar[int]
    QUERY_FIELD_NUMBER: _ClassVar[int]
    EXECUTE_FIELD_NUMBER: _ClassVar[int]
    UPLOAD_FIELD_NUMBER: _ClassVar[int]
    DOWNLOAD_FIELD_NUMBER: _ClassVar[int]
    DESCRIBE_FIELD_NUMBER: _ClassVar[int]
    id: int
    more: bool
    move: Move
    error: Error
    partition: PartitionResponse
    compile: CompileResponse
    query: QueryResponse
    execute: ExecuteResponse
    upload: UploadResponse
    download: DownloadResponse
    describe: DescribeResponse
    def __init__(self, id: _Optional[int] = ..., more: _Optional[bool] = ..., move: _Optional[_Union[Move, str]] = ..., error: _Optional[_Union[Error, _Mapping]] = ..., partition: _Optional[_Union[PartitionResponse, _Mapping]] = ..., compile: _Optional[_Union[CompileResponse, _Mapping]] = ..., query: _Optional[_Union[QueryResponse, _Mapping]] = ..., execute: _Optional[_Union[ExecuteResponse, _Mapping]] = ..., upload: _Optional[_Union[UploadResponse, _Mapping]] = ..., download: _Optional[_Union[DownloadResponse, _Mapping]] = ..., describe: _Optional[_Union[DescribeResponse, _Mapping]] = ...) -> None: ...
