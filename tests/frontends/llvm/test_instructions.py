"""Each instruction and intrinsic, on awkward values, beside clang's build of the same IR."""

import re
from itertools import product

import numpy as np
import pytest

from benchmarks.c_programs import typed_like
from tests.harness.clang import load_text, reference

WHOLE = [
    *(f"{op} T %a, %b" for op in ("add", "sub", "mul", "and", "or", "xor")),
    *(f"{op} T %a, %nonzero" for op in ("sdiv", "srem", "udiv", "urem")),
    *(f"{op} T %a, %small" for op in ("shl", "lshr", "ashr")),
    *(
        f"icmp {p} T %a, %b"
        for p in ["eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge"]
    ),
    *(f"call T @llvm.{name}(T %a, T %b)" for name in ("smin", "smax", "umin", "umax")),
    *(f"call T @llvm.{name}(T %a, T %b)" for name in ("scmp", "ucmp")),
    "call T @llvm.ctpop(T %a)",
    "freeze T %a",
    "sitofp T %a to [double]",
    "uitofp T %a to [float]",
]
BYTES = [
    *(f"call T @llvm.{name}(T %a, i1 false)" for name in ("abs", "ctlz", "cttz")),
    *(f"call T @llvm.{s}{op}.sat(T %a, T %b)" for s in "su" for op in ("add", "sub")),
    *(
        f"call {{T, [i1]}} @llvm.{s}{op}.with.overflow(T %a, T %b)"
        for s in "su"
        for op in ("add", "sub", "mul")
    ),
    *(f"call T @llvm.{name}(T %a, T %nonzero, T %b)" for name in ("fshl", "fshr")),
    "call T @llvm.bitreverse(T %a)",
]
NARROW = [*(f"{op} T %a to [{t}]" for op in ("sext", "zext") for t in ("i40", "i64"))]
NARROW += ["trunc T %a to [i1]", "trunc T %a to [i3]"]
PREDICATES = "false oeq ogt oge olt ole one ord ueq ugt uge ult ule une uno true"
REAL = [
    *(f"{op} T %a, %b" for op in ("fadd", "fsub", "fmul", "fdiv", "frem")),
    "fneg T %a",
    *(f"fcmp {p} T %a, %b" for p in PREDICATES.split()),
    *(
        f"call T @llvm.{name}(T %a)"
        for name in [
            "sqrt",
            "fabs",
            "floor",
            "ceil",
            "trunc",
            "rint",
            "nearbyint",
            "round",
            "roundeven",
        ]
    ),
    *(
        f"call T @llvm.{name}(T %a, T %b)"
        for name in ("copysign", "minimum", "maximum", "minimumnum", "maximumnum")
    ),
    *(f"call [i1] @llvm.is.fpclass(T %a, i32 {mask})" for mask in (3, 516, 144, 96, 264, 60)),
    *(f"call [{t}] @llvm.fpto{s}i.sat(T %a)" for s in "su" for t in ("i8", "i32", "i64")),
]
WIDE_REAL = [
    "call T @llvm.fma(T %a, T %b, T %a)",
    "call T @llvm.arithmetic.fence(T %a)",
    *(f"call T @llvm.powi(T %a, i32 {n})" for n in (0, 3, -2, 6)),
]
LANES = [
    *(
        f"call i32 @llvm.vector.reduce.{op}(T %a)"
        for op in ["add", "mul", "and", "or", "xor", "smin", "umax"]
    ),
    "shufflevector T %a, T %b, <6 x i32> <i32 9, i32 0, i32 0, i32 4, i32 5, i32 2>",
    "extractelement T %a, i32 %lane",
    "insertelement T %a, i32 7, i32 %lane",
    "call T @llvm.vector.reverse(T %a)",
    "bitcast [i1] %less to i5",
    "call i64 @llvm.experimental.cttz.elts([i1] %less, i1 false)",
    "select [i1] %less, T %a, T %b",
    "call i1 @llvm.vector.reduce.or([i1] %less)",
    "call T @llvm.masked.load(ptr %x, [i1] %less, T %b)",
    "call T @llvm.masked.gather([ptr] %places, [i1] %less, T %b)",
]
CASES = {
    **dict.fromkeys(("i8", "i32", "<4 x i16>"), WHOLE + BYTES + NARROW),
    **dict.fromkeys(("i5", "i24", "i33"), WHOLE + NARROW + BYTES),
    "i48": ["call T @llvm.bswap(T %a)"],
    "i65": [line for line in WHOLE + BYTES if not re.search(r"div|rem|fp |cmp\(|fsh", line)],
    "i128": [
        *(line for line in WHOLE + BYTES if not re.search(r"div|rem|fp |cmp\(", line)),
        *("call T @llvm.bswap(T %a)", "call i8 @llvm.scmp(T %a, T %b)"),
    ],
    "i1": [line for line in WHOLE if not re.search("nonzero|small|cmp\\(", line)],
    "i64": [*WHOLE, *BYTES, "call T @llvm.bswap(T %a)", "bitcast T %a to <2 x float>"],
    "<5 x i32>": LANES,
    "half": REAL,
    "float": [*REAL, *WIDE_REAL, "fpext T %a to double", "fptrunc T %a to half"],
    "<3 x double>": [*REAL, *WIDE_REAL, "fptrunc T %a to [float]"],
    "<16 x float>": ["call float @llvm.vector.reduce.fadd(float 1.0, T %a)", "fmul T %a, %b"],
}
FLOATS = {"half": "f2", "float": "f4", "double": "f8"}
SLOT = 128  # bytes for each result


