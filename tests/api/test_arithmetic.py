"""Control of fusion, inside kernels and outside."""

import numpy as np
import pytest

import fmatic as fm
from fmatic.ir.core import STRICT, Flags
from tests.harness.kernels import assert_same, check, sample
from tests.harness.needs import require_module

gmpy2 = require_module("gmpy2")


@pytest.mark.parametrize(("dtype", "bits"), [("f4", 32), ("f8", 64)])
def test_fma_is_exact_outside_and_inside(dtype, bits):
    a, b = sample(5, 1, dtype=dtype), sample(8, dtype=dtype)
    with gmpy2.ieee(bits):
        exact = [[gmpy2.fma(float(x), float(y), -float(x * y)) for y in b] for x in a[:, 0]]
    assert_same(fm.fma(a, b, -(a * b)), np.array(exact, dtype))
    check(lambda a, b: (fm.fma(a, b, -(a * b)), fm.fmuladd(a[0, 0], 3, fm.fence(b))), a, b)


def test_types_outside():
    assert_same(fm.fma(2, 3.0, 1), 7.0)
    assert_same(fm.fma(np.float32(2), 3.0, 1), np.float32(7))
    assert_same(fm.fmuladd([1, 2], 3, 1), np.array([4.0, 7.0]))
    with pytest.raises(TypeError, match="real numbers"):
        fm.fma(1j, 1, 1)


def test_nothing_is_fused_unasked():
    a, b = np.float32(2396747), np.float32(7)
    assert fm.kernel(lambda a, b, c, d: a * b - c * d)(a, b, a, b) == 0
    assert fm.kernel(lambda z: z * z.conjugate())(0.1 + 0.7j).imag == 0


def test_explicit_fusion_survives_and_a_fence_stops_it():
    a = 1 + 2.0**-30
    assert fm.kernel(lambda a: fm.fma(a, a, -(a * a)), fastmath={"contract"})(a) == 2.0**-60
    assert fm.kernel(lambda a, c: a * a - c, fastmath={"contract"})(a, a * a) == 2.0**-60
    assert fm.kernel(lambda a, c: fm.fence(a * a) - c, fastmath=True)(a, a * a) == 0
    assert np.signbit(fm.kernel(lambda a: -fm.fma(a, a, -a))(1.0))


def compensated_sum(x):
    total = error = 0.0
    for value in x:
        corrected = value - error
        new = total + corrected
        error = (new - total) - corrected
        total = new
    return total


def test_a_helper_stays_strict_in_a_fast_kernel():
    x = np.array([1, 2.0**-53, 2.0**-53])
    assert fm.kernel(lambda x: compensated_sum(x), fastmath=True)(x) == 1 + 2.0**-52


def test_each_operation_has_the_flags_of_where_it_is_written():
    inner = fm.kernel(lambda x: x / 3, fastmath="arcp")

    @fm.kernel(fastmath={"nsz"})
    def outer(x):
        with fm.fastmath("contract", "nnan"):
            y = x * 3
            with fm.fastmath():
                y = y + 1
        return inner(y) - 1

    body = outer.program(["f32[n]"]).module.functions["outer"].body
    assert {op.code.name: op.flags for op in body.walk() if op.code.typing == "F F -> F"} == {
        "fmul": Flags.CONTRACT | Flags.NNAN,
        "fadd": STRICT,
        "fdiv": Flags.ARCP,
        "fsub": Flags.NSZ,
    }


def test_a_load_is_not_moved_past_a_store():
    def f(x, y):
        t = x[0]
        x[0] = 5
        y[0] = t * 3 + 1
        return y[0]

    assert check(f, np.array([2.0]), np.zeros(1), fastmath={"contract"}) == 7


def test_a_long_sum_stays_accurate():
    x = np.broadcast_to(np.float32(0.1), 2**25)
    assert fm.kernel(lambda x: np.sum(x))(x) == pytest.approx(3355443.25, rel=1e-5)
