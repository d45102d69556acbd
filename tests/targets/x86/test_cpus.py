"""Intel's tables against llvm-mca's models, for the instructions that decide most plans."""

import pytest

from fmatic.machine.cpu import Kind
from fmatic.targets import lookup
from scripts.check_x86_timings import INSTRUCTIONS, body, by_llvm
from tests.harness.needs import require_tool

KINDS = (Kind.FMA, Kind.PERMUTE, Kind.LOAD, Kind.INTEGER_MULTIPLY, Kind.INTEGER_STORE)
TYPICAL = dict(reversed(INSTRUCTIONS))


@pytest.mark.parametrize(
    "name", ["skylake", "skylake-avx512", "cooperlake", "tigerlake", "alderlake"]
)
def test_throughput_and_latency_agree(name):
    require_tool("llvm-mca")
    target = lookup(name)
    size = target.vector_sizes[-1]
    for kind in KINDS:
        timing, template = target.cpu.timing(kind, size), TYPICAL[kind]
        figures = {False: timing.cycles / len(timing.ports)}
        if "[" not in template:
            figures[True] = timing.latency
        for chained, ours in figures.items():
            assert ours == pytest.approx(by_llvm(name, body(template, size, chained)), rel=0.1), (
                kind
            )
