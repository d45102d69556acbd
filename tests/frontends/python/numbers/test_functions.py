"""Every operator, and every function of `math`, `cmath` and the built-ins, beside the real one.

Each is called on the edge values of every type of scalar.
"""

import ast
import builtins
import cmath
import inspect
import itertools
import math
import warnings
from decimal import Decimal

import numpy as np
import pytest

import fmatic as fm
from fmatic.frontends.python import callables
from fmatic.frontends.python.syntax.operators import OPERATORS
from tests.harness.kernels import check
from tests.harness.random_kernels import from_text

REALS = [0.0, -0.0, 0.5, -2.5, 2.675, 300.7, 2.0**53, -1e30, math.inf, -math.inf, math.nan]
COMPLEX = [0j, 1.5 - 2j, -0.3 + 0.7j, -4 + 0j]
WHOLE = [0, 1, -1, 7, -25, 2**53 + 1, 2**63 - 1, -(2**63)]


def _edges(kind):
    if kind in (int, float, complex):
        return {int: WHOLE, float: REALS, complex: COMPLEX}[kind]
    dtype = np.dtype(kind)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return list(map(dtype.type, {0, 1, 7, max(limits.min, -1), limits.min, limits.max}))
    with np.errstate(over="ignore"):
        return list(map(dtype.type, {"b": [0, 1], "f": REALS, "c": COMPLEX}[dtype.kind]))


KINDS = [
    int,
    float,
    complex,
    *["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8", "c16"],
]
PAIRS = [
    *itertools.product((int, float), repeat=2),
    *zip(KINDS[2:], KINDS[2:], strict=True),
    *[(int, "u1"), ("i1", int), ("u8", int), (float, "f4"), ("f2", float), ("i8", float)],
    *[("u8", "i8"), ("i2", "f2"), ("?", int), (complex, float), (int, complex), (complex, "f8")],
]
FEW_PAIRS = [(float, float), ("f4", int), ("u1", "f2"), (int, int)]

EXACT_OF_ONE = """
    -a; +a; ~a; not a; abs(a); bool(a); int(a); float(a); complex(a); round(a); round(a, 2);
    round(number=a, ndigits=-1); round(a, None); complex(real=a); isinstance(a, float);
    isinstance(a, (int, np.integer)); a.bit_length(); a.conjugate(); a.real; a.imag;
    math.ceil(a); math.floor(a); math.trunc(a); math.degrees(a); math.radians(a); math.fabs(a);
    math.sqrt(a); math.isfinite(a); math.isinf(a); math.isnan(a); math.hypot(a); math.gcd(a);
    cmath.isfinite(a); cmath.isinf(a); cmath.isnan(a); a in (1, 7.0); a not in (0, 0.5)
"""
CLOSE_OF_ONE = """
    a ** 2;
    a ** 0.5; math.acos(a); math.acosh(a); math.asin(a); math.asinh(a); math.atan(a); math.atanh(a);
    math.cbrt(a); math.cos(a); math.cosh(a); math.erf(a); math.exp(a); math.exp2(a); math.expm1(a);
    math.log(a); math.log10(a); math.log1p(a); math.log2(a); math.sin(a); math.sinh(a); math.tan(a);
    math.tanh(a); math.pow(a, 0.5); cmath.cos(a); cmath.cosh(a); cmath.exp(a); cmath.log(a);
    cmath.phase(a); cmath.sin(a); cmath.sinh(a); cmath.sqrt(a); cmath.tan(a); cmath.tanh(a)
"""
EXACT_OF_TWO = """
    a + b; a - b; a * b; a / b; a // b; a % b; a & b; a | b; a ^ b; a << b; a >> b; a == b; a != b;
    a < b; a <= b; a > b; a >= b; max(a, b); min((a, b))
"""
CLOSE_OF_TWO = "a ** b"
EXACT_OF_FEW = """
    divmod(a, b); complex(a, b); complex(imag=a, real=b); math.copysign(a, b); math.fmod(a, b);
    math.gcd(a, b); round(a, b); pow(a, 5, b); pow(base=3, exp=a, mod=b); pow(a, b, 2**61 - 1);
    max((a,), default=b); min((), default=b); sum((a, b)); sum((a,), start=b); any((a, b));
    all((a, b)); a and b; a or b; math.fma(a, b, a)
"""
CLOSE_OF_FEW = """
    pow(a, b); math.atan2(a, b); math.hypot(a, b); math.hypot(a, b, 3); math.log(a, b);
    math.pow(a, b); cmath.log(a, b)
"""
SPECIAL = ("erfc", "gamma", "lgamma")
OF_SEQUENCES = """
    len(x); len(range(n, 9, 2)); list(reversed(x)); tuple(enumerate(x, start=n)); x[slice(1, None)];
    list(zip(x, x[1:])); list(zip(x, x, strict=True)); min(x); max(x); max(x[:0], default=n);
    sum(x); sum(x, n); any(x); all(x); tuple(range(5, 0, -2)); tuple(); list()
"""


