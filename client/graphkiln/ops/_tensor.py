"""The tensor of a graph that is being built, with NumPy's operators and methods."""

from __future__ import annotations

import inspect
import numbers
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from .._arrays import Data, as_array
from ..errors import InvalidArguments
from ..graph import Dim, LogicalTensor, Operator
from ..printing import printable
from ..types import DataType, OpKind, PropertyType
from ._nodes import Node, Value, ancestry

Operand: TypeAlias = "Tensor | Data | Sequence[Tensor | int | str]"
Axes: TypeAlias = "int | Sequence[int] | None"

_OPSET = 24  # The operators that this file names have the same meaning in every later one.
_NUMBER_LIKE, _DIVIDE, _FLOOR_DIVIDE = (
    Operator("graphkiln", name, 1) for name in ("NumberLike", "Divide", "FloorDivide")
)
_FARTHEST = (1 << 63) - 1


def _binary(kind: str | Operator, *, reflected: bool = False) -> Callable[[Tensor, Operand], Tensor]:
    def method(self: Tensor, other: Operand) -> Tensor:
        return _op(kind, other, self) if reflected else _op(kind, self, other)

    return method


class Tensor:
    """A value in a graph. It has no data, and the server works out its type and shape.

    Types are never promoted. A Python number takes the type of the tensor beside it, and `astype` converts.
    """

    __array_ufunc__ = None  # So `array + tensor` comes here.
    __hash__ = object.__hash__

    def __init__(self, value: Value) -> None:
        self.value = value

    __add__, __radd__ = _binary("Add"), _binary("Add", reflected=True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", reflected=True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", reflected=True)
    __truediv__, __rtruediv__ = _binary(_DIVIDE), _binary(_DIVIDE, reflected=True)
    __pow__, __rpow__ = _binary("Pow"), _binary("Pow", reflected=True)
    __matmul__, __rmatmul__ = _binary("MatMul"), _binary("MatMul", reflected=True)
    __and__, __rand__ = _binary("And"), _binary("And", reflected=True)
    __or__, __ror__ = _binary("Or"), _binary("Or", reflected=True)
    __xor__, __rxor__ = _binary("Xor"), _binary("Xor", reflected=True)
    __floordiv__, __rfloordiv__ = _binary(_FLOOR_DIVIDE), _binary(_FLOOR_DIVIDE, reflected=True)
    __mod__, __rmod__ = _binary("Mod"), _binary("Mod", reflected=True)
    __lt__, __le__ = _binary("Less"), _binary("LessOrEqual")
    __gt__, __ge__ = _binary("Greater"), _binary("GreaterOrEqual")

    def __eq__(self, other: Operand) -> Tensor:  # type: ignore[override]
        return _op("Equal", self, other)

    def __ne__(self, other: Operand) -> Tensor:  # type: ignore[override]
        return ~(self == other)

    def __neg__(self) -> Tensor:
        return _op("Neg", self)

    def __abs__(self) -> Tensor:
        return _op("Abs", self)

    def __invert__(self) -> Tensor:
        return _op("Not", self)

    def sum(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return self._reduce("ReduceSum", axis, keepdims)

    def mean(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return self._reduce("ReduceMean", axis, keepdims)

    def prod(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return self._reduce("ReduceProd", axis, keepdims)

    def max(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return self._reduce("ReduceMax", axis, keepdims)

    def min(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return self._reduce("ReduceMin", axis, keepdims)

    def argmax(self, axis: int | None = None, keepdims: bool = False) -> Tensor:
        return _op("ArgMax", self.reshape(-1) if axis is None else self, axis=axis or 0, keepdims=keepdims)

    def argmin(self, axis: int | None = None, keepdims: bool = False) -> Tensor:
        return _op("ArgMin", self.reshape(-1) if axis is None else self, axis=axis or 0, keepdims=keepdims)

    def _reduce(self, kind: str, axis: Axes, keepdims: bool) -> Tensor:
        if axis is None:
            return _op(kind, self, keepdims=keepdims)
        axes = np.array(axis, np.int64).reshape(-1)
        return _op(kind, self, axes, keepdims=keepdims, **({} if axes.size else {"noop_with_empty_axes": True}))

    def astype(self, dtype: DataType | DTypeLike) -> Tensor:
        return _op("Cast", self, to=DataType.named(dtype))

    @property
    def shape(self) -> Tensor:
        """The sizes, as a tensor of integers: `x.shape[0]` may stand wherever a size does."""
        return _op("Shape", self)

    def reshape(self, *shape: Operand | str) -> Tensor:
        """A size is a number, -1, a tensor with one element, or the name of an input's dimension."""
        whole = len(shape) == 1 and not isinstance(shape[0], int | str)
        sizes = shape[0] if whole else shape
        return _op("Reshape", self, _flat(sizes) if isinstance(sizes, Tensor) else _own(sizes, [self]), allowzero=True)

    def transpose(self, *axes: int | Sequence[int]) -> Tensor:
        return _op("Transpose", self, **({"perm": np.hstack(axes).tolist()} if axes else {}))

    @property
    def T(self) -> Tensor:
        """With the axes reversed."""
        return self.transpose()

    @property
    def mT(self) -> Tensor:
        """With the last two axes swapped."""
        return _op("Einsum", self, equation="...ij->...ji")

    def __getitem__(self, index: Any) -> Tensor:
        """By numbers, slices, None and `...`, or with one array of indices in place of the numbers."""
        items = list(index) if isinstance(index, tuple) else [index]
        lookups = [item for item in items if item is not None and item is not ... and not isinstance(item, slice)]
        if len(lookups) > 1 and not all(isinstance(item, numbers.Integral) for item in lookups):
            raise InvalidArguments("an array of indices cannot be mixed with other indices; use ops.gather_nd")
        middle = next((place for place, item in enumerate(items) if item is ...), len(items))
        front, back = items[:middle], items[middle + 1 :]
        if any(item is ... for item in back):
            raise InvalidArguments("an index can have only one `...`")
        # The rank is not known here. Working outwards from the ellipsis, no step moves an axis that is still to come.
        result = self
        for place in reversed(range(len(front))):
            result = _index(result, front[place], sum(item is not None for item in front[:place]))
        for place, entry in enumerate(back):
            result = _index(result, entry, -1 - sum(item is not None for item in back[place + 1 :]))
        return result

    def __bool__(self) -> NoReturn:
        raise InvalidArguments("a tensor has no value until the graph runs; use ops.where or ops.if_ to choose")

    def __iter__(self) -> NoReturn:
        raise InvalidArguments("a tensor has no length until the graph runs; index it, or use ops.split")

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise InvalidArguments("a tensor has no data until the graph runs; use the functions of `ops`, not NumPy's")

    def __repr__(self) -> str:
        description, node = self.value.description, self.value.producer
        if node:
            return printable(f"<Tensor from {node.kind} at {node.name}>")
        return printable(f"<Tensor {description.name}{': ' * bool(description.name)}{description}>")


def input(name: str, dtype: DataType | DTypeLike, shape: Iterable[Dim] | None) -> Tensor:
    """An input port. A dimension is a size, None, or a name for a size that each call sets."""
    if not name:
        raise InvalidArguments("an input needs a name")
    return Tensor(Value(LogicalTensor(0, DataType.named(dtype), shape, name=name)))


def constant(value: Data, dtype: DataType | DTypeLike | None = None, *, name: str = "") -> Tensor:
    """Fixed data, which is not copied. It becomes `dtype` as a run's input would. Python's floats are f32."""
    array = as_array(value, "a constant", None if dtype is None else DataType.named(dtype).numpy)
    if dtype is None and _is_plain(value) and array.dtype.kind == "f":
        array = as_array(value, "a constant", np.dtype(np.float32 if array.size else np.int64))
    kind = DataType.of(array.dtype)
    return Tensor(Value(LogicalTensor(0, kind, array.shape, property_type=PropertyType.constant, name=name), array))


def apply(
    kind: OpKind | Operator,
    operands: Sequence[Any],
    attributes: Mapping[str, Any],
    result_types: Sequence[DataType] = (DataType.undef,),
    typed_apart: Collection[int] = (),
) -> tuple[Tensor, ...]:
    """Record an op. Its operands share a type, but for those at the places in `typed_apart`."""
    inputs = [x if x is None or isinstance(x, Tensor) or _is_plain(x) else constant(x) for x in operands]
    tensors = [x for x in inputs if isinstance(x, Tensor)]
    like = next((x for place, x in enumerate(inputs) if isinstance(x, Tensor) and place not in typed_apart), None)
    for place, x in enumerate(inputs):
        if _is_plain(x):
            apart = like is None or place in typed_apart or _has_sizes(x)
            inputs[place] = _own(x, tensors) if apart else _op(_NUMBER_LIKE, np.asarray(x), like)
    while inputs and inputs[-1] is None:
        inputs.pop()
    results = [Value(LogicalTensor(0, dtype)) for dtype in result_types]
    given = {name: _attribute(kind, value) for name, value in attributes.items() if value is not None}
    Node(kind, _caller(), [x if x is None else x.value for x in inputs], results, given)
    return tuple(map(Tensor, results))


def _op(kind: str | Operator, *operands: Any, **attributes: Any) -> Tensor:
    return apply(Operator("", kind, _OPSET) if isinstance(kind, str) else kind, operands, attributes)[0]


def identity(x: Operand) -> Value:
    """The same data as another value, which an op produces."""
    return _op("Identity", x).value


def _attribute(kind: OpKind | Operator, value: Any) -> Any:
    """ONNX has numbers for truths and for types."""
    if isinstance(kind, Operator) and isinstance(value, bool | DataType):
        return value.onnx if isinstance(value, DataType) else int(value)
    return value


def _caller() -> str:
    """The line that asked for an op is its name, so that the server's errors point there."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}" if frame else ""


def _is_plain(value: Any) -> bool:
    """Whether it is Python's own, and so has no type of ours."""
    return type(value) in (bool, int, float, str, list, tuple, range)


def _has_sizes(value: Any) -> bool:
    return isinstance(value, list | tuple) and any(isinstance(item, Tensor | str) for item in value)


def _flat(x: Tensor) -> Tensor:
    return _op("Reshape", x, np.array([-1]))


def _own(value: Any, beside: Sequence[Tensor]) -> Tensor:
    """Python's numbers in a type of their own. A list of sizes may also hold tensors, and names of dimensions."""
    if isinstance(value, str):
        return _dimension(value, beside)
    if not _has_sizes(value):
        return constant(value)
    return _op("Concat", *(_flat(item if isinstance(item, Tensor) else _own(item, beside)) for item in value), axis=0)


def _dimension(name: str, beside: Sequence[Tensor]) -> Tensor:
    sources, _ = ancestry(x.value for x in beside)
    for source in sources:
        if name in (shape := source.description.shape or ()):
            return Tensor(source).shape[shape.index(name)]
    raise InvalidArguments(f"no input that this tensor comes from has a dimension named {name!r}")


def _size(size: Any, x: Tensor) -> Any:
    return _dimension(size, [x]) if isinstance(size, str) else size


def _index(x: Tensor, item: Any, axis: int) -> Tensor:
    if item is None:
        return _op("Unsqueeze", x, np.array([axis]))
    if not isinstance(item, slice):
        if np.asarray(item if _is_plain(item) and not _has_sizes(item) else 0).dtype == bool:
            raise InvalidArguments("booleans cannot index a tensor; use ops.compress or ops.where")
        return _op("Gather", x, _own(item, [x]) if _is_plain(item) else item, axis=axis)
    if item.start is item.stop is item.step is None:
        return x
    step = 1 if item.step is None else item.step
    if not isinstance(step, numbers.Integral):
        raise InvalidArguments("a slice's step must be a number")
    if int(step) < 0 and item.start is not None:
        # Going backwards from before the first element, ONNX takes that element and NumPy takes none.
        start, stop = (end if end is None else -1 - _size(end, x) for end in (item.start, item.stop))
        return _index(_index(x, slice(None, None, -1), axis), slice(start, stop, -step), axis)
    first, last = (0, _FARTHEST) if int(step) > 0 else (-1, -_FARTHEST)
    bounds = (first if item.start is None else item.start, last if item.stop is None else item.stop, axis, step)
    return _op("Slice", x, *(_own([bound], [x]) for bound in bounds))
