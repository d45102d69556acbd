"""Operations as operators of PyTorch.

All go through `torch.ops.fmatic.run`, whose first argument names the operation. That dispatch is
slow, so plain tensors go round it. `_Recorded` has the rules for autograd and `torch.func`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any
from uuid import uuid4

import numpy as np
import torch

from fmatic.api.foreign.operations import Operation, flat, like
from fmatic.api.foreign.torch_memory import ELEMENTS, readable, tensor_of
from fmatic.frontends.python.derivatives.request import Mapped, Pullback, Pushforward
from fmatic.ir.errors import CompileError
from fmatic.ir.signature import ArrayType, Size, evaluate
from fmatic.runtime.arrays import overlap
from fmatic.runtime.tensors import Opaque, require_dense, require_memory, require_plain_tensor

Values = Sequence[Any]  # tensors, and then numbers
Places = tuple[int, ...]

_traced: dict[str, Operator] = {}  # for ever, since a graph holds only the name


class Operator:
    def __init__(self, operation: Operation) -> None:
        self.operation = operation
        # No graph that another process has saved or cached may take this one for its own.
        self.name = f"{operation.function.__name__}.{uuid4().hex}"

    @classmethod
    def of(cls, operation: Operation) -> Operator:
        return operation.kept(cls.__name__, lambda: cls(operation))

    def __call__(self, values: Values) -> Any:
        """The answer, in the tuples that the function returns."""
        if not are_plain(values):
            _require_traceable(values)
            return like(self.form(values), self._dispatched(values))
        self.operation.kept("pure", lambda: self.form(values))  # which refuses a write to a global
        answers: list[object] = []
        results = _Eager.apply(self, answers, *values)
        return like(answers.pop(), results)

    def results(self, values: Values) -> Values:
        if not are_plain(values):
            return self._dispatched(values)
        if any(map(needs_gradient, values)):
            found: Values = _Eager.apply(self, [], *values)
            return found
        return self.run(values, [])

    def _dispatched(self, values: Values) -> Values:
        tensors = [x for x in values if isinstance(x, torch.Tensor)]
        _traced[self.name] = self
        found: Values = torch.ops.fmatic.run(self.name, tensors, values[len(tensors) :])
        return found

    def run(self, values: Values, answers: list[object]) -> list[Any]:
        """Gives dense tensors that share no memory. Their form is added to `answers`."""
        given = [readable(x) if isinstance(x, torch.Tensor) else x for x in values]
        try:
            answer = self.operation(given)
        except ValueError as error:
            if "read-only" in str(error):
                self.operation.routine(_types(values, None))  # which says what is written
            raise
        answers.append(answer)
        arrays: list[Any] = []
        for array in map(np.asarray, flat(answer)):
            is_own = array.flags.c_contiguous and not any(overlap(array, x) for x in arrays)
            arrays.append(array if is_own else array.copy())
        return list(map(tensor_of, arrays))

    def _outline(self, values: Values) -> tuple[Any, dict[str, Any]]:
        """With the value of each named size. Symbols stay symbols, if the kernel allows."""
        sizes: dict[str, Any] = {}
        types = _types(values, sizes)
        with suppress(CompileError):
            if sizes and self.operation.routine(types).serves(sizes):
                return self.operation.outline(types), sizes
        return self.operation.outline(_types(values, None)), {}

    def form(self, values: Values) -> object:
        """The answer's tuples, with anything in place of each result."""
        return self._outline(values)[0]

    def empties(self, values: Values) -> list[Any]:
        """A tensor of the type of each result."""
        outline, sizes = self._outline(values)
        return [
            values[0].new_empty(
                [evaluate(extent, sizes) for extent in result.shape],
                dtype=getattr(torch, result.element.numpy_name),
            )
            for result in flat(outline)
        ]

    def pulled_back(self, values: Values, cotangents: Mapping[int, Any], places: Places) -> Values:
        """`cotangents` has those of some results, by their numbers."""
        pullback = self.operation.then(Pullback, places, tuple(cotangents))
        return Operator.of(pullback).results([*cotangents.values(), *values])

    def pushed_forward(self, values: Values, tangents: Values, places: Places) -> Values:
        return Operator.of(self.operation.then(Pushforward, places)).results([*tangents, *values])

    def mapped(self, values: Values, places: Places) -> Values:
        return Operator.of(self.operation.then(Mapped, places)).results(values)


def _require_traceable(values: Values) -> None:
    if torch._C._get_tracing_state():
        raise Opaque("`torch.jit` is tracing this call; use `torch.export`")
    for value in values:
        if isinstance(value, torch.Tensor):
            require_dense(torch, value)


def _types(values: Values, sizes: dict[str, Any] | None) -> list[object]:
    """Symbolic extents are named in `sizes`. Without it, the graph is made to assume each."""
    names: dict[str, str] = {}

    def size(extent: Any) -> Size:
        if sizes is None or not isinstance(extent, torch.SymInt):
            return int(extent)
        sizes[name := names.setdefault(str(extent), f"n{len(names)}")] = extent
        return name

    def typed(value: Any) -> object:
        if not isinstance(value, torch.Tensor):
            kind = {torch.SymInt: int, torch.SymFloat: float}.get(type(value))
            return kind(value) if kind else value
        if value.dtype not in ELEMENTS:
            raise Opaque(f"the memory of a tensor of {value.dtype} cannot be read")
        return ArrayType(ELEMENTS[value.dtype], tuple(map(size, value.shape)))

    return list(map(typed, values))


