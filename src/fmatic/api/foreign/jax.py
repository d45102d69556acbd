"""JAX's arrays on the CPU, and its tracers, which have a type but no elements yet."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fmatic.api.call.callee import Arguments, Callee, Convention, Keywords, outline
from fmatic.api.foreign.library import Viewable, leaves
from fmatic.frontends.python.kernels import KernelSource
from fmatic.runtime.arrays import Array, blank
from fmatic.runtime.entry.sources import mapped
from fmatic.runtime.tensors import Opaque


class Jax(Viewable):
    array_type = jax.Array

    def view(self, array: Any) -> Array:
        if _is_traced(array):
            raise Opaque("JAX is tracing an array, which has no elements yet")
        devices = array.devices()
        if len(devices) > 1 or next(iter(devices)).platform != "cpu":
            raise Opaque("a JAX array does not lie on one CPU")
        return np.asarray(array)

    def wrap(self, array: Array, like: Any) -> Any:
        if like.committed or jax.default_backend() != "cpu":
            return jax.device_put(array, like.device, may_alias=True)
        return jax.device_put(array, may_alias=True)

    def own_function(self, convention: Convention, args: list[Any], **kwargs: Any) -> Any:
        dtype = kwargs.pop("dtype", None)
        for place in convention.operand_places(tuple(args)):
            args[place] = jnp.asarray(args[place], dtype)
        if convention.name in ("einsum", "matmul"):
            kwargs["precision"] = "highest"
        return convention.counterpart(jnp)(*args, **kwargs)

    def call_kernel(
        self, kernel: Callee, source: KernelSource, args: Arguments, kwargs: Keywords
    ) -> Any:
        """Among tracers, the kernel becomes a callback of the traced program."""
        tracers = list(filter(_is_traced, leaves(args, kwargs)))
        if not tracers:
            return self.call(kernel, args, kwargs)

        def replaced(values: list[Any]) -> tuple[Arguments, Keywords]:
            supply = iter(values)

            def take(value: object) -> object:
                if _is_traced(value):
                    return next(supply)
                return np.asarray(value) if isinstance(value, jax.Array) else value

            return mapped(take, args), {name: mapped(take, x) for name, x in kwargs.items()}

        def typed(value: Any) -> Any:
            return jax.ShapeDtypeStruct(value.shape, jax.dtypes.canonicalize_dtype(value.dtype))

        def callback(*arrays: Any) -> Any:
            plain, named = replaced(list(map(np.asarray, arrays)))
            return jax.tree.map(lambda x, t: np.asarray(x, t.dtype), kernel(*plain, **named), types)

        blanks = [blank(x.shape, x.dtype) for x in tracers]
        types = jax.tree.map(typed, outline(kernel, *replaced(blanks)))
        return jax.pure_callback(callback, types, *tracers, vmap_method="sequential")


def _is_traced(value: object) -> bool:
    return isinstance(value, jax.core.Tracer)


LIBRARY = Jax()
