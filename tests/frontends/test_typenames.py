import pytest

from fmatic.frontends.typenames import parse_type
from fmatic.ir.signature import ArrayType, Element


@pytest.mark.parametrize(
    ("text", "type"),
    [
        ("f32", Element.f32),
        ("bool[]", ArrayType(Element.bool, ())),
        (" c128 [ n, 4 ,0 ] ", ArrayType(Element.c128, ("n", 4, 0))),
    ],
)
def test_types(text, type):
    assert parse_type(text) == type


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not a type"),
        ("f32[3", "not a type"),
        ("f32[3][3]", "not a type"),
        ("float[3]", "unknown element type"),
        ("f32[-1]", "no whole number"),
        ("f32[3,]", "no whole number"),
        ("f32[2n]", "no whole number"),
        ("f32[4294967296,4294967296]", "larger than any array"),
        (f"f32[{'1,' * 64}1]", "the limit is 64"),
    ],
)
def test_errors(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_type(text)
