// A convolution of stride 1 on KHR cooperative matrices. A tile is ROWS rows of FRAGMENT_M pixels. Each step stages
// TILE_K channels of those pixels and of the halo around them once, and all taps read them there. A subgroup holds
// FRAGMENTS_M neighbouring rows, so a fragment that it loads serves one for each of the TAPS_DOWN.
//
// A signal of one row is FOLDED: it runs down each column of the tile in turn, and its taps then lie below each other.
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#include "matrix_units.glsl"
#include "product/head.glsl"
#include "product/cells.glsl"

#define TAPS (TAPS_DOWN * TAPS_ACROSS)
#define ROWS (TILE_M / FRAGMENT_M)
#define FRAGMENTS_M (PART_M / FRAGMENT_M)
#define SUBGROUPS_M (TILE_M / PART_M)
#define FRAGMENTS_N (PART_N / FRAGMENT_N)
#define LANES (THREADS / SUBGROUPS_M / (TILE_N / PART_N))

// Shared memory holds the pixels and then the filters, each with an odd pitch in chunks.
#define DEPTH (TILE_K / CHUNK)
#if FOLDED
#define PIXELS (TILE_M + TAPS - 1)
#define BLOCK uvec2(1, TILE_M)
#define pixel_place(pixel) uvec2(0, pixel)
#define pixel_slot(pixel) ((pixel) + (pixel) / ROWS)
#define fragment_slot(row, x) pixel_slot(row)
#define SLOTS_APART (ROWS + 1)
#else
#define HALO_WIDTH (FRAGMENT_M + TAPS_ACROSS - 1)
#define PIXELS ((ROWS + TAPS_DOWN - 1) * HALO_WIDTH)
#define BLOCK uvec2(ROWS, FRAGMENT_M)
#define pixel_place(pixel) uvec2((pixel) / HALO_WIDTH, (pixel) % HALO_WIDTH)
#define pixel_slot(pixel) (pixel)
#define fragment_slot(row, x) ((row) * HALO_WIDTH + (x))
#define SLOTS_APART 1
#endif
#define PIXEL_PITCH ((DEPTH | 1) * CELLS)
#define FILTER_PITCH ((TAPS * DEPTH | 1) * CELLS)
#define FILTERS_START (pixel_slot(PIXELS) * PIXEL_PITCH)
#define OWN_PIXELS ((PIXELS * DEPTH + THREADS - 1) / THREADS)
#define TAPS_AT_ONCE (THREADS / (TILE_N * DEPTH))
#define OWN_TAPS ((TAPS + TAPS_AT_ONCE - 1) / TAPS_AT_ONCE)

#define Sum coopmat<SumScalar, gl_ScopeSubgroup, FRAGMENT_M, FRAGMENT_N, gl_MatrixUseAccumulator>
#define PADDING 0xffffffffu
// As in staging.glsl, NVIDIA's compiler orders the loop better by one way or the other.
#define FETCHES_EARLY (FROM_PLACES == 1 && TILE_N == 32)

Sum sums[FRAGMENTS_M][FRAGMENTS_N];
// The tile's image, and its top left pixel.
uint image, top, left;
// This subgroup's, within the tile.
uint first_row, first_col;
// Where this thread's pixels are in their plane, and its filter's first chunk.
uint pixel_offsets[OWN_PIXELS], filter_offset;

#if DIAGONAL
#include "product/diagonal.glsl"
#endif

struct Fetched {
    uvec4 pixels[OWN_PIXELS];
    uvec4 filters[OWN_TAPS];
};

uint own_chunk() { return gl_LocalInvocationIndex % DEPTH; }
uint own_line() { return spread_line(gl_LocalInvocationIndex / DEPTH, DEPTH); }
uint own_pixel(uint i) { return own_line() + i * (THREADS / DEPTH); }
uint own_filter() { return own_line() % TILE_N; }
uint own_tap(uint i) { return own_line() / TILE_N + i * TAPS_AT_ONCE; }

// Here K counts channels.
void select_pixels() {
    uvec3 corner = block_corner(tile.row / TILE_M, BLOCK);
    image = corner.x, top = corner.y, left = corner.z;
    tile.k_end = min(tile.k_end, args.channels);
    [[unroll]] for (uint i = 0; i < OWN_PIXELS; i++) {
        uvec2 place = pixel_place(own_pixel(i)) * SPACING;
        uint y = top + place.x - PAD_Y, x = left + place.y - PAD_X;
        bool exists = all(bvec2(own_pixel(i) < PIXELS, in_plane(y, x)));
        pixel_offsets[i] = exists ? patch_offset(moved(NOWHERE, y, x), NOWHERE) : PADDING;
#if FROM_PLACES
        pixel_offsets[i] = pinned(pixel_offsets[i]);
#endif
    }
    filter_offset = min(tile.col + staged_column(own_filter()), args.n - 1) * args.b_col_stride + own_chunk() * CHUNK;
}

