"""The exported function: its signature, and how arguments come in and results go out.

A memref is a pointer to its first element, and each `?` in its type is a name in the signature.
A vector is an array too.
"""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects import builtin
from xdsl.dialects.builtin import MemRefType, VectorType
from xdsl.ir import Attribute, BlockArgument, Operation, SSAValue

from fmatic.frontends.mlir import attributes as attrs
from fmatic.frontends.mlir import calls, transfers
from fmatic.frontends.mlir.branches import run_region
from fmatic.frontends.mlir.memrefs import copy
from fmatic.frontends.mlir.translation import Datum, Translation
from fmatic.frontends.mlir.views import ZERO, View, array, stored
from fmatic.ir import ops
from fmatic.ir.core import Function, Region, Value, i64, known_int
from fmatic.ir.errors import CompileError
from fmatic.ir.signature import Argument, ArrayType, Element, Signature, Size
from fmatic.ir.types import BOOL, I64, PTR


def _element(type: Attribute) -> Element:
    scalar, name = attrs.scalar_of(type), attrs.element_of(type).name
    unsigned = isinstance(scalar, builtin.IntegerType) and str(scalar).startswith("ui")
    return Element[name.replace("i", "u") if unsigned else name]


def _names(arguments: Sequence[BlockArgument]) -> list[str]:
    names = [argument.name_hint or "" for argument in arguments]
    if all(map(str.isidentifier, names)) and len(set(names)) == len(names):
        return names
    return [f"arg{number}" for number in range(len(names))]


class Entry:
    def __init__(self, t: Translation, name: str) -> None:
        self.t, self.b, self.name = t, t.b, name
        self.source = calls.definition(t, name)
        self.sizes: dict[Value, str] = {}  # the parameter for each name in the signature
        self.params: list[Value] = []  # one for each argument
        self.types: list[ArrayType | Element] = []
        self.pointers: list[Value] = []  # to the results, unless a lone scalar is returned
        self.result_types: list[ArrayType | Element] | None = None

    def build(self) -> tuple[Function, Signature]:
        t, region = self.t, self.source.regions[0]
        body = self.b.region = Region()
        t.callers = [self.name]
        with t.at(self.source):
            results = calls.result_types(self.source)
            lone = len(results) == 1 and attrs.scalar_of(results[0]) is results[0]
            returned = (stored(attrs.element_of(results[0])),) if lone else ()
            self.pointers = [] if lone else [Value(PTR) for _ in results]
            self._allocate_in_results()
            arguments = region.blocks[0].args
            names = _names(arguments)
            run_region(t, region, list(map(self._receive, names, arguments)), self._leave)
            if self.result_types is None:
                raise CompileError("no path returns")
        body.params = (*self.params, *self.pointers, *self.sizes)
        signature = Signature(
            self.name,
            tuple(map(Argument, names, self.types)),
            tuple(Argument(f"result{i}", type) for i, type in enumerate(self.result_types)),
        )
        function = Function(self.name, body, returned, self._promised_apart())
        function.large_frame = any(op.name == "memref.alloca" for op in self.source.walk())
        return function, signature

    def _promised_apart(self) -> set[Value]:
        notes = attrs.items(attrs.optional(self.source, "arg_attrs"))
        promised = (
            param
            for param, note in zip(self.params, notes, strict=False)
            if isinstance(note, builtin.DictionaryAttr) and "llvm.noalias" in note.data
        )
        return {param for param in (*promised, *self.pointers) if param.type is PTR}

    def _allocate_in_results(self) -> None:
        """Memory that a function of one block allocates and returns is the result's own."""
        block, *others = self.source.regions[0].blocks
        if block.last_op and not others:
            for value, pointer in zip(block.last_op.operands, self.pointers, strict=False):
                if isinstance(value.owner, Operation) and value.owner.name == "memref.alloc":
                    self.t.provided.setdefault(value.owner, pointer)

    def _size(self, fixed: int | None, name: str) -> Value:
        if fixed is not None:
            return i64(fixed)
        param = Value(I64)
        self.sizes[param] = name
        return param

    def _spelt(self, sizes: Sequence[Value]) -> tuple[Size, ...]:
        for size in sizes:
            if size not in self.sizes and known_int(size) is None:
                advice = "Pass the array as an argument, and write to it."
                raise CompileError(
                    "a result's extent must be static or an argument's", None, advice
                )
        return tuple(self.sizes.get(size) or known_int(size) or 0 for size in sizes)

    def _receive(self, name: str, argument: SSAValue) -> Datum:
        t, type = self.t, argument.type
        element = attrs.element_of(type)
        is_array = isinstance(type, (MemRefType, VectorType))
        param = Value(PTR if is_array else stored(element))
        self.params.append(param)
        if not is_array:
            self.types.append(_element(type))
            return [self.b(ops.NE, param, 0) if element is BOOL else param]
        if isinstance(type, VectorType):
            self.types.append(ArrayType(_element(type), attrs.shape_of(type)))
            view = self._whole(type, param, list(map(i64, attrs.shape_of(type))))
            return transfers.load(t, view, [ZERO] * len(view.axes), type)
        shape = [self._size(n, f"{name}_size{i}") for i, n in enumerate(attrs.extents_of(type))]
        layout = attrs.layout_of(type)
        steps = enumerate(layout[0] if layout else ())
        view = t.described(
            type, param, shape, [self._size(n, f"{name}_stride{i}") for i, n in steps]
        )
        strides = self._spelt(view.strides) if layout else None
        self.types.append(ArrayType(_element(type), self._spelt(view.shape), strides))
        return view

    def _whole(self, type: Attribute, pointer: Value, shape: Sequence[Value]) -> View:
        element = attrs.element_of(type)
        return array(element, pointer, shape, self.b.c_order(shape, stored(element).size)[1:])

    def _leave(self, end: Operation) -> None:
        calls.require_returned(self.source, end)
        types = list(map(self._send, end.operands, self.pointers))
        returned = []
        if end.operands and not self.pointers:
            value = self.t.scalar(end.operands[0])
            returned = [self.b.cast(value, stored(value.type), signed=False)]
            types = [_element(end.operands[0].type)]
        if self.result_types not in (None, types):
            raise CompileError("a result must have the same shape on every path")
        self.result_types = types
        self.b.return_(*returned)

    def _send(self, value: SSAValue, pointer: Value) -> ArrayType | Element:
        datum, type = self.t.datum(value), value.type
        shape = datum.shape if isinstance(datum, View) else list(map(i64, attrs.shape_of(type)))
        target = self._whole(type, pointer, shape)
        if not isinstance(datum, View):
            transfers.store(self.t, target, [ZERO] * len(shape), value)
        elif not (datum.base is pointer and value.owner.name == "memref.alloc"):  # type: ignore[union-attr]
            copy(self.b, datum, target)
        if attrs.scalar_of(type) is type:
            return _element(type)
        return ArrayType(_element(type), self._spelt(shape))
