"""Chooses how a block takes a tile of items through shared memory.

An item goes to one thread while enough threads then fit on a multiprocessor to hide memory's
latency. A larger one goes to a team, whose temporaries lie in shared memory too.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import combinations
from itertools import product as pairs
from math import ceil, gcd, prod
from typing import NamedTuple

from fmatic.analysis.dependence import Dependences, is_buffer
from fmatic.analysis.linear import Linear
from fmatic.ir import ops
from fmatic.ir.core import Op, Value, known_int
from fmatic.ir.types import F64
from fmatic.machine.gpu import MOST_SHARED, REGISTER_FILE, ROW, SECTOR, WARP, WIDEST, WORD
from fmatic.plan.gpu.items import works_in_place
from fmatic.plan.gpu.spreading import accesses_in, stride
from fmatic.plan.gpu.staging.arrays import Piece, pieces
from fmatic.plan.gpu.staging.banks import Pattern, Pitch, best_pitch, patterns
from fmatic.plan.gpu.staging.padding import can_pad
from fmatic.plan.gpu.staging.products import Product, find_product
from fmatic.plan.gpu.steps import Step, Steps
from fmatic.plan.gpu.updates import Analysis
from fmatic.plan.gpu.writer import MOST_UNROLLED, unrolled_size

_THREAD_BYTES = 448  # of shared memory for each thread, which leaves room for a dozen warps
_THREAD_TEMPORARIES = 512  # bytes that may stay in a thread's registers
_HELD_BYTES = 384  # of operands that a thread of a team keeps for reuse
_TILE_BYTES = 32 << 10  # so that several blocks take turns at loading and computing
_COMMON_BYTES = 16 << 10
_MOST_THREADS = 256
_BASE_REGISTERS = 48  # of a thread, for addresses and the values that pass through
_ENOUGH_BLOCKS = 5
_MOST_TURNS = 4  # items that one thread takes from a tile
_MOST_BAND = 5
_MOST_STEPS = 64


class Wishes(NamedTuple):
    """What a schedule asks for, in place of the choices here."""

    sizes: Mapping[Op, int]  # of a block's tile of items, and of a warp's tile of a product
    threads: int
    staged: set[Value]
    across: set[Op]
    on_tensor_cores: set[Op]


class Share(NamedTuple):
    """A step of an item, and the loops of its band that go across the item's threads."""

    step: Step
    across: tuple[Op, ...]
    product: Product | None = None  # of the band's other loops, whose tiles go across warps

    @property
    def counts(self) -> list[int]:
        """By which the item's threads are numbered."""
        counts = [known_int(loop.operands[0]) or 1 for loop in self.across]
        return [*counts, *self.product.tiles, WARP] if self.product else counts

    @property
    def threads(self) -> int:
        return prod(self.counts)


class Tiling(NamedTuple):
    band: Sequence[Op]  # the last loop runs over items, and a tile is a run of its iterations
    items: int
    threads: int
    pieces: list[Piece]
    rounds: list[list[Share]]  # with a barrier after each
    pitches: dict[Value, Pitch]  # of each copy and temporary in shared memory
    resident: int  # blocks that should fit on a multiprocessor

    @property
    def fixes_bits(self) -> bool:
        """Tensor cores round 16-bit sums in their own way. In float64 they are plain FMAs."""
        products = (share.product for shares in self.rounds for share in shares)
        return any(product and product.type is not F64 for product in products)


def choose_tiling(
    band: Sequence[Op], analysis: Analysis, wishes: Wishes | None = None
) -> Tiling | None:
    """None where threads do as well by going straight to global memory."""
    unknown = (n for n, op in enumerate(band) if known_int(op.operands[0]) is None)
    first = max(unknown, default=0)
    if find_product(band):
        first = max(first, len(band) - 3)
    for depth in range(first, len(band)):
        if wishes is None or band[depth] in wishes.sizes:
            tiling = _tiling(band[: depth + 1], analysis, depth + 1 == len(band), wishes)
            if tiling:
                return tiling
    return None


