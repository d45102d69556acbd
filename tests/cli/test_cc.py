"""Whole programs, built through fmatic and by their own compilers."""

import subprocess
from pathlib import Path

import pytest

from fmatic.cli.main import main
from tests.harness.needs import require_module, require_tool

PROGRAMS = Path(__file__).with_name("programs")
INPUTS = {
    "orbits.c": "sun 4.5 0 0 0\nearth 2.1 1 0 .1\nmoon 1.2 1.1 .2 0\n",
    "machine.c": "1 2 +\n3 +\n2 r 4 *\n1 x\n7\n",
    "heat.f90": "12 2 1.0 2.5\n3 4 1.5 stove\n8 7 0.5 lamp\n",
    "words.rs": "a 1 b 2.5\nb 4 b\n",
}
TYPES = """
typedef struct { double x, y, z; } big;
typedef struct { float a, b, c; } triple;
typedef struct { long n; double x; } mixed;
typedef float four __attribute__((vector_size(16)));
extern int shared;
big grow(big, triple, triple, triple, mixed, four, unsigned char, big);
typedef struct { _Alignas(32) double v[4]; } lined;
typedef struct { _Alignas(16) double x; double y; } pair;
mixed mix(int, ...);
double lined_up(big, lined, double, pair, pair, pair, double, double, pair);
triple fold(triple (*)(triple, mixed), mixed);
"""
CALLEES = """
#include <stdarg.h>
int shared = 3;
big grow(big p, triple a, triple b, triple c, mixed m, four v, unsigned char u, big q) {
    return (big){p.x + a.c * b.a, c.b - m.x * m.n + q.z, v[2] * u + shared++};
}
mixed mix(int n, ...) {
    va_list rest;
    mixed sum = {0, 0};
    va_start(rest, n);
    while (n--) sum.n = 3 * sum.n + va_arg(rest, int), sum.x = sum.x * 2 + va_arg(rest, double);
    va_end(rest);
    return sum;
}
double lined_up(big p, lined q, double r, pair a, pair b, pair c, double s, double t, pair d) {
    _Alignas(4096) char page[3];
    char *volatile place = page;
    return p.z + q.v[3] + a.x + t + d.y + (unsigned long)place % 4096;
}
triple fold(triple (*f)(triple, mixed), mixed m) { return f(f((triple){1, 2, 3}, m), m); }
"""
# It needs no C library, and so links for AArch64 too.
CALLER = """
static triple step(triple t, mixed m) { return (triple){t.b * m.n, t.c + m.x, t.a}; }
static _Atomic short counter = 5;
int main(void) {
    triple t = fold(step, (mixed){2, 0.5});
    mixed m = mix(9, 1, 1., 2, 2., 3, 3., 4, 4., 5, 5., 6, 6., 7, 7., 8, 8., 9, 9.);
    big b = grow((big){1, 2, 3}, t, t, t, m, (four){1, 2, 3, 4}, 200, (big){4, 5, 6});
    pair p = {1, 2};
    if (lined_up((big){4, 8, 16}, (lined){{3, 5, 7, 32}}, 9, p, p, p, 11, 64, p) != 115) return 2;
    counter *= 3;
    return t.a == 7 && t.b == 1.5 && m.n == 14757 && m.x == 1013 && b.x == 29
        && b.y == 7.5 - 14757 * 1013 && b.z == 603 && shared == 4 && counter++ == 15 ? 42 : 1;
}
#ifdef __aarch64__
void *memcpy(void *to, const void *from, unsigned long n) {
    for (volatile char *p = to; n--;) p[n] = ((const char *)from)[n];
    return to;
}
#endif
"""
START = ".globl _start\n_start: bl main; mov x8, 93; svc 0\n"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    require_module("llvmlite")
    require_tool("clang")
    monkeypatch.chdir(tmp_path)


def outcome(*command, given=""):
    done = subprocess.run(command, input=given, capture_output=True, text=True, timeout=60)
    return done.returncode, done.stdout, done.stderr


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("orbits.c", "-O0 -g"),
        ("orbits.c", "-O2 -fPIC"),
        ("machine.c", "-O0"),
        ("machine.c", "-O3 -ffp-model=strict"),
        ("heat.f90", "-O2"),
    ],
)
def test_a_program_prints_what_its_own_compilers_build_does(name, flags):
    words = [*flags.split(), "-w", str(PROGRAMS / name), "-lm", "-o"]
    compiler = require_tool("flang" if name.endswith("f90") else "clang")
    subprocess.run([compiler, *words, "theirs"], check=True)
    assert main(["cc", *words, "ours"]) == 0
    expected = outcome("./theirs", given=INPUTS[name])
    assert len(expected[1].splitlines()) > 6
    assert outcome("./ours", given=INPUTS[name]) == expected
    if name == "orbits.c":
        assert outcome("./ours", given="oops\n") == outcome("./theirs", given="oops\n")


