// Appends one token to the caches and attends with it. A workgroup takes ROWS query heads of one key head through a
// split of the keys, whose blocks the splits take in turn. Keys go straight to registers.
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_KHR_shader_subgroup_shuffle : require
#if IN_FRAGMENTS
#extension GL_KHR_cooperative_matrix : require
#endif
#include "common.glsl"
#include "attention/softmax.glsl"
#include "cache/tokens.glsl"

#define CHUNKS (HEAD_SIZE / CHUNK)
#define QUADS (HEAD_SIZE / 4)
#define SUBGROUPS (THREADS / SUBGROUP_SIZE)
#define BLOCK (SUBGROUPS * STEP)

// The prepared queries, key and value.
shared vec4 fresh[(ROWS + 2) * QUADS];
// What each subgroup has found: for each row its sums, then its peak and total.
shared vec4 found[SUBGROUPS * ROWS * (QUADS + 1)];

uint entry, kv_head, first_row, tile;

// In base 2.
float score(float product) {
    if (CAPPED == 0) return product * (args.scale * LOG2_E);
    return precise_tanh(product * (args.scale / args.softcap)) * (args.softcap * LOG2_E);
}

#if IN_FRAGMENTS
#include "cache/key_fragments.glsl"
#else
#include "cache/keys.glsl"
#endif
#include "cache/merge.glsl"

// Which row of `fresh` this thread prepares. Spare threads repeat the last, since all must reach a norm's barrier.
uint fresh_row() { return min(gl_LocalInvocationIndex / ROW_THREADS, args.appends == 1 ? ROWS + 1 : ROWS - 1); }
uint fresh_kind() { return fresh_row() < ROWS ? QUERY : KEY + fresh_row() - ROWS; }

Row load_token() {
    uint query_head = kv_head * args.group + min(first_row + fresh_row(), args.group - 1);
    return load_row(fresh_kind(), entry, fresh_kind() == QUERY ? query_head : kv_head, 0);
}

void share_token(Row row, uint position, bool stores) {
    uint index = fresh_row(), kind = fresh_kind();
    prepare_row(row, kind);
    if (index != gl_LocalInvocationIndex / ROW_THREADS) return;
    HOT_LOOP for (uint i = 0; i < 2 * OWN_PAIRS; i++) {
        uint col = row.cols[i / 2][i % 2];
        float value = row.values[i / 2][i % 2];
        // The key counts as later tokens will find it.
        if (col < HEAD_SIZE) fresh[index * QUADS + col / 4][col % 4] = kind == KEY ? from_bits(to_bits(value)) : value;
    }
    if (stores && kind != QUERY) store_row(cache_address(kind, entry, kv_head, position), row);
}

void main() {
    if (workgroup_index() >= args.count) return;
    tile = DIVIDE(workgroup_index(), splits);
    uint split = workgroup_index() - tile * args.splits, heads_before = DIVIDE(tile, row_tiles);
    first_row = (tile - heads_before * args.row_tiles) * ROWS;
    entry = DIVIDE(heads_before, kv_heads);
    kv_head = heads_before - entry * args.kv_heads;

    // The new key never comes from the cache, so no workgroup waits for the one that stores it.
    uvec2 bounds = load_bounds(entry);
    bool has_new_key = args.appends == 1 && bounds.x < bounds.y;
    uint end = has_new_key ? bounds.x : bounds.y, start = min(max(bounds.x + 1, args.window) - args.window, end);
    uint splits = clamp((end - start + BLOCK - 1) / BLOCK, 1, args.splits);

    // Each step is fetched before the loop reaches it. That keeps the compiler from moving loads down to their uses,
    // where each would wait for the one before.
    uint first = start + split * BLOCK + gl_SubgroupID * STEP;
    Fetched fetched;
    if (FETCHES_EARLY) fetched = fetch(first, end);
    share_token(load_token(), bounds.x, has_new_key && split == 0 && first_row == 0);
    barrier();
    if (split >= splits) return;
    start_softmax(has_new_key && split == 0 && gl_SubgroupID == SUBGROUPS - 1);
    if (!FETCHES_EARLY) fetched = fetch(first, end);
    [[dont_unroll]] while (first < end) {
        attend(fetched, first, end);
        first += args.splits * BLOCK;
        if (first >= end) break;
        fetched = fetch(first, end);
    }
    share_findings();
    merge_findings(split, splits);
}
