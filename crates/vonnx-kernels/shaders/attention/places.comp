// Flash attention whose softmax stays in registers, where it is known which lane holds which score.
// Four lanes share two queries of each band, and agree on their peaks.
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_KHR_shader_subgroup_shuffle : require
#extension GL_KHR_shader_subgroup_vote : require
#include "matrix_units.glsl"
#include "common.glsl"
#include "lanes.glsl"
#include "attention/head.glsl"

// Without slices, the pads serve only after the last step.
#define PADS_START (SLICES == 1 ? 0 : V_END)
#include "attention/fragments.glsl"

#define Halves coopmat<float16_t, gl_ScopeSubgroup, FRAGMENT_M, FRAGMENT_N, gl_MatrixUseAccumulator>
#define Ones coopmat<Half, gl_ScopeSubgroup, 16, 8, gl_MatrixUseB>
#define EACH_FRAGMENT [[unroll]] for (uint j = 0; j < KEY_FRAGMENTS; j++)
#define EACH_ELEMENT [[unroll]] for (uint i = 0; i < 8; i++)

// An earlier peak serves as well as the true one until a weight would pass 2 to this power, well within f16.
#define GREATEST_EXPONENT 8.0
// NVIDIA's compiler copies the sums around that test. With wider values it spills them, which costs more than rescaling.
#define IS_LAZY (OWN_VALUES < 64)
// Peaks start here, as nothing can be subtracted from -inf.
#define LOWEST -3.40282347e38

vec2 peaks[BANDS];
// The matrix units add up the weights, so that their rounding cancels. A lane has each of its two totals twice.
coopmat<float, gl_ScopeSubgroup, 16, 8, gl_MatrixUseAccumulator> totals[BANDS];
Sum masks[BANDS][KEY_FRAGMENTS], scores[BANDS][KEY_FRAGMENTS];

uint lane_key(uint fragment, uint i) { return fragment * FRAGMENT_N + gl_SubgroupInvocationID % 4 * 2 + IS_SECOND(i) * 8 + i % 2; }
vec2 totals_of(uint band) { return vec2(totals[band][0], totals[band][2]); }

void start_softmax() {
    bool has_sink = SINKS == 1 && first_peak() != MINUS_INFINITY;
    EACH_BAND {
        peaks[band] = vec2(has_sink ? first_peak() : LOWEST);
        [[unroll]] for (uint i = 0; i < 4; i++) totals[band][i] = float(has_sink);
    }
}

