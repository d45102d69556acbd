import numpy as np
import pytest

import fmatic as fm
from tests.harness.needs import require_module

torch = require_module("torch")


def sample(*shape, dtype=torch.float64, **options):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randn(shape, dtype=dtype, generator=generator, **options)


@fm.kernel
def double(x):
    x *= 2
    return x


@fm.kernel(signature="(n)->(),(n)")
def normalised(x):
    length = np.sqrt(np.sum(x * x))
    return length, x / length


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.complex128, torch.int64])
def test_products_give_tensors(dtype):
    a = (4 * sample(5, 3, 3, dtype=dtype if dtype.is_complex else torch.float32)).to(dtype)
    for _ in range(3):
        torch.testing.assert_close(fm.matmul(a, a.mH), a @ a.mH)


def test_tensors_are_not_copied():
    x = sample(4, 6)
    expected = x.clone()
    expected[:, ::2] *= 2
    view = x[:, ::2]
    assert double(view) is view
    assert torch.equal(x, expected)
    assert fm.einsum("ij->ji", x[1:, 2::2]).is_set_to(x[1:, 2::2].T)
    out = torch.empty(4, 4, dtype=x.dtype)
    assert fm.matmul(x, x.T, out=out) is out
    torch.testing.assert_close(out, x @ x.T)


def test_kernels_and_compiled_code_give_tensors():
    x = sample(7, 3)
    lengths, units = normalised(x)
    torch.testing.assert_close((lengths, units), (x.norm(dim=1), x / x.norm(dim=1, keepdim=True)))
    dot = fm.compile("i,i->", "f64[n]", "f64[n]")
    torch.testing.assert_close(dot(x[0], x[1].numpy()), x[0] @ x[1])


@pytest.mark.parametrize(
    ("text", "shapes"),
    [
        ("...ij,...jk->...ik", [(2, 1, 2, 3), (4, 3, 2)]),
        ("iij,jk,l->k", [(2, 2, 3), (3, 2), (4,)]),
        ("ij,j,->", [(2, 1), (3,), ()]),
        ("ii->i", [(3, 3)]),
    ],
)
def test_gradients_agree_with_pytorchs(text, shapes):
    operands = [sample(*shape, requires_grad=True) for shape in shapes]
    found = []
    for einsum in (fm.einsum, torch.einsum):
        first = torch.autograd.grad(
            einsum(text, *operands).sin().sum(), operands, create_graph=True
        )
        found.append((first, torch.autograd.grad(first[0].square().sum(), operands)))
    torch.testing.assert_close(*found)


def test_gradients_of_complex_and_mixed_operands():
    a = sample(2, 3, dtype=torch.complex128, requires_grad=True)
    assert torch.autograd.gradcheck(fm.matmul, (a, sample(3, requires_grad=True)))
    fixed = np.arange(6.0).reshape(3, 2) * (1 + 2j)
    for other in (fixed, fm.constant(fixed), fm.constant(fixed.real)):
        assert torch.autograd.gradcheck(fm.matmul, (a, other))


def test_transforms_are_never_cut_off():
    a, b = sample(3, 4), sample(4, 2)
    ours, theirs = (lambda x, f=f: f(x, b).square().sum() for f in (fm.matmul, torch.matmul))
    torch.testing.assert_close(torch.func.grad(ours)(a), torch.func.grad(theirs)(a))
    torch.testing.assert_close(torch.vmap(ours)(a), torch.vmap(theirs)(a))
    forward = torch.autograd.forward_ad
    with forward.dual_level():
        dual = forward.make_dual(a, 2 * a)
        torch.testing.assert_close(forward.unpack_dual(fm.matmul(dual, b)).tangent, 2 * a @ b)
        with pytest.raises(TypeError, match="tangent"):
            normalised(dual)


def test_what_passes_no_gradient_refuses():
    x = sample(3, 3, requires_grad=True)
    with pytest.raises(RuntimeError, match="detach"):
        normalised(x)
    with pytest.raises(RuntimeError, match="detach"):
        fm.compile("ij->", "f64[3,3]")(x)
    with pytest.raises(RuntimeError, match="`out` passes no gradients"):
        fm.matmul(x, x, out=sample(3, 3))
    with torch.no_grad():
        torch.testing.assert_close(normalised(x)[0], x.norm(dim=1))


@pytest.mark.parametrize(
    "write",
    [
        double,
        fm.compile(double, "f64[3,3]"),
        lambda x: fm.matmul(np.eye(3), np.eye(3), x),
        lambda x: fm.einsum("ii->i", x[1:, 1:]).zero_(),
    ],
)
def test_autograd_notices_a_write_but_not_a_read(write):
    weight = sample(3, 3, requires_grad=True)
    for _ in range(3):
        x = sample(3, 3)
        loss = (weight * x).sum()
        normalised(x)
        loss.backward(retain_graph=True)
        write(x)
        with pytest.raises(RuntimeError, match="inplace"):
            loss.backward()


def test_tensors_that_cannot_be_viewed():
    meta = torch.empty(3, 3, device="meta")
    assert fm.matmul(meta, meta).is_meta
    with pytest.raises(TypeError, match="cannot be read"):
        normalised(meta)
    with pytest.raises(ValueError, match="read-only"):
        double(sample(3, dtype=torch.complex128).conj())


def test_a_tensor_that_is_no_argument_is_refused():
    weight = sample(3, requires_grad=True)
    with pytest.raises(fm.CompileError, match="a Tensor is another library's array"):
        fm.kernel(lambda x: x * weight.sum())(1.0)


def test_tensors_serve_as_examples():
    a = sample(3, 3, dtype=torch.bfloat16, requires_grad=True)
    assert "bf16[3,3]" in str(fm.compile("ij,jk", a, a).explain())
    assert "hands this call" not in str(fm.matmul.explain(a, a))


@pytest.mark.filterwarnings("error:Dynamo")
def test_torch_compile_does_not_trace_the_compiler():
    a = sample(2, 7, requires_grad=True)

    def loss(x):
        return fm.matmul(x, x.T).sum() + normalised(x.detach())[0].sum()

    found = torch.compile(loss, backend="eager")(a)
    torch.testing.assert_close(found, (a @ a.T).sum() + a.norm(dim=1).sum())
    assert found.requires_grad
