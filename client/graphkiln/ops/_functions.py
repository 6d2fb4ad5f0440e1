"""Gives the generated signatures their bodies."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeAlias, TypeVar, cast

from ..errors import InvalidArguments
from ..graph import LogicalTensor, Operator
from ..types import DataType, OpKind
from ._nodes import Body, Value, ancestry, clock
from ._tensor import Tensor, apply, identity

Function = TypeVar("Function", bound=Callable[..., Any])
# A branch or a loop's step: a function from its inputs to its outputs, which is called once to record it.
Subgraph: TypeAlias = Callable[..., "Tensor | Sequence[Tensor]"]


def operation(
    kind: OpKind | Operator, *, typed_apart: Collection[str] = (), outputs: int | None = None
) -> Callable[[Function], Function]:
    """Positional parameters are the op's inputs and keywords its attributes, but for `outputs` and `result_type`."""

    def implement(declaration: Function) -> Function:
        signature = functools.cache(lambda: inspect.signature(declaration))  # Not on import, as there are hundreds.

        @functools.wraps(declaration)
        def function(*args: Any, **kwargs: Any) -> Tensor | tuple[Tensor, ...]:
            given, ports = signature().bind(*args, **kwargs).arguments, list[tuple[str, Any]]()
            for name, parameter in signature().parameters.items():
                if parameter.kind is parameter.VAR_POSITIONAL:
                    ports += ((name, x) for x in _spread(given.pop(name, ())))
                elif parameter.kind is not parameter.KEYWORD_ONLY:
                    ports.append((name, given.pop(name, None)))
            count, declared = given.pop("outputs", outputs), given.pop("result_type", None)
            types = [
                DataType.undef if declared is None else DataType.named(declared),
                *[DataType.undef] * ((count or 1) - 1),
            ]
            attributes = {name: _record(value) if callable(value) else value for name, value in given.items()}
            apart = [place for place, (name, _) in enumerate(ports) if name in typed_apart]
            results = apply(kind, [x for _, x in ports], attributes, types, apart)
            return results[0] if count is None else results

        return cast(Function, function)

    return implement


def _spread(operands: Sequence[Any]) -> Sequence[Any]:
    """An op that takes any number of tensors also takes one list of them, as NumPy's `concatenate` does."""
    match operands:
        case [[*items]] if any(isinstance(item, Tensor) or hasattr(item, "__dlpack__") for item in items):
            return items
    return operands


def _record(subgraph: Subgraph) -> Body:
    started = clock()
    required = [name for name, p in inspect.signature(subgraph).parameters.items() if p.default is p.empty]
    inputs = [Value(LogicalTensor(0, name=name)) for name in required]
    returned = subgraph(*map(Tensor, inputs))
    if returned is None:
        raise InvalidArguments("a branch or a loop's body must return its outputs")
    results: Sequence[Any] = returned if isinstance(returned, tuple | list) else [returned]
    outputs = list(map(identity, results))  # A nested graph must produce what it returns.
    return Body(inputs, ancestry(outputs, since=started)[1], outputs)
