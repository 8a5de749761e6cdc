// A product with few rows, bound by reading B: each element of B goes from global memory to one thread's registers.
// SLICES threads share out K, a chunk each. A thread takes four columns if B runs along K, and else one chunk of them.
#include "product/head.glsl"

#define SLAB_ROWS TILE_M
#define PART_QUADS (PART_N / 4)
#define THREADS_N (TILE_N / PART_N)

shared vec4 quads[SHARED_CHUNKS];

uint slab_index(uint slice, uint row, uint quad) { return (slice * SLAB_ROWS + row) * (TILE_N / 4) + quad; }
vec4 slab_quad(uint slice, uint row, uint quad) { return quads[slab_index(slice, row, quad)]; }

#include "product/slab.glsl"

#define B_CHUNKS (B_ALONG_K == 1 ? 4 : CHUNK)

struct Loaded {
    uvec4 a[TILE_M];
    uvec4 b[B_CHUNKS];
};

vec4 sums[TILE_M][PART_QUADS];

Loaded load(uint col, uint k) {
    Loaded loaded;
    [[unroll]] for (uint j = 0; j < B_CHUNKS; j++) {
        loaded.b[j] = B_ALONG_K == 1 ? load_b(col + j, k) : load_b(col, k + j);
    }
    [[unroll]] for (uint i = 0; i < TILE_M; i++) loaded.a[i] = load_a(tile.row + i, k);
    return loaded;
}

void multiply(Loaded loaded) {
    [[unroll]] for (uint i = 0; i < TILE_M; i++) {
        [[unroll]] for (uint j = 0; j < B_CHUNKS; j++) {
            [[unroll]] for (uint q = 0; q < CHUNK_QUADS; q++) {
#if B_ALONG_K
                sums[i][0][j] += dot(chunk_quad(loaded.a[i], q), chunk_quad(loaded.b[j], q));
#else
                sums[i][q] += chunk_quad(loaded.a[i], j / 4)[j % 4] * chunk_quad(loaded.b[j], q);
#endif
            }
        }
    }
}

void main() {
    if (!select_tile()) return;
    // Neighbouring threads read neighbouring chunks of B.
    uint slice = B_ALONG_K == 1 ? gl_LocalInvocationIndex % SLICES : gl_LocalInvocationIndex / THREADS_N;
    uint part = B_ALONG_K == 1 ? gl_LocalInvocationIndex / SLICES : gl_LocalInvocationIndex % THREADS_N;
    uint col = tile.col + part * PART_N;
    [[unroll]] for (uint i = 0; i < TILE_M * PART_QUADS; i++) sums[i / PART_QUADS][i % PART_QUADS] = vec4(0);

    [[dont_unroll]] for (uint first = tile.k_begin + slice * CHUNK; first < tile.k_end; first += AHEAD * TILE_K) {
        Loaded loaded[AHEAD];
        [[unroll]] for (uint step = 0; step < AHEAD; step++) loaded[step] = load(col, first + step * TILE_K);
        [[unroll]] for (uint step = 0; step < AHEAD; step++) multiply(loaded[step]);
    }

    [[unroll]] for (uint i = 0; i < TILE_M; i++) {
        [[unroll]] for (uint q = 0; q < PART_QUADS; q++) {
            quads[slab_index(slice, i, part * PART_QUADS + q)] = sums[i][q];
        }
    }
    barrier();
    store_slab(tile.row);
}
