"""Chooses how a block takes a tile of items through shared memory.

An item goes to one thread while enough threads then fit on a multiprocessor to hide memory's
latency. A larger one goes to a team, whose temporaries lie in shared memory too.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import combinations
from math import ceil, gcd, prod
from typing import NamedTuple

from fmatic.analysis.dependence import Dependences, is_buffer
from fmatic.ir import ops
from fmatic.ir.core import Op, Value, known_int
from fmatic.machine.gpu import MOST_SHARED, ROW, SECTOR, WARP, WIDEST, WORD
from fmatic.plan.gpu.arrays import Piece, pieces
from fmatic.plan.gpu.banks import Pattern, Pitch, best_pitch, patterns
from fmatic.plan.gpu.steps import Step, Steps
from fmatic.plan.gpu.writer import MOST_UNROLLED, unrolled_size

_THREAD_BYTES = 448  # of shared memory for each thread, which leaves room for a dozen warps
_THREAD_TEMPORARIES = 512  # bytes that may stay in a thread's registers
_HELD_BYTES = 384  # of operands that a thread of a team keeps for reuse
_TILE_BYTES = 32 << 10  # so that several blocks take turns at loading and computing
_COMMON_BYTES = 16 << 10
_MOST_THREADS = 256
_REGISTER_FILE = 1 << 16
_BASE_REGISTERS = 48  # of a thread, for addresses and the values that pass through
_ENOUGH_BLOCKS = 5
_MOST_TURNS = 4  # items that one thread takes from a tile
_MOST_BAND = 5
_MOST_STEPS = 64


class Share(NamedTuple):
    """A step of an item, and the loops of its band that go across the item's threads."""

    step: Step
    across: tuple[Op, ...]

    @property
    def threads(self) -> int:
        return prod(known_int(loop.operands[0]) or 1 for loop in self.across)


class Tiling(NamedTuple):
    band: Sequence[Op]  # the last loop runs over items, and a tile is a run of its iterations
    items: int
    threads: int
    pieces: list[Piece]
    rounds: list[list[Share]]  # with a barrier after each
    pitches: dict[Value, Pitch]  # of each copy and temporary in shared memory
    resident: int  # blocks that should fit on a multiprocessor


def choose_tiling(band: Sequence[Op], analysis: Dependences) -> Tiling | None:
    """None where threads do as well by going straight to global memory."""
    last_unknown = max(
        (n for n, op in enumerate(band) if known_int(op.operands[0]) is None), default=0
    )
    for depth in range(last_unknown, len(band)):
        tiling = _tiling(band[: depth + 1], analysis, is_innermost=depth + 1 == len(band))
        if tiling:
            return tiling
    return None


def _tiling(band: Sequence[Op], analysis: Dependences, is_innermost: bool) -> Tiling | None:
    loop, body = band[-1], band[-1].regions[0]
    roots = {footprint.root for footprint in analysis.footprints(body.walk())}
    inner = {root for root in roots if analysis.nesting.inside(root, band[0])}
    sizes = [known_int(op.operands[0]) for op in body.walk() if op.code is ops.BUFFER]
    if not all(map(is_buffer, inner)) or None in sizes or body.ops[-1].code is not ops.YIELD:
        return None
    found = pieces(band, analysis)
    common = _within([piece for piece in found if piece.is_common], _COMMON_BYTES)
    own = [piece for piece in found if not piece.is_common]
    is_whole = len(found) + len(inner) == len(roots)
    if not (inner or is_whole or (is_innermost and any(p.size > p.unit.size for p in own))):
        return None
    alone = Step((), (), body.ops[:-1])
    temporaries = sum(filter(None, sizes))
    tiling = None
    if (
        sum(piece.size for piece in own) > _THREAD_BYTES
        or temporaries > _THREAD_TEMPORARIES
        or (unrolled_size(alone.body) > MOST_UNROLLED)
    ):
        tiling = _by_team(band, own + common, analysis)
        if tiling is None and inner:
            tiling = _by_team(band, common, analysis)
    if tiling is None and own:
        tiling = _fitted(band, own + common, [[Share(alone, ())]], {}, analysis)
    count = known_int(loop.operands[0]) or loop.attr.estimate
    if tiling and len(band) > 1 and count is not None and count < tiling.items and not inner:
        return None  # every tile would be part empty
    return tiling


def _within(found: list[Piece], room: int) -> list[Piece]:
    kept = []
    for piece in sorted(found, key=lambda piece: piece.size):
        room -= piece.size
        kept += [piece] if room >= 0 else []
    return kept


