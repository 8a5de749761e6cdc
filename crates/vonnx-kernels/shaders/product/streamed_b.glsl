// How a lane of streamed.comp loads its part of B, and holds it for a step.

#define B_CHUNKS (LANE_COLUMNS * TILE_K / 4 / B_RUN)

// The cache serves two columns at once, unless both want the same banks. So every other column starts with its second chunk.
bool is_swapped() { return B_CHUNKS == 2 * LANE_COLUMNS && gl_SubgroupInvocationID / 4 % 2 == 1; }

Place b_place(uint i) {
    uint line = first_col + i % LANE_COLUMNS * 8 + gl_SubgroupInvocationID / 4, run = i / LANE_COLUMNS ^ uint(is_swapped());
    return Place(line, gl_SubgroupInvocationID % 4 * (TILE_K / 4) + run * B_RUN, true);
}

// For each fragment along K.
coopmat<Half, gl_ScopeSubgroup, 16, 16, gl_MatrixUseB> held_b[DEPTH / 2][FRAGMENTS_N];

void fill_b(uint chunk, uvec4 columns[LANE_COLUMNS]) {
    [[unroll]] for (uint word = 0; word < 4; word += 2) FILL_COLUMNS(held_b[2 * chunk + word / 2], columns, word)
}

#if STEP_BITS
// Weights take fewer registers as they are stored, so they are unpacked only when their turn comes.
Unit units[B_CHUNKS];

void hold_b(Unit fetched[B_CHUNKS]) { units = fetched; }

void unpack_b(uint chunk) {
    uvec4 columns[LANE_COLUMNS];
    [[unroll]] for (uint j = 0; j < LANE_COLUMNS; j++) columns[j] = weight_chunk(units[j], chunk * CHUNK);
    fill_b(chunk, columns);
}
#else
void hold_b(uvec4 fetched[B_CHUNKS]) {
    [[unroll]] for (uint chunk = 0; chunk < DEPTH / 4; chunk++) {
        uvec4 columns[LANE_COLUMNS];
        [[unroll]] for (uint j = 0; j < LANE_COLUMNS; j++) {
            const uint own = chunk * LANE_COLUMNS + j;
            columns[j] = mix(fetched[own], fetched[(own + LANE_COLUMNS) % B_CHUNKS], bvec4(is_swapped()));
        }
        fill_b(chunk, columns);
    }
}

#define unpack_b(chunk)
#endif
