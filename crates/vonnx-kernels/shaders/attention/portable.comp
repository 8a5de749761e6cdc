// Flash attention as two register-tiled products, with no subgroup operations.
// The workgroup is 16 x 8 threads. A thread holds every 16th query and, of those, every 8th key or quad of values.
// Heads pass through shared memory in panels of 32 columns, so their size does not bound the tile.
#include "common.glsl"
#include "attention/head.glsl"

#define OWN_QUERIES (QUERIES / 16)
#define OWN_KEYS (KEYS / 8)
#define PANEL 32
#define PANEL_CHUNKS (PANEL / CHUNK)
#define PANEL_PITCH (PANEL / 4 + 1)
#define WEIGHTS_PITCH (KEYS / 4 + 1)
#define VALUE_PANELS (VALUE_SIZE / PANEL)

layout(local_size_x = THREADS) in;

shared vec4 query_panel[QUERIES * PANEL_PITCH];
// Holds keys, then values.
shared vec4 key_panel[KEYS * PANEL_PITCH];
shared vec4 weights[QUERIES * WEIGHTS_PITCH];
// What each of a query's 8 threads has found: its peak, and at the end its total.
shared vec4 exchange[QUERIES * 2];

#define SHARE_OF(rows) ((rows * PANEL_CHUNKS + THREADS - 1) / THREADS)
#define SHARE_ROW(i) (gl_LocalInvocationIndex / PANEL_CHUNKS + (i) * (THREADS / PANEL_CHUNKS))
#define SHARE_CHUNK (gl_LocalInvocationIndex % PANEL_CHUNKS)
#define FETCH(into, rows, load, first_row, first_col) \
    [[unroll]] for (uint i = 0; i < SHARE_OF(rows); i++) { \
        into[i] = load(first_row + SHARE_ROW(i), first_col + SHARE_CHUNK * CHUNK); \
    }
#define STASH(from, rows, panel) \
    [[unroll]] for (uint i = 0; i < SHARE_OF(rows) * CHUNK_QUADS; i++) { \
        uint row = SHARE_ROW(i / CHUNK_QUADS), quad = SHARE_CHUNK * CHUNK_QUADS + i % CHUNK_QUADS; \
        if (row < rows) panel[row * PANEL_PITCH + quad] = chunk_quad(from[i / CHUNK_QUADS], i % CHUNK_QUADS); \
    }

uint down, lane;
float scores[OWN_QUERIES][OWN_KEYS], peaks[OWN_QUERIES], totals[OWN_QUERIES];
vec4 sums[OWN_QUERIES][VALUE_PANELS];

uint own_row(uint i) { return down + 16 * i; }

void multiply_queries_by_keys(uint first_key) {
    [[unroll]] for (uint i = 0; i < OWN_QUERIES * OWN_KEYS; i++) scores[i / OWN_KEYS][i % OWN_KEYS] = 0;
    [[dont_unroll]] for (uint col = 0; col < args.head_size; col += PANEL) {
        uvec4 keys[SHARE_OF(KEYS)];
        FETCH(keys, KEYS, load_k, first_key, col)
        barrier();
        if (first_key == head.key_start || args.head_size > PANEL) {
            uvec4 queries[SHARE_OF(QUERIES)];
            FETCH(queries, QUERIES, load_q, head.first_query, col)
            STASH(queries, QUERIES, query_panel)
        }
        STASH(keys, KEYS, key_panel)
        barrier();
        HOT_LOOP for (uint quad = 0; quad < PANEL / 4; quad++) {
            vec4 queries[OWN_QUERIES];
            [[unroll]] for (uint i = 0; i < OWN_QUERIES; i++) queries[i] = query_panel[own_row(i) * PANEL_PITCH + quad];
            [[unroll]] for (uint j = 0; j < OWN_KEYS; j++) {
                vec4 key = key_panel[(lane + 8 * j) * PANEL_PITCH + quad];
                [[unroll]] for (uint i = 0; i < OWN_QUERIES; i++) {
                    [[unroll]] for (uint c = 0; c < 4; c++) scores[i][j] = fma(queries[i][c], key[c], scores[i][j]);
                }
            }
        }
    }
}

void mask_and_share_peaks(uint first_key) {
    [[unroll]] for (uint i = 0; i < OWN_QUERIES; i++) {
        uint query = min(head.first_query + own_row(i), args.q_len - 1);
        float peak = MINUS_INFINITY;
        [[unroll]] for (uint j = 0; j < OWN_KEYS; j++) {
            uint key = first_key + lane + 8 * j;
            float masked = score(scores[i][j], load_mask(query, key));
            scores[i][j] = sees(query, key) ? masked : MINUS_INFINITY;
            peak = max(peak, scores[i][j]);
        }
        exchange[own_row(i) * 2 + lane / 4][lane % 4] = peak;
    }
}

