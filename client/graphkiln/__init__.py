"""The graphkiln SDK: build or load a graph, compile it on a server, and run it."""

from ._client import AsyncClient, Client, ServerInfo, connect
from ._endpoint import TLS
from ._executable import AsyncExecutable, Executable, Kernel
from ._primitive import AsyncPrimitive, Primitive
from ._tensors import AsyncRemoteTensor, RemoteTensor
from .arguments import Arg, NormalizationFlags, PropKind
from .descriptors import FormatKind, MemoryDesc, SparseEncoding
from .errors import (
    Cancelled,
    DeadlineExceeded,
    Error,
    Internal,
    InvalidArguments,
    InvalidDataType,
    InvalidFile,
    InvalidGraph,
    InvalidGraphOp,
    InvalidShape,
    NotFound,
    OutOfMemory,
    Overloaded,
    PermissionDenied,
    Status,
    TensorLost,
    Unauthenticated,
    Unavailable,
    Unimplemented,
)
from .formats import load, save
from .graph import Graph, LogicalTensor, Op, Operator, Partition
from .memory import Memory
from .types import DataType, Engine, FpmathMode, LayoutType, OpKind, Policy, PropertyType

__all__ = [
    "TLS",
    "Arg",
    "AsyncClient",
    "AsyncExecutable",
    "AsyncPrimitive",
    "AsyncRemoteTensor",
    "Cancelled",
    "Client",
    "DataType",
    "DeadlineExceeded",
    "Engine",
    "Error",
    "Executable",
    "FormatKind",
    "FpmathMode",
    "Graph",
    "Internal",
    "InvalidArguments",
    "InvalidDataType",
    "InvalidFile",
    "InvalidGraph",
    "InvalidGraphOp",
    "InvalidShape",
    "Kernel",
    "LayoutType",
    "LogicalTensor",
    "Memory",
    "MemoryDesc",
    "NormalizationFlags",
    "NotFound",
    "Op",
    "OpKind",
    "Operator",
    "OutOfMemory",
    "Overloaded",
    "Partition",
    "PermissionDenied",
    "Policy",
    "Primitive",
    "PropKind",
    "PropertyType",
    "RemoteTensor",
    "ServerInfo",
    "SparseEncoding",
    "Status",
    "TensorLost",
    "Unauthenticated",
    "Unavailable",
    "Unimplemented",
    "connect",
    "load",
    "save",
]
