from fmatic.ir.interpret import interpret
from fmatic.ir.verify import verify
from fmatic.opt.scalar.inline import inline_calls
from tests.harness.passes import after, opcodes


def inlined(**bodies):
    """Functions from `%n` to `%r`, of which only `f` is exported."""
    text = "\n".join(
        f"function @{name}(%n: i64) -> i64 {{\n{lines.replace(';', chr(10))}\nreturn %r\n}}"
        for name, lines in bodies.items()
    )
    module = after(text)
    for name, function in module.functions.items():
        function.exported = name == "f"
    inline_calls(module)
    verify(module)
    return module


def test_a_return_from_inside_a_loop_becomes_a_jump():
    module = inlined(
        f="%a: i64 = call @g, %n; %b: i64 = call @g, 2; %r: i64 = mul %a, %b",
        g="for %n (%i: i64) {; %c: bool = eq %i, 3; if %c {; return 100; }; }; %r: i64 = add %n, 1",
        idle="%r: i64 = add %n, 1",
    )
    assert list(module.functions) == ["f"]
    assert [interpret(module, "f", n) for n in (1, 9)] == [6, 300]


def test_recursion_stays_a_call():
    module = inlined(
        f="%r: i64 = call @factorial, %n",
        factorial="%c: bool = eq %n, 0; if %c {; return 1; }; %m: i64 = call @less, %n;"
        "%p: i64 = call @factorial, %m; %r: i64 = mul %p, %n",
        less="%r: i64 = sub %n, 1",
    )
    assert list(module.functions) == ["f", "factorial"]
    assert interpret(module, "f", 5) == 120


def test_growth_is_bounded():
    doubling = {
        f"g{i}": f"%a: i64 = call @g{i + 1}, %n; %r: i64 = call @g{i + 1}, %a" for i in range(40)
    }
    module = inlined(f="%r: i64 = call @g0, %n", **doubling, g40="%r: i64 = mul %n, %n")
    assert sum(opcodes(module, name).total() for name in module.functions) < 25_000


def test_a_loop_keeps_its_noalias_parameters():
    module = after(
        """function @f(%p: ptr) {
          call @g, %p
        }
        function @g(%p: ptr noalias) {
          for 4 (%i: i64) {
            store %p, %i
          }
        }"""
    )
    inline_calls(module)
    assert opcodes(module)["call"] == 1
