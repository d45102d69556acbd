"""A function of `fm.linalg`: when it is compiled, and whose verdict a failure gets."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from math import isqrt, prod
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.linalg import LinAlgError

from fmatic.api.call.callee import Arguments, Convention, Device, Keywords
from fmatic.api.call.items import Items
from fmatic.api.call.request import Decision, Handover, Request, Run
from fmatic.api.foreign import dynamo
from fmatic.api.function import DropIn
from fmatic.api.kernel.decorator import Kernel
from fmatic.api.linalg import counterparts, doubts
from fmatic.ir.errors import CompileError
from fmatic.ir.signature import SMALL_EXTENT
from fmatic.ir.trees import leaves, with_leaves
from fmatic.late import Late
from fmatic.library.linalg.functions import NAMED_RESULTS
from fmatic.runtime.arrays import Array, has_device_array
from fmatic.runtime.entry.sources import Call
from fmatic.runtime.jit.layout import UNBOUNDED, Layout
from fmatic.runtime.jit.specialisation import Specialisation

if TYPE_CHECKING:
    from fmatic.api.call import gpu
else:
    gpu = Late("fmatic.api.call.gpu")

Options = Mapping[str, Any]  # the value of every parameter, by name
GufuncSignature = str | Callable[[Options], str]

_LONGEST_TILE = 16  # items
_COSTLY_ITEM = 64  # elements, from which a few items take much longer than the call itself
_FLAGS = "upper", "full_matrices", "compute_uv", "hermitian"
_PLAIN_ARRAYS = np.ndarray, np.memmap, list, tuple  # any other subclass gets results of its own
_OF_AN_ITEM = ("Singular matrix", "positive definite", "converge")  # errors that are not of shapes


class _Convention(Convention):
    def __init__(self, function: FunctionType, signature: GufuncSignature) -> None:
        self.function, self._signature = function, signature
        self.name = f"linalg.{function.__name__}"
        self.reference = counterparts.reference(function.__name__)
        self.has_reference = function.__name__ != "expm" or counterparts.has_scipy()
        self.parameters = inspect.signature(function)
        self.matrices = [*self.parameters.parameters][: 1 + ("b" in self.parameters.parameters)]
        self._kernels: dict[tuple[str, str], Kernel[..., Any]] = {}

    def operand_places(self, args: Arguments) -> range:
        return range(min(len(args), len(self.matrices)))

    def options(self, args: Sequence[object], kwargs: Keywords) -> Options:
        bound = self.parameters.bind(*args, **kwargs)
        bound.apply_defaults()
        return bound.arguments

    def item_kernel(self, args: Sequence[object], kwargs: Keywords) -> Kernel[..., Any]:
        options, text = self.options(args, kwargs), self._signature
        text = text if isinstance(text, str) else text(options)
        # A kernel that has once compiled in the exponent for integers would do so for floats too.
        key = text, str(getattr(options[self.matrices[0]], "dtype", ""))
        if key not in self._kernels:
            self._kernels[key] = Kernel(self.function, text)
        return self._kernels[key]

    def counterpart(self, library: ModuleType) -> Callable[..., Any]:
        name = self.function.__name__
        return lambda *a, **named: counterparts.call(library, name, {**self.options(a, named)})

    def require_shapes(self, args: Sequence[object], kwargs: Keywords) -> None:
        """Raises NumPy's error for these shapes, which it gives even for a stack of no items."""
        if not self.has_reference:
            return
        with suppress(TypeError):  # the array library may know the dtype
            bound = self.parameters.bind(*args, **kwargs)
            arrays = [np.asarray(bound.arguments[name]) for name in self.matrices]
            first, rank = arrays[0], max(x.ndim for x in arrays)
            if first.ndim > 1:
                shape = (0, *[1] * (rank - first.ndim), *first.shape)
                bound.arguments[self.matrices[0]] = np.empty(shape, first.dtype)
            self.reference(*bound.args, **bound.kwargs)

    def items(self, call: Call) -> Items:
        return Items(self.item_kernel(call.args, call.kwargs), call)

    def result_kind(self, args: Sequence[object], kwargs: Keywords) -> Any:
        """NumPy's named tuple for this call, if it has one."""
        options = self.options(args, kwargs)
        is_plain = options.get("mode") in ("r", "raw") or not options.get("compute_uv", True)
        return None if is_plain else NAMED_RESULTS.get(self.function.__name__)

    def named(self, answer: Any, args: Sequence[object], kwargs: Keywords) -> Any:
        """Another library's results, in that tuple."""
        kind = isinstance(answer, tuple) and self.result_kind(args, kwargs)
        return kind._make(answer) if kind else answer


