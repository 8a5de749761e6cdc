// The second stage of a split product: adds the partial sums in a fixed order and finishes them, four to a thread.
// `fast_tiles` is the quads of a row and `slow_tiles` the rows of a batch.
#include "product/head.glsl"

// Loads in flight together.
#define AT_ONCE 8

void main() {
    uint index = workgroup_index() * THREADS + gl_LocalInvocationIndex;
    if (index >= args.work_items) return;
    uint line = DIVIDE(index, fast_tiles), col = (index - line * args.fast_tiles) * 4;
    tile.batch = DIVIDE(line, slow_tiles);
    uint row = line - tile.batch * args.m;

    Sums sum = Sums(0);
    [[dont_unroll]] for (uint first = 0; first < args.splits; first += AT_ONCE) {
        Sums parts[AT_ONCE];
        [[unroll]] for (uint i = 0; i < AT_ONCE; i++) {
            parts[i] = partial_quad(min(first + i, args.splits - 1), row, col).value;
        }
        [[unroll]] for (uint i = 0; i < AT_ONCE; i++) sum += first + i < args.splits ? parts[i] : Sums(0);
    }
    finish_quad(row, col, sum);
}
