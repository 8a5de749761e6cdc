// The products of two pairs of f16, added to an f32 sum in one instruction.
#extension GL_EXT_spirv_intrinsics : require
spirv_instruction(extensions = ["SPV_VALVE_mixed_float_dot_product"], capabilities = [6912], id = 6916)
float mixed_dot(f16vec2 a, f16vec2 b, float sum);
float add_half_dot(uint a, uint b, float sum) { return mixed_dot(unpackFloat2x16(a), unpackFloat2x16(b), sum); }
