// The arguments of the cache's kernels, and the work on a new token: one head is a row, which ROW_THREADS threads
// normalise and rotate. Each takes whole pairs, and the elements that do not turn count as pairs of neighbours.

layout(set = 0, binding = 0) uniform Args {
    uint64_t key_cache;
    uint64_t value_cache;
    uint capacity;
    // Of rows when appending, and of workgroups when decoding.
    uint count;
    DIVISOR(splits);
    DIVISOR(row_tiles);
    DIVISOR(kv_heads);
    uint group;
    uint64_t bounds;
    uint64_t result;
    uint64_t partials;
    uint64_t counters;
    // For the four tensors below, in elements.
    uvec4 col_strides;
    uint pairs;
    uint heads;
    uint appends;
    uint window;
    // Each tensor has an address, then its batch, head and token strides in bytes.
    u64vec4 q;
    u64vec4 k;
    u64vec4 v;
    u64vec4 angles;
    uint64_t query_norm;
    uint64_t key_norm;
    uint64_t sinks;
    float query_epsilon;
    float key_epsilon;
    float softcap;
    float scale;
    DIVISOR(tokens);
    DIVISOR(token_rows);
} args;

#define QUERY 0
#define KEY 1
#define VALUE 2
#define CACHED_BITS (CODE_BITS > 0 ? CODE_BITS : 8 * INPUT_BYTES)
#define OWN_PAIRS (((HEAD_SIZE + 1) / 2 + ROW_THREADS - 1) / ROW_THREADS)

layout(local_size_x = THREADS) in;

layout(buffer_reference, buffer_reference_align = 8) readonly buffer Bounds { uvec2 value; };
layout(buffer_reference, buffer_reference_align = 4) readonly buffer Wide { float value; };
layout(buffer_reference, buffer_reference_align = INPUT_BYTES) writeonly buffer StoredElement { InputBits bits; };

#if BF16
float from_bits(uint bits) { return uintBitsToFloat(bits << 16); }
uint to_bits(float x) {
    uint bits = floatBitsToUint(x);
    return isnan(x) ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
#elif INPUT_F16
float from_bits(uint bits) { return unpackHalf2x16(bits).x; }
uint to_bits(float x) { return packHalf2x16(vec2(x, 0)); }
#else
float from_bits(uint bits) { return uintBitsToFloat(bits); }
uint to_bits(float x) { return floatBitsToUint(x); }
#endif

float load(uint64_t base, uint index) { return from_bits(uint(InputElement(input_address(base, index)).bits)); }

float load_wide(uint64_t base, uint index) { return Wide(base + uint64_t(index) * 4).value; }
float load_gain(uint64_t base, uint col) { return WIDE_GAINS == 1 ? load_wide(base, col) : load(base, col); }
float load_angle(uint64_t base, uint index) { return WIDE_ANGLES == 1 ? load_wide(base, index) : load(base, index); }

// The rows that an entry has before and after the step.
uvec2 load_bounds(uint entry) { return min(Bounds(args.bounds + uint64_t(entry) * 8).value, args.capacity); }

uint64_t cache_address(uint kind, uint entry, uint kv_head, uint position) {
    uint64_t row = uint64_t(entry * args.kv_heads + kv_head) * args.capacity + position;
    return (kind == KEY ? args.key_cache : args.value_cache) + row * (HEAD_SIZE * CACHED_BITS / 8);
}

struct Row {
    // A column may be past the head.
    uvec2 cols[OWN_PAIRS];
    vec2 values[OWN_PAIRS];
    vec2 turns[OWN_PAIRS];
    vec2 gains[OWN_PAIRS];
};

uint own_pair(uint i) { return gl_LocalInvocationIndex % ROW_THREADS + i * ROW_THREADS; }
bool turns(uint kind, uint pair) { return kind != VALUE && pair < args.pairs; }

Row load_row(uint kind, uint entry, uint head, uint token) {
    u64vec4 source = kind == QUERY ? args.q : kind == KEY ? args.k : args.v;
    uint stride = kind == QUERY ? args.col_strides.x : kind == KEY ? args.col_strides.y : args.col_strides.z;
    uint64_t base = source.x + entry * source.y + head * source.z + token * source.w;
    uint64_t angles = args.angles.x + entry * args.angles.y + token * args.angles.w;
    Row row;
    HOT_LOOP for (uint i = 0; i < OWN_PAIRS; i++) {
        uint pair = own_pair(i);
        row.cols[i] = INTERLEAVED == 0 && turns(kind, pair) ? pair + uvec2(0, args.pairs) : 2 * pair + uvec2(0, 1);
        uvec2 cols = min(row.cols[i], HEAD_SIZE - 1);
        row.values[i] = vec2(load(base, cols.x * stride), load(base, cols.y * stride));
#if ROTARY
        uint at = min(pair, args.pairs - 1) * args.col_strides.w;
        row.turns[i] = vec2(load_angle(angles, at), load_angle(angles + args.angles.z, at));
#endif
#if NORMED
        uint64_t norm = kind == QUERY ? args.query_norm : args.key_norm;
        row.gains[i] = vec2(load_gain(norm, cols.x), load_gain(norm, cols.y));
#endif
    }
    return row;
}

#if NORMED
shared float squares[THREADS];
#endif

// Normalises and rotates. The whole workgroup calls it.
void prepare_row(inout Row row, uint kind) {
#if NORMED
    float total = 0;
    HOT_LOOP for (uint i = 0; i < OWN_PAIRS; i++) {
        vec2 inside = mix(vec2(0), row.values[i], lessThan(row.cols[i], uvec2(HEAD_SIZE)));
        total += dot(inside, inside);
    }
    squares[gl_LocalInvocationIndex] = total;
    barrier();
    total = 0;
    HOT_LOOP for (uint i = 0; i < ROW_THREADS; i++) total += squares[gl_LocalInvocationIndex - own_pair(0) + i];
    float factor = inversesqrt(total / HEAD_SIZE + (kind == QUERY ? args.query_epsilon : args.key_epsilon));
    HOT_LOOP for (uint i = 0; i < OWN_PAIRS; i++) {
        if (kind != VALUE) row.values[i] *= factor * row.gains[i];
    }
#endif
#if ROTARY
    HOT_LOOP for (uint i = 0; i < OWN_PAIRS; i++) {
        vec2 x = row.values[i];
        if (turns(kind, own_pair(i))) row.values[i] = x * row.turns[i].x + vec2(-x.y, x.x) * row.turns[i].y;
    }
#endif
}

void store_row(uint64_t base, Row row) {
    HOT_LOOP for (uint i = 0; i < 2 * OWN_PAIRS; i++) {
        uint col = row.cols[i / 2][i % 2];
        uint bits = to_bits(row.values[i / 2][i % 2]);
        if (col < HEAD_SIZE) StoredElement(input_address(base, col)).bits = InputBits(bits);
    }
}
