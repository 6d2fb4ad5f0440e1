"""From LLVM text to object code, and from object code to addresses in this process."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

import llvmlite.binding as llvm

from . import routines
from .control import LIGHT
from .target import Target


@functools.cache
def _initialize() -> None:
    """For every architecture, so that any machine can show the code of any target."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()


@functools.cache
def _machine(target: Target) -> Any:
    _initialize()
    triple = f"{target.architecture}-{llvm.get_process_triple().partition('-')[2]}"
    features = ",".join(f"+{name}" for name in target.extra_features)
    return llvm.Target.from_triple(triple).create_target_machine(
        cpu=target.cpu, features=features, opt=2, reloc="pic", codemodel="small"
    )


def _optimized(text: str, target: Target) -> Any:
    machine, text = _machine(target), routines.text_of(text, target) if routines.is_routine(text) else text
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    # The templates have already chosen what to vectorise.
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.loop_interleaving = False
    options.slp_vectorization = False
    builder = llvm.create_pass_builder(machine, options)
    if text.startswith(f'; ModuleID = "{LIGHT}"'):
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.add_loop_rotate_pass()
    else:
        passes = builder.getModulePassManager()
    passes.run(module, builder)
    return module


def object_code(text: str, target: Target) -> bytes:
    """LLVM may abort the process or run for long, so the server calls this in a worker."""
    return bytes(_machine(target).emit_object(_optimized(text, target)))


def assembly(text: str, target: Target) -> str:
    return str(_machine(target).emit_assembly(_optimized(text, target)))


class Library:
    """Loaded code. It is unloaded when this is collected, so whatever runs it must hold it."""

    def __init__(self, objects: Iterable[bytes], exports: Iterable[str]) -> None:
        _initialize()
        # A linker of its own: one that is shared leaks a little for each library.
        self._linker = llvm.create_lljit_compiler(use_jit_link=True)
        builder = llvm.JITLibraryBuilder().add_current_process()
        for code in objects:
            builder.add_object_img(code)
        for name in exports:
            builder.export_symbol(name)
        self._tracker = builder.link(self._linker, "kernels")

    def __getitem__(self, name: str) -> int:
        return int(self._tracker[name])

    def __del__(self) -> None:
        if tracker := vars(self).get("_tracker"):
            tracker.close()  # Before its linker.
