// Elementwise functions. Vulkan's own are allowed errors as large as 2^-11 and leave many arguments undefined.
// Polynomials are Taylor series or least-squares fits at Chebyshev nodes.

#define e_INFINITY uintBitsToFloat(0x7f800000u)
#define e_NAN uintBitsToFloat(0x7fc00000u)

int e_bits(float x) { return floatBitsToInt(x); }
float e_from_bits(int bits) { return intBitsToFloat(bits); }

#define e_T float
#define e_I int
#define e_WIDTH 32
#define e_FRACTION 23
#define e_BIAS 127
#include "generated/ieee.glsl"

// Unlike `max`, this is known to ignore a NaN.
#extension GL_EXT_spirv_intrinsics : require
spirv_instruction(set = "GLSL.std.450", id = 80) float e_greater_number(float a, float b);

float e_saturate(float x, float low, float high) { return min(e_greater_number(x, low), high); }

// Rounds away the low bits of the significand, halves to even.
float e_round_bits(float x, uint dropped) {
    uint bits = floatBitsToUint(x);
    return uintBitsToFloat((bits + (1u << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped << dropped);
}

float e_round_bf16(float x) { return isnan(x) ? e_NAN : e_round_bits(x, 16); }

// A conversion there and back may be optimised away, or may round toward zero.
float e_round_f16(float x) {
    float size = abs(x);
    float subnormal = roundEven(size * 16777216.0) * (1.0 / 16777216.0);
    float rounded = size < 6.103515625e-5 ? subnormal : size < 65520.0 ? e_round_bits(size, 13) : e_INFINITY;
    return isnan(x) ? x : e_with_sign_of(rounded, x);
}

float e_exp(float x) { return x > 88.7228394 ? e_INFINITY : isnan(x) ? x : exp(x); }

// Of a number that is not subnormal. One step of Newton's method brings Vulkan's estimate within its last bit.
float e_inverse_root(float x) {
    float estimate = inversesqrt(x), rest = e_residual(1.0, e_mul(x, estimate), estimate);
    float refined = fma(rest, 0.5 * estimate, estimate), of_others = x == 0.0 ? e_INFINITY : x > 0.0 ? 0.0 : e_NAN;
    bool is_positive = x > 0.0, is_finite = x < e_INFINITY;
    return is_positive && is_finite ? refined : of_others;
}

float e_sigmoid(float x) { return 1.0 / (1.0 + e_exp(-x)); }

// For numbers of 16 bits. Its last two bits are worse, and it takes NVIDIA's GPUs two thirds of the instructions.
float e_quick_gate(float x) {
    float root = inversesqrt(1.0 + exp(-x));
    return root * root;
}

float e_quick_sigmoid(float x) { return isnan(x) ? x : e_quick_gate(x); }
float e_quick_silu(float x) { return e_mul(x, e_quick_gate(x)); }

float e_log(float argument) {
    bool is_tiny = e_is_tiny(argument);
    float lifted = e_lifted(argument), x = is_tiny ? lifted : argument;
    // Offsetting by the bits of sqrt(1/2) centres the significand on 1.
    int exponent = (floatBitsToInt(x) - 0x3f3504f3) >> 23;
    float significand = intBitsToFloat(floatBitsToInt(x) - (exponent << 23));
    float s = (significand - 1.0) / (significand + 1.0), t = s * s;
    float series = 2.0 * s + 2.0 * s * t * (1.0 / 3 + t * (1.0 / 5 + t * (1.0 / 7 + t * (1.0 / 9))));
    float result = float(exponent - (is_tiny ? 64 : 0)) * 0.693147181 + series;
    return x == 0.0 ? -e_INFINITY : x < 0.0 || isnan(x) ? e_NAN : isinf(x) ? x : result;
}

float e_expm1(float x) {
    float near_zero = x + x * x * (0.5 + x * (1.0 / 6 + x * (1.0 / 24 + x * (1.0 / 120 + x * (1.0 / 720 + x * (1.0 / 5040))))));
    return e_with_sign_of(abs(x) < 0.4 ? near_zero : e_exp(x) - 1.0, x);
}

// The second term makes up for what the sum rounded away.
#define e_LOG1P(T) \
    T e_log1p(T x) { \
        precise T sum = T(1) + x, lost = x - (sum - T(1)); \
        return e_with_sign_of(e_log(sum) + (sum > T(0) && sum < T(1e30) ? lost / sum : T(0)), x); \
    }
e_LOG1P(float)

float e_tanh(float x) {
    float t = x * x;
    float near_zero = x + x * t * (-1.0 / 3 + t * (2.0 / 15 + t * (-17.0 / 315 + t * (62.0 / 2835 - t * (1382.0 / 155925)))));
    float far = 1.0 - 2.0 / (exp(2.0 * min(abs(x), 20.0)) + 1.0);
    return e_with_sign_of(abs(x) >= 0.4 ? far : near_zero, x);
}

float e_erf(float x) {
    float t = x * x, a = min(abs(x), 4.0);
    float near_zero = x * (1.12837916 + t * (-0.376125306 + t * (0.112822121 + t * (-0.0267813398
        + t * (0.00501535735 - t * 0.000610698957)))));
    float log_tail = -0.000239245482 + a * (-1.6270735 + a * (-0.918947352 + a * (-0.150222327 + a * (0.0322055674
        + a * (-0.00442628214 + a * 0.000286445886)))));
    return abs(x) >= 0.9 ? e_with_sign_of(1.0 - exp2(log_tail), x) : near_zero;
}

// 1 + erf(x) and 1 + tanh(x), as in GELU. They need no second form for small arguments, and so take half the work.
float e_erf_plus_one(float x) {
    float a = abs(x);
    float tail = exp2(a * (-1.62791379 + a * (-0.91833107 + a * (-0.148930065 + a * (0.0293140059 + a * (-0.0020496172
        + a * (-0.000687155423 + a * (0.000196240769 - a * 1.54900541e-5))))))));
    return x < 0.0 ? tail : 2.0 - tail;
}

// (1 + erf(c x)) / 2 for numbers of 16 bits, where c is a positive constant. It is off by 5e-6 at most, and GELU by 3e-4
// of its value wherever that is a normal f16.
float e_quick_erf_step(float x, const float c) {
    float a = abs(x), c2 = c * c, c3 = c2 * c, c4 = c3 * c, c5 = c4 * c;
    float tail = exp2(-1.0 + a * (-1.62756147 * c + a * (-0.92079511 * c2 + a * (-0.14420645 * c3
        + a * (0.02648391 * c4 - a * (0.00225513 * c5))))));
    return x < 0.0 ? tail : 1.0 - tail;
}

float e_quick_erf_plus_one(float x) { return 2.0 * e_quick_erf_step(x, 1.0); }

float e_tanh_plus_one(float x) { return 2.0 * e_sigmoid(2.0 * x); }
float e_quick_tanh_plus_one(float x) { return 2.0 * e_quick_sigmoid(2.0 * x); }

// What is left of a large angle after whole quarter turns. Its significand is multiplied, as an integer, by those
// bits of 2 / pi that give neither whole turns nor too little to matter.
float e_far_angle(float x, out int quadrant) {
    const uint BITS[7] = uint[](0u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u, 0xf534ddc0u, 0xdb629599u, 0x3c439041u);
    uint bits = floatBitsToUint(x), position = max(bits >> 23 & 255u, 127u) - 120u, word = position >> 5;
    uint64_t window = packUint2x32(uvec2(BITS[word + 1], BITS[word])) << (position & 31)
        | uint64_t(BITS[word + 2]) << (position & 31) >> 32;
    uint64_t quarters = window * uint64_t(bits & 0x7fffffu | 0x800000u);
    if (x < 0.0) quarters = 0ul - quarters;
    quadrant = int(quarters + (1ul << 61) >> 62);
    return float(int64_t(quarters << 2)) * (1.57079633 / 18446744073709551616.0);
}

// The sine of x plus some quarter turns. The parts of pi / 2 have 8 bits, so their products are exact below 10^5.
float e_turned_sin(float x, int turns) {
    // A driver may split an `fma`, and then reorder its parts although the result is `precise`.
    precise float quarters = roundEven(x * 0.636619772);
    precise float r = x - quarters * 1.5703125 - quarters * 0.0004825592041015625 - quarters * 1.2665987014770508e-6
        - quarters * 9.92093518e-10;
    int quadrant = int(quarters);
    if (abs(x) > 1e5) r = e_far_angle(x, quadrant);
    quadrant += turns;
    float t = r * r;
    float sine = r + r * t * (-1.0 / 6 + t * (1.0 / 120 + t * (-1.0 / 5040 + t * (1.0 / 362880))));
    float cosine = 1.0 + t * (-0.5 + t * (1.0 / 24 + t * (-1.0 / 720 + t * (1.0 / 40320 - t * (1.0 / 3628800)))));
    float result = (quadrant & 1) == 0 ? sine : cosine;
    return isnan(x) || isinf(x) ? e_NAN : (quadrant & 2) == 0 ? result : -result;
}

float e_sin(float x) { float sine = e_turned_sin(x, 0); return x == 0.0 ? x : sine; }
float e_cos(float x) { return e_turned_sin(x, 1); }

float e_atan(float x) {
    float a = abs(x) > 1.0 ? 1.0 / abs(x) : abs(x), t = a * a;
    float angle = a * (1.0 + t * (-0.333330668 + t * (0.199924836 + t * (-0.142025705 + t * (0.106367541
        + t * (-0.0749544544 + t * (0.0425876075 + t * (-0.0160050305 + t * 0.0028340643))))))));
    return e_with_sign_of(abs(x) > 1.0 ? 1.57079633 - angle : angle, x);
}

// Repeated squaring keeps the powers of integers exact.
#define e_POW(T) \
    T e_pow(T base, T exponent) { \
        bool is_whole = exponent == floor(exponent); \
        if (is_whole && abs(exponent) <= T(64)) { \
            T power = T(1); \
            for (uint rest = uint(abs(exponent)); rest != 0; rest >>= 1, base *= base) \
                power *= (rest & 1) != 0 ? base : T(1); \
            return exponent < T(0) ? e_div(T(1), power) : power; \
        } \
        if (base == T(1) || (base == T(-1) && isinf(exponent))) return T(1); \
        if (base < T(0) && !is_whole && !isinf(base)) return T(e_NAN); \
        T size = e_exp(exponent * e_log(abs(base))); \
        return is_whole && exponent * T(0.5) != floor(exponent * T(0.5)) ? e_with_sign_of(size, base) : size; \
    }
e_POW(float)

int64_t e_pow(int64_t base, int64_t exponent) {
    if (exponent < 0 && abs(base) != 1) return 0;
    int64_t power = 1;
    for (uint64_t rest = uint64_t(abs(exponent)); rest != 0; rest >>= 1, base *= base) power *= (rest & 1) != 0 ? base : 1l;
    return power;
}

// Dividing by 0, and the least integer by -1, is undefined, as are `%` on negative numbers and shifts by the width.
// No GPU divides 64 bits in hardware, and most int64 tensors hold small numbers.
#define e_INTEGER_FUNCTIONS(T, bits, is_signed) \
    T e_max(T a, T b) { return max(a, b); } \
    T e_min(T a, T b) { return min(a, b); } \
    T e_div(T a, T b) { \
        if (bits == 64 && b != T(0) && (uint64_t(a) | uint64_t(b)) >> 32 == 0) return T(uint(a) / uint(b)); \
        bool negates = is_signed && b == T(-1); \
        return b == T(0) ? T(0) : negates ? T(0) - a : a / (b == T(0) || negates ? T(1) : b); \
    } \
    T e_rem(T a, T b) { return b == T(0) ? T(0) : a - b * e_div(a, b); } \
    T e_shift_left(T a, T b) { return uint64_t(b) < bits ? a << uint(b) : T(0); } \
    T e_shift_right(T a, T b) { return uint64_t(b) < bits ? a >> uint(b) : a >> (bits - 1) >> 1; }
e_INTEGER_FUNCTIONS(int, 32, true)
e_INTEGER_FUNCTIONS(uint, 32, false)
e_INTEGER_FUNCTIONS(int64_t, 64, true)
e_INTEGER_FUNCTIONS(uint64_t, 64, false)

// Division by a size that is an argument, for any dividend. `reciprocal` is a multiplier and a shift.
uint e_index_quotient(uint dividend, uvec2 reciprocal) {
    uint high, low, first = min(reciprocal.y, 1u);
    umulExtended(dividend, reciprocal.x, high, low);
    return high + (dividend - high >> first) >> reciprocal.y - first;
}
