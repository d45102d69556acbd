"""Which small sizes are compiled in, and which become run-time values because they keep changing.

That depends on earlier calls, and no bit of a result may. So it is done only to a program that
rounds alike either way.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING

from fmatic.api.call.request import Run
from fmatic.late import Late
from fmatic.runtime.arrays import Array
from fmatic.runtime.jit.layout import Layout, Varying

if TYPE_CHECKING:
    from fmatic.analysis import rounding
    from fmatic.runtime.jit import heat
else:
    rounding, heat = Late("fmatic.analysis.rounding"), Late("fmatic.runtime.jit.heat")

_MOST_SPECIAL = 2  # layouts of one family that are compiled for, before they are known to be hot

Axis = tuple[int, int]  # the number of an array, and of its axis
General = Callable[[Varying], tuple[Run, Layout] | None]


class History:
    """Of the calls of one family: those that differ only in their sizes and strides."""

    def __init__(self) -> None:
        self._special: set[Hashable] = set()
        self._first: dict[Hashable, int] = {}
        self._extents: dict[Hashable, int] = {}  # a number for those that have always been equal
        self._changed: set[Hashable] = set()
        self._strides: set[Axis] = set()  # that have changed

    def general_run(
        self,
        arrays: Sequence[Array],
        extents: Mapping[Axis, tuple[Hashable, int]],
        usual: Layout,
        spans: Sequence[range],
        general: General,
    ) -> Run | None:
        """Notes a call, and gives its run with run-time sizes, unless it should have the usual.

        `extents` has the axes that may vary, each with a key for its extent, and that extent.
        `general` is tried for each of the `spans` in turn.
        """
        self._note(arrays, dict(extents.values()))
        if len(self._special) < _MOST_SPECIAL:
            self._special.add(usual.key)
        if usual.key in self._special:
            return None
        axes = {at: self._extents[key] for at, (key, _) in extents.items() if key in self._changed}
        for span in spans:
            run, layout = general(Varying(axes, span, self._strides)) or (None, usual)
            if run is None or not any(layout.varied):
                continue
            routine = run.routine
            if routine.heat is None and not rounding.rounds_by_extents(routine.program):
                routine.heat = heat.Heat(routine.program, *layout.varied)
            if routine.heat and not routine.heat.is_hot(layout.sizes):
                return run
            if routine.heat:
                self._special.add(usual.key)
                break
        return None

    def _note(self, arrays: Sequence[Array], extents: Mapping[Hashable, int]) -> None:
        groups: dict[Hashable, int] = {}
        for key, extent in extents.items():
            self._extents[key] = groups.setdefault((self._extents.get(key), extent), len(groups))
            if self._first.setdefault(("extent", key), extent) != extent:
                self._changed.add(key)
        for number, array in enumerate(arrays):
            for axis, stride in enumerate(array.strides):
                if self._first.setdefault(("stride", number, axis), stride) != stride:
                    self._strides.add((number, axis))
