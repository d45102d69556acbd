"""PyTorch's tensors: whether a call is plain, an operator, or PyTorch's own."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from math import prod
from operator import is_
from typing import Any

import numpy as np
import torch

from fmatic import targets
from fmatic.api.call.callee import (
    Arguments,
    Callee,
    Convention,
    Device,
    Keywords,
    ProductConvention,
)
from fmatic.api.call.request import Run
from fmatic.api.foreign import torch_routes
from fmatic.api.foreign.library import Viewable
from fmatic.api.foreign.operations import Operation, flat
from fmatic.api.foreign.torch_memory import (
    ELEMENTS,
    conjugated_places,
    copied,
    memory_of,
    readable,
    tensor_of,
)
from fmatic.api.foreign.torch_operators import Operator, are_plain, needs_gradient
from fmatic.api.foreign.torch_products import ProductOperator
from fmatic.frontends.python.derivatives.request import Mapped, Pullback
from fmatic.frontends.python.kernels import KernelSource
from fmatic.ir.errors import CompileError
from fmatic.ir.known import Handle
from fmatic.ir.signature import ArrayType
from fmatic.ir.trees import leaves
from fmatic.runtime.arrays import Array, dtype_of, overlap, type_of
from fmatic.runtime.entry.sources import Call
from fmatic.runtime.jit.compiling import compile_exported
from fmatic.runtime.platform.host import host_target
from fmatic.runtime.tensors import NO_GRADIENTS, Opaque, require_plain_tensor

_MOST_ON_GPU = 36  # elements of a matrix, so that a derivative's temporaries fit in a thread
_AUTOCAST = torch.float16, torch.bfloat16, torch.float32


class Torch(Viewable):
    array_type = torch.Tensor, torch.fx.Proxy

    def view(self, array: Any) -> Array:
        if needs_gradient(array):
            raise RuntimeError(NO_GRADIENTS)
        require_plain_tensor(torch, array)
        return readable(array) if array.is_conj() or array.is_neg() else memory_of(array)

    def wrap(self, array: Array, like: Any) -> Any:
        tensor = tensor_of(array)
        if like is None or array.base is None or not overlap(memory_of(tensor), memory_of(like)):
            return tensor
        # Autograd sees writes only through views of its own making.
        like = torch.view_as_real(like) if like.is_complex() > tensor.is_complex() else like
        steps, is_between = divmod(array.ctypes.data - like.data_ptr(), array.itemsize)
        if like.dtype is not tensor.dtype or is_between:
            return tensor
        return like.as_strided(tensor.shape, tensor.stride(), like.storage_offset() + steps)

    def own_function(self, convention: Convention, args: list[Any], **kwargs: Any) -> Any:
        dtype = kwargs.pop("dtype", None)
        for place in convention.operand_places(tuple(args)):
            if not isinstance(args[place], self.array_type):
                args[place] = copied(args[place], args)
            if dtype is not None:
                args[place] = args[place].to(getattr(torch, np.dtype(dtype).name))
        if torch.compiler.is_compiling() and len({x.dtype for x in _tensors(args)}) > 1:
            raise Opaque("the operands have different dtypes")
        return convention.counterpart(torch)(*args, **kwargs)

    def example(self, array: Any) -> Array:
        return self.view(array.detach())

    def call(self, function: Callee, args: Arguments, kwargs: Keywords) -> Any:
        try:
            answer = super().call(function, args, kwargs)
        finally:
            # Autograd must learn of a write, in case it has saved the old contents.
            for source in function.written_sources:
                with suppress(LookupError, TypeError):  # this call has no such argument
                    _note_writes(Call(args, kwargs).values([source]))
            if "out" in kwargs:
                _note_writes([kwargs["out"]])
        torch_routes.note_call(function, args, kwargs)
        return answer

    def intervenes(self, function: Callee, args: Arguments, kwargs: Keywords) -> bool:
        convention, tensors = function.convention, _tensors(args, *kwargs.values())
        if convention and convention.out(args, kwargs)[0] is not None:
            return False
        if convention and _autocast(convention, args) is not args:
            return True
        is_watched = any(needs_gradient(x) or _is_conjugated_on_gpu(x) for x in tensors)
        is_operator = bool(convention) or isinstance(function, KernelSource)
        return is_operator and (is_watched or not are_plain(tensors))

    def call_kernel(
        self, kernel: Callee, source: KernelSource, args: Arguments, kwargs: Keywords
    ) -> Any:
        given = leaves(args, *kwargs.values())
        if _has_proxy(given):
            raise Opaque("a Proxy of `torch.fx` has no shape; use `make_fx` or `torch.export`")
        may_write = "out" in kwargs or kernel.written_sources
        if source.core and not may_write and conjugated_places(given):
            # An operator reads such a view in place, and refuses a kernel that turns out to write.
            with suppress(TypeError):
                return _as_operator(kernel, args, kwargs)
        if not any(map(needs_gradient, given)):
            try:
                return self.call(kernel, args, kwargs)
            except Opaque:  # which is raised before any code runs
                if are_plain(given) and not any(map(_is_conjugated_on_gpu, _tensors(given))):
                    raise
        return _as_operator(kernel, args, kwargs)

    def call_dropin(
        self, dropin: Callee, convention: Convention, args: Arguments, kwargs: Keywords
    ) -> Any:
        out, _ = convention.out(args, kwargs)
        if out is None and (cast := _autocast(convention, args)) is not args:
            return dropin(*cast, **kwargs)
        has_gradient = any(map(needs_gradient, (*args, out, *kwargs.values())))
        if has_gradient and out is not None:
            raise RuntimeError("`out` passes no gradients, and a tensor requires them")
        if out is not None:
            answer = super().call_dropin(dropin, convention, args, kwargs)
            _note_writes([out])
            return answer
        if not has_gradient:
            with suppress(Opaque):
                return self.call(dropin, args, kwargs)
        found = _dropin_operator(dropin, convention, args, kwargs)
        return _applied(*found, args, kwargs) if found else self.hand_over(convention, args, kwargs)


def _as_operator(kernel: Callee, args: Arguments, kwargs: Keywords) -> Any:
    operation, values = _operation(kernel, args, kwargs)
    return _applied(Operator.of(operation), values, args, kwargs)


def _applied(operator: Operator, values: list[Any], args: Arguments, kwargs: Keywords) -> Any:
    """The answer, in the tuples that the function returns."""
    if not are_plain(values):
        return operator.traced(values)
    answer = operator.eagerly(values)
    if torch.is_grad_enabled():
        torch_routes.note_recorded_call(operator, values, args, kwargs)
    return answer


def _tensors(*trees: object) -> list[Any]:
    return [x for x in leaves(*trees) if isinstance(x, torch.Tensor)]


def _has_proxy(values: Sequence[object]) -> bool:
    return any(isinstance(x, torch.fx.Proxy) for x in values)


def _is_conjugated_on_gpu(tensor: Any) -> bool:
    return bool(tensor.is_cuda and (tensor.is_conj() or tensor.is_neg()))


def _operation(function: Callee, args: Arguments, kwargs: Keywords) -> tuple[Operation, list[Any]]:
    """NumPy's arrays are copied, since nothing would notice a change before `backward`."""
    symbols = torch.SymInt, torch.SymFloat
    operation, values = Operation.of(function, args, kwargs, torch.Tensor, symbols)
    arrays = np.ndarray, np.generic
    return operation, [copied(x, values) if isinstance(x, arrays) else x for x in values]


