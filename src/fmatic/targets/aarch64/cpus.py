"""The Arm CPUs as data. Adding one is adding a model.

Figures are rounded from Arm's optimisation guides and LLVM's scheduling models. Apple publishes
fewer, so its are rougher. a to d are vector pipes, digits integer ones, l to n load and store, and
j and k branch.
"""

from __future__ import annotations

from collections.abc import Set

from fmatic.machine.cpu import Kind
from fmatic.targets.models import Model, Rows

# The calling convention counts as a feature, so that no host runs code made for the other one.
STANDARD_ABI, APPLE_ABI = "aapcs", "darwinpcs"
# What assemblers call the optional features.
EXTENSIONS = {"lse": "lse", "fullfp16": "fp16", "fp16fml": "fp16fml", "bf16": "bf16"}

_BASE = frozenset(("neon", STANDARD_ABI))
M1_FEATURES = frozenset(("neon", APPLE_ABI, "lse", "fullfp16", "fp16fml", "complxnum"))

_N1: Rows = {
    Kind.FMA: ("ab", 4),
    Kind.FADD: ("ab", 2),
    Kind.DIVIDE: ("a", 12, 9),
    Kind.SQRT: ("a", 14, 10),
    Kind.CONVERT: ("a", 4, 1.5),
    Kind.LOGIC: ("ab", 2),
    Kind.SHIFT: ("b", 2),
    Kind.VECTOR_MULTIPLY: ("a", 5, 2),
    Kind.SHUFFLE: ("ab", 2),
    Kind.PERMUTE: ("ab", 2),
    Kind.TRANSFER: ("b", 3),
    Kind.MOVE: ("ab", 2),
    Kind.LOAD: ("lm", 5, 1, 2.5),
    Kind.STORE: ("ab", 2, 2, 3),  # its data passes through a vector pipe
    Kind.INTEGER: ("012", 1),
    Kind.INTEGER_MULTIPLY: ("2", 4, 3),
    Kind.INTEGER_DIVIDE: ("2", 12, 12),
    Kind.INTEGER_LOAD: ("lm", 4),
    Kind.INTEGER_STORE: ("lm", 1),
    Kind.BRANCH: ("j", 1),
}
_V2: Rows = {
    Kind.FMA: ("abcd", 4),
    Kind.FADD: ("abcd", 2),
    Kind.DIVIDE: ("ac", 12, 7),
    Kind.SQRT: ("ac", 13, 8),
    Kind.CONVERT: ("ac", 4, 1.5),
    Kind.LOGIC: ("abcd", 2),
    Kind.SHIFT: ("bd", 2),
    Kind.VECTOR_MULTIPLY: ("ac", 4),
    Kind.SHUFFLE: ("abcd", 2),
    Kind.PERMUTE: ("ab", 2),
    Kind.TRANSFER: ("ab", 3),
    Kind.MOVE: ("", 0),
    Kind.LOAD: ("lmn", 6),
    Kind.STORE: ("ab", 2),
    Kind.INTEGER: ("012345", 1),
    Kind.INTEGER_MULTIPLY: ("45", 2),
    Kind.INTEGER_DIVIDE: ("4", 12, 12),
    Kind.INTEGER_LOAD: ("lmn", 4),
    Kind.INTEGER_STORE: ("lm", 1),
    Kind.BRANCH: ("jk", 1),
}
_FIRESTORM: Rows = _V2 | {
    Kind.FADD: ("abcd", 3),
    Kind.DIVIDE: ("d", 10),
    Kind.SQRT: ("d", 13, 2),
    Kind.CONVERT: ("abcd", 3),
    Kind.SHIFT: ("abcd", 2),
    Kind.VECTOR_MULTIPLY: ("abcd", 3),
    Kind.PERMUTE: ("abcd", 2),
    Kind.TRANSFER: ("cd", 5),
    Kind.LOAD: ("lmn", 5),
    Kind.STORE: ("ns", 1),
    Kind.INTEGER_MULTIPLY: ("45", 3),
    Kind.INTEGER_DIVIDE: ("4", 8, 2),
    Kind.INTEGER_STORE: ("ns", 1),
}


def _expanded(rows: Rows) -> Rows:
    """Adds what NEON does a lane at a time, or in several steps."""
    vector, latency = rows[Kind.SHUFFLE][0], rows[Kind.LOAD][1]
    return rows | {
        Kind.PERMUTE_TWO: (vector, 4, 2, 2),
        Kind.MASK: (vector, 2),
        **dict.fromkeys((Kind.GATHER_LANE, Kind.SCATTER_LANE), (vector, latency + 5, 2.5, 4)),
        **dict.fromkeys((Kind.MASKED_LOAD, Kind.MASKED_STORE), (vector, latency + 5, 6, 12)),
    }


_N1_CACHES = ((64, 32), (1024, 20), (16384, 9))

MODELS = {
    "aarch64": Model(_BASE, 3, 128, _expanded(_N1), {}, ((32, 32), (512, 16), (4096, 8)), 4),
    "neoverse-n1": Model(_BASE | {"lse"}, 3, 128, _expanded(_N1), {}, _N1_CACHES, 5),
    "neoverse-v2": Model(
        _BASE | {*EXTENSIONS, "complxnum"},
        8,
        320,
        _expanded(_V2),
        {},
        ((64, 48), (1024, 32), (32768, 12)),
        8,
    ),
    "apple-m1": Model(M1_FEATURES, 8, 630, _expanded(_FIRESTORM), {}, ((128, 48), (12288, 26)), 17),
}

_ARM = 0x41
# Arm's cores with four vector pipes and bf16: Neoverse V1 to V3, and Cortex-X2 to X925.
_WIDE_PARTS = (0xD40, 0xD4F, 0xD84, 0xD48, 0xD4E, 0xD82, 0xD85)


def nearest(implementer: int, part: int, features: Set[str]) -> str | None:
    """A virtual machine may hide features, so they decide, and the part number only ranks."""
    is_wide = implementer == _ARM and part in _WIDE_PARTS
    ranked = ["apple-m1", *["neoverse-v2"] * is_wide, "neoverse-n1", "aarch64"]
    return next((name for name in ranked if MODELS[name].features <= features), None)
