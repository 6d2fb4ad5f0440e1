"""The values of the vector language. Python operators on them append instructions to the open function."""

from __future__ import annotations

import contextvars
import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir

from ..ir import storage
from ..ir.scalars import BOOLEAN, S32, S64, U8, DType

Operand: TypeAlias = "Value | int | float"
POINTER = ir.PointerType()


@dataclass
class Region:
    """A function body, loop or branch. What is computed in it can be used only while it is open."""

    builder: Any
    is_open: bool = True


current_region: contextvars.ContextVar[Region] = contextvars.ContextVar("region")


def builder() -> Any:
    return current_region.get().builder


@functools.cache
def llvm_type(dtype: DType, lanes: int = 1) -> Any:
    if dtype.kind == "f" and not storage.is_narrow(dtype):
        element = ir.FloatType() if dtype.itemsize == 4 else ir.DoubleType()
    else:
        element = ir.IntType(1 if dtype == BOOLEAN else 8 * dtype.itemsize)
    return element if lanes == 1 else ir.VectorType(element, lanes)


def call(name: str, result: Any, *arguments: Any) -> Any:
    """Call an intrinsic or an outside function, on LLVM's own values."""
    module = builder().module
    signature = ir.FunctionType(result or ir.VoidType(), [argument.type for argument in arguments])
    return builder().call(module.globals.get(name) or ir.Function(module, signature, name), arguments)


@dataclass(eq=False)
class Value:
    """A scalar or a vector. Where the two meet, the scalar is spread over the lanes."""

    raw: Any
    dtype: DType
    lanes: int = 1
    region: Region = field(default_factory=current_region.get)

    @property
    def suffix(self) -> str:
        """How the names of intrinsics spell this type."""
        element = llvm_type(self.dtype).intrinsic_name
        return str(element) if self.lanes == 1 else f"v{self.lanes}{element}"

    def _binary(self, other: Operand, signed: str, unsigned: str, floating: str = "") -> Value:
        left, right = unify(self, other)
        name = {"f": floating, "i": signed}.get(self.dtype.kind, unsigned)
        return Value(getattr(builder(), name)(left.raw, right.raw), left.dtype, left.lanes)

    def __add__(self, other: Operand) -> Value:
        return self._binary(other, "add", "add", "fadd")

    def __sub__(self, other: Operand) -> Value:
        return self._binary(other, "sub", "sub", "fsub")

    def __mul__(self, other: Operand) -> Value:
        return self._binary(other, "mul", "mul", "fmul")

    def __truediv__(self, other: Operand) -> Value:
        """Division as the hardware does it: integers round towards zero."""
        return self._binary(other, "sdiv", "udiv", "fdiv")

    def __floordiv__(self, other: Operand) -> Value:
        """Division of counts, which are never negative."""
        return self._binary(other, "udiv", "udiv")

    def __mod__(self, other: Operand) -> Value:
        return self._binary(other, "urem", "urem")

    def __and__(self, other: Operand) -> Value:
        return self._binary(other, "and_", "and_")

    def __or__(self, other: Operand) -> Value:
        return self._binary(other, "or_", "or_")

    def __xor__(self, other: Operand) -> Value:
        return self._binary(other, "xor", "xor")

    def __lshift__(self, other: Operand) -> Value:
        return self._binary(other, "shl", "shl")

    def __rshift__(self, other: Operand) -> Value:
        return self._binary(other, "ashr", "lshr")

    __radd__ = __add__
    __rmul__ = __mul__

    def __rsub__(self, other: Operand) -> Value:
        return lift(other, self.dtype) - self

    def __neg__(self) -> Value:
        return -0.0 - self if self.dtype.kind == "f" else 0 - self

    def __invert__(self) -> Value:
        return self ^ -1

    def _compare(self, relation: str, other: Operand) -> Value:
        left, right = unify(self, other)
        name = {"f": "fcmp_ordered", "i": "icmp_signed"}.get(self.dtype.kind, "icmp_unsigned")
        return Value(getattr(builder(), name)(relation, left.raw, right.raw), BOOLEAN, left.lanes)

    def __lt__(self, other: Operand) -> Value:
        return self._compare("<", other)

    def __le__(self, other: Operand) -> Value:
        return self._compare("<=", other)

    def __gt__(self, other: Operand) -> Value:
        return self._compare(">", other)

    def __ge__(self, other: Operand) -> Value:
        return self._compare(">=", other)

    def equals(self, other: Operand) -> Value:
        return self._compare("==", other)

    def spread(self, lanes: int) -> Value:
        if self.lanes == lanes:
            return self
        assert self.lanes == 1
        single = builder().insert_element(llvm_type(self.dtype, lanes)(ir.Undefined), self.raw, constant(0, S32).raw)
        vector = Value(single, self.dtype, lanes)
        return shuffle(vector, vector, [0] * lanes)

    def reinterpret(self, dtype: DType) -> Value:
        return Value(builder().bitcast(self.raw, llvm_type(dtype, self.lanes)), dtype, self.lanes)

    def to(self, dtype: DType) -> Value:
        """A conversion. Floats become integers towards zero, and saturate."""
        if dtype == self.dtype:
            return self
        if storage.is_narrow(self.dtype) or storage.is_narrow(dtype):
            from . import narrow  # noqa: PLC0415 - it is written in this language, so it imports this module

            return narrow.widen(self).to(dtype) if storage.is_narrow(self.dtype) else narrow.narrow(self, dtype)
        if dtype == BOOLEAN:
            return ~self.equals(0)
        kind = llvm_type(dtype, self.lanes)
        signed = self.dtype.kind == "i"
        if self.dtype.kind == "f" and dtype.kind != "f":
            return self._truncated(dtype)
        if dtype.kind == "f":
            widen = "fpext" if dtype.itemsize > self.dtype.itemsize else "fptrunc"
            method = widen if self.dtype.kind == "f" else "sitofp" if signed else "uitofp"
        else:
            method = "trunc" if dtype.itemsize < self.dtype.itemsize else "sext" if signed else "zext"
        same = kind == self.raw.type
        return Value(self.raw if same else getattr(builder(), method)(self.raw, kind), dtype, self.lanes)

    def _truncated(self, dtype: DType) -> Value:
        """LLVM's own saturating conversion works a lane at a time on x86, so this clamps first."""
        limits, wide = np.iinfo(dtype), dtype if dtype.itemsize >= S32.itemsize else S32
        exact = float(self.dtype.type(limits.max)) == limits.max
        highest = limits.max if exact else float(np.nextafter(self.dtype.type(limits.max), self.dtype.type(0)))
        # NaN becomes zero, which for an unsigned type takes no step of its own.
        raised = at_least(select(self.equals(self), self, 0), limits.min) if limits.min else select(self > 0, self, 0)
        held = at_most(raised, highest)
        convert = builder().fptosi if wide.kind == "i" else builder().fptoui
        result = Value(convert(held.raw, llvm_type(wide, self.lanes)), wide, self.lanes).to(dtype)
        return result if exact else select(self > highest, limits.max, result)

    def any(self) -> Value:
        return self if self.lanes == 1 else Value(self._across("or"), BOOLEAN)

    def _across(self, operation: str) -> Any:
        return call(f"llvm.vector.reduce.{operation}.{self.suffix}", llvm_type(self.dtype), self.raw)


