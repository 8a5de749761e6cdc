// Stores the sums of halo.comp straight from the registers, where fragments are known to lie in the lanes as NVIDIA's do.
// A lane holds two neighbouring columns in each half of a fragment, of two rows that are eight apart. B's columns are
// staged in the order of `staged_column`, which makes those of two fragments eight neighbours in the result.

layout(buffer_reference, buffer_reference_align = 16) writeonly buffer OutputChunk { uvec4 bits; };
layout(buffer_reference, buffer_reference_align = 8) writeonly buffer OutputPair { uvec2 bits; };

void store_eight(uint64_t address, FinishedQuad low, FinishedQuad high) {
#if OUTPUT_F16
    vec4 even = vec4(low.xz, high.xz), odd = vec4(low.yw, high.yw);
    uvec4 bits;
    [[unroll]] for (uint i = 0; i < 4; i++) bits[i] = packFloat2x16(f16vec2(even[i], odd[i]));
    OutputChunk(address).bits = bits;
#elif OUTPUT_BF16
    OutputChunk(address).bits = bf16_bits(vec4(low.xz, high.xz)) | bf16_bits(vec4(low.yw, high.yw)) << 16;
#elif OUTPUT_BYTE
    OutputPair(address).bits = uvec2(OutputVector(low), OutputVector(high));
#else
    OutputQuad(address).value = low;
    OutputQuad(address + 16).value = high;
#endif
}

// A row of fragments is a row of pixels: its first, and how many exist.
struct Band {
    uint first;
    uint count;
};

Band band_of(uint index) {
    uint y = top + (first_row + index) * SPACING.x;
    return Band((image * args.out_height + y) * args.out_width + left, y < args.out_height ? pixels_across() : 0);
}

uint lane_line(uint lower) { return gl_SubgroupInvocationID / 4 + 8 * lower; }
uint lane_column(uint j) { return first_col + j / 2 * 32 + gl_SubgroupInvocationID % 4 * 8 + j % 2 * 4; }

SumQuad lane_sums(Sum fragment, uint j, uint lower) {
    uint left = BY_ROW == 1 ? 4 * lower : 2 * lower, right = left + (BY_ROW == 1 ? 2 : 4);
    SumQuad quad = SumQuad(fragment[left], fragment[left + 1], fragment[right], fragment[right + 1]);
    return less_zero_points(quad, 0, lane_column(j) / 4);
}

bool lane_exists(Band band, uint j, uint lower) {
    return all(bvec2(lane_line(lower) < band.count, tile.col + lane_column(j) < args.n));
}

// What lies outside the result is computed at its edge, so that no branch keeps the epilogue's loads apart.
void finish_band(Sum fragments[FRAGMENTS_N], Band band) {
    FinishedQuad results[2][FRAGMENTS_N];
    [[unroll]] for (uint at = 0; at < 2 * FRAGMENTS_N; at++) {
        const uint j = at / 2, lower = at % 2;
        uint row = band.count > 0 ? band.first + min(lane_line(lower), band.count - 1) * SPACING.y : 0;
        uint col = min(tile.col + lane_column(j - j % 2), args.n - 8) + j % 2 * 4;
        results[lower][j] = epilogue4(result_row(row), result_col(col), lane_sums(fragments[j], j, lower));
    }
    [[unroll]] for (uint at = 0; at < 2 * FRAGMENTS_N; at += 2) {
        const uint j = at % FRAGMENTS_N, lower = at / FRAGMENTS_N;
        uint64_t address = result_address(band.first + lane_line(lower) * SPACING.y, tile.col + lane_column(j));
        if (lane_exists(band, j, lower)) store_eight(address, results[lower][j], results[lower][j + 1]);
    }
}

void store_partial_band(Sum fragments[FRAGMENTS_N], Band band) {
    [[unroll]] for (uint at = 0; at < 2 * FRAGMENTS_N; at++) {
        const uint j = at % FRAGMENTS_N, lower = at / FRAGMENTS_N;
        uint row = band.first + lane_line(lower) * SPACING.y, col = tile.col + lane_column(j);
        if (lane_exists(band, j, lower)) partial_quad(tile.split, row, col).value = lane_sums(fragments[j], j, lower);
    }
}

void store_sums() {
    if (A_HAS_ZERO == 1) barrier();
    if (args.splits > 1) {
        [[unroll]] for (uint i = 0; i < FRAGMENTS_M; i++) store_partial_band(sums[i], band_of(i));
        return;
    }
#if COSTLY_EPILOGUE
    // Unrolled, it would take longer to compile and be no faster.
    [[dont_unroll]] for (uint i = 0; i < FRAGMENTS_M; i++) {
        // Constant indices keep the sums in registers.
        Sum fragments[FRAGMENTS_N] = sums[0];
        [[unroll]] for (uint other = 1; other < FRAGMENTS_M; other++) {
            if (other == i) fragments = sums[other];
        }
        finish_band(fragments, band_of(i));
    }
#else
    [[unroll]] for (uint i = 0; i < FRAGMENTS_M; i++) finish_band(sums[i], band_of(i));
#endif
}
