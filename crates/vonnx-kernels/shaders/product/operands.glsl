// Where a workgroup's tile lies, and how the elements of A and B are found.
// With PATCHES, A is implicit: a row is an output pixel, and K runs over filter rows, filter columns and channels.

struct Tile {
    uint batch;
    uint split;
    uint row;
    uint col;
    uint k_begin;
    uint k_end;
    uint64_t a;
    uint64_t b;
} tile;

void select_batch(uint batch) {
    uint outer = DIVIDE(batch, inner_batches), inner = batch - outer * args.inner_batches;
    tile.batch = batch;
    tile.a = args.a + outer * args.a_outer_stride + inner * args.a_inner_stride;
    tile.b = args.b + outer * args.b_outer_stride + inner * args.b_inner_stride;
}

// False for the workgroups that only fill up a folded grid, or whose batch is skipped.
// With an early return, NVIDIA's compiler no longer takes the tile to be the same in all lanes.
bool select_tile() {
    uint turn = min(workgroup_index(), args.work_items - 1), index = args.order < 2 ? turn : args.work_items - 1 - turn;
    bool rows_first = args.order % 2 == 1;
    uint line = DIVIDE(index, fast_tiles), plane = DIVIDE(line, slow_tiles), batch = DIVIDE(plane, splits);
    uint fast = index - line * args.fast_tiles, slow = line - plane * args.slow_tiles;
    select_batch(batch);
    tile.split = plane - batch * args.splits;
    tile.row = (rows_first ? fast : slow) * TILE_M;
    tile.col = (rows_first ? slow : fast) * TILE_N;
    tile.k_begin = tile.split * args.split_length;
    tile.k_end = min(tile.k_begin + args.split_length, args.k);
    return all(bvec2(pick_matrix(batch), turn == workgroup_index()));
}

// An unsigned byte less 128 is a signed one.
#define A_FLIP (A_UNSIGNED * 0x80808080u)
#define B_FLIP (B_UNSIGNED * 0x80808080u)

// Each word of what lies outside an image.
uint a_padding = 0;

// A chunk of a patch that is not loaded. Past K it must add nothing.
uvec4 absent_pixel(bool is_within_k) { return uvec4(is_within_k ? a_padding : A_FLIP); }

// A line is a row of A or a column of B. Past K the chunk is `zeros`; past the last line it is anything harmless.
uvec4 load_matrix(const uint access, const bool along_k, uint64_t base, uint lines, uint line_stride, uint k_stride,
                  uint line, uint k, uvec4 zeros) {
    if (along_k) {
        uint stride = access == GATHER ? k_stride : 1;
        uint first = min(line, lines - 1) * line_stride + k * stride;
        return load_chunk(access, base, first, stride, int(tile.k_end - k), zeros);
    }
    uint stride = access == GATHER ? line_stride : 1;
    return load_chunk(access, base, line * stride + k * k_stride, stride, k < tile.k_end ? int(lines - line) : 0);
}

uvec4 load_b(uint col, uint k) {
    uint64_t b = tile.b;
#if PAIRED
    if (is_second(col)) b = args.second_b;
#endif
#if COLUMN_STEP
    uint line = stored_column(min(own_col(col), RESULT_N - 1), is_second(col));
    return load_matrix(B_ACCESS, true, b, line + 1, args.b_col_stride, args.b_k_stride, line, k, uvec4(0));
#else
    return load_matrix(B_ACCESS, B_ALONG_K == 1, b, RESULT_N, args.b_col_stride, args.b_k_stride, own_col(col), k,
                       uvec4(0));
#endif
}

// What a kernel does to A's elements once they have arrived, as it would otherwise wait for each load at once.
#if RECTIFIES
vec4 rectified(vec4 x) { return LEAKS == 1 ? max(x, x * args.slope) : mix(x, vec4(0), lessThan(x, vec4(0))); }

uvec2 rectified_halves(uvec4 chunk, uint quad) {
    vec4 x = rectified(chunk_quad(chunk, quad));
    return INPUT_F16 == 1 ? uvec2(packHalf2x16(x.xy), packHalf2x16(x.zw)) : pack_bf16(x);
}

