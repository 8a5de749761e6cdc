// Sorts the positions of each row by their keys, and equal keys by position.
// A row is cut into `runs` of `width`, of which only the first `keep` positions are stored. With MERGES, each two
// sorted runs become one. Otherwise a workgroup sorts the runs in a TILE by a bitonic network.
#include "routine/head.glsl"

layout(set = 0, binding = 0) uniform Args {
    uint64_t sorted, earlier, keys;
    uint rows, size, keep, width, runs, sorted_pitch;
} args;

#if MERGES
// Each position's new rank is its old one plus the number of those in the other run that go before it.
void main() {
    uint held = min(args.width, args.keep), rank = thread_index() % held;
    uint row = thread_index() / held / args.runs, run = thread_index() / held % args.runs, other = run ^ 1;
    if (row >= args.rows || run * args.width + rank >= args.size) return;
    uint origin = row * args.size;
    int position = INTEGER_AT(args.earlier, origin + run * args.width + rank);
    T key = ELEMENT_AT(args.keys, origin + position);
    uint low = 0, high = other < args.runs ? min(held, args.size - other * args.width) : 0;
    while (low < high) {
        uint middle = (low + high) / 2;
        T rival = ELEMENT_AT(args.keys, origin + INTEGER_AT(args.earlier, origin + other * args.width + middle));
        if (rival < key || (rival == key && other < run)) low = middle + 1; else high = middle;
    }
    rank += low;
    if (rank < args.keep) INTEGER_AT(args.sorted, row * args.sorted_pitch + (run & ~1u) * args.width + rank) = position;
}
#else
shared T keys[TILE];
shared uint positions[TILE];

const T GREATEST = ~(T(1) << (8 * ELEMENT_BYTES - 1));

// The row and the position that a slot of the tile stands for.
uvec2 locate(uint slot) {
    uint run = workgroup_index() * (TILE / args.width) + slot / args.width;
    return uvec2(run / args.runs, run % args.runs * args.width + slot % args.width);
}

bool exists(uvec2 at) { return at.x < args.rows && at.y < args.size; }

void put_in_order(uint low, uint high) {
    T a = keys[low], b = keys[high];
    uint a_position = positions[low], b_position = positions[high];
    if (b < a || (b == a && b_position < a_position)) {
        keys[low] = b, positions[low] = b_position;
        keys[high] = a, positions[high] = a_position;
    }
}

void main() {
    for (uint slot = gl_LocalInvocationIndex; slot < TILE; slot += THREADS) {
        uvec2 at = locate(slot);
        keys[slot] = exists(at) ? ELEMENT_AT(args.keys, at.x * args.size + at.y) : GREATEST;
        positions[slot] = at.y;
    }
    barrier();
    for (uint span = 2; span <= args.width; span *= 2) {
        for (uint reach = span / 2; reach > 0; reach /= 2) {
            for (uint pair = gl_LocalInvocationIndex; pair < TILE / 2; pair += THREADS) {
                uint low = 2 * pair - (pair & (reach - 1));
                put_in_order(low, reach == span / 2 ? low ^ (span - 1) : low + reach);
            }
            barrier();
        }
    }
    for (uint slot = gl_LocalInvocationIndex; slot < TILE; slot += THREADS) {
        uvec2 at = locate(slot);
        if (exists(at) && slot % args.width < args.keep) {
            INTEGER_AT(args.sorted, at.x * args.sorted_pitch + at.y) = int(positions[slot]);
        }
    }
}
#endif
