// Two products in a row, on KHR cooperative matrices. A subgroup keeps PART_M rows of the first one's left matrix in its
// fragments, and all of their sums in the second. A step makes TILE_K columns of the matrix between them, and uses those
// up at once. Only the weights pass through shared memory.
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#include "matrix_units.glsl"
#include "product/head.glsl"
#include "product/cells.glsl"

#define SUBGROUPS (TILE_M / PART_M)
#define LANES (THREADS / SUBGROUPS)
#define FRAGMENTS_M (PART_M / FRAGMENT_M)
#define FRAGMENTS_N (PART_N / FRAGMENT_N)
#define Left coopmat<Half, gl_ScopeSubgroup, FRAGMENT_M, FRAGMENT_K, gl_MatrixUseA>
#define Right coopmat<Half, gl_ScopeSubgroup, FRAGMENT_K, FRAGMENT_N, gl_MatrixUseB>
#define Sum coopmat<float, gl_ScopeSubgroup, FRAGMENT_M, FRAGMENT_N, gl_MatrixUseAccumulator>

// Shared memory holds a pad for each subgroup, and then a step's part of each right matrix, with odd pitches.
#define FIRST_WIDTH (HELD_K / CHUNK)
#define SECOND_WIDTH (TILE_K / CHUNK)
#define PITCH(width) ((width + 1) * CELLS)
#define SECOND_START (SHARED_CHUNKS * CELLS - TILE_N * PITCH(SECOND_WIDTH))
#define FIRST_START (SECOND_START - TILE_K * PITCH(FIRST_WIDTH))
#define PAD_CELLS (FIRST_START / SUBGROUPS)

Sum sums[FRAGMENTS_M][FRAGMENTS_N];
#define first_row (gl_SubgroupID * PART_M)
#define first_col 0

Band band_of(uint index) { return fragment_at(first_row + index * FRAGMENT_M); }

#include "product/held_lines.glsl"
#if FROM_PLACES
#include "product/places.glsl"
#else
#include "product/pads.glsl"
#endif

#define FIRST_CHUNKS (TILE_K * FIRST_WIDTH)
#define SECOND_CHUNKS (TILE_N * SECOND_WIDTH)

void fetch_first(uint k, out uvec4 fetched[SHARE_OF(FIRST_CHUNKS)]) {
    EACH_OWN(FIRST_CHUNKS) {
        uint depth = at % FIRST_WIDTH * CHUNK, stride = FEEDER_ACCESS == GATHER ? args.feeder_k_stride : 1;
        uint start = (k + at / FIRST_WIDTH) * args.feeder_col_stride + depth * stride;
        fetched[i] = load_chunk(FEEDER_ACCESS, args.feeder_b, start, stride, int(args.feeder_depth - depth));
    }
}

void stash_first(uvec4 fetched[SHARE_OF(FIRST_CHUNKS)]) {
    EACH_OWN(FIRST_CHUNKS) write_chunk(FIRST_START + at / FIRST_WIDTH * PITCH(FIRST_WIDTH) + at % FIRST_WIDTH * CELLS, fetched[i]);
}

uint second_line(uint at) { return spread_line(at / SECOND_WIDTH, SECOND_WIDTH); }

void fetch_second(uint k, out uvec4 fetched[SHARE_OF(SECOND_CHUNKS)]) {
    EACH_OWN(SECOND_CHUNKS) {
        uint col = min(staged_column(second_line(at)), args.n - 1), stride = B_ACCESS == GATHER ? args.b_k_stride : 1;
        fetched[i] = load_chunk(B_ACCESS, tile.b, col * args.b_col_stride + (k + at % SECOND_WIDTH * CHUNK) * stride, stride, CHUNK);
    }
}

void stash_second(uvec4 fetched[SHARE_OF(SECOND_CHUNKS)]) {
    EACH_OWN(SECOND_CHUNKS) write_chunk(SECOND_START + second_line(at) * PITCH(SECOND_WIDTH) + at % SECOND_WIDTH * CELLS, fetched[i]);
}

f16vec2 fed_pair(uint line, uint col, vec2 sums) {
    uint row = min(tile.row + first_row + line, args.m - 1);
    return f16vec2(vec2(feeder_epilogue(row, col, sums.x), feeder_epilogue(row, col + 1, sums.y)));
}

