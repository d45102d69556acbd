"""Pads the rows of an array in shared memory, so that a column lies in different banks."""

from __future__ import annotations

from collections.abc import Iterable

from fmatic.analysis.dependence import Dependences, Footprint
from fmatic.analysis.linear import Address, Linear
from fmatic.ir.core import Value
from fmatic.plan.gpu.staging.banks import Pitch


def _rows(distance: Linear, row: int) -> Linear:
    """The number of the row, if `can_pad` holds."""
    terms = {term: int(c / row) for term, c in distance.terms.items() if abs(c) >= row}
    return Linear(distance.offset // row, terms)


def can_pad(
    footprints: Iterable[Footprint], start: Linear, row: int, analysis: Dependences
) -> bool:
    """Whether each access is known to have a row and a column, counted from `start`."""
    for footprint in footprints:
        distance = footprint.distance - start
        column = distance - _rows(distance, row).scaled(row)
        margins = column, Linear(row - footprint.size) - column
        if not all(analysis.ranges.nonnegative(margin, footprint.op) for margin in margins):
            return False
    return True


def moved(item: Address, start: Linear, pitch: Pitch, distance: Linear) -> Address:
    """Where the copy of an item that began at `start` has the byte that lay at `distance`."""
    distance -= start
    if pitch.row:
        distance += _rows(distance, pitch.row).scaled(pitch.padding)
    return Address(item.root, item.distance + distance)


def in_column(column: Value, row: int, size: int, distance: Linear) -> Address:
    """Where a lane's own column has the element that lay at `distance`.

    The lane's index has a coefficient of whole rows, perhaps backwards, and one element forwards.
    """
    terms = {term: c // row for term, c in distance.terms.items() if c // row}
    return Address(column, Linear(distance.offset // row, terms).scaled(size))
