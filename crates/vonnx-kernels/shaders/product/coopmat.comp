// A product on KHR cooperative matrices. Each subgroup holds PART_M x PART_N sums, in fragments spread over the tile.
// SLICES groups of subgroups share out each step along K.
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#ifdef F16X2
#extension GL_KHR_shader_subgroup_arithmetic : require
#endif
#include "matrix_units.glsl"
#include "product/head.glsl"
#include "product/fragment_tiles.glsl"

#define SUBGROUPS_M (TILE_M / PART_M)
#define SUBGROUPS_N (TILE_N / PART_N)
#define FRAGMENTS_M (PART_M / FRAGMENT_M)
#define FRAGMENTS_N (PART_N / FRAGMENT_N)
#define Left coopmat<Half, gl_ScopeSubgroup, FRAGMENT_M, FRAGMENT_K, gl_MatrixUseA>
#define Right coopmat<Half, gl_ScopeSubgroup, FRAGMENT_K, FRAGMENT_N, gl_MatrixUseB>
#define Sum coopmat<SumScalar, gl_ScopeSubgroup, FRAGMENT_M, FRAGMENT_N, gl_MatrixUseAccumulator>
#define EACH_SUM [[unroll]] for (uint i = 0; i < FRAGMENTS_M; i++) [[unroll]] for (uint j = 0; j < FRAGMENTS_N; j++)

Sum sums[FRAGMENTS_M][FRAGMENTS_N];
uint subgroup_m, subgroup_n, slice;

#ifdef F16X2
#include "product/pieces.glsl"
#elif STAGES > 0
void multiply(uint stage) {
    const uint depth = TILE_K / SLICES;
    // Indices are linear, so a start plus constants gives loads with immediate offsets.
    uint a_start = a_index(stage, subgroup_m * FRAGMENT_M, slice * depth);
    uint b_start = b_index(stage, subgroup_n * PART_N, slice * depth) - B_START;
    HOT_LOOP for (uint k = 0; k < depth; k += FRAGMENT_K) {
        Right b[FRAGMENTS_N];
        [[unroll]] for (uint j = 0; j < FRAGMENTS_N; j++) {
            coopMatLoad(b[j], cells, b_start + b_index(0, j * FRAGMENT_N, k), B_PITCH, B_LAYOUT);
        }
        [[unroll]] for (uint i = 0; i < FRAGMENTS_M; i++) {
            Left a;
            coopMatLoad(a, cells, a_start + a_index(0, i * SUBGROUPS_M * FRAGMENT_M, k), A_PITCH, A_LAYOUT);
            [[unroll]] for (uint j = 0; j < FRAGMENTS_N; j++) sums[i][j] = coopMatMulAdd(a, b[j], sums[i][j]);
        }
    }
}
#endif

#if STAGES > 0
#include "product/staging.glsl"
#else
#include "product/unstaged.glsl"
#endif

#if FROM_PLACES
#define first_col (subgroup_n * PART_N)
Band band_of(uint index) { return band_at((subgroup_m + index * SUBGROUPS_M) * FRAGMENT_M); }
#include "product/places.glsl"
#else
#include "product/fragment_slabs.glsl"
#endif

void main() {
    if (!select_tile()) return;
    subgroup_m = gl_SubgroupID % SUBGROUPS_M;
    subgroup_n = gl_SubgroupID / SUBGROUPS_M % SUBGROUPS_N;
    slice = SLICES == 1 ? 0 : gl_SubgroupID / (SUBGROUPS_M * SUBGROUPS_N);
#ifdef F16X2
    clear_scales();
    [[dont_unroll]] do {
        EACH_SUM sums[i][j] = Sum(0), lows[i][j] = Sum(0);
        accumulate_tile();
    } while (!scales_stand());
    EACH_SUM sums[i][j] += lows[i][j] * (1 / LOW_SCALE);
    suspect_sums();
#else
    EACH_SUM sums[i][j] = Sum(0);
    accumulate_tile();
#endif
    store_sums();
}
