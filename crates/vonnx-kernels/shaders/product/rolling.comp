// A convolution of few channels, on KHR cooperative matrices. Each subgroup holds PART_N filters in its fragments, for
// its slice of the channels. The workgroup rolls down a strip of the result that is FRAGMENT_M pixels wide, ROWS rows
// in each turn. A row of the image is staged once, and each fragment of it adds to the sums of all rows that it meets.
//
// Pixels of an odd number of chunks are staged with no gap, so there a fragment may reach from one tap into the next.
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#include "matrix_units.glsl"
#include "product/head.glsl"
#include "product/cells.glsl"

#define ROWS (TILE_M / FRAGMENT_M)
#define SUBGROUPS_N (TILE_N / PART_N)
#define LANES (THREADS / SUBGROUPS_N / SLICES)
#define FRAGMENTS_N (PART_N / FRAGMENT_N)
#define SLICE_K (TILE_K / SLICES)
// The rows of results below one that the same pixels meet.
#define LAG ((TAPS_DOWN - 1) / STEP_DOWN)
// A filter's row: the terms that count, and the fragments that hold them.
#define ROW_TERMS (TAPS_ACROSS * SLICE_K - ENDS_HALFWAY * SLICE_K / 2)
#define ROW_FRAGMENTS ((ROW_TERMS + FRAGMENT_K - 1) / FRAGMENT_K)
#define HELD_ROW (ROW_FRAGMENTS * FRAGMENT_K)
#define Sum coopmat<SumScalar, gl_ScopeSubgroup, FRAGMENT_M, FRAGMENT_N, gl_MatrixUseAccumulator>
#define Left coopmat<Half, gl_ScopeSubgroup, FRAGMENT_M, FRAGMENT_K, gl_MatrixUseA>
#define first_col (gl_SubgroupID % SUBGROUPS_N * PART_N)
#define slice (SLICES == 1 ? 0 : gl_SubgroupID / SUBGROUPS_N)

// Shared memory starts with the pixels, with an odd pitch in chunks. A second stage of them or the slices' sums follow.
#define DEPTH (TILE_K / CHUNK)
#define WIDTH (FRAGMENT_M + (HELD_ROW - 1) / SLICE_K)
#define PITCH ((DEPTH | 1) * CELLS)
#define PIXELS (ROWS * STEP_DOWN * WIDTH)
#define STAGE_CELLS (PIXELS * PITCH)
#define OWN_CHUNKS ((PIXELS * DEPTH + THREADS - 1) / THREADS)
#define PAD_CELLS (PART_N * LINE_PITCH)
#define BELOW_THE_IMAGE (1u << 31)

// The strip, and the rows of results that this workgroup takes of it.
uint image, left, top, bottom;
// The first row of results that this turn finishes. In a strip's first turn it lies LAG above the top.
uint first_y;
// For each chunk that this thread stages: its row within a turn, and where it is in that row.
uint chunk_rows[OWN_CHUNKS], chunk_offsets[OWN_CHUNKS];

Band band_in_row(uint y) {
    uint count = y - top < bottom - top ? min(FRAGMENT_M, args.out_width - left) : 0;
    return Band(0, (image * args.out_height + y) * args.out_width + left, 1, count);
}

#define HELD_K (TAPS_DOWN * HELD_ROW)
uvec4 load_held(uint64_t line, const uint first, uint own) {
    const bool is_one_tap = SLICE_K % (4 * CHUNK) == 0;
    uint k = is_one_tap ? first : first + own, y = k / HELD_ROW, x = k % HELD_ROW / SLICE_K, tap = y * TAPS_ACROSS + x;
    uint channel = slice * SLICE_K + k % HELD_ROW % SLICE_K + (is_one_tap ? own : 0);
    bool exists = all(lessThan(uvec3(y, x, channel), uvec3(TAPS_DOWN, TAPS_ACROSS, args.channels)));
    return load_chunk(WHOLE, line, tap * args.channels + channel, 1, exists ? CHUNK : 0, uvec4(B_FLIP));
}
#include "product/held_lines.glsl"

#if FROM_PLACES
#define FRAGMENTS_M 1
Sum sums[1][FRAGMENTS_N];
Band current_band;
#define band_of(index) current_band
#include "product/places.glsl"

void start_row(uint row) {
    current_band = band_in_row(first_y + row);
    load_for_results();
    subgroupBarrier();
}

void finish_row(uint row, Sum finished[FRAGMENTS_N]) {
    sums[0] = finished;
    finish_bands(0);
}

#define start_turn()
#define finish_turn()
#else
#include "product/slice_sums.glsl"
#endif

struct Fetched {
    uvec4 chunks[OWN_CHUNKS];
};

uint staged_chunk(uint i) { return gl_LocalInvocationIndex + i * THREADS; }
bool is_staged(uint i) { return any(bvec2(i + 1 < OWN_CHUNKS, staged_chunk(i) < PIXELS * DEPTH)); }

