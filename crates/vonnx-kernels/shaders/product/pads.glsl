// Stores a subgroup's sums through shared memory, in which it has a pad of PAD_CELLS for one row of fragments.
// The kernel defines `sums`, `first_col` and `band_of`.

#define PAD_PITCH ((PART_N / 4 + 2) * CELLS)
#define ROW_QUADS (PART_N / 4)
#define SWEEP_ROWS (LANES / ROW_QUADS)
#define SWEEPS (FRAGMENT_M / SWEEP_ROWS)
// Sweeps whose epilogue loads are in flight together.
#define TOGETHER (UNROLLS == 0 || SWEEPS % 2 != 0 ? 1 : SWEEPS % 4 != 0 ? 2 : SWEEPS % 8 != 0 ? 4 : 8)

SumQuad pad_sums(uint pad, uint line, uint quad) { return as_sums(read_chunk(pad + line * PAD_PITCH + quad * CELLS)); }

// Stores the band in a subgroup's pad, with neighbouring lanes on neighbouring channels.
void store_band(uint pad, Band band) {
    uint quad = gl_SubgroupInvocationID % ROW_QUADS, col = tile.col + first_col + 4 * quad;
    uint first = band.first, x = gl_SubgroupInvocationID / ROW_QUADS, last = band.count - 1;
    if (col >= args.n || band.count == 0) return;
    if (RESULT_ALIGNMENT < 4 || TOGETHER == 1 || IS_SPLIT) {
        [[dont_unroll]] for (; x <= last; x += SWEEP_ROWS) {
            Sums sum = pad_sums(pad, x, quad);
            if (RESULT_ALIGNMENT < 4 || TOGETHER == 1) store_quad(first + x * band.step, col, sum);
            else partial_quad(tile.split, first + x * band.step, col).value = sum;
        }
        return;
    }
    [[dont_unroll]] for (; x <= last; x += TOGETHER * SWEEP_ROWS) {
        FinishedQuad results[TOGETHER];
        [[unroll]] for (uint i = 0; i < TOGETHER; i++) {
            uint line = min(x + i * SWEEP_ROWS, last);
            results[i] = epilogue4(result_row(first + line * band.step), result_col(col), pad_sums(pad, line, quad));
        }
        [[unroll]] for (uint i = 0; i < TOGETHER; i++) {
            uint line = x + i * SWEEP_ROWS;
            if (line <= last) OutputQuad(result_address(first + line * band.step, col)).value = OutputVector(results[i]);
        }
    }
}

void finish_sums() {
    uint pad = gl_SubgroupID * PAD_CELLS;
    // Every subgroup takes all the turns: on lavapipe their barriers are those of the workgroup.
    [[dont_unroll]] for (uint row = 0; row < FRAGMENTS_M; row++) {
        // Constant indices keep the sums in registers.
        [[unroll]] for (uint i = 0; i < FRAGMENTS_M; i++) {
            if (i != row) continue;
            [[unroll]] for (uint j = 0; j < FRAGMENTS_N; j++) {
                uint at = pad + j * FRAGMENT_N / 4 * CELLS;
                coopMatStore(sums[i][j], cells, at, PAD_PITCH, gl_CooperativeMatrixLayoutRowMajor);
            }
        }
        subgroupBarrier();
        store_band(pad, band_of(row));
        subgroupBarrier();
    }
}

#define store_sums finish_sums
#define load_for_columns()
#define load_for_results()
