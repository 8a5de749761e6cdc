// With a COLUMN_STEP, each batch picks its right matrix from several, and takes columns that are so far apart.
// The arguments must include pick_fields.glsl.

#if COLUMN_STEP
layout(buffer_reference, buffer_reference_align = 4) readonly buffer Pick { uint matrix; };

uint picked_start;

// False if the batch is to be skipped.
bool pick_matrix(uint batch) {
    uint matrix = Pick(args.picks + uint64_t(batch) * 4).matrix;
    picked_start = min(matrix, args.matrices - 1) * args.stored_columns;
    return matrix < args.matrices;
}

// Where a column of the product, or of a pair's second matrix, is among those of all matrices.
uint stored_column(uint col, bool is_second) {
    return picked_start + (is_second ? args.second_column : args.first_column) + col * COLUMN_STEP;
}
#else
#define pick_matrix(batch) true
#define stored_column(col, is_second) (col)
#endif
