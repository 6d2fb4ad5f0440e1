"""Deciding which tensors reach memory. The rest are computed where they are read.

There is no list of patterns. A view always moves into its readers. Any other map moves into its
one reader if that repeats no work, or if it is a statistic that the reader can compute once for
each row. A contraction then takes the map that reads it as its epilogue.

Widening a narrow tensor is as free as a view, and a large tensor that is a few steps from an input
is computed by each of its readers.

A contraction's operands take less: padding on the left, and on the right whatever packing can
compute. Compressed constants are expanded by each reader that can.
"""

from __future__ import annotations

import dataclasses
import enum
from collections import defaultdict
from dataclasses import dataclass, field
from typing import TypeAlias

from graphkiln_kernels.ir import scalars, sizes, storage, tensors
from graphkiln_kernels.ir.program import Program
from graphkiln_kernels.ir.scalars import Accumulated, Apply, Inside, Literal, Load, Lookup, Operation, Scalar
from graphkiln_kernels.ir.sizes import Index, Shape, Size
from graphkiln_kernels.ir.tensors import Computed, Contraction, Map, Tensor

from .fold import constant_tensors, expansions

# A norm reads its input three times: for the mean, for the variance and for the result.
MOST_READS = 4
# A dequantisation converts twice, subtracts and multiplies.
WIDENING_OPERATIONS = (Operation.CAST, Operation.SUBTRACT, Operation.MULTIPLY)
MOST_WIDENING_STEPS = 4
# A tensor that outgrows the caches is computed again by each reader, if that takes few steps.
LARGE_BYTES = 4 << 20
MOST_RECOMPUTED_STEPS = 4
# Past these, expressions grow faster than fusion gains.
DEEPEST_CHAIN = 48
DEEPEST_ADDRESS = 3
# A statistic ties each row to one thread, so there must be enough rows or little work.
FEWEST_ROWS = 8
FEWEST_TOTALS = 1024
LITTLE_WORK = 1 << 16
# With fewer channels, a padded copy is cheaper than visiting each tap on its own.
FEWEST_CHANNELS_TO_PAD_IN_PLACE = 16


class Role(enum.Enum):
    BODY = enum.auto()
    LEFT = enum.auto()
    RIGHT = enum.auto()


@dataclass(frozen=True)
class Read:
    """One place where a kernel reads a tensor."""

    kernel: Computed
    role: Role
    loops: frozenset[Index]  # It runs once for each value of these.
    branches: tuple[tuple[Scalar, int], ...] = ()  # The choices and lookups that it is inside, and on which side.
    depth: int = 0


Reads: TypeAlias = dict[tuple[Tensor, object, Load], Read]


@dataclass
class Decisions:
    reads: defaultdict[Tensor, Reads] = field(default_factory=lambda: defaultdict(dict))
    inlined: defaultdict[Tensor, dict[Load, Scalar]] = field(default_factory=lambda: defaultdict(dict))
    stored: set[Tensor] = field(default_factory=set)
    members: defaultdict[Tensor, set[int]] = field(default_factory=lambda: defaultdict(set))
    reducing: set[Tensor] = field(default_factory=set)
    rows: dict[Tensor, frozenset[Index]] = field(default_factory=dict)
    # For a map that became an epilogue: the contraction, and where the map reads it.
    epilogues: dict[Tensor, tuple[Contraction, Load, dict[Index, Size]]] = field(default_factory=dict)

    def note(self, scalar: Scalar, read: Read, seen: set[tuple[Scalar, Read]]) -> None:
        if (scalar, read) in seen:
            return
        seen.add((scalar, read))
        if isinstance(scalar, Load):
            # A value is computed once for all the places in one branch that need it.
            key = (read.kernel, (read.role, read.branches), scalar)
            other = self.reads[scalar.tensor].setdefault(key, read)
            outermost = min(read, other, key=lambda r: len(r.loops))
            self.reads[scalar.tensor][key] = dataclasses.replace(outermost, depth=max(read.depth, other.depth))
        elif isinstance(scalar, scalars.Reduce):
            self.reducing.add(read.kernel)
            self.note(scalar.body, dataclasses.replace(read, loops=read.loops | set(scalar.indices)), seen)
        else:
            for number, child in enumerate(scalar.children):
                branches = (*read.branches, (scalar, number)) if isinstance(scalar, Inside | Lookup) else read.branches
                self.note(child, dataclasses.replace(read, branches=branches), seen)


