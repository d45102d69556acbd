"""`einsum` and `matmul`. This is the slow path: a call like an earlier one never enters Python."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from types import EllipsisType, NoneType
from typing import TYPE_CHECKING, Any

import numpy as np

from fmatic.api.einsum.decision import (
    Arguments,
    Contraction,
    Convention,
    Handover,
    Keywords,
    choose_route,
)
from fmatic.api.foreign import example, library_of
from fmatic.frontends.einsum.path import changing_labels
from fmatic.frontends.einsum.subscripts import (
    ELLIPSIS,
    LETTERS,
    Subscripts,
    matmul_subscripts,
    parse,
)
from fmatic.ir.known import Handle, Known
from fmatic.ir.signature import ArrayType, Derived, Size
from fmatic.runtime.arrays import Array, has_device_array, inner_first, overlap, self_overlapping
from fmatic.runtime.entry.dispatch import Dispatcher
from fmatic.runtime.jit.layout import UNBOUNDED, Condition
from fmatic.runtime.jit.specialisation import Specialisation
from fmatic.runtime.platform.host import host_target

if TYPE_CHECKING:
    from fmatic.report.report import Report


class EinsumConvention(Convention):
    reference = np.einsum
    calls_blas = False

    def operand_places(self, args: Arguments) -> range:
        if args and isinstance(args[0], (str, bytes)):
            return range(1, len(args))
        return range(0, len(args) - 1, 2)

    def subscripts(self, args: Arguments, kwargs: Keywords) -> Subscripts:
        ranks = [args[place].ndim for place in self.operand_places(args)]
        if ranks and isinstance(args[0], str):
            return parse(args[0], ranks)
        text = ",".join(map(_sublist_word, args[1::2]))
        return parse(f"{text}->{_sublist_word(args[-1])}" if len(args) % 2 else text, ranks)


def _sublist_word(sublist: object) -> str:
    def letter(item: object) -> str:
        if item is Ellipsis:
            return ELLIPSIS
        if isinstance(item, (int, np.integer)) and 0 <= item < len(LETTERS):
            return LETTERS[item]
        raise ValueError(f"a sublist holds {item!r}")

    if not isinstance(sublist, (list, tuple, range)):
        raise ValueError("the subscripts are neither a string nor lists")
    return "".join(map(letter, sublist))


class MatmulConvention(Convention):
    reference = np.matmul
    calls_blas = True

    def operand_places(self, args: Arguments) -> range:
        return range(min(len(args), 2))

    def subscripts(self, args: Arguments, kwargs: Keywords) -> Subscripts:
        if not 2 <= len(args) <= 3 - ("out" in kwargs):
            raise ValueError("matmul takes two operands and one `out`")
        if not kwargs.keys() <= {"out", "casting", "order", "dtype", "subok"}:
            raise ValueError("a keyword names the axes or the loop")
        if kwargs.get("order") in ("A", "a"):
            raise ValueError("order='A' depends on how NumPy walks the operands")
        return matmul_subscripts(args[0].ndim, args[1].ndim)

    def out(self, args: Arguments, kwargs: Keywords) -> tuple[Any, tuple[int | str, ...]]:
        if len(args) > 2:
            return args[2], (2,)
        out = kwargs.get("out")
        return (out[0], ("out", 0)) if type(out) is tuple and len(out) == 1 else (out, ("out",))

    def with_out(
        self, args: Arguments, kwargs: Keywords, out: Array
    ) -> tuple[list[Any], dict[str, Any]]:
        if len(args) > 2:
            return [*args[:2], out, *args[3:]], dict(kwargs)
        return super().with_out(args, kwargs, out)


class DropIn(Dispatcher):
    """A function of NumPy's, compiled wherever that is faster."""

    def __init__(self, convention: Convention, summary: str) -> None:
        super().__init__()
        self.convention = convention
        self.__wrapped__ = type(convention).reference
        self.__name__ = self.__qualname__ = self.__wrapped__.__name__
        self.__module__ = "fmatic"
        self.__doc__ = summary

    def __repr__(self) -> str:
        return f"<fmatic.{self.__name__}>"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if has_device_array((*args, *kwargs.values())):
            from fmatic.api.call import gpu

            return gpu.serve(self, args, kwargs, gpu.decide_dropin)
        if library := library_of(args, kwargs):
            return library.call_dropin(self, args, kwargs)
        convention = self.convention
        places = convention.operand_places(args)
        operands = [args[place] for place in places]
        out, out_source = convention.out(args, kwargs)
        others = [operand for operand in operands if type(operand) is not np.ndarray]
        is_plain_target = out is None or _is_plain_target(out)
        choose: Callable[..., Contraction | Handover] = choose_route
        if any(isinstance(x, Handle) for x in (*others, out)):
            from fmatic.api.einsum.constant import dense_call
            from fmatic.api.einsum.constant_decision import constant_route, with_arrays

            if not is_plain_target:
                return dense_call(self.__wrapped__, *args, **kwargs)
            if converted := with_arrays(convention, args):
                return self(*converted, **kwargs)
            self.follow(operands)
            choose = constant_route
        elif not all(map(_is_plain_data, others)) or not is_plain_target:
            return self.__wrapped__(*args, **kwargs)
        elif others:
            return self(
                *(np.asarray(x) if n in places else x for n, x in enumerate(args)), **kwargs
            )
        arrays = {place: args[place] for place in places if type(args[place]) is np.ndarray}
        if out is not None and any(overlap(out, array) for array in arrays.values()):
            return self._through_temporary(args, kwargs, out)
        route = choose(convention, args, kwargs, host_target())
        if isinstance(route, Handover):
            if not _is_compared_by_value([*args, *kwargs.values()]):
                return route.function(*args, **kwargs)
            return self.forward(route.function, args, kwargs, any_shape=route.any_shape)
        if out is None:
            return self._serve(route, operands, [*arrays], args, kwargs)
        source = out_source if out_source[1:] else out_source[0]
        return self._serve(route, [*operands, out], [*arrays, source], args, kwargs)

    def explain(self, /, *args: Any, **kwargs: Any) -> Report:
        """Why this call would go to NumPy, or else a report on code for its very shapes."""
        from fmatic.api.explain import explain_route

        args, kwargs = tuple(map(example, args)), {n: example(x) for n, x in kwargs.items()}
        places = self.convention.operand_places(args)
        plain = tuple(
            np.asarray(x) if n in places and _is_plain_data(x) else x for n, x in enumerate(args)
        )
        operands = [plain[place] for place in places]
        out, _ = self.convention.out(args, kwargs)
        is_plain_target = out is None or _is_plain_target(out)
        if any(isinstance(x, Handle) for x in operands) and is_plain_target:
            from fmatic.api.einsum.constant_decision import constant_route, with_arrays

            plain = with_arrays(self.convention, args) or args
            route = constant_route(self.convention, plain, kwargs, host_target())
            operands = [_operand(plain[place]) for place in places]
        elif all(type(x) is np.ndarray for x in operands) and is_plain_target:
            route = choose_route(self.convention, plain, kwargs, host_target())
        else:
            reason = "an operand is no plain array, or `out` is no plain, writeable one"
            route = Handover(reason, self.__wrapped__)
        return explain_route(self.__name__, route, operands, out)

    def _through_temporary(self, args: Arguments, kwargs: Keywords, out: Array) -> Array:
        inputs, keywords = self.convention.with_out(args, kwargs, np.empty_like(out))
        out[...] = self(*inputs, **keywords)
        return out

    def _serve(
        self,
        call: Contraction,
        given: Sequence[Array | Handle],
        sources: Sequence[Any],
        args: Arguments,
        kwargs: Keywords,
    ) -> Any:
        """`given` are the operands, then `out` if there is one."""
        subscripts = call.subscripts
        in_place = len(given) > len(subscripts.inputs)
        knowns = {n: x.known for n, x in enumerate(given) if isinstance(x, Handle)}
        arrays = [x for x in given if not isinstance(x, Handle)]
        terms = [*subscripts.inputs, subscripts.output][: len(given)]
        changing = changing_labels(subscripts, call.sizes)
        loose = [
            {axis for axis, label in enumerate(term) if label in changing}
            for position, term in enumerate(terms)
            if position not in knowns
        ]
        fixed = {extent for known in knowns.values() for extent in known.shape}
        layout = self.describe(arrays, loose=loose, family=subscripts, fixed=fixed)
        conditions: list[Condition] = []
        for type, array in zip(layout.types, arrays, strict=True):
            conditions += _same_stride_order(type, array)

        def build() -> Specialisation:
            types = iter(layout.types)
            program = call.program(
                [knowns.get(n) or next(types) for n in range(len(given))], layout.estimates
            )
            if in_place:
                return Specialisation(program, returns=len(arrays) - 1)
            return Specialisation(program, finish=None if subscripts.output else _scalar)

        orders = [tuple(inner_first(array)) for array in arrays]
        key = subscripts, call.element, call.order, layout.key, *orders, *knowns.items()
        code = self.specialise(key, build)
        return self.run(code, args, kwargs, sources, layout, conditions=conditions)


