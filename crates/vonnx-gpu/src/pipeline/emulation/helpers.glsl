// What stands in for SPIR-V's instructions on a device that lacks their types. A 64-bit integer is a uvec2, low word first.
// `emulate_X` replaces the instruction X. Parameters are const, so that they are passed by value.
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_buffer_reference_uvec2 : require

#define emulate_BINARY(result, name) result emulate_##name(const uvec2 a, const uvec2 b)

emulate_BINARY(bool, IEqual) { return a == b; }
emulate_BINARY(bool, INotEqual) { return a != b; }
emulate_BINARY(bool, ULessThan) { return a.y == b.y ? a.x < b.x : a.y < b.y; }
emulate_BINARY(bool, SLessThan) { return a.y == b.y ? a.x < b.x : int(a.y) < int(b.y); }
emulate_BINARY(bool, UGreaterThan) { return emulate_ULessThan(b, a); }
emulate_BINARY(bool, SGreaterThan) { return emulate_SLessThan(b, a); }
emulate_BINARY(bool, ULessThanEqual) { return !emulate_ULessThan(b, a); }
emulate_BINARY(bool, SLessThanEqual) { return !emulate_SLessThan(b, a); }
emulate_BINARY(bool, UGreaterThanEqual) { return !emulate_ULessThan(a, b); }
emulate_BINARY(bool, SGreaterThanEqual) { return !emulate_SLessThan(a, b); }

emulate_BINARY(uvec2, UMin) { return emulate_ULessThan(a, b) ? a : b; }
emulate_BINARY(uvec2, SMin) { return emulate_SLessThan(a, b) ? a : b; }
emulate_BINARY(uvec2, UMax) { return emulate_ULessThan(a, b) ? b : a; }
emulate_BINARY(uvec2, SMax) { return emulate_SLessThan(a, b) ? b : a; }
uvec2 emulate_UClamp(const uvec2 x, const uvec2 low, const uvec2 high) { return emulate_UMin(emulate_UMax(x, low), high); }
uvec2 emulate_SClamp(const uvec2 x, const uvec2 low, const uvec2 high) { return emulate_SMin(emulate_SMax(x, low), high); }

emulate_BINARY(uvec2, IAdd) { return a + b + uvec2(0u, a.x + b.x < a.x); }
emulate_BINARY(uvec2, ISub) { return a - b - uvec2(0u, a.x < b.x); }

emulate_BINARY(uvec2, IMul) {
    uint high, low;
    umulExtended(a.x, b.x, high, low);
    return uvec2(low, high + a.x * b.y + a.y * b.x);
}

uvec2 emulate_SNegate(const uvec2 a) { return emulate_ISub(uvec2(0u), a); }
uvec2 emulate_with_sign(const uvec2 size, const uint sign) { return int(sign) < 0 ? emulate_SNegate(size) : size; }
uvec2 emulate_SAbs(const uvec2 a) { return emulate_with_sign(a, a.y); }
uvec2 emulate_SSign(const uvec2 a) { return emulate_with_sign(uvec2(a != uvec2(0u), 0u), a.y); }

// A word cannot be shifted by 32, so what crosses between the words moves in two steps.
uvec2 emulate_ShiftLeftLogical(const uvec2 a, const uint by) {
    uvec2 moved = a << (by & 31u);
    return by < 32u ? uvec2(moved.x, moved.y | a.x >> 1 >> (~by & 31u)) : uvec2(0u, moved.x);
}

uvec2 emulate_ShiftRightLogical(const uvec2 a, const uint by) {
    uvec2 moved = a >> (by & 31u);
    return by < 32u ? uvec2(moved.x | a.y << 1 << (~by & 31u), moved.y) : uvec2(moved.y, 0u);
}

uvec2 emulate_ShiftRightArithmetic(const uvec2 a, const uint by) {
    uint sign = uint(int(a.y) >> 31);
    return emulate_ShiftRightLogical(a ^ sign, by) ^ sign;
}

// The quotient and the remainder, by long division unless both numbers fit a word.
uvec4 emulate_divide(const uvec2 a, const uvec2 b) {
    if ((a.y | b.y) == 0u) return uvec4(a.x / b.x, 0u, a.x % b.x, 0u);
    uvec2 quotient = uvec2(0u), rest = a;
    int a_top = a.y != 0u ? 32 + findMSB(a.y) : findMSB(a.x), b_top = b.y != 0u ? 32 + findMSB(b.y) : findMSB(b.x | 1u);
    for (int place = a_top - b_top; place >= 0; place--) {
        uvec2 multiple = emulate_ShiftLeftLogical(b, uint(place));
        bool fits = emulate_ULessThanEqual(multiple, rest);
        rest = fits ? emulate_ISub(rest, multiple) : rest;
        quotient = emulate_ShiftLeftLogical(quotient, 1u) | uvec2(fits, 0u);
    }
    return uvec4(quotient, rest);
}

