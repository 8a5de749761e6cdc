// One thread for each element of the result: for batches of matrices, or groups of filters, far smaller than a tile.
// `fast_tiles` is the result's pitch. `slow_tiles` is the rows of a batch, or the columns of a group.
#include "product/head.glsl"

void main() {
    uint index = workgroup_index() * THREADS + gl_LocalInvocationIndex;
    if (index >= args.work_items) return;
    uint row = DIVIDE(index, fast_tiles), col = index - row * args.fast_tiles;
    select_batch(DIVIDE(args.cols_per_batch != 0 ? col : row, slow_tiles));
    row -= result_row(0);
    col -= result_col(0);
    float sum = sum_directly(row, col, 0, args.k, 0, false);
    OutputElement(result_address(row, col)).value = OutputScalar(epilogue(result_row(row), result_col(col), sum));
}
