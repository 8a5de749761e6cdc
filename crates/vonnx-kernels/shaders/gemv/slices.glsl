// Adds up the sums of the slices and then of the splits, in a fixed order, and stores the results four at a time.

#if PAIRED
#define Sums mat2x4
#else
#define Sums vec4
#endif
#define PART_QUADS (RESULTS / 4)
#define QUADS (ROWS * PARTS * PART_QUADS)
#define SUM_PITCH (PARTS * COLUMNS / 4 + 1)

layout(buffer_reference, buffer_reference_align = 16) buffer Partial { Sums value; };

Partial partial(uint of_split, uint quad) {
    return Partial(args.workspace + uint64_t((workgroup_index() - split + of_split) * QUADS + quad) * (16 << PAIRED));
}

// Quads are numbered by row, then by part, and then by a part's own.
void finish_quad(uint quad, Sums sum) {
    uint row = first_row + quad / (PARTS * PART_QUADS), of_part = quad / PART_QUADS % PARTS;
    uint col = first_col(of_part) + quad % PART_QUADS * 4;
    if (row >= args.m || col < (tile * PARTS + of_part) * RESULTS) return;
    uint64_t address = args.result + (uint64_t(row) * args.n + col) * OUTPUT_BYTES;
    OutputQuad(address).value = OutputVector(epilogue4(row, col, sum));
}

vec4 sum_of_slices(uint at) {
    const uint pitch = FRAGMENTS_N * FRAGMENT_N * SUM_PITCH;
    vec4 sum = vec4(0);
    [[unroll]] for (uint i = 0; i < SLICES; i++) sum += uintBitsToFloat(chunks[at + i * pitch]);
    return sum;
}

void finish_slices() {
    [[unroll]] for (uint i = 0; i < FRAGMENTS_M; i++) {
        [[unroll]] for (uint j = 0; j < FRAGMENTS_N; j++) {
            uint at = (slice * FRAGMENTS_N + j) * FRAGMENT_N * SUM_PITCH + (part * COLUMNS + i * FRAGMENT_M) / 4;
            coopMatStore(sums[i][j], chunks, at, SUM_PITCH, gl_CooperativeMatrixLayoutColumnMajor);
        }
    }
    barrier();
    [[dont_unroll]] for (uint quad = thread; quad < QUADS; quad += THREADS) {
        uint row = quad / (PARTS * PART_QUADS), of_part = quad / PART_QUADS % PARTS;
        uint at = row * SUM_PITCH + of_part * (COLUMNS / 4) + quad % PART_QUADS;
#if PAIRED
        Sums sum = Sums(sum_of_slices(at), sum_of_slices(at + PART_QUADS));
#else
        Sums sum = sum_of_slices(at);
#endif
        if (SPLITS > 1) partial(split, quad).value = sum;
        else finish_quad(quad, sum);
    }
}

// The same workgroups share out the tile's results.
void merge_splits() {
    const uint share = (QUADS + SPLITS - 1) / SPLITS;
    [[dont_unroll]] for (uint quad = split * share + thread; quad < min((split + 1) * share, QUADS); quad += THREADS) {
        Sums sum = Sums(0);
        [[unroll]] for (uint i = 0; i < SPLITS; i++) sum += partial(i, min(quad, QUADS - 1)).value;
        finish_quad(quad, sum);
    }
}