def needs_gradient(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.requires_grad and torch.is_grad_enabled()


def are_plain(values: Values) -> bool:
    """Whether nothing but autograd is watching the tensors."""
    try:
        for value in values:
            if isinstance(value, torch.Tensor):
                require_plain_tensor(torch, value)
    except Opaque:
        return False
    return not torch._C._are_functorch_transforms_active()


def _is_inexact(tensor: Any) -> bool:
    return bool(tensor.is_floating_point() or tensor.is_complex())


class _Recorded(torch.autograd.Function):  # type: ignore[misc]
    """Each rule is made of operators, and so has derivatives of its own."""

    @staticmethod
    def forward(operator: Operator, _: object, *values: Any) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return tuple(operator._dispatched(values))

    @staticmethod
    def setup_context(context: Any, inputs: Values, results: Values) -> None:
        context.operator, _, *values = inputs
        tensors = [x for x in values if isinstance(x, torch.Tensor)]
        context.numbers, context.is_inexact = values[len(tensors) :], [*map(_is_inexact, results)]
        context.save_for_backward(*tensors)
        context.save_for_forward(*tensors)
        context.mark_non_differentiable(*(x for x in results if not _is_inexact(x)))
        # What has no tangent or cotangent is left out. Zero times its derivative may be NaN.
        context.set_materialize_grads(False)

    @staticmethod
    def backward(context: Any, *upstream: Any) -> Any:
        values = [*context.saved_tensors, *context.numbers]
        places = tuple(n for n, is_needed in enumerate(context.needs_input_grad[2:]) if is_needed)
        cotangents = {n: x for n, x in enumerate(upstream) if x is not None and _is_inexact(x)}
        gradients = context.operator.pulled_back(values, cotangents, places) if cotangents else ()
        found = dict(zip(places, gradients, strict=False))
        return None, None, *map(found.get, range(len(values)))

    @staticmethod
    def jvp(context: Any, _operator: None, _answers: None, *tangents: Any) -> Any:
        # PyTorch turns forward mode off here, which would drop the tangents of outer transforms.
        forward = torch.autograd.forward_ad
        primals = [forward.unpack_dual(x).primal for x in context.saved_tensors]
        places = tuple(n for n, x in enumerate(tangents) if x is not None and _is_inexact(x))
        with forward._set_fwd_grad_enabled(True):
            values, given = [*primals, *context.numbers], [tangents[n] for n in places]
            found = iter(context.operator.pushed_forward(values, given, places))
        return tuple(next(found) if is_inexact else None for is_inexact in context.is_inexact)

    @staticmethod
    def vmap(_: object, axes: Values, operator: Operator, _answers: object, *values: Any) -> Any:
        pairs = list(zip(values, axes[2:], strict=True))
        stacks = [x if axis is None else x.movedim(axis, 0) for x, axis in pairs]
        places = tuple(n for n, (_, axis) in enumerate(pairs) if axis is not None)
        return tuple(operator.mapped(stacks, places)), 0


class _Eager(torch.autograd.Function):  # type: ignore[misc]
    """For plain tensors. PyTorch applies a function without `setup_context` much sooner."""

    @staticmethod
    def forward(context: Any, operator: Operator, answers: list[object], *values: Any) -> Any:
        results = tuple(operator.run(values, answers))
        _Recorded.setup_context(context, (operator, answers, *values), results)
        return results

    backward = _Recorded.backward


def _named(name: str) -> Operator:
    if name not in _traced:
        raise RuntimeError(
            f"this graph calls the kernel `{name.rpartition('.')[0]}` of another process; "
            "trace or export it again in this one"
        )
    return _traced[name]


def _run(name: str, tensors: Values, numbers: Values) -> list[Any]:
    for tensor in tensors:
        require_memory(tensor)
    return _named(name).run([*tensors, *numbers], [])


def _recorded(name: str, tensors: Values, numbers: Values) -> list[Any]:
    return list(_Recorded.apply(_named(name), None, *tensors, *numbers))


def _transformed(name: str, tensors: Values, numbers: Values) -> list[Any]:
    """`torch.func` has a rule for an `autograd.Function` in each transform but `functionalize`."""
    transform = torch._functorch.pyfunctorch.retrieve_current_functorch_interpreter()
    if transform.key() != torch._C._functorch.TransformType.Functionalize:
        return _recorded(name, tensors, numbers)
    functional = torch._subclasses.functional_tensor.FunctorchFunctionalizeAPI(transform)
    for tensor in filter(torch._is_functional_tensor, tensors):
        torch._sync(tensor)
    inner = functional.unwrap_tensors(tensors)
    with functional.redispatch_to_next():
        return list(functional.wrap_tensors(torch.ops.fmatic.run(name, inner, numbers)))


_library = torch.library.Library("fmatic", "DEF")
_library.define("run(str name, Tensor[] tensors, Scalar[] numbers) -> Tensor[]")
_library.impl("run", _run, "CPU")
_library.impl("run", _recorded, "Autograd")
_library.impl("run", _transformed, "FuncTorchDynamicLayerFrontMode")
torch.library.register_fake(
    "fmatic::run",
    lambda name, tensors, numbers: _named(name).empties([*tensors, *numbers]),
    lib=_library,
)
