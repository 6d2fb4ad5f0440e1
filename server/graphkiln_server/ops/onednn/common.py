"""What oneDNN's op kinds share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from graphkiln.errors import InvalidShape
from graphkiln.graph import Op
from graphkiln.types import DataType, OpKind
from graphkiln_kernels.ir.scalars import F32
from graphkiln_kernels.ir.sizes import Size

from ..library import windows
from ..library.operands import check_same_shape
from ..library.tensor import Tensor, full
from ..library.windows import Slide
from ..schema import Function, Integers, Pads, Steps, Types, register
from .rules import Kind

FLOATS = (DataType.f32, DataType.bf16, DataType.f16)

DataFormat: TypeAlias = Literal["NCX", "NXC"]
AutoPad: TypeAlias = Literal["None", "SAME_UPPER", "SAME_LOWER", "VALID"]
AutoBroadcast: TypeAlias = Literal["none", "numpy"]


def op(
    kind: OpKind,
    types: Types = FLOATS,
    *,
    outputs: int | range = 1,
    results: Types = (),
    side_results: Types = (),
    **port_types: Types,
) -> Callable[[Function], Function]:
    return register(kind, types, port_types, outputs, Kind, result_types=results, side_types=side_results)


@dataclass(frozen=True)
class _ToldItsShape(Kind):
    attribute: str = ""

    def is_shaped_by_data(self, op: Op) -> bool:
        return len(op.inputs) == len(self.inputs)

    def arguments(self, op: Op) -> dict[str, Any]:
        given, declared = super().arguments(op), op.outputs[0] and op.outputs[0].shape
        if declared and all(isinstance(dim, int) for dim in declared):
            given[self.attribute] = tuple(declared)
        return given


def op_told_its_shape(kind: OpKind, attribute: str, **port_types: Types) -> Callable[[Function], Function]:
    """For a result whose shape does not follow from the inputs. A declared shape takes the place of `attribute`."""
    return register(kind, FLOATS, port_types, 1, _ToldItsShape, attribute=attribute)


def stand_in(shape: Tensor | None, attribute: Integers, name: str) -> Tensor:
    """A tensor that has only a shape: the one in an optional input, or else the one in an attribute."""
    # Dumps spell an absent shape out as twelve zeros.
    if not shape and not any(attribute):
        raise InvalidShape(f"it needs {name}, or an output whose shape is declared")
    return full(shape.as_sizes(name) if shape else attribute, 0, F32)


def slides(
    image: Tensor,
    kernel: Sequence[Size],
    strides: Steps,
    dilations: Steps,
    before: Pads,
    after: Pads,
    auto_pad: AutoPad,
) -> list[Slide]:
    """Pads may be empty, and under `auto_pad` they are not even looked at."""
    if image.rank > 2 and not (strides and dilations):
        raise InvalidShape(f"strides and dilations must have an entry for each spatial axis of {image}")
    before, after = (before, after) if auto_pad == "None" else ((), ())
    return windows.slides(
        image, kernel, strides=strides, dilations=dilations, before=before, after=after, auto_pad=auto_pad
    )


def check_steps(diff: Tensor, batch: Size, channels: Size, window: Sequence[Slide]) -> None:
    forward = full([batch, channels, *(slide.steps() for slide in window)], 0, diff.dtype)
    check_shapes("the gradient is of each element of the forward result (here with channels first)", forward, diff)


def check_gradient(data: Tensor, diff: Tensor) -> None:
    check_shapes("the gradient is of each element", data, diff)


def check_shapes(reason: str, first: Tensor, *others: Tensor) -> None:
    for other in others:
        check_same_shape(other, first.shape, f"{reason}, so another operand")


def channels_of(src: Tensor, data_format: DataFormat) -> int:
    """The channel axis of a tensor that must have a batch as well."""
    if src.rank < 2:
        raise InvalidShape(f"the input needs a batch and a channel axis, but is {src}")
    return channel_axis(data_format)


def channel_axis(data_format: DataFormat) -> int:
    return 1 if data_format == "NCX" else -1
