"""What a called function knows of an argument, or its caller of the result. The rest is passed.

A form says nothing of one translation's values, so it can be a lesson for the next.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import field, replace

from fmatic.frontends.python.containers import items
from fmatic.frontends.python.containers.growing import Contents, Growing
from fmatic.frontends.python.containers.lessons import ItemType, Kinds, Place
from fmatic.frontends.python.refusals import BadType
from fmatic.frontends.python.syntax.merges import Transient
from fmatic.frontends.python.values import layouts
from fmatic.frontends.python.values.emitter import Emitter
from fmatic.frontends.python.values.kinds import (
    Array,
    MaybeNone,
    Method,
    Scalar,
    describe,
    is_constant,
    is_number,
    is_sequence,
    regrouped,
)
from fmatic.frontends.python.values.scalars import as_scalar
from fmatic.ir.core import Value, i64, known_int
from fmatic.ir.records import record
from fmatic.ir.signature import Element
from fmatic.ir.types import BOOL, I64, PTR, Type


@record
class Fixed:
    key: Hashable
    value: object = field(compare=False)


@record
class Number:
    kinds: Kinds
    known: Fixed | None


@record
class Group:
    kind: type
    forms: tuple[Form, ...]
    places: frozenset[Place]  # that may have made it, if it is a list


@record
class Elements:
    element: Element
    sizes: tuple[int | None, ...]  # the extents and then the strides, where they are known


@record
class Contained:
    kind: type
    type: ItemType | None
    contents: Contents = field(compare=False)


@record
class OrNone:
    form: Form


Form = Fixed | Number | Group | Elements | Contained | OrNone


def form_of(e: Emitter, value: object) -> Form:
    if isinstance(value, Scalar) or (is_number(value) and not isinstance(value, bool)):
        kinds = items.type_of(value)
        assert isinstance(kinds, frozenset)
        return Number(kinds, None if isinstance(value, Scalar) else Fixed(repr(value), value))
    if is_sequence(value):
        e.lessons.freeze(value)
        return Group(type(value), tuple(form_of(e, x) for x in value), e.lessons.origin(value))
    if isinstance(value, Array):
        sizes = (*value.shape, *layouts.strides_of(e, value))
        return Elements(value.element, tuple(map(known_int, sizes)))
    if isinstance(value, Growing):
        return Contained(value.kind, value.contents.settled(), value.contents)
    if isinstance(value, MaybeNone):
        return OrNone(form_of(e, value.value))
    if (body := getattr(value, "body", None)) and isinstance(value, Transient):
        return Fixed(body.node, value)
    if not is_constant(value) or isinstance(value, (Transient, Method)):
        raise BadType(f"a recursive function cannot take or return {describe(value)}")
    return Fixed(value if isinstance(value, Hashable) else id(value), value)


def widened(a: Form, b: Form | None) -> Form:
    """With only the numbers and sizes that both know alike. They have the same outline."""
    if isinstance(a, Number):
        return a if a == b else replace(a, known=None)
    if isinstance(a, Elements):
        others = b.sizes if isinstance(b, Elements) else [None] * len(a.sizes)
        return replace(
            a, sizes=tuple(x if x == y else None for x, y in zip(a.sizes, others, strict=True))
        )
    if isinstance(a, Group):
        forms = b.forms if isinstance(b, Group) else [None] * len(a.forms)
        return replace(a, forms=tuple(map(widened, a.forms, forms)))
    return (
        OrNone(widened(a.form, b.form if isinstance(b, OrNone) else None))
        if isinstance(a, OrNone)
        else a
    )


def outline(form: Form) -> Form:
    return widened(form, None)


def repeats(e: Emitter, earlier: object, later: object, exactly: bool) -> bool:
    """Whether a function is given what it was given before, or else the same types."""
    with suppress(BadType):
        a, b = form_of(e, earlier), form_of(e, later)
        return a == b if exactly else outline(a) == outline(b)
    return False


def without_strides(form: Form) -> Form:
    """For a result, whose arrays are dense."""
    if isinstance(form, Elements):
        rank = len(form.sizes) // 2
        return replace(form, sizes=form.sizes[:rank] + (0,) * rank)
    if isinstance(form, Group):
        return replace(form, forms=tuple(map(without_strides, form.forms)))
    return OrNone(without_strides(form.form)) if isinstance(form, OrNone) else form


def types_of(form: Form) -> list[Type]:
    if isinstance(form, Number):
        return [] if form.known else items.layout_of(form.kinds).types
    if isinstance(form, Group):
        return [type for inner in form.forms for type in types_of(inner)]
    if isinstance(form, Elements):
        return [PTR, *[I64] * form.sizes.count(None)]
    if isinstance(form, OrNone):
        return [BOOL, *types_of(form.form)]
    return [PTR] * isinstance(form, Contained)


def packed(
    e: Emitter, form: Form, value: object, memory: Callable[[object], Sequence[Value]]
) -> list[Value]:
    """`memory` gives an array's address, extents and strides, or a container's header."""
    if isinstance(form, Number) and not form.known:
        return items.layout_of(form.kinds).pack(e, as_scalar(value))
    if isinstance(form, Group) and is_sequence(value):
        pairs = zip(form.forms, value, strict=True)
        return [word for inner, item in pairs for word in packed(e, inner, item, memory)]
    if isinstance(form, OrNone) and isinstance(value, MaybeNone):
        return [value.is_given, *packed(e, form.form, value.value, memory)]
    if isinstance(form, Elements):
        sizes = zip(memory(value), (None, *form.sizes), strict=True)
        return [size for size, known in sizes if known is None]
    return list(memory(value)) if isinstance(form, Contained) else []


def unpacked(
    e: Emitter,
    form: Form,
    words: Iterator[Value],
    memory: Callable[[Elements | Contained, Sequence[Value]], object],
) -> object:
    """`memory` makes an array or a container from what `packed` was given for it."""
    if isinstance(form, Number):
        return form.known.value if form.known else items.layout_of(form.kinds).unpack(words)
    if isinstance(form, Group):
        group = regrouped(form.kind, [unpacked(e, x, words, memory) for x in form.forms])
        e.lessons.note_origin(group, form.places)
        return group
    if isinstance(form, OrNone):
        is_given = next(words)
        return MaybeNone(unpacked(e, form.form, words, memory), is_given)
    if isinstance(form, Fixed):
        return form.value
    sizes = (None, *form.sizes) if isinstance(form, Elements) else (None,)
    return memory(form, [next(words) if size is None else i64(size) for size in sizes])


def in_memory(value: object) -> list[Array | Growing]:
    """The arrays and containers in it, in the order in which they are packed."""
    if isinstance(value, MaybeNone):
        return in_memory(value.value)
    if is_sequence(value):
        return [found for item in value for found in in_memory(item)]
    return [value] if isinstance(value, (Array, Growing)) else []
