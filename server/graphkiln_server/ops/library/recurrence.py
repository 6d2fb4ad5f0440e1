"""Loops whose shapes stay the same, which therefore run inside one native call."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from graphkiln_kernels.ir import tensors
from graphkiln_kernels.ir.recurrence import Slice
from graphkiln_kernels.ir.scalars import Load
from graphkiln_kernels.ir.sizes import Round, Size

from . import views
from .context import current, presume
from .operands import check_same_shape
from .tensor import Tensor, check_shape, full


@dataclass(frozen=True)
class History:
    """What a loop went through. Each tensor but those of `last` has a new first axis, with a slice for each step."""

    before: Sequence[Tensor]  # The state that each step began with.
    after: Sequence[Tensor]  # The state that it left, and then what else it recorded.
    last: Sequence[Tensor]


def recur(
    step: Callable[[Size, Sequence[Tensor]], Sequence[Tensor]],
    first: Sequence[Tensor],
    count: Size,
    recorded: Sequence[Size] = (),
    *,
    backwards: bool = False,
) -> History:
    """A loop over `step(time, state)`, which returns the next state, and then tensors of the `recorded` widths.

    All of these differ only in their last axis. `step` is traced once, so it cannot choose by time.
    """
    blanks = [full([*first[0].shape[:-1], width], 0, first[0].dtype) for width in recorded]
    joined, widths = views.concatenate([*first, *blanks], -1), [x.shape[-1] for x in (*first, *blanks)]

    def state(history: Tensor, place: Size) -> Sequence[Tensor]:
        return views.split(views.pick(history, 0, place), -1, widths)[: len(first)]

    if presume(count - 1):
        context = current.get()
        counter, shape = Round(f"?round {next(context.facts.unused_ids)}", count), (count + 1, *joined.shape)
        check_shape(shape)
        indices = tensors.new_indices(shape)
        within = tensors.positions(indices[1:])
        start = Slice(
            dtype=joined.dtype,
            shape=shape,
            origins=(context.op_id,),
            indices=indices,
            counter=counter,
            body=joined.at(within),
        )
        time = count - 1 - counter if backwards else counter
        following = views.concatenate(step(time, state(Tensor(start), counter)), -1)
        check_same_shape(following, joined.shape, "a loop's next state")
        whole = Tensor(dataclasses.replace(start, body=following.at(within), continues=Load(start, (0,) * len(shape))))
    else:
        whole, count = views.unsqueeze(joined, [0]), 0

    def in_order_of_time(skipped: int) -> Sequence[Tensor]:
        slices = views.strided_slice(whole, 0, skipped, count)
        return views.split(views.flip(slices, 0) if backwards else slices, -1, widths)

    return History(in_order_of_time(0)[: len(first)], in_order_of_time(1), state(whole, count))
