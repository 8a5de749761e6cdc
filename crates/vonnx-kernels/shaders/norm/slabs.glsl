// A workgroup takes a slab of channels over a part of one image's pixels, and a thread keeps to WIDTH channels.
// The kernel defines CHANNELS, and TOGETHER: the pixels whose loads are in flight together.

#if INPUT_F16
#define InputVector f16vec4
#else
#define InputVector vec4
#endif
layout(buffer_reference, buffer_reference_align = 4 * INPUT_BYTES) readonly buffer InputQuad { InputVector value; };

#if WIDTH == 4
#define Values vec4
#define LANE(values, i) values[i]
#define FINISH epilogue4
#else
#define Values float
#define LANE(values, i) values
#define FINISH epilogue
#endif

uint image, first_pixel, end_pixel;
// This thread's first channel and pixel. A thread with nothing to do starts at the end.
uint col, own_pixel;

#define EACH_TURN [[dont_unroll]] for (uint first = own_pixel; first < end_pixel; first += TOGETHER * args.sweep)

struct Pixels {
    Values at[TOGETHER];
};

// Gives this thread's row among those that the workgroup covers at once, or one past them.
uint select_channels(uint first_channel) {
    uint row = DIVIDE(gl_LocalInvocationIndex, lanes);
    uint wanted = first_channel + (gl_LocalInvocationIndex - row * args.lanes) * WIDTH;
    col = min(wanted, CHANNELS - WIDTH);
    return col == wanted ? row : args.sweep;
}

void select_pixels(uint first, uint end, uint row) {
    first_pixel = first;
    end_pixel = min(end, args.pixels);
    own_pixel = row < args.sweep ? first + row : end_pixel;
}

bool pixel_exists(uint first, uint i) { return first + i * args.sweep < end_pixel; }

// Past the part's end they repeat its last pixel, so that no load waits for a branch.
uint nth_pixel(uint first, uint i) { return min(first + i * args.sweep, end_pixel - 1); }

Pixels load_pixels(uint first) {
    Pixels pixels;
    [[unroll]] for (uint i = 0; i < TOGETHER; i++) {
        uint64_t start = args.x + image * args.image_stride + nth_pixel(first, i) * args.pixel_stride;
#if WIDTH == 4
        pixels.at[i] = vec4(InputQuad(input_address(start, col)).value);
#else
        pixels.at[i] = load_element(start, col);
#endif
    }
    return pixels;
}

// Runs the epilogue, and stores its results.
void finish_pixels(uint first, Pixels pixels) {
    [[unroll]] for (uint i = 0; i < TOGETHER; i++) pixels.at[i] = FINISH(image * args.pixels + nth_pixel(first, i), col, pixels.at[i]);
    [[unroll]] for (uint i = 0; i < TOGETHER; i++) {
        if (!pixel_exists(first, i)) continue;
        uint64_t place = uint64_t(image * args.pixels + first + i * args.sweep) * CHANNELS + col;
#if WIDTH == 4
        OutputQuad(args.result + place * OUTPUT_BYTES).value = OutputVector(pixels.at[i]);
#else
        OutputElement(args.result + place * OUTPUT_BYTES).value = OutputScalar(pixels.at[i]);
#endif
    }
}
