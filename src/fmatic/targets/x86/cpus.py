"""The x86 CPUs as data. Adding one is adding a model.

One row stands for all the instructions of its kind, so division and square root lie between
float32's figures and float64's.

`scripts/check_x86_timings.py` compares the figures of arithmetic, shuffles, loads and stores with
the clock and with llvm-mca. Those of Zen 3 and 5 agree with the clock, but Zen 3's `vpermps` is
slower. The others have never been timed, and mostly agree with llvm-mca 22, except where its models
give Intel's servers one 512-bit FMA unit, leave Golden Cove's divider free, take no longer over a
512-bit load or store than over a shorter one, or make Lion Cove's loads and FMAs slow. Gathers,
scatters, masks, transfers, integer division, branches, widths, windows and caches are unchecked,
and so is `vdpbf16ps` on Zen and Cooper Lake. llvm-mca has no model of Intel's small cores, for
which it takes Golden Cove's, so `gracemont` and `sierraforest` are unchecked estimates.
"""

from __future__ import annotations

from collections.abc import Set

from fmatic.machine.cpu import Kind, Sharing, Timing
from fmatic.targets.models import Model, Rows

V3 = frozenset(("avx2", "fma", "bmi", "bmi2", "f16c", "lzcnt", "popcnt"))
V4 = V3 | {"avx512f", "avx512vl", "avx512dq", "avx512bw", "avx512cd"}
_BF16 = V4 | {"avx512bf16"}
_CONVERTS = V3 | {"avxneconvert"}
# The calling convention counts as a feature, so that no host runs code made for the other one.
SYSTEM_V_ABI, WINDOWS_ABI = "sysv64", "win64"

# Intel's ports have Intel's numbers.
_SKYLAKE: Rows = {
    Kind.FMA: ("01", 4),
    Kind.FADD: ("01", 4),
    Kind.DIVIDE: ("d", 13, 3.5),
    Kind.SQRT: ("d", 15, 4.5),
    Kind.CONVERT: ("01", 5),
    Kind.LOGIC: ("015", 1),
    Kind.SHIFT: ("01", 1),
    Kind.VECTOR_MULTIPLY: ("01", 10, 2, 2),
    Kind.SHUFFLE: ("5", 1),
    Kind.PERMUTE: ("5", 3),
    Kind.PERMUTE_TWO: ("5", 3),
    Kind.MASK: ("0", 1),
    Kind.TRANSFER: ("05", 3),
    Kind.MOVE: ("", 0),
    Kind.LOAD: ("23", 7),
    Kind.MASKED_LOAD: ("23", 8, 1, 2),
    Kind.GATHER_LANE: ("23", 50, 10, 6),  # microcode, since the fix for Downfall
    Kind.STORE: ("4", 1),
    Kind.MASKED_STORE: ("4", 1, 1, 3),
    Kind.SCATTER_LANE: ("4", 1, 1.4, 2),
    Kind.INTEGER: ("0156", 1),
    Kind.INTEGER_MULTIPLY: ("1", 3),
    Kind.INTEGER_DIVIDE: ("d", 40, 24, 10),
    Kind.INTEGER_LOAD: ("23", 5),
    Kind.INTEGER_STORE: ("4", 1),
    Kind.BRANCH: ("06", 1),
}
_COOPER_LAKE: Rows = _SKYLAKE | {Kind.PAIR_DOT: ("01", 8, 2, 2)}
_ICELAKE: Rows = _SKYLAKE | {
    Kind.MASKED_LOAD: ("23", 8),
    Kind.STORE: ("49", 1),
    Kind.MASKED_STORE: ("49", 1),
    Kind.INTEGER_STORE: ("49", 1),
    Kind.INTEGER_DIVIDE: ("d", 18, 10, 4),
}
_GOLDEN_COVE: Rows = _ICELAKE | {
    Kind.PAIR_DOT: ("01", 8, 4, 4),
    Kind.FADD: ("15", 2),
    Kind.LOAD: ("23b", 7),
    Kind.GATHER_LANE: ("23b", 20, 1.3),
    Kind.MASKED_LOAD: ("23b", 8),
    Kind.INTEGER: ("0156a", 1),
    Kind.INTEGER_LOAD: ("23b", 5),
}
# Port 1 does no vector work while 512-bit instructions are in flight.
_INTEL_512: Rows = {
    Kind.FMA: ("05", 4),
    Kind.PAIR_DOT: ("05", 8, 4, 4),
    Kind.FADD: ("05", 4),
    Kind.DIVIDE: ("d", 20, 13),
    Kind.SQRT: ("d", 25, 18),
    Kind.CONVERT: ("05", 5),
    Kind.LOGIC: ("05", 1),
    Kind.SHIFT: ("0", 1),
    Kind.VECTOR_MULTIPLY: ("0", 10, 2, 2),
    Kind.SHUFFLE: ("5", 1),
    Kind.LOAD: ("23", 8),
    Kind.MASKED_LOAD: ("23", 8),
    Kind.STORE: ("49", 1, 2),
    Kind.MASKED_STORE: ("49", 1, 2),
}
_SKYLAKE_512: Rows = _INTEL_512 | {Kind.STORE: ("4", 1), Kind.MASKED_STORE: ("4", 1)}
# Only servers have a second 512-bit FMA unit, on port 5.
_CLIENT_512: Rows = _INTEL_512 | {
    Kind.FMA: ("0", 4),
    Kind.FADD: ("0", 4),
    Kind.CONVERT: ("0", 5),
}

