// The arguments of every attention kernel.
layout(set = 0, binding = 0) uniform Args {
    uint64_t result;
    uint64_t workspace;
    // Each tensor has an address, then its batch and head strides in bytes.
    uint64_t q;
    uint64_t q_batch_stride;
    uint64_t q_head_stride;
    uint64_t k;
    uint64_t k_batch_stride;
    uint64_t k_head_stride;
    uint64_t v;
    uint64_t v_batch_stride;
    uint64_t v_head_stride;
    uint64_t mask;
    uint64_t mask_batch_stride;
    uint64_t mask_head_stride;
    uint64_t bounds;
    uint64_t sinks;
    // In elements.
    uint q_row_stride;
    uint q_col_stride;
    uint k_row_stride;
    uint k_col_stride;
    uint v_row_stride;
    uint v_col_stride;
    uint mask_row_stride;
    uint mask_col_stride;
    uint q_len;
    uint kv_len;
    uint head_size;
    uint value_size;
    // With its padding, which may hold anything.
    uint mask_length;
    float scale;
    float softcap;
    // A query sees the keys up to its own position plus this. Without a causal mask it is `kv_len`.
    int causal_offset;
    // Of those keys it sees this many.
    int window;
    // The result for a query that sees no key: zero or NaN.
    float unseeing;
    // The same for a query with a score that is NaN or +inf.
    float spoiled;
    uint workgroups;
    // The queries of all heads and entries.
    uint rows;
    // The workgroups that share out the keys, in the kernels that split them.
    DIVISOR(splits);
    DIVISOR(value_tiles);
    DIVISOR(query_tiles);
    DIVISOR(heads);
    DIVISOR(heads_per_kv_head);
    DIVISOR(mask_entries);
} args;
