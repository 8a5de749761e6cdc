// A depthwise convolution of stride 1 on the matrix units, where the places of a fragment's elements are known. As in
// depthwise.comp, it is one batch whose columns are the channels.
//
// A product takes two channels. A row of its left fragment is eight neighbouring pixels, and one of its sums is a *run*
// of four results. The right fragment is a row of the two filters as a Toeplitz matrix, which is zero off its band.
// A subgroup takes four channels of 16 runs, which go on from one image into the next. The workgroup rolls down some
// rows of those, ROWS in each turn.
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#define ORDERS_LOADS
#include "matrix_units.glsl"
#include "product/head.glsl"
#include "lanes.glsl"

#define Left coopmat<float16_t, gl_ScopeSubgroup, 16, 16, gl_MatrixUseA>
#define Right coopmat<float16_t, gl_ScopeSubgroup, 16, 8, gl_MatrixUseB>
#define Sum coopmat<float, gl_ScopeSubgroup, 16, 8, gl_MatrixUseAccumulator>

#define WIDTH 64
#define ROWS (TILE_M / WIDTH)
#define DEPTH (TILE_N / CHUNK)
#define QUADS (TILE_N / 4)
// A run reaches this many runs of pixels. A third one goes into a fragment with that of the row before.
#define REACH (TAPS_ACROSS > 5 ? 3 : 2)
#define FAR_FRAGMENTS ((TAPS_DOWN + 1) / 2)
#define BORDER (4 * (REACH - 1))

// Each row and pair of channels has a plane of pixels, whose last ones are the padding. No two lanes share a bank.
#define PLANE (72 + 8 / DEPTH)
#define ROW_WORDS (TILE_N / 2 * PLANE)
#define PADDING_SLOT 72
shared uint pixels[ROWS * ROW_WORDS];
shared vec4 finished[ROWS][WIDTH][QUADS + 1];

#define thread gl_LocalInvocationIndex
#define member (gl_SubgroupInvocationID % 4)

uint first_run, top, bottom;

// The image of a run, and the place across it of its first pixel.
uvec2 run_corner(uint run) {
    uint image = DIVIDE(run, blocks_across);
    return uvec2(image, 4 * (run - image * args.blocks_across));
}

bool run_exists(uint run) { return run < DIVIDE(DIVIDE(args.m, out_width), out_height) * args.blocks_across; }

// Where this thread's chunk of the pixel in a slot lies in the first row. The slots start `pad_x` before the first run.
#define ABSENT 0xffffffffu
uint chunk_offset(uint slot) {
    uint place = slot + 8 - args.pad_x, run = first_run + place / 4 - 2, channel = tile.col + thread % DEPTH * CHUNK;
    uvec2 corner = run_corner(run);
    uint x = corner.y + place % 4;
    bool exists = all(bvec3(run_exists(run), x < args.in_width, channel < args.n));
    return exists ? corner.x * args.image_stride + x * args.x_stride + channel : ABSENT;
}

// A thread stages a chunk of each row, and perhaps one of the border of a row.
#define border_row (thread / DEPTH / BORDER)
#define border_slot (WIDTH + thread / DEPTH % BORDER)
uint own_offset, border_offset;

struct Fetched {
    uvec4 chunks[ROWS + 1];
};

Fetched fetch(uint first_y) {
    Fetched fetched;
    uint height = min(args.in_height, bottom + TAPS_DOWN - 1 - args.pad_y);
    EACH(i, ROWS + 1) {
        uint y = first_y + (i < ROWS ? i : border_row), offset = i < ROWS ? own_offset : border_offset;
        fetched.chunks[i] = load_chunk(WHOLE, tile.a, offset + y * args.y_stride, 1, all(bvec2(y < height, offset != ABSENT)) ? CHUNK : 0);
    }
    return fetched;
}

void stash(Fetched fetched) {
    EACH(i, ROWS + 1) {
        uint first = thread % DEPTH * 4 * PLANE + (i < ROWS ? i * ROW_WORDS + thread / DEPTH : border_row * ROW_WORDS + border_slot);
        if (i < ROWS || border_row < ROWS) EACH(pair, 4) pixels[first + pair * PLANE] = fetched.chunks[i][pair];
    }
}

