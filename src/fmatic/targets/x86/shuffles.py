"""Finds cheap instructions for any shuffle of one or two vectors.

The wanted picks are first seen at every lane width that can express them. Single instructions are
then tried, cheapest first, and failing those the cheapest of a few ways to split the problem.
Within a `Problem` both sources fill a register, so the second's lanes count from the register's.

A lane that nobody wants still gets a whole element. The low half of a float64 twice over is often a
subnormal, which would set a flag, and cost Intel's CPUs a microcode assist in later arithmetic.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, lru_cache

from fmatic.machine.cpu import Kind
from fmatic.machine.instructions import READS, Form
from fmatic.machine.selection import UnsupportedError
from fmatic.targets.picks import Picks, fields, halves_of, matches, views
from fmatic.targets.x86.floats import blend_form
from fmatic.targets.x86.forms import Isa, letter

_CONTROL_COST = 0.25  # a constant takes a register or a load
_LATENCY_WEIGHT = 1 / 16


class Step:
    """One instruction. A constant vector or mask, if there is one, is its last use."""

    def __init__(
        self,
        form: Form,
        *operands: Plan,
        immediate: int = 0,
        control: bytes = b"",
        mask: tuple[bool, ...] = (),
    ) -> None:
        self.form = form
        self.operands = operands
        self.immediate = immediate
        self.control = control
        self.mask = mask


Plan = Step | int  # a number is that source, as it is


def _cost(plan: Plan, isa: Isa) -> float:
    """In cycles of throughput, roughly."""
    if isinstance(plan, int):
        return 0.0
    total = _CONTROL_COST * bool(plan.control or plan.mask)
    for timing in [isa.cpu.timing(kind, plan.form.size) for kind in plan.form.kinds]:
        total += timing.cycles / len(timing.ports) + timing.slots / isa.cpu.issue_width
        total += timing.latency * _LATENCY_WEIGHT
    return total + sum([_cost(operand, isa) for operand in dict.fromkeys(plan.operands)])


@lru_cache(maxsize=4096)
def plan_shuffle(isa: Isa, bits: int, size: int, picks: Picks) -> Plan:
    """For sources of `size` bytes with lanes of `bits`."""
    lanes = size * 8 // bits
    reach = max([pick % lanes for pick in picks if pick >= 0], default=0) + 1
    register = max(16, 1 << (max(reach, len(picks)) * bits // 8 - 1).bit_length())
    n = register * 8 // bits
    padded = [pick - lanes + n if pick >= lanes else pick for pick in picks]
    padded += [-1] * (n - len(picks))
    return _solve(isa, bits, padded, 0, 1, loaded=size * 8)


def _solve(isa: Isa, bits: int, picks: Sequence[int], a: Plan, b: Plan, loaded: int = 0) -> Plan:
    """`loaded` is the width of the sources in bits, were they to come from memory."""
    n = len(picks)
    if max(picks) < n:
        b = a
    elif a is b or all(pick < 0 or pick >= n for pick in picks):
        a, picks = b, [pick % n if pick >= 0 else -1 for pick in picks]
    if matches(picks, range(n)):
        return a
    problem = _Problem(isa, bits, tuple(picks), a, b)
    if a is b:
        finders = (lambda: problem.broadcast((loaded,)), *problem.unary_finders())
    else:
        finders = problem.binary_finders()
    for find in finders:
        with suppress(UnsupportedError):
            step = find()
            if step is not None:
                return step
    return min(problem.splits(), key=lambda plan: _cost(plan, isa))


_UNPACKS = {8: "vpunpck{}bw", 16: "vpunpck{}wd", 32: "vunpck{}ps", 64: "vunpck{}pd"}
_BROADCASTS = {
    8: "vpbroadcastb {v}= x0",
    16: "vpbroadcastw {v}= x0",
    32: "vbroadcastss {v}= x0",
    64: "vbroadcastsd {v}= x0",
    256: "vinsertf64x4 z= z0 y0 #1",
}
_DUPLICATIONS = (("vmovsldup", 32, 0), ("vmovshdup", 32, 1), ("vmovddup", 64, 0))
# Lane i picks within its own group of 2**width lanes, by field i % period of the immediate. With
# two sources, the result takes `alternation` lanes from each in turn.
# Mnemonic: kind, bits of a lane, period, width, alternation.
_BY_IMMEDIATE = {
    "vpermilps": (Kind.SHUFFLE, 32, 4, 2, 0),
    "vpermilpd": (Kind.SHUFFLE, 64, 8, 1, 0),
    "vpermpd": (Kind.PERMUTE, 64, 4, 2, 0),
    "vshufps": (Kind.SHUFFLE, 32, 4, 2, 2),
    "vshufpd": (Kind.SHUFFLE, 64, 8, 1, 1),
}
_Finder = Callable[[], Plan | None]


# The picks of an instruction with `n` lanes, whose second operand's start at `second`.


@cache
def _group_starts(n: int, width: int, alternation: int, second: int) -> Picks:
    return tuple([i - i % (1 << width) + i // alternation % 2 * second for i in range(n)])


@cache
def _unpacked(n: int, lanes: int, step: int, second: int) -> Picks:
    return tuple([i - i % lanes + i % lanes // 2 + i % 2 * second + step for i in range(n)])


@cache
def _aligned(n: int, lanes: int, shift: int, second: int) -> Picks:
    return tuple([i + shift + (i % lanes + shift >= lanes) * (second - lanes) for i in range(n)])


class _Problem:
    def __init__(self, isa: Isa, bits: int, picks: Picks, a: Plan, b: Plan) -> None:
        self.isa = isa
        self.bits = bits
        self.picks = picks
        self.a = a
        self.b = b
        self.size = len(picks) * bits // 8
        self.v = letter(self.size)
        self.views = views(bits, picks)
        self._swapped: dict[int, Picks] = {}

    def form(self, template: str, kind: Kind, merged: tuple[Form, int] | None = None) -> Form:
        return self.isa.form(template.format(v=self.v), kind, merged=merged)

    def orders(self, bits: int) -> Iterator[tuple[Picks, Plan, Plan]]:
        """The picks at that width for either order of the sources."""
        picks = self.views.get(bits)
        if picks:
            n = len(picks)
            yield picks, self.a, self.b
            if self.a is not self.b:
                if bits not in self._swapped:
                    swapped = [(pick + n) % (2 * n) if pick >= 0 else -1 for pick in picks]
                    self._swapped[bits] = tuple(swapped)
                yield self._swapped[bits], self.b, self.a

    def second(self, n: int) -> int:
        """Where the lanes of an instruction's second operand start."""
        return 0 if self.a is self.b else n

    def grain(self, bits: int) -> int:
        """How many lanes of that width make one element."""
        return max(self.bits // bits, 1)

    def indices(self, bits: int, modulus: int) -> bytes:
        picks, grain = self.views[bits], self.grain(bits)
        lanes = [(pick if pick >= 0 else i % grain) % modulus for i, pick in enumerate(picks)]
        return b"".join([lane.to_bytes(bits // 8, "little") for lane in lanes])

    def unary_finders(self) -> tuple[_Finder, ...]:
        return (
            self.duplicate,
            self.extract,
            lambda: self.by_immediate("vpermilps", "vpermilpd"),
            lambda: self.broadcast(sorted(self.views, reverse=True)),
            self.unpack,
            lambda: self.by_immediate("vpermpd"),
            self.shuffle_halves,
            self.align,
            self.look_up_within,
            self.look_up,
        )

    def binary_finders(self) -> tuple[_Finder, ...]:
        return (
            self.blend,
            self.unpack,
            lambda: self.by_immediate("vshufpd", "vshufps"),
            lambda: self.blend_by_mask() if self.size == 64 else None,  # on any port
            self.insert_half,
            self.insert_lane,
            self.shuffle_halves,
            self.align,
            self.blend_by_mask,
            self.blend_broadcast,
            self.look_up,
        )

    # One source.

    def broadcast(self, widths: Sequence[int]) -> Step | None:
        for bits in widths:
            picks = self.views.get(bits, ())
            if len(picks) > 1 and max(picks) == 0:
                template = _BROADCASTS.get(bits, "vinsertf32x4 y= y0 x0 #1")
                if (bits, self.size) == (64, 16):
                    template = "vmovddup x= x0"
                elif (bits, self.size) == (128, 64):
                    template = "vshuff32x4 z= z0 z0 #0"
                kind = Kind.PERMUTE if self.size > 16 else Kind.SHUFFLE
                load = self.isa.broadcast(bits // 8, self.size)
                return Step(self.form(template, kind, (load, bits // 8)), self.a)
        return None

    def duplicate(self) -> Step | None:
        for name, bits, odd in _DUPLICATIONS:
            picks = self.views.get(bits)
            if picks and matches(picks, [lane & ~1 | odd for lane in range(len(picks))]):
                width = 8 if (bits, self.size) == (64, 16) else self.size
                load = self.isa.form(f"{name} {self.v}= m", Kind.LOAD, effect=READS)
                return Step(self.form(name + " {v}= {v}0", Kind.SHUFFLE, (load, width)), self.a)
        return None

    def extract(self) -> Plan | None:
        """Where only the low part of the result matters, and it comes from one higher part."""
        for bits, name in ((128, "vextractf32x4 x="), (256, "vextractf64x4 y=")):
            lanes = bits // self.bits
            parts = {pick // lanes for pick in self.picks if pick >= 0}
            if len(parts) == 1 and max(self.picks[lanes:], default=0) < 0:
                part, number = self.a, parts.pop()
                if number:
                    part = Step(self.form(name + " {v}0 i8", Kind.PERMUTE), part, immediate=number)
                picks = [pick % lanes if pick >= 0 else -1 for pick in self.picks[:lanes]]
                return _solve(self.isa, self.bits, picks, part, part)
        return None

    def by_immediate(self, *mnemonics: str) -> Step | None:
        for name in mnemonics:
            kind, bits, period, width, alternation = _BY_IMMEDIATE[name]
            for picks, a, b in self.orders(bits):
                second = self.second(len(picks)) if alternation else 0
                starts = _group_starts(len(picks), width, alternation or 1, second)
                number = fields(picks, period, width, starts, self.grain(bits))
                if number is not None:
                    sources, operands = ("{v}0 {v}1", (a, b)) if alternation else ("{v}0", (a,))
                    form = self.form(f"{name} {{v}}= {sources} i8", kind)
                    return Step(form, *operands, immediate=number)
        return None

    def stays_within_halves(self) -> bool:
        lanes, n = 128 // self.bits, len(self.picks)
        return all(pick < 0 or pick % n // lanes == i // lanes for i, pick in enumerate(self.picks))

    def look_up_within(self) -> Step | None:
        if not self.stays_within_halves():
            return None
        name, bits = ("vpermilps", 32) if 32 in self.views else ("vpshufb", 8)
        form = self.form(name + " {v}= {v}0 {v}1", Kind.SHUFFLE)
        return Step(form, self.a, control=self.indices(bits, 128 // bits))

    # Two sources.

    def unpack(self) -> Step | None:
        for bits in (64, 32, 16, 8):
            lanes = 128 // bits
            for picks, a, b in self.orders(bits):
                for half, step in (("l", 0), ("h", lanes // 2)):
                    if matches(picks, _unpacked(len(picks), lanes, step, self.second(len(picks)))):
                        template = _UNPACKS[bits].format(half) + " {v}= {v}0 {v}1"
                        return Step(self.form(template, Kind.SHUFFLE), a, b)
        return None

    def blended(self, bits: int) -> tuple[bool, ...] | None:
        """Which lanes come from the second source, if each lane stays where it is."""
        picks = self.views.get(bits)
        if picks and all(pick < 0 or pick % len(picks) == i for i, pick in enumerate(picks)):
            return tuple(pick >= len(picks) for pick in picks)
        return None

    def blend(self) -> Step | None:
        seconds = self.blended(32)
        if seconds is None:
            return None
        form = self.form("vblendps {v}= {v}0 {v}1 i8", Kind.LOGIC)
        return Step(form, self.a, self.b, immediate=sum([on << i for i, on in enumerate(seconds)]))

    def blend_by_mask(self) -> Step | None:
        bits = self.bits if self.isa.evex else 8
        seconds = self.blended(bits)
        if seconds is None:
            return None
        return Step(blend_form(self.isa, bits, self.size), self.a, self.b, mask=seconds)

    def blend_broadcast(self) -> Plan | None:
        """Inserting a scalar. Its broadcast is free if it comes from memory."""
        n = len(self.picks)
        if all(pick in (-1, i, n) for i, pick in enumerate(self.picks)):
            spread = _solve(self.isa, self.bits, [0] * n, self.b, self.b, self.bits)
            picks = [n + i if pick == n else pick for i, pick in enumerate(self.picks)]
            return _solve(self.isa, self.bits, picks, self.a, spread)
        return None

    def lone_changes(self, bits: int) -> Iterator[tuple[int, int, Plan, Plan]]:
        """Where just one lane of a source is replaced: that lane, and the other source's."""
        for picks, a, b in self.orders(bits):
            changed = [(i, pick) for i, pick in enumerate(picks) if pick not in (-1, i)]
            if len(changed) == 1 and changed[0][1] >= len(picks) > 1:
                yield changed[0][0], changed[0][1] - len(picks), a, b

    def insert_half(self) -> Step | None:
        for bits, name, part in ((256, "vinsertf64x4", "y"), (128, "vinsertf32x4", "x")):
            for lane, source, a, b in self.lone_changes(bits):
                if source == 0:
                    template = f"{name} {self.v}= {self.v}0 {part}1 i8"
                    form = self.isa.form(template, Kind.PERMUTE, folded=(Kind.INSERT,))
                    return Step(form, a, b, immediate=lane)
        return None

    def insert_lane(self) -> Step | None:
        for lane, source, a, b in self.lone_changes(32) if self.size == 16 else ():
            # From memory it reads one lane, whichever the immediate names.
            form = self.isa.form(
                "vinsertps x= x0 x1 i8", Kind.SHUFFLE, folded=() if source else None
            )
            return Step(form, a, b, immediate=source << 6 | lane << 4)
        return None

    def shuffle_halves(self) -> Step | None:
        for picks, a, b in self.orders(128) if self.size > 16 else ():
            n = len(picks)
            if self.isa.evex:  # the low half of the result is from one source, the high the other
                name, width = "vshuff32x4", n // 2
                starts = [i // width * self.second(n) for i in range(n)]
            else:
                name, width, starts = "vperm2f128", 4, [0, 0]
            number = fields(picks, n, width, starts)
            if number is not None:
                form = self.form(name + " {v}= {v}0 {v}1 i8", Kind.PERMUTE_TWO)
                return Step(form, a, b, immediate=number)
        return None

    def align(self) -> Step | None:
        """A window on the two sources joined: within each 128 bits, or with AVX-512 across all."""
        rows = [("vpalignr", Kind.SHUFFLE, 8, 16)]
        if self.isa.evex:
            rows.append(("valignd", Kind.PERMUTE_TWO, 32, self.size // 4))
        for name, kind, bits, lanes in rows:
            for picks, a, b in self.orders(bits):
                first = next(i for i, pick in enumerate(picks) if pick >= 0)
                second = self.second(len(picks))
                shift = (picks[first] - first) % lanes
                if matches(picks, _aligned(len(picks), lanes, shift, second)):
                    return Step(self.form(name + " {v}= {v}1 {v}0 i8", kind), a, b, immediate=shift)
        return None

    def look_up(self) -> Step | None:
        bits = 32 if 32 in self.views else 16
        if bits not in self.views:
            return None
        ending, control = "ps" if bits == 32 else "w", self.indices(bits, 2 * self.size * 8 // bits)
        if self.a is self.b:
            form = self.form(f"vperm{ending} {{v}}= {{v}}1 {{v}}0", Kind.PERMUTE)
            return Step(form, self.a, control=control)
        template = f"vpermt2{ending} {{v}}=0 {{v}}2 {{v}}1 | vpermi2{ending} {{v}}=2 {{v}}0 {{v}}1"
        return Step(self.form(template, Kind.PERMUTE_TWO), self.a, self.b, control=control)

    # Several instructions.

    def solve(self, picks: Sequence[int], a: Plan, b: Plan) -> Plan:
        return _solve(self.isa, self.bits, picks, a, b)

    def splits(self) -> Iterator[Plan]:
        picks, n = self.picks, len(self.picks)
        if self.a is self.b:
            yield self.gathered_in_halves() or self.half_by_half()
            return
        # Permute each source, then blend.
        a = self.solve([pick if pick < n else -1 for pick in picks], self.a, self.b)
        b = self.solve([pick if pick >= n else -1 for pick in picks], self.a, self.b)
        yield self.solve([-1 if p < 0 else i + p // n * n for i, p in enumerate(picks)], a, b)
        # Blend, then permute, if no position is wanted from both.
        sources = {pick % n: pick for pick in picks if pick >= 0}
        if all(pick < 0 or sources[pick % n] == pick for pick in picks):
            both = self.solve([sources.get(i, -1) for i in range(n)], self.a, self.b)
            yield self.solve([pick % n if pick >= 0 else -1 for pick in picks], both, both)
        if self.size == 32 and not self.stays_within_halves():
            for first, second, within in halves_of(picks):
                a, b = (_solve(self.isa, 128, halves, self.a, self.b) for halves in (first, second))
                yield self.solve(within, a, b)

    def gathered_in_halves(self) -> Plan | None:
        """Makes each 32 bits of the result in the 128 that it comes from, and then moves it."""
        picks = self.views[8]
        made: list[list[Picks]] = [[] for _ in range(self.size // 16)]
        places = []
        for word in [picks[at : at + 4] for at in range(0, self.size, 4)]:
            parts = {pick // 16 for pick in word if pick >= 0}
            if len(parts) > 1:
                return None
            if parts:
                made[min(parts)].append(word)
            places.append(4 * min(parts) + len(made[min(parts)]) - 1 if parts else -1)
        if max(map(len, made)) > 4:
            return None
        within = [pick for words in made for pick in (*sum(words, ()), *[-1] * 16)[:16]]
        if within == list(picks):
            return None
        gathered = _solve(self.isa, 8, within, self.a, self.a)
        return _solve(self.isa, 32, places, gathered, gathered)

    def half_by_half(self) -> Plan:
        """Narrow lanes cannot cross 128 bits. So turn the source, and take some at each turn."""
        picks, parts = self.views[8], self.size // 16
        look_up = self.form("vpshufb {v}= {v}0 {v}1", Kind.SHUFFLE)
        join = self.isa.lanewise("vorps", self.size, Kind.LOGIC, True)
        turns = [
            (pick // 16 - i // 16) % parts if pick >= 0 else -1 for i, pick in enumerate(picks)
        ]
        total: Step | None = None
        for turn in sorted(set(turns) - {-1}):
            turned = _solve(
                self.isa, 128, [(i + turn) % parts for i in range(parts)], self.a, self.a
            )
            control = bytes(
                [p % 16 if t == turn else 0x80 for p, t in zip(picks, turns, strict=True)]
            )
            step = Step(look_up, turned, control=control)
            total = Step(join, total, step) if total else step
        assert total is not None
        return total
