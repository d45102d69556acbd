"""Multiply-adds in every sign form, width and set of flags: llvm-mca's cycles beside llc's code."""

import re
import subprocess
import tempfile
from itertools import product
from pathlib import Path

from benchmarks.peers import find_tool
from benchmarks.results import Result
from fmatic.cli.main import main

CPUS = {
    "skylake": ("x86_64", (1, 16, 32, 64)),
    "znver4": ("x86_64", (1, 16, 32, 64)),
    "neoverse-n1": ("aarch64", (1, 16, 32)),
    "neoverse-v2": ("aarch64", (1, 16, 32)),
}
FLAGS = ("", "contract", "contract nsz", "contract nsz ninf", "fast")
SIGNS = ("", "-")

# In Python's syntax. `alternate(x, y)` has the even lanes of x and the odd ones of y.
FORMS = [
    *(f"{p}a * b {s} c" for p, s in product(SIGNS, "+-")),
    *(f"c {s} {p}(a * b)" for p, s in product(SIGNS, "+-")),
    *(f"{r}fma({p}a, b, {s}c)" for r, p, s in product(SIGNS, repeat=3)),
    *(f"({x}) * b" for x in ("a + 1", "a - 1", "1 - a", "-1 - a")),
    *("-(a * b)", "-(a * b + c)", "(-0.0 - a * b) - c", "a * c + b * (1 - c)"),
    *("fma(a, 1, c)", "fma(a, -1, c)", "a * b + c * d", "a * b - c * d", "a * b + c * d + a"),
]
VECTOR_FORMS = [
    *("alternate(a - c, a + c)", "alternate(a * b - c, a * b + c)"),
    *("alternate(a * b + c, a * b - c)", "alternate(fma(a, b, -c), fma(a, b, c))"),
    *("by_lanes(a * b, c, 0)", "by_lanes(a * b, c, 1)"),
    "alternate(a * real(b) - swap(a) * imag(b), a * real(b) + swap(a) * imag(b))",
]


class Term:
    """Writes the LLVM IR of what is done to it. Equal instructions are written once."""

    def __init__(self, lines, type, lanes, flags, name):
        self.context, self.name = (lines, type, lanes, flags), name

    def emit(self, text, *others):
        lines, type, lanes, flags = self.context
        spelling = "{}" if lanes == 1 else f"splat ({type.split()[-1][:-1]} {{}})"
        names = [x.name if isinstance(x, Term) else spelling.format(float(x)) for x in others]
        return Term(
            *self.context, lines.setdefault(text.format(*names, T=type, F=flags), f"%v{len(lines)}")
        )

    def shuffled(self, other, pick):
        lanes = self.context[2]
        mask = f"<{lanes} x i32> <{', '.join(f'i32 {pick(lane, lanes)}' for lane in range(lanes))}>"
        return self.emit("shufflevector {T} {}, {T} {}, " + mask, self, other)

    def __neg__(self):
        return self.emit("fneg {F} {T} {}", self)

    def __add__(self, other):
        return self.emit("fadd {F} {T} {}, {}", self, other)

    def __sub__(self, other):
        return self.emit("fsub {F} {T} {}, {}", self, other)

    def __rsub__(self, other):
        return self.emit("fsub {F} {T} {}, {}", other, self)

    def __mul__(self, other):
        return self.emit("fmul {F} {T} {}, {}", self, other)


def by_lanes(x, y, first_sum):
    """Subtracts and adds in turn, one lane at a time, as a loop over a C vector's elements does."""
    element, result = x.context[1].split()[-1][:-1], x
    for lane in range(x.context[2]):
        pair = (z.emit(f"extractelement {{T}} {{}}, i32 {lane}", z) for z in (x, y))
        code = "fadd" if lane % 2 == first_sum else "fsub"
        item = x.emit(f"{code} {{F}} {element} {{}}, {{}}", *pair)
        result = x.emit(f"insertelement {{T}} {{}}, {element} {{}}, i32 {lane}", result, item)
    return result


FUNCTIONS = {
    "by_lanes": by_lanes,
    "fma": lambda a, b, c: a.emit("call {F} {T} @llvm.fma({T} {}, {T} {}, {T} {})", a, b, c),
    "alternate": lambda x, y: x.shuffled(y, lambda lane, lanes: lane + lanes * (lane % 2)),
    "real": lambda x: x.shuffled(x, lambda lane, _: lane & ~1),
    "imag": lambda x: x.shuffled(x, lambda lane, _: lane | 1),
    "swap": lambda x: x.shuffled(x, lambda lane, _: lane ^ 1),
}


