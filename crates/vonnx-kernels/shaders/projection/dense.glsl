// One unit of plain weights, whose lines are PITCH apart. Without ALONG_K, a thread's results are one chunk of columns.

void accumulate(uint col, uint k) {
    float weights[COLUMNS][8];
#if ALONG_K
    [[unroll]] for (uint j = 0; j < COLUMNS; j++) {
        uint64_t index = uint64_t(col * PITCH + k) + j % RESULTS * PITCH;
        weights[j] = load_octet(INPUT_F16 == 1, j < RESULTS ? args.b : args.second_b, index).values;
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
        Octet x = load_inputs(row, k, 0);
        [[unroll]] for (uint j = 0; j < COLUMNS; j++) {
            [[unroll]] for (uint i = 0; i < 8; i++) sums[row][j] = fma(x.values[i], weights[j][i], sums[row][j]);
        }
    }
}
