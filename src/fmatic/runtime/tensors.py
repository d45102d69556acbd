"""Whether a tensor of PyTorch's is just its memory, on the CPU or on a GPU."""

from __future__ import annotations

from typing import Any

NO_GRADIENTS = (
    "a `Compiled` passes no gradients, and a tensor requires them; call its kernel, "
    "pass `tensor.detach()`, or call under `torch.no_grad()`"
)


class Opaque(TypeError):
    """An array's elements cannot be used in place. A drop-in leaves such a call to its library."""


def require_plain_tensor(torch: Any, tensor: Any) -> None:
    """Compiled code is invisible to PyTorch, so whatever watches its operations would miss it."""
    core, kind = torch._C, type(tensor)
    has_mode = core._len_torch_function_stack() and _has_function_mode(torch)
    if has_mode or core._len_torch_dispatch_stack() or core._get_tracing_state():
        raise Opaque("PyTorch is tracing this call, or a mode of it is active")
    if kind is not torch.Tensor and not (
        issubclass(kind, torch.Tensor)
        and kind.__torch_function__ is core._disabled_torch_function_impl  # as of a `Parameter`
        and kind.__torch_dispatch__ is torch.Tensor.__torch_dispatch__
    ):
        raise Opaque(f"a {kind.__name__} has operations of its own; pass a plain tensor")
    if core._functorch.is_functorch_wrapped_tensor(tensor) or torch._is_functional_tensor(tensor):
        raise Opaque("a tensor is under a transform of `torch.func`")
    if core._functorch.is_legacy_batchedtensor(tensor):
        raise Opaque("a tensor stands for a batch of gradients")
    require_dense(torch, tensor)
    forward = torch.autograd.forward_ad
    if (
        getattr(forward, "_current_level", 0) >= 0
        and forward.unpack_dual(tensor).tangent is not None
    ):
        raise Opaque("a tensor carries a tangent, and this call passes none")
    require_memory(tensor)


def require_dense(torch: Any, tensor: Any) -> None:
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise Opaque("a sparse or nested tensor cannot be passed; convert it to a dense one")
    if any(getattr(tensor, "names", ())):
        raise Opaque("a tensor has named axes; pass `tensor.rename(None)`")


def require_memory(tensor: Any) -> None:
    try:
        is_missing = not tensor.untyped_storage().data_ptr() and tensor.numel()
    except (RuntimeError, NotImplementedError):
        is_missing = True
    if is_missing:
        raise Opaque("a tensor's memory cannot be read, since it has none")


def _has_function_mode(torch: Any) -> bool:
    """That of `torch.set_default_device` changes only where new tensors go."""
    modes = map(torch._C._get_function_stack_at, range(torch._C._len_torch_function_stack()))
    return any(type(mode).__name__ != "DeviceContext" for mode in modes)
