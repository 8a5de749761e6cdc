// What the attention kernels on matrix units share. A subgroup keeps BANDS bands of FRAGMENT_M queries in registers;
// keys and values pass through shared memory. A head too wide for that is cut into SLICES, one for each subgroup of a
// team, which adds up its products. HEAD_SIZE and VALUE_SIZE are rounded up to whole fragments a slice.
// The kernel defines PADS_START, and the four functions declared above `main`.

#define KEY_FRAGMENTS (KEYS / FRAGMENT_N)
#define OWN_DEPTH (HEAD_SIZE / SLICES)
#define OWN_VALUES (VALUE_SIZE / SLICES)
#define VALUE_FRAGMENTS (OWN_VALUES / FRAGMENT_N)
#define EACH_BAND [[unroll]] for (uint band = 0; band < BANDS; band++)

// Shared memory holds keys, values and a pad for each subgroup, all with an odd pitch in chunks.
// The queries pass through it first.
#define K_WIDTH (HEAD_SIZE / CHUNK)
#define V_WIDTH (VALUE_SIZE / CHUNK)
#define K_PITCH (K_WIDTH | 1)
#define V_PITCH (V_WIDTH | 1)
#define V_START (KEYS * K_PITCH)
#define V_END (V_START + KEYS * V_PITCH)
// STAGED_MASK_ROWS of a step's mask follow them: one for each query, one for all, or none.
#define MASK_WIDTH (KEYS / MASK_CHUNK)
#define MASK_PITCH (STAGED_MASK_ROWS > 1 ? MASK_WIDTH | 1 : 0)
#define PAD_PITCH (PAD_COLUMNS / 4 + 1)
#define PAD_CHUNKS (FRAGMENT_M * PAD_PITCH)
// Two bands leave room for few subgroups. With two steps in shared memory, those meet at one barrier a step.
#define STAGES BANDS

#define ROW_MAJOR gl_CooperativeMatrixLayoutRowMajor
#define Sum coopmat<float, gl_ScopeSubgroup, FRAGMENT_M, FRAGMENT_N, gl_MatrixUseAccumulator>
#define Left coopmat<Half, gl_ScopeSubgroup, FRAGMENT_M, FRAGMENT_K, gl_MatrixUseA>
#define Right coopmat<Half, gl_ScopeSubgroup, FRAGMENT_K, FRAGMENT_N, gl_MatrixUseB>

layout(local_size_x = THREADS) in;

shared uvec4 chunks[SHARED_CHUNKS];

#define FETCH(into, rows, width, load, first_row) FETCH_FROM(into, rows, width, load, first_row, 0, CHUNK)
#define FETCH_FROM(into, rows, width, load, first_row, first_col, chunk) \
    { EACH_OWN(rows * width) into[i] = load(first_row + at / width, first_col + at % width * chunk); }
#define STASH(from, rows, width, start) { EACH_OWN(rows * width) chunks[start + at / width * (width | 1) + at % width] = from[i]; }

struct Fetched {
    uvec4 keys[SHARE_OF(KEYS * K_WIDTH)];
    uvec4 values[SHARE_OF(KEYS * V_WIDTH)];
#if STAGED_MASK_ROWS
    uvec4 mask[SHARE_OF(STAGED_MASK_ROWS * MASK_WIDTH)];
#endif
};

Left queries[BANDS][OWN_DEPTH / FRAGMENT_K];
Sum sums[BANDS][VALUE_FRAGMENTS];
// Where this subgroup's pad and this step's keys start.
uint pad, stage = 0;

uint own_slice() { return gl_SubgroupID % SLICES; }
uint first_own_row(uint band) { return (gl_SubgroupID / SLICES * BANDS + band) * FRAGMENT_M; }
uint first_own_query(uint band) { return head.first_query + first_own_row(band); }
uint team_pad(uint slice) { return pad + (slice - own_slice()) * PAD_CHUNKS; }

void team_barrier() {
    if (SLICES > 1) barrier();
    else subgroupBarrier();
}

Fetched fetch(uint first_key) {
    Fetched fetched;
    FETCH(fetched.keys, KEYS, K_WIDTH, load_k, first_key)
    FETCH(fetched.values, KEYS, V_WIDTH, load_v, first_key)
#if STAGED_MASK_ROWS
    FETCH_FROM(fetched.mask, STAGED_MASK_ROWS, MASK_WIDTH, load_mask_chunk, head.first_query, first_key, MASK_CHUNK)
#endif
    return fetched;
}

void stash(Fetched fetched) {
    STASH(fetched.keys, KEYS, K_WIDTH, stage)
    STASH(fetched.values, KEYS, V_WIDTH, stage + V_START)
#if STAGED_MASK_ROWS
    STASH(fetched.mask, STAGED_MASK_ROWS, MASK_WIDTH, V_END)
#endif
}

