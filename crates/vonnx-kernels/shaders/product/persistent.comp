// A product with short sums, on KHR cooperative matrices. Each subgroup holds PART_N columns of B in its fragments, for
// all of K, and the workgroup takes many turns of TILE_M rows past them. A turn loads the next one's rows and its own
// residuals before it multiplies, so only the first waits for memory.
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#include "matrix_units.glsl"
#include "product/head.glsl"
#include "product/cells.glsl"

#define SUBGROUPS (TILE_N / PART_N)
#define LANES (THREADS / SUBGROUPS)
#define FRAGMENTS_M (TILE_M / FRAGMENT_M)
#define FRAGMENTS_N (PART_N / FRAGMENT_N)
#define Sum coopmat<SumScalar, gl_ScopeSubgroup, FRAGMENT_M, FRAGMENT_N, gl_MatrixUseAccumulator>
#define first_col (gl_SubgroupID * PART_N)

// Shared memory ends with two stages of rows, with an odd pitch in chunks. It starts with a pad for each subgroup,
// which the stages may cover if no sums pass through it.
#define DEPTH (TILE_K / CHUNK)
#define PITCH ((2 * DEPTH + 1) * CELLS)
#define ROWS_START (SHARED_CHUNKS * CELLS - TILE_M * PITCH)
#define PAD_CELLS (FROM_PLACES == 1 ? PART_N * LINE_PITCH : ROWS_START / SUBGROUPS)

// Eight threads load neighbouring chunks of a row. The workgroup covers so many rows and chunks at once.
#define SWEPT_ROWS min(TILE_M, THREADS / 8)
#define SWEPT_CHUNKS (THREADS / SWEPT_ROWS)
#define OWN_ROWS (TILE_M / SWEPT_ROWS)
#define OWN_CHUNKS (DEPTH / SWEPT_CHUNKS)

Sum sums[FRAGMENTS_M][FRAGMENTS_N];

Band band_of(uint index) {
    Band band = band_at(index * FRAGMENT_M);
    return Band(band.line, band.first, band.step, min(band.count, FRAGMENT_M));
}

#define HELD_K TILE_K
// Only the last of the chunks that the workgroup covers at once may lie past K.
uvec4 load_held(uint64_t line, const uint first, uint own) {
    bool exists = any(bvec2(first < TILE_K - SWEPT_CHUNKS * CHUNK, first + own < args.k));
    return load_chunk(WHOLE, input_address(line, own), first, 1, exists ? CHUNK : 0, uvec4(B_FLIP));
}
#include "product/held_lines.glsl"
#if FROM_PLACES
#include "product/places.glsl"
#else
#include "product/pads.glsl"
#endif

struct Fetched {
    uvec4 chunks[OWN_ROWS][OWN_CHUNKS];
};

uint staged_row(uint i) { return gl_LocalInvocationIndex / 8 % SWEPT_ROWS + i * SWEPT_ROWS; }
uint first_chunk() { return gl_LocalInvocationIndex % 8 + gl_LocalInvocationIndex / 8 / SWEPT_ROWS * 8; }

Fetched fetch(uint first_row) {
    Fetched fetched;
    EACH(i, OWN_ROWS) {
        uint64_t start = input_address(tile.a, min(first_row + staged_row(i), args.m - 1) * args.a_row_stride + first_chunk() * CHUNK);
        EACH(j, OWN_CHUNKS) {
            bool exists = any(bvec2(j + 1 < OWN_CHUNKS, (first_chunk() + j * SWEPT_CHUNKS) * CHUNK < args.k));
            fetched.chunks[i][j] = load_chunk(WHOLE, start, j * SWEPT_CHUNKS * CHUNK, 1, exists ? CHUNK : 0, uvec4(A_FLIP));
        }
    }
    return fetched;
}

void stash(Fetched fetched, uint stage) {
    int unused = 0;
    EACH(i, OWN_ROWS) EACH(j, OWN_CHUNKS) {
        uint chunk = stage * DEPTH + first_chunk() + j * SWEPT_CHUNKS;
        write_chunk(ROWS_START + staged_row(i) * PITCH + chunk * CELLS, signed_a(fetched.chunks[i][j], unused));
    }
}

void multiply(uint stage) {
    EACH(k, TILE_K / FRAGMENT_K) EACH(i, FRAGMENTS_M) {
        coopmat<Half, gl_ScopeSubgroup, FRAGMENT_M, FRAGMENT_K, gl_MatrixUseA> a;
        uint first = ROWS_START + i * FRAGMENT_M * PITCH + stage * DEPTH * CELLS + k * FRAGMENT_CELLS;
        coopMatLoad(a, cells, first, PITCH, gl_CooperativeMatrixLayoutRowMajor);
        EACH(j, FRAGMENTS_N) sums[i][j] = coopMatMulAdd(a, held[j][k], k == 0 ? Sum(0) : sums[i][j]);
    }
}

void main() {
    if (!select_tile()) return;
    // The workgroups take their turns side by side, so that together they go through memory in order.
    bool is_backward = args.order >= 2;
    uint apart = is_backward ? -args.turn_rows : args.turn_rows;
    if (is_backward) tile.row = (args.m - 1) / TILE_M * TILE_M - tile.row;
    Fetched first = fetch(tile.row);
    load_for_columns();
    take_lines();
    barrier();
    stash(first, 0);
    // As in staging.glsl, what is fetched neither crosses a branch nor goes round the loop.
    [[dont_unroll]] for (uint stage = 0;; stage ^= 1) {
        Fetched next = fetch(tile.row + apart);
        load_for_results();
        barrier();
        multiply(stage);
        finish_sums();
        stash(next, stage ^ 1);
        if ((tile.row += apart) >= args.m) break;
    }
}
