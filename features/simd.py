"""Fixed-length vectors for kernels whose rows are too short or too irregular for automatic vectorization.

These are LLVM's portable vector types, so the results are the same on every processor. The functions can be
called only inside a kernel. An operator takes two vectors of one type, or a vector and a scalar that is cast
to the vector's element type. Integers wrap around, and a comparison gives a vector of booleans.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, extending, types
from numba.core.extending import lower_builtin, models, register_model, type_callable

# numba's stubs do not drop an intrinsic's first parameter, which is the typing context.
intrinsic: Callable[..., Any] = extending.intrinsic

_INT32 = ir.IntType(32)
# The IRBuilder method or the predicate for unsigned, signed and floating-point elements.
_ARITHMETIC = {
    operator.add: ("add", "add", "fadd"),
    operator.sub: ("sub", "sub", "fsub"),
    operator.mul: ("mul", "mul", "fmul"),
    operator.truediv: (None, None, "fdiv"),
    operator.and_: ("and_", "and_", None),
    operator.or_: ("or_", "or_", None),
    operator.xor: ("xor", "xor", None),
    operator.lshift: ("shl", "shl", None),
    operator.rshift: ("lshr", "ashr", None),
}
_COMPARISONS = {operator.eq: "==", operator.ne: "!=", operator.lt: "<", operator.ge: ">="}


class _Vector(types.Type):
    def __init__(self, dtype: Any, lane_count: int) -> None:
        self.dtype = dtype
        self.lane_count = lane_count
        super().__init__(f"Vector({dtype}, {lane_count})")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lane_count))


def _define(result_type: Any, argument_types: tuple[Any, ...], emit: Callable[..., Any]) -> Any:
    """Return an intrinsic's signature and code generator. `emit` takes the context, builder and arguments."""
    return result_type(*argument_types), lambda context, builder, _, values: emit(context, builder, *values)


def _get_kind(dtype: Any) -> int:
    return 2 if isinstance(dtype, types.Float) else int(getattr(dtype, "signed", False))


def _broadcast(context: Any, builder: Any, value: Any, value_type: Any, vector: _Vector) -> Any:
    if value_type == vector:
        return value
    element = context.cast(builder, value, value_type, vector.dtype)
    first_lane = builder.insert_element(context.get_value_type(vector)(None), element, _INT32(0))
    return builder.shuffle_vector(first_lane, first_lane, ir.VectorType(_INT32, vector.lane_count)(None))


def _get_address(context: Any, builder: Any, array_type: Any, array: Any, index: Any, vector: _Vector) -> Any:
    if array_type.layout != "C" or array_type.dtype != vector.dtype:
        raise TypeError(f"expected a C-contiguous array of {vector.dtype}, got {array_type}")
    array = context.make_array(array_type)(context, builder, array)
    if context.enable_boundscheck:
        for offset in (0, vector.lane_count - 1):
            cgutils.do_boundscheck(context, builder, builder.add(index, index.type(offset)), array.nitems)
    return builder.bitcast(builder.gep(array.data, [index]), context.get_value_type(vector).as_pointer())


def _emit_comparison(builder: Any, predicate: str, dtype: Any, first: Any, second: Any) -> Any:
    compare = (builder.icmp_unsigned, builder.icmp_signed, builder.fcmp_ordered)[_get_kind(dtype)]
    return compare(predicate, first, second)


def _define_binary(first: Any, second: Any, emit: Callable[..., Any], dtype: Any = None) -> Any:
    def emit_broadcast(context: Any, builder: Any, left: Any, right: Any) -> Any:
        return emit(builder, first.dtype, left, _broadcast(context, builder, right, second, first))

    return _define(_Vector(dtype or first.dtype, first.lane_count), (first, second), emit_broadcast)


def _register_operator(function: Any) -> None:
    def emit(builder: Any, dtype: Any, left: Any, right: Any) -> Any:
        if function in _COMPARISONS:
            return _emit_comparison(builder, _COMPARISONS[function], dtype, left, right)
        return getattr(builder, str(_ARITHMETIC[function][_get_kind(dtype)]))(left, right)

    def define(first: Any, second: Any) -> Any:
        return _define_binary(first, second, emit, types.boolean if function in _COMPARISONS else None)

    def get_signature(first: Any, second: Any) -> Any:
        return define(first, second)[0] if isinstance(first, _Vector) else None

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return define(*signature.args)[1](context, builder, signature, values)

    type_callable(function)(lambda _: get_signature)
    lower_builtin(function, _Vector, types.Any)(generate_code)


