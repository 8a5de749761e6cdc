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

// Where this thread's chunk number `i` lies in the tile.
Place chunk_place(const bool along_k, const uint width, const uint height, uint i) {
    uint across = gl_LocalInvocationIndex % width * CHUNK, run = gl_LocalInvocationIndex / width;
#ifdef SPREAD_LINES
    // Two runs are stored at once, and with an odd pitch those four apart share no bank.
    if (width == 4 && THREADS >= 32) run = (run & ~7u) | (run & 1) << 2 | (run >> 1 & 3);
#endif
    run += i * (THREADS / width);
    bool exists = width * height % THREADS == 0 || run < height;
    return along_k ? Place(run, across, exists) : Place(across, run, exists);
}

Place a_place(uint i) { return chunk_place(A_ALONG_K == 1, A_WIDTH, A_HEIGHT, i); }

#if STEP_BITS
#include "product/dequantize.glsl"
#else
#define B_CHUNKS ((B_WIDTH * B_HEIGHT + THREADS - 1) / THREADS)
#define FetchedB uvec4
#define fetch_b load_b
#define stash_fetched_b stash_b
Place b_place(uint i) { return chunk_place(B_ALONG_K == 1, B_WIDTH, B_HEIGHT, i); }
#endif

struct Fetched {
    uvec4 a[A_CHUNKS];
    FetchedB b[B_CHUNKS];
};

#if PATCHES
Spot corners[A_CHUNKS];
#endif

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
        if (place.exists) stash_a(stage, place.line, place.k, fetched.a[i]);
    }
    [[unroll]] for (uint i = 0; i < B_CHUNKS; i++) {
        Place place = b_place(i);
        if (place.exists) stash_fetched_b(stage, place.line, place.k, fetched.b[i]);
    }
}

// Shared memory may still be in use when this returns.
void accumulate_tile() {
#if PATCHES
    [[unroll]] for (uint i = 0; i < A_CHUNKS; i++) {
        corners[i] = patch_corner(min(tile.row + a_place(i).line, args.m - 1));
    }
#endif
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
}
