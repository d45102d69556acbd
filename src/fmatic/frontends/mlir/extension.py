"""Adds the operations that xDSL lacks to its own, so that its passes can run beside them."""

from __future__ import annotations

from functools import cache

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Dialect, Operation

from fmatic.frontends.mlir.reader import OPERATIONS
from fmatic.frontends.mlir.text.formats import operation_class
from fmatic.frontends.mlir.text.parser import SourceParser
from fmatic.frontends.mlir.text.syntax import syntax_of


def dialect(name: str) -> Dialect:
    names = [op for op in OPERATIONS if op.startswith(f"{name}.")]
    return Dialect(name, [operation_class(op, syntax_of(op)) for op in names])


@cache
def _with_syntax(own: type[Operation]) -> type[Operation]:
    """Reads the custom syntax of one of xDSL's operations that has only the generic one."""
    reader = operation_class(own.name, syntax_of(own.name))
    return type(own.name, (reader,), {"create": own.create})


class _Parser(SourceParser):
    def _get_op_by_name(self, name: str) -> type[Operation]:
        for known in (name, f"func.{name}"):
            if known in OPERATIONS:
                own = self.ctx._get_known_op(known)
                if own is None:
                    own = operation_class(known, syntax_of(known))
                    self.ctx.load_op(own)
                bare = own.parse.__func__ is Operation.parse.__func__  # type: ignore[attr-defined]
                return _with_syntax(own) if bare else own
        return super()._get_op_by_name(name)


def parse_module(context: Context, text: str, path: str) -> ModuleOp:
    context.allow_unregistered = True  # for the attributes of the added operations
    parser = _Parser(context, text, path)
    parser.seek(0)
    return parser.parse_module()
