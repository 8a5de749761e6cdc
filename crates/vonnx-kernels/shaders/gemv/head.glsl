// What the kernels for a few rows share. Each weight goes from global memory to one thread's registers.
// A workgroup has PARTS parts of COLUMNS columns each: of a pair, half from either. The kernel defines OWN_COLUMNS and
// COLUMNS_APART: how many of those a thread loads, and their spacing.
#include "common.glsl"

layout(local_size_x = THREADS) in;

layout(set = 0, binding = 0) uniform Args {
    uint64_t result;
    uint64_t workspace;
    uint64_t a;
    uint64_t gain;
    uint64_t b;
    uint64_t scales;
    uint64_t zero_points;
    uint64_t second_b;
    uint64_t second_scales;
    uint64_t second_zero_points;
    uint m;
    uint n;
    uint a_row_stride;
    uint workgroups;
    float epsilon;
    DIVISOR(row_tiles);
#include "pick_fields.glsl"
#include "epilogue_fields"
} args;

#include "picks.glsl"
#include "epilogue_code"

#define RESULTS (COLUMNS / (1 + PAIRED))
#define UNITS ((K + UNIT - 1) / UNIT)
#define BLOCKS ((K + BLOCK - 1) / BLOCK)

uint tile, split, first_row;

struct Octet {
    float values[8];
};

// Eight elements as they were loaded, so that nothing waits for them before they are used.
struct StoredOctet {
    uvec4 bits[2];
};

StoredOctet load_octet(const bool f16, uint64_t base, uint64_t index) {
    uint64_t address = base + index * (f16 ? 2 : 4);
    return StoredOctet(uvec4[](InputChunk(address).bits, f16 ? uvec4(0) : InputChunk(address + 16).bits));
}

float element(const bool f16, StoredOctet octet, uint i) {
    return f16 ? unpackHalf2x16(octet.bits[0][i / 2])[i % 2] : uintBitsToFloat(octet.bits[i / 4][i % 4]);
}

// False for the workgroups that only fill up a folded grid, or whose batch is skipped.
bool start() {
    uint index = workgroup_index() / SPLITS;
    split = workgroup_index() % SPLITS;
    tile = DIVIDE(index, row_tiles);
    first_row = (index - tile * args.row_tiles) * ROWS;
    return workgroup_index() < args.workgroups && pick_matrix(first_row / BATCH_ROWS);
}

struct Inputs {
    StoredOctet x;
    StoredOctet gain;
};

Inputs load_inputs(uint row, uint64_t k) {
    StoredOctet x = load_octet(A_F16 == 1, args.a, min(first_row + row, args.m - 1) / REPEATS * args.a_row_stride + k);
    return Inputs(x, NORM == 1 ? load_octet(GAIN_F16 == 1, args.gain, k) : x);
}

// The inputs times the gain, or zeros if they do not exist.
Octet with_gain(Inputs inputs, bool exist, inout float squares) {
    Octet scaled;
    [[unroll]] for (uint i = 0; i < 8; i++) {
        float x = exist ? element(A_F16 == 1, inputs.x, i) : 0.0;
        if (NORM == 1) squares = fma(x, x, squares);
        scaled.values[i] = NORM == 1 ? x * element(GAIN_F16 == 1, inputs.gain, i) : x;
    }
    return scaled;
}

// The last columns overlap those before them, so that no load needs a test.
uint first_col(uint part) { return min((tile * PARTS + part) * RESULTS, args.n - RESULTS); }

#if STEP_BITS
#include "quantized.glsl"

void load_units(uint col, uint k, out Unit units[OWN_COLUMNS]) {
    Cursor first = locate_unit(args.b, args.scales, args.zero_points, stored_column(col, false), k);
    Cursor second =
        locate_unit(args.second_b, args.second_scales, args.second_zero_points, stored_column(col, true), k);
    const uint each = OWN_COLUMNS >> PAIRED;
    [[unroll]] for (uint j = 0; j < OWN_COLUMNS; j++) {
        units[j] = load_unit(j < each ? first : second, j % each * COLUMNS_APART * max(COLUMN_STEP, 1));
    }
}
#endif
