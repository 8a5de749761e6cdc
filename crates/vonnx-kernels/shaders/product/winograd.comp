// A 3 x 3 convolution of stride 1 as Winograd's F(2 x 2, 3 x 3): a block of 2 x 2 results takes 16 products for each
// channel, and not 36. Pixels and filters are transformed in f32 on their way into shared memory. A tile is TILE_M blocks,
// and K counts channels. Each of the 16 positions is a product of its own, with PART_M x PART_N sums in a thread.
#include "product/head.glsl"

#define POSITIONS 16
#define THREADS_M (TILE_M / PART_M)
#define THREADS_N (TILE_N / PART_N)
#define OWN_BLOCKS ((TILE_M * TILE_K + THREADS - 1) / THREADS)
#define OWN_FILTERS ((TILE_N * TILE_K + THREADS - 1) / THREADS)
#define B_START (POSITIONS * TILE_K * TILE_M / 4)
// How many of a thread's rows of sums pass through shared memory together.
#define SLAB_PARTS (SLAB_ROWS / THREADS_M)

shared vec4 quads[SHARED_CHUNKS];

vec4 sums[PART_M][PART_N / 4];
uint position, thread_m, thread_n;

// One channel of a block's pixels, or of a filter.
struct Place {
    uint line;
    uint k;
    bool exists;
};

// Where a block's 4 x 4 pixels are. A bit of `inside` stands for each.
struct Window {
    uvec4 rows;
    uvec4 columns;
    uint inside;
    Spot image;
} windows[OWN_BLOCKS];

struct Fetched {
    uint pixels[OWN_BLOCKS][16];
    uint filters[OWN_FILTERS][9];
};

Place place_of(const bool along_k, const uint lines, uint index) {
    bool exists = lines * TILE_K % THREADS == 0 || index < lines * TILE_K;
    return along_k ? Place(index / TILE_K, index % TILE_K, exists) : Place(index % lines, index / lines, exists);
}

Place own_block(uint i) { return place_of(true, TILE_M, gl_LocalInvocationIndex + i * THREADS); }

// If only half of the threads have a block, the other half take the filters.
Place own_filter(uint i) {
    return place_of(B_ALONG_K == 1, TILE_N, (gl_LocalInvocationIndex + THREADS / 2) % THREADS + i * THREADS);
}

uint block_count() { return DIVIDE(DIVIDE(args.m, out_width), out_height) * args.blocks_down * args.blocks_across; }

Window window_of(uint block) {
    uvec3 corner = block_corner(min(block, block_count() - 1), uvec2(2));
    uvec4 y = corner.y - PAD_Y + uvec4(0, 1, 2, 3) * SPACING.x;
    uvec4 x = corner.z - PAD_X + uvec4(0, 1, 2, 3) * SPACING.y;
    Window window = Window(uvec4(0), uvec4(0), 0, image_start(corner.x));
    [[unroll]] for (uint i = 0; i < 4; i++) {
        window.rows[i] = patch_offset(moved(window.image, y[i], 0), NOWHERE);
        window.columns[i] = patch_offset(moved(NOWHERE, 0, x[i]), NOWHERE);
        window.inside |= uint(x[i] < args.in_width) * 0x1111u << i;
    }
    [[unroll]] for (uint i = 0; i < 4; i++) window.inside &= y[i] < args.in_height ? 0xffffu : ~(15u << 4 * i);
    return window;
}

// Past the last channel, pixels are zeros and filters repeat.
Fetched fetch(uint first) {
    Fetched fetched;
    [[unroll]] for (uint i = 0; i < OWN_BLOCKS; i++) {
        Place place = own_block(i);
        Spot channel = channel_start(first + place.k);
        bool exists = all(bvec3(place.exists, first + place.k < tile.k_end, in_depth(windows[i].image, channel)));
        uint inside = exists ? windows[i].inside : 0;
        uvec4 rows = windows[i].rows + channel.offset;
        [[unroll]] for (uint at = 0; at < 16; at++) {
            fetched.pixels[i][at] = 0;
            if ((inside & 1u << at) != 0) fetched.pixels[i][at] = load_bits(tile.a, rows[at / 4] + windows[i].columns[at % 4]);
        }
    }
    [[unroll]] for (uint i = 0; i < OWN_FILTERS; i++) {
        Place place = own_filter(i);
        uint start = min(tile.col + place.line, args.n - 1) * args.b_col_stride;
        start += min(first + place.k, tile.k_end - 1) * args.b_k_stride;
        [[unroll]] for (uint tap = 0; tap < 9; tap++) {
            if (place.exists) fetched.filters[i][tap] = load_bits(tile.b, start + tap * (args.channels * args.b_k_stride));
        }
    }
    return fetched;
}

