"""A plan with its code and constants loaded, ready to run at any size."""

from __future__ import annotations

import functools
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from graphkiln.errors import InvalidArguments, InvalidDataType, InvalidShape
from graphkiln.types import DataType
from graphkiln_kernels.cpu.kernel import TEAM_SIZE
from graphkiln_kernels.cpu.native import Library
from graphkiln_kernels.ir.sizes import Symbolic, evaluate

from ..compiler.plan import Plan, Stage
from .cancellation import Cancellation
from .memory import Array, Buffer, check_size
from .stage import Frame, LoadedStage
from .team import Team

REMEMBERED_SIZES = 512


@dataclass(frozen=True)
class Code:
    plan: Plan
    objects: Mapping[str, bytes]  # By kernel.

    def load(self, stage: Stage, constants: Mapping[bytes, Buffer], team: Team) -> LoadedStage:
        names = {step.kernel for step in stage.steps}
        library = Library((self.objects[name] for name in names), names, team.imports)
        carried = {
            blob.digest: Buffer.holding(blob.data, "a constant") for blob in stage.constants if blob.data is not None
        }
        return LoadedStage(stage, library, {**constants, **carried})


def run_stage(
    team: Team, stage: LoadedStage, frame: Frame, ports: Sequence[Buffer], cancellation: Cancellation
) -> None:
    if fault := team.run(stage, frame, [buffer.address for buffer in ports], cancellation):
        raise InvalidArguments(stage.stage.faults[fault - 1])


@dataclass
class Sizing:
    """What follows from the inputs' shapes."""

    frame: Frame
    outputs: list[tuple[DataType, tuple[int, ...], int]]  # With their sizes in bytes.
    last_seconds: float = math.inf


class Executable:
    def __init__(self, key: str, code: Code, constants: Mapping[bytes, Buffer], team: Team) -> None:
        self.key, self.code, self.plan, self._team = key, code, code.plan, team
        self.constants = {blob.digest: constants[blob.digest] for blob in self.plan.kept_constants}
        self.constant_bytes = sum(blob.byte_count for blob in self.plan.kept_constants)
        self.stage = code.load(self.plan.main, self.constants, team)
        self._input_ids = [port.declared.id for port in self.plan.inputs]
        self.output_ids = [port.declared.id for port in self.plan.outputs]
        # Partial, and not a method, so that no cycle keeps the weights alive.
        self._sizing = functools.lru_cache(REMEMBERED_SIZES)(
            functools.partial(_sizing, self.plan, self.stage, team.size)
        )

    def bind(self, inputs: Mapping[int, Array]) -> tuple[list[Array], Sizing]:
        """Check a call's inputs, and put them in the ports' order."""
        try:
            arrays = [inputs[number] for number in self._input_ids]
        except KeyError:
            missing = (port.declared.label for port in self.plan.inputs if port.declared.id not in inputs)
            raise InvalidArguments(f"these inputs are missing: {', '.join(missing)}") from None
        if len(inputs) > len(arrays):
            raise InvalidArguments(f"tensor {min(inputs.keys() - self._input_ids)} is not an input of this executable")
        return arrays, self._sizing(*[(array.dtype.number, array.shape) for array in arrays])

    def run(self, inputs: Sequence[Array], sizing: Sizing, cancellation: Cancellation) -> list[Array]:
        outputs = [Array(dtype, shape, Buffer.allocate(count, "an output")) for dtype, shape, count in sizing.outputs]
        started = time.perf_counter()
        run_stage(self._team, self.stage, sizing.frame, [array.buffer for array in (*inputs, *outputs)], cancellation)
        sizing.last_seconds = time.perf_counter() - started
        return outputs


def _sizing(plan: Plan, stage: LoadedStage, team_size: int, *given: tuple[int, tuple[int, ...]]) -> Sizing:
    values: dict[Symbolic, int] = {TEAM_SIZE: team_size}
    for port, (number, shape) in zip(plan.inputs, given, strict=True):
        declared, dtype = port.declared, DataType(number)
        if dtype is not declared.dtype:
            raise InvalidDataType(f"{declared.label} is {declared}, but was given {dtype}{list(shape)}")
        if not declared.admits(shape):
            raise InvalidShape(f"{declared.label} is {declared}, but was given {dtype}{list(shape)}")
        for axis, (symbol, size) in enumerate(zip(port.shape, shape, strict=True)):
            if isinstance(symbol, Symbolic) and values.setdefault(symbol, size) != size:
                raise InvalidShape(
                    f"{declared.label} is {declared} and was given {list(shape)}, "
                    f"but axis {axis} must be {values[symbol]}, as it is wherever else that name stands"
                )
    for guard in plan.guards:
        if (slack := evaluate(guard.slack, values)) < 0 or (guard.exact and slack):
            raise InvalidShape(
                f"{guard.op_label}: {guard.message.format(*(evaluate(s, values) for s in guard.subjects))}"
            )
    outputs = []
    for port in plan.outputs:
        shape = tuple(evaluate(size, values) for size in port.shape)
        outputs.append((port.declared.dtype, shape, math.prod(shape) * port.declared.dtype.numpy.itemsize))
    check_size(sum(count for _, _, count in outputs), "the outputs")
    return Sizing(stage.frame(values), outputs)
