// Squeeze-and-excite in two dispatches. Its first layer is linear, so in the first dispatch each workgroup adds up a piece
// of an image and takes that through the layer. In the second, which APPLIES, each adds up those pieces' hidden units,
// finds the gates of its own slab, and hands them to the epilogue once for each pixel.
#include "common.glsl"

layout(local_size_x = THREADS) in;

layout(set = 0, binding = 0) uniform Args {
    uint64_t result;
    // It holds [images, pieces, units] floats.
    uint64_t workspace;
    uint64_t x;
    // In bytes.
    uint64_t image_stride;
    uint64_t pixel_stride;
    // Those of the layer that this dispatch multiplies by.
    uint64_t weights;
    uint64_t first_bias;
    uint64_t second_bias;
    // In elements.
    uint input_stride;
    uint output_stride;
    uint first_bias_stride;
    uint second_bias_stride;
    float first_alpha;
    float first_beta;
    float second_alpha;
    float second_beta;
    // What the pixels' sum is divided by.
    float area;
    uint pixels;
    uint channels;
    uint units;
    uint pieces;
    uint part_pixels;
    // The pixels that the workgroup's threads cover at once.
    uint sweep;
    uint workgroups;
    DIVISOR(lanes);
    DIVISOR(slabs);
    DIVISOR(parts);
#include "epilogue_fields"
} args;

#include "epilogue_code"

#define WIDTH 4
#define CHANNELS args.channels
#define TOGETHER (UNROLLS == 1 ? 4 : 2)
#include "norm/slabs.glsl"

layout(buffer_reference, buffer_reference_align = 2) readonly buffer Narrow { float16_t value; };
layout(buffer_reference, buffer_reference_align = 4) buffer Wide { float value; };

// Zero bytes stand for a bias that is absent.
float load_number(const uint bytes, uint64_t base, uint index) {
    uint64_t address = base + uint64_t(index) * bytes;
    return bytes == 0 ? 0.0 : bytes == 2 ? float(Narrow(address).value) : Wide(address).value;
}

uint64_t hidden_units(uint piece) { return args.workspace + uint64_t(image * args.pieces + piece) * args.units * 4; }

// Weights are taken by blocks of SIDE outputs by SIDE inputs, all of whose loads are in flight together. A team of
// threads shares out an output's terms.
#define SIDE 64
#define TEAM 8
#define TEAMS (THREADS / TEAM)
#define EACH_TERM [[unroll]] for (uint i = 0; i < SIDE / TEAMS; i++) [[unroll]] for (uint j = 0; j < SIDE / TEAM; j++)

struct Block {
    float weights[SIDE / TEAMS][SIDE / TEAM];
};

shared float shares[THREADS * WIDTH], inputs[SIDE];

// This thread's first output and input. Neighbouring threads take whichever lie side by side in memory.
uvec2 corner() {
    uint thread = gl_LocalInvocationIndex;
    return ALONG_INPUTS == 1 ? uvec2(thread / TEAM, thread % TEAM) : uvec2(thread % TEAMS, thread / TEAMS);
}

// What lies at or past the `ends` is zero.
Block load_block(uvec2 first, uvec2 ends) {
    uvec2 own = first + corner(), strides = uvec2(args.output_stride, ALONG_INPUTS == 1 ? 1 : args.input_stride);
    uint64_t start = args.weights + uint64_t(own.x * strides.x + own.y * strides.y) * WEIGHT_BYTES;
    Block block;
    EACH_TERM {
        const uvec2 step = uvec2(i * TEAMS, j * TEAM);
        block.weights[i][j] = 0;
        if (all(lessThan(own + step, ends))) {
            block.weights[i][j] = load_number(WEIGHT_BYTES, start + uint64_t(step.x * strides.x) * WEIGHT_BYTES, step.y * strides.y);
        }
    }
    return block;
}

// The sum of `count` runs of `shares` that start `pitch` apart, at this thread's place in them.
float total(const uint count, uint pitch) {
    float all = 0;
    [[unroll]] for (uint run = 0; run < count; run++) all += shares[run * pitch + gl_LocalInvocationIndex % SIDE];
    return all;
}

