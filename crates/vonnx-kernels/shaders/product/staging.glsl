// The main loop of the tiled kernels: global memory to registers to shared memory, loading ahead of the arithmetic.
// The kernel defines stash_a, stash_b and multiply, and may define SPREAD_LINES.
// With STREAMS_B or PRECUT it needs no stash_b: see streamed_b.glsl and precut_b.glsl.

// An operand's tile is HEIGHT runs of WIDTH chunks. THREADS is a multiple of WIDTH.
#define A_WIDTH ((A_ALONG_K == 1 ? TILE_K : TILE_M) / CHUNK)
#define B_WIDTH ((B_ALONG_K == 1 ? TILE_K : TILE_N) / CHUNK)
#define A_HEIGHT (A_ALONG_K == 1 ? TILE_M : TILE_K)
#define B_HEIGHT (B_ALONG_K == 1 ? TILE_N : TILE_K)
#define A_CHUNKS ((A_WIDTH * A_HEIGHT + THREADS - 1) / THREADS)

#if !FROM_PLACES
#define staged_column(line) (line)
#endif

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
#define B_RUN UNIT
#else
#define FetchedB uvec4
#define fetch_b load_b
#define stash_fetched_b stash_b
#define B_RUN CHUNK
#endif

#ifdef STREAMS_B
#include "product/streamed_b.glsl"
#elif PRECUT
#include "product/precut_b.glsl"
#elif STEP_BITS
#define LINE_UNITS (TILE_K / UNIT)
#define B_CHUNKS ((LINE_UNITS * TILE_N + THREADS - 1) / THREADS)

// Eight neighbouring threads take eight columns, whose chunks share no bank.
Place b_place(uint i) {
    uint index = gl_LocalInvocationIndex + i * THREADS, line = index % 8 + index / (8 * LINE_UNITS) * 8;
    return Place(line, index / 8 % LINE_UNITS * UNIT, LINE_UNITS * TILE_N % THREADS == 0 || line < TILE_N);
}

void stash_fetched_b(uint stage, uint col, uint k, Unit unit) {
    HOT_LOOP for (uint first = 0; first < UNIT; first += CHUNK) {
        stash_b(stage, col, k + first, weight_chunk(unit, first));
    }
}
#else
#define B_CHUNKS ((B_WIDTH * B_HEIGHT + THREADS - 1) / THREADS)
Place b_place(uint i) { return chunk_place(B_ALONG_K == 1, false, B_WIDTH, B_HEIGHT, i); }
#endif

struct Fetched {
    uvec4 a[A_CHUNKS];
    FetchedB b[B_CHUNKS];
};

#ifdef F16X2
#include "product/scales.glsl"
#else
#define set_scales(first)
#define watch(fetched)
#endif

#if PATCHES
Spot corners[A_CHUNKS];
#endif

int a_totals[A_CHUNKS];

void fetch_all_a(uint k, inout Fetched fetched) {
    [[unroll]] for (uint i = 0; i < A_CHUNKS; i++) {
        Place place = a_place(i);
#if PATCHES
        if (place.exists) fetched.a[i] = load_patch(corners[i], k + place.k);
#else
        if (place.exists) fetched.a[i] = load_a(tile.row + place.line, k + place.k);
#endif
    }
}

void fetch_all_b(uint k, inout Fetched fetched) {
#if PRECUT
    fetch_pieces(k, fetched.b);
#else
    [[unroll]] for (uint i = 0; i < B_CHUNKS; i++) {
        Place place = b_place(i);
        if (place.exists) fetched.b[i] = fetch_b(tile.col + staged_column(place.line), k + place.k);
    }
#endif
}

Fetched fetch(uint k) {
    Fetched fetched;
    fetch_all_a(k, fetched);
    fetch_all_b(k, fetched);
    return fetched;
}

void stash(Fetched fetched, uint stage) {
    [[unroll]] for (uint i = 0; i < A_CHUNKS; i++) fetched.a[i] = rectified(fetched.a[i]);
    watch(fetched);
    [[unroll]] for (uint i = 0; i < A_CHUNKS; i++) {
        Place place = a_place(i);
        if (place.exists) stash_a(stage, place.line, place.k, signed_a(fetched.a[i], a_totals[i]));
    }
#if defined(STREAMS_B) || PRECUT
    hold_b(fetched.b);
#else
    [[unroll]] for (uint i = 0; i < B_CHUNKS; i++) {
        Place place = b_place(i);
        if (place.exists) stash_fetched_b(stage, place.line, place.k, signed_b(fetched.b[i]));
    }
#endif
}

// NVIDIA's compiler orders the loop's instructions better by one way or the other, as measured.
#if defined(F16X2) || (WHOLE_STEPS && !(defined(STREAMS_B) && (PATCHES || THREADS <= 128)))
#define FETCHES_EARLY 1
#else
#define FETCHES_EARLY 0
#endif

// Where along K the step that is taken first starts, and where the others start and end.
#if WHOLE_STEPS
#include "product/whole_steps.glsl"
#else
uvec3 order_of_steps() { return uvec3(tile.k_begin, tile.k_begin + TILE_K, tile.k_end); }
#define prepare_later_steps()
#define fetch_later(k, exists) fetch(k)
#endif

void take_steps() {
    uvec3 order = order_of_steps();
    Fetched first = fetch(order.x);
    set_scales(first);
    stash(first, 0);
    prepare_later_steps();
    // What is fetched neither crosses a branch nor goes round the loop: NVIDIA's compiler would copy those registers,
    // and so wait for the loads at once. Past the end of K a fetch loads nothing.
    [[dont_unroll]] for (uint stage = 0, k = order.y;; k += TILE_K) {
        if (FETCHES_EARLY == 0) barrier();
        Fetched next = fetch_later(k, k < order.z);
        if (FETCHES_EARLY == 1) barrier();
        multiply(stage);
        if (k >= order.z) break;
        if (STAGES == 1) barrier();
        else stage ^= 1;
        stash(next, stage);
    }
}

// Shared memory may still be in use when this returns.
void accumulate_tile() {
#if PATCHES
    if (SKIPS_PADDING == 1) skip_padding();
    [[unroll]] for (uint i = 0; i < A_CHUNKS; i++) {
        corners[i] = patch_corner(min(tile.row + a_place(i).line, args.m - 1));
    }
#endif
    load_zero_points();
    [[unroll]] for (uint i = 0; i < A_CHUNKS; i++) a_totals[i] = 0;
    take_steps();
    [[unroll]] for (uint i = 0; i < A_CHUNKS; i++) {
        if (a_place(i).exists) add_row_total(a_place(i).line, a_totals[i]);
    }
}
