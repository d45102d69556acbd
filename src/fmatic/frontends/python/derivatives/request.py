"""Which derivative of which function is asked for. Importing this does not load the translator."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import FunctionType

from fmatic.frontends.python.kernels import Axes, Core, KernelSource
from fmatic.frontends.python.refusals import BadType
from fmatic.ir.errors import CompileError, Location
from fmatic.ir.records import entity
from fmatic.ir.trees import mapped

Argnums = int | tuple[int, ...]


@entity
class Derivative:
    kind: str  # "grad", "value_and_grad" or "jacobian"
    function: object
    argnums: Argnums

    @staticmethod
    def of(kind: str, function: object, argnums: object) -> Derivative:
        """`kind` may also be "hessian"."""
        places = tuple(argnums) if isinstance(argnums, (tuple, list)) else (argnums,)
        numbers = tuple(place for place in places if type(place) is int)
        if not places or len(set(numbers)) < len(places):
            raise BadType(f"`argnums` is an integer or a tuple of different ones, not {argnums!r}")
        chosen = argnums if isinstance(argnums, int) else numbers
        if kind != "hessian":
            return Derivative(kind, function, chosen)
        gradient = Derivative("grad", function, chosen)
        first = gradient if gradient.is_sum else Derivative("jacobian", function, chosen)
        return Derivative("jacobian", first, chosen)

    @property
    def _own_core(self) -> Core | None:
        return self.function.core if isinstance(self.function, (KernelSource, Derivative)) else None

    @property
    def _own_inputs(self) -> tuple[Axes, ...]:
        if isinstance(self.function, Derivative):
            return self.function.inputs
        return self._own_core.inputs if self._own_core else ()

    @property
    def written(self) -> tuple[str, ...]:
        """The output parameters of the kernel that it is a derivative of."""
        if isinstance(self.function, Derivative):
            return self.function.written
        return self._own_core.written if self._own_core else ()

    @property
    def _places(self) -> tuple[int, ...]:
        return (self.argnums,) if isinstance(self.argnums, int) else self.argnums

    @property
    def is_sum(self) -> bool:
        """Whether it is a gradient along an argument that all of a stack's items share."""
        core = self._own_core
        if self.kind == "jacobian" or core is None or core.outputs != ((),):
            return False
        return any(not 0 <= place < len(core.inputs) for place in self._places)

    @property
    def inputs(self) -> tuple[Axes, ...]:
        """An item's axes in the first few arguments, if it is the derivative of each item."""
        return () if self.is_sum else self._own_inputs

    @property
    def core(self) -> Core | None:
        """Its signature, if its results are a flat list of items."""
        core, places = self._own_core, self._places
        if core is None or not all(0 <= place < len(core.inputs) for place in places):
            return None
        is_single = isinstance(self.argnums, int)
        is_flat = len(core.outputs) == 1 and len(places) > 1 and self.kind != "value_and_grad"
        if not (is_single or is_flat):
            return None
        if self.kind != "jacobian":
            value = ((),) * (self.kind == "value_and_grad")
            return Core(core.inputs, (*value, *(core.inputs[place] for place in places)))
        blocks = [output + core.inputs[place] for output in core.outputs for place in places]
        return Core(core.inputs, tuple(blocks))


class Step:
    """A function of a flat list of values, as the transforms of PyTorch and JAX make of a call."""

    def __call__(self, *values: object) -> object:
        raise CompileError("this call must be compiled, and fmatic cannot compile it here")


@entity
class Slot:
    """Stands for one of a step's values, among the arguments of a call."""

    place: int


@entity
class Applied(Step):
    """A call, as a function of the values for its slots."""

    function: object
    args: tuple[object, ...]
    kwargs: Mapping[str, object]

    def arguments(self, values: Sequence[object]) -> tuple[tuple[object, ...], dict[str, object]]:
        def filled(leaf: object) -> object:
            return values[leaf.place] if isinstance(leaf, Slot) else leaf

        named = {name: mapped(filled, x) for name, x in self.kwargs.items()}
        return mapped(filled, self.args), named


@entity
class Pullback(Step):
    """From a cotangent for each of `results`, and then the values, to one for each of `places`.

    Any other result is left out, since zero times its derivative may be NaN.
    """

    inner: Step
    places: tuple[int, ...]
    results: tuple[int, ...]


@entity
class Pushforward(Step):
    """From a tangent for each of `places`, and then the values, to one for each real result."""

    inner: Step
    places: tuple[int, ...]


@entity
class Mapped(Step):
    """Runs along a new first axis of the values at `places`, and of every result."""

    inner: Step
    places: tuple[int, ...]


@entity
class Conjugated(Step):
    """Takes the complex conjugates of the values at `places`, as each element is read."""

    inner: Step
    places: tuple[int, ...]


@entity
class Narrowed(Step):
    """Converts results of 64 bits to 32."""

    inner: Step


def chosen_places(argnums: Argnums, count: int) -> Sequence[int]:
    """Among `count` positional arguments."""
    places = (argnums,) if isinstance(argnums, int) else argnums
    if not all(-count <= place < count for place in places):
        raise BadType(f"`argnums` is {argnums}, and the call has {count} positional arguments")
    return [place % count for place in places]


def origin(function: object) -> object:
    """The user's own function that this is, or that it is a derivative of."""
    if isinstance(function, Derivative):
        return origin(function.function)
    if isinstance(function, KernelSource):
        return origin(getattr(function.py_func, "derivative", function.py_func))
    return function


def place_of(function: object) -> Location | None:
    if isinstance(function := origin(function), FunctionType):
        return Location(function.__code__.co_filename, function.__code__.co_firstlineno)
    return None
