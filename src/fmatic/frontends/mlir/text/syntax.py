"""The custom syntax of each operation. `formats` explains the notation.

xDSL reads the generic syntax of any operation, but has the custom one of only some, and then not
always as MLIR prints it. With one table, both syntaxes give the same operands and properties.
"""

from __future__ import annotations

from collections.abc import Callable

from xdsl.dialects.builtin import IndexType, TensorType, VectorType, i1

from fmatic.frontends.mlir.text import region_syntax as regions
from fmatic.frontends.mlir.text import tensor_syntax as tensors
from fmatic.frontends.mlir.text.formats import Draft, Syntax
from fmatic.frontends.mlir.text.region_syntax import Types


def _nothing(types: Types) -> Types:
    return ()


def _all(types: Types) -> Types:
    return types


def _index(types: Types) -> Types:
    return [IndexType()]


def _element(types: Types) -> Types:
    return [types[0].element_type]  # type: ignore[attr-defined]


def _truth(types: Types) -> Types:
    type = types[0]
    if isinstance(type, TensorType):
        return [TensorType(i1, type.get_shape())]
    return [VectorType(i1, type.get_shape()) if isinstance(type, VectorType) else i1]


def _tensors(types: Types) -> Types:
    return [type for type in types if isinstance(type, TensorType)]


def _shuffle(d: Draft) -> Types:
    d.read("% , % ints:mask : T , T")
    type = d.types[0]
    if not isinstance(type, VectorType):
        d.parser.raise_error("expected vector types")
    count = len(d.properties["mask"].get_values())  # type: ignore[attr-defined]
    return [VectorType(type.element_type, [count, *type.get_shape()[1:]])]


def _outer_product(types: Types) -> Types:
    shape = [
        extent for type in types if isinstance(type, VectorType) for extent in type.get_shape()
    ]
    return [VectorType(_element(types)[0], shape)]


def _each_lane(types: Types) -> Types:
    return [*_element(types)] * types[0].element_count()  # type: ignore[attr-defined]


def _contract(d: Draft) -> Types:
    d.properties |= getattr(d.parser.parse_attribute(), "data", {})
    d.read("%* : T , T into T")
    return d.types[-1:]


def _transfer(format: str, results: Callable[[Types], Types]) -> Syntax:
    return Syntax(f"{format} << , % >> : T , T", results, segments=True)


def _delinearise(d: Draft) -> Types:
    d.read("% into")
    d.properties["static_basis"] = d.mixed(d.parser.Delimiter.PAREN)
    d.read(": T*")
    return d.types


def _linearise(d: Draft) -> Types:
    d.read("<< disjoint unit:disjoint >> [ %* ] by")
    d.properties["static_basis"] = d.mixed(d.parser.Delimiter.PAREN)
    d.read(": T")
    return d.types


# The syntax of an operation that is not listed, by its dialect.
_USUAL = {
    "arith": Syntax("%* : T"),
    "math": Syntax("%* : T"),
    "linalg": Syntax(regions.linalg_named, segments=True),
}
INDEX_ARITHMETIC = (
    *("add", "sub", "mul", "divs", "divu", "ceildivs", "ceildivu", "floordivs", "rems", "remu"),
    *("maxs", "maxu", "mins", "minu", "shl", "shrs", "shru", "and", "or", "xor"),
)
_CAST = Syntax("% : T to T")
_SLICE = "mixed:static_offsets mixed:static_sizes mixed:static_strides"
_PADDING = "% << nofold unit:nofold >> low mixed:static_low high mixed:static_high"
_LAYOUT = (
    "offset : mixed:static_offsets , sizes : mixed:static_sizes , strides : mixed:static_strides"
)

