// A product of a few rows with quantised weights, on dot products of four bytes, which halve the work for a weight.
// The workgroup turns each unit of inputs into 16-bit integers with one scale, and shares them as two signed bytes.
// Their products with steps are exact. Where the rounding would show in a result, `recheck.glsl` repeats it in floats.
#extension GL_EXT_integer_dot_product : require
#extension GL_KHR_shader_subgroup_shuffle : require
#extension GL_KHR_shader_subgroup_vote : require
#define ADDENDS (SLICES / SUBGROUP)
#define SUM_PITCH ADDENDS
#define CHECKS (COLUMNS + 1)
#include "gemv/sums.glsl"

float add_lanes(float sum, const uint first) {
    [[unroll]] for (uint lane = first; lane < SUBGROUP; lane *= 2) sum += subgroupShuffleXor(sum, lane);
    return sum;
}

#include "gemv/recheck.glsl"

#define OCTETS (UNIT / 8)
#define ITEMS (ROWS * SLICES * OCTETS)
#define TURNS ((ITEMS + THREADS - 1) / THREADS)
#define PLANE_PITCH (SLICES + 4)
#define PLANES 2
// A unit's step, over its largest input: 1/32,600, or up to 3% more. That varies by unit, so that a row that repeats
// does not repeat its errors.
#define STEP(unit) uintBitsToFloat(floatBitsToUint(1.0 / 32600.0) + ((unit) % min(SUBGROUP, 32) << 13))
// Added to an integer, this leaves it in a float's low bytes, the lower raised so that it borrows nothing.
#define RAISE 0x4b400080u

// The low or the high byte of each of an octet's inputs, in the order of `step_bytes`.
shared uvec2 planes[ROWS * PLANES * OCTETS * PLANE_PITCH];
shared float input_scales[ROWS * SLICES];
shared int input_sums[ROWS * SLICES];
#if NORM
shared float input_squares[ROWS * SLICES];
#endif

uint plane_index(uint row, uint plane, uint octet, uint slice) {
    return ((row * PLANES + plane) * OCTETS + octet) * PLANE_PITCH + slice;
}

// An octet's steps as signed bytes: even and odd ones if they have 4 bits, and else in order, less 128.
ivec2 step_bytes(Unit unit, uint octet) {
    uvec2 nibbles = uvec2(unit_word(unit, octet), unit_word(unit, octet) >> 4);
    if (ZERO_POINTS == MINIFLOAT) return ivec2(minifloat_steps(nibbles.x), minifloat_steps(nibbles.y));
    if (STEP_BITS == 4) return ivec2(nibbles & 0x0f0f0f0fu);
    return ivec2(uvec2(unit_word(unit, 2 * octet), unit_word(unit, 2 * octet + 1)) ^ 0x80808080u);
}

uvec2 split_bytes(uint a, uint b, uint c, uint d) {
    uint even = bitfieldInsert(a, c, 16, 16), odd = bitfieldInsert(b, d, 16, 16), low = 0x00ff00ffu;
    return uvec2((even & low | odd << 8 & ~low) ^ 0x80808080u, even >> 8 & low | odd & ~low);
}

// Neighbouring threads take the octets of one unit.
void share_inputs(uint item, Inputs inputs, bool exist) {
    float squares = 0.0;
    Octet x = with_gain(inputs, exist, squares);
    // As bits, a NaN is the largest. The least keeps the reciprocal finite.
    uint largest = floatBitsToUint(1e-30), raised[8], sum = 0;
    [[unroll]] for (uint i = 0; i < 8; i++) largest = max(largest, floatBitsToUint(x.values[i]) & 0x7fffffffu);
    [[unroll]] for (uint lane = 1; lane < OCTETS; lane *= 2) largest = max(largest, subgroupShuffleXor(largest, lane));
    uint unit = item / OCTETS;
    float scale = uintBitsToFloat(largest) * STEP(unit), factor = 1.0 / scale;
    [[unroll]] for (uint i = 0; i < 8; i++) {
        precise float fixed_point = fma(x.values[i], factor, uintBitsToFloat(RAISE));
        raised[i] = floatBitsToUint(fixed_point);
        sum += raised[i] - RAISE;
    }
    [[unroll]] for (uint lane = 1; lane < OCTETS; lane *= 2) {
        sum += subgroupShuffleXor(sum, lane);
        if (NORM == 1) squares += subgroupShuffleXor(squares, lane);
    }

    const uint next = STEP_BITS == 4 ? 2 : 1, other = STEP_BITS == 4 ? 1 : 4;
    uvec2 first = split_bytes(raised[0], raised[next], raised[2 * next], raised[3 * next]);
    uvec2 second =
        split_bytes(raised[other], raised[other + next], raised[other + 2 * next], raised[other + 3 * next]);
    [[unroll]] for (uint plane = 0; plane < PLANES; plane++) {
        planes[plane_index(unit / SLICES, plane, item % OCTETS, unit % SLICES)] = uvec2(first[plane], second[plane]);
    }
    if (item % OCTETS != 0) return;
    // An infinity or a NaN makes the row's margins NaN, and so leaves it to floats.
    input_scales[unit] = largest < 0x7f800000u ? scale : uintBitsToFloat(0x7fc00000u);
    input_sums[unit] = int(sum);
#if NORM
    input_squares[unit] = squares;
#endif
}

