// What every online softmax needs.

#define MINUS_INFINITY uintBitsToFloat(0xff800000u)

#define LOG2_E 1.44269504

// The built-in one may overflow, and loses small arguments, whose error the cap then multiplies.
float precise_tanh(float x) {
    float t = x * x, far = 1.0 - 2.0 / (exp(2.0 * min(abs(x), 20.0)) + 1.0);
    return abs(x) >= 0.2 ? sign(x) * far : x + x * t * (-1.0 / 3 + t * (2.0 / 15 - t * (17.0 / 315)));
}

// What to subtract from scores whose greatest is `peak`. Subtracting -inf from itself would give NaN.
float reference_for(float peak) { return floatBitsToUint(peak) == 0xff800000u ? 0.0 : peak; }
