// Shared memory for the matrix units: each operand lies as it does in global memory, with an odd pitch in chunks.
// The stages of an operand that runs along K share rows, and so share their padding.

#define A_PITCH ((A_ALONG_K == 1 ? STAGES * TILE_K : TILE_M) / CHUNK + 1)
#define B_PITCH ((B_ALONG_K == 1 ? STAGES * TILE_K : TILE_N) / CHUNK + 1)
#define B_START ((A_ALONG_K == 1 ? TILE_M : STAGES * TILE_K) * A_PITCH)
#define A_LAYOUT (A_ALONG_K == 1 ? gl_CooperativeMatrixLayoutRowMajor : gl_CooperativeMatrixLayoutColumnMajor)
#define B_LAYOUT (B_ALONG_K == 1 ? gl_CooperativeMatrixLayoutColumnMajor : gl_CooperativeMatrixLayoutRowMajor)
#define SPREAD_LINES

shared uvec4 chunks[SHARED_CHUNKS];

uint chunk_index(const bool along_k, const uint pitch, uint stage, uint line, uint k) {
    return along_k ? line * pitch + stage * (TILE_K / CHUNK) + k / CHUNK : (stage * TILE_K + k) * pitch + line / CHUNK;
}

uint a_index(uint stage, uint row, uint k) { return chunk_index(A_ALONG_K == 1, A_PITCH, stage, row, k); }
uint b_index(uint stage, uint col, uint k) { return B_START + chunk_index(B_ALONG_K == 1, B_PITCH, stage, col, k); }

void stash_a(uint stage, uint row, uint k, uvec4 chunk) { chunks[a_index(stage, row, k)] = chunk; }
void stash_b(uint stage, uint col, uint k, uvec4 chunk) { chunks[b_index(stage, col, k)] = chunk; }
