// One unit of quantised weights. The scale is applied to the unit's sum.
//
// With FOLDS, a step is multiplied as it is raised, by at most 256. The unit's sum then sheds what that and the zero
// point added, which follows from sums of the inputs. This saves an addition a weight, and keeps 16 bits or more.

#define BLOCKS ((K + BLOCK - 1) / BLOCK)
#include "quantized.glsl"

#define BYTE_STEPS (8 / STEP_BITS)

float weight(Unit unit, uint index) {
    uint word = unit_word(unit, index / WORD_STEPS), byte = index % WORD_STEPS / BYTE_STEPS;
    if (FOLDS == 0) return centred_step(unit, word, index % WORD_STEPS);
    return raised_step(byte < 2 ? word << 15 - 8 * byte : word >> 8 * byte - 15, 15 + index % BYTE_STEPS * STEP_BITS);
}

void accumulate(uint col, uint k) {
    Cursor first = locate_unit(args.b, args.scales, args.zero_points, col, k);
    Cursor second = locate_unit(args.second_b, args.second_scales, args.second_zero_points, col, k);
    Unit units[COLUMNS];
    [[unroll]] for (uint j = 0; j < COLUMNS; j++) units[j] = load_unit(j < RESULTS ? first : second, j % RESULTS);

    float dots[ROWS][COLUMNS], inputs[ROWS][BYTE_STEPS];
    [[unroll]] for (uint row = 0; row < ROWS; row++) {
        [[unroll]] for (uint j = 0; j < COLUMNS; j++) dots[row][j] = 0.0;
        [[unroll]] for (uint i = 0; i < BYTE_STEPS; i++) inputs[row][i] = 0.0;
    }
    HOT_LOOP for (uint offset = 0; offset < UNIT; offset += 8) {
        Octet x[ROWS];
        [[unroll]] for (uint row = 0; row < ROWS; row++) {
            x[row] = load_inputs(row, k, SOFTWARE == 1 ? min(offset, UNIT - 8) : offset);
            [[unroll]] for (uint i = 0; i < 8; i++) inputs[row][i % BYTE_STEPS] += x[row].values[i];
        }
        [[unroll]] for (uint j = 0; j < COLUMNS; j++) {
            [[unroll]] for (uint i = 0; i < 8; i++) {
                float w = weight(units[j], offset + i);
                [[unroll]] for (uint row = 0; row < ROWS; row++) dots[row][j] = fma(x[row].values[i], w, dots[row][j]);
            }
        }
    }

    [[unroll]] for (uint row = 0; row < ROWS; row++) {
        [[unroll]] for (uint j = 0; j < COLUMNS; j++) {
#if FOLDS
            float zero = float(zero_step(units[j])) + zero_fraction(units[j]);
            [[unroll]] for (uint i = 0; i < BYTE_STEPS; i++) {
                dots[row][j] = fma(-inputs[row][i], float(256 >> i * STEP_BITS) + zero, dots[row][j]);
            }
#endif
            sums[row][j] = fma(dots[row][j], unit_scale(units[j]), sums[row][j]);
        }
    }
}
