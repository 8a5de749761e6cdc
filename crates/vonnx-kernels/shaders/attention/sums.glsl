// How scores weigh a query's sums, within a split of the keys and between splits.
#include "attention/softmax.glsl"
#include "attention/args.glsl"

// The difference comes first, because a score of the lowest finite value overflows when scaled.
float exponent(float score, float reference) {
    precise float difference = score - reference;
    return BANDS == 2 ? difference * (args.scale * LOG2_E) : MASKED == 1 ? difference * LOG2_E : difference;
}

float weight(float score, float reference) { return exp2(exponent(score, reference)); }

// With branches, NVIDIA's compiler would not unroll the loops that call it.
float normalised(float sum, float total) {
    float quotient = sum / total, other = total == 0 ? args.unseeing : args.spoiled;
    return total > 0 ? quotient : other;
}

// What one split has found for a query.
layout(buffer_reference, buffer_reference_align = 4) buffer PartialRow { float peak; float total; float sums[]; };

PartialRow partial_row(uint split, uint row) {
    return PartialRow(args.workspace + uint64_t(split * args.rows + row) * (args.value_size + 2) * 4);
}