def function_text(name, form, element, lanes, flags):
    type, lines = element if lanes == 1 else f"<{lanes} x {element}>", {}
    result = eval(form, FUNCTIONS | {x: Term(lines, type, lanes, flags, f"%{x}") for x in "abcd"})
    body = "".join(f"  {value} = {text}\n" for text, value in lines.items())
    parameters = ", ".join(f"{type} %{x}" for x in "abcd")
    return f"define {type} @{name}({parameters}) {{\n{body}  ret {type} {result.name}\n}}\n"


def cases(sizes):
    for (element, item), size, flags in product((("float", 4), ("double", 8)), sizes, FLAGS):
        for form in FORMS + VECTOR_FORMS * (size > 1):
            yield form, element, max(size // item, 1), flags


def drops_a_sign(form, flags, code):
    """Whether it folds the negation of a sum into an FMA, which changes a zero and needs `nsz`."""
    is_signed = form.startswith(("-fma", "-(a * b +")) and "nsz" not in flags and flags != "fast"
    results = [line for line in code.split("\n") if not re.match("v?mov", line)]
    return is_signed and not re.match("fneg|vxor|vpxor", results[-1])


def bodies(assembly):
    """The instructions of each function, up to its return."""
    found = re.findall(r"(?ms)^f\d+:.*?^\tret", assembly)
    kept = (
        re.findall(r"(?m)^\t(?!\.|ret|vzeroupper)(\w.*?)(?:\s+(?:# |//).*)?$", x) for x in found
    )
    return ["\n".join(lines) or "nop" for lines in kept]


def cycles(texts, machine, cpu):
    """For each: how long one run takes, and how long each of many independent runs does."""
    distinct = list(dict.fromkeys(texts))
    comment = "#" if machine == "x86_64" else "//"
    source = ".intel_syntax noprefix\n" * (machine == "x86_64") + "".join(
        f"{comment} LLVM-MCA-BEGIN\n{text}\n{comment} LLVM-MCA-END\n" for text in distinct
    )
    command = [find_tool("llvm-mca"), f"-mtriple={machine}", f"-mcpu={cpu}", "-iterations=1"]
    report = subprocess.check_output(
        [*command, "-all-views=false", "-summary-view"], input=source, text=True
    )
    pairs = re.findall(r"(?s)Total Cycles: +(\d+).*?RThroughput: +([\d.]+)", report)
    found = dict(zip(distinct, pairs, strict=True))
    return [dict(zip(("latency", "throughput"), map(float, found[x]), strict=True)) for x in texts]


def compared(cpu, chosen):
    """For each case, the code and cycles of fmatic and of llc."""
    machine = CPUS[cpu][0]
    with tempfile.TemporaryDirectory() as folder:
        source, listing = Path(folder, "forms.ll"), Path(folder, "forms.s")
        source.write_text("".join(function_text(f"f{n}", *case) for n, case in enumerate(chosen)))
        if main(["compile", str(source), "--target", cpu, "-o", str(listing)]):
            raise SystemExit(f"the forms do not compile for {cpu}")
        options = [f"-mtriple={machine}-linux", f"-mcpu={cpu}", "-O3", "--x86-asm-syntax=intel"]
        theirs = subprocess.check_output([find_tool("llc"), *options, source, "-o", "-"], text=True)
        sides = [bodies(listing.read_text()), bodies(theirs)]
    return zip(*sides, *(cycles(side, machine, cpu) for side in sides), strict=True)


class Cycles(Result):
    def __str__(self):
        return (
            f"{self.name:<100} {self.fmatic:5g} cycles  {self.ratio(self.peers['llc']):5.2f}× llc"
        )


def measure_fma_forms(settings):
    """Each row is a form's worst type and set of flags."""
    if not find_tool("llvm-mca"):
        print("  needs llc and llvm-mca, so left out")
        return
    for cpu, (_, sizes) in CPUS.items():
        chosen, rows = list(cases(sizes))[:: 7 if settings.quick else 1], {}
        for (form, element, lanes, flags), (_, code, ours, theirs) in zip(
            chosen, compared(cpu, chosen), strict=True
        ):
            if drops_a_sign(form, flags, code):
                continue
            for measure, count in ours.items():
                name = f"{cpu} {measure}: {form} ({lanes} x {element} {flags})"
                row = Cycles(name, count, {"llc": theirs[measure]})
                rows.setdefault((form, measure), []).append(row)
        yield from (
            min(found, key=lambda row: row.ratio(row.peers["llc"])) for found in rows.values()
        )
