"""Turns a graph of branches into `loop`, `block` and `if`.

A node goes where its one predecessor branches to it. A node with several goes after a `block`
around the code that its dominator leads to, and a loop's exit after a `block` around the loop, so
code that runs in sequence never nests. Nothing falls out of a loop or block: each is left by jumps,
which also carry the values that later code reads from inside.

A cycle that can be entered at several nodes first gets one header, which is told where to go on.
So do the many cases of a `switch` that fall into each other.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import count
from typing import NamedTuple

from fmatic.ir import ops
from fmatic.ir.builder import Builder
from fmatic.ir.core import Op, Region, Value, constant, i64
from fmatic.ir.errors import CompileError, Location
from fmatic.ir.types import I64, Type

DEEPEST = 64  # loops, blocks and branches, one inside the other
_MOST_JOINS = DEEPEST // 2  # after one node, each of which takes a block


class ScopeError(CompileError):
    """Memory is used outside the region that would hold its buffer."""


class _Irreducible(Exception):
    pass


class Edge(NamedTuple):
    target: Node
    values: Sequence[Value] = ()


class Node:
    """A basic block. Its region ends in `return` or `unreachable`, or else it has edges.

    Of two edges, the first is taken where `condition` holds.
    """

    __slots__ = ("condition", "edges", "is_case", "location", "region")

    def __init__(self, types: Iterable[Type] = (), location: Location | None = None) -> None:
        self.region = Region(types)
        self.location = location
        self.condition: Value | None = None
        self.edges: Sequence[Edge] = ()
        self.is_case = False  # a further test of a `switch`, which defines nothing for other nodes


def structure(entry: Node, body: Region) -> None:
    """Appends to `body` the graph from `entry`, which no edge enters. The nodes are used up."""
    layout = _laid_out(entry)
    if crowds := [joins for joins in layout.joins.values() if len(joins) > _MOST_JOINS]:
        for joins in crowds:
            _dispatcher(joins, layout.sources)
        layout = _laid_out(entry)
    emitter = _Emitter(layout)
    emitter.run(entry, body, 0)
    _Scopes(emitter.replaced).close(body)


def _laid_out(entry: Node) -> _Layout:
    try:
        return _Layout(entry)
    except _Irreducible:
        _merge_entries(entry)
        return _Layout(entry)


def _reverse_postorder(entry: Node, within: Container[Node] | None = None) -> list[Node]:
    order, seen, path = [], {entry}, [(entry, reversed(entry.edges))]
    while path:
        node, edges = path[-1]
        targets = (t for t, _ in edges if t not in seen and (within is None or t in within))
        target = next(targets, None)
        if target is None:
            order.append(node)
            path.pop()
        else:
            seen.add(target)
            path.append((target, reversed(target.edges)))
    return order[::-1]


def _merge_entries(entry: Node) -> None:
    """Gives each cycle one entry, from the outermost in. No value loses its dominance."""
    pending = [(entry, set(_reverse_postorder(entry)), 0)]
    while pending:
        header, members, depth = pending.pop()
        if depth > DEEPEST:
            raise _too_deep(header)
        order = _reverse_postorder(header, members)
        sources: dict[Node, list[Node]] = {node: [] for node in order}
        for node in order:
            for target, _ in node.edges:
                if target in members and target is not header:
                    sources[target].append(node)
        for cycle in _cycles(order, sources):
            inside = set(cycle)
            first, *others = [node for node in cycle if not inside.issuperset(sources[node])]
            if others:
                tests = _dispatcher([first, *others], sources)
                first, inside = tests[0], inside.union(tests)
            pending.append((first, inside, depth + 1))


def _cycles(order: list[Node], sources: dict[Node, list[Node]]) -> Iterator[list[Node]]:
    """The strongly connected components of several nodes, by Kosaraju's method."""
    seen = set()
    for start in order:
        if start not in seen:
            seen.add(start)
            component = [start]
            for node in component:
                component += (fresh := [x for x in dict.fromkeys(sources[node]) if x not in seen])
                seen.update(fresh)
            if len(component) > 1:
                yield component


