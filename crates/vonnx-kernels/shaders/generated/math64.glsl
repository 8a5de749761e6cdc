// The transcendental functions in float64, for which Vulkan has none. Loops have fixed counts, so that they unroll.

#define e_INFINITY64 uint64BitsToDouble(0x7ff0000000000000ul)
#define e_NAN64 uint64BitsToDouble(0x7ff8000000000000ul)
#define e_HALF_PI 1.5707963267948966lf
// The high part ends in 21 zero bits, so its product with an exponent is exact.
#define e_LN2_HIGH 6.93147180369123816490e-1lf
#define e_LN2_LOW 1.90821492927058770002e-10lf

int64_t e_bits(double x) { return doubleBitsToInt64(x); }
double e_from_bits(int64_t bits) { return int64BitsToDouble(bits); }

#define e_T double
#define e_I int64_t
#define e_WIDTH 64
#define e_FRACTION 52
#define e_BIAS 1023
#include "generated/ieee.glsl"

double e_two_to(int exponent) { return uint64BitsToDouble(uint64_t(exponent + 1023) << 52); }

// The two conversions, which keep float32's subnormals.
double e_widen(float x) {
    double lowered = e_mul(double(e_lifted(x)), e_two_to(-64));
    return e_is_below_normal(x) ? lowered : double(x);
}

float e_narrow(double x) {
    int sign = int(e_bits(x) >> 32) & 0x80000000, steps = int(roundEven(min(abs(x), e_two_to(-126)) * e_two_to(149)));
    return abs(x) < e_two_to(-126) ? intBitsToFloat(sign | steps) : float(x);
}

double e_expm1_near_zero(double x) {
    double series = 1.0lf;
    for (int n = 15; n >= 2; n--) series = 1.0lf + series * x * (1.0lf / double(n));
    return x * series;
}

double e_exp(double x) {
    precise double bounded = clamp(x, -800.0lf, 800.0lf), doublings = roundEven(bounded * 1.4426950408889634lf);
    precise double rest = bounded - doublings * e_LN2_HIGH - doublings * e_LN2_LOW;
    // Two factors reach the subnormals and infinity.
    int first = int(doublings) >> 1;
    precise double power = (1.0lf + e_expm1_near_zero(rest)) * e_two_to(first) * e_two_to(int(doublings) - first);
    return isnan(x) ? x : power;
}

double e_sigmoid(double x) { return e_div(1.0lf, 1.0lf + e_exp(-x)); }

double e_expm1(double x) { return abs(x) < 0.4lf ? e_expm1_near_zero(x) : e_exp(x) - 1.0lf; }

// The sum of t^n / (2n + 1), which is atanh(s) / s for t = s^2 and atan(s) / s for t = -s^2.
double e_odd_series(double t) {
    double series = 0.0lf;
    for (int n = 11; n >= 0; n--) series = series * t + 1.0lf / double(2 * n + 1);
    return series;
}

double e_log(double argument) {
    int lifted = e_is_tiny(argument) ? 128 : 0;
    double x = lifted != 0 ? e_lifted(argument) : argument;
    int64_t bits = doubleBitsToInt64(x), exponent = (bits - 0x3fe6a09e667f3bcdl) >> 52;
    double significand = int64BitsToDouble(bits - (exponent << 52)), doublings = double(int(exponent) - lifted);
    double s = (significand - 1.0lf) / (significand + 1.0lf);
    precise double result = doublings * e_LN2_HIGH + (2.0lf * s * e_odd_series(s * s) + doublings * e_LN2_LOW);
    return x == 0.0lf ? -e_INFINITY64 : x < 0.0lf || isnan(x) ? e_NAN64 : isinf(x) ? x : result;
}

e_LOG1P(double)

double e_tanh(double x) {
    double growth = e_expm1(2.0lf * min(abs(x), 40.0lf));
    return isnan(x) ? x : e_with_sign_of(growth / (growth + 2.0lf), x);
}

