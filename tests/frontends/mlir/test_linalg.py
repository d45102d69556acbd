import numpy as np
import pytest

from fmatic.ir import ops
from fmatic.ir.core import Flags
from tests.harness.guarded import guarded
from tests.harness.mlir import file_of, mlir_opt
from tests.harness.running import run_program


def matmul(m, n, k, type="f64"):
    a, b, c = (f"memref<{x}x{y}x{type}>" for x, y in ((m, k), (k, n), (m, n)))
    return f"""
    func.func @matmul(%a: {a}, %b: {b}, %c: {c}) {{
      linalg.matmul ins(%a, %b : {a}, {b}) outs(%c : {c})
      return
    }}"""


def operands(m, n, k, dtype="f8"):
    rng = np.random.default_rng([m, n, k])
    return [guarded(rng.integers(-8, 9, s).astype(dtype)) for s in ((m, k), (k, n), (m, n))]


@pytest.mark.parametrize(("name", "most"), [("x86-64-v4", 17), ("x86-64-v3", 25)])
def test_the_reference_case_is_short(load, name, most):
    lines = load(matmul(2, 4, 4), target=name)["matmul"].asm.splitlines()
    words = [line.split()[0] for line in lines if line.startswith("\t")]
    instructions = [word for word in words if word[0] != "." and word != "vzeroupper"]
    assert instructions[-1] == "ret"
    assert len(instructions) <= most


SIZES = [(2, 4, 4), (1, 1, 1), (8, 8, 8), (64, 64, 64)]
SIZES += np.random.default_rng(0).integers(1, 65, (6, 3)).tolist()


@pytest.mark.parametrize(("m", "n", "k"), SIZES)
def test_sizes(m, n, k, target):
    a, b, c = operands(m, n, k)
    wanted = c + a @ b
    run_program(file_of(matmul(m, n, k)).program("matmul"), target, a, b, c)
    np.testing.assert_array_equal(c, wanted)


VECTORISE = """
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    %found = transform.structured.match ops{["linalg.matmul"]} in %root
      : (!transform.any_op) -> !transform.any_op
    %tile, %loops:3 = transform.structured.tile_using_for %found tile_sizes [2, 8, 4]
      : (!transform.any_op)
      -> (!transform.any_op, !transform.any_op, !transform.any_op, !transform.any_op)
    transform.structured.vectorize %tile vector_sizes [2, 8, 4] OPTIONS : !transform.any_op
    transform.yield
  }
}"""


@pytest.mark.parametrize("options", ["", "{create_named_contraction}"])
def test_tiled_and_vectorised_by_mlir(options, target):
    script = VECTORISE.replace("OPTIONS", options)
    text = mlir_opt(matmul(5, 11, 6, "f32") + script, "--transform-interpreter --canonicalize")
    assert "vector.mask" in text
    a, b, c = operands(5, 11, 6, "f4")
    wanted = c + a @ b
    run_program(file_of(text).program("matmul"), target, a, b, c)
    np.testing.assert_array_equal(c, wanted)


@pytest.mark.parametrize("options", ["", "--linalg-generalize-named-ops"])
def test_a_contraction_is_fused(options):
    module = file_of(mlir_opt(matmul(3, 3, 3), options)).program("matmul").module
    (fused,) = (op for op in module.functions["matmul"].body.walk() if op.code is ops.FMULADD)
    assert fused.flags == Flags.CONTRACT  # so small a sum has one order, as in `einsum`


@pytest.mark.parametrize("options", ["", "--linalg-generalize-named-ops"])
@pytest.mark.parametrize(("type", "dtype"), [("f16", "float16"), ("bf16", "bfloat16")])
def test_a_16_bit_sum_is_rounded_once(load, type, dtype, options):
    pytest.importorskip("ml_dtypes")
    a, b, c = np.ones((2, 3000), dtype), np.ones((3000, 2), dtype), np.zeros((2, 2), dtype)
    load(mlir_opt(matmul(2, 2, 3000, type), options))["matmul"](a, b, c)
    np.testing.assert_array_equal(c, np.full((2, 2), 3000, dtype))


def test_overlapping_arrays_give_what_the_plain_loops_give(load):
    function = load(matmul(4, 4, 4))["matmul"]
    for _ in range(3):  # so that the call entry has learnt both kinds of call
        a, b, c = operands(4, 4, 4)
        wanted = c + a @ a
        function(a, a, c)
        np.testing.assert_array_equal(c, wanted)
        b = np.eye(4)[::-1].copy()
        wanted = a.copy()
        for i, j, k in np.ndindex(4, 4, 4):
            wanted[i, j] += wanted[i, k] * b[k, j]
        function(a, b, c=a)
        np.testing.assert_array_equal(a, wanted)


def test_run_time_extents_must_agree(load):
    function = load(matmul("?", "?", "?"))["matmul"]
    a, b, c = operands(3, 70, 5)
    wanted = c + a @ b
    function(a, b, c)
    with pytest.raises(ValueError, match="extents along d2 differ"):
        function(a, b[:4], c)
    np.testing.assert_array_equal(c, wanted)


@pytest.mark.parametrize("side", ["a", "b"])
def test_the_transposed_forms_of_older_mlir(load, side):
    text = matmul(3, 3, 3).replace("linalg.matmul", f"linalg.matmul_transpose_{side}")
    a, b, c = operands(3, 3, 3)
    wanted = c + (a.T @ b if side == "a" else a @ b.T)
    load(text, real=False)["matmul"](a, b, c)
    np.testing.assert_array_equal(c, wanted)
