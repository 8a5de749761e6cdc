// f32 on the matrix units: three products of two pieces keep its digits. scales.glsl finds the scales, and repair.glsl
// mends what they cannot cover.
#include "product/cutting.glsl"

// Four pieces are half of a cell. `first` is their place along the axis that they run along.
void write_pieces(uint cell, uint first, uvec2 pairs) {
    uint word = first / 4 % 2 * 2;
    cells[cell][word] = pairs.x, cells[cell][word + 1] = pairs.y;
}

void stash_pieces(uint cell, const uint plane_cells, uint first, uvec4 chunk) {
    uvec4 pieces = pieces_of(uintBitsToFloat(chunk));
    write_pieces(cell, first, pieces.xy);
    write_pieces(cell + plane_cells, first, pieces.zw);
}

void stash_a(uint stage, uint row, uint k, uvec4 chunk) {
    stash_pieces(a_index(PIECES * stage, row, k), a_index(1, 0, 0), A_ALONG_K == 1 ? k : row, chunk);
}

void stash_b(uint stage, uint col, uint k, uvec4 chunk) {
    stash_pieces(b_index(PIECES * stage, col, k), b_index(1, 0, 0) - B_START, B_ALONG_K == 1 ? k : col, chunk);
}

// The products with a low piece, which are too small for their rounding to matter.
Sum lows[FRAGMENTS_M][FRAGMENTS_N];

#define DEPTH (TILE_K / SLICES / FRAGMENT_K)
#define EACH_OF_B [[unroll]] for (uint k = 0; k < DEPTH; k++) [[unroll]] for (uint j = 0; j < FRAGMENTS_N; j++) \
                  [[unroll]] for (uint piece = 0; piece < PIECES; piece++)
Right held_b[DEPTH][PIECES][FRAGMENTS_N];

// Matrix units cut their sums off instead of rounding them. So a step's products of high pieces are summed apart, and
// then added in ordinary arithmetic.
void multiply(uint stage) {
    uint a_start = a_index(PIECES * stage, subgroup_m * FRAGMENT_M, slice * DEPTH * FRAGMENT_K);
#if !PRECUT
    uint b_start = b_index(PIECES * stage, subgroup_n * PART_N, slice * DEPTH * FRAGMENT_K) - B_START;
    EACH_OF_B coopMatLoad(held_b[k][piece][j], cells, b_start + b_index(piece, j * FRAGMENT_N, k * FRAGMENT_K), B_PITCH, B_LAYOUT);
#endif
    [[unroll]] for (uint i = 0; i < FRAGMENTS_M; i++) {
        Sum highs[FRAGMENTS_N];
        [[unroll]] for (uint k = 0; k < DEPTH; k++) {
            Left a[PIECES];
            [[unroll]] for (uint piece = 0; piece < PIECES; piece++) {
                uint at = a_start + a_index(piece, i * SUBGROUPS_M * FRAGMENT_M, k * FRAGMENT_K);
                coopMatLoad(a[piece], cells, at, A_PITCH, A_LAYOUT);
            }
            [[unroll]] for (uint j = 0; j < FRAGMENTS_N; j++) {
                if (k == 0) highs[j] = Sum(0);
                lows[i][j] = coopMatMulAdd(a[0], held_b[k][1][j], lows[i][j]);
                highs[j] = coopMatMulAdd(a[0], held_b[k][0][j], highs[j]);
            }
            [[unroll]] for (uint j = 0; j < FRAGMENTS_N; j++) lows[i][j] = coopMatMulAdd(a[1], held_b[k][0][j], lows[i][j]);
        }
        [[unroll]] for (uint j = 0; j < FRAGMENTS_N; j++) sums[i][j] += highs[j];
    }
}
