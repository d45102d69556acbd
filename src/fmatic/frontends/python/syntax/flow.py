"""A function's body, made ready to translate: fewer jumps, and which variables matter where."""

from __future__ import annotations

import ast
import inspect
from collections import Counter
from collections.abc import Iterator, Sequence
from copy import copy
from functools import cached_property
from inspect import Parameter
from typing import NamedTuple

from fmatic.ir.errors import CompileError, Location

RESULT = "return"  # the variable that holds a function's result; no user's can have this name
MOST_SINKS = 16  # early exits that become nested `else` branches, before the rest stay jumps

Names = frozenset[str]
Definition = ast.FunctionDef | ast.Lambda


class Crossing(NamedTuple):
    """The variables that a branch or loop assigns, and those that are read later."""

    assigned: Names
    live_after: Names
    live_at_head: Names = frozenset()


class Body:
    def __init__(self, node: Definition, file: str, lines: Sequence[str]) -> None:
        self.node = node
        self.file = file
        self.lines = lines
        self._texts: dict[int, str] = {}  # one copy of a line, however many places point into it
        self.name = node.name if isinstance(node, ast.FunctionDef) else "lambda"
        self.signature = _signature(node.args)
        written = node.body if isinstance(node.body, list) else [_at(ast.Return(node.body), node)]
        self.statements = _without_tail_jumps(written, ast.Return, MOST_SINKS)
        self.locals = _assigned(written) | {*self.signature.parameters}
        self.reads = Counter(name for statement in written for name in _read(statement))
        nodes = [node for statement in written for node in ast.walk(statement)]
        inner = [node for node in nodes if isinstance(node, Definition)]
        self._iterators = _iterators(nodes, self.locals) - {*self.signature.parameters}
        self.captured = frozenset(name for scope in inner for name in _read(scope))
        self.crossings: dict[ast.stmt, Crossing] = {}
        self._live(self.statements, frozenset([RESULT]), (frozenset(), frozenset()), record=True)

    @cached_property
    def last_return(self) -> ast.stmt | ast.expr:
        """Where to point for a fault in the result."""
        returns = [node for node in ast.walk(self.node) if isinstance(node, ast.Return)]
        return max(returns, key=lambda node: node.lineno) if returns else self.node

    def location(self, node: ast.stmt | ast.expr) -> Location:
        if node.lineno not in self._texts:
            self._texts[node.lineno] = self.lines[node.lineno - 1].rstrip("\r\n")
        text = self._texts[node.lineno]
        before = (
            node.col_offset if text.isascii() else len(text.encode()[: node.col_offset].decode())
        )
        return Location(self.file, node.lineno, before + 1, text)

    def _live(
        self, statements: Sequence[ast.stmt], live: Names, jumps: tuple[Names, Names], record: bool
    ) -> Names:
        """What is live before `statements`. `jumps` is what is at a `break` and a `continue`."""
        for node in reversed(statements):
            after, head = live, frozenset[str]()
            if isinstance(node, ast.If):
                arms = [self._live(arm, after, jumps, record) for arm in (node.body, node.orelse)]
                live = arms[0].union(arms[1], _read(node.test))
            elif isinstance(node, (ast.For, ast.While)):
                head = self._live_at_head(node, after, jumps, record)
                live = head.union(_read(node.iter)) if isinstance(node, ast.For) else head
            elif isinstance(node, ast.With):
                live = self._live(node.body, after, jumps, record)
            elif isinstance(node, (ast.Break, ast.Continue)):
                live = jumps[isinstance(node, ast.Continue)]
            elif isinstance(node, (ast.Return, ast.Raise)):
                live = frozenset(_read(node))
            else:
                live = (after - _assigned([node])).union(_read(node))
            if record and self._iterators:
                self._refuse_reuse(node, head if isinstance(node, ast.For) else after)
            if record and isinstance(node, (ast.If, ast.For, ast.While)):
                kept = self.captured
                self.crossings[node] = Crossing(_assigned([node]), after | kept, head | kept)
        return live

    def _refuse_reuse(self, node: ast.stmt, later: Names) -> None:
        """Python uses an iterator up, where compiled code would start it again."""
        if isinstance(node, (ast.With, ast.If, ast.While)):
            reads = [] if isinstance(node, ast.With) else [*_read(node.test)]
        elif isinstance(node, ast.For):
            reads = [*_read(node.iter)]
        else:
            reads = [*_read(node)]
            is_last = isinstance(node, (ast.Return, ast.Raise))
            later = frozenset() if is_last else later - _assigned([node])
        for name in sorted(self._iterators.intersection(reads)):
            if name in later or reads.count(name) > 1:
                cause = f"`{name}` is an iterator, which this uses up, and it is used again"
                advice = "Make it anew for each use, or keep its items with `list(...)`."
                raise CompileError(cause, self.location(node), advice)

    def _live_at_head(
        self, node: ast.For | ast.While, after: Names, jumps: tuple[Names, Names], record: bool
    ) -> Names:
        head = self._live(node.body, frozenset(), (after, frozenset()), record=False)
        if isinstance(node, ast.For):
            head = (head - _assigned([node.target])).union(_read(node.target))
        else:
            head = head.union(_read(node.test))
        otherwise = self._live(node.orelse, after, jumps, record)
        test = node.test if isinstance(node, ast.While) else None
        if not (isinstance(test, ast.Constant) and test.value):
            head |= otherwise
        if record:
            self._live(node.body, head, (after, head), record)
        return head


