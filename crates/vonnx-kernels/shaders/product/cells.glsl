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

// Eight chunks are stored at once. If lines have fewer and an odd pitch, then those `width` apart share no bank.
uint spread_line(uint line, const uint width) {
    if (width != 2 && width != 4) return line;
    return (line & ~7u) | line % (8 / width) * width | line % 8 / (8 / width);
}
