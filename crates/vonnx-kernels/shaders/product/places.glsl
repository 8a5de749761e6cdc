// Stores a subgroup's sums straight from the lanes that hold them. B's columns are staged in the order of
// `staged_column`, which makes a lane's columns neighbours in the result. Of a pair, the matrices take fragments in turn.
// The kernel defines `sums`, `first_col` and `band_of`.
#include "lanes.glsl"

layout(buffer_reference, buffer_reference_align = 16) writeonly buffer OutputChunk { uvec4 bits; };
layout(buffer_reference, buffer_reference_align = 8) writeonly buffer OutputPair { uvec2 bits; };

void store_eight(uint64_t address, FinishedQuad low, FinishedQuad high) {
#if OUTPUT_F16
    vec4 even = vec4(low.xz, high.xz), odd = vec4(low.yw, high.yw);
    uvec4 bits;
    [[unroll]] for (uint i = 0; i < 4; i++) bits[i] = packFloat2x16(f16vec2(even[i], odd[i]));
    OutputChunk(address).bits = bits;
#elif OUTPUT_BF16
    OutputChunk(address).bits = uvec4(pack_bf16(low), pack_bf16(high));
#elif OUTPUT_BYTE
    OutputPair(address).bits = uvec2(OutputVector(low), OutputVector(high));
#endif
}

// Bands whose epilogue loads are in flight together. Unrolled, a costly epilogue would take long to compile, and
// to fetch from memory in each run. A quantised model has the longest ones, and the most.
#define IS_SMALL_PART (PART_M * PART_N <= 1024)
#define TOGETHER (IS_SMALL_PART || HOLDS_B == 1 || COSTLY_EPILOGUE + OUTPUT_BYTE == 0 ? FRAGMENTS_M : OUTPUT_BYTE == 1 ? 1 : 2 - FRAGMENTS_M % 2)
#define QUADS (FRAGMENTS_N >> PAIRED)
#define STORED_QUADS (STORES_EIGHTS ? 2 : 1)
#define EACH_QUAD(step) [[unroll]] for (uint lower = 0; lower < 2; lower++) [[unroll]] for (uint j = 0; j < QUADS; j += step)

// Within the tile's part of the result.
uint lane_column(uint j, const bool in_eights) {
    uint lane = gl_SubgroupInvocationID % 4;
    return (first_col >> PAIRED) + (in_eights ? j / 2 * 32 + lane * 8 + j % 2 * 4 : j * 16 + lane * 4);
}

Sums lane_sums(Sum fragments[FRAGMENTS_N], Band band, uint j, uint lower, uint column) {
#if PAIRED
    return Sums(LANE_QUAD(vec4, fragments[2 * j], lower), LANE_QUAD(vec4, fragments[2 * j + 1], lower));
#else
    return less_zero_points(LANE_QUAD(SumQuad, fragments[j], lower), band.line + lane_row(lower), column / 4);
#endif
}

uint row_of(Band band, uint lower) { return band.first + lane_row(lower) * band.step; }
bool lane_exists(Band band, uint lower, uint col) { return all(bvec2(lane_row(lower) < band.count, col < RESULT_N)); }

// What lies outside the result is computed at its edge, so that no branch keeps the epilogue's loads apart.
// As functions, these made NVIDIA's compiler slow a tile that takes all registers by a tenth.
#define EDGE_ROW(band) uint row = min(row_of(band, lower), args.m - 1)
#define EDGE_COLUMN uint column = lane_column(j - LATER, STORED_QUADS == 2); \
                    uint col = min((tile.col >> PAIRED) + column, RESULT_N - 4 * STORED_QUADS) + 4 * LATER
#define LATER (j % STORED_QUADS)

#if HOLDS_B
ColumnLoads column_loads[QUADS];
ResultLoads result_loads[FRAGMENTS_M][2][QUADS];

void load_for_columns() {
    EACH(j, QUADS) {
        EDGE_COLUMN;
        column_loads[j] = load_for_column(result_col(col));
    }
}

void load_for_results() {
    EACH(i, FRAGMENTS_M) EACH_QUAD(1) {
        EDGE_ROW(band_of(i));
        EDGE_COLUMN;
        result_loads[i][lower][j] = load_for_result(result_row(row), result_col(col));
    }
}
#endif

void finish_bands(uint first) {
    FinishedQuad results[TOGETHER][2][QUADS];
    [[unroll]] for (uint i = 0; i < TOGETHER; i++) {
        Band band = band_of(first + i);
        EACH_QUAD(1) {
            EDGE_ROW(band);
            EDGE_COLUMN;
            Sums own = lane_sums(sums[i], band, j, lower, column + 4 * LATER);
#if HOLDS_B
            results[i][lower][j] = epilogue4(result_row(row), result_col(col), own, column_loads[j], result_loads[i][lower][j]);
#else
            results[i][lower][j] = epilogue4(result_row(row), result_col(col), own);
#endif
        }
    }
    // It keeps the loads above from moving down among the stores.
    subgroupBarrier();
    [[unroll]] for (uint i = 0; i < TOGETHER; i++) {
        Band band = band_of(first + i);
        EACH_QUAD(STORED_QUADS) {
            uint col = (tile.col >> PAIRED) + lane_column(j, STORED_QUADS == 2);
            uint64_t address = result_address(row_of(band, lower), col);
            if (!lane_exists(band, lower, col)) continue;
            if (STORED_QUADS == 2) store_eight(address, results[i][lower][j], results[i][lower][j + STORED_QUADS - 1]);
            else OutputQuad(address).value = OutputVector(results[i][lower][j]);
        }
    }
}

void store_partial_sums() {
    [[unroll]] for (uint i = 0; i < FRAGMENTS_M; i++) {
        Band band = band_of(i);
        EACH_QUAD(1) {
            uint column = lane_column(j, false), col = (tile.col >> PAIRED) + column;
            PartialQuad quad = partial_quad(tile.split, row_of(band, lower), col);
            if (lane_exists(band, lower, col)) quad.value = lane_sums(sums[i], band, j, lower, column);
        }
    }
}

void finish_sums() {
    [[dont_unroll]] for (uint first = 0; first < FRAGMENTS_M; first += TOGETHER) {
        finish_bands(first);
        // The later bands move up, as only constant indices keep the sums in registers.
        [[unroll]] for (uint i = TOGETHER; i < FRAGMENTS_M; i++) sums[i - TOGETHER] = sums[i];
    }
}

void store_sums() {
    if (B_HAS_ZERO == 1) barrier();
#if MAY_SPLIT && MAY_BE_WHOLE
    if (IS_SPLIT) store_partial_sums();
    else finish_sums();
#elif MAY_SPLIT
    store_partial_sums();
#else
    finish_sums();
#endif
}
