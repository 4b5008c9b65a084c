"""A row of floats held in SIMD registers, for use inside kernels.

A loop over 32 factors is too short for the compiler's own vectoriser: most of its time goes on
overlap checks and remainders. These values have their width in their type, so there are none.
They support `+` with each other, and `*` with each other or with a number on the left.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

FLOAT = ir.FloatType()
CELLS = {types.float32: FLOAT, types.float64: ir.DoubleType()}
Width = tuple[bool, ...]
FLAGS = ("reassoc", "contract", "nsz")


class Vector(types.Type):
    def __init__(self, width: int, cell: Any = types.float32) -> None:
        self.width, self.cell, self.llvm = width, cell, ir.VectorType(CELLS[cell], width)
        super().__init__(f"Vector({width}, {cell})")

    def __reduce__(self) -> Any:
        return Vector, (self.width, self.cell)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.llvm)


def width_of(size: int) -> Width:
    """A tuple's length is part of its type, so a kernel given this is compiled for that width."""
    return (False,) * size


def _address(context: Any, builder: Any, kinds: Any, values: Any, cells: Any) -> Any:
    table = context.make_array(kinds[0])(context, builder, values[0])
    row = context.cast(builder, values[1], kinds[1], types.intp)
    first = cgutils.get_item_pointer(context, builder, kinds[0], table, [row, row.type(0)])
    return builder.bitcast(first, cells.as_pointer())


def _is_table(table: Any) -> bool:
    """A slice of a table's columns will do: only the cells of a row must lie side by side."""
    return bool(table.dtype in (*CELLS, types.int8) and table.ndim == 2 and table.layout != "F")


@intrinsic
def zeros(typing: Any, width: Any) -> Any:
    vector = Vector(len(width))
    return vector(width), lambda *_: ir.Constant(vector.llvm, None)


@intrinsic
def load(typing: Any, table: Any, row: Any, width: Any) -> Any:
    """The first `len(width)` cells of a row. Bytes are read as floats."""
    is_bytes = table.dtype == types.int8
    vector = Vector(len(width), types.float32 if is_bytes else table.dtype)
    stored = ir.VectorType(ir.IntType(8), len(width)) if is_bytes else vector.llvm

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, signature.args, values, stored)
        cells = builder.load(address, align=1, typ=stored)
        return builder.sitofp(cells, vector.llvm) if is_bytes else cells

    return (vector(table, row, width), emit) if _is_table(table) else None


@intrinsic
def store(typing: Any, table: Any, row: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(
            values[2], _address(context, builder, signature.args, values, vector.llvm), align=4
        )

    fits = _is_table(table) and table.dtype == vector.cell
    return (types.void(table, row, vector), emit) if fits else None


@intrinsic
def total(typing: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(FLOAT, [FLOAT, vector.llvm])
        name = f"llvm.vector.reduce.fadd.v{vector.width}f32"
        function = cgutils.get_or_insert_function(builder.module, kind, name)
        return builder.call(function, [FLOAT(0), values[0]], fastmath=FLAGS)

    return types.float32(vector), emit


def _define(operation: Callable[..., Any], instruction: str) -> None:
    @intrinsic
    def apply(typing: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            first, index = values[0], ir.IntType(32)
            if not isinstance(left, Vector):
                number = context.cast(builder, first, left, right.cell)
                first = builder.insert_element(ir.Constant(right.llvm, None), number, index(0))
                everywhere = ir.Constant(ir.VectorType(index, right.width), None)
                first = builder.shuffle_vector(first, first, everywhere)
            return getattr(builder, instruction)(first, values[1], flags=FLAGS)

        return right(left, right), emit

    def implementation(left: Any, right: Any) -> Any:
        return apply(left, right)

    @overload(operation)
    def choose(left: Any, right: Any) -> Any:
        return implementation if isinstance(right, Vector) else None


_define(operator.add, "fadd")
_define(operator.mul, "fmul")
