// halo.comp for groups of DIAGONAL channels, which are too small for a fragment. A tile takes several as one group, whose
// weights are zero off the diagonal. K counts that group's channels, but B holds only the real weights.

// Where a filter's own channels start among the tile's.
uint first_channel(uint col) { return col / DIAGONAL * DIAGONAL; }

uvec4 load_diagonal(uint col, uint tap, uint chunk) {
    uint first = col * args.b_col_stride + tap * DIAGONAL, offset = chunk * CHUNK - first_channel(col);
    if (DIAGONAL >= CHUNK) return load_chunk(WHOLE, tile.b, first + offset, 1, tap < TAPS && offset < DIAGONAL ? CHUNK : 0);
    uvec2 own = load_chunk(HALVES, tile.b, first, 1, tap < TAPS && col / CHUNK == chunk ? DIAGONAL : 0).xy;
    return offset == 0 ? uvec4(own, 0, 0) : uvec4(0, 0, own);
}

// Those zeros make NaN of another group's infinity, and spread its NaN.
shared uvec4 alarms;
#define is_spoiled alarms.x

void look_for_nan() {
    float total = 0;
    [[unroll]] for (uint i = 0; i < FRAGMENTS_M * FRAGMENTS_N; i++) {
        [[unroll]] for (uint at = 0; at < sums[0][0].length(); at++) total += sums[i / FRAGMENTS_N][i % FRAGMENTS_N][at];
    }
    if (DIAGONAL < FRAGMENT_K && isnan(total)) atomicOr(is_spoiled, 1u);
}

Band band_of(uint index);

void store_plain_sums() {
    [[dont_unroll]] for (uint at = gl_SubgroupInvocationID; at < PART_M * PART_N / 4; at += LANES) {
        Band band = band_of(at / (FRAGMENT_M * PART_N / 4));
        uint line = at / (PART_N / 4) % FRAGMENT_M, row = band.first + line * band.step, col = first_col + at % (PART_N / 4) * 4;
        if (line >= band.count) continue;
        vec4 plain = vec4(0);
        [[dont_unroll]] for (uint k = 0; k < TAPS * DIAGONAL && !all(isnan(plain)); k++) {
            float pixel = a_element(row, k / DIAGONAL * TILE_K + first_channel(col) + k % DIAGONAL);
            [[unroll]] for (uint j = 0; j < 4; j++) plain[j] = fma(pixel, load_element(tile.b, (col + j) * args.b_col_stride + k), plain[j]);
        }
        finish_quad(row, col, plain);
    }
}
