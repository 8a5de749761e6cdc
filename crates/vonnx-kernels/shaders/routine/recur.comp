// Steps of a recurrent layer, in both directions. A TEAM of threads takes one unit of ROWS sequences.
#extension GL_KHR_shader_subgroup_shuffle : enable
#extension GL_KHR_memory_scope_semantics : enable
#include "routine/head.glsl"
#include "routine/cells.glsl"

// The values of SPAN. A dispatch takes one step, or else many with their state in shared memory. A group of sequences
// then has one workgroup, or one for each of its PARTS, or one that takes those in turn: see relay.glsl.
#define ONE_STEP 0
#define ALONE 1
#define RELAY 2
#define RESCUE 3
#define PARTS (SPAN == ALONE ? 1 : (SIZE * TEAM + THREADS - 1) / THREADS)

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

uint thread, member, group, first_sequence;

uint groups_each_way() { return (args.batch + ROWS - 1) / ROWS; }
uint groups() { return groups_each_way() * args.directions; }

Run weights_of(uint gate, uint run) { return load_weights(((direction * GATES + gate) * SIZE + own.index) * RUNS + run); }

#if SPAN != ONE_STEP
// The state before and after a step, which take turns, and a GRU's reset state.
shared Run states[FORM >= GRU_RESET ? 3 : 2][ROWS][RUNS];
uint before = 0;

Run state_of(bool is_reset, uint row, uint run) { return states[is_reset ? states.length() - 1 : before][row][run]; }

void share(uint state, uint row, uint index, float value) {
#if WIDTH == 4
    states[state][row][index / 4][index % 4] = value;
#else
    states[state][row][index] = value;
#endif
}

#if SPAN == ALONE
#define send(state, step, value) share(state, member, own.index, value)
#define receive(state, step) barrier()
#else
#include "routine/relay.glsl"
#endif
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

#if SUBGROUP_SIZE
// Written out, as NVIDIA's compiler leaves a loop over the reaches rolled up.
#define ADD_ACROSS(reach) if (TEAM > reach) sum += subgroupShuffleXor(sum, reach);

float team_sum(float sum) {
    ADD_ACROSS(1) ADD_ACROSS(2) ADD_ACROSS(4) ADD_ACROSS(8) ADD_ACROSS(16)
    return sum;
}
#else
shared float partial[THREADS];

float team_sum(float sum) {
    partial[thread] = sum;
    barrier();
    sum = 0;
    HOT_LOOP for (uint other = 0; other < TEAM; other++) sum += partial[thread - member + other];
    barrier();
    return sum;
}
#endif

// Member i gets the products of row i.
void multiply(const uint form, out float products[GATES]) {
    EACH_GATE EACH_ROW sums[gate][row] = 0.0;
    [[unroll]] for (uint turn = 0; turn < HELD_TURNS; turn++) take_turn(form, turn, held[turn]);
#if SUBGROUP_SIZE == 64 && SPAN == ALONE && INPUT_BYTES == 2
    // Unrolled, these weights would be held too, and GCN has no registers for them once they are widened.
    [[dont_unroll]]
#endif
    for (uint turn = HELD_TURNS; turn < TURNS; turn++) {
        Run weights[GATES];
        fetch_turn(turn, weights);
        take_turn(form, turn, weights);
    }
    EACH_GATE EACH_ROW {
        float total = team_sum(sums[gate][row]);
        products[gate] = row == 0 ? total : mix(products[gate], total, row == member);
    }
}

bool has_unit, exists;

// A step's time is that of its loads that wait for each other, so as many as possible start together.
void take_up(uint unit, uint64_t hidden, uint64_t cell) {
    has_unit = member < ROWS && unit < SIZE, exists = has_unit && first_sequence + member < args.batch;
    take_unit(min(first_sequence + member % ROWS, args.batch - 1), min(unit, SIZE - 1), hidden, cell);
    [[unroll]] for (uint turn = 0; turn < HELD_TURNS; turn++) fetch_turn(turn, held[turn]);
}

uint unit_in(uint part) { return (part * THREADS + thread) / TEAM; }

// A rescue keeps the state of its other parts in memory.
#define EACH_PART [[dont_unroll]] for (uint part = 0; part < (SPAN == RESCUE ? PARTS : 1); part++)

void resume(uint part, uint step) {
    if (SPAN != RESCUE) return;
    take_up(unit_in(part), args.next_hidden, args.next_cell);
    start_step(step);
}

#if SPAN != ONE_STEP
void take_steps() {
    float products[GATES];
    EACH_PART {
        take_up(unit_in(SPAN == RELAY ? workgroup_index() % PARTS : part), args.hidden, args.cell);
        if (has_unit) send(before, args.step, own.hidden);
        if (SPAN == RESCUE && exists) store_state();
    }
    for (uint step = args.step; step < args.end; step++) {
        if (SPAN != RESCUE) start_step(step);
        receive(before, step);
#if FORM >= GRU_RESET
        EACH_PART {
            resume(part, step);
            multiply(GRU_RESET, products);
            if (has_unit) send(2, step, reset_state(products));
        }
        receive(2, step);
#endif
        EACH_PART {
            resume(part, step);
            multiply(FORM, products);
            update_state(products);
            if (has_unit) send(1 - before, step + 1, own.hidden);
            if (exists) store_output();
            if (SPAN == RESCUE && exists) store_state();
        }
        before = 1 - before;
    }
    if (SPAN != RESCUE && exists) store_state();
}
#endif

void take_step(uint unit) {
    float products[GATES];
    take_up(unit, args.hidden, args.cell);
    start_step(args.step);
    multiply(FORM, products);
    if (!exists) return;
#if FORM == GRU_RESET
    ELEMENT_AT(args.next_cell, own.at) = reset_state(products);
#else
    update_state(products);
    store_output();
    store_state();
#endif
}

void main() {
#if SUBGROUP_SIZE
    thread = gl_SubgroupID * SUBGROUP_SIZE + gl_SubgroupInvocationID;
#else
    thread = gl_LocalInvocationIndex;
#endif
    member = thread % TEAM;
    uint team = workgroup_index() * (THREADS / TEAM) + thread / TEAM, each_way = groups_each_way();
    group = SPAN == ONE_STEP ? team / SIZE : workgroup_index() / (SPAN == RELAY ? PARTS : 1);
    direction = uint(group >= each_way && args.directions == 2);
    first_sequence = (group - direction * each_way) * ROWS;
#if SPAN == ONE_STEP
    take_step(team % SIZE);
#else
#if SPAN == RESCUE
    if (OUTCOME == EMPTY) return;
#endif
    if (group < groups()) take_steps();
#endif
}
