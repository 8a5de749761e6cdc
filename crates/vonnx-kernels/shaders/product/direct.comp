// One thread for each element of the result: for batches of matrices, or groups of filters, far smaller than a tile.
// `fast_tiles` is the result's pitch. `slow_tiles` is the rows of a batch, or the columns of a group.
#include "common.glsl"
#include "product/args.glsl"
#include "product/operands.glsl"
#include "product/result.glsl"

layout(local_size_x = THREADS) in;

void main() {
    uint index = workgroup_index() * THREADS + gl_LocalInvocationIndex;
    if (index >= args.work_items) return;
    uint row = DIVIDE(index, fast_tiles), col = index - row * args.fast_tiles;
    select_batch(DIVIDE(args.cols_per_batch != 0 ? col : row, slow_tiles));
    row -= result_row(0);
    col -= result_col(0);

#if PATCHES
    Spot corner = patch_corner(row);
#endif
    float sum = 0;
    for (uint k = 0; k < args.k; k++) {
#if PATCHES
        Spot tap = patch_tap(k);
        float a = in_image(corner, tap) ? load_element(tile.a, patch_offset(corner, tap)) : 0.0;
#else
        float a = load_element(tile.a, row * args.a_row_stride + k * args.a_k_stride);
#endif
        sum = fma(a, load_element(tile.b, col * args.b_col_stride + k * args.b_k_stride), sum);
    }
    finish_element(row, col, sum);
}
