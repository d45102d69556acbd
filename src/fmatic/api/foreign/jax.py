"""JAX's arrays on the CPU, and its tracers, which have a type but no elements yet."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fmatic.api.call.callee import Arguments, Callee, Convention, Keywords
from fmatic.api.foreign import jax_primitive
from fmatic.api.foreign.library import Viewable
from fmatic.api.foreign.operations import Operation
from fmatic.frontends.python.kernels import KernelSource
from fmatic.ir.trees import leaves
from fmatic.runtime.arrays import Array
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
        if not any(map(_is_traced, leaves(args, *kwargs.values()))):
            return self.call(kernel, args, kwargs)
        return jax_primitive.bound(*Operation.of(kernel, args, kwargs, jax.Array))


def _is_traced(value: object) -> bool:
    return isinstance(value, jax.core.Tracer)


LIBRARY = Jax()