Right near[2][TAPS_DOWN], far[2][FAR_FRAGMENTS];

// The weight with which this lane's pixel of a run meets its result, in its channel's half of a word.
uint weight_word(uint pair, uint y, uint run) {
    uint own = gl_SubgroupInvocationID / 4, x = 4 * run + member - own / 2;
    uint col = min(tile.col + 4 * gl_SubgroupID + 2 * pair + own % 2, args.n - 1);
    uint64_t first = input_address(tile.b, col * args.b_col_stride + min(x, TAPS_ACROSS - 1) * args.b_k_stride);
    return load_bits(first, y * TAPS_ACROSS * args.b_k_stride) * (x < TAPS_ACROSS ? 1 << own % 2 * 16 : 0);
}

// The row of the filter at which a far fragment is multiplied.
uint far_row(uint fragment) { return min(2 * fragment + 1, TAPS_DOWN - 1); }

void hold_filters() {
    EACH(pair, 2) EACH(run, 2) {
        EACH(y, TAPS_DOWN) SET_PAIR(near[pair][y], 2 * run, weight_word(pair, y, run))
        if (REACH == 3) EACH(i, FAR_FRAGMENTS) {
            uint y = far_row(i) + run - 1;
            SET_PAIR(far[pair][i], 2 * run, y >= 2 * i ? weight_word(pair, y, 2) : 0)
        }
    }
}

// For the lane's two rows of a fragment: where its pixels are in a row's first plane, and the last row's far ones.
uint places[2][REACH];
uvec2 earlier[2];
// Each is a row of results, from the one that the next row of pixels finishes on.
Sum pending[2][TAPS_DOWN];

void find_places() {
    EACH(lower, 2) EACH(run, REACH) {
        uint x = run_corner(first_run + lane_row(lower)).y + 4 * run + member - args.pad_x;
        places[lower][run] = 2 * gl_SubgroupID * PLANE + (x < args.in_width ? 4 * (lane_row(lower) + run) + member : PADDING_SLOT);
    }
}

Left fragment_of(uvec2 runs[2]) {
    Left fragment = Left(float16_t(0));
    [[unroll]] for (uint at = 0; at < 8; at += 2) SET_PAIR(fragment, at, runs[IS_SECOND(at)][IS_LOWER(at)])
    return fragment;
}

void multiply_row(uint row) {
    vec4 sums[2];
    EACH(pair, 2) {
        uvec2 runs[REACH];
        EACH(run, REACH) EACH(lower, 2) runs[run][lower] = pixels[row * ROW_WORDS + pair * PLANE + places[lower][run]];
        Left left = fragment_of(uvec2[](runs[0], runs[1]));
        Sum later[TAPS_DOWN];
        pending[pair][TAPS_DOWN - 1] = Sum(0);
        EACH(i, TAPS_DOWN) later[i] = coopMatMulAdd(left, near[pair][TAPS_DOWN - 1 - i], pending[pair][i]);
#if TAPS_ACROSS > 5
        left = fragment_of(uvec2[](earlier[pair], runs[2]));
        earlier[pair] = runs[2];
        EACH(i, FAR_FRAGMENTS) later[TAPS_DOWN - 1 - far_row(i)] = coopMatMulAdd(left, far[pair][i], later[TAPS_DOWN - 1 - far_row(i)]);
#endif
        EACH(i, TAPS_DOWN - 1) pending[pair][i] = later[i + 1];
        EACH(i, 4) sums[i / 2][2 * pair + i % 2] = later[0][i];
    }
    EACH(lower, 2) finished[row][gl_SubgroupInvocationID + 32 * lower][gl_SubgroupID] = sums[lower];
}

// A thread finishes a quad of two pixels in each row. These are their rows of the result at the top of the image.
uint result_rows[2];
#define own_col (tile.col + thread % QUADS * 4)
#define own_pixel(i) (thread / QUADS + 32 * (i))

