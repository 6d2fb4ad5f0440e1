"""Every limit that an operator can set. The flags, the variables and the table in the manual come from here."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any, NamedTuple

from graphkiln.errors import Error, OutOfMemory, Overloaded

from .container import usable_memory

GIB = 1 << 30
_MEMORY = usable_memory()


def _limit(default: int, meaning: str) -> Any:
    return dataclasses.field(default=default, metadata={"meaning": meaning})


def _part_of_memory(percent: int, meaning: str) -> Any:
    metadata = {"meaning": meaning, "default": f"{percent}% of memory"}
    return dataclasses.field(default=_MEMORY * percent // 100, metadata=metadata)


@dataclass(frozen=True)
class Limits:
    """Each is a positive integer, and a name ends with its unit."""

    graph_ops: int = _limit(200_000, "Ops in a graph, with those of its branches and loops")
    graph_ports: int = _limit(2_000_000, "Inputs, outputs, attributes and constants in a graph, all told")
    graph_nesting: int = _limit(16, "Branches and loops inside one another")
    compile_seconds: int = _limit(600, "Time for one compile, with its wait")
    compile_bytes: int = _part_of_memory(50, "Memory of one compile worker")
    compiles: int = _limit(256, "Compiles that run or wait")
    tensor_bytes: int = _part_of_memory(50, "One tensor")
    execution_bytes: int = _part_of_memory(50, "The outputs of one execution, or the tensors inside it")
    execution_seconds: int = _limit(3600, "Time for one execution, with its wait")
    calls: int = _limit(1024, "Calls of all sessions that run or wait, and as many plain calls")
    clients: int = _limit(4096, "Open sessions")
    client_calls: int = _limit(512, "Calls of one session that run, wait or have an unread reply")
    resident_bytes: int = _part_of_memory(50, "Tensors that one session holds, or that all plain calls do")
    stall_seconds: int = _limit(60, "Time that a reply may go unread, or a plain upload pause")
    memory_bytes: int = _part_of_memory(80, "All tensors, weights, arenas and compile workers together")
    gpu_bytes: int = _limit(1024 * GIB, "Tensors, weights and the arena on one GPU, and never over 90% of its memory")
    arena_idle_seconds: int = _limit(10, "Time that an arena or spare pages are kept after they were last needed")
    memory_cache_bytes: int = _limit(GIB, "Executables that are kept in memory though nobody holds them")
    disk_cache_bytes: int = _limit(16 * GIB, "The disk cache")

    def check(self, name: str, amount: int, subject: str) -> None:
        if amount > getattr(self, name):
            raise self.refusal(name, f"{subject} would {'take' if _is_memory(name) else 'be'} {_amount(name, amount)}")

    def refusal(self, name: str, problem: str) -> Error:
        kind = OutOfMemory if _is_memory(name) else Overloaded
        return kind(f"{problem}, over this server's limit of {_amount(name, getattr(self, name))} ({_flag(name)})")


class Row(NamedTuple):
    name: str
    flag: str
    default: int
    default_text: str
    meaning: str


def _flag(name: str) -> str:
    return f"--max-{name.replace('_', '-')}"


def _is_memory(name: str) -> bool:
    return name.endswith("_bytes")


def _amount(name: str, amount: int) -> str:
    if _is_memory(name):
        return f"{amount} bytes" if amount % GIB else f"{amount // GIB} GiB"
    return f"{amount} s" if name.endswith("_seconds") else str(amount)


def _row(field: Any) -> Row:
    text = field.metadata.get("default") or _amount(field.name, field.default)
    return Row(field.name, _flag(field.name), field.default, text, field.metadata["meaning"])


TABLE = tuple(map(_row, dataclasses.fields(Limits)))
DEFAULTS = Limits()