uvec4 rectified(uvec4 chunk) {
    if (INPUT_BYTES == 2) return uvec4(rectified_halves(chunk, 0), rectified_halves(chunk, 1));
    return floatBitsToUint(rectified(uintBitsToFloat(chunk)));
}
#else
#define rectified(x) (x)
#endif

#if PATCHES
// Where the groups are four phases, each has its windows a pixel further down, across, both or neither.
#define PAD_Y (args.pad_y - PHASED * (tile.batch / 2))
#define PAD_X (args.pad_x - PHASED * (tile.batch % 2))

// Coordinates in the padding wrap around, so one unsigned comparison tests both ends.
struct Spot {
    uint z;
    uint y;
    uint x;
    uint offset;
};

// With upsampling, offsets do not add up, so only `patch_offset` counts the coordinates.
uint pixel_offset(uint y, uint x) { return UPSAMPLES == 1 ? 0 : y * args.y_stride + x * args.x_stride; }

uint patch_offset(Spot corner, Spot tap) {
    uint offset = corner.offset + tap.offset;
#if UPSAMPLES
    offset += DIVIDE(corner.y + tap.y, pixel_height) * args.y_stride;
    offset += DIVIDE(corner.x + tap.x, pixel_width) * args.x_stride;
#endif
    return offset;
}

#define NOWHERE Spot(0, 0, 0, 0)
Spot moved(Spot spot, uint y, uint x) { return Spot(spot.z, spot.y + y, spot.x + x, spot.offset + pixel_offset(y, x)); }

Spot image_start(uint image) {
#if VOLUME
    uint volume = DIVIDE(image, out_depth), z = (image - volume * args.out_depth) * args.step_z - args.pad_z;
    return Spot(z, 0, 0, volume * args.image_stride + z * args.z_stride);
#else
    return Spot(0, 0, 0, image * args.image_stride);
#endif
}

// Where a channel lies, from its pixel.
Spot channel_start(uint channel) {
#if VOLUME
    uint plane = DIVIDE(channel, plane_channels), z = plane * args.dilation_z;
    return Spot(z, 0, 0, z * args.z_stride + (channel - plane * args.plane_channels) * args.a_k_stride);
#else
    return Spot(0, 0, 0, channel * args.a_k_stride);
#endif
}

bool in_depth(Spot corner, Spot tap) {
#if VOLUME
    return corner.z + tap.z < args.in_depth;
#else
    return true;
#endif
}

// The top left corner of an output pixel's patch.
Spot patch_corner(uint row) {
    uint line = DIVIDE(row, out_width), image = DIVIDE(line, out_height);
    uint y = (line - image * args.out_height) * args.step_y - PAD_Y;
    uint x = (row - line * args.out_width) * args.step_x - PAD_X;
    return moved(image_start(image), y, x);
}

// Where element `k` of a patch lies, from its corner. What a kernel that ENDS_HALFWAY leaves out lies below the image.
Spot patch_tap(uint k) {
    uint tap = DIVIDE(k, channels), tap_row = DIVIDE(tap, kernel_width);
    uint y = tap_row * args.dilation_y, x = (tap - tap_row * args.kernel_width) * args.dilation_x;
    uint channel = k - tap * args.channels;
    bool is_cut = ENDS_HALFWAY == 1 && tap + 1 == (tap_row + 1) * args.kernel_width && 2 * channel >= args.channels;
    return moved(channel_start(channel), is_cut ? 1u << 31 : y, x);
}

bool in_plane(uint y, uint x) { return all(lessThan(uvec2(y, x), uvec2(args.in_height, args.in_width))); }
bool in_image(Spot corner, Spot tap) { return all(bvec2(in_plane(corner.y + tap.y, corner.x + tap.x), in_depth(corner, tap))); }

// The image, top and left of a block of output pixels. With dilation a block's pixels are that far apart, so that they
// share their inputs as neighbours do without it, and as many blocks interleave.
#define SPACING (DILATED == 1 ? uvec2(args.dilation_y, args.dilation_x) : uvec2(1))
uvec3 block_corner(uint block, const uvec2 size) {
    uint line = DIVIDE(block, blocks_across), image = DIVIDE(line, blocks_down);
    uvec2 at = uvec2(line - image * args.blocks_down, block - line * args.blocks_across);
    return uvec3(image, at + at / SPACING * SPACING * (size - 1));
}

