"""The functions of NumPy, `math` and SciPy that `library/` has in the kernel language."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fmatic.frontends.python.refusals import BadType
from fmatic.frontends.python.values import layouts, recipes
from fmatic.frontends.python.values.emitter import Emitter
from fmatic.frontends.python.values.kinds import Array, Scalar, is_sequence
from fmatic.frontends.python.values.scalars import as_scalar, element_named
from fmatic.ir.core import Symbol, Value
from fmatic.late import load
from fmatic.library.numpy import networks

# Translates a call of a library function, in which nothing is fused.
Inline = Callable[[Any, Sequence[object], Mapping[str, object]], object]

_NAMES = {
    "arranging": "append array_split asfortranarray atleast_1d atleast_2d atleast_3d diagflat "
    "dsplit dstack fliplr flipud hsplit kron meshgrid pad repeat resize rot90 split tile vsplit",
    "integers": "gcd lcm",
    "numbers": "array_equal divmod float_power iscomplex iscomplexobj isneginf isposinf isreal "
    "isrealobj logaddexp logaddexp2 nan_to_num sinc",
    "order": "argpartition argsort digitize interp median nanmedian nanpercentile nanquantile "
    "partition percentile quantile searchsorted sort unique",
    "samples": "ediff1d geomspace gradient logspace trapezoid unwrap vander",
    "selecting": "argwhere delete extract flatnonzero indices insert select take_along_axis tri "
    "tril_indices tril_indices_from trim_zeros triu_indices triu_indices_from",
    "sets": "intersect1d isin setdiff1d setxor1d union1d",
    "signals": "bartlett blackman convolve correlate hamming hanning i0 kaiser polyval",
    "statistics": "average bincount corrcoef cov histogram nanargmax nanargmin nancumprod "
    "nancumsum nanmax nanmean nanmin nanprod nanstd nansum nanvar ptp",
}


@dataclass(frozen=True)
class Written:
    """Its module is loaded when a kernel first calls it."""

    module: str
    name: str

    @property
    def function(self) -> Any:
        return load(f"library.{self.module}:{self.name}")

    def __call__(self, inline: Inline, e: Emitter, /, *args: object, **named: object) -> object:
        matrices = [x for x in (*args, *named.values()) if isinstance(x, Array) and x.rank > 1]
        is_plain = all(layouts.is_in_c_order(matrix) for matrix in matrices)
        outer, e.is_for_numba = e.is_for_numba, e.is_for_numba or e.unifies
        try:
            start, result = e.serial, inline(self.function, args, named)
        finally:
            e.is_for_numba = outer
        # NumPy takes other steps, and only for operands in C order do both surely end in it.
        for array in () if is_plain else result if is_sequence(result) else [result]:
            if isinstance(array, Array) and array.root.serial > start and array.rank > 1:
                array.root.has_unknown_order = True
        return result


FUNCTIONS = {
    name: Written(f"numpy.{module}", name)
    for module, names in _NAMES.items()
    for name in names.split()
}
METHODS = {
    **{name: FUNCTIONS[name] for name in ("argpartition", "argsort", "repeat", "searchsorted")},
    **{name: Written("numpy.order", f"{name}_in_place") for name in ("partition", "sort")},
}
MATH = {getattr(math, name): Written("special", name) for name in ("erfc", "gamma", "lgamma")}
SCIPY = {
    name: Written("special", f"scipy_{name}")
    for name in ("erfc", "expit", "gamma", "gammaln", "ndtr")
}
GRID = Written("numpy.arranging", "mgrid")


def grid_slices(key: object) -> tuple[object, ...]:
    """The start, stop and step of a slice, or a tuple of those for a tuple."""
    if isinstance(key, tuple):
        return tuple(map(grid_slices, key))
    if not isinstance(key, slice):
        raise BadType("`np.mgrid` takes slices")
    return key.start, key.stop, key.step


def comparators(e: Emitter, n: object) -> object:
    return networks.comparators(n) if isinstance(n, int) else None


def call_c(e: Emitter, name: str, result: Any, *arguments: object) -> Scalar | None:
    values: list[Value] = []
    for argument in arguments:
        if isinstance(argument, Array):
            values.append(recipes.pinned(e, argument)[0])
            recipes.note_write(e, argument.root)
            for storage in argument.root.storage:
                storage.escapes = True
        else:
            values.append(as_scalar(argument).value)
    if result is None:
        e.call(Symbol(name), values, ())
        return None
    element = element_named(result)
    return Scalar(
        element, *e.call(Symbol(name), values, [element.part]), weak=result in (int, float)
    )
