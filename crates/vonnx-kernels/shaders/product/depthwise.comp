// A convolution whose groups have GROUP channels in and out, so few that they lie within a chunk. It is presented as one
// batch whose columns are all the channels. A thread takes a chunk of channels of PART_M pixels. The filters, of at most
// TILE_K weights, are shared.
#include "common.glsl"
#include "product/args.glsl"
#include "product/operands.glsl"
#include "product/result.glsl"

layout(local_size_x = THREADS) in;

#define THREADS_N (TILE_N / CHUNK)
#define THREADS_M (THREADS / THREADS_N)
#define TAP_QUADS (TILE_N / 4)

shared vec4 filters[SHARED_CHUNKS];

// For each channel of a quad, that member of its group.
vec4 members(uvec4 chunk, uint quad, uint member) {
    uvec4 at = (4 * quad + uvec4(0, 1, 2, 3)) / GROUP * GROUP + member;
    vec4 four = chunk_quad(chunk, at.x / 4);
    return vec4(four[at.x % 4], four[at.y % 4], four[at.z % 4], four[at.w % 4]);
}

void main() {
    if (!select_tile()) return;
    for (uint i = gl_LocalInvocationIndex; i < args.k * THREADS_N; i += THREADS) {
        uvec4 chunk = load_b(tile.col + i % THREADS_N * CHUNK, i / THREADS_N);
        [[unroll]] for (uint q = 0; q < CHUNK_QUADS; q++) filters[i * CHUNK_QUADS + q] = chunk_quad(chunk, q);
    }
    barrier();

    uint part = gl_LocalInvocationIndex % THREADS_N, col = tile.col + part * CHUNK;
    uint first_row = tile.row + gl_LocalInvocationIndex / THREADS_N;
    if (col >= args.n) return;
    Spot corners[PART_M];
    vec4 sums[PART_M][CHUNK_QUADS];
    [[unroll]] for (uint i = 0; i < PART_M; i++) {
        corners[i] = patch_corner(min(first_row + i * THREADS_M, args.m - 1));
        corners[i].offset += col * args.a_k_stride;
        [[unroll]] for (uint q = 0; q < CHUNK_QUADS; q++) sums[i][q] = vec4(0);
    }

    for (uint k = 0; k < args.k; k += GROUP) {
        Spot tap = patch_tap(k);
        uvec4 pixels[PART_M];
        [[unroll]] for (uint i = 0; i < PART_M; i++) {
            int count = in_image(corners[i], tap) ? int(args.n - col) : 0;
            pixels[i] = load_chunk(A_ACCESS, tile.a, patch_offset(corners[i], tap), args.a_k_stride, count);
        }
        [[unroll]] for (uint at = 0; at < GROUP * CHUNK_QUADS; at++) {
            uint member = at / CHUNK_QUADS, q = at % CHUNK_QUADS;
            vec4 weights = filters[(k + member) * TAP_QUADS + part * CHUNK_QUADS + q];
            [[unroll]] for (uint i = 0; i < PART_M; i++) {
                sums[i][q] = fma(members(pixels[i], q, member), weights, sums[i][q]);
            }
        }
    }

    [[unroll]] for (uint i = 0; i < PART_M; i++) {
        [[unroll]] for (uint q = 0; q < CHUNK_QUADS; q++) {
            uint row = first_row + i * THREADS_M;
            if (row < args.m && col + 4 * q < args.n) finish_quad(row, col + 4 * q, sums[i][q]);
        }
    }
}