for _function in (*_ARITHMETIC, *_COMPARISONS):
    _register_operator(_function)


@intrinsic(prefer_literal=True)
def fill(_: Any, value: Any, lane_count: Any) -> Any:
    """Return a vector with the scalar `value` in every lane. `lane_count` is a compile-time constant."""
    vector = _Vector(types.unliteral(value), lane_count.literal_value)
    return _define(
        vector,
        (value, lane_count),
        lambda context, builder, scalar, _: _broadcast(context, builder, scalar, value, vector),
    )


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, index: Any, lane_count: Any) -> Any:
    """Return `array.flat[index : index + lane_count]`, which must lie within the array."""
    vector = _Vector(array.dtype, lane_count.literal_value)

    def emit(context: Any, builder: Any, values: Any, start: Any, _: Any) -> Any:
        return builder.load(_get_address(context, builder, array, values, start, vector), align=1)

    return _define(vector, (array, types.intp, lane_count), emit)


@intrinsic(prefer_literal=True)
def load_padded(_: Any, array: Any, index: Any, lane_count: Any) -> Any:
    """Like `load`, but the lanes beyond the end of the array are 0."""
    vector = _Vector(array.dtype, lane_count.literal_value)

    def emit(context: Any, builder: Any, values: Any, start: Any, _: Any) -> Any:
        source = context.make_array(array)(context, builder, values)
        vector_type = context.get_value_type(vector)
        remaining = builder.sub(source.nitems, start)
        address = builder.gep(source.data, [start])
        if context.enable_boundscheck:
            cgutils.do_boundscheck(context, builder, start, source.nitems)
        direct_block = builder.block
        with cgutils.if_unlikely(builder, builder.icmp_signed("<", remaining, start.type(vector.lane_count))):
            padded = cgutils.alloca_once_value(builder, vector_type(None))
            cgutils.raw_memcpy(builder, padded, address, remaining, source.itemsize)
            padded_address = builder.bitcast(padded, address.type)
            padded_block = builder.block
        selected = builder.phi(address.type)
        selected.add_incoming(address, direct_block)
        selected.add_incoming(padded_address, padded_block)
        return builder.load(builder.bitcast(selected, vector_type.as_pointer()), align=1)

    return _define(vector, (array, types.intp, lane_count), emit)


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write `vector` to `array.flat[index:]`. All lanes must lie within the array."""

    def emit(context: Any, builder: Any, values: Any, start: Any, lanes: Any) -> Any:
        builder.store(lanes, _get_address(context, builder, array, values, start, vector), align=1)
        return context.get_dummy_value()

    return _define(types.none, (array, types.intp, vector), emit)


@intrinsic
def convert(_: Any, vector: Any, number_class: Any) -> Any:
    """Convert each lane as NumPy's `astype` does. Floats convert only to and from signed integers."""
    result = _Vector(number_class.instance_type, vector.lane_count)
    source_kind = _get_kind(vector.dtype)
    if source_kind == 2 or _get_kind(result.dtype) == 2:
        method = "fptosi" if source_kind == 2 else ("uitofp", "sitofp")[source_kind]
    elif vector.dtype != types.boolean and result.dtype.bitwidth < vector.dtype.bitwidth:
        method = "trunc"
    else:
        method = ("zext", "sext")[source_kind]

    def emit(context: Any, builder: Any, lanes: Any, _: Any) -> Any:
        return getattr(builder, method)(lanes, context.get_value_type(result))

    return _define(result, (vector, number_class), emit)


