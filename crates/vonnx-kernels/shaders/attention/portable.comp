// Flash attention as two register-tiled products, with no subgroup operations.
// The workgroup is 16 x 8 threads. A thread holds every 16th query and, of those, a run of keys or every 8th value.
// Heads pass through shared memory in panels of columns, so their size does not bound the tile.
#define SPLITS_KEYS
#include "common.glsl"
#include "attention/head.glsl"

#if HALF_DOTS
#include "half_dots.glsl"
#define multiply_add add_half_dot
#else
float multiply_add(uint a, uint b, float sum) { return fma(uintBitsToFloat(a), uintBitsToFloat(b), sum); }
#endif

#define OWN_QUERIES (QUERIES / 16)
#define OWN_KEYS (KEYS / 8)
#define OWN_VALUES (VALUE_PANEL / 8)
#define VALUE_PANELS (VALUE_SIZE / VALUE_PANEL)
// A word of shared memory is a float or two f16. Scores are never summed in f16, as the softmax magnifies their errors.
#define CHUNK_PLACES (HALF_DOTS == 1 ? 1 : CHUNK_QUADS)
#define PANEL_CHUNKS (PANEL / CHUNK)
#define PANEL_PITCH (PANEL_CHUNKS * CHUNK_PLACES | 1)
// Weights and values have their keys along a row.
#define WORD_KEYS (1 + HALF_DOTS + HALF_RUNS)
#define ROW_WORDS (KEYS / WORD_KEYS)
#define OWN_WORDS (ROW_WORDS / 8)
#define KEY_CHUNKS (ROW_WORDS / 4)
#define KEYS_PITCH (KEY_CHUNKS + 1)
// A sum in f16 has this many terms. Weights are that much smaller, so that it cannot overflow.
#define RUN 16
#define WEIGHT_SCALE (HALF_RUNS == 1 ? 1.0 / RUN : 1.0)

layout(local_size_x = THREADS) in;

shared uvec4 query_panel[QUERIES * PANEL_PITCH];
// Holds keys, then values.
shared uvec4 key_panel[max(KEYS * PANEL_PITCH, VALUE_PANEL * KEYS_PITCH)];
shared uvec4 weights[QUERIES * KEYS_PITCH];
// What each of a query's 8 threads has found: its peak, and at the end its total.
shared vec4 exchange[QUERIES * 2];

#define EACH_QUERY [[unroll]] for (uint i = 0; i < OWN_QUERIES; i++)
#define EACH_ITEM(items) [[unroll]] for (uint i = 0; i < SHARE_OF(items); i++)
#define ITEM (gl_LocalInvocationIndex + i * THREADS)
#define IS_ITEM(items) ((items) % THREADS == 0 || ITEM < (items))
#define FETCH(into, rows, load, first_row, first_col) \
    EACH_ITEM(rows * PANEL_CHUNKS) { \
        uint item = min(ITEM, rows * PANEL_CHUNKS - 1); \
        into[i] = load(first_row + item / PANEL_CHUNKS, first_col + item % PANEL_CHUNKS * CHUNK); \
    }
#define STASH(from, rows, panel, place_of) \
    EACH_ITEM(rows * PANEL_CHUNKS) [[unroll]] for (uint quad = 0; quad < CHUNK_PLACES; quad++) { \
        uint at = place_of(ITEM / PANEL_CHUNKS) * PANEL_PITCH + ITEM % PANEL_CHUNKS * CHUNK_PLACES + quad; \
        if (IS_ITEM(rows * PANEL_CHUNKS)) panel[at] = HALF_DOTS == 1 ? from[i] : floatBitsToUint(chunk_quad(from[i], quad)); \
    }

#define VALUE_ITEMS (ROW_WORDS * VALUE_PANEL / CHUNK)
struct Values {
    uvec4 chunks[SHARE_OF(VALUE_ITEMS)][WORD_KEYS];
};

uint down, lane;
float scores[OWN_QUERIES][OWN_KEYS], peaks[OWN_QUERIES], totals[OWN_QUERIES];
float sums[OWN_QUERIES][VALUE_PANELS * OWN_VALUES];

uint own_row(uint i) { return down + 16 * i; }

// Keys that threads read at the same time are neighbours, and so are in different banks.
uint row_of_key(uint key) { return key % OWN_KEYS * 8 + key / OWN_KEYS; }

// Where in a row of weights or values a chunk goes. Threads that have two each write the first ones side by side.
uint place_of_chunk(uint chunk) { return OWN_WORDS == 8 ? chunk % 2 * 8 + chunk / 2 : chunk; }

