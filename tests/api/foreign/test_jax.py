import numpy as np
import pytest
from numpy.testing import assert_allclose

import fmatic as fm
from fmatic.api.foreign.libraries import library_of
from tests.harness.needs import require_module

jax = require_module("jax")

A = np.random.default_rng(0).standard_normal((5, 3, 3), np.float32)


@fm.kernel(signature="(n,n)->(),(n,n)")
def traced_and_scaled(a, by=1.0):
    return np.trace(a), a * by


@fm.kernel
def clear(x):
    x[:] = 0


def test_arrays_are_viewed_and_results_are_jaxs():
    a = jax.numpy.asarray(A)
    assert library_of([a], {}).view(a).ctypes.data == a.unsafe_buffer_pointer()
    for found, expected in [
        (fm.matmul(a, A), A @ A),
        (fm.einsum("nij,nij->", a, a), np.sum(A * A)),
        (traced_and_scaled(a, by=2.0)[1], 2 * A),
    ]:
        assert isinstance(found, jax.Array)
        assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


def test_arrays_are_never_written():
    a = jax.numpy.asarray(A)
    with pytest.raises(ValueError, match="read-only"):
        clear(a)
    with pytest.raises(ValueError, match="read-only"):
        fm.matmul(A, A, out=a)
    with pytest.raises(TypeError, match="writes to `x`"):
        jax.jit(clear)(a)
    assert np.array_equal(a, A)


def test_products_of_tracers_are_traced():
    def loss(a):
        return fm.einsum("nij,nij", fm.matmul(a, fm.constant(A[0])), A, optimize=True)

    assert_allclose(jax.jit(jax.grad(loss))(A), A @ A[0].T, rtol=1e-5, atol=1e-6)


def test_a_kernel_among_tracers_is_a_callback():
    traces, scaled = jax.jit(jax.vmap(lambda a, by: traced_and_scaled(a, by=by)))(A, A[:, 0, 0])
    assert_allclose(traces, np.einsum("nii->n", A), rtol=1e-5)
    assert_allclose(scaled, A * A[:, :1, :1])
    with pytest.raises(ValueError, match="JVP"):
        jax.grad(lambda a: traced_and_scaled(a)[0])(A[0])
    with pytest.raises(TypeError, match="tracing"):
        jax.jit(lambda a: fm.compile("ij->", A[0])(a))(A[0])
