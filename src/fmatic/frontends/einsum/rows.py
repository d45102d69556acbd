"""Finds row sums, such as a stack of matrix-vector products, which want a few partial sums.

The planner may not choose how a small item's sums are reordered, and lanes across rows would have
to transpose every element. Partial sums let vectors run along the rows instead. They change
rounding, so they follow from the subscripts and the item's extents alone, never from strides or
the length of the batch.
"""

from __future__ import annotations

from collections.abc import Mapping

from fmatic.frontends.einsum.subscripts import Label, Subscripts, Term, is_stack_axis

_VECTOR_BYTES = 32
_FEWEST_WAYS = 4


def row_sums(subscripts: Subscripts, sizes: Mapping[Label, int], size: int) -> dict[Label, int]:
    """The one summed index and its number of partial sums, for elements of `size` bytes.

    Each operand must have that index last, and one that changes from item to item must have all of
    the result's. Otherwise a row serves several sums, which repays transposing it.
    """

    def own(term: Term) -> Term:
        """An item's axes, less those of one element."""
        kept = (x for x in term if not is_stack_axis(x))
        return tuple(x for x in kept if x in subscripts.batch or sizes.get(x, 1) > 1)

    inputs, output = list(map(own, subscripts.inputs)), set(own(subscripts.output))
    summed = {label for term in inputs for label in term} - output
    if len(inputs) > 2 or len(summed) != 1:
        return {}
    (label,) = summed
    if any(term[-1:] != (label,) or term.count(label) > 1 for term in inputs):
        return {}
    stacked = [term for term, changes in zip(inputs, subscripts.stacked, strict=True) if changes]
    if not any(map(output.issubset, stacked or inputs)):
        return {}
    ways = _VECTOR_BYTES // size
    if sizes[label] < 2 * ways and sizes[label] % _FEWEST_WAYS == 0:
        ways = _FEWEST_WAYS
    return {label: ways} if sizes[label] >= 2 * ways else {}
