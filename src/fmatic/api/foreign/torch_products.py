"""`einsum` and `matmul` as an operator. Their derivatives are products too."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import torch

from fmatic.api.call.callee import Callee, ProductConvention
from fmatic.api.foreign.operations import Operation
from fmatic.api.foreign.torch_memory import resolved
from fmatic.api.foreign.torch_operators import Operator, Places, Values
from fmatic.frontends.einsum.subscripts import LETTERS, Subscripts, Term
from fmatic.ir.known import Handle


class ProductOperator(Operator):
    def __init__(self, operation: Operation) -> None:
        super().__init__(operation)
        assert isinstance(operation.function.convention, ProductConvention)
        self.convention = operation.function.convention

    def _parts(self, values: Values) -> tuple[Subscripts, list[Any]]:
        args, kwargs = self.operation.arguments(values)
        operands = [args[place] for place in self.convention.operand_places(args)]
        try:
            key = "subscripts", *(x.ndim for x in operands)
            return self.operation.kept(
                key, lambda: self.convention.subscripts(args, kwargs)
            ), operands
        except ValueError as error:
            raise RuntimeError(f"no gradient can be passed where {error}") from None

    def run(self, values: Values, answers: list[object]) -> list[Any]:
        """A product of several operands writes to none, and is a view of none."""
        answers.append(answer := self.operation(list(map(resolved, values))))
        return [answer.contiguous()]

    def form(self, values: Values) -> object:
        return 0

    def empties(self, values: Values) -> list[Any]:
        found = self.convention.counterpart(torch)(*self.operation.arguments(values)[0])
        return [found.new_empty(found.shape, dtype=values[0].dtype)]

    def pulled_back(self, values: Values, cotangents: Mapping[int, Any], places: Places) -> Values:
        einsum, (subscripts, operands) = self.convention.einsum(), self._parts(values)
        numbers = [n for n, x in enumerate(operands) if isinstance(x, torch.Tensor)]
        return [_gradient(einsum, subscripts, operands, numbers[n], cotangents[0]) for n in places]

    def pushed_forward(self, values: Values, tangents: Values, places: Places) -> Values:
        first, *others = (
            self.results([*values[:place], tangent, *values[place + 1 :]])[0]
            for place, tangent in zip(places, tangents, strict=True)
        )
        return [sum(others, first)]

    def mapped(self, values: Values, places: Places) -> Values:
        items = [x.new_empty(x.shape[1:]) if n in places else x for n, x in enumerate(values)]
        self.empties([x.to("meta") if isinstance(x, torch.Tensor) else x for x in items])
        subscripts, terms = self._parts(items)[0], list[Any]()
        labels = [*dict.fromkeys(label for term in subscripts.inputs for label in term)]
        for place, term in enumerate(subscripts.inputs):
            terms += values[place], [...] * (place in places) + [*map(labels.index, term)]
        return [self.convention.einsum()(*terms, [..., *map(labels.index, subscripts.output)])]


@lru_cache(512)
def _contraction(subscripts: Subscripts, index: int, is_one: Sequence[bool]) -> tuple[str, Term]:
    """The subscripts for an operand's gradient, and the labels that it keeps."""
    factors = [subscripts.output, *(x for n, x in enumerate(subscripts.inputs) if n != index)]
    letters = dict(zip(dict.fromkeys(x for term in factors for x in term), LETTERS, strict=False))
    axes = dict(zip(subscripts.inputs[index], is_one, strict=True))
    # An axis of extent 1 was broadcast, and so is summed. Along an axis that no factor has, the
    # gradient is the same everywhere.
    kept = tuple(label for label, is_summed in axes.items() if label in letters and not is_summed)
    *inputs, output = ("".join(map(letters.__getitem__, term)) for term in (*factors, kept))
    return f"{','.join(inputs)}->{output}", kept


def _conjugate(operand: Any) -> object:
    is_real = isinstance(operand, Handle) and operand.known.values.dtype.kind != "c"
    return operand if is_real else operand.conj()


def _gradient(
    einsum: Callee, subscripts: Subscripts, operands: Sequence[Any], index: int, upstream: Any
) -> Any:
    """The upstream gradient, contracted with the conjugate of every other operand."""
    operand, term = operands[index], subscripts.inputs[index]
    text, kept = _contraction(subscripts, index, tuple([bool(n == 1) for n in operand.shape]))
    found = einsum(text, upstream, *map(_conjugate, (*operands[:index], *operands[index + 1 :])))
    if found.dtype is not operand.dtype:
        found = (found if operand.is_complex() else found.real).to(operand.dtype)
    if kept == term and found.shape == operand.shape:
        return found
    extents = dict(zip(term, operand.shape, strict=True))
    found = found[*(slice(None) if x in kept else None for x in extents), ...]
    found = found.expand(tuple(extents.values()))
    if len(extents) == len(term):
        return found
    ranges = (torch.arange(extent, device=operand.device) for extent in extents.values())
    grids = torch.meshgrid(*ranges, indexing="ij")
    diagonal = tuple(grids[[*extents].index(label)] for label in term)
    return torch.zeros_like(operand).index_put(diagonal, found)
