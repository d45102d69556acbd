"""Serves the calls of a kernel that the machine-code entry has not seen before."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from fmatic.api.kernel.arguments import Binding
from fmatic.frontends.python.program import Output, Request, Translation, translate
from fmatic.frontends.python.refusals import NeedsValues
from fmatic.frontends.python.syntax.outside import MISSING, Assumption, Entry, Field
from fmatic.frontends.typenames import parse_type
from fmatic.ir.signature import Element, evaluate
from fmatic.pipeline.options import default_options
from fmatic.runtime.arrays import Array, blank, dtype_of, overlap, self_overlapping, type_of
from fmatic.runtime.entry.sources import Held, mapped
from fmatic.runtime.entry.watches import ABSENT, Attribute, Holds, Item
from fmatic.runtime.jit.specialisation import Returns, Specialisation

if TYPE_CHECKING:
    from fmatic.api.kernel.decorator import Kernel
    from fmatic.runtime.jit.layout import Layout

T = TypeVar("T")


class _Variant:
    """One translation of a kernel, with its code."""

    def __init__(self, request: Request, tune: bool) -> None:
        translation = translate(request)
        self.held, self.extents = translation.held, translation.extents
        self.arguments = translation.program.signature.arguments
        self.watches = list(map(watch, translation.assumptions))
        returns, finish = answer_of(translation.result)
        options = replace(default_options(), tune=True) if tune else None
        self.code = Specialisation(
            translation.program, returns, finish, translation.errors, options=options
        )

    def is_current(self) -> bool:
        hidden = self.arguments[len(self.arguments) - len(self.held) :]
        types = zip(self.held, hidden, strict=True)
        return all(self.watches) and all(type_of(array) == a.type for array, a in types)


def call(kernel: Kernel[..., Any], args: Sequence[object], kwargs: Mapping[str, Any]) -> Any:
    kernel.follow([*args, *kwargs.values()])
    binding, layout, variant = with_sizes(kernel, partial(_prepared, kernel, args, kwargs))
    values = [*(passed.value for passed in binding.passed), *variant.held]
    written = [n for n, argument in enumerate(variant.arguments) if argument.written]
    kernel.note_writes(x.source for n, x in enumerate(binding.passed) if n in written)
    if any(self_overlapping(values[n]) for n in written):
        return kernel.reference(*args, **kwargs)
    clashing = [n for n in written if any(_others_overlapping(values, n))]
    if any(passed in binding.outs for n, passed in enumerate(binding.passed) if n in clashing):
        return _through_temporaries(kernel, args, kwargs, binding)
    if clashing:
        variant = _variant(binding, layout, overlapping=True)
    if not binding.is_repeatable:
        return _run_converted(binding, variant, values, written)
    sources = [*binding.sources, *map(Held, variant.held)]
    watches = [*variant.watches, *binding.watches]
    return kernel.run(variant.code, args, kwargs, sources, layout, watches)


def with_sizes(kernel: Kernel[..., Any], attempt: Callable[[], T]) -> T:
    """Tries again with each integer argument that turns out to set a size compiled in."""
    while True:
        known = kernel.sizing
        try:
            return attempt()
        except NeedsValues as error:
            if error.names <= known:
                raise
            kernel.sizing |= error.names


def _prepared(
    kernel: Kernel[..., Any], args: Sequence[object], kwargs: Mapping[str, Any]
) -> tuple[Binding, Layout, _Variant]:
    binding = Binding(kernel, args, kwargs, kernel.sizing)
    arrays, batches, family = [x.value for x in binding.arrays], binding.batch_axes, binding.key

    def prepared(fixed: Collection[int]) -> tuple[Layout, _Variant]:
        layout = kernel.describe(arrays, batches, family, fixed)
        binding.settle(layout.types)
        return layout, _variant(binding, layout, overlapping=False)

    layout, variant = prepared(())
    # Only a translation shows which constants the kernel uses. Their extents are compiled in.
    if variant.extents:
        layout, variant = prepared(variant.extents)
    return binding, layout, variant


def _variant(binding: Binding, layout: Layout, overlapping: bool) -> _Variant:
    kernel, key = binding.kernel, (binding.key, layout.key, overlapping)

    def make() -> _Variant:
        return _Variant(binding.request(layout, overlapping), kernel.tune)

    variant = kernel.specialise(key, make)
    if not variant.is_current():
        kernel.forget()
        variant = kernel.specialise(key, make)
    return variant


def _others_overlapping(values: Sequence[Any], index: int) -> Iterator[bool]:
    for other, value in enumerate(values):
        yield other != index and isinstance(value, np.ndarray) and overlap(values[index], value)


def _through_temporaries(
    kernel: Kernel[..., Any], args: Sequence[object], kwargs: Mapping[str, Any], binding: Binding
) -> Any:
    """As in NumPy, an `out` that overlaps an input is written only after all has been read."""
    outs: list[Array | None] = [out.value if out else None for out in binding.outs]
    if any(out is not None and not out.flags.writeable for out in outs):
        raise ValueError("`out` is read-only")
    spare = tuple(None if out is None else np.empty_like(out) for out in outs)
    answer = kernel(*args, **{**kwargs, "out": spare})
    results = [*answer] if len(outs) > 1 else [answer]
    for number, out in enumerate(binding.outs):
        if out and isinstance(out.given, np.ndarray):
            np.copyto(out.given, results[number])
            results[number] = out.given
    return tuple(results) if len(outs) > 1 else results[0]


def _run_converted(
    binding: Binding, variant: _Variant, values: Sequence[object], written: Sequence[int]
) -> Any:
    """What is written to a converted copy goes back to the caller's array."""
    changed = [x for n, x in enumerate(binding.passed) if n in written and x.value is not x.given]
    copied = [x for x in changed if not overlap(x.value, np.asarray(x.given))]
    for passed in copied:
        if not isinstance(passed.given, np.ndarray):
            kind = type(passed.given).__name__
            raise TypeError(f"the kernel writes to `{passed.name}`, a {kind}; pass an array")
        if not passed.given.flags.writeable:
            raise ValueError(f"`{passed.name}` is read-only")
    try:
        answer = variant.code(*values)
    finally:
        for passed in copied:
            np.copyto(np.asarray(passed.given), passed.value)
    originals = {id(passed.value): passed.given for passed in changed}
    if type(answer) is tuple:
        return tuple(originals.get(id(item), item) for item in answer)
    return originals.get(id(answer), answer)


