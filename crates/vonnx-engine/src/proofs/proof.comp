// The least use of one feature that would show it to be broken. It reads words from `given` and writes `found`.
#extension GL_EXT_buffer_reference : require
#extension GL_KHR_shader_subgroup_basic : require
#if defined(SHUFFLES)
#extension GL_KHR_shader_subgroup_shuffle : require
#extension GL_KHR_shader_subgroup_vote : require
#elif defined(SUMS)
#extension GL_KHR_shader_subgroup_arithmetic : require
#elif defined(DOTS)
#extension GL_EXT_integer_dot_product : require
#else
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#ifdef BF16
#extension GL_EXT_bfloat16 : require
#endif
#endif

layout(local_size_x = THREADS) in;
layout(buffer_reference, buffer_reference_align = 4) buffer Words { uint at[]; };
layout(set = 0, binding = 0) uniform Args { Words given; Words found; } args;

#ifdef Half
// As in the real kernels, matrices pass through chunks of 16 bytes in shared memory, and both operands run along K.
#define B_START (M * K / 8)
shared uvec4 operands[(M + N) * K / 8], sums[M * N / 4];

void main() {
    for (uint i = gl_LocalInvocationIndex; i < operands.length(); i += THREADS) {
        Words given = args.given;
        operands[i] = uvec4(given.at[4 * i], given.at[4 * i + 1], given.at[4 * i + 2], given.at[4 * i + 3]);
    }
    barrier();
    coopmat<Half, gl_ScopeSubgroup, M, K, gl_MatrixUseA> a;
    coopmat<Half, gl_ScopeSubgroup, K, N, gl_MatrixUseB> b;
#ifdef BY_ROW
    uint line = gl_SubgroupInvocationID / 4, word = gl_SubgroupInvocationID % 4;
    for (uint i = 0; i < 8; i++) {
        uvec2 place = BY_ROW == 1 ? uvec2(i / 4, i / 2 % 2) : uvec2(i / 2 % 2, i / 4);
        a[i] = unpackFloat2x16(operands[(line + place.x * 8) * 2 + place.y][word])[i % 2];
    }
    for (uint i = 0; i < 4; i++) b[i] = unpackFloat2x16(operands[B_START + line * 2 + i / 2][word])[i % 2];
#else
    coopMatLoad(a, operands, 0, K / 8, gl_CooperativeMatrixLayoutRowMajor);
    coopMatLoad(b, operands, B_START, K / 8, gl_CooperativeMatrixLayoutColumnMajor);
#endif
    coopMatStore(coopMatMulAdd(a, b, coopmat<float, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>(1)), sums, 0, N / 4,
        gl_CooperativeMatrixLayoutRowMajor);
    barrier();
    for (uint i = gl_LocalInvocationIndex; i < M * N; i += THREADS) args.found.at[i] = sums[i / 4][i % 4];
}
#elif defined(DOTS)
void main() {
    uint i = gl_LocalInvocationIndex;
    args.found.at[i] = uint(dotPacked4x8EXT(int(args.given.at[i]), int(args.given.at[i ^ 1])));
}
#else
// With subgroups of any other size than the one that was asked for, these places are wrong.
void main() {
    uint i = (gl_SubgroupID * SUBGROUP + gl_SubgroupInvocationID) % THREADS, own = args.given.at[i];
#ifdef SHUFFLES
    args.found.at[i] = subgroupShuffleXor(own, SUBGROUP - 1) ^ subgroupShuffle(own, 0) >> 1 ^ uint(subgroupAny(i == 0));
#else
    args.found.at[i] = floatBitsToUint(subgroupAdd(float(own & 255)) + subgroupMax(float(own >> 24)));
#endif
}
#endif
