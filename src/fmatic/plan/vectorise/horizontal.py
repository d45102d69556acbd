"""Combines the lanes of each of several vectors, by halves.

A step halves two vectors and leaves both results in one, so a vector costs about one step in all.
Each vector's lanes meet in the same order however many others there are.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from fmatic.ir.builder import Builder
from fmatic.ir.core import Value
from fmatic.ir.types import F32, vector
from fmatic.machine.cpu import SHUFFLE_BLOCK, Kind
from fmatic.machine.target import Target

Combine = Callable[[Value, Value], Value]


class _Runs(NamedTuple):
    """A vector of equal runs of lanes, and the number of the vector that each run came from."""

    value: Value
    owners: list[int]


def combined(
    builder: Builder, target: Target, combine: Combine, vectors: Sequence[Value]
) -> list[Value]:
    results: dict[int, Value] = {}
    while left := len(vectors) - len(results):
        first, run = len(results), vectors[0].type.lanes
        count = min(1 << left.bit_length() - 1, run)
        held = [_Runs(vectors[number], [number]) for number in range(first, first + count)]
        while run := run // 2:
            pairs = [held[at : at + 2] for at in range(0, len(held), 2)]
            held = [_halved(builder, target, combine, pair, run) for pair in pairs]
        ((value, owners),) = held
        for lane, number in enumerate(owners):
            results[number] = builder.extract(value, lane) if owners[1:] else value
    return [results[number] for number in range(len(vectors))]


def _halved(
    builder: Builder, target: Target, combine: Combine, sources: list[_Runs], run: int
) -> _Runs:
    """Runs stay within their 128 bits where they can, since that shuffle is the cheapest."""
    a, b, count = sources[0].value, sources[-1].value, len(sources[0].owners)
    block = max(SHUFFLE_BLOCK // (a.type.element.size or 4) // (2 * run), 1)
    lows: list[int] = []
    owners = []
    for start in range(0, count, block):
        for side, source in enumerate(sources):
            for position in range(start, min(start + block, count)):
                at = side * a.type.lanes + 2 * run * position
                lows += range(at, at + run)
                owners.append(source.owners[position])
    highs = [lane + run for lane in lows]
    if count == 1 and sources[1:] and _blends_cheaply(target):  # one half of each stays in place
        lows[run:], highs[run:] = highs[run:], lows[run:]
    return _Runs(combine(builder.shuffle(a, b, lows), builder.shuffle(a, b, highs)), owners)


def _blends_cheaply(target: Target) -> bool:
    return Kind.SHUFFLE not in target.shuffle_kinds(vector(F32, 4), (0, 1, 6, 7))
