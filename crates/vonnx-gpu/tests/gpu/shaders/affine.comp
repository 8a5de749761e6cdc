#version 460
#extension GL_EXT_buffer_reference2 : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require

// result = source * scale + add, over 32-bit words. A word equal to `forbidden` raises the error flag.

layout(local_size_x = 64) in;
layout(buffer_reference, buffer_reference_align = 4) buffer Word { uint value; };
layout(set = 0, binding = 0) uniform Args {
    uint64_t source;
    uint64_t result;
    uint64_t error_flag;
    uint64_t count;
    uint scale;
    uint add;
    uint forbidden;
} args;

void main() {
    for (uint64_t i = gl_GlobalInvocationID.x; i < args.count; i += gl_NumWorkGroups.x * 64) {
        uint word = Word(args.source + 4 * i).value;
        if (word == args.forbidden && word != 0) {
            Word(args.error_flag).value = word;
        }
        Word(args.result + 4 * i).value = word * args.scale + args.add;
    }
}
