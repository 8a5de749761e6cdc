// What a recurrent layer does with one unit of one sequence, given the products of its weights with the state.

// The values of FORM. A GRU that resets before its product takes two rounds, and the first gives the reset state.
#define PLAIN 0
#define LSTM 1
#define GRU_LINEAR 2
#define GRU_RESET 3
#define GRU_UPDATE 4

#define GATES (FORM == PLAIN ? 1 : FORM == LSTM ? 4 : 3)
#define PARAMETERS(name) float name##_alpha, name##_beta

layout(set = 0, binding = 0) uniform Args {
    uint64_t outputs, projections, weights, extras, lengths, hidden, cell, next_hidden, next_cell, relay;
    uint step, end, steps, batch, directions, first_reversed, couples_gates;
    float clip;
    PARAMETERS(F0); PARAMETERS(G0); PARAMETERS(H0); PARAMETERS(F1); PARAMETERS(G1); PARAMETERS(H1);
} args;

#include "curves.glsl"

uint direction;

#define EITHER(first, second) (direction == 0 ? (first) : (second))
// A step waits for each of these instructions in turn, so those for a plain tanh's factors are left out.
#define FACTOR(first, second) (HAS_FACTORS == 1 ? EITHER(args. first, args. second) : 1.0)
#define ACTIVATE(first, second, x) activate( \
    CURVE_##first == CURVE_##second ? CURVE_##first : EITHER(CURVE_##first, CURVE_##second), \
    FACTOR(first##_alpha, second##_alpha), FACTOR(first##_beta, second##_beta), x)

float clipped(float x) { return CLIPS == 0 ? x : x > args.clip ? args.clip : x < -args.clip ? -args.clip : x; }
float f(float x) { return ACTIVATE(F0, F1, clipped(x)); }
float g(float x) { return ACTIVATE(G0, G1, clipped(x)); }
float h(float x) { return ACTIVATE(H0, H1, x); }

struct Unit {
    uint sequence, index, at, steps;
    float extras[3], hidden, cell;
    // Of the step at hand.
    bool is_active;
    uint time;
    float given[GATES];
} own;

void take_unit(uint sequence, uint index, uint64_t hidden, uint64_t cell) {
    own.sequence = sequence;
    own.index = index;
    own.at = (direction * args.batch + sequence) * SIZE + index;
    // Without lengths, a step's loads need not wait for one.
    own.steps = HAS_LENGTHS == 1 ? min(uint(INTEGER_AT(args.lengths, sequence)), args.steps) : args.steps;
    own.hidden = ELEMENT_AT(hidden, own.at);
#if FORM == LSTM
    own.cell = ELEMENT_AT(cell, own.at);
    [[unroll]] for (uint i = 0; i < 3; i++) own.extras[i] = ELEMENT_AT(args.extras, (direction * 3 + i) * SIZE + index);
#elif FORM != PLAIN
    own.extras[0] = ELEMENT_AT(args.extras, direction * SIZE + index);
#endif
}

void start_step(uint step) {
    own.is_active = step < own.steps;
    own.time = own.is_active && direction >= args.first_reversed ? own.steps - 1 - step : step;
    if (LOADS_AFTER_LOOPS == 1) own.time = min(own.time, args.steps - 1);
    uint origin = ((own.time * args.batch + own.sequence) * args.directions + direction) * GATES * SIZE + own.index;
    [[unroll]] for (uint gate = 0; gate < GATES; gate++) own.given[gate] = ELEMENT_AT(args.projections, origin + gate * SIZE);
}

#if FORM >= GRU_RESET
float reset_state(float products[GATES]) { return f(own.given[1] + products[1]) * own.hidden; }
#endif

void update_state(float products[GATES]) {
    float given[GATES] = own.given;
#if FORM == PLAIN
    float hidden = f(given[0] + products[0]);
#elif FORM == LSTM
    float admit = f(given[0] + products[0] + own.extras[0] * own.cell);
    float retain = f(given[2] + products[2] + own.extras[2] * own.cell);
    float cell = (args.couples_gates == 1 ? 1.0 - admit : retain) * own.cell + admit * g(given[3] + products[3]);
    float hidden = f(given[1] + products[1] + own.extras[1] * cell) * h(cell);
    own.cell = own.is_active ? cell : own.cell;
#else
    float recalled = products[2] + own.extras[0];
    if (FORM == GRU_LINEAR) recalled *= f(given[1] + products[1]);
    float retain = f(given[0] + products[0]);
    float hidden = (1.0 - retain) * g(given[2] + recalled) + retain * own.hidden;
#endif
    own.hidden = own.is_active ? hidden : own.hidden;
}

void store_output() {
    ELEMENT_AT(args.outputs, own.time * args.directions * args.batch * SIZE + own.at) = own.is_active ? own.hidden : 0.0;
}

void store_state() {
    ELEMENT_AT(args.next_hidden, own.at) = own.hidden;
    if (FORM == LSTM) ELEMENT_AT(args.next_cell, own.at) = own.cell;
}
