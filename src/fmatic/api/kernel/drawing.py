"""Calls of kernels that draw from NumPy's random generators."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from fmatic.api.call.callee import Device
from fmatic.api.call.request import Routine
from fmatic.frontends.python.numpy.generators import address_of, owner_of, state_of
from fmatic.ir.errors import CompileError
from fmatic.ir.guarded import is_generator
from fmatic.ir.trees import mapped, regrouped
from fmatic.library.random.distributions import State
from fmatic.runtime.platform.pages import symbol_address


def with_states(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Passes each generator as arrays over its state, so that one compile serves them all."""
    named = {name: mapped(_as_state, value) for name, value in kwargs.items()}
    return function(*mapped(_as_state, args), **named)


def with_generators(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Undoes that, for a call that Python makes."""
    return function(*_with_owners(args), **{name: _with_owners(x) for name, x in kwargs.items()})


def _as_state(value: object) -> object:
    return state_of(value) if is_generator(value) else value


def _with_owners(tree: Any) -> Any:
    """The same tuples and lists, with each state turned back into its generator."""
    if isinstance(tree, State) or not isinstance(tree, (tuple, list)):
        return owner_of(tree)
    return regrouped(type(tree), map(_with_owners, tree))


def prepare(routine: Routine, device: Device) -> None:
    """For a routine that has a generator's state among its arguments. Tuning it would draw too."""
    if device.is_gpu:
        raise refusal("on a GPU")
    if finish := routine.finish:
        routine.finish = lambda answer: _with_owners(finish(answer))
    routine.takes_locks, routine.options = True, replace(routine.options, tune=False)
    routine.program = replace(routine.program, linker=lambda x: address_of(x) or symbol_address(x))


def refusal(where: str) -> CompileError:
    return CompileError(
        f"NumPy's random generators live in Python, so code {where} cannot draw from them",
        advice="Use `fm.random`, which needs only a seed.",
    )
