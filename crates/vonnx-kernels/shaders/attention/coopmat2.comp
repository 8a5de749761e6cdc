// Flash attention whose softmax stays in registers, through coopmat2's row reductions and conversions.
// Fragments are square. A value that belongs to a query is repeated along its row.
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_KHR_shader_subgroup_shuffle : require
#extension GL_NV_cooperative_matrix2 : require
#include "common.glsl"
#include "attention/head.glsl"

// The pads serve only after the last step.
#define PADS_START 0
#include "attention/fragments.glsl"

Sum peaks, totals, masks[KEY_FRAGMENTS];

float greater(const in float a, const in float b) { return max(a, b); }
float plus(const in float a, const in float b) { return a + b; }

float mask_at(const in uint row, const in uint col, const in float unused, const in uint first_key) {
    return load_mask(first_own_query() + row, first_key + col);
}

float score_at(const in uint row, const in uint col, const in float product, const in float mask) {
    return score(product, mask);
}

float hide_at(const in uint row, const in uint col, const in float score, const in uint first_key) {
    return sees(first_own_query() + row, first_key + col) ? score : MINUS_INFINITY;
}

float greater_at(const in uint row, const in uint col, const in float a, const in float b) { return max(a, b); }

float weight_at(const in uint row, const in uint col, const in float score, const in float peak) {
    return weight(score, reference_for(peak));
}

void start_softmax() {
    peaks = Sum(MINUS_INFINITY);
    totals = Sum(0);
}

void prepare_step(uint first_key) {
    [[unroll]] for (uint j = 0; j < KEY_FRAGMENTS; j++) {
        coopMatPerElementNV(masks[j], Sum(0), mask_at, first_key + j * FRAGMENT_N);
    }
}

void attend(uint first_key) {
    Sum scores[KEY_FRAGMENTS];
    [[unroll]] for (uint j = 0; j < KEY_FRAGMENTS; j++) {
        coopMatPerElementNV(scores[j], multiply_queries_by_keys(j), score_at, masks[j]);
    }
    if (hides_keys(first_key)) {
        // The barrier keeps this a branch. As selections it would cost every step two instructions a score.
        subgroupBarrier();
        [[unroll]] for (uint j = 0; j < KEY_FRAGMENTS; j++) {
            coopMatPerElementNV(scores[j], scores[j], hide_at, first_key + j * FRAGMENT_N);
        }
    }
    Sum greatest = peaks, new_peaks, fades;
    [[unroll]] for (uint j = 0; j < KEY_FRAGMENTS; j++) coopMatPerElementNV(greatest, greatest, greater_at, scores[j]);
    coopMatReduceNV(new_peaks, greatest, gl_CooperativeMatrixReduceRowNV, greater);
    coopMatPerElementNV(fades, peaks, weight_at, new_peaks);
    peaks = new_peaks;
    totals = totals * fades;
    fade_sums(fades);
    [[unroll]] for (uint j = 0; j < KEY_FRAGMENTS; j++) {
        Sum weights;
        coopMatPerElementNV(weights, scores[j], weight_at, peaks);
        totals = totals + weights;
        add_weighted_values(Left(weights), j * FRAGMENT_N);
    }
}

float total_of_own_row() {
    coopMatReduceNV(totals, totals, gl_CooperativeMatrixReduceRowNV, plus);
    coopMatStore(totals, chunks, pad, PAD_PITCH, ROW_MAJOR);
    subgroupBarrier();
    return uintBitsToFloat(chunks[pad + gl_SubgroupInvocationID % FRAGMENT_M * PAD_PITCH].x);
}
