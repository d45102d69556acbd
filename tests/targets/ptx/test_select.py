"""The text that `ptxas` takes, and what it computes."""

import re
from collections import Counter

import numpy as np
import pytest

import fmatic as fm
from fmatic import targets
from fmatic.cli.main import main
from fmatic.ir.parser import parse_module
from fmatic.machine.gpu import DevicePlan
from fmatic.opt.lowering.convention import lower_convention
from fmatic.opt.lowering.legalise import legalise
from fmatic.pipeline import driver
from fmatic.targets.ptx.module import ptx_code
from tests.harness.cuda import assemble
from tests.harness.needs import require_module
from tests.harness.programs import assert_agrees, random_module
from tests.harness.ptx import Evaluator, runnable
from tests.harness.ptx_memory import Memory

CHAIN_LLVM = """
declare float @llvm.fma.f32(float, float, float)
define float @chain(float %x, float %a, float %b, float %c, float %d, float %y, float %z) {
  %p = fmul FLAGS float %y, %z
  %q = call FLAGS float @llvm.fma.f32(float %c, float %d, float %p)
  %r = call FLAGS float @llvm.fma.f32(float %a, float %b, float %q)
  %s = fadd FLAGS float %x, %r
  ret float %s
}
""".replace("FLAGS", "")
CHAIN_MLIR = """
func.func @chain(%x: f32, %a: f32, %b: f32, %c: f32, %d: f32, %y: f32, %z: f32) -> f32 {
  %p = arith.mulf %y, %z : f32
  %q = math.fma %c, %d, %p : f32
  %r = math.fma %a, %b, %q : f32
  %s = arith.addf %x, %r : f32
  return %s : f32
}
"""


def arithmetic(text):
    return Counter(re.findall(r"^\s+((?:add|sub|mul|fma)[.\w]*)\.f(?:32|64) ", text, re.M))


@pytest.mark.parametrize("target", targets.GPUS)
@pytest.mark.parametrize(
    ("suffix", "text", "reader"), [(".ll", CHAIN_LLVM, "llvmlite"), (".mlir", CHAIN_MLIR, "xdsl")]
)
def test_a_chain_fuses_whole_only_under_its_flags(tmp_path, target, suffix, text, reader):
    require_module(reader)
    (path := tmp_path / f"chain{suffix}").write_text(text)
    for flags, counts in [
        (None, {"fma.rn": 2, "mul.rn": 1, "add.rn": 1}),
        ({"contract"}, {"fma.rn": 2, "mul.rn": 1, "add.rn": 1}),
        ({"contract", "reassoc"}, {"fma.rn": 3}),
    ]:
        compiled = fm.load(path, target=target, fastmath=flags)["chain"]
        assert arithmetic(compiled.asm) == counts
        function = compiled.program.module.functions["chain"]
        assert runnable(compiled.code, function)(1, 2, 3, 4, 5, 6, 7) == 69
    assemble(compiled.asm, tmp_path)


@pytest.mark.parametrize("target", targets.GPUS)
@pytest.mark.parametrize("type", ["f32[n]", "f64[n]"])
def test_a_product_fuses_into_each_of_its_uses(target, type):
    def uses(a, b, c, d):
        product = a * b
        return product + c, product - d, a - product

    kernel = fm.kernel(uses, signature="(),(),(),()->(),(),()")
    fused = fm.compile(kernel, *[type] * 4, target=target, fastmath={"contract"})
    assert arithmetic(fused.asm) == {"fma.rn": 3}
    strict = fm.compile(kernel, *[type] * 4, target=target)
    assert arithmetic(strict.asm) == {"mul.rn": 1, "add.rn": 1, "sub.rn": 2}


@pytest.mark.parametrize("seed", range(30))
def test_random_programs(seed, tmp_path, monkeypatch):
    """As functions for one thread, so that any operation may occur in any loop."""
    monkeypatch.setattr(Memory, "needs_alignment", False)
    options = {"without": frozenset({"call", "heap", "atomic"})}
    module, target = random_module(seed, **options), targets.lookup(targets.GPUS[seed % 2])
    lower_convention(module)
    legalise(function := module.functions["main"], target)
    code = ptx_code([DevicePlan(function, [], (), module.sites)], target)
    assert_agrees(runnable(code, function), seed, **options)
    if seed < 10:
        assemble(code.assembly(), tmp_path)


@pytest.mark.parametrize(
    "name", ["größe", "_", "WARP_SZ", "inlined_at", "add", "7up", "a(); } //\n"]
)
def test_any_name_is_safe(name, tmp_path):
    check = 'check %1 [error="Trap", message="*/\\n}é"]'
    module = parse_module(f"function @f(%0: ptr, %1: bool) {{\n {check}\n store %0, f32 1.0\n}}")
    module.functions["f"].name = name
    module.functions = {name: module.functions["f"]}
    code = driver.compile_module(module, targets.lookup("sm_90"))
    assemble(code.assembly(), tmp_path)
    assert [*Evaluator(code.assembly()).functions] == [code.launches[0].name]
    runnable(code, module.functions[name])(x := np.zeros(1, "f4"), True)
    assert x[0] == 1


def test_the_command_line_writes_every_function_of_a_file(tmp_path, capsys):
    require_module("llvmlite")
    other = "define void @clear(ptr %p) {\n  store i8 0, ptr %p\n  ret void\n}\n"
    (path := tmp_path / "two.ll").write_text(CHAIN_LLVM + other)
    assert not main(["compile", str(path), "--target", "sm_80"])
    text = capsys.readouterr().out
    assert sorted(Evaluator(text).functions) == ["chain", "clear"]
    assemble(text, tmp_path)


def test_a_call_that_stays_is_refused():
    module = parse_module("function @f(%0: f64) -> f64 {\n %1: f64 = call @j0, %0\n return %1\n}")
    with pytest.raises(fm.CompileError, match="cannot call `j0`"):
        driver.compile_module(module, targets.lookup("sm_90"))
