"""`fm.random` is Philox, gives the same bits everywhere, and has the right distributions."""

import math
import pickle

import ml_dtypes
import numpy as np
import pytest

import fmatic as fm
import fmatic.numba as nb
from fmatic.library.random import philox
from tests.harness import cuda
from tests.harness.kernels import assert_same
from tests.harness.running import run_program

# The known answers for philox4x32-10 that Random123 publishes: key, counters and result.
ONES = 0xFFFFFFFF
KNOWN = [
    (0, (0, 0, 0, 0), (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)),
    (2**64 - 1, (ONES,) * 4, (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)),
    (
        0x299F31D0_A4093822,
        (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344),
        (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1),
    ),
]


@pytest.mark.parametrize(("key", "counters", "words"), KNOWN)
def test_the_published_vectors(key, counters, words):
    for block in (philox.block, fm.kernel(philox.block)):
        found = block(np.uint64(key), tuple(map(np.uint64, counters)))
        assert tuple(int(word) & ONES for word in found) == words
    assert_same(fm.random.bits(key, *counters, dtype=np.uint32), np.uint32(words[0]))
    assert_same(fm.random.bits(key, *counters), np.uint64(words[1] << 32 | words[0]))
    assert fm.random.uniform(key, *counters) == ((words[1] << 32 | words[0]) >> 11) / 2**53


@fm.kernel(fastmath=True)
def draws(seed, wide, narrow, words):
    for i in range(len(wide)):
        wide[i, 0], wide[i, 1] = fm.random.uniform(seed, i, 7), fm.random.normal(seed, i, 7)
        narrow[i] = fm.random.normal(seed, i, 7, dtype=np.float32)
        words[i] = fm.random.bits(seed, i, 7)


def buffers(count):
    return np.zeros((count, 2)), np.zeros(count, "f4"), np.zeros(count, "u8")


def from_outside(seed, count):
    counters = seed, np.arange(count), 7
    wide = np.stack([fm.random.uniform(*counters), fm.random.normal(*counters)], 1)
    return wide, fm.random.normal(*counters, dtype="f4"), fm.random.bits(*counters)


def test_every_target_gives_the_same_bits(target):
    found = buffers(37)
    run_program(draws.program([-3, *found]), target, -3, *found)
    assert_same(found, from_outside(-3, 37))


def test_a_gpu_gives_the_same_bits(tmp_path, monkeypatch):
    expected, counters = from_outside(5, 37), np.arange(37)
    code = fm.compile(draws, 5, *expected, target="sm_90")
    assert " 0 bytes spill" in cuda.assemble(code.asm, tmp_path)
    with cuda.simulated(monkeypatch, cuda.Driver()) as modules:
        found = [modules["torch"].put(x) for x in buffers(37)]
        code(5, *found)
        assert_same(tuple(x.host for x in found), expected)
        direct = fm.random.normal(5, modules["torch"].put(counters), 7)
        assert_same(direct.host, expected[0][:, 1])
        with pytest.raises(fm.CompileError, match="on a GPU cannot draw"):
            fm.kernel(lambda x: x + np.random.random())(found[0])
    fm.random.normal.forget()


def test_threads_python_and_numbas_rules_give_the_same_bits():
    found = buffers(200_000)
    draws(5, *found)
    assert_same(found, from_outside(5, 200_000))
    for function in (draws.py_func, nb.njit(draws.py_func)):
        function(5, *(few := buffers(9)))
        assert_same(few, tuple(x[:9] for x in found))


@pytest.mark.parametrize("name", ["x86-64-v3", "sapphirerapids"])
def test_paths_are_vectorised_with_one_instruction_for_each_product_and_cannot_fail(name):
    code = fm.compile(fm.random.bits, 5, "i64[32]", target=name)
    products = code.asm.count("vpmuludq")
    assert products >= 18 and code.asm.count("vpaddq") < products / 2 and not code.code.sites
    assert ("vpternlogq" in code.asm) == (name == "sapphirerapids")


def test_counters_broadcast_and_every_bit_of_each_counts():
    grid = fm.random.bits(np.arange(3, dtype="u1")[:, None], [4, 5], True)
    assert grid.shape == (3, 2) and grid[2, 1] == fm.random.bits(2, 5, 1, 0)
    rows = np.kron(np.eye(7, dtype="u8"), 1 << np.arange(64, dtype="u8"))
    assert len({*fm.random.bits(*rows), fm.random.bits(*[0] * 7)}) == 7 * 64 + 1


@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_the_distributions_are_right_and_independent(dtype):
    count = 1 << 20
    u, z = (f(1, np.arange(count), dtype=dtype) for f in (fm.random.uniform, fm.random.normal))
    assert u.dtype == z.dtype == dtype and 0 <= u.min() < u.max() < 1
    for edge in np.linspace(-4, 4, 17):
        share = math.erfc(edge / math.sqrt(2)) / 2
        for found in ((z > edge).mean(), (u < share).mean()):
            assert abs(found - share) < 4 * math.sqrt(share * (1 - share) / count)
    others = np.corrcoef([u, z, z * z, np.roll(u, 1), np.roll(z, 1)]) - np.eye(5)
    assert np.abs(others).max() < 4 / math.sqrt(count)


@pytest.mark.parametrize("real", [np.float64, np.float32])
def test_the_radius_is_accurate_from_end_to_end(real):
    sizes = np.array([*np.geomspace(1, 2.0**63, 999), *(2.0**63 - 2.0 ** np.arange(10, 60))], real)
    kernel = fm.kernel(lambda size: philox._radius(size), signature="()->()")
    expected = np.sqrt(-2 * np.log(sizes.astype(float) / 2.0**63))
    np.testing.assert_allclose(kernel(sizes), expected, rtol=2 * np.finfo(real).eps)


@pytest.mark.parametrize("real", [np.float64, np.float32])
def test_the_sine_is_accurate(real):
    turns = np.linspace(-0.5, 0.5, 999, dtype=real)
    found = fm.kernel(lambda t: t * philox._series(philox._SINE, t), signature="()->()")(turns)
    expected = np.sin(np.pi * turns.astype(float))
    np.testing.assert_allclose(found, expected, rtol=3 * np.finfo(real).eps)


def test_the_stream_of_normal_numbers_never_changes():
    assert [float(fm.random.normal(1, 2, dtype=x)).hex() for x in ("f8", "f4")] == [
        "-0x1.aadc826efaca7p-5",
        "-0x1.aadc820000000p-5",
    ]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_a_narrow_uniform_is_the_wide_one_rounded_down(dtype):
    counters = np.arange(50_000)
    narrow = fm.random.uniform(0, counters, dtype=dtype)
    gaps = fm.random.uniform(0, counters) - narrow.astype(float)
    assert narrow.dtype == dtype and 0 <= gaps.min() < gaps.max() < 2.0**-8


def test_bad_arguments_are_named():
    for arguments in [(1.5,), (0, np.zeros(3))]:
        with pytest.raises(TypeError, match="must be an integer"):
            fm.random.uniform(*arguments)
    with pytest.raises(fm.CompileError, match="64 bits"):
        fm.random.uniform(2**64)
    with pytest.raises(TypeError, match="real floating type"):
        fm.random.normal(0, dtype=int)
    with pytest.raises(TypeError, match="integer type"):
        fm.random.bits(0, dtype=float)
    with pytest.raises(ValueError, match="broadcast"):
        fm.random.bits(0, np.arange(2), np.arange(3))


def test_they_pickle_by_name():
    assert pickle.loads(pickle.dumps(fm.random.normal)) is fm.random.normal