def constant(value: float, dtype: DType = S64) -> Value:
    if storage.is_narrow(dtype):
        return Value(llvm_type(dtype)(storage.code_of(value, dtype)), dtype)
    number = float(np.array(value, dtype)) if dtype.kind == "f" else int(value)
    return Value(llvm_type(dtype)(number), dtype)


def lift(operand: Operand, dtype: DType = S64) -> Value:
    return operand if isinstance(operand, Value) else constant(operand, dtype)


def unify(*operands: Operand) -> list[Value]:
    """The operands with one type and one number of lanes."""
    dtype = next((operand.dtype for operand in operands if isinstance(operand, Value)), S64)
    values = [lift(operand, dtype) for operand in operands]
    assert all(value.dtype == dtype for value in values), [value.dtype for value in values]
    lanes = max(value.lanes for value in values)
    return [value.spread(lanes) for value in values]


def intrinsic(name: str, *operands: Operand) -> Value:
    """One of LLVM's functions whose operands and result share a type."""
    values = unify(*operands)
    first = values[0]
    raw = call(f"llvm.{name}.{first.suffix}", first.raw.type, *(value.raw for value in values))
    return Value(raw, first.dtype, first.lanes)


def fma(left: Operand, right: Operand, addend: Operand) -> Value:
    return intrinsic("fmuladd", left, right, addend)


def select(condition: Value, chosen: Operand, other: Operand) -> Value:
    first, second = unify(chosen, other)
    lanes = max(condition.lanes, first.lanes)
    return Value(builder().select(condition.raw, first.spread(lanes).raw, second.spread(lanes).raw), first.dtype, lanes)


def at_most(value: Operand, limit: Operand) -> Value:
    """The smaller of the two. Like `at_least`, it keeps a NaN in `value` and is one instruction."""
    value, limit = unify(value, limit)
    return select(limit < value, limit, value)


def at_least(value: Operand, limit: Operand) -> Value:
    value, limit = unify(value, limit)
    return select(limit > value, limit, value)


def opaque(value: Value) -> Value:
    """The same scalar, which LLVM must keep in one register and cannot derive from others."""
    signature = ir.FunctionType(value.raw.type, [value.raw.type])
    return Value(builder().asm(signature, "", "=r,0", [value.raw], side_effect=False), value.dtype)


