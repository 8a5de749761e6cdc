// Sets every word of relay.glsl to EMPTY.
#include "routine/head.glsl"

layout(set = 0, binding = 0) uniform Args {
    uint64_t relay;
    uint words;
} args;

void main() {
    if (thread_index() < args.words) INTEGER_AT(args.relay, thread_index()) = -1;
}
