"""The words and number formats that the text and the page share."""

from __future__ import annotations

from fmatic.ir.errors import Location
from fmatic.ir.signature import ArrayType, Element

# By the names that the cost model gives its bounds. Any other is a level of cache.
_BOUNDS = {
    "fma": "FMA",
    "fadd": "additions",
    "divide": "the divider",
    "sqrt": "the divider",
    "convert": "conversions",
    "logic": "vector logic",
    "shift": "vector shifts",
    "vector_multiply": "integer products",
    **dict.fromkeys(("shuffle", "permute", "permute_two"), "shuffles"),
    "mask": "masks",
    "transfer": "register transfers",
    "move": "register copies",
    **dict.fromkeys(("load", "masked_load", "integer_load"), "loads"),
    "gather_lane": "gathers",
    **dict.fromkeys(("store", "masked_store", "integer_store"), "stores"),
    "scatter_lane": "scatters",
    "integer": "integer arithmetic",
    "integer_multiply": "integer products",
    "integer_divide": "integer division",
    "branch": "branches",
    "issue": "instruction issue",
    "recurrence": "a recurrence",
    "memory": "main memory",
}


def bound_words(name: str) -> str:
    return _BOUNDS.get(name, f"memory ({name})")


def figure(number: float) -> str:
    """To three digits, which is already more than a model can promise."""
    return f"{float(f'{number:.3g}'):,.0f}" if number >= 100 else f"{number:.3g}"


def percent(share: float) -> str:
    return "under 1%" if 0 < share < 0.005 else f"{share:.0%}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}" if count else f"no {noun}s"


def place(location: Location | None) -> str:
    if location and location.line:
        return f"line {location.line}"
    return f"offset {location.offset:#x}" if location and location.offset is not None else ""


def type_words(type: ArrayType | Element) -> str:
    if isinstance(type, Element):
        return type.name
    shape = ",".join(str(n) if isinstance(n, (int, str)) else "?" for n in type.shape)
    return f"{type.element.name}[{shape}]" + " (strided)" * (type.strides is not None)
