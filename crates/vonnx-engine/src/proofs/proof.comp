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
#elif defined(HALF_DOTS)
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_EXT_spirv_intrinsics : require
#else
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_EXT_shader_explicit_arithmetic_types : require
#ifdef BF16
#extension GL_EXT_bfloat16 : require
#endif
#endif

layout(local_size_x = THREADS) in;
layout(buffer_reference, buffer_reference_align = 4) buffer Words { uint at[]; };
layout(set = 0, binding = 0) uniform Args { Words given; Words found; } args;

#ifdef Operand
#ifdef BYTES
#define Sum int
#define sum_bits uint
#define LINE_WORDS (K / 4)
#else
#define Sum float
#define sum_bits floatBitsToUint
#define LINE_WORDS (K / 2)
#endif
// As in the real kernels, matrices pass through cells of up to 16 bytes in shared memory, and both run along K.
#if LINE_WORDS < 4
#define Cell uvec2
#define CELL 2
#else
#define Cell uvec4
#define CELL 4
#endif
shared Cell operands[(M + N) * LINE_WORDS / CELL], sums[M * N / CELL];

void main() {
    for (uint i = gl_LocalInvocationIndex; i < operands.length(); i += THREADS) {
        for (uint j = 0; j < CELL; j++) operands[i][j] = args.given.at[CELL * i + j];
    }
    barrier();
    coopmat<Operand, gl_ScopeSubgroup, M, K, gl_MatrixUseA> a;
    coopmat<Operand, gl_ScopeSubgroup, K, N, gl_MatrixUseB> b;
// Which half of the rows and of the columns a lane's element is in.
#define HALVES(i) (BY_ROW == 1 ? uvec2(i / 4, i / 2 % 2) : uvec2(i / 2 % 2, i / 4))
#ifdef BF16
#define ELEMENT(pair, i) Operand(uintBitsToFloat(pair >> i % 2 * 16 << 16))
#else
#define ELEMENT(pair, i) unpackFloat2x16(pair)[i % 2]
#endif
#ifdef OPERANDS_BY_LANES
    uint line = gl_SubgroupInvocationID / 4, word = gl_SubgroupInvocationID % 4;
    for (uint i = 0; i < 8; i++) a[i] = ELEMENT(operands[(line + HALVES(i).x * 8) * 2 + HALVES(i).y][word], i);
    for (uint i = 0; i < N / 2; i++) b[i] = ELEMENT(operands[(M + line + i / 4 * 8) * 2 + i / 2 % 2][word], i);
#else
    coopMatLoad(a, operands, 0, LINE_WORDS / CELL, gl_CooperativeMatrixLayoutRowMajor);
    coopMatLoad(b, operands, M * LINE_WORDS / CELL, LINE_WORDS / CELL, gl_CooperativeMatrixLayoutColumnMajor);
#endif
#define Product coopmat<Sum, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>
    Product product = coopMatMulAdd(a, b, Product(1));
#ifdef SUMS_BY_LANES
    for (uint i = 0; i < N / 2; i++) {
        uvec2 place = 8 * (N == 8 ? uvec2(i / 2, 0) : HALVES(i)) + uvec2(gl_SubgroupInvocationID / 4, gl_SubgroupInvocationID % 4 * 2 + i % 2);
        args.found.at[place.x * N + place.y] = sum_bits(product[i]);
    }
#else
    coopMatStore(product, sums, 0, N / CELL, gl_CooperativeMatrixLayoutRowMajor);
    barrier();
    for (uint i = gl_LocalInvocationIndex; i < M * N; i += THREADS) args.found.at[i] = sums[i / CELL][i % CELL];
#endif
}
#elif defined(HALF_DOTS)
spirv_instruction(extensions = ["SPV_VALVE_mixed_float_dot_product"], capabilities = [6912], id = 6916)
float mixed_dot(f16vec2 a, f16vec2 b, float sum);

void main() {
    uint i = gl_LocalInvocationIndex;
    args.found.at[i] = floatBitsToUint(mixed_dot(unpackFloat2x16(args.given.at[i]), unpackFloat2x16(args.given.at[i ^ 1]), 1.0));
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
