"""Factorisations on a GPU, where a large item goes to several lanes."""

import random
from textwrap import indent

import numpy as np
import pytest

import fmatic as fm
from tests.harness.cuda import ON_REAL_GPU
from tests.harness.kernels import assert_same, sample
from tests.harness.random_kernels import from_text

inverse = fm.kernel(lambda a: np.linalg.inv(a), signature="(n,n)->(n,n)")


@pytest.mark.parametrize(
    ("extent", "dtype"), [(3, "f8"), (6, "f4"), (7, "f8"), (12, "f8"), (16, "f8"), (8, "c16")]
)
def test_inverses_have_the_cpus_values_and_errors(gpu, extent, dtype):
    a = sample(11, extent, extent, dtype=dtype)
    np.testing.assert_allclose(
        gpu.call(fm.linalg.inv, a)[0], fm.linalg.inv(a), 1e-5 if dtype == "f4" else 1e-9
    )
    a[7, 1] = a[7, 0]
    with pytest.raises(np.linalg.LinAlgError, match=r"Singular matrix \(item \[7\] of"):
        gpu.call(inverse, a)
    a[7, 1] = 0
    with pytest.raises(np.linalg.LinAlgError, match=r"Singular matrix \(item \[7\] of"):
        gpu.call(fm.linalg.inv, a)


@pytest.mark.parametrize("name", ["det", "cholesky", "qr", "eigh", "svdvals", "expm"])
def test_each_factorisation(gpu, name):
    a = sample(3, 10, 10)
    a = a @ a.swapaxes(1, 2) / 10 + np.eye(10)
    function = getattr(fm.linalg, name)
    got, expected = gpu.call(function, a)[0], function(a)
    for ours, right in zip(
        *(x if isinstance(x, tuple) else [x] for x in (got, expected)), strict=True
    ):
        np.testing.assert_allclose(ours, right, 1e-9, 1e-12)


def test_a_failed_item_leaves_its_place_in_out_as_it_was(gpu):
    a, out = sample(70, 3, 3), gpu.put(np.full((70, 3, 3), 7.0))
    a[9] = 0
    with pytest.raises(np.linalg.LinAlgError):
        inverse(gpu.put(a), out=out)
    assert_same(gpu.get(out)[9], np.full((3, 3), 7.0))


@pytest.mark.parametrize(("name", "extent"), [("inv", 4), ("inv", 9), ("det", 9), ("cholesky", 20)])
def test_a_lone_matrix_has_the_bits_that_it_has_in_a_stack(gpu, name, extent):
    a, function = sample(2, extent, extent), getattr(fm.linalg, name)
    a = a @ a.swapaxes(1, 2) + np.eye(extent)
    assert_same(gpu.call(function, a[1])[0], np.asarray(gpu.call(function, a)[0][1]))


def test_an_error_names_its_item_in_any_layout(each_gpu):
    a = sample(4, 5, 3, 3)
    a = a @ a.mT + np.eye(3)
    a[2, 3] = a[3, 0] = -1
    moved = each_gpu.put(a).swapaxes(0, 1)
    with pytest.raises(np.linalg.LinAlgError, match=r"positive definite \(item \[0, 3\]"):
        fm.linalg.cholesky(moved)


def test_an_item_that_only_numpy_accepts_gets_its_answer(each_gpu):
    a = np.stack([np.eye(2), [[1, 1], [1, 1 + 2**-52]]])
    assert_same(each_gpu.call(fm.linalg.inv, a)[0], np.linalg.inv(a))


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("inv", [(5, 3, 4)]),
        ("det", [(5, 3, 1)]),
        ("eigh", [(70, 200)]),
        ("qr", [(4,)]),
        ("solve", [(5, 3, 3), (5, 1, 2)]),
        ("solve", [(3, 3), (4,)]),
    ],
)
def test_a_shape_error_is_numpys(gpu, name, shapes):
    arrays = [np.ones(shape) for shape in shapes]
    with pytest.raises(ValueError) as expected:
        getattr(np.linalg, name)(*arrays)
    with pytest.raises(expected.type) as found:
        gpu.call(getattr(fm.linalg, name), *arrays)
    assert (found.type, str(found.value)) == (expected.type, str(expected.value))


def test_the_largest_matrix_that_is_compiled(gpu):
    a = sample(1, 48, 48)
    a = a @ a.mT + np.eye(48)
    np.testing.assert_allclose(
        gpu.call(fm.linalg.cholesky, a)[0], np.linalg.cholesky(a), atol=1e-12
    )


def test_a_lane_finds_its_own_element_of_either_diagonal(gpu):
    @fm.kernel(signature="(n,n)->(n,n)")
    def sweeps(a):
        n, t = len(a), a.copy()
        for k in range(1, n):
            for j in range(n):
                t[k, j] += t[k - 1, j] * t[n - 1 - j, j] - t[j, j]
        return t

    a = sample(5, 16, 16) / 8
    assert "lanes" in fm.compile(sweeps, a, target="sm_90").schedule
    assert_same(gpu.call(sweeps, a)[0], sweeps(a))


_PLACES = [
    "k, j",
    "k - 1, j",
    "j, j",
    "n - 1 - j, j",
    "0, j",
    "j, k",
    "k, n - 1 - j",
    "k, k",
    "p, j",
]
_STEPS = [
    "for j in range(n):\n    t[k, j] += t[k - 1, j] * {0}",
    "for j in range(n):\n    u[k, j] = t[{1}] - t[{2}] * s",
    "for j in range(k, n):\n    t[k, j] -= u[{1}] * {0}",
    "for j in range(n):\n    for i in range(k):\n        t[i, j] += {0} / 8",
    "for j in range(n):\n    t[p, j], t[k, j] = t[k, j], t[p, j]",
    "s = t[k, k] + u[p, 0]",
    "s = t[k].max()",
    "u[k, 0] = t[0, k] + s",
    "p = k - 1 if t[k, 1] > 0 else k",
    "if s > 0:\n    u[k] = t[k, ::-1]",
]


@pytest.mark.parametrize("seed", range(200 if ON_REAL_GPU else 4))
def test_random_items_that_are_worked_on_in_place(gpu, seed):
    source = random.Random(seed)
    steps = [_STEPS[0], *source.choices(_STEPS, k=source.randint(1, 3))]
    body = "\n".join(
        step.format(f"u[{source.choice(_PLACES)}]", *source.choices(_PLACES, k=2)) for step in steps
    )
    head = (
        "def f(a):\n    n, t, u, s, p = len(a), a.copy(), -a, a[0, 0], 0\n    for k in range(1, n):"
    )
    text = f"{head}\n{indent(body, ' ' * 8)}\n    return t + u\n"
    kernel, extent = (
        fm.kernel(from_text(text), signature="(n,n)->(n,n)"),
        source.choice([8, 9, 12, 16, 19]),
    )
    a = sample(3, extent, extent) / 4
    assert_same(gpu.call(kernel, a)[0], kernel(a))
