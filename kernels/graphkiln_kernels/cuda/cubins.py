"""From Triton text to machine code, with no GPU and no PyTorch."""

from __future__ import annotations

import hashlib
import linecache
import tempfile
from typing import Any

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from .emit import ALIGNMENT, Cubin, Variant
from .kernel import FUNCTION
from .maps import WARP
from .target import Target


def define(text: str) -> Any:
    """Triton reads a function's text back, so it has to seem to come from a file."""
    file = f"<kernel {hashlib.sha256(text.encode()).hexdigest()}>"
    linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
    names: dict[str, Any] = {"__name__": "generated"}
    exec(compile(text, file, "exec"), names)
    return names[FUNCTION]


def compile_variant(variant: Variant, target: Target) -> Any:
    """Triton's result, with as many of the stages as shared memory has room for. None if it has no room for one."""
    pointers = [number for number, code in enumerate(variant.signature.values()) if code.startswith("*")]
    hints = {(number,): [["tt.divisibility", ALIGNMENT]] for number in (*pointers, *variant.aligned)}
    source = ASTSource(define(variant.text), variant.signature, attrs=hints)
    # Our own cache keeps the result, so Triton's is thrown away.
    with tempfile.TemporaryDirectory() as folder, triton.knobs.cache.scope(), triton.knobs.compilation.scope():
        triton.knobs.cache.dir, triton.knobs.compilation.disable_line_info = folder, True
        for stages in range(variant.stages, 0, -1):
            options = {
                "num_warps": variant.warps,
                "num_stages": stages,
                "enable_fp_fusion": False,  # It would round otherwise than the graph says, and than the CPU does.
                "enable_reflect_ftz": False,  # NVIDIA's functions would flush the denormals that arithmetic keeps.
                "sanitize_overflow": False,
            }
            compiled = triton.compile(source, GPUTarget("cuda", target.capability, WARP), options)
            assert not compiled.metadata.global_scratch_size, "the launcher passes no scratch"
            if compiled.metadata.shared <= target.shared_bytes:
                return compiled
    return None


def build(variants: list[Variant], target: Target) -> list[Cubin]:
    built = ((variant, compile_variant(variant, target)) for variant in variants)
    return [Cubin(variant, compiled.asm["cubin"], compiled.metadata.shared) for variant, compiled in built if compiled]
