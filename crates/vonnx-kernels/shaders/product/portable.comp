// A register-tiled product. Each thread holds PART_M x PART_N sums, in blocks of 4 x 4 spread over the tile.
// SLICES groups of threads share out each step along K, in whole chunks.
#include "product/head.glsl"

#define THREADS_M (TILE_M / PART_M)
#define THREADS_N (TILE_N / PART_N)
#define SLAB_ROWS (4 * THREADS_M)

// Both operands are held as words, a row for each along K. A word is a float or, with PACKING, the inputs that fit in it.
#define WORD (PACKING == 0 ? 1 : 4 / INPUT_BYTES)
#define CHUNK_WORDS (CHUNK / WORD)
#define DEPTH (TILE_K / WORD / SLICES)

// An operand that is loaded along K is transposed on the way in, and a gap after each chunk's rows spreads those stores
// over the banks.
#define GAP (TILE_K / CHUNK < 8 ? 8 / (TILE_K / CHUNK) : 1)
#define ROW_START(along_k, lines, k) ((k) * (lines / 4) + (k) / CHUNK_WORDS * GAP * along_k)
#define A_ROW(k) ROW_START(A_ALONG_K, TILE_M, k)
#define B_ROW(k) ROW_START(B_ALONG_K, TILE_N, k)
#define B_START A_ROW(TILE_K / WORD)
#define STAGE_QUADS (B_START + B_ROW(TILE_K / WORD))

shared uvec4 quads[SHARED_CHUNKS];

SumQuad sums[PART_M][PART_N / 4];
uint thread_m, thread_n, slice;

void stash_chunk(const bool along_k, uint row_start, const uint pitch, uint line, uvec4 chunk) {
    [[unroll]] for (uint q = 0; q < CHUNK_WORDS / 4; q++) {
        uvec4 words = PACKING == 0 ? floatBitsToUint(chunk_quad(chunk, q)) : chunk;
        if (along_k) {
            [[unroll]] for (uint i = 0; i < 4; i++) {
                quads[row_start + line / 4 + (4 * q + i) * pitch][line % 4] = words[i];
            }
        } else {
            quads[row_start + line / 4 + q] = words;
        }
    }
}

void stash_a(uint stage, uint row, uint k, uvec4 chunk) {
    stash_chunk(A_ALONG_K == 1, stage * STAGE_QUADS + A_ROW(k / WORD), TILE_M / 4, row, chunk);
}

void stash_b(uint stage, uint col, uint k, uvec4 chunk) {
    stash_chunk(B_ALONG_K == 1, stage * STAGE_QUADS + B_START + B_ROW(k / WORD), TILE_N / 4, col, chunk);
}

#if PACKING == BYTE_DOTS
int multiply_add(uint a, uint b, int sum) { return dotPacked4x8EXT(int(a), int(b)) + sum; }
#elif PACKING == HALF_DOTS
#include "half_dots.glsl"
#define multiply_add add_half_dot
#elif PACKING == HALF_RUNS
// A run of products is summed in f16, and then added to the sums.
#define RUN (DEPTH < 16 ? DEPTH : 16)
f16vec2 runs[PART_M][PART_N];
#else
float multiply_add(uint a, uint b, float sum) { return fma(uintBitsToFloat(a), uintBitsToFloat(b), sum); }
#endif

void multiply(uint stage) {
    uint a_start = stage * STAGE_QUADS + slice * A_ROW(DEPTH) + thread_m;
    uint b_start = stage * STAGE_QUADS + B_START + slice * B_ROW(DEPTH) + thread_n;
    HOT_LOOP for (uint k = 0; k < DEPTH; k++) {
        uvec4 a[PART_M / 4], b[PART_N / 4];
        [[unroll]] for (uint i = 0; i < PART_M / 4; i++) a[i] = quads[a_start + A_ROW(k) + i * THREADS_M];
        [[unroll]] for (uint j = 0; j < PART_N / 4; j++) b[j] = quads[b_start + B_ROW(k) + j * THREADS_N];
        [[unroll]] for (uint i = 0; i < PART_M; i++) {
            [[unroll]] for (uint j = 0; j < PART_N; j++) {
                uint left = a[i / 4][i % 4], right = b[j / 4][j % 4];
#if PACKING == HALF_RUNS
                f16vec2 run = fma(unpackFloat2x16(left), unpackFloat2x16(right), k % RUN == 0 ? f16vec2(0) : runs[i][j]);
                if (k % RUN == RUN - 1) sums[i][j / 4][j % 4] += float(run.x + run.y);
                runs[i][j] = run;
#else
                sums[i][j / 4][j % 4] = multiply_add(left, right, sums[i][j / 4][j % 4]);
#endif
            }
        }
    }
}

uint slab_index(uint slice, uint row, uint quad) { return (slice * SLAB_ROWS + row) * (TILE_N / 4) + quad; }
SumQuad slab_quad(uint slice, uint row, uint quad) { return as_sums(quads[slab_index(slice, row, quad)]); }

// Stores this thread's four rows of sums from `first` on.
void fill_slab(uint first) {
    uint corner = slab_index(slice, 4 * thread_m, thread_n);
    [[unroll]] for (uint i = 0; i < 4; i++) {
        [[unroll]] for (uint j = 0; j < PART_N / 4; j++) {
            quads[corner + slab_index(0, i, j * THREADS_N)] = sum_bits(sums[first + i][j]);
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
        [[unroll]] for (uint j = 0; j < PART_N / 4; j++) sums[i][j] = SumQuad(0);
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
