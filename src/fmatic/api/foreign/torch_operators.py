"""Operations as operators of PyTorch.

All go through `torch.ops.fmatic.run`, whose first argument names the operation. That dispatch is
slow, so plain tensors go round it. `_Recorded` has the rules for autograd and `torch.func`. An
operator runs by making a plain call, so nothing here depends on the device.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import compress, count, filterfalse
from typing import Any
from uuid import uuid4
from weakref import WeakValueDictionary

import torch

from fmatic.api.foreign import spelling
from fmatic.api.foreign.operations import Operation, flat, like
from fmatic.api.foreign.torch_memory import ELEMENTS, conjugated_places, own_tensors, resolved
from fmatic.frontends.python.derivatives.request import Conjugated, Mapped, Pullback, Pushforward
from fmatic.ir.errors import CompileError
from fmatic.ir.records import entity
from fmatic.ir.signature import ArrayType, Size, evaluate
from fmatic.runtime.tensors import Opaque, require_dense, require_memory, require_plain_tensor

Values = Sequence[Any]  # tensors, and then numbers
Places = tuple[int, ...]

_by_name: WeakValueDictionary[str, Operator] = WeakValueDictionary()
_in_graphs: set[Operator] = set()  # for ever, since a graph holds only the name


@entity
class _Float:
    """A Python float in a tensor. `torch.compile` would make a graph for each value of a number."""

    tensor: Any


class Operator:
    def __init__(self, operation: Operation) -> None:
        self.operation = operation
        self._pure: set[object] = set()

    @cached_property
    def name(self) -> str:
        """What is unique in it keeps PyTorch's caches from serving a kernel that has changed."""
        name = f"{spelling.spelt(self.operation)}#{uuid4().hex}"
        _by_name[name] = self
        return name

    @classmethod
    def of(cls, operation: Operation) -> Operator:
        return operation.kept(cls.__name__, lambda: cls(operation))

    def traced(self, values: Values) -> Any:
        """The answer, in the tuples that the function returns."""
        _require_traceable(values)
        return like(self.form(values), self._dispatched(values))

    def eagerly(self, values: Values) -> Any:
        """The same, for plain tensors."""
        answers: list[object] = []
        results = _apply_eagerly(self, answers, *values)
        return like(answers.pop(), results)

    def results(self, values: Values) -> Values:
        if not are_plain(values):
            return self._dispatched(values)
        if any(map(needs_gradient, values)):
            found: Values = _apply_eagerly(self, [], *values)
            return found
        return self.run(values, [])

    def _dispatched(self, values: Values) -> Values:
        tensors = [x for x in values if isinstance(x, torch.Tensor)]
        if torch._C._len_torch_dispatch_stack() or torch.compiler.is_compiling():
            _in_graphs.add(self)
        found: Values = torch.ops.fmatic.run(self.name, tensors, *_packed(values[len(tensors) :]))
        return found

    def run(self, values: Values, answers: list[object]) -> list[Any]:
        """Gives dense tensors that share no memory. Their form is added to `answers`."""
        self._require_pure(values)
        operation, places = self.operation, conjugated_places(values)
        if places and not operation.function.convention:
            operation = operation.then(Conjugated, places)
            values = [x.conj() if n in places else x for n, x in enumerate(values)]
        given = list(map(resolved, values))
        answers.append(answer := operation(given))
        if self.operation.function.written_sources:  # as for some shapes only
            self.form(values)
        return own_tensors(flat(answer), given)

    def _require_pure(self, values: Values) -> None:
        """Refuses a write to an argument or a global before it happens."""
        kinds = tuple([(x.dtype, x.ndim) for x in values if isinstance(x, torch.Tensor)])
        if kinds not in self._pure:
            self.form(values)
            self._pure.add(kinds)

    def _outline(self, values: Values) -> tuple[Any, dict[str, Any]]:
        """With the value of each named size. Symbols stay symbols, if the kernel allows."""
        sizes: dict[str, Any] = {}
        types = _types(values, sizes)
        with suppress(CompileError):
            if any(isinstance(x, torch.SymInt) for x in (*values, *sizes.values())):
                routine = self.operation.routine(types)
                signature = routine.program.signature
                # An integer that sets a size is compiled in, or has a name of its own.
                is_whole = len(signature.arguments) - len(routine.held) == len(values)
                if is_whole and sizes.keys() >= {*signature.names} and routine.serves(sizes):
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
        if isinstance(value, torch.SymInt):
            return int(value) if sizes is None else 1
        if not isinstance(value, torch.Tensor):
            return 0.0 if isinstance(value, (torch.SymFloat, _Float)) else value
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


def _save(context: Any, values: Values, results: Values) -> Values:
    """For the backward pass. Gives the tensors among `values`."""
    tensors = [x for x in values if isinstance(x, torch.Tensor)]
    context.numbers = values[len(tensors) :]
    context.save_for_backward(*tensors)
    if not all(map(_is_inexact, results)):
        context.mark_non_differentiable(*filterfalse(_is_inexact, results))
    # What has no tangent or cotangent is left out. Zero times its derivative may be NaN.
    context.set_materialize_grads(False)
    return tensors


