// Flash attention in f32 on the matrix units, where the places of a fragment's elements are known.
// A float is the sum of three bf16, which have its range and so need no scales. Six products of those keep its digits.
//
// Keys and columns are staged in an order that makes a lane's four of each fragment neighbours.
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_KHR_shader_subgroup_shuffle : require
#extension GL_EXT_bfloat16 : require
#define SPLITS_KEYS
#include "common.glsl"
#include "lanes.glsl"
#include "attention/head.glsl"

#define Sum coopmat<float, gl_ScopeSubgroup, 16, 16, gl_MatrixUseAccumulator>
#define Left coopmat<bfloat16_t, gl_ScopeSubgroup, 16, 16, gl_MatrixUseA>
#define Right coopmat<bfloat16_t, gl_ScopeSubgroup, 16, 16, gl_MatrixUseB>

#define PIECES 3
#define KEY_FRAGMENTS (KEYS / 16)
// A key's or a value's row has its pieces side by side, and an odd pitch in chunks.
#define PITCH(size) (PIECES * size / 8 + 1)
#define V_START (KEYS * PITCH(HEAD_SIZE))

layout(local_size_x = THREADS) in;

shared uvec4 chunks[SHARED_CHUNKS];

Left queries[HEAD_SIZE / 16][PIECES];
// By fragment, for the lane's upper and lower row. A row's total is shared out among its four lanes.
vec4 scores[KEY_FRAGMENTS][2], sums[VALUE_SIZE / 16][2];
vec2 peaks, totals;

uint own_query(uint lower) { return head.first_query + 16 * gl_SubgroupID + lane_row(lower); }
uint own_quad(uint fragment) { return 16 * fragment + gl_SubgroupInvocationID % 4 * 4; }

// NVIDIA's compiler takes more instructions for a conversion.
bf16vec2 leading_halves(vec2 x) {
    uvec2 bits = floatBitsToUint(x);
    return uintBitsToBFloat16EXT(unpack16((bits.y & 0xffff0000u) + (bits.x >> 16)));
}

// The first piece is cut off, so that it cannot overflow. The second is rounded, so that what is left out has no bias.
void cut(vec2 x, out bf16vec2 pieces[PIECES]) {
    vec2 first = uintBitsToFloat(floatBitsToUint(x) & 0xffff0000u);
    precise vec2 rest = x - first;
    vec2 second = uintBitsToFloat(floatBitsToUint(rest) + 0x8000u & 0xffff0000u);
    precise vec2 third = rest - second;
    pieces = bf16vec2[](leading_halves(first), leading_halves(second), leading_halves(third));
}

void cut_rows(vec4 rows[2], out Left fragments[PIECES]) {
    EACH(piece, PIECES) fragments[piece] = Left(bfloat16_t(0.0));
    [[unroll]] for (uint at = 0; at < 8; at += 2) {
        bf16vec2 pieces[PIECES];
        cut(IS_SECOND(at) == 1 ? rows[IS_LOWER(at)].zw : rows[IS_LOWER(at)].xy, pieces);
        EACH(piece, PIECES) fragments[piece][at] = pieces[piece].x, fragments[piece][at + 1] = pieces[piece].y;
    }
}

void stash_quad(uint start, const uint size, uint at, uvec4 quad) {
    uint key = at / (size / 4), col = at % (size / 4), row = (key & ~14u) | (key & 2) << 2 | (key & 12) >> 1;
    EACH(i, 2) {
        bf16vec2 pieces[PIECES];
        cut(uintBitsToFloat(i == 1 ? quad.zw : quad.xy), pieces);
        EACH(piece, PIECES) {
            chunks[start + row * PITCH(size) + piece * size / 8 + col / 4 * 2 + i][col % 4] = pack32(bfloat16BitsToUintEXT(pieces[piece]));
        }
    }
}

struct Fetched {
    uvec4 keys[SHARE_OF(KEYS * HEAD_SIZE / 4)];
    uvec4 values[SHARE_OF(KEYS * VALUE_SIZE / 4)];
};

Fetched fetch(uint first_key) {
    Fetched fetched;
    EACH_OWN(KEYS * HEAD_SIZE / 4) fetched.keys[i] = load_k(first_key + at / (HEAD_SIZE / 4), at % (HEAD_SIZE / 4) * 4);
    EACH_OWN(KEYS * VALUE_SIZE / 4) fetched.values[i] = load_v(first_key + at / (VALUE_SIZE / 4), at % (VALUE_SIZE / 4) * 4);
    return fetched;
}

void stash(Fetched fetched) {
    EACH_OWN(KEYS * HEAD_SIZE / 4) stash_quad(0, HEAD_SIZE, at, fetched.keys[i]);
    EACH_OWN(KEYS * VALUE_SIZE / 4) stash_quad(V_START, VALUE_SIZE, at, fetched.values[i]);
}

// Matrix units cut their sums off, so the many small products are summed apart from the large one.
void multiply(Left a[PIECES], Right b[PIECES], inout Sum large, inout Sum small) {
    large = coopMatMulAdd(a[0], b[0], large);
    EACH(i, PIECES) EACH(j, PIECES) if (i + j > 0 && i + j < PIECES) small = coopMatMulAdd(a[i], b[j], small);
}

