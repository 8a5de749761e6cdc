// The steps of staging.glsl for operands that run along K in whole chunks, within 4 GiB, where K is at least one step.
// The last step, which alone may be ragged, is taken first. The others then load from fixed offsets with no test.

#define HAS_PLAIN_B (STEP_BITS + PAIRED + COLUMN_STEP + PRECUT == 0)
#ifdef STREAMS_B
#define B_LINES LANE_COLUMNS
#define CHUNKS_APART (is_swapped() ? -16u : 16u)
#else
#define B_LINES B_CHUNKS
#define CHUNKS_APART 0
#endif

uint a_offsets[A_CHUNKS], b_offsets[B_LINES];

// In bytes.
uint fixed_offset(uint line, uint lines, uint stride, uint k) { return pinned((min(line, lines - 1) * stride + k) * INPUT_BYTES); }

#if WHOLE_TAPS
#include "product/whole_taps.glsl"
#endif

// Where there is no such step, it fetches the start of K or nothing.
Fetched fetch_later(uint k, bool exists) {
    Fetched fetched;
    uint tested_k = exists ? k : tile.k_end, bytes = exists ? k * INPUT_BYTES : 0;
#if WHOLE_TAPS
    fetch_whole_tap(exists ? k : 0, fetched);
#elif PATCHES
    fetch_all_a(tested_k, fetched);
#else
    [[unroll]] for (uint i = 0; i < A_CHUNKS; i++) {
        if (a_place(i).exists) fetched.a[i] = InputChunk(tile.a + bytes + a_offsets[i]).bits;
    }
#endif
#if HAS_PLAIN_B
    [[unroll]] for (uint i = 0; i < B_CHUNKS; i++) {
        uint offset = b_offsets[i % B_LINES] + i / B_LINES * CHUNKS_APART;
        if (b_place(i).exists) fetched.b[i] = InputChunk(tile.b + bytes + offset).bits;
    }
#else
    fetch_all_b(tested_k, fetched);
#endif
    return fetched;
}

uvec3 order_of_steps() {
    uint last = tile.k_begin + (tile.k_end - 1 - tile.k_begin) / TILE_K * TILE_K;
    return uvec3(last, tile.k_begin, last);
}

void prepare_later_steps() {
#if WHOLE_TAPS
    prepare_whole_taps();
#elif !PATCHES
    [[unroll]] for (uint i = 0; i < A_CHUNKS; i++) {
        a_offsets[i] = fixed_offset(tile.row + a_place(i).line, args.m, args.a_row_stride, a_place(i).k);
    }
#endif
#if HAS_PLAIN_B
    [[unroll]] for (uint i = 0; i < B_LINES; i++) {
        b_offsets[i] = fixed_offset(tile.col + staged_column(b_place(i).line), args.n, args.b_col_stride, b_place(i).k);
    }
#endif
}
