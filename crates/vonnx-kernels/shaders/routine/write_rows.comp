// Writes new tokens' rows into a cache of codes. A thread moves one word.
#include "routine/head.glsl"

layout(set = 0, binding = 0) uniform Args {
    uint64_t result, rows, bounds, cache;
    uint count, heads, tokens, words, capacity;
} args;

void main() {
    uint index = thread_index();
    if (index == 0) INTEGER_AT(args.result, 0) = 0;
    if (index >= args.count) return;
    uint word = index % args.words, token = index / args.words % args.tokens, head = index / args.words / args.tokens;
    uint entry = head / args.heads, position = min(uint(INTEGER_AT(args.bounds, 2 * entry)), args.capacity) + token;
    if (position >= min(uint(INTEGER_AT(args.bounds, 2 * entry + 1)), args.capacity)) return;
    INTEGER_AT(args.cache, (head * args.capacity + position) * args.words + word) = INTEGER_AT(args.rows, index);
}
