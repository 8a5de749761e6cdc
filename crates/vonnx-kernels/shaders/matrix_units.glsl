// The type that the matrix units multiply.
#if INPUT_BF16
#extension GL_EXT_bfloat16 : require
#define Half bfloat16_t
#else
#define Half float16_t
#endif
