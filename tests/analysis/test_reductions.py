import pytest

from fmatic.analysis.reductions import reductions
from fmatic.ir.parser import parse_module


def reduction_of(body, type="f32"):
    text = f"""function @f(%p: ptr, %n: i64, %x: {type}, %c: bool) -> {type} {{
      %r: {type} = for %n, %x (%i: i64, %s: {type}) {{
        {body.replace(";", chr(10))}
        yield %t
      }}
      return %r
    }}"""
    (found,) = reductions(parse_module(text).functions["f"].body.ops[0])
    return found


@pytest.mark.parametrize(
    ("body", "combine", "reorderable"),
    [
        ("%t: f32 = fadd %x, %s", "fadd", False),
        ("%t: f32 = fsub %s, %x [reassoc]", "fadd", True),
        ("%u: f32 = fma %x, %x, %s [reassoc]; %t: f32 = fadd %u, %x [reassoc]", "fadd", True),
        ("%u: f32 = fmuladd %x, %x, %s; %t: f32 = fadd %u, %x [reassoc]", "fadd", False),
        ("%u: f32 = fmul %s, %x [reassoc]; %t: f32 = select %c, %u, %s", "fmul", True),
        ("%t: f32 = fmax %s, %x", "fmax", True),
        (
            "%t: f32 = if %c {; %u: f32 = fadd %s, %x [reassoc]; yield %u; } else {; yield %s; }",
            "fadd",
            True,
        ),
        (
            "%t: f32 = for %n, %s (%j: i64, %v: f32) {; %u: f32 = fadd %v, %x; yield %u; }",
            "fadd",
            False,
        ),
    ],
)
def test_chains(body, combine, reorderable):
    found = reduction_of(body)
    assert (found.combine.name, found.reorderable) == (combine, reorderable)


@pytest.mark.parametrize(
    "body",
    [
        "%t: f32 = fsub %x, %s [reassoc]",
        "%t: f32 = fadd %s, %s [reassoc]",
        "%t: f32 = fma %s, %x, %x [reassoc]",
        "%t: f32 = fadd %s, %x [reassoc]; store %p, %t",
        "%u: f32 = fadd %s, %x [reassoc]; %t: f32 = fmul %u, %x [reassoc]",
        "%u: f32 = fadd %s, %x [reassoc]; %t: f32 = select %c, %u, %x",
        "%u: f32 = fadd %s, %x [reassoc]; %t: f32 = fence %u",
        "%t: f32 = fadd %x, %x [reassoc]",
    ],
)
def test_other_recurrences_are_not_reductions(body):
    assert reduction_of(body) is None


@pytest.mark.parametrize(
    ("code", "identity"),
    [("add", 0), ("mul", 1), ("and", -1), ("smin", 2**31 - 1), ("smax", -(2**31)), ("umin", -1)],
)
def test_identities(code, identity):
    assert reduction_of(f"%t: i32 = {code} %s, %x", "i32").identity.values == (identity,)
