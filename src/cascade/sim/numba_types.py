"""Teaches Numba to see the engine's state, and each record and table in it, as one pointer.

With Numba's own tuples and arrays, each call would copy the whole state, which is slow to run and to compile.
"""

import operator
from collections.abc import Callable
from typing import Any, get_args, get_origin

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import (
    intrinsic,
    lower_builtin,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
    type_callable,
)

from cascade.sim.native import header_dtype, is_held_by_address
from cascade.sim.records import Record, Table, dtype_of, fields_of, prefetch

_BYTE, _INT = ir.IntType(8), ir.IntType(64)
_CACHE_LINE_BYTES = 64


class Fields(types.Type):
    """A pointer to the fields of a class: a record, or a part of the header."""

    def __init__(self, kind: type) -> None:
        super().__init__(f"{kind.__module__}.{kind.__name__}")
        self.kinds = fields_of(kind)
        self.in_header = not issubclass(kind, Record)
        self.layout: Any = header_dtype(kind) if self.in_header else dtype_of(kind)


class Rows(types.Type):
    """A pointer to a table's address and length."""

    def __init__(self, record: type) -> None:
        super().__init__(f"Table[{Fields(record)}]")
        self.record = Fields(record)


register_model(Fields)(models.OpaqueModel)
register_model(Rows)(models.OpaqueModel)


def _type_of(kind: Any) -> Any:
    if get_origin(kind) is Table:
        return Rows(*get_args(kind))
    dtype = dtype_of(kind)
    if dtype.names:
        return Fields(kind)
    if dtype.shape:
        return types.UniTuple(numba.from_dtype(dtype.base), *dtype.shape)
    return types.int64 if dtype.kind == "i" else numba.from_dtype(dtype)


@infer_getattr
class _Attributes(AttributeTemplate):
    key = Fields

    def generic_resolve(self, fields: Fields, name: str) -> Any:
        return _type_of(fields.kinds[name]) if name in fields.kinds else None


@lower_getattr_generic(Fields)
def _get(context: Any, builder: Any, fields: Fields, pointer: Any, name: str) -> Any:
    kind, (dtype, offset) = fields.kinds[name], fields.layout.fields[name]
    field, wanted = _plus(builder, pointer, _INT(offset)), _type_of(kind)
    if isinstance(wanted, Fields) and fields.in_header and is_held_by_address(kind):
        return _constant(builder, field, pointer.type)
    if isinstance(wanted, Fields | Rows):
        return field
    stored = types.int32 if dtype == np.int32 else wanted
    value = context.unpack_value(builder, stored, _as_pointer_to(context, builder, field, stored))
    return context.cast(builder, value, stored, wanted)


@lower_setattr_generic(Fields)
def _set(context: Any, builder: Any, signature: Any, arguments: Any, name: str) -> None:
    (fields, given), (pointer, value) = signature.args, arguments
    dtype, offset = fields.layout.fields[name]
    stored = numba.from_dtype(dtype)
    field = _as_pointer_to(context, builder, _plus(builder, pointer, _INT(offset)), stored)
    context.pack_value(builder, stored, context.cast(builder, value, given, stored), field)


@type_callable(operator.getitem)
def _type_row(_: Any) -> Callable[..., Any]:
    return lambda rows, row: (
        rows.record if isinstance(rows, Rows) and isinstance(row, types.Integer) else None
    )


@lower_builtin(operator.getitem, Rows, types.Integer)
def _row(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    (rows, index), (pointer, row) = signature.args, arguments
    offset = builder.mul(context.cast(builder, row, index, types.int64), _INT(rows.record.layout.itemsize))
    return _plus(builder, _constant(builder, pointer, pointer.type), offset)


@type_callable(len)
def _type_length(_: Any) -> Callable[..., Any]:
    return lambda rows: types.int64 if isinstance(rows, Rows) else None


@lower_builtin(len, Rows)
def _length(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return _constant(builder, _plus(builder, arguments[0], _INT(8)), _INT)


@type_callable(prefetch)
def _type_prefetch(_: Any) -> Callable[..., Any]:
    return lambda record: types.none


@lower_builtin(prefetch, Fields)
def _prefetch(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    number, size = ir.IntType(32), signature.args[0].layout.itemsize
    kind = ir.FunctionType(ir.VoidType(), [arguments[0].type, number, number, number])
    function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
    for offset in (*range(0, size, _CACHE_LINE_BYTES), size - 1):
        # The numbers mean: to be read, to be kept in every cache, and data.
        builder.call(function, [_plus(builder, arguments[0], _INT(offset)), number(0), number(3), number(1)])
    return context.get_dummy_value()


def at_address(kind: type) -> Any:
    """Return a function for compiled code, from an address to the fields that lie there."""

    @intrinsic
    def fields(_: Any, address: Any) -> Any:
        return Fields(kind)(types.int64), lambda _, builder, __, given: builder.inttoptr(
            given[0], _BYTE.as_pointer()
        )

    return fields


@intrinsic
def address_of(_: Any, fields: Any) -> Any:
    return types.int64(fields), lambda _, builder, __, given: builder.ptrtoint(given[0], _INT)


def _plus(builder: Any, pointer: Any, offset: Any) -> Any:
    return builder.gep(pointer, [offset], inbounds=True, source_etype=_BYTE)


def _as_pointer_to(context: Any, builder: Any, pointer: Any, kind: Any) -> Any:
    return builder.bitcast(pointer, context.get_data_type(kind).as_pointer())


def _constant(builder: Any, pointer: Any, kind: Any) -> Any:
    """Load from the header, which never changes, so LLVM need not load it again after each store."""
    value = builder.load(builder.bitcast(pointer, kind.as_pointer()))
    value.set_metadata("invariant.load", builder.module.add_metadata([]))
    return value
