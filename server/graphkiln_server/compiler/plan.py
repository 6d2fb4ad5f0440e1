"""What the compiler hands to the runtime: which kernels to call, in what order, on which memory."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from graphkiln.strides import Order
from graphkiln.types import DataType
from graphkiln_kernels.ir.program import Guard, Watch
from graphkiln_kernels.ir.sizes import Shape, Size, Symbol


@dataclass(frozen=True)
class Port:
    id: int
    dtype: DataType
    shape: Shape
    order: Order = ()
    extends: int | None = None  # For an output: the input whose bytes its buffer must start with.


# The places of the ports that have each type and shape. A decoder has dozens alike, and new sizes on each call.
Kinds: TypeAlias = dict[tuple[DataType, Shape], list[int]]


def _by_kind(ports: tuple[Port, ...]) -> Kinds:
    kinds: Kinds = {}
    for number, port in enumerate(ports):
        kinds.setdefault((port.dtype, port.shape), []).append(number)
    return kinds


@dataclass(frozen=True)
class Blob:
    """Constant data, by the name of its content. The plan carries it if it is small."""

    digest: bytes
    byte_count: int
    data: bytes | None = None


@dataclass(frozen=True)
class Step:
    kernel: str
    arguments: tuple[int, ...]  # Slots of the frame.
    units: int  # The slot that holds how many there are.
    op_ids: tuple[int, ...]


@dataclass(frozen=True)
class Cycle:
    """Steps that are run in each round of a loop. There is at least one round."""

    steps: range
    counter: int  # The slot that must hold the round's number, from zero.
    rounds: int  # The slot that holds how many there are.


@dataclass(frozen=True)
class Stage:
    """One native call.

    Its kernels find everything in a frame of 64-bit slots: the addresses of the ports, then of the
    constants, then of the arena's buffers, and last the sizes.
    """

    port_count: int
    constants: tuple[Blob, ...]
    buffers: tuple[Size, ...]  # In bytes.
    sizes: tuple[Size, ...]
    scratch: tuple[Size, ...]  # Each thread needs the largest of these.
    steps: tuple[Step, ...]
    faults: tuple[str, ...]  # A kernel reports one by its place here, counted from one.
    cycles: tuple[Cycle, ...] = ()
    routines: tuple[str, ...] = ()  # The shared code that its kernels call.


@dataclass(frozen=True)
class Preparation:
    """It runs when any of some inputs is new. Its ports are those, then its results."""

    inputs: tuple[int, ...]
    byte_counts: tuple[int, ...]
    stage: Stage


@dataclass(frozen=True)
class Repeat:
    """A loop, over tensors that are named by id."""

    body: bytes  # A pickled job.
    step: int
    carried: tuple[tuple[int, int, int, int], ...]  # Before the loop, as read, as written, and after the loop.
    stacked: tuple[tuple[int, int], ...]  # As written, and after the loop.
    most_steps: Size | None
    stops: bool  # Whether the first of `carried` says if there is to be another step.


@dataclass(frozen=True)
class Plan:
    symbols: tuple[Symbol, ...]  # Those that earlier stages bind.
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    watches: tuple[Watch, ...]
    guards: tuple[Guard, ...]
    setup: Stage  # Runs once. Its ports are the `folded` constants.
    folded: tuple[Blob, ...]
    main: Stage  # Its ports are the inputs, the outputs, and then what is prepared.
    loops: tuple[Repeat, ...]  # These run after it,
    sequel: bytes | None  # and then this pickled job does.
    preparation: Preparation | None = None
    overwritable: Mapping[int, int] = field(default_factory=dict)  # By output: an input whose buffer may be its own.
    independent_rows: bool = False  # Whether calls may be joined along the first axis of every port.

    @functools.cached_property
    def input_kinds(self) -> Kinds:
        return _by_kind(self.inputs)

    @functools.cached_property
    def output_kinds(self) -> Kinds:
        return _by_kind(self.outputs)

    @property
    def kept_constants(self) -> list[Blob]:
        """What the executable holds on to, besides the plan."""
        blobs = (*self.main.constants, *(self.preparation.stage.constants if self.preparation else ()))
        return list({blob.digest: blob for blob in blobs if blob.data is None}.values())
