"""The graphkiln SDK: build or load a graph, compile it on a server, and run it."""

from ._client import Client, ServerInfo, connect
from ._executable import Executable, Kernel
from ._tensors import RemoteTensor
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
    Status,
    TensorLost,
    Unauthenticated,
    Unavailable,
    Unimplemented,
)
from .formats import load
from .graph import Graph, LogicalTensor, Op, Operator, Partition
from .types import DataType, Engine, FpmathMode, LayoutType, OpKind, Policy, PropertyType

__all__ = [
    "Cancelled",
    "Client",
    "DataType",
    "DeadlineExceeded",
    "Engine",
    "Error",
    "Executable",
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
    "NotFound",
    "Op",
    "OpKind",
    "Operator",
    "OutOfMemory",
    "Overloaded",
    "Partition",
    "Policy",
    "PropertyType",
    "RemoteTensor",
    "ServerInfo",
    "Status",
    "TensorLost",
    "Unauthenticated",
    "Unavailable",
    "Unimplemented",
    "connect",
    "load",
]
