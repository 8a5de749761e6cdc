// A convolution whose groups have GROUP channels in and out: 1, 2, 4 or 8. A group of one may also have a MULTIPLIER of
// 2, 4 or 8 outputs. It is presented as one batch whose columns are all the outputs. A thread takes four of those in a
// strip of PART_M pixels in DOWN rows. The filters are shared.
//
// A thread loads the pixels under ACROSS neighbouring taps once. Those under the next pixel of its strip start STEP
// later. Where taps and pixels are not spaced so evenly, both are 1. The rows of a strip lie as far apart as the taps do,
// so each row of pixels serves all of them.
#include "product/head.glsl"

#define THREADS_N (TILE_N / 4)
#define WIDTH (PART_M / DOWN)
#define SPAN ((WIDTH - 1) * STEP + ACROSS)
#define MEMBERS (GROUP < 4 ? GROUP : 4)

#if INPUT_BYTES == 2
#define QuadBits uvec2
#else
#define QuadBits uvec4
#endif
layout(buffer_reference, buffer_reference_align = 4 * INPUT_BYTES) readonly buffer InputQuad { QuadBits bits; };

shared vec4 filters[SHARED_CHUNKS];

// Like `load_chunk`, for four elements. These are the first of the chunk that it returns.
uvec4 load_quad(const uint access, uint64_t base, uint first, uint stride, bool exists, int count) {
    if (access != WHOLE) return load_chunk(GATHER, base, first, stride, exists ? min(count, 4) : 0);
    QuadBits bits = QuadBits(0);
    if (exists) bits = InputQuad(input_address(base, first)).bits;
#if INPUT_BYTES == 2
    return uvec4(bits, 0, 0);
#else
    return bits;
#endif
}

// For each channel of a quad, that member of its group.
vec4 members(vec4 quad, uint member) {
    uvec4 at = uvec4(0, 1, 2, 3) / MULTIPLIER / MEMBERS * MEMBERS + member;
    return vec4(quad[at.x], quad[at.y], quad[at.z], quad[at.w]);
}

void main() {
    if (!select_tile()) return;
    uint part = gl_LocalInvocationIndex % THREADS_N, col = tile.col + 4 * part;
    for (uint k = gl_LocalInvocationIndex / THREADS_N; k < args.k; k += THREADS / THREADS_N) {
        uint first = col * args.b_col_stride + k * args.b_k_stride;
        filters[k * THREADS_N + part] = chunk_quad(load_quad(B_ACCESS, tile.b, first, args.b_col_stride, col < args.n, int(args.n - col)), 0);
    }
    barrier();

    // A workgroup's strips lie below each other, so that they share their rows in the cache.
    uint strip = tile.row / PART_M + gl_LocalInvocationIndex / THREADS_N;
    uint column = DIVIDE(strip, blocks_down), image = DIVIDE(column, blocks_across);
    uint left = (column - image * args.blocks_across) * WIDTH, top = (strip - column * args.blocks_down) * DOWN;
    uint first_row = (image * args.out_height + top) * args.out_width + left;
    if (col >= args.n || first_row >= args.m) return;
    Spot corner = patch_corner(first_row);
    corner.offset += col / max(GROUP, 4) * max(GROUP, 4) / MULTIPLIER * args.a_k_stride;
    uint spacing = ACROSS == 1 ? args.step_x : args.dilation_x;
    vec4 sums[PART_M];
    [[unroll]] for (uint i = 0; i < PART_M; i++) sums[i] = vec4(0);

    // A bit for each pixel of a row that lies within the image.
    uint inside = 0;
    EACH(i, SPAN) inside |= uint(corner.x + i * spacing < args.in_width) << i;

    [[dont_unroll]] for (uint turn = 0; turn < (args.k + (DOWN - 1) * ACROSS * GROUP) / (ACROSS * MEMBERS); turn++) {
        uint k = turn / (GROUP / MEMBERS) * ACROSS * GROUP + turn % (GROUP / MEMBERS) * MEMBERS;
        // Shared taps are a whole row of them. Once the compiler knows, it works out their columns before the loop.
        Spot tap = ACROSS == 1 ? patch_tap(k) : moved(channel_start(k % GROUP), k / (ACROSS * GROUP) * args.dilation_y, 0);
        if (ACROSS > 1 && corner.y + tap.y >= args.in_height) continue;
        uvec4 loaded[SPAN];
        [[unroll]] for (uint i = 0; i < SPAN; i++) {
            Spot pixel = moved(tap, 0, i * spacing);
            bool exists = ACROSS == 1 ? in_image(corner, pixel) : (inside >> i & 1) != 0;
#if UPSAMPLES
            uint offset = patch_offset(corner, pixel);
#else
            uint offset = patch_offset(corner, tap) + i * (spacing * args.x_stride);
#endif
            int count = min((int(min(args.n - col, 4)) + MULTIPLIER - 1) / MULTIPLIER, max(4 / MULTIPLIER, 1));
            loaded[i] = load_quad(A_ACCESS, tile.a, offset, args.a_k_stride, exists, count);
        }
        vec4 pixels[SPAN];
        [[unroll]] for (uint i = 0; i < SPAN; i++) pixels[i] = chunk_quad(loaded[i], 0);
        [[unroll]] for (uint y = 0; y < DOWN; y++) {
            uint own_k = k - y * ACROSS * GROUP;
            if (DOWN > 1 && own_k >= args.k) continue;
            [[unroll]] for (uint at = 0; at < ACROSS * MEMBERS; at++) {
                const uint x = at / MEMBERS, member = at % MEMBERS;
                vec4 weights = filters[(own_k + x * GROUP + member) * THREADS_N + part];
                [[unroll]] for (uint i = 0; i < WIDTH; i++) {
                    sums[y * WIDTH + i] = fma(members(pixels[i * STEP + x], member), weights, sums[y * WIDTH + i]);
                }
            }
        }
    }

    // Without a test of each pixel, the epilogue's loads are shared or overlap.
    uvec2 last = min(uvec2(DOWN, WIDTH), uvec2(args.out_height - top, args.out_width - left)) - 1;
    [[unroll]] for (uint i = 0; i < PART_M; i++) {
        const uvec2 place = uvec2(i / WIDTH, i % WIDTH);
        bool exists = all(lessThanEqual(place, last));
        uint row = first_row + place.x * args.out_width + place.y;
#if RESULT_ALIGNMENT >= 4
        FinishedQuad results = epilogue4(first_row + min(place.x, last.x) * args.out_width + min(place.y, last.y), col, sums[i]);
#ifdef SCATTERED
        uint64_t address = result_address(row, col);
#else
        uint64_t address = result_address(first_row + place.x * args.out_width, col) + uint64_t(args.result_pitch) * (place.y * OUTPUT_BYTES);
#endif
        if (exists) OutputQuad(address).value = OutputVector(results);
#else
        if (exists) finish_quad(row, col, sums[i]);
#endif
    }
}
