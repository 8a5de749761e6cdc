// Appends one token to the caches and attends with it. A workgroup takes ROWS query heads of one key head through a
// split of the keys. LANES lanes share a key, which goes from memory straight to their registers.
// The split that finishes last merges them all, in their own order, so the result does not depend on which that is.
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_KHR_shader_subgroup_shuffle : require
#include "common.glsl"
#include "attention/softmax.glsl"
#include "cache/tokens.glsl"

#define CHUNKS (HEAD_SIZE / CHUNK)
#define QUADS (HEAD_SIZE / 4)
#define OWN_CHUNKS ((CHUNKS + LANES - 1) / LANES)
#define OWN_QUADS (OWN_CHUNKS * CHUNK_QUADS)
// How many keys a subgroup takes side by side, and in one step.
#define SLOTS (SUBGROUP_SIZE / LANES)
#define STEP (SLOTS * KEYS)
#define SUBGROUPS (THREADS / SUBGROUP_SIZE)

layout(buffer_reference, buffer_reference_align = 16) coherent buffer Partial { vec4 value; };
layout(buffer_reference, buffer_reference_align = 4) coherent buffer Counter { uint value; };

// The prepared queries, key and value.
shared vec4 fresh[(ROWS + 2) * QUADS];
// What each subgroup has found: for each row its sums, then its peak and total.
shared vec4 found[SUBGROUPS * ROWS * (QUADS + 1)];
shared uint finished;

uint entry, kv_head, first_row, tile, lane, slot;
vec4 queries[ROWS][OWN_QUADS], sums[ROWS][OWN_QUADS];
float peaks[ROWS], totals[ROWS];

// Lanes beyond the head repeat its last chunk, with a query of zero.
uint own_chunk(uint i) { return min(lane + i * LANES, CHUNKS - 1); }
uint own_quad(uint i) { return own_chunk(i / CHUNK_QUADS) * CHUNK_QUADS + i % CHUNK_QUADS; }
bool has_quad(uint i) { return CHUNKS % LANES == 0 || lane + i / CHUNK_QUADS * LANES < CHUNKS; }

void prepare_token(uvec2 bounds, bool stores) {
    uint wanted = gl_LocalInvocationIndex / ROW_THREADS, index = min(wanted, args.appends == 1 ? ROWS + 1 : ROWS - 1);
    uint kind = index < ROWS ? QUERY : KEY + index - ROWS;
    uint head = kind == QUERY ? kv_head * args.group + min(first_row + index, args.group - 1) : kv_head;
    Row row = prepare_row(kind, entry, head, 0);
    if (wanted != index) return;
    HOT_LOOP for (uint i = 0; i < 2 * OWN_PAIRS; i++) {
        uint col = row.cols[i / 2][i % 2];
        float value = row.values[i / 2][i % 2];
        // The key counts as later tokens will find it.
        if (col < HEAD_SIZE) fresh[index * QUADS + col / 4][col % 4] = kind == KEY ? from_bits(to_bits(value)) : value;
    }
    if (stores && kind != QUERY) store_row(cache_address(kind, entry, kv_head, bounds.x), row);
}

// In base 2. Every lane of the key gets it.
float score(uint row, vec4 key[OWN_QUADS]) {
    float product = 0;
    [[unroll]] for (uint i = 0; i < OWN_QUADS; i++) {
        [[unroll]] for (uint c = 0; c < 4; c++) product = fma(queries[row][i][c], key[i][c], product);
    }
    [[unroll]] for (uint lanes = 1; lanes < LANES; lanes *= 2) product += subgroupShuffleXor(product, lanes);
    return CAPPED == 1 ? precise_tanh(product * (args.scale / args.softcap)) * (args.softcap * LOG2_E)
                       : product * (args.scale * LOG2_E);
}

void start_softmax(bool with_new_key) {
    [[unroll]] for (uint row = 0; row < ROWS; row++) {
        peaks[row] = MINUS_INFINITY;
        totals[row] = 0;
        [[unroll]] for (uint i = 0; i < OWN_QUADS; i++) {
            queries[row][i] = has_quad(i) ? fresh[row * QUADS + own_quad(i)] : vec4(0);
            sums[row][i] = vec4(0);
        }
    }
    if (!with_new_key) return;
    vec4 key[OWN_QUADS];
    [[unroll]] for (uint i = 0; i < OWN_QUADS; i++) key[i] = fresh[ROWS * QUADS + own_quad(i)];
    [[unroll]] for (uint row = 0; row < ROWS; row++) {
        float own = score(row, key);
        if (slot != 0) continue;
        peaks[row] = own;
        totals[row] = exp2(own - reference_for(own));
        [[unroll]] for (uint i = 0; i < OWN_QUADS; i++) {
            sums[row][i] = totals[row] * fresh[(ROWS + 1) * QUADS + own_quad(i)];
        }
    }
}

void fade(uint row, float peak) {
    float factor = exp2(peaks[row] - reference_for(peak));
    peaks[row] = peak;
    totals[row] *= factor;
    [[unroll]] for (uint i = 0; i < OWN_QUADS; i++) sums[row][i] *= factor;
}

