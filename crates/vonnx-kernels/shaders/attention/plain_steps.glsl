// With two bands, places.comp first takes the steps that hide no key and are followed by a whole one. They test nothing.

// Where the threads cover whole rows, each keeps one offset, and its later chunks lie a fixed number of rows on.
#define IS_EVEN(width) (THREADS % width == 0 && KEYS * width % THREADS == 0)
#define OFFSETS(width) (IS_EVEN(width) ? 1 : SHARE_OF(KEYS * width))
#define FETCH_PLAIN(into, width, base, stride, offsets) \
    [[unroll]] for (uint i = 0; i < SHARE_OF(KEYS * width); i++) { \
        uint row = key + KEYS + (IS_EVEN(width) ? i * (THREADS / width) : 0); \
        into[i] = InputChunk(input_address(base, row * stride) + offsets[i % OFFSETS(width)]).bits; \
    }

// In bytes. Padding repeats the last chunk, which meets zeros in the queries or gives results that are not stored.
uint fixed_offset(uint i, const uint width, uint stride, uint size) {
    uint at = gl_LocalInvocationIndex + i * THREADS, col = min(at % width * CHUNK, size - CHUNK);
    return pinned((min(at / width, KEYS - 1) * stride + col) * INPUT_BYTES);
}

// Returns the first key of the step that is then in shared memory.
uint take_plain_steps() {
    uint k_offsets[OFFSETS(K_WIDTH)], v_offsets[OFFSETS(V_WIDTH)], key = 0;
    [[unroll]] for (uint i = 0; i < OFFSETS(K_WIDTH); i++) k_offsets[i] = fixed_offset(i, K_WIDTH, args.k_row_stride, args.head_size);
    [[unroll]] for (uint i = 0; i < OFFSETS(V_WIDTH); i++) v_offsets[i] = fixed_offset(i, V_WIDTH, args.v_row_stride, args.value_size);
    [[dont_unroll]] for (uint end = visible_keys(head.first_query); key + 2 * KEYS <= end; key += KEYS) {
        barrier();
        Fetched next;
        FETCH_PLAIN(next.keys, K_WIDTH, head.k, args.k_row_stride, k_offsets)
        FETCH_PLAIN(next.values, V_WIDTH, head.v, args.v_row_stride, v_offsets)
        find_scores();
        raise_peaks();
        add_values();
        stage = V_END - stage;
        stash(next);
    }
    return key;
}
