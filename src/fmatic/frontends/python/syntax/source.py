"""Finds a function's syntax tree, and makes sure that it is the one that Python is running."""

from __future__ import annotations
import __future__

import ast
import dis
import inspect
import linecache
import warnings
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import pairwise
from types import CodeType, FunctionType
from weakref import WeakKeyDictionary, WeakValueDictionary

from fmatic.frontends.python.syntax.flow import Body
from fmatic.ir.errors import CompileError, Location

# How a call or a jump is encoded depends on the rest of the file.
_INCIDENTAL = {"PUSH_NULL", "NOP", "EXTENDED_ARG", "PRECALL", "RESUME", "NOT_TAKEN"}
_NAME_FIELDS: dict[type, str] = {
    ast.Name: "id",
    ast.Attribute: "attr",
    ast.arg: "arg",
    ast.FunctionDef: "name",
}


class _Text(list[str]):
    """A file's lines, which last as long as a function that was read from them."""


_kept: WeakKeyDictionary[FunctionType, Sequence[str]] = WeakKeyDictionary()
_parsed: WeakKeyDictionary[FunctionType, tuple[CodeType, Body]] = WeakKeyDictionary()
# Each file as it was when a kernel in it was last made.
_latest: WeakValueDictionary[str, _Text] = WeakValueDictionary()


def keep_source(function: FunctionType, lines: Sequence[str] | None = None) -> None:
    """Holds on to the text as it is now, which is cheap. It is parsed when first needed."""
    file = function.__code__.co_filename
    if lines is None:
        linecache.checkcache(file)
        lines = _kept.get(function) or _lines_of(function)
    known = _latest.get(file)
    _kept[function] = _latest[file] = known if known and known == lines else _Text(lines)


def kept_source(function: FunctionType) -> Sequence[str]:
    return next(filter(None, _versions(function)), ())


def _versions(function: FunctionType) -> Iterator[Sequence[str]]:
    file = function.__code__.co_filename
    yield _kept.get(function, ())
    yield _latest.get(file, ())
    yield linecache.getlines(file, function.__globals__)
    linecache.checkcache(file)
    yield _lines_of(function)


def _lines_of(function: FunctionType) -> Sequence[str]:
    """From Python 3.13 on, `inspect` also has what was typed at the prompt or given to `-c`."""
    lines = linecache.getlines(function.__code__.co_filename, function.__globals__)
    try:
        return lines or inspect.findsource(function)[0]
    except OSError:
        return ()


def body_of(function: FunctionType) -> Body:
    code = function.__code__
    known = _parsed.get(function)
    if known and known[0] is code:
        return known[1]
    has_text = False
    for lines in filter(None, _versions(function)):
        has_text = True
        for node in _candidates(code, lines):
            if _compiles_to(node, code):
                _kept[function] = lines
                _mangle(node, _class_around(code))
                _parsed[function] = code, Body(node, code.co_filename, lines)
                return _parsed[function][1]
    place = Location(code.co_filename, code.co_firstlineno)
    if has_text:
        cause = f"the source of `{code.co_name}` has changed since Python read it"
        raise CompileError(cause, place, "Reload its module, or start Python again.")
    cause = f"`{code.co_name}` has no source to compile"
    raise CompileError(cause, place, "Define it in a file or in a notebook's cell.")


def _candidates(code: CodeType, lines: Sequence[str]) -> Iterator[ast.FunctionDef | ast.Lambda]:
    first = code.co_firstlineno
    try:
        if code.co_name == "<lambda>":
            nodes = ast.walk(ast.parse("".join(lines)))
            yield from (n for n in nodes if isinstance(n, ast.Lambda) and n.lineno == first)
            return
        text = "".join(inspect.getblock(lines[first - 1 :]))
        is_indented = text[:1].isspace()
        # Padding keeps each line's number, and an `if` lets an indented block keep its columns.
        node = ast.parse("\n" * (first - 1 - is_indented) + "if 1:\n" * is_indented + text).body[0]
    except Exception:  # the tokeniser and the parser have many ways to say that it is other text
        return
    node = node.body[0] if isinstance(node, ast.If) else node
    if isinstance(node, ast.FunctionDef):
        yield node
    elif isinstance(node, ast.AsyncFunctionDef):
        place = Location(code.co_filename, node.lineno, text=lines[node.lineno - 1])
        raise CompileError("an `async` function cannot be compiled", place)


def _compiles_to(node: ast.FunctionDef | ast.Lambda, code: CodeType) -> bool:
    if any(name.startswith("@") for name in code.co_names):
        # A test runner has rewritten its assertions.
        return isinstance(node, ast.Lambda) or node.name == code.co_name
    parameters = ", ".join(code.co_freevars)
    module = ast.parse(f"class {_class_around(code)}:\n def outer({parameters}): pass")
    outer = next(n for n in ast.walk(module) if isinstance(n, ast.FunctionDef))
    outer.body = [node if isinstance(node, ast.stmt) else ast.copy_location(ast.Expr(node), node)]
    if isinstance(node, ast.FunctionDef) and node.name not in code.co_freevars:
        outer.body.insert(0, ast.copy_location(ast.Global([node.name]), node))
    try:
        with warnings.catch_warnings(action="ignore"):
            future = code.co_flags & __future__.annotations.compiler_flag
            compiled = compile(module, code.co_filename, "exec", future, dont_inherit=True)
    except SyntaxError:
        return False
    # The lambdas among its defaults and decorators come before the function itself.
    return _essence(_nested(_nested(_nested(compiled)[-1])[-1])[-1]) == _essence(code)


def _class_around(code: CodeType) -> str:
    """The name of the nearest one. Where there is none it is `_`, which changes no name."""
    scopes = pairwise(code.co_qualname.split("."))
    classes = [name for name, inner in scopes if name.isidentifier() and inner != "<locals>"]
    return classes[-1] if classes else "_"


def _mangle(tree: ast.AST, owner: str) -> None:
    """Spells private names as Python does inside the class `owner`: `__x` is `_owner__x`."""
    owner = owner.lstrip("_")
    for node in ast.walk(tree) if owner else ():
        field = _NAME_FIELDS.get(type(node)) if node is not tree else None
        name = getattr(node, field) if field else ""
        if field and name.startswith("__") and not name.endswith("__"):
            setattr(node, field, f"_{owner}{name}")


def _nested(code: CodeType) -> list[CodeType]:
    return [constant for constant in code.co_consts if isinstance(constant, CodeType)]


def _essence(code: CodeType) -> list[object]:
    essence: list[object] = [code.co_name, code.co_varnames]
    steps = [step for step in dis.get_instructions(code) if step.opname not in _INCIDENTAL]
    offsets = [step.offset for step in steps]
    for step in steps:
        operand = step.argval
        if isinstance(operand, CodeType):
            operand = _essence(operand)
        elif step.opcode in dis.hasjrel:
            operand = bisect_left(offsets, operand)
        elif isinstance(operand, (int, float, complex, tuple)):
            operand = repr(operand)
        essence.append((step.opname.replace("METHOD", "ATTR"), operand))
    return essence
