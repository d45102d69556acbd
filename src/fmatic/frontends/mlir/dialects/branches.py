"""Regions of several blocks, and the `cf` dialect that joins them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import islice

from xdsl import ir as mlir
from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Attribute, Block, Operation, SSAValue

from fmatic.frontends.graph import Edge, Node, structure
from fmatic.frontends.mlir import attributes as attrs
from fmatic.frontends.mlir.tensors.values import Tensor
from fmatic.frontends.mlir.translation import Data, Handler, Translation, flat_types, groups
from fmatic.ir import ops
from fmatic.ir.core import Op, Site, Value

Leave = Callable[[Operation], None]  # given the terminator that leaves a region, builds a `return`


def run_region(t: Translation, region: mlir.Region, arguments: Data, leave: Leave) -> None:
    if region.first_block is not region.last_block:
        _Graph(t, leave).build(region.blocks[0], arguments)
        return
    end = t.block(region.block, arguments)
    with t.at(end):
        leave(end)


def evaluate_region(
    t: Translation, region: mlir.Region, arguments: Data, types: Sequence[Attribute]
) -> Data:
    """Builds a region in line, and gives what it yields or returns."""
    if region.first_block is region.last_block:
        # A formula cannot outlast the values of this run of the region.
        results = t.data(t.block(region.block, arguments).operands)
        return [t.memory.in_memory(x) if isinstance(x, Tensor) and x.depth else x for x in results]
    block = t.b.block(flat_types(types))
    exits: list[Op] = []
    with t.b.inside(block.regions[0]):
        run_region(
            t,
            region,
            arguments,
            lambda end: exits.append(t.b.op(ops.RETURN, t.flatten(end.operands))),
        )
    for exit in exits:
        exit.code, exit.attr = ops.JUMP, block
    return t.rebuild(block.results, types)


class _Graph:
    def __init__(self, t: Translation, leave: Leave) -> None:
        self.t = t
        self.leave = leave
        self.nodes: dict[Block, Node] = {}
        self.pending: list[Block] = []

    def build(self, first: Block, arguments: Data) -> None:
        """A block is translated after one that branches to it, and so after its dominators."""
        t, body = self.t, self.t.b.region
        entry = Node((), t.b.location)
        self._fill(entry, first, arguments)
        while self.pending:
            block = self.pending.pop()
            node = self.nodes[block]
            t.b.region = node.region
            self._fill(node, block, t.rebuild(node.region.params, block.arg_types))
        t.b.region = body
        structure(entry, body)

    def _fill(self, node: Node, block: Block, arguments: Data) -> None:
        t = self.t
        t.b.region = node.region
        end = t.block(block, arguments)
        with t.at(end):
            node.location = t.b.location
            if end.name == "cf.br":
                node.edges = [self._edge(end.successors[0], end.operands)]
            elif end.name == "cf.cond_br":
                (condition,), *passed = groups(end)
                node.condition = t.scalar(condition)
                node.edges = [
                    self._edge(*pair) for pair in zip(end.successors, passed, strict=True)
                ]
            elif end.name == "cf.switch":
                self._switch(node, end)
            else:
                self.leave(end)

    def _edge(self, block: Block, values: Sequence[SSAValue]) -> Edge:
        if block not in self.nodes:
            self.nodes[block] = Node(flat_types(block.arg_types))
            self.pending.append(block)
        if len(values) != len(block.args):
            raise ValueError("a block has other arguments than it is given")
        return Edge(self.nodes[block], self.t.flatten(values))

    def _switch(self, node: Node, op: Operation) -> None:
        (flag,), passed, rest = groups(op)
        supply = iter(rest)
        default = self._edge(op.successors[0], passed)
        cases = attrs.listed(op, "case_values")
        sizes = attrs.listed(op, "case_operand_segments")
        tests: list[tuple[Value, Edge]] = [
            (self.t.b(ops.EQ, self.t.scalar(flag), case), self._edge(to, [*islice(supply, size)]))
            for case, to, size in zip(cases, op.successors[1:], sizes, strict=True)
        ]
        for condition, edge in tests:
            otherwise = Node((), node.location)
            node.condition, node.edges = condition, [edge, Edge(otherwise)]
            node = otherwise
        node.edges = [default]


def _assert(t: Translation, op: Operation) -> Data:
    message = attrs.required(op, "msg", StringAttr).data
    t.b.check(t.scalar(op.operands[0]), Site("AssertionError", message, t.b.location))
    return ()


HANDLERS: dict[str, Handler] = {"cf.assert": _assert}
