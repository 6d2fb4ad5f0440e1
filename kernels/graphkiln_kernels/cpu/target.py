"""A CPU is a row of numbers. Every template is written once, for all of the rows."""

from __future__ import annotations

import ctypes
from dataclasses import dataclass, replace

import llvmlite.binding as llvm

from ..ir.scalars import S8, U8, DType

CACHE_LINE = 64
KIB = 1024
_AT_HWCAP, _HWCAP_ASIMDDP = 16, 1 << 20


@dataclass(frozen=True)
class Target:
    name: str
    architecture: str
    cpu: str  # LLVM's name for the instruction set.
    needs: tuple[str, ...]  # The host features that it takes to run.
    lanes: int  # f32 values in a vector.
    registers: int
    level2_bytes: int
    extra_features: tuple[str, ...] = ()  # What it uses beyond `cpu`.
    # LLVM's names for the instructions that multiply and sum. These add to a running sum:
    byte_dot: str = ""  # bytes in fours,
    word_accumulate: str = ""  # 16-bit words in pairs,
    bfloat_dot: str = ""  # and bf16 in pairs.
    # These do not:
    word_dot: str = ""  # 16-bit words in pairs,
    pair_dot: str = ""  # and bytes in pairs, which saturates.
    left_bytes: DType = U8  # What `byte_dot` multiplies signed bytes by.
    spare_adders: bool = False  # Whether it can add two vectors in each cycle that it multiplies two.
    model: str = ""  # If set, it is the default only on this CPU, by LLVM's name.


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
    # No sum of words saturates. LLVM would split the plain instruction in two.
    bytes_, words = (f"x86.avx512.{name}.{32 * row.lanes}" for name in ("vpdpbusd", "vpdpwssds"))
    return replace(
        row, name=f"{row.name}-vnni", extra_features=(feature,), byte_dot=bytes_, word_accumulate=words, pair_dot=""
    )


_VNNI_ROW = _with_vnni(_AVX512_ROW, "avx512vnni")
_BF16_ROW = replace(
    _VNNI_ROW, name="avx512-bf16", extra_features=("avx512vnni", "avx512bf16"), bfloat_dot="x86.avx512bf16.dpbf16ps.512"
)
_NEON_ROW = Target("neon", "aarch64", "generic", (), lanes=4, registers=32, level2_bytes=1024 * KIB)

# The first row that the host can run is the default.
TARGETS = (
    replace(_BF16_ROW, name="zen5", spare_adders=True, model="znver5"),
    _BF16_ROW,
    _VNNI_ROW,
    _AVX512_ROW,
    _with_vnni(_AVX2_ROW, "avxvnni"),
    _AVX2_ROW,
    _SSE_ROW,
    replace(
        _NEON_ROW, name="neon-dot", extra_features=("dotprod",), byte_dot="aarch64.neon.sdot.v4i32.v16i8",
        left_bytes=S8,
    ),
    _NEON_ROW,
    # The shapes of AVX-512 in older instructions, so that any x86 machine can test them.
    replace(_SSE_ROW, name="wide", lanes=16, registers=32, word_dot="", pair_dot="", spare_adders=True),
)  # fmt: skip


def _host_features(architecture: str) -> set[str]:
    if architecture == "aarch64":  # LLVM never reports the dot products there, so Linux is asked.
        return {"dotprod"} if ctypes.CDLL(None).getauxval(ctypes.c_ulong(_AT_HWCAP)) & _HWCAP_ASIMDDP else set()
    return {feature for feature, has in llvm.get_host_cpu_features().items() if has}


def runnable_targets() -> dict[str, Target]:
    architecture = llvm.get_process_triple().partition("-")[0]
    present = _host_features(architecture)
    return {
        target.name: target
        for target in sorted(TARGETS, key=lambda target: target.model not in ("", llvm.get_host_cpu_name()))
        if target.architecture == architecture and {*target.needs, *target.extra_features} <= present
    }
