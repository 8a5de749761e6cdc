// A register-tiled product. Each thread holds PART_M x PART_N sums, in blocks of 4 x 4 spread over the tile.
// SLICES groups of threads share out each step along K, in whole chunks.
#include "common.glsl"
#include "product/args.glsl"
#include "product/operands.glsl"
#include "product/result.glsl"

layout(local_size_x = THREADS) in;

#define THREADS_M (TILE_M / PART_M)
#define THREADS_N (TILE_N / PART_N)
#define SLAB_ROWS (4 * THREADS_M)

// Both operands are held as floats, a row for each k. One that is loaded along K is transposed on the way in, and a
// gap after each chunk's rows spreads those stores over the banks.
#define GAP (TILE_K / CHUNK < 8 ? 8 / (TILE_K / CHUNK) : 1)
#define ROW_START(along_k, lines, k) ((k) * (lines / 4) + (k) / CHUNK * GAP * along_k)
#define A_ROW(k) ROW_START(A_ALONG_K, TILE_M, k)
#define B_ROW(k) ROW_START(B_ALONG_K, TILE_N, k)
#define B_START A_ROW(TILE_K)
#define STAGE_QUADS (B_START + B_ROW(TILE_K))

shared vec4 quads[SHARED_CHUNKS];

vec4 sums[PART_M][PART_N / 4];
uint thread_m, thread_n, slice;

void stash_chunk(const bool along_k, uint row_start, const uint pitch, uint line, uvec4 chunk) {
    [[unroll]] for (uint q = 0; q < CHUNK_QUADS; q++) {
        vec4 values = chunk_quad(chunk, q);
        if (along_k) {
            [[unroll]] for (uint i = 0; i < 4; i++) {
                quads[row_start + line / 4 + (4 * q + i) * pitch][line % 4] = values[i];
            }
        } else {
            quads[row_start + line / 4 + q] = values;
        }
    }
}

void stash_a(uint stage, uint row, uint k, uvec4 chunk) {
    stash_chunk(A_ALONG_K == 1, stage * STAGE_QUADS + A_ROW(k), TILE_M / 4, row, chunk);
}

void stash_b(uint stage, uint col, uint k, uvec4 chunk) {
    stash_chunk(B_ALONG_K == 1, stage * STAGE_QUADS + B_START + B_ROW(k), TILE_N / 4, col, chunk);
}

void multiply(uint stage) {
    const uint depth = TILE_K / SLICES;
    uint a_start = stage * STAGE_QUADS + slice * A_ROW(depth) + thread_m;
    uint b_start = stage * STAGE_QUADS + B_START + slice * B_ROW(depth) + thread_n;
    HOT_LOOP for (uint k = 0; k < depth; k++) {
        vec4 a[PART_M / 4], b[PART_N / 4];
        [[unroll]] for (uint i = 0; i < PART_M / 4; i++) a[i] = quads[a_start + A_ROW(k) + i * THREADS_M];
        [[unroll]] for (uint j = 0; j < PART_N / 4; j++) b[j] = quads[b_start + B_ROW(k) + j * THREADS_N];
        [[unroll]] for (uint i = 0; i < PART_M; i++) {
            [[unroll]] for (uint j = 0; j < PART_N / 4; j++) sums[i][j] = fma(vec4(a[i / 4][i % 4]), b[j], sums[i][j]);
        }
    }
}

uint slab_index(uint slice, uint row, uint quad) { return (slice * SLAB_ROWS + row) * (TILE_N / 4) + quad; }
vec4 slab_quad(uint slice, uint row, uint quad) { return quads[slab_index(slice, row, quad)]; }

// Stores this thread's four rows of sums from `first` on.
void fill_slab(uint first) {
    uint corner = slab_index(slice, 4 * thread_m, thread_n);
    [[unroll]] for (uint i = 0; i < 4; i++) {
        [[unroll]] for (uint j = 0; j < PART_N / 4; j++) {
            quads[corner + slab_index(0, i, j * THREADS_N)] = sums[first + i][j];
        }
    }
}

#include "product/staging.glsl"
#include "product/slab.glsl"

void main() {
    if (!select_tile()) return;
    // 32 threads cover 4 x 8 blocks, in an order where neighbours read the same address and get a broadcast.
    uint thread = gl_LocalInvocationIndex % (THREADS_M * THREADS_N);
    thread_m = thread % 2 + thread / 16 % (THREADS_M / 2) * 2;
    thread_n = thread / 2 % 8 + thread / (8 * THREADS_M) * 8;
    slice = SLICES == 1 ? 0 : gl_LocalInvocationIndex / (THREADS_M * THREADS_N);
    [[unroll]] for (uint i = 0; i < PART_M; i++) {
        [[unroll]] for (uint j = 0; j < PART_N / 4; j++) sums[i][j] = vec4(0);
    }

    accumulate_tile();

    uint slab = 0;
    [[dont_unroll]] do {
        barrier();
        // Constant indices keep the sums in registers.
        [[unroll]] for (uint first = 0; first < PART_M; first += 4) {
            if (first == 4 * slab) fill_slab(first);
        }
        barrier();
        store_slab(tile.row + slab * SLAB_ROWS);
    } while (++slab < PART_M / 4 && tile.row + slab * SLAB_ROWS < args.m);
}
