"""MLIR text to one generic `Op`. See `ir` for the structure and `attributes` for the values."""

from ascend_sim.mlir.affine import AffineMap, IntegerSet
from ascend_sim.mlir.attributes import (
    CMPF_PREDICATES,
    CMPI_PREDICATES,
    DenseAttr,
    DialectAttr,
    FloatAttr,
    IntAttr,
    SymbolRef,
)
from ascend_sim.mlir.ir import Block, Loc, Op, Position, Region, Value
from ascend_sim.mlir.reading import parse
from ascend_sim.mlir.types import (
    DYNAMIC,
    FunctionType,
    MemRefType,
    OpaqueType,
    ScalarType,
    ShapedType,
    StridedLayout,
    TensorType,
    Type,
    VectorType,
)

__all__ = [
    "CMPF_PREDICATES",
    "CMPI_PREDICATES",
    "DYNAMIC",
    "AffineMap",
    "Block",
    "DenseAttr",
    "DialectAttr",
    "FloatAttr",
    "FunctionType",
    "IntAttr",
    "IntegerSet",
    "Loc",
    "MemRefType",
    "Op",
    "OpaqueType",
    "Position",
    "Region",
    "ScalarType",
    "ShapedType",
    "StridedLayout",
    "SymbolRef",
    "TensorType",
    "Type",
    "Value",
    "VectorType",
    "parse",
]
