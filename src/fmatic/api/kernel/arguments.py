"""Sorts the arguments of a kernel's call into what is passed and what is compiled in."""

from __future__ import annotations

from array import array
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from functools import partial
from inspect import Parameter, Signature, signature
from itertools import chain
from typing import Any

import numpy as np

from fmatic.api.call.request import NotNumbers, Operand, Request
from fmatic.frontends.python import program
from fmatic.frontends.python.gufunc_axes import axis_keywords
from fmatic.frontends.python.kernels import KernelSource
from fmatic.frontends.python.values.emitter import FARTHEST
from fmatic.frontends.python.values.kinds import regrouped
from fmatic.frontends.python.values.scalars import PYTHON_TYPES, limits
from fmatic.frontends.typenames import parse_type
from fmatic.ir.known import Handle
from fmatic.ir.plain import NUMBERS, require_plain
from fmatic.ir.signature import Argument, ArrayType, Element
from fmatic.ir.trees import mapped
from fmatic.runtime.arrays import Array, element_of
from fmatic.runtime.entry.sources import Call, Held, Path, Source
from fmatic.runtime.entry.watches import Attribute, Holds, Item
from fmatic.runtime.jit.layout import Layout

MOST_PASSED = 256  # arrays and numbers in one call, counting those inside tuples

_FLOATS, _ROWS = {float}, {list}
_WEAK = {kind: element for element, kind in PYTHON_TYPES.items()}


def parameters_of(kernel: KernelSource) -> Signature:
    """Those that a call binds: all but the outputs, and what follows those only by keyword."""
    whole, core = signature(kernel.py_func, follow_wrapped=False), kernel.core
    if not (core and core.written):
        return whole
    every, count = [*whole.parameters.values()], len(core.inputs)
    later = [x for x in every[count + len(core.written) :] if x.kind is not x.VAR_POSITIONAL]
    later = [x.replace(kind=max(x.kind, x.KEYWORD_ONLY)) for x in later]
    return whole.replace(parameters=[*every[:count], *later])


def own_names(kernel: KernelSource) -> Sequence[str]:
    code = kernel.py_func.__code__
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]


def parsed_types(args: Iterable[object]) -> list[object]:
    return [parse_type(x) if isinstance(x, str) else x for x in args]


class Passed(Operand):
    """An array or number that the code takes."""

    def __init__(self, name: str, source: Source, given: object, core_rank: int | None) -> None:
        super().__init__(name, source, given)
        self.core_rank = core_rank  # None where the signature does not cover it
        self.type: ArrayType | Element | None = None  # an array's is settled with the others'
        self.weak = False
        self.size = ""  # the run-time extent that an integer is

    @property
    def argument(self) -> Argument:
        assert self.type is not None
        return Argument(self.name, self.type, weak=self.weak, size=self.size)