// Lines count the rows of all strips. It gives the line after those that it selects.
uint select_strip(uint line, uint end) {
    uint strip = DIVIDE(line, out_height);
    image = DIVIDE(strip, blocks_across);
    left = (strip - image * args.blocks_across) * FRAGMENT_M;
    top = line - strip * args.out_height;
    bottom = min(args.out_height, top + end - line);
    EACH(i, OWN_CHUNKS) {
        uint pixel = staged_chunk(i) / DEPTH, channel = staged_chunk(i) % DEPTH * CHUNK, x = left + pixel % WIDTH - PAD_X;
        bool exists = all(bvec3(is_staged(i), x < args.in_width, channel < args.channels));
        chunk_rows[i] = exists ? pixel / WIDTH : BELOW_THE_IMAGE;
        chunk_offsets[i] = patch_offset(moved(image_start(image), 0, x), channel_start(channel));
#if FROM_PLACES
        chunk_rows[i] = pinned(chunk_rows[i]), chunk_offsets[i] = pinned(chunk_offsets[i]);
#endif
    }
    return line + bottom - top;
}

// The pixels of the turn that finishes these results. After the last turn it loads nothing.
Fetched fetch(uint first_y) {
    Fetched fetched;
    uint height = first_y + LAG < bottom + LAG ? args.in_height : 0, first = (first_y - 1) * STEP_DOWN + TAPS_DOWN - PAD_Y;
    EACH(i, OWN_CHUNKS) {
        uint y = first + chunk_rows[i], offset = chunk_offsets[i] + patch_offset(moved(NOWHERE, y, 0), NOWHERE);
        fetched.chunks[i] = load_chunk(WHOLE, tile.a, offset, 1, y < height ? CHUNK : 0, absent_pixel(true));
    }
    return fetched;
}

void stash(Fetched fetched, uint stage) {
    int unused = 0;
    EACH(i, OWN_CHUNKS) {
        uint first = THREADS % DEPTH == 0 ? staged_chunk(0) / DEPTH + i * (THREADS / DEPTH) : staged_chunk(i) / DEPTH;
        uint at = stage * STAGE_CELLS + first * PITCH + staged_chunk(THREADS % DEPTH == 0 ? 0 : i) % DEPTH * CELLS;
        if (is_staged(i)) write_chunk(at, signed_a(rectified(fetched.chunks[i]), unused));
    }
}

// The sums of this turn's rows, and of those that the next one finishes.
Sum rolling[ROWS + LAG][FRAGMENTS_N];

Left load_pixels(uint first_pixel, const uint fragment) {
    const uint term = fragment * FRAGMENT_K;
    Left pixels;
    uint first = (first_pixel + term / SLICE_K) * PITCH + (slice * SLICE_K + term % SLICE_K) * CELLS / CHUNK;
    coopMatLoad(pixels, cells, first, PITCH, gl_CooperativeMatrixLayoutRowMajor);
#if HELD_ROW > ROW_TERMS
    // A weight of zero would not keep a NaN after the last tap out of the result.
    if (term + FRAGMENT_K > ROW_TERMS) EACH(pair, 4) {
        bool counts = term + IS_SECOND(2 * pair) * 8 + gl_SubgroupInvocationID % 4 * 2 < ROW_TERMS;
        HalfPair kept = as_half_pair(half_pair_bits(HalfPair(pixels[2 * pair], pixels[2 * pair + 1])) & (counts ? ~0u : 0u));
        pixels[2 * pair] = kept.x, pixels[2 * pair + 1] = kept.y;
    }
#endif
    return pixels;
}

// Takes the last STEP_DOWN rows of pixels that a row of results meets.
void multiply_row(uint stage, uint row) {
    EACH(last, STEP_DOWN) EACH(fragment, ROW_FRAGMENTS) {
        Left pixels = load_pixels(stage * PIXELS + (row * STEP_DOWN + last) * WIDTH, fragment);
        EACH(later, LAG + 1) EACH(j, FRAGMENTS_N) {
            uint y = TAPS_DOWN + last - (later + 1) * STEP_DOWN;
            Sum before = y + fragment == 0 ? Sum(0) : rolling[row + later][j];
            if (y < TAPS_DOWN) rolling[row + later][j] = coopMatMulAdd(pixels, held[j][y * ROW_FRAGMENTS + fragment], before);
        }
    }
}

// As in staging.glsl, what is fetched neither crosses a branch nor goes round the loop.
void roll_down() {
    first_y = top - LAG;
    Fetched first = fetch(first_y);
    barrier();
    stash(first, 0);
    EACH(row, LAG) EACH(j, FRAGMENTS_N) rolling[row][j] = Sum(0);
    [[dont_unroll]] for (uint stage = 0;;) {
        Fetched next = fetch(first_y + ROWS);
        start_turn();
        barrier();
        EACH(row, ROWS) {
            start_row(row);
            multiply_row(stage, row);
            finish_row(row, rolling[row]);
        }
        EACH(row, LAG) rolling[row] = rolling[ROWS + row];
        if (FROM_PLACES == 1) stage ^= 1;
        else barrier();
        stash(next, stage);
        finish_turn();
        if ((first_y += ROWS) + LAG >= bottom + LAG) break;
    }
}

void main() {
    if (!select_tile()) return;
    load_zero_points();
    load_for_columns();
    take_lines();
    uint line = tile.row / TILE_M * args.turn_rows, end = min(line + args.turn_rows, args.lines);
    [[dont_unroll]] do {
        line = select_strip(line, end);
        roll_down();
    } while (line < end);
}
