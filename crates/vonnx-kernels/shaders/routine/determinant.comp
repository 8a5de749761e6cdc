// One step of Gaussian elimination with partial pivoting, on matrices of `size` rows.
// Without ELIMINATES, a thread finds a matrix's pivot and multiplies the result by it. With it, a thread computes an
// element of what remains, which is one row and one column smaller. The last `kept` rows are never pivots.
#include "routine/head.glsl"

layout(set = 0, binding = 0) uniform Args {
    uint64_t result, matrices, remainders, pivots;
    uint count, size, is_first, kept;
} args;

T entry(uint matrix, uint row, uint column) {
    return ELEMENT_AT(args.matrices, (matrix * args.size + row) * args.size + column);
}

void main() {
    uint at = thread_index();
    if (at >= args.count) return;
#if ELIMINATES
    uint rest = args.size - 1, matrix = at / rest / rest, row = at / rest % rest + 1, column = at % rest + 1;
    uint pivot = uint(INTEGER_AT(args.pivots, matrix));
    if (row == pivot) row = 0;
    // A singular matrix has a determinant of 0, but no finite complement.
    T lead = entry(matrix, pivot, 0), factor = lead == T(0) && args.kept == 0 ? T(0) : e_div(entry(matrix, row, 0), lead);
    ELEMENT_AT(args.remainders, at) = entry(matrix, row, column) - factor * entry(matrix, pivot, column);
#else
    uint pivot = 0;
    T lead = entry(at, 0, 0);
    for (uint row = 1; row < args.size - args.kept; row++) {
        T rival = entry(at, row, 0);
        if (abs(rival) > abs(lead)) pivot = row, lead = rival;
    }
    INTEGER_AT(args.pivots, at) = int(pivot);
    ELEMENT_AT(args.result, at) = (args.is_first == 1 ? T(1) : ELEMENT_AT(args.result, at)) * (pivot == 0 ? lead : -lead);
#endif
}