def fuse(program: Program, *, packs_variables: bool) -> Program:
    decisions, outputs = Decisions(), set(program.outputs.values())
    constants, statistics = constant_tensors(program), _statistics(program)
    expanded, rereadable = expansions(program, constants), _close_to_inputs(program) - outputs
    # Readers come first, so that a tensor's reads are all known when its turn comes.
    for tensor in reversed(program.tensors):
        if isinstance(tensor, Map):
            reads = decisions.reads[tensor]
            # What only constants feed is better computed once, unless that would enlarge them.
            folds = tensor in constants and any(
                _at_most(tensor.element_count, x.element_count) for x in tensor.operands
            )
            moved = None
            expands = tensor in expanded and all(_can_expand(read) for read in reads.values())
            if expands or (tensor in rereadable and _can_recompute(tensor, reads)):
                moved = _deeper(reads)
            elif tensor.is_view or not (tensor in outputs or folds):
                is_packed = packs_variables or tensor in constants
                moved = _moved_reads(tensor, reads, tensor in statistics, is_packed, decisions)
            for (_, _, load), read in (moved or {}).items():
                body = decisions.inlined[tensor][load] = tensor.body_at(load.position)
                decisions.members[read.kernel].update(() if tensor.is_view else tensor.origins)
                decisions.note(body, read, set())
            if moved is None or tensor in outputs:
                decisions.stored.add(tensor)
                decisions.note(tensor.body, Read(tensor, Role.BODY, frozenset(tensor.indices)), set())
        elif isinstance(tensor, Contraction):
            if tensor in outputs or not _take_epilogue(tensor, decisions):
                decisions.stored.add(tensor)
            decisions.note(tensor.left, Read(tensor, Role.LEFT, frozenset()), set())
            decisions.note(tensor.right, Read(tensor, Role.RIGHT, frozenset()), set())
        elif isinstance(tensor, Computed):
            decisions.stored.add(tensor)
            for expression in tensor.expressions:
                decisions.note(expression, Read(tensor, Role.BODY, frozenset()), set())
    return _rebuild(program, decisions)


def _deeper(reads: Reads) -> Reads:
    return {key: dataclasses.replace(read, depth=read.depth + 1) for key, read in reads.items()}


def _count(indices: frozenset[Index]) -> Size:
    return sizes.product(index.extent for index in indices)


def _at_most(size: Size, limit: Size) -> bool:
    return sizes.is_nonnegative(limit - size)


def _statistics(program: Program) -> set[Tensor]:
    """Reductions, and what is computed from them at the same size."""
    found: set[Tensor] = set()
    for tensor in program.tensors:
        if isinstance(tensor, Map) and (
            scalars.reduces(tensor.body)
            or any(operand in found and operand.element_count == tensor.element_count for operand in tensor.operands)
        ):
            found.add(tensor)
    return found


def _close_to_inputs(program: Program) -> set[Tensor]:
    """Maps that are a few pointwise steps from one input. Reading that again moves fewer bytes than storing them."""
    steps: dict[Tensor, int] = dict.fromkeys(program.inputs, 0)
    for tensor in program.tensors:
        if isinstance(tensor, Map) and all(isinstance(x, Apply | Load | Literal) for x in scalars.walk(tensor.body)):
            match [load for load in scalars.loads(tensor.body) if load.free == tensor.body.free]:
                case [load] if load.tensor in steps and load.tensor.element_count == tensor.element_count:
                    steps[tensor] = steps[load.tensor] + sum(isinstance(x, Apply) for x in scalars.walk(tensor.body))
    return {tensor for tensor, count in steps.items() if count <= MOST_RECOMPUTED_STEPS}


