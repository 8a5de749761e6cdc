// The head that a workgroup works on: its keys, its scores and its results.
#include "attention/sums.glsl"

struct Head {
    uint batch;
    uint index;
    uint first_query;
    // The workgroup takes VALUE_SIZE columns of the values, from this one on.
    uint first_value;
    uint split;
    // No query of the tile sees a key before the first of these, or from the second on.
    uint key_start;
    uint key_end;
    uint64_t q;
    uint64_t k;
    uint64_t v;
    uint64_t mask;
    // What the entry adds to the causal offset, and its number of keys.
    ivec2 bounds;
} head;

layout(buffer_reference, buffer_reference_align = 8) readonly buffer Bounds { uvec2 value; };

int causal_end(uint query) { return int(query) + args.causal_offset + head.bounds.x + 1; }

// A query sees no key from this one on.
int visible_keys(uint query) { return clamp(causal_end(query), 0, head.bounds.y); }

// Nor one before this.
int first_visible_key(uint query) { return WINDOWED == 1 ? causal_end(query) - args.window : 0; }

// These two are written without && and ||, which are branches.
bool sees(uint query, uint key) {
    bool is_early = int(key) < visible_keys(query);
#if WINDOWED
    return all(bvec2(is_early, int(key) >= first_visible_key(query)));
#else
    return is_early;
#endif
}

// Whether the step from `first_key` on holds a key that some query of the tile does not see.
bool hides_keys(uint first_key) {
    bool hides_last = first_key + KEYS > visible_keys(head.first_query);
#if WINDOWED
    return any(bvec2(hides_last, int(first_key) < first_visible_key(head.first_query + QUERIES - 1)));
#else
    return hides_last;
#endif
}

// False for the workgroups that only fill up a folded grid.
bool select_head() {
    uint workgroup = min(workgroup_index(), args.workgroups - 1), tile = workgroup;
#ifdef SPLITS_KEYS
    tile = DIVIDE(workgroup, splits), head.split = workgroup - tile * args.splits;
#endif
    uint index = DIVIDE(tile, value_tiles);
    head.first_value = (tile - index * args.value_tiles) * VALUE_SIZE;
    uint heads_before = DIVIDE(index, query_tiles);
    head.batch = DIVIDE(heads_before, heads);
    head.index = heads_before - head.batch * args.heads;
    // Under a causal mask the last queries have the most work, so they start first.
    head.first_query = (args.query_tiles - 1 - (index - heads_before * args.query_tiles)) * QUERIES;
    head.bounds = ivec2(0, args.kv_len);
    if (BOUNDED == 1) head.bounds = ivec2(min(Bounds(args.bounds + uint64_t(head.batch) * 8).value, args.kv_len));
    head.key_start = max(first_visible_key(head.first_query), 0) / KEYS * KEYS;
    head.key_end = visible_keys(min(head.first_query + QUERIES, args.q_len) - 1);
#ifdef SPLITS_KEYS
    uint steps = (max(head.key_end, head.key_start) - head.key_start + KEYS - 1) / KEYS;
    uint share = DIVIDE(steps + args.splits - 1, splits) * KEYS;
    head.key_start += head.split * share, head.key_end = min(head.key_end, head.key_start + share);
#endif
    uint kv_head = DIVIDE(head.index, heads_per_kv_head);
    head.q = args.q + head.batch * args.q_batch_stride + head.index * args.q_head_stride;
    head.k = args.k + head.batch * args.k_batch_stride + kv_head * args.k_head_stride;
    head.v = args.v + head.batch * args.v_batch_stride + kv_head * args.v_head_stride;
    uint mask_entry = head.batch - DIVIDE(head.batch, mask_entries) * args.mask_entries;
    head.mask = args.mask + mask_entry * args.mask_batch_stride + head.index * args.mask_head_stride;
    return workgroup == workgroup_index();
}

// Zero outside the matrix.
uvec4 load_row_chunk(uint64_t base, uint rows, uint cols, uint row_stride, uint col_stride, uint row, uint col) {
    uint stride = ACCESS == GATHER ? col_stride : 1;
    return load_chunk(ACCESS, base, row * row_stride + col * stride, stride, row < rows ? int(cols - col) : 0);
}

uvec4 load_q(uint query, uint col) {
    return load_row_chunk(head.q, args.q_len, args.head_size, args.q_row_stride, args.q_col_stride, query, col);
}

uvec4 load_k(uint key, uint col) {
    return load_row_chunk(head.k, head.key_end, args.head_size, args.k_row_stride, args.k_col_stride, key, col);
}