def _operand(operand: Array | Handle) -> Array | Known:
    return operand.known if isinstance(operand, Handle) else operand


def _is_plain_data(operand: object) -> bool:
    """Anything else may have its own idea of the call, which NumPy honours."""
    return type(operand) in (list, tuple, int, float, complex) or isinstance(operand, np.number)


def _is_plain_target(out: object) -> bool:
    return type(out) is np.ndarray and out.flags.writeable and not self_overlapping(out)


def _is_compared_by_value(argument: Any, depth: int = 2) -> bool:
    """Whether the entry, before it forwards a call, tells this from others of its type."""
    if type(argument) in (list, tuple):
        return depth > 0 and all(_is_compared_by_value(item, depth - 1) for item in argument)
    exact = (np.ndarray, str, int, bool, NoneType, EllipsisType)
    return type(argument) in exact or isinstance(argument, (type, np.dtype, Handle))


def _scalar(array: Array) -> Any:
    return array[()]


def _same_stride_order(type: ArrayType, array: Array) -> Iterator[Condition]:
    """The order of the strides sets that of the result and of long sums, and may change."""
    if type.strides is None:
        return
    steps = [
        (abs(actual), abs(stride) if isinstance(stride, int) else _magnitude(stride))
        for actual, stride, extent in zip(array.strides, type.strides, array.shape, strict=True)
        if extent > 1
    ]
    steps.sort(key=lambda step: step[0])
    for (low, inner), (high, outer) in pairwise([(0, 0), *steps]):
        if not (isinstance(inner, int) and isinstance(outer, int)):
            yield Derived("-", outer, inner), *((1, UNBOUNDED) if high > low else (0, 0))


def _magnitude(size: Size) -> Size:
    return Derived("max", size, Derived("-", 0, size))


einsum = DropIn(EinsumConvention(), "`numpy.einsum`, with the same arguments, results and errors.")
matmul = DropIn(MatmulConvention(), "`numpy.matmul`, with the same arguments, results and errors.")
