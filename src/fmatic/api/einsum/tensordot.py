"""The functions besides `einsum` that opt_einsum asks of a back end."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from fmatic.api.einsum.dropins import einsum


def tensordot(a: Any, b: Any, axes: int | Sequence[int | Sequence[int]] = 2) -> Any:
    """`numpy.tensordot`, by way of `einsum`."""
    shapes = np.shape(a), np.shape(b)
    pairs: Any = axes
    if not np.iterable(pairs):
        pairs = range(-pairs, 0), range(pairs)
    ours, theirs = (normalize_axis_tuple(x, len(s)) for x, s in zip(pairs, shapes, strict=True))
    extents = [shapes[0][axis] for axis in ours], [shapes[1][axis] for axis in theirs]
    if extents[0] != extents[1]:
        raise ValueError(
            f"the summed axes need matching sizes, and have {extents[0]} and {extents[1]}"
        )
    shared = dict(zip(theirs, ours, strict=True))
    left = list(range(len(shapes[0])))
    right = [shared.get(axis, len(left) + axis) for axis in range(len(shapes[1]))]
    return einsum(a, left, b, right, [x for x in left + right if x not in ours], order="C")


def transpose(a: Any, axes: Sequence[int]) -> Any:
    """A view, for any array that `einsum` takes."""
    return einsum(a, list(range(len(axes))), list(axes))
