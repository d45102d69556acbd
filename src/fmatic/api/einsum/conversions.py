"""Copies between 16-bit floats and float32, which NumPy converts several times more slowly."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from fmatic.api.compiled import Compiled
from fmatic.ir.parser import parse_program
from fmatic.ir.signature import Element
from fmatic.machine.target import Target
from fmatic.runtime.arrays import Array, element_of
from fmatic.runtime.platform.host import host_target

_COMPILED = [{half, Element.f32} for half in (Element.f16, Element.bf16)]
_FEWEST = 4096  # elements, to pay for the call
_COPY = """
signature @convert(x: {old.name}[n], y: {new.name}[n] written)

function @convert(%x: ptr noalias, %y: ptr noalias, %n: i64) {{
  for %n (%i: i64) {{
    %p: ptr = element %x, %i, {old.size}
    %q: ptr = element %y, %i, {new.size}
    %a: {old.name} = load %p
    %b: {new.name} = fconvert %a
    store %q, %b
  }}
}}"""


def converted(array: Array, dtype: np.dtype[Any]) -> Array:
    """As `np.asarray(array, dtype)`."""
    if array.dtype == dtype or array.size < _FEWEST:
        return np.asarray(array, dtype)
    return copy_into(np.empty_like(array, dtype, subok=False), array)


def copy_into(out: Array, array: Array) -> Array:
    """As `out[...] = array`, for two arrays of one shape that share no memory."""
    if out.size >= _FEWEST and (copy := _copier(array.dtype, out.dtype, host_target())):
        axes = sorted(range(out.ndim), key=out.strides.__getitem__, reverse=True)
        run = out.transpose(axes)
        if run.flags.carray:
            source = array.transpose(axes)
            copy((source if source.flags.aligned else source.copy()).ravel(), run.ravel())
            return out
    out[...] = array
    return out


@cache
def _copier(
    source: np.dtype[Any], result: np.dtype[Any], target: Target | None
) -> Callable[[Array, Array], object] | None:
    old, new = element_of(source), element_of(result)
    if target is None or old is None or new is None or {old, new} not in _COMPILED:
        return None
    return Compiled(parse_program(_COPY.format(old=old, new=new)), target)
