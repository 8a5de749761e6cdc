// One round of greedy non-maximum suppression. The ranked boxes of a row are cut into tiles of THREADS.
// Each tile from the round's own on drops what the previous round's survivors cover, and then the round's own tile
// is decided.
#include "routine/head.glsl"

layout(set = 0, binding = 0) uniform Args {
    // `tallies` has, for each row and tile, the number of survivors up to the tile's end.
    uint64_t kept, tallies, boxes, order, candidates, most, threshold;
    uint rows, classes, size, tiles, round;
} args;

layout(buffer_reference, buffer_reference_align = 16) readonly buffer Box { vec4 corners; };

#define WORDS (THREADS / 32)

shared vec4 tile_boxes[THREADS];
shared bool tile_alive[THREADS];
// For each box of the tile, a bit for each earlier one that covers it.
shared uint covering[THREADS][WORDS];
shared uint survivors[WORDS];

bool covers(vec4 a, vec4 b, float threshold) {
    precise vec2 sides = min(a.zw, b.zw) - max(a.xy, b.xy);
    precise float overlap = sides.x * sides.y, a_area = (a.z - a.x) * (a.w - a.y), b_area = (b.z - b.x) * (b.w - b.y);
    precise float joint = a_area + b_area - overlap;
    return sides.x > 0.0 && sides.y > 0.0 && joint > 0.0 && e_div(overlap, joint) > threshold;
}

vec4 box_at(uint row, uint rank) {
    uint position = min(uint(INTEGER_AT(args.order, row * args.size + rank)), args.size - 1);
    return Box(args.boxes + uint64_t(row / args.classes * args.size + position) * 16).corners;
}

// Walks the tile in order, and returns the new tally.
int choose(int tally, int most) {
    for (uint word = 0; word < WORDS; word++) survivors[word] = 0;
    for (uint box = 0; box < THREADS && tally < most; box++) {
        if (!tile_alive[box]) continue;
        uint covered = 0;
        for (uint word = 0; word <= box / 32; word++) covered |= covering[box][word] & survivors[word];
        if (covered == 0) survivors[box / 32] |= 1u << box % 32, tally++;
    }
    return tally;
}

void main() {
    uint open = args.tiles - args.round, row = workgroup_index() / open, tile = args.round + workgroup_index() % open;
    if (row >= args.rows) return;
    uint thread = gl_LocalInvocationIndex, rank = tile * THREADS + thread, at = row * args.size + rank;
    uint candidates = min(uint(INTEGER_AT(args.candidates, row)), args.size), tally_at = row * args.tiles + tile;
    int tally = args.round == 0 ? 0 : INTEGER_AT(args.tallies, row * args.tiles + args.round - 1);
    int most = INTEGER_AT(args.most, 0);
    if (tally >= most || tile * THREADS >= candidates) {
        if (tile == args.round && rank < args.size) INTEGER_AT(args.kept, at) = 0;
        if (tile == args.round && thread == 0) INTEGER_AT(args.tallies, tally_at) = tally;
        return;
    }

    float threshold = ELEMENT_AT(args.threshold, 0);
    bool alive = rank < candidates && (args.round == 0 || INTEGER_AT(args.kept, at) == 1);
    vec4 own = alive ? box_at(row, rank) : vec4(0.0);
    if (args.round > 0) {
        uint earlier = (args.round - 1) * THREADS + thread;
        tile_alive[thread] = INTEGER_AT(args.kept, row * args.size + earlier) == 1;
        tile_boxes[thread] = box_at(row, earlier);
        barrier();
        for (uint box = 0; box < THREADS && alive; box++) {
            alive = !(tile_alive[box] && covers(tile_boxes[box], own, threshold));
        }
        barrier();
    }
    if (tile == args.round) {
        tile_alive[thread] = alive;
        tile_boxes[thread] = own;
        barrier();
        for (uint word = 0; word < WORDS && alive; word++) {
            uint bits = 0;
            for (uint box = word * 32; box < min(thread, word * 32 + 32); box++) {
                if (covers(tile_boxes[box], own, threshold)) bits |= 1u << box % 32;
            }
            covering[thread][word] = bits;
        }
        barrier();
        if (thread == 0) INTEGER_AT(args.tallies, tally_at) = choose(tally, most);
        barrier();
        alive = (survivors[thread / 32] >> thread % 32 & 1) == 1;
    }
    if (rank < args.size) INTEGER_AT(args.kept, at) = int(alive);
}
