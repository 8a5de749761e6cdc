// A 3 x 3 convolution of stride 1 on KHR cooperative matrices. A tile is ROWS rows of FRAGMENT_M pixels. Each step
// stages TILE_K channels of those pixels and of the halo around them once, and all nine taps read them there.
// A subgroup holds PART_ROWS neighbouring rows, so a fragment that it loads serves up to three of them.
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#include "matrix_units.glsl"
#include "common.glsl"
#include "product/args.glsl"
#include "product/operands.glsl"
#include "product/result.glsl"

layout(local_size_x = THREADS) in;

#define TAPS 9
#define ROWS (TILE_M / FRAGMENT_M)
#define PART_ROWS (PART_M / FRAGMENT_M)
#define SUBGROUPS_M (TILE_M / PART_M)
#define FRAGMENTS_N (PART_N / FRAGMENT_N)
#define LANES (THREADS / SUBGROUPS_M / (TILE_N / PART_N))

// Shared memory holds the pixels and then the filters, each with an odd pitch in chunks.
#define DEPTH (TILE_K / CHUNK)
#define HALO_WIDTH (FRAGMENT_M + 2)
#define PIXELS ((ROWS + 2) * HALO_WIDTH)
#define PIXEL_PITCH (DEPTH | 1)
#define FILTER_PITCH (TAPS * DEPTH | 1)
#define FILTERS_START (PIXELS * PIXEL_PITCH)
#define OWN_PIXELS ((PIXELS * DEPTH + THREADS - 1) / THREADS)
#define TAPS_AT_ONCE (THREADS / (TILE_N * DEPTH))
#define OWN_TAPS ((TAPS + TAPS_AT_ONCE - 1) / TAPS_AT_ONCE)
// Afterwards it holds a row of sums for each subgroup.
#define PAD_PITCH (PART_N / 4 + 2)

#define Sum coopmat<float, gl_ScopeSubgroup, FRAGMENT_M, FRAGMENT_N, gl_MatrixUseAccumulator>
#define PADDING 0xffffffffu

shared uvec4 chunks[SHARED_CHUNKS];

Sum sums[PART_ROWS][FRAGMENTS_N];
// The tile's image, and its top left pixel.
uint image, top, left;
// Where this thread's chunks of the first step are.
uint pixel_offsets[OWN_PIXELS], filter_offset;

struct Fetched {
    uvec4 pixels[OWN_PIXELS];
    uvec4 filters[OWN_TAPS];
};

uint own_chunk() { return gl_LocalInvocationIndex % DEPTH; }
uint own_pixel(uint i) { return (gl_LocalInvocationIndex + i * THREADS) / DEPTH; }
uint own_filter() { return gl_LocalInvocationIndex / DEPTH % TILE_N; }
uint own_tap(uint i) { return gl_LocalInvocationIndex / (DEPTH * TILE_N) + i * TAPS_AT_ONCE; }

// False for the workgroups that only fill up a folded grid.
bool select_pixels() {
    uint index = workgroup_index();
    if (index >= args.work_items) return false;
    uint spot = DIVIDE(index, fast_tiles), band = DIVIDE(spot, slow_tiles), bands = (args.out_height + ROWS - 1) / ROWS;
    select_batch(0);
    tile.col = (index - spot * args.fast_tiles) * TILE_N;
    image = band / bands;
    top = (band - image * bands) * ROWS;
    left = (spot - band * args.slow_tiles) * FRAGMENT_M;
    [[unroll]] for (uint i = 0; i < OWN_PIXELS; i++) {
        uint y = top + own_pixel(i) / HALO_WIDTH - args.pad_y, x = left + own_pixel(i) % HALO_WIDTH - args.pad_x;
        Spot pixel = Spot(y, x, image * args.image_stride + pixel_offset(y, x)), own = Spot(0, 0, own_chunk() * CHUNK);
        pixel_offsets[i] = all(bvec2(own_pixel(i) < PIXELS, in_image(pixel, own))) ? patch_offset(pixel, own) : PADDING;
    }
    filter_offset = min(tile.col + own_filter(), args.n - 1) * args.b_col_stride + own_chunk() * CHUNK;
    return true;
}

// Past the last channel it loads nothing.
Fetched fetch(uint channel) {
    Fetched fetched;
    int count = channel < args.channels ? CHUNK : 0;
    [[unroll]] for (uint i = 0; i < OWN_PIXELS; i++) {
        int exists = pixel_offsets[i] != PADDING ? count : 0;
        fetched.pixels[i] = load_chunk(WHOLE, tile.a, pixel_offsets[i] + channel, 1, exists);
    }
    [[unroll]] for (uint i = 0; i < OWN_TAPS; i++) {
        uint first = filter_offset + own_tap(i) * args.channels + channel;
        fetched.filters[i] = load_chunk(WHOLE, tile.b, first, 1, own_tap(i) < TAPS ? count : 0);
    }
    return fetched;
}

