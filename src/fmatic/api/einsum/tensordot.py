"""The functions besides `einsum` that opt_einsum asks of a back end."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from fmatic.api.einsum.decision import PLAIN
from fmatic.api.einsum.dropins import einsum
from fmatic.api.foreign.libraries import library_of
from fmatic.frontends.einsum.subscripts import LETTERS
from fmatic.ir.known import Handle
from fmatic.runtime.arrays import blank, has_device_array, is_narrow


def tensordot(a: Any, b: Any, axes: int | Sequence[int | Sequence[int]] = 2) -> Any:
    """`numpy.tensordot`. What `einsum` would not compile, or must refuse, is left to NumPy."""
    is_numpys = not (library_of((a, b), {}) or has_device_array((a, b)))
    if is_numpys and not (_is_inexact(a) and _is_inexact(b)) and not _has_constant(a, b):
        return np.tensordot(a, b, axes)  # type: ignore[arg-type]
    shapes = np.shape(a), np.shape(b)
    pairs: Any = axes
    try:
        if not np.iterable(pairs):
            pairs = range(-pairs, 0), range(pairs)
        ours, theirs = (normalize_axis_tuple(x, len(s)) for x, s in zip(pairs, shapes, strict=True))
        if [shapes[0][axis] for axis in ours] != [shapes[1][axis] for axis in theirs]:
            raise ValueError("shape-mismatch for sum")
    except (ValueError, TypeError):
        np.tensordot(blank(shapes[0], float), blank(shapes[1], float), axes)  # type: ignore[arg-type]
        raise
    left = list(range(len(shapes[0])))
    fresh = count(len(left))
    right = [ours[theirs.index(n)] if n in theirs else next(fresh) for n in range(len(shapes[1]))]
    if is_numpys and next(fresh) > len(LETTERS):
        return np.tensordot(a, b, axes)  # type: ignore[arg-type]
    result = einsum(a, left, b, right, [x for x in left + right if x not in ours], order="C")
    return np.asarray(result) if isinstance(result, np.generic) else result


def _is_inexact(array: Any) -> bool:
    return type(array) in PLAIN and (array.dtype.kind in "fc" or is_narrow(array.dtype))


def _has_constant(*operands: object) -> bool:
    return any(isinstance(operand, Handle) for operand in operands)


def transpose(a: Any, axes: Sequence[int]) -> Any:
    """A view, for any array that `einsum` takes."""
    return einsum(a, list(range(len(axes))), list(axes))
