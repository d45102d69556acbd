"""The cuts and joins that the loop passes make."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from fmatic.analysis.linear import Linear, atom
from fmatic.analysis.nesting import walk
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.clone import Cloner
from fmatic.ir.core import Op, Region, Value
from fmatic.ir.types import I64, PTR


def substitute(run: Iterable[Op], values: Mapping[Value, Value]) -> None:
    """Replaces uses in place. A replacement may have a replacement of its own."""
    if not values:
        return
    for op in walk(run):
        while not values.keys().isdisjoint(op.operands):
            op.operands = tuple([values.get(value, value) for value in op.operands])


def take_results(heir: Op, op: Op) -> None:
    """Makes `heir` define what `op` defined, and gives `op` fresh results."""
    heir.take_over(op.results)
    op.set_result_types([result.type for result in heir.results])


@contextmanager
def before(region: Region, op: Op) -> Iterator[Builder]:
    """What is built meanwhile goes in front of `op`."""
    builder = Builder(Region(), op.location)
    yield builder
    at = region.ops.index(op)
    region.ops[at:at] = builder.region.ops


@contextmanager
def instead_of(region: Region, op: Op) -> Iterator[Builder]:
    """What is built meanwhile, which may hold `op` itself, takes its place."""
    built = Region()
    yield Builder(built, op.location)
    at = region.ops.index(op)
    region.ops[at : at + 1] = built.ops


def choose(builder: Builder, condition: Value, loop: Op) -> tuple[Region, Region]:
    """An `if` that takes over the results of `loop`. Its regions are still empty."""
    choice = builder.if_(condition)
    take_results(choice, loop)
    return choice.regions[0], choice.regions[1]


def fill(region: Region, op: Op) -> None:
    """Ends `region` with `op`, and yields its results."""
    region.ops += [op, Op(ops.YIELD, op.results)]


def paste(builder: Builder, body: Region, arguments: Sequence[Value]) -> list[Value]:
    """Builds a copy of a region that ends in a yield, and gives what that yields."""
    cloner = Cloner(dict(zip(body.params, arguments, strict=True)))
    builder.region.ops += [cloner.op(op) for op in body.ops[:-1]]
    return cloner.mapped(body.ops[-1].operands)


def splice(builder: Builder, body: Region, arguments: Sequence[Value]) -> list[Value]:
    """As `paste`, but moves the operations, so that their results stay the same values."""
    substitute(body.ops, dict(zip(body.params, arguments, strict=True)))
    builder.region.ops += body.ops[:-1]
    return list(body.ops[-1].operands)


def mark_cold(run: Iterable[Op]) -> None:
    for op in walk(run):
        if op.code is ops.FOR:
            op.attr = replace(op.attr, cold=True)


def substituted(form: Linear, value: Value, replacement: Linear) -> Linear:
    """`replacement` must not hold `value`."""
    while value in form.atoms():
        step, rest = form.split(value)
        form = step * replacement + rest
    return form


def build(builder: Builder, form: Linear) -> Value:
    """Emits a form whose atoms may be pointers, as an i64."""
    for pointer in dict.fromkeys(value for value in form.atoms() if value.type is PTR):
        form = substituted(form, pointer, atom(builder.convert(ops.BITCAST, pointer, I64)))
    return form.build(builder)
