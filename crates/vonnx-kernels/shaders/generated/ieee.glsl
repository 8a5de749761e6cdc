// IEEE 754's operations for one type of float, whatever the driver would simplify, approximate or flush.
// Needs e_T, the integer type e_I of the same width, e_WIDTH, the bits of the fraction e_FRACTION, e_BIAS, and
// e_bits() and e_from_bits() between the two types.
//
// Many devices treat a subnormal as zero in every float instruction, so what must see one reads its bits.
// Each comparison is bound to a name first, since `&&` on anything longer is compiled to a branch.

// `precise` stops reordering and contraction. Outside a function it would spread to all that the operands come from.
e_T e_add(e_T a, e_T b) { precise e_T sum = a + b; return sum; }
e_T e_sub(e_T a, e_T b) { precise e_T difference = a - b; return difference; }
e_T e_mul(e_T a, e_T b) { precise e_T product = a * b; return product; }

#define e_SIGN (e_I(1) << (e_WIDTH - 1))
#define e_TWO_TO(exponent) e_from_bits(e_I(e_BIAS + (exponent)) << e_FRACTION)

e_I e_size_bits(e_T x) { return e_bits(x) & ~e_SIGN; }
e_T e_abs(e_T x) { return e_from_bits(e_size_bits(x)); }
e_T e_neg(e_T x) { return e_from_bits(e_bits(x) ^ e_SIGN); }
e_T e_with_sign_of(e_T magnitude, e_T x) { return e_from_bits(e_bits(magnitude) | (e_bits(x) & e_SIGN)); }

bool e_is_nonzero(e_T x) { return e_size_bits(x) != e_I(0); }
bool e_is_below_normal(e_T x) { return e_size_bits(x) < e_I(1) << e_FRACTION; }

// An integer that is ordered as the numbers are, with both zeros equal. The float comparisons rule out NaN.
e_I e_rank(e_T x) {
    e_I sign = e_bits(x) >> (e_WIDTH - 1);
    return (e_size_bits(x) ^ sign) - sign;
}

bool e_equal(e_T a, e_T b) { bool nearly = a == b, exactly = e_rank(a) == e_rank(b); return nearly && exactly; }
bool e_less(e_T a, e_T b) { bool nearly = a <= b, exactly = e_rank(a) < e_rank(b); return nearly && exactly; }
bool e_at_most(e_T a, e_T b) { bool nearly = a <= b, exactly = e_rank(a) <= e_rank(b); return nearly && exactly; }
bool e_is_positive(e_T x) { bool nearly = x >= e_T(0), exactly = e_bits(x) > e_I(0); return nearly && exactly; }
bool e_is_negative(e_T x) { bool nearly = x <= e_T(0), exactly = (e_bits(x) ^ e_SIGN) > e_I(0); return nearly && exactly; }

// The first operand, unless the second beats it or is NaN. Choosing between floats may become a `max`, with its own
// idea of which zero is greater.
e_T e_pick(e_T a, e_T b, bool beats) {
    bool is_nan = isnan(b);
    e_I first = e_bits(a), second = e_bits(b);
    return e_from_bits(beats || is_nan ? second : first);
}

e_T e_max(e_T a, e_T b) { return e_pick(a, b, e_less(a, b)); }
e_T e_min(e_T a, e_T b) { return e_pick(a, b, e_less(b, a)); }

// A number that rounds up and down to the same integers, and is not subnormal.
e_T e_for_rounding(e_T x) {
    bool is_small = e_is_below_normal(x), is_nonzero = e_is_nonzero(x);
    e_T stand_in = e_with_sign_of(e_T(0.5), x);
    return is_small && is_nonzero ? stand_in : x;
}

// x times 2^(2 e_WIDTH), exactly.
e_T e_lifted(e_T x) {
    e_T counted = e_with_sign_of(e_mul(e_T(e_size_bits(x)), e_TWO_TO(2 * e_WIDTH + 1 - e_BIAS - e_FRACTION)), x);
    e_T scaled = e_mul(x, e_TWO_TO(2 * e_WIDTH));
    return e_is_below_normal(x) ? counted : scaled;
}

// Whether the rounding errors of products near x could be subnormal.
bool e_is_tiny(e_T x) { return abs(x) < e_TWO_TO(2 * e_WIDTH - e_BIAS); }