def _can_recompute(tensor: Map, reads: Reads) -> bool:
    """Whether it is large, and several maps each read it once."""
    is_plain = all(
        isinstance(read.kernel, Map) and not _repeats_work(tensor, key[2], read) for key, read in reads.items()
    )
    return is_plain and len({read.kernel for read in reads.values()}) > 1 and _at_most(LARGE_BYTES, tensor.byte_count)


def _moved_reads(tensor: Map, reads: Reads, is_statistic: bool, is_packed: bool, decisions: Decisions) -> Reads | None:
    """The reads, as they are once the map is computed in their place. None if it should be stored."""
    if any(sizes.nesting(place) > DEEPEST_ADDRESS for _, _, load in reads for place in load.position):
        return None
    if tensor.is_view:
        return reads
    if all(_pads_in_place(tensor, read) or _widens_in_place(tensor, read) for read in reads.values()):
        return _deeper(reads)
    kernels = {read.kernel for read in reads.values()}
    if len(kernels) > 1 or len(reads) > MOST_READS:
        return None
    [kernel] = kernels
    if any(read.depth >= DEEPEST_CHAIN for read in reads.values()):
        return None
    if is_packed and [read.role for read in reads.values()] == [Role.RIGHT] and not scalars.reduces(tensor.body):
        return _deeper(reads)  # Packing visits each element once, so it can compute it too.
    if not isinstance(kernel, Map):
        return None
    work = sum(_count(frozenset(reduce.indices)) for reduce in scalars.reduces(tensor.body)) * tensor.element_count
    if work != 0 and (len(reads) > 1 or kernel in decisions.epilogues):
        return None
    # The parts of a long reduction are there to be shared out, and one vector may hold many results.
    is_part = any(not load.free <= set(kernel.indices) for _, _, load in reads)
    if is_part and _at_most(kernel.element_count, FEWEST_TOTALS) and not _at_most(work, LITTLE_WORK):
        return None
    # Something on the way to an epilogue has to be stored, so let it be what is narrowest.
    if kernel in decisions.epilogues and all(tensor.dtype.itemsize < x.dtype.itemsize for x in tensor.operands):
        return None

    moved = {}
    for key, read in reads.items():
        loops = read.loops
        if _repeats_work(tensor, key[2], read):
            loops = key[2].free
            hoistable = is_statistic and not read.branches and loops <= set(kernel.indices)
            if (
                not hoistable
                or decisions.rows.get(kernel, loops) != loops
                or not _at_most(_count(loops), tensor.element_count)
            ):
                return None
            if _starves_threads(_count(loops), kernel.element_count):
                return None
            decisions.rows[kernel] = loops
        moved[key] = dataclasses.replace(read, loops=loops, depth=read.depth + 1)
    return None if _starves_threads(_count(decisions.rows.get(kernel, frozenset(kernel.indices))), work) else moved


def _starves_threads(rows: Size, work: Size) -> bool:
    return _at_most(rows, FEWEST_ROWS - 1) and not _at_most(work, LITTLE_WORK)


def _can_expand(read: Read) -> bool:
    return read.depth < DEEPEST_CHAIN and (read.role is Role.RIGHT or isinstance(read.kernel, Map))


def _pads_in_place(tensor: Map, read: Read) -> bool:
    """Whether the map only puts one value around another tensor, and its reader can do that as it reads."""
    match tensor.body, read.kernel:
        case Inside(_, Load(), fill), Contraction() as kernel if read.role is Role.LEFT:
            return not fill.free and not _at_most(kernel.depth[-1].extent, FEWEST_CHANNELS_TO_PAD_IN_PLACE - 1)
        case Inside(_, Load(), Literal()), Map():
            return read.depth < DEEPEST_CHAIN
    return False


def _widens_in_place(tensor: Map, read: Read) -> bool:
    """A narrow element is quicker to load and convert, or dequantise, than a wide one is to store and load."""
    value, steps = tensor.body, 0
    while isinstance(value, Apply) and value.operation in WIDENING_OPERATIONS and steps < MOST_WIDENING_STEPS:
        if not all(isinstance(operand, Literal) for operand in value.operands[1:]):
            return False
        value, steps = value.operands[0], steps + 1
    if not isinstance(value, Load) or value.dtype.itemsize >= tensor.dtype.itemsize or read.depth >= DEEPEST_CHAIN:
        return False
    # A product's operand takes only the cast of a float.
    return isinstance(read.kernel, Map) or (read.role is not Role.BODY and steps == 1 and storage.is_float(value.dtype))


