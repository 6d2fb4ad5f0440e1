"""Every error that graphkiln raises.

Error
├── InvalidArguments, InvalidGraph, InvalidGraphOp, InvalidShape, InvalidDataType
├── InvalidFile
├── Unimplemented
├── OutOfMemory
├── NotFound
│   └── TensorLost
├── Unavailable, Overloaded, DeadlineExceeded, Cancelled
├── Unauthenticated, PermissionDenied
└── Internal
"""

from __future__ import annotations

import enum
import re
from typing import ClassVar


class Status(enum.IntEnum):
    """oneDNN's statuses."""

    success = 0
    out_of_memory = 1
    invalid_arguments = 2
    unimplemented = 3
    last_impl_reached = 4
    runtime_error = 5
    not_required = 6
    invalid_graph = 7
    invalid_graph_op = 8
    invalid_shape = 9
    invalid_data_type = 10


class Error(Exception):
    status: ClassVar[Status] = Status.runtime_error
    code: ClassVar[str] = "UNKNOWN"  # The name of its gRPC status code.
    reason: ClassVar[str] = "ERROR"  # Its name on the wire.

    def __init_subclass__(cls, code: str = "INVALID_ARGUMENT", status: Status = Status.runtime_error) -> None:
        cls.code, cls.status = code, status
        cls.reason = re.sub("(?<=.)(?=[A-Z])", "_", cls.__name__).upper()
        BY_REASON[cls.reason] = cls


BY_REASON: dict[str, type[Error]] = {}


class InvalidArguments(Error, status=Status.invalid_arguments):
    """A missing or unknown port, a payload of the wrong length, or an index out of range."""


class InvalidGraph(Error, status=Status.invalid_graph):
    """The ops do not fit together: a cycle, two producers, or two descriptions of one tensor."""


class InvalidGraphOp(Error, status=Status.invalid_graph_op):
    """An op has the wrong ports, types or attributes for its kind."""


class InvalidShape(Error, status=Status.invalid_shape):
    """Shapes break an op's rule, or differ from a port's."""


class InvalidDataType(Error, status=Status.invalid_data_type):
    """A tensor's type differs from what its op or port takes."""


class InvalidFile(Error, status=Status.invalid_arguments):
    """A model file cannot be read."""


class Unimplemented(Error, code="UNIMPLEMENTED", status=Status.unimplemented):
    """The request is valid, but this server cannot run it."""


class OutOfMemory(Error, code="RESOURCE_EXHAUSTED", status=Status.out_of_memory):
    """The request needs more memory than the server has."""


class NotFound(Error, code="NOT_FOUND"):
    """The server does not have this executable."""


class TensorLost(NotFound, code="NOT_FOUND"):
    """A resident tensor was freed, or went with its connection."""


class Unavailable(Error, code="UNAVAILABLE"):
    """The server cannot be reached or started, or the client is closed."""


class Overloaded(Error, code="RESOURCE_EXHAUSTED"):
    """The request is past one of the server's limits."""


class DeadlineExceeded(Error, code="DEADLINE_EXCEEDED"):
    """The call's timeout passed."""


class Cancelled(Error, code="CANCELLED"):
    """The caller gave up."""


class Unauthenticated(Error, code="UNAUTHENTICATED"):
    """The server, or a proxy before it, refused the client's credentials."""


class PermissionDenied(Error, code="PERMISSION_DENIED"):
    """The server does not allow this, as when it runs only the models that it was started with."""


class Internal(Error, code="INTERNAL"):
    """A fault in graphkiln. The server's log has the details."""