def _dispatcher(entries: list[Node], sources: dict[Node, list[Node]]) -> list[Node]:
    """Tests that now lie before each entry. The first takes its number, and the values for all."""
    # Entries share the places for their values: each takes the first ones of the right types.
    places: dict[tuple[Type, int], int] = {}
    owned = []
    for node in entries:
        counts = defaultdict[Type, Iterator[int]](count)
        keys = [(param.type, next(counts[param.type])) for param in node.region.params]
        owned.append([places.setdefault(key, len(places)) for key in keys])
    tests = [Node([I64, *(type for type, _ in places)], entries[0].location)]
    number, *carried = tests[0].region.params
    zeros: list[Value] = [constant(type, 0) for type, _ in places]
    for at, (node, own) in enumerate(zip(entries, owned, strict=True)):
        for source in dict.fromkeys(sources[node]):
            edges = list(source.edges)
            for position, edge in enumerate(edges):
                if edge.target is node:
                    given = dict(zip(own, edge.values, strict=True))
                    values = [given.get(place, zero) for place, zero in enumerate(zeros)]
                    edges[position] = Edge(tests[0], [i64(at), *values])
            source.edges = edges
        test = tests[-1]
        test.edges = [Edge(node, [carried[place] for place in own])]
        if node is not entries[-1]:
            tests.append(Node(location=node.location))
            test.condition = Builder(test.region, node.location).integer(ops.EQ, number, at)
            test.edges = [*test.edges, Edge(tests[-1])]
    return tests


def _too_deep(node: Node) -> CompileError:
    cause = f"loops and branches nest more than {DEEPEST} deep"
    return CompileError(cause, node.location, "Move the inner part to a function of its own.")


class _Layout:
    """Where each node goes."""

    def __init__(self, entry: Node) -> None:
        order = _reverse_postorder(entry)
        self.rank = {node: rank for rank, node in enumerate(order)}
        self.sources: dict[Node, list[Node]] = {node: [] for node in order}  # by forward edges
        self.latches: dict[Node, list[Node]] = {}  # of each loop's header
        for node in order:
            for target, _ in node.edges:
                forward = self.rank[target] > self.rank[node]
                (self.sources if forward else self.latches).setdefault(target, []).append(node)
        self.headers: dict[Node, list[Node]] = {node: [] for node in order}  # outermost first
        for header in order:
            if header in self.latches:
                self._find_loop(header)
        self.dominator: dict[Node, Node] = {}
        self.joins: dict[Node, list[Node]] = {}
        self.exits: dict[Node, list[Node]] = {}
        owners = {node: self._place(node) for node in order[1:]}
        self.weight = dict.fromkeys(order, 1)  # the nodes that are emitted along with each
        for node, owner in reversed(owners.items()):
            self.weight[owner] += self.weight[node]

    def _find_loop(self, header: Node) -> None:
        if len(self.headers[header]) >= DEEPEST:
            raise _too_deep(header)
        members, pending = {header}, list(self.latches[header])
        while pending:
            node = pending.pop()
            if self.rank[node] < self.rank[header]:
                raise _Irreducible
            if node not in members:
                members.add(node)
                pending += self.sources[node] + self.latches.get(node, [])
        for node in members:
            self.headers[node].append(header)

    def _place(self, node: Node) -> Node:
        *others, dominator = self.sources[node]
        for other in reversed(others):
            while other is not dominator:
                if self.rank[other] > self.rank[dominator]:
                    other = self.dominator[other]
                else:
                    dominator = self.dominator[dominator]
        self.dominator[node] = dominator
        left = next((h for h in self.headers[dominator] if h not in self.headers[node]), None)
        if left is not None:
            self.exits.setdefault(left, []).append(node)
        elif others:
            # The cases that fall into each other belong together, whichever test they follow.
            while (
                dominator.is_case
                and self.headers[self.dominator[dominator]] == self.headers[dominator]
            ):
                dominator = self.dominator[dominator]
            self.joins.setdefault(dominator, []).append(node)
        return left or dominator