void multiply(Unit units[COLUMNS], uint row, uint slice) {
    ivec2 x[OCTETS][PLANES];
    [[unroll]] for (uint i = 0; i < OCTETS * PLANES; i++) {
        x[i / PLANES][i % PLANES] = ivec2(planes[plane_index(row, i % PLANES, i / PLANES, slice)]);
    }
    int input_sum = input_sums[row * SLICES + slice];
    [[unroll]] for (uint j = 0; j < COLUMNS; j++) {
        ivec2 dots = ivec2(((STEP_BITS == 8 ? 128 : 0) - int(zero_step(units[j]))) * input_sum, 0);
        [[unroll]] for (uint octet = 0; octet < OCTETS; octet++) {
            ivec2 steps = step_bytes(units[j], octet);
            [[unroll]] for (uint plane = 0; plane < PLANES; plane++) {
                dots[plane] += dotPacked4x8EXT(steps.x, x[octet][plane].x);
                dots[plane] += dotPacked4x8EXT(steps.y, x[octet][plane].y);
            }
        }
        float sum = float(dots.x + (dots.y << 8));
        if (HAS_FLOAT_ZERO) sum -= zero_fraction(units[j]) * float(input_sum);
        float scale = input_scales[row * SLICES + slice] * unit_scale(units[j]);
        if (ZERO_POINTS == MINIFLOAT) scale *= 0.5;
        sums[row][j] = fma(sum, scale, sums[row][j]);
        weigh_term(row, j, sum, scale);
    }
#if NORM
    sums[row][SUMS - 1] += input_squares[row * SLICES + slice];
#endif
}

// The inputs load first, so that they are shared while the weights are on their way.
void accumulate(uint thread, uint first_unit) {
    Inputs inputs[TURNS];
    uint k[TURNS];
    [[unroll]] for (uint turn = 0; turn < TURNS; turn++) {
        uint item = (thread + turn * THREADS) % ITEMS;
        k[turn] = first_unit * UNIT + item % (SLICES * OCTETS) * 8;
        inputs[turn] = load_inputs(item / (SLICES * OCTETS), min(k[turn], K - 8));
    }
    Unit units[COLUMNS];
    load_units(first_col(thread / SLICES), min(first_unit + thread % SLICES, UNITS - 1) * UNIT, units);
    [[unroll]] for (uint turn = 0; turn < TURNS; turn++) {
        uint item = thread + turn * THREADS;
        bool exist = K % (SLICES * UNIT) == 0 || k[turn] < K;
        if (ITEMS % THREADS == 0 || item < ITEMS) share_inputs(item, inputs[turn], exist);
    }
    barrier();
    [[unroll]] for (uint row = 0; row < ROWS; row++) multiply(units, row, thread % SLICES);
}

// Adds up COLUMNS of a row's sums over the subgroup. At each exchange a thread gives half of its columns away.
void share_columns(uint part, uint row, const uint first, uint addend) {
    uint lane = gl_SubgroupInvocationID;
    [[unroll]] for (uint width = COLUMNS / 2; width > 0; width /= 2) {
        [[unroll]] for (uint j = 0; j < COLUMNS / 2; j++) {
            if (j >= width) continue;
            float low = sums[row][first + j], high = sums[row][first + j + width];
            bool keeps_high = (lane & width) != 0;
            sums[row][first + j] = (keeps_high ? high : low) + subgroupShuffleXor(keeps_high ? low : high, width);
        }
    }
    float sum = add_lanes(sums[row][first], COLUMNS);
    if (lane < COLUMNS) partial[sum_start(part, row, first + lane) + addend] = sum;
}

void share_sums(uint part, uint row, uint addend) {
    share_columns(part, row, 0, addend);
    share_columns(part, row, MARGINS, addend);
    [[unroll]] for (uint index = NOISE; index < SUMS; index++) {
        float sum = add_lanes(sums[row][index], 1);
        if (gl_SubgroupInvocationID == 0) partial[sum_start(part, row, index) + addend] = sum;
    }
}

void main() {
    if (!start()) return;
    clear_sums();
    uint thread = gl_SubgroupID * SUBGROUP + gl_SubgroupInvocationID;
#if UNITS <= SLICES
    accumulate(thread, 0);
#else
    [[dont_unroll]] for (uint unit = 0; unit < UNITS; unit += SLICES) {
        accumulate(thread, unit);
        barrier();
    }
#endif
    [[unroll]] for (uint row = 0; row < ROWS; row++) share_sums(thread / SLICES, row, gl_SubgroupID % ADDENDS);
    barrier();
    [[unroll]] for (uint first = 0; first < ROWS * ROW_RESULTS; first += THREADS) {
        // A subgroup stays whole, for the check. Its spare lanes repeat the others.
        if (first + gl_SubgroupID * SUBGROUP >= ROWS * ROW_RESULTS) return;
        uint result = (first + thread) % (ROWS * ROW_RESULTS);
        bool owns = first + thread < ROWS * ROW_RESULTS;
        vec2 pair = totals(result, 0);
        bool spoilt = is_spoilt(result, pair) && owns;
        if (subgroupAny(spoilt)) pair = summed_in_floats(result, spoilt, pair);
        if (owns) finish_result(result, pair);
    }
}