// Leaves out the filter's rows that meet only padding in the whole tile. A wide dilation makes those many.
void skip_padding() {
    uint last = min(tile.row + TILE_M, args.m) - 1;
    if (DIVIDE(DIVIDE(tile.row, out_width), out_height) != DIVIDE(DIVIDE(last, out_width), out_height)) return;
    // The pixels from the lowest patch's corner down to the image, and from the highest one's to the image's end.
    uvec2 reach = max(ivec2(-patch_corner(last).y, args.in_height - patch_corner(tile.row).y), 0);
    uint row_length = args.kernel_width * args.channels;
    uvec2 bounds = min((reach + args.dilation_y - 1) / args.dilation_y, args.k / row_length) * row_length;
    uint begin = max(tile.k_begin, bounds.x), end = min(tile.k_end, bounds.y);
    if (begin < end) tile.k_begin = begin, tile.k_end = end;
}

// A kernel that has all of K in one step may look its taps up. Those past K then lie below the image.
#ifdef LISTS_TAPS
#define TAP_SPACING (A_ACCESS == WHOLE ? CHUNK / 2 : 1)
shared uvec4 taps[TILE_K / TAP_SPACING];

void list_taps() {
    for (uint i = gl_LocalInvocationIndex; i < taps.length(); i += THREADS) {
        Spot tap = patch_tap(i * TAP_SPACING);
        taps[i] = uvec4(i * TAP_SPACING < args.k ? tap.y : 1u << 31, tap.x, tap.offset, tap.z);
    }
}

Spot tap_at(uint k) {
    uvec4 tap = taps[k / TAP_SPACING];
    return Spot(tap.w, tap.x, tap.y, tap.z);
}
#define within_k(k) true
#else
#define tap_at patch_tap
#define within_k(k) (k < tile.k_end)
#endif

uvec4 load_patch(Spot corner, uint k) {
#if A_ACCESS == WHOLE
    Spot tap = tap_at(k);
    bool exists = all(bvec2(within_k(k), in_image(corner, tap)));
    uvec4 chunk = load_chunk(WHOLE, tile.a, patch_offset(corner, tap), 1, exists ? CHUNK : 0, absent_pixel(k < tile.k_end));
    if (ENDS_HALFWAY == 1) chunk.zw &= tap_at(k + CHUNK / 2).y == tap.y ? ~0u : 0u;
    return chunk;
#else
    uint bits[CHUNK];
    [[unroll]] for (uint i = 0; i < CHUNK; i++) {
        Spot tap = tap_at(k + i);
        bits[i] = 0;
        if (all(bvec2(within_k(k + i), in_image(corner, tap)))) bits[i] = load_bits(tile.a, patch_offset(corner, tap));
    }
    return pack_chunk(bits);
#endif
}
#else
#define list_taps()

uvec4 load_a(uint row, uint k) {
    return load_matrix(A_ACCESS, A_ALONG_K == 1, tile.a, args.m, args.a_row_stride, args.a_k_stride, row, k, uvec4(A_FLIP));
}
#endif

// Within a loop along K, a row's corner is worked out once.
float a_element(uint row, uint k) {
#if PATCHES
    Spot corner = patch_corner(row), tap = patch_tap(k);
    return in_image(corner, tap) ? rectified(vec4(load_element(tile.a, patch_offset(corner, tap)))).x : 0.0;
#else
    return load_element(tile.a, row * args.a_row_stride + k * args.a_k_stride);
#endif
}

// Adds one result's terms from `begin` to `end` to `sum`, a load at a time. A kernel that does this only for extreme
// numbers `gives_up` at a NaN, so that a tensor full of them takes no longer than any other.
float sum_directly(uint row, uint col, uint begin, uint end, float sum, const bool gives_up) {
    for (uint k = begin; k < end && !(gives_up && isnan(sum)); k++) {
        sum = fma(a_element(row, k), load_element(tile.b, col * args.b_col_stride + k * args.b_k_stride), sum);
    }
    return sum;
}
