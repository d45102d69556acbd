"""Compile errors that are also the exception that NumPy would raise for the same arguments.

They are raised with no location; the translation adds the line that it had reached.
"""

from __future__ import annotations

import numpy as np

from fmatic.ir.core import Value
from fmatic.ir.errors import CompileError
from fmatic.ir.signature import Element


class BadValue(CompileError, ValueError):
    """Sizes that do not match, and the like."""


class BadAxis(BadValue, np.exceptions.AxisError):
    """An axis that the array does not have."""


class BadType(CompileError, TypeError):
    """An operation that its operands' types do not have."""


class BadIndex(CompileError, IndexError):
    """A subscript that no array or tuple of this shape takes."""


class NeedsValues(CompileError):
    """It would help if these integer arguments were constants, or these loops unrolled."""

    names: frozenset[str] = frozenset()
    loops: frozenset[Value] = frozenset()  # their indices
    is_hopeless = False  # since the value is also made from others
    place: object = None  # whose work could be left to run time instead


class TooDeep(CompileError):
    """Calls, branches and loops are nested beyond a limit."""


class NeverReturns(Exception):
    """An expression has called a function that always raises."""


def no_complex_derivatives() -> CompileError:
    return BadType(
        "there are no derivatives of complex numbers",
        advice="Write the real and imaginary parts as separate real values.",
    )


class Widens(CompileError):
    """An array leaves a loop's round with another type, so that round has to stand on its own."""


class Outgrown(CompileError):
    """An output whose dtype is still open is given a number of a higher kind."""

    serial: int  # of its storage
    element: Element
