// A power of two for each line of a tile, which brings the line into the range of pieces.glsl. It is guessed from the
// first step. If the other steps prove a guess far off, the tile is computed again with the right scales.
// Columns that are PRECUT come with their peaks.

// A chunk that does not run along K has an element of each of four lines.
#define OWN_A_LINES (A_ALONG_K == 1 ? A_CHUNKS : 4)
#define OWN_LINES (OWN_A_LINES + (PRECUT == 1 ? 0 : B_ALONG_K == 1 ? B_CHUNKS : 4))
#define EACH_OWN_LINE [[unroll]] for (uint own = 0; own < OWN_LINES; own++)

// By line of the tile: the rows, and then the columns.
#define LINE_QUADS ((TILE_M + TILE_N) / 4)
shared vec4 scales[LINE_QUADS];
// The bits of each line's greatest magnitude, and whether one of its numbers lost digits.
shared uvec4 peaks[LINE_QUADS];
shared uvec4 losses[LINE_QUADS];
// Whether any number left the range of its scale, whether a guess was far off, whether a sum may be wrong, and the
// bits of the greatest scaled peak.
shared uvec4 alarms;
#define is_out_of_range alarms.x
#define is_far_off alarms.y
#define needs_repair alarms.z
#define greatest_peak alarms.w

bool guesses = true, is_repaired = false;
float own_scales[OWN_LINES], own_peaks[OWN_LINES];
uint own_least_ranks[OWN_LINES], precut_peak;

// Past the tile's lines if this thread stages none.
uint own_line(uint own) {
    bool is_b = own >= OWN_A_LINES, along_k = (is_b ? B_ALONG_K : A_ALONG_K) == 1;
    uint index = is_b ? own - OWN_A_LINES : own;
    Place place = a_place(along_k ? index : 0);
#if !PRECUT
    if (is_b) place = b_place(along_k ? index : 0);
#endif
    return place.exists ? (is_b ? TILE_M : 0) + place.line + (along_k ? 0 : index) : ~0u;
}

void watch_chunk(const bool along_k, uint first, uint index, inout uvec4 chunk) {
    [[unroll]] for (uint i = 0; i < 4; i++) {
        uint own = first + (along_k ? index : i);
        own_peaks[own] = max(own_peaks[own], abs(uintBitsToFloat(chunk[i])));
        own_least_ranks[own] = min(own_least_ranks[own], rank(chunk[i]));
        chunk[i] = floatBitsToUint(uintBitsToFloat(chunk[i]) * own_scales[own]);
    }
}

// Also scales the numbers.
void watch(inout Fetched fetched) {
    [[unroll]] for (uint i = 0; i < A_CHUNKS; i++) {
        if (a_place(i).exists) watch_chunk(A_ALONG_K == 1, 0, i, fetched.a[i]);
    }
#if !PRECUT
    [[unroll]] for (uint i = 0; i < B_CHUNKS; i++) {
        if (b_place(i).exists) watch_chunk(B_ALONG_K == 1, OWN_A_LINES, i, fetched.b[i]);
    }
#endif
}

void share_peak(uint own, uint bits) {
    uint line = own_line(own);
    if (line != ~0u) atomicMax(peaks[line / 4][line % 4], bits);
}

void clear_scales() {
    for (uint i = gl_LocalInvocationIndex; i < LINE_QUADS; i += THREADS) peaks[i] = uvec4(0);
    EACH_OWN_LINE own_scales[own] = 1, own_peaks[own] = 0, own_least_ranks[own] = ~0u;
#if PRECUT
    find_pieces();
    precut_peak = column_peak(gl_LocalInvocationIndex % TILE_N);
#endif
    barrier();
}

// A few activations say little of their row, so a subgroup's rows share one guess.
void set_scales(Fetched first) {
    if (guesses) {
        watch(first);
        uint rows = 0;
        [[unroll]] for (uint own = 0; own < OWN_A_LINES; own++) rows = max(rows, floatBitsToUint(own_peaks[own]));
        rows = subgroupMax(rows);
        EACH_OWN_LINE share_peak(own, own < OWN_A_LINES ? rows : floatBitsToUint(own_peaks[own]));
    }
    barrier();
    for (uint i = gl_LocalInvocationIndex; i < LINE_QUADS; i += THREADS) {
        scales[i] = scales_for(peaks[i]);
        peaks[i] = losses[i] = uvec4(0);
    }
    if (gl_LocalInvocationIndex == 0) alarms = uvec4(0);
    barrier();
    EACH_OWN_LINE {
        uint line = min(own_line(own), TILE_M + TILE_N - 1);
        own_scales[own] = scales[line / 4][line % 4];
    }
}

float scaled_peak(uint line) { return uintBitsToFloat(peaks[line / 4][line % 4]) * scales[line / 4][line % 4]; }

bool lost_digits(uint own) { return loses_digits(own_least_ranks[own], own_scales[own]); }

// Whether the column is out of its scale's range.
bool share_precut_peak() {
    uint line = TILE_M + gl_LocalInvocationIndex, peak = precut_peak & ~LOSS_BIT;
    if (gl_LocalInvocationIndex >= TILE_N) return false;
    peaks[line / 4][line % 4] = peak;
    losses[line / 4][line % 4] = uint(peak != precut_peak);
    scales[line / 4][line % 4] = scales_for(uvec4(peak)).x;
    return any(bvec2(peak != precut_peak, !(scaled_peak(line) < MOST_SCALED)));
}

// After the last step. The same in all threads.
bool scales_stand() {
    bool is_out = PRECUT == 1 && share_precut_peak();
    EACH_OWN_LINE is_out = any(bvec3(is_out, lost_digits(own), !(own_peaks[own] * own_scales[own] < MOST_SCALED)));
    if (is_out) atomicOr(is_out_of_range, 1u);
    barrier();
    if (is_out_of_range == 0) return true;

    EACH_OWN_LINE {
        uint line = own_line(own);
        share_peak(own, floatBitsToUint(own_peaks[own]));
        if (line != ~0u && lost_digits(own)) atomicOr(losses[line / 4][line % 4], 1u);
    }
    barrier();
    for (uint line = gl_LocalInvocationIndex; line < TILE_M + TILE_N; line += THREADS) {
        float peak = scaled_peak(line);
        if (!(peak < MOST_SCALED) || (losses[line / 4][line % 4] != 0 && peak < exp2(-4.0))) atomicOr(is_far_off, 1u);
        atomicMax(greatest_peak, floatBitsToUint(peak));
    }
    barrier();
    bool stand = !guesses || is_far_off == 0;
    guesses = false;
    return stand;
}

// Rows and columns count within the tile.
vec4 unscaled(vec4 sums, uint row, uint quad) {
    return sums * uintBitsToFloat(0x7f000000u - floatBitsToUint(scales[row / 4][row % 4] * scales[TILE_M / 4 + quad]));
}
