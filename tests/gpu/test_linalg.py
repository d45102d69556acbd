import numpy as np
import pytest
from numpy.testing import assert_allclose

import fmatic as fm
from fmatic.api.foreign.library import leaves
from tests.harness import cuda
from tests.harness.kernels import sample

SIZES = (2, 3, 6, 12) if cuda.ON_REAL_GPU else (3,)
COUNT = 1000 if cuda.ON_REAL_GPU else 3


@pytest.fixture(autouse=True)
def forgotten():
    """What is kept for one simulated driver must not meet the next."""
    for name in fm.linalg.__all__[1:]:
        getattr(fm.linalg, name).forget()


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize(
    "name", ["inv", "slogdet", "cholesky", "qr", "eigh", "svd", "svdvals", "pinv", "expm"]
)
def test_a_gpu_gives_what_the_cpu_gives(gpu, name, n):
    a = sample(COUNT, n, n)
    a = a @ a.mT / n + np.eye(n)
    function = getattr(fm.linalg, name)
    answer, expected = function(gpu.put(a)), function(a)
    assert not isinstance(expected, tuple) or type(answer) is type(expected)
    for got, wanted in zip(leaves(answer), leaves(expected), strict=True):
        assert_allclose(abs(gpu.get(got)), abs(wanted), rtol=1e-9, atol=1e-9)


def test_a_singular_item_raises(gpu):
    with pytest.raises(np.linalg.LinAlgError, match="Singular"):
        fm.linalg.inv(gpu.put(np.zeros((COUNT, 3, 3))))