// Finishes a row of fragments of the first product's sums, whose columns start at `k`.
void feed(uint band, uint k, Sum first_sums[TILE_K / FRAGMENT_N], out Left fed[TILE_K / FRAGMENT_K]) {
#if FROM_PLACES
    EACH(j, fed.length()) {
        fed[j] = Left(Half(0.0));
        [[unroll]] for (uint at = 0; at < 8; at += 2) {
            uint col = k + 16 * j + 8 * IS_SECOND(at) + gl_SubgroupInvocationID % 4 * 2;
            f16vec2 pair = fed_pair(16 * band + lane_row(IS_LOWER(at)), col, vec2(first_sums[j][at], first_sums[j][at + 1]));
            fed[j][at] = pair.x, fed[j][at + 1] = pair.y;
        }
    }
#else
    const uint wide_pitch = PITCH(TILE_K / 4);
    uint wide = gl_SubgroupID * PAD_CELLS, narrow = wide + FRAGMENT_M * wide_pitch;
    EACH(j, first_sums.length()) {
        coopMatStore(first_sums[j], cells, wide + j * FRAGMENT_N / 4 * CELLS, wide_pitch, gl_CooperativeMatrixLayoutRowMajor);
    }
    subgroupBarrier();
    for (uint at = gl_SubgroupInvocationID; at < FRAGMENT_M * SECOND_WIDTH; at += LANES) {
        uint line = at / SECOND_WIDTH, chunk = at % SECOND_WIDTH;
        uvec4 words;
        HOT_LOOP for (uint i = 0; i < 4; i++) {
            vec4 quad = uintBitsToFloat(read_chunk(wide + line * wide_pitch + (2 * chunk + i / 2) * CELLS));
            words[i] = packFloat2x16(fed_pair(FRAGMENT_M * band + line, k + CHUNK * chunk + 2 * i, i % 2 == 0 ? quad.xy : quad.zw));
        }
        write_chunk(narrow + line * PITCH(SECOND_WIDTH) + chunk * CELLS, words);
    }
    subgroupBarrier();
    EACH(j, fed.length()) coopMatLoad(fed[j], cells, narrow + j * FRAGMENT_CELLS, PITCH(SECOND_WIDTH), gl_CooperativeMatrixLayoutRowMajor);
#endif
}

Right staged_fragment(uint start, const uint width, uint col, uint k) {
    Right fragment;
    uint first = start + col * FRAGMENT_N * PITCH(width) + k * FRAGMENT_CELLS;
    coopMatLoad(fragment, cells, first, PITCH(width), gl_CooperativeMatrixLayoutColumnMajor);
    return fragment;
}

void multiply_first(uint first_k, out Left fed[FRAGMENTS_M][TILE_K / FRAGMENT_K]) {
    Sum first_sums[FRAGMENTS_M][TILE_K / FRAGMENT_N];
    EACH(j, TILE_K / FRAGMENT_N) {
        EACH(i, FRAGMENTS_M) first_sums[i][j] = Sum(0);
        EACH(k, HELD_K / FRAGMENT_K) {
            Right b = staged_fragment(FIRST_START, FIRST_WIDTH, j, k);
            EACH(i, FRAGMENTS_M) first_sums[i][j] = coopMatMulAdd(held[i][k], b, first_sums[i][j]);
        }
    }
    // Written out, as a loop with barriers would not be unrolled.
    feed(0, first_k, first_sums[0], fed[0]);
#if FRAGMENTS_M == 2
    feed(1, first_k, first_sums[1], fed[1]);
#endif
}

void multiply_second(Left fed[FRAGMENTS_M][TILE_K / FRAGMENT_K]) {
    EACH(k, TILE_K / FRAGMENT_K) EACH(j, FRAGMENTS_N) {
        Right b = staged_fragment(SECOND_START, SECOND_WIDTH, j, k);
        EACH(i, FRAGMENTS_M) sums[i][j] = coopMatMulAdd(fed[i][k], b, sums[i][j]);
    }
}

void main() {
    if (!select_tile()) return;
    EACH(i, FRAGMENTS_M) EACH(j, FRAGMENTS_N) sums[i][j] = Sum(0);
    uint k = tile.k_begin, end = tile.k_end;
    uvec4 first[SHARE_OF(FIRST_CHUNKS)], second[SHARE_OF(SECOND_CHUNKS)];
    fetch_first(k, first);
    tile.k_end = args.feeder_depth;
    take_lines();
    stash_first(first);
    // Each product's weights are on their way during the other product.
    [[dont_unroll]] do {
        Left fed[FRAGMENTS_M][TILE_K / FRAGMENT_K];
        fetch_second(k, second);
        barrier();
        multiply_first(k, fed);
        stash_second(second);
        k += TILE_K;
        fetch_first(min(k, end - TILE_K), first);
        barrier();
        multiply_second(fed);
        stash_first(first);
    } while (k < end);
    store_sums();
}