uvec4 load_v(uint key, uint col) {
    col += head.first_value;
    return load_row_chunk(head.v, head.key_end, args.value_size, args.v_row_stride, args.v_col_stride, key, col);
}

#if MASK_F16
#define MASK_BYTES 2
layout(buffer_reference, buffer_reference_align = 2) readonly buffer MaskElement { float16_t value; };
layout(buffer_reference, buffer_reference_align = 8) readonly buffer MaskQuad { f16vec4 value; };
#else
#define MASK_BYTES 4
layout(buffer_reference, buffer_reference_align = 4) readonly buffer MaskElement { float value; };
layout(buffer_reference, buffer_reference_align = 16) readonly buffer MaskQuad { vec4 value; };
#endif

uint64_t mask_address(uint query, uint key, uint col_stride) {
    return head.mask + uint64_t(min(query, args.q_len - 1) * args.mask_row_stride + key * col_stride) * MASK_BYTES;
}

// Past the last query or key, the mask repeats its edge.
float load_mask(uint query, uint key) {
    if (MASKED == 0) return 0;
    return float(MaskElement(mask_address(query, min(key, args.kv_len - 1), args.mask_col_stride)).value);
}

// `key` is a multiple of 4.
vec4 load_mask_quad(uint query, uint key) {
    if (MASK_ACCESS == WHOLE) return vec4(MaskQuad(mask_address(query, min(key, args.mask_length - 4), 1)).value);
    return vec4(load_mask(query, key), load_mask(query, key + 1), load_mask(query, key + 2), load_mask(query, key + 3));
}

#define MASK_CHUNK (16 / MASK_BYTES)

// `key` is a multiple of MASK_CHUNK.
uvec4 load_mask_chunk(uint query, uint key) {
    return InputChunk(mask_address(query, min(key, args.mask_length - MASK_CHUNK), 1)).bits;
}

// Without a mask, scores are scaled to base 2 at once, which saves a multiplication for each.
// `precise` keeps the compiler from moving the mask past the subtraction of the peak: a mask of the lowest finite
// value must swallow the product, as it does in plain softmax.
float score(float product, float mask) {
#if CAPPED
    float value = precise_tanh(product * (args.scale / args.softcap)), scale = args.softcap;
#else
    float value = product, scale = args.scale;
#endif
#if BANDS == 2
    // Scaled later, the products stay in the registers that the matrix units wrote. The scale is positive.
    return product;
#elif MASK_REPLACES
    precise float scaled = value * scale;
    return mask == 0 ? scaled : mask;
#elif defined(FILL_BITS)
    precise float masked = fma(value, scale, mask);
    return floatBitsToUint(mask) == 0x7f800000u ? uintBitsToFloat(uint(FILL_BITS)) : masked;
#elif MASK_IS_MIXED
    uint bits = floatBitsToUint(mask);
    float term = uintBitsToFloat(bits & ~1u);
    precise float masked = fma(value, scale, term);
    return any(bvec2((bits & 1) != 0, bits << 1 == 0xff000000u)) ? term : masked;
#else
    precise float masked = MASKED == 1 ? fma(value, scale, mask) : value * (scale * LOG2_E);
    return masked;
#endif
}

// A softmax starts empty, or with the head's sink: a key that every query sees, with a weight of 1 and no value.
float first_peak() {
    return SINKS == 1 ? load_element(args.sinks, head.index) * (MASKED == 1 ? 1 : LOG2_E) : MINUS_INFINITY;
}

uint result_row(uint query) { return (head.batch * args.q_len + query) * args.heads + head.index; }

uint64_t result_address(uint query, uint col) {
    return args.result + (uint64_t(result_row(query)) * args.value_size + col) * OUTPUT_BYTES;
}

// Stores four weighted sums of values over the sum of their weights, as far as they lie in the result.
void store_result(uint query, uint col, vec4 sums, float total) {
    col += head.first_value;
    if (query >= args.q_len || col >= min(head.first_value + VALUE_SIZE, args.value_size)) return;
    vec4 values;
    [[unroll]] for (uint i = 0; i < 4; i++) values[i] = normalised(sums[i], total);
    uint64_t address = result_address(query, col);
#if ACCESS == WHOLE || (ACCESS == HALVES && CHUNK == 8)
    OutputQuad(address).value = OutputVector(values);
#else
    [[dont_unroll]] for (uint i = 0; i < min(4, args.value_size - col); i++) {
        OutputElement(address + i * OUTPUT_BYTES).value = OutputScalar(values[i]);
    }
#endif
}
