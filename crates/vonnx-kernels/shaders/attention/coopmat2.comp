// Flash attention whose softmax stays in registers, through coopmat2's row reductions and conversions.
// Fragments are square. A value that belongs to a query is repeated along its row.
// Two bands are for many keys with neither mask nor cap, and change their peaks only when they must.
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_KHR_shader_subgroup_shuffle : require
#extension GL_KHR_shader_subgroup_vote : require
#extension GL_NV_cooperative_matrix2 : require
#include "matrix_units.glsl"
#include "common.glsl"
#include "attention/head.glsl"

// Without slices, the pads serve only after the last step.
#define PADS_START (SLICES == 1 ? 0 : V_END)
#include "attention/fragments.glsl"

#define Halves coopmat<float16_t, gl_ScopeSubgroup, FRAGMENT_M, FRAGMENT_N, gl_MatrixUseAccumulator>

// Well within f16.
#define GREATEST_WEIGHT 16384.0

Sum peaks[BANDS], totals[BANDS], masks[BANDS][KEY_FRAGMENTS];
Left weights[KEY_FRAGMENTS][BANDS];

float greater(const in float a, const in float b) { return max(a, b); }
float plus(const in float a, const in float b) { return a + b; }

float mask_at(const in uint row, const in uint col, const in float unused, const in uint query, const in uint key) {
    return load_mask(query + row, key + col);
}

float score_at(const in uint row, const in uint col, const in float product, const in float mask) {
    return score(product, mask);
}

float hide_at(const in uint row, const in uint col, const in float score, const in uint query, const in uint key) {
    return sees(query + row, key + col) ? score : MINUS_INFINITY;
}

float greater_at(const in uint row, const in uint col, const in float a, const in float b) { return max(a, b); }

float weight_at(const in uint row, const in uint col, const in float score, const in float peak) {
    return weight(score, reference_for(peak));
}

// Against a peak of -inf it is infinite or NaN.
float bold_weight_at(const in uint row, const in uint col, const in float product, const in float peak) {
    return exp2(fma(product, args.scale * LOG2_E, -peak));
}

void start_softmax() {
    EACH_BAND {
        peaks[band] = Sum(first_peak());
        totals[band] = Sum(float(SINKS) / FRAGMENT_N);
    }
}

void prepare_step(uint first_key) {
    if (STAGED_MASK_ROWS > 0) return;
    EACH_BAND [[unroll]] for (uint j = 0; j < KEY_FRAGMENTS; j++) {
        coopMatPerElementNV(masks[band][j], Sum(0), mask_at, first_own_query(band), first_key + j * FRAGMENT_N);
    }
}

Sum mask_of(uint band, uint fragment) {
#if STAGED_MASK_ROWS
#if MASK_F16
    Halves staged;
#else
    Sum staged;
#endif
    uint at = V_END + first_own_row(band) * MASK_PITCH + fragment * FRAGMENT_N / MASK_CHUNK;
    coopMatLoad(staged, chunks, at, MASK_PITCH, ROW_MAJOR);
    return Sum(staged);
#else
    return masks[band][fragment];
#endif
}

// Over the whole head.
void find_products(uint fragment, out Sum products[BANDS]) {
#if SLICES == 1
    multiply_queries_by_keys(fragment, products);
#else
    [[unroll]] for (uint slice = 0; slice < SLICES; slice++) {
        Sum part;
        coopMatLoad(part, chunks, team_pad(slice) + fragment * FRAGMENT_N / 4, PAD_PITCH, ROW_MAJOR);
        if (slice == 0) products[0] = part;
        else products[0] = products[0] + part;
    }
#endif
}

// Any earlier peak serves as well as the true one while no weight overflows, and then nothing is compared or faded.
// False if one would.
bool weigh_by_old_peaks() {
    Sum added[BANDS];
    [[unroll]] for (uint j = 0; j < KEY_FRAGMENTS; j++) {
        Sum products[BANDS];
        find_products(j, products);
        EACH_BAND {
            Sum wide;
            coopMatPerElementNV(wide, products[band], bold_weight_at, peaks[band]);
            if (j == 0) added[band] = wide;
            else added[band] = added[band] + wide;
            weights[j][band] = Left(wide);
        }
    }
    float own = 0;
    EACH_BAND [[unroll]] for (int i = 0; i < added[band].length(); i++) own += added[band][i];
    bool holds = subgroupAll(own <= GREATEST_WEIGHT);
    if (holds) EACH_BAND totals[band] = totals[band] + added[band];
    return holds;
}