def _split(text):
    found = [part.strip() for part in text.split(";")]
    return [x for x in found if hasattr(math, "fma") or "fma" not in x]


def _cases(kinds, *texts):
    return [
        (x, kinds, ulps) for text, ulps in zip(texts, (0, 4), strict=True) for x in _split(text)
    ]


CASES = [
    *_cases([(kind,) for kind in KINDS], EXACT_OF_ONE, CLOSE_OF_ONE),
    *_cases(PAIRS, EXACT_OF_TWO, CLOSE_OF_TWO),
    *_cases(FEW_PAIRS, EXACT_OF_FEW, CLOSE_OF_FEW),
    # Python's own are tens of ulps off near a zero. test_special.py has the tight bounds.
    *((f"math.{x}(a)", [(k,) for k in KINDS[:-2] if k is not complex], 64) for x in SPECIAL),
]


def _function(parameters, expression):
    return from_text(f"import cmath\ndef f({parameters}):\n    return {expression}\n")


def _outcome(function, values):
    with warnings.catch_warnings(action="ignore"):
        try:
            return function(*values)
        except (ArithmeticError, AttributeError, TypeError, ValueError, fm.CompileError) as error:
            return error


def _is_vast(expression, values):
    """Whether Python would take for ever to make the integer."""
    grows = any(x in expression for x in ("**", "<<", "pow(a, b)"))
    is_whole = all(type(x) is int for x in values)
    return (expression == "round(a, b)" or (grows and is_whole)) and abs(values[-1]) > 99


def _is_undefined(expression, values):
    """A cast that overflows inside NumPy, and a complex power whose exponent is no number."""
    if "ndigits" in expression:
        return type(values[0]) is np.uint64 and values[0] > 2**63
    return "**" in expression and type(values[0]) is complex and values[-1] != values[-1]


def _is_about_floats(error, expression, values):
    """Where Python raises, a kernel gives IEEE 754's answer."""
    if isinstance(error, ZeroDivisionError):
        return "math." in expression or not all(isinstance(x, int) for x in values)
    words = (
        "math domain",
        "math range",
        "expected a",
        "out of range",
        "in fma",
        "complex exponentiation",
    )
    return any(x in str(error) for x in words)


def _may_raise(error, expected, values):
    """Beyond 64 bits, and in the few other cases that the docs name."""
    numbers = expected if isinstance(expected, tuple) else [expected]
    is_long = any(type(x) is int and not -(2**63) < x < 2**63 for x in [*numbers, *values])
    is_listed = "in a kernel" in str(error)
    return is_listed or (type(error) is OverflowError and (is_long or "more than 64" in str(error)))


def _assert_close(found, expected, ulps):
    if isinstance(expected, tuple):
        for pair in zip(found, expected, strict=True):
            _assert_close(*pair, ulps)
        return
    if not isinstance(expected, (float, complex, np.inexact)):
        assert found == expected
        return
    wide = complex(found), complex(expected)
    if isinstance(expected, (complex, np.complexfloating)) and not cmath.isfinite(wide[1]):
        assert not cmath.isfinite(wide[0])
    elif ulps and cmath.isfinite(wide[1]) and expected:
        assert abs(wide[0] - wide[1]) <= ulps * float(np.finfo(type(expected)).eps) * abs(wide[1])
    else:
        assert repr(wide[0]) == repr(wide[1])


def _difference(kernel, function, expression, values, ulps):
    found, expected = _outcome(kernel, values), _outcome(function, values)
    if isinstance(expected, Exception):
        assert isinstance(found, Exception) or _is_about_floats(expected, expression, values)
    elif isinstance(found, Exception):
        assert _may_raise(found, expected, values)
    else:
        is_chosen = any(x in expression for x in ("max", "min", " and ", " or ", "**", "pow"))
        assert is_chosen or type(found) is type(expected)
        if "**" in expression and np.iscomplexobj(expected):  # by the power's condition number
            base, exponent = complex(values[0]) or 1, complex(values[-1]) if values[1:] else 2
            ulps *= max(1, abs(exponent * cmath.log(base)))
        _assert_close(found, expected, ulps or 2 * ("abs" in expression))


