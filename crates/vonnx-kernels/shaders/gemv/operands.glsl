// Brings octets of weights and of inputs into fragments, and multiplies them.
// With KNOWN_PLACES, lane 4 g + t holds terms 2 t, 2 t + 1, 2 t + 8 and 2 t + 9 of lines g and g + 8 of a fragment, so
// weights never leave their registers. Otherwise they pass through shared memory of the subgroup's own.

#define FRAGMENTS_M (COLUMNS / FRAGMENT_M)
#define FRAGMENTS_N ((ROWS + FRAGMENT_N - 1) / FRAGMENT_N)
#define Weights coopmat<float16_t, gl_ScopeSubgroup, FRAGMENT_M, FRAGMENT_K, gl_MatrixUseA>
#define Rows coopmat<float16_t, gl_ScopeSubgroup, FRAGMENT_K, FRAGMENT_N, gl_MatrixUseB>
#define Sum coopmat<float, gl_ScopeSubgroup, FRAGMENT_M, FRAGMENT_N, gl_MatrixUseAccumulator>

// The four octets that are multiplied together lie side by side, and the padding spreads accesses over the banks.
#define LINE_PITCH (KNOWN_PLACES == 1 ? 4 : 5)
#define OCTET_PITCH (ROWS * LINE_PITCH + (KNOWN_PLACES == 1 && ROWS == 1 ? 6 : 2))
#define INPUT_CHUNKS (STAGES * STEPS * OCTETS * OCTET_PITCH)

Sum sums[FRAGMENTS_M][FRAGMENTS_N];

void clear_sums() {
    [[unroll]] for (uint i = 0; i < FRAGMENTS_M * FRAGMENTS_N; i++) sums[i / FRAGMENTS_N][i % FRAGMENTS_N] = Sum(0);
}

uint input_index(uint stage, uint step, uint octet, uint row) {
    return ((stage * STEPS + step) * OCTETS + octet) * OCTET_PITCH + row * LINE_PITCH;
}

// One mask takes two steps that are 16 bits apart, so those are what a pair holds.
uvec4 in_step_order(uvec4 pairs) {
    uvec4 first = STEP_BITS == 4 ? pairs.xxyy : pairs.xxzz, second = STEP_BITS == 4 ? pairs.zzww : pairs.yyww;
    return uvec4(first.xz & 0xffffu | second.xz << 16, first.yw >> 16 | second.yw & 0xffff0000u).xzyw;
}

// The masked steps become the low bits of two floats of the size that `raise` gives, where a subtraction is exact.
uint weight_pair(Unit unit, uint steps, const uint mask, const uint raise) {
    f16vec2 zero = unpackFloat2x16((zero_step(unit) << findLSB(mask)) * 0x10001u | raise * 0x10001u);
    precise f16vec2 centred = unpackFloat2x16(steps & mask * 0x10001u | opaque(raise * 0x10001u)) - zero;
    return packFloat2x16(centred * unpackFloat2x16(unit.scale).x);
}

uvec4 weight_pairs(Unit unit, uint octet) {
    uvec4 pairs;
    [[unroll]] for (uint i = 0; i < 4; i++) {
#if ZERO_POINTS == MINIFLOAT
        pairs[i] = weight_pair(unit, minifloat_steps(unit_word(unit, octet) >> i % 2 * 4) >> i / 2 * 8, 0xffu, 0x6000u);
#elif STEP_BITS == 4
        uint steps = unit_word(unit, octet) >> i / 2 * 8;
        pairs[i] = i % 2 == 0 ? weight_pair(unit, steps, 0x0fu, 0x6400u) : weight_pair(unit, steps, 0xf0u, 0x5400u);
#else
        pairs[i] = weight_pair(unit, unit_word(unit, 2 * octet + i / 2) >> i % 2 * 8, 0xffu, 0x6400u);
#endif
    }
    return pairs;
}

#if KNOWN_PLACES
void multiply_octets(Unit units[OWN_COLUMNS], uint octet, uint inputs) {
    Rows rows[FRAGMENTS_N][2];
    [[unroll]] for (uint j = 0; j < FRAGMENTS_N; j++) {
        uvec4 pairs = chunks[inputs + j * SUBGROUP + gl_SubgroupInvocationID % (4 * ROWS)];
        [[unroll]] for (uint p = 0; p < 4; p++) SET_PAIR(rows[j][p / 2], p % 2 * 2, pairs[p])
    }
    [[unroll]] for (uint i = 0; i < FRAGMENTS_M; i++) {
        uvec4 lines[2] = uvec4[](weight_pairs(units[2 * i], octet), weight_pairs(units[2 * i + 1], octet));
        [[unroll]] for (uint k = 0; k < 2; k++) {
            Weights weights;
            [[unroll]] for (uint p = 0; p < 4; p++) {
                SET_PAIR(weights, 2 * p, BY_ROW == 1 ? lines[p / 2][2 * k + p % 2] : lines[p % 2][2 * k + p / 2])
            }
            [[unroll]] for (uint j = 0; j < FRAGMENTS_N; j++) {
                sums[i][j] = coopMatMulAdd(weights, rows[j][k], sums[i][j]);
            }
        }
    }
}
#else
void multiply_octets(Unit units[OWN_COLUMNS], uint octet, uint inputs) {
    uint own = INPUT_CHUNKS + gl_SubgroupID * COLUMNS * LINE_PITCH, lane = gl_SubgroupInvocationID;
    subgroupBarrier();
    [[unroll]] for (uint j = 0; j < OWN_COLUMNS; j++) {
        chunks[own + (j * COLUMNS_APART + lane / 4) * LINE_PITCH + lane % 4] = weight_pairs(units[j], octet);
    }
    subgroupBarrier();
    HOT_LOOP for (uint k = 0; k < 4; k += FRAGMENT_K / 8) {
        Weights weights[FRAGMENTS_M];
        [[unroll]] for (uint i = 0; i < FRAGMENTS_M; i++) {
            coopMatLoad(weights[i], chunks, own + i * FRAGMENT_M * LINE_PITCH + k, LINE_PITCH,
                        gl_CooperativeMatrixLayoutRowMajor);
        }
        [[unroll]] for (uint j = 0; j < FRAGMENTS_N; j++) {
            Rows rows;
            coopMatLoad(rows, chunks, inputs + j * FRAGMENT_N * LINE_PITCH + k, LINE_PITCH,
                        gl_CooperativeMatrixLayoutColumnMajor);
            [[unroll]] for (uint i = 0; i < FRAGMENTS_M; i++) sums[i][j] = coopMatMulAdd(weights[i], rows, sums[i][j]);
        }
    }
}
#endif
