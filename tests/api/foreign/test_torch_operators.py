import gc
import weakref

import numpy as np
import pytest

import fmatic as fm
from tests.harness.dispatching import in_new_process
from tests.harness.needs import require_module

torch = require_module("torch")
close = torch.testing.assert_close


def sample(*shape, dtype=torch.float64, **options):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randn(shape, dtype=dtype, generator=generator, **options)


@fm.kernel(signature="(n),(n)->(),(n),()")
def pulled(x, w, by=1.0):
    return (x * x * w).sum(), x * w * by, np.argmax(x)


def ours(x, w):
    total, parts, _ = pulled(x, w, by=0.5)
    return total + (parts * parts).sum(-1)


def theirs(x, w):
    return (x * x * w).sum(-1) + (0.5 * x * w).square().sum(-1)


@fm.kernel
def clear(x):
    x[:] = 0


def test_derivatives_agree_with_differences():
    x, w = sample(2, 3, requires_grad=True), sample(3, requires_grad=True)
    assert torch.autograd.gradcheck(ours, (x, w), check_forward_ad=True)
    assert torch.autograd.gradgradcheck(ours, (x, w))
    assert not pulled(x, w)[2].requires_grad


def test_batches_of_cotangents_and_tangents():
    x, w, functional = sample(2, 3), sample(3), torch.autograd.functional
    expected = functional.jacobian(theirs, (x, w))
    for strategy in ("reverse-mode", "forward-mode"):
        close(functional.jacobian(ours, (x, w), vectorize=True, strategy=strategy), expected)
    found, expected = (
        functional.hessian(lambda x, f=f: f(x, w).sum(), x, vectorize=True) for f in (ours, theirs)
    )
    close(found, expected)


def test_a_result_that_may_be_none_is_refused():
    kernel = fm.kernel(lambda x: x.sum() if x[0] > 0 else None)
    with pytest.raises(TypeError, match="is None depends on values") as caught:
        kernel(sample(3, requires_grad=True))
    assert caught.value.location.file == __file__


def product(x, w):
    return fm.einsum("i,i->", x, fm.matmul(torch.outer(x, w), x))


@pytest.mark.parametrize(
    "pair", [(ours, theirs), (product, lambda x, w: x @ torch.outer(x, w) @ x)], ids=["kernel", "@"]
)
def test_transforms_compose(pair):
    x, w, func = sample(2, 3), sample(3), torch.func

    def twice_forward(f):
        def slope(x):
            return func.jvp(lambda y: f(y, w), (x,), (x,))[1]

        return func.jvp(slope, (x[0],), (x[1],))

    for transform in [
        lambda f: func.vmap(func.grad(f, 1), (1, None))(x.T, w),
        lambda f: func.grad(lambda w: func.vmap(f, (0, None))(x, w).sum())(w),
        lambda f: func.hessian(f)(x[0], w),
        lambda f: func.functionalize(f)(x[0], w),
        twice_forward,
    ]:
        close(*map(transform, pair))


def test_an_unused_result_adds_nothing_to_a_gradient():
    a = torch.eye(2, dtype=torch.float64, requires_grad=True)
    fm.linalg.eigh(a).eigenvalues.sum().backward()
    close(a.grad, a.detach())


def test_arguments_of_every_kind():
    @fm.kernel
    def mixed(pair, table, items, n, name):
        x, factor = pair
        return x, [x.T * factor * items[1] * table[0], None], np.ones(n) * (name == "ab")

    x, table = sample(2, 2, requires_grad=True), np.array([3.0])
    same, (scaled, nothing), ones = mixed((x, 2.0), table, [1.0, 5.0], 3, "ab")
    table[:] = 0
    assert nothing is None and ones.tolist() == [1, 1, 1] and same.data_ptr() != x.data_ptr()
    (same + scaled).sum().backward()
    assert (x.grad == 31).all()


def test_what_has_no_derivative_is_refused():
    x = sample(3, requires_grad=True)
    with pytest.raises(TypeError, match="writes to `x`"):
        clear(x)
    with pytest.raises(TypeError, match="writes to `x`"):
        torch.vmap(clear)(x.detach()[None])
    assert x.all()
    state = np.ones(1)

    @fm.kernel
    def growing(x):
        state[0] *= 2
        return x * state[0]

    with pytest.raises(TypeError, match="writes to"):
        growing(x)
    assert state == 1
    z = sample(3, dtype=torch.complex128, requires_grad=True)
    with pytest.raises(fm.CompileError, match="complex"):
        fm.kernel(lambda z: z * z)(z).abs().sum().backward()


def test_linalg_has_the_derivatives_of_its_own_results():
    a = (sample(2, 2, 2) + 3 * torch.eye(2)).requires_grad_()
    b = sample(2, requires_grad=True)
    assert torch.autograd.gradcheck(fm.linalg.solve, (a, b), check_forward_ad=True)
    assert torch.autograd.gradcheck(lambda a: fm.linalg.eigh(a).eigenvalues, (a,))
    assert torch.equal(fm.linalg.eigh(a)[1], fm.linalg.eigh(a.detach())[1])
    close(torch.vmap(fm.linalg.det)(a), torch.linalg.det(a))
    # These have no rule, so PyTorch's own functions run.
    assert "Svd" in fm.linalg.svd(sample(3, 2, requires_grad=True)).S.grad_fn.name()
    assert "Inv" in fm.linalg.inv(a * 1j).grad_fn.name()


