// For persistent.comp, where A is the patches of a filter of one row: a turn stages its pixels and those that the
// filter reaches beyond them. Each tap reads the same lines, further on.

#define STAGED_LINES (TILE_M + MOST_REACH)
#define HELD_K (TAPS_ACROSS * TILE_K)
#define tap_lines(tap) ((tap) * args.dilation_x)
#define SWEPT_LINES (THREADS / DEPTH)
#define OWN_CHUNKS ((STAGED_LINES + SWEPT_LINES - 1) / SWEPT_LINES)

// The image, row and first pixel of a turn's results.
uvec3 turn_corner(uint row) { return block_corner(row / TILE_M, uvec2(1, TILE_M)); }

Band band_of(uint index) {
    uvec3 corner = turn_corner(tile.row);
    uint x = min(corner.z + first_row + index * FRAGMENT_M, args.out_width);
    return Band(0, (corner.x * args.out_height + corner.y) * args.out_width + x, 1, min(args.out_width - x, FRAGMENT_M));
}

uvec4 load_held(uint64_t line, const uint first, uint own) {
    uint tap = (first + own) / TILE_K, channel = (first + own) % TILE_K;
    bool exists = all(lessThan(uvec2(tap, channel), uvec2(TAPS_ACROSS, args.channels)));
    return load_chunk(WHOLE, line, tap * args.channels + channel, 1, exists ? CHUNK : 0, uvec4(B_FLIP));
}

struct Fetched {
    uvec4 chunks[OWN_CHUNKS];
};

uint staged_line(uint i) { return spread_line(gl_LocalInvocationIndex / DEPTH, DEPTH) + i * SWEPT_LINES; }
uint staged_channel() { return gl_LocalInvocationIndex % DEPTH * CHUNK; }
bool is_read(uint i) { return any(bvec2((i + 1) * SWEPT_LINES <= TILE_M, staged_line(i) < TILE_M + tap_lines(TAPS_ACROSS - 1))); }

// After the last turn it loads nothing.
Fetched fetch(uint row) {
    uvec3 corner = turn_corner(min(row, args.lines - TILE_M));
    Spot start = moved(image_start(corner.x), corner.y - PAD_Y, corner.z - PAD_X);
    uint width = all(lessThan(uvec3(row, start.y, staged_channel()), uvec3(args.lines, args.in_height, args.channels))) ? args.in_width : 0;
    Fetched fetched;
    EACH(i, OWN_CHUNKS) {
        Spot pixel = moved(start, 0, staged_line(i));
        bool exists = all(bvec2(is_read(i), pixel.x < width));
        fetched.chunks[i] = load_chunk(WHOLE, tile.a, pixel.offset + staged_channel(), 1, exists ? CHUNK : 0, absent_pixel(true));
    }
    return fetched;
}

void stash(Fetched fetched, uint stage) {
    int unused = 0;
    EACH(i, OWN_CHUNKS) {
        uint at = LINES_START + staged_line(i) * PITCH + (stage * DEPTH + staged_channel() / CHUNK) * CELLS;
        if (is_read(i)) write_chunk(at, signed_a(rectified(fetched.chunks[i]), unused));
    }
}