# Where vector and integer pipes are apart: a to d are vector pipes, digits integer ones, l to o
# load and s and t store.
_ZEN3: Rows = {
    Kind.FMA: ("ab", 4),
    Kind.FADD: ("cd", 3),
    Kind.DIVIDE: ("q", 12, 4),
    Kind.SQRT: ("q", 17, 6.5),
    Kind.CONVERT: ("cd", 3),
    Kind.LOGIC: ("abcd", 1),
    Kind.BLEND: ("ab", 1),
    Kind.SHIFT: ("bc", 1),
    Kind.VECTOR_MULTIPLY: ("ad", 3),
    Kind.SHUFFLE: ("bc", 1),
    Kind.PERMUTE: ("b", 6, 1, 2),
    Kind.PERMUTE_TWO: ("b", 3),
    Kind.INSERT: ("b", 1),
    Kind.MASK: ("cd", 1),
    Kind.TRANSFER: ("x", 4),
    Kind.MOVE: ("", 0),
    Kind.LOAD: ("lm", 8),
    Kind.MASKED_LOAD: ("lm", 9),
    Kind.GATHER_LANE: ("lm", 20, 4, 12),  # microcode, beside which nothing else issues
    Kind.STORE: ("s", 1),
    Kind.MASKED_STORE: ("s", 1, 12, 30),
    Kind.SCATTER_LANE: ("s", 1, 4, 6),
    Kind.INTEGER: ("0123", 1),
    Kind.INTEGER_MULTIPLY: ("1", 3),
    Kind.INTEGER_DIVIDE: ("0", 14, 8, 2),
    Kind.INTEGER_LOAD: ("lmn", 4),
    Kind.INTEGER_STORE: ("st", 1),
    Kind.BRANCH: ("04", 1),
}
_ZEN4: Rows = _ZEN3 | {
    Kind.PAIR_DOT: ("ab", 6),
    Kind.PERMUTE: ("b", 4),
    Kind.PERMUTE_TWO: ("b", 4),
    Kind.MASKED_STORE: ("s", 1, 1, 2),
}
# Zen 4 takes a 512-bit instruction in two halves.
_ZEN4_512: Rows = {
    kind: (row[0], row[1], 2)
    for kind, row in _ZEN4.items()
    if Kind.FMA <= kind <= Kind.MASKED_STORE
    and kind not in (Kind.DIVIDE, Kind.SQRT, Kind.MASK, Kind.TRANSFER, Kind.GATHER_LANE)
} | {
    Kind.DIVIDE: ("q", 12, 8),
    Kind.SQRT: ("q", 17, 13),
    Kind.PERMUTE: ("bc", 5, 2),
    Kind.PERMUTE_TWO: ("bc", 5, 2),
}
_ZEN5: Rows = _ZEN4 | {
    Kind.INSERT: ("bc", 1),
    Kind.SPREAD: ("bc", 0, 1, 0),
    Kind.CLEAR: ("abcd", 0, 1, 0),
    Kind.EVICTION: ("lm", 0, 2.4, 0),
    Kind.FADD: ("cd", 2),
    Kind.DIVIDE: ("q", 13, 3.3),
    Kind.SQRT: ("q", 17, 6),
    Kind.LOGIC: ("abcd", 2),
    Kind.SHIFT: ("bc", 2),
    Kind.SHUFFLE: ("abcd", 2),
    Kind.PERMUTE: ("bc", 4),
    Kind.PERMUTE_TWO: ("bc", 4),
    Kind.STORE: ("st", 1),
    Kind.MASKED_STORE: ("st", 1, 1, 2),
    Kind.INTEGER: ("012345", 1),
    Kind.INTEGER_MULTIPLY: ("012", 3),
    Kind.INTEGER_LOAD: ("lmno", 4),
    Kind.BRANCH: ("345", 1),
}
_ZEN5_512: Rows = {
    Kind.PERMUTE: ("bc", 5),
    Kind.PERMUTE_TWO: ("bc", 5, 1, 1.6),  # it overwrites a source, which often needs a copy
    Kind.SPLIT_STORE: ("", 0, 0, 0),
    Kind.STORE: ("st", 1, 2),
    Kind.MASKED_STORE: ("st", 1, 2, 2),
}
_LION_COVE: Rows = _ZEN5 | {
    **dict.fromkeys((Kind.SPREAD, Kind.CLEAR, Kind.EVICTION), ("", 0, 0, 0)),
    Kind.INSERT: ("abcd", 1),
    Kind.BLEND: ("abcd", 3, 3, 3),
    Kind.DIVIDE: ("q", 12, 4),
    Kind.SQRT: ("q", 17, 6.5),
    Kind.CONVERT: ("cd", 4),
    Kind.LOGIC: ("abcd", 1),
    Kind.SHIFT: ("ab", 1),
    Kind.VECTOR_MULTIPLY: ("ab", 10, 2, 2),
    Kind.SHUFFLE: ("cd", 1),
    Kind.PERMUTE: ("cd", 3),
    Kind.PERMUTE_TWO: ("cd", 3),
    Kind.LOAD: ("lmn", 6),
    Kind.MASKED_LOAD: ("lmn", 8, 1, 2),
    Kind.GATHER_LANE: ("lmn", 20, 1.3),
    Kind.MASKED_STORE: ("st", 1, 1, 3),
    Kind.INTEGER_LOAD: ("lmn", 4),
}
# Intel's small cores, whose vector pipes take a 256-bit instruction in two halves.
_GRACEMONT: Rows = {
    Kind.FMA: ("ab", 6),
    Kind.FADD: ("ab", 3),
    Kind.DIVIDE: ("q", 13, 6.5),
    Kind.SQRT: ("q", 15, 9),
    Kind.CONVERT: ("ab", 4),
    Kind.LOGIC: ("abc", 1),
    Kind.BLEND: ("abc", 3, 4, 4),
    Kind.SHIFT: ("abc", 1),
    Kind.VECTOR_MULTIPLY: ("ab", 4),
    Kind.SHUFFLE: ("abc", 1),
    Kind.PERMUTE: ("abc", 6),
    Kind.PERMUTE_TWO: ("abc", 6),
    Kind.MASK: ("abc", 1),
    Kind.TRANSFER: ("x", 5),
    Kind.MOVE: ("", 0),
    Kind.LOAD: ("lm", 6),
    Kind.MASKED_LOAD: ("lm", 8, 2, 2),
    Kind.GATHER_LANE: ("lm", 40, 8, 8),
    Kind.STORE: ("st", 1),
    Kind.MASKED_STORE: ("st", 1, 4, 4),
    Kind.SCATTER_LANE: ("st", 1, 4, 6),
    Kind.INTEGER: ("0123", 1),
    Kind.INTEGER_MULTIPLY: ("12", 5),
    Kind.INTEGER_DIVIDE: ("12", 20, 16, 4),
    Kind.INTEGER_LOAD: ("lm", 3),
    Kind.INTEGER_STORE: ("st", 1),
    Kind.BRANCH: ("45", 1),
}
_GRACEMONT_256: Rows = {
    kind: (timing.ports, timing.latency, 2 * timing.cycles, 2 * timing.slots)
    for kind, row in _GRACEMONT.items()
    for timing in [Timing(*row)]
    if Kind.FMA <= kind <= Kind.MASKED_STORE
    and kind not in (Kind.MASK, Kind.TRANSFER, Kind.GATHER_LANE)
}
# Code for any AVX2 machine must also suit AMD's, where a masked store is microcode.
_ANY_AVX2: Rows = _SKYLAKE | {Kind.MASKED_STORE: ("4", 1, 9, 30)}

