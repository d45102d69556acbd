"""A repeated call on tensors never enters Python, and still notices all that a first call does."""

from unittest import mock

import numpy as np
import pytest

import fmatic as fm
from fmatic.api.foreign.libraries import library_of
from tests.harness.needs import require_module

torch = require_module("torch")
close = torch.testing.assert_close
A = torch.arange(1.0, 10.0, dtype=torch.float64).reshape(3, 3).sqrt()


def routed(function, *args, **kwargs):
    for _ in range(4):
        function(*args, **kwargs)
    with mock.patch.object(library_of([A], {}), "serve", side_effect=AssertionError):
        return function(*args, **kwargs)


@fm.kernel
def weighed(x, weights, by):
    return x * weights * by, x.sum(), len(x)


def test_each_kind_of_result():
    close(routed(fm.matmul, A, A.T), A @ A.T)
    close(routed(fm.einsum, "ij,ij", A, A), (A * A).sum())
    for labels, expected in ([0, 1], A * A), ([1, 0], A * A.T):
        close(routed(fm.einsum, A, [0, 1], A, labels, [0, 1]), expected)
    close(routed(fm.linalg.slogdet, A).logabsdet, torch.linalg.slogdet(A).logabsdet)
    close(routed(weighed, A.T, np.ones(3), by=2.0), (2 * A.T, A.sum(), 3))
    close(weighed(A.T, np.full(3, 2.0), by=3.0)[0], 6 * A.T)
    with pytest.raises(np.linalg.LinAlgError):
        routed(fm.linalg.inv, A)
        fm.linalg.inv(torch.zeros_like(A))


def test_sizes_that_are_run_time_values():
    x = torch.ones(200, dtype=torch.float64)
    routed(weighed, x, np.ones(200), 1.0)
    assert weighed(torch.ones(300, dtype=torch.float64), np.ones(300), 1.0)[1] == 300
    with pytest.raises(ValueError, match="broadcast"):
        weighed(x, np.ones(300), 1.0)


def test_other_tensors_miss():
    routed(fm.matmul, A, A)
    for other in (A.T, A[:2], A.float().double(), torch._neg_view(A), A.to_sparse()):
        close(fm.matmul(other, A), other @ A)
    weight = torch.nn.Parameter(A)
    with torch.no_grad():
        routed(fm.matmul, weight, A)
    assert fm.matmul(weight, A).requires_grad
    assert fm.matmul(A.clone().requires_grad_(), A).requires_grad
    freed = A.clone()
    freed.untyped_storage().resize_(0)
    routed(weighed, A, A, 1.0)
    with pytest.raises(TypeError, match="has none"):
        weighed(freed, A, 1.0)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_whatever_watches_tensors_misses():
    a, forward = A.float(), torch.autograd.forward_ad
    routed(fm.matmul, a, a)
    with torch.autocast("cpu"):
        assert fm.matmul(a, a).dtype is torch.bfloat16
    with forward.dual_level():
        close(forward.unpack_dual(fm.matmul(forward.make_dual(a, a), a)).tangent, a @ a)
    make_fx = require_module("torch.fx.experimental.proxy_tensor").make_fx
    close(torch.jit.trace(lambda x: fm.matmul(x, x), a)(2 * a), 4 * a @ a)
    close(make_fx(lambda x: fm.matmul(x, x))(a)(2 * a), 4 * a @ a)
    close(torch.func.vmap(fm.matmul)(2 * a[None], a[None])[0], 2 * a @ a)
    with require_module("torch.utils.flop_counter").FlopCounterMode(display=False) as counter:
        fm.matmul(a, a)
    assert counter.get_total_flops() == 54


def test_a_call_that_autograd_records():
    kernel = fm.kernel(lambda x, by, w, shift=0: x * w * by + shift)
    x, w = A.clone().requires_grad_(), (2 * A).requires_grad_()
    routed(kernel, x, 2.0, x, shift=1)
    routed(fm.einsum, "ij,jk", x, x)
    with mock.patch.object(library_of([A], {}), "serve", side_effect=AssertionError):
        found = kernel(x, 3.0, w, shift=5), fm.einsum("ij,jk", x, w)
    for pair in zip(found, (x * w * 3 + 5, x @ w), strict=True):
        close(*((y, torch.autograd.grad(y.sum(), (x, w))) for y in pair))
    close(fm.einsum("ij,kj", x, w), x @ w.T)
    with torch.no_grad():
        assert not kernel(x, 3.0, w, shift=5).requires_grad
    for factor in (2.0, 2.0, 2.0, 2.0, 3.0):  # these are copied, and so have no route
        close(
            (fm.einsum("ij,", x, factor), kernel(x, np.float64(factor), w)),
            (x * factor, x * w * factor),
        )


@pytest.mark.filterwarnings("error:Dynamo")
def test_torch_compile_does_not_follow_a_route_into_python():
    kernel, x = fm.kernel(lambda x: x * x), A.clone().requires_grad_()
    routed(kernel, x)
    untraced = torch.compiler.disable(lambda x: kernel(x), recursive=False)
    found = torch.compile(lambda x: untraced(x + 0) + 1, backend="eager")(x)
    close(torch.autograd.grad(found.sum(), x)[0], 2 * A)
