"""Einstein's summation, as a chain of contractions."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from graphkiln.errors import InvalidGraphOp, InvalidShape
from graphkiln_kernels.ir import scalars, tensors
from graphkiln_kernels.ir.scalars import Operation, Scalar
from graphkiln_kernels.ir.sizes import Index, Size

from .context import same_size
from .products import contract
from .tensor import Tensor, common_type, compute
from .views import squeeze

_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")


@dataclass(frozen=True)
class _Labelled:
    tensor: Tensor
    labels: Sequence[str]

    @property
    def varying(self) -> list[str]:
        """The labels of the axes that are not broadcast."""
        return [label for label, extent in zip(self.labels, self.tensor.shape, strict=True) if extent != 1]

    def at(self, places: Mapping[str, Size]) -> Scalar:
        return self.tensor.broadcast_at(tuple(places.get(label, 0) for label in self.labels))


def einsum(equation: str, operands: Sequence[Tensor]) -> Tensor:
    """NumPy's `einsum`, with the operands multiplied from left to right."""
    common_type(*operands)
    terms, wanted = _parse(equation, operands)
    extents: dict[str, Size] = {label: 1 for term in terms for label in term.labels}
    for term in terms:
        for label, extent in zip(term.labels, term.tensor.shape, strict=True):
            if extent != 1 or term.labels.count(label) > 1:
                known = extent if extents[label] == 1 else extents[label]
                extents[label] = same_size(known, extent, f"the axes labelled {label!r} have sizes {{}} and {{}}")
    result = terms[0]
    for number, term in enumerate(terms[1:], 2):
        needed = [*wanted, *(label for later in terms[number:] for label in later.varying)]
        result = _product(result, term, list(dict.fromkeys(needed)), extents)
    return _summed(result, wanted, extents).tensor


def _parse(equation: str, operands: Sequence[Tensor]) -> tuple[list[_Labelled], list[str]]:
    """The axes under an ellipsis are labelled by their distance from its end, so they broadcast."""
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    parsed = [match.groups() for term in (*inputs.split(","), output) if (match := _TERM.fullmatch(term))]
    if not len(parsed) - 1 == inputs.count(",") + 1 == len(operands):
        raise InvalidGraphOp(f"{equation!r} is not an equation for {len(operands)} operands")

    def hidden(count: int) -> list[str]:
        return [f"...{distance}" for distance in reversed(range(count))]

    terms, widest = [], 0
    for (before, ellipsis, after), x in zip(parsed, operands, strict=False):
        spare = x.rank - len(before + after)
        if spare < 0 or (spare and not ellipsis):
            raise InvalidShape(f"{equation!r} has {len(before + after)} labels for {x}")
        terms.append(_Labelled(x, [*before, *hidden(spare), *after]))
        widest = max(widest, spare)
    uses = Counter(filter(str.isalpha, inputs))
    if not arrow:
        return terms, [*hidden(widest), *sorted(label for label in uses if uses[label] == 1)]
    before, ellipsis, after = parsed[-1]
    if len(uses.keys() & set(before + after)) != len(before + after):
        raise InvalidGraphOp(f"the result of {equation!r} must have distinct labels, each from an operand")
    return terms, [*before, *hidden(widest if ellipsis else 0), *after]


def _summed(term: _Labelled, kept: Sequence[str], extents: Mapping[str, Size]) -> _Labelled:
    """The term with the axes `kept`, in that order, and summed over its others."""
    loops = {label: Index(extents[label]) for label in term.varying if label not in kept}

    def element(position: Sequence[Size]) -> Scalar:
        places = dict(zip(kept, position, strict=True)) | {label: loop.position for label, loop in loops.items()}
        return scalars.reduce(Operation.ADD, loops.values(), term.at(places))

    return _Labelled(compute([extents[label] for label in kept], element), kept)


def _product(left: _Labelled, right: _Labelled, needed: Sequence[str], extents: Mapping[str, Size]) -> _Labelled:
    # What only one side has is summed first, which is less work.
    left, right = (
        _summed(term, [label for label in dict.fromkeys(term.varying) if label in (*needed, *other.varying)], extents)
        for term, other in ((left, right), (right, left))
    )
    kept = [label for label in needed if label in (*left.labels, *right.labels)]
    depth = {label: Index(extents[label]) for label in left.labels if label not in kept}
    # The columns are the last axis that only one side has, and that side goes on the right.
    column = next((label for label in reversed(kept) if (label in left.labels) != (label in right.labels)), "")
    if column in left.labels:
        left, right = right, left
    order = [*(label for label in kept if label != column), column]
    indices = tensors.new_indices([extents.get(label, 1) for label in order])
    places = {label: index.position for label, index in (*zip(order, indices, strict=True), *depth.items())}
    if depth:
        result = contract(indices, list(depth.values()), left.at(places), right.at(places))
    else:
        body = scalars.apply(Operation.MULTIPLY, left.at(places), right.at(places))
        result = compute(
            [i.extent for i in indices], lambda at: scalars.substitute(body, dict(zip(indices, at, strict=True)))
        )
    return _Labelled(result, order) if column else _Labelled(squeeze(result, [-1]), kept)
