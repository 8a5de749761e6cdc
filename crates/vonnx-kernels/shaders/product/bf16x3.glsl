// f32 on the matrix units. A float is exactly the sum of three bf16 pieces, and six products of pieces keep its digits.

// The largest magnitude in each operand: of what this thread has staged, and then the bits of the workgroup's.
vec2 own_peaks = vec2(0);
shared uvec4 peaks;

// Four pieces are half of a cell. `first` is their place along the axis that they run along.
void write_pieces(uint cell, uint first, uvec4 words) {
    uvec2 pairs = words.xz >> 16 | words.yw & 0xffff0000u;
    uint word = first / 4 % 2 * 2;
    cells[cell][word] = pairs.x, cells[cell][word + 1] = pairs.y;
}

void stash_pieces(const uint operand, uint cell, const uint plane_cells, uint first, uvec4 chunk) {
    vec4 x = uintBitsToFloat(chunk);
    own_peaks[operand] = max(max(max(max(own_peaks[operand], abs(x.x)), abs(x.y)), abs(x.z)), abs(x.w));
    // The first piece is cut off, so it cannot overflow. The second is rounded, so the dropped products have no bias.
    precise vec4 rest = x - uintBitsToFloat(chunk & 0xffff0000u);
    uvec4 middle = floatBitsToUint(rest) + 0x8000u & 0xffff0000u;
    precise vec4 low = rest - uintBitsToFloat(middle);
    write_pieces(cell, first, chunk);
    write_pieces(cell + plane_cells, first, middle);
    write_pieces(cell + 2 * plane_cells, first, floatBitsToUint(low));
}

void stash_a(uint stage, uint row, uint k, uvec4 chunk) {
    stash_pieces(0, a_index(PIECES * stage, row, k), a_index(1, 0, 0), A_ALONG_K == 1 ? k : row, chunk);
}

void stash_b(uint stage, uint col, uint k, uvec4 chunk) {
    stash_pieces(1, b_index(PIECES * stage, col, k), b_index(1, 0, 0) - B_START, B_ALONG_K == 1 ? k : col, chunk);
}

// Matrix units cut their sums off instead of rounding them. So each fragment's products are summed apart, the
// smallest first, and then added in ordinary arithmetic.
void multiply_row(inout Sum sums[FRAGMENTS_N], Left a[PIECES], Right b[PIECES][FRAGMENTS_N]) {
    const uvec2 TERMS[6] = uvec2[](uvec2(2, 0), uvec2(0, 2), uvec2(1, 1), uvec2(1, 0), uvec2(0, 1), uvec2(0, 0));
    Sum parts[FRAGMENTS_N];
    [[unroll]] for (uint term = 0; term < 6; term++) {
        [[unroll]] for (uint j = 0; j < FRAGMENTS_N; j++) {
            if (term == 0) parts[j] = Sum(0);
            parts[j] = coopMatMulAdd(a[TERMS[term].x], b[TERMS[term].y][j], parts[j]);
        }
    }
    [[unroll]] for (uint j = 0; j < FRAGMENTS_N; j++) sums[j] += parts[j];
}

// Barriers must separate these three.
void clear_peaks() {
    if (gl_LocalInvocationIndex == 0) peaks = uvec4(0);
}

void share_peaks() {
    uvec2 bits = subgroupMax(floatBitsToUint(own_peaks));
    if (subgroupElect()) atomicMax(peaks[0], bits.x), atomicMax(peaks[1], bits.y);
}

// An infinity has no pieces, and the last pieces of numbers below 2^-103 are lost. That shows only if all of an operand
// is nearly so small, or if the other is huge.
bool pieces_suffice() {
    const uint LEAST = (127u - 80u) << 23, MOST = (127u + 40u) << 23;
    uvec2 bits = peaks.xy;
    return all(lessThan(bits, uvec2(MOST))) && all(greaterThanEqual(bits - 1u, uvec2(LEAST)));
}