void stash(Fetched fetched) {
    [[unroll]] for (uint i = 0; i < OWN_PIXELS; i++) {
        if (own_pixel(i) < PIXELS) chunks[own_pixel(i) * PIXEL_PITCH + own_chunk()] = fetched.pixels[i];
    }
    [[unroll]] for (uint i = 0; i < OWN_TAPS; i++) {
        uint at = FILTERS_START + own_filter() * FILTER_PITCH + own_tap(i) * DEPTH + own_chunk();
        if (own_tap(i) < TAPS) chunks[at] = fetched.filters[i];
    }
}

void multiply(uint first_row, uint first_col) {
    HOT_LOOP for (uint x = 0; x < 3; x++) {
        coopmat<Half, gl_ScopeSubgroup, FRAGMENT_M, FRAGMENT_K, gl_MatrixUseA> a[PART_ROWS + 2];
        [[unroll]] for (uint i = 0; i < PART_ROWS + 2; i++) {
            uint at = ((first_row + i) * HALO_WIDTH + x) * PIXEL_PITCH;
            coopMatLoad(a[i], chunks, at, PIXEL_PITCH, gl_CooperativeMatrixLayoutRowMajor);
        }
        [[unroll]] for (uint y = 0; y < 3; y++) {
            [[unroll]] for (uint j = 0; j < FRAGMENTS_N; j++) {
                coopmat<Half, gl_ScopeSubgroup, FRAGMENT_K, FRAGMENT_N, gl_MatrixUseB> b;
                uint at = FILTERS_START + (first_col + j * FRAGMENT_N) * FILTER_PITCH + (3 * y + x) * DEPTH;
                coopMatLoad(b, chunks, at, FILTER_PITCH, gl_CooperativeMatrixLayoutColumnMajor);
                [[unroll]] for (uint i = 0; i < PART_ROWS; i++) sums[i][j] = coopMatMulAdd(a[i + y], b, sums[i][j]);
            }
        }
    }
}

#define ROW_QUADS (PART_N / 4)
#define SWEEP_PIXELS (LANES / ROW_QUADS)
#define SWEEPS (FRAGMENT_M / SWEEP_PIXELS)
// Sweeps whose epilogue loads are in flight together.
#define TOGETHER (UNROLLS == 1 && SWEEPS % 4 == 0 ? 4 : UNROLLS == 1 && SWEEPS % 2 == 0 ? 2 : 1)

// Stores the row of pixels in a subgroup's pad, with neighbouring lanes on neighbouring channels.
void store_row(uint pad, uint y, uint first_col) {
    uint quad = gl_SubgroupInvocationID % ROW_QUADS, col = first_col + 4 * quad;
    uint first = (image * args.out_height + y) * args.out_width + left, last = min(FRAGMENT_M, args.out_width - left) - 1;
    if (col >= args.n || y >= args.out_height) return;
    [[dont_unroll]] for (uint x = gl_SubgroupInvocationID / ROW_QUADS; x <= last; x += TOGETHER * SWEEP_PIXELS) {
        vec4 results[TOGETHER];
        [[unroll]] for (uint i = 0; i < TOGETHER; i++) {
            uint pixel = min(x + i * SWEEP_PIXELS, last);
            results[i] = uintBitsToFloat(chunks[pad + pixel * PAD_PITCH + quad]);
            if (RESULT_ALIGNMENT >= 4) results[i] = epilogue4(first + pixel, col, results[i]);
        }
        [[unroll]] for (uint i = 0; i < TOGETHER; i++) {
            uint pixel = x + i * SWEEP_PIXELS;
            if (pixel > last) continue;
            if (RESULT_ALIGNMENT >= 4) OutputQuad(result_address(first + pixel, col)).value = OutputVector(results[i]);
            else finish_quad(first + pixel, col, results[i]);
        }
    }
}

void main() {
    if (!select_pixels()) return;
    uint first_row = gl_SubgroupID % SUBGROUPS_M * PART_ROWS, first_col = gl_SubgroupID / SUBGROUPS_M * PART_N;
    [[unroll]] for (uint i = 0; i < PART_ROWS; i++) {
        [[unroll]] for (uint j = 0; j < FRAGMENTS_N; j++) sums[i][j] = Sum(0);
    }

    // As in staging.glsl, what is fetched neither crosses a branch nor goes round the loop.
    uint channel = 0;
    stash(fetch(0));
    [[dont_unroll]] while (true) {
        barrier();
        channel += TILE_K;
        Fetched next = fetch(channel);
        multiply(first_row, first_col);
        barrier();
        if (channel >= args.channels) break;
        stash(next);
    }

    uint pad = gl_SubgroupID * FRAGMENT_M * PAD_PITCH;
    // Every subgroup takes all the turns: on lavapipe their barriers are those of the workgroup.
    [[dont_unroll]] for (uint row = 0; row < PART_ROWS; row++) {
        // Constant indices keep the sums in registers.
        [[unroll]] for (uint i = 0; i < PART_ROWS; i++) {
            if (i != row) continue;
            [[unroll]] for (uint j = 0; j < FRAGMENTS_N; j++) {
                coopMatStore(sums[i][j], chunks, pad + j * FRAGMENT_N / 4, PAD_PITCH, gl_CooperativeMatrixLayoutRowMajor);
            }
        }
        subgroupBarrier();
        store_row(pad, top + first_row + row, tile.col + first_col);
        subgroupBarrier();
    }
}
