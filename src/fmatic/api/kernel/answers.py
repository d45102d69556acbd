"""Builds what a kernel returns from its program's arguments and results."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from fmatic.frontends.python.results import Choice, Output, View
from fmatic.frontends.python.values.kinds import is_sequence, regrouped
from fmatic.runtime.arrays import Array, dtype_of, view_of
from fmatic.runtime.jit.specialisation import Returns

Finish = Callable[[Any], object]  # of the values that `Returns` picks


def answer_of(result: object) -> tuple[Returns, Finish | None]:
    """Which of a program's values make up `result`, and what builds it from them if need be."""
    if result is None or isinstance(result, Output):
        return result.index if result else None, None
    if type(result) is tuple and result and all(isinstance(item, Output) for item in result):
        return tuple(item.index for item in result), None
    places: dict[int, int] = {}
    finish = _builder(result, places)
    return tuple(places) or None, finish


def _builder(result: object, places: dict[int, int]) -> Finish:
    """`places` has where each value that is used so far stands among those picked."""
    if isinstance(result, Output):
        return itemgetter(places.setdefault(result.index, len(places)))
    if isinstance(result, View):
        return _viewer(result, places)
    if isinstance(result, Choice):
        return _chooser(result, places)
    if not is_sequence(result):
        return lambda values: result
    kind, items = type(result), [_builder(item, places) for item in result]
    return lambda values: regrouped(kind, [item(values) for item in items])


def _chooser(choice: Choice, places: dict[int, int]) -> Finish:
    flags, (*numbers, last) = (
        [places.setdefault(x.index, len(places)) for x in outputs]
        for outputs in (choice.flags, choice.numbers)
    )
    options = list(zip(flags, numbers, strict=True))

    def choose(values: Any) -> object:
        for flag, number in options:
            if values[flag]:
                return values[number]
        return values[last]

    return choose


def _numbers(numbers: Sequence[int | Output], places: dict[int, int]) -> Callable[[Any], Any]:
    fixed = tuple(numbers)
    return _builder(fixed, places) if Output in map(type, fixed) else lambda values: fixed


def _viewer(view: View, places: dict[int, int]) -> Finish:
    bases = {serial: _builder(base, places) for serial, base in view.bases.items()}
    where = _numbers([view.home, view.start], places)
    shape_in, strides_in = _numbers(view.shape, places), _numbers(view.strides, places)
    dtype, may_be_base = dtype_of(view.element), view.may_be_base and not view.is_read_only

    def make(values: Any) -> object:
        (home, start), shape, strides = where(values), shape_in(values), strides_in(values)
        base = bases[home](values)
        assert isinstance(base, np.ndarray)
        if may_be_base and not start and _is_all_of(base, shape, strides) and base.dtype == dtype:
            return base
        made = view_of(base, start, shape, strides, dtype)
        if view.is_read_only:
            made.flags.writeable = False
        return made

    return make


def _is_all_of(base: Array, shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    return base.shape == shape and (
        base.strides == strides
        or all(n < 2 or a == b for n, a, b in zip(shape, base.strides, strides, strict=True))
    )
