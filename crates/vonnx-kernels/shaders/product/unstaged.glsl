// The main loop for small products, whose time is that of their loads that wait for each other. Both operands go from
// global memory straight to fragments whose places are known, so a step is as long as the registers allow.
//
// Four lanes share a line, and each loads two chunks of every 64 terms. A run is one of those from each lane.
// The order of a sum's terms does not matter.
#include "lanes.glsl"

#define RUNS (TILE_K / SLICES / 32)
#define RUN_START(run) (run / 2 * 64 + run % 2 * CHUNK)
#define LANE_ROWS (PART_M / 8)
#define LANE_COLUMNS (PART_N / 8)

void multiply_run(uvec4 rows[LANE_ROWS], uvec4 columns[LANE_COLUMNS]) {
    [[unroll]] for (uint i = 0; i < LANE_ROWS; i++) rows[i] = rectified(rows[i]);
    [[unroll]] for (uint word = 0; word < 4; word += 2) {
        Right b[FRAGMENTS_N];
        FILL_COLUMNS(b, columns, word)
        [[unroll]] for (uint i = 0; i < FRAGMENTS_M; i++) {
            Left a;
            [[unroll]] for (uint at = 0; at < 8; at += 2) {
                HalfPair pair = as_half_pair(rows[2 * i + IS_LOWER(at)][word + IS_SECOND(at)]);
                a[at] = pair.x, a[at + 1] = pair.y;
            }
            [[unroll]] for (uint j = 0; j < FRAGMENTS_N; j++) sums[i][j] = coopMatMulAdd(a, b[j], sums[i][j]);
        }
    }
}

uint tile_row(uint i) { return min(tile.row + (subgroup_m + i / 2 * SUBGROUPS_M) * 16 + lane_row(i % 2), args.m - 1); }

void accumulate_tile() {
#if PATCHES
    Spot corners[LANE_ROWS];
    [[unroll]] for (uint i = 0; i < LANE_ROWS; i++) corners[i] = patch_corner(tile_row(i));
#endif
    [[dont_unroll]] for (uint first = tile.k_begin + slice * RUNS * 32; first < tile.k_end; first += TILE_K) {
        uvec4 rows[RUNS][LANE_ROWS], columns[RUNS][LANE_COLUMNS];
        uint k = first + gl_SubgroupInvocationID % 4 * 2 * CHUNK;
        // Weights come from further away.
        [[unroll]] for (uint at = 0; at < RUNS * LANE_COLUMNS; at++) {
            const uint run = at / LANE_COLUMNS, j = at % LANE_COLUMNS;
            columns[run][j] = load_b(tile.col + subgroup_n * PART_N + j * 8 + lane_row(0), k + RUN_START(run));
        }
        [[unroll]] for (uint at = 0; at < RUNS * LANE_ROWS; at++) {
            const uint run = at / LANE_ROWS, i = at % LANE_ROWS;
#if PATCHES
            rows[run][i] = load_patch(corners[i], k + RUN_START(run));
#else
            rows[run][i] = load_a(tile_row(i), k + RUN_START(run));
#endif
        }
        // It keeps the loads above from moving down to their uses.
        subgroupBarrier();
        [[unroll]] for (uint run = 0; run < RUNS; run++) multiply_run(rows[run], columns[run]);
    }
}
