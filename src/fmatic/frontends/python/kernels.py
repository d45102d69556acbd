"""What a decorated function carries. Importing this does not load the translator."""

from __future__ import annotations

import re
from types import FunctionType
from typing import NamedTuple

from fmatic.frontends.python.refusals import BadValue
from fmatic.ir.core import Flags

Axes = tuple[str | int, ...]

_SIZE = r"(?:[A-Za-z_]\w*|\d{1,18})"
_GROUPS = rf"\((?:{_SIZE}(?:,{_SIZE})*)?\)(?:,\((?:{_SIZE}(?:,{_SIZE})*)?\))*"


class Core(NamedTuple):
    """The axes of one item of each input and output."""

    inputs: tuple[Axes, ...]
    outputs: tuple[Axes, ...]


def parse_signature(text: str) -> Core:
    bare = "".join(text.split())
    if not re.fullmatch(f"{_GROUPS}->(?:{_GROUPS})?", bare, re.ASCII):
        raise ValueError(f"{text!r} is not a signature; write one such as '(n,m),(m)->(n)'")
    inputs, outputs = (
        tuple(
            tuple(int(size) if size.isdigit() else size for size in group.split(",") if size)
            for group in re.findall(r"\((.*?)\)", side)
        )
        for side in bare.split("->")
    )
    return Core(inputs, outputs)


def spelt(axes: Axes) -> str:
    return f"({','.join(map(str, axes))})"


def batch_rank(name: str, rank: int, axes: Axes) -> int:
    if rank < len(axes):
        raise BadValue(f"`{name}` has {rank} axes, and the signature gives it {spelt(axes)}")
    return rank - len(axes)


class KernelSource:
    """What the translation needs of a kernel."""

    def __init__(self, function: FunctionType, signature: str | None, flags: Flags) -> None:
        self.py_func = function
        self.signature = signature
        self.core = None if signature is None else parse_signature(signature)
        self.flags = flags
