// The activations that hand-written kernels take. Needs `generated/math.glsl`.

// In the order of `Curve`. Comparisons are such that NaN comes through.
float activate(const uint curve, float alpha, float beta, float x) {
    float line = alpha * x + beta;
    if (curve == 0) return e_sigmoid(x);
    if (curve == 1) return alpha * e_tanh(beta * x);
    if (curve == 2) return x < 0.0 ? 0.0 : x;
    if (curve == 3) return line;
    if (curve == 4) return x < 0.0 ? alpha * x : x;
    if (curve == 5) return x < alpha ? 0.0 : x;
    if (curve == 6) return line < 0.0 ? 0.0 : line > 1.0 ? 1.0 : line;
    if (curve == 7) return x < 0.0 ? alpha * (e_exp(x) - 1.0) : x;
    if (curve == 8) return x / (1.0 + abs(x));
    return e_max(x, 0.0) + e_log(1.0 + e_exp(-abs(x)));
}
