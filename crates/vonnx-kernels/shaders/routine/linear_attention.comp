// Linear attention, token by token. Each column of a head's state depends on no other, and stays in the registers of
// LANES lanes, in f32. A workgroup takes COLUMNS of them, and stages the queries and keys of BLOCK tokens at a time.
// The tokens are of the input type, and the state of the output type.
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_KHR_shader_subgroup_shuffle : require
#include "common.glsl"

// A tensor's address, then its strides in elements. A head of it serves `shares` neighbouring heads of the state.
#define TENSOR(name) uint64_t name; uint name##_batch, name##_head, name##_token, name##_element, name##_shares, name##_spare
#define ROW(name, token) \
    (entry * args. name##_batch + head / args. name##_shares * args. name##_head + (token) * args. name##_token)

layout(set = 0, binding = 0) uniform Args {
    uint64_t result, state, carry;
    TENSOR(q); TENSOR(k); TENSOR(v); TENSOR(decay); TENSOR(rate);
    // This dispatch takes the tokens from `start` to `end`. Between dispatches the state is carried in f32.
    uint count, heads, value_size, tokens, start, end;
    float scale, epsilon;
} args;

layout(local_size_x = THREADS) in;

layout(buffer_reference, buffer_reference_align = 4) buffer Float { float value; };
layout(buffer_reference, buffer_reference_align = 16) buffer Wide { vec4 value; };
layout(buffer_reference, buffer_reference_align = 8) readonly buffer Halves { uvec2 bits; };

#define COLUMNS (THREADS / LANES)
#define QUADS (KEY_SIZE / 4)
#define OWN ((QUADS + LANES - 1) / LANES)
// A staged token has its query, its key and perhaps its decays, each filled up with zeros to a whole quad for each lane.
#define PITCH ((2 + DECAYS_APART) * OWN * LANES)
// With registers to spare, the next block arrives in them while one is taken, and the tokens of a run overlap.
#define IS_ROOMY (4 * OWN < LANE_SUMS)
#define RUN (!IS_ROOMY || BLOCK % 2 == 1 ? 1 : BLOCK % 4 == 0 && UNROLLS == 1 ? 4 : 2)
#define TILE_PITCH (COLUMNS / 4 + 1)

// It also turns the state on its way in and out, if that lies along the values.
shared vec4 staged[BLOCK * PITCH > KEY_SIZE * TILE_PITCH || TRANSPOSED == 1 ? BLOCK * PITCH : KEY_SIZE * TILE_PITCH];
// For each token: the factors of its query and its key, its decay and its rate. Then the query times the key.
shared vec4 scalars[BLOCK];
shared float overlaps[BLOCK];
shared float values[BLOCK][COLUMNS];

uint thread, lane, own_column, entry, head, first_column;
vec4 column[OWN];

uint own_quad(uint i) { return min(lane + i * LANES, QUADS - 1); }
bool has_quad(uint i) { return QUADS % LANES == 0 || lane + i * LANES < QUADS; }
bool has_column() { return first_column + own_column < args.value_size; }
float load_float(uint64_t base, uint index) { return Float(base + uint64_t(index) * 4).value; }

#define SUM_OVER_LANES(value) \
    [[unroll]] for (uint lanes = 1; lanes < LANES; lanes *= 2) value += subgroupShuffleXor(value, lanes);

vec4 load_quad(uint64_t base, uint first, uint stride) {
#if !ALIGNED
    return vec4(load_element(base, first), load_element(base, first + stride), load_element(base, first + 2 * stride),
        load_element(base, first + 3 * stride));
#elif INPUT_BYTES == 2
    uvec2 bits = Halves(input_address(base, first)).bits;
    return vec4(unpack_pair(bits.x), unpack_pair(bits.y));
#else
    return Wide(input_address(base, first)).value;
#endif
}

// Of four elements of the state, from this one of the key and this one of the value on.
uint64_t state_address(uint key, uint value) {
    uint within = TRANSPOSED == 1 ? value * KEY_SIZE + key : key * args.value_size + value;
    return args.state + uint64_t((entry * args.heads + head) * KEY_SIZE * args.value_size + within) * OUTPUT_BYTES;
}

vec4 load_state_quad(uint64_t address) {
#if OUTPUT_BYTES == 4
    return Wide(address).value;
#else
    uvec2 bits = Halves(address).bits;
    if (OUTPUT_F16 == 1) return vec4(unpackHalf2x16(bits.x), unpackHalf2x16(bits.y));
    return uintBitsToFloat(uvec4(bits.x << 16, bits.x & 0xffff0000u, bits.y << 16, bits.y & 0xffff0000u));
#endif
}

#define TILE_QUADS (KEY_SIZE * COLUMNS / 4)
#define IN_TILE(i, c) staged[(4 * own_quad(i) + c) * TILE_PITCH + own_column / 4][own_column % 4]

void load_state() {
#if TRANSPOSED
    uint value = min(first_column + own_column, args.value_size - 1);
    [[unroll]] for (uint i = 0; i < OWN; i++) column[i] = load_state_quad(state_address(4 * own_quad(i), value));
#else
    [[unroll]] for (uint i = 0; i < OWN; i++) {
        uint at = min(thread + i * THREADS, TILE_QUADS - 1), key = at / (COLUMNS / 4), quad = at % (COLUMNS / 4);
        uint value = min(first_column + 4 * quad, args.value_size - 4);
        staged[key * TILE_PITCH + quad] = load_state_quad(state_address(key, value));
    }
    barrier();
    [[unroll]] for (uint i = 0; i < OWN; i++) column[i] = vec4(IN_TILE(i, 0), IN_TILE(i, 1), IN_TILE(i, 2), IN_TILE(i, 3));
    barrier();
#endif
    [[unroll]] for (uint i = 0; i < OWN; i++) column[i] = has_quad(i) ? column[i] : vec4(0);
}

void store_state() {
#if TRANSPOSED
    [[unroll]] for (uint i = 0; i < OWN; i++) {
        uint64_t address = state_address(4 * own_quad(i), first_column + own_column);
        if (has_quad(i) && has_column()) OutputQuad(address).value = OutputVector(column[i]);
    }
#else
    [[unroll]] for (uint i = 0; i < 4 * OWN; i++) {
        if (has_quad(i / 4)) IN_TILE(i / 4, i % 4) = column[i / 4][i % 4];
    }
    barrier();
    [[unroll]] for (uint i = 0; i < OWN; i++) {
        uint at = thread + i * THREADS, key = at / (COLUMNS / 4), quad = at % (COLUMNS / 4), value = first_column + 4 * quad;
        if (at < TILE_QUADS && value < args.value_size) {
            OutputQuad(state_address(key, value)).value = OutputVector(staged[key * TILE_PITCH + quad]);
        }
    }
#endif
}

Wide carried(uint i) { return Wide(args.carry + uint64_t((workgroup_index() * OWN + i) * THREADS + thread) * 16); }

// What a thread loads of a block. The lanes of one column take one token, and BLOCK is at most COLUMNS.
#define OWN_VALUES ((BLOCK + LANES - 1) / LANES)
struct Fetched {
    vec4 query[OWN], key[OWN];
    float values[OWN_VALUES], decay, rate;
};

// Tokens past the end repeat the last, and are staged so that they change nothing.
uint own_token(uint first) { return min(first + own_column % BLOCK, args.end - 1); }
#define OWN_QUAD_OF(name, token, i) \
    load_quad(args. name, ROW(name, token) + 4 * own_quad(i) * args. name##_element, args. name##_element)

Fetched fetch(uint first) {
    uint token = own_token(first);
    Fetched fetched;
#if IS_ROOMY
    [[unroll]] for (uint i = 0; i < OWN; i++) {
        fetched.query[i] = OWN_QUAD_OF(q, token, i);
        fetched.key[i] = OWN_QUAD_OF(k, token, i);
    }
#endif
    uint value = min(first_column + thread % COLUMNS, args.value_size - 1) * args.v_element;
    [[unroll]] for (uint i = 0; i < OWN_VALUES; i++) {
        fetched.values[i] = load_element(args.v, ROW(v, min(first + thread / COLUMNS + i * LANES, args.end - 1)) + value);
    }
    fetched.decay = DECAYS == 1 ? load_float(args.decay, ROW(decay, token)) : 1.0;
    fetched.rate = CORRECTS == 1 ? load_float(args.rate, ROW(rate, token)) : 1.0;
    return fetched;
}

void stage(Fetched fetched, uint first) {
    [[unroll]] for (uint i = 0; i < OWN_VALUES; i++) {
        uint token = thread / COLUMNS + i * LANES;
        if (token < BLOCK) values[token][thread % COLUMNS] = fetched.values[i];
    }
    bool exists = first + own_column < args.end;
    vec3 products = vec3(0);
#if IS_ROOMY
    [[unroll]] for (uint i = 0; i < OWN; i++) {
        vec4 query = fetched.query[i], key = fetched.key[i];
#else
    [[dont_unroll]] for (uint i = 0; i < OWN; i++) {
        vec4 query = OWN_QUAD_OF(q, own_token(first), i), key = OWN_QUAD_OF(k, own_token(first), i);
#endif
        if (!has_quad(i)) query = key = vec4(0);
        products += vec3(dot(query, query), dot(key, key), dot(query, key));
        if (own_column >= BLOCK) continue;
        uint at = own_column * PITCH + i * LANES + lane;
        staged[at] = query;
        staged[at + OWN * LANES] = key;
#if DECAYS_APART
        [[unroll]] for (uint c = 0; c < 4; c++) {
            float decay = load_float(args.decay, ROW(decay, own_token(first)) + (4 * own_quad(i) + c) * args.decay_element);
            staged[at + 2 * OWN * LANES][c] = exists ? decay : 1.0;
        }
#endif
    }
    SUM_OVER_LANES(products)
    vec2 factors = vec2(args.scale, 1) * (NORMALIZES == 1 ? inversesqrt(products.xy + args.epsilon) : vec2(1));
    if (own_column >= BLOCK || lane != 0) return;
    scalars[own_column] = exists ? vec4(factors, fetched.decay, fetched.rate) : vec4(0, 0, 1, 0);
    overlaps[own_column] = products.z;
}

// The query reads the state before the token is written, beside the key, so that one round of shuffles serves both.
float take_token(uint token) {
    vec4 own = scalars[token], read = vec4(0), recalled = vec4(0), key[OWN];
    [[unroll]] for (uint i = 0; i < OWN; i++) {
        uint at = token * PITCH + i * LANES + lane;
#if DECAYS_APART
        column[i] *= staged[at + 2 * OWN * LANES];
#elif DECAYS
        column[i] *= own.z;
#endif
        key[i] = staged[at + OWN * LANES];
        read = fma(staged[at], column[i], read);
        recalled = fma(key[i], column[i], recalled);
    }
    vec2 sums = vec2((read.x + read.y) + (read.z + read.w), (recalled.x + recalled.y) + (recalled.z + recalled.w));
    SUM_OVER_LANES(sums)
    float value = values[token][own_column];
    float written = own.y * (CORRECTS == 1 ? own.w * (value - own.y * sums.y) : value);
    [[unroll]] for (uint i = 0; i < OWN; i++) column[i] = fma(key[i], vec4(written), column[i]);
    return own.x * fma(overlaps[token], written, sums.x);
}

void main() {
    if (workgroup_index() >= args.count) return;
    thread = gl_SubgroupID * SUBGROUP_SIZE + gl_SubgroupInvocationID;
    lane = thread % LANES;
    own_column = thread / LANES;
    uint tiles = (args.value_size + COLUMNS - 1) / COLUMNS, heads_before = workgroup_index() / tiles;
    first_column = workgroup_index() % tiles * COLUMNS;
    entry = heads_before / args.heads;
    head = heads_before % args.heads;

    Fetched fetched = fetch(args.start);
    if (args.start == 0) {
        load_state();
    } else {
        [[unroll]] for (uint i = 0; i < OWN; i++) column[i] = carried(i).value;
    }
    uint width = args.heads * args.value_size;
    uint at = (entry * args.tokens + args.start) * width + head * args.value_size + first_column + own_column;
    [[dont_unroll]] for (uint first = args.start;;) {
        stage(fetched, first);
        barrier();
        if (IS_ROOMY && BLOCK > 1) fetched = fetch(first + BLOCK);
        [[dont_unroll]] for (uint token = 0; token < min(BLOCK, args.end - first); token += RUN) {
            // With no branch between them, one token's loads overlap the shuffles of the one before.
            float results[RUN];
            [[unroll]] for (uint i = 0; i < RUN; i++) results[i] = take_token(token + i);
            [[unroll]] for (uint i = 0; i < RUN; i++, at += width) {
                bool stores = lane == 0 && has_column() && first + token + i < args.end;
                if (stores) Float(args.result + uint64_t(at) * 4).value = results[i];
            }
        }
        barrier();
        first += BLOCK;
        if (BLOCK == 1 || first >= args.end) break;
        if (!IS_ROOMY) fetched = fetch(first);
    }
    if (args.end == args.tokens) {
        store_state();
    } else {
        [[unroll]] for (uint i = 0; i < OWN; i++) carried(i).value = column[i];
    }
}
