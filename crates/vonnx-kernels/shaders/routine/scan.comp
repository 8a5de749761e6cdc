// Running sums or products along lines, whose elements are `stride` apart.
// With SERIAL a thread takes a line. Otherwise a workgroup takes a part of one, after a pass that totals the parts.
#include "routine/head.glsl"

layout(set = 0, binding = 0) uniform Args {
    uint64_t result, source, totals;
    uint lines, size, stride, parts, part_size, only_totals;
} args;

const T IDENTITY = T(MULTIPLIES);

T combine(T a, T b) { return MULTIPLIES == 1 ? a * b : a + b; }

uint place(uint line, uint position) {
    return (line / args.stride * args.size + position) * args.stride + line % args.stride;
}

#if SERIAL
void main() {
    uint line = thread_index();
    if (line >= args.lines) return;
    T running = IDENTITY;
    for (uint position = 0, at = place(line, 0); position < args.size; position++, at += args.stride) {
        running = combine(running, ELEMENT_AT(args.source, at));
        ELEMENT_AT(args.result, at) = running;
    }
}
#else
shared T partial[THREADS];

// What the earlier threads of the workgroup hold together, and what all do.
T scan_workgroup(T own, out T total) {
    uint thread = gl_LocalInvocationIndex;
    partial[thread] = own;
    barrier();
    [[unroll]] for (uint reach = 1; reach < THREADS; reach *= 2) {
        if (thread >= reach) own = combine(partial[thread - reach], own);
        barrier();
        partial[thread] = own;
        barrier();
    }
    T earlier = thread > 0 ? partial[thread - 1] : IDENTITY;
    total = partial[THREADS - 1];
    barrier();
    return earlier;
}

void main() {
    uint line = workgroup_index() / args.parts, part = workgroup_index() % args.parts, thread = gl_LocalInvocationIndex;
    if (line >= args.lines) return;
    T carried = IDENTITY;
    if (args.only_totals == 0 && part > 0) {
        scan_workgroup(thread < part ? ELEMENT_AT(args.totals, line * args.parts + thread) : IDENTITY, carried);
    }
    uint origin = place(line, 0), end = min(args.size, (part + 1) * args.part_size);
    for (uint tile = part * args.part_size; tile < end; tile += THREADS * PER_THREAD) {
        uint first = tile + thread * PER_THREAD;
        T running[PER_THREAD], own = IDENTITY, total;
        [[unroll]] for (uint i = 0; i < PER_THREAD; i++) {
            if (first + i < end) own = combine(own, ELEMENT_AT(args.source, origin + (first + i) * args.stride));
            running[i] = own;
        }
        T earlier = combine(carried, scan_workgroup(own, total));
        [[unroll]] for (uint i = 0; i < PER_THREAD; i++) {
            if (args.only_totals == 0 && first + i < end) {
                ELEMENT_AT(args.result, origin + (first + i) * args.stride) = combine(earlier, running[i]);
            }
        }
        carried = combine(carried, total);
    }
    if (args.only_totals == 1 && thread == 0) ELEMENT_AT(args.totals, workgroup_index()) = carried;
}
#endif
