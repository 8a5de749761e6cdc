// The type that the matrix units multiply.
#if INPUT_BF16
#extension GL_EXT_bfloat16 : require
#define Half bfloat16_t
#define HalfPair bf16vec2
#define as_half_pair(bits) uintBitsToBFloat16EXT(unpack16(bits))
#define half_pair_bits(pair) pack32(bfloat16BitsToUintEXT(pair))
#elif INPUT_I8
#define Half int8_t
#else
#define Half float16_t
#define HalfPair f16vec2
#define as_half_pair unpackFloat2x16
#define half_pair_bits packFloat2x16
#endif

// Where the places of elements are known: fills right fragments from two words of the chunks of a lane's columns.
#define FILL_COLUMNS(fragments, chunks, word) [[unroll]] for (uint at = 0; at < 2 * chunks.length(); at++) { \
    HalfPair pair = as_half_pair(chunks[at / 2][word + at % 2]); \
    fragments[at / 4][at % 4 * 2] = pair.x, fragments[at / 4][at % 4 * 2 + 1] = pair.y; \
}
