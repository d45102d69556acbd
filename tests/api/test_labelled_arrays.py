"""An array with labels, a mask or units is never taken for its elements."""

import numpy as np
import pytest

import fmatic as fm
from tests.harness.needs import require_module

DATA = np.array([[1.0, np.nan], [3.0, 4.0]])
total = fm.kernel(lambda x: x.sum())
row_totals = fm.kernel(lambda x: x.sum(), signature="(n)->()")


class Metres(np.ndarray):
    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        return "metres"


class Tagged(np.ndarray):
    def __array_finalize__(self, source):
        self.tag = getattr(source, "tag", None)


class FromOne:
    def __array__(self, dtype=None, copy=None):
        return DATA

    def __getitem__(self, index):
        return DATA[index - 1]


LABELLED = {
    "Series": lambda: require_module("pandas").Series(DATA[0]),
    "DataFrame": lambda: require_module("pandas").DataFrame(DATA),
    "DataArray": lambda: require_module("xarray").DataArray(DATA),
    "MaskedArray": lambda: np.ma.masked_invalid(DATA),
    "matrix": lambda: DATA.view(np.matrix),
    "Metres": lambda: DATA.view(Metres),
    "Tagged": lambda: DATA.view(Tagged),
    "FromOne": FromOne,
}
USES = {
    "kernel": total,
    "kernel with a signature": row_totals,
    "in a tuple": lambda x: fm.kernel(lambda pair: pair[1].sum())((1, x)),
    "in a list": lambda x: row_totals([x, x]),
    "global": lambda x: fm.kernel(lambda y: y + x.sum() + x[1][0])(1.0),
    "Compiled": lambda x: fm.compile("ij->", DATA)(x),
    "constant": fm.constant,
    "fma": lambda x: fm.fma(x, 2.0, 1.0),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("name", LABELLED)
def test_it_is_refused(name, use):
    for _ in range(3):
        USES[use](DATA)
    if (name, use) == ("Metres", "kernel with a signature"):  # whose `__array_ufunc__` takes it
        assert row_totals(LABELLED[name]()) == "metres"
        return
    errors = TypeError, fm.CompileError, NotImplementedError  # the last is xarray's own
    is_ours = use != "global" and (name, use) != ("DataArray", "kernel with a signature")
    with pytest.raises(errors, match=name if is_ours else None):
        USES[use](LABELLED[name]())


def test_the_refusal_says_what_to_pass():
    with pytest.raises(TypeError, match=r"`x` is a Series.*`\.to_numpy\(\)`"):
        total(LABELLED["Series"]())


@pytest.mark.parametrize("name", ["DataFrame", "MaskedArray", "matrix", "Metres", "Tagged"])
def test_a_drop_in_leaves_it_to_numpy(name):
    array = LABELLED[name]()
    for other in (np.eye(2), fm.constant(np.eye(2), sparse=True)):
        for _ in range(3):
            assert type(fm.matmul(array, other)) is type(np.matmul(array, np.eye(2)))


def test_what_only_holds_elements_is_taken(tmp_path):
    class Named(np.ndarray):
        def describe(self):
            return "mine"

    class Holder:
        def __array__(self, dtype=None, copy=None):
            return np.ones(3)

    mapped = np.memmap(tmp_path / "data", "f8", "w+", shape=3)
    mapped[:] = 1
    for array in (mapped, np.ones(3).view(Named), Holder(), memoryview(np.ones(3))):
        assert total(array) == 3