def _tiling(
    band: Sequence[Op], analysis: Analysis, is_innermost: bool, wishes: Wishes | None
) -> Tiling | None:
    loop, body = band[-1], band[-1].regions[0]
    roots = {footprint.root for footprint in analysis.footprints(body.walk())}
    inner = {root for root in roots if analysis.nesting.inside(root, band[0])}
    sizes = [known_int(op.operands[0]) for op in body.walk() if op.code is ops.BUFFER]
    if not all(map(is_buffer, inner)) or None in sizes or body.ops[-1].code is not ops.YIELD:
        return None
    found, team = pieces(band, analysis), _Team(band, analysis, wishes)
    alone = [[Share(Step((), (), body.ops[:-1]), ())]]
    if wishes:
        staged = [piece for piece in found if piece.root in wishes.staged]
        if team.products or wishes.across:
            return team.tiling(staged)
        return _fitted(band, staged, alone, {}, analysis, wishes)
    common = _within([piece for piece in found if piece.is_common], _COMMON_BYTES)
    own = [piece for piece in found if not piece.is_common]
    if team.products:
        # What does not fit goes straight between global memory and the warps' registers.
        read = [piece for piece in own if not piece.is_written]
        for staged in (own + common, read + common, read[-1:] + common, common, []):
            if tiling := team.tiling(staged):
                return tiling
    is_whole = len(found) + len(inner) == len(roots)
    if not (inner or is_whole or (is_innermost and any(p.size > p.unit.size for p in own))):
        return None
    tiling = None
    if not works_in_place(band, analysis) and (
        sum(piece.size for piece in own) > _THREAD_BYTES
        or sum(filter(None, sizes)) > _THREAD_TEMPORARIES
        or unrolled_size(body.ops[:-1]) > MOST_UNROLLED
    ):
        tiling = team.tiling(own + common) or (team.tiling(common) if inner else None)
    if tiling is None and own:
        tiling = _fitted(band, own + common, alone, {}, analysis)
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


