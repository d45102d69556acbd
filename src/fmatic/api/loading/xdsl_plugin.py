"""What `xdsl-opt` finds through the `xdsl.universe` entry point.

Every run of `xdsl-opt` imports this module, so the compiler is imported only when it is used.
"""

from __future__ import annotations

from dataclasses import dataclass
from io import StringIO
from typing import IO, TYPE_CHECKING

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Dialect
from xdsl.printer import Printer
from xdsl.universe import Universe
from xdsl.utils.frontend import Frontend
from xdsl.utils.target import Target

from fmatic.ir.errors import CompileError
from fmatic.late import Late

if TYPE_CHECKING:
    from fmatic.api import compile
    from fmatic.api.output import formats
    from fmatic.frontends import unit
    from fmatic.frontends.mlir import extension, reader
    from fmatic.pipeline import options
else:
    compile = Late("fmatic.api.compile")
    formats = Late("fmatic.api.output.formats")
    extension = Late("fmatic.frontends.mlir.extension")
    reader = Late("fmatic.frontends.mlir.reader")
    unit = Late("fmatic.frontends.unit")
    options = Late("fmatic.pipeline.options")


@dataclass(frozen=True)
class Compiler(Target):
    """`-t 'fmatic{cpu=x86-64-v3 output=header}'` compiles every public function."""

    name = "fmatic"

    cpu: str = "native"
    output: str = "asm"

    def emit(self, ctx: Context, module: ModuleOp, output: IO[str]) -> None:
        text = StringIO()
        Printer(text, print_generic_format=True).print_op(module)
        try:
            if self.output not in ("asm", "header", "ir"):
                raise ValueError(f"`output` must be asm, header or ir, not {self.output!r}")
            file = reader.File(text.getvalue(), "<generic form>")
            compiled = formats.Output(
                [*map(file.program, file.names)],
                compile.resolve_target(self.cpu),
                options.default_options(),
            )
            output.write(formats.KINDS[self.output](compiled).decode())
        except (CompileError, ValueError) as error:
            raise SystemExit(f"fmatic: {error}") from None


@dataclass(frozen=True)
class Reader(Frontend):
    """`-f fmatic` reads MLIR with the operations that xDSL lacks.

    A plug-in cannot add to one of xDSL's own dialects, but a front end is given the context.
    """

    name = "fmatic"

    def parse(self, ctx: Context, input: IO[bytes], input_name: str) -> ModuleOp:
        return extension.parse_module(ctx, unit.decode(input.read(), input_name), input_name)


def _x86vector() -> Dialect:
    return extension.dialect("x86vector")


UNIVERSE = Universe(
    all_dialects={"x86vector": _x86vector},
    all_targets={"fmatic": lambda: Compiler},
    all_frontends={"fmatic": lambda: Reader},
)
