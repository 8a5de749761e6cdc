// Takes PART_M rows of A into a subgroup's fragments, for HELD_K terms, through its pad of PAD_CELLS.
// The kernel defines `first_row`.

#define FRAGMENT_CELLS (FRAGMENT_K * CELLS / CHUNK)
// Four threads share a line. A run is a chunk from each of them.
#define RUN (4 * CHUNK)
#define RUNS (HELD_K / RUN)
#define OWN_ROWS (4 * PART_M / LANES)
#define ROW_PITCH (5 * CELLS)

coopmat<Half, gl_ScopeSubgroup, FRAGMENT_M, FRAGMENT_K, gl_MatrixUseA> held_rows[FRAGMENTS_M][HELD_K / FRAGMENT_K];

uint own_chunk() { return gl_SubgroupInvocationID % 4; }
uint own_k(uint run) { return run * RUN + own_chunk() * CHUNK; }
uint own_row(uint i) { return spread_line(gl_SubgroupInvocationID / 4 + i * (LANES / 4), 4); }

// All loads are in flight together, and then pass through the pad a run at a time.
void take_rows() {
    uvec4 chunks[RUNS][OWN_ROWS];
    [[unroll]] for (uint i = 0; i < OWN_ROWS; i++) {
        uint row = min(tile.row + first_row + own_row(i), args.m - 1);
#if PATCHES
        Spot corner = patch_corner(row);
        [[unroll]] for (uint run = 0; run < RUNS; run++) chunks[run][i] = load_patch(corner, own_k(run));
#else
        [[unroll]] for (uint run = 0; run < RUNS; run++) chunks[run][i] = load_a(row, own_k(run));
#endif
    }
    uint pad = gl_SubgroupID * PAD_CELLS;
    int unused = 0;
    [[unroll]] for (uint run = 0; run < RUNS; run++) {
        subgroupBarrier();
        [[unroll]] for (uint i = 0; i < OWN_ROWS; i++) {
            write_chunk(pad + own_row(i) * ROW_PITCH + own_chunk() * CELLS, signed_a(rectified(chunks[run][i]), unused));
        }
        subgroupBarrier();
        [[unroll]] for (uint at = 0; at < FRAGMENTS_M * RUN / FRAGMENT_K; at++) {
            const uint i = at % FRAGMENTS_M, k = at / FRAGMENTS_M;
            uint first = pad + i * FRAGMENT_M * ROW_PITCH + k * FRAGMENT_CELLS;
            coopMatLoad(held_rows[i][run * RUN / FRAGMENT_K + k], cells, first, ROW_PITCH, gl_CooperativeMatrixLayoutRowMajor);
        }
    }
    subgroupBarrier();
}