void weigh_by_new_peaks(uint band, uint first_key) {
    Sum scores[KEY_FRAGMENTS];
    [[unroll]] for (uint j = 0; j < KEY_FRAGMENTS; j++) {
        Sum products[BANDS];
        find_products(j, products);
        coopMatPerElementNV(scores[j], products[band], score_at, mask_of(band, j));
    }
    if (hides_keys(first_key)) {
        // The barrier keeps this a branch. As selections it would cost every step two instructions a score.
        subgroupBarrier();
        [[unroll]] for (uint j = 0; j < KEY_FRAGMENTS; j++) {
            coopMatPerElementNV(scores[j], scores[j], hide_at, first_own_query(band), first_key + j * FRAGMENT_N);
        }
    }
    Sum greatest = peaks[band], new_peaks, fades;
    [[unroll]] for (uint j = 0; j < KEY_FRAGMENTS; j++) coopMatPerElementNV(greatest, greatest, greater_at, scores[j]);
    coopMatReduceNV(new_peaks, greatest, gl_CooperativeMatrixReduceRowNV, greater);
    coopMatPerElementNV(fades, peaks[band], weight_at, new_peaks);
    peaks[band] = new_peaks;
    totals[band] = totals[band] * fades;
    fade_sums(band, fades);
    [[unroll]] for (uint j = 0; j < KEY_FRAGMENTS; j++) {
        Sum wide;
        coopMatPerElementNV(wide, scores[j], weight_at, new_peaks);
        totals[band] = totals[band] + wide;
        weights[j][band] = Left(wide);
    }
}

void attend(uint first_key) {
    if (SLICES > 1) share_products();
#if BANDS == 1
    weigh_by_new_peaks(0, first_key);
#else
    if (any(bvec2(first_key == head.key_start, hides_keys(first_key))) || !weigh_by_old_peaks()) {
        weigh_by_new_peaks(0, first_key);
        weigh_by_new_peaks(1, first_key);
    }
#endif
    [[unroll]] for (uint j = 0; j < KEY_FRAGMENTS; j++) add_weighted_values(weights[j], j * FRAGMENT_N);
}

#if OUTPUT_F16 && ACCESS == WHOLE && SLICES == 1
layout(buffer_reference, buffer_reference_align = 16) writeonly buffer OutputChunk { uvec4 bits; };

float normalised_at(const in uint row, const in uint col, const in float sum, const in float total) {
    return normalised(sum, total);
}

// The results are finished in registers, so the pad only puts their columns side by side.
void store_band(uint band) {
    const uint width = min(2 * PAD_COLUMNS, VALUE_SIZE) / CHUNK, together = width * CHUNK / FRAGMENT_N;
    Sum whole;
    coopMatReduceNV(whole, totals[band], gl_CooperativeMatrixReduceRowNV, plus);
    Halves results[VALUE_FRAGMENTS];
    [[unroll]] for (uint j = 0; j < VALUE_FRAGMENTS; j++) {
        Sum wide;
        coopMatPerElementNV(wide, sums[band][j], normalised_at, whole);
        results[j] = Halves(wide);
    }
    uint end = min(head.first_value + VALUE_SIZE, args.value_size);
    [[dont_unroll]] for (uint first = 0; first < VALUE_FRAGMENTS; first += together) {
        subgroupBarrier();
        [[unroll]] for (uint j = 0; j < VALUE_FRAGMENTS; j++) {
            uint at = pad + j % together * FRAGMENT_N / CHUNK;
            if (j - j % together == first) coopMatStore(results[j], chunks, at, PAD_PITCH, ROW_MAJOR);
        }
        subgroupBarrier();
        [[unroll]] for (uint i = 0; i < FRAGMENT_M * width; i += SUBGROUP_SIZE) {
            uint row = (i + gl_SubgroupInvocationID) / width, chunk = (i + gl_SubgroupInvocationID) % width;
            uvec2 at = uvec2(first_own_query(band) + row, head.first_value + first * FRAGMENT_N + chunk * CHUNK);
            uvec4 bits = chunks[pad + row * PAD_PITCH + chunk];
            if (all(lessThan(at, uvec2(args.q_len, end)))) OutputChunk(result_address(at.x, at.y)).bits = bits;
        }
    }
}
#else
void store_band(uint band) {
    Sum whole;
    coopMatReduceNV(whole, totals[band], gl_CooperativeMatrixReduceRowNV, plus);
    subgroupBarrier();
    coopMatStore(whole, chunks, pad, PAD_PITCH, ROW_MAJOR);
    subgroupBarrier();
    store_sums(band, uintBitsToFloat(chunks[pad + gl_SubgroupInvocationID % FRAGMENT_M * PAD_PITCH].x));
}
#endif
