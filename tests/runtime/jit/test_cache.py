import errno
import io
import os
import py_compile
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields, replace
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import SimpleNamespace

import pytest

import fmatic
from fmatic import targets
from fmatic.ir import ops
from fmatic.ir.core import Function
from fmatic.ir.errors import Location
from fmatic.ir.parser import parse_module
from fmatic.machine.code import MachineCode
from fmatic.runtime.jit import cache, manifest
from tests.harness.dispatching import in_new_process

TEXT = """
function @f(%ok: bool) {
  check %ok [error="IndexError", message="m"]
}
"""
TARGET = targets.lookup("aarch64")  # which every host can describe


class Compiler:
    """Stands in for the pipeline, and counts its runs."""

    runs = 0

    def __call__(self, text=TEXT, target=TARGET, recipe="", line=1, size=100):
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
    loaded = {"fmatic.a_pass": module_from_spec(spec_from_file_location("a_pass", source))}
    monkeypatch.setattr(manifest, "sys", SimpleNamespace(modules=loaded))
    monkeypatch.setattr(fmatic, "_IMPORTED_AT", time.time() + 1000)
    yield Compiler()
    restart()


def restart():
    """Forgets what a new process would not know."""
    manifest._at_first_sight.cache_clear()
    manifest._after_loading.cache_clear()


def is_private(path):
    return os.name == "nt" or not path.stat().st_mode & 0o077  # Windows has no such modes


def set_home(monkeypatch, folder):
    for name in ("HOME", "USERPROFILE", "LOCALAPPDATA"):
        monkeypatch.setenv(name, str(folder))


def entries(tmp_path):
    return sorted((tmp_path / "cache").glob("*/*"))


def test_a_hit_does_not_compile_and_entries_are_private(compiler, tmp_path):
    compiler()
    compiler()
    assert compiler.runs == 1
    (entry,) = entries(tmp_path)
    assert all(map(is_private, (entry, *entry.parents[:2])))


@pytest.mark.parametrize(
    "change",
    [
        {"text": TEXT.replace("IndexError", "ValueError")},
        {"target": targets.lookup("neoverse-n1")},
        {"target": replace(TARGET, vector_registers=4)},
        {"recipe": "threaded"},
        {"line": 2},
    ],
)
def test_whatever_decides_the_code_is_in_the_key(compiler, change):
    compiler()
    compiler(**change)
    assert compiler.runs == 2


@pytest.mark.parametrize("name", [f.name for f in fields(Function) if f.default in (False, True)])
def test_every_property_of_a_function_is_in_the_key(name):
    module = parse_module(TEXT)
    function, before = module.functions["f"], cache.key_of(module, TARGET, "")
    setattr(function, name, not getattr(function, name))
    assert cache.key_of(module, TARGET, "") != before


def test_another_version_of_numpy_misses(compiler, monkeypatch):
    compiler()
    monkeypatch.setattr(cache.np, "__version__", "99")
    compiler()
    assert compiler.runs == 2


def test_a_changed_source_misses_whatever_its_size_and_time(compiler, tmp_path):
    compiler()
    source = tmp_path / "pass.py"
    before = source.stat()
    for text, runs in [("one", 1), ("two", 2)]:
        source.write_text(text)
        os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))
        restart()
        compiler()
        assert compiler.runs == runs


def test_an_edit_beside_bytecode_misses(compiler, tmp_path):
    source = tmp_path / "pass.py"
    py_compile.compile(source, doraise=True)
    for runs, seconds in [(1, 5), (1, 5), (2, 6)]:
        source.write_text(f"{seconds}")
        os.utime(source, (seconds, seconds))
        restart()
        compiler()
        assert compiler.runs == runs


def test_renewed_bytecode_misses(compiler, tmp_path):
    """What ran may have been the bytecode of an earlier source."""
    compiler()
    py_compile.compile(tmp_path / "pass.py", doraise=True)
    restart()
    compiler()
    assert compiler.runs == 2


def test_a_compiler_changed_since_its_import_reads_and_writes_nothing(
    compiler, tmp_path, monkeypatch
):
    compiler()
    monkeypatch.setattr(fmatic, "_IMPORTED_AT", 0)
    restart()
    compiler()
    compiler(line=2)
    assert (compiler.runs, len(entries(tmp_path))) == (3, 1)


