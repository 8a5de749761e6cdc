// Stores the sums of coopmat.comp through shared memory, a slab at a time.

#define SLAB_FRAGMENTS (SLAB_ROWS / (SUBGROUPS_M * FRAGMENT_M))
#define SLAB_PITCH ((TILE_N / 4 + 2) * CELLS)

uint slab_index(uint slice, uint row, uint quad) { return (slice * SLAB_ROWS + row) * SLAB_PITCH + quad * CELLS; }
SumQuad slab_quad(uint slice, uint row, uint quad) { return as_sums(read_chunk(slab_index(slice, row, quad))); }

// Stores this subgroup's rows of fragments from `first` on. Rows of different subgroups alternate.
void fill_slab(uint first, uint corner) {
    [[unroll]] for (uint i = 0; i < SLAB_FRAGMENTS; i++) {
        [[unroll]] for (uint j = 0; j < FRAGMENTS_N; j++) {
            uint at = corner + slab_index(0, i * SUBGROUPS_M * FRAGMENT_M, j * FRAGMENT_N / 4);
            coopMatStore(sums[first + i][j], cells, at, SLAB_PITCH, gl_CooperativeMatrixLayoutRowMajor);
        }
    }
}

#include "product/slab.glsl"
#ifdef F16X2
#include "product/repair.glsl"
#endif

void store_sums() {
    uint corner = slab_index(slice, subgroup_m * FRAGMENT_M, subgroup_n * PART_N / 4), slab = 0;
    [[dont_unroll]] do {
        barrier();
        // Constant indices keep the sums in registers.
        [[unroll]] for (uint first = 0; first < FRAGMENTS_M; first += SLAB_FRAGMENTS) {
            if (first == slab * SLAB_FRAGMENTS) fill_slab(first, corner);
        }
        barrier();
#ifdef F16X2
        is_repaired = needs_repair != 0;
        if (is_repaired) {
            repair_slab(slab * SLAB_ROWS);
            barrier();
        }
#endif
        store_slab(tile.row + slab * SLAB_ROWS);
    } while (++slab < TILE_M / SLAB_ROWS && tile.row + slab * SLAB_ROWS < args.m);
}
