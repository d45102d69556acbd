"""What a decorated function carries. Importing this does not load the translator."""

from __future__ import annotations

import dis
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import pairwise
from types import FunctionType
from typing import Any, NamedTuple

from fmatic.frontends.python.refusals import BadType, BadValue
from fmatic.ir.core import Flags
from fmatic.ir.signature import Element

Axes = tuple[str | int, ...]

_SIZE = r"(?:[A-Za-z_]\w*|\d{1,18})"
_GROUPS = rf"\((?:{_SIZE}(?:,{_SIZE})*)?\)(?:,\((?:{_SIZE}(?:,{_SIZE})*)?\))*"


class Core(NamedTuple):
    """The axes of one item of each input and output."""

    inputs: tuple[Axes, ...]
    outputs: tuple[Axes, ...]
    written: tuple[str, ...] = ()  # the outputs' parameters, if the function returns nothing
    # From the inputs of one item, where the function declares them.
    output_types: Callable[[Sequence[object]], list[Element]] | None = None
    arrays: Collection[int] = ()  # the inputs that it takes as arrays, even of one number

    def with_out(
        self, args: Sequence[Any], named: Mapping[str, Any]
    ) -> tuple[tuple[Any, ...], Mapping[str, Any]]:
        """The same call, with any outputs that follow the inputs passed as `out`."""
        inputs, outs = tuple(args[: len(self.inputs)]), tuple(args[len(self.inputs) :])
        if not (self.written and outs):
            return tuple(args), named
        if "out" in named or len(outs) != len(self.outputs):
            raise BadType(f"after the inputs come {len(self.outputs)} outputs, or else `out=`")
        return inputs, {**named, "out": outs}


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
        self.core = None if signature is None else _core_of(function, parse_signature(signature))
        self.flags = flags


def _core_of(function: FunctionType, core: Core) -> Core:
    code, count = function.__code__, len(core.inputs)
    names = code.co_varnames[count : code.co_argcount][: len(core.outputs)]
    if names and len(names) == len(core.outputs) and _returns_nothing(function):
        return core._replace(written=names)
    return core


def _returns_nothing(function: FunctionType) -> bool:
    for before, step in pairwise(dis.get_instructions(function)):
        if step.opname == "RETURN_CONST" and step.argval is not None:
            return False
        is_none = before.opname == "LOAD_CONST" and before.argval is None
        if step.opname == "RETURN_VALUE" and (step.is_jump_target or not is_none):
            return False
    return True