def test_autocast():
    a = sample(3, 3, dtype=torch.float32, requires_grad=True)
    with torch.autocast("cpu"):
        close(fm.matmul(a, a), a @ a)
        assert fm.einsum("ij,ij", a.double(), a.double()).dtype is torch.float64
        close(fm.linalg.det(a.detach().bfloat16()), torch.linalg.det(a.bfloat16().float()))


def operators_in(graph):
    return [node for node in graph.graph.nodes if "fmatic.run" in str(node.target)]


def test_the_operator_passes_opcheck():
    x, w = sample(2, 3, requires_grad=True), sample(3)
    make_fx = require_module("torch.fx.experimental.proxy_tensor").make_fx
    (node,) = operators_in(make_fx(ours)(x, w))
    torch.library.opcheck(node.target, (node.args[0], [x, w], *node.args[2:]))


def test_export_keeps_a_stack_of_any_length_and_its_gradient():
    module = type("Module", (torch.nn.Module,), {"forward": lambda self, x, w: ours(x, w)})()
    shapes = {0: torch.export.Dim("items")}, None
    program = torch.export.export(module, (sample(4, 3), sample(3)), dynamic_shapes=shapes)
    assert len(operators_in(program)) == 1
    x, w = sample(2, 3, requires_grad=True), sample(3)
    close(*(torch.autograd.grad(f(x, w).sum(), x) for f in (program.module(), theirs)))


slopes = fm.grad(fm.kernel(lambda x: (x**3).sum(), signature="(n)->()"))


def test_another_process_loads_an_exported_graph(tmp_path):
    local = fm.kernel(lambda x: 2 * x)
    args = sample(4, 3), sample(3)
    for name, f in [("good", lambda x, w: ours(slopes(x), w)), ("bad", lambda x, w: local(x))]:
        module = type("Module", (torch.nn.Module,), {"forward": staticmethod(f)})()
        torch.export.save(torch.export.export(module, args), tmp_path / f"{name}.pt2")
    in_new_process(f"""
        import pytest, torch
        import fmatic as fm
        fm.kernel(lambda: None)
        good, bad = (torch.export.load(rf"{tmp_path}/{{x}}.pt2").module() for x in ("good", "bad"))
        x, w = torch.rand(4, 3).double().requires_grad_(), torch.rand(3).double()
        with pytest.raises(RuntimeError, match="needs `slopes` of the module"):
            good(x, w)
        from {__name__} import close, theirs
        close(*(torch.autograd.grad(y.sum(), x) for y in (good(x, w), theirs(3 * x * x, w))))
        with pytest.raises(RuntimeError, match="`<lambda>` had no name"):
            bad(x, w)
    """)


def test_a_kernel_that_no_graph_holds_is_freed():
    kernel = fm.kernel(lambda x: (x * x).sum())
    torch.vmap(torch.func.grad(kernel))(sample(2, 3))
    alive = weakref.ref(kernel)
    del kernel
    gc.collect()
    assert alive() is None


def test_one_graph_serves_every_value_of_a_number():
    counter = require_module("torch._dynamo.testing").CompileCounterWithBackend("aot_eager")
    kernel = fm.kernel(lambda x, rate, step: x * x * rate + step)
    compiled = torch.compile(lambda *args: kernel(*args).sum(), backend=counter, fullgraph=True)
    x = sample(3, dtype=torch.float32, requires_grad=True)
    for step in range(2, 12):
        value = compiled(x, step / 7, step)
        close(
            (value, *torch.autograd.grad(value, x)),
            ((x * x * step / 7 + step).sum(), x * step / 3.5),
        )
    assert counter.frame_count == 2  # the first is for the first values


def test_an_integer_that_sets_a_size_has_its_own_graph():
    kernel = fm.kernel(lambda x, n: np.ones(n) * x[0])
    compiled = torch.compile(lambda x, n: kernel(x, n) + 1, backend="aot_eager", fullgraph=True)
    assert [len(compiled(sample(2), n)) for n in (2, 3, 4)] == [2, 3, 4]


@pytest.mark.filterwarnings("error:Dynamo")
def test_torch_compile_makes_one_graph():
    graphs = []

    def loss(x, w):
        gram = fm.matmul(x, x.T)
        return ours(x, w).sum() + fm.einsum("ij,ij", gram, gram) + fm.linalg.slogdet(gram).logabsdet

    def keep(graph, _):
        graphs.append(graph)
        return require_module("functorch.compile").make_boxed_func(graph)

    backend = require_module("torch._dynamo.backends.common").aot_autograd(fw_compiler=keep)
    x, w = sample(2, 3, requires_grad=True), sample(3, requires_grad=True)
    values = [f(x, w) for f in (torch.compile(loss, backend=backend, fullgraph=True), loss)]
    close(*((value, torch.autograd.grad(value, (x, w))) for value in values))
    assert len(operators_in(graphs[0])) == 4


@pytest.mark.filterwarnings("error:Dynamo")
def test_torch_compile_leaves_out_what_is_no_operator():
    total = fm.compile("i->", "f64[3]")

    @torch.compile(backend="aot_eager")
    def step(x):
        before = total(x) + fm.einsum("i,i", x, x.float()) + fm.einsum("i,i", x, x, dtype="f4")
        clear(x)
        return before + x

    for _ in range(2):
        assert step(x := torch.ones(3, dtype=torch.float64)).tolist() == [9] * 3 and not x.any()
