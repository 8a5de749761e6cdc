// Shared by every template. Needs the macros of `Source::new`.
#extension GL_EXT_shader_explicit_arithmetic_types : require
#extension GL_EXT_shader_8bit_storage : require
#extension GL_EXT_shader_16bit_storage : require
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_buffer_reference2 : require
#extension GL_EXT_control_flow_attributes : require

// For loops that unroll only for speed.
#if UNROLLS
#define HOT_LOOP [[unroll]]
#else
#define HOT_LOOP [[dont_unroll]]
#endif

// A chunk is 16 bytes of consecutive input elements, the unit of every fast load.
#if INPUT_F16 || INPUT_BF16
#define INPUT_BYTES 2
#define InputBits uint16_t
#elif INPUT_I8
#define INPUT_BYTES 1
#define InputBits uint8_t
#else
#define INPUT_BYTES 4
#define InputBits uint
#endif
#define CHUNK (16 / INPUT_BYTES)
#define CHUNK_QUADS (CHUNK / 4)

// The nearest bf16 values, ties to even, in two words. A NaN must not round to infinity.
// Rounding by multiply-adds would be shorter, but would flush subnormals and overflow near the top of the range.
uvec2 pack_bf16(vec4 values) {
    uvec4 bits = floatBitsToUint(values);
    bits = mix(bits + (bits << 15 >> 31) + 0x7fffu, uvec4(0x7fc00000u), greaterThan(bits << 1, uvec4(0xff000000u)));
    return bits.xz >> 16 | bits.yw & 0xffff0000u;
}

// What an epilogue returns. OutputScalar and OutputVector convert that to the types that are stored.
#if OUTPUT_BYTE || OUTPUT_I32
#define Finished int
#define FinishedQuad ivec4
#else
#define Finished float
#define FinishedQuad vec4
#endif
#if OUTPUT_F16
#define OUTPUT_BYTES 2
#define StoredScalar float16_t
#define StoredVector f16vec4
#elif OUTPUT_BF16
#define OUTPUT_BYTES 2
#define StoredScalar uint16_t
#define StoredVector uvec2
#elif OUTPUT_BYTE
#define OUTPUT_BYTES 1
#define StoredScalar uint8_t
#define StoredVector uint
#else
#define OUTPUT_BYTES 4
#define StoredScalar Finished
#define StoredVector FinishedQuad
#endif
#if OUTPUT_BF16
#define OutputScalar(value) StoredScalar(pack_bf16(vec4(value)).x)
#define OutputVector pack_bf16
#elif OUTPUT_BYTE
#define OutputScalar(value) StoredScalar(uint(value))
uint OutputVector(ivec4 values) {
    return uint(bitfieldInsert(bitfieldInsert(values.x, values.y, 8, 8), bitfieldInsert(values.z, values.w, 8, 8), 16, 16));
}
#else
#define OutputScalar StoredScalar
#define OutputVector StoredVector
#endif

#define EACH(index, count) [[unroll]] for (uint index = 0; index < (count); index++)

// A workgroup's threads take items in turn. This thread's `i`th is number `at`.
#define SHARE_OF(items) (((items) + THREADS - 1) / THREADS)
#define EACH_OWN(items) [[unroll]] for (uint i = 0, at = gl_LocalInvocationIndex; i < SHARE_OF(items); i++, at += THREADS) \
                        if ((items) % THREADS == 0 || at < (items))

// A compiler may move a load past a barrier only if it knows that nothing writes there.
#ifdef ORDERS_LOADS
#define MOVABLE
#else
#define MOVABLE readonly
#endif
layout(buffer_reference, buffer_reference_align = 16) MOVABLE buffer InputChunk { uvec4 bits; };
layout(buffer_reference, buffer_reference_align = 8) MOVABLE buffer InputHalf { uvec2 bits; };
layout(buffer_reference, buffer_reference_align = 4) MOVABLE buffer InputQuarter { uint bits; };
layout(buffer_reference, buffer_reference_align = INPUT_BYTES) readonly buffer InputElement { InputBits bits; };
layout(buffer_reference, buffer_reference_align = OUTPUT_BYTES) writeonly buffer OutputElement { StoredScalar value; };
layout(buffer_reference, buffer_reference_align = 4 * OUTPUT_BYTES) writeonly buffer OutputQuad { StoredVector value; };

