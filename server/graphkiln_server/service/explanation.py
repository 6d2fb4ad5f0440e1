"""An execution, explained: its kernels, what each reads and costs, and how long each takes."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from graphkiln.errors import InvalidArguments, PermissionDenied
from graphkiln.v1.explain_pb2 import ExplainedOp, ExplainedStage, ExplainedStep, ExplainOptions, Explanation, Listing
from graphkiln_kernels.ir.sizes import Size, evaluate

from ..compiler.notes import Notes, take_notes
from ..runtime.cancellation import Cancellation
from ..runtime.executable import Executable
from ..runtime.flow import Values
from ..runtime.memory import aligned
from ..runtime.observation import Observation, Watched
from ..runtime.registry import Registry

MOST_PROFILE_SECONDS = 60


def explanation(
    registry: Registry, executable: Executable, inputs: Values, options: ExplainOptions, cancellation: Cancellation
) -> Explanation:
    if not registry.client_compiles:
        raise PermissionDenied("this server compiles nothing for clients, and so explains nothing")
    if not 0 <= options.profile_seconds <= MOST_PROFILE_SECONDS:
        raise InvalidArguments(f"a profile may take up to {MOST_PROFILE_SECONDS} s, not {options.profile_seconds}")
    with contextlib.closing(Observation(registry, executable, inputs, cancellation)) as observation:
        observation.run()
        seconds, count = observation.profile(options.profile_seconds) if options.profile_seconds else ({}, 0)
        result = Explanation(timed_runs=count)
        for stage in (stage for stage in observation.stages if stage.sizes):
            cancellation.check()
            wanted = stage.engine.backend, options.ir, options.assembly
            result.stages.append(
                _stage(
                    stage,
                    registry.workers.run(take_notes, stage.code.job, stage.example, *wanted, cancellation=cancellation),
                )
            )
            for step, time in zip(result.stages[-1].steps, seconds.get(stage, ()), strict=False):
                step.seconds = time
        return result


def _stage(stage: Watched, notes: Notes) -> ExplainedStage:
    arenas = (sum(aligned(evaluate(size, dict(each))) for size in stage.plan.main.buffers) for each in stage.sizes)
    return ExplainedStage(
        runs=stage.sizes.total(),
        arena_bytes=max(arenas),
        constant_bytes=stage.constant_bytes,
        steps=_steps(stage, notes),
        ir=[Listing(name=name, text=text) for name, text in notes.ir.items()],
        assembly=[Listing(name=name, text=text) for name, text in notes.assembly.items()],
    )


def _steps(stage: Watched, notes: Notes) -> Iterator[ExplainedStep]:
    plan, main = stage.plan, stage.plan.main
    inputs = {slot: port.id for slot, port in enumerate(plan.inputs) if port.id >= 0}
    outputs = {slot: port.id for slot, port in enumerate(plan.outputs, len(plan.inputs))}
    first_size_slot = main.port_count + len(main.constants) + len(main.buffers)
    rounds = {number: main.sizes[cycle.rounds - first_size_slot] for cycle in main.cycles for number in cycle.steps}
    runs = [(dict(sizes), count) for sizes, count in stage.sizes.items()]

    def total(amount: Size) -> float:
        return float(sum(evaluate(amount, sizes) * count for sizes, count in runs))

    writers: dict[int, int] = {}  # By slot: the step that wrote to it last.
    for number, step in enumerate(main.steps):
        note, (result, *operands) = notes.kernels[step.kernel], step.arguments
        yield ExplainedStep(
            kernel=step.kernel,
            ops=[ExplainedOp(id=op, kind=notes.ops[op][0], name=notes.ops[op][1]) for op in sorted(step.op_ids)],
            result=f"{note.dtype}{[evaluate(size, runs[-1][0]) for size in note.shape]}",
            layout=note.layout,
            product_type=note.product_type.number,
            after=sorted({writers[slot] for slot in operands if slot in writers}),
            inputs=[inputs[slot] for slot in operands if slot in inputs],
            outputs=[outputs[result]] if result in outputs else [],
            operations=total(note.operations * rounds.get(number, 1)),
            bytes=total(note.traffic * rounds.get(number, 1)),
        )
        writers[result] = number