// A row holds one position and channel of all lines. Threads along K store to different rows at once, so each row has
// its quads in another order.
uint quad_index(const bool along_k, const uint lines, uint position, uint k, uint quad) {
    uint order = along_k ? k * max(8 / TILE_K, 1) % (lines / 4) : 0;
    return (position * TILE_K + k) * (lines / 4) + (quad ^ order);
}

void stash_row(const bool along_k, const uint lines, const uint start, Place place, uint row, vec4 values) {
    uint first = start + quad_index(along_k, lines, 0, place.k, place.line / 4);
    [[unroll]] for (uint i = 0; i < 4; i++) quads[first + (4 * row + i) * TILE_K * (lines / 4)][place.line % 4] = values[i];
}

#define PIXEL_TRANSFORM(d) d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]
// The two in the middle are twice too large, which the last transform makes up for.
#define FILTER_TRANSFORM(g) g[0], g[0] + g[2] + g[1], g[0] + g[2] - g[1], g[2]

void stash(Fetched fetched) {
    [[unroll]] for (uint i = 0; i < OWN_BLOCKS; i++) {
        if (!own_block(i).exists) continue;
        vec4 pixels[4];
        [[unroll]] for (uint at = 0; at < 16; at++) pixels[at / 4][at % 4] = as_element(fetched.pixels[i][at]);
        [[unroll]] for (uint y = 0; y < 4; y++) pixels[y] = rectified(pixels[y]);
        vec4 rows[4] = vec4[](PIXEL_TRANSFORM(pixels));
        [[unroll]] for (uint y = 0; y < 4; y++) stash_row(true, TILE_M, 0, own_block(i), y, vec4(PIXEL_TRANSFORM(rows[y])));
    }
    [[unroll]] for (uint i = 0; i < OWN_FILTERS; i++) {
        if (!own_filter(i).exists) continue;
        vec3 taps[3];
        [[unroll]] for (uint at = 0; at < 9; at++) taps[at / 3][at % 3] = as_element(fetched.filters[i][at]);
        vec3 rows[4] = vec3[](FILTER_TRANSFORM(taps));
        [[unroll]] for (uint y = 0; y < 4; y++) {
            stash_row(B_ALONG_K == 1, TILE_N, B_START, own_filter(i), y, vec4(FILTER_TRANSFORM(rows[y])));
        }
    }
}

void multiply() {
    HOT_LOOP for (uint k = 0; k < TILE_K; k++) {
        vec4 a[PART_M / 4], b[PART_N / 4];
        [[unroll]] for (uint i = 0; i < PART_M / 4; i++) {
            a[i] = quads[quad_index(true, TILE_M, position, k, thread_m + i * THREADS_M)];
        }
        [[unroll]] for (uint j = 0; j < PART_N / 4; j++) {
            b[j] = quads[B_START + quad_index(B_ALONG_K == 1, TILE_N, position, k, thread_n + j * THREADS_N)];
        }
        [[unroll]] for (uint i = 0; i < PART_M; i++) {
            [[unroll]] for (uint j = 0; j < PART_N / 4; j++) sums[i][j] = fma(vec4(a[i / 4][i % 4]), b[j], sums[i][j]);
        }
    }
}

uint slab_index(uint position, uint line, uint quad) { return (position * SLAB_ROWS + line) * (TILE_N / 4) + quad; }

// The first or the second of two results, from the outer position on its side and the two in the middle.
vec4 result_transform(vec4 outer, vec4 one, vec4 two, float sign) { return sign * outer + 0.5 * (one + sign * two); }

