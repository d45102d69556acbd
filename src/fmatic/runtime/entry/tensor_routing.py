"""Writes a route for a short call on PyTorch's tensors, which then never enters Python.

Its rows call PyTorch's own C functions: the guard and the allocator that `torch.compile` uses. So
a route serves one set of shapes. It writes to no argument, and each array that it gives is new. A
call that autograd records must enter Python, and its route spares it all decisions there.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from math import prod
from typing import Any

from fmatic.ir.signature import ArrayType, Element, evaluate
from fmatic.runtime.arrays import Array
from fmatic.runtime.entry.native import Native
from fmatic.runtime.entry.route import ANY, Place, Route, Unroutable, exactly, in_slot
from fmatic.runtime.entry.routing import Writer, expect_unchanged, passing_on, walk
from fmatic.runtime.entry.sources import Call, Path, Source
from fmatic.runtime.entry.watches import Item
from fmatic.runtime.jit.layout import Condition
from fmatic.runtime.jit.specialisation import Specialisation

_ADDRESSES = 1 << 20, ANY[1]  # a view of freed storage has a small one
_MOST_BYTES = 1 << 20  # of a result; NumPy's allocator is the faster for large ones


def _expect(route: Route, function: object, operands: Sequence[Place], answer: object) -> None:
    route.expect_identical(route.call(function, operands), answer)


def _expect_tensor(torch: Any, route: Route, place: Place, like: Any) -> None:
    route.expect_type(place, like.__class__)
    guards = torch._C._dynamo.guards
    guard = guards.TensorGuards(like, dynamic_dims_sizes=None, dynamic_dims_strides=None)
    _expect(route, guard.check, [place], True)


def _expect_no_modes(torch: Any, route: Route) -> None:
    """A tensor's guard sees transforms, tracers and autocast. The rest is tested here."""
    core, duals = torch._C, vars(torch.autograd.forward_ad)
    if duals["_current_level"] >= 0:
        raise Unroutable
    route.watch(Item(duals, "_current_level", duals["_current_level"]))
    _expect(route, core._len_torch_dispatch_stack, [], 0)
    _expect(route, core._is_torch_function_mode_enabled, [], False)


def recording_route(
    torch: Any, native: Native, call: Call, numbers: Collection[Path], function: object
) -> Route:
    """Passes to `function` the calls that differ only in the tensors' elements and in `numbers`."""
    route = Route(native, len(call.args), list(call.kwargs), 0)

    def leaf(path: Path, place: Place, value: Any) -> None:
        if isinstance(value, torch.Tensor):
            _expect_tensor(torch, route, place, value)
        elif path in numbers:
            route.expect_type(place, type(value))
        else:
            expect_unchanged(route, place, value)

    walk(route, call, leaf)
    _expect_no_modes(torch, route)
    _expect(route, torch.is_grad_enabled, [], True)
    return passing_on(route, function)


class TensorWriter(Writer):
    def __init__(
        self,
        torch: Any,
        view: Callable[[Any], Array],
        wrap: Callable[[Any], object],
        route: Route,
        code: Specialisation,
        values: list[Any],
    ) -> None:
        """`view` gives a tensor's memory, and `wrap` a tensor for one of NumPy's scalars."""
        self.torch, self.guards, self.wrap = torch, torch._C._dynamo.guards, wrap
        self.tensors = {n: x for n, x in enumerate(values) if isinstance(x, torch.Tensor)}
        views = [view(x) if n in self.tensors else x for n, x in enumerate(values)]
        super().__init__(route, code, views)
        returned = code.returns if isinstance(code.returns, tuple) else (code.returns,)
        if (
            any(argument.written for argument in code.signature.arguments)
            or any(result.computed for result in code.signature.results)
            or any(n is None or n < len(code.signature.arguments) for n in returned)
            or any(x.is_conj() or x.is_neg() or not x.numel() for x in self.tensors.values())
            or not hasattr(self.guards, "_empty_strided_cpu")
        ):
            raise Unroutable

    def test_arguments(self, call: Call, sources: Sequence[Source | None]) -> None:
        super().test_arguments(call, sources)
        _expect_no_modes(self.torch, self.route)
        if any(x.requires_grad for x in self.tensors.values()):
            _expect(self.route, self.torch.is_grad_enabled, [], False)

    def _take_array(self, index: int, place: Place, type: ArrayType) -> None:
        if (tensor := self.tensors.get(index)) is None:
            super()._take_array(index, place, type)
            return
        _expect_tensor(self.torch, self.route, place, tensor)
        self._find_data(index, place)

    def _take_scalar(self, place: Place, value: object, element: Element, slot: int) -> None:
        if self.frame.slots.index(slot) in self.tensors:
            raise Unroutable
        super()._take_scalar(place, value, element, slot)

    def _find_data(self, index: int, place: Place) -> None:
        route, slot = self.route, self.frame.slots[index]
        address = route.call(self.torch.Tensor.data_ptr, [place])
        route.invoke(route.native.intrinsic("unbox_int"), [address, route.slot_address(slot)], 0)
        route.expect(in_slot(slot), _ADDRESSES)

    def test_sizes(self, conditions: Sequence[Condition]) -> None:
        super().test_sizes(conditions)
        for name in self.frame.names:
            self.route.expect(self.route.named[name], exactly(self.sizes[name]))

    def _new_result(self, index: int, places: list[Place]) -> Place:
        made = self.route.call(self.guards._empty_strided_cpu, places)
        self._find_data(index, made)
        return made

    def _allocation(self, type: ArrayType) -> list[Place]:
        shape = tuple(evaluate(extent, self.sizes) for extent in type.shape)
        steps = tuple(evaluate(x, self.sizes) // type.element.size for x in type.byte_strides)
        dtype = getattr(self.torch, type.element.numpy_name)
        if not 0 < prod(shape) * type.element.size <= _MOST_BYTES or min(steps, default=0) < 0:
            raise Unroutable
        return [self.route.held(x) for x in (shape, steps, dtype)]

    def _object(self, index: int | None) -> Place:
        is_scalar = index is not None and index not in self.objects
        place = super()._object(index)
        if index is not None and is_scalar and not self.frame.values[index].weak:
            place = self.objects[index] = self.route.call(self.wrap, [place])
        return place
