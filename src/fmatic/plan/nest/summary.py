"""What a nest's body does, boiled down once so that each plan is quick to price."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from itertools import pairwise
from math import prod

from fmatic.analysis.linear import Linear
from fmatic.ir import ops
from fmatic.ir.core import Op, Table, Value, known_int
from fmatic.machine.cpu import CACHE_LINE, Kind
from fmatic.machine.patterns import counting_from_end, produced_by, uninverted
from fmatic.machine.target import Target
from fmatic.plan.cost.prices import price
from fmatic.plan.nest.band import Axis, Nest, Reference

Path = tuple[Axis, ...]

FAR = 1 << 24  # stands for a distance that only the running program knows
_SHORT_TABLE = 16  # bytes
_GUARD = 0.25  # the doubt of a test for NaN or a negative integer, which mark what is missing


class Stream:
    """References that differ by a constant, and so share vectors and cache lines."""

    def __init__(self, first: Reference, steps: dict[Axis, int], private: bool) -> None:
        self.first = first
        self.steps = steps
        self.private = private
        self.offsets: list[int] = []
        self.strides = sorted([(abs(s), axis) for axis, s in steps.items()], key=lambda s: s[0])

    @cached_property
    def run(self) -> int:
        """The neighbouring bytes that one point touches."""
        gaps = [b - a for a, b in pairwise(sorted(set(self.offsets)))]
        return self.first.type.size + sum([gap for gap in gaps if gap <= CACHE_LINE])

    def neighbours(self, spread: Iterable[tuple[int, int]] = ()) -> int:
        """How many elements lie side by side, once it is repeated at each (step, count)."""
        size, offsets = self.first.type.size, set(self.offsets)
        found = len(offsets) if max(offsets) - min(offsets) == size * (len(offsets) - 1) else 1
        for step, count in sorted(spread):
            found *= count if step == found * size else 1
        return found


def _doubt(op: Op) -> float:
    """How often a branch is mispredicted, as a share of what is usual for one on data."""
    test = uninverted(op.operands[0])[0].op if op.code is ops.IF else None
    if op.code is ops.BLOCK or (test and test.code is ops.IF):  # the jumps inside are counted
        return 0
    if test and len(test.operands) == 2:
        a, b = test.operands
        if a is b or known_int({ops.SLT: b, ops.SLE: a}.get(test.code, test.result)) == 0:
            return _GUARD
    return 1


class Block:
    """The operations directly in the body or in one of its loops, branches included."""

    def __init__(self, axis: Axis | None) -> None:
        self.axis = axis
        self.path: Path = axis.path if axis else ()
        self.computed: dict[int, list[Op]] = {}  # by what they vary with
        self.children: list[Block] = []
        self.branches = 0
        self.doubts = 0.0  # the same, each by how hard it is to predict
        self.live: Counter[int] = Counter()  # what the values vary with where most are live
        self.pairs: set[tuple[int, ...]] = set()  # the same for the loads that one operation takes
        self.depth = 0.0  # the latency of the longest chain
        self.recurrence = 0.0  # and of the longest from one iteration to the next

    @property
    def continues(self) -> bool:
        """Whether the loop takes up a chain that the loop around it carries."""
        path = self.path
        outer = path[-2].carried if len(path) > 1 else ()
        return bool(outer) and any(value in outer for value in path[-1].loop.operands)


class Summary:
    def __init__(self, nest: Nest, target: Target) -> None:
        self.nest = nest
        self.target = target
        self.blocks: list[Block] = []  # each after those inside it
        self.constants: set[Value] = set()  # floats that would like a register throughout
        self.rare: set[Op] = set()  # that scalar code runs only for a negative index
        self._stand_ins: dict[Value, int] = {}
        self._counted: set[Op] = set()
        self._block(None, nest.body)
        self.streams = self._streams()
        self.indexed = {  # roots with a subscript that writing out loops cannot make a constant
            stream.first.root
            for stream in self.streams
            if any(axis.count is None and axis not in nest.band for axis in stream.steps)
        }

    @cached_property
    def evicted(self) -> float:
        """The bytes of results that the first cache has no room to keep."""
        written = total = 0.0
        for stream in [stream for stream in self.streams if not stream.private]:
            size = prod([axis.extent for axis in stream.steps]) * stream.first.type.size
            # Each run is taken to meet other data, unless that is in a buffer.
            is_buffer = produced_by(stream.first.root, ops.BUFFER)
            total += size * (1 if is_buffer else self.nest.facts.runs)
            written += size * (stream.first.stores and not is_buffer)
        return written * (total > self.target.cpu.levels[0].capacity)

    def _streams(self) -> list[Stream]:
        streams: dict[object, Stream] = {}
        for reference in self.nest.references.values():
            if reference.op not in self._counted:
                continue
            steps = {axis: self._number(step) for axis, step in reference.steps.items()}
            key = reference.root, reference.stores, reference.type, reference.widens, reference.path
            whole = (*key, reference.irregular, frozenset(steps.items()))
            if whole not in streams:
                streams[whole] = Stream(reference, steps, self.nest.is_private(reference.root))
            streams[whole].offsets.append(self._number(reference.fixed))
        # A short table is read while compiling, or stays in registers.
        return [
            stream
            for stream in streams.values()
            if not (isinstance(root := stream.first.root, Table) and len(root.data) <= _SHORT_TABLE)
        ]

    def _number(self, form: Linear) -> int:
        """Run-time values become large, unrelated numbers."""
        stand_ins = self._stand_ins
        for value in form.atoms():
            stand_ins.setdefault(value, FAR * (3 + 64 * len(stand_ins) ** 2))
        products = (c * prod(stand_ins[value] for value in t) for t, c in form.terms.items())
        return form.offset + sum(products)

    def _block(self, axis: Axis | None, body: list[Op]) -> Block:
        block = Block(axis)
        flat = self._flattened(body, block)
        self._counted.update(flat)
        load_latency = self.target.cpu.timing(Kind.LOAD).latency
        ready: dict[Value, float] = {}
        since_carried = dict.fromkeys(axis.carried if axis else (), 0.0)
        for op in flat:
            latency = 0.0
            if op in self.nest.axes:
                block.children.append(self._block(self.nest.axes[op], op.regions[0].ops))
            elif op.code is ops.LOAD:
                latency = load_latency
            elif op.results and not op.regions:
                if not self.nest.is_done_by_load(op):
                    self._note(block, op)
                latency = price(self.target, op, 1).latency
            inputs = _inputs(op)
            start = max([ready.get(value, 0.0) for value in inputs], default=0.0)
            ready.update(dict.fromkeys(op.results, start + latency))
            if chained := [since_carried[value] for value in inputs if value in since_carried]:
                since_carried.update(dict.fromkeys(op.results, max(chained) + latency))
        block.depth = max(ready.values(), default=0.0)
        if axis and axis.loop in self.nest.masked:
            block.recurrence = max(since_carried.values(), default=0.0)
        elif axis:
            ends = [since_carried.get(value, 0.0) for value in body[-1].operands]
            block.recurrence = max(ends, default=0.0)
        block.live = self._most_live(flat, body[-1].operands if axis else ())
        self.blocks.append(block)
        return block

    def _flattened(self, body: list[Op], block: Block) -> list[Op]:
        flat = []
        for op in filter(self.nest.runs, body):
            if op.code in (ops.IF, ops.BLOCK, ops.CHECK, ops.FLAG):
                block.branches += 1
                block.doubts += _doubt(op)
                if op.code is ops.CHECK and (test := produced_by(op.operands[0], ops.ULT)):
                    self.rare.update(counting_from_end(test.operands[0]))
                for region in op.regions[: 2 if op.attr is None else 1]:  # the other is rare
                    flat += self._flattened(region.ops, block)
            flat.append(op)
        return flat

    def _note(self, block: Block, op: Op) -> None:
        varies = self.nest.varies
        block.computed.setdefault(varies[op.result], []).append(op)
        self.constants.update(v for v in op.operands if v not in varies and v.type.is_float)
        if loads := tuple(varies[v] for v in op.operands if v in varies and _is_loaded(v)):
            block.pairs.add(loads)

    def _most_live(self, flat: list[Op], at_end: tuple[Value, ...]) -> Counter[int]:
        """Values loaded here are left out: they can wait in memory until they are wanted."""
        varies, own = self.nest.varies, set(flat)
        live = {value for value in at_end if value in varies}
        used_here = [value for op in flat for value in op.operands if value in varies]
        live.update(value for value in used_here if _is_loaded(value) and value.op not in own)
        most = set(live)
        for op in reversed(flat):
            live.difference_update(op.results)
            used = op.operands[1:] if op in self.nest.references else _inputs(op)
            live.update(value for value in used if value in varies and not _is_loaded(value))
            if len(live) > len(most):
                most = set(live)
        return Counter(varies[value] for value in most)


def _inputs(op: Op) -> tuple[Value, ...]:
    if op.code is not ops.IF and op.code is not ops.BLOCK:
        return op.operands
    return op.operands + tuple(value for region in op.regions for value in region.ops[-1].operands)


def _is_loaded(value: Value) -> bool:
    """Straight from memory, or all but."""
    op = value.op
    if op is not None and op.code in (ops.FCONVERT, ops.FNEG):
        op = op.operands[0].op
    return op is not None and op.code is ops.LOAD
