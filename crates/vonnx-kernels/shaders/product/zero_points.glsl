// Products of bytes. Kernels multiply the stored numbers as signed ones, and then take out what the zero points added:
//   sum (a - za) (b - zb) = sum a b - za sum b - zb sum (a - za)
// Whatever lies outside A is its zero point, and so adds nothing.

#if INPUT_I8
// An unsigned byte less 128 is a signed one, as is its zero point.
#define A_FLIP (A_UNSIGNED * 0x80808080u)
#define B_FLIP (B_UNSIGNED * 0x80808080u)

int a_zero = 0;
#if A_HAS_ZERO
shared ivec4 column_totals[TILE_N / 4];
#endif
#if B_HAS_ZERO
shared ivec4 b_zeros[TILE_N / 4];
shared int row_totals[TILE_M];
#endif

int load_signed(uint64_t base, uint index, uint flip) { return bitfieldExtract(int(load_bits(base, index) ^ flip), 0, 8); }

// A barrier must follow before any total is added to.
void load_zero_points() {
#if A_HAS_ZERO
    a_zero = load_signed(args.a_zero, 0, A_FLIP);
    for (uint i = gl_LocalInvocationIndex; i < TILE_N / 4; i += THREADS) column_totals[i] = ivec4(0);
#endif
#if B_HAS_ZERO
    for (uint i = gl_LocalInvocationIndex; i < TILE_M; i += THREADS) row_totals[i] = 0;
    for (uint i = gl_LocalInvocationIndex; i < TILE_N; i += THREADS) {
        uint col = result_col(min(tile.col + i, args.n - 1));
        b_zeros[i / 4][i % 4] = load_signed(args.b_zeros, col * args.b_zero_stride, B_FLIP);
    }
#endif
    a_zeros = uvec4(uint(a_zero & 255) * 0x01010101u ^ A_FLIP);
}

uvec4 made_signed(uvec4 chunk, const uint flip, const bool is_totalled, inout int total) {
    chunk ^= flip;
    [[unroll]] for (uint i = 0; i < 4; i++) {
        if (is_totalled) total += dotPacked4x8EXT(int(chunk[i]), 0x01010101);
    }
    return chunk;
}

// A chunk as it is multiplied. A thread keeps a total for each line that it stages.
uvec4 signed_a(uvec4 chunk, inout int total) {
    total -= CHUNK * a_zero;
    return made_signed(chunk, A_FLIP, B_HAS_ZERO == 1, total);
}

uvec4 signed_b(uvec4 chunk, inout int total) { return made_signed(chunk, B_FLIP, A_HAS_ZERO == 1, total); }
#else
#define load_zero_points()
#define signed_a(chunk, total) (chunk)
#define signed_b(chunk, total) (chunk)
#endif

// Rows and columns count within the tile.
void add_row_total(uint row, int total) {
#if B_HAS_ZERO
    atomicAdd(row_totals[row], total);
#endif
}

void add_column_total(uint col, int total) {
#if A_HAS_ZERO
    atomicAdd(column_totals[col / 4][col % 4], total);
#endif
}

SumQuad less_zero_points(SumQuad sums, uint row, uint quad) {
#if A_HAS_ZERO
    sums -= a_zero * column_totals[quad];
#endif
#if B_HAS_ZERO
    sums -= b_zeros[quad] * row_totals[row];
#endif
    return sums;
}
