import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose

import fmatic as fm
from tests.harness.dispatching import in_new_process
from tests.harness.needs import require_module

dask = require_module("dask")
da = require_module("dask.array")
xarray = require_module("xarray")


def sample(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape)


def lazily(function, *args, **kwargs):
    """Computes the answer, which must not have been computed before, and checks its outline."""
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("the call computed")):
        answer = function(*args, **kwargs)
    arrays = answer if isinstance(answer, tuple) else (answer,)
    results = dask.compute(*arrays, scheduler="threads")
    for array, result in zip(arrays, results, strict=True):
        assert dask.is_dask_collection(array)
        assert (array.shape, array.dtype) == (result.shape, result.dtype)
    return results if arrays is answer else results[0]


@fm.kernel(signature="(n,3),(3)->(),(m)")
def summary(a, x, scale=1.0):
    y = a @ x * scale
    return y.sum(), y[1:]


@pytest.mark.parametrize(
    ("text", "shapes", "chunks"),
    [
        ("...ij,...jk->...ik", [(6, 1, 2, 4), (4, 4, 2)], [2, (3, 4, 2)]),
        ("iij,j", [(4, 4, 2), (1,)], [(2, 1, 2), 1]),
        ("ij,ij->", [(4, 1), (4, 4)], [2, 2]),
        ("ij->ji", [(4, 6)], [2]),
        ("ii->i", [(3, 3)], [(2, 1)]),
        ("ii,ii", [(3, 3), (3, 3)], [((2, 1), (1, 2))] * 2),
    ],
)
def test_einsum_splits_any_axis(text, shapes, chunks):
    arrays = [sample(*shape) for shape in shapes]
    assert_allclose(
        lazily(fm.einsum, text, *map(da.from_array, arrays, chunks)), np.einsum(text, *arrays)
    )


def test_matmul_takes_plain_arrays_and_constants_beside():
    a, b = sample(6, 4), sample(4, 3)
    for other in (b, b.tolist(), fm.constant(b)):
        assert_allclose(lazily(fm.matmul, da.from_array(a, 2), other), a @ b)
    stack = fm.constant(sample(5, 4, 3))
    assert_allclose(lazily(fm.matmul, da.from_array(a[None], 2), stack), a @ np.asarray(stack))
    lazy = da.from_array(a, (3, 4))
    assert_allclose(fm.matmul(lazy[lazy[:, 0] > 0], b).compute(), a[a[:, 0] > 0] @ b)


def test_partial_sums_of_narrow_floats_are_not_rounded():
    x = da.from_array(np.array([256, 1, 1, 0], ml_dtypes.bfloat16), 2)
    assert lazily(fm.einsum, "i->", x) == 258


def test_a_kernel_keeps_each_item_whole():
    a, x = sample(6, 4, 3), sample(2, 1, 3)
    totals, tails = lazily(summary, da.from_array(a, 2), x=x, scale=da.ones(()) * 2)
    y = 2 * (a @ x[..., None])[..., 0]
    assert_allclose(totals, y.sum(-1))
    assert_allclose(tails, y[..., 1:])
    assert_allclose(lazily(summary, da.from_array(a, 2), fm.constant(x), 2.0)[0], totals)


def test_bad_calls_fail_at_once():
    a = da.ones((4, 4), chunks=2)
    with pytest.raises(ValueError, match="matching sizes"):
        fm.matmul(a, np.ones((3, 3)))
    with pytest.raises(ValueError, match="3"):
        summary(a, np.ones(3))
    with pytest.raises(TypeError, match="store"):
        fm.matmul(a, a, out=np.ones((4, 4)))
    with pytest.raises(TypeError, match="signature"):
        fm.kernel(lambda x: x + 1)(a)


@pytest.mark.parametrize("mode", ["forbidden", "allowed", "parallelized"])
def test_xarray_applies_a_kernel(mode):
    length = fm.kernel(lambda v: np.sqrt(v @ v), signature="(n)->()")
    data = xarray.DataArray(sample(3, 8), dims=("space", "time"))
    given = data if mode == "forbidden" else data.chunk(time=4)

    def applied():
        return xarray.apply_ufunc(length, given, input_core_dims=[["space"]], dask=mode)

    result = applied() if given is data else lazily(applied)
    assert result.dims == ("time",)
    assert_allclose(result, np.linalg.norm(data.values, axis=0))


CLUSTER = """
import os, pathlib, signal
import dask.array as da, distributed, numpy as np
import fmatic as fm

def shifted(x):
    return x + SHIFT

SHIFT = 2.0
mark = pathlib.Path(__file__).with_name("killed")

@fm.kernel(signature="(n,n)->(n,n)")
def gram(a):
    return shifted(a @ a.T)

def die_once(block, block_id):
    if block_id[0] == 3 and not mark.exists():
        mark.write_text(str(os.getpid()))
        os.kill(os.getpid(), signal.SIGKILL)
    return block

if __name__ == "__main__":
    os.unlink(__file__)  # as in a notebook, no worker can read the source
    del __file__
    a = np.random.default_rng(0).standard_normal((800, 3, 3))
    lazy = gram(da.from_array(a, (100, 3, 3))).map_blocks(die_once, dtype=float, meta=a[:0])
    lazy = fm.einsum("nij,nij->", fm.matmul(lazy, a), lazy)
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    options["worker_dashboard_address"] = "127.0.0.1:0"
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        with distributed.Client(cluster):
            found = lazy.compute()
    g = a @ a.mT + 2
    print(np.isclose(found, np.sum((g @ a) * g)), int(mark.read_text()) != os.getpid())
"""


def test_a_cluster_of_processes_survives_a_killed_worker(tmp_path):
    require_module("distributed")
    script = tmp_path / "script.py"
    script.write_text(CLUSTER)
    run = f"__file__ = {str(script)!r}; exec(compile(open(__file__).read(), __file__, 'exec'))"
    printed = in_new_process(
        run, FMATIC_CACHE_DIR=str(tmp_path / "cache"), DASK_TEMPORARY_DIRECTORY=str(tmp_path)
    )
    assert printed == "True True"
