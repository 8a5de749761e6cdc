// One step of a recurrent layer, in both directions. A TEAM of threads takes one unit of ROWS sequences.
#include "routine/head.glsl"

// The values of FORM. A GRU that resets before its product takes two dispatches, and the cell carries the reset state.
#define PLAIN 0
#define LSTM 1
#define GRU_LINEAR 2
#define GRU_RESET 3
#define GRU_UPDATE 4

#define GATES (FORM == PLAIN ? 1 : FORM == LSTM ? 4 : 3)
#define LOADS_AT_ONCE 8
#define ACTIVATION(name) uint name; float name##_alpha, name##_beta

layout(set = 0, binding = 0) uniform Args {
    uint64_t outputs, projections, weights, extras, lengths, hidden, cell, next_hidden, next_cell;
    uint step, steps, batch, size, directions, first_reversed, couples_gates;
    float clip;
    ACTIVATION(f0); ACTIVATION(g0); ACTIVATION(h0); ACTIVATION(f1); ACTIVATION(g1); ACTIVATION(h1);
} args;

// The padding spreads the rows over the banks.
shared float partial[GATES * ROWS][THREADS + 1];

// In the order of `Curve`. Comparisons are such that NaN comes through.
float activate(uint curve, float alpha, float beta, float x) {
    float line = alpha * x + beta;
    switch (curve) {
    case 0: return 1.0 / (1.0 + e_exp(-x));
    case 1: return alpha * e_tanh(beta * x);
    case 2: return x < 0.0 ? 0.0 : x;
    case 3: return line;
    case 4: return x < 0.0 ? alpha * x : x;
    case 5: return x < alpha ? 0.0 : x;
    case 6: return line < 0.0 ? 0.0 : line > 1.0 ? 1.0 : line;
    case 7: return x < 0.0 ? alpha * (e_exp(x) - 1.0) : x;
    case 8: return x / (1.0 + abs(x));
    default: return e_max(x, 0.0) + e_log(1.0 + e_exp(-abs(x)));
    }
}

#define ACTIVATE(first, second, x) activate(direction == 0 ? args.first : args.second, \
    direction == 0 ? args. first##_alpha : args. second##_alpha, direction == 0 ? args. first##_beta : args. second##_beta, x)

float clipped(float x) { return x > args.clip ? args.clip : x < -args.clip ? -args.clip : x; }
float f(uint direction, float x) { return ACTIVATE(f0, f1, clipped(x)); }
float g(uint direction, float x) { return ACTIVATE(g0, g1, clipped(x)); }
float h(uint direction, float x) { return ACTIVATE(h0, h1, x); }

bool is_needed(uint gate) { return FORM == GRU_RESET ? gate == 1 : FORM != GRU_UPDATE || gate != 1; }

// What the update of one unit of one sequence reads, apart from its products.
struct Unit {
    bool is_active;
    uint at, time;
    float given[GATES], extras[3], previous, cell;
};

Unit fetch(uint direction, uint sequence, uint index) {
    Unit unit;
    uint steps = min(uint(INTEGER_AT(args.lengths, sequence)), args.steps);
    unit.at = (direction * args.batch + sequence) * args.size + index;
    unit.previous = ELEMENT_AT(args.hidden, unit.at);
#if FORM == LSTM
    unit.cell = ELEMENT_AT(args.cell, unit.at);
    [[unroll]] for (uint i = 0; i < 3; i++) unit.extras[i] = ELEMENT_AT(args.extras, (direction * 3 + i) * args.size + index);
#elif FORM != PLAIN
    unit.extras[0] = ELEMENT_AT(args.extras, direction * args.size + index);
#endif
    unit.is_active = args.step < steps;
    unit.time = unit.is_active && direction >= args.first_reversed ? steps - 1 - args.step : args.step;
    uint origin = ((unit.time * args.batch + sequence) * args.directions + direction) * GATES * args.size + index;
    [[unroll]] for (uint gate = 0; gate < GATES; gate++) unit.given[gate] = ELEMENT_AT(args.projections, origin + gate * args.size);
    return unit;
}

