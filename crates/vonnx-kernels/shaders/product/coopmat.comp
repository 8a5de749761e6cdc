// A product on KHR cooperative matrices. Each subgroup holds PART_M x PART_N sums, in fragments spread over the tile.
// SLICES groups of subgroups share out each step along K.
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#include "matrix_units.glsl"
#include "common.glsl"
#include "product/args.glsl"
#include "product/operands.glsl"
#include "product/result.glsl"
#include "product/fragment_tiles.glsl"

layout(local_size_x = THREADS) in;

#define SUBGROUPS_M (TILE_M / PART_M)
#define SUBGROUPS_N (TILE_N / PART_N)
#define FRAGMENTS_M (PART_M / FRAGMENT_M)
#define FRAGMENTS_N (PART_N / FRAGMENT_N)
#define SLAB_FRAGMENTS (SLAB_ROWS / (SUBGROUPS_M * FRAGMENT_M))
#define SLAB_PITCH (TILE_N / 4 + 2)
#define Sum coopmat<float, gl_ScopeSubgroup, FRAGMENT_M, FRAGMENT_N, gl_MatrixUseAccumulator>

Sum sums[FRAGMENTS_M][FRAGMENTS_N];
uint subgroup_m, subgroup_n, slice;

void multiply(uint stage) {
    const uint depth = TILE_K / SLICES;
    // Indices are linear, so a start plus constants gives loads with immediate offsets.
    uint a_start = a_index(stage, subgroup_m * FRAGMENT_M, slice * depth);
    uint b_start = b_index(stage, subgroup_n * PART_N, slice * depth) - B_START;
    HOT_LOOP for (uint k = 0; k < depth; k += FRAGMENT_K) {
        coopmat<Half, gl_ScopeSubgroup, FRAGMENT_K, FRAGMENT_N, gl_MatrixUseB> b[FRAGMENTS_N];
        [[unroll]] for (uint j = 0; j < FRAGMENTS_N; j++) {
            coopMatLoad(b[j], chunks, b_start + b_index(0, j * FRAGMENT_N, k), B_PITCH, B_LAYOUT);
        }
        [[unroll]] for (uint i = 0; i < FRAGMENTS_M; i++) {
            coopmat<Half, gl_ScopeSubgroup, FRAGMENT_M, FRAGMENT_K, gl_MatrixUseA> a;
            coopMatLoad(a, chunks, a_start + a_index(0, i * SUBGROUPS_M * FRAGMENT_M, k), A_PITCH, A_LAYOUT);
            [[unroll]] for (uint j = 0; j < FRAGMENTS_N; j++) sums[i][j] = coopMatMulAdd(a, b[j], sums[i][j]);
        }
    }
}

uint slab_index(uint slice, uint row, uint quad) { return (slice * SLAB_ROWS + row) * SLAB_PITCH + quad; }
vec4 slab_quad(uint slice, uint row, uint quad) { return uintBitsToFloat(chunks[slab_index(slice, row, quad)]); }

// Stores this subgroup's rows of fragments from `first` on. Rows of different subgroups alternate.
void fill_slab(uint first, uint corner) {
    [[unroll]] for (uint i = 0; i < SLAB_FRAGMENTS; i++) {
        [[unroll]] for (uint j = 0; j < FRAGMENTS_N; j++) {
            uint at = corner + slab_index(0, i * SUBGROUPS_M * FRAGMENT_M, j * FRAGMENT_N / 4);
            coopMatStore(sums[first + i][j], chunks, at, SLAB_PITCH, gl_CooperativeMatrixLayoutRowMajor);
        }
    }
}

#include "product/staging.glsl"
#include "product/slab.glsl"

void main() {
    if (!select_tile()) return;
    subgroup_m = gl_SubgroupID % SUBGROUPS_M;
    subgroup_n = gl_SubgroupID / SUBGROUPS_M % SUBGROUPS_N;
    slice = SLICES == 1 ? 0 : gl_SubgroupID / (SUBGROUPS_M * SUBGROUPS_N);
    [[unroll]] for (uint i = 0; i < FRAGMENTS_M; i++) {
        [[unroll]] for (uint j = 0; j < FRAGMENTS_N; j++) sums[i][j] = Sum(0);
    }

    accumulate_tile();

    uint corner = slab_index(slice, subgroup_m * FRAGMENT_M, subgroup_n * PART_N / 4), slab = 0;
    [[dont_unroll]] do {
        barrier();
        // Constant indices keep the sums in registers.
        [[unroll]] for (uint first = 0; first < FRAGMENTS_M; first += SLAB_FRAGMENTS) {
            if (first == slab * SLAB_FRAGMENTS) fill_slab(first, corner);
        }
        barrier();
        store_slab(tile.row + slab * SLAB_ROWS);
    } while (++slab < TILE_M / SLAB_ROWS && tile.row + slab * SLAB_ROWS < args.m);
}
