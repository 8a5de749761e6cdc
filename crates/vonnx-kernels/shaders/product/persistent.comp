// A product with short sums, on KHR cooperative matrices. Each subgroup holds PART_N columns of B in its fragments, for
// all of K, and the workgroup takes many turns of TILE_M rows past them. A turn loads the next one's rows and its own
// residuals before it multiplies, so only the first waits for memory.
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#include "matrix_units.glsl"
#include "product/head.glsl"
#include "product/cells.glsl"

#define SUBGROUPS_N (TILE_N / PART_N)
#define SUBGROUPS (TILE_M / PART_M * SUBGROUPS_N)
#define LANES (THREADS / SUBGROUPS)
#define FRAGMENTS_M (PART_M / FRAGMENT_M)
#define FRAGMENTS_N (PART_N / FRAGMENT_N)
#define Sum coopmat<SumScalar, gl_ScopeSubgroup, FRAGMENT_M, FRAGMENT_N, gl_MatrixUseAccumulator>
#define first_row (TILE_M == PART_M ? 0 : gl_SubgroupID / SUBGROUPS_N * PART_M)
#define first_col (gl_SubgroupID % SUBGROUPS_N * PART_N)

// Shared memory ends with two stages of lines, with an odd pitch in chunks. It starts with a pad for each subgroup,
// which the stages may cover if no sums pass through it.
#define DEPTH (TILE_K / CHUNK)
#define PITCH ((2 * DEPTH + 1) * CELLS)
#define LINES_START (SHARED_CHUNKS * CELLS - STAGED_LINES * PITCH)
#define PAD_CELLS (FROM_PLACES == 1 ? PART_N * LINE_PITCH : LINES_START / SUBGROUPS)

// These say what the staged lines are, and which of them a fragment of A starts at.
#if PATCHES
#include "product/turns_of_signal.glsl"
#else
#include "product/turns_of_rows.glsl"
#endif

Sum sums[FRAGMENTS_M][FRAGMENTS_N];

#include "product/held_lines.glsl"
#if FROM_PLACES
#include "product/places.glsl"
#else
#include "product/pads.glsl"
#endif

void multiply(uint stage) {
    EACH(i, FRAGMENTS_M) EACH(j, FRAGMENTS_N) sums[i][j] = Sum(0);
    HOT_LOOP for (uint k = 0; k < HELD_K / FRAGMENT_K; k++) EACH(i, FRAGMENTS_M) {
        coopmat<Half, gl_ScopeSubgroup, FRAGMENT_M, FRAGMENT_K, gl_MatrixUseA> a;
        uint line = first_row + i * FRAGMENT_M + tap_lines(k * FRAGMENT_K / TILE_K);
        uint cell = stage * DEPTH * CELLS + k % (TILE_K / FRAGMENT_K) * FRAGMENT_CELLS;
        coopMatLoad(a, cells, LINES_START + line * PITCH + cell, PITCH, gl_CooperativeMatrixLayoutRowMajor);
        EACH(j, FRAGMENTS_N) sums[i][j] = coopMatMulAdd(a, held[j][k], sums[i][j]);
    }
}

void main() {
    if (!select_tile()) return;
    // The workgroups take their turns side by side, so that together they go through memory in order.
    bool is_backward = args.order >= 2;
    uint apart = is_backward ? -args.turn_rows : args.turn_rows;
    if (is_backward) tile.row = args.lines - TILE_M - tile.row;
    load_zero_points();
    Fetched first = fetch(tile.row);
    load_for_columns();
    take_lines();
    barrier();
    stash(first, 0);
    // As in staging.glsl, what is fetched neither crosses a branch nor goes round the loop.
    [[dont_unroll]] for (uint stage = 0;; stage ^= 1) {
        Fetched next = fetch(tile.row + apart);
        load_for_results();
        barrier();
        multiply(stage);
        finish_sums();
        stash(next, stage ^ 1);
        if ((tile.row += apart) >= args.lines) break;
    }
}