// Past the last channel it loads nothing.
Fetched fetch(uint channel) {
    Fetched fetched;
    int count = channel + own_chunk() * CHUNK < tile.k_end ? CHUNK : 0;
    Spot start = image_start(image), own = channel_start(channel + own_chunk() * CHUNK);
    [[unroll]] for (uint i = 0; i < OWN_PIXELS; i++) {
        int exists = all(bvec2(pixel_offsets[i] != PADDING, in_depth(start, own))) ? count : 0;
        fetched.pixels[i] = load_chunk(WHOLE, tile.a, start.offset + own.offset + pixel_offsets[i], 1, exists, absent_pixel(count > 0));
    }
    [[unroll]] for (uint i = 0; i < OWN_TAPS; i++) {
#if DIAGONAL
        fetched.filters[i] = load_diagonal(staged_column(own_filter()), own_tap(i), own_chunk());
#else
        uint first = filter_offset + own_tap(i) * args.channels + channel;
        fetched.filters[i] = load_chunk(WHOLE, tile.b, first, 1, own_tap(i) < TAPS ? count : 0);
#endif
    }
    return fetched;
}

void stash(Fetched fetched) {
    int unused = 0;
    [[unroll]] for (uint i = 0; i < OWN_PIXELS; i++) {
        uint at = pixel_slot(own_pixel(i)) * PIXEL_PITCH + own_chunk() * CELLS;
        if (own_pixel(i) < PIXELS) write_chunk(at, signed_a(rectified(fetched.pixels[i]), unused));
    }
    [[unroll]] for (uint i = 0; i < OWN_TAPS; i++) {
        uint at = FILTERS_START + own_filter() * FILTER_PITCH + (own_tap(i) * DEPTH + own_chunk()) * CELLS;
        if (own_tap(i) < TAPS) write_chunk(at, signed_b(fetched.filters[i]));
    }
}

void multiply() {
    HOT_LOOP for (uint turn = 0; turn < TAPS_ACROSS * TILE_K / FRAGMENT_K; turn++) {
        uint x = turn % TAPS_ACROSS, k_cell = turn / TAPS_ACROSS * (FRAGMENT_K * CELLS / CHUNK);
        coopmat<Half, gl_ScopeSubgroup, FRAGMENT_M, FRAGMENT_K, gl_MatrixUseA> a[FRAGMENTS_M + TAPS_DOWN - 1];
        [[unroll]] for (uint i = 0; i < a.length(); i++) {
            uint at = fragment_slot(first_row + i, x) * PIXEL_PITCH + k_cell;
            coopMatLoad(a[i], cells, at, SLOTS_APART * PIXEL_PITCH, gl_CooperativeMatrixLayoutRowMajor);
        }
        [[unroll]] for (uint y = 0; y < TAPS_DOWN; y++) {
            [[unroll]] for (uint j = 0; j < FRAGMENTS_N; j++) {
                if (DIAGONAL > 0 && j != turn / TAPS_ACROSS) continue;
                coopmat<Half, gl_ScopeSubgroup, FRAGMENT_K, FRAGMENT_N, gl_MatrixUseB> b;
                uint at = FILTERS_START + (first_col + j * FRAGMENT_N) * FILTER_PITCH + (TAPS_ACROSS * y + x) * DEPTH * CELLS;
                coopMatLoad(b, cells, at + k_cell, FILTER_PITCH, gl_CooperativeMatrixLayoutColumnMajor);
                [[unroll]] for (uint i = 0; i < FRAGMENTS_M; i++) sums[i][j] = coopMatMulAdd(a[i + y], b, sums[i][j]);
            }
        }
    }
}

Band band_of(uint index) {
    uvec2 at = uvec2(top, left) + (first_row + index) * SPACING * uvec2(1 - FOLDED, FOLDED);
    uint step = (FOLDED == 1 ? ROWS : 1) * SPACING.y, count = min(FRAGMENT_M, (args.out_width - 1 - at.y) / step + 1);
    bool exists = all(lessThan(at, uvec2(args.out_height, args.out_width)));
    return Band(0, (image * args.out_height + at.x) * args.out_width + at.y, step, exists ? count : 0);
}

#if FROM_PLACES
#include "product/places.glsl"
#else
#define PAD_CELLS (FRAGMENT_M * PAD_PITCH)
#include "product/pads.glsl"
#endif

void main() {
    // With this test apart, NVIDIA's compiler starts a dilated tile's loads earlier.
    if (DILATED == 1 && workgroup_index() >= args.work_items) return;
    if (!select_tile()) return;
    select_pixels();
    load_zero_points();
    first_row = gl_SubgroupID % SUBGROUPS_M * FRAGMENTS_M, first_col = gl_SubgroupID / SUBGROUPS_M * PART_N;
    [[unroll]] for (uint i = 0; i < FRAGMENTS_M; i++) {
        [[unroll]] for (uint j = 0; j < FRAGMENTS_N; j++) sums[i][j] = Sum(0);
    }

#if DIAGONAL
    if (gl_LocalInvocationIndex == 0) is_spoiled = 0;
    stash(fetch(0));
    barrier();
    multiply();
    look_for_nan();
    barrier();
    if (is_spoiled != 0) store_plain_sums();
    else store_sums();
#else
    // As in staging.glsl, what is fetched neither crosses a branch nor goes round the loop.
    uint channel = tile.k_begin;
    stash(fetch(channel));
    [[dont_unroll]] while (true) {
        if (!FETCHES_EARLY) barrier();
        channel += TILE_K;
        Fetched next = fetch(channel);
        if (FETCHES_EARLY) barrier();
        multiply();
        barrier();
        if (channel >= tile.k_end) break;
        stash(next);
    }
    store_sums();
#endif
}
