"""The ways to multiply. Operands come in 32-bit words: an f32, or narrower numbers that are summed in one step."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir

from ..ir.scalars import F32, S8, S16, S32, U8, DType
from ..ir.storage import BF16
from .target import Target
from .values import Value, builder, call, constant, fma, llvm_type

WORD_BYTES = 4
# Two products of such a weight and any byte sum to less than 2**15.
LARGEST_IN_PAIRS = 64
# A narrow tile needs more rows to hide the latency of its sums. Each row has its address in a register.
MOST_ROWS = 8


def widest_tile(target: Target) -> int:
    """In vectors."""
    return target.registers // 8


class Dot(enum.Enum):
    """Each has the types of the left operand's numbers, of the right's, and of the sums that a tile stores."""

    FLOAT = ("float", F32, F32, F32)
    CROSSED = ("crossed", F32, F32, F32)  # See `crossed.py`.
    BFLOAT = ("bfloat", BF16, BF16, F32)
    SCALED = ("scaled", S16, S16, F32)  # See `scaled.py`.
    BYTE = ("byte", U8, S8, S32)
    SMALL_BYTE = ("small byte", U8, S8, S32)  # It saturates if a weight passes `LARGEST_IN_PAIRS`.
    TURNED_BYTE = ("turned byte", S8, U8, S32)
    SIGNED_BYTE = ("signed byte", S8, S8, S32)

    def __init__(self, _: str, left: DType, right: DType, sums: DType) -> None:
        self.left, self.right, self.sums = left, right, sums  # type: ignore[misc]

    @property
    def numbers_in_word(self) -> int:
        return WORD_BYTES // self.left.itemsize

    def tallest_tile(self, target: Target, width: int) -> int:
        """The sums, a row of the right operand and a splat take 15 of 16 registers, or 29 of 32.

        A crossed step holds twice the operands, and two sums of them.
        """
        if 2 * width <= widest_tile(target) * target.lanes:
            return MOST_ROWS
        return 5 if self is Dot.CROSSED else 6

    def instruction(self, target: Target) -> str:
        """The one that multiplies whole words and adds them to the sums, if the target has it."""
        if self is Dot.BFLOAT:
            return target.bfloat_dot
        if self is Dot.SCALED:
            return target.word_accumulate
        return target.byte_dot if {self.left, self.right} == {target.left_bytes, S8} else ""

    def parts(self, words: Value, dtype: DType, target: Target) -> list[Callable[[], Value]]:
        """A word's numbers, as wide as the target needs them. They are made on demand, to spare registers."""
        if dtype == F32 or self.instruction(target):
            return [lambda: words]
        if dtype == S16 or self is Dot.SMALL_BYTE:
            return [lambda: _recast(words, dtype)]
        bits = 16 if target.word_dot else 32
        wide = _recast(words, np.dtype(f"{dtype.kind}{bits // 8}"))
        return [functools.partial(lambda left: (wide << left) >> (bits - 8), shift) for shift in range(0, bits, 8)]

    def multiply_add(self, left: Value, right: Value, total: Value, target: Target) -> Value:
        if self.left == F32:
            return fma(left, right, total)
        if name := self.instruction(target):
            kind = ir.VectorType(_element(self.left), total.lanes * self.numbers_in_word)
            operands = (builder().bitcast(words.raw, kind) for words in (left, right)[:: -1 if self.right == U8 else 1])
            return Value(call(f"llvm.{name}", total.raw.type, total.raw, *operands), total.dtype, total.lanes)
        if self is Dot.SMALL_BYTE:
            lanes = 2 * total.lanes
            left = Value(call(f"llvm.{target.pair_dot}", llvm_type(S16, lanes), left.raw, right.raw), S16, lanes)
            right = constant(1, S16).spread(lanes)
        if target.word_dot:
            return total + Value(call(f"llvm.{target.word_dot}", total.raw.type, left.raw, right.raw), S32, total.lanes)
        return total + left.to(S32) * right.to(S32)


def fma_in_place(left: Value, right: Value, total: Value, target: Target) -> Value:
    """Where a factor is not needed again, LLVM would put the result in its register, and then run out of them."""
    if "avx512f" not in target.needs:
        return fma(left, right, total)
    signature = ir.FunctionType(total.raw.type, [total.raw.type] * 3)
    operands = [left.raw, right.raw, total.raw]
    return Value(builder().asm(signature, "vfmadd231ps $2, $1, $0", "=v,v,v,0", operands, False), F32, total.lanes)


class _BfloatType(ir.HalfType):  # type: ignore[misc]
    """llvmlite lacks it."""

    def __str__(self) -> str:
        return "bfloat"


def _element(dtype: DType) -> Any:
    return object.__new__(_BfloatType) if dtype == BF16 else llvm_type(dtype)


def _recast(words: Value, dtype: DType) -> Value:
    lanes = words.lanes * words.dtype.itemsize // dtype.itemsize
    return Value(builder().bitcast(words.raw, llvm_type(dtype, lanes)), dtype, lanes)