@functools.cache
def _integers(numbers: Sequence[int], dtype: DType) -> Any:
    """Cached, as llvmlite is slow to build and print a vector, and a few make up most of them."""
    return llvm_type(dtype, len(numbers))(list(numbers))


def ramp(lanes: int, dtype: DType = S64) -> Value:
    """The vector 0, 1, 2, ..."""
    return Value(_integers(range(lanes), dtype), dtype, lanes)


def first_lanes(count: Operand, lanes: int) -> Value:
    return ramp(lanes, S32) < at_most(count, lanes).to(S32)


def shuffle(first: Value, second: Value, picks: Sequence[int]) -> Value:
    """The chosen lanes of two vectors laid end to end."""
    if len(picks) == 1:
        return Value(builder().extract_element(first.raw, constant(picks[0], S32).raw), first.dtype)
    return Value(builder().shuffle_vector(first.raw, second.raw, _integers(tuple(picks), S32)), first.dtype, len(picks))


def interleave(parts: Sequence[Value]) -> Value:
    """Two to four vectors, lane by lane."""
    lanes, padded = parts[0].lanes, [*parts, *parts]
    pairs = [shuffle(padded[start], padded[start + 1], range(2 * lanes)) for start in (0, 2)]
    return shuffle(pairs[0], pairs[1], [part * lanes + lane for lane in range(lanes) for part in range(len(parts))])


@dataclass(eq=False)
class Pointer:
    """An address, with arithmetic in elements. Masked-off lanes touch no memory and load as zero."""

    raw: Any
    dtype: DType

    @property
    def _stored(self) -> DType:
        return U8 if self.dtype == BOOLEAN else self.dtype

    @property
    def address(self) -> Value:
        return Value(builder().ptrtoint(self.raw, llvm_type(S64)), S64)

    @staticmethod
    def at(address: Value, dtype: DType) -> Pointer:
        return Pointer(builder().inttoptr(address.raw, POINTER), dtype)

    def __add__(self, offset: Operand) -> Pointer:
        return Pointer(builder().gep(self.raw, [lift(offset).raw], source_etype=llvm_type(self._stored)), self.dtype)

    def where(self, condition: Value, otherwise: Pointer) -> Pointer:
        return Pointer(builder().select(condition.raw, self.raw, otherwise.raw), self.dtype)

    def __getitem__(self, offset: Operand) -> Value:
        return (self + offset).load()

    def __setitem__(self, offset: Operand, value: Operand) -> None:
        (self + offset).store(lift(value, self.dtype))

    def load(self, lanes: int = 1, mask: Value | None = None) -> Value:
        if mask is not None:
            return self._masked_read("load", self.raw, "p0", mask)
        raw = builder().load(self.raw, typ=llvm_type(self._stored, lanes), align=self.dtype.itemsize)
        return Value(raw, self._stored, lanes).to(self.dtype)

    def store(self, value: Value, mask: Value | None = None) -> None:
        if mask is not None:
            self._masked_write("store", self.raw, "p0", value, mask)
        else:
            builder().store(value.to(self._stored).raw, self.raw, align=self.dtype.itemsize)

    def gather(self, offsets: Value, mask: Value | None) -> Value:
        return self._masked_read("gather", *self._scattered(offsets, mask))

    def scatter(self, offsets: Value, value: Value, mask: Value | None) -> None:
        pointers, kind, active = self._scattered(offsets, mask)
        self._masked_write("scatter", pointers, kind, value, active)

    def prefetch(self) -> None:
        """Start fetching a cache line. Any address is safe."""
        call("llvm.prefetch.p0", None, self.raw, *(constant(flag, S32).raw for flag in (0, 3, 1)))

    def _scattered(self, offsets: Value, mask: Value | None) -> tuple[Any, str, Value]:
        addresses = self.address + offsets * self.dtype.itemsize
        pointers = builder().inttoptr(addresses.raw, ir.VectorType(POINTER, offsets.lanes))
        return pointers, f"v{offsets.lanes}p0", mask or constant(1, BOOLEAN).spread(offsets.lanes)

    def _masked_read(self, how: str, where: Any, kind: str, mask: Value) -> Value:
        zeros = constant(0, self._stored).spread(mask.lanes)
        raw = call(f"llvm.masked.{how}.{zeros.suffix}.{kind}", zeros.raw.type, where, mask.raw, zeros.raw)
        return Value(raw, self._stored, mask.lanes).to(self.dtype)

    def _masked_write(self, how: str, where: Any, kind: str, value: Value, mask: Value) -> None:
        stored = value.to(self._stored).spread(mask.lanes)
        call(f"llvm.masked.{how}.{stored.suffix}.{kind}", None, stored.raw, where, mask.raw)
