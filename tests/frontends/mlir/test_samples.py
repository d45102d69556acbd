"""Each sample does what MLIR's own lowering makes it do, in every form that mlir-opt prints."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest

from fmatic.ir.signature import ArrayType
from fmatic.runtime.arrays import dtype_of
from tests.harness.guarded import guarded
from tests.harness.mlir import call_reference, file_of, mlir_opt, reference_library
from tests.harness.running import run_program

SAMPLES = {path.stem: path.read_text() for path in Path(__file__).parent.glob("samples/*.mlir")}
FUNCTIONS = [
    (sample, name) for sample in sorted(SAMPLES) for name in file_of(SAMPLES[sample]).names
]

GENERIC = "--mlir-print-op-generic"
LOOPS = "--convert-linalg-to-loops"
FORMS = {
    "custom": "--mlir-print-debuginfo",
    "generic": f"{GENERIC} --mlir-print-debuginfo --mlir-print-local-scope",
    "generalised": "--linalg-generalize-named-ops --canonicalize",
    "parallel": "--convert-linalg-to-parallel-loops --fold-memref-alias-ops",
    "tiled": "--convert-linalg-to-affine-loops --affine-loop-tile=tile-size=2 --affine-scalrep",
    "vectorised": "--convert-linalg-to-affine-loops --affine-super-vectorize=virtual-vector-size=4",
    "unrolled": "--lower-vector-mask --lower-vector-multi-reduction --convert-vector-to-scf",
    "branches": f"{LOOPS} --expand-strided-metadata --affine-expand-index-ops --lower-affine "
    "--scf-forall-to-for --convert-scf-to-cf",
}


@cache
def printed(sample, options):
    return file_of(mlir_opt(SAMPLES[sample], options))


def arguments_for(signature):
    """Small whole numbers, whose sums are exact in any order. A run-time extent is 7."""
    rng, values = np.random.default_rng(5), []
    for argument in signature.arguments:
        type = argument.type
        if isinstance(type, ArrayType):
            shape = [7 if isinstance(extent, str) else extent for extent in type.shape]
            array = rng.integers(-3, 4, shape).astype(dtype_of(type.element))
            values.append(guarded(array.T if type.strides else array))
        else:
            values.append(2)
    return values


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    @cache
    def library(sample):
        return reference_library(SAMPLES[sample], tmp_path_factory.mktemp(sample))

    @cache
    def outcome(sample, name):
        signature = file_of(SAMPLES[sample]).program(name).signature
        arguments = arguments_for(signature)
        return call_reference(library(sample), signature, arguments), arguments

    return outcome


def assert_outcome(program, target, outcome):
    arguments = arguments_for(program.signature)
    assert run_program(program, target, *arguments) == outcome[0]
    for found, wanted in zip(arguments, outcome[1], strict=True):
        np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize(("sample", "name"), FUNCTIONS)
def test_compiled(sample, name, target, expected):
    assert_outcome(file_of(SAMPLES[sample]).program(name), target, expected(sample, name))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("sample", "name"), FUNCTIONS)
def test_printed_forms(sample, name, form, expected):
    assert_outcome(printed(sample, FORMS[form]).program(name), None, expected(sample, name))
