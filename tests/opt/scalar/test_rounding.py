import itertools
import random
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

import fmatic as fm
from fmatic.ir import remarks
from fmatic.ir.interpret import interpret
from fmatic.machine.cpu import Kind
from fmatic.opt.scalar.rounding import settle_rounding
from fmatic.opt.scalar.simplify import simplify
from fmatic.targets import lookup
from tests.harness.passes import after, opcodes

ZEN = lookup("znver3")
# As on a GPU, additions compete with FMAs for the same units.
SHARED_UNITS = replace(
    ZEN,
    cpu=replace(ZEN.cpu, timings={**ZEN.cpu.timings, (Kind.FADD, 16): ZEN.cpu.timing(Kind.FMA)}),
)
BOTH = "reassoc, contract"
FAST = "reassoc, contract, nsz, arcp, afn"


def function(lines, names="abcdxyz", type="f64", flags=""):
    """Each line is `name opcode operands...`, and may end with its own flags in brackets."""
    params = ", ".join(f"%{name}: {type}" for name in names)
    return f"function @f({params}) -> {type} {{\n{body(lines, type, flags)}\nreturn %r\n}}"


def body(lines, type="f64", flags=""):
    text = []
    for line in lines.split(";"):
        line, has_flags, own = line.partition("[")
        name, code, *operands = line.split()
        name, _, result = name.partition(":")
        spelled = ", ".join(f"%{v}" if v[0].isalpha() else f"{type} {v}" for v in operands)
        own = own.strip(" ]") if has_flags else flags
        text.append(f"%{name}: {result or type} = {code} {spelled}" + (f" [{own}]" if own else ""))
    return "\n".join(text)


def settled(text, target=ZEN):
    return after(text, simplify, lambda f: settle_rounding(f, target), simplify)


def arithmetic(module):
    return {code: n for code, n in opcodes(module).items() if code[0] == "f" and code != "for"}


def accumulating(lines, flags):
    loads = "\n".join(f"%{v}: f64 = load %m [offset={8 * i}]" for i, v in enumerate("abcdyz"))
    return f"""function @f(%base: ptr, %n: i64, %w: f64) -> f64 {{
      %s: f64 = for %n, f64 0.0 (%i: i64, %x: f64) {{
        %m: ptr = element %base, %i, 48
        {loads}
        {body(lines, flags=flags)}
        yield %r
      }}
      return %s
    }}"""


def carried_through(module):
    """The opcodes from the loop's yield back to its carried value."""
    loop = next(op for op in module.functions["f"].body.walk() if op.regions)

    def path(value):
        if value is loop.regions[0].params[1]:
            return []
        paths = [p for v in (value.op.operands if value.op else ()) if (p := path(v)) is not None]
        return [value.op.code.name, *paths[0]] if paths else None

    return path(loop.regions[0].ops[-1].operands[0])


def test_strict_products_stay_apart():
    module = settled(function("p fmul a b; q fmul c d; r fsub p q", "abcd", "f32"))
    assert arithmetic(module) == {"fmul": 2, "fsub": 1}
    assert interpret(module, "f", 2396747, 7, 2396747, 7) == 0


@pytest.mark.parametrize("flags", ["", "contract", FAST])
@pytest.mark.parametrize("code", ["fma", "fmuladd"])
def test_an_explicit_fma_finds_the_error_of_a_product(code, flags):
    module = settled(function(f"p fmul a a; n fneg p; r {code} a a n", "a", flags=flags))
    assert interpret(module, "f", 1 + 2**-30) == 2**-60
    assert arithmetic(module)[code] == 1


def test_a_strict_compensated_sum_survives_among_fast_code():
    lines = "t fadd a b; u fsub t a; e fsub u b; y fsub c e; s fadd t y; r fmul s d [" + FAST
    assert interpret(settled(function(lines, "abcd")), "f", 1, 2**-53, 2**-53, 1) == 1 + 2**-52


@pytest.mark.parametrize("flags", ["", BOTH])
def test_negating_an_fma_keeps_the_sign_of_zero(flags):
    module = settled(function("t fma a b c; r fneg t", "abc", flags=flags))
    assert np.signbit(interpret(module, "f", 1, 1, -1))


def test_nsz_moves_a_negation_into_an_fma():
    module = settled(function("t fma a b c; r fneg t", "abc", flags="nsz"))
    assert module.functions["f"].body.ops[-2].code.name == "fma"
    assert interpret(module, "f", 2, 3, 4) == -10


def test_a_strict_complex_product_with_its_conjugate_is_real():
    module = settled(function("n fneg b; p fmul a n; q fmul b a; r fadd p q", "ab"))
    assert interpret(module, "f", 0.1, 0.7) == 0


