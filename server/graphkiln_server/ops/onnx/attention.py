"""Attention and rotary embeddings.

ONNX's own function body for Attention would copy every past key on each call, to repeat and to scale it.
"""

import math
from typing import Annotated, Literal, TypeAlias

from graphkiln.errors import InvalidGraphOp, InvalidShape
from graphkiln_kernels.ir.scalars import BOOLEAN, S64

from ..library.arithmetic import cast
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
from ..library.context import require, same_size
from ..library.operands import check_rank, number
from ..library.tensor import Tensor
from ..library.views import broadcast_to, counting, pad, unsqueeze
from ..schema import AtLeast, Count
from .common import BOOLEANS, FLOATS, INDICES, NUMBERS, Flag, StashType, op, stashed

Reach: TypeAlias = Annotated[int, AtLeast(-1)]  # -1 has no limit.


def _as_heads(x: Tensor, heads: int | None, role: str) -> Tensor:
    if x.rank == 4:
        same_size(x.shape[1], heads or x.shape[1], f"{role} has {{}} heads, but the attributes say {{}}")
        return x
    if not heads:
        raise InvalidShape(f"without a number of heads, {role} must have four axes, but is {x}")
    return split_heads(x, heads, role)


def _masked(scores: Tensor, mask: Tensor) -> Tensor:
    """A mask may be short of keys, and hides those that it lacks."""
    covered, keys = mask.shape[mask.axis(-1)], scores.shape[3]
    require(keys - covered, "the mask covers {} keys, but there are only {}", covered, keys)
    before, behind = [0] * mask.rank, [*[0] * (mask.rank - 1), keys - covered]
    if mask.dtype == BOOLEAN:
        return hide(scores, pad(mask, before, behind))
    return add_bias(scores, pad(cast(mask, scores.dtype), before, behind, -math.inf))


@op("Attention", FLOATS, since=23, outputs=range(1, 5), attn_mask=(*NUMBERS, *BOOLEANS), nonpad_kv_seqlen=INDICES)
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    attn_mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    nonpad_kv_seqlen: Tensor | None = None,
    *,
    is_causal: Flag = 0,
    kv_num_heads: Count | None = None,
    left_window_size: Reach = -1,
    q_num_heads: Count | None = None,
    qk_matmul_output_mode: Literal[0, 1, 2, 3] = 0,
    right_window_size: Reach = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: StashType = 1,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Attention over the past and the new keys; then all the keys, all the values, and the scores at one stage."""
    if bool(past_key) != bool(past_value) or (past_key and nonpad_kv_seqlen):
        raise InvalidGraphOp("past_key and past_value go together, and never with nonpad_kv_seqlen")
    query, new_keys = _as_heads(q, q_num_heads, "q"), _as_heads(k, kv_num_heads, "k")
    key, value = after(past_key, new_keys), after(past_value, _as_heads(v, kv_num_heads, "v"))
    batch, _, tokens, _ = query.shape

    def mask(scores: Tensor) -> Tensor:
        keys, own = counting(key.shape[2]), token_numbers(tokens, key.shape[2] - new_keys.shape[2])
        scores = _masked(scores, attn_mask) if attn_mask else scores
        if nonpad_kv_seqlen:
            lengths = unsqueeze(broadcast_to(cast(nonpad_kv_seqlen, S64), (batch,), "nonpad_kv_seqlen"), [1, 2, 3])
            scores, own = hide(scores, keys < lengths), own + lengths - number(tokens, S64)
        if left_window_size >= 0:
            scores = hide(scores, own - keys <= left_window_size)
        if is_causal or right_window_size >= 0:
            scores = hide(scores, keys <= own if is_causal else keys - own <= right_window_size)
        return stashed(scores, softmax_precision)

    result, stages = attend(query, key, value, mask, scale=scale, cap=softcap)
    return result if q.rank == 4 else join_heads(result), key, value, cast(stages[qk_matmul_output_mode], q.dtype)


@op("RotaryEmbedding", FLOATS, since=23, position_ids=INDICES)
def rotary_embedding(
    x: Tensor,
    cos_cache: Tensor,
    sin_cache: Tensor,
    position_ids: Tensor | None = None,
    *,
    interleaved: Flag = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    """Pairs of each head's features, turned by the angles of the token's position, or else by the token's own."""
    heads = x if x.rank == 4 else _as_heads(x, num_heads, "the input")

    def angles(table: Tensor) -> Tensor:
        if position_ids:
            return look_up_angles(table, position_ids, heads)
        check_rank(table, "a table of angles", "batch", "tokens", "pairs")
        return unsqueeze(table, [1])

    cosines, sines = angles(cos_cache), angles(sin_cache)
    turned = rotary_embedding_dim or heads.shape[3]
    same_size(turned, 2 * cosines.shape[3], "{} features are to be turned, but the tables cover {}")
    result = rotate(heads, cosines, sines, interleaved=bool(interleaved))
    return result if x.rank == 4 else join_heads(result)
