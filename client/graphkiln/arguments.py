"""The indices that a primitive's arguments go by, with oneDNN's names and numbers."""

from __future__ import annotations

import enum

from .errors import InvalidArguments
from .types import Named

PRIMITIVE_DOMAIN = "onednn.primitive"


class Arg(enum.IntEnum):
    """`MKLDNN_ARG_*` and `DNNL_ARG_*`. Sums and unions of these, such as `ATTR_SCALES | SRC`, are indices too."""

    UNDEF = 0
    SRC = SRC_0 = SRC_LAYER = FROM = 1
    SRC_1 = SRC_ITER = 2
    SRC_2 = SRC_ITER_C = 3
    SRC_3 = AUGRU_ATTENTION = 4
    DST = DST_0 = DST_LAYER = TO = 17
    DST_1 = DST_ITER = 18
    DST_2 = DST_ITER_C = 19
    WEIGHTS = WEIGHTS_0 = WEIGHTS_LAYER = SCALE_SHIFT = 33
    WEIGHTS_1 = WEIGHTS_ITER = 34
    WEIGHTS_2 = WEIGHTS_PEEPHOLE = 35
    WEIGHTS_3 = WEIGHTS_PROJECTION = 36
    BIAS = 41
    REDUCE = 42
    MEAN = 49
    VARIANCE = 50
    SCALE = 51
    SHIFT = 52
    WORKSPACE = 64
    SCRATCHPAD = 80
    DIFF_SRC = DIFF_SRC_0 = DIFF_SRC_LAYER = 129
    DIFF_SRC_1 = DIFF_SRC_ITER = 130
    DIFF_SRC_2 = DIFF_SRC_ITER_C = 131
    DIFF_SRC_3 = DIFF_AUGRU_ATTENTION = 132
    DIFF_DST = DIFF_DST_0 = DIFF_DST_LAYER = 145
    DIFF_DST_1 = DIFF_DST_ITER = 146
    DIFF_DST_2 = DIFF_DST_ITER_C = 147
    DIFF_WEIGHTS = DIFF_WEIGHTS_0 = DIFF_WEIGHTS_LAYER = DIFF_SCALE_SHIFT = 161
    DIFF_WEIGHTS_1 = DIFF_WEIGHTS_ITER = 162
    DIFF_WEIGHTS_2 = DIFF_WEIGHTS_PEEPHOLE = 163
    DIFF_WEIGHTS_3 = DIFF_WEIGHTS_PROJECTION = 164
    DIFF_BIAS = 169
    DIFF_SCALE = 255
    DIFF_SHIFT = 256
    HINT_MAX_GROUP_SIZE = 384
    ATTR_DROPOUT_OFFSET = 507
    ATTR_ROUNDING_SEED = 508
    ATTR_DROPOUT_MASK = 509
    ATTR_DROPOUT_PROBABILITY = 510
    ATTR_DROPOUT_SEED = 511
    ATTR_PRECOMPUTED_REDUCTIONS = 512
    ATTR_OUTPUT_SCALES = 513
    MULTIPLE_SRC = 1024
    MULTIPLE_DST = 2048
    ATTR_SCALES = 4096
    ATTR_ZERO_POINTS = 8192
    ATTR_POST_OP_DW = 16384
    ATTR_MULTIPLE_POST_OP_BASE = 32768

    @staticmethod
    def post_op(number: int) -> int:
        """What the operands of a post-op are joined with, as in `Arg.post_op(0) | Arg.SRC_1`."""
        return Arg.ATTR_MULTIPLE_POST_OP_BASE * (number + 1)


class PropKind(Named):
    forward_training = 64
    forward_inference = 96
    backward = 128
    backward_data = 160
    backward_weights = 192
    backward_bias = 193


class NormalizationFlags(enum.IntFlag):
    none = 0
    use_global_stats = 1
    use_scale = 2
    use_shift = 4
    fuse_norm_relu = 8
    fuse_norm_add_relu = 16
    rms_norm = 32


class Part(enum.IntEnum):
    """An argument's port has its index as id. Any further ports that it needs add one of these."""

    VALUES = 0
    INDICES = 1 << 32  # A sparse matrix's second buffer,
    MORE_INDICES = 2 << 32  # and its third.
    BEFORE = 3 << 32  # What an output holds before the call, where the primitive reads that.


def split_port(port: int) -> tuple[int, Part]:
    """The argument that a port's id belongs to, and which part of it the port is."""
    index = port % Part.INDICES
    if port - index > Part.BEFORE:
        raise InvalidArguments(f"{port} is not the id of a primitive's port")
    return index, Part(port - index)


def argument_name(index: int) -> str:
    """How an index would be spelled in code."""
    post_op, rest = divmod(index, Arg.ATTR_MULTIPLE_POST_OP_BASE)
    names = [f"post_op({post_op - 1})"] if post_op else []
    names += [flag.name for flag in (Arg.ATTR_POST_OP_DW, Arg.ATTR_ZERO_POINTS, Arg.ATTR_SCALES) if rest & flag]
    rest %= Arg.ATTR_SCALES
    if rest >= Arg.MULTIPLE_SRC:
        first = Arg.MULTIPLE_DST if rest >= Arg.MULTIPLE_DST else Arg.MULTIPLE_SRC
        return " | ".join([*names, f"{first.name} + {rest - first}"])
    return " | ".join([*names, next((known.name for known in Arg if known == rest), str(rest))])
