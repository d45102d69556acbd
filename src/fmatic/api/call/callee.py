"""What a device or another array library needs of anything that users call."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from operator import attrgetter
from types import ModuleType
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np

from fmatic.api.call.request import Decision, Request, Routine, Run
from fmatic.frontends.einsum.subscripts import Subscripts
from fmatic.ir.signature import Element, evaluate
from fmatic.ir.trees import mapped
from fmatic.lock import LOCK
from fmatic.machine.target import Target
from fmatic.runtime.arrays import Array, blank, dtype_of, type_of
from fmatic.runtime.entry.dispatch import Dispatcher
from fmatic.runtime.entry.sources import Call, Path
from fmatic.runtime.jit.layout import Layout
from fmatic.runtime.jit.specialisation import answer_from, settled

if TYPE_CHECKING:
    from fmatic.frontends.python.kernels import KernelSource
    from fmatic.runtime.gpu.device_call import Servers

Arguments = tuple[Any, ...]
Keywords = Mapping[str, Any]
R = TypeVar("R", bound=Routine)


class Convention(ABC):
    """How one of NumPy's functions takes its arguments."""

    name: str  # its place in NumPy and in the other array libraries, as in "linalg.solve"
    reference: Callable[..., Any]

    @abstractmethod
    def operand_places(self, args: Arguments) -> range: ...

    def out(self, args: Arguments, kwargs: Keywords) -> tuple[Any, Path]:
        """The argument that takes the result, or None, and the path to it."""
        return kwargs.get("out"), ("out",)

    def counterpart(self, library: ModuleType) -> Callable[..., Any]:
        """What takes the same call in another array library."""
        found: Callable[..., Any] = attrgetter(self.name)(library)
        return found

    def item_kernel(self, args: Arguments, kwargs: Keywords) -> KernelSource | None:
        """The kernel with a signature that this call amounts to, if any."""
        return None


class ProductConvention(Convention):
    """Of a function that subscripts describe."""

    calls_blas: ClassVar[bool]

    @abstractmethod
    def subscripts(self, args: Arguments, kwargs: Keywords) -> Subscripts:
        """Raises ValueError for anything that only NumPy should judge."""

    @abstractmethod
    def einsum(self) -> Callee:
        """The drop-in that computes this function's gradients."""


class Callee(Dispatcher):
    __name__: str
    convention: Convention | None = None  # of a drop-in, whose calls other libraries can serve
    gpu_servers: Servers | None = None

    def forget(self) -> None:
        super().forget()
        self.gpu_servers = None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def bind(self, call: Call) -> Request:
        """Looks at the call alone."""
        raise NotImplementedError

    def decide(self, request: Request, device: Device) -> Decision:
        """Runs nothing, and reads no array's elements."""
        raise NotImplementedError

    def for_types(self, args: Sequence[object], kwargs: Keywords) -> Run:
        """The routine for the very types of these arguments, even where it cannot run."""
        raise NotImplementedError


class Device:
    """Where a function's code is to run.

    This base serves code that is only looked at or written out: it compiles every extent in, and
    keeps nothing.
    """

    makes_views = False  # whether a kernel's results can share memory, and lie in any order
    follows_sizes = False  # whether small sizes that keep changing become run-time values

    def __init__(self, function: Callee, target: Target | None) -> None:
        self.function = function
        self.target = target

    @property
    def is_gpu(self) -> bool:
        return self.target is not None and self.target.architecture == "ptx"

    def decided(self, call: Call) -> Decision:
        return self.decision(self.function.bind(call))

    def decision(self, request: Request) -> Decision:
        with LOCK:
            return self.function.decide(request, self)

    def layout(
        self,
        arrays: Sequence[Array],
        loose: Sequence[Collection[int]],
        family: Hashable,
        fixed: Collection[int],
    ) -> Layout:
        """The types to compile for. `Dispatcher.describe` says what the arguments are."""
        return Layout(tuple(map(type_of, arrays)), {}, {}, 0, False, [])

    def routine(self, key: Hashable, make: Callable[[], R]) -> R:
        """What `make` gives, now or for an earlier call with this key."""
        return make()

    def serving(self, key: Hashable, make: Callable[[], R], sizes: Mapping[str, int]) -> R:
        """The same, where a routine may hold for only some of the sizes that share a key."""
        earlier: list[R] = []
        while not (routine := self.routine((key, len(earlier)), make)).serves(sizes):
            earlier.append(routine)
        if earlier and not routine.loaded:
            routine.twin = next((x for x in earlier if x.text == routine.text), None)
        return routine


class LiveDevice(Device):
    """One that runs code, and keeps it for as long as its assumptions hold."""

    def routine(self, key: Hashable, make: Callable[[], R]) -> R:
        found = self.function.specialise((self.target, key), make)
        if not found.is_current():
            self.function.forget()
            found = self.function.specialise((self.target, key), make)
        return found


def require_pure(function: Callee, run: Run) -> None:
    if run.routine.takes_locks:
        raise TypeError(
            f"{function!r} draws from a NumPy generator, which a traced or lazy call cannot do; "
            "use `fm.random`"
        )
    if run.written:
        raise TypeError(
            f"{function!r} writes to `{run.written[0].name}`, which a traced, differentiated or "
            "lazy call cannot do; work on a copy, and return that"
        )
    if any(result.computed for result in run.routine.program.signature.results):
        raise TypeError(
            f"the shape of a result of {function!r} depends on values, and a traced or lazy "
            "call has to know it beforehand; return a large enough array and the count"
        )


def outline(function: Callee, args: Arguments, kwargs: Keywords) -> Any:
    """The answer with zeros for its elements, for a library that makes the call later."""
    require_pure(function, run := function.for_types(args, kwargs))
    routine, signature = run.routine, run.routine.program.signature
    values = [
        np.zeros((), dtype_of(kind))
        if isinstance(kind := value.type, Element)
        else blank([evaluate(extent, {}) for extent in kind.shape], dtype_of(kind.element))
        for value in (*signature.arguments, *signature.results)
    ]
    answer = answer_from(values, settled(routine.returns, signature), routine.finish)
    return mapped(lambda item: None if item is None else np.asarray(item), answer)
