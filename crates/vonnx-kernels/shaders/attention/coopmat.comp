// Flash attention on KHR cooperative matrices. A fragment's layout is hidden, so softmax goes through the pad.
// A subgroup has one band.
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_KHR_shader_subgroup_shuffle : require
#include "matrix_units.glsl"
#include "common.glsl"
#include "attention/head.glsl"

#define PADS_START V_END
#include "attention/fragments.glsl"

#define ROW_LANES (SUBGROUP_SIZE / FRAGMENT_M)
#define OWN_CHUNKS (KEYS / CHUNK / ROW_LANES)
// A row of the pad holds float products, and then half weights followed by copies of the row's fade.
#define FADE_START (KEYS / CHUNK)

// ROW_LANES lanes share a query. They agree on its peak, and each has a part of its total.
uint query, part, pad_row;
float peak, total;
vec4 masks[2 * OWN_CHUNKS];

void start_softmax() {
    uint row = gl_SubgroupInvocationID % FRAGMENT_M;
    query = first_own_query(0) + row;
    part = gl_SubgroupInvocationID / FRAGMENT_M;
    pad_row = pad + row * PAD_PITCH;
    peak = first_peak();
    total = part == 0 ? SINKS : 0;
}

void prepare_step(uint first_key) {
    [[unroll]] for (uint i = 0; i < 2 * OWN_CHUNKS; i++) {
        masks[i] = load_mask_quad(query, first_key + part * OWN_CHUNKS * CHUNK + 4 * i);
    }
}

// Turns the pad's products into weights and fades.
void softmax_step(uint first_key) {
    vec4 scores[2 * OWN_CHUNKS];
    [[unroll]] for (int i = 0; i < 2 * OWN_CHUNKS; i++) {
        uint at = pad_row - pad + 2 * part * OWN_CHUNKS + i;
        vec4 products = uintBitsToFloat(chunks[team_pad(0) + at]);
        [[unroll]] for (uint slice = 1; slice < SLICES; slice++) {
            products += uintBitsToFloat(chunks[team_pad(slice) + at]);
        }
        [[unroll]] for (int c = 0; c < 4; c++) scores[i][c] = score(products[c], masks[i][c]);
    }
    if (hides_keys(first_key)) {
        // The barrier keeps this a branch. As selections it would cost every step two instructions a score.
        subgroupBarrier();
        int own = int(first_key + part * OWN_CHUNKS * CHUNK);
        int start = first_visible_key(query) - own, end = visible_keys(query) - own;
        [[unroll]] for (int i = 0; i < 8 * OWN_CHUNKS; i++) {
            if (i >= end || (WINDOWED == 1 && i < start)) scores[i / 4][i % 4] = MINUS_INFINITY;
        }
    }
    float new_peak = peak;
    [[unroll]] for (uint i = 0; i < 8 * OWN_CHUNKS; i++) new_peak = max(new_peak, scores[i / 4][i % 4]);
    [[unroll]] for (uint lanes = FRAGMENT_M; lanes < SUBGROUP_SIZE; lanes *= 2) {
        new_peak = max(new_peak, subgroupShuffleXor(new_peak, lanes));
    }
    float reference = reference_for(new_peak), fade = weight(peak, reference);
    peak = new_peak;
    total *= fade;

    team_barrier();
    [[unroll]] for (uint i = 0; i < OWN_CHUNKS; i++) {
        uvec4 halves;
        [[unroll]] for (uint c = 0; c < 4; c++) {
            vec4 quad = scores[2 * i + c / 2];
            vec2 pair = vec2(weight(quad[c % 2 * 2], reference), weight(quad[c % 2 * 2 + 1], reference));
            total += pair.x + pair.y;
#if INPUT_BF16
            halves[c] = pack_bf16(pair.xyxy).x;
#else
            halves[c] = packFloat2x16(f16vec2(pair));
#endif
        }
        chunks[pad_row + part * OWN_CHUNKS + i] = halves;
    }
    [[unroll]] for (uint i = 0; i < FRAGMENT_N / 4; i += ROW_LANES) {
        if (i + part < FRAGMENT_N / 4) chunks[pad_row + FADE_START + i + part] = uvec4(floatBitsToUint(fade));
    }
}

void attend(uint first_key) {
    share_products();
    softmax_step(first_key);
    subgroupBarrier();
    Sum fades;
    coopMatLoad(fades, chunks, pad + FADE_START, PAD_PITCH, ROW_MAJOR);
    fade_sums(0, fades);
    HOT_LOOP for (uint key = 0; key < KEYS; key += FRAGMENT_K) {
        Left weights[BANDS];
        coopMatLoad(weights[0], chunks, pad + key / CHUNK, PAD_PITCH, ROW_MAJOR);
        add_weighted_values(weights, key);
    }
}

void store_band(uint band) {
    [[unroll]] for (uint lanes = FRAGMENT_M; lanes < SUBGROUP_SIZE; lanes *= 2) {
        total += subgroupShuffleXor(total, lanes);
    }
    store_sums(band, total);
}
