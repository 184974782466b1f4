"""Elementary functions and activations of a vector. libm's take one value at a time."""

from math import factorial, log

import numpy as np

from riskflock.network.architecture import Activation
from riskflock.network.kernel.vectors import (
    Vector,
    fill_vector,
    is_float32,
    load,
    select_less,
    split_exponent,
    split_power_of_two,
    store,
)
from riskflock.utils.compilation import compile_subroutine

LOG_2 = log(2)
# exp(-40) is 4e-18, which is negligible beside 1 and keeps float32 products from being subnormal.
MAX_EXPONENT = 40.0
# Each tuple has a polynomial's coefficients, highest degree first. The Taylor series of 2^x for
# |x| <= 1/2, and of 2 atanh(x) / x in x^2 for x <= 1/3, are as long as their dtype needs.
EXP2_FLOAT64 = tuple(LOG_2**n / factorial(n) for n in reversed(range(14)))
EXP2_FLOAT32 = EXP2_FLOAT64[-7:]
ATANH_FLOAT64 = tuple(2 / (2 * n + 1) for n in reversed(range(16)))
ATANH_FLOAT32 = ATANH_FLOAT64[-6:]
# A minimax fit of x P(x^2) / Q(x^2) to tanh. With x clipped, its absolute error is below 2e-6.
TANH_LIMIT = 7.0
TANH_NUMERATOR = (3.99367191e-06, 0.00229266043, 0.123216894, 1.0)
TANH_DENOMINATOR = (0.00014393512, 0.0211498135, 0.456543515, 1.0)


@compile_subroutine
def evaluate_polynomial(x: Vector, coefficients: tuple[float, ...]) -> Vector:
    """Return the polynomial with `coefficients`, highest degree first, by Horner's rule."""
    result = fill_vector(x, coefficients[0])
    for coefficient in coefficients[1:]:
        result = result * x + coefficient
    return result


@compile_subroutine
def clip_magnitude(x: Vector, limit: float) -> Vector:
    """Return `x` clipped to [-limit, limit]. NaN stays NaN."""
    x = select_less(limit, x, limit, x)
    return select_less(x, -limit, -limit, x)


@compile_subroutine
def compute_exp(x: Vector) -> Vector:
    """Return exp(x), with `x` clipped to `MAX_EXPONENT` in magnitude."""
    power, remainder = split_power_of_two(clip_magnitude(x, MAX_EXPONENT) * (1 / LOG_2))
    if is_float32(x):
        return power * evaluate_polynomial(remainder, EXP2_FLOAT32)
    return power * evaluate_polynomial(remainder, EXP2_FLOAT64)


@compile_subroutine
def compute_log1p(x: Vector) -> Vector:
    """Return log(1 + x) for `x` in [0, 1], as 2 atanh(x / (2 + x))."""
    ratio = x / (x + 2)
    if is_float32(x):
        return ratio * evaluate_polynomial(ratio * ratio, ATANH_FLOAT32)
    return ratio * evaluate_polynomial(ratio * ratio, ATANH_FLOAT64)


@compile_subroutine
def compute_log(x: Vector) -> Vector:
    """Return log(x) for a positive `x`."""
    mantissa, exponent = split_exponent(x)
    return exponent * LOG_2 + compute_log1p(mantissa - 1)


@compile_subroutine
def compute_logistic(x: Vector) -> Vector:
    """Return 1 / (1 + exp(-x))."""
    return 1 / (1 + compute_exp(0 - x))


@compile_subroutine
def compute_tanh(x: Vector) -> Vector:
    """Return tanh(x), within 2e-6 in float32 and to rounding error in float64."""
    if not is_float32(x):
        return 2 * compute_logistic(x * 2) - 1
    x = clip_magnitude(x, TANH_LIMIT)
    square = x * x
    numerator = x * evaluate_polynomial(square, TANH_NUMERATOR)
    return numerator / evaluate_polynomial(square, TANH_DENOMINATOR)


@compile_subroutine
def apply_activation(activation: int, layer: np.ndarray, n_units: int) -> None:
    """Replace the net inputs of the first `n_units` of `layer` by their activations."""
    for block in range(len(layer)):
        if activation == Activation.TANH:
            for unit in range(n_units):
                store(layer, block, unit, compute_tanh(load(layer, block, unit)))
        elif activation == Activation.LOGISTIC:
            for unit in range(n_units):
                store(layer, block, unit, compute_logistic(load(layer, block, unit)))
        elif activation == Activation.RELU:
            for unit in range(n_units):
                net_input = load(layer, block, unit)
                store(layer, block, unit, select_less(net_input, 0, 0, net_input))


@compile_subroutine
def compute_derivative(activation: int, output: Vector) -> Vector:
    """Return the derivative of `activation`, given its `output`."""
    if activation == Activation.TANH:
        return 1 - output * output
    if activation == Activation.LOGISTIC:
        return output * (1 - output)
    if activation == Activation.RELU:
        return select_less(0, output, 1, 0)
    return fill_vector(output, 1)