def test_a_rust_program_links_with_its_library():
    rustc = require_tool("rustc")
    build = [rustc, "-O", "-Cpanic=abort", "-Ccodegen-units=1", PROGRAMS / "words.rs"]
    subprocess.run([*build, "--emit=link=theirs,llvm-ir=words.ll"], check=True)
    assert main(["compile", "words.ll", "-o", "words.o"]) == 0
    # An empty crate brings the library, and the allocator's entry points.
    Path("empty.rs").write_text("#![no_main]")
    subprocess.run(
        [rustc, "-Cpanic=abort", "empty.rs", "-Clink-arg=words.o", "-o", "ours"], check=True
    )
    expected = outcome("./theirs", given=INPUTS["words.rs"])
    assert 'Some(("b", 3))' in expected[1]
    assert outcome("./ours", given=INPUTS["words.rs"]) == expected


@pytest.mark.parametrize("ours", ["caller", "callees"])
@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
def test_an_object_calls_and_is_called_by_clangs(machine, ours):
    clang, flags = require_tool("clang"), ["-O1", f"--target={machine}-linux-gnu", "-c"]
    flags += ["-ffreestanding", "-mno-outline-atomics", "-w"]
    for name, text in ("caller", CALLER), ("callees", CALLEES):
        Path(f"{name}.c").write_text(TYPES + text)
        if name == ours:
            assert main(["cc", *flags, f"{name}.c"]) == 0
        else:
            subprocess.run([clang, *flags, f"{name}.c"], check=True)
    if machine == "x86_64":
        assert main(["cc", "caller.o", "callees.o"]) == 0
        assert outcome("./a.out")[0] == 42
        return
    Path("start.s").write_text(START)
    link = [flags[1], "-nostdlib", "-static", "-fuse-ld=lld", "start.s", "caller.o", "callees.o"]
    subprocess.run([clang, *link], check=True)
    assert outcome(require_tool("qemu-aarch64"), "a.out")[0] == 42


@pytest.mark.parametrize("triple", ["arm64-apple-macos11", "x86_64-w64-mingw32"])
def test_objects_for_other_systems_assemble(triple):
    Path("caller.c").write_text(TYPES + CALLER + "int zeros[9], *inside = &zeros[2];")
    assert main(["cc", "-O1", "-target", triple, "-ffreestanding", "-c", "caller.c"]) == 0
    listed = outcome(require_tool("llvm-nm"), "caller.o")[1].replace(" _", " ")
    assert all(row in listed for row in ("T main", "U grow", "D inside", "t step"))


def test_a_makefile_can_switch_one_file_over():
    Path("out").mkdir()
    Path("scale.h").write_text("extern double factor;\n")
    Path("my data.c").write_text("double factor = FACTOR;\r\n")
    Path("f.c").write_text(
        '\ufeff#include "scale.h"\ndouble f(double x) { return x * factor + 1; }'
    )
    Path("flags").write_text("-D FACTOR=2.5 'my data.c'")
    assert main(["cc", "-c", "@flags", "-Wall", "-Werror"]) == 0
    assert main(["cc", "-O2", "-MMD", "-MP", "-c", "f.c", "-oout/f.o"]) == 0
    assert Path("out/f.d").read_text().startswith("out/f.o: f.c scale.h")
    Path("m.c").write_text("double f(double); int main(void) { return f(2); }")
    subprocess.run(["cc", "m.c", "out/f.o", "my data.o"], check=True)
    assert outcome("./a.out")[0] == 6
    for flags, fuses in ([], False), (["-march=haswell"], True):
        assert main(["cc", "-O2", "-S", "--target=x86_64-linux-gnu", *flags, "f.c"]) == 0
        assert ("vfmadd" in Path("f.s").read_text()) == fuses


def test_variables_that_only_their_section_leads_to_are_kept():
    Path("f.c").write_text("""
        __attribute__((section("plugins"), used)) static int first = 5, second = 6;
        extern int __start_plugins[], __stop_plugins[];
        int main(void) { return 10 * (__stop_plugins - __start_plugins); }
    """)
    assert main(["cc", "-O2", "f.c"]) == 0
    assert outcome("./a.out")[0] == 20


@pytest.mark.parametrize(
    ("attribute", "cause"),
    [('section("hooks")', "section"), ("aligned(128)", "alignment"), ('section(".text.hot")', "")],
)
def test_a_function_is_never_quietly_put_elsewhere(attribute, cause, capfd):
    Path("f.c").write_text(f"__attribute__(({attribute})) int f(void) {{ return 1; }}")
    assert main(["cc", "-c", "f.c"]) == bool(cause)
    assert cause in capfd.readouterr().err


def test_a_dash_names_the_standard_output(capfd):
    Path("f.c").write_text("int answer(void) { return 42; }")
    assert main(["cc", "-S", "f.c", "-o", "-"]) == 0
    assert "answer" in capfd.readouterr().out and not Path("-").exists()


def test_a_failure_names_the_source_and_leaves_the_object(capfd):
    Path("f.o").write_text("old")
    Path("f.c").write_text("int f(void) { return 1 }")
    assert main(["cc", "-c", "f.c"]) == 1
    assert "f.c:1:23: error: expected ';'" in capfd.readouterr().err
    Path("f.c").write_text("void twice(long double *x) { *x *= 2; }")
    assert main(["cc", "-c", "f.c"]) == 1
    said = capfd.readouterr().err
    assert said.startswith("f.c: error: the type `")
    assert "`twice`" in said
    assert Path("f.o").read_text() == "old"
