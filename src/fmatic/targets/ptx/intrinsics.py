"""The instructions for the callees of `machine/gpu.py`, by which threads work together."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from fmatic.ir import ops
from fmatic.ir.core import Op, Value, known_int
from fmatic.ir.ops import Opcode
from fmatic.ir.types import BOOL, F64, I32, PTR, Type
from fmatic.machine import gpu
from fmatic.targets.ptx.listing import Listing, braced

_ATOMICS = {
    ops.FADD: "add.f",
    ops.ADD: "add.u",
    ops.SMIN: "min.s",
    ops.SMAX: "max.s",
    ops.UMIN: "min.u",
    ops.UMAX: "max.u",
    ops.AND: "and.b",
    ops.OR: "or.b",
}


def _place(out: Listing, pointer: Value) -> str:
    """Whatever is not known to lie in another space is in global memory."""
    space, address = out.address(pointer)
    return f"[{address if space else out.compute(PTR, 'cvta.to.global.u64', address)}]"


def _fetch(out: Listing, op: Op) -> None:
    _, target, source, size = op.operands
    # Only the widest copy may bypass the nearest cache.
    name = f"cp.async.{'cg' if known_int(size) == gpu.WIDEST else 'ca'}.shared.global"
    out.emit(name, _place(out, target), _place(out, source), known_int(size))


def _flush(out: Listing, op: Op) -> None:
    target, source = (_place(out, pointer) for pointer in op.operands[1:3])
    words = braced([out.fresh(I32) for _ in range(gpu.MOST_LANES)])
    out.emit("ld.shared.v4.b32", words, source)
    out.emit("st.global.v4.b32", target, words)


def _exchange(out: Listing, op: Op) -> None:
    """The instruction moves one word, whatever the type."""
    members, lane = out.operands(op.operands[1])[0], out.operands(op.operands[3])[0]
    type, (source,), (result,) = (
        op.result.type,
        out.registers(op.operands[2]),
        out.define(op.result),
    )

    def moved(word: str) -> str:
        return out.compute(I32, "shfl.sync.bfly.b32", word, lane, gpu.WARP - 1, members)

    if type is BOOL:
        out.emit("setp.ne.s32", result, moved(out.compute(I32, "selp.b32", 1, 0, source)), 0)
    elif type.bits < 32:
        out.emit("cvt.u16.u32", result, moved(out.compute(I32, "cvt.u32.u16", source)))
    elif type.bits == 32:
        out.emit("mov.b32", result, moved(source))
    else:
        halves = [out.fresh(I32), out.fresh(I32)]
        out.emit("mov.b64", braced(halves), source)
        out.emit("mov.b64", result, braced(list(map(moved, halves))))


def _atomic(code: Opcode, out: Listing, op: Op) -> None:
    _, pointer, value, condition = op.operands
    guard = "" if known_int(condition) else f"@{out.registers(condition)[0]} "
    name = f"{guard}red.global.{_ATOMICS[code]}{value.type.bits}"
    out.emit(name, _place(out, pointer), *out.registers(value))


def _load_blocks(suffix: str, out: Listing, op: Op) -> None:
    name = f"ldmatrix.sync.aligned.m8n8.x{len(op.results)}{suffix}.shared.b16"
    out.emit(name, _defined(out, op.results), _place(out, op.operands[1]))


def _multiply(type: Type, out: Listing, op: Op) -> None:
    _, rows, depth = gpu.MMA[type]
    total, count = op.results[0].type, len(op.results)
    factors, sums = op.operands[1:-count], op.operands[-count:]
    right = 1 if type is F64 else 2
    groups = [
        braced([out.registers(value)[0] for value in values])
        for values in (factors[:-right], factors[-right:], sums)
    ]
    name = f"mma.sync.aligned.m{rows}n8k{depth}.row.col.{total}.{type}.{type}.{total}"
    out.emit(name, _defined(out, op.results), *groups)


def _defined(out: Listing, values: Sequence[Value]) -> str:
    return braced([out.define(value)[0] for value in values])


INTRINSICS: dict[Value, Callable[[Listing, Op], None]] = {
    gpu.BARRIER: lambda out, op: out.emit("bar.sync", 0),
    gpu.WARP_BARRIER: lambda out, op: out.emit("bar.warp.sync", *out.operands(op.operands[1])),
    gpu.AWAIT: lambda out, op: out.emit("cp.async.wait_all"),
    gpu.FETCH: _fetch,
    gpu.FLUSH: _flush,
    gpu.EXCHANGE: _exchange,
    gpu.LOAD_BLOCKS: partial(_load_blocks, ""),
    gpu.LOAD_TRANSPOSED: partial(_load_blocks, ".trans"),
    **{callee: partial(_atomic, code) for code, callee in gpu.ATOMICS.items()},
    **{mma.callee: partial(_multiply, type) for type, mma in gpu.MMA.items()},
}
WRITING = frozenset((gpu.FLUSH, *gpu.ATOMICS.values()))  # global memory, at their first operand
