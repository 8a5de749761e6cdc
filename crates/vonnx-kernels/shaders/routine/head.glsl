// Shared by the routines. ELEMENT is ONNX's code for the type T that they compute in.
#include "common.glsl"
#include "generated/math.glsl"

#if ELEMENT == 6
#define T int
#elif ELEMENT == 7
#define T int64_t
#elif ELEMENT == 11
#include "generated/math64.glsl"
#define T double
#elif ELEMENT == 12
#define T uint
#elif ELEMENT == 13
#define T uint64_t
#else
#define T float
#endif

layout(local_size_x = THREADS) in;

layout(buffer_reference, buffer_reference_align = ELEMENT_BYTES) buffer Element { T value; };
layout(buffer_reference, buffer_reference_align = 4) buffer Integer { int value; };

#define ELEMENT_AT(base, index) Element((base) + uint64_t(index) * ELEMENT_BYTES).value
#define INTEGER_AT(base, index) Integer((base) + uint64_t(index) * 4).value

uint thread_index() { return workgroup_index() * THREADS + gl_LocalInvocationIndex; }
