"""Operations as one primitive of JAX. Each of its rules binds it again, for another operation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from fmatic.api.foreign import xla
from fmatic.api.foreign.operations import Operation, answer_of, flat, like
from fmatic.frontends.python.derivatives.request import Mapped, Narrowed, Pullback, Pushforward
from fmatic.ir.records import entity
from fmatic.ir.signature import ArrayType, evaluate
from fmatic.runtime.arrays import dtype_of, element_of
from fmatic.runtime.platform.host import host_target

Arrays = Sequence[Any]

_primitive = Primitive("fmatic")
_primitive.multiple_results = True


@entity
class _Call:
    """The primitive's parameter: all of a call but its arrays."""

    operation: Operation
    numbers: Sequence[object]

    def __repr__(self) -> str:
        return f"{type(self.operation.step).__name__}({self.operation.function.__name__})"

    def __call__(self, *arrays: Any) -> list[Any]:
        """Under `shard_map`, every array is first made to vary along the same axes."""
        own = [jax.typeof(x).mat.varying for x in arrays]
        missing = [tuple(frozenset().union(*own) - axes) for axes in own]
        pairs = zip(arrays, missing, strict=True)
        alike = (jax.lax.pcast(x, axes, to="varying") if axes else x for x, axes in pairs)
        return list(_primitive.bind(*alike, call=self))

    def then(self, *step: Any) -> _Call:
        return _Call(self.operation.then(*step), self.numbers)

    @property
    def narrowed(self) -> Operation:
        """The operation, with results in dtypes that JAX has."""
        return self.operation if jax.config.jax_enable_x64 else self.operation.then(Narrowed)

    def types(self, arrays: Arrays) -> list[object]:
        return [*map(_type_of, arrays), *self.numbers]


def bound(operation: Operation, values: Sequence[Any]) -> Any:
    """The answer of a call among tracers."""
    arrays = [jnp.asarray(x) for x in values if hasattr(x, "dtype")]
    call = _Call(operation, values[len(arrays) :])
    return like(operation.outline(call.types(arrays)), call(*arrays))


def _type_of(array: Any) -> ArrayType:
    if not all(isinstance(extent, int) for extent in array.shape):
        raise TypeError(f"a kernel cannot be traced for the symbolic shape {array.shape}")
    if not isinstance(array.dtype, np.dtype) or (element := element_of(array.dtype)) is None:
        raise TypeError(f"an array has the dtype {array.dtype}, which kernels do not take")
    return ArrayType(element, tuple(array.shape))


def _shaped(kind: Any, operand: Any) -> Any:
    """A result's type, from ours. It varies over devices as any operand does."""
    dtype = jax.dtypes.canonicalize_dtype(dtype_of(kind.element))
    shape = tuple(evaluate(n, {}) for n in kind.shape)
    given = operand if isinstance(operand, jax.core.ShapedArray) else jax.typeof(operand)
    whole = jax.NamedSharding(given.sharding.mesh, jax.P())
    return jax.core.ShapedArray(shape, dtype, sharding=whole, manual_axis_type=given.mat)


def _result_types(*arrays: Any, call: _Call) -> list[Any]:
    return [_shaped(x, arrays[0]) for x in flat(call.operation.outline(call.types(arrays)))]


def _computed(call: _Call, types: Arrays, *arrays: Any) -> list[Any]:
    """Through Python, in the host's memory."""
    results = flat(call.operation([*map(np.asarray, arrays), *call.numbers]))
    return [np.asarray(x, kind.dtype) for x, kind in zip(results, types, strict=True)]


def _eagerly(*arrays: Any, call: _Call) -> list[Any]:
    return list(map(jnp.asarray, _computed(call, _result_types(*arrays, call=call), *arrays)))


def _by_callback(*arrays: Any, call: _Call) -> Any:
    types = _result_types(*arrays, call=call)
    return jax.pure_callback(partial(_computed, call, types), types, *arrays)


def _lowered_for_cpu(context: Any, *arrays: Any, call: _Call) -> Any:
    keep = context.module_context.add_host_callback
    return mlir.lower_fun(partial(_by_foreign_call, keep, call))(context, *arrays)


def _by_foreign_call(keep: Callable[[object], None], call: _Call, *arrays: Any) -> Any:
    routine = call.narrowed.routine(call.types(arrays))
    held = [table.value for table in routine.held]
    types = [_shaped(x.type, arrays[0]) for x in routine.program.signature.results]
    keep(described := xla.Described(routine, len(arrays), call.numbers, held))
    results = jax.ffi.ffi_call(xla.target(), types)(*arrays, call=np.int64(described.address))
    passed = len(routine.program.signature.arguments) - len(held) - len(arrays)
    values = [*arrays, *[None] * passed, *held, *results]
    return list(map(jnp.asarray, flat(answer_of(routine, values))))


def _is_inexact(array: Any) -> bool:
    return bool(jnp.issubdtype(array.dtype, jnp.inexact))


def _jvp(primals: Arrays, tangents: Arrays, *, call: _Call) -> tuple[Arrays, Arrays]:
    results = call(*primals)
    places = tuple(n for n, x in enumerate(tangents) if type(x) is not ad.Zero)
    along = call.then(Pushforward, places)
    found = iter(
        along(*(tangents[n] for n in places), *primals) if any(map(_is_inexact, results)) else ()
    )
    zeros = (ad.Zero(jax.typeof(x).to_tangent_aval()) for x in results)
    pairs = zip(results, zeros, strict=True)
    return results, [next(found) if _is_inexact(x) else zero for x, zero in pairs]


def _transpose(upstream: Arrays, *arrays: Any, call: _Call) -> list[Any]:
    """The call is linear in its undefined arrays, so its pullback is the same at any of them."""
    places = tuple(n for n, x in enumerate(arrays) if ad.is_undefined_primal(x))
    results = tuple(n for n, x in enumerate(upstream) if type(x) is not ad.Zero)
    if not results:
        return [None] * len(arrays)
    cotangents = [upstream[n] for n in results]
    step, parent = call.operation.step, call.operation.parent
    if parent and isinstance(step, Pushforward) and places[-1] < len(step.places):
        # That spares a derivative of a derivative.
        along, values = tuple(step.places[n] for n in places), arrays[len(step.places) :]
        call = _Call(parent, call.numbers)
        inexact = [n for n, x in enumerate(_result_types(*values, call=call)) if _is_inexact(x)]
        results = tuple(inexact[n] for n in results)
    else:
        along = places
        values = tuple(
            jnp.zeros(x.aval.shape, x.aval.dtype) if n in places else x
            for n, x in enumerate(arrays)
        )
    gradients = call.then(Pullback, along, results)(*cotangents, *values)
    return list(map(dict(zip(places, gradients, strict=True)).get, range(len(arrays))))


def _batched(arrays: Arrays, axes: Sequence[int | None], *, call: _Call) -> tuple[Arrays, Arrays]:
    pairs = zip(arrays, axes, strict=True)
    stacks = [x if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in pairs]
    places = tuple(n for n, axis in enumerate(axes) if axis is not None)
    results = call.then(Mapped, places)(*stacks)
    return results, [0] * len(results)


_primitive.def_impl(_eagerly)
_primitive.def_abstract_eval(_result_types)
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
batching.primitive_batchers[_primitive] = _batched
mlir.register_lowering(_primitive, mlir.lower_fun(_by_callback))
if host_target():
    mlir.register_lowering(_primitive, _lowered_for_cpu, platform="cpu")
