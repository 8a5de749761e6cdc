// The arguments of every product kernel, in the order that `product/arguments.rs` pushes them.
layout(set = 0, binding = 0) uniform Args {
    uint64_t result;
    uint64_t workspace;
    uint64_t a;
    uint64_t b;
    // In bytes, for the two batch axes.
    uint64_t a_outer_stride;
    uint64_t a_inner_stride;
    uint64_t b_outer_stride;
    uint64_t b_inner_stride;
    uint m;
    uint n;
    uint k;
    uint batches;
    // In elements. A convolution's channel stride is `a_k_stride`.
    uint a_row_stride;
    uint a_k_stride;
    uint b_col_stride;
    uint b_k_stride;
    // A GEMM stacks its batches in the result; a convolution lays its groups side by side.
    uint rows_per_batch;
    uint cols_per_batch;
    uint result_pitch;
    // Tiles, or outputs where each has a thread.
    uint work_items;
    uint split_length;
    // Bit 0: consecutive workgroups go down a column of tiles rather than along a row. Bit 1: they start at the end.
    uint order;
    DIVISOR(fast_tiles);
    DIVISOR(slow_tiles);
    DIVISOR(splits);
    DIVISOR(inner_batches);
#if PATCHES
    DIVISOR(out_width);
    DIVISOR(out_height);
    DIVISOR(channels);
    DIVISOR(kernel_width);
    // The blocks that cover an image, in a kernel that takes its pixels by blocks.
    DIVISOR(blocks_across);
    DIVISOR(blocks_down);
#if UPSAMPLES
    // Coordinates, and the sizes below, then count fractions of a pixel, of which a stored one has these many.
    DIVISOR(pixel_height);
    DIVISOR(pixel_width);
#endif
#if VOLUME
    // An image is then one plane of a volume's result, and its channels are those of all the planes under a window.
    DIVISOR(out_depth);
    DIVISOR(plane_channels);
    uint in_depth;
    uint step_z;
    uint dilation_z;
    uint pad_z;
    uint z_stride;
    uint volume_padding;
#endif
    uint in_height;
    uint in_width;
    uint step_y;
    uint step_x;
    uint dilation_y;
    uint dilation_x;
    uint pad_y;
    uint pad_x;
    uint image_stride;
    uint y_stride;
    uint x_stride;
    float slope;
#endif
#if STEP_BITS || PAIRED
    uint64_t scales;
    uint64_t zero_points;
    uint64_t second_b;
    uint64_t second_scales;
    uint64_t second_zero_points;
    // Of a quantised column.
    uint blocks;
    uint padding;
#endif
#if CHAINED
    uint64_t feeder_b;
    uint feeder_depth;
    uint feeder_col_stride;
    uint feeder_k_stride;
    uint feeder_padding;
#endif
#if HOLDS_B
    // See product/turns.rs.
    uint turn_rows;
    uint lines;
#endif
#if PRECUT
    uint64_t pieces;
    uint64_t column_peaks;
    uint bands;
    uint steps;
#endif
#include "pick_fields.glsl"
#if INPUT_I8
    uint64_t a_zero;
    uint64_t b_zeros;
    uint b_zero_stride;
    uint padding_byte;
#endif
#include "epilogue_fields"
} args;

#if MAY_SPLIT && MAY_BE_WHOLE
#define IS_SPLIT (args.splits > 1)
#else
#define IS_SPLIT (MAY_SPLIT == 1)
#endif

#include "picks.glsl"
#if INPUT_I8
#define SumScalar int
#define SumQuad ivec4
#define as_sums ivec4
#define sum_bits uvec4
#else
#define SumScalar float
#define SumQuad vec4
#define as_sums uintBitsToFloat
#define sum_bits floatBitsToUint
#endif

#include "epilogue_code"
#include "product/loads_ahead.glsl"

// A pair of matrices is multiplied as one of twice the width, which takes eight columns from each in turn.
#if PAIRED
#define Sums mat2x4
#else
#define Sums SumQuad
#endif
#define RESULT_N (args.n >> PAIRED)

bool is_second(uint col) { return PAIRED == 1 && (col & 8) != 0; }
uint own_col(uint col) { return PAIRED == 1 ? col / 16 * 8 + col % 8 : col; }
