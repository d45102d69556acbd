"""A fault in the compiler reaches the user with a place in their source."""

import numpy as np
import pytest

import fmatic as fm
from fmatic.pipeline import driver
from fmatic.pipeline.options import Options
from fmatic.runtime.platform.host import host_target


def _fail(*args, **kwargs):
    raise KeyError("lost")


@pytest.mark.parametrize("stage", ["the pass", "code generation"])
def test_a_fault_has_the_users_line(monkeypatch, stage):
    kernel = fm.kernel(lambda x: x * 3)
    line = kernel.py_func.__code__.co_firstlineno
    options = Options(verify=False)
    if stage == "the pass":
        monkeypatch.setattr(driver, "load", lambda home: _fail)
    else:
        monkeypatch.setattr(driver, "generate", _fail)
    with pytest.raises(fm.CompileError, match=f"{stage}.*KeyError: 'lost'") as caught:
        driver.compile_module(kernel.program([np.ones(4)]).module, host_target(), options)
    assert (caught.value.location.file, caught.value.location.line) == (__file__, line)
