"""Models as PyTorch's and JAX's tools write them."""

import ctypes
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fmatic as fm
from benchmarks.models import build_with_mlir, exported, models
from tests.harness.needs import require_module, require_tool

torch, _ = require_module("torch"), require_module("torch_mlir")
MODELS = models()


def example(shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5, strict=True)


def predicted(model, x):
    return model.eval()(torch.tensor(x)).detach().numpy()


@pytest.mark.parametrize("name", ["perceptron", "convolution", "attention"])
def test_a_model_agrees_with_mlirs_build_and_with_pytorch(name, load, tmp_path):
    model, shape = MODELS[name]
    text = exported(model, x := example(shape))
    function = load(text, real=False)["main"]
    expected = np.empty_like(found := function(x))
    built = build_with_mlir(require_tool("clang"), text, tmp_path / "model.so")
    built.main(*(ctypes.c_void_p(array.ctypes.data) for array in (x, expected)))
    assert_close(found, expected)
    assert_close(found, predicted(model, x))
    assert not function.code.imports


def test_the_batch_may_vary(load):
    model, shape = MODELS["depthwise"]
    batch = [{0: torch.export.Dim("batch")}]
    text = exported(model, example((3, *shape[1:])), dynamic_shapes=batch)
    function = load(text, real=False)["main"]
    for count in (1, 5):
        x = example((count, *shape[1:]))
        assert_close(function(x), predicted(model, x))


def lowered_as_advised(load, text, tmp_path):
    """The file after each command that its error names."""
    with pytest.raises(fm.CompileError) as caught:
        load(text, real=False)["main"]
    commands = re.findall("`(.*?)`", caught.value.advice)
    assert commands
    (tmp_path / "given.mlir").write_text(text)
    for command in commands:
        tool, *options = command.split()
        require_module("iree" if tool.startswith("iree") else "torch_mlir")
        words = [Path(sys.executable).with_name(tool), *options, tmp_path / "given.mlir"]
        yield load(subprocess.check_output(words, text=True), real=False)["main"]


@pytest.mark.parametrize("form", ["raw", "torch"])
def test_the_advice_for_pytorchs_dialects_works(form, load, tmp_path):
    model, shape = MODELS["perceptron-1"]
    text = exported(model, x := example(shape), form)
    for function in lowered_as_advised(load, text, tmp_path):
        assert_close(function(x), predicted(model, x))


def test_the_advice_for_stablehlo_works(load, tmp_path):
    jax = require_module("jax")
    weights, inputs = example((6, 6)), example((5, 2, 6))

    @jax.jit
    def recurrent(inputs):
        def step(state, x):
            return (jax.numpy.tanh(state @ weights + x),) * 2

        return jax.nn.softmax(jax.lax.scan(step, inputs[0], inputs)[1])

    text = recurrent.lower(inputs).as_text()
    for function in lowered_as_advised(load, text, tmp_path):
        assert_close(function(inputs), np.asarray(recurrent(inputs)))


def test_a_running_sum(load):
    class Running(torch.nn.Module):
        def forward(self, x):
            return x.cumsum(1)

    x = example((3, 5))
    assert_close(load(exported(Running(), x), real=False)["main"](x), x.cumsum(1))