// a - q b without rounding, where the two are nearly equal.
e_T e_residual(e_T a, e_T q, e_T b) {
#if UNFUSED_FMA
    const e_I HIGH_HALF = e_I(-1) << (e_FRACTION + 2) / 2;
    e_T q_high = e_from_bits(e_bits(q) & HIGH_HALF), b_high = e_from_bits(e_bits(b) & HIGH_HALF);
    precise e_T q_low = q - q_high, b_low = b - b_high;
    precise e_T rest = a - q_high * b_high - q_high * b_low - q_low * b_high - q_low * b_low;
    return rest;
#else
    return fma(-q, b, a);
#endif
}

// Moves an estimate by `rest * slope`. Zeros, infinities and NaNs are right already.
e_T e_corrected(e_T estimate, e_T rest, e_T slope) {
    e_T corrected = fma(rest, slope, estimate);
    bool is_off = abs(rest) > e_T(0), is_finite = abs(corrected) < e_TWO_TO(e_BIAS + 1);
    return is_off && is_finite ? corrected : estimate;
}

e_T e_reciprocal(e_T b) {
    precise e_T rough = e_T(1) / b;
    return e_corrected(rough, e_residual(e_T(1), rough, b), rough);
}

// a / b, where b is neither tiny nor huge. Uncorrected, floor(a / b) would be wrong for exact multiples.
e_T e_quotient(e_T a, e_T b) {
#if APPROXIMATE_DIVISION
    e_T reciprocal = e_reciprocal(b), estimate = e_mul(a, reciprocal);
    return e_corrected(estimate, e_residual(a, b, estimate), reciprocal);
#else
    precise e_T quotient = a / b;
    return quotient;
#endif
}

// The same, where the quotient is finite and the sign of a zero does not matter.
e_T e_finite_quotient(e_T a, e_T b) {
#if APPROXIMATE_DIVISION
    e_T reciprocal = e_reciprocal(b), estimate = e_mul(a, reciprocal);
    return fma(e_residual(a, b, estimate), reciprocal, estimate);
#else
    return e_quotient(a, b);
#endif
}

e_T e_div(e_T a, e_T b) {
    if (e_is_tiny(b)) a = e_lifted(a), b = e_lifted(b);
#if APPROXIMATE_DIVISION
    // The low digits of its reciprocal would be subnormal.
    if (abs(b) > e_TWO_TO(e_BIAS - e_WIDTH)) a = e_mul(a, e_TWO_TO(-e_WIDTH)), b = e_mul(b, e_TWO_TO(-e_WIDTH));
#endif
    return e_quotient(a, b);
}

e_T e_sqrt(e_T x) {
    bool is_tiny = e_is_tiny(x);
    e_T lifted = e_lifted(x), square = is_tiny ? lifted : x, root = sqrt(square);
#if APPROXIMATE_DIVISION
    root = e_corrected(root, e_residual(square, root, root), e_T(0.5) / root);
    // A root is the nearest one if the square lies between its products with its two neighbours.
    e_T above = e_from_bits(e_bits(root) + e_I(1)), below = e_from_bits(e_bits(root) - e_I(1));
    e_T over = e_residual(square, root, above), under = e_residual(square, root, below);
    bool is_low = over > e_T(0), is_high = under <= e_T(0);
    root = is_low ? above : is_high ? below : root;
#endif
    root = e_mul(root, is_tiny ? e_TWO_TO(-e_WIDTH) : e_T(1));
    return square < e_T(0) ? e_T(e_NAN) : square == e_T(0) ? x : root;
}

// The remainder comes from long division, in which each subtraction is exact.
e_T e_rem(e_T a, e_T b) {
    if (b == e_T(0) || isinf(a) || isnan(a) || isnan(b)) return e_T(e_NAN);
    precise e_T rest = e_abs(a), multiple = abs(b);
    int doublings = 0;
    for (; multiple * e_T(2) <= rest && doublings < 2200; doublings++) multiple *= e_T(2);
    for (; doublings >= 0; doublings--, multiple *= e_T(0.5)) rest = rest >= multiple ? rest - multiple : rest;
    return e_with_sign_of(rest, a);
}

#undef e_T
#undef e_I
#undef e_WIDTH
#undef e_FRACTION
#undef e_BIAS
