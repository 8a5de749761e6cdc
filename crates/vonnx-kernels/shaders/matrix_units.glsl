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

// Where the places of elements are known: sets two of a lane's neighbouring ones from a word.
#define SET_PAIR(fragment, first, word) { HalfPair halves = as_half_pair(word); fragment[first] = halves.x, fragment[(first) + 1] = halves.y; }

// Fills right fragments from two words of the chunks of a lane's columns.
#define FILL_COLUMNS(fragments, chunks, word) \
    EACH(at, 2 * chunks.length()) SET_PAIR(fragments[at / 4], at % 4 * 2, chunks[at / 2][word + at % 2])