@pytest.mark.parametrize(("expression", "kinds", "ulps"), CASES, ids=[x[0] for x in CASES])
def test_on_edge_values(expression, kinds, ulps):
    function = _function(", ".join("ab"[: len(kinds[0])]), expression)
    kernel, compiled = fm.kernel(function), 0
    for types in kinds:
        calls = [
            x
            for x in itertools.product(*map(_edges, types))
            if not (_is_vast(expression, x) or _is_undefined(expression, x))
        ]
        if isinstance(error := _outcome(kernel, calls[0]), fm.CompileError):
            assert error.__cause__ is None
            is_complex = any(np.dtype(kind).kind == "c" for kind in types)
            assert is_complex or isinstance(_outcome(function, calls[-1]), Exception), types
            continue
        compiled += 1
        for values in calls:
            try:
                _difference(kernel, function, expression, values, ulps)
            except AssertionError:
                outcomes = [_outcome(f, values) for f in (kernel, function)]
                pytest.fail(f"of {values!r}: {outcomes[0]!r}, and not {outcomes[1]!r}")
    assert compiled


@pytest.mark.parametrize("expression", _split(OF_SEQUENCES))
@pytest.mark.parametrize("dtype", ["?", "u1", "i8", "f2", "f8"])
def test_on_sequences(expression, dtype):
    x = np.array(_edges(dtype), dtype)
    check(_function("x, n", expression), x, 2, interpret=True, types=False)


def test_nothing_that_a_kernel_can_call_is_left_out():
    trees = [ast.parse(x) for x in [*(case[0] for case in CASES), *_split(OF_SEQUENCES)]]
    nodes = [node for tree in trees for node in ast.walk(tree)]
    assert OPERATORS.keys() <= set(map(type, nodes))
    keywords = {}
    for node in nodes:
        if isinstance(node, ast.Call):
            keywords.setdefault(ast.unparse(node.func), set()).update(x.arg for x in node.keywords)
    for module, prefix in ((math, "math."), (cmath, "cmath."), (builtins, "")):
        for name, function in vars(module).items():
            if callable(function) and (ours := callables.lookup(function)):
                assert prefix + name in keywords
                parameters = inspect.signature(ours).parameters.values()
                named = {x.name for x in parameters if x.kind is x.KEYWORD_ONLY}
                assert named <= keywords[prefix + name], name


def test_round_gives_the_nearest_decimal():
    def rounded(x, digits, out):
        for i in range(len(x)):
            out[i] = round(float(x[i]), int(digits[i]))

    source = np.random.default_rng(0)
    digits = source.integers(-22, 23, 4000)
    halves = source.integers(-(10**15), 10**15, 4000) // 10 ** source.integers(0, 15, 4000)
    x = np.array(
        [float(Decimal(f"{n}.5").scaleb(-int(d))) for n, d in zip(halves, digits, strict=True)]
    )
    x[::3] *= source.uniform(0, 30, x[::3].shape)
    check(rounded, x, digits, np.empty(4000))


@pytest.mark.parametrize("dtype", ["i1", "u1", "i4", "u4", "i8", "u8"])
def test_storing_into_an_array_of_integers(dtype):
    def store(out, value):
        out[0] = value
        return out[0]

    kernel, out = fm.kernel(store), np.zeros(1, dtype)
    for kind in (int, float, "i2", "u8", "f2", "f8"):
        for value in _edges(kind):
            found, expected = (_outcome(f, (out, value)) for f in (kernel, store))
            if isinstance(expected, Exception):
                assert type(found) is type(expected), value
            elif isinstance(found, Exception):  # where NumPy's cast is undefined
                assert dtype[0] == "u" and not 0 <= float(value) < 2**31, value
            else:
                assert found == expected, value


@pytest.mark.parametrize(("value", "error"), [(1e31, OverflowError), (math.nan, ValueError)])
def test_a_float_that_no_integer_holds_in_a_loop_of_vectors(value, error):
    @fm.kernel
    def digits(x, out):
        for i in range(len(x)):
            out[i] = max(0, min(9, int(x[i])))

    x, out = np.full(300, 4.5), np.zeros(300, "i8")
    x[201] = value
    with pytest.raises(error):
        digits(x, out)
    assert out.tolist() == [4] * 201 + [0] * 99
