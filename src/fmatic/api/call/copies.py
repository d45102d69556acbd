"""Calls that are made again with copies: of what code cannot read, and of overlapping outputs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import numpy as np

from fmatic.api.call.request import Converter, Decision, Operand
from fmatic.runtime.arrays import overlap
from fmatic.runtime.entry.sources import Call, Held, mapped, path_of


class Copying:
    """Calls `function` with what each converter makes of its operand. What the call writes to the
    copy of one of `restored` then goes to the caller's array."""

    def __init__(
        self,
        function: Callable[..., Any],
        converters: Mapping[Operand, Converter],
        restored: Collection[Operand],
    ) -> None:
        self.function = function
        self.paths = [
            path_of(x.source) for x in converters if isinstance(x.source, (int, str, tuple))
        ]
        self.converters = [*converters.values()]
        self.outs = [n for n, x in enumerate(converters) if x in restored and x.is_out]
        self.updated = [n for n, x in enumerate(converters) if x in restored and not x.is_out]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        call = Call(args, kwargs)
        given = call.values(self.paths)
        copies = [convert(x) for convert, x in zip(self.converters, given, strict=True)]
        call = call.replaced(self.paths, copies)
        try:
            answer = self.function(*call.args, **call.kwargs)
        finally:  # as in Python, what was written before an error stays written
            for n in self.updated:
                given[n][...] = copies[n]
        for n in self.outs:
            given[n][...] = copies[n]
        originals = {id(copy): original for copy, original in zip(copies, given, strict=True)}
        return mapped(lambda item: originals.get(id(item), item), answer)


def with_conversions(function: Callable[..., Any], decision: Decision) -> Copying | None:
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
    function: Callable[..., Any], pairs: Iterable[tuple[Operand, Operand]], spare: Converter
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