_SKYLAKE_CACHES = ((32, 64), (256, 29), (8192, 16))
_SKYLAKE_SERVER_CACHES = ((32, 128), (1024, 40), (16384, 9))
_ICELAKE_CACHES = ((48, 128), (1280, 40), (16384, 9))
_TIGERLAKE_CACHES = ((48, 128), (1280, 40), (12288, 16))
_ALDERLAKE_CACHES = ((48, 96), (1280, 44), (24576, 16))
_GOLDEN_COVE_CACHES = ((48, 128), (2048, 44), (16384, 9))
_LION_COVE_CACHES = ((48, 96), (3072, 32), (24576, 12))
_GRACEMONT_CACHES = ((32, 32), (2048, 24), (6144, 10))
_SIERRA_FOREST_CACHES = ((32, 32), (4096, 24), (16384, 6))
_ZEN5_CACHES = ((48, 128), (1024, 60), (32768, 28))
_ZEN5_SHARING = Sharing(10, (0.48, 0.02), 0.15)

MODELS = {
    "x86-64-v3": Model(V3, 4, 224, _ANY_AVX2, {}, _SKYLAKE_CACHES, 5),
    "x86-64-v4": Model(V4, 5, 224, _ICELAKE, _INTEL_512, _SKYLAKE_SERVER_CACHES, 4),
    "skylake": Model(V3, 4, 224, _SKYLAKE, {}, _SKYLAKE_CACHES, 5),
    "skylake-avx512": Model(V4, 4, 224, _SKYLAKE, _SKYLAKE_512, _SKYLAKE_SERVER_CACHES, 4),
    "cooperlake": Model(_BF16, 4, 224, _COOPER_LAKE, _SKYLAKE_512, _SKYLAKE_SERVER_CACHES, 4),
    "icelake-server": Model(V4, 5, 352, _ICELAKE, _INTEL_512, _ICELAKE_CACHES, 4),
    "tigerlake": Model(V4, 5, 352, _ICELAKE, _CLIENT_512, _TIGERLAKE_CACHES, 5),
    "alderlake": Model(V3, 6, 512, _GOLDEN_COVE, {}, _ALDERLAKE_CACHES, 6),
    "sapphirerapids": Model(_BF16, 6, 512, _GOLDEN_COVE, _INTEL_512, _GOLDEN_COVE_CACHES, 4),
    "arrowlake": Model(_CONVERTS, 8, 576, _LION_COVE, {}, _LION_COVE_CACHES, 6),
    "gracemont": Model(V3, 5, 256, _GRACEMONT, {}, _GRACEMONT_CACHES, 4, _GRACEMONT_256),
    "sierraforest": Model(
        _CONVERTS, 6, 256, _GRACEMONT, {}, _SIERRA_FOREST_CACHES, 4, _GRACEMONT_256
    ),
    "znver3": Model(V3, 6, 256, _ZEN3, {}, ((32, 64), (512, 32), (32768, 22)), 7),
    "znver4": Model(_BF16, 6, 320, _ZEN4, _ZEN4_512, ((32, 64), (1024, 32), (32768, 24)), 8),
    # It has 448 instructions in flight, but chains overlap in timed plans as among 256.
    "znver5": Model(_BF16, 8, 256, _ZEN5, _ZEN5_512, _ZEN5_CACHES, 9, sharing=_ZEN5_SHARING),
}