// Keys from `end` on may hold NaN, so the one before them is loaded in their place.
void attend(uint64_t key_rows, uint64_t value_rows, uint first, uint end) {
    uvec4 keys[KEYS][OWN_CHUNKS], values[KEYS][OWN_CHUNKS];
    [[unroll]] for (uint i = 0; i < KEYS * OWN_CHUNKS; i++) {
        uint at = min(first + i / OWN_CHUNKS * SLOTS, end - 1) * CHUNKS + own_chunk(i % OWN_CHUNKS);
        keys[i / OWN_CHUNKS][i % OWN_CHUNKS] = InputChunk(key_rows + uint64_t(at) * 16).bits;
        values[i / OWN_CHUNKS][i % OWN_CHUNKS] = InputChunk(value_rows + uint64_t(at) * 16).bits;
    }
    float scores[KEYS][ROWS];
    [[unroll]] for (uint k = 0; k < KEYS; k++) {
        vec4 key[OWN_QUADS];
        [[unroll]] for (uint i = 0; i < OWN_QUADS; i++) key[i] = chunk_quad(keys[k][i / CHUNK_QUADS], i % CHUNK_QUADS);
        [[unroll]] for (uint row = 0; row < ROWS; row++) {
            float own = score(row, key);
            scores[k][row] = first + k * SLOTS < end ? own : MINUS_INFINITY;
        }
    }
    [[unroll]] for (uint row = 0; row < ROWS; row++) {
        float peak = peaks[row];
        [[unroll]] for (uint k = 0; k < KEYS; k++) peak = max(peak, scores[k][row]);
        fade(row, peak);
    }
    [[unroll]] for (uint i = 0; i < KEYS * ROWS; i++) {
        uint k = i / ROWS, row = i % ROWS;
        float weight = exp2(scores[k][row] - reference_for(peaks[row]));
        totals[row] += weight;
        [[unroll]] for (uint j = 0; j < OWN_QUADS; j++) {
            sums[row][j] = fma(vec4(weight), chunk_quad(values[k][j / CHUNK_QUADS], j % CHUNK_QUADS), sums[row][j]);
        }
    }
}

void share_findings() {
    [[unroll]] for (uint row = 0; row < ROWS; row++) {
        float peak = peaks[row];
        [[unroll]] for (uint lanes = LANES; lanes < SUBGROUP_SIZE; lanes *= 2) {
            peak = max(peak, subgroupShuffleXor(peak, lanes));
        }
        fade(row, peak);
        [[unroll]] for (uint lanes = LANES; lanes < SUBGROUP_SIZE; lanes *= 2) {
            totals[row] += subgroupShuffleXor(totals[row], lanes);
            [[unroll]] for (uint i = 0; i < OWN_QUADS; i++) sums[row][i] += subgroupShuffleXor(sums[row][i], lanes);
        }
        uint start = (gl_SubgroupID * ROWS + row) * (QUADS + 1);
        [[unroll]] for (uint i = 0; i < OWN_QUADS; i++) {
            if (slot == 0 && has_quad(i)) found[start + own_quad(i)] = sums[row][i];
        }
        if (gl_SubgroupInvocationID == 0) found[start + QUADS] = vec4(peak, totals[row], 0, 0);
    }
}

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

void main() {
    if (workgroup_index() >= args.count) return;
    tile = DIVIDE(workgroup_index(), splits);
    uint split = workgroup_index() - tile * args.splits, heads_before = DIVIDE(tile, row_tiles);
    first_row = (tile - heads_before * args.row_tiles) * ROWS;
    entry = DIVIDE(heads_before, kv_heads);
    kv_head = heads_before - entry * args.kv_heads;
    lane = gl_SubgroupInvocationID % LANES;
    slot = gl_SubgroupInvocationID / LANES;

    // The new key never comes from the cache, so no workgroup waits for the one that stores it.
    uvec2 bounds = load_bounds(entry);
    bool has_new_key = args.appends == 1 && bounds.x < bounds.y;
    prepare_token(bounds, has_new_key && split == 0 && first_row == 0);
    uint end = has_new_key ? bounds.x : bounds.y, start = min(max(bounds.x + 1, args.window) - args.window, end);
    uint share = (max(DIVIDE(end - start + args.splits - 1, splits), args.least_keys) + STEP - 1) / STEP * STEP;
    uint splits = max((end - start + share - 1) / share, 1);
    if (split >= splits) return;
    start += split * share;
    end = min(start + share, end);
    barrier();

    start_softmax(has_new_key && split == 0 && gl_SubgroupID == SUBGROUPS - 1);
    uint64_t key_rows = cache_address(KEY, entry, kv_head, 0), value_rows = cache_address(VALUE, entry, kv_head, 0);
    [[dont_unroll]] for (uint first = start + gl_SubgroupID * STEP; first < end; first += SUBGROUPS * STEP) {
        attend(key_rows, value_rows, first + slot, end);
    }
    share_findings();

    // The first turn merges the subgroups. The second merges the splits in their place.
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
