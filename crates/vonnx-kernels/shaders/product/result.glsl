// Applies the epilogue and stores sums. Rows and columns count within the batch `tile.batch`.

layout(buffer_reference, buffer_reference_align = 16) buffer PartialQuad { Sums value; };

uint result_row(uint row) { return tile.batch * args.rows_per_batch + row; }
uint result_col(uint col) { return tile.batch * args.cols_per_batch + col; }

uint64_t result_address(uint row, uint col) {
#ifdef SCATTERED
    return args.result + epilogue_place(result_row(row), result_col(col)) * OUTPUT_BYTES;
#else
    return args.result + (uint64_t(result_row(row)) * args.result_pitch + result_col(col)) * OUTPUT_BYTES;
#endif
}

// The workspace holds [splits, batches, m, partial_pitch] floats.
uint partial_pitch() { return (args.n + 3) & ~3u; }

PartialQuad partial_quad(uint split, uint row, uint col) {
    uint line = (split * args.batches + tile.batch) * args.m + row;
    return PartialQuad(args.workspace + uint64_t(line * partial_pitch() + (col << PAIRED)) * 4);
}

// The first of the four sums is in bounds.
void finish_quad(uint row, uint col, Sums sums) {
#if RESULT_ALIGNMENT >= 4
    OutputQuad(result_address(row, col)).value = OutputVector(epilogue4(result_row(row), result_col(col), sums));
#else
    // Columns past the last repeat it, so that no branch keeps the epilogue's loads apart.
    FinishedQuad results;
    HOT_LOOP for (uint i = 0; i < 4; i++) results[i] = epilogue(result_row(row), result_col(min(col + i, args.n - 1)), sums[i]);
    HOT_LOOP for (uint i = 0; i < 4; i++) {
        if (col + i < args.n) OutputElement(result_address(row, col + i)).value = OutputScalar(results[i]);
    }
#endif
}

// The sums are those of this workgroup's split.
void store_quad(uint row, uint col, Sums sums) {
    if (IS_SPLIT) partial_quad(tile.split, row, col).value = sums;
    else finish_quad(row, col, sums);
}
