// Finds the sums of a slab that pieces.glsl may have got wrong, and takes those again in plain f32.

// A number that is too small for its scale is off by at most 2^-36. A sum stands if K's square root of such errors
// come to less than its last two bits, so none is further off than a plain sum of K terms may be.
float least_sure_sum() { return exp2(-14.0) * sqrt(float(tile.k_end - tile.k_begin)); }

// A quick test in registers, which nearly always spares the slabs theirs. A barrier must follow.
// A sum may be small only because its terms cancel. Its low part then shows that they are large: that is at most twice
// their magnitudes, and 2^-14 of a peak for each number that is too small.
void suspect_sums() {
    if (is_out_of_range == 0) return;
    float peak = uintBitsToFloat(greatest_peak), of_small_numbers = exp2(-14.0) * float(tile.k_end - tile.k_begin);
    vec2 least = 2 * peak * vec2(least_sure_sum(), 2 * least_sure_sum() + of_small_numbers);
    bool is_suspect = SLICES > 1 || !(peak < MOST_SCALED);
    EACH_SUM [[unroll]] for (uint at = 0; at < sums[0][0].length(); at++) {
        is_suspect = any(bvec2(is_suspect, all(lessThan(abs(vec2(sums[i][j][at], lows[i][j][at])), least))));
    }
    if (is_suspect) atomicOr(needs_repair, 1u);
}

bool is_in_doubt(vec4 sums, uint row, uint quad) {
    uint at = TILE_M / 4 + quad;
    float row_peak = scaled_peak(row), row_loss = losses[row / 4][row % 4];
    vec4 column_peaks = uintBitsToFloat(peaks[at]) * scales[at];
    vec4 least = least_sure_sum() * (row_loss * column_peaks + vec4(losses[at]) * row_peak);
    return any(lessThan(abs(sums), least)) || !all(lessThan(column_peaks, vec4(MOST_SCALED))) || !(row_peak < MOST_SCALED);
}

// The subgroup shares out K.
vec4 plain_sums(uint row, uint col) {
    const uint AT_ONCE = UNROLLS == 1 ? 4 : 1;
    uvec4 columns = min(col + uvec4(0, 1, 2, 3), args.n - 1) * args.b_col_stride;
    vec4 sums = vec4(0);
    [[dont_unroll]] for (uint first = tile.k_begin; first < tile.k_end; first += AT_ONCE * gl_SubgroupSize) {
        [[unroll]] for (uint i = 0; i < AT_ONCE; i++) {
            uint own = first + i * gl_SubgroupSize + gl_SubgroupInvocationID, k = min(own, tile.k_end - 1);
            vec4 b;
            [[unroll]] for (uint j = 0; j < 4; j++) b[j] = load_element(tile.b, columns[j] + k * args.b_k_stride);
            sums = mix(sums, fma(vec4(a_element(row, k)), b, sums), bvec4(own < tile.k_end));
        }
    }
    return subgroupAdd(sums);
}

// Leaves the sums unscaled, in the first slice. `first_row` counts within the tile.
void repair_slab(uint first_row) {
    const uint QUADS = TILE_N / 4;
    [[dont_unroll]] for (uint first = gl_SubgroupID * gl_SubgroupSize; first < SLAB_ROWS * QUADS; first += THREADS) {
        uint index = first + gl_SubgroupInvocationID, row = min(index / QUADS, SLAB_ROWS - 1), quad = index % QUADS;
        bool exists = index < SLAB_ROWS * QUADS && tile.row + first_row + row < args.m && tile.col + 4 * quad < args.n;
        vec4 sums = slab_sum(row, quad);
        bool waits = exists && is_in_doubt(sums, first_row + row, quad);
        sums = unscaled(sums, first_row + row, quad);
        [[dont_unroll]] for (uint next; (next = subgroupMin(waits ? index : ~0u)) != ~0u;) {
            vec4 plain = plain_sums(tile.row + first_row + next / QUADS, tile.col + next % QUADS * 4);
            if (index == next) sums = plain, waits = false;
        }
        if (exists) write_chunk(slab_index(0, row, quad), floatBitsToUint(sums));
    }
}
