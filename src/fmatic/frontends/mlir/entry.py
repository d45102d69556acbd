"""The exported function: its signature, and how arguments come in and results go out.

A memref is a pointer to its first element, and each `?` in its type is a name in the signature.
So is a tensor, and a vector is an array too.
"""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects import builtin
from xdsl.dialects.builtin import MemRefType, TensorType, VectorType
from xdsl.ir import Attribute, BlockArgument, Operation, SSAValue

from fmatic.frontends.mlir import attributes as attrs
from fmatic.frontends.mlir.dialects import calls, transfers
from fmatic.frontends.mlir.dialects.branches import run_region
from fmatic.frontends.mlir.dialects.memrefs import copy
from fmatic.frontends.mlir.tensors.iree import true_type
from fmatic.frontends.mlir.tensors.values import Storage, Tensor, is_tensor
from fmatic.frontends.mlir.translation import Datum, Translation
from fmatic.frontends.mlir.views import ZERO, View, stored
from fmatic.ir import ops
from fmatic.ir.core import Function, Region, Value, i64, known_int
from fmatic.ir.errors import CompileError
from fmatic.ir.signature import Argument, ArrayType, Derived, Element, Signature, Size
from fmatic.ir.types import BOOL, I64, PTR

_OPERATORS = {ops.ADD: "+", ops.SUB: "-", ops.MUL: "*", ops.SMIN: "min", ops.SMAX: "max"}
_RESHAPES = "tensor.collapse_shape", "tensor.expand_shape", "tensor.cast"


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
        self.tensors: list[Value] = []  # the parameters that are
        self.result_types: list[ArrayType | Element] | None = None

    def build(self) -> tuple[Function, Signature]:
        t, region = self.t, self.source.regions[0]
        body = self.b.region = Region()
        t.callers = [self.name]
        with t.at(self.source):
            results = calls.result_types(self.source)
            lone = len(results) == 1 and attrs.scalar_of(results[0]) is results[0]
            lone = lone and not attrs.is_buffer_view(results[0])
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
        function.large_frame = bool(self.tensors) or any(
            op.name == "memref.alloca" or any(map(is_tensor, op.results))
            for op in self.source.walk()
        )
        return function, signature

    def _promised_apart(self) -> set[Value]:
        notes = attrs.items(attrs.optional(self.source, "arg_attrs"))
        promised = (
            param
            for param, note in zip(self.params, notes, strict=False)
            if isinstance(note, builtin.DictionaryAttr) and "llvm.noalias" in note.data
        )
        return {param for param in (*promised, *self.tensors, *self.pointers) if param.type is PTR}

    def _allocate_in_results(self) -> None:
        """Memory that a function of one block allocates and returns is the result's own."""
        block, *others = self.source.regions[0].blocks
        if block.last_op and not others:
            for value, pointer in zip(block.last_op.operands, self.pointers, strict=False):
                while isinstance(value.owner, Operation) and value.owner.parent is block:
                    if is_tensor(value) or value.owner.name == "memref.alloc":
                        self.t.memory.provided.setdefault(value, pointer)
                    if (
                        value.owner.name not in _RESHAPES
                        or not value.owner.operands[0].has_one_use()
                    ):
                        break
                    value = value.owner.operands[0]

    def _size(self, fixed: int | None, name: str) -> Value:
        if fixed is not None:
            return i64(fixed)
        param = Value(I64)
        self.sizes[param] = name
        return param

    def _spelt(self, sizes: Sequence[Value]) -> tuple[Size, ...]:
        return tuple(map(self._formula, sizes))

    def _formula(self, size: Value) -> Size:
        """An extent in terms of the arguments' extents."""
        if (known := self.sizes.get(size, known_int(size))) is not None:
            return known
        op, quotient = size.op, self.b.quotients.get(size)
        if quotient and (known_int(quotient[1]) or 0) > 0:
            return Derived("//", *self._spelt(quotient))
        if op and op.code in _OPERATORS:
            return Derived(_OPERATORS[op.code], *self._spelt(op.operands))
        test = op.operands[0].op if op and op.code is ops.SELECT else None
        if (
            op
            and test
            and test.code in (ops.SLT, ops.SLE)
            and {*test.operands} == {*op.operands[1:]}
        ):
            extreme = "min" if test.operands[0] is op.operands[1] else "max"
            return Derived(extreme, *self._spelt(test.operands))
        advice = "Pass the array as an argument, and write to it."
        raise CompileError(
            "a result's extent must follow from the arguments' extents", None, advice
        )

    def _receive(self, name: str, argument: SSAValue) -> Datum:
        t, type = self.t, true_type(self.t, argument)
        element = attrs.element_of(type)
        is_array = isinstance(type, (MemRefType, TensorType, VectorType))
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
        if isinstance(type, MemRefType):
            return view
        self.tensors.append(param)
        return t.memory.held_in(view, Storage(is_writable=False))

    def _whole(self, type: Attribute, pointer: Value, shape: Sequence[Value]) -> View:
        return self.t.memory.dense(attrs.element_of(type), pointer, shape)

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
        datum, type = self.t.datum(value), true_type(self.t, value)
        shape = list(map(i64, attrs.shape_of(type))) if isinstance(datum, list) else datum.shape
        target = self._whole(type, pointer, shape)
        if isinstance(datum, Tensor):
            if not (datum.view and datum.view.base is pointer):
                self.t.memory.write(datum, target)
        elif not isinstance(datum, View):
            transfers.store(self.t, target, [ZERO] * len(shape), value)
        elif not (datum.base is pointer and value.owner.name == "memref.alloc"):  # type: ignore[union-attr]
            copy(self.b, datum, target)
        if attrs.scalar_of(type) is type:
            return _element(type)
        return ArrayType(_element(type), self._spelt(shape))
