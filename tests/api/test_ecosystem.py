"""Libraries that call fmatic, and those that it must not import."""

import copy
import math
import pickle
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fmatic as fm
from tests.harness.dispatching import in_new_process
from tests.harness.needs import require_module


def sample(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape)


@pytest.mark.parametrize("axes", [0, 1, (0, -1), ([2, 0], [0, 2])])
def test_tensordot_is_numpys(axes):
    a, b = sample(2, 3, 4), sample(4, 5, 2)
    found = fm.tensordot(a, b, axes)
    assert found.flags.c_contiguous
    assert_allclose(found, np.tensordot(a, b, axes), strict=True)


@pytest.mark.parametrize(
    ("a", "b", "axes"),
    [
        (sample(2, 3), sample(2, 3), 2),
        (sample(3), sample(3), -1),
        (sample(), sample(), 0),
        (sample(0, 2), sample(0, 3), (0, 0)),
        (sample(3).astype("f2"), sample(3).astype("c8"), 1),
        (np.arange(3).astype("m8[s]"), np.arange(3).astype("m8[s]"), 1),
        (np.arange(3).astype("m8[s]"), np.arange(3), 1),
        (np.array(["a", "b"], object), [1, 2], 1),
        (np.ones((1,) * 40), np.ones((1,) * 40), 10),
        (sample(2, 2).view(np.matrix), sample(2, 2), 1),
        (sample(2, 3), sample(3), 2),
        (sample(2, 2), sample(2, 2), ([0, 0], [0, 1])),
        (sample(2, 2), sample(2, 2), ([0], [5])),
        (sample(2, 2), sample(2, 2), 1.0),
    ],
)
def test_tensordot_at_its_edges(a, b, axes):
    try:
        expected = np.tensordot(a, b, axes)
    except (ValueError, IndexError, TypeError) as error:
        with pytest.raises(type(error), match=re.escape(str(error))):
            fm.tensordot(a, b, axes)
    else:
        found = fm.tensordot(a, b, axes)
        assert (type(found), found.shape, found.dtype) == (
            np.ndarray,
            expected.shape,
            expected.dtype,
        )
        assert (found == expected).all() or np.allclose(found, expected)


def test_tensordot_does_not_broadcast():
    with pytest.raises(ValueError, match="shape-mismatch"):
        fm.tensordot(sample(2, 1), sample(3, 2), 1)


@pytest.mark.parametrize("text", ["ab,bc,cd->da", "ab,ab,cd->dac"])
def test_opt_einsum_takes_it_as_a_backend(text):
    contract = require_module("opt_einsum").contract
    operands = [sample(4, 4) + n for n in range(3)]
    expected, out = np.einsum(text, *operands), np.einsum(text, *operands) * 0
    assert_allclose(contract(text, *operands, backend="fmatic"), expected)
    contract(text, *operands, backend="fmatic", out=out)
    assert_allclose(out, expected)


def test_numba_calls_compiled_code():
    numba = require_module("numba")
    product = fm.compile("nij,nj->ni", "f64[n,3,3]", "f64[n,3]").ctypes

    @numba.njit
    def twice(a, x, y):
        product(a.ctypes.data, x.ctypes.data, y.ctypes.data, len(x))
        product(a.ctypes.data, y.ctypes.data, x.ctypes.data, len(x))

    a, x = sample(5, 3, 3), sample(5, 3)
    expected = (a @ a @ x[..., None])[..., 0]
    twice(a, x, np.empty_like(x))
    assert_allclose(x, expected)


def test_scipy_integrates_compiled_code():
    scipy = require_module("scipy")
    bell = fm.compile(fm.kernel(lambda x: np.exp(-x * x)), "f64")
    area, _ = scipy.integrate.quad(scipy.LowLevelCallable(bell.ctypes), -np.inf, np.inf)
    assert area == pytest.approx(math.sqrt(math.pi))


def test_a_status_is_no_user_data_to_scipy_and_numba_can_pass_one():
    scipy, numba = require_module("scipy"), require_module("numba")
    table = fm.constant([1.0, 2.0, 3.0])
    steps = fm.compile(fm.kernel(lambda x: table[int(x)]), "f64").ctypes
    with pytest.raises(ValueError, match="signature"):
        scipy.integrate.quad(scipy.LowLevelCallable(steps), 0, 3)
    call, status = numba.njit(lambda x, status: steps(x, status.ctypes)), np.ones(1, np.int32)
    assert (call(1.5, status), status[0]) == (2, 0)
    call(3.5, status)
    assert status[0] != 0


def test_an_object_that_holds_compiled_code_can_be_copied():
    kernel = fm.kernel(lambda x: 2 * x)
    for function in (fm.einsum, kernel, fm.compile(kernel, "f64")):
        assert copy.copy(function) is copy.deepcopy([function])[0] is function


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickle.dumps])
def test_a_loaded_file_is_not_copied(duplicate, tmp_path):
    require_module("wasmtime")
    path = tmp_path / "empty.wat"
    path.write_text("(module (memory 1 1))")
    with pytest.raises(TypeError, match=r"load .*empty\.wat again"):
        duplicate(fm.load(path))


def test_a_kernel_from_a_notebooks_cell_compiles_for_its_receiver():
    cell = "@fm.kernel\ndef f(x):\n    return x * SCALE\n"
    sender = f"""
    import linecache, pickle, fmatic as fm
    SCALE, cell = 3.0, {cell!r}
    linecache.cache["<cell 1>"] = len(cell), None, cell.splitlines(True), "<cell 1>"
    exec(compile(cell, "<cell 1>", "exec"))
    f(1.0)
    print(pickle.dumps(f).hex())
    """
    data = bytes.fromhex(in_new_process(sender))
    kernel = pickle.loads(data)
    assert not kernel._compiled
    assert kernel(np.ones(2)).tolist() == [3, 3]
    assert pickle.loads(data) is kernel
    assert pickle.loads(pickle.dumps(kernel))(np.ones(2)).tolist() == [3, 3]


def test_no_other_array_library_is_imported():
    script = """
    import sys, numpy as np, fmatic as fm
    for name in fm.__all__:
        getattr(fm, name)
    fm.matmul([[1.0]], np.ones(1).view(np.memmap))
    others = "torch jax dask distributed xarray numba scipy opt_einsum cloudpickle ml_dtypes"
    print([name for name in others.split() if name in sys.modules])
    """
    assert in_new_process(script) == "[]"
