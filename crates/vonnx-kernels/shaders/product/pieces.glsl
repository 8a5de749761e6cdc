// f32 on the matrix units. A scaled float is one f16 plus a 2048th of another, to within its last bit, and three
// products of those pieces keep its digits. scales.glsl finds the scales, and repair.glsl mends what they cannot cover.

#define LOW_SCALE 2048.0

// Four pieces are half of a cell. `first` is their place along the axis that they run along.
void write_pieces(uint cell, uint first, uvec2 pairs) {
    uint word = first / 4 % 2 * 2;
    cells[cell][word] = pairs.x, cells[cell][word + 1] = pairs.y;
}

uvec2 nearest_halves(vec4 x) { return uvec2(packFloat2x16(f16vec2(x.xy)), packFloat2x16(f16vec2(x.zw))); }

void stash_pieces(uint cell, const uint plane_cells, uint first, uvec4 chunk) {
    vec4 x = uintBitsToFloat(chunk);
    // A conversion there and back may be optimised away, so it passes an `or` with a bit that K never has.
    uvec2 high = nearest_halves(x) | args.k >> 31;
    precise vec4 rest = (x - vec4(unpackHalf2x16(high.x), unpackHalf2x16(high.y))) * LOW_SCALE;
    write_pieces(cell, first, high);
    write_pieces(cell + plane_cells, first, nearest_halves(rest));
}

void stash_a(uint stage, uint row, uint k, uvec4 chunk) {
    stash_pieces(a_index(PIECES * stage, row, k), a_index(1, 0, 0), A_ALONG_K == 1 ? k : row, chunk);
}

void stash_b(uint stage, uint col, uint k, uvec4 chunk) {
    stash_pieces(b_index(PIECES * stage, col, k), b_index(1, 0, 0) - B_START, B_ALONG_K == 1 ? k : col, chunk);
}

// The products with a low piece, which are too small for their rounding to matter.
Sum lows[FRAGMENTS_M][FRAGMENTS_N];

// Matrix units cut their sums off instead of rounding them. So a step's products of high pieces are summed apart, and
// then added in ordinary arithmetic.
void multiply(uint stage) {
    const uint DEPTH = TILE_K / SLICES / FRAGMENT_K;
    uint a_start = a_index(PIECES * stage, subgroup_m * FRAGMENT_M, slice * DEPTH * FRAGMENT_K);
    uint b_start = b_index(PIECES * stage, subgroup_n * PART_N, slice * DEPTH * FRAGMENT_K) - B_START;
    Right b[DEPTH][FRAGMENTS_N][PIECES];
    [[unroll]] for (uint at = 0; at < DEPTH * FRAGMENTS_N * PIECES; at++) {
        const uint k = at / PIECES / FRAGMENTS_N, j = at / PIECES % FRAGMENTS_N, piece = at % PIECES;
        coopMatLoad(b[k][j][piece], cells, b_start + b_index(piece, j * FRAGMENT_N, k * FRAGMENT_K), B_PITCH, B_LAYOUT);
    }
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
                lows[i][j] = coopMatMulAdd(a[0], b[k][j][1], lows[i][j]);
                highs[j] = coopMatMulAdd(a[0], b[k][j][0], highs[j]);
            }
            [[unroll]] for (uint j = 0; j < FRAGMENTS_N; j++) lows[i][j] = coopMatMulAdd(a[1], b[k][j][0], lows[i][j]);
        }
        [[unroll]] for (uint j = 0; j < FRAGMENTS_N; j++) sums[i][j] += highs[j];
    }
}
