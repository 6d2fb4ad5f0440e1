"""ONNX Runtime's family of attention operators."""

from graphkiln.errors import InvalidGraphOp, Unimplemented
from graphkiln_kernels.ir import sizes
from graphkiln_kernels.ir.scalars import S64
from graphkiln_kernels.ir.sizes import Size

from ..library import arithmetic as math
from ..library import products, views
from ..library.attention import (
    add_bias,
    after,
    attend,
    hide,
    join_heads,
    look_up_angles,
    rotate,
    split_heads,
    token_numbers,
)
from ..library.context import decide, require, same_size
from ..library.operands import check_rank, number
from ..library.products import with_bias
from ..library.tensor import Tensor, full
from ..library.views import counting, reshape, single, split, squeeze, transpose, unsqueeze
from ..schema import Count, Steps
from . import attention as standard
from .common import FLOATS, INDICES, Flag
from .microsoft import microsoft_op


def _refuse(**features: object) -> None:
    if used := [name for name, value in features.items() if value]:
        raise Unimplemented(f"{' and '.join(used)} cannot be used: not supported")


@microsoft_op("RotaryEmbedding", FLOATS, position_ids=INDICES)
def rotary_embedding(
    x: Tensor,
    position_ids: Tensor,
    cos_cache: Tensor,
    sin_cache: Tensor,
    *,
    interleaved: Flag = 0,
    is_packed_batching: Flag = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Tensor:
    """Pairs of each head's features, turned by the angles of the token's position. A lone id is the first's."""
    _refuse(is_packed_batching=is_packed_batching, scale=scale != 1)
    check_rank(cos_cache, "cos_cache", "positions", "pairs")
    heads, positions = x, math.cast(position_ids, S64)
    if x.rank != 4:
        heads = split_heads(x, num_heads or sizes.divide(x.shape[x.axis(-1)], 2 * cos_cache.shape[1]), "the input")
    if positions.rank < 2:
        positions = single(positions, "a vector of position_ids") + counting(heads.shape[2])
    result = standard.rotary_embedding(
        heads, cos_cache, sin_cache, positions, interleaved=interleaved, rotary_embedding_dim=rotary_embedding_dim
    )
    return result if x.rank == 4 else join_heads(result)


def _unpadded(mask: Tensor, batch: Size, keys: Size) -> Tensor:
    """Which keys count, from ones and zeros, or from each sequence's end and perhaps then each one's start."""
    if mask.rank in (2, 3):
        return unsqueeze(mask > 0, range(1, 5 - mask.rank))
    if mask.rank != 1:
        raise Unimplemented(f"a mask must have from one to three axes, but is {mask}")
    limits = unsqueeze(math.cast(mask, S64), [1, 2, 3])
    if decide(batch - mask.shape[0]):
        return counting(keys) < limits
    ends, starts = split(limits, 0, [batch, batch])
    return (counting(keys) < ends) & (counting(keys) >= starts)


@microsoft_op(
    "MultiHeadAttention",
    FLOATS,
    outputs=range(1, 5),
    **dict.fromkeys(["key_padding_mask", "past_sequence_length", "cache_indirection"], INDICES),
)
def multi_head_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    key_padding_mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    past_sequence_length: Tensor | None = None,
    cache_indirection: Tensor | None = None,
    *,
    num_heads: Count,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: Flag = 0,
    output_count: int,
) -> tuple[Tensor, Tensor, Tensor]:
    """Attention over the past and the new keys; then all the keys, and all the values."""
    _refuse(past_sequence_length=past_sequence_length, cache_indirection=cache_indirection, qk=output_count > 3)
    if not (key and value):
        raise Unimplemented("queries, keys and values that are packed into one tensor are not supported")
    # Keys and values that come as heads were projected, and given their bias, in an earlier call.
    parts = [split_heads(query, num_heads, "the query")]
    parts += [x if x.rank == 4 else split_heads(x, num_heads, "a key or value") for x in (key, value)]
    if bias:
        check_rank(bias, "the bias", "hidden")
        shifts = split(bias, 0, [num_heads * part.shape[3] for part in parts])
        parts = [
            part if given.rank == 4 else part + reshape(shift, [num_heads, 1, part.shape[3]])
            for part, given, shift in zip(parts, (query, key, value), shifts, strict=True)
        ]
    query, key, value = parts[0], after(past_key, parts[1]), after(past_value, parts[2])
    batch, tokens, keys = query.shape[0], query.shape[2], key.shape[2]

    def mask(scores: Tensor) -> Tensor:
        if key_padding_mask:
            counted = views.broadcast_to(_unpadded(key_padding_mask, batch, keys), scores.shape, "the mask")
            scores = math.where(counted, scores, scores + mask_filter_value)
        scores = add_bias(scores, attention_bias)
        if not unidirectional:
            return scores
        # The last query sees every key, even when there are more new keys than queries.
        is_last = token_numbers(tokens, 1).equals(number(tokens, S64))
        return hide(scores, (counting(keys) <= token_numbers(tokens, keys - parts[1].shape[2])) | is_last)

    return join_heads(attend(query, key, value, mask, scale=scale or None)[0]), key, value


