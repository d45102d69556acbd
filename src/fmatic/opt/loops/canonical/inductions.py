"""Induction-variable substitution: computes from the index what a loop only steps by a fixed
amount.

    for i in range(n):     →   for i in range(n):
        x[k] = 0; k += 3           x[k + 3 * i] = 0
                               k += 3 * n
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fmatic.analysis.linear import Forms, Linear, atom
from fmatic.analysis.residues import Residues, wrapped
from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import STRICT, Flags, Function, Op, Region, Value
from fmatic.ir.types import PTR
from fmatic.opt.loops.editing import before, build, substitute


@dataclass(frozen=True, slots=True)
class Progression:
    """`start + step * iteration` in its low bits, and as a signed number too if `exact`."""

    start: Linear
    step: Linear
    exact: bool


class Inductions:
    """The values of a loop that move by a fixed step."""

    def __init__(
        self,
        loop: Op,
        carried: Sequence[Value],
        initial: Sequence[Value],
        later: Sequence[Value],
        forms: Forms,
    ) -> None:
        self.forms = forms
        self.residues = Residues(forms)
        body = loop.regions[0]
        self.inside = set(body.params)
        for op in body.walk():
            self.inside.update(op.results, *(region.params for region in op.regions))
        self.carried = dict(zip(carried, zip(initial, later, strict=True), strict=True))
        self.variables: dict[Value, Progression] = {}
        if loop.code is ops.FOR:
            self.variables[body.params[0]] = Progression(Linear(), Linear(1), exact=True)
        for param, first, following in zip(carried, initial, later, strict=True):
            if not _is_countable(param):
                continue
            step = forms.integer(following) - atom(param)
            if param.type is not PTR and self.inside.isdisjoint(step.atoms()):
                self.variables[param] = Progression(forms.integer(first), step, exact=True)
                continue
            step = wrapped(self.residues.of(following) - atom(param), param.type.bits)
            if self.inside.isdisjoint(step.atoms()):
                self.variables[param] = Progression(self.residues.of(first), step, exact=False)
        for param, first, following in zip(carried, initial, later, strict=True):
            if param not in self.variables and param.type is not PTR:
                self._follow(param, first, following)

    def _follow(self, param: Value, first: Value, following: Value) -> None:
        """A value that lags one iteration behind a progression, and starts in step with it."""
        ahead = self.progression(following)
        if ahead is not None and self.forms.integer(first) == ahead.start - ahead.step:
            self.variables[param] = Progression(ahead.start - ahead.step, ahead.step, ahead.exact)

    def progression(self, value: Value) -> Progression | None:
        if not _is_countable(value):
            return None
        exact = self._advance(self.forms.integer(value), lambda v: self.variables[v].exact)
        if exact is not None and value.type is not PTR:
            return Progression(*exact, exact=True)
        low_bits = self._advance(
            self.residues.of(value),
            lambda v: self.variables[v].exact or v.type.bits >= value.type.bits,
        )
        return low_bits and Progression(*low_bits, exact=False)

    def _advance(
        self, form: Linear, usable: Callable[[Value], bool]
    ) -> tuple[Linear, Linear] | None:
        step = Linear()
        for value in dict.fromkeys(v for v in form.atoms() if v in self.inside):
            factor, rest = form.split(value)
            if value not in self.variables or not usable(value):
                return None
            if not self.inside.isdisjoint(factor.atoms()):
                return None
            form = rest + factor * self.variables[value].start
            step += factor * self.variables[value].step
        return form, step


def _is_countable(value: Value) -> bool:
    return value.type is PTR or (value.type.is_int and value.type.lanes == 1)


def replace_inductions(function: Function) -> bool:
    values: dict[Value, Value] = {}
    _replace_in(function.body, values)
    substitute(function.body.ops, values)
    return bool(values)


def _replace_in(region: Region, values: dict[Value, Value]) -> None:
    for op in list(region.ops):
        for inner in op.regions:
            _replace_in(inner, values)
        if op.code is ops.FOR and any(map(_is_countable, op.results)):
            substitute([op], values)
            _replace(region, op, values)


def _replace(region: Region, loop: Op, values: dict[Value, Value]) -> None:
    body = loop.regions[0]
    end, (index, *carried) = body.ops[-1], body.params
    if end.code is not ops.YIELD:
        return
    inductions = Inductions(loop, carried, loop.operands[1:], end.operands, Forms())
    used = {value for op in body.walk() for value in op.operands}
    inside, kept = Builder(Region(), loop.location), []
    with before(region, loop) as outside:
        for slot, (param, first) in enumerate(zip(carried, loop.operands[1:], strict=True)):
            if (moving := inductions.variables.get(param)) is not None:
                count = outside.integer(ops.SMAX, loop.operands[0], 0)
                values[param] = _at(inside, moving, index, first)
                values[loop.results[slot]] = _at(outside, moving, count, first)
            elif param not in used and (last := inductions.progression(end.operands[slot])):
                final = _at(outside, last, outside.sub(loop.operands[0], 1), param, anchored=False)
                ran = outside.integer(ops.SLT, 0, loop.operands[0])
                values[loop.results[slot]] = outside.apply(ops.SELECT, ran, final, first)
            else:
                kept.append(slot)
    body.ops[:0] = inside.region.ops
    body.params = (index, *(carried[slot] for slot in kept))
    loop.operands = (loop.operands[0], *(loop.operands[slot + 1] for slot in kept))
    loop.results = tuple(loop.results[slot] for slot in kept)
    end.operands = tuple(end.operands[slot] for slot in kept)


def _at(
    builder: Builder, moving: Progression, iteration: Value, like: Value, *, anchored: bool = True
) -> Value:
    """The value at an iteration. If `anchored`, `like` is the first; else it gives the type."""
    travel = builder.mul(iteration, build(builder, moving.step))
    if like.type is not PTR:
        wide = builder.add(build(builder, moving.start), travel)
        flags = Flags.NSW if moving.exact and anchored else STRICT
        return builder.convert(ops.NARROW, wide, like.type, flags)
    if anchored:
        return builder.offset(like, travel)
    return builder.convert(ops.BITCAST, builder.add(build(builder, moving.start), travel), PTR)