void share_weights() {
    [[unroll]] for (uint i = 0; i < OWN_QUERIES; i++) {
        vec4 others = max(exchange[own_row(i) * 2], exchange[own_row(i) * 2 + 1]);
        float peak = max(peaks[i], max(max(others.x, others.y), max(others.z, others.w)));
        float reference = reference_for(peak), fade = weight(peaks[i], reference);
        peaks[i] = peak;
        totals[i] *= fade;
        [[unroll]] for (uint panel = 0; panel < VALUE_PANELS; panel++) sums[i][panel] *= fade;
        [[unroll]] for (uint j = 0; j < OWN_KEYS; j += 4) {
            vec4 quad;
            [[unroll]] for (uint c = 0; c < 4; c++) quad[c] = weight(scores[i][j + c], reference);
            totals[i] += (quad.x + quad.y) + (quad.z + quad.w);
            weights[own_row(i) * WEIGHTS_PITCH + 2 * j + lane] = quad;
        }
    }
}

// The first panel is in shared memory, and each next one loads during the arithmetic.
void add_weighted_values(uint first_key) {
    [[dont_unroll]] for (uint panel = 0; panel < VALUE_PANELS; panel++) {
        barrier();
        uvec4 next[SHARE_OF(KEYS)];
        if (VALUE_PANELS > 1) FETCH(next, KEYS, load_v, first_key, min(panel + 1, VALUE_PANELS - 1) * PANEL)
        vec4 added[OWN_QUERIES];
        [[unroll]] for (uint i = 0; i < OWN_QUERIES; i++) added[i] = vec4(0);
        HOT_LOOP for (uint quad = 0; quad < KEYS / 4; quad++) {
            // A quad of weights came from one thread, so its keys are 8 apart.
            vec4 values[4];
            uint key = quad % 8 + quad / 8 * 32;
            [[unroll]] for (uint c = 0; c < 4; c++) values[c] = key_panel[(key + 8 * c) * PANEL_PITCH + lane];
            [[unroll]] for (uint i = 0; i < OWN_QUERIES; i++) {
                vec4 four = weights[own_row(i) * WEIGHTS_PITCH + quad];
                [[unroll]] for (uint c = 0; c < 4; c++) added[i] = fma(vec4(four[c]), values[c], added[i]);
            }
        }
        // Constant indices keep the sums in registers.
        [[unroll]] for (uint p = 0; p < VALUE_PANELS; p++) {
            if (p == panel) {
                [[unroll]] for (uint i = 0; i < OWN_QUERIES; i++) sums[i][p] += added[i];
            }
        }
        if (panel + 1 == VALUE_PANELS) break;
        barrier();
        STASH(next, KEYS, key_panel)
    }
}

void main() {
    if (!select_head()) return;
    // Neighbouring threads read the same address in both products, and get a broadcast.
    down = gl_LocalInvocationIndex % 2 + gl_LocalInvocationIndex / 16 * 2;
    lane = gl_LocalInvocationIndex / 2 % 8;
    [[unroll]] for (uint i = 0; i < OWN_QUERIES; i++) {
        peaks[i] = first_peak();
        totals[i] = lane == 0 ? SINKS : 0;
        [[unroll]] for (uint panel = 0; panel < VALUE_PANELS; panel++) sums[i][panel] = vec4(0);
    }

    [[dont_unroll]] for (uint first_key = head.key_start; first_key < head.key_end; first_key += KEYS) {
        multiply_queries_by_keys(first_key);
        uvec4 values[SHARE_OF(KEYS)];
        FETCH(values, KEYS, load_v, first_key, 0)
        mask_and_share_peaks(first_key);
        barrier();
        share_weights();
        STASH(values, KEYS, key_panel)
        add_weighted_values(first_key);
    }

    [[unroll]] for (uint i = 0; i < OWN_QUERIES; i++) exchange[own_row(i) * 2 + lane / 4][lane % 4] = totals[i];
    barrier();
    [[unroll]] for (uint i = 0; i < OWN_QUERIES; i++) {
        vec4 parts = exchange[own_row(i) * 2] + exchange[own_row(i) * 2 + 1];
        float total = (parts.x + parts.y) + (parts.z + parts.w);
        [[unroll]] for (uint panel = 0; panel < VALUE_PANELS; panel++) {
            store_result(head.first_query + own_row(i), panel * PANEL + 4 * lane, sums[i][panel], total);
        }
    }
}