def watch(assumption: Assumption) -> Holds:
    if isinstance(assumption, Entry):
        mapping, key, value = assumption
        return Item(mapping, key, ABSENT if value is MISSING else value)
    return Attribute(*assumption) if isinstance(assumption, Field) else Holds(assumption)


def answer_of(result: object) -> tuple[Returns, Callable[[Any], object] | None]:
    """Which of a program's values make up `result`, and what builds it from them if need be."""
    if result is None or isinstance(result, Output):
        return result.index if result else None, None
    indices: list[int] = []

    def rebuilt(take: Callable[[int], object]) -> object:
        return mapped(lambda x: take(x.index) if isinstance(x, Output) else x, result)

    rebuilt(indices.append)
    if type(result) is tuple and indices and all(isinstance(item, Output) for item in result):
        return tuple(indices), None
    return tuple(indices) or None, lambda items: rebuilt(lambda n: items[indices.index(n)])


def for_types(kernel: Kernel[..., Any], args: Sequence[object]) -> tuple[Translation, Binding]:
    return _for_examples(kernel, [parse_type(x) if isinstance(x, str) else x for x in args], {})


def outline(kernel: Kernel[..., Any], args: Sequence[object], kwargs: Mapping[str, Any]) -> Any:
    """The answer with zeros for its elements, for a library that runs the call later."""
    translation, _ = _for_examples(kernel, args, kwargs)
    signature = translation.program.signature
    for argument in signature.arguments:
        if argument.written:
            raise TypeError(
                f"{kernel!r} writes to `{argument.name}`, which a traced or lazy call cannot do; "
                "return the result instead"
            )

    def zeros(item: object) -> object:
        if not isinstance(item, Output):
            return None if item is None else np.asarray(item)
        kind = (*signature.arguments, *signature.results)[item.index].type
        if isinstance(kind, Element):
            return np.zeros((), dtype_of(kind))
        shape = [evaluate(extent, {}) for extent in kind.shape]
        return blank(shape, dtype_of(kind.element))

    return mapped(zeros, translation.result)


def _for_examples(
    kernel: Kernel[..., Any], args: Sequence[object], kwargs: Mapping[str, Any]
) -> tuple[Translation, Binding]:
    def attempt() -> tuple[Translation, Binding]:
        binding = Binding(kernel, args, kwargs, kernel.sizing)
        binding.settle(type_of(passed.value) for passed in binding.arrays)
        return translate(binding.request()), binding

    return with_sizes(kernel, attempt)
