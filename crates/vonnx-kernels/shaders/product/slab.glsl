// Stores a slab: SLAB_ROWS rows of the tile, which the kernel has left in shared memory as SLICES partial sums.
// This makes stores contiguous whatever the layout of the sums was, and keeps the epilogue's code short.
// The kernel defines slab_quad.

#define ROW_QUADS (TILE_N / 4 >> PAIRED)
// Where rows do not share out the threads evenly, some threads idle, so that sweeps still divide the slab.
#define EVEN_ROWS (THREADS % ROW_QUADS == 0)
#define SWEEP_ROWS (EVEN_ROWS ? THREADS / ROW_QUADS : THREADS / ROW_QUADS >= 4 ? 4 : THREADS / ROW_QUADS >= 2 ? 2 : 1)
#define SWEEPS (SLAB_ROWS % SWEEP_ROWS == 0 ? SLAB_ROWS / SWEEP_ROWS : 1)
// Sweeps whose epilogue loads are in flight together.
#define MOST_TOGETHER (UNROLLS == 0 ? 2 : COSTLY_EPILOGUE + PAIRED > 0 ? 8 : 16)
#define TOGETHER ((SWEEPS | MOST_TOGETHER) & -(SWEEPS | MOST_TOGETHER))

#ifndef F16X2
const bool is_repaired = false;
#endif

SumQuad slab_sum(uint row, uint quad) {
    SumQuad sum = slab_quad(0, row, quad);
    HOT_LOOP for (uint slice = 1; slice < SLICES; slice++) sum += slab_quad(slice, row, quad);
    return sum;
}

Sums slab_sums(uint first_row, uint row, uint quad) {
#if PAIRED
    return Sums(slab_sum(row, quad + (quad & ~1u)), slab_sum(row, quad + (quad & ~1u) + 2));
#elif defined(F16X2)
    return unscaled(slab_sum(row, quad), first_row - tile.row + row, quad);
#else
    return less_zero_points(slab_sum(row, quad), first_row - tile.row + row, quad);
#endif
}

// Without a test of each row, the loads and stores of several sweeps overlap.
void store_whole_sweeps(uint first_row, uint own_row, uint quad) {
    uint col = (tile.col >> PAIRED) + 4 * quad;
    [[dont_unroll]] for (uint sweep = 0; sweep < SWEEPS; sweep += TOGETHER) {
        uint row = own_row + sweep * SWEEP_ROWS;
        FinishedQuad results[TOGETHER];
        [[unroll]] for (uint i = 0; i < TOGETHER; i++) {
            Sums sum = slab_sums(first_row, row + i * SWEEP_ROWS, quad);
            results[i] = epilogue4(result_row(first_row + row) + i * SWEEP_ROWS, result_col(col), sum);
        }
        uint64_t address = result_address(first_row + row, col);
        [[unroll]] for (uint i = 0; i < TOGETHER; i++) {
#ifdef SCATTERED
            uint64_t own = result_address(first_row + row + i * SWEEP_ROWS, col);
#else
            uint64_t own = address + uint64_t(args.result_pitch) * (i * SWEEP_ROWS * OUTPUT_BYTES);
#endif
            OutputQuad(own).value = OutputVector(results[i]);
        }
    }
}

void store_slab(uint first_row) {
    uint quad = gl_LocalInvocationIndex % ROW_QUADS, own_row = gl_LocalInvocationIndex / ROW_QUADS;
    uint col = (tile.col >> PAIRED) + 4 * quad, rows = min(SLAB_ROWS, args.m - first_row);
    if (col >= RESULT_N || (!EVEN_ROWS && own_row >= SWEEP_ROWS)) return;
    if (TOGETHER > 1 && RESULT_ALIGNMENT >= 4 && rows == SLAB_ROWS && !IS_SPLIT && !is_repaired) {
        store_whole_sweeps(first_row, own_row, quad);
        return;
    }
    [[dont_unroll]] for (uint row = own_row; row < rows; row += SWEEP_ROWS) {
#ifdef F16X2
        store_quad(first_row + row, col, is_repaired ? slab_quad(0, row, quad) : slab_sums(first_row, row, quad));
#else
        store_quad(first_row + row, col, slab_sums(first_row, row, quad));
#endif
    }
}
