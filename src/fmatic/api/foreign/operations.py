"""A call as PyTorch and JAX see an operation: a pure function of a flat list of values.

The values are arrays and then Python's numbers. All else in the call is fixed. An operation's
derivatives, and its map over a stack, are operations too, each of them one kernel.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import numpy as np

from fmatic.api.call.callee import Arguments, Callee, Keywords, require_pure
from fmatic.api.call.host import Host
from fmatic.api.call.request import Routine
from fmatic.frontends.python.derivatives.request import Applied, Slot, Step
from fmatic.frontends.python.kernels import KernelSource
from fmatic.ir.known import Handle
from fmatic.ir.signature import ArrayType
from fmatic.ir.trees import leaves, mapped, regrouped
from fmatic.runtime.jit.specialisation import answer_from, settled

T = TypeVar("T")
_NUMBERS = int, float, complex


def _operation(step: Step, *argument: object) -> object:
    return step(*argument)


class Operation:
    def __init__(
        self,
        function: Callee,
        step: Step,
        source: KernelSource | None,
        parent: Operation | None = None,
    ) -> None:
        """`function` is what the user called, and `source` the kernel that it amounts to."""
        self.function, self.step, self._source, self.parent = function, step, source, parent
        self._kept: dict[Hashable, Any] = {}

    @staticmethod
    def of(
        function: Callee,
        args: Arguments,
        kwargs: Keywords,
        array_type: type,
        symbols: tuple[type, ...] = (),
    ) -> tuple[Operation, list[Any]]:
        """With its values. Their arrays are of `array_type`, or NumPy's. `symbols` are numbers."""
        convention = function.convention
        source = convention.item_kernel(args, kwargs) if convention else function
        arrays: list[Any] = []
        numbers: list[Any] = []
        form: list[Any] = [*kwargs]

        def sorted_out(value: Any) -> object:
            """A drop-in's numbers are subscripts and options."""
            if isinstance(value, list) and not convention and _are_numbers(value):
                value = np.array(value)
            if isinstance(value, (tuple, list)):
                form.append((type(value), len(value)))
                return regrouped(type(value), map(sorted_out, value))
            is_array = isinstance(value, (array_type, np.ndarray))
            if is_array or (not convention and isinstance(value, np.generic)):
                arrays.append(value)
                found = Slot(len(arrays) - 1)
            elif type(value) in symbols or (type(value) in _NUMBERS and not convention):
                numbers.insert(0, value)
                found = Slot(-len(numbers))
            else:
                is_plain = isinstance(value, (*_NUMBERS, str, np.generic))
                form.append((type(value), repr(value) if is_plain else id(value)))
                return value
            form.append(found.place)
            return found

        given = tuple(map(sorted_out, args))
        step = Applied(source, given, {name: sorted_out(x) for name, x in kwargs.items()})
        kernel = source if isinstance(source, KernelSource) else None
        made = Operation(function, step, kernel)
        if convention and any(isinstance(x, Handle) for x in args):  # which must not be kept alive
            return made, arrays
        return function.specialise((Operation, source, *form), lambda: made), arrays + numbers

    def kept(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._kept:
            self._kept.setdefault(key, make())
        found: T = self._kept[key]
        return found

    def then(self, kind: Callable[..., Step], *options: Hashable) -> Operation:
        """What a `Pullback`, or any other step around a step, makes of this one."""
        return self.kept(
            (kind, *options),
            lambda: Operation(self.function, kind(self.step, *options), self._source, self),
        )

    @property
    def _kernel(self) -> Callee:
        kind: Any = type(self._source)  # `Kernel`, whose module imports this one
        kernel: Callee = self.kept("kernel", lambda: kind(_operation))
        return kernel

    def arguments(self, values: Sequence[object]) -> tuple[Arguments, Keywords]:
        assert isinstance(self.step, Applied)
        return self.step.arguments(values)

    def __call__(self, values: Sequence[object]) -> Any:
        if not isinstance(self.step, Applied):
            return self._kernel(self.step, *values)
        args, kwargs = self.arguments(values)
        return self.function(*args, **kwargs)

    def routine(self, values: Sequence[object]) -> Routine:
        """For dense arrays, each given by its type. Every result is one too."""

        def make() -> Routine:
            run = self._kernel.for_types((self.step, *values), {})
            if run.written and isinstance(self.step, Applied):  # to name the user's own parameter
                require_pure(self.function, self.function.for_types(*self.arguments(values)))
            require_pure(self.function, run)
            return run.routine

        key: tuple[Any, ...] = tuple(
            x if isinstance(x, (ArrayType, int)) else type(x) for x in values
        )
        return Host(self._kernel).routine(key, make)

    def outline(self, values: Sequence[object]) -> Any:
        """The answer, with the type of each result in its place."""
        routine = self.routine(values)
        signature = routine.program.signature
        return answer_of(routine, [x.type for x in signature.arguments + signature.results])


def _are_numbers(items: list[object]) -> bool:
    return all(isinstance(x, (*_NUMBERS, np.generic)) for x in leaves(items))


def answer_of(routine: Routine, values: Sequence[object]) -> Any:
    """`values` has something for each of the program's arguments and results."""
    returns = settled(routine.returns, routine.program.signature)
    return answer_from(values, returns, routine.finish)


def flat(answer: object) -> list[Any]:
    return [x for x in leaves(answer) if x is not None]


def like(answer: object, results: Sequence[object]) -> Any:
    """The inverse of `flat`."""
    rest = iter(results)
    return mapped(lambda x: None if x is None else next(rest), answer)
