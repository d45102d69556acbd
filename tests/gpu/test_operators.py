"""Kernels and drop-ins as operators of PyTorch, on a GPU's tensors."""

import numpy as np
import pytest

import fmatic as fm
from tests.harness import cuda
from tests.harness.needs import require_module

torch = require_module("torch")
close, la = torch.testing.assert_close, np.linalg


@pytest.fixture
def driver(monkeypatch):
    if cuda.ON_REAL_GPU:
        yield None
    else:
        with cuda.host_tensors_as_a_gpus(monkeypatch, torch) as driver:
            yield driver


def sample(*shape, dtype=torch.float64):
    generator = torch.Generator().manual_seed(sum(shape))
    found = torch.randn(shape, dtype=dtype, generator=generator)
    return found.to("cuda" if cuda.ON_REAL_GPU else "cpu").requires_grad_()


def two_orders(f, *args):
    value = f(*args)
    first = torch.autograd.grad(value.sin().sum(), args, create_graph=True)
    return value, first, torch.autograd.grad(first[0].square().sum(), args)


def spring(x, rest, stiffness):
    return stiffness * (((x - rest) ** 2).sum(-1) ** 0.5 - 1) ** 2


@pytest.mark.parametrize("signature", ["(n),(n)->()", None])
def test_autograd_of_a_kernel(driver, signature):
    """The gradient of `rest` is a sum over the items."""
    kernel, args = fm.kernel(spring, signature=signature), (sample(5, 3), sample(3))
    close(*(two_orders(lambda *x, f=f: f(*x, np.float64(2)), *args) for f in (kernel, spring)))
    assert not driver or len(driver.launches) >= 4


def test_autograd_of_a_kernel_that_gathers_and_gives_one_number(driver):
    def bonds(x, pairs):
        return ((x[pairs[:, 0]] - x[pairs[:, 1]]) ** 2).sum()

    x = sample(6, 3)
    pairs = torch.tensor([[0, 1], [1, 2], [5, 1], [3, 4]], device=x.device)
    close(*(torch.autograd.grad(f(x, pairs), x) for f in (fm.kernel(bonds), bonds)))


def test_transforms_of_a_kernel(driver):
    kernel, func = fm.kernel(spring, signature="(n),(n)->()"), torch.func
    x, rest = sample(4, 3).detach(), sample(3).detach()
    for transform in [
        lambda f: func.vmap(func.grad(f), (0, None, None))(x, rest, 2.0),
        lambda f: func.jvp(lambda x: f(x, rest, 2.0), (x,), (x * x,)),
    ]:
        close(transform(kernel), transform(spring))


def test_autograd_of_the_drop_ins(driver):
    a, b = sample(4, 3, 3), sample(3, 2)
    for ours, theirs, args in [
        (fm.matmul, torch.matmul, (a, b)),
        (*(lambda a, b, f=f: f("bii,ij->bj", a, b) for f in (fm.einsum, torch.einsum)), (a, b)),
        (fm.linalg.inv, torch.linalg.inv, (a,)),
    ]:
        assert "Eager" in ours(*args).grad_fn.name()
        close(two_orders(ours, *args), two_orders(theirs, *args))


def test_a_derivative_that_a_thread_cannot_hold_is_left_to_pytorch(driver):
    for function, n in [(fm.linalg.expm, 4), (fm.linalg.inv, 7)]:
        assert "Linalg" in function(sample(2, n, n)).grad_fn.name()


def test_a_call_is_watched_even_after_a_plain_one_like_it(driver):
    kernel, a = fm.kernel(lambda a: a @ a, signature="(n,n)->(n,n)"), sample(4, 2, 2)
    for f in (kernel, lambda a: fm.matmul(a, a)):
        for _ in range(2):
            with torch.no_grad():
                assert f(a).grad_fn is None
            assert f(a.detach()).grad_fn is None and f(a).grad_fn


def test_conjugated_views(driver):
    z = sample(4, 2, 2, dtype=torch.complex128).detach()
    kernel = fm.kernel(lambda a, b: a @ b, signature="(n,n),(n,n)->(n,n)")
    for f in (kernel, fm.matmul):
        close((f(z, z), f(z, z.conj())), (z @ z, z @ z.conj()))
    assert not driver or len(driver.launches) == 4


def test_autocast(driver):
    a = sample(5, 3, 3, dtype=torch.float32).detach()
    torch.set_autocast_enabled("cuda", True)  # as `torch.autocast` does where there is a GPU
    try:
        product, inverse = fm.matmul(a, a), fm.linalg.inv(a.half())
    finally:
        torch.set_autocast_enabled("cuda", False)
    close(product, (a.half().float() @ a.half().float()).half())
    assert inverse.dtype is fm.matmul(a, a).dtype is torch.float32


def test_what_cannot_be_an_operator_is_refused(driver):
    @fm.kernel
    def clear(x):
        x[:] = 0

    x = sample(3)
    with pytest.raises(TypeError, match="writes to `x`"):
        clear(x)
    with pytest.raises(TypeError, match="sparse"):
        clear(x.detach().to_sparse())
    with pytest.raises(RuntimeError, match="passes no gradients"):
        fm.compile("i->", "f64[3]", target="sm_80")(x)
    assert x.all()


def test_fake_tensors_are_traced_without_a_driver():
    make_fx = require_module("torch.fx.experimental.proxy_tensor").make_fx
    kernel = fm.kernel(spring, signature="(n),(n)->()")
    with require_module("torch._subclasses").FakeTensorMode():
        x, rest = (torch.empty(shape, device="cuda") for shape in [(7, 3), (3,)])
    graph = make_fx(lambda x, rest: kernel(x, rest, 2.0), tracing_mode="fake")(x, rest).graph
    (node,) = (node for node in graph.nodes if "fmatic.run" in str(node.target))
    (result,) = node.meta["val"]
    assert (result.shape, result.device.type) == ((7,), "cuda")


@pytest.mark.skipif(not cuda.ON_REAL_GPU, reason="the tracer's own tensors cannot be simulated")
def test_torch_compile_makes_one_graph():
    kernel = fm.kernel(spring, signature="(n),(n)->()")

    def loss(x, rest):
        return kernel(x, rest, 2.0).sum() + fm.linalg.det(fm.matmul(x.T, x))

    args, compiled = (sample(5, 3), sample(3)), torch.compile(loss, fullgraph=True)
    close(*(torch.autograd.grad(f(*args), args) for f in (compiled, loss)))
