"""What a tensor stands for, and when it gets memory.

A tensor is a formula for its element at an index. One that a single operation reads once stays a
formula, and so is fused into that consumer. So does one that only picks elements from memory, or is
the same number everywhere. Any other is evaluated into a buffer where it is defined.

A buffer is written in place only when no value that reads it has a later use.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from xdsl.dialects.builtin import TensorType
from xdsl.ir import Block, Operation, SSAValue

from fmatic.frontends.mlir.formulas import Calculator
from fmatic.frontends.mlir.views import Values, View, array, each_index, stored
from fmatic.ir.core import Value
from fmatic.ir.types import Type

_DEEPEST_FORMULA = 12  # operations, each of which calls the one before
SHAPE_QUERIES = frozenset(("tensor.dim", "tensor.rank", "hal.buffer_view.dim"))
_BRANCHES = frozenset(("scf.if", "scf.index_switch", "affine.if"))


@dataclass(eq=False, slots=True)
class Storage:
    """Memory behind tensors. `holders` are the values that may read it."""

    is_writable: bool
    holders: dict[SSAValue, None] = field(default_factory=dict)


@dataclass(frozen=True, eq=False, slots=True)
class Tensor:
    element: Type
    shape: Sequence[Value]
    at: Callable[[Values], Value]  # builds the code for one element
    reads: frozenset[Storage] = frozenset()
    is_cheap: bool = True  # an element takes at most a load
    depth: int = 0
    view: View | None = None  # if it is all of one storage, in C order
    is_blank: bool = False  # its elements mean nothing

    def picked(self, shape: Sequence[Value], source: Callable[[Values], Values]) -> Tensor:
        """Another tensor, whose element at an index is this one's at `source(index)`."""
        return formula(self.element, shape, lambda index: self.at(source(index)), [self], True)


def formula(
    element: Type,
    shape: Sequence[Value],
    at: Callable[[Values], Value],
    inputs: Sequence[Tensor] = (),
    only_picks: bool = False,
) -> Tensor:
    reads = frozenset(storage for x in inputs for storage in x.reads)
    is_cheap = only_picks and all(x.is_cheap for x in inputs)
    return Tensor(
        element, shape, at, reads, is_cheap, 1 + max((x.depth for x in inputs), default=0)
    )


def is_tensor(value: SSAValue) -> bool:
    return isinstance(value.type, TensorType)


def readers(value: SSAValue) -> list[Operation]:
    return [use.operation for use in value.uses if use.operation.name not in SHAPE_QUERIES]


class Memory:
    """Gives the tensors of one function their buffers."""

    def __init__(self, b: Calculator) -> None:
        self.b = b
        self.provided: dict[SSAValue, Value] = {}  # the memory for a value that is returned
        self.calls: list[Operation] = []  # those being built in line, outermost first
        self._positions: dict[Block, dict[Operation, int]] = {}

    def dense(self, element: Type, pointer: Value, shape: Sequence[Value]) -> View:
        return array(element, pointer, shape, self.b.c_order(shape, stored(element).size)[1:])

    def allocate(self, element: Type, shape: Sequence[Value], user: SSAValue | None = None) -> View:
        """For the value `user`, if one."""
        pointer = self.provided.pop(user, None) if user else None
        size = self.b.c_order(shape, stored(element).size)[0]
        return self.dense(element, pointer or self.b.buffer(size), shape)

    def held_in(self, view: View, storage: Storage | None = None) -> Tensor:
        """Without a `storage`, the view is of fresh memory."""
        reads = frozenset([storage or Storage(is_writable=True)])
        return Tensor(view.element, view.shape, lambda at: view.load(self.b, at), reads, view=view)

    def write(self, tensor: Tensor, target: View) -> None:
        if not tensor.is_blank:
            each_index(self.b, tensor.shape, lambda at: target.store(self.b, at, tensor.at(at)))

    def copied(self, tensor: Tensor, user: SSAValue | None = None) -> Tensor:
        view = self.allocate(tensor.element, tensor.shape, user)
        self.write(tensor, view)
        return self.held_in(view)

    def in_memory(self, tensor: Tensor) -> Tensor:
        return tensor if tensor.view else self.copied(tensor)

    def for_rereading(self, tensor: Tensor) -> Tensor:
        return tensor if tensor.is_cheap else self.copied(tensor)

    def settled(self, tensor: Tensor, value: SSAValue) -> Tensor:
        """What `value` is to stand for."""
        users = readers(value)
        is_fused = len(users) == 1 and users[0].parent is _block_of(value)
        if not (tensor.is_cheap or is_fused) or tensor.depth > _DEEPEST_FORMULA:
            tensor = self.copied(tensor, value)
        for storage in tensor.reads:
            storage.holders[value] = None
        return tensor

    def for_update(
        self, op: Operation, position: int, tensor: Tensor, result: SSAValue | None
    ) -> Tensor:
        """An operand of `op` in memory that `op` may overwrite, after it has read the others."""
        if not tensor.view or list(op.operands).count(op.operands[position]) > 1:
            return self.copied(tensor, result)
        (storage,) = tensor.reads
        if not (storage.is_writable and all(self._is_last_use(x, op) for x in storage.holders)):
            return self.copied(tensor, result)
        # Later operations of this block need not look at those values again.
        storage.holders = {x: None for x in storage.holders if _block_of(x) is not op.parent}
        return tensor

    def _is_last_use(self, value: SSAValue, op: Operation) -> bool:
        """Whether `value` is read neither inside `op`, nor at any time after it."""
        block = _block_of(value)
        for here in (op, *reversed(self.calls)):
            path = list(_outwards(here, block))
            if path[-1].parent is block:
                return all(self._is_done(user, path) for user in readers(value))
            if block.parent is not None and path[-1].parent_region() is block.parent:
                return False  # in another block of a graph
        return True  # its scope has ended

    def _is_done(self, user: Operation, path: Sequence[Operation]) -> bool:
        """`path` leads from the operation at hand out to the block that defines the value."""
        theirs = list(_outwards(user, path[-1].parent))
        if theirs[-1].parent is not path[-1].parent:
            return False
        for mine, other in zip(reversed(path), reversed(theirs), strict=False):
            if mine.parent is not other.parent:
                return True  # in another arm of a branch
            if mine is not other:
                return self._position(other) < self._position(mine)
            if mine is user:
                return mine is path[0] or mine.name in _BRANCHES
            if mine.name not in _BRANCHES:
                return False
        return False

    def _position(self, op: Operation) -> int:
        assert op.parent is not None
        if op.parent not in self._positions:
            self._positions[op.parent] = {x: at for at, x in enumerate(op.parent.ops)}
        return self._positions[op.parent][op]


def _block_of(value: SSAValue) -> Block:
    block = value.owner if isinstance(value.owner, Block) else value.owner.parent
    assert block is not None
    return block


def _outwards(op: Operation, block: Block | None) -> Iterator[Operation]:
    """`op` and those around it, as far as the one in the region of `block`."""
    region = block.parent if block else None
    while True:
        yield op
        outer = op.parent_op()
        if outer is None or op.parent_region() is region:
            return
        op = outer


def share_memory(tensor: Tensor, others: Iterable[Tensor]) -> bool:
    return any(not tensor.reads.isdisjoint(other.reads) for other in others)
