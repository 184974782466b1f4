"""A SIMD vector type for Numba: one cache line of floats, with arithmetic operators.

LLVM maps it to the processor's registers, whatever their width. Numba's automatic vectorization
cannot keep a matrix product's accumulators in registers across a loop of unknown length.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from riskflock.network.blocks import VECTOR_BYTES

type Vector = Any  # a value of `VectorType` in compiled code
type Lowering = tuple[Any, Callable[..., ir.Value]]  # a signature, and its code generator

MANTISSA_BITS = {32: 23, 64: 52}
EXPONENT_BIAS = {32: 127, 64: 1023}
INSTRUCTIONS = {
    operator.add: "fadd",
    operator.sub: "fsub",
    operator.mul: "fmul",
    operator.truediv: "fdiv",
}


class VectorType(types.Type):
    """The Numba type of a vector whose lanes have type `dtype`."""

    def __init__(self, dtype: types.Float) -> None:
        self.dtype = dtype
        self.lane_count = 8 * VECTOR_BYTES // dtype.bitwidth
        super().__init__(f"Vector({dtype})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: VectorType) -> None:
        lane_type = manager.lookup(vector_type.dtype).get_value_type()
        super().__init__(manager, vector_type, ir.VectorType(lane_type, vector_type.lane_count))


def _broadcast(builder: ir.IRBuilder, scalar: ir.Value, lane_count: int) -> ir.Value:
    undefined = ir.Constant(ir.VectorType(scalar.type, lane_count), ir.Undefined)
    vector = builder.insert_element(undefined, scalar, cgutils.int32_t(0))
    lane_indices = ir.Constant(ir.VectorType(cgutils.int32_t, lane_count), None)
    return builder.shuffle_vector(vector, undefined, lane_indices)


def _find_vector_type(*operand_types: types.Type) -> VectorType | None:
    return next((operand for operand in operand_types if isinstance(operand, VectorType)), None)


def _convert_operands(context: Any, builder: ir.IRBuilder, signature: Any, operands: Any) -> Any:
    """Return `operands` with each scalar broadcast to the signature's return type."""
    vector_type = signature.return_type
    vectors = []
    for operand, operand_type in zip(operands, signature.args, strict=True):
        if not isinstance(operand_type, VectorType):
            scalar = context.cast(builder, operand, operand_type, vector_type.dtype)
            operand = _broadcast(builder, scalar, vector_type.lane_count)
        vectors.append(operand)
    return vectors


def _register_operator(function: Callable[..., Any], instruction: str) -> None:
    @type_callable(function)
    def create_typer(context: Any) -> Callable[..., VectorType | None]:
        return lambda left, right: _find_vector_type(left, right)

    @lower_builtin(function, VectorType, VectorType)
    @lower_builtin(function, VectorType, types.Number)
    @lower_builtin(function, types.Number, VectorType)
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, operands: Any) -> ir.Value:
        vectors = _convert_operands(context, builder, signature, operands)
        # "contract" permits fused multiply-adds.
        return getattr(builder, instruction)(*vectors, flags=["contract"])


for _function, _instruction in INSTRUCTIONS.items():
    _register_operator(_function, _instruction)


