// Stores the sums of rolling.comp through shared memory, where each slice leaves those of a turn's rows.
// A thread adds them up for four columns of some pixels.

#define QUADS (TILE_N / 4)
#define SUMS_PITCH ((QUADS + 2) * CELLS)
#define OWN_PIXELS (TILE_M * QUADS / THREADS)
#define own_quad (gl_LocalInvocationIndex % QUADS)
#define own_pixel(i) (gl_LocalInvocationIndex / QUADS + i * (THREADS / QUADS))

ColumnLoads column_loads;
ResultLoads result_loads[OWN_PIXELS];

// What lies outside the result is computed at its edge, so that no branch keeps the epilogue's loads apart.
uint edge_column() { return result_col(min(tile.col + 4 * own_quad, args.n - 4)); }
uint pixel_row(uint i) { return band_in_row(first_y + own_pixel(i) / FRAGMENT_M).first + own_pixel(i) % FRAGMENT_M; }
uint edge_row(uint i) { return min(pixel_row(i), args.m - 1); }

void load_for_columns() {
    if (RESULT_ALIGNMENT >= 4) column_loads = load_for_column(edge_column());
}

void start_turn() {
    if (RESULT_ALIGNMENT >= 4) EACH(i, OWN_PIXELS) result_loads[i] = load_for_result(edge_row(i), edge_column());
}

#define start_row(row)

void finish_row(uint row, Sum finished[FRAGMENTS_N]) {
    EACH(j, FRAGMENTS_N) {
        uint at = STAGE_CELLS + (slice * TILE_M + row * FRAGMENT_M) * SUMS_PITCH + (first_col + j * FRAGMENT_N) / 4 * CELLS;
        coopMatStore(finished[j], cells, at, SUMS_PITCH, gl_CooperativeMatrixLayoutRowMajor);
    }
}

void finish_turn() {
    uint col = tile.col + 4 * own_quad;
    SumQuad sums[OWN_PIXELS];
    EACH(i, OWN_PIXELS) EACH(from, SLICES) {
        SumQuad part = as_sums(read_chunk(STAGE_CELLS + (from * TILE_M + own_pixel(i)) * SUMS_PITCH + own_quad * CELLS));
        sums[i] = from == 0 ? part : sums[i] + part;
    }
    StoredVector results[OWN_PIXELS];
    if (RESULT_ALIGNMENT >= 4) EACH(i, OWN_PIXELS) {
        results[i] = OutputVector(epilogue4(edge_row(i), edge_column(), sums[i], column_loads, result_loads[i]));
    }
    // It keeps the work above out of the stores' branches.
    subgroupBarrier();
    EACH(i, OWN_PIXELS) {
        uint count = band_in_row(first_y + own_pixel(i) / FRAGMENT_M).count;
        if (!all(bvec2(own_pixel(i) % FRAGMENT_M < count, col < args.n))) continue;
        if (RESULT_ALIGNMENT >= 4) OutputQuad(result_address(pixel_row(i), col)).value = results[i];
        else finish_quad(pixel_row(i), col, sums[i]);
    }
}
