// Combines each row of `initial` with its run of rows of `updates`, in order.
// A first pass totals each aligned block of updates, so that a long run can take whole blocks at a step.
#include "routine/head.glsl"

layout(set = 0, binding = 0) uniform Args {
    uint64_t result, initial, starts, updates, totals;
    uint count, width, update_rows, block, only_totals;
} args;

// REDUCTION numbers sum, product, maximum and minimum.
T combine(T a, T b) { return REDUCTION == 0 ? a + b : REDUCTION == 1 ? a * b : REDUCTION == 2 ? e_max(a, b) : e_min(a, b); }

void main() {
    uint at = thread_index(), row = at / args.width, column = at % args.width;
    if (at >= args.count) return;
    if (args.only_totals == 1) {
        uint first = row * args.block * args.width + column;
        T total = ELEMENT_AT(args.updates, first);
        for (uint i = 1; i < args.block; i++) total = combine(total, ELEMENT_AT(args.updates, first + i * args.width));
        ELEMENT_AT(args.totals, at) = total;
        return;
    }
    T running = ELEMENT_AT(args.initial, at);
    uint next = uint(INTEGER_AT(args.starts, row)), end = min(uint(INTEGER_AT(args.starts, row + 1)), args.update_rows);
    while (next < end) {
        if ((next & (args.block - 1)) == 0 && end - next >= args.block) {
            running = combine(running, ELEMENT_AT(args.totals, next / args.block * args.width + column));
            next += args.block;
        } else {
            running = combine(running, ELEMENT_AT(args.updates, next * args.width + column));
            next++;
        }
    }
    ELEMENT_AT(args.result, at) = running;
}