class Binding(Request):
    """`tree` has each parameter's value, with a `Passed` for each array and number."""

    operands: list[Passed]

    def __init__(
        self,
        kernel: KernelSource,
        call: Call,
        sizing: Collection[str],
        scalars: Collection[str] = (),
    ) -> None:
        """Integers named in `sizing` are compiled in, and any number in `scalars` is passed."""
        super().__init__(call, [])
        self.sizing, self._scalars = sizing, scalars
        self.kernel = kernel
        self.sizers: dict[str, int] = {}  # those of `sizing` that could be extents
        self.watches: list[Holds] = []
        self.tree: dict[str, object] = {}
        self.form: list[Hashable] = []  # the tuples and constants, with None for each `Passed`
        args, kwargs = call.args, call.kwargs
        if kernel.core:  # `axis` and its like come here only where they move nothing
            args, kwargs = kernel.core.with_out(args, kwargs)
            ignored = axis_keywords(kwargs, own_names(kernel))
            kwargs = {name: value for name, value in kwargs.items() if name not in ignored}
        self._bind(args, kwargs)
        self.outs = self._outs(kwargs.get("out")) if kernel.core else []

    @property
    def key(self) -> Hashable:
        return *self.form, *((x.type, x.weak, x.size) for x in self.operands)

    @property
    def arrays(self) -> list[Passed]:
        return [x for x in self.operands if isinstance(x.value, np.ndarray)]

    @property
    def batch_axes(self) -> list[range]:
        """Of each array."""
        return [
            range(0 if x.core_rank is None else x.value.ndim - x.core_rank) for x in self.arrays
        ]

    def with_sizes(self, sizes: Mapping[str, str]) -> Binding:
        """The same call, in which each of these integers is that run-time extent."""
        if not sizes:
            return self
        other = Binding(self.kernel, self.call, {*self.sizing} - {*sizes})
        other.overlap = self.overlap
        for passed in other.operands:
            passed.size = sizes.get(passed.name, "")
        return other

    def settle(self, types: Iterable[ArrayType]) -> None:
        """Gives each array its type."""
        for passed, type in zip(self.arrays, types, strict=True):
            passed.type = type

    def to_translate(self, layout: Layout, as_numpy: bool) -> program.Request:
        kernel, conditions = self.kernel, layout.conditions
        return program.Request(
            kernel.py_func,
            {name: mapped(_typed, value) for name, value in self.tree.items()},
            kernel.flags,
            kernel.core,
            [out.argument if out else None for out in self.outs],
            layout.estimates,
            {size: least for size, least, _ in conditions if isinstance(size, str) and least > 0},
            self.overlap is not None,
            layout.sizes,
            as_numpy,
            self.sizing,
        )

    def _bind(self, args: Sequence[object], kwargs: Mapping[str, object]) -> None:
        function, core = self.kernel.py_func, self.kernel.core
        signature = parameters_of(self.kernel)
        named = {name: name for name in kwargs if name != "out" or not core}
        try:
            places = signature.bind(*range(len(args)), **named).arguments
        except TypeError as error:
            raise TypeError(f"{function.__name__}() {error}") from None
        for number, (name, parameter) in enumerate(signature.parameters.items()):
            place = places.get(name)
            rank = len(core.inputs[number]) if core and number < len(core.inputs) else None
            if parameter.kind is Parameter.VAR_KEYWORD:
                raise TypeError(f"a kernel cannot take `**{name}`; name each parameter")
            if parameter.kind is Parameter.VAR_POSITIONAL:
                self.form.append(len(args))
                items = [self._sorted(f"{name}{n}", args[n], (n,), None) for n in place or ()]
                self.tree[name] = tuple(items)
            elif place is None:
                self._watch_default(parameter)
                self.tree[name] = self._sorted(name, parameter.default, None, rank)
            else:
                value = kwargs[place] if isinstance(place, str) else args[place]
                self.tree[name] = self._sorted(name, value, (place,), rank)

    def _watch_default(self, parameter: Parameter) -> None:
        function = self.kernel.py_func
        is_keyword = parameter.name in (function.__kwdefaults__ or ())
        holder = "__kwdefaults__" if is_keyword else "__defaults__"
        self.watches.append(Attribute(function, holder, getattr(function, holder)))
        if is_keyword:
            self.watches.append(Item(getattr(function, holder), parameter.name, parameter.default))

    def _outs(self, out: object) -> list[Passed | None]:
        assert self.kernel.core
        outputs = self.kernel.core.outputs
        arrays = out if isinstance(out, tuple) else [out] * (1 if out is not None else len(outputs))
        if len(arrays) != len(outputs):
            raise ValueError(f"`out` must be a tuple of {len(outputs)} arrays")
        outs: list[Passed | None] = []
        for number, (given, axes) in enumerate(zip(arrays, outputs, strict=True)):
            if not (given is None or isinstance(given, np.ndarray)):
                raise TypeError(f"`out` takes arrays, not {type(given).__name__}")
            path: Path = ("out", number) if isinstance(out, tuple) else ("out",)
            path = path if "out" in self.call.kwargs else (len(self.kernel.core.inputs) + number,)
            rank = None if given is None else len(axes)
            found = self._sorted(f"out{number or ''}", given, path, rank)
            outs.append(found if isinstance(found, Passed) else None)
        for passed in filter(None, outs):
            passed.is_out = True
        return outs

    def _sorted(self, name: str, value: object, path: Path | None, rank: int | None) -> object:
        """`path` is None for a default, and `rank` is that of the item of a signature's array."""
        if rank is None and (isinstance(value, tuple) or _is_list_of_objects(value)):
            assert isinstance(value, (tuple, list))
            self.form.append((type(value), len(value)))
            items = (
                self._sorted(f"{name}_{n}", item, path and (*path, n), None)
                for n, item in enumerate(value)
            )
            return regrouped(type(value), items)
        while any(name == other.name for other in self.operands):
            name += "_"
        passed = Passed(name, path or Held(value), value, rank)
        if not self._classify(passed):
            self.form.append(_key(value))
            return value
        if len(self.operands) == MOST_PASSED:
            raise TypeError(f"a kernel takes at most {MOST_PASSED} arrays and numbers")
        if passed.converter and not path:
            passed.source = Held(passed.value)
            self.watches.append(Holds(partial(_is_unchanged, passed)))
        self.form.append(None)
        self.operands.append(passed)
        return passed

    def _classify(self, passed: Passed) -> bool:
        """Gives False for a value that is compiled in."""
        value = passed.given
        if passed.name in self._scalars:
            return True
        if isinstance(value, (int, np.integer)) and passed.name in self.sizing:
            if type(value) in (int, np.int64) and 0 <= value < FARTHEST:
                self.sizers[passed.name] = int(value)
            return False
        if isinstance(value, Handle) and passed.core_rank in (None, len(value.known.shape)):
            return False
        if type(value) is bool or (type(value) is int and value not in limits(Element.i64)):
            return False
        if isinstance(value, (ArrayType, Element)):
            passed.type = value
        elif type(value) in _WEAK:
            passed.type, passed.weak = _WEAK[type(value)], True
        elif isinstance(value, np.generic) and element_of(value.dtype):
            passed.type = element_of(value.dtype)
        elif passed.core_rank is None and isinstance(value, list):
            passed.convert(partial(_from_numbers, passed.name))
        elif passed.core_rank is not None or _is_array(value):
            passed.convert(partial(_readable, passed.name))
        else:
            return False
        return True


