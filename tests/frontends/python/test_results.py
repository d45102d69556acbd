"""Results whose shape the kernel computes."""

import subprocess
import warnings

import numpy as np
import pytest

import fmatic as fm
from fmatic.ir.parser import parse_program
from tests.harness.heap import assert_no_leak
from tests.harness.kernels import assert_same, check, sample
from tests.harness.needs import require_module, require_tool


def positive(x):
    return x[x > 0]


def filled(x):
    out = np.empty((int((x > 0).sum()), 2), np.float32)
    count = 0
    for i, value in enumerate(x):
        if value > 0:
            out[count] = i, value
            count += 1
    return out


def in_a_branch(x):
    if x.sum() > 0:
        return x[x > 1] * 2
    return np.zeros(int((x < 0).sum()) * 3)


def with_a_view(x):
    kept = x[x > 0]
    return kept, kept[1:], len(kept)


KERNELS = [
    positive,
    filled,
    with_a_view,
    lambda x: np.nonzero(x > 0),
    lambda x: np.nonzero(x > 0)[0] + 1,
    lambda x: np.unique(np.floor(x)) * 2,
    lambda x: np.bincount((x * x).astype(np.int64)),
    lambda x: np.repeat(x, (x * x).astype(np.int64)),
    lambda x: np.arange(int(np.abs(x).sum())),
    lambda x: np.outer(x[x > 0], x[x < 0]).T,
    lambda x: (x[x > 0] * 1j, x[x < 0] > -1),
    lambda x: x[x > 9],
]


@pytest.mark.parametrize("function", KERNELS)
def test_a_shape_from_values(function):
    kernel = fm.kernel(function)
    for seed in range(4):  # the later ones go through the call entry
        check(kernel, sample(200, seed=seed))


@pytest.mark.parametrize("function", KERNELS[:4])
def test_ahead_of_time(function):
    compiled = fm.compile(fm.kernel(function), "f64[n]")
    for length in (0, 7, 300, 300):
        assert_same(compiled(x := sample(length)), function(x))
    assert any(result.computed for result in parse_program(compiled.ir).signature.results)


def test_results_outlive_later_calls_and_share_as_in_numpy():
    kernel = fm.kernel(with_a_view)
    answers = [kernel(np.full(9, n)) for n in range(1, 6)]
    for n, (kept, rest, _) in enumerate(answers, 1):
        rest[0] = -1
        assert kept.tolist() == [n, -1, *[n] * 7]


def test_an_integer_that_only_bounds_the_size_is_not_compiled_in():
    kernel = fm.kernel(lambda x, k: np.ones(k + int((x > 0).sum())))
    for k in range(3):
        check(kernel, sample(9), k)
    assert not kernel.sizing


def test_memory_is_freed_on_every_path():
    @fm.kernel
    def failing(x, at, narrow):
        kept = x[x > 0]
        kept[at] = narrow + narrow
        return kept

    x = sample(9000)
    assert_no_leak(lambda: failing(x, 0, np.int8(1)))
    assert_no_leak(lambda: failing(x, 9000, np.int8(1)), IndexError)
    with warnings.catch_warnings(action="error"):
        assert_no_leak(lambda: failing(x, 0, np.int8(100)), RuntimeWarning)


def test_a_result_too_large_for_memory():
    kernel = fm.kernel(lambda x: np.empty((x[0], x[0])))
    for extent in (1 << 25, 1 << 32, 1 << 62):
        with pytest.raises(MemoryError):
            kernel(np.array([extent]))


def test_what_has_to_know_the_shape_says_so():
    with pytest.raises(fm.CompileError, match="an item's result"):
        fm.kernel(positive, signature="(n)->(m)")(sample(4, 5))
    with pytest.raises(TypeError, match="takes no `out`"):
        fm.compile(fm.kernel(positive), "f64[5]")(sample(5), out=np.empty(0))
    with pytest.raises(fm.CompileError, match="GPU"):
        fm.compile(fm.kernel(positive), "f64[n]", target="sm_80")
    jax = require_module("jax")
    with pytest.raises(TypeError, match="depends on values"):
        jax.jit(fm.kernel(positive))(np.ones(3, np.float32))


def test_from_c(tmp_path):
    compiled = fm.compile(fm.kernel(positive), "f64[n]")
    for suffix in "hs":
        compiled.save(tmp_path / f"positive.{suffix}")
    (tmp_path / "main.c").write_text("""
        #include <stdlib.h>
        #include "positive.h"
        int main(void) {
            struct positive_out_array out;
            int32_t status;
            positive((double[]){-1, 20, -3, 4}, &out, 4, &status);
            int answer = status ? 0 : out.data[0] + out.data[out.shape[0] - 1];
            free(out.data);
            return answer;
        }""")
    build = [require_tool("cc"), "-Wall", "-Werror", "main.c", "positive.s"]
    subprocess.run(build, cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "a.out"], check=False).returncode == 24
