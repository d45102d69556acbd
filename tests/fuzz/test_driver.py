"""A case of each kind passes, and the driver notices each way in which one can fail."""

import ctypes
import itertools

import pytest

from fmatic.ir import ops
from fmatic.runtime.jit import specialisation
from tests.fuzz import programs, readers
from tests.fuzz.driver import CLEAN, FAILED, REFUSED, SKIPPED, case_of, verdicts
from tests.harness.needs import missing

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


def first_of(kinds, name, count=1):
    numbers = (n for n in itertools.count() if case_of(kinds, n)[0] == name)
    return list(itertools.islice(numbers, count))


@pytest.mark.parametrize("kinds", [programs.KINDS, readers.KINDS], ids=["programs", "readers"])
def test_each_kind(kinds):
    numbers = [number for name in kinds for number in first_of(kinds, name, 2)]
    found = list(verdicts(kinds, numbers))
    assert [verdict.report for verdict in found if verdict.status == FAILED] == []
    passed = {v.kind for v in found if v.status in (CLEAN, REFUSED)}
    if lacking := [v.report for v in found if v.status == SKIPPED and v.kind not in passed]:
        missing(lacking[0])
    assert passed == set(kinds)


def test_a_wrong_instruction_is_noticed(monkeypatch):
    def miscompile(program, *args, compile_program=specialisation.compile_program):
        for op in (
            op for function in program.module.functions.values() for op in function.body.walk()
        ):
            if op.code in (ops.FMA, ops.FMULADD):
                op.operands = op.operands[::-1]
        return compile_program(program, *args)

    monkeypatch.setattr(specialisation, "compile_program", miscompile)
    found = verdicts(programs.KINDS, first_of(programs.KINDS, "einsum", 6))
    assert any(verdict.status == FAILED and "not equal" in verdict.report for verdict in found)


def test_the_run_goes_on_after_a_crash_or_a_hang():
    def check(seed, machine):
        print("this is case", seed)
        machine.runs += 1
        if seed == 1:
            ctypes.string_at(8)
        while seed == 2:
            pass

    found = list(verdicts({"faulty": (check, 1, "cpus")}, range(4), most_seconds=0.5))
    assert [verdict.status for verdict in found] == [CLEAN, FAILED, FAILED, CLEAN]
    assert "this is case 1" in found[1].report and "Segmentation fault" in found[1].report
    assert "ran out of time" in found[2].report