@pytest.mark.parametrize(
    "lines",
    [
        "p fmul a b; r fadd p c",
        "p fmul a b; r fadd c p",
        "p fmul a b; r fsub p c",
        "p fmul a b; r fsub c p",
        "p fmul a b; n fneg p; r fsub n c",
        "p fmul a b; n fneg p; r fadd n c",
    ],
)
def test_every_sign_form_fuses_only_with_contract_throughout(lines):
    assert arithmetic(settled(function(lines, flags="contract"))).keys() - {"fneg"} == {"fma"}
    steps = lines.split(";")
    for position in range(len(steps)):
        weak = [step + " [reassoc, nsz]" * (i == position) for i, step in enumerate(steps)]
        assert "fma" not in arithmetic(settled(function(";".join(weak), flags="contract")))


@pytest.mark.parametrize(
    ("narrow", "wide", "flags", "fuses"),
    [
        ("f16", "f32", "", True),
        ("f32", "f64", "", True),
        ("bf16", "f64", "", True),
        ("bf16", "f32", "", False),
        ("bf16", "f32", "contract", True),
        ("f64", "f32", "", False),
    ],
)
def test_a_product_of_widened_factors_fuses_where_it_is_exact(narrow, wide, flags, fuses):
    lines = body("u fconvert a; v fconvert b; p fmul u v; r fadd p c", wide, flags)
    text = (
        f"function @f(%a: {narrow}, %b: {narrow}, %c: {wide}) -> {wide} {{\n{lines}\nreturn %r\n}}"
    )
    assert ("fma" in arithmetic(settled(text))) == fuses


def test_a_product_does_not_fuse_through_a_narrowing():
    lines = "p fmul a b; n:f32 fconvert p; m:f32 fconvert c; s:f32 fadd n m; r fconvert s"
    assert "fma" not in arithmetic(settled(function(lines, flags=FAST)))


@pytest.mark.parametrize(
    "lines",
    ["p fmul a b; q fence p []; r fadd q c", "p fmul y z; q fma c d p; t fence q []; r fadd t x"],
)
def test_nothing_crosses_a_fence(lines):
    left = arithmetic(settled(function(lines, flags=FAST)))
    assert (left["fmul"], left["fadd"], left["fence"]) == (1, 1, 1)


CHAIN = "p fmul y z; q fma c d p; t {link} a b q; r {sum}"


@pytest.mark.parametrize("link", ["fma", "fmuladd"])
@pytest.mark.parametrize(
    ("sum", "expected"),
    [("fadd x t", 61), ("fadd t x", 61), ("fsub x t", -51), ("fsub t x", 51)],
)
def test_a_chain_becomes_three_fmas(link, sum, expected):
    module = settled(function(CHAIN.format(link=link, sum=sum), flags=BOTH))
    left = arithmetic(module)
    left.pop("fneg", None)
    assert left == ({"fma": 3} if link == "fma" else {"fma": 2, "fmuladd": 1})
    assert interpret(module, "f", 1, 2, 3, 4, 5, 6, 7) == expected


@pytest.mark.parametrize("only", ["reassoc, nsz", "contract, nsz"])
@pytest.mark.parametrize("position", range(4))
def test_a_chain_needs_both_flags_on_every_link(position, only):
    steps = CHAIN.format(link="fma", sum="fadd x t").split(";")
    steps[position] += f" [{only}]"
    left = arithmetic(settled(function(";".join(steps), flags=BOTH)))
    assert left == {"fmul": 1, "fma": 2, "fadd": 1}


def test_a_link_with_another_use_ends_a_chain():
    lines = "p fmul y z; q fma c d p; t fma a b q; s fadd x t; r fdiv s q"
    assert arithmetic(settled(function(lines, flags=BOTH)))["fadd"] == 1


def test_a_chain_runs_through_widening():
    lines = "u:f32 fconvert a; v:f32 fconvert b; p:f32 fmul u v; q:f32 fma v v p; w fconvert q; "
    module = settled(function(lines + "t fma c d w; r fadd x t", "abcdx", flags=BOTH))
    assert arithmetic(module).keys() == {"fconvert", "fma"}
    assert interpret(module, "f", 2, 3, 4, 5, 6) == 41


def test_a_chain_may_be_deeper_than_the_stack():
    links = [f"t{i + 1} fma a {i + 2}.0 t{i}" for i in range(1500)]
    module = settled(function(";".join(["t0 fmul y z", *links, "r fadd t1500 x"]), flags=BOTH))
    assert arithmetic(module) == {"fma": 1501}


def test_the_latest_factor_enters_a_chain_last():
    module = settled(
        function(
            "s sqrt y; " + CHAIN.format(link="fma", sum="fadd x t").replace("mul y", "mul s"),
            flags=BOTH,
        )
    )
    last = module.functions["f"].body.ops[-2]
    assert last.operands[0].op.code.name == "sqrt"


