import pytest

from fmatic.ir import ops
from fmatic.ir.parser import parse_module
from fmatic.ir.verify import MalformedError, verify

HEADING = "function @f(%p: ptr, %n: i64, %v: f32x4, %m: boolx4) {\n"


@pytest.mark.parametrize(
    "body",
    [
        "%x: f16 = fadd f16 1, f16 1",
        "%x: f32x4 = select true, %v, %v",
        "%x: boolx8 = flt %v, %v",
        "%x: i32 = sext %n",
        "%x: bool = narrow %n",
        "%x: f32 = bitcast %n",
        "%x: f64 = extract %v [0]",
        "%x: f32 = extract %v [4]",
        "%x: f32x2 = shuffle %v, %v [<0 8>]",
        "%x: f32x4 = math %v [power]",
        "%x: ptr = element %p, %n",
        "%x: f32x4 = gather %p, i16x4 0, %m",
        "store %p, %m",
        "%x: i64 = for %n (%i: i64) { yield %i }",
        "for %n (%i: i32) { yield }",
        "%x: i64 = if true { yield 1 }",
        "loop ^l %n (%i: i64) { jump ^l }",
        "call @f, %p",
        "return\nreturn",
        "yield",
    ],
)
def test_refuses(body):
    with pytest.raises(MalformedError) as error:
        parse_module(f"{HEADING}{body}\n}}")
    assert error.value.location.line == 2


def nested():
    text = "block ^b {\n%x: i64 = add %n, 1\njump ^b\n}\nblock ^c {\nstore %p, %n\njump ^c\n}\n}"
    module = parse_module(HEADING + text)
    return module, list(module.functions["f"].body.walk())


def test_a_value_is_not_visible_outside_its_region():
    module, (_, add, _, _, store, *_) = nested()
    store.operands = (store.operands[0], add.result)
    with pytest.raises(MalformedError, match="`store` cannot see its operand 1, made by `add`"):
        verify(module)


def test_a_jump_stays_inside_its_target():
    module, (first, *_, jump, _) = nested()
    assert jump.code is ops.JUMP
    jump.attr = first
    with pytest.raises(MalformedError, match="that encloses it"):
        verify(module)


def test_an_operation_stands_in_one_place():
    module, (first, add, *_) = nested()
    first.regions[0].ops.insert(0, add)
    with pytest.raises(MalformedError, match="two places"):
        verify(module)


def test_a_region_needs_its_terminator():
    module, (first, *_) = nested()
    first.regions[0].ops.pop()
    with pytest.raises(MalformedError, match="does not end with a terminator"):
        verify(module)