@microsoft_op("Attention", FLOATS, outputs=range(1, 3), mask_index=INDICES, past_sequence_length=INDICES)
def attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask_index: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_sequence_length: Tensor | None = None,
    *,
    num_heads: Count,
    do_rotary: Flag = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: Flag = 0,
    qkv_hidden_sizes: Steps = (),
    rotary_embedding_dim: int = 0,
    scale: float = 0.0,
    unidirectional: Flag = 0,
    output_count: int,
) -> tuple[Tensor, ...]:
    """Self-attention with its projections; then all the keys and values, stacked. Rotation is not supported."""
    _refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    check_rank(weights, "the weights", "input", "hidden")
    if len(qkv_hidden_sizes) not in (0, 3):
        raise InvalidGraphOp(f"attribute qkv_hidden_sizes must have 3 entries, but is {list(qkv_hidden_sizes)}")
    projected = products.matmul(x, weights)
    projected = with_bias(projected, bias, -1)
    query, key, value = split(projected, -1, qkv_hidden_sizes or [sizes.divide(weights.shape[1], 3)] * 3)
    past_key, past_value = (squeeze(half, [0]) for half in split(past, 0, [1, 1])) if past else (None, None)
    result, *present = multi_head_attention(
        query,
        key,
        value,
        key_padding_mask=mask_index,
        attention_bias=attention_bias,
        past_key=past_key,
        past_value=past_value,
        past_sequence_length=past_sequence_length,
        num_heads=num_heads,
        mask_filter_value=mask_filter_value,
        scale=scale,
        unidirectional=unidirectional,
        output_count=3,
    )
    return (result, views.stack(present)) if output_count > 1 else (result,)


def _table_rows(position_ids: Tensor, positions: Tensor, total: Size) -> Tensor:
    """The ids themselves, except that a first prompt counts on from the very first."""
    ids = views.broadcast_to(math.cast(position_ids, S64), positions.shape, "position_ids")
    first = views.gather(reshape(ids, [ids.primitive.element_count]), number(0, S64), 0)
    return math.where(number(total - ids.shape[1], S64).equals(0), first + positions, ids)


def _written(past: Tensor | None, new: Tensor, starts: Tensor, length: Size) -> Tensor:
    """A cache of `length` rows for sequences of their own lengths: each one's past, then `new`, then zeros."""
    batch, heads, tokens, features = new.shape
    rows = unsqueeze(counting(length), [0]) - unsqueeze(starts, [1])
    sources = math.clamp(rows, 0, number(tokens - 1, S64)) + token_numbers(batch) * number(tokens, S64)
    by_token = reshape(transpose(new, [0, 2, 1, 3]), [batch * tokens, heads, features])
    rows, moved = unsqueeze(rows, [1, 3]), transpose(views.gather(by_token, sources, 0), [0, 2, 1, 3])
    result = math.where(rows < number(tokens, S64), moved, 0)
    if not past:
        return result
    kept = views.pad(past, [0] * 4, [0, 0, length - past.shape[2], 0])
    return math.where(rows < 0, views.broadcast_to(kept, result.shape, "the past"), result)


