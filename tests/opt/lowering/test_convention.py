import numpy as np
import pytest

from fmatic.analysis.frames import STACK_BUDGET
from fmatic.ir import ops
from fmatic.ir.core import Symbol, known_int
from fmatic.ir.errors import CompileError
from fmatic.ir.interpret import interpret
from fmatic.ir.parser import parse_module
from fmatic.ir.verify import verify
from fmatic.opt.lowering.convention import lower_convention
from tests.harness.programs import assert_agrees, interpreted, random_module
from tests.harness.running import CheckFailed, compiled


def lowered(module):
    lower_convention(module)
    verify(module)
    for function in module.functions.values():
        codes = [op.code for op in function.body.walk()]
        sizes = [known_int(op.operands[0]) for op in function.body.walk() if op.code is ops.BUFFER]
        assert ops.CHECK not in codes and len(function.results) <= 1
        assert sum(sizes) <= STACK_BUDGET + 1024
    return module


def call(module, *arguments):
    """The result and the failed site. The interpreter faults on a leak."""
    status = np.full(1, -1, "i4")
    result = interpret(module, "f", *arguments, status)
    return result, module.sites[status[0] - 1] if status[0] else None


def test_random_programs():
    without = frozenset({"floats", "convert", "lanewise", "masked", "logic"})
    for seed in range(25):
        module = lowered(random_module(seed, without=without))
        assert_agrees(interpreted(module), seed, without=without)


def test_failure_passes_up_through_calls_and_frees_the_heap():
    module = parse_module("""
    function @f(%n: i64) -> i64 {
        %b: ptr = buffer 100000
        %small: bool, %half: i64 = call @g, %n
        %one: i64 = zext %small
        %sum: i64 = add %one, %half
        return %sum
    }
    function @g(%n: i64) -> bool, i64 {
        call @h, %n
        %small: bool = slt %n, 10
        %half: i64 = ashr %n, 1
        return %small, %half
    }
    function @h(%n: i64) {
        %ok: bool = ne %n, 0
        check %ok [message="zero"]
    }
    function @safe() { return }""")
    lowered(module)
    assert [f.takes_status for f in module.functions.values()] == [True, True, True, False]
    assert [call(module, n) for n in (8, 20)] == [(5, None), (10, None)]
    assert call(module, 0)[1].message == "zero"


def buffer_in_a_loop(size):
    return parse_module(f"""
    function @f(%count: i64, %n: i64) {{
        for %count (%i: i64) {{
            %growing: i64 = mul %i, %n
            %b: ptr = buffer {size}
            for {size} (%k: i64) {{
                %p: ptr = offset %b, %k
                store %p, i8 0
            }}
            %address: i64 = bitcast %b
            %low: i64 = and %address, 63
            %aligned: bool = eq %low, 0
            check %aligned
        }}
    }}""")


@pytest.mark.parametrize(("size", "most"), [("%n", 1), ("%growing", 8)])
def test_a_buffer_is_not_allocated_in_each_iteration(size, most):
    module = lowered(buffer_in_a_loop(size))
    requests = []
    for op in module.functions["f"].body.walk():
        if op.code is ops.CALL and op.operands[0].name == "malloc":
            op.operands = (Symbol("spy"), *op.operands[1:])
    wrapper = "function @spy(%n: i64) -> ptr {\ncall @note, %n\n%p: ptr = call @malloc, %n\n"
    module.functions |= parse_module(wrapper + "return %p\n}").functions
    status = np.ones(1, "i4")
    interpret(module, "f", 40, 1, status, symbols={"note": requests.append})
    assert status[0] == 0 and 1 <= len(requests) <= most


@pytest.mark.parametrize("size", [1 << 40, (1 << 63) - 1, -1, -64])
def test_an_impossible_size_is_a_memory_error_only_where_it_is_reached(size):
    module = lowered(buffer_in_a_loop("%n"))
    site = call(module, 1, size)[1]
    assert (site.error, site.location.line) == ("MemoryError", 5)
    assert call(module, 0, size) == (None, None)


def test_small_buffers_stay_on_the_stack_as_far_as_they_fit():
    def needs_heap(count):
        lines = "".join(f"%b{k}: ptr = buffer {STACK_BUDGET // 4}\n" for k in range(count))
        return lowered(parse_module(f"function @f() {{\n{lines}}}")).functions["f"].takes_status

    assert [needs_heap(4), needs_heap(5)] == [False, True]


def test_the_heap_in_machine_code(target):
    run = compiled(buffer_in_a_loop("%growing"), target, optimise=False)
    assert run(5, 100) is None
    with pytest.raises(CheckFailed, match="MemoryError"):
        run(2, 1 << 61)


def test_a_function_named_like_the_heaps_is_refused_where_the_heap_is_needed():
    text = "function @free(%n: i64) {\n %p: ptr = buffer %n\n store %p, 1\n}"
    with pytest.raises(CompileError, match="named `free`"):
        lower_convention(parse_module(text))