void multiply_queries_by_keys(uint first_key) {
    [[unroll]] for (uint i = 0; i < OWN_QUERIES * OWN_KEYS; i++) scores[i / OWN_KEYS][i % OWN_KEYS] = 0;
    [[dont_unroll]] for (uint col = 0; col < args.head_size; col += PANEL) {
        uvec4 keys[SHARE_OF(KEYS * PANEL_CHUNKS)];
        FETCH(keys, KEYS, load_k, first_key, col)
        barrier();
        if (first_key == head.key_start || args.head_size > PANEL) {
            uvec4 queries[SHARE_OF(QUERIES * PANEL_CHUNKS)];
            FETCH(queries, QUERIES, load_q, head.first_query, col)
            STASH(queries, QUERIES, query_panel, uint)
        }
        STASH(keys, KEYS, key_panel, row_of_key)
        barrier();
        HOT_LOOP for (uint quad = 0; quad < PANEL_CHUNKS * CHUNK_PLACES; quad++) {
            uvec4 queries[OWN_QUERIES];
            EACH_QUERY queries[i] = query_panel[own_row(i) * PANEL_PITCH + quad];
            [[unroll]] for (uint j = 0; j < OWN_KEYS; j++) {
                uvec4 key = key_panel[(lane + 8 * j) * PANEL_PITCH + quad];
                EACH_QUERY [[unroll]] for (uint c = 0; c < 4; c++) scores[i][j] = multiply_add(queries[i][c], key[c], scores[i][j]);
            }
        }
    }
}

void mask_and_share_peaks(uint first_key) {
    uint own = first_key + lane * OWN_KEYS;
    EACH_QUERY [[unroll]] for (uint j = 0; j < OWN_KEYS; j += 4) {
        vec4 mask = load_mask_quad(head.first_query + own_row(i), own + j);
        [[unroll]] for (uint c = 0; c < 4; c++) scores[i][j + c] = score(scores[i][j + c], mask[c]);
    }
    if (hides_keys(first_key)) {
        // The barrier keeps this a branch. As selections it would cost every step two instructions a score.
        barrier();
        EACH_QUERY [[unroll]] for (uint j = 0; j < OWN_KEYS; j++) {
            if (!sees(min(head.first_query + own_row(i), args.q_len - 1), own + j)) scores[i][j] = MINUS_INFINITY;
        }
    }
    EACH_QUERY {
        float peak = MINUS_INFINITY;
        [[unroll]] for (uint j = 0; j < OWN_KEYS; j++) peak = max(peak, scores[i][j]);
        exchange[own_row(i) * 2 + lane / 4][lane % 4] = peak;
    }
}

void share_weights() {
    EACH_QUERY {
        vec4 others = max(exchange[own_row(i) * 2], exchange[own_row(i) * 2 + 1]);
        float peak = max(peaks[i], max(max(others.x, others.y), max(others.z, others.w)));
        float reference = reference_for(peak), fade = weight(peaks[i], reference);
        peaks[i] = peak;
        totals[i] *= fade;
        [[unroll]] for (uint j = 0; j < VALUE_PANELS * OWN_VALUES; j++) sums[i][j] *= fade;
        float total = 0;
        uvec4 words;
        [[unroll]] for (uint j = 0; j < OWN_WORDS; j++) {
#if WORD_KEYS == 2
            vec2 pair = vec2(weight(scores[i][2 * j], reference), weight(scores[i][2 * j + 1], reference)) * WEIGHT_SCALE;
            total += pair.x + pair.y;
            words[j % 4] = packFloat2x16(f16vec2(pair));
#else
            float own = weight(scores[i][j], reference);
            total += own;
            words[j % 4] = floatBitsToUint(own);
#endif
            uint word = lane * OWN_WORDS + j, at = own_row(i) * KEYS_PITCH + place_of_chunk(word / 4);
            if (OWN_WORDS < 4) weights[at][word % 4] = words[j % 4];
            else if (j % 4 == 3) weights[at] = words;
        }
        totals[i] += total;
    }
}

Values fetch_values(uint first_key, uint panel) {
    Values values;
    EACH_ITEM(VALUE_ITEMS) [[unroll]] for (uint key = 0; key < WORD_KEYS; key++) {
        uint item = min(ITEM, VALUE_ITEMS - 1);
        values.chunks[i][key] = load_v(first_key + item % ROW_WORDS * WORD_KEYS + key, panel * VALUE_PANEL + item / ROW_WORDS * CHUNK);
    }
    return values;
}

void stash_values(Values values) {
    EACH_ITEM(VALUE_ITEMS) [[unroll]] for (uint col = 0; col < CHUNK; col++) {
#if WORD_KEYS == 2
        uvec2 pairs = uvec2(values.chunks[i][0][col / 2], values.chunks[i][1][col / 2]);
        uint bits = col % 2 == 0 ? pairs.x & 0xffffu | pairs.y << 16 : pairs.x >> 16 | pairs.y & 0xffff0000u;
#else
        uint bits = floatBitsToUint(chunk_quad(values.chunks[i][0], col / 4)[col % 4]);
#endif
        uint word = ITEM % ROW_WORDS, chunk = place_of_chunk(word / 4);
        if (IS_ITEM(VALUE_ITEMS)) key_panel[(ITEM / ROW_WORDS * CHUNK + col) * KEYS_PITCH + chunk][word % 4] = bits;
    }
}

