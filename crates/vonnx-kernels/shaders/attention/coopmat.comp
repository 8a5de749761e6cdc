// Flash attention on KHR cooperative matrices. Each subgroup takes FRAGMENT_M queries and keeps them in registers.
// A fragment's layout is hidden, so softmax goes through a pad of shared memory that the subgroup has to itself.
// HEAD_SIZE and VALUE_SIZE are rounded up to whole fragments.
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_KHR_shader_subgroup_shuffle : require
#include "common.glsl"
#include "attention/head.glsl"

#define ROW_LANES (SUBGROUP_SIZE / FRAGMENT_M)
#define OWN_CHUNKS (KEYS / CHUNK / ROW_LANES)
#define KEY_FRAGMENTS (KEYS / FRAGMENT_N)
#define VALUE_FRAGMENTS (VALUE_SIZE / FRAGMENT_N)

// Shared memory holds keys, values and the pads, each with an odd pitch in chunks. The queries pass through first.
#define K_WIDTH (HEAD_SIZE / CHUNK)
#define V_WIDTH (VALUE_SIZE / CHUNK)
#define K_PITCH (K_WIDTH | 1)
#define V_PITCH (V_WIDTH | 1)
#define PAD_PITCH ((KEYS < 32 ? 8 : KEYS / 4) + 1)
#define V_START (KEYS * K_PITCH)
#define PADS_START (V_START + KEYS * V_PITCH)
// A row of a pad holds float scores, and then half weights followed by copies of the row's fade.
#define FADE_START (KEYS / CHUNK)

#define ROW_MAJOR gl_CooperativeMatrixLayoutRowMajor
#define Sum coopmat<float, gl_ScopeSubgroup, FRAGMENT_M, FRAGMENT_N, gl_MatrixUseAccumulator>
#define Left coopmat<float16_t, gl_ScopeSubgroup, FRAGMENT_M, FRAGMENT_K, gl_MatrixUseA>
#define Right coopmat<float16_t, gl_ScopeSubgroup, FRAGMENT_K, FRAGMENT_N, gl_MatrixUseB>

layout(local_size_x = THREADS) in;

shared uvec4 chunks[SHARED_CHUNKS];

#define SHARE_OF(rows, width) ((rows * width + THREADS - 1) / THREADS)
#define FETCH(into, rows, width, load, first_row) \
    [[unroll]] for (uint i = 0; i < SHARE_OF(rows, width); i++) { \
        uint at = gl_LocalInvocationIndex + i * THREADS; \
        if (rows * width % THREADS == 0 || at < rows * width) into[i] = load(first_row + at / width, at % width * CHUNK); \
    }
#define STASH(from, rows, width, start) \
    [[unroll]] for (uint i = 0; i < SHARE_OF(rows, width); i++) { \
        uint at = gl_LocalInvocationIndex + i * THREADS; \
        if (rows * width % THREADS == 0 || at < rows * width) chunks[start + at / width * (width | 1) + at % width] = from[i]; \
    }

uvec4 next_keys[SHARE_OF(KEYS, K_WIDTH)], next_values[SHARE_OF(KEYS, V_WIDTH)];
Left queries[HEAD_SIZE / FRAGMENT_K];
Sum sums[VALUE_FRAGMENTS];
// ROW_LANES lanes share a query. They agree on its peak, and each has a part of its total.
uint query, part, pad, pad_row;
float peak, total;

void fetch_keys_and_values(uint first_key) {
    FETCH(next_keys, KEYS, K_WIDTH, load_k, first_key)
    FETCH(next_values, KEYS, V_WIDTH, load_v, first_key)
}

void load_queries() {
    uvec4 loaded[SHARE_OF(QUERIES, K_WIDTH)];
    FETCH(loaded, QUERIES, K_WIDTH, load_q, head.first_query)
    STASH(loaded, QUERIES, K_WIDTH, 0)
    barrier();
    [[unroll]] for (uint i = 0; i < HEAD_SIZE / FRAGMENT_K; i++) {
        coopMatLoad(queries[i], chunks, gl_SubgroupID * FRAGMENT_M * K_PITCH + i * FRAGMENT_K / CHUNK, K_PITCH, ROW_MAJOR);
    }
}

void multiply_queries_by_keys() {
    HOT_LOOP for (uint j = 0; j < KEY_FRAGMENTS; j++) {
        Sum products = Sum(0);
        [[unroll]] for (uint i = 0; i < HEAD_SIZE / FRAGMENT_K; i++) {
            Right keys;
            uint at = j * FRAGMENT_N * K_PITCH + i * FRAGMENT_K / CHUNK;
            coopMatLoad(keys, chunks, at, K_PITCH, gl_CooperativeMatrixLayoutColumnMajor);
            products = coopMatMulAdd(queries[i], keys, products);
        }
        coopMatStore(products, chunks, pad + j * FRAGMENT_N / 4, PAD_PITCH, ROW_MAJOR);
    }
}

