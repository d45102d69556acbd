"""Division by a constant gives the machine's quotient and remainder, for any dividend."""

import numpy as np
import pytest

import fmatic as fm
from fmatic.ir.parser import parse_module
from tests.harness.running import compiled

DIVISORS = (2, 3, 7, 10, 64, 127, 641, 2**15 - 1, 1_000_000_007, 2**31 - 1, 2**62, 2**63 - 1)


@pytest.mark.parametrize("lanes", ["", "x8"])
@pytest.mark.parametrize("sign", "su")
@pytest.mark.parametrize("bits", [8, 16, 32, 64])
def test_quotients_and_remainders_are_exact(bits, sign, lanes, target):
    dtype, type = np.dtype(f"{sign.replace('s', 'i')}{bits // 8}"), f"i{bits}{lanes}"
    limits, divisors = np.iinfo(dtype), [d for d in DIVISORS if d < 1 << bits - 1]
    near = [end // d * d + k for d in divisors for end in (limits.min, limits.max) for k in (-1, 0)]
    values = [limits.min, limits.max, -1, 0, 1, *near]
    x = np.resize(np.array([v for v in values if limits.min <= v <= limits.max], dtype), 64)
    step, cases = (
        dtype.itemsize * (8 if lanes else 1),
        [(c, d) for d in divisors for c in ("div", "rem")],
    )
    body = "".join(
        f"%r{n}: {type} = {sign}{code} %v, {type} {d}\nstore %q, %r{n} [offset={n * x.nbytes}]\n"
        for n, (code, d) in enumerate(cases)
    )
    module = parse_module(f"""function @f(%x: ptr, %y: ptr) {{
        for {x.nbytes // step} [cold] (%i: i64) {{
          %p: ptr = element %x, %i, {step}
          %q: ptr = element %y, %i, {step}
          %v: {type} = load %p
          {body}}}
        }}""")
    found = np.zeros((len(cases), len(x)), dtype)
    compiled(module, target)(x, found)
    for row, (code, d) in zip(found.tolist(), cases, strict=True):
        quotients = [(v, abs(v) // d * (-1 if v < 0 else 1)) for v in x.tolist()]
        assert row == [q if code == "div" else v - q * d for v, q in quotients], (code, d)


@pytest.mark.parametrize("sign", "su")
@pytest.mark.parametrize("bits", [8, 16, 32, 64])
def test_vectors_divide_exactly_by_any_divisor(bits, sign, target):
    dtype, type = np.dtype(f"{sign.replace('s', 'i')}{bits // 8}"), f"i{bits}x8"
    limits = np.iinfo(dtype)
    sizes = [(1 << n) + k for n in (0, 2, 7, 15, 25, 31, 49, 50, 53, 63) for k in (-1, 0, 1)]
    values = {limits.min, limits.max, limits.max - 1, *sizes, *(-size for size in sizes)}
    values = sorted(v for v in values if limits.min <= v <= limits.max)
    pairs = [(a, b) for a in values for b in values if b and (a, b) != (limits.min, -1)]
    x, y = np.resize(np.array(pairs, dtype), (len(pairs) // 8 * 8 + 8, 2)).T.copy()
    module = parse_module(f"""function @f(%x: ptr, %y: ptr) {{
        for {len(x) // 8} [cold] (%i: i64) {{
          %p: ptr = element %x, %i, {bits}
          %q: ptr = element %y, %i, {bits}
          %a: {type} = load %p
          %b: {type} = load %q
          %quotient: {type} = {sign}div %a, %b
          %rest: {type} = {sign}rem %a, %b
          store %p, %quotient
          store %q, %rest
        }}}}""")
    compiled(module, target)(x, y)
    for (a, b), quotient, rest in zip(pairs, x.tolist(), y.tolist(), strict=False):
        wanted = abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1)
        assert (quotient, rest) == (wanted, a - wanted * b), (a, b)


def _floored(x, out):
    for i in range(len(x)):
        v = x[i]
        out[0, i], out[1, i], out[2, i], out[3, i] = v // 7, v % 7, v // 100, v % 100
        out[4, i], out[5, i], out[6, i], out[7, i] = v % 3 == 0, v % 100 != 0, v % 24 == 0, v // 127


@pytest.mark.parametrize("count", [1, 256])
@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "i4", "u4", "i8", "u8"])
def test_floor_division_and_tests_for_multiples_are_exact(dtype, count):
    limits, kernel = np.iinfo(dtype), fm.kernel(_floored)
    ends = (max(limits.min, -128), limits.min, limits.max - 255)
    for x in np.array([range(end, end + 256) for end in ends], dtype).reshape(-1, count):
        found, wanted = np.zeros((2, 8, count), dtype)
        kernel(x, found)
        _floored(x, wanted)
        np.testing.assert_array_equal(found, wanted)
