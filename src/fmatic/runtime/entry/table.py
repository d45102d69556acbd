"""A dispatcher's routes, laid out for the call entry.

A table is replaced whole and never edited, since a running call may still hold the old one.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fmatic.runtime.arrays import Array

if TYPE_CHECKING:
    from fmatic.runtime.entry.route import Route

_HINTS_A_ROUTE = 16  # so that two fingerprints seldom share a hint
_NO_ROUTE = np.array([-1], np.int64)  # no call has that count of arguments


class Table(NamedTuple):
    words: Array  # first, where the entry looks
    hints: Array
    routes: Sequence[Route]


def table_of(routes: Sequence[Route]) -> Table:
    """`routes` has the newest last, and the entry tries that first."""
    addresses = [route.address for route in reversed(routes)] or [_NO_ROUTE.ctypes.data]
    hints = np.full(_HINTS_A_ROUTE << len(routes).bit_length(), addresses[0], np.int64)
    header = [addresses[0], hints.ctypes.data, len(hints) - 1, len(routes)]
    return Table(np.array(header + addresses, np.int64), hints, routes)
