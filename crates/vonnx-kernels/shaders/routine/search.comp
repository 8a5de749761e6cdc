// For each query, how many keys of its ascending row are less.
#include "routine/head.glsl"

layout(set = 0, binding = 0) uniform Args {
    uint64_t result, keys, queries;
    uint count, keys_per_row, queries_per_row;
} args;

void main() {
    uint at = thread_index();
    if (at >= args.count) return;
    T query = ELEMENT_AT(args.queries, at);
    uint origin = at / args.queries_per_row * args.keys_per_row, low = 0, high = args.keys_per_row;
    while (low < high) {
        uint middle = (low + high) / 2;
        if (ELEMENT_AT(args.keys, origin + middle) < query) low = middle + 1; else high = middle;
    }
    INTEGER_AT(args.result, at) = int(low);
}
