"""The `linalg` dialect. Each operation is a space and a payload: see `structured`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from xdsl.ir import Block, Operation
from xdsl.ir.affine import AffineDimExpr, AffineExpr, AffineMap

from fmatic.frontends.mlir import attributes as attrs
from fmatic.frontends.mlir.dialects.products import accumulate, summing_type
from fmatic.frontends.mlir.formulas import Calculator, combiner
from fmatic.frontends.mlir.structured import Nest, Payload, Space
from fmatic.frontends.mlir.translation import Data, Handler, Translation, groups
from fmatic.frontends.mlir.views import Values
from fmatic.ir.core import FREE_ORDER, STRICT, Flags, Value
from fmatic.ir.errors import CompileError
from fmatic.ir.types import Type

# As einsum subscripts. A capital moves with the stride, and adds the window's axis of that letter.
_CONTRACTIONS = {
    "matmul": "mk,kn,mn",
    "matmul_transpose_a": "km,kn,mn",
    "matmul_transpose_b": "mk,nk,mn",
    "batch_matmul": "bmk,bkn,bmn",
    "batch_matmul_transpose_a": "bkm,bkn,bmn",
    "batch_matmul_transpose_b": "bmk,bnk,bmn",
    "batch_reduce_matmul": "bmk,bkn,mn",
    "matvec": "mk,k,m",
    "vecmat": "k,kn,n",
    "batch_matvec": "bmk,bk,bm",
    "batch_vecmat": "bk,bkn,bn",
    "dot": "k,k,",
    "mmt4d": "mkil,nkjl,mnij",
    "batch_mmt4d": "bmkil,bnkjl,bmnij",
    "conv_1d": "W,w,W",
    "conv_2d": "HW,hw,HW",
    "conv_3d": "DHW,dhw,DHW",
}
_CONVOLUTIONS = """
    conv_1d_nwc_wcf conv_1d_ncw_fcw conv_2d_nhwc_hwcf conv_2d_nhwc_fhwc conv_2d_nchw_fchw
    conv_2d_ngchw_fgchw conv_2d_ngchw_gfchw conv_2d_nhwgc_gfhwc conv_3d_ndhwc_dhwcf
    conv_3d_ncdhw_fcdhw depthwise_conv_1d_nwc_wc depthwise_conv_1d_nwc_wcm depthwise_conv_1d_ncw_cw
    depthwise_conv_2d_nhwc_hwc depthwise_conv_2d_nhwc_hwcm depthwise_conv_2d_nchw_chw
    depthwise_conv_3d_ndhwc_dhwc depthwise_conv_3d_ndhwc_dhwcm depthwise_conv_3d_ncdhw_cdhw
"""
_WITH_ZERO_POINTS = """
    conv_2d_nhwc_hwcf conv_2d_nhwc_fhwc conv_2d_nchw_fchw conv_2d_ngchw_gfchw conv_2d_nhwgc_gfhwc
    conv_3d_ndhwc_dhwcf depthwise_conv_2d_nhwc_hwc depthwise_conv_2d_nhwc_hwcm
