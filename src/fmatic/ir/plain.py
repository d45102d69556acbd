"""Tells the arrays that mean what their elements mean from those with rules of their own."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from fmatic.ir.known import Handle

# What a class has if indexing it, reducing it or computing with it may differ from NumPy's, or if
# it passes labels or units on to results.
_RULES = frozenset(
    {"__getitem__", "__setitem__", "__iter__", "__array_finalize__", "__array_wrap__"}
    | {"__array_ufunc__", "__array_function__", "__pandas_priority__"}
    | {f"__{name}__" for name in ("add", "sub", "mul", "truediv", "matmul", "pow", "lt")}
    | {"sum", "prod", "mean", "std", "var", "min", "max", "argmin", "argmax", "cumsum", "dot"}
)
_PLAIN = (np.ndarray, np.memmap, np.recarray)


@lru_cache(256)
def has_own_rules(kind: type) -> bool:
    """As a masked array, `np.matrix`, a pandas Series, a `DataArray` or a quantity with units."""
    if not hasattr(kind, "__array__") or issubclass(kind, (np.generic, Handle)):
        return False
    own = (base for base in kind.__mro__ if base not in _PLAIN and base is not object)
    return any(not _RULES.isdisjoint(vars(base)) for base in own)


def require_plain(name: str, value: object) -> None:
    """Refuses what would lose its labels, mask or units as an array, in lists too."""
    kind: type = type(value)
    if isinstance(value, (list, tuple)):
        if not NUMBERS.issuperset(map(type, value)):
            for item in value:
                require_plain(name, item)
    elif has_own_rules(kind):
        ways = [f"`{way}`" for method, way in _WAYS.items() if hasattr(kind, method)]
        raise TypeError(
            f"{name} is a {kind.__name__}, which has rules of its own that compiled code does not "
            f"follow; pass a plain array, as from {ways[0]}"
        )


NUMBERS = frozenset({bool, int, float, complex})
_WAYS = {"filled": ".filled(value)", "to_numpy": ".to_numpy()", "__array__": "np.asarray"}