class _Team:
    """An item's steps, for several threads to share. There are none where they cannot."""

    def __init__(self, band: Sequence[Op], analysis: Dependences, wishes: Wishes | None) -> None:
        self.band, self.analysis, self.wishes = band, analysis, wishes
        body = band[-1].regions[0]
        steps = Steps(body, analysis, lambda loop: known_int(loop.operands[0]) is not None)
        # The rest of a team would go on with an item that has failed.
        self.rounds = [] if any(op.code is ops.CHECK for op in body.walk()) else steps.cut()
        self.buffers = {op.result: known_int(op.operands[0]) or 0 for op in steps.buffers}
        bands = [step.band for each in self.rounds for step in each if step.band]
        if len(self.rounds) > _MOST_STEPS or not bands:
            self.rounds, bands = [], []
        found = {band: self._wished(find_product(band)) for band in bands}
        self.products = {band: product for band, product in found.items() if product}

    def _wished(self, product: Product | None) -> Product | None:
        if product is None or self.wishes is None:
            return product
        if product.type is F64 and product.loops[0] not in self.wishes.on_tensor_cores:
            return None
        rows, columns = (self.wishes.sizes.get(loop, 0) for loop in product.loops[:2])
        is_legal = rows in product.sizes(0) and columns in product.sizes(1)
        return product._replace(tile=(rows, columns)) if is_legal else product

    def tiling(self, copied: list[Piece]) -> Tiling | None:
        choices = _pitch_choices(copied, self.buffers)
        item = sum(each[0].size for each in choices.values())
        wanted = min(WARP, max(2, item // (_THREAD_BYTES * 3 // 4)))
        rounds = [[self._share(step, wanted, choices) for step in each] for each in self.rounds]
        if not rounds:
            return None
        return _fitted(self.band, copied, rounds, self.buffers, self.analysis, self.wishes)

    def _share(self, step: Step, wanted: int, choices: Mapping[Value, Sequence[Pitch]]) -> Share:
        if product := self.products.get(step.band):
            left = self.analysis.footprints(product.factors[0].run)
            if not self.wishes and any(footprint.root not in choices for footprint in left):
                product = product.widest  # so that only one warp loads each row from afar
            return Share(step, step.band[:-2], product)
        if self.wishes:
            return Share(step, tuple(loop for loop in step.band if loop in self.wishes.across))
        return _share(step, wanted, choices, self.analysis)


def _padded_rows(
    share: Share, root: Value, size: int, start: Linear, item: Op, analysis: Dependences
) -> Pitch | None:
    """A warp reads 8 rows of a product's 16-bit factor at once, or 32 bytes from each of 4 rows."""
    loops = share.product.loops if share.product else ()
    inside = [f for f in accesses_in(loops[:1], analysis) if f.root is root]
    row = max((stride(f, loop).offset for f in inside for loop in loops), default=0)
    everywhere = [f for f in accesses_in([item], analysis) if f.root is root]
    if not row or row % WIDEST or size % row or not can_pad(everywhere, start, row, analysis):
        return None
    unit = WIDEST if inside[0].size < WORD else SECTOR
    return Pitch(size, (unit - row) % (2 * unit), row=row)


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
    return pitch.start(pitch.group) / pitch.group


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
    wishes: Wishes | None = None,
) -> Tiling | None:
    """Pads the arrays and sizes the tile, unless even the least one overflows shared memory."""
    shares = [share for each in rounds for share in each]
    accesses: dict[Value, list[Pattern]] = {}
    for share in shares:
        for access in () if share.product else patterns(share.step, share.across, analysis):
            accesses.setdefault(access.root, []).append(access)
    pitches = {
        root: best_pitch(accesses.get(root, []), choices)
        for root, choices in _pitch_choices(copied, buffers).items()
    }
    starts = {piece.root: piece.start for piece in copied}
    for share, (root, pitch) in pairs(shares, list(pitches.items())):
        start = starts.get(root, Linear())
        pitches[root] = (
            _padded_rows(share, root, pitch.size, start, band[-1], analysis) or pitches[root]
        )
    team = max(share.threads for share in shares)
    room = MOST_SHARED - WIDEST * (len(pitches) + 1)
    room -= sum(pitches[piece.root].padded(piece.size) for piece in copied if piece.is_common)
    item = max(1, ceil(sum(map(_bytes_an_item, pitches.values()))))
    # Tiles start on a sector if they can. A warp of lone threads should be full.
    sizes = [piece.size for piece in copied if not piece.is_common]
    steps = (WARP,) if team == 1 else (n // gcd(n, *sizes) for n in (SECTOR, WIDEST))
    step = next((step for step in steps if step * item <= room), None)
    if step is None:
        return None
    turns = max(1, min(_MOST_TURNS, _TILE_BYTES // 2 // (item * _MOST_THREADS))) if team == 1 else 1
    tile = _TILE_BYTES // 2 if any(share.product for share in shares) else _TILE_BYTES
    most = min(min(room, tile) // item, turns * _MOST_THREADS // team)
    items = max(step, most - most % step)
    warps = -(-items * team // WARP)
    threads = WARP * -(-warps // -(-warps * WARP // _MOST_THREADS))
    if wishes:
        items, threads = wishes.sizes[band[-1]], wishes.threads
        if not 0 < items * item <= room or any(items * size % WIDEST for size in sizes):
            return None
    resident = _resident(shares, threads, analysis) if team > 1 else 1
    return Tiling(band, items, threads, copied, rounds, pitches, resident)


def _resident(shares: Sequence[Share], threads: int, analysis: Dependences) -> int:
    """Left alone, `ptxas` may spill to fit blocks for which shared memory has no room, or spend
    registers on addresses until too few blocks are loading."""
    needs = (
        (product.registers if product else _held_bytes(patterns(step, across, analysis)) // WORD)
        + len(step.body)
        + _BASE_REGISTERS
        for step, across, product in shares
    )
    if any(op.regions for step, _, _ in shares for op in step.body if op.code is not ops.FOR):
        return 1
    return max(1, min(_ENOUGH_BLOCKS, REGISTER_FILE // (threads * max(needs))))


def _held_bytes(accesses: Sequence[Pattern]) -> int:
    return sum(len(access.offsets) * access.size for access in accesses if access.is_reused)
