// As keys.glsl, on matrix units whose places are known. A subgroup takes 16 keys in a step, for up to 8 rows at once.
// Queries and weights enter as two f16 each, the second being what the first leaves over, so they keep f32's digits.
//
// Lane 4 g + t has a quarter of row g's query, and its scores of four keys. Those are in the places of a right fragment,
// so the values go on the left, and leave it with sums of the rows 2 t and 2 t + 1.
#include "lanes.glsl"

#define Left coopmat<float16_t, gl_ScopeSubgroup, 16, 16, gl_MatrixUseA>
#define Right coopmat<float16_t, gl_ScopeSubgroup, 16, 8, gl_MatrixUseB>
#define Sum coopmat<float, gl_ScopeSubgroup, 16, 8, gl_MatrixUseAccumulator>

#define STEP 16
#define FETCHES_EARLY true
// Four lanes share a key, and eight a value.
#define KEY_CHUNKS (CHUNKS / 4)
#define VALUE_CHUNKS (CHUNKS / 8)
#define own_row (gl_SubgroupInvocationID / 4)
#define quarter (gl_SubgroupInvocationID % 4)
// A rotation may take a query past f16's range.
#define QUERY_SCALE 0.5

Left queries[2 * KEY_CHUNKS];
// For each word of a lane's chunks of a value. Its first column is the fragment's upper row.
Sum sums[4 * VALUE_CHUNKS];
// A row's total is shared out among its four lanes.
float peak, total;

uint key_quad(uint i) { return (i / 2 * 4 + quarter) * 2 + i % 2; }
uint value_quad(uint i) { return (i / 2 * 8 + own_row) * 2 + i % 2; }
uint own_key(uint i) { return i / 2 * 8 + quarter * 2 + i % 2; }

// A float's first 11 digits, and the rest.
vec4 leading(vec4 x) { return uintBitsToFloat(floatBitsToUint(x) & 0xffffe000u); }

float over_row(float x) {
    x += subgroupShuffleXor(x, 1);
    return x + subgroupShuffleXor(x, 2);
}

// What the lanes of this lane's rows of sums have.
vec2 of_summed_rows(float x) { return vec2(subgroupShuffle(x, 8 * quarter), subgroupShuffle(x, 8 * quarter + 4)); }

Right right_of(f16vec4 halves) {
    Right fragment;
    [[unroll]] for (uint i = 0; i < 4; i++) fragment[i] = halves[i];
    return fragment;
}

void start_softmax(bool with_new_key) {
    float product = 0;
    [[unroll]] for (uint i = 0; i < queries.length(); i++) {
        vec4 query = fresh[min(own_row, ROWS - 1) * QUADS + key_quad(i)];
        if (with_new_key) product += dot(query, fresh[ROWS * QUADS + key_quad(i)]);
        vec4 high = leading(query * QUERY_SCALE), low = query * QUERY_SCALE - high;
        [[unroll]] for (uint at = 0; at < 8; at++) {
            queries[i][at] = float16_t((IS_LOWER(at) == 1 ? low : high)[2 * IS_SECOND(at) + at % 2]);
        }
    }
    product = over_row(product);
    peak = with_new_key ? score(product) : MINUS_INFINITY;
    total = exp2(peak - reference_for(peak));
    vec2 weights = of_summed_rows(total);
    if (quarter != 0) total = 0;
    [[unroll]] for (uint i = 0; i < sums.length(); i++) {
        vec4 value = with_new_key ? fresh[(ROWS + 1) * QUADS + value_quad(i / 2)] : vec4(0);
        [[unroll]] for (uint at = 0; at < 4; at++) sums[i][at] = weights[at % 2] * value[i % 2 * 2 + at / 2];
    }
}

struct Fetched {
    uvec4 keys[2][KEY_CHUNKS];
    uvec4 values[4][VALUE_CHUNKS];
};