def parts(type):
    vector = re.fullmatch(r"<(\d+) x (\w+)>", type)
    return (int(vector[1]), vector[2]) if vector else (1, type)


def result_type(line, type):
    word, _, rest = line.partition(" ")
    if word == "call":
        return rest.partition(" @")[0]
    special = {
        "icmp": "[i1]",
        "fcmp": "[i1]",
        "shufflevector": "<6 x i32>",
        "extractelement": "i32",
    }
    return line.partition(" to ")[2] or special.get(word, type)


def function(name, type, lines):
    lanes, element = parts(type)
    text = [f"define void @{name}(ptr %x, ptr %y, ptr %out) {{"]
    text += ["%a = load T, ptr %x, align 1", "%b = load T, ptr %y, align 1"]
    if element not in FLOATS and element != "i1":
        one, three, mask = (f"splat ({element} {n})" if lanes > 1 else n for n in (1, 3, -3))
        text += [f"%odd = or T %b, {one}", f"%nonzero = and T %odd, {mask}"]
        text += [f"%small = and T %b, {three}", "%less = icmp slt T %a, %b"]
        text += ["%first = load i32, ptr %y", "%lane = and i32 %first, 3"]
        text += ["%places = getelementptr i32, ptr %x, T %small"] * (lanes > 1)
    for n, line in enumerate(lines):
        kind = result_type(line, type)
        text += [f"%r{n} = {line}", f"%p{n} = getelementptr i8, ptr %out, i64 {n * SLOT}"]
        if kind.startswith("{"):
            text += [
                f"%v{n} = extractvalue {kind} %r{n}, 0",
                f"%f{n} = extractvalue {kind} %r{n}, 1",
            ]
            text += [f"%w{n} = zext [i1] %f{n} to T", f"%s{n} = xor T %v{n}, %w{n}"]
            text.append(f"store T %s{n}, ptr %p{n}, align 1")
        elif odd := re.fullmatch(r"(\[)?i(1|3|5|24|33|40)\]?", kind):
            wide = "[i64]" if odd[1] else "i64"
            text += [
                f"%s{n} = zext {kind} %r{n} to {wide}",
                f"store {wide} %s{n}, ptr %p{n}, align 1",
            ]
        else:
            text.append(f"store {kind} %r{n}, ptr %p{n}, align 1")
    whole = re.sub(r"\bT\b", type, "\n".join([*text, "ret void", "}", ""]))
    return re.sub(r"\[(\w+)\]", rf"<{lanes} x \1>" if lanes > 1 else r"\1", whole)


def samples(element):
    if element in FLOATS:
        values = [0, -0.0, 1, -1.5, 2.5, 0.49999997, 300.7, -6e4, 1e-7, 1e-40, 3e9, 1e19]
        with np.errstate(over="ignore"):
            return np.array([*values, np.inf, -np.inf, np.nan], FLOATS[element])
    bits = int(element[1:])
    top = 1 << bits - 1
    values = {n % (2 * top) for n in (0, 1, 2, 7, -1, -2, top, top - 1, top // 3, 0x123456789ABC)}
    if bits > 64:
        values |= {2**32, 2**63, 2**64 - 1, 2**64, 2 * top - 2**63, 2 * top - 2**64}
        return np.array([n.to_bytes(16, "little") for n in sorted(values)], "V16")
    return np.array(sorted(values), next(f"u{n}" for n in (1, 2, 4, 8) if 8 * n >= bits))


def without_nan_payloads(data, line, type):
    kind = re.search("half|float|double", re.sub(r"\bT\b", type, result_type(line, type)))
    if kind and not line.startswith("bitcast"):
        view = data.view(FLOATS[kind[0]])
        view[np.isnan(view)] = np.nan
    return data.tobytes()


@pytest.fixture(scope="module")
def builds(tmp_path_factory):
    folder = tmp_path_factory.mktemp("instructions")
    text = "".join(function(f"f{n}", *case) for n, case in enumerate(CASES.items()))
    return load_text(folder, text), reference(folder, folder / "input.ll", "-O0", "-mf16c")


@pytest.mark.parametrize(("number", "type"), list(enumerate(CASES)))
def test_each_agrees_with_clang(number, type, builds):
    lines, values = CASES[type], samples(parts(type)[1])
    ours = builds[0][f"f{number}"].ctypes
    theirs = typed_like(ours, builds[1], f"f{number}")
    for i, j in product(range(len(values)), repeat=2):
        x, y = (np.resize(np.roll(values, -n), 32) for n in (i, j))
        found, expected = np.zeros((2, len(lines), SLOT), np.uint8)
        ours(x.ctypes.data, y.ctypes.data, found.ctypes.data)
        theirs(x.ctypes.data, y.ctypes.data, expected.ctypes.data)
        for n in np.flatnonzero((found != expected).any(axis=1)):
            a, b = (without_nan_payloads(side[n], lines[n], type) for side in (found, expected))
            assert a == b, (lines[n], x[0], y[0])
