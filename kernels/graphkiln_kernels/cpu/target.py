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
    # LLVM's name for the instruction that multiplies bytes and sums them in fours, or else words in pairs.
    byte_dot: str = ""
    word_dot: str = ""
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

_AVX512_ROW = Target("avx512", "x86_64", "x86-64-v4", _AVX512, 16, 32, 1024 * KIB, word_dot="x86.avx512.pmaddw.d.512")
_AVX2_ROW = Target("avx2", "x86_64", "x86-64-v3", _AVX2, 8, 16, 512 * KIB, word_dot="x86.avx2.pmadd.wd")
_SSE_ROW = Target("sse", "x86_64", "x86-64-v2", _SSE, 4, 16, 256 * KIB, word_dot="x86.sse2.pmadd.wd")

# The first row that the host can run is the default.
TARGETS = (
    replace(_AVX512_ROW, name="avx512-vnni", byte_dot="x86.avx512.vpdpbusd.512", extra_features=("avx512vnni",)),
    _AVX512_ROW,
    replace(_AVX2_ROW, name="avx2-vnni", byte_dot="x86.avx512.vpdpbusd.256", extra_features=("avxvnni",)),
    _AVX2_ROW,
    _SSE_ROW,
    Target("neon", "aarch64", "generic", (), lanes=4, registers=32, level2_bytes=1024 * KIB),
    # The shapes of AVX-512 in older instructions, so that any x86 machine can test them.
    replace(_SSE_ROW, name="wide", lanes=16, registers=32, word_dot=""),
)


def runnable_targets() -> dict[str, Target]:
    architecture = llvm.get_process_triple().partition("-")[0]
    present = {feature for feature, has in llvm.get_host_cpu_features().items() if has}
    return {
        target.name: target
        for target in TARGETS
        if target.architecture == architecture and {*target.needs, *target.extra_features} <= present
    }
