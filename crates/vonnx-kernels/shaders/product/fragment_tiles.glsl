// Tiles for the matrix units: each operand lies as it does in global memory, with an odd pitch in chunks.
// A plane is one stage, or one piece of a stage's numbers. The planes of an operand that runs along K share rows, and
// so share their padding.
#include "product/cells.glsl"

#ifdef F16X2
#define PIECES 2
#define STAGED_CHUNK 8
#else
#define PIECES 1
#define STAGED_CHUNK CHUNK
#endif
#define PLANES (STAGES * PIECES)
#define CELL (STAGED_CHUNK / CELLS)
#define A_PITCH ((A_ALONG_K == 1 ? PLANES * TILE_K : TILE_M) / CELL + CELLS)
#define B_PITCH ((B_ALONG_K == 1 ? PLANES * TILE_K : TILE_N) / CELL + CELLS)
#define B_START ((A_ALONG_K == 1 ? TILE_M : PLANES * TILE_K) * A_PITCH)
#define A_LAYOUT (A_ALONG_K == 1 ? gl_CooperativeMatrixLayoutRowMajor : gl_CooperativeMatrixLayoutColumnMajor)
#define B_LAYOUT (B_ALONG_K == 1 ? gl_CooperativeMatrixLayoutColumnMajor : gl_CooperativeMatrixLayoutRowMajor)
#define SPREAD_LINES

uint cell_index(const bool along_k, const uint pitch, uint plane, uint line, uint k) {
    return along_k ? line * pitch + plane * (TILE_K / CELL) + k / CELL : (plane * TILE_K + k) * pitch + line / CELL;
}

uint a_index(uint plane, uint row, uint k) { return cell_index(A_ALONG_K == 1, A_PITCH, plane, row, k); }
uint b_index(uint plane, uint col, uint k) { return B_START + cell_index(B_ALONG_K == 1, B_PITCH, plane, col, k); }

#ifndef F16X2
void stash_a(uint stage, uint row, uint k, uvec4 chunk) { write_chunk(a_index(stage, row, k), chunk); }
void stash_b(uint stage, uint col, uint k, uvec4 chunk) { write_chunk(b_index(stage, col, k), chunk); }
#endif