void load_queries() {
    uvec4 loaded[SHARE_OF(QUERIES * K_WIDTH)];
    FETCH(loaded, QUERIES, K_WIDTH, load_q, head.first_query)
    STASH(loaded, QUERIES, K_WIDTH, 0)
    barrier();
    EACH_BAND [[unroll]] for (uint i = 0; i < OWN_DEPTH / FRAGMENT_K; i++) {
        uint at = first_own_row(band) * K_PITCH + own_slice() * (OWN_DEPTH / CHUNK) + i * FRAGMENT_K / CHUNK;
        coopMatLoad(queries[band][i], chunks, at, K_PITCH, ROW_MAJOR);
    }
}

// Over this subgroup's slice of the head.
void multiply_queries_by_keys(uint fragment, out Sum products[BANDS]) {
    EACH_BAND products[band] = Sum(0);
    [[unroll]] for (uint i = 0; i < OWN_DEPTH / FRAGMENT_K; i++) {
        Right keys;
        uint at = stage + own_slice() * (OWN_DEPTH / CHUNK) + fragment * FRAGMENT_N * K_PITCH + i * FRAGMENT_K / CHUNK;
        coopMatLoad(keys, chunks, at, K_PITCH, gl_CooperativeMatrixLayoutColumnMajor);
        EACH_BAND products[band] = coopMatMulAdd(queries[band][i], keys, products[band]);
    }
}

// Leaves a single band's products in the pad, where the whole team may read them.
void share_products() {
    HOT_LOOP for (uint j = 0; j < KEY_FRAGMENTS; j++) {
        Sum products[BANDS];
        multiply_queries_by_keys(j, products);
        coopMatStore(products[0], chunks, pad + j * FRAGMENT_N / 4, PAD_PITCH, ROW_MAJOR);
    }
    team_barrier();
}

void fade_sums(uint band, Sum fades) {
    [[unroll]] for (uint j = 0; j < VALUE_FRAGMENTS; j++) sums[band][j] = sums[band][j] * fades;
}

void add_weighted_values(Left weights[BANDS], uint key) {
    [[unroll]] for (uint j = 0; j < VALUE_FRAGMENTS; j++) {
        Right values;
        uint at = stage + own_slice() * (OWN_VALUES / CHUNK) + V_START + key * V_PITCH + j * FRAGMENT_N / CHUNK;
        coopMatLoad(values, chunks, at, V_PITCH, ROW_MAJOR);
        EACH_BAND sums[band][j] = coopMatMulAdd(weights[band], values, sums[band][j]);
    }
}

// Stores the sums that the pad holds, with neighbouring lanes on neighbouring columns. Lane i has the total of row i.
void store_pad(uint band, uint first_col, float total) {
    const uint quads = PAD_COLUMNS / 4;
    subgroupBarrier();
    HOT_LOOP for (uint i = 0; i < FRAGMENT_M * quads; i += SUBGROUP_SIZE) {
        uint row = (i + gl_SubgroupInvocationID) / quads, quad = (i + gl_SubgroupInvocationID) % quads;
        vec4 four = uintBitsToFloat(chunks[pad + row * PAD_PITCH + quad]);
        uint col = first_col + 4 * quad, query = first_own_query(band) + row;
        float row_total = subgroupShuffle(total, row);
        if (SLICES == 1 || col < OWN_VALUES) store_result(query, own_slice() * OWN_VALUES + col, four, row_total);
    }
}

void store_sums(uint band, float total) {
    const uint together = PAD_COLUMNS / FRAGMENT_N;
    [[dont_unroll]] for (uint first = 0; first < VALUE_FRAGMENTS; first += together) {
        subgroupBarrier();
        // Constant indices keep the sums in registers.
        [[unroll]] for (uint j = 0; j < VALUE_FRAGMENTS; j++) {
            if (j - j % together == first) {
                coopMatStore(sums[band][j], chunks, pad + j % together * FRAGMENT_N / 4, PAD_PITCH, ROW_MAJOR);
            }
        }
        store_pad(band, first * FRAGMENT_N, total);
    }
}

void start_softmax();
// Runs before the keys and values from `first_key` on are in shared memory.
void prepare_step(uint first_key);
void attend(uint first_key);
void store_band(uint band);

#if BANDS == 2
uint take_plain_steps();
#else
#define take_plain_steps() head.key_start
#endif

void main() {
    if (!select_head()) return;
    pad = PADS_START + gl_SubgroupID * PAD_CHUNKS;
    EACH_BAND [[unroll]] for (uint j = 0; j < VALUE_FRAGMENTS; j++) sums[band][j] = Sum(0);
    start_softmax();
    Fetched first = fetch(head.key_start);
    load_queries();
    barrier();
    stash(first);

    // A tile that sees no key still takes a step, with every score hidden.
    [[dont_unroll]] for (uint first_key = take_plain_steps();; first_key += KEYS) {
        prepare_step(first_key);
        barrier();
        // Two bands take few of these steps, and have no registers to spare in them.
        Fetched next;
        if (BANDS == 1) next = fetch(first_key + KEYS);
        attend(first_key);
        if (STAGES == 1) barrier();
        else stage = V_END - stage;
        if (first_key + KEYS >= head.key_end) break;
        if (BANDS == 2) next = fetch(first_key + KEYS);
        stash(next);
    }
    if (STAGES == 2) barrier();
    // Written out, as a loop with barriers would not be unrolled.
    store_band(0);
#if BANDS == 2
    store_band(1);
#endif
}