class _Emitter:
    def __init__(self, layout: _Layout) -> None:
        self.layout = layout
        self.blocks: dict[Node, Op] = {}  # that each node follows
        self.loops: dict[Node, Op] = {}
        self.replaced: dict[Value, Value] = {}

    def run(self, node: Node, region: Region, depth: int, values: Sequence[Value] = ()) -> None:
        """Emits `node` and all that it leads to. Only nesting recurses."""
        edge: Edge | None = Edge(node, values)
        while edge is not None:
            if depth > DEEPEST:
                raise _too_deep(edge.target)
            edge = self._enter(edge, region, depth)

    def _enter(self, edge: Edge, region: Region, depth: int) -> Edge | None:
        """Emits the edge's target, and gives what is to continue `region`."""
        node = edge.target
        if node not in self.layout.latches:
            self.replaced.update(zip(node.region.params, edge.values, strict=True))
            return self._body(node, region, depth)
        inner, levels, following = self._open(self.layout.exits.get(node, []), region, depth)
        loop = self.loops[node] = Builder(inner, node.location).loop(edge.values)
        (body,) = loop.regions
        body.params = node.region.params
        self._continue(self._body(node, body, levels + 1), body, levels + 1)
        Builder(inner).op(ops.UNREACHABLE)
        self._fill(self.layout.exits.get(node, []), depth)
        return following

    def _body(self, node: Node, region: Region, depth: int) -> Edge | None:
        region.ops += node.region.ops
        joins = self.layout.joins.get(node)
        if not joins:
            return self._branch(node, region, depth)
        inner, levels, following = self._open(joins, region, depth)
        self._continue(self._branch(node, inner, levels), inner, levels)
        self._fill(joins, depth)
        return following

    def _open(
        self, followers: list[Node], region: Region, depth: int
    ) -> tuple[Region, int, Edge | None]:
        """Nests a block for each follower. Gives the innermost, its depth and the last follower."""
        if depth + len(followers) >= DEEPEST and followers:
            raise _too_deep(followers[0])
        for node in reversed(followers):
            types = [param.type for param in node.region.params]
            self.blocks[node] = Builder(region, node.location).block(types)
            (region,) = self.blocks[node].regions
        return region, depth + len(followers), self._after(followers[-1]) if followers else None

    def _after(self, follower: Node) -> Edge:
        return Edge(follower, self.blocks[follower].results)

    def _fill(self, followers: list[Node], depth: int) -> None:
        """Puts each follower but the last into the block of the next."""
        for at, node in enumerate(followers[:-1], 1):
            (region,) = self.blocks[followers[at]].regions
            self._continue(self._after(node), region, depth + len(followers) - at)

    def _continue(self, edge: Edge | None, region: Region, depth: int) -> None:
        if edge is not None:
            self.run(edge.target, region, depth, edge.values)

    def _branch(self, node: Node, region: Region, depth: int) -> Edge | None:
        builder = Builder(region, node.location)
        if node.condition is None:
            return self._take(node.edges[0], builder) if node.edges else None
        # The lighter side goes into the `if` and the other after it, so a chain of tests is flat.
        weights = [0 if self._label(t) else self.layout.weight[t] for t, _ in node.edges]
        side = int(weights[1] < weights[0] or node.edges[0].target in self.loops)
        arms = builder.if_(node.condition).regions
        Builder(arms[1 - side]).yield_()
        arm = Builder(arms[side], node.location)
        self._continue(self._take(node.edges[side], arm), arm.region, depth + 1)
        return self._take(node.edges[1 - side], builder)

    def _label(self, target: Node) -> Op | None:
        return self.loops.get(target) or self.blocks.get(target)

    def _take(self, edge: Edge, builder: Builder) -> Edge | None:
        """Jumps, or gives the edge back if its target belongs here."""
        label = self._label(edge.target)
        if label is None:
            return edge
        builder.jump(label, *edge.values)
        return None


class _Scopes:
    """Makes each value visible where it is used, as a result of the blocks that hide it."""

    def __init__(self, replaced: dict[Value, Value]) -> None:
        self.replaced = replaced
        self.paths: dict[Region, tuple[tuple[Op, Region], ...]] = {}  # from the function's body
        self.home: dict[Value, Region] = {}
        self.jumps: dict[Op, list[tuple[Op, Region]]] = {}
        self.exported: dict[tuple[Op, Value], Value] = {}

    def close(self, region: Region, path: tuple[tuple[Op, Region], ...] = ()) -> None:
        self.paths[region] = path
        self.home.update(dict.fromkeys(region.params, region))
        for op in region.ops:
            op.operands = tuple([self._visible(self._meant(v), region) for v in op.operands])
            for inner in op.regions:
                self.close(inner, (*path, (op, inner)))
            for result in op.results:
                self.home[result] = region
            if op.code is ops.JUMP:
                self.jumps.setdefault(op.attr, []).append((op, region))

    def _meant(self, value: Value) -> Value:
        chain = []
        while value in self.replaced:
            chain.append(value)
            value = self.replaced[value]
        self.replaced.update(dict.fromkeys(chain, value))
        return value

    def _visible(self, value: Value, region: Region) -> Value:
        home = self.home.get(value, region)
        if home is region:
            return value
        here = self.paths[region]
        for level, step in enumerate(self.paths[home]):
            if level >= len(here) or here[level] != step:
                return self._exported(step[0], value)
        return value

    def _exported(self, block: Op, value: Value) -> Value:
        if (block, value) not in self.exported:
            _require_alive(value)
            for jump, region in self.jumps[block]:
                jump.operands += (self._visible(value, region),)
            block.results += (Value(value.type, block),)
            self.exported[block, value] = block.results[-1]
        return self.exported[block, value]


def _require_alive(pointer: Value) -> None:
    while pointer.op is not None and pointer.op.code is ops.OFFSET:
        pointer = pointer.op.operands[0]
    if pointer.op is not None and pointer.op.code is ops.BUFFER:
        cause = "this memory is allocated in a loop, and used on the way out of it"
        raise ScopeError(cause, pointer.op.location, "Allocate it before the loop.")