"""
_CAPITALS = str.maketrans("dhw", "DHW")


def _convolution_subscripts(name: str) -> str:
    """The name ends in the layouts of the image and the filter."""
    *_, image, filter = name.split("_")
    image = image.translate(_CAPITALS)
    output = image.replace("c", "f") if "f" in filter else image + "m" * ("m" in filter)
    return f"{image},{filter},{output}"


_CONTRACTIONS |= {name: _convolution_subscripts(name) for name in _CONVOLUTIONS.split()}
# These take two more inputs: a zero point to subtract from each factor.
_QUANTISED = {
    **{f"{name}_q": _CONTRACTIONS[name] for name in _WITH_ZERO_POINTS.split()},
    **{f"quantized_{name}": _CONTRACTIONS[name] for name in ("matmul", "batch_matmul")},
}
_SIGNED_POOLS = {"sum": "add", "max": "max", "min": "min"}
_ALL_POOLS = _SIGNED_POOLS | {"max_unsigned": "maxui", "min_unsigned": "minui"}
_POOLS = {
    f"pooling_{layout}_{name}": (f"{image},{layout.strip('nc')},{image}", _ALL_POOLS[name])
    for layout, names in (
        *(("nwc", _ALL_POOLS), ("nhwc", _ALL_POOLS), ("ndhwc", _SIGNED_POOLS)),
        *(("ncw", ("sum", "max")), ("nchw", ("sum", "max"))),
    )
    for image in [layout.translate(_CAPITALS)]
    for name in names
}


def _shape(op: Operation, operand: int) -> range:
    return range(len(attrs.extents_of(op.operands[operand].type)))


def _projection(rank: int, axes: Sequence[int]) -> AffineMap:
    return AffineMap(rank, 0, tuple(map(AffineDimExpr, axes)))


def _given_space(op: Operation) -> Space:
    maps = attrs.affine_maps(op)
    axes = range(maps[-1].num_dims)
    return Space(maps, [AffineDimExpr(axis) not in maps[-1].results for axis in axes])


def _named_space(subscripts: str, op: Operation) -> Space:
    if attrs.affine_maps(op):
        return _given_space(op)
    first, second, output = subscripts.split(",")
    letters = list(dict.fromkeys(output + second + first))
    windows = [letter for letter in output if letter.isupper()]
    strides, dilations = (
        attrs.listed(op, name) or [1] * len(windows) for name in ("strides", "dilations")
    )

    def subscript(letter: str) -> AffineExpr:
        axis = AffineDimExpr(letters.index(letter))
        if letter not in windows:
            return axis
        within, place = AffineDimExpr(letters.index(letter.lower())), windows.index(letter)
        return axis * strides[place] + within * dilations[place]

    maps = [AffineMap(len(letters), 0, tuple(map(subscript, first)))]
    terms = second, *[""] * (len(op.operands) - 3), output
    maps += [_projection(len(letters), [*map(letters.index, term)]) for term in terms]
    return Space(maps, [letter not in output for letter in letters])


def _same_space(op: Operation) -> Space:
    axes = _shape(op, -1)
    maps = [
        _projection(len(axes), axes if attrs.scalar_of(x.type) is not x.type else ())
        for x in op.operands
    ]
    return Space(attrs.affine_maps(op) or maps, [False] * len(axes))


def _transposed_space(op: Operation) -> Space:
    order = attrs.listed(op, "permutation")
    axes = range(len(order))
    maps = [_projection(len(axes), [*map(order.index, axes)]), _projection(len(axes), axes)]
    return Space(maps, [False] * len(axes))


def _whole_and_rest(op: Operation, largest: int) -> tuple[AffineMap, AffineMap, list[bool]]:
    """The maps with and without the listed `dimensions`, and which axes those are."""
    axes, listed = _shape(op, largest), attrs.listed(op, "dimensions")
    rest = _projection(len(axes), [axis for axis in axes if axis not in listed])
    return _projection(len(axes), axes), rest, [axis in listed for axis in axes]


def _broadcast_space(op: Operation) -> Space:
    whole, rest, listed = _whole_and_rest(op, -1)
    return Space([rest, whole], [False] * len(listed))


def _reduced_space(op: Operation) -> Space:
    whole, rest, listed = _whole_and_rest(op, 0)
    count = len(op.operands) // 2
    return Space([whole] * count + [rest] * count, listed, count)


def _generic_space(op: Operation) -> Space:
    return Space(attrs.affine_maps(op), attrs.reduced_axes(op), len(groups(op)[1]))


def _converter(t: Translation, op: Operation) -> Callable[[Value], Value]:
    """A named operation first converts its inputs to the output's type."""
    signed = attrs.words(attrs.optional(op, "cast")) != ["cast_unsigned"]
    signed = signed and not op.name.endswith("unsigned")
    return partial(t.b.cast, element=attrs.element_of(op.operands[-1].type), signed=signed)


def _add_product(b: Calculator, factors: Values, total: Value, flags: Flags = STRICT) -> Values:
    wide = [b.cast(factor, summing_type(factor.type)) for factor in factors]
    return [
        accumulate(b, "add", wide, total, (flags | FREE_ORDER) if total.type.is_float else flags)
    ]


def _contraction(t: Translation, op: Operation) -> Payload:
    convert = _converter(t, op)
    return Payload(
        lambda _, xs, totals: _add_product(t.b, [*map(convert, xs)], totals[0]), True, convert
    )


def _quantised(t: Translation, op: Operation) -> Payload:
    convert = _converter(t, op)

    def step(_: Values, inputs: Values, totals: Values) -> Values:
        x, y, x_zero, y_zero = map(convert, inputs)
        factors = [_binary("sub")(t.b, *pair) for pair in ((x, x_zero), (y, y_zero))]
        return _add_product(t.b, factors, totals[0])

    return Payload(step, True)


def _pool(kind: str, t: Translation, op: Operation) -> Payload:
    convert = _converter(t, op)
    return Payload(lambda _, xs, ys: [accumulate(t.b, kind, [convert(xs[0])], ys[0], STRICT)])


def _moved(t: Translation, op: Operation) -> Payload:
    convert = _converter(t, op)
    is_same = attrs.element_of(op.operands[0].type) is attrs.element_of(op.operands[-1].type)
    return Payload(lambda _, inputs, outputs: [convert(inputs[0])], only_picks=is_same)


