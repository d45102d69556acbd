"""The order in which an einsum's operands are contracted, two at a time.

The order changes rounding. For a small item it is therefore chosen from the subscripts as written
and the item's own extents, never from the length of the batch.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from fmatic.frontends.einsum.subscripts import Label, Subscripts, Term, is_stack_axis
from fmatic.ir.records import NamedTuple
from fmatic.ir.signature import SMALL_EXTENT

SMALL_ITEM = 64  # the largest extent of an item that gives the same bits in any batch
NOMINAL_BATCH = 256
# Subscripts with no batch axis promise nothing, but this many points still sum as in a batch.
_LONE_ITEM = 1024
EXHAUSTIVE_OPERANDS = 4  # beyond that many, trying every order takes longer than compiling
PARALLEL_SUMS = 16  # enough to fill a vector
LONG_SUM = 8  # terms, from which partial sums repay the step that adds them up


class Step(NamedTuple):
    """One or two tensors, multiplied and summed. Results are numbered on from the operands."""

    sources: tuple[int, ...]
    output: Term
    summed: Term


def has_small_items(
    subscripts: Subscripts, sizes: Mapping[Label, int], largest: int = SMALL_ITEM
) -> bool:
    return all(label in subscripts.batch or size <= largest for label, size in sizes.items())


def has_fixed_order(subscripts: Subscripts, sizes: Mapping[Label, int], may_vary: bool) -> bool:
    """Whether the order of the sums is settled here, so that an item has the same bits anywhere.

    Where compiled-in extents `may_vary` in other code for the same call, that holds for all those.
    """
    largest, most = (SMALL_EXTENT, SMALL_EXTENT**2) if may_vary else (SMALL_ITEM, _LONE_ITEM)
    is_item = subscripts.batch or any(subscripts.stacked) or prod(sizes.values()) <= most
    return bool(is_item) and has_small_items(subscripts, sizes, largest)


def changing_labels(subscripts: Subscripts, sizes: Mapping[Label, int]) -> Term:
    """The batch axes that are left to run time. Beside a stack, a short one is an item's."""
    if not has_small_items(subscripts, sizes):
        return ()
    if not any(map(is_stack_axis, subscripts.batch)):
        return subscripts.batch
    return tuple(x for x in subscripts.batch if is_stack_axis(x) or sizes[x] > SMALL_ITEM)


def contraction_steps(
    subscripts: Subscripts,
    terms: Sequence[Term],
    sizes: Mapping[Label, int],
    is_fixed: bool = False,
) -> list[Step]:
    """`terms` has the labels that each operand varies along, once each."""
    terms = list(terms)
    live = list(range(len(terms)))
    steps: list[Step] = []
    # Sums nest in the order written or, in a large item, as the largest operand has their axes.
    leading = list(subscripts.inputs)
    is_small = is_fixed or has_small_items(subscripts, sizes)
    if not is_small:
        leading.sort(key=lambda term: -prod(sizes[label] for label in term))
    nesting = [label for term in leading for label in term]

    def needed_beyond(sources: Sequence[int]) -> set[Label]:
        return set(subscripts.output).union(*(terms[n] for n in live if n not in sources))

    def add_step(*sources: int) -> int:
        kept = needed_beyond(sources)
        summed = {label for source in sources for label in terms[source]} - kept
        output = _layout([terms[source] for source in sources], kept)
        steps.append(Step(sources, output, tuple(sorted(summed, key=nesting.index))))
        terms.append(output)
        return len(terms) - 1

    if len(live) == 1:
        add_step(0)
        return steps
    for position, source in enumerate(live):
        if not needed_beyond([source]).issuperset(terms[source]):
            live[position] = add_step(source)
    for group in _path(subscripts, [terms[source] for source in live], sizes, is_small):
        first, *others = [live[position] for position in sorted(group)]
        for other in others:
            product = add_step(first, other)
            live = [source for source in live if source not in (first, other)] + [product]
            first = product
    return steps


def with_partial_sums(
    steps: Sequence[Step], subscripts: Subscripts, sizes: Mapping[Label, int]
) -> list[Step]:
    """Takes a long sum over several axes in two steps, where the item has few other sums.

    The planner may not reorder a small item's sums, so this is what lets one fill a vector.
    """
    count = len(subscripts.inputs)
    numbers = list(range(count))
    result: list[Step] = []
    for sources, output, summed in steps:
        sums = prod(sizes[label] for label in output if label not in subscripts.batch)
        cut = len(summed)
        while (
            cut > 1
            and sums < PARALLEL_SUMS
            and prod(sizes[x] for x in summed[: cut - 1]) >= LONG_SUM
        ):
            cut -= 1
            sums *= sizes[summed[cut]]
        sources = tuple(numbers[source] for source in sources)
        result.append(Step(sources, output + summed[cut:], summed[:cut]))
        if summed[cut:]:
            result.append(Step((count + len(result) - 1,), output, summed[cut:]))
        numbers.append(count + len(result) - 1)
    return result


def _path(
    subscripts: Subscripts, terms: Sequence[Term], sizes: Mapping[Label, int], is_small: bool
) -> list[tuple[int, ...]]:
    """Groups of positions in a list, from which each group goes and to whose end its result."""
    if len(terms) == 2:
        return [(0, 1)]
    if is_small:
        terms, sizes = _nominal(subscripts, terms, sizes)
    numbers = {label: n for n, label in enumerate(sorted({x for term in terms for x in term}))}
    arguments: list[Any] = []
    for term in terms:
        arguments.append(np.empty([max(sizes[label], 1) for label in term], np.dtype([])))
        arguments.append([numbers[label] for label in term])
    arguments.append([n for x, n in numbers.items() if x in subscripts.output or is_stack_axis(x)])
    search = "optimal" if len(terms) <= EXHAUSTIVE_OPERANDS else "greedy"
    path: list[tuple[int, ...]] = np.einsum_path(*arguments, optimize=(search, 2**62))[0][1:]
    return path


def _nominal(
    subscripts: Subscripts, terms: Sequence[Term], sizes: Mapping[Label, int]
) -> tuple[list[Term], dict[Label, int]]:
    """The terms and sizes of the same items in a batch of standard shape."""
    nominal = {label: size for label, size in sizes.items() if label not in subscripts.batch}
    first = [label for label in subscripts.batch if not is_stack_axis(label)]
    # After `...`, the first index is more likely one of the item's own.
    length = max(nominal.values(), default=2) if any(subscripts.stacked) else NOMINAL_BATCH
    batches = [
        (*(["."] if stacked else []), *(label for label in first if label in written))
        for written, stacked in zip(subscripts.inputs, subscripts.stacked, strict=True)
    ]
    items = [tuple(label for label in term if label in nominal) for term in terms]
    nominal |= dict.fromkeys(first, length) | {".": NOMINAL_BATCH}
    return [batch + item for batch, item in zip(batches, items, strict=True)], nominal


def _layout(terms: Sequence[Term], kept: set[Label]) -> Term:
    """An intermediate's axes: those of one source, with the other's where the summed ones were."""
    main, *others = sorted(terms, key=lambda term: (kept.isdisjoint(term[-1:]), -len(term)))
    new = [label for term in others for label in term if label not in main]
    place = next((axis for axis, label in enumerate(main) if label not in kept), 0)
    return tuple(label for label in (*main[:place], *new, *main[place:]) if label in kept)
