"""The custom syntax that no format describes: definitions, regions, branches and affine maps.

Each function reads what follows the operation's name, and gives its result types.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from xdsl.dialects import builtin
from xdsl.dialects.builtin import AffineMapAttr, ArrayAttr, DictionaryAttr, IndexType, StringAttr
from xdsl.ir import Attribute, Block, Region, SSAValue
from xdsl.ir.affine import AffineExpr, AffineMap
from xdsl.parser import Parser

from fmatic.frontends.mlir.text.formats import Draft, integers, spelt
from fmatic.frontends.mlir.text.parser import Expressions, SourceParser

Types = Sequence[Attribute]
_PAREN, _SQUARE = Parser.Delimiter.PAREN, Parser.Delimiter.SQUARE
# MLIR's `AtomicRMWKind`, in the order of its numbers.
REDUCTIONS = (
    *("addf", "addi", "andi", "assign", "maximumf", "maxnumf", "maxs", "maxu"),
    *("minimumf", "minnumf", "mins", "minu", "mulf", "muli", "ori", "xori"),
)


def function(d: Draft) -> Types:
    parser = d.parser
    if visibility := parser.parse_optional_visibility_keyword():
        d.properties["sym_visibility"] = visibility
    d.properties["sym_name"] = parser.parse_symbol_name()
    named: list[Parser.Argument] = []
    notes: list[DictionaryAttr] = []

    def argument() -> Attribute:
        found = parser.parse_optional_argument()
        named.extend([found] if found else [])
        type = found.type if found else parser.parse_type()
        notes.append(DictionaryAttr(parser.parse_optional_attr_dict()))
        parser.parse_optional_location()
        return type

    inputs = parser.parse_comma_separated_list(_PAREN, argument)
    d.properties["function_type"] = builtin.FunctionType.from_lists(inputs, d.result_types())
    if any(note.data for note in notes):
        d.properties["arg_attrs"] = ArrayAttr(notes)
    if d.accept("attributes"):
        parser.parse_optional_attr_dict()
    d.regions.append(parser.parse_optional_region(named or None) or Region())
    return ()


def global_(d: Draft) -> Types:
    if visibility := d.parser.parse_optional_str_literal():
        d.properties["sym_visibility"] = StringAttr(visibility)
    d.read("<< constant unit:constant >>")
    d.properties["sym_name"] = d.parser.parse_symbol_name()
    d.read(": any:type")
    if not d.accept("="):
        return ()
    type = d.properties["type"]
    if d.accept("uninitialized") or not isinstance(type, builtin.MemRefType):
        d.properties["initial_value"] = builtin.UnitAttr()
    else:
        tensor = builtin.TensorType(type.element_type, type.get_shape())
        if isinstance(d.parser, SourceParser) and d.accept("dense_resource"):
            d.properties["initial_value"] = d.parser.parse_resource(tensor)
        else:
            d.expect("dense")
            d.properties["initial_value"] = d.parser.parse_dense_int_or_fp_elements_attr(tensor)
    return ()


def constant(d: Draft) -> Types:
    d.attributes()
    start = d.parser.pos
    value = d.properties["value"] = d.parser.parse_attribute()
    type = getattr(value, "type", None)
    return [type] if type else d.parser.raise_error("expected a number and its type", start)


def terminator(d: Draft) -> Types:
    d.attributes()
    d.read("%* : T*" if d.sees("%") else "")
    return ()


def _name(d: Draft) -> Parser.UnresolvedArgument:
    name = d.parser.parse_argument(expect_type=False)
    d.parser.parse_optional_location()
    return name


def _indices(d: Draft) -> list[Parser.Argument]:
    return d.parser.parse_comma_separated_list(_PAREN, lambda: _name(d).resolve(IndexType()))


def _assignments(d: Draft, present: bool) -> list[Parser.Argument]:
    """`(%inner = %outer, ...)`, whose outer values make one group."""
    group: list[SSAValue] = []

    def assignment() -> Parser.Argument:
        name = _name(d)
        d.expect("=")
        group.append(d.operand())
        return name.resolve(group[-1].type)

    d.groups.append(group)
    return d.parser.parse_comma_separated_list(_PAREN, assignment) if present else []


def scf_for(d: Draft) -> Types:
    d.read("<< unsigned unit:unsignedCmp >>")
    index = _name(d)
    d.read("= % to % step %")
    carried = _assignments(d, d.accept("iter_args"))
    results = d.result_types()
    type = d.parser.parse_type() if d.accept(":") else IndexType()
    d.region([index.resolve(type), *carried], "scf.yield")
    return results


def _branches(d: Draft, end: str) -> Types:
    results = d.result_types()
    d.region(end=end)
    if d.accept("else"):
        d.region(end=end)
    else:
        d.regions.append(Region())
    return results


def scf_if(d: Draft) -> Types:
    d.read("%")
    return _branches(d, "scf.yield")


def scf_while(d: Draft) -> Types:
    carried = _assignments(d, d.sees("("))
    d.read(": F")
    d.region(carried or None)
    d.expect("do")
    d.region()
    d.accept("attributes")
    return d.types


def scf_parallel(d: Draft) -> Types:
    indices = _indices(d)
    d.read("= ( %* ) to ( %* ) step ( %* ) << init ( %* ) >>")
    results = d.result_types()
    d.region(indices, "scf.reduce")
    return results


def scf_reduce(d: Draft) -> Types:
    d.read("<< ( %* : T* ) >>")
    for index in range(len(d.groups[0])):
        d.read("," if index else "")
        d.region()
    return ()


def scf_forall(d: Draft) -> Types:
    def after(word: str) -> Attribute:
        d.expect(word)
        return d.mixed(_PAREN)

    indices = _indices(d)
    if d.accept("in"):
        d.groups.append([])
        bounds = integers([0] * len(indices)), d.mixed(_PAREN), integers([1] * len(indices))
        d.groups.append([])
    else:
        bounds = after("="), after("to"), after("step")
    shared = _assignments(d, d.accept("shared_outs"))
    results = d.result_types()
    names = "staticLowerBound", "staticUpperBound", "staticStep"
    d.properties.update(zip(names, bounds, strict=True))
    d.region([*indices, *shared], "scf.forall.in_parallel")
    return results


def in_parallel(d: Draft) -> Types:
    d.region()
    return ()


def scf_index_switch(d: Draft) -> Types:
    d.read("% attributes")
    results = d.result_types()
    cases = []
    while d.accept("case"):
        cases.append(d.parser.parse_integer())
        d.region(end="scf.yield")
    d.expect("default")
    d.region(end="scf.yield")
    d.regions.insert(0, d.regions.pop())
    d.properties["cases"] = integers(cases)
    return results


def scope(end: str) -> Callable[[Draft], Types]:
    def read(d: Draft) -> Types:
        results = d.result_types()
        d.accept("no_inline")
        d.region(end=end)
        return results

    return read


def _successor(d: Draft) -> None:
    d.successors.append(d.parser.parse_successor())
    d.read("<< ( %* : T* ) >>")


def cf_br(d: Draft) -> Types:
    _successor(d)
    return ()


def cf_cond_br(d: Draft) -> Types:
    d.read("% << weights ( ints:weights ) >> ,")
    _successor(d)
    d.expect(",")
    _successor(d)
    return ()


def cf_switch(d: Draft) -> Types:
    d.read("% : T , [ default :")
    _successor(d)
    cases = []
    while d.accept(",") and not d.sees("]"):
        cases.append(d.parser.parse_integer())
        d.expect(":")
        _successor(d)
    d.expect("]")
    if cases:
        d.properties["case_values"] = spelt(f"dense<{cases}> : vector<{len(cases)}x{d.types[0]}>")
    d.properties["case_operand_segments"] = integers(list(map(len, d.groups[2:])), builtin.i32)
    d.groups[2:] = [[value for group in d.groups[2:] for value in group]]
    return ()


def _applied(d: Draft) -> Attribute:
    """An affine map or set, whose dimensions and symbols make one group."""
    found = d.parser.parse_attribute()
    d.read("( %* ) << [ %* ] >>")
    d.groups[-2:] = [d.groups[-2] + d.groups[-1]]
    return found


def affine_apply(d: Draft) -> Types:
    d.properties["map"] = _applied(d)
    return [IndexType()]


def affine_if(d: Draft) -> Types:
    d.properties["condition"] = _applied(d)
    return _branches(d, "affine.yield")


def _bound(d: Draft) -> Attribute:
    if d.sees("#") or d.sees("affine_map"):
        return _applied(d)
    d.groups.append([d.operand()] if d.sees("%") else [])
    if d.groups[-1]:
        return AffineMapAttr(AffineMap(0, 1, (AffineExpr.symbol(0),)))
    return AffineMapAttr(AffineMap(0, 0, (AffineExpr.constant(d.parser.parse_integer()),)))


def affine_for(d: Draft) -> Types:
    index = _name(d).resolve(IndexType())
    d.read("= << max >>")
    d.properties["lowerBoundMap"] = _bound(d)
    d.read("to << min >>")
    d.properties["upperBoundMap"] = _bound(d)
    step = d.parser.parse_integer() if d.accept("step") else 1
    d.properties["step"] = builtin.IntegerAttr(step, IndexType())
    carried = _assignments(d, d.accept("iter_args"))
    results = d.result_types()
    d.region([index, *carried], "affine.yield")
    return results


def _expressions(
    d: Draft, delimiter: Parser.Delimiter, extreme: str = ""
) -> tuple[Attribute, list[int]]:
    """Expressions of values, as a map over a new group, and the number in each `extreme(...)`."""
    values: dict[SSAValue, int] = {}

    def leaf() -> AffineExpr | None:
        if d.accept("symbol"):
            with d.parser.in_parens():
                return leaf()
        if not d.sees("%"):
            return None
        return AffineExpr.dimension(values.setdefault(d.operand(), len(values)))

    def expression() -> AffineExpr:
        return Expressions(d.parser._parser_state)._parse_affine_expr(leaf)

    def run() -> list[AffineExpr]:
        if extreme and d.accept(extreme):
            return d.parser.parse_comma_separated_list(_PAREN, expression)
        return [expression()]

    runs = d.parser.parse_comma_separated_list(delimiter, run)
    d.groups.append(list(values))
    results = tuple(result for run in runs for result in run)
    return AffineMapAttr(AffineMap(len(values), 0, results)), list(map(len, runs))


PREFETCH_HINTS = ", writes:isWrite , locality < i32:localityHint > , cache:isDataCache"


def affine_access(
    before: str, results: Callable[[Types], Types], after: str = ""
) -> Callable[[Draft], Types]:
    def read(d: Draft) -> Types:
        d.read(before)
        d.properties["map"] = _expressions(d, _SQUARE)[0]
        d.read(f"{after} : T*")
        return results(d.types)

    return read


def affine_parallel(d: Draft) -> Types:
    indices = _indices(d)
    for word, side, extreme in ("=", "lower", "max"), ("to", "upper", "min"):
        d.expect(word)
        d.properties[f"{side}BoundsMap"], sizes = _expressions(d, _PAREN, extreme)
        groups = f"dense<{sizes if sizes else ''}> : tensor<{len(sizes)}xi32>"
        d.properties[f"{side}BoundsGroups"] = spelt(groups)
    listed = d.parser.parse_comma_separated_list
    steps = listed(_PAREN, d.parser.parse_integer) if d.accept("step") else [1] * len(indices)
    d.properties["steps"] = ArrayAttr(builtin.IntegerAttr(step, 64) for step in steps)
    kinds = listed(_PAREN, lambda: d.choice(REDUCTIONS)) if d.accept("reduce") else []
    d.properties["reductions"] = ArrayAttr(kinds)
    results = d.result_types()
    d.region(indices, "affine.yield")
    return results


def vector_mask(d: Draft) -> Types:
    d.read("% << , % >>")
    d.region(end="vector.yield")
    d.read(": T")
    block = d.regions[0].block
    if block.first_op and block.last_op:
        block.last_op.operands = block.first_op.results
    return d.type_list() if d.accept("->") else ()


ARRAYS = "<< ins ( %* : T* ) >> outs ( %* : T* )"


def linalg_named(d: Draft) -> Types:
    d.read("<< kind = any:kind >> << indexing_maps = any:indexing_maps >> attributes")
    d.read(f"{ARRAYS} << permutation = ints:permutation >> << dimensions = ints:dimensions >>")
    d.attributes()
    return d.result_types() or _implied_results(d)


def _implied_results(d: Draft) -> Types:
    """Where the syntax leaves them out, there is one for each output that is a tensor."""
    return [value.type for value in d.groups[-1] if isinstance(value.type, builtin.TensorType)]


def linalg_generic(d: Draft) -> Types:
    d.read(f"attributes {ARRAYS} << attrs = attributes >>")
    kinds = d.properties.get("iterator_types")
    if isinstance(kinds, ArrayAttr):
        d.properties["iterator_types"] = ArrayAttr(
            spelt(f"#linalg.iterator_type<{kind.data}>") if isinstance(kind, StringAttr) else kind
            for kind in kinds
        )
    d.region()
    return d.result_types()


def linalg_payload(reduces: bool) -> Callable[[Draft], Types]:
    """`linalg.map` and `linalg.reduce`, whose body may be just the name of one operation."""

    def read(d: Draft) -> Types:
        parser, short = d.parser, None
        if d.accept("{"):
            short = parser._get_op_by_name(parser.parse_identifier())
            properties = parser.parse_optional_attr_dict()
            d.expect("}")
        d.read(f"{ARRAYS} << dimensions = ints:dimensions >> attributes")
        if short is None:
            d.region(parser.parse_comma_separated_list(_PAREN, lambda: _argument(d)))
            return _implied_results(d)
        block = Block(arg_types=[getattr(type, "element_type", type) for type in d.types])
        *inputs, output = block.args
        operands = [output, *inputs] if reduces else inputs
        op = short.create(operands=operands, result_types=[output.type], properties=properties)
        block.add_ops([op, parser.ctx.get_op("linalg.yield").create(operands=op.results)])
        d.regions.append(Region(block))
        return _implied_results(d)

    return read


def _argument(d: Draft) -> Parser.Argument:
    argument = d.parser.parse_argument()
    d.parser.parse_optional_location()
    return argument
