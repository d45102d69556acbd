"""JAX's arrays on a GPU. Nothing simulates them, so these need a real one."""

import numpy as np
import pytest

import fmatic as fm
from tests.gpu.test_groups import softmax
from tests.harness.cuda import ON_REAL_GPU
from tests.harness.kernels import assert_same, sample


@pytest.fixture
def jax(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    module = pytest.importorskip("jax") if ON_REAL_GPU else None
    if module is None or module.default_backend() != "gpu":
        pytest.skip("it needs JAX on a GPU")
    return module


def test_results_stay_on_the_device_and_follow_queued_work(jax):
    a = sample(300_000, 4, 4, dtype="f4")
    x = jax.numpy.asarray(a)
    for _ in range(3):
        result = fm.matmul(2 * x, x) + 1
        assert isinstance(result, jax.Array) and result.device == x.device
        assert_same(np.asarray(result), fm.matmul(2 * a, a) + 1)
    text = "nij,njk->kni"
    assert_same(np.asarray(fm.einsum(text, x, x)), fm.einsum(text, a, a))


def test_kernels_scalars_errors_and_handovers(jax):
    a = sample(50, 300, dtype="f4")
    x, kernel = jax.numpy.asarray(a), fm.kernel(softmax, signature="(n)->(n)")
    np.testing.assert_allclose(kernel(x), kernel(a), rtol=2e-6)
    np.testing.assert_allclose(jax.jit(kernel)(x), kernel(a), rtol=2e-6)
    count = fm.kernel(lambda x: (x > 0).sum())
    assert [int(count(x)), int(count(-x))] == [(a > 0).sum(), (a < 0).sum()]
    np.testing.assert_allclose(fm.matmul(x.T, x), a.T @ a, atol=1e-4)
    with pytest.raises(np.linalg.LinAlgError):
        fm.linalg.inv(jax.numpy.ones((5, 3, 3)))
    with pytest.raises(TypeError, match="cannot be written"):
        kernel(x, out=x + 1)
