// A product of up to some dozens of rows with quantised weights, on the matrix units. It is computed transposed, so
// that the weights fill the larger fragment. A subgroup takes one part's columns through one of SLICES slices of K.
//
// A step is four units along K: neighbouring lanes load one each, for the same column. An octet from each of the four
// makes 32 terms of a product. Their order does not matter, as long as the inputs are staged in the same one.
// In a turn each slice takes DEPTH steps. With SPLITS, so many workgroups share out the turns, and a second dispatch,
// which MERGES, adds up their sums.
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_KHR_shader_subgroup_shuffle : require
#define COLUMNS_APART (SUBGROUP / 4)
#define OWN_COLUMNS (COLUMNS / COLUMNS_APART)
#include "matrix_units.glsl"
#include "gemv/head.glsl"

#define OCTETS (UNIT / 8)
#define STEPS (SLICES * DEPTH)
#define TURN (STEPS * 4 * UNIT)
#define TURNS ((K + SPLITS * TURN - 1) / (SPLITS * TURN))
#define ROW_OCTETS (TURN / 8)
#define ITEMS ((ROWS * ROW_OCTETS + THREADS - 1) / THREADS)

shared uvec4 chunks[SHARED_CHUNKS];

uint thread, part, slice;

#include "gemv/operands.glsl"
#include "gemv/slices.glsl"

#if NORM
#define ROW_THREADS (THREADS / ROWS)
#define TEAM (ROW_THREADS < SUBGROUP ? ROW_THREADS : SUBGROUP)
#define NORM_LOADS ((K / 8 + ROW_THREADS - 1) / ROW_THREADS)
#define EARLY_LOADS (NORM_LOADS < 8 ? NORM_LOADS : 8)

shared float squares[THREADS / TEAM];
shared float factors[ROWS];

uint norm_place(uint load) { return (load * ROW_THREADS + thread % ROW_THREADS) * 8; }
Inputs load_for_norm(uint load) { return load_inputs(thread / ROW_THREADS, min(norm_place(load), K - 8)); }

// In f16 the inputs need their norm before they are multiplied.
void find_factors(Inputs early[EARLY_LOADS]) {
    float sum = 0.0;
    [[unroll]] for (uint i = 0; i < EARLY_LOADS; i++) with_gain(early[i], norm_place(i) < K, sum);
    for (uint i = EARLY_LOADS; i < NORM_LOADS; i++) with_gain(load_for_norm(i), norm_place(i) < K, sum);
    [[unroll]] for (uint lane = 1; lane < TEAM; lane *= 2) sum += subgroupShuffleXor(sum, lane);
    if (thread % TEAM == 0) squares[thread / TEAM] = sum;
    barrier();
    if (thread < ROWS) {
        sum = 0.0;
        [[unroll]] for (uint i = 0; i < ROW_THREADS / TEAM; i++) sum += squares[thread * (ROW_THREADS / TEAM) + i];
        factors[thread] = inversesqrt(sum / K + args.epsilon);
    }
    barrier();
}
#endif

// The inputs load first, so that they are staged while the weights are on their way.
struct Fetched {
    Inputs inputs[ITEMS];
    Unit units[DEPTH][OWN_COLUMNS];
};

Fetched fetch(uint k) {
    Fetched fetched;
    [[unroll]] for (uint i = 0; i < ITEMS; i++) {
        uint item = thread + i * THREADS, at = k + item % ROW_OCTETS * 8;
        fetched.inputs[i] = load_inputs(item / ROW_OCTETS % ROWS, K % (SPLITS * TURN) == 0 ? at : min(at, K - 8));
    }
    [[unroll]] for (uint step = 0; step < DEPTH; step++) {
        uint at = k + ((slice * DEPTH + step) * 4 + gl_SubgroupInvocationID % 4) * UNIT;
        load_units(first_col(part) + gl_SubgroupInvocationID / 4, min(at, (UNITS - 1) * UNIT), fetched.units[step]);
    }
    return fetched;
}

void stash(Inputs inputs[ITEMS], uint k, uint stage) {
    [[unroll]] for (uint i = 0; i < ITEMS; i++) {
        uint item = thread + i * THREADS, row = item / ROW_OCTETS % ROWS, octet = item % ROW_OCTETS;
        uvec4 pairs = inputs[i].x.bits[0];
#if NORM
        float unused = 0.0, x[8] = with_gain(inputs[i], true, unused).values, factor = factors[row];
        [[unroll]] for (uint j = 0; j < 4; j++) pairs[j] = packHalf2x16(vec2(x[2 * j], x[2 * j + 1]) * factor);
#endif
        if (K % (SPLITS * TURN) != 0 && k + octet * 8 >= K) pairs = uvec4(0);
        if (ROWS * ROW_OCTETS % THREADS == 0 || item < ROWS * ROW_OCTETS) {
            uint unit = octet / OCTETS;
            chunks[input_index(stage, unit / 4, octet % OCTETS, row) + unit % 4] = in_step_order(pairs);
        }
    }
}

void multiply(Unit units[DEPTH][OWN_COLUMNS], uint stage) {
    [[unroll]] for (uint step = 0; step < DEPTH; step++) {
        [[unroll]] for (uint octet = 0; octet < OCTETS; octet++) {
            multiply_octets(units[step], octet, input_index(stage, slice * DEPTH + step, octet, 0));
        }
    }
}

void main() {
    if (!start()) return;
    thread = gl_SubgroupID * SUBGROUP + gl_SubgroupInvocationID;
#if MERGES
    merge_splits();
#else
    slice = gl_SubgroupID % SLICES;
    part = gl_SubgroupID / SLICES;
    uint k = split * TURNS * TURN, stage = 0;
#if NORM
    Inputs early[EARLY_LOADS];
    [[unroll]] for (uint i = 0; i < EARLY_LOADS; i++) early[i] = load_for_norm(i);
    Fetched fetched = fetch(k);
    find_factors(early);
#else
    Fetched fetched = fetch(k);
#endif
    clear_sums();
    // A fetch stands before a barrier, so that the compiler cannot move its loads down to their uses.
    [[dont_unroll]] for (uint turn = 1; turn < TURNS; turn++) {
        stash(fetched.inputs, k, stage);
        Unit units[DEPTH][OWN_COLUMNS] = fetched.units;
        k += TURN;
        fetched = fetch(k);
        barrier();
        multiply(units, stage);
        if (STAGES == 1) barrier();
        else stage ^= 1;
    }
    stash(fetched.inputs, k, stage);
    barrier();
    multiply(fetched.units, stage);
    barrier();
    finish_slices();
#endif
}
