"""The layouts of ports: what a caller's description asks for, and how the compiler's choice is described.

In the server a tensor is dense, with its axes in some order. Strides ask for the order that they visit the axes in, and
any gaps exist only in the caller's memory. An opaque layout's id spells its order out, so it holds on any server.
"""

from __future__ import annotations

import dataclasses
import zlib

from graphkiln import strides
from graphkiln.errors import InvalidArguments
from graphkiln.graph import LogicalTensor
from graphkiln.strides import Order
from graphkiln.types import MAX_RANK, LayoutType

from .plan import Port

_AXIS_BITS = 4


def _layout_id(order: Order) -> int:
    """A checksum, which tells an id that was made up, and then one digit for each axis."""
    digits = sum(axis << _AXIS_BITS * place for place, axis in enumerate(order))
    return (zlib.crc32(bytes(order)) & 0x7FFF) << _AXIS_BITS * MAX_RANK | digits


def asked_order(port: LogicalTensor) -> Order | None:
    """None leaves the choice to the compiler."""
    if port.layout_type is LayoutType.any:
        return None
    if port.layout_type is not LayoutType.opaque:
        return strides.nearest_order(port.shape or (), port.strides or ())
    axes = range(len(port.shape or ()))
    order = tuple((port.layout_id >> _AXIS_BITS * place) % (1 << _AXIS_BITS) for place in axes)
    if len(order) < 2 or sorted(order) != list(axes) or _layout_id(order) != port.layout_id:
        raise InvalidArguments(f"no compile gives an opaque layout with id {port.layout_id} to a tensor of its rank")
    return order


def resolved(declared: LogicalTensor, port: Port | None) -> LogicalTensor:
    """Declared strides and opaque layouts stand. What the compiler chose is opaque, unless it is row-major."""
    if port is None:
        # A later stage produces it, so only a call will tell.
        return declared if declared.known_shape is not None else dataclasses.replace(declared, strides=None)
    shape = tuple(size if isinstance(size, int) else None if "?" in str(size) else str(size) for size in port.shape)
    known = dataclasses.replace(declared, dtype=port.dtype, shape=shape)
    if declared.layout_type is LayoutType.opaque or (declared.strides and known.known_shape is not None):
        return known
    if port.order:
        return dataclasses.replace(known, layout_type=LayoutType.opaque, layout_id=_layout_id(port.order))
    return dataclasses.replace(known, layout_type=LayoutType.strided, strides=None)
