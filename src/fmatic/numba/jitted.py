"""What `jit` gives."""

from __future__ import annotations

from typing import Any

import numpy as np

from fmatic.api.kernel.decorator import Kernel
from fmatic.ir.plain import has_own_rules
from fmatic.ir.trees import mapped
from fmatic.runtime.entry.sources import Alike


class Jitted(Kernel[..., Any]):
    """Like Numba, it takes the elements of any subclass of NumPy's array that has no mask."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if _has_subclass((*args, *kwargs.values())):
            return self.forward(self._plainly, args, kwargs, Alike(any_shape=True, by_value=False))
        return super().__call__(*args, **kwargs)

    def _plainly(self, /, *args: Any, **kwargs: Any) -> Any:
        return self(*mapped(_plain, args), **{n: mapped(_plain, x) for n, x in kwargs.items()})


def _has_subclass(value: object) -> bool:
    if isinstance(value, (tuple, list)):
        return any(map(_has_subclass, value))
    return _plain(value) is not value


def _plain(value: object) -> object:
    kind: type = type(value)
    is_taken = isinstance(value, np.ndarray) and has_own_rules(kind) and not hasattr(kind, "mask")
    return np.asarray(value) if is_taken else value
