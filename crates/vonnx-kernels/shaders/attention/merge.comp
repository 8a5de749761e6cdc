// The second stage of attention whose keys were split: weighs the splits' sums in a fixed order, one result to a thread.
#include "common.glsl"
#include "attention/sums.glsl"

layout(local_size_x = THREADS) in;

void main() {
    uint index = workgroup_index() * THREADS + gl_LocalInvocationIndex, row = index / args.value_size;
    if (row >= args.rows) return;
    uint col = index - row * args.value_size;
    float peak = MINUS_INFINITY, total = 0, sum = 0;
    for (uint split = 0; split < args.splits; split++) peak = max(peak, partial_row(split, row).peak);
    for (uint split = 0; split < args.splits; split++) {
        PartialRow part = partial_row(split, row);
        float fade = weight(part.peak, reference_for(peak));
        total = fma(fade, part.total, total), sum = fma(fade, part.sums[col], sum);
    }
    OutputElement(args.result + uint64_t(index) * OUTPUT_BYTES).value = OutputScalar(normalised(sum, total));
}
