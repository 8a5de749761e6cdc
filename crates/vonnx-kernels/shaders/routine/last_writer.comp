// For each place, the last position among the targets that names it. The greatest wins in whatever order threads run.
#include "routine/head.glsl"

layout(set = 0, binding = 0) uniform Args {
    uint64_t result, targets;
    uint places, count, clears;
} args;

void main() {
    uint at = thread_index();
    if (args.clears == 1) {
        if (at < args.places) INTEGER_AT(args.result, at) = -1;
    } else if (at < args.count) {
        uint target = uint(INTEGER_AT(args.targets, at));
        if (target < args.places) atomicMax(INTEGER_AT(args.result, target), int(at));
    }
}
