// For persistent.comp, where A is a matrix: a turn stages its rows.

#define STAGED_LINES TILE_M
#define HELD_K TILE_K
#define tap_lines(tap) 0

// Eight threads load neighbouring chunks of a row. The workgroup covers so many rows and chunks at once.
#define SWEPT_ROWS min(TILE_M, THREADS / 8)
#define SWEPT_CHUNKS (THREADS / SWEPT_ROWS)
#define OWN_ROWS (TILE_M / SWEPT_ROWS)
#define OWN_CHUNKS (DEPTH / SWEPT_CHUNKS)

Band band_of(uint index) { return fragment_at(first_row + index * FRAGMENT_M); }

// Only the last of the chunks that the workgroup covers at once may lie past K.
uvec4 load_held(uint64_t line, const uint first, uint own) {
    bool exists = any(bvec2(first < TILE_K - SWEPT_CHUNKS * CHUNK, first + own < args.k));
    return load_chunk(WHOLE, input_address(line, own), first, 1, exists ? CHUNK : 0, uvec4(B_FLIP));
}

struct Fetched {
    uvec4 chunks[OWN_ROWS][OWN_CHUNKS];
};

uint staged_row(uint i) { return gl_LocalInvocationIndex / 8 % SWEPT_ROWS + i * SWEPT_ROWS; }
uint first_chunk() { return gl_LocalInvocationIndex % 8 + gl_LocalInvocationIndex / 8 / SWEPT_ROWS * 8; }

Fetched fetch(uint first) {
    Fetched fetched;
    EACH(i, OWN_ROWS) {
        uint64_t start = input_address(tile.a, min(first + staged_row(i), args.m - 1) * args.a_row_stride + first_chunk() * CHUNK);
        EACH(j, OWN_CHUNKS) {
            bool exists = any(bvec2(j + 1 < OWN_CHUNKS, (first_chunk() + j * SWEPT_CHUNKS) * CHUNK < args.k));
            fetched.chunks[i][j] = load_chunk(WHOLE, start, j * SWEPT_CHUNKS * CHUNK, 1, exists ? CHUNK : 0, uvec4(A_FLIP));
        }
    }
    return fetched;
}

void stash(Fetched fetched, uint stage) {
    int unused = 0;
    EACH(i, OWN_ROWS) EACH(j, OWN_CHUNKS) {
        uint chunk = stage * DEPTH + first_chunk() + j * SWEPT_CHUNKS;
        write_chunk(LINES_START + staged_row(i) * PITCH + chunk * CELLS, signed_a(fetched.chunks[i][j], unused));
    }
}
