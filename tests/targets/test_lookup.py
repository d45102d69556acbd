import subprocess
import sys

import pytest

from fmatic.machine.cpu import Kind
from fmatic.targets import CPUS, lookup, nearest_aarch64, nearest_x86
from fmatic.targets.x86.cpus import V3, V4

AMD, INTEL, BF16 = "AuthenticAMD", "GenuineIntel", V4 | {"avx512bf16"}


@pytest.mark.parametrize("name", CPUS)
def test_each_model_times_every_kind(name):
    target = lookup(name)
    assert lookup(target.name) is target and target.name.startswith(name)
    kinds = [k for k in Kind if k is not Kind.PAIR_DOT or "avx512bf16" in target.cpu.features]
    timings = [(k, target.cpu.timing(k, size)) for k in kinds for size in target.vector_sizes]
    free = {kind for kind, timing in timings if not timing.cycles}
    assert free <= {Kind.SPREAD, Kind.CLEAR, Kind.SPLIT_STORE, Kind.EVICTION}


def test_aliases_and_unknown_names():
    assert lookup("avx2") is lookup("x86-64-v3")
    with pytest.raises(ValueError, match=r"unknown target 'zen'.*znver5"):
        lookup("zen")
    with pytest.raises(ValueError, match="unknown target 'aarch64-windows'"):
        lookup("aarch64-windows")


def test_an_x86_target_is_for_this_system_unless_it_names_another():
    windows, linux = lookup("avx2-windows"), lookup("avx2-linux")
    assert windows.name == "x86-64-v3-windows" and windows is not linux
    assert lookup("avx2") is (windows if sys.platform == "win32" else linux)


@pytest.mark.parametrize(
    ("vendor", "family", "model", "features", "name"),
    [
        (AMD, 0x1A, 0x02, BF16, "znver5"),
        (AMD, 0x1A, 0x02, V3, "znver3"),
        (AMD, 0x19, 0x11, BF16, "znver4"),
        (INTEL, 6, 0x55, V4, "skylake-avx512"),
        (INTEL, 6, 0x55, BF16, "cooperlake"),
        (INTEL, 6, 0x55, V3, "skylake"),
        *[(INTEL, 6, model, V4, "tigerlake") for model in (0x7E, 0x8C, 0xA7)],
        *[(INTEL, 6, model, V3, "alderlake") for model in (0x97, 0x9A, 0xB7, 0xBA, 0xAA, 0x8F)],
        (INTEL, 6, 0xBE, V3, "gracemont"),
        (INTEL, 6, 0xAF, V3 | {"avxneconvert"}, "sierraforest"),
        (INTEL, 19, 0x55, BF16, "sapphirerapids"),
        (INTEL, 6, 0x6A, V4, "icelake-server"),
        (INTEL, 6, 0x8F, BF16, "sapphirerapids"),
        (INTEL, 6, 0xC6, V3 | {"avxneconvert"}, "arrowlake"),
        (INTEL, 6, 0x9E, V3, "skylake"),
        ("CentaurHauls", 7, 0, V3, "x86-64-v3"),
    ],
)
def test_nearest_model(vendor, family, model, features, name):
    assert nearest_x86(vendor, family, model, features) is lookup(name)


def test_no_model_without_fma():
    assert nearest_x86(INTEL, 6, 0x3A, V3 - {"fma"}) is None


@pytest.mark.parametrize(
    ("part", "features", "name"),
    [
        (0xD0C, "aapcs neon lse fullfp16", "neoverse-n1"),
        (0xD4F, "aapcs neon lse fullfp16 fp16fml bf16 complxnum", "neoverse-v2"),
        (0xD4F, "aapcs neon lse", "neoverse-n1"),
        (0xD08, "aapcs neon", "aarch64"),
        (0, "darwinpcs neon lse fullfp16 fp16fml complxnum", "apple-m1"),
    ],
)
def test_nearest_arm_model(part, features, name):
    assert nearest_aarch64(0x41, part, set(features.split())).name == name


def test_any_target_needs_nothing_but_numpy():
    script = """
import sys
import numpy
before = set(sys.modules)
import fmatic as fm
for target, mnemonic in (("aarch64", "fmla"), ("avx2", "vfmadd"), ("sm_80", "fma.rn")):
    assert mnemonic in fm.compile("nij,nj->ni", "f32[n,8,8]", "f32[n,8]", target=target).asm
print(*{name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.stderr, set(done.stdout.split()) - {"numpy"}) == ("", {"fmatic"})
