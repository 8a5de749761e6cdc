// Merges what decoding's subgroups and splits have found. The split that finishes last merges them all, in their own
// order, so the result does not depend on which that is.

layout(buffer_reference, buffer_reference_align = 16) coherent buffer Partial { vec4 value; };
layout(buffer_reference, buffer_reference_align = 4) coherent buffer Counter { uint value; };

shared uint finished;

// Four columns of a row's softmax over some of the keys.
struct Part {
    vec4 sums;
    float peak;
    float total;
};

Part merge(Part a, Part b) {
    float peak = max(a.peak, b.peak);
    vec2 factors = exp2(vec2(a.peak, b.peak) - reference_for(peak));
    return Part(a.sums * factors.x + b.sums * factors.y, peak, a.total * factors.x + b.total * factors.y);
}

Part merge_subgroups(uint row, uint quad) {
    const uint pitch = ROWS * (QUADS + 1);
    uint start = row * (QUADS + 1);
    Part whole = Part(vec4(0), MINUS_INFINITY, 0);
    HOT_LOOP for (uint i = 0; i < SUBGROUPS; i++) whole.peak = max(whole.peak, found[start + i * pitch + QUADS].x);
    HOT_LOOP for (uint i = 0; i < SUBGROUPS; i++) {
        vec2 scales = found[start + i * pitch + QUADS].xy;
        float factor = exp2(scales.x - reference_for(whole.peak));
        whole.sums += found[start + i * pitch + quad] * factor;
        whole.total += scales.y * factor;
    }
    return whole;
}

Partial partial(uint split, uint row, uint quad) {
    return Partial(args.partials + ((uint64_t(tile * args.splits + split) * ROWS + row) * (QUADS + 1) + quad) * 16);
}

// Past the last split, a part has no weight.
Part load_part(uint split, uint splits, uint row, uint quad) {
    uint read = min(split, splits - 1);
    vec2 scales = partial(read, row, QUADS).value.xy;
    return Part(partial(read, row, quad).value, split == read ? scales.x : MINUS_INFINITY, scales.y);
}

// Each subgroup takes some splits as its findings, so that their loads do not wait for each other.
void share_splits(uint splits) {
    HOT_LOOP for (uint first = 0; first < ROWS * QUADS; first += SUBGROUP_SIZE) {
        uint at = min(first + gl_SubgroupInvocationID, ROWS * QUADS - 1), row = at / QUADS, quad = at % QUADS;
        Part whole = load_part(gl_SubgroupID, splits, row, quad);
        whole = merge(whole, load_part(gl_SubgroupID + SUBGROUPS, splits, row, quad));
        [[dont_unroll]] for (uint split = gl_SubgroupID + 2 * SUBGROUPS; split < splits; split += SUBGROUPS) {
            whole = merge(whole, load_part(split, splits, row, quad));
        }
        uint start = (gl_SubgroupID * ROWS + row) * (QUADS + 1);
        found[start + quad] = whole.sums;
        if (quad == 0) found[start + QUADS] = vec4(whole.peak, whole.total, 0, 0);
    }
}

void store_result(uint row, uint quad, Part whole) {
    if (first_row + row >= args.group) return;
    uint head = entry * args.heads + kv_head * args.group + first_row + row;
#if SINKS
    whole = merge(whole, Part(vec4(0), load_element(args.sinks, head - entry * args.heads) * LOG2_E, 1));
#endif
    vec4 values = whole.total == 0 ? vec4(0) : whole.sums / whole.total;
    OutputQuad(args.result + (uint64_t(head) * QUADS + quad) * (4 * OUTPUT_BYTES)).value = OutputVector(values);
}

void barrier_for_buffers() {
    const int storage = gl_StorageSemanticsBuffer | gl_StorageSemanticsShared;
    controlBarrier(gl_ScopeWorkgroup, gl_ScopeWorkgroup, storage, gl_SemanticsAcquireRelease);
}

// Whether all other splits of the tile have stored their parts. If so, this workgroup sees them.
bool finishes_last(uint splits) {
    barrier_for_buffers();
    if (gl_LocalInvocationIndex == 0) {
        Counter counter = Counter(args.counters + uint64_t(tile) * 4);
        const int storage = gl_StorageSemanticsBuffer;
        finished = atomicAdd(counter.value, 1, gl_ScopeDevice, storage, gl_SemanticsAcquireRelease) + 1;
        if (finished == splits) counter.value = 0;
    }
    barrier_for_buffers();
    return finished == splits;
}

// The first turn merges the subgroups. The second merges the splits in their place.
void merge_findings(uint split, uint splits) {
    [[dont_unroll]] for (bool is_whole = splits == 1;; is_whole = true) {
        barrier();
        [[dont_unroll]] for (uint at = gl_LocalInvocationIndex; at < ROWS * QUADS; at += THREADS) {
            uint row = at / QUADS, quad = at % QUADS;
            Part part = merge_subgroups(row, quad);
            if (is_whole) {
                store_result(row, quad, part);
            } else {
                partial(split, row, quad).value = part.sums;
                if (quad == 0) partial(split, row, QUADS).value = vec4(part.peak, part.total, 0, 0);
            }
        }
        if (is_whole || !finishes_last(splits)) break;
        share_splits(splits);
    }
}
