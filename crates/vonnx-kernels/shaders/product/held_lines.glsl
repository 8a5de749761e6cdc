// Takes HELD_K terms of some lines into a subgroup's fragments, through its pad of PAD_CELLS. They are PART_M rows of A
// from `first_row` on or, in a kernel that HOLDS_B, PART_N columns of B from `first_col` on. That one defines `load_held`.

#define FRAGMENT_CELLS (FRAGMENT_K * CELLS / CHUNK)
// Four threads share a line. A run is a chunk from each of them.
#define RUN (4 * CHUNK)
#define RUNS ((HELD_K + RUN - 1) / RUN)
#define LINE_PITCH (5 * CELLS)

#if HOLDS_B
#define HELD_LINES PART_N
#define HELD_FRAGMENTS FRAGMENTS_N
#define HELD_LAYOUT gl_CooperativeMatrixLayoutColumnMajor
coopmat<Half, gl_ScopeSubgroup, FRAGMENT_K, FRAGMENT_N, gl_MatrixUseB> held[FRAGMENTS_N][RUNS * RUN / FRAGMENT_K];
#else
#define HELD_LINES PART_M
#define HELD_FRAGMENTS FRAGMENTS_M
#define HELD_LAYOUT gl_CooperativeMatrixLayoutRowMajor
coopmat<Half, gl_ScopeSubgroup, FRAGMENT_M, FRAGMENT_K, gl_MatrixUseA> held[FRAGMENTS_M][RUNS * RUN / FRAGMENT_K];
#endif
#define OWN_LINES (4 * HELD_LINES / LANES)

uint own_chunk() { return gl_SubgroupInvocationID % 4; }
uint own_k(uint run) { return run * RUN + own_chunk() * CHUNK; }
uint own_line(uint i) { return spread_line(gl_SubgroupInvocationID / 4 + i * (LANES / 4), 4); }

#if HOLDS_B
#define as_multiplied signed_b
#else
#define as_multiplied(chunk) signed_a(rectified(chunk), unused)
#endif

// All loads are in flight together, and then pass through the pad a run at a time.
void take_lines() {
    uvec4 chunks[RUNS][OWN_LINES];
    EACH(i, OWN_LINES) {
#if HOLDS_B
        uint col = min(tile.col + staged_column(first_col + own_line(i)), args.n - 1);
        EACH(run, RUNS) chunks[run][i] = load_held(input_address(tile.b, col * args.b_col_stride), run * RUN, own_chunk() * CHUNK);
#else
        uint row = min(tile.row + first_row + own_line(i), args.m - 1);
#if PATCHES
        Spot corner = patch_corner(row);
        EACH(run, RUNS) chunks[run][i] = load_patch(corner, own_k(run));
#else
        EACH(run, RUNS) chunks[run][i] = load_a(row, own_k(run));
#endif
#endif
    }
    uint pad = gl_SubgroupID * PAD_CELLS;
    int unused = 0;
    HOT_LOOP for (uint run = 0; run < RUNS; run++) {
        subgroupBarrier();
        EACH(i, OWN_LINES) write_chunk(pad + own_line(i) * LINE_PITCH + own_chunk() * CELLS, as_multiplied(chunks[run][i]));
        subgroupBarrier();
        EACH(at, HELD_FRAGMENTS * RUN / FRAGMENT_K) {
            const uint i = at % HELD_FRAGMENTS, k = at / HELD_FRAGMENTS;
            uint first = pad + i * (HELD_LINES / HELD_FRAGMENTS) * LINE_PITCH + k * FRAGMENT_CELLS;
            coopMatLoad(held[i][run * RUN / FRAGMENT_K + k], cells, first, LINE_PITCH, HELD_LAYOUT);
        }
    }
    subgroupBarrier();
}
