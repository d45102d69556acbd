"""What operations and networks would cost on a target, without building them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache

from fmatic.ir import ops
from fmatic.ir.core import Access, Op, Value, constant, known_int, prefix_mask
from fmatic.ir.ops import Effect, Opcode
from fmatic.ir.records import NamedTuple
from fmatic.ir.types import BOOL, F64, I64, PTR, Type, vector
from fmatic.machine.cost import Work
from fmatic.machine.cpu import CACHE_LINE, SHUFFLE_BLOCK, Kind
from fmatic.machine.target import Target
from fmatic.machine.widening import merging_work, widening_kinds
from fmatic.plan.vectorise.network import (
    LaneMap,
    Load,
    Merged,
    Node,
    Shuffle,
    Store,
    Widened,
    moved,
)

_MISALIGNED = 0.8  # the share of vectors that start at no multiple of their size
_LONGEST_CHAIN = 4  # of an operation's instructions that wait for each other
_EXPANSION = (Kind.LOGIC,) * 4  # of an operation that the target makes from a few others
_CONVERSION = (Kind.FADD, Kind.LOGIC) * 5  # between floats and 64-bit integers, by halves
_DIGIT_PRODUCTS = 4  # in a long multiplication
_LANE_BY_LANE = frozenset((ops.SDIV, ops.SREM, ops.UDIV, ops.UREM, ops.CLZ, ops.CTZ, ops.POPCNT))


class Price(NamedTuple):
    work: Work
    latency: float


def price(target: Target, op: Op, width: int) -> Price:
    """Of a scalar operation done in `width` lanes."""
    if op.code is ops.BUFFER or op.result.type is PTR:
        return _price(target, ops.ADD, (I64, I64, I64), 1)
    if op.code.effect is Effect.PARTIAL and (known_int(op.operands[1]) or 0) > 1:
        return _division_by_constant(target, op.result.type, width)
    if op.operands[-1].type.is_float and (op.code is ops.SELECT or op.result.type is BOOL):
        width = max(width, 2)  # a choice between scalars stays in vector registers too
    return _price(target, op.code, tuple([v.type for v in op.results + op.operands]), width)


@lru_cache(maxsize=4096)
def _price(target: Target, code: Opcode, types: tuple[Type, ...], width: int) -> Price:
    widest = max([type.size for type in types]) or 1
    lanes = max(1, min(width, target.vector_sizes[-1] // widest))
    result, *operands = [vector(type, lanes) for type in types]
    probe = Op(code, [Value(type) for type in operands], [result])
    work = Work()
    if target.supports(probe):
        kinds = target.kinds(probe)
    elif code in _LANE_BY_LANE and lanes > 1:
        work.include(_price(target, code, types, 1).work, width)
        kinds = (Kind.PERMUTE, Kind.TRANSFER) * len(types) * lanes
    else:
        kinds = _CONVERSION if code in (ops.SITOFP, ops.FPTOSI) else _EXPANSION
    work.add(kinds, lanes * widest, width // lanes)
    return Price(work, sum([target.cpu.timing(kind).latency for kind in kinds[:_LONGEST_CHAIN]]))


@lru_cache(maxsize=64)
def _division_by_constant(target: Target, type: Type, width: int) -> Price:
    """It becomes a high product, which vectors put together from smaller ones, and some shifts."""
    products = 1 if width == 1 else _DIGIT_PRODUCTS
    parts = [
        _price(target, code, (type,) * 3, width) for code in (ops.MUL, ops.ADD, ops.ADD, ops.ADD)
    ]
    work = Work()
    for part in parts:
        work.include(part.work, products)
    return Price(work, sum([part.latency for part in parts]) * min(products, 2))


def combining_price(target: Target, combine: Opcode, element: Type, width: int) -> Price:
    return _price(target, combine, (element, element, element), width)


@lru_cache(maxsize=256)
def shuffle_blocks(target: Target, element: Type) -> tuple[int, bool]:
    """The lanes in 128 bits, and whether no one shuffle can pick from two vectors of twice that."""
    block = SHUFFLE_BLOCK // element.size
    if target.vector_sizes[-1] != 2 * SHUFFLE_BLOCK:
        return block, False
    picks = tuple(range(4 * block - 1, -1, -2))
    return block, len(target.shuffle_kinds(vector(element, 2 * block), picks)) > 1


@lru_cache(maxsize=1024)
def access_work(target: Target, element: Type, lanes: int, filled: int, stores: bool) -> Work:
    """Of a load or store of the first `filled` lanes; of none, under a mask that varies."""
    type, work = vector(element, lanes), Work()
    plain = Kind.STORE if stores else Kind.LOAD
    if lanes == 1 and not element.is_float and stores:
        plain = Kind.INTEGER_STORE
    kinds: tuple[Kind, ...] = (plain,)
    if filled < lanes:
        mask = prefix_mask(filled, lanes) if filled else Value(vector(BOOL, lanes))
        if stores:
            probe = Op(ops.MASKED_STORE, [Value(PTR), Value(type), mask], (), Access())
        else:
            probe = Op(ops.MASKED_LOAD, [Value(PTR), mask], [type], Access())
        pieces = filled.bit_count() or lanes
        kinds = target.kinds(probe) if target.supports(probe) else (plain, Kind.SHUFFLE) * pieces
    size = min(type.size, target.vector_sizes[-1])
    work.add(kinds, size, type.size / size)
    # An access that crosses a cache line takes its port twice, but no second issue slot.
    line = max(target.vector_sizes[-1], CACHE_LINE // 2) if stores else CACHE_LINE
    crossings = _MISALIGNED * (type.size - element.size) / line
    work.add((Kind.SPLIT_STORE if stores else plain,), size, crossings)
    work.folded += crossings * (not stores)
    return work


def has_masked_access(target: Target, element: Type, lanes: int) -> bool:
    operands = Value(PTR), Value(vector(BOOL, lanes))
    return target.supports(Op(ops.MASKED_LOAD, operands, [vector(element, lanes)], Access()))


@lru_cache(maxsize=256)
def scattered_work(
    target: Target, element: Type, width: int, fields: int, *, stores: bool, masked: bool
) -> Work:
    """Of `fields` gathers or scatters, each a constant distance from the first."""
    work, everywhere = Work(), constant(vector(BOOL, 2), True)
    probe = Op(ops.GATHER, [Value(PTR), Value(vector(I64, 2)), everywhere], [vector(F64, 2)])
    if target.has_masks and not (stores or masked or target.supports(probe)):
        work.add((Kind.PERMUTE, Kind.SHUFFLE, Kind.TRANSFER, Kind.INTEGER), times=width)
        work.add((Kind.LOAD, Kind.SHUFFLE), times=width * fields)
    else:
        work.add((Kind.SCATTER_LANE if stores else Kind.GATHER_LANE,), times=width * fields)
    work.add((Kind.LOGIC, Kind.SHIFT, Kind.MASK), width * element.size, 2 * fields)
    return work


class NetworkPrice(NamedTuple):
    work: Work
    patterns: int  # shuffles that want a register of picks, each counted once
    permutes: int  # and how often they are used
    ends: Work = Work()  # the masks of loads, which only the last of a group need


def structure_price(
    target: Target, element: Type, maps: Sequence[LaneMap], stores: bool
) -> NetworkPrice | None:
    """Where the maps are members of structures that an access takes apart or puts together."""
    width, work = target.vector_sizes[-1] // element.size, Work()
    for members in range(2, target.most_interleaved + 1):
        shape = tuple(range(0, members * width, members))
        if len(maps) >= min(members, width) and all(
            lanes[0] is not None and lanes == moved(shape, lanes[0]) for lanes in maps
        ):
            work.add((Kind.STORE,) if stores else (Kind.LOAD, Kind.SHUFFLE), times=len(maps))
            work.folded += len(maps) * (not stores)
            return NetworkPrice(work, 0, 0)
    return None


def network_price(
    target: Target,
    element: Type,
    nodes: Iterable[Node],
    stores: Iterable[Store] = (),
    stored: Type | None = None,
) -> NetworkPrice:
    """`stored` is the element in memory, where the nodes widen it."""
    work, ends, pending = Work(), Work(), list(nodes)
    patterns: list[tuple[int, ...]] = []
    for _, filled, node in stores:
        work.include(access_work(target, element, node.lanes, filled, True))
        pending.append(node)
    seen: set[Node] = set()
    shuffles: dict[tuple[tuple[Kind, ...], int], list[Shuffle]] = {}
    while pending:
        node = pending.pop()
        if node in seen:
            continue
        seen.add(node)
        if isinstance(node, Load):
            work.include(whole := access_work(target, stored or element, *[node.lanes] * 2, False))
            if node.count < node.lanes:
                ends.include(access_work(target, stored or element, node.lanes, node.count, False))
                ends.include(whole, -1)
        elif isinstance(node, Widened) and stored:
            source, picks = node.source, tuple(range(node.lanes))
            if isinstance(shuffle := node.source, Shuffle) and shuffle.a is shuffle.b:
                source, picks = shuffle.a, shuffle.picks
            pending.append(source)
            kinds = widening_kinds(target, vector(stored, source.lanes), picks)
            work.add(kinds, node.lanes * element.size)
        elif isinstance(node, Merged):
            work.include(merging_work(target, vector(element, node.a.lanes), node.picks))
        elif isinstance(node, Shuffle):
            pending += (node.a, node.b)
            shuffles.setdefault((_shuffle_kinds(target, element, node), node.lanes), []).append(
                node
            )
    for (kinds, lanes), alike in shuffles.items():
        work.add(kinds, min(lanes * element.size, target.vector_sizes[-1]), len(alike))
        if Kind.PERMUTE in kinds or Kind.PERMUTE_TWO in kinds:
            patterns += [node.picks for node in alike]
    return NetworkPrice(work, len(set(patterns)), len(patterns), ends)


def _shuffle_kinds(target: Target, element: Type, node: Shuffle) -> tuple[Kind, ...]:
    a, b, picks = node.a, node.b, node.picks
    if a.lanes == 1:
        return ()
    if node.lanes == 1:
        return () if picks == (0,) else (Kind.PERMUTE,)
    if isinstance(a, Load) and a.lanes < node.lanes:
        # Widening, repeating or joining a narrow load happens as it is loaded.
        repeats = a.lanes * element.size >= SHUFFLE_BLOCK and min(picks) >= 0
        return (Kind.SPREAD,) * repeats if a is b else (Kind.SPREAD, Kind.LOGIC)
    pieces = max(a.lanes, node.lanes) * element.size // target.vector_sizes[-1]
    if pieces > 1:  # lanes follow a narrower type
        return (Kind.PERMUTE_TWO,) * pieces
    if a.lanes == node.lanes and a.lanes * element.size > 2 * SHUFFLE_BLOCK:
        picks = _typical(picks, SHUFFLE_BLOCK // element.size)
    return _selected_kinds(target, element, a.lanes, picks)


@lru_cache(maxsize=1024)
def _selected_kinds(
    target: Target, element: Type, lanes: int, picks: tuple[int, ...]
) -> tuple[Kind, ...]:
    return target.shuffle_kinds(vector(element, lanes), picks)


@lru_cache(maxsize=1024)
def _typical(picks: tuple[int, ...], block: int) -> tuple[int, ...]:
    """A shuffle that costs what `picks` does. Wide vectors have too many to ask about each."""
    width = len(picks)
    sources = 1 + (max(picks) >= width)
    moves = {pick % width // block - lane // block for lane, pick in enumerate(picks) if pick >= 0}
    if moves != {0} or (sources == 2 and not _is_blend(picks)):
        return tuple([(lane * 5 + 3) % (sources * width) for lane in range(width)])
    if sources == 2:
        return tuple([lane + width * (lane % 3 == 1) for lane in range(width)])
    return tuple([lane ^ 1 for lane in range(width)])


def _is_blend(picks: tuple[int, ...]) -> bool:
    return all(pick < 0 or pick % len(picks) == lane for lane, pick in enumerate(picks))
