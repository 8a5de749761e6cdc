// Steps of a recurrent layer, in both directions. A TEAM of threads takes one unit of ROWS sequences.
// With LOOPS, a workgroup has all the units of its sequences, and takes many steps with their state in shared memory.
#extension GL_KHR_shader_subgroup_shuffle : enable
#include "routine/head.glsl"
#include "routine/cells.glsl"

// A run is WIDTH neighbouring weights, and the members of a team take runs in turn.
#define RUNS (SIZE / WIDTH)
#define TURNS ((RUNS + TEAM - 1) / TEAM)
#define EACH_GATE [[unroll]] for (uint gate = 0; gate < GATES; gate++)
#define EACH_ROW [[unroll]] for (uint row = 0; row < ROWS; row++)

#if WIDTH == 4
#define Run vec4
layout(buffer_reference, buffer_reference_align = 8) readonly buffer Halves { uvec2 bits; };
layout(buffer_reference, buffer_reference_align = 16) readonly buffer Floats { vec4 values; };

Run load_floats(uint64_t base, uint run) { return Floats(base + uint64_t(run) * 16).values; }

Run load_weights(uint run) {
    if (INPUT_BYTES == 4) return load_floats(args.weights, run);
    return chunk_quad(Halves(args.weights + uint64_t(run) * 8).bits.xyxy, 0);
}

float add_products(float sum, Run a, Run b) { return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum)))); }
#else
#define Run float
Run load_floats(uint64_t base, uint run) { return ELEMENT_AT(base, run); }
Run load_weights(uint run) { return load_element(args.weights, run); }
float add_products(float sum, Run a, Run b) { return fma(a, b, sum); }
#endif

uint thread, member, first_sequence;

Run weights_of(uint gate, uint run) { return load_weights(((direction * GATES + gate) * SIZE + own.index) * RUNS + run); }

#if LOOPS
// The state before and after a step, which take turns, and a GRU's reset state.
shared Run states[FORM >= GRU_RESET ? 3 : 2][ROWS][RUNS];
uint before = 0;

Run state_of(bool is_reset, uint row, uint run) { return states[is_reset ? states.length() - 1 : before][row][run]; }

void share(uint state, float value) {
#if WIDTH == 4
    states[state][member][own.index / 4][own.index % 4] = value;
#else
    states[state][member][own.index] = value;
#endif
}
#else
Run state_of(bool is_reset, uint row, uint run) {
    uint sequence = min(first_sequence + row, args.batch - 1);
    return load_floats(is_reset ? args.cell : args.hidden, (direction * args.batch + sequence) * RUNS + run);
}
#endif

// The weights of the first turns stay in registers.
Run held[HELD_TURNS][GATES];
float sums[GATES][ROWS];

bool is_needed(const uint form, uint gate) { return form == GRU_RESET ? gate == 1 : form != GRU_UPDATE || gate != 1; }

void take_turn(const uint form, uint turn, Run weights[GATES]) {
    uint run = member + turn * TEAM;
    EACH_GATE EACH_ROW {
        if (!is_needed(form, gate)) continue;
        Run state = state_of(form == GRU_UPDATE && gate == 2, row, min(run, RUNS - 1));
        float sum = add_products(sums[gate][row], weights[gate], state);
        sums[gate][row] = RUNS % TEAM == 0 || run < RUNS ? sum : sums[gate][row];
    }
}

void fetch_turn(uint turn, out Run weights[GATES]) { EACH_GATE weights[gate] = weights_of(gate, min(member + turn * TEAM, RUNS - 1)); }

#if !SUBGROUP_SIZE
shared float partial[THREADS];
#endif

float team_sum(float sum) {
#if SUBGROUP_SIZE
    [[unroll]] for (uint reach = 1; reach < TEAM; reach *= 2) sum += subgroupShuffleXor(sum, reach);
#else
    partial[thread] = sum;
    barrier();
    sum = 0;
    HOT_LOOP for (uint other = 0; other < TEAM; other++) sum += partial[thread - member + other];
    barrier();
#endif
    return sum;
}

// Member i gets the products of row i.
void multiply(const uint form, out float products[GATES]) {
    EACH_GATE EACH_ROW sums[gate][row] = 0.0;
    [[unroll]] for (uint turn = 0; turn < HELD_TURNS; turn++) take_turn(form, turn, held[turn]);
    for (uint turn = HELD_TURNS; turn < TURNS; turn++) {
        Run weights[GATES];
        fetch_turn(turn, weights);
        take_turn(form, turn, weights);
    }
    EACH_GATE EACH_ROW {
        float total = is_needed(form, gate) ? team_sum(sums[gate][row]) : 0.0;
        if (row == 0 || row == member) products[gate] = total;
    }
}

void main() {
#if SUBGROUP_SIZE
    thread = gl_SubgroupID * SUBGROUP_SIZE + gl_SubgroupInvocationID;
#else
    thread = gl_LocalInvocationIndex;
#endif
    member = thread % TEAM;
    uint team = workgroup_index() * (THREADS / TEAM) + thread / TEAM, groups = (args.batch + ROWS - 1) / ROWS;
    uint group = LOOPS == 1 ? workgroup_index() : team / SIZE, unit = LOOPS == 1 ? thread / TEAM : team % SIZE;
    direction = uint(group >= groups && args.directions == 2);
    first_sequence = (group - direction * groups) * ROWS;
    bool has_unit = member < ROWS && unit < SIZE, exists = has_unit && first_sequence + member < args.batch;

    // A step's time is that of its loads that wait for each other, so as many as possible start together.
    take_unit(min(first_sequence + member % ROWS, args.batch - 1), min(unit, SIZE - 1));
    [[unroll]] for (uint turn = 0; turn < HELD_TURNS; turn++) fetch_turn(turn, held[turn]);
    float products[GATES];
#if LOOPS
    if (has_unit) share(before, own.hidden);
    for (uint step = args.step; step < args.end; step++) {
        start_step(step);
        barrier();
#if FORM >= GRU_RESET
        multiply(GRU_RESET, products);
        if (has_unit) share(2, reset_state(products));
        barrier();
#endif
        multiply(FORM, products);
        if (exists) finish_step(products);
        before = 1 - before;
        if (has_unit) share(before, own.hidden);
    }
    if (exists) store_state();
#else
    start_step(args.step);
    multiply(FORM, products);
    if (!exists) return;
#if FORM == GRU_RESET
    ELEMENT_AT(args.next_cell, own.at) = reset_state(products);
#else
    finish_step(products);
    store_state();
#endif
#endif
}
