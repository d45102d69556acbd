"""Builds what a kernel returns from its program's arguments and results."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from fmatic.frontends.python.results import Choice, Column, Listing, Output, Unless, View
from fmatic.frontends.python.values.kinds import Records, is_number, is_sequence, regrouped
from fmatic.runtime.arrays import Array, dtype_of, view_of
from fmatic.runtime.entry.parts import Assembly, Packed, Part, Picked, Window
from fmatic.runtime.entry.sources import Held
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
    if whole := _part(result):
        finish = assembly = Assembly(finish)
        assembly.whole = whole
    return tuple(places) or None, finish


def _part(result: object) -> Part | None:
    """None where only Python can build it."""
    if isinstance(result, Output):
        return Picked(result.index)
    if isinstance(result, View):
        base, *others = result.bases.values()
        if others or result.is_real or result.is_read_only:
            return None
        numbers = result.start, *result.shape, *result.strides
        picked = (Picked(x.index) if isinstance(x, Output) else x for x in numbers)
        return Window(Picked(base.index), tuple(picked), result.may_be_base)
    if isinstance(result, tuple):
        items = [part for item in result if (part := _part(item))]
        return Packed(type(result), tuple(items)) if len(items) == len(result) else None
    return Held(result) if result is None or is_number(result) else None


def _builder(result: object, places: dict[int, int]) -> Finish:
    """`places` has where each value that is used so far stands among those picked."""
    if isinstance(result, Output):
        return itemgetter(_place(result, places))
    if isinstance(result, View):
        return _viewer(result, places)
    if isinstance(result, Choice):
        return _chooser(result, places)
    if isinstance(result, Unless):
        flag, value = _place(result.flag, places), _builder(result.value, places)
        return lambda values: value(values) if values[flag] else None
    if isinstance(result, Listing):
        maker, listed = result.kind, _lister(result.items, places)
        return listed if maker is list else lambda values: maker(listed(values))
    if isinstance(result, Records):
        dtype, as_bytes = result.dtype, _builder(result.bytes, places)
        return lambda values: np.asarray(as_bytes(values)).view(dtype)[..., 0][()]
    if not is_sequence(result):
        return lambda values: result
    kind, items = type(result), [_builder(item, places) for item in result]
    return lambda values: regrouped(kind, [item(values) for item in items])


def _chooser(choice: Choice, places: dict[int, int]) -> Finish:
    flags, (*numbers, last) = (
        [_place(x, places) for x in outputs] for outputs in (choice.flags, choice.numbers)
    )
    options = list(zip(flags, numbers, strict=True))

    def choose(values: Any) -> object:
        for flag, number in options:
            if values[flag]:
                return values[number]
        return values[last]

    return choose


def _lister(items: object, places: dict[int, int]) -> Callable[[Any], list[Any]]:
    if is_sequence(items):
        fields, make = [_lister(x, places) for x in items], getattr(items, "_make", None)

        def make_rows(values: Any) -> list[Any]:
            rows = zip(*[field(values) for field in fields], strict=True)
            return list(map(make, rows) if make else rows)

        return make_rows
    if not isinstance(items, Column):
        return lambda values: []
    flags = [_place(flag, places) for flag in items.flags]
    ways = [np.ndarray.tolist if weak else list for weak in items.weak]
    *others, (last, convert) = zip([_place(x, places) for x in items.numbers], ways, strict=True)

    def make_list(values: Any) -> list[Any]:
        numbers: list[Any] = convert(values[last])
        for flag, (place, way) in zip(flags, others, strict=True):
            (chosen,) = values[flag].nonzero()
            for position, number in zip(chosen.tolist(), way(values[place][chosen]), strict=True):
                numbers[position] = number
        return numbers

    return make_list


def _numbers(numbers: Sequence[int | Output], places: dict[int, int]) -> Finish:
    fixed = tuple(x for x in numbers if isinstance(x, int))
    if len(fixed) == len(numbers):
        return lambda values: fixed
    rest = iter(range(-len(fixed), 0))
    picks = [next(rest) if isinstance(x, int) else _place(x, places) for x in numbers]
    pick = itemgetter(*picks)
    return lambda values: pick(values + fixed)


def _place(output: Output, places: dict[int, int]) -> int:
    return places.setdefault(output.index, len(places))


def _viewer(view: View, places: dict[int, int]) -> Finish:
    bases = {serial: _place(base, places) for serial, base in view.bases.items()}
    numbers_in = _numbers([view.home, view.start, *view.shape, *view.strides], places)
    is_real, end, whole_of = view.is_real, 2 + len(view.shape), view.whole_of
    may_be_base, is_read_only, field = view.may_be_base, view.is_read_only, view.field

    def make(values: Any) -> object:
        numbers: Any = numbers_in(values)
        base = values[bases[numbers[0]]]
        if numbers[0] == whole_of:
            return base
        start, shape, strides = numbers[1], numbers[2:end], numbers[end:]
        dtype = dtype_of(field) if field else base.dtype
        if is_real and dtype.kind == "c":
            dtype = base.real.dtype
        elif may_be_base and not start and _is_all_of(base, shape, strides):
            return base
        made = view_of(base, start, shape, strides, dtype)
        if is_read_only:
            made.flags.writeable = False
        return made

    return make


def _is_all_of(base: Array, shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    return base.shape == shape and (
        base.strides == strides
        or all(n < 2 or a == b for n, a, b in zip(shape, base.strides, strides, strict=True))
    )