// The transforms make NaN of an infinity, and may overflow where the terms themselves do not.
vec4 sums_directly(uint row, uint first_col) {
    vec4 sums = vec4(0);
    [[dont_unroll]] for (uint turn = 0; turn < 4 * 9; turn++) {
        uint col = min(first_col + turn % 4, args.n - 1), start = turn / 4 * args.channels;
        sums = vec4(sums.yzw, sum_directly(row, col, start + tile.k_begin, start + tile.k_end, sums.x, true));
    }
    return sums;
}

// A thread takes four filters of one row of a block. The slab holds each thread's rows of sums from `first` on.
void store_slab(uint first) {
    [[dont_unroll]] for (uint item = gl_LocalInvocationIndex; item < SLAB_ROWS * TILE_N / 2; item += THREADS) {
        uint quad = item % (TILE_N / 4), line = item / (TILE_N / 4) % SLAB_ROWS, lower = item / (SLAB_ROWS * TILE_N / 4);
        uint part = first + line % SLAB_PARTS, block = tile.row + 4 * (line / SLAB_PARTS + part / 4 * THREADS_M) + part % 4;
        uvec3 corner = block_corner(block, uvec2(2));
        uint y = corner.y + lower * SPACING.x, col = tile.col + 4 * quad;
        if (block >= block_count() || y >= args.out_height || col >= args.n) continue;
        vec4 row[4];
        [[unroll]] for (uint x = 0; x < 4; x++) {
            vec4 outer = quads[slab_index(12 * lower + x, line, quad)];
            vec4 one = quads[slab_index(4 + x, line, quad)], two = quads[slab_index(8 + x, line, quad)];
            row[x] = result_transform(outer, one, two, lower == 0 ? 1.0 : -1.0);
        }
        uint pixel = (corner.x * args.out_height + y) * args.out_width + corner.z;
        [[dont_unroll]] for (uint x = 0; x < 2 && corner.z + x * SPACING.y < args.out_width; x++) {
            vec4 sum = result_transform(x == 0 ? row[0] : row[3], row[1], row[2], x == 0 ? 1.0 : -1.0);
            bool is_finite = all(lessThan(floatBitsToUint(sum) << 1, uvec4(0xff000000u)));
            if (!is_finite) sum = sums_directly(pixel + x * SPACING.y, col);
            store_quad(pixel + x * SPACING.y, col, sum);
        }
    }
}

void main() {
    if (!select_tile()) return;
    tile.k_end = min(tile.k_end, args.channels);
    // As in portable.comp, neighbours read the same address and get a broadcast.
    uint thread = gl_LocalInvocationIndex % (THREADS_M * THREADS_N);
    position = gl_LocalInvocationIndex / (THREADS_M * THREADS_N);
    thread_m = thread % 2 + thread / (2 * THREADS_N) * 2;
    thread_n = thread / 2 % THREADS_N;
    [[unroll]] for (uint i = 0; i < OWN_BLOCKS; i++) windows[i] = window_of(tile.row + own_block(i).line);
    [[unroll]] for (uint i = 0; i < PART_M; i++) {
        [[unroll]] for (uint j = 0; j < PART_N / 4; j++) sums[i][j] = vec4(0);
    }

    // As in staging.glsl, what is fetched neither crosses a branch nor goes round the loop.
    uint channel = tile.k_begin;
    stash(fetch(channel));
    [[dont_unroll]] while (true) {
        barrier();
        channel += TILE_K;
        Fetched next = fetch(channel);
        multiply();
        if (channel >= tile.k_end) break;
        barrier();
        stash(next);
    }

    [[dont_unroll]] for (uint first = 0; first < PART_M; first += SLAB_PARTS) {
        barrier();
        // Constant indices keep the sums in registers.
        [[unroll]] for (uint i = 0; i < PART_M; i++) {
            if (i - i % SLAB_PARTS != first) continue;
            [[unroll]] for (uint j = 0; j < PART_N / 4; j++) {
                quads[slab_index(position, thread_m * SLAB_PARTS + i % SLAB_PARTS, thread_n + j * THREADS_N)] = sums[i][j];
            }
        }
        barrier();
        store_slab(first);
    }
}