def test_a_module_edited_between_a_hit_and_its_import_writes_nothing(
    compiler, tmp_path, monkeypatch
):
    compiler()
    restart()
    compiler()
    monkeypatch.setattr(fmatic, "_IMPORTED_AT", time.time())
    (tmp_path / "pass.py").write_text("two")
    compiler(line=2)
    assert (compiler.runs, len(entries(tmp_path))) == (2, 1)


def test_it_is_on_by_default_in_the_users_folder(monkeypatch, tmp_path):
    monkeypatch.delenv("FMATIC_CACHE_DIR")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    set_home(monkeypatch, tmp_path)
    assert Path(cache.folder()).is_relative_to(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "other"))
    assert cache.folder() == str(tmp_path / "other" / "fmatic")


def test_a_chosen_folder_may_start_at_home_and_is_made_private(compiler, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    set_home(monkeypatch, tmp_path)
    monkeypatch.setenv("FMATIC_CACHE_DIR", "~/caches/fmatic")
    compiler()
    made = [tmp_path / "caches", *tmp_path.glob("caches/**/*")]
    assert any(path.is_file() for path in made)
    assert all(map(is_private, made))


def replace_with_pipe(path, _):
    path.unlink()
    os.mkfifo(path)


DAMAGE = {
    "truncated": lambda path, _: path.write_bytes(path.read_bytes()[:-1]),
    "empty": lambda path, _: path.write_bytes(b""),
    "altered": lambda path, _: path.write_bytes(path.read_bytes().replace(bytes(9), b"123456789")),
    "foreign": lambda path, other: path.write_bytes(other.read_bytes()),
}
if os.name == "posix":
    DAMAGE |= {"writable by others": lambda path, _: path.chmod(0o666), "a pipe": replace_with_pipe}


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


@pytest.mark.parametrize("fault", [errno.ENOSPC, errno.EROFS])
def test_a_failed_write_leaves_nothing_and_old_entries_still_hit(
    compiler, tmp_path, monkeypatch, fault
):
    class Failing(io.FileIO):
        def write(self, data):
            super().write(data[:10])
            assert [path for path in entries(tmp_path) if not path.suffix] == before
            raise OSError(fault, os.strerror(fault))

    def fail(*_):
        raise OSError(fault, os.strerror(fault))

    compiler()
    before = entries(tmp_path)
    monkeypatch.setattr(cache, "open", Failing, raising=False)
    monkeypatch.setattr(os, "utime", fail)
    compiler(line=2)
    compiler()
    assert (compiler.runs, entries(tmp_path)) == (2, before)


def test_another_users_entry_is_not_run(compiler, monkeypatch):
    compiler()
    if os.name == "nt":
        monkeypatch.setattr("fmatic.runtime.platform.windows._security.EqualSid", lambda *_: 0)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    compiler()
    assert compiler.runs == 2


def test_processes_share_code_until_the_compiler_changes(tmp_path):
    script = """
    import sys
    import numpy as np
    from tests.harness.dispatching import Adder, warmed
    total = warmed(Adder(), np.full(3, 3.0), np.ones(3)).sum()
    print(total, "fmatic.pipeline.driver" in sys.modules)
    """
    package = shutil.copytree(Path(fmatic.__file__).parent, tmp_path / "fmatic")
    environment = {"FMATIC_CACHE_DIR": str(tmp_path / "cache"), "PYTHONPATH": str(tmp_path)}
    environment["PYTHONDONTWRITEBYTECODE"] = ""

    def run(_=None):
        return in_new_process(script, **environment)

    with ThreadPoolExecutor(2) as pool:
        assert "12.0 True" in set(pool.map(run, range(2))) <= {"12.0 True", "12.0 False"}
    run()  # since the two may each have replaced bytecode that the other had seen
    assert run() == "12.0 False"
    for name, line in [("codegen/fold.py", "# changed"), ("__init__.py", "__version__ = '99'")]:
        with open(package / name, "a") as file:
            print(line, file=file)
        assert run() == "12.0 True"
