// Loads a quantised B: a thread fetches units as they are stored, and turns each into chunks once it has arrived.

#define BLOCKS args.blocks
#include "quantized.glsl"

#define FetchedB Unit

// Past K this repeats the last unit, which meets zeros in A.
Unit fetch_b(uint col, uint k) {
    bool second = is_second(col);
    return load_unit(locate_unit(second ? args.second_b : args.b, second ? args.second_scales : args.scales,
                                 second ? args.second_zero_points : args.zero_points,
                                 stored_column(min(own_col(col), RESULT_N - 1), second), min(k, tile.k_end - 1)), 0);
}

#if HALF_ARITHMETIC && STEP_BITS >= 4 && !HAS_FLOAT_ZERO && ZERO_POINTS != MINIFLOAT
// Two weights at once. The steps become 1024 + low and, if they share a byte, 64 + high.
uint weight_pair(Unit unit, uint index) {
    const uint mask = STEP_BITS == 4 ? 0x00f0000fu : 0x00ff00ffu, raise = STEP_BITS == 4 ? 0x54006400u : 0x64006400u;
    u8vec4 bytes = unpack8(unit_word(unit, index / WORD_STEPS));
    uint first = index % WORD_STEPS * STEP_BITS / 8, second = first + STEP_BITS / 8;
    uint steps = pack32(u8vec4(bytes[first], bytes[first], bytes[second], bytes[second])) & mask | opaque(raise);
    precise f16vec2 centred = unpackFloat2x16(steps) - unpackFloat2x16(zero_step(unit) * (mask / STEP_MASK) | raise);
    return packFloat2x16(centred * unpackFloat2x16(unit.scale).x);
}

uvec4 weight_chunk(Unit unit, uint first) {
    uvec4 chunk;
    [[unroll]] for (uint i = 0; i < 4; i++) chunk[i] = weight_pair(unit, first + 2 * i);
    return chunk;
}
#else
uvec4 weight_chunk(Unit unit, uint first) {
    float weights[CHUNK];
    [[unroll]] for (uint i = 0; i < CHUNK; i++) weights[i] = centred_step(unit, first + i) * unit_scale(unit);
    uvec4 chunk;
    [[unroll]] for (uint i = 0; i < 4; i++) {
#if INPUT_F16
        chunk[i] = packHalf2x16(vec2(weights[2 * i], weights[2 * i + 1]));
#else
        chunk[i] = floatBitsToUint(weights[i]);
#endif
    }
    return chunk;
}
#endif
