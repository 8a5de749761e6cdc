// How an f32 number is cut in two. Once scaled, it is one f16 plus a 2048th of another, to within its last bit.

#define LOW_SCALE 2048.0
// A scale brings a peak to this power of two, which leaves room for numbers 64 times as large.
#define SCALED_EXPONENT 9
// A scaled number has all its digits from here, and has no pieces from there.
#define LEAST_SCALED exp2(-14.0)
#define MOST_SCALED 65504.0
// In the bits of a precut column's peak: one of its numbers lost digits.
#define LOSS_BIT 0x80000000u

// The product of two scales is finite and normal. Zeros are taken to stand among numbers near 1.
vec4 scales_for(uvec4 bits) {
    ivec4 exponents = mix(ivec4(bits >> 23) - 127, ivec4(1), equal(bits, uvec4(0)));
    return intBitsToFloat(clamp(SCALED_EXPONENT - exponents, -63, 63) + 127 << 23);
}

// Orders magnitudes, with zero last.
uint rank(uint bits) { return 2 * bits - 1; }

bool loses_digits(uint least_rank, float scale) { return least_rank < rank(floatBitsToUint(LEAST_SCALED / scale)); }

uvec2 nearest_halves(vec4 x) { return uvec2(packFloat2x16(f16vec2(x.xy)), packFloat2x16(f16vec2(x.zw))); }

// Two pairs of high pieces, and then the low ones.
uvec4 pieces_of(vec4 x) {
    // A conversion there and back may be optimised away, so it passes an `or` with a bit that K never has.
    uvec2 high = nearest_halves(x) | args.k >> 31;
    precise vec4 rest = (x - vec4(unpackHalf2x16(high.x), unpackHalf2x16(high.y))) * LOW_SCALE;
    return uvec4(high, nearest_halves(rest));
}
