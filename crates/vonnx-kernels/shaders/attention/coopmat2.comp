// Flash attention on workgroup-wide cooperative matrices, whose row reductions keep softmax in registers.
// Tensor loads read zeros past the end of a head. A value that belongs to a query is repeated along its row.
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_NV_cooperative_matrix2 : require
#include "common.glsl"
#include "attention/head.glsl"

layout(local_size_x = THREADS) in;

layout(buffer_reference, buffer_reference_align = 16) buffer Halves { float16_t values[]; };

#define Matrix(type, rows, cols, use) coopmat<type, gl_ScopeWorkgroup, rows, cols, gl_MatrixUse##use>
#define Scores Matrix(float, QUERIES, KEYS, Accumulator)
#define Sums Matrix(float, QUERIES, VALUE_SIZE, Accumulator)
#define Layout tensorLayoutNV<2, gl_CooperativeMatrixClampModeConstantNV>
#define ALONG_ROWS gl_CooperativeMatrixReduceRowNV

// Masking changes no value here. It shows the compiler that 16-byte loads are safe.
Layout rows_of(uint rows, uint cols, uint pitch) {
    Layout plain = createTensorLayoutNV(2, gl_CooperativeMatrixClampModeConstantNV);
    return setTensorLayoutStrideNV(setTensorLayoutDimensionNV(plain, rows, cols & ~7u), pitch & ~7u, 1);
}

float greater(const in float a, const in float b) { return max(a, b); }
float plus(const in float a, const in float b) { return a + b; }
float either(const in float a, const in float b) { return a; }

float score_at(const in uint row, const in uint col, const in float product, const in uint first_key) {
    return score(product, load_mask(head.first_query + row, first_key + col), true);
}

float hide_at(const in uint row, const in uint col, const in float score, const in uint first_key) {
    return int(first_key + col) < visible_keys(head.first_query + row) ? score : MINUS_INFINITY;
}

float greater_at(const in uint row, const in uint col, const in float a, const in float b) { return max(a, b); }

float weight_at(const in uint row, const in uint col, const in float score, const in float peak) {
    return weight(score, reference_for(peak));
}

float result_at(const in uint row, const in uint col, const in float sum, const in float total) {
    return total == 0 ? args.unseeing : sum / total;
}

void main() {
    if (!select_head()) return;
    Layout q = rows_of(args.q_len, args.head_size, args.q_row_stride);
    Layout k = rows_of(head.key_end, args.head_size, args.k_row_stride);
    Layout v = rows_of(head.key_end, args.value_size, args.v_row_stride);
    Matrix(float16_t, QUERIES, HEAD_SIZE, A) queries;
    coopMatLoadTensorNV(queries, Halves(head.q).values, 0, sliceTensorLayoutNV(q, head.first_query, QUERIES, 0, HEAD_SIZE));
    Scores peaks = Scores(MINUS_INFINITY), totals = Scores(0);
    Sums sums = Sums(0);

    [[dont_unroll]] for (uint first_key = 0; first_key < head.key_end; first_key += KEYS) {
        Matrix(float16_t, HEAD_SIZE, KEYS, B) keys;
        coopMatLoadTensorNV(keys, Halves(head.k).values, 0, sliceTensorLayoutNV(k, first_key, KEYS, 0, HEAD_SIZE),
                            createTensorViewNV(2, false, 1, 0));
        Scores scores = coopMatMulAdd(queries, keys, Scores(0));
        coopMatPerElementNV(scores, scores, score_at, first_key);
        if (first_key + KEYS > visible_keys(head.first_query)) coopMatPerElementNV(scores, scores, hide_at, first_key);

        Scores new_peaks, fades, added;
        coopMatReduceNV(new_peaks, scores, ALONG_ROWS, greater);
        coopMatPerElementNV(new_peaks, new_peaks, greater_at, peaks);
        coopMatPerElementNV(fades, peaks, weight_at, new_peaks);
        coopMatPerElementNV(scores, scores, weight_at, new_peaks);
        coopMatReduceNV(added, scores, ALONG_ROWS, plus);
        totals = totals * fades + added;
        peaks = new_peaks;

        Sums sum_fades;
        coopMatReduceNV(sum_fades, fades, ALONG_ROWS, either);
        Matrix(float16_t, KEYS, VALUE_SIZE, B) values;
        coopMatLoadTensorNV(values, Halves(head.v).values, 0,
                            sliceTensorLayoutNV(v, first_key, KEYS, head.first_value, VALUE_SIZE));
        sums = coopMatMulAdd(Matrix(float16_t, QUERIES, KEYS, A)(scores), values, sums * sum_fades);
    }

    Sums sum_totals;
    coopMatReduceNV(sum_totals, totals, ALONG_ROWS, either);
    coopMatPerElementNV(sums, sums, result_at, sum_totals);
    Layout result = rows_of(args.q_len, args.value_size, args.heads * args.value_size);
    coopMatStoreTensorNV(Matrix(float16_t, QUERIES, VALUE_SIZE, Accumulator)(sums), Halves(result_address(0, 0)).values, 0,
                         sliceTensorLayoutNV(result, head.first_query, QUERIES, head.first_value, VALUE_SIZE));
}
