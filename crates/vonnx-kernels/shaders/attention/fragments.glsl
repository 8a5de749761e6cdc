// What the attention kernels on matrix units share. Each subgroup takes FRAGMENT_M queries and keeps them in registers;
// keys and values pass through shared memory. HEAD_SIZE and VALUE_SIZE are rounded up to whole fragments.
// The kernel defines PADS_START, and the four functions declared above `main`.

#define KEY_FRAGMENTS (KEYS / FRAGMENT_N)
#define VALUE_FRAGMENTS (VALUE_SIZE / FRAGMENT_N)

// Shared memory holds keys, values and a pad for each subgroup, all with an odd pitch in chunks.
// The queries pass through it first.
#define K_WIDTH (HEAD_SIZE / CHUNK)
#define V_WIDTH (VALUE_SIZE / CHUNK)
#define K_PITCH (K_WIDTH | 1)
#define V_PITCH (V_WIDTH | 1)
#define V_START (KEYS * K_PITCH)
#define V_END (V_START + KEYS * V_PITCH)
#define PAD_PITCH (PAD_COLUMNS / 4 + 1)

#define ROW_MAJOR gl_CooperativeMatrixLayoutRowMajor
#define Sum coopmat<float, gl_ScopeSubgroup, FRAGMENT_M, FRAGMENT_N, gl_MatrixUseAccumulator>
#define Left coopmat<float16_t, gl_ScopeSubgroup, FRAGMENT_M, FRAGMENT_K, gl_MatrixUseA>
#define Right coopmat<float16_t, gl_ScopeSubgroup, FRAGMENT_K, FRAGMENT_N, gl_MatrixUseB>

layout(local_size_x = THREADS) in;

shared uvec4 chunks[SHARED_CHUNKS];

#define SHARE_OF(rows, width) ((rows * width + THREADS - 1) / THREADS)
#define IN_SHARE(at, rows, width) (rows * width % THREADS == 0 || at < rows * width)
#define FETCH(into, rows, width, load, first_row) \
    [[unroll]] for (uint i = 0; i < SHARE_OF(rows, width); i++) { \
        uint at = gl_LocalInvocationIndex + i * THREADS; \
        if (IN_SHARE(at, rows, width)) into[i] = load(first_row + at / width, at % width * CHUNK); \
    }
#define STASH(from, rows, width, start) \
    [[unroll]] for (uint i = 0; i < SHARE_OF(rows, width); i++) { \
        uint at = gl_LocalInvocationIndex + i * THREADS; \
        if (IN_SHARE(at, rows, width)) chunks[start + at / width * (width | 1) + at % width] = from[i]; \
    }

struct Fetched {
    uvec4 keys[SHARE_OF(KEYS, K_WIDTH)];
    uvec4 values[SHARE_OF(KEYS, V_WIDTH)];
};

Left queries[HEAD_SIZE / FRAGMENT_K];
Sum sums[VALUE_FRAGMENTS];
uint pad;

Fetched fetch(uint first_key) {
    Fetched fetched;
    FETCH(fetched.keys, KEYS, K_WIDTH, load_k, first_key)
    FETCH(fetched.values, KEYS, V_WIDTH, load_v, first_key)
    return fetched;
}

void stash(Fetched fetched) {
    STASH(fetched.keys, KEYS, K_WIDTH, 0)
    STASH(fetched.values, KEYS, V_WIDTH, V_START)
}

void load_queries() {
    uvec4 loaded[SHARE_OF(QUERIES, K_WIDTH)];
    FETCH(loaded, QUERIES, K_WIDTH, load_q, head.first_query)
    STASH(loaded, QUERIES, K_WIDTH, 0)
    barrier();
    [[unroll]] for (uint i = 0; i < HEAD_SIZE / FRAGMENT_K; i++) {
        uint at = gl_SubgroupID * FRAGMENT_M * K_PITCH + i * FRAGMENT_K / CHUNK;
        coopMatLoad(queries[i], chunks, at, K_PITCH, ROW_MAJOR);
    }
}

Sum multiply_queries_by_keys(uint fragment) {
    Sum products = Sum(0);
    [[unroll]] for (uint i = 0; i < HEAD_SIZE / FRAGMENT_K; i++) {
        Right keys;
        uint at = fragment * FRAGMENT_N * K_PITCH + i * FRAGMENT_K / CHUNK;
        coopMatLoad(keys, chunks, at, K_PITCH, gl_CooperativeMatrixLayoutColumnMajor);
        products = coopMatMulAdd(queries[i], keys, products);
    }
    return products;
}

void fade_sums(Sum fades) {
    [[unroll]] for (uint j = 0; j < VALUE_FRAGMENTS; j++) sums[j] = sums[j] * fades;
}

void add_weighted_values(Left weights, uint key) {
    [[unroll]] for (uint j = 0; j < VALUE_FRAGMENTS; j++) {
        Right values;
        coopMatLoad(values, chunks, V_START + key * V_PITCH + j * FRAGMENT_N / CHUNK, V_PITCH, ROW_MAJOR);
        sums[j] = coopMatMulAdd(weights, values, sums[j]);
    }
}

uint first_own_query() { return head.first_query + gl_SubgroupID * FRAGMENT_M; }

// Stores the sums that the pad holds, with neighbouring lanes on neighbouring columns. Lane i has the total of row i.
void store_pad(uint first_col, float total) {
    const uint quads = PAD_COLUMNS / 4;
    subgroupBarrier();
    HOT_LOOP for (uint i = 0; i < FRAGMENT_M * quads; i += SUBGROUP_SIZE) {
        uint row = (i + gl_SubgroupInvocationID) / quads, quad = (i + gl_SubgroupInvocationID) % quads;
        vec4 four = uintBitsToFloat(chunks[pad + row * PAD_PITCH + quad]);
        store_result(first_own_query() + row, first_col + 4 * quad, four, subgroupShuffle(total, row));
    }
}

void store_sums(float total) {
    const uint together = PAD_COLUMNS / FRAGMENT_N;
    [[dont_unroll]] for (uint first = 0; first < VALUE_FRAGMENTS; first += together) {
        subgroupBarrier();
        // Constant indices keep the sums in registers.
        [[unroll]] for (uint j = 0; j < VALUE_FRAGMENTS; j++) {
            if (j - j % together == first) {
                coopMatStore(sums[j], chunks, pad + j % together * FRAGMENT_N / 4, PAD_PITCH, ROW_MAJOR);
            }
        }
        store_pad(first * FRAGMENT_N, total);
    }
}

void start_softmax();
// Runs before the keys and values from `first_key` on are in shared memory.
void prepare_step(uint first_key);
void attend(uint first_key);
float total_of_own_row();

void main() {
    if (!select_head()) return;
    pad = PADS_START + gl_SubgroupID * FRAGMENT_M * PAD_PITCH;
    [[unroll]] for (uint j = 0; j < VALUE_FRAGMENTS; j++) sums[j] = Sum(0);
    start_softmax();
    Fetched first = fetch(head.key_start);
    load_queries();
    barrier();
    stash(first);

    // A tile that sees no key still takes a step, with every score hidden.
    [[dont_unroll]] for (uint first_key = head.key_start;; first_key += KEYS) {
        prepare_step(first_key);
        barrier();
        Fetched next = fetch(first_key + KEYS);
        attend(first_key);
        barrier();
        if (first_key + KEYS >= head.key_end) break;
        stash(next);
    }
    store_sums(total_of_own_row());
}