class _Recorded(torch.autograd.Function):  # type: ignore[misc]
    """Each rule is made of operators, and so has derivatives of its own."""

    @staticmethod
    def forward(operator: Operator, _: object, *values: Any) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return tuple(operator._dispatched(values))

    @staticmethod
    def setup_context(context: Any, inputs: Values, results: Values) -> None:
        context.operator, _, *values = inputs
        context.save_for_forward(*_save(context, values, results))
        context.is_inexact = [*map(_is_inexact, results)]

    @staticmethod
    def backward(context: Any, *upstream: Any) -> Any:
        values = [*context.saved_tensors, *context.numbers]
        places = tuple(compress(range(len(values)), context.needs_input_grad[2:]))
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
        context.operator, results = operator, tuple(operator.run(values, answers))
        _save(context, values, results)
        return results

    backward = _Recorded.backward


_apply_eagerly = super(torch.autograd.Function, _Eager).apply  # without the checks for transforms


def _named(name: str) -> Operator:
    if (found := _by_name.get(name)) is None:  # the graph comes from another process
        _by_name[name] = found = Operator.of(spelling.read(name.rpartition("#")[0]))
        _in_graphs.add(found)
    return found


def _packed(numbers: Values) -> tuple[str, Values, Values]:
    """As JSON, with the symbolic ones apart. PyTorch cannot save a list of several types."""
    ints, floats = [], []

    def entry(number: Any) -> object:
        if isinstance(number, complex):
            return number.real, number.imag
        if isinstance(number, torch.SymInt):
            ints.append(number)
            return "int"
        if isinstance(number, torch.SymFloat):
            number = _Float(torch.ones((), dtype=torch.float64, device="cpu") * number)
        floats.append(number.tensor)
        return "float"

    return json.dumps(numbers, default=entry), ints, floats


def _values(tensors: Values, numbers: str, ints: Values, floats: Values) -> list[Any]:
    """From the operator's arguments."""
    symbols = {"int": iter(ints), "float": map(_Float, floats)}

    def number(entry: Any) -> object:
        if isinstance(entry, str):
            return next(symbols[entry])
        return complex(*entry) if isinstance(entry, list) else entry

    return [*tensors, *map(number, json.loads(numbers))]


def _run(name: str, *arguments: Any) -> list[Any]:
    def plain(value: Any) -> object:
        if isinstance(value, torch.Tensor):
            require_memory(value)
            return value.as_subclass(torch.Tensor).detach()
        return value.tensor.item() if isinstance(value, _Float) else value

    return _named(name).run(list(map(plain, _values(*arguments))), [])


def _recorded(name: str, *arguments: Any) -> list[Any]:
    return list(_Recorded.apply(_named(name), None, *_values(*arguments)))


def _transformed(name: str, tensors: Values, *rest: Any) -> list[Any]:
    """`torch.func` has a rule for an `autograd.Function` in each transform but `functionalize`."""
    transform = torch._functorch.pyfunctorch.retrieve_current_functorch_interpreter()
    if transform.key() != torch._C._functorch.TransformType.Functionalize:
        return _recorded(name, tensors, *rest)
    functional = torch._subclasses.functional_tensor.FunctorchFunctionalizeAPI(transform)
    for tensor in filter(torch._is_functional_tensor, tensors):
        torch._sync(tensor)
    inner = functional.unwrap_tensors((tensors, *rest))
    with functional.redispatch_to_next():
        return list(functional.wrap_tensors(torch.ops.fmatic.run(name, *inner)))


def _batched(name: str, *arguments: Any) -> list[Any]:
    """For the older `vmap` behind `is_grads_batched` and `vectorize`, one level at a time."""
    values = _values(*arguments)

    def stack(value: Any, level: int) -> Any:
        """A tensor that is not batched at this level would be expanded to any size asked for."""
        if not isinstance(value, torch.Tensor):
            return None
        found, other = (torch._remove_batch_dim(value, level, size, 0) for size in (0, 1))
        return found if found.shape[0] == other.shape[0] else None

    for level in count(1):
        stacks = {n: x for n, value in enumerate(values) if (x := stack(value, level)) is not None}
        if stacks:
            break
    given = [stacks.get(n, value) for n, value in enumerate(values)]
    return [torch._add_batch_dim(x, 0, level) for x in _named(name).mapped(given, tuple(stacks))]


_library = torch.library.Library("fmatic", "DEF")
_library.define(
    "run(str name, Tensor[] tensors, str numbers, SymInt[] ints, Tensor[] floats) -> Tensor[]"
)
_library.impl("run", _run, "CPU")
_library.impl("run", _run, "CUDA")
_library.impl("run", _recorded, "Autograd")
_library.impl("run", _batched, "Batched")
_library.impl("run", _transformed, "FuncTorchDynamicLayerFrontMode")
torch.library.register_fake(
    "fmatic::run", lambda name, *arguments: _named(name).empties(_values(*arguments)), lib=_library
)
