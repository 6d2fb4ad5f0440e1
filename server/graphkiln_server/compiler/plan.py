"""What the compiler hands to the runtime: which kernels to call, in what order, on which memory."""

from __future__ import annotations

from dataclasses import dataclass

from graphkiln.graph import LogicalTensor
from graphkiln_kernels.ir.program import Guard
from graphkiln_kernels.ir.sizes import Shape, Size


@dataclass(frozen=True)
class Port:
    declared: LogicalTensor  # With its real data type.
    shape: Shape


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


@dataclass(frozen=True)
class Plan:
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    guards: tuple[Guard, ...]
    setup: Stage  # Runs once. Its ports are the `folded` constants.
    folded: tuple[Blob, ...]
    main: Stage  # Its ports are the inputs, then the outputs.

    @property
    def given_constants(self) -> list[Blob]:
        """What the client must supply."""
        folded = {blob.digest for blob in self.folded}
        blobs = {blob.digest: blob for blob in (*self.setup.constants, *self.main.constants)}
        return [blob for blob in blobs.values() if blob.data is None and blob.digest not in folded]

    @property
    def kept_constants(self) -> list[Blob]:
        """What the executable holds on to, besides the plan."""
        return list({blob.digest: blob for blob in self.main.constants if blob.data is None}.values())