def _get_pointer(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
    """Return the address of `array[i, j]`, for `arguments` that begin with array, i and j."""
    array_type = signature.args[0]
    array = context.make_array(array_type)(context, builder, arguments[0])
    indices = [*arguments[1:3], cgutils.intp_t(0)]
    # With a constant lane count in the shape, the compiler can fold offsets into instructions.
    vector_type = VectorType(array_type.dtype)
    shape = [
        *cgutils.unpack_tuple(builder, array.shape)[:2],
        cgutils.intp_t(vector_type.lane_count),
    ]
    pointer = cgutils.get_item_pointer2(context, builder, array.data, shape, None, "C", indices)
    return builder.bitcast(pointer, context.get_value_type(vector_type).as_pointer())


@intrinsic
def load(typing_context: Any, array: Any, i: Any, j: Any) -> Lowering | None:
    """Return the vector `array[i, j]` of a C-contiguous array of shape (m, n, lane_count)."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        return builder.load(_get_pointer(context, builder, signature, arguments), align=1)

    if array.layout != "C":
        return None
    return VectorType(array.dtype)(array, types.intp, types.intp), generate


@intrinsic
def store(typing_context: Any, array: Any, i: Any, j: Any, vector: Any) -> Lowering | None:
    """Assign `vector` to `array[i, j]`, in an array such as `load` reads."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        builder.store(arguments[3], _get_pointer(context, builder, signature, arguments), align=1)
        return context.get_dummy_value()

    if array.layout != "C":
        return None
    return types.none(array, types.intp, types.intp, VectorType(array.dtype)), generate


@intrinsic
def fill_vector(typing_context: Any, like: Any, value: Any) -> Lowering:
    """Return a vector with `value` in every lane, and the dtype of the array or vector `like`."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        return _broadcast(builder, arguments[1], signature.return_type.lane_count)

    return VectorType(like.dtype)(like, like.dtype), generate


@intrinsic
def is_float32(typing_context: Any, like: Any) -> Lowering:
    """Return whether the array or vector `like` has dtype float32, as a compile-time constant."""
    return types.boolean(like), lambda *_: cgutils.bool_t(like.dtype == types.float32)


@intrinsic
def select_less(typing_context: Any, left: Any, right: Any, less: Any, other: Any) -> Lowering:
    """Return `less` in the lanes where `left < right`, and `other` elsewhere, as for NaN."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, operands: Any) -> ir.Value:
        vectors = _convert_operands(context, builder, signature, operands)
        return builder.select(builder.fcmp_ordered("<", *vectors[:2]), *vectors[2:])

    vector_type: Any = _find_vector_type(left, right)
    return vector_type(left, right, less, other), generate


@intrinsic
def sum_lanes(typing_context: Any, vector: Any) -> Lowering:
    """Return the sum of the lanes of `vector`, added pairwise."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        value = arguments[0]
        while half := value.type.count // 2:
            mask_type = ir.VectorType(cgutils.int32_t, half)
            masks = [mask_type(list(range(start, start + half))) for start in (0, half)]
            value = builder.fadd(*(builder.shuffle_vector(value, value, mask) for mask in masks))
        return builder.extract_element(value, cgutils.int32_t(0))

    return vector.dtype(vector), generate


def _make_integer_vector(vector_type: VectorType, value: int) -> ir.Constant:
    lane_count = vector_type.lane_count
    return ir.VectorType(ir.IntType(vector_type.dtype.bitwidth), lane_count)([value] * lane_count)


@intrinsic
def split_power_of_two(typing_context: Any, vector: Any) -> Lowering:
    """Return `2^n` and `vector - n` for the nearest integer n, which is a valid exponent."""
    mantissa_bits = MANTISSA_BITS[vector.dtype.bitwidth]
    # After this is added, the low bits of the mantissa hold the biased exponent of 2^n.
    offset = 1.5 * 2**mantissa_bits + EXPONENT_BIAS[vector.dtype.bitwidth]

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        value = arguments[0]
        offsets = value.type([offset] * vector.lane_count)
        shifted = builder.fadd(value, offsets)
        shift = _make_integer_vector(vector, mantissa_bits)
        power = builder.bitcast(
            builder.shl(builder.bitcast(shifted, shift.type), shift), value.type
        )
        remainder = builder.fsub(value, builder.fsub(shifted, offsets))
        return context.make_tuple(builder, signature.return_type, [power, remainder])

    return types.UniTuple(vector, 2)(vector), generate


@intrinsic
def split_exponent(typing_context: Any, vector: Any) -> Lowering:
    """Return m in [1, 2) and the integer n for which the positive `vector` equals `m * 2^n`."""
    mantissa_bits = MANTISSA_BITS[vector.dtype.bitwidth]
    bias = EXPONENT_BIAS[vector.dtype.bitwidth]

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        float_type = arguments[0].type
        shift = _make_integer_vector(vector, mantissa_bits)
        bits = builder.bitcast(arguments[0], shift.type)
        exponent = builder.sub(builder.ashr(bits, shift), _make_integer_vector(vector, bias))
        mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, shift)), float_type)
        parts = [mantissa, builder.sitofp(exponent, float_type)]
        return context.make_tuple(builder, signature.return_type, parts)

    return types.UniTuple(vector, 2)(vector), generate
