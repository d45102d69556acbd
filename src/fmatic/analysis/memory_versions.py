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


def next_writes(aliasing: Aliasing, run: Sequence[Op], *, disjoint: bool = False) -> dict[Op, Op]:
    """For each read in `run` that has one, the first later operation that it may not pass.

    That holds as long as the operations that write, call or nest keep their order.
    """
    history, found = History(aliasing, disjoint=disjoint), {}
    writes: list[Op] = []  # by their time in the history, from 1
    for position in reversed(range(len(run))):
        op = run[position]
        if op.code.effect is not Effect.READ or op.attr.volatile:
            if op.code.effect is Effect.READ and position + 1 < len(run):
                found[op] = run[position + 1]
            history.record(op)
            writes += [op] * (history.now - len(writes))
        elif writes and (version := history.version(aliasing.place(op))):
            found[op] = writes[version - 1]
    return found