emulate_BINARY(uvec2, UDiv) { return emulate_divide(a, b).xy; }
emulate_BINARY(uvec2, UMod) { return emulate_divide(a, b).zw; }
emulate_BINARY(uvec2, SDiv) { return emulate_with_sign(emulate_UDiv(emulate_SAbs(a), emulate_SAbs(b)), a.y ^ b.y); }

emulate_BINARY(uvec2, SMod) {
    uvec2 rest = emulate_with_sign(emulate_UMod(emulate_SAbs(a), emulate_SAbs(b)), a.y);
    return rest != uvec2(0u) && int(a.y ^ b.y) < 0 ? emulate_IAdd(rest, b) : rest;
}

// The top 32 bits are converted. The lowest of them stands for all that is below, so the number is rounded once.
float emulate_ConvertUToF(const uvec2 a) {
    uint excess = uint(findMSB(a.y) + 1);
    uvec2 top = emulate_ShiftRightLogical(a, excess);
    return float(top.x | uint(emulate_ShiftLeftLogical(top, excess) != a)) * uintBitsToFloat(127u + excess << 23);
}

float emulate_ConvertSToF(const uvec2 a) {
    return uintBitsToFloat(floatBitsToUint(emulate_ConvertUToF(emulate_SAbs(a))) | a.y & 0x80000000u);
}

uvec2 emulate_ConvertFToS(const float x) {
    uint bits = floatBitsToUint(x), exponent = bits >> 23 & 0xffu;
    uvec2 size = emulate_ShiftRightLogical(uvec2(0u, bits << 8 | 0x80000000u), 190u - clamp(exponent, 127u, 190u));
    return exponent < 127u ? uvec2(0u) : emulate_with_sign(size, bits);
}

uvec2 emulate_ConvertFToU(const float x) { return emulate_ConvertFToS(x); }

float emulate_from_f16(const uint bits) {
    // unpackHalf2x16 may flush subnormals.
    float tiny = uintBitsToFloat(floatBitsToUint(float(bits & 0x3ffu) / 16777216.0) | bits >> 15 << 31);
    return (bits & 0x7c00u) == 0u ? tiny : unpackHalf2x16(bits).x;
}

// To the nearest even, which packHalf2x16 does not promise.
uint emulate_to_f16(const float x) {
    uint bits = floatBitsToUint(x), size = bits & 0x7fffffffu;
    uint normal = min(size - 0x38000000u + 0xfffu + (size >> 13 & 1u) >> 13, 0x7c00u);
    uint tiny = uint(roundEven(uintBitsToFloat(min(size, 0x38800000u)) * 16777216.0));
    return bits >> 31 << 15 | (size > 0x7f800000u ? 0x7e00u : size < 0x38800000u ? tiny : normal);
}

layout(buffer_reference, buffer_reference_align = 4) buffer emulate_Word { uint bits; };

// The word that holds the byte `offset` past an address, and that byte's first bit in it.
emulate_Word emulate_word(const uvec2 address, const uint offset) {
    return emulate_Word(emulate_IAdd(address, uvec2(offset, 0u)) & uvec2(~3u, ~0u));
}

int emulate_first_bit(const uvec2 address, const uint offset) { return int(address.x + offset & 3u) * 8; }

uint emulate_Load(const uvec2 address, const uint offset, const uint width) {
    return bitfieldExtract(emulate_word(address, offset).bits, emulate_first_bit(address, offset), int(width));
}

// Other threads may be writing the rest of the word.
void emulate_Store(const uvec2 address, const uint offset, const uint width, const uint bits) {
    emulate_Word word = emulate_word(address, offset);
    int first = emulate_first_bit(address, offset);
    atomicAnd(word.bits, bitfieldInsert(~0u, 0u, first, int(width)));
    atomicOr(word.bits, bits << first);
}

uint emulate_load_word(const uvec2 address, const uint offset) { return emulate_Word(emulate_IAdd(address, uvec2(offset, 0u))).bits; }

void emulate_store_word(const uvec2 address, const uint offset, const uint bits) {
    emulate_Word(emulate_IAdd(address, uvec2(offset, 0u))).bits = bits;
}

// glslang drops a function that nothing calls. This call is removed afterwards.
bool emulate_keep() {
    uvec2 a = uvec2(0u);
    emulate_IEqual(a, a), emulate_INotEqual(a, a), emulate_UGreaterThan(a, a), emulate_SGreaterThan(a, a);
    emulate_SLessThanEqual(a, a), emulate_UGreaterThanEqual(a, a), emulate_SGreaterThanEqual(a, a);
    emulate_UClamp(a, a, a), emulate_SClamp(a, a, a), emulate_IMul(a, a), emulate_SSign(a);
    emulate_ShiftRightArithmetic(a, 0u), emulate_SDiv(a, a), emulate_SMod(a, a);
    emulate_ConvertSToF(a), emulate_ConvertFToU(0.0), emulate_from_f16(0u), emulate_to_f16(0.0);
    emulate_Load(a, 0u, 0u), emulate_Store(a, 0u, 0u, 0u), emulate_load_word(a, 0u), emulate_store_word(a, 0u, 0u);
    return true;
}

bool emulate_kept = emulate_keep();