def _is_unchanged(default: Passed) -> bool:
    now, then = _readable(default.name, default.given), default.value
    return (now.dtype, now.shape, now.tobytes()) == (then.dtype, then.shape, then.tobytes())


def _key(value: object) -> Hashable:
    """Of an argument that is compiled in."""
    if isinstance(value, Handle):
        return value.known
    if isinstance(value, (int, str, np.integer)):
        key: tuple[object, object] = type(value), value
        return key
    return _Identity(value)


class _Identity:
    """A key that keeps its object alive, so that no other can take its `id`."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.value is self.value


def _is_array(value: object) -> bool:
    return not isinstance(value, (type, str)) and (
        hasattr(value, "__array__") or isinstance(value, (memoryview, bytearray, bytes, array))
    )


def _is_list_of_objects(value: object) -> bool:
    return isinstance(value, list) and not all(
        isinstance(item, (int, float, complex, np.generic, list, tuple)) for item in value
    )


def _from_numbers(name: str, items: list[Any]) -> Array:
    kinds = {*map(type, items)}
    if kinds == _FLOATS:
        return np.fromiter(items, np.float64, len(items))
    if kinds == _ROWS:
        kinds = {*map(type, chain.from_iterable(items))}
    if kinds <= NUMBERS and not (array := np.array(items)).dtype.hasobject:
        return array
    if _is_list_of_objects(items):
        raise NotNumbers
    return _readable(name, items)


def _readable(name: str, value: object) -> Array:
    require_plain(f"`{name}`", value)
    if isinstance(value, np.ndarray):
        result: Array = value
    else:
        result = np.asarray(memoryview(value) if isinstance(value, bytes) else value)
    if not result.dtype.isnative:
        result = result.astype(result.dtype.newbyteorder("="))
    if element_of(result.dtype) is None:
        raise TypeError(f"`{name}` has the dtype {result.dtype}, which kernels do not take")
    return result


def _typed(value: object) -> object:
    return value.argument if isinstance(value, Passed) else value