@pytest.mark.parametrize(
    ("lines", "recurrence"),
    [
        (CHAIN.format(link="fma", sum="fadd x t"), ["fadd"]),
        ("p fmul x z; q fma c d p; t fma a b q; r fadd y t", ["fma"]),
        ("p fmul a b; t fadd x p; r fadd t c", ["fadd"]),
        ("t fadd x a; r fadd t c", ["fadd"]),
        ("p fmul a b; r fadd x p", ["fma"]),
    ],
)
def test_a_recurrence_stays_short(lines, recurrence):
    assert carried_through(settled(accumulating(lines, BOTH))) == recurrence


def test_contract_alone_never_reorders():
    module = settled(accumulating("p fmul a b; t fadd x p; r fadd t c", "contract"))
    assert carried_through(module) == ["fadd", "fadd"]


def test_the_costs_decide_whether_a_shared_product_fuses():
    text = function("p fmul a b; s fadd p c; t fsub p d; u fdiv s t; r fdiv u p", flags="contract")
    assert "fma" not in arithmetic(settled(text))
    assert arithmetic(settled(text, SHARED_UNITS))["fma"] == 2


def test_of_two_products_the_one_that_disappears_is_fused():
    text = function("p fmul a b; q fmul c d; s fadd p q; r fdiv s p", flags="contract")
    assert arithmetic(settled(text, SHARED_UNITS)) == {"fmul": 1, "fma": 1, "fdiv": 1}


@pytest.mark.parametrize(
    ("lines", "divisions"),
    [
        ("r fdiv a 3.0", 0),
        ("r fdiv a 1e-320", 1),
        ("r fdiv a b", 1),
        ("p fdiv a c; q fdiv b c; r fmin p q", 1),
    ],
)
def test_arcp_shares_reciprocals(lines, divisions):
    assert opcodes(settled(function(lines, flags="arcp")))["fdiv"] == divisions
    assert "fmul" not in opcodes(settled(function(lines, flags=BOTH)))


@pytest.mark.parametrize("ordered", [False, True])
def test_an_invariant_divisor_is_inverted_unless_bits_must_not_depend_on_loops(ordered):
    def order(function):
        function.ordered_sums = ordered

    text = accumulating("q fdiv a w; r fmax x q", "arcp")
    module = after(text, order, lambda f: settle_rounding(f, ZEN))
    assert opcodes(module)["fmul"] == (not ordered)


@pytest.mark.parametrize(
    ("lines", "flags", "words"),
    [
        ("p fmul a b; r fadd p c", "contract", "fused: a*b + c"),
        ("p fmul a b; r fadd p c", "", "needs `contract`"),
        ("p fmul a b; q fence p []; r fadd q c", "contract", "fence"),
        ("p fmul a b; s fadd p c; r fdiv s p", "contract", "several uses"),
        ("r fmul a b", "contract", "feeds no addition"),
        (CHAIN.format(link="fma", sum="fadd x t"), BOTH, "3 FMAs"),
    ],
)
def test_each_product_gets_a_remark(lines, flags, words):
    with remarks.collecting() as collected:
        settled(function(lines, flags=flags))
    (remark,) = collected
    assert remark.topic == "fusion"
    assert words in remark.text


@pytest.mark.parametrize("seed", range(60))
def test_random_fast_expressions_keep_their_value_where_nothing_rounds(seed):
    rng = random.Random(seed)
    meanings = {
        "fadd": lambda a, b: a + b,
        "fsub": lambda a, b: a - b,
        "fmul": lambda a, b: a * b,
        "fneg": lambda a: -a,
        "fma": lambda a, b, c: a * b + c,
        "fmuladd": lambda a, b, c: a * b + c,
    }
    values = {name: Fraction(rng.randint(-5, 5)) for name in "abcdxyz"}
    inputs, lines = list(map(float, values.values())), []
    for name in itertools.chain((f"t{i}" for i in range(14)), "r"):
        code = rng.choice([*meanings, "fadd", "fmul"])
        operands = rng.choices(list(values)[:7], k=meanings[code].__code__.co_argcount)
        operands[rng.choice((0, -1, -1))] = rng.choice(list(values)[-2:])
        values[name] = meanings[code](*map(values.get, operands))
        lines.append(f"{name} {code} {' '.join(operands)} [{rng.choice((FAST,) * 6 + ('',))}]")
    module = settled(function(";".join(lines)), rng.choice((ZEN, SHARED_UNITS)))
    assert interpret(module, "f", *inputs) == values["r"]


def test_a_product_is_not_fused_onto_a_recurrence_that_it_would_slow():
    def dot(x, y):
        s = 0.0
        for i in range(len(x)):
            s += x[i] * y[i]
        return s

    def fuses(flags, target):
        kernel = fm.kernel(dot, fastmath=flags)
        return "vfmadd" in fm.compile(kernel, "f64[n]", "f64[n]", target=target).asm

    assert not fuses({"contract"}, "znver5")  # an addition takes 2 cycles there, and an FMA 4
    assert fuses({"contract"}, "skylake")  # both take 4
    assert fuses({"contract", "reassoc"}, "znver5")