def _by_team(band: Sequence[Op], copied: list[Piece], analysis: Dependences) -> Tiling | None:
    body = band[-1].regions[0]
    if any(op.code is ops.CHECK for op in body.walk()):
        return None  # the rest of the team would go on with an item that has failed
    steps = Steps(body, analysis, lambda loop: known_int(loop.operands[0]) is not None)
    if len(steps.rounds) > _MOST_STEPS or not any(s.band for each in steps.rounds for s in each):
        return None
    buffers = {op.result: known_int(op.operands[0]) or 0 for op in steps.buffers}
    choices = _pitch_choices(copied, buffers)
    wanted = min(
        WARP, max(2, sum(each[0].size for each in choices.values()) // (_THREAD_BYTES * 3 // 4))
    )
    rounds = [[_share(s, wanted, choices, analysis) for s in each] for each in steps.rounds]
    return _fitted(band, copied, rounds, buffers, analysis)


def _pitch_choices(copied: list[Piece], buffers: Mapping[Value, int]) -> dict[Value, list[Pitch]]:
    """Padding has to fall between wide copies, and keep each access aligned."""
    choices: dict[Value, list[Pitch]] = {}
    for root, _, size, _, is_common, _, _ in copied:
        groups = {ROW // gcd(ROW, size), WIDEST // gcd(WIDEST, size)} if not is_common else ()
        padded = (Pitch(size, n, group) for group in groups for n in range(WIDEST, ROW, WIDEST))
        choices[root] = [Pitch(0 if is_common else size), *sorted(padded, key=_bytes_an_item)]
    for buffer, size in buffers.items():
        choices[buffer] = [Pitch(size + -size % 8, padding) for padding in range(0, ROW, 8)]
    return choices


def _bytes_an_item(pitch: Pitch) -> float:
    return pitch.size + pitch.padding / pitch.group


def _share(
    step: Step, wanted: int, choices: Mapping[Value, Sequence[Pitch]], analysis: Dependences
) -> Share:
    """The cheapest way that has about `wanted` threads and fits in their registers."""
    if len(step.band) > _MOST_BAND:
        return Share(step, step.band)
    work = unrolled_size(step.band[:1])

    def price(share: Share) -> tuple[bool, int, float]:
        accesses = patterns(step, share.across, analysis)
        spills = _held_bytes(accesses) > _HELD_BYTES or work > share.threads * MOST_UNROLLED // 3
        cycles = sum(min(map(a.cycles, choices.get(a.root, [None]))) for a in accesses)
        return spills, max(0, wanted - share.threads), cycles

    subsets = (s for n in range(len(step.band), -1, -1) for s in combinations(step.band, n))
    return min((Share(step, subset) for subset in subsets), key=price)


def _fitted(
    band: Sequence[Op],
    copied: list[Piece],
    rounds: list[list[Share]],
    buffers: Mapping[Value, int],
    analysis: Dependences,
) -> Tiling | None:
    """Pads the arrays and sizes the tile, unless even the least one overflows shared memory."""
    shares = [share for each in rounds for share in each]
    accesses: dict[Value, list[Pattern]] = {}
    for share in shares:
        for access in patterns(share.step, share.across, analysis):
            accesses.setdefault(access.root, []).append(access)
    pitches = {
        root: best_pitch(accesses.get(root, []), choices)
        for root, choices in _pitch_choices(copied, buffers).items()
    }
    team = max(share.threads for share in shares)
    room = MOST_SHARED - WIDEST * len(pitches) - sum(p.size for p in copied if p.is_common)
    item = max(1, ceil(sum(map(_bytes_an_item, pitches.values()))))
    # Tiles start on a sector if they can. A warp of lone threads should be full.
    sizes = [piece.size for piece in copied if not piece.is_common]
    steps = (WARP,) if team == 1 else (n // gcd(n, *sizes) for n in (SECTOR, WIDEST))
    step = next((step for step in steps if step * item <= room), None)
    if step is None:
        return None
    turns = max(1, min(_MOST_TURNS, _TILE_BYTES // 2 // (item * _MOST_THREADS))) if team == 1 else 1
    most = min(min(room, _TILE_BYTES) // item, turns * _MOST_THREADS // team)
    items = max(step, most - most % step)
    warps = -(-items * team // WARP)
    threads = WARP * -(-warps // -(-warps * WARP // _MOST_THREADS))
    resident = _resident(shares, threads, analysis) if team > 1 else 1
    return Tiling(band, items, threads, copied, rounds, pitches, resident)


def _resident(shares: Sequence[Share], threads: int, analysis: Dependences) -> int:
    """Left alone, `ptxas` may spill to fit blocks for which shared memory has no room, or spend
    registers on addresses until too few blocks are loading."""
    needs = (
        _held_bytes(patterns(step, across, analysis)) // WORD + len(step.body) + _BASE_REGISTERS
        for step, across in shares
    )
    if any(op.regions for step, _ in shares for op in step.body if op.code is not ops.FOR):
        return 1
    return max(1, min(_ENOUGH_BLOCKS, _REGISTER_FILE // (threads * max(needs))))


def _held_bytes(accesses: Sequence[Pattern]) -> int:
    return sum(len(access.offsets) * access.size for access in accesses if access.is_reused)