// Turns the pad's products into weights and fades.
void softmax_step(uint first_key, vec4 masks[2 * OWN_CHUNKS]) {
    vec4 scores[2 * OWN_CHUNKS];
    int visible = visible_keys(query) - int(first_key + part * OWN_CHUNKS * CHUNK);
    float new_peak = peak;
    [[unroll]] for (int i = 0; i < 2 * OWN_CHUNKS; i++) {
        vec4 products = uintBitsToFloat(chunks[pad_row + 2 * part * OWN_CHUNKS + i]);
        [[unroll]] for (int c = 0; c < 4; c++) {
            scores[i][c] = score(products[c], masks[i][c], 4 * i + c < visible);
            new_peak = max(new_peak, scores[i][c]);
        }
    }
    [[unroll]] for (uint lanes = FRAGMENT_M; lanes < SUBGROUP_SIZE; lanes *= 2) {
        new_peak = max(new_peak, subgroupShuffleXor(new_peak, lanes));
    }
    float reference = reference_for(new_peak), fade = weight(peak, reference);
    peak = new_peak;
    total *= fade;

    subgroupBarrier();
    [[unroll]] for (uint i = 0; i < OWN_CHUNKS; i++) {
        uvec4 halves;
        [[unroll]] for (uint c = 0; c < 4; c++) {
            vec4 quad = scores[2 * i + c / 2];
            vec2 pair = vec2(weight(quad[c % 2 * 2], reference), weight(quad[c % 2 * 2 + 1], reference));
            total += pair.x + pair.y;
            halves[c] = packFloat2x16(f16vec2(pair));
        }
        chunks[pad_row + part * OWN_CHUNKS + i] = halves;
    }
    [[unroll]] for (uint i = 0; i < FRAGMENT_N / 4; i += ROW_LANES) {
        if (i + part < FRAGMENT_N / 4) chunks[pad_row + FADE_START + i + part] = uvec4(floatBitsToUint(fade));
    }
}

void add_weighted_values() {
    Sum fades;
    coopMatLoad(fades, chunks, pad + FADE_START, PAD_PITCH, ROW_MAJOR);
    [[unroll]] for (uint j = 0; j < VALUE_FRAGMENTS; j++) sums[j] = sums[j] * fades;
    HOT_LOOP for (uint key = 0; key < KEYS; key += FRAGMENT_K) {
        Left weights;
        coopMatLoad(weights, chunks, pad + key / CHUNK, PAD_PITCH, ROW_MAJOR);
        [[unroll]] for (uint j = 0; j < VALUE_FRAGMENTS; j++) {
            Right values;
            coopMatLoad(values, chunks, V_START + key * V_PITCH + j * FRAGMENT_N / CHUNK, V_PITCH, ROW_MAJOR);
            sums[j] = coopMatMulAdd(weights, values, sums[j]);
        }
    }
}

// The sums leave through the pad, KEYS columns at a time, with neighbouring lanes on neighbouring columns.
void store_sums() {
    [[unroll]] for (uint lanes = FRAGMENT_M; lanes < SUBGROUP_SIZE; lanes *= 2) total += subgroupShuffleXor(total, lanes);
    [[unroll]] for (uint first = 0; first < VALUE_FRAGMENTS; first += KEY_FRAGMENTS) {
        subgroupBarrier();
        [[unroll]] for (uint j = first; j < min(first + KEY_FRAGMENTS, VALUE_FRAGMENTS); j++) {
            coopMatStore(sums[j], chunks, pad + (j - first) * FRAGMENT_N / 4, PAD_PITCH, ROW_MAJOR);
        }
        subgroupBarrier();
        HOT_LOOP for (uint i = 0; i < FRAGMENT_M * KEYS / 4; i += SUBGROUP_SIZE) {
            uint row = (i + gl_SubgroupInvocationID) / (KEYS / 4), quad = (i + gl_SubgroupInvocationID) % (KEYS / 4);
            store_result(head.first_query + gl_SubgroupID * FRAGMENT_M + row, first * FRAGMENT_N + 4 * quad,
                         uintBitsToFloat(chunks[pad + row * PAD_PITCH + quad]), subgroupShuffle(total, row));
        }
    }
}

void main() {
    if (!select_head()) return;
    uint row = gl_SubgroupInvocationID % FRAGMENT_M;
    query = head.first_query + gl_SubgroupID * FRAGMENT_M + row;
    part = gl_SubgroupInvocationID / FRAGMENT_M;
    pad = PADS_START + gl_SubgroupID * FRAGMENT_M * PAD_PITCH;
    pad_row = pad + row * PAD_PITCH;
    peak = MINUS_INFINITY;
    total = 0;
    [[unroll]] for (uint j = 0; j < VALUE_FRAGMENTS; j++) sums[j] = Sum(0);
    fetch_keys_and_values(0);
    load_queries();
    barrier();

    [[dont_unroll]] for (uint first_key = 0; first_key < head.key_end; first_key += KEYS) {
        STASH(next_keys, KEYS, K_WIDTH, 0)
        STASH(next_values, KEYS, V_WIDTH, V_START)
        vec4 masks[2 * OWN_CHUNKS];
        [[unroll]] for (uint i = 0; i < 2 * OWN_CHUNKS; i++) {
            masks[i] = load_mask_quad(query, first_key + part * OWN_CHUNKS * CHUNK + 4 * i);
        }
        barrier();
        if (first_key + KEYS < head.key_end) fetch_keys_and_values(first_key + KEYS);
        multiply_queries_by_keys();
        subgroupBarrier();
        softmax_step(first_key, masks);
        subgroupBarrier();
        add_weighted_values();
        barrier();
    }
    store_sums();
}
