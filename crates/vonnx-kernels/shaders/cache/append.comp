// Prepares every head of every new token. Queries go to the result, and keys and values to their caches.
#include "common.glsl"
#include "cache/tokens.glsl"

void main() {
    // Threads past the end repeat the last row, since all must reach a norm's barrier.
    uint wanted = workgroup_index() * (THREADS / ROW_THREADS) + gl_LocalInvocationIndex / ROW_THREADS;
    uint index = min(wanted, args.count - 1);
    uint tokens_before = DIVIDE(index, token_rows), head = index - tokens_before * args.token_rows;
    uint entry = DIVIDE(tokens_before, tokens), token = tokens_before - entry * args.tokens;
    uint kind = head < args.heads ? QUERY : head < args.heads + args.kv_heads ? KEY : VALUE;
    if (kind != QUERY) head -= args.heads + (kind - KEY) * args.kv_heads;

    uvec2 bounds = load_bounds(entry);
    Row row = load_row(kind, entry, head, token);
    prepare_row(row, kind);
    uint64_t query = args.result + (uint64_t(tokens_before) * args.heads + head) * (HEAD_SIZE * INPUT_BYTES);
    if (wanted == index && (kind == QUERY || bounds.x + token < bounds.y)) {
        store_row(kind == QUERY ? query : cache_address(kind, entry, head, bounds.x + token), row);
    }
}
