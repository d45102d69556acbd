"""A GPU's plans are schedules, which can be replayed and changed."""

import numpy as np
import pytest

import fmatic as fm
from benchmarks.gpu_jobs import forces, laplacian
from tests.harness import cuda
from tests.harness.kernels import assert_same, sample

inverse = fm.kernel(lambda a: np.linalg.inv(a), signature="(n,n)->(n,n)")
PROGRAMS = {
    "stencil": (laplacian, [("f32[a,b,c]", (11, 6, 70))] * 2),
    "forces": (forces, [("f32[n,3]", (300, 3)), ("f32[n]", (300,)), ("f32[n,3]", (300, 3))]),
    "stack": ("nij,njk->nik", [("f64[n,9,9]", (7, 9, 9))] * 2),
    "doubles": ("nij,njk->nik", [("f64[n,16,16]", (5, 16, 16))] * 2),
    "halves": ("nij,njk->nik", [("f16[n,32,32]", (3, 32, 32))] * 2),
    "rows": ("ij,j->i", [("f64[4000,3000]", ()), ("f64[3000]", ())]),
    "inverse": (inverse, [("f64[n,7,7]", (5, 7, 7))]),
}


def compiled(name, schedule=None):
    source, arguments = PROGRAMS[name]
    options = {"schedule": schedule} if schedule else {}
    return fm.compile(source, *(type for type, _ in arguments), target="sm_90", **options)


def edited(name, *changes):
    text = compiled(name).schedule
    for old, new in changes:
        assert old in text, text
        text = text.replace(old, new)
    return text


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_replay_gives_the_same_code(name):
    first = compiled(name)
    again = compiled(name, first.schedule)
    assert "bind" in first.schedule and (again.schedule, again.asm) == (first.schedule, first.asm)


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("stencil", [("unroll i 8", "unroll i 3\n unroll j 2\n split j 4\n split k 64")]),
        ("stencil", [("i, j, k threads count=256", "k, i, j threads count=64")]),
        ("stencil", [("unroll i 8", "split k 3 spread")]),
        ("forces", [("unroll j 8", "unroll j 3")]),
        ("stack", [("  stage out", "  # stage out")]),
        ("doubles", [("split i 16", "split i 8")]),
        (
            "doubles",
            [("bind i, k, j tensor_cores", "bind i team"), ("split i 16", ""), ("split k 16", "")],
        ),
        ("halves", [("split k 32", "split k 8"), ("  stage", "  # stage")]),
        ("inverse", [("lanes count=8", "lanes count=16")]),
    ],
)
def test_another_schedule_gives_other_code_and_the_same_bits(name, changes, monkeypatch):
    usual, other = compiled(name), compiled(name, edited(name, *changes))
    assert other.asm != usual.asm
    outcomes = []
    with cuda.simulated(monkeypatch, cuda.Driver()) as modules:
        for code in (usual, other):
            arrays = [
                modules["torch"].put(sample(*shape, dtype=f"f{int(type[1:3]) // 8}", seed=seed))
                for seed, (type, shape) in enumerate(PROGRAMS[name][1])
            ]
            outcomes.append((code(*arrays) or arrays[-1]).host)
    assert_same(*outcomes)


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("forces", ("partial_sums j 32", "partial_sums j 16"), "`partial_sums j 16` is not legal"),
        ("forces", ("lanes count=32", "lanes count=16"), "is not legal"),
        ("stencil", ("count=256", "count=100"), "whole warps"),
        ("stencil", ("bind i, j, k", "bind i, j"), "the whole band"),
        ("stencil", ("unroll i 8", "unroll i 100000"), "operations"),
        ("stencil", ("unroll i 8", "split k 64"), "all the threads"),
        ("stencil", ("unroll i 8", "vectorise k 4"), "cannot take it"),
        ("stack", ("split n ", "split n 99"), "shared memory"),
        ("halves", ("split k 32", "split k 24"), "`split k 24` is not legal"),
        ("inverse", ("lanes count=8", "lanes count=6"), "a power of two"),
    ],
)
def test_an_illegal_step_is_refused(name, change, words):
    with pytest.raises(fm.CompileError, match=words):
        compiled(name, edited(name, change))


def test_16_bit_products_cannot_leave_the_tensor_cores():
    with pytest.raises(fm.CompileError, match="must stay on the tensor cores"):
        compiled("halves", "nest 1\n bind n, i, k threads count=256")
