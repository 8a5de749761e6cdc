// Shared memory for the matrix units. A cell is a chunk, or half of one where fragments are that narrow.

#if CELLS == 1
shared uvec4 cells[SHARED_CHUNKS];
uvec4 read_chunk(uint cell) { return cells[cell]; }
void write_chunk(uint cell, uvec4 chunk) { cells[cell] = chunk; }
#else
shared uvec2 cells[2 * SHARED_CHUNKS];
uvec4 read_chunk(uint cell) { return uvec4(cells[cell], cells[cell + 1]); }
void write_chunk(uint cell, uvec4 chunk) { cells[cell] = chunk.xy, cells[cell + 1] = chunk.zw; }
#endif

// Whether a lane's part of two fragments is eight neighbours in the result, or else two fours. Either way a row's four
// lanes fill whole sectors of memory with each store.
#define STORES_EIGHTS (PAIRED + DIAGONAL == 0 && OUTPUT_BYTES < 4 && PART_N >= 32)
bool holds_eights() { return STORES_EIGHTS && !IS_SPLIT; }

// The column of the tile that a line of B's fragments stands for. See places.glsl.
uint staged_column(uint line) {
    if (FROM_PLACES == 0) return line;
    uint rest = line & ~30u, lane = line >> 1 & 3, pair = line >> 2 & 2, fragment = line >> 4 & 1;
    if (PAIRED == 1) return rest | lane / 2 * 16 | fragment * 8 | lane % 2 * 4 | pair;
    return rest | (holds_eights() ? lane * 8 | fragment * 4 : fragment * 16 | lane * 4) | pair;
}

// A row of fragments. It starts at this line of the tile and this row of the result, where its rows lie a step apart
// and so many of them exist.
struct Band {
    uint line;
    uint first;
    uint step;
    uint count;
};

Band band_at(uint line) { return Band(line, tile.row + line, 1, args.m - min(tile.row + line, args.m)); }

// The same, counting only the rows of its own fragments.
Band fragment_at(uint line) { return Band(line, tile.row + line, 1, min(band_at(line).count, FRAGMENT_M)); }

// Eight chunks are stored at once. If lines have fewer and an odd pitch, then those `width` apart share no bank.
uint spread_line(uint line, const uint width) {
    if (width != 2 && width != 4) return line;
    return (line & ~7u) | line % (8 / width) * width | line % 8 / (8 / width);
}
