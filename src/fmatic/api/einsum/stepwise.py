"""An einsum done by NumPy a pair of operands at a time, so that its matrix products reach BLAS."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from math import prod

import numpy as np

from fmatic.frontends.einsum.path import Step, contraction_steps
from fmatic.frontends.einsum.subscripts import Label, Subscripts, Term
from fmatic.ir.records import NamedTuple
from fmatic.machine.cpu import Cpu
from fmatic.runtime.arrays import Array

Sizes = Mapping[Label, int]

# BLAS copies both factors into panels. That was measured to pay once each element is used this
# often, in a product of this many multiplications.
PACKING_REUSE = 16
PACKING_WORK = 96**3


class Product(NamedTuple):
    """The labels of a step, by their part in a stack of matrix products."""

    stack: Term
    rows: Term
    summed: Term
    columns: Term

    def extents(self, sizes: Sizes) -> list[int]:
        return [prod(sizes[label] for label in labels) for labels in self]


class Stepwise:
    """For operands of the given shapes. Calling it gives the result, in any memory order."""

    def __init__(
        self, subscripts: Subscripts, shapes: Sequence[Sequence[int]], sizes: Sizes, order: Term
    ) -> None:
        """`order` has the result's labels as they should lie in memory, outermost first."""
        self.sizes = sizes
        self.terms = [
            tuple(label for label, extent in zip(term, shape, strict=True) if extent != 1)
            for term, shape in zip(subscripts.inputs, shapes, strict=True)
        ]
        self.squeezed = [
            len(term) < len(shape) for term, shape in zip(self.terms, shapes, strict=True)
        ]
        *early, last = contraction_steps(
            subscripts, [tuple(dict.fromkeys(term)) for term in self.terms], sizes
        )
        last = last._replace(output=tuple(label for label in order if label in last.output))
        self.products: list[Product] = []
        self.actions = [(step.sources, self._action(step)) for step in (*early, last)]
        output = subscripts.output
        self.finish = _arrangement(self.terms[-1], [(label,) for label in output], sizes)

    def __call__(self, operands: Sequence[Array]) -> Array:
        tensors = {
            number: operand.squeeze() if self.squeezed[number] else operand
            for number, operand in enumerate(operands)
        }
        for number, (sources, action) in enumerate(self.actions, len(operands)):
            tensors[number] = action(*map(tensors.pop, sources))
        return self.finish(tensors[number])

    def suits_blas(self, item_size: int, cpu: Cpu, sizes: Sizes) -> bool:
        """Whether a product is worth packing, and has no factor that stays in the first cache."""
        for product in self.products:
            _, rows, summed, columns = product.extents(sizes)
            if (
                min(rows, summed, columns) >= PACKING_REUSE
                and rows * summed * columns >= PACKING_WORK
                and min(rows, columns) * summed * item_size > cpu.levels[0].capacity // 2
            ):
                return True
        return False

    def _action(self, step: Step) -> Callable[..., Array]:
        terms = [self.terms[source] for source in step.sources]
        if len(terms) == 2 and step.summed and all(len(set(t)) == len(t) for t in terms):
            return self._product(step, *terms)
        numbers = {label: number for number, label in enumerate(self.sizes)}
        lists = [[numbers[label] for label in term] for term in terms]
        output = [numbers[label] for label in step.output]
        self.terms.append(step.output)

        def action(*factors: Array) -> Array:
            pairs = [item for pair in zip(factors, lists, strict=True) for item in pair]
            return np.asarray(np.einsum(*pairs, output))

        return action

    def _product(self, step: Step, first: Term, second: Term) -> Callable[[Array, Array], Array]:
        # With the innermost axis of the result on the right, it needs no transposing.
        swap = not set(step.output[-1:]) <= set(second)
        left, right = (second, first) if swap else (first, second)
        product = Product(
            tuple(label for label in step.output if label in left and label in right),
            tuple(label for label in step.output if label not in right),
            step.summed,
            tuple(label for label in step.output if label not in left),
        )
        self.products.append(product)
        self.terms.append(product.stack + product.rows + product.columns)
        stack = [(label,) for label in product.stack]
        as_left = _arrangement(left, [*stack, product.rows, product.summed], self.sizes)
        as_right = _arrangement(right, [*stack, product.summed, product.columns], self.sizes)
        shape = [self.sizes[label] for label in self.terms[-1]]

        def action(a: Array, b: Array) -> Array:
            result: Array = as_left(b if swap else a) @ as_right(a if swap else b)
            return result.reshape(shape)

        return action


def _arrangement(term: Term, groups: Sequence[Term], sizes: Sizes) -> Callable[[Array], Array]:
    """Gives an array with the axes of `term` one axis for each group of labels."""
    if list(groups) == [(label,) for label in term]:
        return np.asarray
    axes = [term.index(label) for group in groups for label in group if label in term]
    shape = [prod(sizes[label] for label in group) for group in groups]
    return lambda array: array.transpose(axes).reshape(shape)
