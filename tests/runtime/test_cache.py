import os
import shutil
import time
from dataclasses import replace
from pathlib import Path

import pytest

from fmatic import runtime, targets
from fmatic.ir import ops
from fmatic.ir.errors import Location
from fmatic.ir.parser import parse_module
from fmatic.machine.code import MachineCode
from fmatic.runtime import cache
from tests.harness.dispatching import in_new_process

TEXT = """
function @f(%ok: bool) {
  check %ok [error="IndexError", message="m"]
}
"""
AVX2 = targets.lookup("avx2")


class Compiler:
    """Stands in for the pipeline, and counts its runs."""

    runs = 0

    def __call__(self, text=TEXT, target=AVX2, recipe="", line=1, size=100):
        module = parse_module(text)
        check = next(op for op in module.functions["f"].body.ops if op.code is ops.CHECK)
        check.attr = replace(check.attr, location=Location("a.py", line))
        made = MachineCode(bytes(size), {"f": 0}, {"free": 8}, (check.attr,), str)

        def make():
            self.runs += 1
            return made

        found = cache.cached(module, target, recipe, make)
        assert replace(found, assembly=str) == made


@pytest.fixture
def compiler(tmp_path, monkeypatch):
    monkeypatch.setenv("FMATIC_CACHE_DIR", str(tmp_path / "cache"))
    source = tmp_path / "pass.py"
    source.write_text("one")
    monkeypatch.setattr(cache, "_sources", lambda: [str(source)])
    monkeypatch.setattr(runtime, "IMPORTED_AT", time.time() + 1000)
    cache._first_source_digest.cache_clear()
    yield Compiler()
    cache._first_source_digest.cache_clear()


def entries(tmp_path):
    return sorted((tmp_path / "cache").glob("*/*"))


def test_a_hit_does_not_compile_and_entries_are_private(compiler, tmp_path):
    compiler()
    compiler()
    assert compiler.runs == 1
    (entry,) = entries(tmp_path)
    assert not any(path.stat().st_mode & 0o077 for path in (entry, *entry.parents[:2]))


@pytest.mark.parametrize(
    "change",
    [
        {"text": TEXT.replace("IndexError", "ValueError")},
        {"target": targets.lookup("znver3")},
        {"target": replace(AVX2, vector_registers=4)},
        {"recipe": "threaded"},
        {"line": 2},
    ],
)
def test_whatever_decides_the_code_is_in_the_key(compiler, change):
    compiler()
    compiler(**change)
    assert compiler.runs == 2


def test_a_changed_compiler_misses(compiler, tmp_path):
    compiler()
    (tmp_path / "pass.py").write_text("three")
    cache._first_source_digest.cache_clear()
    compiler()
    assert compiler.runs == 2


def test_a_compiler_changed_since_its_import_writes_nothing(compiler, tmp_path, monkeypatch):
    compiler()
    monkeypatch.setattr(runtime, "IMPORTED_AT", 0)
    compiler(line=2)
    assert len(entries(tmp_path)) == 1


def replace_with_pipe(path, _):
    path.unlink()
    os.mkfifo(path)


DAMAGE = {
    "truncated": lambda path, _: path.write_bytes(path.read_bytes()[:-1]),
    "empty": lambda path, _: path.write_bytes(b""),
    "altered": lambda path, _: path.write_bytes(path.read_bytes().replace(bytes(9), b"123456789")),
    "foreign": lambda path, other: path.write_bytes(other.read_bytes()),
    "writable by others": lambda path, _: path.chmod(0o666),
    "a pipe": replace_with_pipe,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_bad_entry_costs_one_compile(compiler, tmp_path, damage):
    compiler()
    (entry,) = entries(tmp_path)
    compiler(line=2)
    (other,) = set(entries(tmp_path)) - {entry}
    DAMAGE[damage](entry, other)
    compiler()
    compiler()
    assert compiler.runs == 3


def test_a_folder_that_cannot_be_written_costs_only_compiles(compiler, tmp_path):
    (tmp_path / "cache").write_text("a file")
    compiler()
    compiler()
    assert compiler.runs == 2


def test_the_size_is_bounded_and_other_files_stay(compiler, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "SHARD_BYTES", 10_000)
    compiler()
    notes = entries(tmp_path)[0].with_name("notes.txt")
    notes.write_bytes(bytes(20_000))
    for line in range(2, 300):
        compiler(line=line, size=6000)
    compiler(size=20_000, recipe="too large")
    assert 50 < len(entries(tmp_path)) <= 64 + 1
    assert notes.exists()


def test_a_second_process_runs_without_loading_the_compiler(tmp_path):
    script = """
    import sys
    import numpy as np
    from tests.harness.dispatching import Adder, warmed
    print(warmed(Adder(), np.ones(3), np.ones(3)).sum(), "fmatic.pipeline" in sys.modules)
    """
    # A copy, since any edit to the source between the runs would rightly be a miss.
    shutil.copytree(Path(runtime.__file__).parents[1], tmp_path / "fmatic")
    environment = {"FMATIC_CACHE_DIR": str(tmp_path / "cache"), "PYTHONPATH": str(tmp_path)}
    runs = [in_new_process(script, **environment) for _ in range(2)]
    assert runs == ["6.0 True", "6.0 False"]
