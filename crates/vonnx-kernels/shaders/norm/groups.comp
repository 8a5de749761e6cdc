// Normalises groups of channels that are innermost in memory. A workgroup's slab has whole groups. It MEASURES its part,
// or APPLIES what all parts found. Doing both, it measures the whole image itself.
#include "common.glsl"

layout(local_size_x = THREADS) in;

layout(set = 0, binding = 0) uniform Args {
    uint64_t result;
    uint64_t workspace;
    uint64_t x;
    // In bytes.
    uint64_t image_stride;
    uint64_t pixel_stride;
    uint pixels;
    uint groups;
    uint slab_groups;
    uint part_pixels;
    // The pixels that the workgroup's threads cover at once.
    uint sweep;
    // A team of 2^this threads gathers a group's moments.
    uint team_shift;
    uint workgroups;
    float epsilon;
    // The channels of a group, and the threads that cover a slab's.
    DIVISOR(each);
    DIVISOR(lanes);
    DIVISOR(slabs);
    DIVISOR(parts);
#include "epilogue_fields"
} args;

#include "epilogue_code"

#define CHANNELS (args.groups * args.each)
#define TOGETHER (UNROLLS == 1 ? 8 : 2)
#include "norm/slabs.glsl"

// Of some elements: their number, their mean, and the sum of their squared deviations. The last field is unused.
#define Moments vec4
// The workspace holds [images, groups, parts] of them.
layout(buffer_reference, buffer_reference_align = 16) buffer StoredMoments { Moments value; };

// The mean and the squared deviations that each thread has found for each of its channels.
shared vec2 found[MEASURES == 1 ? THREADS * WIDTH : 1];
shared Moments merged[THREADS];

uint part, first_group;

// Unlike sums of plain squares, this does not cancel where the mean is large.
Moments merge(Moments a, Moments b) {
    float count = a.x + b.x, apart = b.y - a.y, shift = apart * (b.x / max(count, 1.0));
    return Moments(count, a.x == 0 ? b.y : a.y + shift, a.z + b.z + apart * a.x * shift, 0);
}

StoredMoments stored(uint group, uint of_part) {
    return StoredMoments(args.workspace + (uint64_t(image * args.groups + group) * args.parts + of_part) * 16);
}

// Welford's method, some pixels at a time.
void measure_own_channels() {
    Values mean = Values(0), squares = Values(0);
    float count = 0;
    EACH_TURN {
        Pixels pixels = load_pixels(first);
        if (first == own_pixel) mean = pixels.at[0];
        Values sum = Values(0), added = Values(0);
        [[unroll]] for (uint i = 0; i < TOGETHER; i++) {
            bool exists = pixel_exists(first, i);
            Values apart = exists ? pixels.at[i] - mean : Values(0);
            sum += apart;
            added += apart * apart;
            count += float(exists);
        }
        Values shift = sum / count;
        mean += shift;
        squares += added - sum * shift;
    }
    [[unroll]] for (uint i = 0; i < WIDTH; i++) {
        found[gl_LocalInvocationIndex * WIDTH + i] = vec2(LANE(mean, i), LANE(squares, i));
    }
}

// One team member's share of what is known of a group of the slab.
Moments gather(uint group, uint member) {
    Moments total = Moments(0);
#if MEASURES
    uint length = end_pixel - first_pixel, rounds = length / args.sweep, longer = length - rounds * args.sweep;
    for (uint item = member; item < min(args.sweep, length) * args.each; item += 1 << args.team_shift) {
        uint row = DIVIDE(item, each);
        vec2 channel = found[row * args.lanes * WIDTH + group * args.each + item - row * args.each];
        total = merge(total, Moments(rounds + uint(row < longer), channel, 0));
    }
#else
    for (uint other = member; other < args.parts; other += 1 << args.team_shift) {
        total = merge(total, stored(first_group + group, min(other, args.parts - 1)).value);
    }
#endif
    return total;
}

void apply() {
    Values mean, scale;
    [[unroll]] for (uint i = 0; i < WIDTH; i++) {
        Moments total = merged[(DIVIDE(col + i, each) - first_group) << args.team_shift];
        LANE(mean, i) = total.y;
        LANE(scale, i) = inversesqrt(total.z / total.x + args.epsilon);
    }
    // What was measured last is still in the cache.
    uint step = TOGETHER * args.sweep;
    [[dont_unroll]] for (uint turn = (end_pixel - min(own_pixel, end_pixel) + step - 1) / step; turn > 0; turn--) {
        uint first = own_pixel + (turn - 1) * step;
        Pixels pixels = load_pixels(first);
        [[unroll]] for (uint i = 0; i < TOGETHER; i++) pixels.at[i] = (pixels.at[i] - mean) * scale;
        finish_pixels(first, pixels);
    }
}

void main() {
    uint index = workgroup_index(), thread = gl_LocalInvocationIndex;
    if (index >= args.workgroups) return;
    uint block = DIVIDE(index, slabs);
    image = DIVIDE(block, parts);
    part = block - image * args.parts;
    first_group = (index - block * args.slabs) * args.slab_groups;
    uint row = select_channels(first_group * args.each), start = part * args.part_pixels;

#if MEASURES
    select_pixels(APPLIES == 1 ? 0 : start, APPLIES == 1 ? args.pixels : start + args.part_pixels, row);
    measure_own_channels();
    barrier();
#endif
    uint group = thread >> args.team_shift, member = thread - (group << args.team_shift);
    bool has_group = group < min(args.slab_groups, args.groups - first_group);
    Moments total = has_group ? gather(group, member) : Moments(0);
    merged[thread] = total;
    barrier();
    for (uint reach = 1 << args.team_shift >> 1; reach > 0; reach >>= 1) {
        if (member < reach) merged[thread] = total = merge(total, merged[thread + reach]);
        barrier();
    }
#if APPLIES
    select_pixels(start, start + args.part_pixels, row);
    apply();
#else
    if (has_group && member == 0) stored(first_group + group, part).value = total;
#endif
}
