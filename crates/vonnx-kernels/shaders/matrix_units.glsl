// The type that the matrix units multiply.
#if INPUT_BF16
#extension GL_EXT_bfloat16 : require
#define Half bfloat16_t
#define HalfPair bf16vec2
#define as_half_pair(bits) uintBitsToBFloat16EXT(unpack16(bits))
#elif INPUT_I8
#define Half int8_t
#else
#define Half float16_t
#define HalfPair f16vec2
#define as_half_pair unpackFloat2x16
#endif