void multiply_weights_by_values(out float added[OWN_QUERIES][OWN_VALUES]) {
    EACH_QUERY [[unroll]] for (uint j = 0; j < OWN_VALUES; j++) added[i][j] = 0;
    const uint together = HALF_RUNS == 1 ? RUN / 8 : 1;
    // With no loop over panels around it, Intel's compiler loads all of an unrolled loop's operands first, and spills.
#if VALUE_PANELS == 1 && FEW_REGISTERS
    [[dont_unroll]]
#else
    HOT_LOOP
#endif
    for (uint first = 0; first < KEY_CHUNKS; first += together) {
#if HALF_RUNS
        f16vec2 runs[OWN_QUERIES][OWN_VALUES];
#endif
        [[unroll]] for (uint chunk = 0; chunk < together; chunk++) {
            uvec4 own[OWN_QUERIES];
            EACH_QUERY own[i] = weights[own_row(i) * KEYS_PITCH + first + chunk];
            [[unroll]] for (uint j = 0; j < OWN_VALUES; j++) {
                uvec4 values = key_panel[(lane + 8 * j) * KEYS_PITCH + first + chunk];
                EACH_QUERY [[unroll]] for (uint c = 0; c < 4; c++) {
#if HALF_RUNS
                    f16vec2 pair = unpackFloat2x16(own[i][c]), value = unpackFloat2x16(values[c]);
                    runs[i][j] = chunk + c == 0 ? pair * value : fma(pair, value, runs[i][j]);
#else
                    added[i][j] = multiply_add(own[i][c], values[c], added[i][j]);
#endif
                }
            }
        }
#if HALF_RUNS
        EACH_QUERY [[unroll]] for (uint j = 0; j < OWN_VALUES; j++) added[i][j] += float(runs[i][j].x + runs[i][j].y);
#endif
    }
}

// The first panel is in shared memory, and each next one loads during the arithmetic.
void add_weighted_values(uint first_key) {
    [[dont_unroll]] for (uint panel = 0; panel < VALUE_PANELS; panel++) {
        barrier();
        Values next;
        if (VALUE_PANELS > 1) next = fetch_values(first_key, min(panel + 1, VALUE_PANELS - 1));
        float added[OWN_QUERIES][OWN_VALUES];
        multiply_weights_by_values(added);
        // Constant indices keep the sums in registers.
        [[unroll]] for (uint p = 0; p < VALUE_PANELS; p++) {
            if (p == panel) EACH_QUERY [[unroll]] for (uint j = 0; j < OWN_VALUES; j++) sums[i][p * OWN_VALUES + j] += added[i][j];
        }
        if (panel + 1 == VALUE_PANELS) break;
        barrier();
        stash_values(next);
    }
}

bool exists(uint query, uint col) { return all(lessThan(uvec2(query, col), uvec2(args.q_len, args.value_size))); }

void store_results() {
    EACH_QUERY {
        uint query = head.first_query + own_row(i), first = head.first_value + lane;
        uint64_t address = result_address(query, first);
        [[unroll]] for (uint j = 0; j < VALUE_PANELS * OWN_VALUES; j++) {
            float result = normalised(sums[i][j], totals[i]);
            if (exists(query, first + 8 * j)) OutputElement(address + 8 * j * OUTPUT_BYTES).value = OutputScalar(result);
        }
    }
}

void store_partial_rows() {
    EACH_QUERY {
        uint query = head.first_query + own_row(i), first = head.first_value + lane;
        PartialRow row = partial_row(head.split, result_row(query));
        if (query < args.q_len && first == 0) row.peak = peaks[i], row.total = totals[i];
        [[unroll]] for (uint j = 0; j < VALUE_PANELS * OWN_VALUES; j++) {
            if (exists(query, first + 8 * j)) row.sums[first + 8 * j] = sums[i][j];
        }
    }
}

void main() {
    if (!select_head()) return;
    // Neighbouring threads read the same address in both products, and get a broadcast.
    down = gl_LocalInvocationIndex % 2 + gl_LocalInvocationIndex / 16 * 2;
    lane = gl_LocalInvocationIndex / 2 % 8;
    EACH_QUERY {
        peaks[i] = head.split == 0 ? first_peak() : MINUS_INFINITY;
        totals[i] = lane + head.split == 0 ? SINKS * WEIGHT_SCALE : 0;
        [[unroll]] for (uint j = 0; j < VALUE_PANELS * OWN_VALUES; j++) sums[i][j] = 0;
    }

    [[dont_unroll]] for (uint first_key = head.key_start; first_key < head.key_end; first_key += KEYS) {
        multiply_queries_by_keys(first_key);
        Values values = fetch_values(first_key, 0);
        mask_and_share_peaks(first_key);
        barrier();
        share_weights();
        stash_values(values);
        add_weighted_values(first_key);
    }

    EACH_QUERY exchange[own_row(i) * 2 + lane / 4][lane % 4] = totals[i];
    barrier();
    EACH_QUERY {
        vec4 parts = exchange[own_row(i) * 2] + exchange[own_row(i) * 2 + 1];
        totals[i] = (parts.x + parts.y) + (parts.z + parts.w);
    }
    if (args.splits > 1) store_partial_rows();
    else store_results();
}