def _at(statement: ast.stmt, model: ast.AST) -> ast.stmt:
    return ast.fix_missing_locations(ast.copy_location(statement, model))


def _without_tail_jumps(
    statements: Sequence[ast.stmt], jump: type[ast.stmt] | None, sinks: int
) -> list[ast.stmt]:
    """The same, without any `jump` that only reaches their end.

    What follows `if c: return` moves to its `else`, since a branch vectorises and a jump does not.
    """
    done: list[ast.stmt] = []
    for place, node in enumerate(statements):
        rest = statements[place + 1 :]
        if jump and isinstance(node, jump):
            if isinstance(node, ast.Return):
                value = node.value or ast.Constant(None)
                done.append(_at(ast.Assign([ast.Name(RESULT, ast.Store())], value), node))
            break
        if isinstance(node, ast.If):
            arms = [node.body, node.orelse]
            sinking = bool(rest and sinks and any(_ends_with(arm, jump) for arm in arms))
            if sinking:
                arms = [arm if _ends_with(arm, jump) else [*arm, *rest] for arm in arms]
            tail = jump if sinking or not rest else None
            arms = [_without_tail_jumps(arm, tail, sinks - sinking) for arm in arms]
            done.append(ast.copy_location(ast.If(node.test, *arms), node))
            if sinking:
                break
            continue
        if isinstance(node, (ast.For, ast.While, ast.With)):
            node = copy(node)
            tail = ast.Continue if not isinstance(node, ast.With) else None if rest else jump
            node.body = _without_tail_jumps(node.body, tail, sinks)
        done.append(node)
    return done


def _ends_with(statements: Sequence[ast.stmt], jump: type[ast.stmt] | None) -> bool:
    last = statements[-1] if statements else None
    if isinstance(last, ast.If):
        return _ends_with(last.body, jump) and _ends_with(last.orelse, jump)
    return jump is not None and isinstance(last, jump)


def _read(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            yield node.id
        elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            yield node.target.id


def _iterators(nodes: Sequence[ast.AST], local: Names) -> Names:
    """The variables that are only ever given a generator expression, a `zip` or its like."""

    def is_iterator(value: ast.expr) -> bool:
        if isinstance(value, ast.Call) and isinstance(value.func, ast.Name):
            return value.func.id in {"zip", "enumerate", "reversed"} - local
        return isinstance(value, ast.GeneratorExp)

    pairs = [(x.targets[0], x.value) for x in nodes if isinstance(x, ast.Assign)]
    for target, value in pairs:
        if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
            pairs += zip(target.elts, value.elts, strict=False)
    given = [target for target, value in pairs if is_iterator(value)]
    names = local.intersection(x.id for x in given if isinstance(x, ast.Name))
    if not names:
        return names
    stores = (x for x in nodes if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store))
    return names - {x.id for x in stores if x not in given}


def _assigned(trees: Sequence[ast.AST]) -> Names:
    """Only a statement can assign, or a target inside one."""
    names, pending = set(), list(trees)
    while pending:
        node = pending.pop()
        if isinstance(node, ast.FunctionDef):
            names.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif isinstance(node, (ast.stmt, ast.Tuple, ast.List, ast.Starred)):
            is_declaration = isinstance(node, ast.AnnAssign) and node.value is None
            pending += () if is_declaration else ast.iter_child_nodes(node)
    return frozenset(names)


def _signature(arguments: ast.arguments) -> inspect.Signature:
    """Without defaults, which belong to the function and can change."""
    groups = (
        (arguments.posonlyargs, Parameter.POSITIONAL_ONLY),
        (arguments.args, Parameter.POSITIONAL_OR_KEYWORD),
        ([arguments.vararg] if arguments.vararg else [], Parameter.VAR_POSITIONAL),
        (arguments.kwonlyargs, Parameter.KEYWORD_ONLY),
        ([arguments.kwarg] if arguments.kwarg else [], Parameter.VAR_KEYWORD),
    )
    return inspect.Signature([Parameter(a.arg, kind) for group, kind in groups for a in group])
