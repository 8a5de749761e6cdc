// A product of a few rows with a matrix of weights, each of which goes from global memory to one thread's registers.
// SLICES threads share out K, a unit each, and PARTS such teams take COLUMNS columns each: of a pair, half from either.
// An RMS norm needs no pass of its own: rows are multiplied by the gain as they load, and the sums are scaled at the end.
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
// After a row's sums comes that of its squares.
#define SUMS (COLUMNS + NORM)
#define UNITS ((K + UNIT - 1) / UNIT)
// The threads that add up one sum's slices.
#define ADDERS 8
#define SUM_PITCH (SLICES % 16 == 0 ? SLICES + ADDERS : SLICES)

shared float partial[PARTS * ROWS * SUMS * SUM_PITCH];

uint first_row;
float sums[ROWS][SUMS];

struct Octet {
    float values[8];
};

Octet load_octet(const bool f16, uint64_t base, uint64_t index) {
    Octet octet;
    if (f16) {
        uvec4 bits = InputChunk(base + 2 * index).bits;
        [[unroll]] for (uint i = 0; i < 8; i++) octet.values[i] = unpackHalf2x16(bits[i / 2])[i % 2];
    } else {
        uvec4 bits[2] = {InputChunk(base + 4 * index).bits, InputChunk(base + 4 * index + 16).bits};
        [[unroll]] for (uint i = 0; i < 8; i++) octet.values[i] = uintBitsToFloat(bits[i / 4][i % 4]);
    }
    return octet;
}

// A row's elements from `k + offset` on, times the gain. Past K they are zero.
Octet load_inputs(uint row, uint k, uint offset) {
    uint64_t at = K % UNIT == 0 ? uint64_t(k) + offset : min(k + offset, K - 8);
    Octet x = load_octet(A_F16 == 1, args.a, min(first_row + row, args.m - 1) * args.a_row_stride + at);
    if (K % UNIT != 0) {
        [[unroll]] for (uint i = 0; i < 8; i++) x.values[i] = k + offset < K ? x.values[i] : 0.0;
    }
#if NORM
    Octet gain = load_octet(GAIN_F16 == 1, args.gain, at);
    [[unroll]] for (uint i = 0; i < 8; i++) {
        sums[row][COLUMNS] = fma(x.values[i], x.values[i], sums[row][COLUMNS]);
        x.values[i] *= gain.values[i];
    }
#endif
    return x;
}

#if STEP_BITS
#include "projection/quantized.glsl"
#else
#include "projection/dense.glsl"
#endif

// The last columns overlap those before them, so that no load needs a test.
uint first_col(uint tile, uint part) { return min((tile * PARTS + part) * RESULTS, args.n - RESULTS); }

uint sum_start(uint part, uint row, uint sum) { return ((part * ROWS + row) * SUMS + sum) * SUM_PITCH; }

float total(uint part, uint row, uint sum) {
    float total = 0.0;
    [[unroll]] for (uint i = 0; i < ADDERS; i++) total += partial[sum_start(part, row, sum) + i];
    return total;
}

void finish(uint tile, uint part, uint row, uint own) {
    uint col = first_col(tile, part) + own;
    if (first_row + row >= args.m || col < (tile * PARTS + part) * RESULTS) return;
#if PAIRED
    vec2 sum = vec2(total(part, row, own), total(part, row, own + RESULTS));
#else
    float sum = total(part, row, own);
#endif
    if (NORM == 1) sum /= sqrt(total(part, row, SUMS - 1) / K + args.epsilon);
    uint64_t address = args.result + (uint64_t(first_row + row) * args.n + col) * OUTPUT_BYTES;
    OutputElement(address).value = OutputScalar(epilogue(first_row + row, col, sum));
}

void main() {
    if (workgroup_index() >= args.workgroups) return;
    uint tile = DIVIDE(workgroup_index(), row_tiles), thread = gl_LocalInvocationIndex;
    first_row = (workgroup_index() - tile * args.row_tiles) * ROWS;
    // Neighbouring threads read neighbouring weights.
    uint slice = ALONG_K == 1 ? thread % SLICES : thread / PARTS, part = ALONG_K == 1 ? thread / SLICES : thread % PARTS;
    [[unroll]] for (uint i = 0; i < ROWS * SUMS; i++) sums[i / SUMS][i % SUMS] = 0.0;

#if UNITS == SLICES
    accumulate(first_col(tile, part), slice * UNIT);
#else
    [[dont_unroll]] for (uint unit = slice; unit < UNITS; unit += SLICES) {
        // lavapipe may load once more after the last turn.
        accumulate(first_col(tile, part), (SOFTWARE == 1 ? min(unit, UNITS - 1) : unit) * UNIT);
    }
#endif

    [[unroll]] for (uint i = 0; i < ROWS * SUMS; i++) {
        partial[sum_start(part, i / SUMS, i % SUMS) + slice] = sums[i / SUMS][i % SUMS];
    }
    barrier();
    [[dont_unroll]] for (uint adder = thread; adder < PARTS * ROWS * SUMS * ADDERS; adder += THREADS) {
        uint first = adder / ADDERS * SUM_PITCH + adder % ADDERS;
        float sum = partial[first];
        HOT_LOOP for (uint i = ADDERS; i < SLICES; i += ADDERS) sum += partial[first + i];
        partial[first] = sum;
    }
    barrier();
    [[dont_unroll]] for (uint result = thread; result < PARTS * ROWS * RESULTS; result += THREADS) {
        finish(tile, result / RESULTS % PARTS, result / (RESULTS * PARTS), result % RESULTS);
    }
}
