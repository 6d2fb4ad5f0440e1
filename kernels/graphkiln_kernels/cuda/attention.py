"""The template for attention. A tile of queries meets the keys a block at a time, with a running softmax."""

from __future__ import annotations

import math

from ..ir import scalars, sizes
from ..ir.scalars import F32, Accumulated
from ..ir.tensors import Attention
from .contraction import (
    SMALLEST_SIDE,
    WORTH_TUNING,
    dot,
    operand,
    operand_type,
    rows_in_memory_order,
    uses_tensor_cores,
)
from .positions import count_of
from .scope import Scope
from .softmax import MOST_FEATURES, Softmax, score_loads
from .target import Tile, covering
from .variants import Variants
from .writer import BOTH, COLUMNS, ROWS, Value

# Queries by keys. The last fits any GPU's shared memory.
TENSOR_CORE_TILES = (
    Tile(64, 64, warps=4, stages=3),
    Tile(128, 64, warps=8, stages=3),
    Tile(128, 128, warps=8, stages=3),
    Tile(16, 32, warps=2, stages=3),
)
F32_TILES = (Tile(32, 32, warps=4, stages=2), Tile(64, 32, warps=8, stages=2), Tile(16, 16, warps=4, stages=2))
# With more than this in a tile of queries, registers spill.
MOST_QUERY_BYTES = 32 << 10


def emit_attention(tensor: Attention, variants: Variants) -> None:
    scores, softmax = tensor.scores, Softmax.of(tensor)
    assert softmax is not None
    batch = [index for index in tensor.indices[:-1] if index in scores.right.free | tensor.mixture.right.free]
    rows = rows_in_memory_order(tensor.mixture, tensor.order, batch)
    tiles: dict[tuple[int, int], Tile] = {}
    products = scores, tensor.mixture
    *larger, smallest = TENSOR_CORE_TILES if all(map(uses_tensor_cores, products)) else F32_TILES
    features = covering(sizes.maximum(count_of(scores.depth), tensor.shape[-1]), MOST_FEATURES)
    head_bytes = features * max(operand_type(product).itemsize for product in products)
    for tile in (*(tile for tile in larger if tile.rows * head_bytes <= MOST_QUERY_BYTES), smallest):
        height = covering(count_of(rows), tile.rows, SMALLEST_SIDE)
        tiles.setdefault((height, covering(scores.column.extent, tile.columns, SMALLEST_SIDE)), tile)
    work = scores.element_count * count_of(scores.depth)
    for (height, width), tile in list(tiles.items())[-1 if isinstance(work, int) and work < WORTH_TUNING else 0 :]:
        scope = variants.start(Tile(height, width, warps=tile.warps, stages=tile.stages))
        number, row = scope.place(count_of(batch), sizes.ceiling(count_of(rows), height))
        _emit_tile(tensor, softmax, scope.bind_all(batch, number).along(ROWS, rows, row, height), width)


def _emit_tile(tensor: Attention, softmax: Softmax, rows: Scope, width: int) -> None:
    scores, mixture, writer = tensor.scores, tensor.mixture, rows.writer
    [key], height = mixture.depth, rows.shape[ROWS]
    depth, features = (covering(x.extent, MOST_FEATURES, SMALLEST_SIDE) for x in (*scores.depth, mixture.column))
    results = rows.along(COLUMNS, [mixture.column], None, features)
    # The quick exponential is as accurate as a tensor core's operands.
    exp = "tl.exp" if uses_tensor_cores(mixture) else "libdevice.exp"
    nothing, zero = scalars.literal(-math.inf, F32), scalars.literal(0, F32)

    queries = operand(rows.along(COLUMNS, scores.depth, None, depth), scores.left, scores, COLUMNS)
    writer.line(f"peak = tl.full(({height},), float('-inf'), tl.float32)")
    writer.line(f"total = tl.zeros(({height},), tl.float32)")
    mixed = results.filled(zero, results.shape)
    with rows.blocks(key.extent, width) as block:
        keys = rows.along(COLUMNS, [scores.column], block, width).along(ROWS, scores.depth, None, depth)
        products = writer.variable(Value(dot(queries, operand(keys, scores.right, scores, ROWS), None, scores), BOTH))
        [raw_score] = score_loads(softmax.score, *softmax.gates)
        pairs = rows.along(COLUMNS, [key], block, width).bind(raw_score, products)
        is_key = pairs.lanes[COLUMNS].mask
        writer.line(f"scores = {pairs.evaluate_where(is_key, softmax.score, nothing)}")
        writer.line("highest = tl.maximum(peak, tl.max(scores, 1))")
        # Until a row meets a key that it may see, there is no peak to take off.
        writer.line("shift = tl.where(highest == float('-inf'), 0.0, highest)")
        writer.line(f"weights = {exp}(scores - shift[:, None])")
        writer.line(f"fading = {exp}(peak - shift)")
        writer.line("total = total * fading + tl.sum(weights, 1)")
        writer.line("peak = highest")
        for gate in softmax.gates:
            writer.line(f"weights = weights * {pairs.evaluate_where(is_key, gate, zero)}")
        values = operand(results.along(ROWS, [key], block, width), mixture.right, mixture, ROWS)
        writer.line(f"{mixed} = {mixed} * fading[:, None]")
        [weight] = scalars.loads(mixture.left)
        weighted = pairs.bind(weight, writer.variable(Value("weights", BOTH)))
        left = weighted.evaluate(scalars.cast(mixture.left, operand_type(mixture)))
        writer.line(f"{mixed} = {dot(left, values, mixed, mixture)}")

    results = results.bind(softmax.peak, Value("peak[:, None]", frozenset([ROWS])))
    # The graph's own shift is nearly always ours, and then this is one.
    ours = "tl.where(peak == float('-inf'), 0.0, peak)[:, None]"
    change = writer.let("libdevice.exp({} - {})", Value(ours, frozenset([ROWS])), results.evaluate(softmax.shift))
    results = results.bind(softmax.total, writer.let("total[:, None] * {}", change))
    for factor in softmax.factors:
        change = writer.let("{} * {}", change, results.evaluate(factor))
    if not sizes.is_nonnegative(key.extent - 1):
        change = writer.let("tl.where({} > 0, {}, 0.0)", results.size(key.extent), change)  # A sum over no keys.
    scaled = "tl.where({1} == {1}, {0} * {1}, 0.0)" if softmax.hides_nan else "{} * {}"
    results = results.bind(Accumulated(F32), writer.let(scaled, mixed, change))
    results.store(tensor, tensor.offset(tensor.position), results.evaluate(mixture.epilogue))
