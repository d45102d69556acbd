import re
import weakref

import numpy as np
import pytest

import fmatic as fm
from fmatic.api.foreign.libraries import library_of
from tests.harness.needs import require_module

torch = require_module("torch")
require_module("torch.fx.experimental.proxy_tensor")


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
            fm.compile("ij->", a)(dual)


def test_what_passes_no_gradient_refuses():
    x = sample(3, 3, requires_grad=True)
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
    assert normalised(meta)[0].is_meta
    with pytest.raises(TypeError, match="sparse"):
        normalised(sample(3, 3).to_sparse())
    with pytest.raises(ValueError, match="read-only"):
        double(sample(3, dtype=torch.complex128).conj())


def test_a_kernel_reads_conjugated_views_in_place(monkeypatch):
    def total(a, b, into):
        into[0] = (a * b).sum()

    z, kept = sample(5, 3, dtype=torch.complex128), torch.zeros(1, dtype=torch.complex128)
    writes = fm.kernel(lambda a, into: total(a, a, into) or a[0], signature="(n)->()")
    torch.testing.assert_close(
        (writes(z[0].conj(), kept), kept[0]), (z[0, 0].conj(), (z[0] @ z[0]).conj())
    )
    monkeypatch.setattr(torch.Tensor, "resolve_conj", lambda x: None if x.is_conj() else x)
    found = fm.kernel(total, signature="(n),(n)->()")(z, z.conj()), normalised(z[0].conj())[1]
    monkeypatch.undo()
    torch.testing.assert_close(found, ((z * z.conj()).sum(1), normalised(z[0])[1].conj()))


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


def traced_by_make_fx(**options):
    return lambda f, x: torch.fx.experimental.proxy_tensor.make_fx(f, **options)(x)


def exported(function, example, **options):
    module = type("Module", (torch.nn.Module,), {"forward": lambda self, x: function(x)})()
    return torch.export.export(module, (example,), **options).module()


TRACERS = {
    "make_fx": traced_by_make_fx(),
    "make_fx, fake": traced_by_make_fx(tracing_mode="fake"),
    "make_fx, symbolic": traced_by_make_fx(tracing_mode="symbolic"),
    "make_fx, before dispatch": traced_by_make_fx(pre_dispatch=True),
    "functionalize": lambda f, x: torch.func.functionalize(f),
    "symbolic_trace": lambda f, x: torch.fx.symbolic_trace(f),
    "jit.trace": torch.jit.trace,
    "export": exported,
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", TRACERS)
def test_a_traced_call_is_recorded_or_refused(name):
    ones, threes = torch.ones(2, 2), torch.full((2, 2), 3.0)
    for product in (fm.matmul, lambda a, b: fm.einsum("ij,jk", a, b)):
        graph = TRACERS[name](lambda x: product(x, x) + 1, ones)  # noqa: B023
        assert (graph(threes) == 19).all()
    refused = [double, fm.compile("ij->", "f32[2,2]")]
    if name in ("symbolic_trace", "jit.trace"):
        refused.append(normalised)
    else:
        graph = TRACERS[name](lambda x: normalised(x)[0], ones)
        torch.testing.assert_close(graph(threes), threes.norm(dim=1))
    for function in refused:
        with pytest.raises(TypeError, match=r"tracing|transform|Proxy|writes to `x`"):
            TRACERS[name](lambda x: function(x), ones)(threes)  # noqa: B023
    assert (ones == 1).all()


def test_a_proxy_beside_a_tensor_is_recorded():
    a = sample(2, 2)
    assert torch.equal(torch.fx.symbolic_trace(lambda x: fm.matmul(x, a))(a.T), a.T @ a)


def test_modes_see_a_drop_in_and_a_kernel():
    seen = []

    class Functions(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.append(function.__name__)
            return function(*args, **kwargs or {})

    class Operations(torch.utils._python_dispatch.TorchDispatchMode):
        __torch_dispatch__ = Functions.__torch_function__

    a = sample(3, 3)
    for mode, name in [(Functions(), "matmul"), (Operations(), "mm.default")]:
        with mode:
            product = fm.matmul(a, a)
            lengths, _ = normalised(a)
        assert name in seen and torch.equal(product, a @ a)
        assert seen[-1].startswith("run") and torch.equal(lengths, normalised(a)[0])
    with torch.device("meta"):
        torch.testing.assert_close(normalised(a)[0], a.norm(dim=1))


def test_a_subclass_keeps_its_class():
    class Tagged(torch.Tensor):
        pass

    a = sample(3, 3)
    assert type(fm.matmul(a.as_subclass(Tagged), a)) is Tagged
    assert type(normalised(a.as_subclass(Tagged))[0]) is Tagged
    assert normalised(torch.nn.Parameter(a, requires_grad=False))[0].shape == (3,)
    fake = torch._subclasses.FakeTensorMode().from_tensor(a)
    assert type(fm.matmul(fake, fake)) is type(fake)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.complex64])
def test_a_call_leaves_its_tensors_as_it_found_them(dtype):
    tensors = a, out, x = [torch.ones(2, 2, dtype=dtype) for _ in range(3)]
    fm.matmul(a, a, out=out)
    double(x)
    fm.compile("ij->", a)
    assert a._version == 0
    for tensor in tensors:
        assert tensor.resize_(8, 8).shape == (8, 8)


def test_a_tensor_without_memory_is_refused():
    a = sample(4, 3)
    row = a[2]
    a.untyped_storage().resize_(0)
    with pytest.raises(TypeError, match="has none"):
        normalised(row)


def test_a_labelled_array_beside_a_tensor_is_refused():
    with pytest.raises(TypeError, match="MaskedArray"):
        fm.matmul(sample(2, 2), np.ma.ones((2, 2)))


def test_a_view_of_any_argument_is_a_view_that_autograd_knows():
    parts = fm.kernel(lambda a, b: (b[1:, ::2], b.imag))
    b = sample(4, 3, 4, dtype=torch.complex128)[1]
    for view, expected in zip(parts(sample(2), b), (b[1:, ::2], b.imag), strict=True):
        before = b._version
        assert view.is_set_to(expected) and view.zero_()._version == b._version > before


@pytest.mark.filterwarnings("error:Dynamo")
def test_torch_compile_is_right_for_numpy_arrays_and_many_shapes():
    graphs = []

    @torch.compile(backend=lambda graph, _: graphs.append(graph) or graph)
    def traces(x, n):
        ones = np.ones((n, n))
        return fm.einsum("ii", fm.matmul(x, x)) + torch.as_tensor(fm.einsum("ij->", ones))

    for n in range(2, 14):
        assert traces(torch.ones(n, n), n) == 2 * n * n
    files = {line for g in graphs for node in g.graph.nodes for line in [node.stack_trace or ""]}
    ours = set(re.findall(re.escape(fm.__path__[0]) + r".*?(\w+)\.py", "".join(files)))
    assert ours == {"function", "dynamo"}


def test_a_view_keeps_its_tensor_alive():
    tensor = sample(3, 3)
    alive, view = weakref.ref(tensor), library_of([tensor], {}).view(tensor)[1:]
    del tensor
    assert alive() is not None
    del view
    assert alive() is None
