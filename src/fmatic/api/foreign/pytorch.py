"""PyTorch's tensors on the CPU, and the gradients of `einsum` and `matmul`."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from fmatic.api.call.callee import Arguments, Callee, Convention, Keywords, ProductConvention
from fmatic.api.foreign.library import Viewable, leaves
from fmatic.frontends.einsum.subscripts import Subscripts, Term
from fmatic.ir.known import Handle
from fmatic.ir.signature import Element
from fmatic.runtime.arrays import Array, dtype_of, element_of, overlap
from fmatic.runtime.entry.sources import Call
from fmatic.runtime.tensors import Opaque, require_plain_tensor

_LOWEST = 8  # address; NumPy takes null for no buffer
_ELEMENTS = {getattr(torch, element.numpy_name, None): element for element in Element}


class _Memory(ctypes.c_char * (1 << 62)):  # type: ignore[misc]
    """Every address as one buffer, which keeps a tensor alive. No other way to it is as quick."""

    tensor: object


def _memory_of(tensor: Any) -> Array:
    """`Tensor.numpy` would forbid for ever that the tensor is resized."""
    if not tensor.is_cpu or (element := _ELEMENTS.get(tensor.dtype)) is None:
        raise Opaque(f"the memory of a tensor of {tensor.dtype} on {tensor.device} cannot be read")
    dtype = dtype_of(element)
    if not tensor.numel():
        return np.empty(tensor.shape, dtype)
    strides = None if tensor.is_contiguous() else [n * dtype.itemsize for n in tensor.stride()]
    memory = _Memory.from_address(_LOWEST)
    memory.tensor = tensor
    return np.ndarray(tensor.shape, dtype, memory, tensor.data_ptr() - _LOWEST, strides)


class Torch(Viewable):
    array_type = torch.Tensor, torch.fx.Proxy

    def view(self, array: Any) -> Array:
        if _needs_gradient(array):
            raise RuntimeError(
                "only `einsum` and `matmul` pass gradients, and a tensor requires them; pass "
                "`tensor.detach()`, or call under `torch.no_grad()`"
            )
        require_plain_tensor(torch, array)
        if array.is_conj() or array.is_neg():
            copy = self.view(array.resolve_conj().resolve_neg())
            copy.flags.writeable = False
            return copy
        return _memory_of(array)

    def wrap(self, array: Array, like: Any) -> Any:
        if not array.flags.writeable or min(array.strides, default=0) < 0:
            array = array.copy()
        if element_of(array.dtype) is Element.bf16:
            tensor = torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
        else:
            tensor = torch.from_numpy(array)
        if like is None or array.base is None or not overlap(array, _memory_of(like)):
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
                args[place] = self.wrap(np.array(args[place]), None)
            if dtype is not None:
                args[place] = args[place].to(getattr(torch, np.dtype(dtype).name))
        return convention.counterpart(torch)(*args, **kwargs)

    def example(self, array: Any) -> Array:
        return self.view(array.detach())

    def call(self, function: Callee, args: Arguments, kwargs: Keywords) -> Any:
        try:
            return super().call(function, args, kwargs)
        finally:
            # Autograd must learn of a write, in case it has saved the old contents.
            for source in function.written_sources:
                with suppress(LookupError, TypeError):  # this call has no such argument
                    _note_writes(Call(args, kwargs).values([source]))
            if "out" in kwargs:
                _note_writes([kwargs["out"]])

    def call_dropin(
        self, dropin: Callee, convention: Convention, args: Arguments, kwargs: Keywords
    ) -> Any:
        out, _ = convention.out(args, kwargs)
        if not any(map(_needs_gradient, (*args, out))):
            answer = super().call_dropin(dropin, convention, args, kwargs)
            if out is not None:
                _note_writes([out])
            return answer
        if out is not None:
            raise RuntimeError("`out` passes no gradients, and a tensor requires them")
        places = convention.operand_places(args)
        with torch.no_grad():
            is_viewable = len(places) > 1 and self._can_view(args)
        # Of one operand the result may be a view, which PyTorch must make.
        if not is_viewable or not isinstance(convention, ProductConvention):
            return self.hand_over(convention, args, kwargs)
        # What is no tensor is copied, since nothing would notice a change before `backward`.
        operands = [args[place] for place in places]
        operands = [x if isinstance(x, (torch.Tensor, Handle)) else np.array(x) for x in operands]
        return _Contraction.apply(dropin, convention, args, kwargs, *operands)

    def _can_view(self, args: Arguments) -> bool:
        try:
            for array in args:
                if isinstance(array, self.array_type):
                    self.view(array)
        except Opaque:
            return False
        return True


def _needs_gradient(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.requires_grad and torch.is_grad_enabled()


def _note_writes(values: Sequence[object]) -> None:
    for value in leaves(values):
        if isinstance(value, torch.Tensor):
            torch.autograd.graph.increment_version(value)


class _Contraction(torch.autograd.Function):  # type: ignore[misc]
    """`backward` is made of differentiable steps, so it has a gradient of its own."""

    @staticmethod
    def forward(
        context: Any,
        dropin: Callee,
        convention: ProductConvention,
        args: Arguments,
        kwargs: Keywords,
        *given: Any,
    ) -> Any:
        answer = dropin(*args, **kwargs)
        operands = dict(zip(convention.operand_places(args), given, strict=True))
        call = tuple(operands.get(place, x) for place, x in enumerate(args))
        try:
            context.subscripts = convention.subscripts(call, kwargs)
        except ValueError as error:
            raise RuntimeError(f"no gradient can be passed where {error}") from None
        context.einsum = convention.einsum()
        context.others = [None if isinstance(x, torch.Tensor) else x for x in given]
        context.save_for_backward(*(x if isinstance(x, torch.Tensor) else None for x in given))
        return answer

    @staticmethod
    def backward(context: Any, upstream: Any) -> Any:
        pairs = zip(context.saved_tensors, context.others, strict=True)
        operands = [other if tensor is None else tensor for tensor, other in pairs]
        gradients = [
            _gradient(context.einsum, context.subscripts, operands, n, upstream)
            if is_needed
            else None
            for n, is_needed in enumerate(context.needs_input_grad[4:])
        ]
        return None, None, None, None, *gradients


def _gradient(
    einsum: Callee, subscripts: Subscripts, operands: Sequence[Any], index: int, upstream: Any
) -> Any:
    """The upstream gradient, contracted with the conjugate of every other operand."""
    operand, term = operands[index], subscripts.inputs[index]
    factors = [(upstream, subscripts.output)]
    for n, (other, labels) in enumerate(zip(operands, subscripts.inputs, strict=True)):
        if n != index:
            is_real = isinstance(other, Handle) and other.known.values.dtype.kind != "c"
            factors.append((other if is_real else other.conj(), labels))
    numbers = {x: n for n, x in enumerate(dict.fromkeys(x for _, t in factors for x in t))}
    extents = dict(zip(term, operand.shape, strict=True))
    # An axis of extent 1 was broadcast, and so is summed. Along an axis that no factor has, the
    # gradient is the same everywhere.
    kept = tuple(label for label, extent in extents.items() if label in numbers and extent != 1)

    def sublist(labels: Term) -> list[int]:
        return [numbers[label] for label in labels]

    found = einsum(*(x for array, t in factors for x in (array, sublist(t))), sublist(kept))
    found = found if operand.is_complex() else found.real
    found = found.to(operand.dtype)[*(slice(None) if x in kept else None for x in extents), ...]
    found = found.expand(tuple(extents.values()))
    if len(extents) == len(term):
        return found
    grids = torch.meshgrid(*map(torch.arange, extents.values()), indexing="ij")
    diagonal = tuple(grids[[*extents].index(label)] for label in term)
    return torch.zeros_like(operand).index_put(diagonal, found)


LIBRARY = Torch()