def _binary(kind: str) -> Callable[..., Value]:
    return lambda b, x, y: b.compute(combiner(kind, x.type), x, y)


def _unary(name: str) -> Callable[..., Value]:
    return lambda b, *operands: b.compute(name, *operands)


def _one(b: Calculator, type: Type) -> Value:
    return b.cast(b.add(0, 1), type)


_ELEMENTWISE: dict[str, Callable[..., Value]] = {
    **{kind: _binary(kind) for kind in ("add", "sub", "mul", "div", "div_unsigned", "max", "min")},
    **{
        name: _unary(f"math.{name}")
        for name in ("exp", "log", "ceil", "floor", "round", "sqrt", "rsqrt", "tanh", "erf", "powf")
    },
    "abs": _unary("math.absf"),
    "negf": _unary("arith.negf"),
    "square": lambda b, x: _binary("mul")(b, x, x),
    "reciprocal": lambda b, x: b.compute("arith.divf", _one(b, x.type), x),
    "select": Calculator.choose,
}


def _elementwise(t: Translation, op: Operation) -> Payload:
    name = (attrs.words(attrs.optional(op, "kind")) or op.name.split("."))[-1]
    formula = _ELEMENTWISE.get(name.removesuffix("_signed"))
    if formula is None:
        raise CompileError(f"the kind `{name}` is not supported")
    return Payload(lambda _, inputs, outputs: [formula(t.b, *inputs)])


def _product_sum(block: Block) -> tuple[Operation, Operation] | None:
    """The multiply and add of a body that yields its output plus a product, and does no more."""
    total, end = block.args[-1], block.last_op
    if end is None or len(end.operands) != 1 or not total.has_one_use():
        return None
    add = end.operands[0].owner
    if not (isinstance(add, Operation) and add.name == "arith.addf" and total in add.operands):
        return None
    multiply = add.operands[add.operands[0] is total].owner
    if isinstance(multiply, Operation) and multiply.name == "arith.mulf":
        return multiply, add
    return None


def _body(t: Translation, op: Operation) -> Payload:
    block = op.regions[0].block
    reduces = op.name == "linalg.reduce" or any(attrs.reduced_axes(op))
    found = _product_sum(block) if reduces else None

    def step(point: Values, inputs: Values, outputs: Values) -> Values:
        outer, t.point = t.point, point
        # A contraction's own add is built too, on the output's own type, and is left unused.
        own = (
            [t.b.cast(x, attrs.element_of(block.args[-1].type)) for x in outputs]
            if found
            else outputs
        )
        end = t.block(block, [[x] for x in (*inputs, *own)][: len(block.args)])
        t.point = outer
        if found is None:
            return t.scalars(end.operands)
        flags = attrs.flags_of(found[0]) & attrs.flags_of(found[1])
        return _add_product(t.b, t.scalars(found[0].operands), outputs[0], flags)

    is_plain = found and len(block.ops) == 3 and {*found[0].operands} == {*block.args[:-1]}
    factor = _converter(t, op) if is_plain and len(block.args) == 3 else None
    only_picks = len(block.ops) == 1 and len(block.args) <= 2
    return Payload(step, found is not None, factor, only_picks)


_Spaces = Callable[[Operation], Space]
_Payloads = Callable[[Translation, Operation], Payload]


def _structured(space: _Spaces, payload: _Payloads) -> Handler:
    def handler(t: Translation, op: Operation) -> Data:
        return Nest(t, op, space(op), payload(t, op)).build()

    return handler


_PARTS: dict[str, tuple[_Spaces, _Payloads]] = {
    **{name: (partial(_named_space, s), _contraction) for name, s in _CONTRACTIONS.items()},
    **{name: (partial(_named_space, s), _quantised) for name, s in _QUANTISED.items()},
    **{name: (partial(_named_space, s), partial(_pool, k)) for name, (s, k) in _POOLS.items()},
    **dict.fromkeys((*_ELEMENTWISE, "elementwise"), (_same_space, _elementwise)),
    "contract": (_given_space, _contraction),
    "fill": (_same_space, _moved),
    "copy": (_same_space, _moved),
    "transpose": (_transposed_space, _moved),
    "broadcast": (_broadcast_space, _moved),
    "generic": (_generic_space, _body),
    "map": (_same_space, _body),
    "reduce": (_reduced_space, _body),
}
HANDLERS: dict[str, Handler] = {f"linalg.{name}": _structured(*row) for name, row in _PARTS.items()}
HANDLERS["linalg.index"] = lambda t, op: [[t.point[attrs.integer(op, "dim")]]]