_BEFORE_SKYLAKE = (0x3C, 0x3F, 0x45, 0x46, 0x3D, 0x47, 0x4F, 0x56)
# Intel's models of family 6, by the targets to try for them. The last needs only AVX2.
_INTEL_MODELS = {
    # Haswell and Broadwell, and then Skylake to Comet Lake
    ("skylake",): (*_BEFORE_SKYLAKE, 0x4E, 0x5E, 0x8E, 0x9E, 0xA5, 0xA6),
    # Skylake's servers, Cascade and Cooper Lake
    ("cooperlake", "skylake-avx512", "skylake"): (0x55,),
    ("icelake-server", "skylake"): (0x6A, 0x6C),
    # Cannon Lake, Ice Lake's laptops, Tiger and Rocket Lake
    ("tigerlake", "skylake"): (0x66, 0x7D, 0x7E, 0x8C, 0x8D, 0xA7),
    # Alder, Raptor, Meteor and Bartlett Lake, and the Arrow Lake that has Meteor Lake's cores
    ("alderlake",): (0x97, 0x9A, 0xB7, 0xBA, 0xBF, 0xAA, 0xAC, 0xD7, 0xB5),
    # Small cores alone: Alder Lake-N, Sierra Forest, Grand Ridge and Clearwater Forest
    ("sierraforest", "gracemont"): (0xBE, 0xAF, 0xB6, 0xDD),
}
_NEWEST_INTEL = ("sapphirerapids", "x86-64-v4", "arrowlake", "alderlake")


def nearest(vendor: str, family: int, model: int, features: Set[str]) -> str | None:
    """A virtual machine may hide features, so they decide, and the model only ranks."""
    ranked: list[str] = []
    if vendor == "AuthenticAMD" and family >= 0x17:
        ranked = ["znver5"] * (family >= 0x1A) + ["znver4", "x86-64-v4", "znver3"]
    elif vendor == "GenuineIntel":
        known = (names for names, models in _INTEL_MODELS.items() if model in models)
        ranked += next(known, _NEWEST_INTEL) if family == 6 else _NEWEST_INTEL
    ranked += ["x86-64-v4", "x86-64-v3"]
    return next((name for name in ranked if MODELS[name].features <= features), None)