_ROWS = {
    "func.func util.func": Syntax(regions.function),
    "func.call util.call": Syntax("any:callee ( %* ) : F", _all),
    "func.return scf.yield affine.yield linalg.yield vector.yield": Syntax(regions.terminator),
    "scf.reduce.return memref.alloca_scope.return": Syntax(regions.terminator),
    "tensor.yield util.return tm_tensor.yield iree_linalg_ext.yield": Syntax(regions.terminator),
    "ub.poison": Syntax(": T"),
    "arith.constant": Syntax(regions.constant),
    "arith.cmpi": Syntax("cmpi:predicate , %* : T", _truth),
    "arith.cmpf": Syntax("cmpf:predicate , %* : T", _truth),
    "arith.select": Syntax("%* : T*"),
    "arith.truncf": Syntax("% << to_nearest_even >> : T to T"),
    "arith.extf arith.extsi arith.extui arith.trunci arith.bitcast": _CAST,
    "arith.sitofp arith.uitofp arith.fptosi arith.fptoui": _CAST,
    "arith.index_cast arith.index_castui": _CAST,
    "arith.addui_extended": Syntax("%* : T*", _all),
    "arith.mulsi_extended arith.mului_extended": Syntax("%* : T", lambda types: [*types, *types]),
    " ".join(f"index.{name}" for name in INDEX_ARITHMETIC): Syntax("%* attributes", _index),
    "index.cmp": Syntax("index_cmp:pred ( %* ) attributes", lambda _: [i1]),
    "index.casts index.castu": _CAST,
    "index.constant": Syntax("attributes index:value", _index),
    "index.bool.constant": Syntax("attributes any:value", lambda _: [i1]),
    "math.isnan math.isinf math.isfinite math.isnormal": Syntax("% : T", _truth),
    "math.fpowi": Syntax("%* : T , T", lambda types: types[:1]),
    "math.clampf": Syntax("% to [ %* ] : T"),
    "math.sincos": Syntax("% : T", lambda types: [*types, *types]),
    "scf.for": Syntax(regions.scf_for),
    "scf.if": Syntax(regions.scf_if),
    "scf.while": Syntax(regions.scf_while),
    "scf.condition": Syntax("( % ) attributes %* << : T* >>", _nothing),
    "scf.parallel": Syntax(regions.scf_parallel, segments=True),
    "scf.reduce": Syntax(regions.scf_reduce),
    "scf.forall": Syntax(regions.scf_forall, segments=True),
    "scf.forall.in_parallel": Syntax(regions.in_parallel),
    "scf.index_switch": Syntax(regions.scf_index_switch),
    "scf.execute_region": Syntax(regions.scope("scf.yield")),
    "cf.br": Syntax(regions.cf_br),
    "cf.cond_br": Syntax(regions.cf_cond_br, segments=True),
    "cf.switch": Syntax(regions.cf_switch, segments=True),
    "cf.assert": Syntax("% , any:msg", _nothing),
    "affine.apply affine.min affine.max": Syntax(regions.affine_apply),
    "affine.for": Syntax(regions.affine_for, segments=True),
    "affine.if": Syntax(regions.affine_if),
    "affine.parallel": Syntax(regions.affine_parallel),
    "affine.load": Syntax(regions.affine_access("%", _element)),
    "affine.vector_load": Syntax(regions.affine_access("%", lambda types: types[-1:])),
    "affine.store affine.vector_store": Syntax(regions.affine_access("% , %", _nothing)),
    "affine.prefetch": Syntax(regions.affine_access("%", _nothing, regions.PREFETCH_HINTS)),
    "affine.delinearize_index": Syntax(_delinearise),
    "affine.linearize_index": Syntax(_linearise, segments=True),
    "memref.global": Syntax(regions.global_),
    "memref.get_global": Syntax("any:name : T"),
    "memref.alloc memref.alloca": Syntax("( %* ) << [ %* ] >> : T", segments=True),
    "memref.alloca_scope": Syntax(regions.scope("memref.alloca_scope.return")),
    "memref.dealloc": Syntax("% : T", _nothing),
    "memref.load tensor.extract": Syntax("% [ %* ] : T", _element),
    "memref.store": Syntax("% , % [ %* ] : T", _nothing),
    "memref.prefetch": Syntax(f"% [ %* ] {regions.PREFETCH_HINTS} : T", _nothing),
    "memref.dim tensor.dim": Syntax("attributes % , % : T", _index),
    "memref.rank tensor.rank": Syntax("% : T", _index),
    "memref.copy": Syntax("% , % : T to T", _nothing),
    "memref.cast memref.memory_space_cast vector.type_cast": _CAST,
    "memref.assume_alignment": Syntax("% , i32:alignment : T"),
    "memref.distinct_objects": Syntax("%* : T*", _all),
    "memref.subview tensor.extract_slice": Syntax(f"% {_SLICE} : T to T", segments=True),
    "memref.reinterpret_cast": Syntax(f"% to {_LAYOUT} : T to T", segments=True),
    "memref.view": Syntax("% [ % ] [ %* ] : T to T"),
    "memref.transpose": Syntax("% map:permutation : T to T"),
    "memref.collapse_shape tensor.collapse_shape": Syntax("% any:reassociation : T into T"),
    "memref.expand_shape tensor.expand_shape": Syntax(
        "% any:reassociation output_shape mixed:static_output_shape : T into T"
    ),
    "memref.extract_strided_metadata": Syntax("% : T -> T*", lambda types: types[1:]),
    "vector.load": Syntax("% [ %* ] : T , T"),
    "vector.store": Syntax("% , % [ %* ] : T , T", _nothing),
    "vector.maskedload vector.expandload": Syntax("% [ %* ] , %* : T* into T"),
    "vector.maskedstore vector.compressstore": Syntax("% [ %* ] , %* : T*", _nothing),
    "vector.gather": Syntax("% [ %* ] [ % ] , %* : T* into T"),
    "vector.scatter": Syntax("% [ %* ] [ % ] , %* : T*", _nothing),
    "vector.scan": Syntax("kind:kind , % , % : T , T", _all),
    "vector.print": Syntax(tensors.print_),
    "vector.transfer_read": _transfer("% [ %* ] , %", lambda types: types[-1:]),
    "vector.transfer_write": _transfer("% , % [ %* ]", _tensors),
    "vector.mask": Syntax(regions.vector_mask),
    "vector.create_mask vector.splat vector.fma vector.from_elements": Syntax("%* : T"),
    "vector.to_elements": Syntax("% : T", _each_lane),
    "vector.constant_mask": Syntax("ints:mask_dim_sizes : T"),
    "vector.step": Syntax(": T"),
    "vector.broadcast vector.shape_cast vector.bitcast": _CAST,
    "vector.transpose": Syntax("% , ints:permutation : T to T"),
    "vector.shuffle": Syntax(_shuffle),
    "vector.interleave": Syntax("%* : T -> T"),
    "vector.deinterleave": Syntax("% : T -> T", lambda types: [types[1]] * 2),
    "vector.extract": Syntax("% mixed:static_position : T from T", lambda types: types[:1]),
    "vector.insert": Syntax("% , % mixed:static_position : T into T"),
    "vector.extractelement": Syntax("% [ %* << : T >> ] : T", lambda types: _element(types[-1:])),
    "vector.insertelement": Syntax("% , % [ %* << : T >> ] : T"),
    "vector.extract_strided_slice": _CAST,
    "vector.insert_strided_slice": Syntax("% , % : T into T"),
    "vector.reduction": Syntax("kind:kind , %* : T into T"),
    "vector.multi_reduction": Syntax("kind:kind , %* attributes ints:reduction_dims : T to T"),
    "vector.outerproduct": Syntax("%* : T , T", _outer_product),
    "vector.contract": Syntax(_contract),
    "linalg.generic": Syntax(regions.linalg_generic, segments=True),
    "linalg.map": Syntax(regions.linalg_payload(reduces=False)),
    "linalg.reduce": Syntax(regions.linalg_payload(reduces=True)),
    "linalg.transpose linalg.broadcast": Syntax(regions.linalg_named),
    "linalg.index": Syntax("i64:dim : T"),
    "linalg.softmax": Syntax(tensors.softmax),
    "linalg.pack": Syntax(tensors.pack, segments=True),
    "linalg.unpack": Syntax(tensors.pack),
    "tm_tensor.scan iree_linalg_ext.scan": Syntax(tensors.scan, segments=True),
    "tensor.empty": Syntax("( %* ) : T"),
    "tensor.splat": Syntax("% << [ %* ] >> : T"),
    "tensor.from_elements": Syntax("%* : T"),
    "tensor.generate": Syntax(tensors.with_body("%*", ": T", "tensor.yield")),
    "tensor.insert": Syntax("% into % [ %* ] : T"),
    "tensor.insert_slice": Syntax(f"% into % {_SLICE} : T into T", segments=True),
    "tensor.parallel_insert_slice": Syntax(
        f"% into % {_SLICE} : T into T", _nothing, segments=True
    ),
    "tensor.reshape": Syntax("% ( % ) : F"),
    "tensor.concat": Syntax("dim ( i64:dim ) %* : F"),
    "tensor.pad": Syntax(tensors.with_body(_PADDING, ": T to T", "tensor.yield"), segments=True),
    "tensor.cast tensor.bitcast builtin.unrealized_conversion_cast bufferization.clone": _CAST,
    "bufferization.to_tensor": Syntax("% << restrict >> << writable >> : T to T"),
    "bufferization.to_buffer": Syntax("% << read_only >> : T to T"),
    "bufferization.alloc_tensor": Syntax(
        "( %* ) << copy ( % ) >> << size_hint = % >> : T", segments=True
    ),
    "bufferization.materialize_in_destination": Syntax(tensors.materialise),
    "util.global": Syntax(tensors.util_global),
    "util.global.load": Syntax("<< immutable >> any:global : T"),
    "util.null hal.devices.get hal.fence.create hal.fence.await": Syntax(tensors.hal_handle),
    "hal.tensor.import hal.tensor.export": Syntax(tensors.hal_transfer),
    "hal.tensor.barrier": Syntax(tensors.hal_barrier),
    "hal.buffer_view.dim": Syntax("< % : T > [ i64:index ] : T"),
}

X86_DIALECTS = "x86vector", "x86"
_X86 = {
    "avx.bcst_to_f32.packed": Syntax("% : T -> T"),
    "avx.cvt.packed.even.indexed_to_f32": Syntax("% : T -> T"),
    "avx.cvt.packed.odd.indexed_to_f32": Syntax("% : T -> T"),
    "avx512.dot": Syntax("%* : T -> T"),
}

SYNTAX = {name: syntax for names, syntax in _ROWS.items() for name in names.split()}
SYNTAX |= {f"{dialect}.{name}": row for dialect in X86_DIALECTS for name, row in _X86.items()}


def syntax_of(name: str) -> Syntax:
    return SYNTAX.get(name) or _USUAL[name.partition(".")[0]]
