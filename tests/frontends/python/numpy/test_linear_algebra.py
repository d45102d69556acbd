import numpy as np
import pytest

import fmatic as fm
from tests.harness.kernels import check, sample


def everything(a, b):
    spd = a @ a.conj().mT + np.eye(a.shape[-1], dtype=a.dtype)
    linalg = np.linalg
    return linalg.solve(a, b), linalg.inv(a), linalg.det(a), linalg.cholesky(spd)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (sample(5, 5), sample(5, 2)),
        (sample(2, 2, dtype="c8"), sample(2, dtype="f4")),
        (np.array([[0, 1, 2], [1, 0, 3], [4, -3, 8]]), sample(3)),
    ],
    ids=["real", "complex", "integer with a zero pivot"],
)
def test_matches_numpy(a, b):
    check(everything, a, b, ulps=200)


def test_stacks():
    check(lambda a, b: np.linalg.solve(a, b), sample(5, 1, 2, 2), sample(3, 2, 1), ulps=200)
    check(lambda a: np.linalg.det(a), sample(9, 3, 3, dtype="f4"), ulps=2, signature="(n,n)->()")


def test_a_tiny_first_pivot_is_not_used():
    solve = fm.kernel(lambda a, b: np.linalg.solve(a, b))
    assert solve(np.array([[1e-20, 1], [1, 1]]), np.array([1.0, 2.0])).tolist() == [1, 1]


def test_dependent_rows_vanish():
    det = fm.kernel(lambda a: np.linalg.det(a), signature="(n,n)->()")
    repeated = sample(500, 4, 4)
    repeated[:, 3] = repeated[:, 1]
    assert not det(repeated).any()
    assert det(np.array([[1.0, 3.0], [3.0, 9.0]])) == 0
    assert det(np.eye(2) * 1e-310) == 0


def test_numpys_errors():
    singular = np.array([[1.0, 2.0], [2.0, 4.0]])
    assert check(lambda a: np.linalg.det(a), singular) == 0
    check(lambda a: np.linalg.inv(a), singular, raises=np.linalg.LinAlgError)
    check(lambda a: np.linalg.cholesky(a), singular, raises=np.linalg.LinAlgError)
    with pytest.raises(np.linalg.LinAlgError, match=r"test_linear_algebra.py:\d+.*square"):
        fm.kernel(lambda a: np.linalg.inv(a))(sample(2, 3))
