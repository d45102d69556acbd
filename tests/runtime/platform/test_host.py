import gc
import platform
import re
import warnings
from pathlib import Path

import pytest

from fmatic import targets
from fmatic.ir.errors import CompileError
from fmatic.machine.code import MachineCode
from fmatic.runtime.entry import objects
from fmatic.runtime.platform import host
from fmatic.runtime.platform.cpuid import Processor
from fmatic.runtime.platform.pages import Executable, symbol_address


@pytest.fixture
def choose(monkeypatch):
    """The target for a given processor and FMATIC_TARGET."""

    def choose(processor, name=""):
        monkeypatch.setattr(host, "processor", lambda: processor)
        monkeypatch.setenv("FMATIC_TARGET", name)
        host.host_target.cache_clear()
        return host.host_target()

    yield choose
    host.host_target.cache_clear()


def x86(level):
    return Processor("x86-64", targets.lookup(level).cpu.features)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="CPUID is x86's")
def test_features_agree_with_numpy():
    from numpy._core._multiarray_umath import __cpu_features__ as theirs

    names = {"fma": "FMA3", "avx2": "AVX2", "avx512f": "AVX512F", "avx512vl": "AVX512VL"}
    assert {name: name in host.host_features() for name in names} == {
        name: theirs[other] for name, other in names.items()
    }


def test_a_lower_target_can_be_asked_for(choose):
    assert choose(x86("avx512"), "avx2") is targets.lookup("x86-64-v3")
    assert choose(x86("avx512")) is targets.lookup("x86-64-v4")


@pytest.mark.parametrize(("name", "message"), [("avx512", "cannot run"), ("z80", "unknown")])
def test_a_target_that_cannot_run_is_refused(choose, name, message):
    with pytest.raises(ValueError, match=message):
        choose(x86("avx2"), name)


@pytest.mark.parametrize("architecture", ["x86-64", "riscv64"])
def test_an_unsupported_machine_warns_once(choose, architecture):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert choose(Processor(architecture)) is None
        assert host.host_target() is None
    assert [architecture in str(warning.message) for warning in caught] == [True]


def test_object_layouts_are_confirmed_and_a_wrong_one_is_noticed(monkeypatch):
    assert objects.layouts_confirmed()
    monkeypatch.setattr(objects, "FLAGS", objects.FLAGS + 8)
    assert not objects.layouts_confirmed.__wrapped__()


def permissions(address):
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, end, mode = re.match(r"(\w+)-(\w+) (\S+)", line).groups()
        if int(start, 16) <= address < int(end, 16):
            return mode
    return ""


@pytest.mark.skipif(platform.system() != "Linux", reason="reads /proc")
def test_code_is_linked_never_writable_and_freed_with_its_owner():
    executable = Executable(MachineCode(bytes(16), {"f": 0}, {"free": 8}, (), str))
    address = executable.address("f")
    assert objects.word(address + 8).value == symbol_address("free")
    assert permissions(address) == "r-xp"
    del executable
    gc.collect()
    assert "x" not in permissions(address)


def test_a_missing_import_is_named():
    with pytest.raises(CompileError, match="no_such_function"):
        Executable(MachineCode(bytes(8), {}, {"no_such_function": 0}, (), str))