// An argument that a shader divides by, with the multiplier and shift that do it. Dividends stay below 2^31.
#define DIVISOR(name) uint name; uint name##_multiplier; uint name##_shift
#define DIVIDE(dividend, name) divide(dividend, args. name##_multiplier, args. name##_shift)

uint divide(uint dividend, uint multiplier, uint shift) {
    uint high, low;
    umulExtended(dividend, multiplier, high, low);
    return (high + dividend) >> shift;
}

// Grids are folded to stay within the device's limits, so this may be past the last workgroup.
uint workgroup_index() { return gl_WorkGroupID.x + gl_WorkGroupID.y * gl_NumWorkGroups.x; }

// The same value, which the compiler must keep in a register instead of working it out again in a loop.
#define pinned(value) subgroupShuffle(value, gl_SubgroupInvocationID)

uint64_t input_address(uint64_t base, uint index) { return base + uint64_t(index) * INPUT_BYTES; }

// The two inputs of 16 bits in a word.
vec2 unpack_pair(uint bits) {
    return INPUT_BF16 == 1 ? uintBitsToFloat(uvec2(bits << 16, bits & 0xffff0000u)) : unpackHalf2x16(bits);
}

uint load_bits(uint64_t base, uint index) { return uint(InputElement(input_address(base, index)).bits); }
float as_element(uint bits) { return INPUT_BYTES == 2 ? unpack_pair(bits).x : uintBitsToFloat(bits); }
float load_element(uint64_t base, uint index) { return as_element(load_bits(base, index)); }

uvec4 pack_chunk(uint bits[CHUNK]) {
#if INPUT_BYTES == 2
    return uvec4(bits[0], bits[2], bits[4], bits[6]) | uvec4(bits[1], bits[3], bits[5], bits[7]) << 16;
#else
    return uvec4(bits[0], bits[1], bits[2], bits[3]);
#endif
}

// Four of a chunk's elements, as floats.
vec4 chunk_quad(uvec4 chunk, uint quad) {
#if INPUT_BYTES == 2
    uvec2 pairs = quad == 0 ? chunk.xy : chunk.zw;
    return vec4(unpack_pair(pairs.x), unpack_pair(pairs.y));
#else
    return uintBitsToFloat(chunk);
#endif
}

// The elements from `first` on, `stride` apart. Only `count` of them exist; the rest are zero and are not read.
// A WHOLE chunk that does not exist is `absent` instead.
uvec4 load_chunk(const uint access, uint64_t base, uint first, uint stride, int count, uvec4 absent) {
    uvec4 chunk = absent;
    if (access == HALVES) {
        if (count > 0) chunk.xy = InputHalf(input_address(base, first)).bits;
        if (count > CHUNK / 2) chunk.zw = InputHalf(input_address(base, first) + 8).bits;
    } else if (access == QUARTERS) {
        [[unroll]] for (int i = 0; i < 4; i++) {
            if (count > i * CHUNK / 4) chunk[i] = InputQuarter(input_address(base, first) + 4 * i).bits;
        }
    } else if (access != GATHER && count >= CHUNK) {
        chunk = InputChunk(input_address(base, first)).bits;
    } else if (access != WHOLE) {
        uint bits[CHUNK];
        [[unroll]] for (int i = 0; i < CHUNK; i++) {
            bits[i] = 0;
            if (i < count) bits[i] = load_bits(base, first + i * stride);
        }
        chunk = pack_chunk(bits);
    }
    return chunk;
}

uvec4 load_chunk(const uint access, uint64_t base, uint first, uint stride, int count) {
    return load_chunk(access, base, first, stride, count, uvec4(0));
}
