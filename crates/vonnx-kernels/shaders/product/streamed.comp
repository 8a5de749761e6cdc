// A product on KHR cooperative matrices whose places are known. Each subgroup takes all rows of the tile and 32 columns
// of its own, so B goes from global memory straight to its fragments, and only A takes up shared memory's bandwidth.
//
// Four lanes share a column of B, and each loads a quarter of the step. The order of a sum's terms does not matter, so
// A is staged in the order that results.
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#include "matrix_units.glsl"
#include "product/head.glsl"
#include "product/cells.glsl"

#define FRAGMENTS_M (TILE_M / 16)
#define FRAGMENTS_N (PART_N / 16)
#define LANE_COLUMNS (PART_N / 8)
#define DEPTH (TILE_K / CHUNK)
#define PITCH (STAGES * DEPTH + 1)
#define Sum coopmat<float, gl_ScopeSubgroup, 16, 16, gl_MatrixUseAccumulator>
#define first_col (gl_SubgroupID * PART_N)

Sum sums[FRAGMENTS_M][FRAGMENTS_N];

// A lane's words of A are those that lie at its own place in each cell.
void stash_a(uint stage, uint row, uint k, uvec4 chunk) {
    uint lane = k / (TILE_K / 4), first = row * PITCH + stage * DEPTH + k % (TILE_K / 4) / 2;
    [[unroll]] for (uint i = 0; i < 4; i++) cells[first + i][lane] = chunk[i];
}

void multiply(uint stage);
#define STREAMS_B
#include "product/staging.glsl"

void multiply(uint stage) {
    [[unroll]] for (uint chunk = 0; chunk < DEPTH / 4; chunk++) {
        unpack_b(chunk);
        [[unroll]] for (uint word = 0; word < 4; word += 2) {
            [[unroll]] for (uint i = 0; i < FRAGMENTS_M; i++) {
                coopmat<Half, gl_ScopeSubgroup, 16, 16, gl_MatrixUseA> a;
                coopMatLoad(a, cells, stage * DEPTH + i * 16 * PITCH + 4 * chunk + word, PITCH, gl_CooperativeMatrixLayoutRowMajor);
                [[unroll]] for (uint j = 0; j < FRAGMENTS_N; j++) {
                    sums[i][j] = coopMatMulAdd(a, held_b[2 * chunk + word / 2][j], sums[i][j]);
                }
            }
        }
    }
}

Band band_of(uint index) { return band_at(index * 16); }

#include "product/places.glsl"

void main() {
    if (!select_tile()) return;
    [[unroll]] for (uint i = 0; i < FRAGMENTS_M * FRAGMENTS_N; i++) sums[i / FRAGMENTS_N][i % FRAGMENTS_N] = Sum(0);
    accumulate_tile();
    store_sums();
}
