"""Predicts each launch of a call on a GPU: it takes as long as the busiest of its resources."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from fmatic.ir.evaluate import DTYPES
from fmatic.ir.parameters import returned_type
from fmatic.ir.signature import ArrayType, Program, evaluate, product
from fmatic.ir.types import PTR
from fmatic.machine.code import MachineCode
from fmatic.machine.gpu import (
    CARDS,
    MOST_BLOCKS,
    PLACES,
    REGISTER_FILE,
    WARP,
    Card,
    DeviceCode,
    Kernel,
    Need,
)
from fmatic.machine.gpu_needs import need_for
from fmatic.machine.gpu_registers import registers
from fmatic.report import gpu_work
from fmatic.report.wording import figure, percent

MEMORY = "memory"
_MOST_WARPS = 64  # on a multiprocessor
ENOUGH_WARPS = 12  # on each, to hide the latency of arithmetic
_START = 3e-6  # seconds in which a launch fills the GPU and drains again
_USED = 0.8  # of a pipe's cycles, by code that is bound by it
_SPACING = 1 << 40  # between the addresses that stand for arrays
# What a multiprocessor does in a cycle, for warps; but sectors and updates are single ones.
_RATES = {
    gpu_work.ISSUE: 4.0,
    gpu_work.SPECIAL: 0.5,
    gpu_work.TENSOR: 0.25,
    gpu_work.L1: 1 / _USED,
    gpu_work.L2: 0.65,
    gpu_work.ATOMICS: 0.4,
}


class LaunchPrediction(NamedTuple):
    name: str
    card: str
    blocks: int
    threads: int
    registers: int
    shared: int  # bytes
    occupancy: float  # the share of a multiprocessor's warps that are resident
    bounds: dict[str, float]  # seconds that each resource would take

    @property
    def bound(self) -> str:
        return max(self.bounds, key=self.bounds.__getitem__)

    @property
    def seconds(self) -> float:
        return _START + self.bounds[self.bound]

    @property
    def share_of_bandwidth(self) -> float:
        return self.bounds[MEMORY] / self.seconds

    def __str__(self) -> str:
        return (
            f"`{self.name}`, {self.blocks:,} blocks of {self.threads} threads: "
            f"bound by {self.bound}; "
            f"{figure(self.seconds * 1e6)} µs, at {percent(self.share_of_bandwidth)} of a copy's "
            f"bandwidth; about {self.registers} registers, {self.shared:,} bytes of shared memory, "
            f"occupancy {percent(self.occupancy)}"
        )


def predict(
    program: Program,
    code: MachineCode,
    target: str,
    sizes: Mapping[str, int],
    card: Card | None = None,
) -> list[LaunchPrediction]:
    """The launches that a call with these sizes makes. Any other integer is taken to be 1."""
    assert isinstance(code, DeviceCode)
    parameters = list(_parameters(program, sizes))
    words = [word for word, _ in parameters]
    known = {str(number): word for number, word in enumerate(words)}
    extents = [size for _, size in parameters] + [0] * bool(returned_type(program.signature))
    extents += [evaluate(size, known) for size in code.scratch]
    return [
        _launch(kernel, words, extents, card or CARDS[target])
        for kernel in code.kernels
        if need_for(kernel.launch, words) is not Need.NOTHING
    ]


def _parameters(program: Program, sizes: Mapping[str, int]) -> Iterator[tuple[int, int]]:
    """For each of the function's own: its value, and the bytes of its array."""
    signature = program.signature
    for value in (*signature.arguments, *(() if returned_type(signature) else signature.results)):
        if isinstance(type := value.type, ArrayType):
            moving = (n for n, stride in zip(type.shape, type.byte_strides, strict=True) if stride)
            yield 0, evaluate(product(type.element.size, *moving), sizes)
        else:
            yield from [(sizes.get(value.name, 1), 0)] * (
                type.parts if value in signature.arguments else 1
            )
    yield from ((sizes[name], 0) for name in signature.names)


def _launch(kernel: Kernel, words: list[int], extents: list[int], card: Card) -> LaunchPrediction:
    function, launch = kernel.function, kernel.launch
    blocks = MOST_BLOCKS * card.multiprocessors
    if launch.blocks is not None:
        blocks = max(evaluate(launch.blocks, {str(n): word for n, word in enumerate(words)}), 1)
    given = {x: n * _SPACING for n, x in enumerate(function.params) if x.type is PTR}
    given |= {x: word for x, word in zip(function.params, words, strict=False) if x.type.is_int}
    thread, block, count = function.params[-len(kernel.shared) - PLACES :][:PLACES]
    given |= {block: (blocks - 1) // 3, count: blocks}
    known = {x: np.full(WARP, n).astype(DTYPES[x.type]) for x, n in given.items()}
    work = gpu_work.WarpWork(known | {thread: np.arange(WARP, dtype="i4")}, [*kernel.shared])
    with np.errstate(all="ignore"):
        work.follow(function.body, np.arange(WARP) < launch.threads, 1.0)
    warps, needed, shared = (
        -(-launch.threads // WARP),
        registers(function),
        sum(kernel.shared.values()),
    )
    fitting = (
        REGISTER_FILE // (needed * warps * WARP),
        card.shared // max(shared, 1),
        _MOST_WARPS // warps,
    )
    resident = warps * min(max(min(fitting), 1), -(-blocks // card.multiprocessors))
    turns = warps * -(-blocks // card.multiprocessors)
    cycle = turns / (card.clock * _USED * min(1, resident / ENOUGH_WARPS))
    rates = _RATES | {gpu_work.DOUBLES: card.doubles}
    bounds = {name: uses * cycle / rates[name] for name, uses in work.counts.items()}
    whole = dict(zip(function.params, extents, strict=False))
    moved = (
        min(size * warps * blocks, whole.get(root, 0)) for (root, _), size in work.moved.items()
    )
    bounds[MEMORY] = sum(moved) / card.bandwidth
    return LaunchPrediction(
        launch.name,
        card.name,
        blocks,
        launch.threads,
        needed,
        shared,
        resident / _MOST_WARPS,
        bounds,
    )
