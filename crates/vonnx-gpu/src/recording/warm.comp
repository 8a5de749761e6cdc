// Draws memory into the device's cache. A workgroup reads a word from each sector of one stretch.
#extension GL_EXT_buffer_reference2 : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require

layout(local_size_x = THREADS) in;
layout(buffer_reference, buffer_reference_align = 16) readonly buffer Stretch { uint64_t start; uint64_t len; };
layout(buffer_reference, buffer_reference_align = 4) buffer Word { uint value; };
layout(set = 0, binding = 0) uniform Args { Stretch stretches; Word error_flag; uint zero; } args;

void main() {
    Stretch stretch = args.stretches + gl_WorkGroupID.x;
    uint bits = 0;
    [[unroll]] for (uint first = 0; first < STRETCH; first += THREADS * SECTOR) {
        uint at = first + gl_LocalInvocationIndex * SECTOR;
        if (at + 4 <= stretch.len) bits |= Word(stretch.start + at).value;
    }
    // This never happens, but a compiler cannot know that, and so keeps the loads.
    if ((bits & args.zero) != 0) args.error_flag.value = bits;
}