@microsoft_op(
    "GroupQueryAttention",
    FLOATS,
    outputs=range(1, 5),
    **dict.fromkeys(["seqlens_k", "total_sequence_length", "position_ids"], INDICES),
)
def group_query_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    seqlens_k: Tensor | None = None,
    total_sequence_length: Tensor | None = None,
    cos_cache: Tensor | None = None,
    sin_cache: Tensor | None = None,
    position_ids: Tensor | None = None,
    attention_bias: Tensor | None = None,
    head_sink: Tensor | None = None,
    *,
    num_heads: Count,
    kv_num_heads: Count,
    causal: Flag = 1,
    do_rotary: Flag = 0,
    local_window_size: int = -1,
    qk_output: int = 0,
    rotary_interleaved: Flag = 0,
    scale: float = 0.0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
    output_count: int,
) -> tuple[Tensor, Tensor, Tensor]:
    """Causal attention in which heads share keys and values; then the cache of keys, and that of values."""
    _refuse(qk_output=qk_output or output_count > 3)
    if not (seqlens_k and total_sequence_length) or bool(key) != bool(value) or bool(past_key) != bool(past_value):
        raise InvalidGraphOp("needs seqlens_k, total_sequence_length, and a value to go with each key")
    if key and value:
        query = split_heads(query, num_heads, "the query")
        key, value = (split_heads(x, kv_num_heads, "a key or value") for x in (key, value))
    else:
        heads = [num_heads, kv_num_heads, kv_num_heads]
        query, key, value = split(split_heads(query, sum(heads), "the packed query"), 1, heads)
    batch, tokens = query.shape[0], same_size(query.shape[2], key.shape[2], "there are {} queries, but {} new keys")
    for past in filter(None, (past_key, past_value)):
        check_rank(past, "the past", "batch", "heads", "tokens", "features")
    held = past_key.shape[2] if past_key else 0

    [total] = single(total_sequence_length, "total_sequence_length").as_sizes("total_sequence_length")
    require(total - tokens, "total_sequence_length is {}, but there are {} new tokens", total, tokens)
    lengths, counts = reshape(math.cast(seqlens_k, S64), [batch]) + 1, [n + 1 for n in seqlens_k.as_sizes("seqlens_k")]
    limit = sizes.minimum(total, held + tokens)
    for count in counts:
        require(sizes.minimum(count - 1, limit - count), "seqlens_k counts {} tokens, not from 1 to {}", count, limit)
    # A prompt, which may be padded on the right, starts at zero.
    starts = math.relu(lengths - number(tokens, S64))
    positions = unsqueeze(starts, [1]) + counting(tokens)
    if do_rotary:
        if not (cos_cache and sin_cache):
            raise InvalidGraphOp("do_rotary needs cos_cache and sin_cache")
        rows = _table_rows(position_ids, positions, total) if position_ids else positions
        angles = [look_up_angles(table, rows, query) for table in (cos_cache, sin_cache)]
        query, key = (rotate(x, *angles, interleaved=bool(rotary_interleaved)) for x in (query, key))

    # When every sequence fills the past, the new rows just follow it.
    if decide(sizes.minimum(held * (sizes.total(counts) - batch * (held + tokens)), held + tokens - total)):
        present = seen = [after(past_key, key), after(past_value, value)]
    else:
        room = sizes.maximum(total, held)
        present = [_written(past, new, starts, room) for past, new in ((past_key, key), (past_value, value))]
        seen = [views.strided_slice(cache, 2, 0, total) for cache in present]

    def mask(scores: Tensor) -> Tensor:
        keys, own = counting(scores.shape[3]), unsqueeze(positions, [1, 3])
        visible = keys < unsqueeze(lengths, [1, 2, 3])
        visible = visible & (keys <= own) if causal else visible
        visible = visible & (keys > own - local_window_size) if local_window_size >= 0 else visible
        return hide(add_bias(scores, attention_bias), visible)

    if not causal and local_window_size >= 0:
        raise InvalidGraphOp("a local window needs causal attention")
    sink = full([], 0, query.dtype) if smooth_softmax == 1 else None
    sink = views.along_axis(head_sink, query, 1, "head_sink") if head_sink else sink
    result, _ = attend(query, seen[0], seen[1], mask, scale=scale or None, cap=softcap, sink=sink)
    return join_heads(result), present[0], present[1]
