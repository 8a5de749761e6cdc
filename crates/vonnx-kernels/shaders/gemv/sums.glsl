// What the kernels share whose threads each hold sums of their own.
// SLICES threads share out K, a unit each, and PARTS such teams take COLUMNS columns each.
// An RMS norm needs no pass of its own: rows take the gain as they load, and the sums are scaled at the end.
// The kernel defines ADDENDS and SUM_PITCH: it leaves each sum in `partial`, as so many floats that start so far apart.
#define OWN_COLUMNS COLUMNS
#define COLUMNS_APART 1
#include "gemv/head.glsl"

// After a row's sums come CHECKS more that the kernel has a use for, and then that of its squares.
#define SUMS (COLUMNS + CHECKS + NORM)

shared float partial[PARTS * ROWS * SUMS * SUM_PITCH];

float sums[ROWS][SUMS];

void clear_sums() {
    [[unroll]] for (uint i = 0; i < ROWS * SUMS; i++) sums[i / SUMS][i % SUMS] = 0.0;
}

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
