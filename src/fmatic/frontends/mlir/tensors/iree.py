"""What IREE wraps a model in. A buffer view is the tensor in it, and a fence is nothing."""

from __future__ import annotations

from xdsl.dialects.builtin import SymbolRefAttr
from xdsl.ir import Attribute, Operation, OpResult, SSAValue

from fmatic.frontends.mlir import attributes as attrs
from fmatic.frontends.mlir.tensors.operations import constant_tensor
from fmatic.frontends.mlir.translation import Data, Handler, Translation
from fmatic.ir.core import constant
from fmatic.ir.errors import CompileError


def _callee(t: Translation, call: Operation) -> Operation:
    name = attrs.required(call, "callee", SymbolRefAttr).root_reference.data
    return t.source.definition(name, "func", t.source.at(call))


def true_type(t: Translation, value: SSAValue) -> Attribute:
    """That of the tensor in a buffer view, by how it is imported or exported."""
    if not attrs.is_buffer_view(value.type):
        return value.type
    if isinstance(value, OpResult) and value.op.name == "hal.tensor.export":
        return value.op.operands[0].type
    if isinstance(value, OpResult) and value.op.name == "util.call":
        end = _callee(t, value.op).regions[0].block.last_op
        return true_type(t, end.operands[value.index])  # type: ignore[union-attr]
    for use in value.uses:
        if use.operation.name == "hal.tensor.import":
            imported: Attribute = use.operation.results[0].type
            return imported
        if use.operation.name == "util.call":
            return true_type(t, _callee(t, use.operation).regions[0].block.args[use.index])
    raise CompileError("a buffer view must be imported as a tensor")


def _load_global(t: Translation, op: Operation) -> Data:
    name = attrs.required(op, "global", SymbolRefAttr).root_reference.data
    definition, type = t.source.definition(name, "global", t.b.location), op.results[0].type
    value = attrs.optional(definition, "initial_value")
    if value is None or attrs.optional(definition, "is_mutable"):
        raise CompileError(f"`@{name}` must be constant, and have its value in the file")
    shape = [extent or 0 for extent in attrs.extents_of(type)]
    return [constant_tensor(t, attrs.element_of(type), shape, attrs.dense_bytes(value, type))]


def _nothing(t: Translation, op: Operation) -> Data:
    """A status that says that all went well, or a handle."""
    return [[constant(row, 0) for row in attrs.row_types(type)] for type in op.result_types]


def _same(t: Translation, op: Operation) -> Data:
    return t.data(op.operands[: len(op.results)])


HANDLERS: dict[str, Handler] = {
    "hal.tensor.import": _same,
    "hal.tensor.export": _same,
    "hal.tensor.barrier": _same,
    "hal.buffer_view.dim": lambda t, op: [
        [t.tensor(op.operands[0]).shape[attrs.integer(op, "index")]]
    ],
    "util.global.load": _load_global,
    **dict.fromkeys(
        ("util.null", "hal.devices.get", "hal.fence.create", "hal.fence.await"), _nothing
    ),
}
