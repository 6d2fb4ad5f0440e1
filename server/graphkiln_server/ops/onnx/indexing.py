"""Operators that read or write at positions that come from data."""

from typing import Literal, TypeAlias

from graphkiln.errors import InvalidDataType, InvalidGraphOp, InvalidShape
from graphkiln_kernels.ir import scalars
from graphkiln_kernels.ir.scalars import BOOLEAN, S64, Operation, Scalar
from graphkiln_kernels.ir.sizes import Shape, Size

from ..library import indexing, views
from ..library.arithmetic import cast, modulo
from ..library.context import require
from ..library.operands import check_same_shape
from ..library.tensor import Tensor, common_type, compute, full
from ..library.views import spliced
from .common import INDICES, Flag, op

Reduction: TypeAlias = Literal["none", "add", "mul", "max", "min", "mean"]
REDUCTIONS = {"add": Operation.ADD, "mul": Operation.MULTIPLY, "max": Operation.MAXIMUM, "min": Operation.MINIMUM}


@op("Gather", since=1, indices=INDICES)
def gather(data: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    """The slices of `data` along `axis` that `indices` names. An index out of range fails the call."""
    return views.gather(data, indices, axis)


@op("GatherElements", indices=INDICES)
def gather_elements(data: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    """For each index, the element at the same position, but at that index along `axis`."""
    return indexing.gather_elements(data, indices, axis)


@op("GatherND", indices=INDICES)
def gather_nd(data: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    """The slices of `data` that the rows of `indices` name, after `batch_dims` axes that the two share."""
    return indexing.gather_tuples(data, indices, batch_dims)


@op("ScatterElements", indices=INDICES)
def scatter_elements(
    data: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: Reduction = "none"
) -> Tensor:
    """`data` with `updates` written, in order, where GatherElements would read."""
    axis = data.axis(axis)
    return _scatter(data, indexing.checked_places(indices, data, axis), updates, axis, reduction)


@op("Scatter", since=9, indices=INDICES)
def scatter(data: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0) -> Tensor:
    """The old name of ScatterElements."""
    return scatter_elements(data, indices, updates, axis=axis)


@op("ScatterND", indices=INDICES)
def scatter_nd(data: Tensor, indices: Tensor, updates: Tensor, *, reduction: Reduction = "none") -> Tensor:
    """`data` with `updates` written, in order, where GatherND would read."""
    depth = indexing.tuple_length(indices, data)
    check_same_shape(updates, (*indices.shape[:-1], *data.shape[depth:]), "updates")
    slices = views.as_matrix(updates, indices.rank - 1)
    targets = views.as_matrix(indexing.slice_numbers(indices, data), indices.rank - 1)
    result = _scatter(views.as_matrix(data, depth), views.broadcast_to(targets, slices.shape), slices, 0, reduction)
    return views.reshape(result, data.shape)


def _scatter(data: Tensor, targets: Tensor, updates: Tensor, axis: int, reduction: Reduction) -> Tensor:
    if reduction != "mean":
        return indexing.scatter(data, targets, updates, axis, REDUCTIONS.get(reduction))
    if data.dtype == BOOLEAN:
        raise InvalidDataType(f"a mean needs numbers, but the data is {data}")
    return indexing.scatter_mean(data, targets, updates, axis)


@op("TensorScatter", since=24, write_indices=INDICES)
def tensor_scatter(
    past_cache: Tensor,
    update: Tensor,
    write_indices: Tensor | None = None,
    *,
    axis: int = -2,
    mode: Literal["linear", "circular"] = "linear",
) -> Tensor:
    """The cache with `update` written along `axis`, from a start for each sample of the batch."""
    common_type(past_cache, update)
    if (axis := past_cache.axis(axis)) == 0 or update.rank != past_cache.rank:
        raise InvalidShape(f"{past_cache} and the update {update} must have one rank, and axis must not be the batch")
    room, length = past_cache.shape[axis], update.shape[axis]
    check_same_shape(update, spliced(past_cache.shape, axis, length), "the update")
    require(room - length, "the update has {} steps, but the cache only {}", length, room)
    starts = cast(write_indices, S64) if write_indices else full(past_cache.shape[:1], 0, S64)
    check_same_shape(starts, past_cache.shape[:1], "write_indices")
    if mode == "circular":
        starts = modulo(starts, views.from_sizes([room]))
    limit, fault = room if mode == "circular" else room - length + 1, "a write index puts the update outside the cache"

    def element(position: Shape) -> Scalar:
        def written_from(start: Size) -> Scalar:
            step = views.from_end(position[axis] - start, room) if mode == "circular" else position[axis] - start
            return views.padded_at(update, spliced(position, axis, step), past_cache.at(position))

        return indexing.checked(starts.at(position[:1]), limit, fault, written_from)

    return compute(past_cache.shape, element)


@op("ReverseSequence", since=10, sequence_lens=INDICES)
def reverse_sequence(x: Tensor, sequence_lens: Tensor, *, batch_axis: Flag = 1, time_axis: Flag = 0) -> Tensor:
    """`x` with the first steps of each sample reversed, as many as `sequence_lens` says."""
    if batch_axis == time_axis:
        raise InvalidGraphOp("batch_axis and time_axis must differ")
    steps, lengths = x.shape[x.axis(time_axis)], cast(sequence_lens, S64)
    check_same_shape(lengths, [x.shape[x.axis(batch_axis)]], "sequence_lens")
    fault = f"a sequence length is out of range for {x}"

    def element(position: Shape) -> Scalar:
        def reversed_up_to(length: Size) -> Scalar:
            mirror = length - 1 - position[time_axis]
            return scalars.inside([mirror], x.at(spliced(position, time_axis, mirror)), x.at(position))

        return indexing.checked(lengths.at([position[batch_axis]]), steps + 1, fault, reversed_up_to)

    return compute(x.shape, element)
