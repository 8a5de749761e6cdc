// What every product kernel starts with, after its own extensions.
#if INPUT_I8
#extension GL_EXT_integer_dot_product : require
#endif
#if WHOLE_STEPS || FROM_PLACES || BY_PLACES
#extension GL_KHR_shader_subgroup_shuffle : require
#endif
#if PRECUT || HOLDS_B
#define ORDERS_LOADS
#endif
#include "common.glsl"
#include "product/args.glsl"
#include "product/operands.glsl"
#include "product/result.glsl"
#include "product/zero_points.glsl"

layout(local_size_x = THREADS) in;
