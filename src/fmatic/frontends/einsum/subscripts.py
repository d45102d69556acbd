"""Einsum subscripts, with a label for every axis.

A label is a letter, or for an axis under `...` a dot and the axis's distance from the last of them.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

from fmatic.ir.records import NamedTuple

Label = str
Term = tuple[Label, ...]
Extent = TypeVar("Extent", bound=Hashable)

ELLIPSIS = "..."
LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"  # in the sublist form's order


class Subscripts(NamedTuple):
    inputs: tuple[Term, ...]
    output: Term
    # Whether each input was written with `...`, even one that stands for no axis here.
    stacked: tuple[bool, ...]
    # The output's axes along which an item's bits must not change.
    batch: Term
    # The labels on which an extent of 1 does not broadcast.
    exact: Term = ()


def is_stack_axis(label: Label) -> bool:
    return label[0] == "."


def loop_name(label: Label) -> str:
    return f"stack{label[1:]}" if is_stack_axis(label) else label


def parse(text: str, ranks: Sequence[int]) -> Subscripts:
    """Reads `text` for operands with that many axes each."""
    left, arrow, right = text.partition("->")
    words = left.split(",")
    if len(words) != len(ranks):
        raise ValueError(f"{text!r} has subscripts for {len(words)} operands, not {len(ranks)}")
    inputs = tuple(map(_input, words, ranks, range(len(ranks))))
    labels = [label for term in inputs for label in term]
    stack = _stack(len(set(filter(is_stack_axis, labels))))
    if arrow:
        output = _output(right, stack, labels)
    else:
        output = (*stack, *(label for label in LETTERS if labels.count(label) == 1))
    first = [label for label in output if not is_stack_axis(label)][:1]
    return Subscripts(inputs, output, tuple(ELLIPSIS in word for word in words), (*stack, *first))


def matmul_subscripts(left_rank: int, right_rank: int) -> Subscripts:
    if not left_rank or not right_rank:
        raise ValueError("a matrix product needs operands with at least one axis")
    row, column = "i" * (left_rank > 1), "k" * (right_rank > 1)
    found = parse(f"...{row}j,...j{column}->...{row}{column}", (left_rank, right_rank))
    return found._replace(batch=tuple(filter(is_stack_axis, found.output)), exact=("j",))


def dot_subscripts(left_rank: int, right_rank: int) -> Subscripts:
    left = [f"a{axis}" for axis in range(left_rank)]
    right = [f"b{axis}" for axis in range(right_rank)]
    if left and right:
        left[-1] = right[max(right_rank - 2, 0)] = "j"
    output = tuple(label for label in left + right if label != "j")
    return Subscripts((tuple(left), tuple(right)), output, (False, False), (), ("j",))


def _stack(rank: int) -> Term:
    return tuple(f".{distance}" for distance in reversed(range(rank)))


def _split(word: str, place: str) -> tuple[str, bool, str]:
    """The letters before any ellipsis, whether there is one, and the letters after it."""
    before, ellipsis, after = word.partition(ELLIPSIS)
    before, after = before.replace(" ", ""), after.replace(" ", "")
    for character in before + after:
        if character not in LETTERS:
            raise ValueError(
                f"the subscripts of {place} hold {character!r}; they may be letters and one '...'"
            )
    return before, bool(ellipsis), after


def _input(word: str, rank: int, position: int) -> Term:
    before, has_ellipsis, after = _split(word, f"operand {position}")
    spare = rank - len(before) - len(after)
    if spare < 0 or (spare and not has_ellipsis):
        raise ValueError(
            f"operand {position} has {rank} axes, and {word.strip()!r} names {rank - spare}"
        )
    return (*before, *_stack(spare), *after)


def _output(word: str, stack: Term, labels: Sequence[Label]) -> Term:
    before, has_ellipsis, after = _split(word, "the output")
    if stack and not has_ellipsis:
        raise ValueError("the output needs '...' for the axes that it stands for in the operands")
    letters = before + after
    for letter in letters:
        if letters.count(letter) > 1:
            raise ValueError(f"the output has the subscript {letter!r} more than once")
        if letter not in labels:
            raise ValueError(f"the output has the subscript {letter!r}, which no operand has")
    return (*before, *stack, *after)


def label_extents(
    subscripts: Subscripts,
    shapes: Sequence[Sequence[Extent]],
    on_unequal: Callable[[Extent, Extent], None] | None = None,
) -> dict[Label, Extent]:
    """Each label's extent: a number, or anything that stands for one known only at run time.

    `on_unequal` is told of each pair that must be equal at run time. Without it they are an error.
    """

    def agreed(label: Label, first: Extent, second: Extent) -> Extent:
        if first != second:
            if on_unequal is None or (isinstance(first, int) and isinstance(second, int)):
                axis = "an axis under '...'" if is_stack_axis(label) else f"axis {label!r}"
                raise ValueError(f"{axis} needs matching sizes, and has {first} and {second}")
            on_unequal(first, second)
        return second if isinstance(second, int) else first

    extents: dict[Label, Extent] = {}
    for term, shape in zip(subscripts.inputs, shapes, strict=True):
        own: dict[Label, Extent] = {}  # a diagonal does not broadcast
        for label, extent in zip(term, shape, strict=True):
            own[label] = agreed(label, own.get(label, extent), extent)
        for label, extent in own.items():
            known = extents.get(label, extent)
            if label not in subscripts.exact and 1 in (known, extent):
                extents[label] = extent if known == 1 else known
            else:
                extents[label] = agreed(label, known, extent)
    return extents
