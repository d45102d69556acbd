import pytest

import fmatic as fm
from tests.harness.mlir import mlir_opt


@pytest.fixture
def load(tmp_path):
    """`fm.load` of a text, which mlir-opt must accept unless it is meant to be faulty."""

    def load(text, real=True, **options):
        if real:
            mlir_opt(text)
        path = tmp_path / "test.mlir"
        path.write_bytes(text.encode())
        return fm.load(path, **options)

    return load