def _repeats_work(tensor: Map, load: Load, read: Read) -> bool:
    if _at_most(_count(read.loops), tensor.element_count):
        return False
    # Under a condition, as in a concatenation, there are more steps than elements but each still has its own.
    used = [(place, index) for place in load.position for index in sizes.indices_in(place)]
    separate = len(used) == len({place for place, _ in used}) and all(isinstance(sizes.stride(*x), int) for x in used)
    return not (separate and load.free == {index for index in read.loops if index.extent != 1})


def _take_epilogue(tensor: Contraction, decisions: Decisions) -> bool:
    reads = decisions.reads[tensor]
    if len(reads) != 1:
        return False
    [((reader, _, load), read)] = reads.items()
    if not isinstance(reader, Map) or read.branches or reader in decisions.reducing or reader in decisions.epilogues:
        return False
    inverse = _invert(load, reader)
    if inverse is None:
        return False
    decisions.epilogues[reader] = (tensor, load, inverse)
    return True


def _invert(load: Load, reader: Map) -> dict[Index, Size] | None:
    """The reader's indices in terms of the tensor's own, if it reads each element exactly once."""
    source = load.tensor
    assert isinstance(source, Computed)
    number = sizes.flatten(load.position, source.shape)
    waiting = [index for index in reader.indices if index.extent != 1]
    ordered: list[Index] = []
    while waiting:
        step = _count(frozenset(ordered))
        if (index := next((index for index in waiting if sizes.stride(number, index) == step), None)) is None:
            return None
        waiting.remove(index)
        ordered.insert(0, index)
    shape = tuple(index.extent for index in ordered)
    if number != sizes.flatten(tuple(ordered), shape) or reader.element_count != source.element_count:
        return None
    return dict(zip(ordered, sizes.unflatten(sizes.flatten(source.position, source.shape), shape), strict=True))


def _rebuild(program: Program, decisions: Decisions) -> Program:
    computed: dict[Load, Scalar] = {}
    # For each stored tensor: what holds it now, and where, in terms of its own indices.
    homes: dict[Tensor, tuple[Tensor, Shape | None]] = {}

    def resolve(load: Load) -> Scalar | None:
        if load in computed or load.tensor not in homes:
            return computed.get(load)
        home, position = homes[load.tensor]
        if position is None:
            return Load(home, load.position)
        assert isinstance(load.tensor, Computed)
        values = dict(zip(load.tensor.indices, load.position, strict=True))
        return Load(home, tuple(sizes.substitute(place, values) for place in position))

    def resolved(scalar: Scalar) -> Scalar:
        return scalars.rewrite_loads(scalar, resolve)

    for tensor in program.tensors:
        computed |= {load: resolved(body) for load, body in decisions.inlined[tensor].items()}
        if tensor not in decisions.stored:
            continue
        origins = decisions.members[tensor].union(tensor.origins)
        if tensor in decisions.epilogues:
            assert isinstance(tensor, Map)
            source, load, inverse = decisions.epilogues[tensor]
            body = scalars.replace(resolved(tensor.body), {load: Accumulated(source.dtype)})
            fused = dataclasses.replace(
                source.rewritten(resolved),
                dtype=tensor.dtype,
                epilogue=scalars.substitute(body, inverse),
                origins=tuple(sorted(origins.union(source.origins, decisions.members[source]))),
            )
            homes[tensor] = (fused, load.position)
        else:
            homes[tensor] = (dataclasses.replace(tensor.rewritten(resolved), origins=tuple(sorted(origins))), None)

    def output(tensor: Tensor) -> Tensor:
        home, position = homes[tensor]
        if position is None or (isinstance(tensor, Map) and (position, home.shape) == (tensor.position, tensor.shape)):
            return home
        return tensors.compute(tensor.shape, lambda at: resolve(Load(tensor, at)) or Load(tensor, at))

    return dataclasses.replace(program, outputs={port: output(tensor) for port, tensor in program.outputs.items()})
