// The main loop of the tiled kernels: global memory to registers to shared memory, loading ahead of the arithmetic.
// The kernel defines stash_a, stash_b and multiply, and may define SPREAD_LINES.

// An operand's tile is HEIGHT runs of WIDTH chunks. THREADS is a multiple of WIDTH.
#define A_WIDTH ((A_ALONG_K == 1 ? TILE_K : TILE_M) / CHUNK)
#define B_WIDTH ((B_ALONG_K == 1 ? TILE_K : TILE_N) / CHUNK)
#define A_HEIGHT (A_ALONG_K == 1 ? TILE_M : TILE_K)
#define B_HEIGHT (B_ALONG_K == 1 ? TILE_N : TILE_K)
#define A_CHUNKS ((A_WIDTH * A_HEIGHT + THREADS - 1) / THREADS)

struct Place {
    uint line;
    uint k;
    bool exists;
};

// Where this thread's chunk number `i` lies in the tile. Neighbouring threads take neighbours in memory, which in a
// planar image are pixels.
Place chunk_place(const bool along_k, const bool is_planar, const uint width, const uint height, uint i) {
    uint across = gl_LocalInvocationIndex % width * CHUNK, run = gl_LocalInvocationIndex / width;
#ifdef SPREAD_LINES
    if (THREADS / width % 8 == 0) run = spread_line(run, width * CHUNK / STAGED_CHUNK);
#endif
    if (is_planar) {
        across = gl_LocalInvocationIndex / (THREADS / width) * CHUNK;
        run = gl_LocalInvocationIndex % (THREADS / width);
    }
    run += i * (THREADS / width);
    bool exists = width * height % THREADS == 0 || run < height;
    return along_k ? Place(run, across, exists) : Place(across, run, exists);
}

Place a_place(uint i) { return chunk_place(A_ALONG_K == 1, PLANAR == 1, A_WIDTH, A_HEIGHT, i); }

#if STEP_BITS
#include "product/dequantize.glsl"
#else
#define B_CHUNKS ((B_WIDTH * B_HEIGHT + THREADS - 1) / THREADS)
#define FetchedB uvec4
#define fetch_b load_b
#define stash_fetched_b stash_b
Place b_place(uint i) { return chunk_place(B_ALONG_K == 1, false, B_WIDTH, B_HEIGHT, i); }
#endif

struct Fetched {
    uvec4 a[A_CHUNKS];
    FetchedB b[B_CHUNKS];
};

#if PATCHES
Spot corners[A_CHUNKS];
#endif

int a_totals[A_CHUNKS], b_totals[B_CHUNKS];

Fetched fetch(uint k) {
    Fetched fetched;
    [[unroll]] for (uint i = 0; i < A_CHUNKS; i++) {
        Place place = a_place(i);
#if PATCHES
        if (place.exists) fetched.a[i] = load_patch(corners[i], k + place.k);
#else
        if (place.exists) fetched.a[i] = load_a(tile.row + place.line, k + place.k);
#endif
    }
    [[unroll]] for (uint i = 0; i < B_CHUNKS; i++) {
        Place place = b_place(i);
        if (place.exists) fetched.b[i] = fetch_b(tile.col + place.line, k + place.k);
    }
    return fetched;
}

void stash(Fetched fetched, uint stage) {
    [[unroll]] for (uint i = 0; i < A_CHUNKS; i++) {
        Place place = a_place(i);
        if (place.exists) stash_a(stage, place.line, place.k, signed_a(fetched.a[i], a_totals[i]));
    }
    [[unroll]] for (uint i = 0; i < B_CHUNKS; i++) {
        Place place = b_place(i);
        if (place.exists) stash_fetched_b(stage, place.line, place.k, signed_b(fetched.b[i], b_totals[i]));
    }
}

// Shared memory may still be in use when this returns.
void accumulate_tile() {
#if PATCHES
    [[unroll]] for (uint i = 0; i < A_CHUNKS; i++) {
        corners[i] = patch_corner(min(tile.row + a_place(i).line, args.m - 1));
    }
#endif
    load_zero_points();
    [[unroll]] for (uint i = 0; i < A_CHUNKS; i++) a_totals[i] = 0;
    [[unroll]] for (uint i = 0; i < B_CHUNKS; i++) b_totals[i] = 0;
    uint stage = 0, k = tile.k_begin;
    stash(fetch(k), 0);
    // What is fetched neither crosses a branch nor goes round the loop: NVIDIA's compiler would copy those registers,
    // and so wait for the loads at once. Past the end of K a fetch loads nothing.
    [[dont_unroll]] while (true) {
        barrier();
        k += TILE_K;
        Fetched next = fetch(k);
        multiply(stage);
        if (k >= tile.k_end) break;
        if (STAGES == 1) barrier();
        else stage ^= 1;
        stash(next, stage);
    }
    [[unroll]] for (uint i = 0; i < A_CHUNKS; i++) {
        if (a_place(i).exists) add_row_total(a_place(i).line, a_totals[i]);
    }
    [[unroll]] for (uint i = 0; i < B_CHUNKS; i++) {
        if (b_place(i).exists) add_column_total(b_place(i).line, b_totals[i]);
    }
}