@intrinsic
def split_pairs(_: Any, vector: Any, number_class: Any) -> Any:
    """Return the even and the odd lanes, which must be nonnegative, as integers once or twice as wide."""
    half = _Vector(number_class.instance_type, vector.lane_count // 2)

    def emit(context: Any, builder: Any, lanes: Any, _: Any) -> Any:
        # Shifts of little-endian pairs compile to fewer instructions than shuffles.
        bit_width = vector.dtype.bitwidth
        pair_type = ir.VectorType(ir.IntType(2 * bit_width), half.lane_count)
        pairs = builder.bitcast(lanes, pair_type)
        parts = [
            builder.and_(pairs, pair_type((1 << bit_width) - 1)),
            builder.lshr(pairs, pair_type(bit_width)),
        ]
        if half.dtype.bitwidth < 2 * bit_width:
            parts = [builder.trunc(part, context.get_value_type(half)) for part in parts]
        return context.make_tuple(builder, types.UniTuple(half, 2), parts)

    return _define(types.UniTuple(half, 2), (vector, number_class), emit)


@intrinsic
def select(_: Any, condition: Any, first: Any, second: Any) -> Any:
    """Return the lanes of the vector `first` where `condition` is true, and those of `second` elsewhere."""

    def emit(context: Any, builder: Any, is_first: Any, left: Any, right: Any) -> Any:
        return builder.select(is_first, left, _broadcast(context, builder, right, second, first))

    return _define(first, (condition, first, second), emit)


def _define_extreme(predicate: str, first: Any, second: Any) -> Any:
    def emit(builder: Any, dtype: Any, left: Any, right: Any) -> Any:
        return builder.select(_emit_comparison(builder, predicate, dtype, left, right), left, right)

    return _define_binary(first, second, emit)


@intrinsic
def minimum(_: Any, first: Any, second: Any) -> Any:
    """Return the smaller value in each lane."""
    return _define_extreme("<", first, second)


@intrinsic
def maximum(_: Any, first: Any, second: Any) -> Any:
    """Return the larger value in each lane."""
    return _define_extreme(">", first, second)


@intrinsic
def subtract_absolute(_: Any, first: Any, second: Any) -> Any:
    """Return the absolute difference of integers in each lane."""

    def emit(builder: Any, dtype: Any, left: Any, right: Any) -> Any:
        is_less = _emit_comparison(builder, "<", dtype, left, right)
        return builder.sub(builder.select(is_less, right, left), builder.select(is_less, left, right))

    return _define_binary(first, second, emit)


@intrinsic
def sum_lanes(_: Any, vector: Any) -> Any:
    """Return the sum of an integer vector's lanes as int64."""

    def emit(context: Any, builder: Any, lanes: Any) -> Any:
        wide_type = ir.VectorType(ir.IntType(64), vector.lane_count)
        wide = (builder.sext if vector.dtype.signed else builder.zext)(lanes, wide_type)
        function_type = ir.FunctionType(wide_type.element, [wide_type])
        name = f"llvm.vector.reduce.add.v{vector.lane_count}i64"
        return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), [wide])

    return _define(types.int64, (vector,), emit)


def _emit_packed_bits(builder: Any, lanes: Any) -> Any:
    return builder.zext(builder.bitcast(lanes, ir.IntType(lanes.type.count)), ir.IntType(64))


@intrinsic
def pack_bits(_: Any, condition: Any) -> Any:
    """Return an int64 whose bit k is lane k of a boolean vector with fewer than 64 lanes."""
    return _define(types.int64, (condition,), lambda _, builder, lanes: _emit_packed_bits(builder, lanes))


@intrinsic
def count_true(_: Any, condition: Any) -> Any:
    """Return the number of true lanes in a boolean vector with fewer than 64 lanes."""

    def emit(context: Any, builder: Any, lanes: Any) -> Any:
        return builder.ctpop(_emit_packed_bits(builder, lanes))

    return _define(types.int64, (condition,), emit)


@intrinsic
def find_lowest_bit(_: Any, bits: Any) -> Any:
    """Return the index of the lowest set bit of a nonzero result of `pack_bits`."""
    return _define(bits, (bits,), lambda _, builder, value: builder.cttz(value, cgutils.true_bit))


@intrinsic(prefer_literal=True)
def enumerate_lanes(_: Any, number_class: Any, lane_count: Any) -> Any:
    """Return the vector 0, 1, 2 and so on."""
    vector = _Vector(number_class.instance_type, lane_count.literal_value)
    lanes = list(range(vector.lane_count))
    return _define(
        vector, (number_class, lane_count), lambda context, *_: context.get_value_type(vector)(lanes)
    )