void prepare_step(uint first_key) {
    if (MASKED == 0 || STAGED_MASK_ROWS > 0) return;
    EACH_BAND EACH_FRAGMENT EACH_ELEMENT {
        masks[band][j][i] = load_mask(first_own_query(band) + lane_row(IS_LOWER(i)), first_key + lane_key(j, i));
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
    return MASKED == 1 ? masks[band][fragment] : Sum(0);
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

void find_scores() {
    if (SLICES > 1) share_products();
    [[unroll]] for (uint j = 0; j < KEY_FRAGMENTS; j++) {
        Sum products[BANDS];
        find_products(j, products);
        EACH_BAND {
            Sum mask = mask_of(band, j);
            EACH_ELEMENT scores[band][j][i] = score(products[band][i], mask[i]);
        }
    }
}

void hide_scores(uint first_key) {
    // The barrier keeps this a branch. As selections it would cost every step two instructions a score.
    subgroupBarrier();
    EACH_BAND EACH_FRAGMENT EACH_ELEMENT {
        bool is_seen = sees(first_own_query(band) + lane_row(IS_LOWER(i)), first_key + lane_key(j, i));
        scores[band][j][i] = mix(MINUS_INFINITY, scores[band][j][i], is_seen);
    }
}

Sum along_rows(vec2 values) {
    Sum fragment = Sum(0);
    EACH_ELEMENT fragment[i] = values[IS_LOWER(i)];
    return fragment;
}

void raise_peaks() {
    vec2 greatest[BANDS] = peaks;
    bool must = false;
    EACH_BAND {
        EACH_FRAGMENT EACH_ELEMENT greatest[band][IS_LOWER(i)] = max(greatest[band][IS_LOWER(i)], scores[band][j][i]);
        [[unroll]] for (uint lower = 0; lower < 2; lower++) {
            must = any(bvec2(must, exponent(greatest[band][lower], peaks[band][lower]) > GREATEST_EXPONENT));
        }
    }
    if (IS_LAZY && !subgroupAny(must)) return;
    EACH_BAND {
        vec2 peak = max(greatest[band], subgroupShuffleXor(greatest[band], 1));
        peak = max(peak, subgroupShuffleXor(peak, 2));
        vec2 fades = vec2(weight(peaks[band].x, peak.x), weight(peaks[band].y, peak.y));
        [[unroll]] for (uint i = 0; i < 4; i++) totals[band][i] *= fades[i / 2];
        fade_sums(band, along_rows(fades));
        peaks[band] = peak;
    }
}

Left weights_of(uint band, uint fragment) {
    Left weights = Left(Half(0.0));
    [[unroll]] for (uint at = 0; at < 8; at += 2) {
        float reference = peaks[band][IS_LOWER(at)];
        vec2 wide = vec2(weight(scores[band][fragment][at], reference), weight(scores[band][fragment][at + 1], reference));
#if INPUT_BF16
        // A conversion to bf16 may cut digits off, and NVIDIA's does. Adding 2^16 times the weight rounds them away.
        precise vec2 raised = fma(wide, vec2(65536), wide), rounded = fma(wide, vec2(-65536), raised);
        wide = rounded;
#endif
        HalfPair pair = HalfPair(wide);
        weights[at] = pair.x, weights[at + 1] = pair.y;
    }
    return weights;
}

void add_values() {
    [[unroll]] for (uint j = 0; j < KEY_FRAGMENTS; j++) {
        Left weights[BANDS];
        EACH_BAND weights[band] = weights_of(band, j);
        add_weighted_values(weights, j * FRAGMENT_N);
        EACH_BAND totals[band] = coopMatMulAdd(weights[band], Ones(Half(1.0)), totals[band]);
    }
}

void attend(uint first_key) {
    find_scores();
    if (hides_keys(first_key)) hide_scores(first_key);
    raise_peaks();
    add_values();
}

#if BANDS == 2
#include "attention/plain_steps.glsl"
#endif

#if ACCESS == WHOLE && SLICES == 1
layout(buffer_reference, buffer_reference_align = 16) writeonly buffer OutputChunk { uvec4 bits; };

#if INPUT_BF16
// Sums cannot have this type.
#define Results Left

Results narrowed(Sum wide) {
    Results results = Results(Half(0.0));
    [[unroll]] for (uint at = 0; at < 8; at += 2) {
        HalfPair pair = as_half_pair(pack_bf16(vec4(wide[at], wide[at + 1], 0, 0)).x);
        results[at] = pair.x, results[at + 1] = pair.y;
    }
    return results;
}
#else
#define Results Halves
#define narrowed Halves
#endif

// The results are finished in registers, so the pad only puts their columns side by side.
void store_band(uint band) {
    const uint width = min(2 * PAD_COLUMNS, VALUE_SIZE) / CHUNK, together = width * CHUNK / FRAGMENT_N;
    vec2 both = totals_of(band);
    Results results[VALUE_FRAGMENTS];
    [[unroll]] for (uint j = 0; j < VALUE_FRAGMENTS; j++) {
        Sum own = sums[band][j];
        EACH_ELEMENT own[i] = normalised(own[i], both[IS_LOWER(i)]);
        results[j] = narrowed(own);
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
    vec2 both = subgroupShuffle(totals_of(band), gl_SubgroupInvocationID % 8 * 4);
    store_sums(band, gl_SubgroupInvocationID % FRAGMENT_M < 8 ? both.x : both.y);
}
#endif
