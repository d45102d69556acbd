"""A source with the types of its arguments, and the program that it makes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fmatic.frontends.einsum.program import einsum_program
from fmatic.frontends.flags import Fastmath, with_flags
from fmatic.frontends.typenames import parse_type
from fmatic.ir.known import Handle, Known
from fmatic.ir.signature import ArrayType, Element, Program
from fmatic.runtime.arrays import type_of

if TYPE_CHECKING:
    from fmatic.api.kernel.decorator import Kernel


class Origin(NamedTuple):
    """What a program was translated from."""

    source: str | Kernel[..., Any]
    args: Sequence[object]
    fastmath: Fastmath


def program_of(
    source: str | Kernel[..., Any], args: Sequence[object], fastmath: Fastmath
) -> Program:
    if isinstance(source, str):
        return with_flags(einsum_program(source, *map(_operand_type, args)), fastmath)
    return with_flags(source.program(args), fastmath)


def _operand_type(operand: object) -> ArrayType | Element | Known:
    if isinstance(operand, Handle):
        return operand.known
    if isinstance(operand, (str, ArrayType)):
        return parse_type(operand) if isinstance(operand, str) else operand
    type = type_of(np.asarray(operand))
    return type if type.shape or isinstance(operand, np.ndarray) else type.element
