"""A whole PTX module: its tables, and each function with its parameters and declarations."""

from __future__ import annotations

import re
from collections.abc import Sequence

from fmatic.ir.core import Function, Value
from fmatic.ir.signature import Derived, Size
from fmatic.ir.types import BOOL, I32, PTR
from fmatic.machine.assembly import traced
from fmatic.machine.gpu import WIDEST, DeviceCode, DevicePlan, Kernel
from fmatic.machine.gpu_registers import resident_blocks
from fmatic.machine.target import Target
from fmatic.targets.ptx.listing import Instruction, Listing
from fmatic.targets.ptx.select import RESULT, Selector, passed_as

_VERSION = "7.8"  # the first that knows sm_90
_PLACES = ("%tid.x", "%ctaid.x", "%nctaid.x")
_RESERVED = frozenset(("_", "A7", "WARP_SZ", "function_name", "inlined_at"))
_BYTES_A_LINE = 16

Tables = dict[bytes, str]


def ptx_code(plans: Sequence[DevicePlan], target: Target) -> DeviceCode:
    tables: Tables = {}
    plans = list(map(_named, plans))
    lines = [line for plan in plans for line in _program(plan, tables)]
    head = [f".version {_VERSION}", f".target {target.name}", ".address_size 64"]
    lines = [*head, *(_table(*table) for table in tables.items()), *lines, ""]

    def assembly() -> str:
        return "\n".join(traced(x, x.origin) if isinstance(x, Instruction) else x for x in lines)

    _, kernels, scratch, sites = plans[0]
    image = "\n".join(lines).encode()
    return DeviceCode(image, {}, {}, sites, assembly, kernels=tuple(kernels), scratch=scratch)


def _named(plan: DevicePlan) -> DevicePlan:
    name = identifier(plan.function.name)
    kernels = [
        kernel._replace(launch=kernel.launch._replace(name=f"{name}${number}" if number else name))
        for number, kernel in enumerate(plan.kernels)
    ]
    return plan._replace(kernels=kernels)


def _program(plan: DevicePlan, tables: Tables) -> list[str]:
    lines = [""]
    lines += [
        f"// Scratch array {n} has {_spelt(size)} bytes." for n, size in enumerate(plan.scratch)
    ]
    lines += [f"// Status {n}: {f'{s.error}: {s.message}'!a}" for n, s in enumerate(plan.sites, 1)]
    if not plan.kernels:
        return lines + _callable(plan.function, tables)
    return lines + [line for kernel in plan.kernels for line in _entry(kernel, tables)]


def _callable(function: Function, tables: Tables) -> list[str]:
    listing = Listing(tables)
    for number, param in enumerate(function.params):
        _load_parameter(listing, param, number)
    result = "".join(f"(.param .{passed_as(type)} {RESULT}) " for type in function.results)
    types = [passed_as(param.type) for param in function.params]
    head = f".visible .func {result}{identifier(function.name)}{_parameters(types)}"
    return [head, *_body(function, listing, {})]


def identifier(name: str) -> str:
    """`name` itself wherever PTX allows it. The module's own names all start with `$`."""
    safe = re.sub("[^A-Za-z0-9_]", lambda found: f"_{ord(found[0]):x}_", name)
    return f"_{safe}_" if safe in _RESERVED or not safe or safe[0].isdigit() else safe


def _entry(kernel: Kernel, tables: Tables) -> list[str]:
    function, launch, listing = kernel.function, kernel.launch, Listing(tables)
    passed = len(function.params) - len(_PLACES) - len(kernel.shared)
    for number, param in enumerate(function.params[:passed]):
        _load_parameter(listing, param, number)
        if param.type is PTR:
            listing.held[param] = [listing.compute(PTR, "cvta.to.global.u64", *listing.held[param])]
            listing.spaces[param] = ".global"
    for param, place in zip(function.params[passed:], _PLACES, strict=False):
        listing.emit("mov.u32", *listing.define(param), place)
    types = [f"b{max(param.type.bits, 8)}" for param in function.params[:passed]]
    blocks = "" if launch.blocks is None else f"; {_spelt(launch.blocks)} have work"
    return [
        f"// Launch any number of blocks of {launch.threads} threads{blocks}.",
        f".visible .entry {launch.name}{_parameters(types)}",
        f".reqntid {launch.threads}, 1, 1",
        f".minnctapersm {resident_blocks(kernel)}",
        *_body(function, listing, kernel.shared),
    ]


def _parameters(types: Sequence[str]) -> str:
    listed = ",".join(f"\n    .param .{type} $p{number}" for number, type in enumerate(types))
    return f"({listed}\n)"


def _load_parameter(listing: Listing, param: Value, number: int) -> None:
    (register,) = listing.define(param)
    if param.type is BOOL:
        byte = listing.compute(I32, "ld.param.u8", f"[$p{number}]")
        listing.emit("setp.ne.s32", register, byte, 0)
    else:
        listing.emit(f"ld.param.b{param.type.bits}", register, f"[$p{number}]")


def _body(function: Function, listing: Listing, shared: dict[Value, int]) -> list[str]:
    for number, array in enumerate(shared):
        listing.emit("mov.u64", *listing.define(array), f"$shared{number}")
        listing.spaces[array] = ".shared"
    selector = Selector(function, listing, shared)
    selector.region(function.body)
    if listing.lines[-1].endswith(":"):
        listing.emit("ret")
    arrays = [
        f"    .{space} .align {WIDEST} .b8 ${space}{number}[{max(size, 1)}];"
        for space, sizes in (("shared", shared.values()), ("local", selector.locals))
        for number, size in enumerate(sizes)
    ]
    return ["{", *listing.declarations(), *arrays, "", *listing.lines, "}"]


def _table(data: bytes, name: str) -> str:
    data = data or bytes(1)
    rows = (data[start : start + _BYTES_A_LINE] for start in range(0, len(data), _BYTES_A_LINE))
    listed = ",\n    ".join(", ".join(map(str, row)) for row in rows)
    return f".global .align 64 .b8 {name}[{len(data)}] = {{\n    {listed}\n}};"


def _spelt(size: Size) -> str:
    if not isinstance(size, Derived):
        return f"$p{size}" if isinstance(size, str) else str(size)
    left, right = _spelt(size.left), _spelt(size.right)
    if size.operator.isalpha():
        return f"{size.operator}({left}, {right})"
    return f"({left} {size.operator[0]} {right})"
