// A product with short sums, on KHR cooperative matrices. Its time is that of its results, so it holds few sums at
// once, and many subgroups fit a compute unit.
//
// The tile's part of B is staged once, for all of K. From there on subgroups never wait for each other. In each turn
// one takes PART_M rows of A into its fragments, and finishes their results PART_N columns at a time.
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#define LISTS_TAPS
#include "matrix_units.glsl"
#include "product/head.glsl"
#include "product/cells.glsl"

#define LANES (THREADS / SUBGROUPS)
#define FRAGMENTS_M (PART_M / FRAGMENT_M)
#define FRAGMENTS_N (PART_N / FRAGMENT_N)
#define FRAGMENTS_K (TILE_K / FRAGMENT_K)
#define FRAGMENT_CELLS (FRAGMENT_K * CELLS / CHUNK)
// Four threads share a line. A run is a chunk from each of them.
#define RUN (4 * CHUNK)
#define RUNS (TILE_K / RUN)
#define OWN_ROWS (4 * PART_M / LANES)
#define OWN_COLUMNS (4 * TILE_N / THREADS)

// Shared memory holds a pad for each subgroup and then B, with odd pitches in chunks.
#define ROW_PITCH (5 * CELLS)
#define COLUMN_PITCH ((4 * RUNS + 1) * CELLS)
#define COLUMNS_START (SHARED_CHUNKS * CELLS - TILE_N * COLUMN_PITCH)
#define PAD_CELLS (COLUMNS_START / SUBGROUPS)
#define Sum coopmat<SumScalar, gl_ScopeSubgroup, FRAGMENT_M, FRAGMENT_N, gl_MatrixUseAccumulator>

coopmat<Half, gl_ScopeSubgroup, FRAGMENT_M, FRAGMENT_K, gl_MatrixUseA> a[FRAGMENTS_M][FRAGMENTS_K];
Sum sums[FRAGMENTS_M][FRAGMENTS_N];
// This subgroup's, within the tile.
uint first_row, first_col;

Band band_of(uint index) {
    Band band = band_at(first_row + index * FRAGMENT_M);
    return Band(band.line, band.first, band.step, min(band.count, FRAGMENT_M));
}

#if FROM_PLACES
#include "product/places.glsl"
#else
#include "product/pads.glsl"
#endif

uint own_chunk() { return gl_SubgroupInvocationID % 4; }
uint own_k(uint run) { return run * RUN + own_chunk() * CHUNK; }

void stage_columns() {
    [[unroll]] for (uint i = 0; i < OWN_COLUMNS; i++) {
        uint line = spread_line((gl_SubgroupID * LANES + gl_SubgroupInvocationID + i * THREADS) / 4, 4);
        [[unroll]] for (uint run = 0; run < RUNS; run++) {
            uvec4 chunk = signed_b(load_b(tile.col + staged_column(line), own_k(run)));
            write_chunk(COLUMNS_START + line * COLUMN_PITCH + (4 * run + own_chunk()) * CELLS, chunk);
        }
    }
}

uint own_row(uint i) { return spread_line(gl_SubgroupInvocationID / 4 + i * (LANES / 4), 4); }

// All loads are in flight together, and then pass through the pad a run at a time.
void take_rows() {
    uvec4 chunks[RUNS][OWN_ROWS];
    [[unroll]] for (uint i = 0; i < OWN_ROWS; i++) {
        uint row = min(tile.row + first_row + own_row(i), args.m - 1);
#if PATCHES
        Spot corner = patch_corner(row);
        [[unroll]] for (uint run = 0; run < RUNS; run++) chunks[run][i] = load_patch(corner, own_k(run));
#else
        [[unroll]] for (uint run = 0; run < RUNS; run++) chunks[run][i] = load_a(row, own_k(run));
#endif
    }
    uint pad = gl_SubgroupID * PAD_CELLS;
    int unused = 0;
    [[unroll]] for (uint run = 0; run < RUNS; run++) {
        subgroupBarrier();
        [[unroll]] for (uint i = 0; i < OWN_ROWS; i++) {
            write_chunk(pad + own_row(i) * ROW_PITCH + own_chunk() * CELLS, signed_a(rectified(chunks[run][i]), unused));
        }
        subgroupBarrier();
        [[unroll]] for (uint at = 0; at < FRAGMENTS_M * RUN / FRAGMENT_K; at++) {
            const uint i = at % FRAGMENTS_M, k = at / FRAGMENTS_M;
            uint first = pad + i * FRAGMENT_M * ROW_PITCH + k * FRAGMENT_CELLS;
            coopMatLoad(a[i][run * RUN / FRAGMENT_K + k], cells, first, ROW_PITCH, gl_CooperativeMatrixLayoutRowMajor);
        }
    }
    subgroupBarrier();
}

void multiply() {
    [[unroll]] for (uint k = 0; k < FRAGMENTS_K; k++) {
        [[unroll]] for (uint j = 0; j < FRAGMENTS_N; j++) {
            coopmat<Half, gl_ScopeSubgroup, FRAGMENT_K, FRAGMENT_N, gl_MatrixUseB> b;
            uint first = COLUMNS_START + (first_col + j * FRAGMENT_N) * COLUMN_PITCH + k * FRAGMENT_CELLS;
            coopMatLoad(b, cells, first, COLUMN_PITCH, gl_CooperativeMatrixLayoutColumnMajor);
            [[unroll]] for (uint i = 0; i < FRAGMENTS_M; i++) {
                if (k == 0) sums[i][j] = Sum(0);
                sums[i][j] = coopMatMulAdd(a[i][k], b, sums[i][j]);
            }
        }
    }
}

void main() {
    if (!select_tile()) return;
    load_zero_points();
    stage_columns();
    list_taps();
    barrier();
    // Every subgroup takes all the turns: on lavapipe their barriers are those of the workgroup.
    uint turn = 0, height = min(TILE_M, args.m - tile.row), width = min(TILE_N, args.n - tile.col);
    [[dont_unroll]] do {
        first_row = turn + gl_SubgroupID * PART_M, first_col = 0;
        take_rows();
        [[dont_unroll]] do {
            multiply();
            finish_sums();
        } while ((first_col += PART_N) < width);
    } while ((turn += SUBGROUPS * PART_M) < height);
}
