"""The launch, against a simulated driver."""

import inspect
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import fmatic as fm
from fmatic.api.call import gpu
from fmatic.ir.signature import Element
from fmatic.runtime.gpu import compiling
from fmatic.runtime.gpu.libraries import Torch
from tests.harness import cuda
from tests.harness.dispatching import in_new_process
from tests.harness.kernels import sample
from tests.harness.needs import require_module

STACK = sample(40, 3, 3)


@pytest.fixture
def driver():
    return cuda.Driver()


@pytest.fixture
def libraries(monkeypatch, driver):
    with cuda.simulated(monkeypatch, driver) as modules:
        yield modules


@pytest.fixture(params=["cupy", "torch"])
def xp(request, libraries):
    return libraries[request.param]


def test_a_launch_goes_to_the_arrays_device_and_its_current_stream(xp, driver):
    for device, stream in [(0, 0), (1, 0x5000), (1, 0x6000)]:
        xp.streams[device] = stream
        result = fm.matmul(xp.put(STACK, device), xp.put(STACK, device))
        assert result.ordinal == device and np.allclose(result.host, STACK @ STACK)
    assert driver.launches == [(0, 1, "einsum"), (1, 0x5000, "einsum"), (1, 0x6000, "einsum")]
    assert not driver.contexts and not driver.waits and not xp.handed_over


def test_a_repeat_decides_nothing_and_a_new_length_compiles_nothing(xp, driver, monkeypatch):
    fm.matmul(xp.put(STACK), xp.put(STACK))
    monkeypatch.setattr(gpu, "DeviceProgram", None)
    assert np.allclose(fm.matmul(xp.put(STACK[:9]), xp.put(STACK[:9])).host, (STACK @ STACK)[:9])
    monkeypatch.setattr(gpu, "Gpu", None)
    assert np.allclose(fm.matmul(xp.put(-STACK), xp.put(STACK)).host, -STACK @ STACK)
    assert len(driver.modules) == 1 and len(driver.launches) == 3


def test_a_batch_past_four_gibibytes_is_indexed_in_64_bits(xp):
    """Only the last tile of the stack exists."""
    compiled = fm.compile("nij,njk->nik", "f64[n,3,3]", "f64[n,3,3]", target="sm_90")
    items = int(re.search(r"takes (\d+) items", str(compiled.explain()))[1])
    block, out = 2**31 - 2, np.zeros_like(STACK)
    text = compiled.asm.replace("%ctaid.x", str(block)).replace("%nctaid.x", str(block + 1))
    starts = [(x.ctypes.data - block * items * 72) % 2**64 for x in (STACK, STACK, out)]
    cuda.Evaluator(text).launch("einsum", 1, [*starts, block * items + len(STACK)], [STACK, out])
    assert np.allclose(out, STACK @ STACK)


def test_scalars_of_every_width_reach_a_compiled_kernel(xp):
    @fm.kernel
    def fill(out, a, b, c, count):
        for i in range(count):
            out[i] = a * b + c

    compiled = fm.compile(fill, "c128[n]", "i8", "f32", "c64", "i32", target="sm_80")
    out = xp.put(np.zeros(300, complex))
    compiled(out, -3, 0.5, 1 - 2j, 299)
    assert (out.host == [-0.5 - 2j] * 299 + [0]).all()
    with pytest.raises(TypeError, match="must have dtype complex128"):
        compiled(xp.put(np.zeros(3)), -3, 0.5, 1 - 2j, 3)
    with pytest.raises(RuntimeError, match="call it with CuPy or PyTorch arrays"):
        compiled(np.zeros(3, complex), -3, 0.5, 1 - 2j, 3)


def test_code_for_a_later_gpu_is_refused(xp):
    compiled = fm.compile("nij->n", "f64[n,3,3]", target="sm_90")
    with pytest.raises(RuntimeError, match="GPU 1 cannot run code for sm_90"):
        compiled(xp.put(STACK, 1))


def test_mixed_devices_and_libraries(libraries, driver):
    cupy, torch = libraries["cupy"], libraries["torch"]
    for other, words in [
        (cupy.put(STACK, 1), "cupy on GPU 1"),
        (torch.put(STACK), "torch on GPU 0"),
        (STACK, "host"),
    ]:
        with pytest.raises(ValueError, match=words):
            fm.matmul(cupy.put(STACK), other)
    with pytest.raises(ValueError, match="host"):
        fm.matmul(STACK, STACK, out=torch.put(STACK))
    assert not driver.launches


