// Products of bytes. Kernels multiply the stored numbers as signed ones, and then take out what B's zero points added:
//   sum a (b - zb) = sum a b - zb sum a
// A's zero point is left to the epilogue, but for the padding of images, which holds it.

#if INPUT_I8
#if B_HAS_ZERO
shared ivec4 b_zeros[TILE_N / 4];
shared int row_totals[TILE_M];
#endif

// A barrier must follow before any total is added to.
void load_zero_points() {
    a_padding = (A_HAS_ZERO == 1 ? load_bits(args.a_zero, 0) : args.padding_byte) * 0x01010101u;
#if B_HAS_ZERO
    for (uint i = gl_LocalInvocationIndex; i < TILE_M; i += THREADS) row_totals[i] = 0;
    for (uint i = gl_LocalInvocationIndex; i < TILE_N; i += THREADS) {
        uint col = result_col(min(tile.col + i, args.n - 1));
        b_zeros[i / 4][i % 4] = bitfieldExtract(int(load_bits(args.b_zeros, col * args.b_zero_stride) ^ B_FLIP), 0, 8);
    }
#endif
}

// A chunk as it is multiplied. A thread keeps a total for each row that it stages.
uvec4 signed_a(uvec4 chunk, inout int total) {
    chunk ^= A_FLIP;
    [[unroll]] for (uint i = 0; i < 4; i++) {
        if (B_HAS_ZERO == 1) total += dotPacked4x8EXT(int(chunk[i]), 0x01010101);
    }
    return chunk;
}

#define signed_b(chunk) ((chunk) ^ B_FLIP)
#else
#define load_zero_points()
#define signed_a(chunk, total) (chunk)
#define signed_b(chunk) (chunk)
#endif

// Rows and columns count within the tile.
void add_row_total(uint row, int total) {
#if B_HAS_ZERO
    atomicAdd(row_totals[row], total);
#endif
}

SumQuad less_zero_points(SumQuad sums, uint row, uint quad) {
#if B_HAS_ZERO
    sums -= b_zeros[quad] * row_totals[row];
#endif
    return sums;
}
