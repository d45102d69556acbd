"""Calls. A Python function is nearly always translated in line, for the values it is given."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from inspect import Parameter
from types import FunctionType, MethodType
from typing import TYPE_CHECKING

import numpy as np

from fmatic.frontends.python import callables, gufunc
from fmatic.frontends.python.containers.lessons import Place
from fmatic.frontends.python.derivatives.request import Derivative, Step
from fmatic.frontends.python.dialects.declarations import MARK
from fmatic.frontends.python.dialects.numba import Numba
from fmatic.frontends.python.dialects.plain import PLAIN, Dialect
from fmatic.frontends.python.gufunc_axes import axis_keywords, with_axes
from fmatic.frontends.python.kernels import KernelSource
from fmatic.frontends.python.numpy import linear_algebra
from fmatic.frontends.python.numpy.creation import as_array
from fmatic.frontends.python.numpy.shapes import moveaxis
from fmatic.frontends.python.numpy.written import Written
from fmatic.frontends.python.python_builtins import items_of
from fmatic.frontends.python.refusals import BadType, NeedsValues, TooDeep
from fmatic.frontends.python.subroutines.choice import Chooser
from fmatic.frontends.python.syntax.expressions import Expressions
from fmatic.frontends.python.syntax.flow import Body, Definition
from fmatic.frontends.python.syntax.merges import Transient, Variables
from fmatic.frontends.python.syntax.operators import BY_METHOD, folded, is_slow_call, special_method
from fmatic.frontends.python.syntax.outside import Outside, draws
from fmatic.frontends.python.syntax.source import body_of
from fmatic.frontends.python.syntax.statements import Frame
from fmatic.frontends.python.values.emitter import Emitter
from fmatic.frontends.python.values.indexing import Selection
from fmatic.frontends.python.values.kinds import (
    Container,
    Counted,
    Method,
    Storage,
    definite,
    describe,
    is_constant,
    is_sequence,
)
from fmatic.ir.core import STRICT, Flags, known_int
from fmatic.ir.errors import CompileError
from fmatic.late import Late

if TYPE_CHECKING:
    from fmatic.frontends.python import printing
    from fmatic.frontends.python.containers import functions as containers
    from fmatic.frontends.python.derivatives import functions as derivatives
    from fmatic.frontends.python.dialects import foreign
    from fmatic.frontends.python.numpy import generators
    from fmatic.frontends.python.values import records
else:
    containers = Late("fmatic.frontends.python.containers.functions")
    records = Late("fmatic.frontends.python.values.records")
    printing = Late("fmatic.frontends.python.printing")
    generators = Late("fmatic.frontends.python.numpy.generators")
    derivatives = Late("fmatic.frontends.python.derivatives.functions")
    foreign = Late("fmatic.frontends.python.dialects.foreign")

MOST_CALLS = 32  # that wait for one another

_FEW_ROUNDS = 4  # of a loop that is better unrolled, so that its index is known
_DERIVATIVES = "fmatic.api.kernel.derivatives"  # the home of `fm.grad` and its relatives
_TYPED_LISTS = (("numba.typed.typedlist", "List"), ("fmatic.numba.typed", "List"))
_OF_CONTAINERS = ("heapq", "_heapq", "fmatic.library.containers.primitives")


class Closure(Transient):
    """A function to translate. One defined in a kernel reads the variables of `enclosing`."""

    def __init__(
        self,
        body: Body,
        function: FunctionType,
        default: Callable[[str], object],
        enclosing: Expressions | None = None,
    ) -> None:
        self.body = body
        self.function = function  # whose globals it reads
        self.default = default  # `Parameter.empty` for a parameter that has none
        self.enclosing = enclosing
        self.__name__ = body.name
        self.dialect: Dialect | None = None  # where it does not take its caller's


class Calls:
    """What all the calls in one translation share."""

    def __init__(self, e: Emitter, outside: Outside) -> None:
        self.e = e
        self.outside = outside
        self.is_in_library = False  # whose code counts as the line that called it
        self.most_unrolled = 0  # steps of a loop of the library's that is written out
        self.dialect = PLAIN  # of the function that is being translated
        self.frames: list[Frame] = []  # of the calls that are under way
        self.routine: Hashable = None  # the called function that those are in, if any
        self.parameters: Variables = {}  # its arguments, which its caller holds too
        self.changed: set[int] = set()  # the blocks of the lists that it may have changed
        self.globals: set[Storage] = set()  # what a function can reach without an argument
        self.chooser = Chooser(self)
        self.errors: dict[str, type[BaseException]] = {}
        self._bodies: dict[Definition, Body] = {}

    @property
    def place(self) -> Place:
        return self.routine, *[frame.node for frame in self.frames]

    def early_or_late(self, early: Callable[[], object], late: Callable[[], object]) -> object:
        """`early` needs values that may not be known while compiling. `late` does without."""
        place = self.place
        if place in self.e.lessons.types:
            return late()
        try:
            return early()
        except NeedsValues as error:
            counts = [known_int(self.e.indices[index]) for index in error.loops]
            is_soon_known = counts and all(count and count <= _FEW_ROUNDS for count in counts)
            if error.is_hopeless or (self.e.unifies and not is_soon_known):
                self.e.lessons.learn([place])
            error.place = error.place or place
            raise

    def new_list(self, items: object) -> object:
        """What an expression gives, which may be a list that it has just made."""
        if not isinstance(items, (list, Counted)):
            return items
        if self.place in self.e.lessons.types:
            return containers.made(self, list, items)
        self.e.lessons.note_origin(items, [self.place])
        self.e.lessons.open[id(items)] = self.frames[-1].path
        return items

    def _list(self, e: Emitter, iterable: object = (), /) -> object:
        late = partial(containers.made, self, list, iterable)
        if isinstance(iterable, Container):
            return late()
        return self.new_list(self.early_or_late(lambda: list(items_of(e, iterable)), late))

    def error_name(self, kind: type[BaseException]) -> str:
        name = kind.__name__
        while self.errors.setdefault(name, kind) is not kind or (
            kind.__module__ != "builtins" and hasattr(builtins, name)
        ):
            name += "_"
        return name

    def call(self, function: object, args: Sequence[object], named: Mapping[str, object]) -> object:
        if isinstance(function, Method):
            return self._library(
                function.name, function.function, [function.receiver, *args], named
            )
        if isinstance(function, Closure):
            return self.inline(function, args, named, self.e.flags)
        if isinstance(function, Derivative):
            return derivatives.call(self.call, self.e, function, *args, **named)
        if isinstance(function, Step):
            return derivatives.apply_step(self.call, self.e, function, *args)
        if isinstance(function, KernelSource):
            return self._kernel(function, args, named)
        for builtin, name in BY_METHOD if args and is_sequence(args[0]) else ():
            if function is builtin and (method := special_method(args[0], name)):
                return self.call(method, args, named)
        if callable(function) and callables.can_fold(function):
            args = callables.as_types(function, args)
            is_known = all(map(is_constant, [*args, *named.values()]))
            is_known = is_known and self.dialect.folds(function, args)
            is_known = is_known and not is_slow_call(function, [*args, *named.values()])
            result = folded(function, *args, **named) if is_known else NotImplemented
            if result is not NotImplemented:
                return result
        package, name = callables.origin(function)
        if draws(function):
            owner, kind = generators.behind(function, isinstance(self.dialect, Numba))
            return self._draw(self.outside.state(owner, kind), name, args, named)
        if name == "get_num_threads" and package in ("fmatic", "numba") and callable(function):
            count = function()
            self.outside.assumptions[function] = lambda: function() == count
            return count
        if (function is np.zeros or function is np.empty) and (
            made := _new_records(self.e, *args, **named)
        ):
            return made
        if function is print:
            return self._library(name, printing.print_, args, named)
        found = self.dialect.lookup(function) or linear_algebra.lookup(function, self._own)
        for value in (
            args if function is enumerate or function is zip or function is reversed else ()
        ):
            self.e.lessons.freeze(value)
        if function is list:
            found = self._list
        elif _is_of_containers(function, args):
            found = containers.builtin(self, function, name)
        if not found and getattr(function, "__module__", None) == _DERIVATIVES:
            found = partial(derivatives.FUNCTIONS[name], self.call)
        if found:
            args, named = (
                [definite(self.e, x) for x in args],
                {n: definite(self.e, x) for n, x in named.items()},
            )
            return self._library(name, found, args, named)
        if isinstance(function, FunctionType) and _is_random(function):
            return self._written(function, args, named)
        if isinstance(function, FunctionType) and package not in ("numpy", "scipy"):
            flags = self.e.flags if self.is_in_library else STRICT
            return self.inline(self.closure(function), args, named, flags)
        return self._wrapped(function, args, named)

    def _draw(
        self, state: object, name: str, args: Sequence[object], named: Mapping[str, object]
    ) -> object:
        if not hasattr(state, name):
            raise CompileError(
                f"a kernel cannot call `np.random.{name}`",
                advice="Draw these numbers before the kernel, and pass them as an array.",
            )
        return self.call(self.member(state, name), args, named)

    def _own(
        self, function: Callable[..., object], variables: Variables, most_unrolled: int = 0
    ) -> object:
        """A function of the library's linear algebra. NumPy's own would fuse."""
        assert isinstance(function, FunctionType)
        with self._in_library(most_unrolled):
            return self.run(self.closure(function, PLAIN), self.e.flags | Flags.CONTRACT, variables)

    def _written(
        self, function: FunctionType, args: Sequence[object], named: Mapping[str, object]
    ) -> object:
        with self._in_library(0):
            return self.inline(self.closure(function, PLAIN), args, named, STRICT)

    @contextmanager
    def _in_library(self, most_unrolled: int) -> Iterator[None]:
        outer = self.is_in_library, self.most_unrolled, self.outside.assumptions
        self.is_in_library, self.most_unrolled, self.outside.assumptions = True, most_unrolled, {}
        try:
            yield
        finally:
            self.is_in_library, self.most_unrolled, self.outside.assumptions = outer

    def _wrapped(
        self, function: object, args: Sequence[object], named: Mapping[str, object]
    ) -> object:
        admitted = self.outside.admitted
        if isinstance(function, type) and hasattr(function, "_fields"):
            defaults = {n: admitted(x) for n, x in getattr(function, "_field_defaults", {}).items()}
            fields = getattr(function, "_fields", ())[len(args) :]
            named = {**{n: x for n, x in defaults.items() if n in fields}, **named}
            return self._library(
                function.__name__, lambda e, /, *a, **k: function(*a, **k), args, named
            )
        if function is partial and args:
            return Method(
                lambda e, inner, *more, **others: self.call(
                    inner, [*args[1:], *more], {**named, **others}
                ),
                args[0],
                "partial",
            )
        if isinstance(function, partial):
            given = {name: admitted(value) for name, value in function.keywords.items()}
            return self.call(
                function.func, [*map(admitted, function.args), *args], given | {**named}
            )
        if isinstance(function, MethodType):
            return self.call(function.__func__, [admitted(function.__self__), *args], named)
        if type(function).__module__.startswith("numba."):
            kernels = self.e.lessons.kernels
            kernels[function] = kernel = kernels.get(function) or foreign.kernel_of(function)
            if kernel:
                return self._kernel(kernel, args, named)
        if isinstance(plain := getattr(function, "py_func", None), FunctionType):
            return self.call(plain, args, named)  # another compiler's
        raise CompileError(
            f"a kernel cannot call {describe(function)}",
            advice="Call it before or after the kernel, or write it out as a Python function.",
        )

    def _library(
        self,
        name: str,
        function: callables.Function,
        args: Sequence[object],
        named: Mapping[str, object],
    ) -> object:
        args = self.dialect.passed(self.e, name, args)
        if isinstance(function, Written):
            function = partial(function, self._written)
        try:
            return function(self.e, *args, **named)
        except CompileError:
            raise
        except (TypeError, ValueError, OverflowError) as error:
            cause = str(error).rpartition("() ")[2]
            raise BadType(f"a kernel cannot call `{name}` in this way: {cause}") from error

    def _kernel(
        self, kernel: KernelSource, args: Sequence[object], named: Mapping[str, object]
    ) -> object:
        if kernel.core is None and _is_random(kernel.py_func):
            return self._written(kernel.py_func, args, named)
        closure = self.closure(kernel.py_func, PLAIN)
        if kernel.core is None:
            return self.inline(closure, args, named, kernel.flags)
        e, core, item = self.e, kernel.core, partial(self.run, closure, kernel.flags)
        args, named = core.with_out(args, named)
        options = {n: named[n] for n in axis_keywords(named, closure.body.signature.parameters)}
        others = {n: x for n, x in named.items() if n != "out" and n not in options}

        def call(inputs: Sequence[object], out: object) -> object:
            variables = self._bound(closure, inputs, others | dict.fromkeys(core.written))
            return gufunc.apply(e, core, item, variables, out)

        def subscript(array: object, key: object) -> object:
            return Selection(e, as_array(e, array), key).read()

        if not options:
            return call(args, named.get("out"))
        return with_axes(
            core, partial(moveaxis, e), subscript, call, args, named.get("out"), options
        )

    def member(self, owner: object, name: str) -> object:
        """A method or property of a named tuple."""
        found = getattr(type(owner), name)
        if name == "_replace":
            return Method(lambda e, record, **named: record._replace(**named), owner, name)
        if isinstance(found, property):
            return self.call(found.fget, [owner], {})
        if not isinstance(found, FunctionType):
            return self.outside.attribute(type(owner), name)
        return Method(lambda e, *args, **named: self.call(found, args, named), owner, name)

    def closure(self, function: FunctionType, dialect: Dialect | None = None) -> Closure:
        self.outside.watch(function, "__code__")
        body = body_of(function)

        def default(name: str) -> object:
            if body.signature.parameters[name].kind is Parameter.KEYWORD_ONLY:
                defaults = self.outside.watch(function, "__kwdefaults__")
                is_given = isinstance(defaults, dict) and name in defaults
                return (
                    self.outside.item(function.__kwdefaults__ or {}, name)
                    if is_given
                    else Parameter.empty
                )
            self.outside.watch(function, "__defaults__")
            found = _positional_defaults(body, function.__defaults__ or ())
            return self.outside.admitted(found.get(name, Parameter.empty))

        closure, declarations = Closure(body, function, default), vars(function).get(MARK)
        closure.dialect = Numba(declarations) if declarations else dialect
        return closure

    def nested(self, enclosing: Expressions, node: Definition) -> Closure:
        if node not in self._bodies:
            self._bodies[node] = Body(node, enclosing.body.file, enclosing.body.lines)
        body, arguments = self._bodies[node], node.args
        defaults = _positional_defaults(body, enclosing.items(arguments.defaults))
        for keyword, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True):
            if default:
                defaults[keyword.arg] = enclosing.visit(default)
        function = enclosing.closure.function
        return Closure(body, function, lambda n: defaults.get(n, Parameter.empty), enclosing)

    def inline(
        self, closure: Closure, args: Sequence[object], named: Mapping[str, object], flags: Flags
    ) -> object:
        return self.run(closure, flags, self._bound(closure, args, named))

    def _bound(
        self, closure: Closure, args: Sequence[object], named: Mapping[str, object]
    ) -> Variables:
        signature, title = closure.body.signature, f"`{closure.body.name}`"
        try:
            given = signature.bind_partial(*args, **named).arguments
        except TypeError as error:
            raise BadType(f"in this call of {title}: {error}") from None
        variables: Variables = {}
        for name, parameter in signature.parameters.items():
            if parameter.kind is Parameter.VAR_KEYWORD:
                raise CompileError(f"{title} takes `**{name}`", advice="Name each parameter.")
            if name in given or parameter.kind is Parameter.VAR_POSITIONAL:
                variables[name] = given.get(name, ())
            else:
                variables[name] = closure.default(name)
            if variables[name] is Parameter.empty:
                raise BadType(f"this call of {title} is missing the argument `{name}`")
        return variables

    def run(self, closure: Closure, flags: Flags, variables: Variables) -> object:
        """Translates one call, whose parameters have the values in `variables`."""
        return self.chooser.run(closure, flags, variables)

    def context(self, closure: Closure, flags: Flags) -> tuple[object, ...]:
        """All but its arguments that a function's translation depends on."""
        dialect = closure.dialect or self.dialect.for_helpers()
        own, flags = dialect.entered(flags, self.dialect, self.e.flags)
        return getattr(own, "declarations", None), type(self.dialect), flags, self.e.ledger.warns

    def in_line(self, closure: Closure, flags: Flags, variables: Variables) -> object:
        if len(self.frames) >= MOST_CALLS:
            advice = (
                "Under a derivative, recursion has to end by values that are known when compiling."
            )
            raise TooDeep(
                f"calls are nested over {MOST_CALLS} deep", advice=advice * bool(self.e.derivatives)
            )
        outer, caller = self.e.flags, self.dialect
        dialect = closure.dialect or caller.for_helpers()
        self.dialect, self.e.flags = dialect.entered(flags, caller, outer)
        frame = Frame(self, closure, variables)
        self.frames.append(frame)
        try:
            return self.dialect.call(self.e, variables, frame.result, caller)
        finally:
            self.frames.pop()
            self.e.flags, self.dialect = outer, caller


def _is_random(function: FunctionType) -> bool:
    """Whether it is of `library/random`, which is strict and plain whoever calls it."""
    return str(function.__globals__.get("__name__")).startswith("fmatic.library.random.")


def _new_records(
    e: Emitter, shape: object = (), dtype: object = None, *_: object, **__: object
) -> object:
    return isinstance(dtype, np.dtype) and dtype.names and records.new(e, shape, dtype)


def _is_of_containers(function: object, args: Sequence[object]) -> bool:
    """Whether `containers.builtin` has it."""
    if function is min or function is max:
        return (
            len(args) == 1 and isinstance(args[0], Container) and containers.holds_tuples(args[0])
        )
    home = getattr(function, "__module__", None)
    if home in _OF_CONTAINERS or function is set or function is sorted:
        return True
    maker = function if isinstance(function, type) else getattr(function, "__self__", None)
    return isinstance(maker, type) and (maker.__module__, maker.__name__) in _TYPED_LISTS


def _positional_defaults(body: Body, values: Sequence[object]) -> dict[str, object]:
    names = [a.arg for a in (*body.node.args.posonlyargs, *body.node.args.args)]
    return dict(zip(names[::-1], values[::-1], strict=False))
