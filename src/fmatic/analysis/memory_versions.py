"""The one answer to "which write does this access see here?".

A `History` is told of writes in program order, and numbers them from 1. An access's *version* is
the number of the last one that may overlap it. Recording and asking take constant time.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from fmatic.analysis.aliasing import Aliasing, Base, Origin, Place
from fmatic.analysis.nesting import is_disjoint
from fmatic.ir import ops
from fmatic.ir.core import Op
from fmatic.ir.ops import Effect

_LINE = 64
_WHOLE_LINE = (1 << _LINE) - 1


class _Latest:
    """The time of the last event, and of the last whose key was another."""

    __slots__ = ("key", "other", "time")

    def __init__(self) -> None:
        self.key: object = None
        self.time = self.other = 0

    def note(self, key: object, time: int) -> None:
        if key is not self.key:
            self.key, self.other = key, self.time
        self.time = time

    def apart_from(self, key: object) -> int:
        return self.other if key is self.key else self.time


class History:
    """The writes met so far. With `disjoint`, all of them lie inside one disjoint loop."""

    def __init__(self, aliasing: Aliasing, *, disjoint: bool = False) -> None:
        self.aliasing = aliasing
        self.now = 0
        self._disjoint_since = 0 if disjoint else None
        self._barrier = 0  # the last call or volatile access
        self._exposed = 0  # the last write to an exposed object that is not opaque
        self._opaque = _Latest()  # this and the next are keyed by origin
        self._shared = _Latest()
        self._bases: dict[Origin, _Latest] = {}
        # For each line of each base, when each set of its bytes was written, oldest first.
        self._lines: dict[tuple[Base, int], dict[int, int]] = {}

    def record(self, op: Op) -> None:
        """Takes note of whatever `op` may write, in its regions too."""
        effect = op.code.effect
        if effect is Effect.CALL or (effect in _ACCESSES and op.attr.volatile):
            self._touch_origins([None])
        elif effect is Effect.WRITE:
            self.touch(self.aliasing.place(op))
        elif op.regions:
            self._touch_origins(self.aliasing.written_in(op))

    @contextmanager
    def inside(self, nested: Op) -> Iterator[None]:
        """Surrounds the walk of an operation's regions. A loop sees its own earlier iterations."""
        outer = self._disjoint_since
        if is_disjoint(nested) and outer is None:
            self._disjoint_since = self.now
        if nested.code is ops.FOR or nested.code is ops.LOOP:
            self.record(nested)
        yield
        self._disjoint_since = outer

    def touch(self, place: Place) -> None:
        self.now = now = self.now + 1
        base = place.base
        if place.bytes is None:
            self._note(base.origin, None)
            return
        self._note(base.origin, base)
        line, bytes = place.start // _LINE, place.bytes << place.start % _LINE
        while bytes:
            times = self._lines.setdefault((base, line), {})
            times.pop(bytes & _WHOLE_LINE, None)
            times[bytes & _WHOLE_LINE] = now
            line, bytes = line + 1, bytes >> _LINE

    def _touch_origins(self, origins: Iterable[Origin | None]) -> None:
        for origin in origins:
            self.now += 1
            if origin is None:
                self._barrier = self.now
            else:
                self._note(origin, None)

    def _note(self, origin: Origin, base: Base | None) -> None:
        latest = self._bases.get(origin)
        if latest is None:
            latest = self._bases[origin] = _Latest()
        latest.note(base, self.now)
        if origin.opaque:
            self._opaque.note(origin, self.now)
        elif origin.exposed:
            self._exposed = self.now
            if origin.shared:
                self._shared.note(origin, self.now)

    def unchanged(self, read: Op, since: int) -> bool:
        """Whether `read` would give now what it gave when `now` was `since`."""
        return not read.attr.volatile and self.version(self.aliasing.place(read)) <= since

    def version(self, place: Place) -> int:
        base = place.base
        origin = base.origin
        version = self._through_other_pointers(origin) if origin.exposed else 0
        latest = self._bases.get(origin)
        if latest is None:
            return version
        if place.bytes is None:
            return max(version, latest.time)
        version = max(version, latest.apart_from(base))
        line, bytes = place.start // _LINE, place.bytes << place.start % _LINE
        while bytes:
            for written, time in reversed(self._lines.get((base, line), {}).items()):
                if written & bytes:
                    version = max(version, time)
                    break
            line, bytes = line + 1, bytes >> _LINE
        return version

    def _through_other_pointers(self, origin: Origin) -> int:
        version = max(self._barrier, self._opaque.apart_from(origin))
        if origin.opaque:
            return max(version, self._exposed)
        if not origin.shared:
            return version
        shared, since = self._shared.apart_from(origin), self._disjoint_since
        return max(version, shared if since is None else min(shared, since))


_ACCESSES = (Effect.READ, Effect.WRITE)


def windows(
    aliasing: Aliasing, run: Sequence[Op], *, disjoint: bool = False
) -> dict[Op, tuple[int, int]]:
    """For each read in `run`, the positions strictly between which it may be done, and redone.

    They are -1 and `len(run)` where nothing in `run` bounds it, and they hold as long as the
    operations that write, check, call or nest keep their order.
    """
    last = len(run) - 1
    after = _nearest_writes(History(aliasing, disjoint=disjoint), run, guarded=True)
    before = _nearest_writes(History(aliasing, disjoint=disjoint), run[::-1], guarded=False)
    return {read: (position, last - before[read]) for read, position in after.items()}


def _nearest_writes(history: History, run: Sequence[Op], *, guarded: bool) -> dict[Op, int]:
    """With `guarded`, whatever may leave the run stops a read as a write does."""
    nearest: dict[Op, int] = {}
    positions, guard = [-1], -1
    pure, place = Effect.PURE, history.aliasing.place
    for position, op in enumerate(run):
        effect = op.code.effect
        if effect is pure:
            continue
        if effect is Effect.READ:
            if not op.attr.volatile:
                nearest[op] = max(guard, positions[history.version(place(op))])
                continue
            nearest[op] = position - 1
        elif guarded and (op.code is ops.CHECK or effect is Effect.CALL or op.regions):
            guard = position
        history.record(op)
        positions += [position] * (history.now + 1 - len(positions))
    return nearest