double e_erf(double x) {
    // A least-squares fit to erfc(a) exp(a^2) for a from 0.75 to 6, highest power of u first.
    const double TAIL[18] = double[](
        5.144878968614997e-12lf, -2.68312646312595e-12lf, -1.9078436415290284e-11lf, 3.787502558349272e-11lf,
        1.2341531487838088e-11lf, -1.0184197033097188e-09lf, 3.540823745133907e-10lf, 3.554414433514317e-08lf,
        -5.0580711665212897e-08lf, -1.341584122649406e-06lf, 6.527715776529478e-06lf, 3.415472058488842e-05lf,
        -0.0006078348530375613lf, 0.0042207257021142155lf, -0.01960103186718739lf, 0.06835875504600632lf,
        -0.186878152013633lf, 0.2272447806013423lf);
    double a = min(abs(x), 6.0lf), u = (15.0lf * (a - 3.0lf) / (a + 3.0lf) + 2.0lf) / 7.0lf, tail = 0.0lf, series = 1.0lf;
    for (int n = 0; n < 18; n++) tail = tail * u + TAIL[n];
    for (int n = 16; n >= 1; n--) series = 1.0lf + series * a * a * (2.0lf / double(2 * n + 1));
    double decay = e_exp(-a * a);
    return isnan(x) ? x : e_with_sign_of(a < 0.75lf ? 1.1283791670955126lf * a * series * decay : 1.0lf - tail * decay, x);
}

uint64_t e_high_product(uint64_t a, uint64_t b) {
    uint64_t a0 = a & 0xfffffffful, a1 = a >> 32, b0 = b & 0xfffffffful, b1 = b >> 32;
    uint64_t middle = a1 * b0 + (a0 * b0 >> 32);
    return a1 * b1 + (middle >> 32) + (a0 * b1 + (middle & 0xfffffffful) >> 32);
}

// 64 bits of 2 / pi, whose binary point comes before position 64.
uint64_t e_bits_of_quarters(int position) {
    const uint64_t BITS[20] = uint64_t[](
        0x0000000000000000ul, 0xa2f9836e4e441529ul, 0xfc2757d1f534ddc0ul, 0xdb6295993c439041ul, 0xfe5163abdebbc561ul,
        0xb7246e3a424dd2e0ul, 0x06492eea09d1921cul, 0xfe1deb1cb129a73eul, 0xe88235f52ebb4484ul, 0xe99c7026b45f7e41ul,
        0x3991d639835339f4ul, 0x9c845f8bbdf9283bul, 0x1ff897ffde05980ful, 0xef2f118b5a0a6d1ful, 0x6d367ecf27cb09b7ul,
        0x4f463f669e5fea2dul, 0x7527bac7ebe5f17bul, 0x3d0739f78a5292eaul, 0x6bfb5fb11f8d5d08ul, 0x56033046fc7b6babul);
    return BITS[position >> 6] << (position & 63) | BITS[(position >> 6) + 1] >> 1 >> (63 - (position & 63));
}

// The sine of x plus some quarter turns. The angle is reduced as in `e_far_angle`, but to 128 bits.
double e_turned_sin(double x, int turns) {
    uint64_t bits = doubleBitsToUint64(max(abs(x), 0.5lf)), significand = bits & 0xffffffffffffful | 1ul << 52;
    int position = int(bits >> 52 & 0x7fful) - 1075 + 62;
    uint64_t second = e_bits_of_quarters(position + 64);
    uint64_t low = significand * second + e_high_product(significand, e_bits_of_quarters(position + 128));
    uint64_t high = significand * e_bits_of_quarters(position) + e_high_product(significand, second)
        + uint64_t(low < significand * second);
    precise double rest = double(int64_t(high << 2) >> 2) * e_two_to(-62) + double(low) * e_two_to(-126);
    bool is_small = abs(x) < 0.75lf;
    double r = is_small ? x : (x < 0.0lf ? -rest : rest) * e_HALF_PI, sine = 1.0lf, cosine = 1.0lf;
    int quadrant = (is_small ? 0 : int(high + (1ul << 61) >> 62) * (x < 0.0lf ? -1 : 1)) + turns;
    for (int n = 18; n >= 2; n -= 2) {
        sine = 1.0lf - sine * r * r * (1.0lf / double(n * (n + 1)));
        cosine = 1.0lf - cosine * r * r * (1.0lf / double(n * (n - 1)));
    }
    double result = (quadrant & 1) == 0 ? r * sine : cosine;
    return isnan(x) || isinf(x) ? e_NAN64 : (quadrant & 2) == 0 ? result : -result;
}

double e_sin(double x) { return e_turned_sin(x, 0); }
double e_cos(double x) { return e_turned_sin(x, 1); }

double e_atan(double x) {
    double a = abs(x) > 1.0lf ? 1.0lf / abs(x) : abs(x);
    // Each step halves the angle.
    for (int n = 0; n < 2; n++) a /= 1.0lf + sqrt(1.0lf + a * a);
    double angle = 4.0lf * a * e_odd_series(-a * a);
    return e_with_sign_of(abs(x) > 1.0lf ? e_HALF_PI - angle : angle, x);
}

e_POW(double)
