// Finds the results that rounding the inputs to integers has spoilt, and computes them again in floats.
//
// Inputs are rounded to a step that follows the largest of their unit. That is finer than f16 unless the large ones add
// little to a result, because their weights are zero or because they cancel. So the size that rounding errors may have
// is added up beside each result, and compared with:
// - the column's terms, one for each unit, which shows pruned outliers even if only one column lacks their weights;
// - the workgroup's results for the row, which shows outliers that cancel.

// The least size of a unit's dot product, in steps, that stands about 2^11 above its error. That error is near 5 for
// weights of 4 bits: 0.29 for each of 32 inputs, times a weight of about 3.
const float LEAST_DOT = 512.0 * (1 << STEP_BITS);

// A row's sums go on, after those of its columns, with each column's margin and then with the noise of them all.
#define MARGINS COLUMNS
#define NOISE (2 * COLUMNS)

// `dot` times `scale` is a term of the column's result.
void weigh_term(uint row, uint column, float dot, float scale) {
    float noise = scale * scale;
    sums[row][MARGINS + column] = fma(fma(dot, dot, -LEAST_DOT * LEAST_DOT), noise, sums[row][MARGINS + column]);
    sums[row][NOISE] += noise;
}

// Neighbouring lanes must have the other results of the row.
bool is_spoilt(uint result, vec2 pair) {
    vec2 margins = totals(result, MARGINS);
    float margin = dot(pair, pair) - LEAST_DOT * LEAST_DOT / RESULTS * total(PART_OF(result), ROW_OF(result), NOISE);
    [[unroll]] for (uint lane = 1; lane < min(ROW_RESULTS, SUBGROUP); lane *= 2) margin += subgroupShuffleXor(margin, lane);
    // By their bits, since a driver may compare as if there were no NaN. Those of a negative float are higher still.
    // The addition turns -0 into a positive number.
    uvec3 bits = floatBitsToUint(vec3(margins, margin) + 1e-36);
    return max(max(bits.x, bits.y), bits.z) >= 0x7f800000u;
}

// Moves the unit's next eight steps to its front.
void drop_octet(inout Unit unit) {
#if UNIT_WORDS == 2
    unit.words = unit.words.yx;
#else
    unit.words = STEP_BITS == 4 ? unit.words.yzwx : unit.words.zwxy;
#endif
}

// A lane's share of one result. Its loops stay rolled, so that this rare path takes no registers from the usual one.
float float_sum(uint result, bool is_second) {
    float sum = 0.0, squares = 0.0;
    [[dont_unroll]] for (uint index = gl_SubgroupInvocationID; index < UNITS; index += SUBGROUP) {
        uint k = min(index, UNITS - 1) * UNIT;
        uint col = stored_column(first_col(PART_OF(result)) + result % RESULTS, is_second);
        Unit unit = load_unit(locate_unit(is_second ? args.second_b : args.b, is_second ? args.second_scales : args.scales,
                                          is_second ? args.second_zero_points : args.zero_points, col, k), 0);
        float dot = 0.0;
        [[dont_unroll]] for (uint offset = 0; offset < UNIT; offset += 8) {
            Octet x = with_gain(load_inputs(ROW_OF(result), min(k + offset, K - 8)), k + offset < K, squares);
            [[unroll]] for (uint i = 0; i < 8; i++) dot = fma(x.values[i], centred_step(unit, i), dot);
            drop_octet(unit);
        }
        sum = fma(dot, unit_scale(unit), sum);
    }
    return sum;
}

// The whole subgroup computes each spoilt result of its lanes in turn.
vec2 summed_in_floats(uint result, bool spoilt, vec2 pair) {
    [[dont_unroll]] for (uint i = 0; i < SUBGROUP << PAIRED; i++) {
        uint lane = i % SUBGROUP, other = subgroupShuffle(result, lane);
        if (subgroupAny(spoilt && gl_SubgroupInvocationID == lane)) {
            bool is_second = i >= SUBGROUP;
            float sum = add_lanes(float_sum(other, is_second), 1);
            if (gl_SubgroupInvocationID == lane) pair = is_second ? vec2(pair.x, sum) : vec2(sum, pair.y);
        }
    }
    return pair;
}
