"""Writes the instructions of one function."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from fmatic.analysis.linear import Forms
from fmatic.analysis.nesting import jump_receivers
from fmatic.ir import ops
from fmatic.ir.core import Function, Op, Region, Symbol, Table, Value, constant, known_int
from fmatic.ir.errors import CompileError
from fmatic.ir.ops import Opcode
from fmatic.ir.types import BOOL, I16, I32, I64, PTR, Type
from fmatic.machine.gpu import MOST_LOCAL
from fmatic.targets.ptx.instructions import SHIFTS, approximation, mnemonic
from fmatic.targets.ptx.intrinsics import INTRINSICS, WRITING
from fmatic.targets.ptx.listing import Listing, braced, register_type
from fmatic.targets.ptx.widening import wide_accesses

RESULT = "$result"


class Selector:
    """The function's parameters are already in registers."""

    def __init__(self, function: Function, listing: Listing, shared: Collection[Value]) -> None:
        self.out = listing
        self.shared = shared
        self.forms = Forms()
        self.locals: list[int] = []  # the size of each array in local memory
        self._labels: dict[Op, str] = {}  # where a jump to each operation goes
        self._wide: dict[Op, list[Op]] = {}
        self._unchanging = self._never_written(function)

    def _never_written(self, function: Function) -> set[Value]:
        pointers = [
            op.operands[op.code is ops.CALL]
            for op in function.body.walk()
            if op.code.effect is ops.Effect.WRITE
            or (op.code is ops.CALL and op.operands[0] in WRITING)
        ]
        roots = {self.forms.pointer(pointer).root for pointer in pointers}
        known = all(r in function.params or (r.op and r.op.code is ops.BUFFER) for r in roots)
        return function.noalias - roots if known else set()

    def region(self, region: Region, receivers: Sequence[Value] = ()) -> bool:
        """Gives whether control reaches the end, where `receivers` take what is yielded."""
        if self.shared:
            self._wide |= wide_accesses(region.ops, self.shared, self.forms)
        for op in region.ops:
            self.out.origin = op
            if op.code is ops.YIELD:
                self.out.assign(receivers, op.operands)
                return True
            _HANDLERS.get(op.code, Selector.lanewise)(self, op)
        return False

    def lanewise(self, op: Op) -> None:
        out, name, sources = self.out, mnemonic(op), op.operands
        if approximate := approximation(op):
            name, sources = approximate[0], approximate[1:]
        if name is None:
            self.mask_from_lanes(op)
            return
        read = out.registers if name.startswith("cvt") else out.operands
        operands = list(map(read, sources))
        if op.code in SHIFTS and op.result.type.bits == 64:
            operands[1] = [
                out.compute(I32, "cvt.u32.u64", n) if n.startswith("%") else str(int(n) % 64)
                for n in operands[1]
            ]
        for lane in zip(out.define(op.result), *operands, strict=True):
            out.emit(name, *lane)

    def mask_from_lanes(self, op: Op) -> None:
        """`ne` on vectors of narrow integers."""
        out, widen = self.out, f"cvt.u32.u{op.operands[0].type.bits}"
        sides = [[out.compute(I32, widen, x) for x in out.registers(v)] for v in op.operands]
        for lane in zip(out.define(op.result), *sides, strict=True):
            out.emit("setp.ne.s32", *lane)

    def extend(self, op: Op) -> None:
        out, (source,) = self.out, op.operands
        if source.type.element is not BOOL:
            self.lanewise(op)
            return
        name, true = f"selp.{register_type(op.result.type)}", -1 if op.code is ops.SEXT else 1
        for result, condition in zip(out.define(op.result), out.registers(source), strict=True):
            out.emit(name, result, true, 0, condition)

    def select(self, op: Op) -> None:
        out, type = self.out, op.result.type
        lanes = zip(*map(out.operands, op.operands), out.define(op.result), strict=True)
        for condition, chosen, other, result in lanes:
            if type.element is BOOL:
                out.emit("mov.pred", result, other)
                out.emit(f"@{condition} mov.pred", result, chosen)
            else:
                out.emit(f"selp.{register_type(type)}", result, chosen, other, condition)

    def rename(self, op: Op) -> None:
        """Lanes are registers, so moving them takes no instruction."""
        lanes = [lane for value in op.operands for lane in self.out.registers(value)]
        if op.code is ops.INSERT:
            lanes[op.attr] = lanes[-1]
        picks = {
            ops.SHUFFLE: op.attr,
            ops.EXTRACT: [op.attr],
            ops.SPLAT: [0] * op.result.type.lanes,
        }
        chosen = picks.get(op.code, range(op.result.type.lanes))
        self.out.held[op.result] = [lanes[pick] for pick in chosen]

    def bitcast(self, op: Op) -> None:
        out, old, new = self.out, op.operands[0].type.bits, op.result.type.bits
        if old == new:
            self.rename(op)
            return
        lanes = out.registers(op.operands[0])
        lanes = [x if old == 64 else out.compute(I64, f"cvt.u64.u{old}", x) for x in lanes]
        for number, result in enumerate(out.define(op.result)):
            first, skipped = divmod(number * new, old)
            bits = out.compute(I64, "shr.u64", lanes[first], skipped)
            for place in range(1, new // old):
                moved = out.compute(I64, "shl.b64", lanes[first + place], place * old)
                bits = out.compute(I64, "or.b64", bits, moved)
            out.emit("mov.b64" if new == 64 else f"cvt.u{new}.u64", result, bits)

    def advance(self, op: Op) -> None:
        out, (base, *terms) = self.out, op.operands
        space, address = out.address(base)
        numbers = [out.operands(term)[0] for term in terms]
        if op.code is ops.OFFSET:
            address = out.compute(PTR, "add.s64", address, *numbers)
        for subscript, stride in zip(numbers[::2], numbers[1::2], strict=False):
            address = out.compute(PTR, "mad.lo.s64", subscript, stride, address)
        out.held[op.result], out.spaces[op.result] = [address], space

    def buffer(self, op: Op) -> None:
        size = known_int(op.operands[0])
        if size is None or sum(self.locals) + size > MOST_LOCAL:
            raise CompileError(
                f"a GPU thread's temporary arrays must have fixed sizes, of at most {MOST_LOCAL} "
                "bytes in all",
                op.location,
                "Use smaller items, or write the operation as loops over the arguments.",
            )
        self.out.emit("mov.u64", *self.out.define(op.result), f"$local{len(self.locals)}")
        self.out.spaces[op.result] = ".local"
        self.locals.append(max(size, 1))

    def access(self, op: Op) -> None:
        out, parts, is_load = self.out, self._wide.get(op, [op]), bool(op.results)
        if not parts:
            return
        values = [part.moved for part in parts]
        lanes = [x for value in values for x in (out.define if is_load else out.registers)(value)]
        space, base = out.address(op.operands[0])
        root, size = self.forms.pointer(op.operands[0]).root, values[0].type.element.size
        if op.attr.volatile and space != ".local":
            space = ".volatile" + space
        elif space == ".global" and is_load and (root in self._unchanging or type(root) is Table):
            space += ".nc"
        guard = ""
        if op.code in (ops.MASKED_LOAD, ops.MASKED_STORE):
            guard = f"@{out.registers(op.operands[-1])[0]} "
            out.assign(op.results, [constant(result.type, 0) for result in op.results])
        if len(parts) > 1:
            space, lanes = f"{space}.v{len(parts)}", [braced(lanes)]
        for number, lane in enumerate(lanes):
            offset = parts[0].attr.offset + number * size
            place = f"[{base}+{offset}]" if offset else f"[{base}]"
            operands = (lane, place) if is_load else (place, lane)
            out.emit(f"{guard}{'ld' if is_load else 'st'}{space}.b{8 * size}", *operands)

    def call(self, op: Op) -> None:
        out, callee = self.out, op.operands[0]
        if callee not in INTRINSICS:
            name = f"`{callee.name}`" if isinstance(callee, Symbol) else "a pointer"
            raise CompileError(
                f"code for a GPU cannot call {name}",
                op.location,
                "Call only functions that are defined in the same file and can be inlined.",
            )
        INTRINSICS[callee](out, op)

    def if_(self, op: Op) -> None:
        out, (taken, other) = self.out, op.regions
        skip, end = out.label(), out.label()
        for result in op.results:
            out.define(result)
        is_empty = not op.results and other.ops[0].code is ops.YIELD
        out.emit(f"@!{out.registers(op.operands[0])[0]} bra", end if is_empty else skip)
        goes_on = self.region(taken, op.results)
        if not is_empty:
            if goes_on:
                out.emit("bra", end)
            out.place(skip)
            self.region(other, op.results)
        out.place(end)

    def for_(self, op: Op) -> None:
        out, (index, *carried) = self.out, op.regions[0].params
        top, end, (count,) = out.label(), out.label(), out.operands(op.operands[0])
        for param, result in zip(carried, op.results, strict=True):
            out.held[result] = out.define(param)
        out.assign(carried, op.operands[1:])
        (counter,) = out.define(index)
        out.emit("mov.b64", counter, 0)
        out.place(top)
        out.emit(f"@!{out.compute(BOOL, 'setp.lt.s64', counter, count)} bra", end)
        if self.region(op.regions[0], carried):
            out.emit("add.s64", counter, counter, 1)
            out.emit("bra", top)
        out.place(end)

    def loop_or_block(self, op: Op) -> None:
        out, (body,) = self.out, op.regions
        for value in (*body.params, *op.results):
            out.define(value)
        out.assign(body.params, op.operands)
        self._labels[op] = out.label()
        if op.code is ops.LOOP:
            out.place(self._labels[op])
        self.region(body, op.results)
        if op.code is ops.BLOCK:
            out.place(self._labels[op])

    def jump(self, op: Op) -> None:
        self.out.assign(jump_receivers(op.attr), op.operands)
        self.out.emit("bra", self._labels[op.attr])

    def return_(self, op: Op) -> None:
        for value in op.operands:
            (register,) = self.out.registers(value)
            if value.type.bits < 32 and not value.type.is_float:
                is_bool = value.type is BOOL
                how = ("selp.b32", 1, 0) if is_bool else (f"cvt.s32.s{value.type.bits}",)
                register = self.out.compute(I32, *how, register)
            self.out.emit(f"st.param.{passed_as(value.type)}", f"[{RESULT}]", register)
        self.out.emit("ret")


def passed_as(type: Type) -> str:
    """In a call, integers are at least a word wide."""
    return register_type(
        I16 if type.is_float and type.bits < 32 else I64 if type.bits > 32 else I32
    )


_HANDLERS: dict[Opcode, Callable[[Selector, Op], None]] = {
    **dict.fromkeys((ops.SEXT, ops.ZEXT), Selector.extend),
    **dict.fromkeys((ops.SPLAT, ops.EXTRACT, ops.INSERT, ops.SHUFFLE), Selector.rename),
    **dict.fromkeys((ops.FENCE, ops.CLAIM), Selector.rename),
    **dict.fromkeys((ops.OFFSET, ops.ELEMENT), Selector.advance),
    **dict.fromkeys((ops.LOAD, ops.STORE, ops.MASKED_LOAD, ops.MASKED_STORE), Selector.access),
    **dict.fromkeys((ops.LOOP, ops.BLOCK), Selector.loop_or_block),
    ops.SELECT: Selector.select,
    ops.BITCAST: Selector.bitcast,
    ops.BUFFER: Selector.buffer,
    ops.CALL: Selector.call,
    ops.IF: Selector.if_,
    ops.FOR: Selector.for_,
    ops.JUMP: Selector.jump,
    ops.RETURN: Selector.return_,
    ops.PREFETCH: lambda selector, op: None,
    ops.UNREACHABLE: lambda selector, op: selector.out.emit("trap"),
}