// Updates a unit, given each gate's product with the state.
void finish(uint direction, Unit unit, float products[GATES]) {
    float given[GATES] = unit.given;
#if FORM == GRU_RESET
    ELEMENT_AT(args.next_cell, unit.at) = f(direction, given[1] + products[1]) * unit.previous;
#else
#if FORM == PLAIN
    float hidden = f(direction, given[0] + products[0]);
#elif FORM == LSTM
    float admit = f(direction, given[0] + products[0] + unit.extras[0] * unit.cell);
    float retain = args.couples_gates == 1 ? 1.0 - admit : f(direction, given[2] + products[2] + unit.extras[2] * unit.cell);
    float cell = retain * unit.cell + admit * g(direction, given[3] + products[3]);
    float hidden = f(direction, given[1] + products[1] + unit.extras[1] * cell) * h(direction, cell);
    ELEMENT_AT(args.next_cell, unit.at) = unit.is_active ? cell : unit.cell;
#else
    float recalled = products[2] + unit.extras[0];
    if (FORM == GRU_LINEAR) recalled *= f(direction, given[1] + products[1]);
    float retain = f(direction, given[0] + products[0]);
    float hidden = (1.0 - retain) * g(direction, given[2] + recalled) + retain * unit.previous;
#endif
    ELEMENT_AT(args.next_hidden, unit.at) = unit.is_active ? hidden : unit.previous;
    ELEMENT_AT(args.outputs, unit.time * args.directions * args.batch * args.size + unit.at) = unit.is_active ? hidden : 0.0;
#endif
}

void main() {
    uint thread = gl_LocalInvocationIndex, member = thread % TEAM, team = thread_index() / TEAM;
    uint groups = (args.batch + ROWS - 1) / ROWS, unit = team % args.size;
    uint first = team / args.size % groups * ROWS, direction = team / args.size / groups;
    bool exists = direction < args.directions;

    // A step's time is that of its loads that wait for each other, so as many as possible start together.
    direction = min(direction, args.directions - 1);
    Unit own = fetch(direction, min(first + member % ROWS, args.batch - 1), unit);
    float sums[GATES * ROWS];
    [[unroll]] for (uint i = 0; i < GATES * ROWS; i++) sums[i] = 0.0;
    for (uint start = member; start < args.size; start += LOADS_AT_ONCE * TEAM) {
        HOT_LOOP for (uint load = 0; load < LOADS_AT_ONCE; load++) {
            uint wanted = start + load * TEAM, k = min(wanted, args.size - 1);
            [[unroll]] for (uint gate = 0; gate < GATES; gate++) {
                if (!is_needed(gate)) continue;
                float weight = load_element(args.weights, ((direction * GATES + gate) * args.size + unit) * args.size + k);
                uint64_t state = FORM == GRU_UPDATE && gate == 2 ? args.cell : args.hidden;
                [[unroll]] for (uint row = 0; row < ROWS; row++) {
                    uint sequence = min(first + row, args.batch - 1);
                    float term = weight * ELEMENT_AT(state, (direction * args.batch + sequence) * args.size + k);
                    sums[gate * ROWS + row] += wanted == k ? term : 0.0;
                }
            }
        }
    }
    [[unroll]] for (uint i = 0; i < GATES * ROWS; i++) partial[i][thread] = sums[i];
    barrier();
    uint leader = thread - member;
    if (member < GATES * ROWS) {
        float total = 0.0;
        HOT_LOOP for (uint other = 0; other < TEAM; other++) total += partial[member][leader + other];
        partial[member][leader] = total;
    }
    barrier();
    if (!exists || member >= ROWS || first + member >= args.batch) return;
    float products[GATES];
    [[unroll]] for (uint gate = 0; gate < GATES; gate++) products[gate] = partial[gate * ROWS + member][leader];
    finish(direction, own, products);
}
