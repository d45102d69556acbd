"""Types as users write them: `f32`, or `f64[n,4,4]` for an array in C order."""

from __future__ import annotations

import re

from fmatic.ir.signature import ArrayType, Element, Size

MAX_RANK = 64  # NumPy's
MAX_BYTES = 2**63 - 1


def parse_type(text: str) -> ArrayType | Element:
    match = re.fullmatch(r"\s*(\w+)\s*(?:\[([^\[\]]*)\]\s*)?", text)
    if match is None:
        raise ValueError(f"{text!r} is not a type; write one such as 'f32' or 'f64[n,4,4]'")
    name, axes = match.groups()
    if name not in Element.__members__:
        known = " ".join(Element.__members__)
        raise ValueError(f"{text!r} has an unknown element type; the types are {known}")
    if axes is None:
        return Element[name]
    shape = tuple(_extent(axis.strip(), text) for axis in axes.split(",")) if axes.strip() else ()
    if len(shape) > MAX_RANK:
        raise ValueError(f"a type has {len(shape)} axes, and the limit is {MAX_RANK}")
    size = Element[name].size
    for extent in shape:
        size *= max(extent, 1) if isinstance(extent, int) else 1
    if size > MAX_BYTES:
        raise ValueError(f"{text!r} is larger than any array can be")
    return ArrayType(Element[name], shape)


def _extent(word: str, text: str) -> Size:
    if word.isascii() and word.isdigit():
        return int(word)
    if word.isascii() and word.isidentifier():
        return word
    raise ValueError(f"{text!r} has the extent {word!r}, which is no whole number and no name")
