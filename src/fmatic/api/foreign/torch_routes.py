"""Which calls on plain tensors are left to the call entry."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from functools import partial
from typing import Any

import numpy as np
import torch

from fmatic.api.call.callee import Arguments, Callee, Keywords
from fmatic.api.call.host import Host
from fmatic.api.call.request import Run
from fmatic.api.foreign import dynamo
from fmatic.api.foreign.torch_memory import memory_of, tensor_of
from fmatic.api.foreign.torch_operators import Operator, Values
from fmatic.frontends.python.derivatives.request import Applied, Slot
from fmatic.ir.known import Handle
from fmatic.ir.trees import leaves, mapped
from fmatic.runtime.entry.routing import running_route
from fmatic.runtime.entry.sources import Call
from fmatic.runtime.entry.tensor_routing import TensorWriter, recording_route

_REPEATS = 3  # of a call, before it is worth a route
_MOST_ROUTES = 24  # of one function, since a call of other shapes tries each in turn
_MOST_COUNTED = 512

_writer = partial(TensorWriter, torch, memory_of, lambda x: tensor_of(np.asarray(x)))


class _Counts:
    def __init__(self) -> None:
        self.calls: Counter[Hashable] = Counter()
        self.routes = 0


def note_call(function: Callee, args: Arguments, kwargs: Keywords) -> None:
    """This call has been served from the tensors' memory."""
    if _deserves_route(function, args, kwargs):
        _add_route(function, args, kwargs)


def note_recorded_call(
    operator: Operator, values: Values, args: Arguments, kwargs: Keywords
) -> None:
    """This call of plain tensors has been served by `operator`, for autograd to record."""
    function, step = operator.operation.function, operator.operation.step
    assert isinstance(step, Applied)
    if not _deserves_route(function, args, kwargs):
        return
    slots, given = [*step.args, *step.kwargs.values()], [*args, *kwargs.values()]
    count = len(values)
    # Each value must be an argument as it is, and not in a tuple or a copy.
    places = {
        slot.place % count: n
        for n, (slot, x) in enumerate(zip(slots, given, strict=False))
        if isinstance(slot, Slot) and values[slot.place] is x
    }
    if len(places) < count or any(isinstance(x, Handle) for x in leaves(given)):
        return
    order, names = [places[n] for n in range(count)], [*range(len(args)), *kwargs]

    def recorded(*args: Any, **kwargs: Any) -> Any:
        if dynamo.is_tracing():
            return dynamo.traced(function, args, kwargs)
        given = (*args, *kwargs.values()) if kwargs else args
        return operator.eagerly([given[n] for n in order])

    call, numbers = Call(args, kwargs), [(names[n],) for n in order]
    function.remember(lambda native: recording_route(torch, native, call, numbers, recorded))


def _deserves_route(function: Callee, args: Arguments, kwargs: Keywords) -> bool:
    counts = function.specialise(_Counts, _Counts)
    if counts.routes >= _MOST_ROUTES or _is_watched():
        return False
    if len(counts.calls) > _MOST_COUNTED:
        counts.calls.clear()
    forms = (_form(x, function) for x in leaves(args, *kwargs.values()))
    counts.calls[key := (torch.is_grad_enabled(), *kwargs, *forms)] += 1
    # The first route may have been for run-time sizes, which give way once they are hot.
    counts.routes += (is_due := counts.calls[key] in (_REPEATS, 2 * _REPEATS))
    return is_due


def _is_watched() -> bool:
    """A route must not take any of these for the usual state of things."""
    return bool(torch._C._is_any_autocast_enabled() or torch._C._are_functorch_transforms_active())


def _form(value: Any, function: Callee) -> object:
    if isinstance(value, torch.Tensor):
        return type(value), value.dtype, value.shape, value.stride(), value.requires_grad
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape
    if isinstance(value, str) or (function.convention and isinstance(value, int)):
        return value
    return type(value) if isinstance(value, (int, float, complex, np.generic)) else id(value)


def _add_route(function: Callee, args: Arguments, kwargs: Keywords) -> None:
    view = partial(mapped, lambda x: memory_of(x) if isinstance(x, torch.Tensor) else x)
    run = Host(function).decided(Call(view(args), {name: view(x) for name, x in kwargs.items()}))
    if not isinstance(run, Run) or run.written or any(x.converter for x in run.operands):
        return
    code = run.routine.loaded
    # A kernel's `finish` may make views of NumPy's arrays. A drop-in's takes tensors too.
    if code is None or code.tuner or (code.finish and not function.convention):
        return
    sources, watches = [x.source for x in run.operands], [*run.routine.watches, *run.watches]
    rest = sources, run.conditions, watches, function.examines_failures(code, kwargs), _writer
    function.remember(lambda native: running_route(native, Call(args, kwargs), code, *rest))
