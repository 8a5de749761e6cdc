// The second stage of a split product: adds the partial sums in a fixed order and finishes them, four to a thread.
// `fast_tiles` is the quads of a row and `slow_tiles` the rows of a batch.
#include "common.glsl"
#include "product/args.glsl"
#include "product/operands.glsl"
#include "product/result.glsl"

layout(local_size_x = THREADS) in;

void main() {
    uint index = workgroup_index() * THREADS + gl_LocalInvocationIndex;
    if (index >= args.work_items) return;
    uint line = DIVIDE(index, fast_tiles), col = (index - line * args.fast_tiles) * 4;
    tile.batch = DIVIDE(line, slow_tiles);
    uint row = line - tile.batch * args.m;

    vec4 sum = vec4(0);
    for (uint first = 0; first < args.splits; first += 4) {
        vec4 parts[4];
        [[unroll]] for (uint i = 0; i < 4; i++) {
            parts[i] = vec4(0);
            if (first + i < args.splits) parts[i] = partial_quad(first + i, row, col).value;
        }
        sum += (parts[0] + parts[1]) + (parts[2] + parts[3]);
    }
    finish_quad(row, col, sum);
}