// Rows from `end` on may hold NaN, so the one before them stands in.
Fetched fetch(uint first, uint end) {
    uint64_t keys = cache_address(KEY, entry, kv_head, 0), values = cache_address(VALUE, entry, kv_head, 0);
    uint last = max(end, 1) - 1;
    Fetched fetched;
    [[unroll]] for (uint i = 0; i < 2; i++) {
        uint64_t key = keys + uint64_t(min(first + lane_row(i), last) * CHUNKS + quarter) * 16;
        [[unroll]] for (uint chunk = 0; chunk < KEY_CHUNKS; chunk++) fetched.keys[i][chunk] = InputChunk(key + 64 * chunk).bits;
    }
    [[unroll]] for (uint i = 0; i < 4; i++) {
        uint64_t value = values + uint64_t(min(first + own_key(i), last) * CHUNKS + own_row) * 16;
        [[unroll]] for (uint chunk = 0; chunk < VALUE_CHUNKS; chunk++) fetched.values[i][chunk] = InputChunk(value + 128 * chunk).bits;
    }
    return fetched;
}

void attend(Fetched fetched, uint first, uint end) {
    vec4 scores;
    [[unroll]] for (uint i = 0; i < 2; i++) {
        Sum products = Sum(0);
        [[unroll]] for (uint k = 0; k < queries.length(); k++) {
            uvec2 words = k % 2 == 0 ? fetched.keys[i][k / 2].xy : fetched.keys[i][k / 2].zw;
            products = coopMatMulAdd(queries[k], right_of(f16vec4(unpackFloat2x16(words.x), unpackFloat2x16(words.y))), products);
        }
        [[unroll]] for (uint at = 0; at < 2; at++) {
            float product = (products[at] + products[at + 2]) / QUERY_SCALE;
            scores[2 * i + at] = first + own_key(2 * i + at) < end ? score(product) : MINUS_INFINITY;
        }
    }
    float greatest = max(max(max(scores.x, scores.y), max(scores.z, scores.w)), peak);
    greatest = max(greatest, subgroupShuffleXor(greatest, 1));
    greatest = max(greatest, subgroupShuffleXor(greatest, 2));
    float fading = exp2(peak - reference_for(greatest));
    vec4 weights = exp2(scores - reference_for(greatest));
    peak = greatest, total = total * fading + dot(weights, vec4(1));

    vec2 factors = of_summed_rows(fading);
    Right high = right_of(f16vec4(leading(weights))), low = right_of(f16vec4(weights - leading(weights)));
    [[unroll]] for (uint i = 0; i < sums.length(); i++) {
        Left values;
        [[unroll]] for (uint at = 0; at < 8; at++) {
            values[at] = unpackFloat2x16(fetched.values[2 * IS_SECOND(at) + at % 2][i / 4][i % 4])[IS_LOWER(at)];
        }
        // Matrix units cut their sums off, which over a long context would add up.
        Sum step = coopMatMulAdd(values, high, coopMatMulAdd(values, low, Sum(0)));
        [[unroll]] for (uint at = 0; at < 4; at++) sums[i][at] = fma(sums[i][at], factors[at % 2], step[at]);
    }
}

void share_findings() {
    total = over_row(total);
    if (quarter == 0 && own_row < ROWS) found[(gl_SubgroupID * ROWS + own_row) * (QUADS + 1) + QUADS] = vec4(peak, total, 0, 0);
    [[unroll]] for (uint at = 0; at < 2; at++) {
        uint row = 2 * quarter + at;
        [[unroll]] for (uint i = 0; i < 2 * VALUE_CHUNKS; i++) {
            vec4 quad = vec4(sums[2 * i][at], sums[2 * i][at + 2], sums[2 * i + 1][at], sums[2 * i + 1][at + 2]);
            if (row < ROWS) found[(gl_SubgroupID * ROWS + row) * (QUADS + 1) + value_quad(i)] = quad;
        }
    }
}