// An infinity is all in its first piece, and leaves NaN in the others.
vec4 joined(Sum large, Sum small, const uint lower) {
    vec4 first = LANE_QUAD(vec4, large, lower);
    return mix(first + LANE_QUAD(vec4, small, lower), first, isinf(first));
}

// The masks are in `scores`.
void find_scores(uint first_key) {
    EACH(fragment, KEY_FRAGMENTS) {
        Sum large = Sum(0), small = Sum(0);
        EACH(k, HEAD_SIZE / 16) {
            Right keys[PIECES];
            EACH(piece, PIECES) {
                uint at = 16 * fragment * PITCH(HEAD_SIZE) + piece * HEAD_SIZE / 8 + 2 * k;
                coopMatLoad(keys[piece], chunks, at, PITCH(HEAD_SIZE), gl_CooperativeMatrixLayoutColumnMajor);
            }
            multiply(queries[k], keys, large, small);
        }
        EACH(lower, 2) {
            vec4 products = joined(large, small, lower);
            EACH(i, 4) scores[fragment][lower][i] = score(products[i], scores[fragment][lower][i]);
        }
    }
    if (!hides_keys(first_key)) return;
    // The barrier keeps this a branch. As selections it would cost every step two instructions a score.
    subgroupBarrier();
    EACH(fragment, KEY_FRAGMENTS) EACH(lower, 2) EACH(i, 4) {
        bool is_seen = sees(min(own_query(lower), args.q_len - 1), first_key + own_quad(fragment) + i);
        scores[fragment][lower][i] = mix(MINUS_INFINITY, scores[fragment][lower][i], is_seen);
    }
}

// Turns the scores into weights, and gives the factors of the earlier sums.
vec2 find_weights() {
    vec2 greatest = peaks, fades;
    EACH(fragment, KEY_FRAGMENTS) EACH(lower, 2) EACH(i, 4) greatest[lower] = max(greatest[lower], scores[fragment][lower][i]);
    EACH(i, 2) greatest = max(greatest, subgroupShuffleXor(greatest, 1 << i));
    EACH(lower, 2) {
        float reference = reference_for(greatest[lower]), total = 0;
        EACH(fragment, KEY_FRAGMENTS) EACH(i, 4) total += scores[fragment][lower][i] = weight(scores[fragment][lower][i], reference);
        fades[lower] = weight(peaks[lower], reference);
        totals[lower] = fma(totals[lower], fades[lower], total);
    }
    peaks = greatest;
    return fades;
}

void add_values(vec2 fades) {
    Left weights[KEY_FRAGMENTS][PIECES];
    EACH(k, KEY_FRAGMENTS) cut_rows(scores[k], weights[k]);
    EACH(fragment, VALUE_SIZE / 16) {
        Sum large = Sum(0), small = Sum(0);
        EACH(k, KEY_FRAGMENTS) {
            Right values[PIECES];
            EACH(piece, PIECES) {
                uint at = V_START + 16 * k * PITCH(VALUE_SIZE) + piece * VALUE_SIZE / 8 + 2 * fragment;
                coopMatLoad(values[piece], chunks, at, PITCH(VALUE_SIZE), gl_CooperativeMatrixLayoutRowMajor);
            }
            multiply(weights[k], values, large, small);
        }
        EACH(lower, 2) sums[fragment][lower] = fma(sums[fragment][lower], vec4(fades[lower]), joined(large, small, lower));
    }
}

void store_partial_row(const uint lower) {
    PartialRow row = partial_row(head.split, result_row(own_query(lower)));
    if (own_query(lower) >= args.q_len) return;
    if (own_quad(0) == 0) row.peak = peaks[lower], row.total = totals[lower];
    EACH(fragment, VALUE_SIZE / 16) if (own_quad(fragment) < args.value_size) {
        EACH(i, 4) row.sums[own_quad(fragment) + i] = sums[fragment][lower][i];
    }
}

void main() {
    if (!select_head()) return;
    peaks = vec2(head.split == 0 ? first_peak() : MINUS_INFINITY);
    totals = vec2(own_quad(0) + head.split == 0 ? SINKS : 0);
    EACH(fragment, VALUE_SIZE / 16) EACH(lower, 2) sums[fragment][lower] = vec4(0);
    Fetched first = fetch(head.key_start);
    EACH(k, HEAD_SIZE / 16) {
        vec4 rows[2];
        EACH(lower, 2) rows[lower] = uintBitsToFloat(load_q(own_query(lower), own_quad(k)));
        cut_rows(rows, queries[k]);
    }
    stash(first);

    // A split past the last key takes no step.
    if (head.key_start < head.key_end) [[dont_unroll]] for (uint first_key = head.key_start;; first_key += KEYS) {
        EACH(fragment, KEY_FRAGMENTS) EACH(lower, 2) {
            scores[fragment][lower] = load_mask_quad(own_query(lower), first_key + own_quad(fragment));
        }
        Fetched next = fetch(first_key + KEYS);
        barrier();
        find_scores(first_key);
        add_values(find_weights());
        if (first_key + KEYS >= head.key_end) break;
        barrier();
        stash(next);
    }

    EACH(i, 2) totals += subgroupShuffleXor(totals, 1 << i);
    EACH(lower, 2) {
        if (args.splits > 1) store_partial_row(lower);
        else EACH(fragment, VALUE_SIZE / 16) store_result(own_query(lower), own_quad(fragment), sums[fragment][lower], totals[lower]);
    }
}
