"""Tensors that a loop carries, or that come out of a branch. Each has one buffer throughout."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from xdsl.dialects.builtin import TensorType
from xdsl.ir import Attribute, Operation, SSAValue

from fmatic.frontends.mlir.tensors.values import Storage, Tensor, is_tensor, share_memory
from fmatic.frontends.mlir.translation import Data, Translation
from fmatic.frontends.mlir.views import require_equal
from fmatic.ir.core import Op, Region, Value
from fmatic.ir.errors import CompileError


def plain(values: Iterable[SSAValue]) -> list[SSAValue]:
    return [value for value in values if not is_tensor(value)]


def plain_types(types: Iterable[Attribute]) -> list[Attribute]:
    return [type for type in types if not isinstance(type, TensorType)]


def merged(
    t: Translation, flat: Iterable[Value], tensors: Iterable[Tensor], types: Sequence[Attribute]
) -> Data:
    """Values of those types, of which `flat` has all that are no tensors."""
    others, supply = iter(t.rebuild(flat, plain_types(types))), iter(tensors)
    return [next(supply if isinstance(type, TensorType) else others) for type in types]


def _tensors(t: Translation, values: Iterable[SSAValue]) -> list[Tensor]:
    return [t.tensor(value) for value in values if is_tensor(value)]


def _write(t: Translation, tensor: Tensor, home: Tensor) -> None:
    assert home.view is not None
    for x, y in zip(tensor.shape, home.shape, strict=True):
        require_equal(t.b, x, y, "the extents of a tensor on two paths")
    t.memory.write(tensor, home.view)


def _is_same(x: Tensor, y: Tensor) -> bool:
    return x.view is not None and x.view == y.view and x.reads == y.reads


def carried_homes(
    t: Translation, op: Operation, first: int, results: Sequence[SSAValue] = ()
) -> list[Tensor]:
    """The tensors among a loop's operands from `first` on, in memory of the loop's own."""
    positions = [at for at in range(first, len(op.operands)) if is_tensor(op.operands[at])]
    given, homes = _tensors(t, op.operands[first:]), []
    for at, tensor in zip(positions, given, strict=True):
        result = results[at - first] if results else None
        if sum(not tensor.reads.isdisjoint(other.reads) for other in given) > 1:
            tensor = t.memory.copied(tensor, result)
        else:
            tensor = t.memory.for_update(op, at, tensor, result)
        assert tensor.view is not None
        homes.append(t.memory.held_in(tensor.view, Storage(is_writable=True)))
    return homes


def carry_on(t: Translation, homes: Sequence[Tensor], yielded: Sequence[SSAValue]) -> None:
    """At the end of a loop's body. All are read before any is overwritten."""
    pairs = zip(_tensors(t, yielded), homes, strict=True)
    moved = [(tensor, home) for tensor, home in pairs if not _is_same(tensor, home)]
    overwritten = [home for _, home in moved]
    safe = [t.memory.copied(x) if share_memory(x, overwritten) else x for x, _ in moved]
    for tensor, home in zip(safe, overwritten, strict=True):
        _write(t, tensor, home)


class Junction:
    """The tensors that leave `owner`, the last operation built, from several places inside it."""

    def __init__(self, t: Translation, owner: Op) -> None:
        self.t, self.owner, self.outside = t, owner, t.b.region
        self.exits: list[tuple[Region, int, list[Tensor]]] = []

    def leave(self, values: Sequence[SSAValue]) -> list[Value]:
        """Notes the tensors here, and gives the other values."""
        t = self.t
        self.exits.append((t.b.region, len(t.b.region.ops), _tensors(t, values)))
        return t.flatten(plain(values))

    def results(self, op: Operation) -> Data:
        inside = {x for region in self.owner.regions for x in region.params}
        for inner in (inner for region in self.owner.regions for inner in region.walk()):
            inside.update(inner.results, *(region.params for region in inner.regions))
        wanted = [result for result in op.results if is_tensor(result)]
        columns = list(zip(*(tensors for _, _, tensors in self.exits), strict=True))
        homes = [self._home(*pair, inside) for pair in zip(columns, wanted, strict=True)]
        for region, position, tensors in reversed(self.exits if homes else ()):
            with self.t.b.before(region, position):
                for tensor, home in zip(tensors, homes, strict=True):
                    if not _is_same(tensor, home):
                        _write(self.t, tensor, home)
        return merged(self.t, self.owner.results, homes, op.result_types)

    def _home(self, tensors: Sequence[Tensor], result: SSAValue, inside: set[Value]) -> Tensor:
        first = tensors[0]
        is_common = all(_is_same(first, x) for x in tensors)
        if (
            first.view
            and is_common
            and inside.isdisjoint((first.view.base, *first.view.strides, *first.shape))
        ):
            return first
        shape = []
        for extents in zip(*(x.shape for x in tensors), strict=True):
            shape += [x for x in extents if x not in inside][:1]
        if len(shape) < len(first.shape):
            raise CompileError("a tensor's extents must be known before the branch that makes it")
        with self.t.b.before(self.outside, self.outside.ops.index(self.owner)):
            return self.t.memory.held_in(self.t.memory.allocate(first.element, shape, result))
