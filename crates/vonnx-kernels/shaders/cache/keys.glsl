// A subgroup's online softmax in decoding. Each slot of LANES lanes keeps its own, until they are shared at the end.

#define OWN_CHUNKS ((CHUNKS + LANES - 1) / LANES)
#define OWN_QUADS (OWN_CHUNKS * CHUNK_QUADS)
// As a row comes to fill a lane's registers, the first keys wait for the new token, and then queries stay in `fresh`.
#define FETCHES_EARLY (4 * OWN_QUADS < LANE_SUMS)
#define HOLDS_QUERIES (4 * OWN_QUADS <= LANE_SUMS)
// How many keys a subgroup takes side by side, and in one step.
#define SLOTS (SUBGROUP_SIZE / LANES)
#define STEP (SLOTS * KEYS)
#define lane (gl_SubgroupInvocationID % LANES)
#define slot (gl_SubgroupInvocationID / LANES)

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

#if CODE_BITS
layout(buffer_reference, buffer_reference_align = 4) readonly buffer CodeWord { uint bits; };
layout(buffer_reference, buffer_reference_align = 8) readonly buffer CodeWords { uvec2 bits; };

// The codes of a chunk. Those that fill half a word come with their neighbours, so the last word has their place.
uvec4 load_cached(uint64_t base, uint chunk) {
    const uint bytes = CHUNK * CODE_BITS / 8;
    if (bytes == 8) return uvec4(CodeWords(base + uint64_t(chunk) * 8).bits, 0, 0);
    return uvec4(CodeWord(base + uint64_t(bytes == 4 ? chunk : chunk / 2) * 4).bits, 0, 0, bytes == 4 ? 0 : chunk % 2);
}

vec4 cached_quad(uvec4 chunk, uint quad) {
    if (CODE_BITS == 4) return vec4(uvec4(chunk.x >> 16 * (quad + chunk.w)) >> uvec4(0, 4, 8, 12) & 15) - 8;
    uint word = quad == 0 ? chunk.x : chunk.y;
    ivec4 codes = ivec4(uvec4(word) << uvec4(24, 16, 8, 0)) >> 24;
    if (FLOAT_CODES == 0) return vec4(codes);
    // Below the least exponent the leading 1 is not there. The greatest code is NaN.
    ivec4 size = codes & 0x7f;
    vec4 value = mix(intBitsToFloat((size << 20) + (120 << 23)), vec4(size) / 512, lessThan(size, ivec4(8)));
    value = mix(value, vec4(uintBitsToFloat(0x7fc00000u)), equal(size, ivec4(0x7f)));
    return mix(value, -value, lessThan(codes, ivec4(0)));
}
#else
uvec4 load_cached(uint64_t base, uint chunk) { return InputChunk(base + uint64_t(chunk) * 16).bits; }
#define cached_quad chunk_quad
#endif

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
        uint at = min(first + k * SLOTS + slot, max(end, 1) - 1) * CHUNKS + own_chunk(chunk);
        fetched.keys[k][chunk] = load_cached(keys, at);
        fetched.values[k][chunk] = load_cached(values, at);
    }
    return fetched;
}

void attend(Fetched fetched, uint first, uint end) {
    float scores[KEYS * ROWS];
    [[unroll]] for (uint k = 0; k < KEYS; k++) {
        vec4 key[OWN_QUADS];
        [[unroll]] for (uint i = 0; i < OWN_QUADS; i++) {
            key[i] = cached_quad(fetched.keys[k][i / CHUNK_QUADS], i % CHUNK_QUADS);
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
            vec4 values = cached_quad(fetched.values[k][j / CHUNK_QUADS], j % CHUNK_QUADS);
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
