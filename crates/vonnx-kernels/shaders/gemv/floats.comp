// A product of a few rows, in floats. A thread loads the inputs that its own weights meet.
#define ADDENDS 8
#define CHECKS 0
#define SUM_PITCH (SLICES % 16 == 0 ? SLICES + ADDENDS : SLICES)
#include "gemv/sums.glsl"

#if STEP_BITS
// The scale is applied to a unit's sum.
void accumulate(uint col, uint k) {
    Unit units[COLUMNS];
    load_units(col, k, units);
    float dots[ROWS][COLUMNS];
    [[unroll]] for (uint i = 0; i < ROWS * COLUMNS; i++) dots[i / COLUMNS][i % COLUMNS] = 0.0;
    HOT_LOOP for (uint offset = 0; offset < UNIT; offset += 8) {
        const bool may_overrun = K % UNIT != 0 || LOADS_AFTER_LOOPS == 1;
        uint64_t at = may_overrun ? min(k + offset, K - 8) : uint64_t(k) + offset;
        Octet x[ROWS];
        [[unroll]] for (uint row = 0; row < ROWS; row++) {
            x[row] = with_gain(load_inputs(row, at), K % UNIT == 0 || k + offset < K, sums[row][SUMS - 1]);
        }
        [[unroll]] for (uint j = 0; j < COLUMNS; j++) {
            [[unroll]] for (uint i = 0; i < 8; i++) {
                float w = centred_step(units[j], offset + i);
                [[unroll]] for (uint row = 0; row < ROWS; row++) dots[row][j] = fma(x[row].values[i], w, dots[row][j]);
            }
        }
    }
    [[unroll]] for (uint row = 0; row < ROWS; row++) {
        [[unroll]] for (uint j = 0; j < COLUMNS; j++) {
            sums[row][j] = fma(dots[row][j], unit_scale(units[j]), sums[row][j]);
        }
    }
}
#else
// Lines of weights are PITCH apart. Without ALONG_K, a thread's results are one chunk of columns.
void accumulate(uint col, uint k) {
    float weights[COLUMNS][8];
#if ALONG_K
    [[unroll]] for (uint j = 0; j < COLUMNS; j++) {
        uint64_t index = uint64_t(stored_column(col, j >= RESULTS) * PITCH + k);
        index += j % RESULTS * max(COLUMN_STEP, 1) * PITCH;
        StoredOctet octet = load_octet(INPUT_F16 == 1, j < RESULTS ? args.b : args.second_b, index);
        [[unroll]] for (uint i = 0; i < 8; i++) weights[j][i] = element(INPUT_F16 == 1, octet, i);
    }
#else
    [[unroll]] for (uint i = 0; i < 8; i++) {
        [[unroll]] for (uint j = 0; j < COLUMNS; j += CHUNK) {
            uint64_t first = input_address(j == 0 ? args.b : args.second_b, k * PITCH + col);
            uvec4 chunk = InputChunk(input_address(first, i * PITCH)).bits;
            [[unroll]] for (uint c = 0; c < CHUNK; c++) weights[j + c][i] = chunk_quad(chunk, c / 4)[c % 4];
        }
    }
#endif
    [[unroll]] for (uint row = 0; row < ROWS; row++) {
        Octet x = with_gain(load_inputs(row, k), true, sums[row][SUMS - 1]);
        [[unroll]] for (uint j = 0; j < COLUMNS; j++) {
            [[unroll]] for (uint i = 0; i < 8; i++) sums[row][j] = fma(x.values[i], weights[j][i], sums[row][j]);
        }
    }
}
#endif

void main() {
    if (!start()) return;
    clear_sums();
    uint thread = gl_LocalInvocationIndex;
    // Neighbouring threads read neighbouring weights.
    uint slice = ALONG_K == 1 ? thread % SLICES : thread / PARTS;
    uint part = ALONG_K == 1 ? thread / SLICES : thread % PARTS;

#if UNITS == SLICES
    accumulate(first_col(part), slice * UNIT);
#else
    [[dont_unroll]] for (uint unit = slice; unit < UNITS; unit += SLICES) {
        accumulate(first_col(part), (LOADS_AFTER_LOOPS == 1 ? min(unit, UNITS - 1) : unit) * UNIT);
    }
#endif

    [[unroll]] for (uint i = 0; i < ROWS * SUMS; i++) {
        partial[sum_start(part, i / SUMS, i % SUMS) + slice] = sums[i / SUMS][i % SUMS];
    }
    barrier();
    [[dont_unroll]] for (uint adder = thread; adder < PARTS * ROWS * SUMS * ADDENDS; adder += THREADS) {
        uint first = adder / ADDENDS * SUM_PITCH + adder % ADDENDS;
        float sum = partial[first];
        HOT_LOOP for (uint i = ADDENDS; i < SLICES; i += ADDENDS) sum += partial[first + i];
        partial[first] = sum;
    }
    barrier();
    [[unroll]] for (uint first = 0; first < ROWS * ROW_RESULTS; first += THREADS) {
        if (first + thread < ROWS * ROW_RESULTS) finish_result(first + thread, totals(first + thread, 0));
    }
}
