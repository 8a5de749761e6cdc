// What the kernels for a few rows share. Each weight goes from global memory to one thread's registers.
// SLICES threads share out K, a unit each, and PARTS such teams take COLUMNS columns each: of a pair, half from either.
// An RMS norm needs no pass of its own: rows take the gain as they load, and the sums are scaled at the end.
// The kernel defines ADDENDS and SUM_PITCH: it leaves each sum in `partial`, as so many floats that start so far apart.
#include "common.glsl"

layout(local_size_x = SLICES * PARTS) in;

layout(set = 0, binding = 0) uniform Args {
    uint64_t result;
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
#include "epilogue_fields"
} args;

#include "epilogue_code"

#define THREADS (SLICES * PARTS)
#define RESULTS (COLUMNS / (1 + PAIRED))
// After a row's sums come CHECKS more that the kernel has a use for, and then that of its squares.
#define SUMS (COLUMNS + CHECKS + NORM)
#define UNITS ((K + UNIT - 1) / UNIT)
#define BLOCKS ((K + BLOCK - 1) / BLOCK)

shared float partial[PARTS * ROWS * SUMS * SUM_PITCH];

uint tile, first_row;
float sums[ROWS][SUMS];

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

// False for the workgroups that only fill up a folded grid.
bool start() {
    tile = DIVIDE(workgroup_index(), row_tiles);
    first_row = (workgroup_index() - tile * args.row_tiles) * ROWS;
    [[unroll]] for (uint i = 0; i < ROWS * SUMS; i++) sums[i / SUMS][i % SUMS] = 0.0;
    return workgroup_index() < args.workgroups;
}

struct Inputs {
    StoredOctet x;
    StoredOctet gain;
};

Inputs load_inputs(uint row, uint64_t k) {
    StoredOctet x = load_octet(A_F16 == 1, args.a, min(first_row + row, args.m - 1) * args.a_row_stride + k);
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

uint sum_start(uint part, uint row, uint sum) { return ((part * ROWS + row) * SUMS + sum) * SUM_PITCH; }

float total(uint part, uint row, uint sum) {
    float total = 0.0;
    [[unroll]] for (uint i = 0; i < ADDENDS; i++) total += partial[sum_start(part, row, sum) + i];
    return total;
}

// The workgroup's results are numbered by row, then by part, and then by a part's own.
#define ROW_RESULTS (PARTS * RESULTS)
#define ROW_OF(result) ((result) / ROW_RESULTS)
#define PART_OF(result) ((result) / RESULTS % PARTS)

// A result's sum, and that of its partner if it has one. They are `first` sums on.
vec2 totals(uint result, uint first) {
    uint part = PART_OF(result), row = ROW_OF(result), sum = first + result % RESULTS;
    return vec2(total(part, row, sum), PAIRED == 1 ? total(part, row, sum + RESULTS) : 0.0);
}

void finish_result(uint result, vec2 pair) {
    uint part = PART_OF(result), row = ROW_OF(result), col = first_col(part) + result % RESULTS;
    if (first_row + row >= args.m || col < (tile * PARTS + part) * RESULTS) return;
#if PAIRED
    vec2 sum = pair;
#else
    float sum = pair.x;
#endif
    if (NORM == 1) sum /= sqrt(total(part, row, SUMS - 1) / K + args.epsilon);
    uint64_t address = args.result + (uint64_t(first_row + row) * args.n + col) * OUTPUT_BYTES;
    OutputElement(address).value = OutputScalar(epilogue(first_row + row, col, sum));
}

#if STEP_BITS
#include "quantized.glsl"

void load_units(uint col, uint k, out Unit units[COLUMNS]) {
    Cursor first = locate_unit(args.b, args.scales, args.zero_points, col, k);
    Cursor second = locate_unit(args.second_b, args.second_scales, args.second_zero_points, col, k);
    [[unroll]] for (uint j = 0; j < COLUMNS; j++) units[j] = load_unit(j < RESULTS ? first : second, j % RESULTS);
}
#endif
