// How a subgroup fetches the pieces that cut.comp has made of its columns of B.

layout(buffer_reference, buffer_reference_align = 16) readonly buffer Pieces { uvec4 chunks[]; };
layout(buffer_reference, buffer_reference_align = 4) readonly buffer Peak { uint bits; };

#define PIECE_CHUNKS (PART_N * TILE_K / 8)

uint band_of_column(uint column) { return tile.batch * args.bands + min((tile.col + column) / PART_N, args.bands - 1); }

// With its LOSS_BIT.
uint column_peak(uint column) { return Peak(args.column_peaks + 4 * (band_of_column(column) * PART_N + column % PART_N)).bits; }

// In bytes. Past the end of K, any step will do.
uint step_start(uint k) { return min(k / TILE_K, args.steps - 1) * (PIECES * PIECE_CHUNKS * 16); }
uint band_start() { return band_of_column(subgroup_n * PART_N) * args.steps * (PIECES * PIECE_CHUNKS * 16); }

#if BY_PLACES
#define B_CHUNKS (PIECES * PART_N / 8)

uint lane_start;
void find_pieces() { lane_start = pinned(band_start() + 16 * gl_SubgroupInvocationID); }

void fetch_pieces(uint k, out uvec4 fetched[B_CHUNKS]) {
    uint64_t step = args.pieces + step_start(k);
    [[unroll]] for (uint i = 0; i < B_CHUNKS; i++) fetched[i] = InputChunk(step + lane_start + 512 * i).bits;
}

void hold_b(uvec4 fetched[B_CHUNKS]) {
    [[unroll]] for (uint piece = 0; piece < PIECES; piece++) {
        uvec4 columns[B_CHUNKS / PIECES];
        // A use in this turn of the loop keeps the loads from moving to its end.
        [[unroll]] for (uint j = 0; j < columns.length(); j++) columns[j] = fetched[piece * columns.length() + j] | args.k >> 31;
        [[unroll]] for (uint k = 0; k < DEPTH; k++) FILL_COLUMNS(held_b[k][piece], columns, 2 * k)
    }
}
#else
// Only where they are is fetched ahead.
#define B_CHUNKS 1
#define find_pieces()

void fetch_pieces(uint k, out uvec4 fetched[B_CHUNKS]) { fetched[0] = uvec4(band_start() + step_start(k)); }

void hold_b(uvec4 fetched[B_CHUNKS]) {
    Pieces pieces = Pieces(args.pieces + fetched[0].x);
    EACH_OF_B {
        uint first = piece * PIECE_CHUNKS + (j * FRAGMENT_N * TILE_K + k * FRAGMENT_K) / 8;
        coopMatLoad(held_b[k][piece][j], pieces.chunks, first, TILE_K / 8, gl_CooperativeMatrixLayoutColumnMajor);
    }
}
#endif
