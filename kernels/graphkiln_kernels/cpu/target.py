"""A CPU is a row of numbers. Every template is written once, for all of the rows."""

from __future__ import annotations

from dataclasses import dataclass, replace

import llvmlite.binding as llvm

CACHE_LINE = 64
KIB = 1024


@dataclass(frozen=True)
class Target:
    name: str
    architecture: str
    cpu: str  # LLVM's name for the instruction set.
    needs: tuple[str, ...]  # The host features that it takes to run.
    lanes: int  # f32 values in a vector.
    registers: int
    level2_bytes: int
    # LLVM's names for the instructions that multiply and sum: bytes in fours, words in pairs, and
    # bytes in pairs, which saturates.
    byte_dot: str = ""
    word_dot: str = ""
    pair_dot: str = ""
    extra_features: tuple[str, ...] = ()  # What it uses beyond `cpu`.

    # A register tile's sums, one row of the right operand and one splat must fit the registers:
    # 15 of 16, and 29 of 32.
    @property
    def tile_rows(self) -> int:
        return 6

    @property
    def tile_vectors(self) -> int:
        return self.registers // 8


_SSE = ("sse4.2", "ssse3", "popcnt")
_AVX2 = (*_SSE, "avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt", "movbe")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")

_AVX512_ROW = Target(
    "avx512", "x86_64", "x86-64-v4", _AVX512, lanes=16, registers=32, level2_bytes=1024 * KIB,
    word_dot="x86.avx512.pmaddw.d.512", pair_dot="x86.avx512.pmaddubs.w.512",
)  # fmt: skip
_AVX2_ROW = Target(
    "avx2", "x86_64", "x86-64-v3", _AVX2, lanes=8, registers=16, level2_bytes=512 * KIB,
    word_dot="x86.avx2.pmadd.wd", pair_dot="x86.avx2.pmadd.ub.sw",
)  # fmt: skip
_SSE_ROW = Target(
    "sse", "x86_64", "x86-64-v2", _SSE, lanes=4, registers=16, level2_bytes=256 * KIB,
    word_dot="x86.sse2.pmadd.wd", pair_dot="x86.ssse3.pmadd.ub.sw.128",
)  # fmt: skip


def _with_vnni(row: Target, feature: str) -> Target:
    instruction = f"x86.avx512.vpdpbusd.{32 * row.lanes}"
    return replace(row, name=f"{row.name}-vnni", byte_dot=instruction, pair_dot="", extra_features=(feature,))


# The first row that the host can run is the default.
TARGETS = (
    _with_vnni(_AVX512_ROW, "avx512vnni"),
    _AVX512_ROW,
    _with_vnni(_AVX2_ROW, "avxvnni"),
    _AVX2_ROW,
    _SSE_ROW,
    Target("neon", "aarch64", "generic", (), lanes=4, registers=32, level2_bytes=1024 * KIB),
    # The shapes of AVX-512 in older instructions, so that any x86 machine can test them.
    replace(_SSE_ROW, name="wide", lanes=16, registers=32, word_dot="", pair_dot=""),
)


def runnable_targets() -> dict[str, Target]:
    architecture = llvm.get_process_triple().partition("-")[0]
    present = {feature for feature, has in llvm.get_host_cpu_features().items() if has}
    return {
        target.name: target
        for target in TARGETS
        if target.architecture == architecture and {*target.needs, *target.extra_features} <= present
    }
