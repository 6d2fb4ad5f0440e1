"""Non-maximum suppression. Each step of its loop picks the best box that is left, in every class at once."""

import functools
import math

from graphkiln.errors import InvalidShape
from graphkiln.types import DataType
from graphkiln_kernels.ir import sizes
from graphkiln_kernels.ir.scalars import BOOLEAN, F32, S64, Operation

from ..library import control, views
from ..library.arithmetic import maximum, minimum, where
from ..library.context import presume, same_size
from ..library.indexing import gather_elements, gather_tuples
from ..library.ordering import nonzero
from ..library.reductions import reduce
from ..library.tensor import Tensor, full
from .common import Flag, op


def _corners(boxes: Tensor, centered: bool) -> list[Tensor]:
    """The low and the high edge along each of the two axes, as `[batch, 1, boxes]`."""
    a, b, c, d = (views.transpose(views.strided_slice(boxes, 2, number, 1), [0, 2, 1]) for number in range(4))
    if centered:
        return [a - c / 2, a + c / 2, b - d / 2, b + d / 2]
    return [minimum(a, c), maximum(a, c), minimum(b, d), maximum(b, d)]


def _overlap(first: list[Tensor], second: list[Tensor]) -> Tensor:
    """Intersection over union. Boxes with no area overlap nothing."""
    sides = (minimum(first[high], second[high]) - maximum(first[high - 1], second[high - 1]) for high in (1, 3))
    shared = functools.reduce(Tensor.__mul__, (maximum(side, 0) for side in sides))
    one, other = ((box[1] - box[0]) * (box[3] - box[2]) for box in (first, second))
    return where(shared > 0, shared / (one + other - shared), 0)


def _step(_: Tensor, __: Tensor, alive: Tensor, scores: Tensor, limit: Tensor, *corners: Tensor) -> list[Tensor]:
    count = scores.shape[2]
    numbers = views.counting(count)
    peak = reduce(Operation.MAXIMUM, where(alive, scores, -math.inf), [2])
    best = reduce(Operation.MINIMUM, where(alive & scores.equals(peak), numbers, views.from_sizes([count])), [2])
    found = best < views.from_sizes([count])
    chosen = [gather_elements(views.broadcast_to(edge, scores.shape), where(found, best, 0), 2) for edge in corners]
    alive = alive & ~numbers.equals(best) & ~(_overlap(chosen, list(corners)) > limit)
    return [reduce(Operation.OR, alive, range(3), keep=False), alive, views.squeeze(where(found, best, -1), [2])]


@op("NonMaxSuppression", [DataType.f32], since=10, max_output_boxes_per_class=[DataType.s64])
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    max_output_boxes_per_class: Tensor | None = None,
    iou_threshold: Tensor | None = None,
    score_threshold: Tensor | None = None,
    *,
    center_point_box: Flag = 0,
) -> Tensor:
    """The batch, class and number of each box that no better one of its class overlaps too much."""
    if boxes.rank != 3 or scores.rank != 3:
        raise InvalidShape(f"the boxes and the scores must have three axes, but are {boxes} and {scores}")
    for pair in zip(boxes.shape, (scores.shape[0], scores.shape[2], 4), strict=True):
        same_size(*pair, f"the boxes {boxes} do not suit the scores {scores}")
    [most] = views.reshape(max_output_boxes_per_class, []).as_sizes("the limit") if max_output_boxes_per_class else [0]
    steps = sizes.minimum(most, scores.shape[2])
    if not presume(steps - 1):
        return full([0, 3], 0, S64)
    alive = scores > views.reshape(score_threshold, []) if score_threshold else scores.equals(scores)
    limit = views.reshape(iou_threshold, []) if iou_threshold else full([], 0, F32)
    given = [scores, limit, *_corners(boxes, bool(center_point_box))]
    _, [picks] = control.repeat_function(_step, [full([], 1, BOOLEAN), alive], given, 1, steps, stops=True)

    picks = views.move_axis(picks, 0, -1)
    places = views.transpose(nonzero(picks >= 0), [1, 0])
    numbers = views.unsqueeze(gather_tuples(picks, places), [1])
    return views.concatenate([views.strided_slice(places, 1, 0, 2), numbers], 1)
