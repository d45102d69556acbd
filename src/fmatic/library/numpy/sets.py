"""Arrays as sets of numbers. A NaN is in none, as it equals nothing."""

from __future__ import annotations

from typing import Any

import numpy as np

from fmatic.library.numpy.order import place_in, sort, unique


def isin(element: Any, test_elements: Any, *, invert: Any = False) -> Any:
    values, members = np.asarray(element), sort(np.asarray(test_elements).flatten())
    result = np.full(values.shape, invert, np.bool_)
    for index in np.ndindex(values.shape):
        if len(members):
            at = min(place_in(members, values[index], False), len(members) - 1)
            result[index] = (members[at] == values[index]) != invert
    return result


def union1d(ar1: Any, ar2: Any) -> Any:
    return unique(np.concatenate((ar1, ar2), None))


def _together(ar1: Any, ar2: Any) -> Any:
    """The members of both in order, and whether each but the last is followed by its twin."""
    both = sort(np.concatenate((unique(ar1), unique(ar2))))
    return both, both[1:] == both[:-1]


def intersect1d(ar1: Any, ar2: Any) -> Any:
    both, is_twin = _together(ar1, ar2)
    return both[:-1][is_twin]


def setxor1d(ar1: Any, ar2: Any) -> Any:
    both, is_twin = _together(ar1, ar2)
    is_alone = np.ones(len(both), np.bool_)
    is_alone[1:] = ~is_twin
    is_alone[:-1] &= ~is_twin
    return both[is_alone]


def setdiff1d(ar1: Any, ar2: Any) -> Any:
    members = unique(ar1)
    return members[isin(members, ar2, invert=True)]