void find_results() {
    EACH(i, 2) {
        uint run = first_run + own_pixel(i) / 4;
        uvec2 corner = run_corner(run) + uvec2(0, own_pixel(i) % 4);
        bool exists = all(bvec3(run_exists(run), corner.y < args.out_width, own_col < args.n));
        result_rows[i] = exists ? corner.x * args.out_height * args.out_width + corner.y : ABSENT;
    }
}

bool result_exists(uint y, uint top_row) { return all(bvec2(y - top < bottom - top, top_row != ABSENT)); }

// The zeros off the band make NaN of an infinity, and spread a NaN.
void finish_plainly(uint row) {
    Spot corner = patch_corner(row);
    vec4 sums = vec4(0);
    [[dont_unroll]] for (uint k = 0; k < args.k && !all(isnan(sums)); k++) {
        Spot tap = patch_tap(k);
        vec4 weights, inputs = chunk_quad(load_chunk(HALVES, tile.a, patch_offset(corner, tap) + own_col, 1, in_image(corner, tap) ? 4 : 0), 0);
        EACH(j, 4) weights[j] = load_element(tile.b, (own_col + j) * args.b_col_stride + k * args.b_k_stride);
        sums = fma(inputs, weights, sums);
    }
    finish_quad(row, own_col, sums);
}

void finish_rows(uint first_y) {
    FinishedQuad results[ROWS][2];
    // An infinity or a NaN among the pixels of a pair of channels shows in both.
    float total = 0;
    EACH(row, ROWS) EACH(i, 2) {
        vec4 sums = finished[row][own_pixel(i)][thread % QUADS];
        total += sums.x + sums.z;
        // What does not exist is computed at the edge, so that no branch keeps the epilogue's loads apart.
        results[row][i] = epilogue4(min(result_rows[i] + (first_y + row) * args.out_width, args.m - 1), min(own_col, args.n - 4), sums);
    }
    EACH(row, ROWS) EACH(i, 2) {
#ifdef SCATTERED
        uint64_t address = result_address(result_rows[i] + (first_y + row) * args.out_width, own_col);
#else
        uint64_t address = result_address(result_rows[i], own_col) + result_address((first_y + row) * args.out_width, 0) - args.result;
#endif
        if (result_exists(first_y + row, result_rows[i])) OutputQuad(address).value = OutputVector(results[row][i]);
    }
    if (!(abs(total) < uintBitsToFloat(0x7f800000u))) [[dont_unroll]] for (uint i = 0; i < 2 * ROWS; i++) {
        uint y = first_y + i / 2, top_row = i % 2 == 0 ? result_rows[0] : result_rows[1];
        if (result_exists(y, top_row)) finish_plainly(top_row + y * args.out_width);
    }
}

void main() {
    if (!select_tile()) return;
    uint strip = DIVIDE(tile.row / TILE_M, blocks_down), height = DIVIDE(args.out_height + args.blocks_down - 1, blocks_down);
    first_run = 16 * strip;
    top = (tile.row / TILE_M - strip * args.blocks_down) * height, bottom = min(top + height, args.out_height);
    own_offset = chunk_offset(thread / DEPTH), border_offset = border_row < ROWS ? chunk_offset(border_slot) : ABSENT;
    // Rows of padding above the image would add nothing.
    uint y = max(top, args.pad_y) - args.pad_y;
    Fetched first = fetch(y);
    hold_filters();
    find_places();
    find_results();
    EACH(pair, 2) EACH(i, TAPS_DOWN) pending[pair][i] = Sum(0), earlier[pair] = uvec2(0);
    if (thread < ROWS * TILE_N / 2) pixels[thread * PLANE + PADDING_SLOT] = 0;
    stash(first);
    // As in staging.glsl, what is fetched neither crosses a branch nor goes round the loop.
    [[dont_unroll]] do {
        Fetched next = fetch(y + ROWS);
        barrier();
        EACH(row, ROWS) multiply_row(row);
        barrier();
        stash(next);
        finish_rows(y + args.pad_y - (TAPS_DOWN - 1));
    } while ((y += ROWS) + args.pad_y < bottom + TAPS_DOWN - 1);
}
