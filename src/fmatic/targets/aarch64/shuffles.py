"""Shuffles: one of NEON's fixed patterns, put right by inserting lanes, or else a table lookup.

Picks count through two whole registers.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

from fmatic.machine.cpu import Kind
from fmatic.machine.instructions import PURE, Inst, Reg
from fmatic.targets.aarch64.assembler.encodings import LETTERS, arrangement
from fmatic.targets.aarch64.assembler.templates import ArmForm, form
from fmatic.targets.aarch64.selector import ArmState
from fmatic.targets.picks import Picks, views

# Takes use 1 where the mask, use 0, is set, and use 2 elsewhere.
BLEND = form(
    "bit v=2.16b, v1.16b, v0.16b | bif v=1.16b, v2.16b, v0.16b | bsl v=0.16b, v1.16b, v2.16b",
    Kind.LOGIC,
)
_LOOKUP = form("tbl v=.16b, {v0.16b}, v1.16b", Kind.PERMUTE)
_LOOKUP_MORE = form("tbx v=2.16b, {v0.16b}, v1.16b", Kind.PERMUTE)


class _Pattern(NamedTuple):
    template: str  # empty for an operand as it is
    sources: tuple[int, ...]
    picks: Picks


class _Plan(NamedTuple):
    steps: float
    lane: int
    start: _Pattern
    insertions: list[tuple[int, int]]  # each lane that `start` has wrong, and its pick


def _turned(n: int) -> list[int]:
    """Each half of `n` lanes, backwards."""
    return [i ^ n // 2 - 1 for i in range(n)]


def _shapes(lane: int) -> Iterator[tuple[str, int, list[int]]]:
    """Each instruction, the number of its operands, and what it picks from them."""
    n, shape, f = 16 // lane, arrangement(lane), LETTERS[lane]
    yield "", 1, list(range(n))
    for at in range(n):
        yield f"dup v=.{shape}, v0.{f}[{at}]", 1, [at] * n
    if lane < 8:
        yield f"rev64 v=.{shape}, v0.{shape}", 1, _turned(n)
    for part in (0, 1):
        operands = f"{part + 1} v=.{shape}, v0.{shape}, v1.{shape}"
        yield f"zip{operands}", 2, [(part * n + i) // 2 + i % 2 * n for i in range(n)]
        yield f"uzp{operands}", 2, [2 * i + part for i in range(n)]
        yield f"trn{operands}", 2, [i - i % 2 + part + i % 2 * n for i in range(n)]
    for at in range(1, n):
        yield f"ext v=.16b, v0.16b, v1.16b, #{at * lane}", 2, list(range(at, at + n))


@cache
def _patterns(lane: int) -> list[_Pattern]:
    n = 16 // lane
    return [
        _Pattern(template, sources, tuple([sources[p // n] * n + p % n for p in picks]))
        for template, count, picks in _shapes(lane)
        for sources in (((0,), (1,)), ((0, 0), (1, 1), (0, 1), (1, 0)))[count - 1]
    ]


@lru_cache(maxsize=1024)
def _plan(lane: int, picks: Picks) -> _Plan | None:
    """None where a lookup is better. That needs a register of picks for each operand."""
    sides = {pick * lane // 16 for pick in picks if pick >= 0}
    best, fewest = None, len(sides) + 1.2
    for bits, view in sorted(views(8 * lane, picks).items(), reverse=True):
        for pattern in _patterns(bits // 8) if 8 * lane <= bits <= 64 else ():
            wrong = [(at, pick) for at, pick in enumerate(view) if 0 <= pick != pattern.picks[at]]
            # Inserting into an operand takes a copy first, if that is still wanted.
            steps = len(wrong) + (1 if pattern.template else 0.5 * bool(wrong))
            if steps < fewest:
                best, fewest = _Plan(steps, bits // 8, pattern, wrong), steps
    return best


def shuffled(s: ArmState, a: Reg, b: Reg, lane: int, picks: Sequence[int]) -> Reg:
    n, sources = 16 // lane, (a, b)
    picks = [pick % n if a is b and pick >= 0 else pick for pick in picks]
    whole = (*picks, *[-1] * (n - len(picks)))
    plan = _plan(lane, whole)
    if plan is None:
        return _looked_up(s, sources, views(8 * lane, whole)[8])
    if len(plan.insertions) > 1 and lane < 8:
        # Reversing one operand's lanes first may leave a fixed pattern, which overwrites nothing.
        for side in (0, 1):
            turned = tuple([_turned(n)[p % n] + side * n if p // n == side else p for p in whole])
            if (rest := _plan(lane, turned)) and rest.steps + 1 < plan.steps:
                other = shuffled(s, sources[side], sources[side], lane, _turned(n))
                return shuffled(s, *((a, other) if side else (other, b)), lane, turned)
    regs = [sources[side] for side in plan.start.sources]
    reg = s.emit(_fixed(plan.lane, plan.start.template), *regs) if plan.start.template else regs[0]
    for at, pick in plan.insertions:
        side, source = divmod(pick, 16 // plan.lane)
        reg = s.emit(_insertion(plan.lane, at, source), reg, sources[side])
    return reg


def _moving(template: str, lane: int, picks: Sequence[int]) -> ArmForm:
    made = ArmForm(template, (Kind.SHUFFLE,), PURE)
    made.picks = [pick * lane + byte for pick in picks for byte in range(lane)]
    return made


@cache
def _fixed(lane: int, template: str) -> ArmForm:
    return next(_moving(text, lane, picks) for text, _, picks in _shapes(lane) if text == template)


@cache
def _insertion(lane: int, at: int, source: int) -> ArmForm:
    n, f = 16 // lane, LETTERS[lane]
    picks = [n + source if i == at else i for i in range(n)]
    return _moving(f"ins v=0.{f}[{at}], v1.{f}[{source}]", lane, picks)


def moved_bytes(inst: Inst) -> Sequence[int]:
    """What a shuffle picks, counting through its uses, and -1 for a zero. Empty for all else."""
    if inst.form not in (_LOOKUP, _LOOKUP_MORE):
        return inst.form.picks if isinstance(inst.form, ArmForm) else ()
    home = inst.uses[1].home
    if not (home and home.address and isinstance(control := home.address.base, bytes)):
        return ()
    kept = range(32, 48) if inst.form is _LOOKUP_MORE else [-1] * 16
    return [pick if pick < 16 else old for pick, old in zip(control, kept, strict=True)]


def _looked_up(s: ArmState, sources: tuple[Reg, Reg], picks: Picks) -> Reg:
    """A lookup in two registers at once would need them to be neighbours."""
    found: list[Reg] = []
    for side, source in enumerate(sources):
        control = bytes([pick % 16 if pick // 16 == side else 255 for pick in picks])
        if min(control) < 16:
            found = [s.emit(_LOOKUP_MORE if found else _LOOKUP, source, s.vector(control), *found)]
    return found[0]