class _Doubt(LinAlgError):
    """Compiled code has refused an item or a shape. Which error that is, if any, NumPy says."""


class Stacked(DropIn):
    convention: _Convention

    def __init__(
        self,
        signature: GufuncSignature,
        largest: int,
        complex: int,
        on_gpu: int,
        function: FunctionType,
    ) -> None:
        home = "scipy" if function.__name__ == "expm" else "numpy"
        summary = f"`{home}.linalg.{function.__name__}`, with its arguments, results and errors."
        super().__init__(_Convention(function, signature), summary)
        self.largest, self.largest_complex, self.largest_on_gpu = largest, complex, on_gpu

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if dynamo.is_tracing():
            return dynamo.traced(self, args, kwargs)
        with suppress(_Doubt):
            return self.convention.named(super().__call__(*args, **kwargs), args, kwargs)
        if has_device_array((*args, *kwargs.values())):
            return gpu.by_host(self, args, kwargs)
        return self._with_doubts_settled(Call(args, kwargs))

    def examines_failures(self, code: Specialisation, kwargs: Keywords) -> bool:
        return True

    def _with_doubts_settled(self, call: Call) -> Any:
        """NumPy's error, or else its results for the doubtful items and ours for the others."""
        convention, compiled = self.convention, super().__call__
        try:
            items = convention.items(call)
            if self.__name__ in doubts.TESTS:
                found = doubts.doubtful(self.__name__, convention.options(call.args, call.kwargs))
                is_doubtful = np.broadcast_to(found, items.shape).ravel()
            else:  # an iteration has not converged, which is too rare for bisection to be slow
                items.run(convention.reference, slice(None))
                is_doubtful = np.isin(np.arange(items.count), [*items.failing(compiled)])
            if is_doubtful.any() and not is_doubtful.all():
                theirs = items.run(convention.reference, is_doubtful)
                parts = zip(leaves(theirs), leaves(items.run(compiled, ~is_doubtful)), strict=True)
                return with_leaves(theirs, (_merged(items, is_doubtful, *pair) for pair in parts))
        except ValueError:  # NumPy has to see the whole call, to word its error
            pass
        return self._by_reference(*call.args, **call.kwargs)

    def _by_reference(self, /, *args: Any, **kwargs: Any) -> Any:
        reference = self.convention.reference
        try:
            return reference(*args, **kwargs)
        except LinAlgError as error:
            if str(error).endswith(_OF_AN_ITEM):
                self.convention.items(Call(args, kwargs)).name_first(reference, error)
            raise

    def _with_warning(self, error: CompileError, /, *args: Any, **kwargs: Any) -> Any:
        answer = self._by_reference(*args, **kwargs)
        warnings.warn(f"{self!r} could not compile this call, so it is slow: {error}", stacklevel=5)
        return answer

    def describe(
        self,
        arrays: Sequence[Array],
        loose: Sequence[Collection[int]] | None = None,
        family: Hashable = None,
        fixed: Collection[int] = (),
    ) -> Layout:
        """A stack that is shorter than a tile would run scalar, so it gets a narrower tile."""
        layout = super().describe(arrays, loose, family, fixed)
        names = {
            x.shape[n] for x, axes in zip(layout.types, loose or (), strict=False) for n in axes
        }
        batch = [name for name in names if isinstance(name, str)]
        if len(batch) != 1 or prod(arrays[0].shape[-2:]) < _COSTLY_ITEM:
            return layout
        (name,) = batch
        least = min(1 << layout.sizes[name].bit_length() - 1, _LONGEST_TILE)
        if least == _LONGEST_TILE:
            return layout._replace(conditions=[*layout.conditions, (name, least, UNBOUNDED)])
        conditions = [*layout.conditions, (name, least, 2 * least - 1)]
        return layout._replace(estimates=layout.estimates | {name: least}, conditions=conditions)

    def bind(self, call: Call) -> Request:
        return Request(call, [])

    def decide(self, request: Request, device: Device) -> Decision:
        args, kwargs = request.call.args, request.call.kwargs
        if device.is_gpu:  # where the array library would raise an error of its own
            self.convention.require_shapes(args, kwargs)
        try:
            if reason := self._obstacle(self.convention.options(args, kwargs), device):
                return Handover(reason, self._by_reference, repeats=True)
            kernel = self.convention.item_kernel(args, kwargs)
            run = kernel.decide(kernel.bind(request.call), device)
        except (TypeError, ValueError) as error:  # of arguments that NumPy refuses, or alone takes
            return Handover(f"it is not compiled: {error}", self._by_reference)
        except CompileError as error:
            return Handover(f"it is not compiled: {error}", partial(self._with_warning, error))
        assert isinstance(run, Run)
        if kind := self.convention.result_kind(args, kwargs):
            run.routine.finish = partial(tuple.__new__, kind)
        run.routine.errors = {LinAlgError.__name__: _Doubt, ValueError.__name__: _Doubt}
        return run

    def _obstacle(self, options: Options, device: Device) -> str:
        """Why the call is not for compiled code, or nothing."""
        matrices = [options[name] for name in self.convention.matrices]
        if device.target is None:
            return "fmatic has no code generator for this machine"
        if any(type(x) not in _PLAIN_ARRAYS for x in matrices):
            return "an operand is no plain array"
        if any(np.ndim(options.get(name, 0)) for name in ("rcond", "rtol")):
            return "the tolerance is an array"
        if any(type(options.get(name, True)) is not bool for name in _FLAGS):
            return "a flag is neither True nor False"
        if isinstance(power := options.get("n"), int) and power.bit_length() > 63:
            return "the exponent has over 63 bits"
        shapes = [np.shape(x)[-2:] for x in matrices]
        if options.get("mode") == "complete" or (
            options.get("full_matrices") and options["compute_uv"]
        ):
            shapes += [(extent, extent) for extent in shapes[0]]
        if any(0 in np.shape(x) for x in matrices):
            return "an operand is empty"
        is_complex = any(map(np.iscomplexobj, matrices))
        largest = self.largest_complex if is_complex else self.largest
        on_gpu = isqrt(self.largest_on_gpu**2 // (1 + is_complex))
        if device.is_gpu and any(prod(shape) > on_gpu**2 for shape in shapes):
            return f"too few warps fit on a GPU for matrices that are larger than {on_gpu} squared"
        longest = max(largest, SMALL_EXTENT)
        if self.convention.has_reference and any(
            prod(shape) > largest**2 or max(shape, default=0) > longest for shape in shapes
        ):
            return f"LAPACK is faster for matrices that are larger than {largest} squared"
        return ""

    def for_types(self, args: Sequence[object], kwargs: Keywords) -> Run:
        return self.convention.item_kernel(args, kwargs).for_types(args, kwargs)


def _merged(items: Items, is_first: Array, first: Array, second: Array) -> Array:
    whole = np.empty((items.count, *first.shape[1:]), first.dtype)
    whole[is_first], whole[~is_first] = first, second
    return whole.reshape(items.shape + first.shape[1:])


def stacked(
    signature: GufuncSignature, largest: int, complex: int = 0, on_gpu: int = 32
) -> Callable[[Any], Stacked]:
    return partial(Stacked, signature, largest, complex or largest, on_gpu)
