import gc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fmatic as fm
from fmatic.api.foreign.libraries import library_of
from tests.harness.needs import require_module

jax = require_module("jax")
check_grads = require_module("jax.test_util").check_grads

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


def test_a_compiled_refuses_tracers():
    with pytest.raises(TypeError, match="tracing"):
        jax.jit(lambda a: fm.compile("ij->", A[0])(a))(A[0])


def foreign_calls(function, *args):
    text = jax.jit(function).lower(*args).as_text()
    assert "callback" not in text and "while" not in text
    return text.count("custom_call @fmatic")


def test_a_map_is_one_foreign_call():
    mapped = jax.vmap(lambda a, by: traced_and_scaled(a, by=by), in_axes=(2, 0))
    stack, by = A.transpose(1, 2, 0), A[:, 0, 0]
    for function in (mapped, jax.jit(mapped)):
        traces, scaled = function(stack, by)
        assert_allclose(traces, np.einsum("nii->n", A), rtol=1e-5)
        assert_allclose(scaled, A * A[:, :1, :1])
    assert foreign_calls(mapped, stack, by) == 1


@fm.kernel
def relaxed(x, rate, steps=2):
    y = x.copy()
    for _ in range(steps):
        y[1:] += rate * y[:-1] * y[1:]
    return y.sum(), np.argmax(x)


def test_derivatives_agree_with_differences():
    with jax.enable_x64(True):
        function = jax.jit(lambda x, rate: relaxed(x, rate, steps=2)[0])
        check_grads(function, (A[0, 0].astype(float), 0.3), order=2)


def test_transforms_compose():
    def ours(a, by):
        trace, scaled = traced_and_scaled(a, by=by)
        return trace * scaled.sum()

    def theirs(a, by):
        return a.trace() * (a * by).sum()

    def linear(f):
        return jax.jit(lambda a, t: jax.jvp(lambda x: f(x, 2.0), (a,), (t,))[1])

    for transform in [
        lambda f: jax.grad(f, (0, 1))(A[0], 0.5),
        lambda f: jax.jit(jax.vmap(jax.grad(f, 1), (0, None)))(A, 0.5),
        lambda f: jax.jit(jax.grad(lambda by: jax.vmap(f, (0, None))(A, by).sum()))(0.5),
        lambda f: jax.linear_transpose(lambda t: jax.vmap(linear(f))(A, t), A)(A[:, 0, 0]),
    ]:
        found, expected = (jax.tree.leaves(transform(f)) for f in (ours, theirs))
        for pair in zip(found, expected, strict=True):
            assert_allclose(*pair, rtol=1e-4, atol=1e-5)


def test_a_gradient_through_shard_map():
    mesh = jax.sharding.Mesh(np.array(jax.devices("cpu")[:1]), ("items",))

    def total(a, by):
        return jax.lax.psum(traced_and_scaled(a, by=by)[1].sum(), "items")

    sharded = jax.shard_map(total, mesh=mesh, in_specs=(jax.P("items"), jax.P()), out_specs=jax.P())
    along_a, along_by = jax.jit(jax.grad(sharded, (0, 1)))(A, 2.0)
    assert (along_a == 2).all() and np.isclose(along_by, A.sum())


def test_an_unused_result_adds_nothing_to_a_gradient():
    both = fm.kernel(lambda x: (x > 0, np.sqrt(x), 2 * x))
    assert jax.grad(lambda x: both(x)[2])(0.0) == 2


TABLE = np.array([1.0, 2.0, 4.0])


@fm.kernel
def assorted(x, n, scale, index):
    return x, (np.ones(n) * scale, None), TABLE[index], x.T, len(x), TABLE


def test_any_answer_comes_back_in_the_dtypes_of_jax():
    for n, scale in [(2, 0.5), (3, 0.25)]:
        found = jax.jit(lambda x, i: assorted(x, n, scale, i))(A[0], 2)  # noqa: B023
        expected = assorted(A[0], n, scale, 2)
        assert jax.tree.structure(found) == jax.tree.structure(expected)
        for ours, theirs in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
            assert np.array_equal(ours, theirs) and ours.dtype.itemsize == 4


def test_a_failed_check_is_an_error_of_the_program():
    function = jax.jit(lambda x, i: assorted(x, 2, 1.0, i)[2])
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"IndexError.*test_jax\.py"):
        function(A[0], 3).block_until_ready()
    assert function(A[0], 1) == 2


def test_a_long_call_uses_the_pool():
    x = np.linspace(0, 1, 1 << 20, dtype=np.float32)
    waves = fm.kernel(lambda x: np.sin(x) * x, signature="()->()")
    assert np.array_equal(jax.jit(waves)(x), waves(x))


def test_a_program_keeps_a_kernels_globals_and_then_frees_them():
    def scaled_by(table):
        return jax.jit(fm.kernel(lambda x: x * table)).lower(A[0, 0]).compile(), weakref.ref(table)

    program, table = scaled_by(np.arange(3, dtype="f4"))
    jax.clear_caches()
    gc.collect()
    assert table() is not None
    assert_allclose(program(A[0, 0]), A[0, 0] * [0, 1, 2])
    del program
    jax.clear_caches()
    gc.collect()
    assert table() is None