// Each of the first SIDE threads gives an input, or a zero, and gets an output.
float multiply(float own_input, Block block) {
    if (gl_LocalInvocationIndex < SIDE) inputs[gl_LocalInvocationIndex] = own_input;
    barrier();
    uvec2 own = corner();
    float sums[SIDE / TEAMS];
    EACH_TERM sums[i] = fma(block.weights[i][j], inputs[own.y + j * TEAM], j == 0 ? 0.0 : sums[i]);
    [[unroll]] for (uint i = 0; i < SIDE / TEAMS; i++) shares[own.y * (SIDE + 4) + own.x + i * TEAMS] = sums[i];
    barrier();
    return total(TEAM, SIDE + 4);
}

#if APPLIES
#include "curves.glsl"

// Gives each of the first SIDE threads its unit's sum over the pieces.
float add_pieces(uint unit) {
    const uint members = THREADS / SIDE, together = 4;
    float own = 0;
    [[dont_unroll]] for (uint first = gl_LocalInvocationIndex / SIDE; first < args.pieces; first += together * members) {
        [[unroll]] for (uint i = 0; i < together; i++) {
            uint piece = first + i * members;
            float share = Wide(hidden_units(0) + (min(piece, args.pieces - 1) * args.units + unit) * 4).value;
            own += piece < args.pieces ? share : 0.0;
        }
    }
    barrier();
    shares[gl_LocalInvocationIndex] = own;
    barrier();
    return total(members, SIDE);
}

void excite(uint first_channel, uint width) {
    uint place = gl_LocalInvocationIndex % SIDE;
    float gate = load_number(SECOND_BIAS_BYTES, args.second_bias, (first_channel + min(place, width - 1)) * args.second_bias_stride);
    [[dont_unroll]] for (uint first = 0; first < args.units; first += SIDE) {
        Block block = load_block(uvec2(first_channel, first), uvec2(args.channels, args.units));
        uint unit = min(first + place, args.units - 1);
        float sum = load_number(FIRST_BIAS_BYTES, args.first_bias, unit * args.first_bias_stride) + add_pieces(unit);
        float activated = activate(FIRST_CURVE, args.first_alpha, args.first_beta, sum);
        gate += multiply(unit != first + place ? 0.0 : SELF_GATED == 1 ? sum * activated : activated, block);
    }
    if (gl_LocalInvocationIndex < SIDE) inputs[place] = activate(SECOND_CURVE, args.second_alpha, args.second_beta, gate);
    barrier();
    Pixels gates;
    [[unroll]] for (uint i = 0; i < TOGETHER * WIDTH; i++) gates.at[i / WIDTH][i % WIDTH] = inputs[col - first_channel + i % WIDTH];
    EACH_TURN finish_pixels(first, gates);
}
#else
void squeeze(uint first_channel, uint width, uint piece) {
    uint thread = gl_LocalInvocationIndex;
    uvec2 ends = uvec2(args.units, first_channel + width);
    Block block = load_block(uvec2(0, first_channel), ends);
    vec4 own = vec4(0);
    EACH_TURN {
        Pixels pixels = load_pixels(first);
        vec4 some = vec4(0);
        [[unroll]] for (uint i = 0; i < TOGETHER; i++) some += pixel_exists(first, i) ? pixels.at[i] : vec4(0);
        own += some;
    }
    [[unroll]] for (uint i = 0; i < WIDTH; i++) shares[thread * WIDTH + i] = own[i];
    barrier();
    float mean = 0;
    if (thread < width) {
        float all = 0;
        [[dont_unroll]] for (uint first = 0; first < args.sweep; first += TEAM) [[unroll]] for (uint i = 0; i < TEAM; i++) {
            float share = shares[min(first + i, args.sweep - 1) * args.lanes * WIDTH + thread];
            all += first + i < args.sweep ? share : 0.0;
        }
        mean = all / args.area;
    }
    [[dont_unroll]] for (uint first = 0;;) {
        float sum = multiply(mean, block);
        if (thread < min(SIDE, args.units - first)) Wide(hidden_units(piece) + (first + thread) * 4).value = sum;
        if ((first += SIDE) >= args.units) return;
        block = load_block(uvec2(first, first_channel), ends);
    }
}
#endif

void main() {
    uint index = workgroup_index();
    if (index >= args.workgroups) return;
    uint block = DIVIDE(index, slabs), first_channel = (index - block * args.slabs) * args.lanes * WIDTH;
    image = DIVIDE(block, parts);
    uint start = (block - image * args.parts) * args.part_pixels, width = min(args.lanes * WIDTH, args.channels - first_channel);
    select_pixels(start, start + args.part_pixels, select_channels(first_channel));
#if APPLIES
    excite(first_channel, width);
#else
    squeeze(first_channel, width, index - image * args.pieces);
#endif
}
