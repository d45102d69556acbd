"""What serving another library's arrays takes, and the way for those that lie in our memory."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

import numpy as np

from fmatic.api.call.callee import Arguments, Callee, Convention, Keywords
from fmatic.frontends.python.kernels import KernelSource
from fmatic.ir.known import Handle
from fmatic.ir.plain import require_plain
from fmatic.ir.trees import mapped
from fmatic.runtime.arrays import Array, overlap
from fmatic.runtime.tensors import Opaque


class Library(ABC):
    array_type: type | tuple[type, ...]

    def serve(self, function: Callee, args: Arguments, kwargs: Keywords) -> Any:
        self._require_plain((*args, *kwargs.values()))
        if function.convention:
            return self.call_dropin(function, function.convention, args, kwargs)
        if isinstance(function, KernelSource):
            return self.call_kernel(function, function, args, kwargs)
        return self.call(function, args, kwargs)

    def _require_plain(self, values: Iterable[object]) -> None:
        for value in values:
            if isinstance(value, (tuple, list)):
                self._require_plain(value)
            elif not isinstance(value, self.array_type):
                require_plain("an argument", value)

    @abstractmethod
    def example(self, array: Any) -> Array:
        """One of the type that compiled code would get. Its elements mean nothing."""

    @abstractmethod
    def call(self, function: Callee, args: Arguments, kwargs: Keywords) -> Any:
        """Of any compiled function."""

    @abstractmethod
    def call_dropin(
        self, dropin: Callee, convention: Convention, args: Arguments, kwargs: Keywords
    ) -> Any: ...

    def intervenes(self, function: Callee, args: Arguments, kwargs: Keywords) -> bool:
        """Whether `serve` must have this call on a GPU's arrays, as a launch alone would not do."""
        return False

    def call_kernel(
        self, kernel: Callee, source: KernelSource, args: Arguments, kwargs: Keywords
    ) -> Any:
        return self.call(kernel, args, kwargs)


class Viewable(Library):
    """A library whose arrays NumPy can view."""

    @abstractmethod
    def view(self, array: Any) -> Array:
        """Raises `Opaque`."""

    @abstractmethod
    def wrap(self, array: Array, like: Any) -> Any:
        """`like` is an argument: the one whose memory `array` views, if there is one."""

    @abstractmethod
    def own_function(self, convention: Convention, args: list[Any], **kwargs: Any) -> Any:
        """The library's counterpart of a drop-in."""

    def example(self, array: Any) -> Array:
        return self.view(array)

    def call(self, function: Callee, args: Arguments, kwargs: Keywords) -> Any:
        viewed: list[tuple[Any, Any]] = []
        originals: dict[int, object] = {}

        def view(value: object) -> object:
            array = self.view(value) if isinstance(value, self.array_type) else value
            if array is not value:
                viewed.append((array, value))
            originals[id(array)] = value
            return array

        def wrap(value: object) -> object:
            if not isinstance(value, (np.ndarray, np.generic)):
                return value
            if id(value) in originals:
                return originals[id(value)]
            array = np.asarray(value)
            owners = (x for seen, x in viewed if array.base is not None and overlap(array, seen))
            return self.wrap(array, next(owners, viewed[0][1]))

        plain, named = mapped(view, args), {name: mapped(view, x) for name, x in kwargs.items()}
        return mapped(wrap, function(*plain, **named))

    def call_dropin(
        self, dropin: Callee, convention: Convention, args: Arguments, kwargs: Keywords
    ) -> Any:
        try:
            return self.call(dropin, args, kwargs)
        except Opaque as error:
            if convention.out(args, kwargs)[0] is not None:
                raise TypeError(f"`out` cannot be used where {error}") from None
        return self.hand_over(convention, args, kwargs)

    def hand_over(self, convention: Convention, args: Arguments, kwargs: Keywords) -> Any:
        options = {name: x for name, x in kwargs.items() if name not in _IDLE_KEYWORDS}
        dense = [np.asarray(x) if isinstance(x, Handle) else x for x in args]
        return self.own_function(convention, dense, **options)


_IDLE_KEYWORDS = ("out", "optimize", "order", "casting", "subok")  # which change no value
