"""From a program to a plan: a kernel for each stored tensor, and a place in memory for it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from graphkiln.types import DataType
from graphkiln_kernels.ir import access, scalars, sizes
from graphkiln_kernels.ir.calls import Argument, Source, call_for
from graphkiln_kernels.ir.guesses import typical
from graphkiln_kernels.ir.program import ENTROPY_PORT, Program, in_order
from graphkiln_kernels.ir.recurrence import Slice
from graphkiln_kernels.ir.scalars import Fault, Load
from graphkiln_kernels.ir.sizes import Size, Symbol
from graphkiln_kernels.ir.tensors import Computed, Constant, Contraction, Extension, Folded, Input, Map, Tensor

from .backend import Backend
from .fold import SteadyInput
from .plan import Blob, Cycle, Plan, Port, Preparation, Stage, Step
from .preparation import set_aside
from .rounds import gather_loops
from .stages import Cut


def schedule(cut: Cut, symbols: tuple[Symbol, ...], backend: Backend) -> tuple[Plan, dict[str, str]]:
    program, prepared = set_aside(cut.program)
    sources: dict[str, Source] = {}
    folded = {tensor.digest: tensor for tensor in cut.program.tensors if isinstance(tensor, Folded)}
    main = _stage(program.inputs, list(program.outputs.values()), sources, backend, list(prepared))
    preparation = _preparation(list(prepared.values()), sources, backend) if prepared else None
    # Last, so that a kernel which the others share is not one that was written to run once.
    setup = _stage([], [tensor.definition for tensor in folded.values()], sources, backend, runs_once=True)
    plan = Plan(
        symbols=symbols,
        inputs=tuple(_port(tensor.port, tensor) for tensor in program.inputs),
        outputs=tuple(_port(number, tensor) for number, tensor in program.outputs.items()),
        watches=program.watches,
        guards=program.guards,
        setup=setup,
        folded=tuple(map(_blob, folded.values())),
        main=main,
        loops=cut.loops,
        sequel=cut.sequel,
        preparation=preparation,
        # What may fail once it has begun must leave its inputs whole.
        overwritable={} if cut.sequel or main.faults else _overwritable(program),
    )
    routines = {name: name for source in sources.values() for name in source.routines}
    return plan, routines | {name: source.text for name, source in sources.items()}


def _preparation(results: Sequence[Tensor], sources: dict[str, Source], backend: Backend) -> Preparation:
    inputs = [tensor for tensor in in_order(results) if isinstance(tensor, Input)]
    byte_counts = tuple(sizes.estimate(tensor.byte_count) for tensor in results)
    return Preparation(tuple(x.port for x in inputs), byte_counts, _stage(inputs, results, sources, backend))


def _overwritable(program: Program) -> dict[int, int]:
    """For each output that has one: an input just like it, which is read last by the kernel that writes it."""
    work, loops = gather_loops([tensor for tensor in program.tensors if isinstance(tensor, Computed)])
    last_reader = {operand: tensor for tensor in work for operand in tensor.operands}
    free = {x for x in program.inputs if x.port != ENTROPY_PORT and not isinstance(x, SteadyInput)}
    found = {}
    for port, output in () if loops else program.outputs.items():
        writer = _reshaped_source(output) or output
        for x in (x for x in writer.operands if x in free and last_reader[x] is writer):
            alike = (x.dtype, x.shape, x.order) == (output.dtype, output.shape, output.order)
            if isinstance(x, Input) and alike and not isinstance(output, Extension) and _can_overwrite(writer, x):
                found[port] = x.port
                free.remove(x)
                break
    return found


def _port(number: int, tensor: Tensor) -> Port:
    extends = tensor.source_port if isinstance(tensor, Extension) else None
    order = () if list(tensor.order) == sorted(tensor.order) else tensor.order
    return Port(number, DataType.of(tensor.dtype), tensor.shape, order, extends)


def _blob(constant: Constant) -> Blob:
    return Blob(constant.digest, sizes.estimate(constant.byte_count), constant.data)


def _stage(
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
    sources: dict[str, Source],
    backend: Backend,
    prepared: Sequence[Tensor] = (),
    *,
    runs_once: bool = False,
) -> Stage:
    slots: dict[Tensor, int] = {tensor: slot for slot, tensor in enumerate([*inputs, *outputs, *prepared])}
    port_count, everything = len(slots), in_order(outputs)
    work, loops = gather_loops([tensor for tensor in everything if isinstance(tensor, Computed)])
    for output in outputs:
        if (reshaped := _reshaped_source(output)) and reshaped not in slots:
            slots[reshaped] = slots[output]
            work.remove(output)  # type: ignore[arg-type]
    slots |= {loop.start: slots[loop] for loop in loops if loop.start and loop in slots}
    constants = [tensor for tensor in everything if isinstance(tensor, Constant)]
    slots |= {tensor: port_count + number for number, tensor in enumerate(constants)}
    buffers, homes = _share_buffers(work, loops, slots)
    slots |= {tensor: port_count + len(constants) + number for tensor, number in homes.items()}

    size_slots: dict[Size, int] = {}
    faults: dict[Fault, int] = {}

    def slot(subject: Argument | Size) -> int:
        if isinstance(subject, Tensor):
            return slots[subject]
        size = faults.setdefault(subject, len(faults) + 1) if isinstance(subject, Fault) else subject
        return size_slots.setdefault(size, port_count + len(constants) + len(buffers) + len(size_slots))

    steps, work = [], [tensor for tensor in work if tensor.element_count != 0]
    for tensor in work:
        call = call_for(tensor)
        if call.name not in sources:
            sources[call.name] = backend.emit(tensor, call, runs_once=runs_once)
        source = sources[call.name]
        arguments = (*map(slot, call.arguments), *map(slot, source.sizes))
        steps.append(Step(call.name, arguments, slot(source.units), tensor.origins))
    cycles = []
    for loop, body in loops.items():
        if numbers := [number for number, tensor in enumerate(work) if tensor in body]:
            cycles.append(Cycle(range(numbers[0], numbers[-1] + 1), slot(loop.counter), slot(loop.counter.count)))
    return Stage(
        port_count=port_count,
        constants=tuple(map(_blob, constants)),
        buffers=tuple(buffers),
        sizes=tuple(size_slots),
        scratch=tuple({sources[step.kernel].scratch_bytes: None for step in steps}),
        steps=tuple(steps),
        faults=tuple(fault.message for fault in faults),
        cycles=tuple(cycles),
        routines=tuple({name: None for step in steps for name in sources[step.kernel].routines}),
    )


def _reshaped_source(output: Tensor) -> Tensor | None:
    """The computed tensor with the same bytes as `output`, which can be written straight into its buffer."""
    if isinstance(output, Map) and isinstance(load := output.body, Load) and isinstance(load.tensor, Computed):
        same = access.offset(load) == output.offset(output.position) and load.tensor.byte_count == output.byte_count
        return load.tensor if same else None
    return None


def _share_buffers(
    work: Sequence[Tensor], loops: Mapping[Slice, Sequence[Tensor]], placed: Mapping[Tensor, int]
) -> tuple[list[Size], dict[Tensor, int]]:
    """The size of each buffer, and the buffer of each tensor. Tensors that never live at once share one."""
    reads = {tensor: tensor.operands for tensor in work}
    for loop, body in loops.items():
        # What a round reads from before the loop, the next round reads too.
        reads[loop] = tuple({x: None for tensor in body for x in tensor.operands if tensor is loop or x not in body})
    last_reader = {operand: tensor for tensor in work for operand in reads[tensor]}
    buffers: list[Size] = []
    homes: dict[Tensor, int] = {}
    free: list[int] = []

    for tensor in work:
        dying = [operand for operand in reads[tensor] if operand in homes and last_reader[operand] is tensor]
        if tensor not in placed and (donor := next((x for x in dying if _can_overwrite(tensor, x)), None)):
            homes[tensor] = homes[donor]
            dying.remove(donor)
        elif tensor not in placed:
            needed = tensor.byte_count
            if not free:
                free.append(len(buffers))
                buffers.append(needed)
            # The closest in size; and of equals the one freed last, which is likeliest to be in the cache.
            home = homes[tensor] = min(reversed(free), key=lambda home: abs(typical(buffers[home]) - typical(needed)))
            free.remove(home)
            buffers[home] = sizes.maximum(buffers[home], needed)
        free += [homes[operand] for operand in dying]
    return buffers, homes


def _can_overwrite(tensor: Tensor, operand: Tensor) -> bool:
    """Whether each element of `operand` is read only to compute the one that replaces it, as a residual is."""
    if isinstance(tensor, Slice):
        return operand is tensor.start
    if isinstance(tensor, Contraction):
        if any(load.tensor is operand for load in scalars.loads(tensor.left, tensor.right)):
            return False
    elif not isinstance(tensor, Map):
        return False
    own = tensor.offset(tensor.position)
    reads = (load for load in scalars.loads(*tensor.expressions) if load.tensor is operand)
    same_size = (operand.dtype.itemsize, operand.byte_count) == (tensor.dtype.itemsize, tensor.byte_count)
    return same_size and all(access.offset(load) == own for load in reads)
