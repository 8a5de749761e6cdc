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
#include "norm/slabs.glsl"

layout(buffer_reference, buffer_reference_align = 2) readonly buffer Narrow { float16_t value; };
layout(buffer_reference, buffer_reference_align = 4) buffer Wide { float value; };

// Zero bytes stand for a bias that is absent.
float load_number(const uint bytes, uint64_t base, uint index) {
    uint64_t address = base + uint64_t(index) * bytes;
    return bytes == 0 ? 0.0 : bytes == 2 ? float(Narrow(address).value) : Wide(address).value;
}

Wide hidden_unit(uint piece, uint unit) {
    return Wide(args.workspace + (uint64_t(image * args.pieces + piece) * args.units + unit) * 4);
}

// The threads that share out the terms of one sum, and the terms that each has in flight.
#define TEAM 8
#define TERMS (UNROLLS == 1 ? 4 : 1)

// What the teams' members have found, and a layer's inputs.
shared float shares[MOST_UNITS * TEAM];
shared float inputs[MOST_UNITS];

// Leaves the shares of `count` sums, each of `length` terms. Neighbouring threads take neighbouring terms if those are
// `side_by_side` in memory, and else neighbouring sums.
#define SHARE_OUT(count, length, side_by_side, term) { \
    const uint teams = THREADS / TEAM, thread = gl_LocalInvocationIndex; \
    uint member = (side_by_side) ? thread % TEAM : thread / teams; \
    [[dont_unroll]] for (uint sum = (side_by_side) ? thread / TEAM : thread % teams; sum < (count); sum += teams) { \
        float share = 0; \
        [[dont_unroll]] for (uint first = member; first < (length); first += TERMS * TEAM) { \
            [[unroll]] for (uint i = 0; i < TERMS; i++) { \
                uint at = min(first + i * TEAM, (length) - 1); \
                float own = term; \
                share += at == first + i * TEAM ? own : 0.0; \
            } \
        } \
        shares[sum * TEAM + member] = share; \
    } \
    barrier(); \
}

float total(uint sum) {
    float all = 0;
    [[unroll]] for (uint member = 0; member < TEAM; member++) all += shares[sum * TEAM + member];
    return all;
}

void multiply(uint first_input, uint length, uint first_output, uint count) {
    barrier();
    uint start = first_input * args.input_stride + first_output * args.output_stride;
    SHARE_OUT(count, length, args.input_stride == 1,
              inputs[at] * load_number(WEIGHT_BYTES, args.weights, start + at * args.input_stride + sum * args.output_stride))
}

#if APPLIES
#include "curves.glsl"

void excite(uint first_channel, uint width) {
    uint thread = gl_LocalInvocationIndex;
    float first_bias = load_number(FIRST_BIAS_BYTES, args.first_bias, min(thread, args.units - 1) * args.first_bias_stride);
    uint channel = first_channel + min(thread, width - 1);
    float second_bias = load_number(SECOND_BIAS_BYTES, args.second_bias, channel * args.second_bias_stride);
    SHARE_OUT(args.units, args.pieces, false, hidden_unit(at, sum).value)
    if (thread < args.units) {
        float sum = total(thread) + first_bias, activated = activate(FIRST_CURVE, args.first_alpha, args.first_beta, sum);
        inputs[thread] = SELF_GATED == 1 ? sum * activated : activated;
    }
    multiply(0, args.units, first_channel, width);
    if (thread < width) inputs[thread] = activate(SECOND_CURVE, args.second_alpha, args.second_beta, total(thread) + second_bias);
    barrier();
    Pixels gates;
    [[unroll]] for (uint i = 0; i < TOGETHER * WIDTH; i++) gates.at[i / WIDTH][i % WIDTH] = inputs[col - first_channel + i % WIDTH];
    EACH_TURN finish_pixels(first, gates);
}
#else
void squeeze(uint first_channel, uint width, uint piece) {
    uint thread = gl_LocalInvocationIndex;
    vec4 own = vec4(0);
    EACH_TURN {
        Pixels pixels = load_pixels(first);
        vec4 some = vec4(0);
        [[unroll]] for (uint i = 0; i < TOGETHER; i++) some += pixel_exists(first, i) ? pixels.at[i] : vec4(0);
        own += some;
    }
    [[unroll]] for (uint i = 0; i < WIDTH; i++) shares[thread * WIDTH + i] = own[i];
    barrier();
    if (thread < width) {
        float all = 0;
        for (uint row = 0; row < args.sweep; row++) all += shares[row * args.lanes * WIDTH + thread];
        inputs[thread] = all / args.area;
    }
    multiply(first_channel, width, 0, args.units);
    if (thread < args.units) hidden_unit(piece, thread).value = total(thread);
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
