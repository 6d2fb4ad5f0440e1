"""The template for running sums and products. Terms are combined strictly in order."""

from __future__ import annotations

from ..ir import scalars, sizes
from ..ir.ordering import Prefix
from ..ir.sizes import Index, Size
from .control import Variable
from .functions import OPERATIONS
from .kernel import Kernel
from .rows import RowUnits
from .values import first_lanes


def emit_prefix(tensor: Prefix, kernel: Kernel) -> Size:
    along, last, lanes = tensor.indices[tensor.axis], tensor.indices[-1], kernel.target.lanes
    others = [index for index in tensor.indices if index not in (along, last)]
    # Neighbours on the last axis run side by side, one in each lane.
    side_by_side = last is not along
    vector = Index(sizes.ceiling(last.extent, lanes) if side_by_side else 1)
    units = RowUnits([*others, vector], along.extent)
    with units.each_row(kernel) as row:
        if side_by_side:
            first = row.size(vector * lanes)
            row = row.vector(last, first, first_lanes(row.size(last.extent) - first, lanes))
        nothing = row.evaluate(scalars.identity(tensor.operation, tensor.dtype))
        total = Variable(nothing.spread(lanes if side_by_side else 1))
        with row.loops([along]) as scope:
            total.value = OPERATIONS[tensor.operation](total.value, scope.evaluate(tensor.term))
            scope.write(kernel.result, tensor.offset(tensor.indices), total.value)
    return units.count
