"""Calls that are made again with copies: of what code cannot read, and of overlapping outputs."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from functools import partial, reduce
from operator import getitem
from typing import Any

import numpy as np

from fmatic.api.call.callee import Callee
from fmatic.api.call.request import Converter, Decision, NotNumbers, Operand
from fmatic.ir.trees import mapped
from fmatic.runtime.arrays import overlap
from fmatic.runtime.entry.sources import Held, Path, path_of, replaced


class Copying:
    """Calls `function` with what each converter makes of its operand. What the call writes to the
    copy of one of `restored` then goes to the caller's array."""

    def __init__(
        self,
        function: Callee,
        converters: Mapping[Operand, Converter],
        restored: Collection[Operand],
    ) -> None:
        self.function = function
        self.paths = paths_of(converters)
        self.changes = [
            (path[0], path[1:], convert, x in restored, x in restored and not x.is_out)
            for path, (x, convert) in zip(self.paths, converters.items(), strict=True)
        ]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._with_copies([*args], kwargs)

    def _with_copies(self, args: list[Any], kwargs: dict[str, Any]) -> Any:
        """The call entry comes here too, so this is kept short."""
        copies = []
        for first, rest, convert, is_restored, is_updated in self.changes:
            holder: Any = kwargs if type(first) is str else args
            original = reduce(getitem, rest, holder[first]) if rest else holder[first]
            copy = convert(original)
            holder[first] = replaced(holder[first], rest, copy) if rest else copy
            copies.append((original, copy, is_restored, is_updated))
        try:
            answer = self.function(*args, **kwargs)
        except BaseException:  # as in Python, what was written before an error stays written
            for original, copy, _, is_updated in copies:
                if is_updated:
                    original[...] = copy
            raise
        for original, copy, is_restored, _ in copies:
            if is_restored:
                original[...] = copy
            if answer is copy:
                answer = original
            elif isinstance(answer, (tuple, list)):
                answer = mapped(partial(_in_place_of, copy, original), answer)
        return answer

    def if_unwritten(self, /, *args: Any, **kwargs: Any) -> Any:
        """For any later call with lists there. It may write to one, or have arrays in it."""
        function = self.function
        if function.written_sources.isdisjoint(self.paths):
            try:
                answer = self._with_copies([*args], {**kwargs})
                if function.written_sources.isdisjoint(self.paths):
                    return answer
            except NotNumbers:
                pass
        return function.__call__(*args, **kwargs)


def paths_of(operands: Iterable[Operand]) -> list[Path]:
    """Of those that the call passes."""
    return [path_of(x.source) for x in operands if isinstance(x.source, (int, str, tuple))]


def _in_place_of(copy: object, original: object, item: object) -> object:
    return original if item is copy else item


def with_conversions(function: Callee, decision: Decision) -> Copying | None:
    """None where code can take each operand that the call passes as it is."""
    converted = {x: x.converter for x in decision.operands if x.converter}
    written = (x for x in decision.written if x in converted)
    restored = [x for x in written if not overlap(x.value, np.asarray(x.given))]
    for operand in restored:
        if not isinstance(operand.given, np.ndarray) or isinstance(operand.source, Held):
            kind = type(operand.given).__name__
            raise TypeError(f"the kernel writes to `{operand.name}`, a {kind}; pass an array")
    _require_writeable(restored)
    passed = {x: convert for x, convert in converted.items() if not isinstance(x.source, Held)}
    return Copying(function, passed, restored) if passed else None


def with_spare_outs(
    function: Callee, pairs: Iterable[tuple[Operand, Operand]], spare: Converter
) -> Copying | None:
    """As in NumPy, an `out` that overlaps another array is written only after all has been read.

    `spare` makes an array like a given one. None where no `out` is among these overlapping pairs.
    """
    outs = [operand for pair in pairs for operand in pair if operand.is_out]
    _require_writeable(outs)
    return Copying(function, dict.fromkeys(outs, spare), outs) if outs else None


def _require_writeable(operands: Iterable[Operand]) -> None:
    for operand in operands:
        if not operand.given.flags.writeable:
            raise ValueError(f"`{operand.name}` is read-only")
