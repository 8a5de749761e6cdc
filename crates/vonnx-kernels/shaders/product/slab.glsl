// Stores a slab: SLAB_ROWS rows of the tile, which the kernel has left in shared memory as SLICES partial sums.
// This makes stores contiguous whatever the layout of the sums was, and keeps the epilogue's code short.
// The kernel defines slab_quad.

#define ROW_QUADS (TILE_N / 4)
#define SWEEP_ROWS (THREADS / ROW_QUADS)
#define SWEEPS ((SLAB_ROWS + SWEEP_ROWS - 1) / SWEEP_ROWS)
// Sweeps whose epilogue loads are in flight together.
#define TOGETHER (SOFTWARE == 1 ? 1 : SWEEPS % 8 == 0 ? 8 : SWEEPS % 4 == 0 ? 4 : SWEEPS % 2 == 0 ? 2 : 1)

vec4 slab_sum(uint row, uint quad) {
    vec4 sum = slab_quad(0, row, quad);
    HOT_LOOP for (uint slice = 1; slice < SLICES; slice++) sum += slab_quad(slice, row, quad);
    return sum;
}

void store_slab(uint first_row) {
    uint quad = gl_LocalInvocationIndex % ROW_QUADS, own_row = gl_LocalInvocationIndex / ROW_QUADS;
    uint col = tile.col + 4 * quad, rows = min(SLAB_ROWS, args.m - first_row);
    if (col >= args.n) return;
    if (args.splits > 1) {
        [[dont_unroll]] for (uint row = own_row; row < rows; row += SWEEP_ROWS) {
            partial_quad(tile.split, first_row + row, col).value = slab_sum(row, quad);
        }
        return;
    }
#if RESULT_ALIGNMENT >= 4
    [[dont_unroll]] for (uint row = own_row; row < rows; row += TOGETHER * SWEEP_ROWS) {
        // Sweeps past the end repeat the first instead of branching, so that no load waits for an earlier one.
        vec4 results[TOGETHER];
        [[unroll]] for (uint i = 0; i < TOGETHER; i++) {
            uint at = row + i * SWEEP_ROWS < rows ? row + i * SWEEP_ROWS : row;
            results[i] = epilogue4(result_row(first_row + at), result_col(col), slab_sum(at, quad));
        }
        [[unroll]] for (uint i = 0; i < TOGETHER; i++) {
            uint at = row + i * SWEEP_ROWS;
            if (at < rows) OutputQuad(result_address(first_row + at, col)).value = OutputVector(results[i]);
        }
    }
#else
    [[dont_unroll]] for (uint row = own_row; row < rows; row += SWEEP_ROWS) {
        finish_quad(first_row + row, col, slab_sum(row, quad));
    }
#endif
}
