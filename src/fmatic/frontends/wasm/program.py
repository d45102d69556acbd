"""An exported function with all that it calls, behind an entry that C can call.

The entry takes the function's own parameters, and then those of these that the code needs:
`memory`, `state` (see `state.py`), and `stack_floor`, the stack address below which a call traps.
"""

from __future__ import annotations

import re
from graphlib import CycleError, TopologicalSorter

from fmatic.frontends.wasm.bodies import Body, Budget
from fmatic.frontends.wasm.sections import Sections
from fmatic.frontends.wasm.state import state_size
from fmatic.frontends.wasm.stream import V128, FunctionType
from fmatic.frontends.wasm.translate import Linkage, symbol_of, translate
from fmatic.ir.core import Function, Module, Symbol
from fmatic.ir.parameters import Parameters
from fmatic.ir.signature import Argument, ArrayType, Element, Program, Signature
from fmatic.ir.types import F32, I64, PTR, Type

VECTOR_BYTES = ArrayType(Element.u8, (16,))

_LONGEST_UNGUARDED = 16  # calls within calls, which any thread's stack has room for
# What compiled code may call, and the same with any number of prefixes, so that no two names meet.
_TAKEN = r"(wasm_)*(memmove|memset|malloc|free|VirtualAlloc|(wasm|fmatic)\..*|)"


def program_of(sections: Sections, index: int, name: str) -> Program:
    budget = Budget(sections.path)
    bodies = _reachable(sections, index, budget)
    hidden = _hidden_arguments(sections, bodies)
    types = {a.name: PTR if isinstance(a.type, ArrayType) else I64 for a in hidden}
    linkage = Linkage(sections, types, any(body.grows for body in bodies.values()), budget)
    signature = _signature(_c_name(name), bodies[index].type, hidden)
    module = Module()
    module.add(_entry(signature, index, bodies[index].type))
    called = {callee for body in bodies.values() for callee in body.callees}
    for number, body in bodies.items():
        function = module.add(translate(linkage, number, body))
        if number in called:  # the other is inlined into the entry, which says this for it
            function.noalias = {param for param in function.params if param.type is PTR}
    return Program(module, signature)


def _reachable(sections: Sections, index: int, budget: Budget) -> dict[int, Body]:
    bodies: dict[int, Body] = {}
    pending = [index]
    while pending:
        if (number := pending.pop()) not in bodies:
            bodies[number] = Body(sections, number, budget)
            pending += bodies[number].callees
    return bodies


def _hidden_arguments(sections: Sections, bodies: dict[int, Body]) -> list[Argument]:
    hidden = []
    if any(body.uses_memory for body in bodies.values()):
        hidden.append(Argument("memory", ArrayType(Element.u8, (1,)), written=True, bare=True))
    if any(body.uses_state for body in bodies.values()):
        slots = ArrayType(Element.u8, (state_size(sections),))
        hidden.append(Argument("state", slots, written=True))
    if _may_exhaust_stack(bodies):
        hidden.append(Argument("stack_floor", Element.i64, weak=True))
    return hidden


def _may_exhaust_stack(bodies: dict[int, Body]) -> bool:
    depths: dict[int, int] = {}
    try:
        for number in TopologicalSorter({n: b.callees for n, b in bodies.items()}).static_order():
            depths[number] = 1 + max(map(depths.__getitem__, bodies[number].callees), default=0)
    except CycleError:
        return True
    return max(depths.values()) > _LONGEST_UNGUARDED


def _c_name(name: str) -> str:
    """An export's own, unless the code may use that for something else."""
    return f"wasm_{name}" if re.fullmatch(_TAKEN, name) else name


def argument_of(name: str, type: Type) -> Argument:
    if type is V128:
        return Argument(name, VECTOR_BYTES)
    # As a Python float, a signalling NaN of 32 bits would change.
    return Argument(name, Element[type.name], weak=type is not F32)


def _signature(name: str, type: FunctionType, hidden: list[Argument]) -> Signature:
    own = [argument_of(f"arg{n}", param) for n, param in enumerate(type.params)]
    results = [argument_of(f"result{n}", result) for n, result in enumerate(type.results)]
    return Signature(name, (*own, *hidden), tuple(results))


def _entry(signature: Signature, index: int, type: FunctionType) -> Function:
    p = Parameters(signature)
    b, count = p.builder, len(type.params)
    given = [value for (value,) in p.arguments]
    own = [b.load(V128, v) if t is V128 else v for v, t in zip(given, type.params, strict=False)]
    results = b.call(Symbol(symbol_of(index)), own + given[count:], type.results)
    for place, result in zip(p.results, results, strict=False):
        b.store(place, result)
    b.return_(*results if p.function.results else ())
    p.function.noalias = {value for value in given[count:] if value.type is PTR}
    return p.function
