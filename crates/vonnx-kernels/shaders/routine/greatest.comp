// A workgroup ranks a row of SIZE floats: each thread counts the elements that come before its own.
#include "routine/head.glsl"

layout(set = 0, binding = 0) uniform Args {
    uint64_t result;
    uint64_t values;
    uint rows;
    uint keep;
} args;

#define QUADS ((SIZE + 3) / 4)

// Integers that are ordered as the floats are. Even with a NaN, each rank then falls to one element.
shared uvec4 keys[QUADS];

void main() {
    uint row = workgroup_index();
    if (row >= args.rows) return;
    for (uint at = gl_LocalInvocationIndex; at < 4 * QUADS; at += THREADS) {
        uint bits = floatBitsToUint(load_element(args.values, row * SIZE + min(at, SIZE - 1)));
        keys[at / 4][at % 4] = at >= SIZE ? 0 : bits > 0x80000000u ? max(~bits, 1) : bits | 0x80000000u;
    }
    barrier();
    for (uint at = gl_LocalInvocationIndex; at < SIZE; at += THREADS) {
        uint own = keys[at / 4][at % 4];
        uvec4 ahead = uvec4(0);
        for (uint quad = 0; quad < QUADS; quad++) {
            uvec4 is_later = uvec4(greaterThan(4 * quad + uvec4(0, 1, 2, 3), uvec4(at)));
            ahead += uvec4(greaterThan(keys[quad], own - is_later));
        }
        uint rank = ahead.x + ahead.y + ahead.z + ahead.w;
        if (rank < args.keep) INTEGER_AT(args.result, row * args.keep + rank) = int(at);
    }
}
