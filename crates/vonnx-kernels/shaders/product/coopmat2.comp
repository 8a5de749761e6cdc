// A product on workgroup-wide cooperative matrices. Aligned matrices are read by tensor loads, which the driver
// stages and pipelines. Convolution patches and strided matrices (STAGES > 0) come through shared memory.
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_NV_cooperative_matrix2 : require
#include "product/head.glsl"

layout(buffer_reference, buffer_reference_align = 16) buffer Halves { float16_t values[]; };
layout(buffer_reference, buffer_reference_align = 16) buffer Partials { float values[]; };
layout(buffer_reference, buffer_reference_align = 16) buffer Results { OutputScalar values[]; };

#define TileOf(type) coopmat<type, gl_ScopeWorkgroup, TILE_M, TILE_N, gl_MatrixUseAccumulator>
#define TileA coopmat<float16_t, gl_ScopeWorkgroup, TILE_M, TILE_K, gl_MatrixUseA>
#define TileB coopmat<float16_t, gl_ScopeWorkgroup, TILE_K, TILE_N, gl_MatrixUseB>
#define CLAMPED gl_CooperativeMatrixClampModeConstantNV
#define UNCLAMPED gl_CooperativeMatrixClampModeUndefinedNV
#define LAYOUT(mode, rows, cols, pitch) \
    setTensorLayoutStrideNV(setTensorLayoutDimensionNV(createTensorLayoutNV(2, mode), rows, cols), pitch, 1)

TileOf(float) sums;

#if STAGES > 0
#include "product/fragment_tiles.glsl"

void multiply(uint stage) {
    TileA a;
    TileB b;
    coopMatLoad(a, cells, a_index(stage, 0, 0), A_PITCH, A_LAYOUT);
    coopMatLoad(b, cells, b_index(stage, 0, 0), B_PITCH, B_LAYOUT);
    sums = coopMatMulAdd(a, b, sums);
}

#include "product/staging.glsl"
#else
// Masking changes no value here. It shows the compiler that 16-byte loads are safe.
#define ALIGNED(value) ((value) & ~7u)
#define A_TENSOR(mode, k) \
    sliceTensorLayoutNV(LAYOUT(mode, args.m, ALIGNED(tile.k_end), ALIGNED(args.a_row_stride)), \
                        tile.row, TILE_M, k, TILE_K)
#if B_ALONG_K
#define B_TENSOR(mode, k) \
    sliceTensorLayoutNV(LAYOUT(mode, args.n, ALIGNED(tile.k_end), ALIGNED(args.b_col_stride)), \
                        tile.col, TILE_N, k, TILE_K), \
    createTensorViewNV(2, false, 1, 0)
#else
#define B_TENSOR(mode, k) \
    sliceTensorLayoutNV(LAYOUT(mode, tile.k_end, ALIGNED(args.n), ALIGNED(args.b_k_stride)), \
                        k, TILE_K, tile.col, TILE_N)
#endif
#define MULTIPLY(mode, k) { \
    TileA a; \
    TileB b; \
    coopMatLoadTensorNV(a, Halves(tile.a).values, 0, A_TENSOR(mode, k)); \
    coopMatLoadTensorNV(b, Halves(tile.b).values, 0, B_TENSOR(mode, k)); \
    sums = coopMatMulAdd(a, b, sums); \
}

void accumulate_tile() {
    uint k = ALIGNED(tile.k_begin);
    if (tile.row + TILE_M <= args.m && tile.col + TILE_N <= args.n) {
        [[dont_unroll]] for (; k + AHEAD * TILE_K <= tile.k_end; k += AHEAD * TILE_K) {
            [[unroll]] for (uint i = 0; i < AHEAD; i++) MULTIPLY(UNCLAMPED, ALIGNED(k) + i * TILE_K)
        }
    }
    [[dont_unroll]] for (; k < tile.k_end; k += TILE_K) MULTIPLY(CLAMPED, ALIGNED(k))
}
#endif

// Elements outside the result are computed at its edge, and dropped by the store.
float finish(const in uint row, const in uint col, const in float sum) {
    return epilogue(result_row(min(tile.row + row, args.m - 1)), result_col(min(tile.col + col, args.n - 1)), sum);
}

void main() {
    if (!select_tile()) return;
    sums = TileOf(float)(0);
    accumulate_tile();

    if (IS_SPLIT) {
        uint first = (tile.split * args.batches + tile.batch) * args.m;
        tensorLayoutNV<2, CLAMPED> partials = LAYOUT(CLAMPED, first + args.m, partial_pitch(), partial_pitch());
        partials = sliceTensorLayoutNV(partials, first + tile.row, TILE_M, tile.col, TILE_N);
        coopMatStoreTensorNV(sums, Partials(args.workspace).values, 0, partials);
        return;
    }
    TileOf(float) results;
    coopMatPerElementNV(results, sums, finish);
    const uint aligned = ~uint(RESULT_ALIGNMENT - 1);
    tensorLayoutNV<2, CLAMPED> result =
        LAYOUT(CLAMPED, result_row(args.m), result_col(args.n) & aligned, args.result_pitch & aligned);
    result = sliceTensorLayoutNV(result, result_row(tile.row), TILE_M, result_col(tile.col) & aligned, TILE_N);
    coopMatStoreTensorNV(TileOf(OutputScalar)(results), Results(args.result).values, 0, result);
}
