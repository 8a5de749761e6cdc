// Cuts B into pieces ahead of its product, so that no tile has to. A workgroup takes eight columns through all of K.
// The pieces lie as [batch, band, step, piece, PART_N, TILE_K], so that a subgroup's step is one run of memory.
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_KHR_shader_subgroup_arithmetic : require
#define ORDERS_LOADS
#include "common.glsl"

layout(local_size_x = THREADS) in;

layout(set = 0, binding = 0) uniform Args {
    uint64_t pieces;
    uint64_t peaks;
    uint64_t b;
    // In bytes, and then in elements.
    uint64_t outer_stride;
    uint64_t inner_stride;
    uint col_stride;
    uint k_stride;
    uint n;
    uint k;
    uint steps;
    uint work_items;
    DIVISOR(batch_workgroups);
    DIVISOR(inner_batches);
} args;

#include "product/cutting.glsl"

layout(buffer_reference, buffer_reference_align = 16) writeonly buffer Pieces { uvec4 bits; };
layout(buffer_reference, buffer_reference_align = 16) writeonly buffer Peaks { uvec4 bits; };

// A thread takes four columns of a chunk along K.
#define QUADS 2
#define TEAM (THREADS / QUADS)
#define STEP_CHUNKS (TILE_K / 8)
#define EACH_COLUMN [[unroll]] for (uint j = 0; j < 4; j++)

shared uvec4 peaks[QUADS], least_ranks[QUADS];

uint64_t matrix;
uint first_col;
vec4 rows[8];

// Where places are known, a chunk of pieces has what one lane holds of two fragments.
uint place_along_k(uint chunk, uint i) { return BY_PLACES == 1 ? chunk / 4 * 32 + chunk % 4 * 2 + i / 2 * 8 + i % 2 : 8 * chunk + i; }

void load_rows(uint chunk) {
    [[unroll]] for (uint i = 0; i < 8; i++) {
        uint k = place_along_k(chunk, i), first = k * args.k_stride + first_col * args.col_stride;
        rows[i] = uintBitsToFloat(load_chunk(ACCESS, matrix, first, args.col_stride, k < args.k ? int(args.n - first_col) : 0));
    }
}

// `line` counts the columns of all batches.
void store_pieces(uint line, uint chunk, vec4 scales) {
    uint step = line / PART_N * args.steps + chunk / STEP_CHUNKS;
    uint64_t address = args.pieces + ((2 * step * PART_N + line % PART_N) * STEP_CHUNKS + chunk % STEP_CHUNKS) * 16;
    EACH_COLUMN {
        uvec4 early = pieces_of(vec4(rows[0][j], rows[1][j], rows[2][j], rows[3][j]) * scales[j]);
        uvec4 late = pieces_of(vec4(rows[4][j], rows[5][j], rows[6][j], rows[7][j]) * scales[j]);
        Pieces(address + j * STEP_CHUNKS * 16).bits = uvec4(early.xy, late.xy);
        Pieces(address + (PART_N + j) * STEP_CHUNKS * 16).bits = uvec4(early.zw, late.zw);
    }
}

void main() {
    if (workgroup_index() >= args.work_items) return;
    uint quad = gl_LocalInvocationIndex % QUADS, line = 4 * (workgroup_index() * QUADS + quad);
    uint batch = DIVIDE(workgroup_index(), batch_workgroups), outer = DIVIDE(batch, inner_batches);
    matrix = args.b + outer * args.outer_stride + (batch - outer * args.inner_batches) * args.inner_stride;
    first_col = line - 4 * QUADS * batch * args.batch_workgroups;
    if (gl_LocalInvocationIndex < QUADS) peaks[quad] = uvec4(0), least_ranks[quad] = uvec4(~0u);
    barrier();

    uint chunk = gl_LocalInvocationIndex / QUADS, chunks = args.steps * STEP_CHUNKS;
    vec4 peak = vec4(0);
    uvec4 least_rank = uvec4(~0u);
    [[dont_unroll]] for (;; chunk += TEAM) {
        load_rows(chunk);
        [[unroll]] for (uint i = 0; i < 8; i++) {
            peak = max(peak, abs(rows[i]));
            EACH_COLUMN least_rank[j] = min(least_rank[j], rank(floatBitsToUint(rows[i][j])));
        }
        if (chunk + TEAM >= chunks) break;
    }
    // A subgroup's lanes of each quad first agree, as their atomics would run in turn.
    EACH_COLUMN [[unroll]] for (uint own = 0; own < QUADS; own++) {
        uint greatest = subgroupMax(quad == own ? floatBitsToUint(peak[j]) : 0), least = subgroupMin(quad == own ? least_rank[j] : ~0u);
        if (subgroupElect()) atomicMax(peaks[own][j], greatest), atomicMin(least_ranks[own][j], least);
    }
    barrier();

    vec4 scales = scales_for(peaks[quad]);
    if (gl_LocalInvocationIndex < QUADS) {
        uvec4 bits = peaks[quad];
        EACH_COLUMN bits[j] |= loses_digits(least_ranks[quad][j], scales[j]) ? LOSS_BIT : 0;
        Peaks(args.peaks + 4 * line).bits = bits;
    }
    // From the last chunk, which is still in registers.
    [[dont_unroll]] while (chunk < chunks) {
        store_pieces(line, chunk, scales);
        if (chunk < TEAM) break;
        load_rows(chunk -= TEAM);
    }
}
