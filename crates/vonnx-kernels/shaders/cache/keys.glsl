// A subgroup's online softmax in decoding. Each slot of LANES lanes keeps its own, until they are shared at the end.

vec4 queries[ROWS][OWN_QUADS], sums[ROWS][OWN_QUADS];
float peaks[ROWS], totals[ROWS];

// Lanes beyond the head repeat its last chunk, with a query of zero.
uint own_chunk(uint i) { return min(lane + i * LANES, CHUNKS - 1); }
uint own_quad(uint i) { return own_chunk(i / CHUNK_QUADS) * CHUNK_QUADS + i % CHUNK_QUADS; }
bool has_quad(uint i) { return CHUNKS % LANES == 0 || lane + i / CHUNK_QUADS * LANES < CHUNKS; }
vec4 own_query(uint row, uint i) { return has_quad(i) ? fresh[row * QUADS + own_quad(i)] : vec4(0); }

// This lane's part of a query times a key.
float product(uint row, vec4 key[OWN_QUADS]) {
    float sum = 0;
    [[unroll]] for (uint i = 0; i < OWN_QUADS; i++) {
        vec4 query = HOLDS_QUERIES ? queries[row][i] : own_query(row, i);
        [[unroll]] for (uint c = 0; c < 4; c++) sum = fma(query[c], key[i][c], sum);
    }
    return sum;
}

// Gives every lane of a key the sums of their `count` values. The chains are interleaved to hide their latency.
#define SUM_OVER_LANES(values, count) \
    [[unroll]] for (uint lanes = 1; lanes < LANES; lanes *= 2) { \
        [[unroll]] for (uint i = 0; i < count; i++) values[i] += subgroupShuffleXor(values[i], lanes); \
    }

// In base 2.
float score(float product) {
    if (CAPPED == 0) return product * (args.scale * LOG2_E);
    return precise_tanh(product * (args.scale / args.softcap)) * (args.softcap * LOG2_E);
}

void start_softmax(bool with_new_key) {
    [[unroll]] for (uint row = 0; row < ROWS; row++) {
        peaks[row] = MINUS_INFINITY;
        totals[row] = 0;
        [[unroll]] for (uint i = 0; i < OWN_QUADS; i++) {
            queries[row][i] = own_query(row, i);
            sums[row][i] = vec4(0);
        }
    }
    if (!with_new_key) return;
    vec4 key[OWN_QUADS];
    [[unroll]] for (uint i = 0; i < OWN_QUADS; i++) key[i] = fresh[ROWS * QUADS + own_quad(i)];
    float products[ROWS];
    [[unroll]] for (uint row = 0; row < ROWS; row++) products[row] = product(row, key);
    SUM_OVER_LANES(products, ROWS)
    if (slot != 0) return;
    [[unroll]] for (uint row = 0; row < ROWS; row++) {
        peaks[row] = score(products[row]);
        totals[row] = exp2(peaks[row] - reference_for(peaks[row]));
        [[unroll]] for (uint i = 0; i < OWN_QUADS; i++) {
            sums[row][i] = totals[row] * fresh[(ROWS + 1) * QUADS + own_quad(i)];
        }
    }
}

void fade(uint row, float peak) {
    float factor = exp2(peaks[row] - reference_for(peak));
    peaks[row] = peak;
    totals[row] *= factor;
    [[unroll]] for (uint i = 0; i < OWN_QUADS; i++) sums[row][i] *= factor;
}

struct Fetched {
    uvec4 keys[KEYS][OWN_CHUNKS];
    uvec4 values[KEYS][OWN_CHUNKS];
};

// One step's keys and values. Rows from `end` on may hold NaN, so the one before them stands in.
Fetched fetch(uint first, uint end) {
    uint64_t keys = cache_address(KEY, entry, kv_head, 0), values = cache_address(VALUE, entry, kv_head, 0);
    Fetched fetched;
    [[unroll]] for (uint i = 0; i < KEYS * OWN_CHUNKS; i++) {
        uint k = i / OWN_CHUNKS, chunk = i % OWN_CHUNKS;
        uint64_t at = uint64_t(min(first + k * SLOTS + slot, max(end, 1) - 1) * CHUNKS + own_chunk(chunk)) * 16;
        fetched.keys[k][chunk] = InputChunk(keys + at).bits;
        fetched.values[k][chunk] = InputChunk(values + at).bits;
    }
    return fetched;
}

void attend(Fetched fetched, uint first, uint end) {
    float scores[KEYS * ROWS];
    [[unroll]] for (uint k = 0; k < KEYS; k++) {
        vec4 key[OWN_QUADS];
        [[unroll]] for (uint i = 0; i < OWN_QUADS; i++) {
            key[i] = chunk_quad(fetched.keys[k][i / CHUNK_QUADS], i % CHUNK_QUADS);
        }
        [[unroll]] for (uint row = 0; row < ROWS; row++) scores[k * ROWS + row] = product(row, key);
    }
    SUM_OVER_LANES(scores, KEYS * ROWS)
    [[unroll]] for (uint row = 0; row < ROWS; row++) {
        float peak = peaks[row];
        [[unroll]] for (uint k = 0; k < KEYS; k++) {
            scores[k * ROWS + row] = first + k * SLOTS + slot < end ? score(scores[k * ROWS + row]) : MINUS_INFINITY;
            peak = max(peak, scores[k * ROWS + row]);
        }
        fade(row, peak);
    }
    // Without room for the queries, there was none for the values until now.
    if (!HOLDS_QUERIES) fetched = fetch(first, end);
    [[unroll]] for (uint i = 0; i < KEYS * ROWS; i++) {
        uint k = i / ROWS, row = i % ROWS;
        float weight = exp2(scores[i] - reference_for(peaks[row]));
        totals[row] += weight;
        [[unroll]] for (uint j = 0; j < OWN_QUADS; j++) {
            vec4 values = chunk_quad(fetched.values[k][j / CHUNK_QUADS], j % CHUNK_QUADS);
            sums[row][j] = fma(vec4(weight), values, sums[row][j]);
        }
    }
}

void share_findings() {
    float greatest[ROWS] = peaks;
    [[unroll]] for (uint lanes = LANES; lanes < SUBGROUP_SIZE; lanes *= 2) {
        [[unroll]] for (uint row = 0; row < ROWS; row++) {
            greatest[row] = max(greatest[row], subgroupShuffleXor(greatest[row], lanes));
        }
    }
    [[unroll]] for (uint row = 0; row < ROWS; row++) fade(row, greatest[row]);
    [[unroll]] for (uint lanes = LANES; lanes < SUBGROUP_SIZE; lanes *= 2) {
        [[unroll]] for (uint row = 0; row < ROWS; row++) {
            totals[row] += subgroupShuffleXor(totals[row], lanes);
            [[unroll]] for (uint i = 0; i < OWN_QUADS; i++) sums[row][i] += subgroupShuffleXor(sums[row][i], lanes);
        }
    }
    [[unroll]] for (uint row = 0; row < ROWS; row++) {
        uint start = (gl_SubgroupID * ROWS + row) * (QUADS + 1);
        [[unroll]] for (uint i = 0; i < OWN_QUADS; i++) {
            if (slot == 0 && has_quad(i)) found[start + own_quad(i)] = sums[row][i];
        }
        if (gl_SubgroupInvocationID == 0) found[start + QUADS] = vec4(peaks[row], totals[row], 0, 0);
    }
}