def test_autograd_learns_of_a_write(libraries):
    torch = libraries["torch"]
    a, out = torch.put(STACK), torch.put(STACK)
    fm.matmul(a, a, out=out)
    assert (a._version, out._version) == (0, 1)


def test_a_gpu_without_a_target_is_left_to_its_library(libraries, driver):
    cupy, torch = libraries["cupy"], libraries["torch"]
    driver.capabilities, torch.hip = ((7, 5),), "6.0"
    for xp, words in (cupy, "is an sm_75"), (torch, "not NVIDIA's"):
        assert np.allclose(fm.matmul(xp.put(STACK), xp.put(STACK)).host, STACK @ STACK)
        with pytest.raises(RuntimeError, match=words):
            fm.kernel(lambda x: 2 * x)(xp.put(STACK))


def test_a_call_waits_only_if_a_check_can_fail_for_its_sizes(xp, driver):
    @fm.kernel
    def copy(x, y):
        for i in range(len(x)):
            y[i] = x[i]

    copy(xp.put(sample(100)), xp.put(sample(200)))
    assert len(driver.launches) == 1 and not driver.waits
    with pytest.raises(IndexError):
        copy(xp.put(sample(200)), xp.put(sample(100)))
    assert len(driver.launches) == 2 and driver.waits


@pytest.mark.parametrize(
    ("text", "shapes", "is_compiled"),
    [
        ("matmul", [(500, 3), (3, 3)], True),
        ("matmul", [(3, 3), (3, 500)], True),
        ("ijn,jkn->ikn", [(3, 3, 500), (3, 3, 500)], True),
        ("ni,nj->ij", [(500, 3), (500, 3)], True),
        ("matmul", [(500, 60), (60, 60)], False),
        ("matmul", [(100, 100), (100, 100)], False),
        ("matmul", [(2, 48, 48), (2, 48, 48)], False),
    ],
)
def test_a_long_axis_is_a_batch_wherever_it_stands(xp, text, shapes, is_compiled):
    arrays = [sample(*shape, dtype="f4") for shape in shapes]
    name, *head = [text] if text == "matmul" else ["einsum", text]
    result = getattr(fm, name)(*head, *map(xp.put, arrays))
    assert np.allclose(result.host, getattr(np, name)(*head, *arrays), atol=1e-4)
    assert xp.handed_over == [name] * (not is_compiled)


def test_cupy_is_asked_to_order_a_large_contraction(libraries):
    cupy = libraries["cupy"]
    a = cupy.put(np.ones((70, 70)))
    assert (fm.einsum("ij,kl,jk->il", a, a, a).host == 4900).all() and cupy.optimize is True


def test_reversed_and_misaligned_arrays(libraries):
    cupy = libraries["cupy"]
    a = cupy.put(STACK)
    fm.matmul(a, a, out=a[::-1])
    assert np.allclose(a.host[::-1], STACK @ STACK)
    odd = a.like(cupy.put(np.zeros(STACK.nbytes + 1, "u1")).host[1:].view("f8").reshape(a.shape))
    with pytest.raises(ValueError, match="must be aligned"):
        fm.matmul(a, odd)


def test_other_dtypes_go_to_the_library(xp, driver):
    a = sample(5, 3, 3, dtype="i4")
    assert (fm.matmul(xp.put(a), xp.put(a)).host == a @ a).all()
    with pytest.raises(TypeError, match="does not fit"):
        fm.matmul(xp.put(STACK), xp.put(STACK), out=xp.put(STACK.astype("i4")))
    assert xp.handed_over == ["matmul", "matmul"] and not driver.launches


def test_a_driver_that_sees_no_gpu(xp, driver):
    a, driver.capabilities = xp.put(STACK), ()
    with pytest.raises(RuntimeError, match="the driver sees no GPU"):
        fm.matmul(a, a)