def _autocast(convention: Convention, args: Arguments) -> Arguments:
    """As for PyTorch's own: products are made in the lower precision, and `linalg` in float32."""
    if not torch._C._is_any_autocast_enabled():
        return args
    is_product = isinstance(convention, ProductConvention)

    def cast(x: Any) -> object:
        if not (isinstance(x, torch.Tensor) and x.dtype in _AUTOCAST and _is_usual(x)):
            return x
        if not torch.is_autocast_enabled(device := "cuda" if x.is_cuda else "cpu"):
            return x
        return x.to(torch.get_autocast_dtype(device) if is_product else torch.float32)

    found = tuple(map(cast, args))
    return args if all(map(is_, found, args)) else found


def _dropin_operator(
    dropin: Callee, convention: Convention, args: Arguments, kwargs: Keywords
) -> tuple[Operator, list[Any]] | None:
    """With its values. None where PyTorch's own function is to run."""
    if _has_proxy(args):
        return None
    tensors, places = _tensors(args, *kwargs.values()), convention.operand_places(args)
    is_plain = are_plain(tensors)
    if not (all(map(_is_usual, tensors)) and (is_plain or _is_transformed())):
        return None
    args = tuple(
        copied(x, tensors) if n in places and not isinstance(x, (torch.Tensor, Handle)) else x
        for n, x in enumerate(args)
    )
    operation, values = _operation(dropin, args, kwargs)
    if not isinstance(convention, ProductConvention):
        return (Operator.of(operation), values) if _has_derivative(operation, values) else None
    is_uniform = len(values) == len(places) and len({x.dtype for x in values}) == 1
    # Of one operand the result may be a view, which PyTorch must make.
    if len(places) > 1 and (is_plain or (is_uniform and kwargs.keys() <= {"optimize"})):
        return ProductOperator.of(operation), values
    return None


def _is_usual(tensor: Any) -> bool:
    is_dense = tensor.layout is torch.strided and not tensor.is_nested
    return bool(is_dense and (tensor.is_cpu or tensor.is_cuda) and tensor.dtype in ELEMENTS)


def _is_transformed() -> bool:
    """Other tracers record PyTorch's own function, so that their graphs run without fmatic."""
    return not (torch.compiler.is_exporting() or torch._C._get_tracing_state()) and bool(
        torch.compiler.is_compiling()
        or torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
    )


def _has_derivative(operation: Operation, tensors: Sequence[Any]) -> bool:
    """Whether a function of `fm.linalg` is compiled for such items, and has a rule for them."""
    if not all(x.dtype in (torch.float32, torch.float64) for x in tensors):
        return False
    kinds = tuple((tuple(map(int, x.shape[-2:])), dtype_of(ELEMENTS[x.dtype])) for x in tensors)
    if tensors[0].is_cuda and any(prod(shape) > _MOST_ON_GPU for shape, _ in kinds):
        return False
    target = targets.lookup(targets.GPUS[0]) if tensors[0].is_cuda else host_target()

    def decided() -> bool:
        items = [np.empty(*kind) for kind in kinds]
        call, types = Call(*operation.arguments(items)), list(map(type_of, items))
        if not isinstance(Device(operation.function, target).decided(call), Run):
            return False
        results = flat(operation.outline(types))
        try:
            pullback = operation.then(Pullback, (0,), tuple(range(len(results))))
            pullback.routine([*results, *types])
            if target and tensors[0].is_cuda:  # whose planner may refuse it
                pullback = pullback.then(Mapped, tuple(range(len(results) + len(types))))
                stacks = [ArrayType(x.element, ("n", *x.shape)) for x in (*results, *types)]
                routine = pullback.routine(stacks)
                compile_exported(routine.program.module, target, routine.options)
        except CompileError:
            return False
        return True

    return operation.kept((kinds, target), decided)


def _note_writes(values: Sequence[object]) -> None:
    for tensor in _tensors(values):
        torch.autograd.graph.increment_version(tensor)


LIBRARY = Torch()
