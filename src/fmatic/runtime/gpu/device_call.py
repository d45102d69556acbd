"""A call with arrays on a GPU: the key that tells it from others, and a twin of it for the host."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from types import EllipsisType, NoneType

import numpy as np

from fmatic.ir.dtypes import dtype_of
from fmatic.ir.known import Handle
from fmatic.runtime.arrays import Array, device_library
from fmatic.runtime.entry.sources import Call, mapped
from fmatic.runtime.gpu.libraries import Library, Placement, library
from fmatic.runtime.platform.pages import reserved

_BY_VALUE = (str, bytes, int, np.integer, NoneType, EllipsisType)


class DeviceCall(Call):
    """All its arrays belong to `library` and lie on `device`."""

    library: Library
    device: int

    def __init__(self, args: Sequence[object], kwargs: Mapping[str, object]) -> None:
        super().__init__(args, kwargs)
        self._places: set[tuple[str, int]] = set()
        self.objects: list[object] = []  # whose `id` is in the key
        forms = self._forms(args), *kwargs, self._forms(kwargs.values()) if kwargs else ()
        if len(self._places) > 1:
            places = " and ".join(f"{name} on GPU {n}" for name, n in sorted(self._places))
            raise ValueError(f"the arrays must be of one library and on one device, not {places}")
        name, self.device = self._places.pop()
        self.library = library(name)
        self.key: Hashable = name, self.device, forms

    def _forms(self, values: Iterable[object]) -> tuple[object, ...]:
        return tuple([self._form(value) for value in values])

    def _form(self, value: object) -> object:
        if isinstance(value, _BY_VALUE):
            return type(value), value
        if name := device_library(value):
            device, form = library(name).form(value)
            self._places.add((name, device))
            return form
        if type(value) in (float, complex) or isinstance(value, np.generic):  # never compiled in
            return type(value)
        if isinstance(value, (tuple, list)):
            return type(value), self._forms(value)
        if isinstance(value, Handle):
            raise TypeError(
                "a constant cannot be passed with arrays on a GPU; use it as a global of a kernel, "
                "or build it in with `fmatic.compile`"
            )
        if hasattr(value, "__array__") and not isinstance(value, type):
            raise on_host(f"a {type(value).__module__}.{type(value).__name__}")
        self.objects.append(value)
        return id(value)

    def twin(self) -> Call:
        """The call with a NumPy array of zeros for each array, which is laid out just like it.

        All that decides how to serve NumPy's arrays then serves these too.
        """

        def replaced(value: object) -> object:
            return _zeros(self.library.placement(value)) if device_library(value) else value

        kwargs = {name: mapped(replaced, value) for name, value in self.kwargs.items()}
        return Call(mapped(replaced, tuple(self.args)), kwargs)


def on_host(what: str) -> ValueError:
    return ValueError(
        f"the arrays must be on one device, but {what} is in the host's memory and another is on a "
        "GPU; copy it there first"
    )


def _zeros(placement: Placement) -> Array:
    """Takes addresses but no memory."""
    (element, shape, strides), (low, high) = placement, placement.bounds
    memory = reserved(high - low)
    return np.ndarray(shape, dtype_of(element), memory, -low, strides)
