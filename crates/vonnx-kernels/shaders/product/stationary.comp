// A product with short sums, on KHR cooperative matrices. Its time is that of its results, so it holds few sums at
// once, and many subgroups fit a compute unit.
//
// The tile's part of B is staged once, for all of K. From there on subgroups never wait for each other. In each turn
// one takes PART_M rows of A into its fragments, and finishes their results PART_N columns at a time.
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#define LISTS_TAPS
#include "matrix_units.glsl"
#include "product/head.glsl"
#include "product/cells.glsl"

#define LANES (THREADS / SUBGROUPS)
#define FRAGMENTS_M (PART_M / FRAGMENT_M)
#define FRAGMENTS_N (PART_N / FRAGMENT_N)
#define FRAGMENTS_K (TILE_K / FRAGMENT_K)
#define OWN_COLUMNS (4 * TILE_N / THREADS)

// Shared memory holds a pad for each subgroup and then B, with odd pitches in chunks.
#define COLUMN_PITCH ((4 * RUNS + 1) * CELLS)
#define COLUMNS_START (SHARED_CHUNKS * CELLS - TILE_N * COLUMN_PITCH)
#define PAD_CELLS (COLUMNS_START / SUBGROUPS)
#define Sum coopmat<SumScalar, gl_ScopeSubgroup, FRAGMENT_M, FRAGMENT_N, gl_MatrixUseAccumulator>

Sum sums[FRAGMENTS_M][FRAGMENTS_N];
// This subgroup's, within the tile.
uint first_row, first_col;

Band band_of(uint index) { return fragment_at(first_row + index * FRAGMENT_M); }

#define HELD_K TILE_K
#include "product/held_lines.glsl"
#if FROM_PLACES
#include "product/places.glsl"
#else
#include "product/pads.glsl"
#endif

void stage_columns() {
    [[unroll]] for (uint i = 0; i < OWN_COLUMNS; i++) {
        uint line = spread_line((gl_SubgroupID * LANES + gl_SubgroupInvocationID + i * THREADS) / 4, 4);
        [[unroll]] for (uint run = 0; run < RUNS; run++) {
            uvec4 chunk = signed_b(load_b(tile.col + staged_column(line), own_k(run)));
            write_chunk(COLUMNS_START + line * COLUMN_PITCH + (4 * run + own_chunk()) * CELLS, chunk);
        }
    }
}

void multiply() {
    [[unroll]] for (uint k = 0; k < FRAGMENTS_K; k++) {
        [[unroll]] for (uint j = 0; j < FRAGMENTS_N; j++) {
            coopmat<Half, gl_ScopeSubgroup, FRAGMENT_K, FRAGMENT_N, gl_MatrixUseB> b;
            uint first = COLUMNS_START + (first_col + j * FRAGMENT_N) * COLUMN_PITCH + k * FRAGMENT_CELLS;
            coopMatLoad(b, cells, first, COLUMN_PITCH, gl_CooperativeMatrixLayoutColumnMajor);
            [[unroll]] for (uint i = 0; i < FRAGMENTS_M; i++) {
                if (k == 0) sums[i][j] = Sum(0);
                sums[i][j] = coopMatMulAdd(held[i][k], b, sums[i][j]);
            }
        }
    }
}

void main() {
    if (!select_tile()) return;
    load_zero_points();
    stage_columns();
    list_taps();
    barrier();
    // Every subgroup takes all the turns: on lavapipe their barriers are those of the workgroup.
    uint turn = 0, height = min(TILE_M, args.m - tile.row), width = min(TILE_N, args.n - tile.col);
    [[dont_unroll]] do {
        first_row = turn + gl_SubgroupID * PART_M, first_col = 0;
        take_lines();
        [[dont_unroll]] do {
            multiply();
            finish_sums();
        } while ((first_col += PART_N) < width);
    } while ((turn += SUBGROUPS * PART_M) < height);
}
