"""`einsum` and `matmul`. This is the slow path: a call like an earlier one never enters Python."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from fmatic.api.call.callee import Arguments, Device, Keywords, ProductConvention
from fmatic.api.call.request import Decision, Request
from fmatic.api.einsum.decision import PLAIN, decide_product, inexact_dtype, is_inexact
from fmatic.api.function import DropIn
from fmatic.frontends.einsum.subscripts import (
    ELLIPSIS,
    LETTERS,
    Subscripts,
    matmul_subscripts,
    parse,
)
from fmatic.ir.known import Handle
from fmatic.runtime.entry.sources import Call, Path


class _Convention(ProductConvention):
    def einsum(self) -> Product:
        return einsum


class EinsumConvention(_Convention):
    name, reference = "einsum", staticmethod(np.einsum)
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


class MatmulConvention(_Convention):
    name, reference = "matmul", staticmethod(np.matmul)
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

    def out(self, args: Arguments, kwargs: Keywords) -> tuple[Any, Path]:
        if len(args) > 2:
            return args[2], (2,)
        out = kwargs.get("out")
        return (out[0], ("out", 0)) if type(out) is tuple and len(out) == 1 else (out, ("out",))


class Product(DropIn):
    convention: ProductConvention

    def bind(self, call: Call) -> Request:
        """Beside a constant, integers are converted to the floats that they meet."""
        request = super().bind(call)
        inputs = [operand for operand in request.operands if not operand.is_out]
        arrays = [operand for operand in inputs if type(operand.value) in PLAIN]
        constants = sum(isinstance(operand.value, Handle) for operand in inputs)
        if constants and constants + len(arrays) == len(inputs):
            inexact = inexact_dtype([operand.value for operand in inputs])
            for operand in arrays if inexact else ():
                if not (operand.converter or is_inexact(operand.value.dtype)):
                    operand.convert(partial(np.asarray, dtype=inexact))
        return request

    def decide(self, request: Request, device: Device) -> Decision:
        return decide_product(self.convention, request, device)


einsum = Product(EinsumConvention(), "`numpy.einsum`, with the same arguments, results and errors.")
matmul = Product(MatmulConvention(), "`numpy.matmul`, with the same arguments, results and errors.")
