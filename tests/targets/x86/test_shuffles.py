import ctypes
import random
import sys

import numpy as np
import pytest

import fmatic as fm
from fmatic.ir.types import F32, F64, I8, I16, PTR, named, vector
from fmatic.machine.cpu import Kind
from fmatic.runtime.platform.host import can_run
from fmatic.targets import lookup
from tests.harness.guarded import guarded
from tests.harness.machine import building, generated, mnemonics

pytestmark = pytest.mark.x86

CASES = 60


def random_picks(rng, lanes, count):
    """Regular patterns at a random granularity, which is what the special instructions match."""
    grain = rng.choice([g for g in (1, 2, 4, 8, 16, 32) if g <= min(lanes, count)])
    n, m = lanes // grain, count // grain
    group, shift, limit = rng.choice([1, 2, 4, 8]), rng.randrange(2 * n), rng.choice([n, 2 * n])
    pattern = [rng.randrange(group) + n * rng.randrange(2) for _ in range(group)]
    choose = rng.choice(
        [
            lambda i: rng.randrange(limit),
            lambda i: i + shift,
            lambda i: i + n * rng.randrange(2),
            lambda i: i - i % group + pattern[i % group],
            lambda i: i - i % group + i % group // 2 + i % 2 * n + shift % 2 * (group // 2),
            lambda i: n if i == shift % m else i,
            lambda i: i % group,
        ]
    )
    picks = [
        start * grain + k for start in [choose(i) % limit for i in range(m)] for k in range(grain)
    ]
    holes = rng.choice([0, 0, 0.3, 0.8])
    return [-1 if rng.random() < holes else pick for pick in picks]


@pytest.mark.parametrize("element", [I8, I16, F32, F64], ids=str)
@pytest.mark.parametrize("volatile", [False, True], ids=["folded", "in registers"])
def test_random_shuffles(element, volatile, target, seed=0):
    rng, size = random.Random(f"{element}{volatile}{seed}"), element.size
    counts = [n for n in (2, 4, 8, 16, 32, 64) if n * size <= target.vector_sizes[-1]]
    module, builder, (a, b, out) = building([PTR, PTR, PTR])
    cases = []
    for case in range(CASES):
        lanes, count = (rng.choice(counts + counts[-2:]) for _ in range(2))
        cases.append((lanes, random_picks(rng, lanes, count)))
        sources = [builder.load(vector(element, lanes), p, 64 - lanes * size) for p in (a, b)]
        for source in sources:
            source.op.attr = type(source.op.attr)(source.op.attr.offset, volatile)
        builder.store(out, builder.shuffle(*sources, cases[-1][1]), 64 * case)
    builder.return_()
    data = np.arange(128, dtype="u1").view(f"u{size}").reshape(2, -1)
    results = np.zeros((CASES, 64 // size), data.dtype)
    generated(module, target)(guarded(data[0]), guarded(data[1]), results)
    for (lanes, picks), result in zip(cases, results, strict=True):
        wanted = np.flatnonzero(np.array(picks) >= 0)
        expected = data[:, -lanes:].ravel()[picks]
        assert list(result[wanted]) == list(expected[wanted]), (lanes, picks)
        # Idle lanes too hold whole elements, or zero.
        assert set(result[: len(picks)]) <= {0, *data.ravel()}, (lanes, picks)


@pytest.mark.parametrize("size", [3, 5, 7])
def test_idle_lanes_make_no_subnormal(size, target):
    if not can_run(target) or sys.platform != "linux":
        pytest.skip("reads this CPU's flags as glibc stores them")
    libc, modes, mxcsr, denormal = ctypes.CDLL(None), (ctypes.c_uint32 * 8)(), 7, 2
    rng = np.random.default_rng(0)
    a, x = (rng.random((64, *[size] * n), np.float32).astype(float) for n in (2, 1))
    a[..., 0] = x[..., 0] = 1 + 2.0**-52  # whose low half, twice, is a subnormal
    for subscripts, second in (("nij,nj->ni", x), ("nij,ni->nj", x), ("nij,nkj->nik", a)):
        run = fm.compile(subscripts, a, second, target=target.name)
        run(a, second)
        libc.fegetenv(modes)
        modes[mxcsr] &= ~denormal
        libc.fesetenv(modes)
        run(a, second)
        libc.fegetenv(modes)
        assert not modes[mxcsr] & denormal, subscripts


@pytest.mark.parametrize(
    ("name", "type", "picks", "expected"),
    [
        ("avx2", "f32x4", [0, 1, 2, 3] * 2, ["vbroadcastf128"]),
        ("avx2", "f32x2", [0, 1] * 4, ["vbroadcastsd"]),
        ("avx2", "f64x4", [0, 0, 2, 2], ["vmovddup"]),
        ("avx2", "f32x8", [0, 0, 2, 2, 4, 4, 6, 6], ["vmovsldup"]),
        ("avx2", "f32x4", range(8), ["vmovups", "vinsertf128"]),
        ("avx2", "f32x8", [0, 1, 2, 3], ["vmovups"]),
        ("avx2", "f32x8", [1, 0, 3, 2, 5, 4, 7, 6], ["vpermilps"]),
        ("avx2", "f64x4", [3, 2, 1, 0], ["vpermpd"]),
        ("avx2", "f64x4", [0, 5, -1, 3], ["vmovups", "vblendps"]),
        ("avx2", "f32x8", [0, 8, 1, 9, 4, 12, 5, 13], ["vmovups", "vunpcklps"]),
        ("znver3", "f64x4", [1, 2, 3, 4], ["vmovups", "vperm2f128", "vshufpd"]),
        ("skylake", "f64x4", [1, 2, 3, 4], ["vmovups", "vblendps", "vpermpd"]),
        ("avx512", "f32x4", [0, 1, 2, 3] * 4, ["vbroadcastf32x4"]),
        ("avx512", "f64x4", [0, 1, 2, 3] * 2, ["vbroadcastf64x4"]),
        ("avx512", "f64x4", range(8), ["vmovups", "vinsertf64x4"]),
        ("avx512", "f64x8", range(1, 9), ["vmovups", "valignd"]),
        ("avx512", "f64x8", range(0, 16, 2), ["vmovups", "vmovups", "vpermt2ps"]),
    ],
)
def test_chosen_instructions(name, type, picks, expected):
    module, builder, (a, b) = building([PTR, PTR])
    builder.store(a, builder.shuffle(*[builder.load(named(type), p) for p in (a, b)], picks))
    builder.return_()
    assert mnemonics(generated(module, lookup(name)))[:-1] == expected


def test_the_planner_is_told_what_selection_does(target):
    type = vector(F32, 8)
    assert target.shuffle_kinds(type, (0, 1, 2, 3)) == ()
    assert target.shuffle_kinds(type, (0, 9, 2, 11, 4, 13, 6, 7)) == (Kind.LOGIC,)
    assert target.shuffle_kinds(type, (7, 6, 5, 4, 3, 2, 1, 0)) == (Kind.PERMUTE,)