def test_missing_bindings(xp, monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings.driver", None)
    with pytest.raises(ModuleNotFoundError, match=r"pip install 'fmatic\[cuda\]'"):
        fm.matmul(xp.put(STACK), xp.put(STACK))


def test_a_missing_driver(xp, driver):
    def fail(flags):
        raise RuntimeError("libcuda.so.1 was not found")

    driver.cuInit = fail
    with pytest.raises(RuntimeError, match="the NVIDIA driver could not be loaded"):
        fm.matmul(xp.put(STACK), xp.put(STACK))


def test_the_simulated_driver_has_the_real_signatures():
    require_module("cuda")
    real = require_module("cuda.bindings.driver")
    for name in filter(re.compile("cu[A-Z]").match, vars(cuda.Driver)):
        declared = re.match(r"\w+\((.*)\)", getattr(real, name).__doc__)[1]
        count = len(inspect.signature(getattr(cuda.Driver(), name)).parameters)
        assert count == declared.count(",") + bool(declared), name
    for name, number in {**vars(cuda.Driver.CUdevice_attribute), **cuda.Result.__members__}.items():
        assert (
            getattr(real.CUdevice_attribute if "ATTRIBUTE" in name else real.CUresult, name)
            == number
        )


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_real_tensors_are_read_as_the_simulated_ones_are():
    torch = require_module("torch")
    assert (
        "_cuda_getCurrentRawStream"
        in Path(torch.__file__).with_name("_C").joinpath("__init__.pyi").read_text()
    )
    library, stack = Torch("torch"), torch.zeros(5, 3, 4, dtype=torch.bfloat16)
    view = stack[1:].mT
    assert library.placement(view) == (Element.bf16, (4, 4, 3), (24, 2, 8))
    assert library.address(view) == library.address(stack) + 24
    library.note_write(view)
    assert stack._version == 1
    with torch.no_grad():
        assert not library.obstacle(torch.nn.Parameter(stack))
    assert library.form(stack.clone()) == library.form(stack) != library.form(view)
    assert "sparse" in str(library.obstacle(stack.to_sparse())) and not library.obstacle(stack)
    recognises = library.recogniser([stack, stack], 0)
    assert recognises([stack, stack]) and recognises([stack.clone(), stack + 1])
    others = [view, stack.float(), stack[1:], torch._neg_view(stack), torch.nn.Parameter(stack), 1]
    assert not any(recognises([stack, other]) for other in others) and not recognises([stack])

    def look(x):
        seen.append(library.obstacle(x) and not recognises([x, x]))
        return x

    seen = []
    make_fx = require_module("torch.fx.experimental.proxy_tensor").make_fx
    make_fx(look)(stack)
    torch.func.vmap(look)(stack[None])
    torch.jit.trace(look, stack, check_trace=False)
    with torch.autograd.forward_ad.dual_level():
        look(torch.autograd.forward_ad.make_dual(stack, stack))
    assert len(seen) == 4 and all(seen)


def test_a_cpu_user_imports_none_of_it():
    script = """
import sys, numpy as np, fmatic as fm
fm.matmul(np.ones((5, 3, 3)), np.ones((5, 3, 3)))
print([name for name in sys.modules if any(x in name for x in ("gpu", "ptx", "cuda", "torch"))])
"""
    assert in_new_process(script).strip() == "[]"


def test_a_drop_in_explains_a_call_on_a_gpu(xp, driver):
    assert "bound by" in str(fm.matmul.explain(xp.put(STACK), xp.put(STACK)))
    large = xp.put(np.ones((100, 100)))
    assert f"hands this call to {xp.__name__}" in str(fm.matmul.explain(large, large))
    assert not driver.launches


def test_code_comes_from_the_cache_with_its_sizes_guards_and_errors(xp, monkeypatch, tmp_path):
    def gather(x, index):
        return x.sum(axis=1)[index]

    monkeypatch.setenv("FMATIC_CACHE_DIR", str(tmp_path))
    x, index = sample(100, 300), np.arange(200) % 100
    fm.kernel(gather)(xp.put(x), xp.put(index))
    monkeypatch.setattr(compiling, "compile_exported", None)
    assert np.allclose(fm.kernel(gather)(xp.put(x), xp.put(index)).host, gather(x, index))
    with pytest.raises(IndexError) as caught:
        fm.kernel(gather)(xp.put(x), xp.put(index + 1))
    assert "x.sum(axis=1)[index]" in caught.value.__notes__[0]
