// A's part of whole_steps.glsl for a convolution whose every step lies within one pixel of a patch. The step's place is
// then the same for all threads, and each of their chunks takes one test.

// For each chunk, the filter's rows, columns and planes that meet the padding. No axis has more taps than this.
#define AXIS_BITS 3
uint outside[A_CHUNKS];

// Offsets are unsigned, so they count from the corner of the first patch.
uint margin() { return -patch_corner(0).offset; }

uint outside_along(uint corner, uint dilation, uint size) {
    uint bits = 0;
    [[unroll]] for (uint tap = 0; tap < AXIS_BITS; tap++) bits |= uint(corner + tap * dilation >= size) << tap;
    return bits;
}

void prepare_whole_taps() {
    [[unroll]] for (uint i = 0; i < A_CHUNKS; i++) {
        uint bits = outside_along(corners[i].y, args.dilation_y, args.in_height);
        bits |= outside_along(corners[i].x, args.dilation_x, args.in_width) << AXIS_BITS;
#if VOLUME
        bits |= outside_along(corners[i].z, args.dilation_z, args.in_depth) << 2 * AXIS_BITS;
#endif
        outside[i] = pinned(bits);
        a_offsets[i] = pinned((corners[i].offset + margin() + a_place(i).k) * INPUT_BYTES);
    }
}

void fetch_whole_tap(uint k, inout Fetched fetched) {
    uint tap = DIVIDE(k, channels), row = DIVIDE(tap, kernel_width);
    uint bits = 1 << row | 1 << AXIS_BITS + tap - row * args.kernel_width;
#if VOLUME
    bits |= 1 << 2 * AXIS_BITS + DIVIDE(k - tap * args.channels, plane_channels);
#endif
    uint64_t start = input_address(tile.a, patch_tap(k).offset) - margin() * INPUT_BYTES;
    [[unroll]] for (uint i = 0; i < A_CHUNKS; i++) {
        fetched.a[i] = absent_pixel(true);
        if (all(bvec2(a_place(i).exists, (outside[i] & bits) == 0))) fetched.a[i] = InputChunk(start + a_offsets[i]).bits;
    }
}
