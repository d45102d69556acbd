"""Finding a function's text, and reading its names as Python does."""

import subprocess
import sys

import pytest

import fmatic as fm
from tests.harness.kernels import check, sample
from tests.harness.random_kernels import from_text


class _Amplifier:
    __offset = 0.5

    def __init__(self, gain):
        self.__gain = gain

    def __clipped(self, __level):
        return min(__level, 1.0)

    def apply(self, x):
        def __scaled(v):
            return v * self.__gain

        __first = self.__clipped(x[0])
        return __scaled(x) + __first + (lambda: self.__offset)()


class Louder(_Amplifier):
    def __init__(self):
        super().__init__(2.0)
        self.__gain = 7.0

    @fm.kernel
    def twice(self, x):
        return self.apply(x) * self.__gain


def test_private_names_belong_to_their_class():
    check(Louder.twice, Louder(), sample(5))


def test_annotations_that_are_not_evaluated():
    text = "from __future__ import annotations\ndef f(x):\n    def g(v: float) -> float:\n"
    check(from_text(f"{text}        return v * 2\n    return g(x)\n"), 1.5)


PROGRAM = """\
import fmatic as fm
def helper(x):
    return x + 1

@fm.kernel
def f(x):
    return 2 * helper(x)

print("answer", f(20), fm.kernel(lambda x: x * x)(3))
"""


@pytest.mark.parametrize("way", [["-c", PROGRAM], ["-i"]], ids=["command", "prompt"])
def test_at_the_prompt_and_on_the_command_line(way):
    done = subprocess.run([sys.executable, *way], input=PROGRAM, capture_output=True, text=True)
    if sys.version_info >= (3, 13):
        assert "answer 42 9" in done.stdout, done.stderr
    else:
        assert "`f` has no source to compile" in done.stderr
