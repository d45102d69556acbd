"""Element types to and from NumPy's dtypes."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from fmatic import late
from fmatic.ir.signature import Element

_BY_NAME = {element.numpy_name: element for element in Element}
_elements: dict[np.dtype[Any], Element] = {}


def element_of(dtype: np.dtype[Any]) -> Element | None:
    """None where compiled code cannot read the dtype as it lies, as when it is byte-swapped."""
    element = _elements.get(dtype)
    if element is None and dtype.isnative and dtype.name in _BY_NAME:
        element = _elements[dtype] = _BY_NAME[dtype.name]
    return element


@cache
def dtype_of(element: Element) -> np.dtype[Any]:
    if element is not Element.bf16:
        return np.dtype(element.numpy_name)
    try:
        ml_dtypes = late.module("ml_dtypes")
    except ImportError:
        raise ImportError("bf16 arrays need ml_dtypes: pip install ml_dtypes") from None
    dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return dtype
