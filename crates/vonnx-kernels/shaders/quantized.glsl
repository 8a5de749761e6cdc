// Weights of STEP_BITS bits, with a scale and perhaps a zero point for each BLOCK of a column.
// A column has BLOCKS blocks. A unit is the UNIT weights of one load, which are all in one block.

#define WORD_STEPS (32 / STEP_BITS)
#define UNIT_WORDS (UNIT / WORD_STEPS)
#define STEP_MASK ((1u << STEP_BITS) - 1)
#define BLOCK_BYTES (BLOCK / 8 * STEP_BITS)
#define HAS_FLOAT_ZERO (ZERO_POINTS == F16_ZERO || ZERO_POINTS == F32_ZERO)

#if ZERO_POINTS == PACKED_ZERO
#define ZeroBits uint8_t
#define ZERO_BYTES 1
#define ZERO_PITCH ((BLOCKS * STEP_BITS + 7) / 8)
#elif ZERO_POINTS == F16_ZERO
#define ZeroBits uint16_t
#define ZERO_BYTES 2
#define ZERO_PITCH BLOCKS
#else
#define ZeroBits uint
#define ZERO_BYTES 4
#define ZERO_PITCH BLOCKS
#endif

#if UNIT_WORDS == 4
#define UnitWords uvec4
#elif UNIT_WORDS == 2
#define UnitWords uvec2
#else
#define UnitWords uint
#endif

layout(buffer_reference, buffer_reference_align = 4 * UNIT_WORDS) readonly buffer StoredUnit { UnitWords words; };
layout(buffer_reference, buffer_reference_align = ZERO_BYTES) readonly buffer StoredZero { ZeroBits bits; };

// Where a unit's parts are.
struct Cursor {
    uint64_t steps;
    uint64_t scale;
    uint64_t zero;
    uint zero_bit;
};

// Bits as they were loaded, so that nothing waits for them before they are used.
struct Unit {
    UnitWords words;
    uint scale;
    uint zero;
    uint zero_bit;
};

Cursor locate_unit(uint64_t steps, uint64_t scales, uint64_t zero_points, uint col, uint k) {
    uint block = col * BLOCKS + k / BLOCK;
    uint zero = col * ZERO_PITCH + k / BLOCK / (ZERO_POINTS == PACKED_ZERO ? 8 / STEP_BITS : 1);
    return Cursor(steps + uint64_t(block) * BLOCK_BYTES + k % BLOCK / UNIT * (4 * UNIT_WORDS),
                  input_address(scales, block), zero_points + uint64_t(zero) * ZERO_BYTES, k / BLOCK * STEP_BITS % 8);
}

// The unit that is `cols` columns on.
Unit load_unit(Cursor at, uint cols) {
    Unit unit = Unit(StoredUnit(at.steps + uint64_t(cols) * BLOCKS * BLOCK_BYTES).words,
                     uint(InputElement(input_address(at.scale, cols * BLOCKS)).bits), 0, at.zero_bit);
#if ZERO_POINTS != MIDDLE_ZERO && ZERO_POINTS != MINIFLOAT
    unit.zero = uint(StoredZero(at.zero + uint64_t(cols) * ZERO_PITCH * ZERO_BYTES).bits);
#endif
    return unit;
}

uint unit_word(Unit unit, uint index) {
#if UNIT_WORDS == 1
    return unit.words;
#else
    return unit.words[index];
#endif
}

float unit_scale(Unit unit) { return INPUT_F16 == 1 ? unpackHalf2x16(unit.scale).x : uintBitsToFloat(unit.scale); }

// The codes of float4e2m1 in the low halves of four bytes, each as twice its value plus 12.
uint minifloat_steps(uint codes) {
    const uint ones = 0x01010101u;
    uint large = codes >> 2 & ones, negative = (codes >> 3 & ones) * 15;
    uint size = (codes & 7 * ones) + (codes & 3 * large) + 2 * (codes & codes >> 1 & large);
    return (size ^ negative) + 12 * ones - negative;
}

// The zero point, if it is a step.
uint zero_step(Unit unit) {
    if (ZERO_POINTS == MINIFLOAT) return 12;
    if (HAS_FLOAT_ZERO) return 0;
    return ZERO_POINTS == MIDDLE_ZERO ? 1u << (STEP_BITS - 1) : unit.zero >> unit.zero_bit & STEP_MASK;
}

// The zero point, if it is a float.
float zero_fraction(Unit unit) {
    if (!HAS_FLOAT_ZERO) return 0.0;
    return ZERO_POINTS == F16_ZERO ? unpackHalf2x16(unit.zero).x : uintBitsToFloat(unit.zero);
}

// The same bits, which the compiler must keep in a register: an instruction takes one constant, and that is the mask.
uint opaque(uint bits) { return bits * gl_NumWorkGroups.z; }

// The float 2^(23 - bit) + step, for the step at that bit of `word`. Converting an integer takes eight times as long.
float raised_step(uint word, uint bit) { return uintBitsToFloat(word & STEP_MASK << bit | opaque(150 - bit << 23)); }

// The unit's step with this index, less the zero point.
float centred_step(Unit unit, uint index) {
    uint word = unit_word(unit, index / WORD_STEPS), bit = index * STEP_BITS % 16;
#if ZERO_POINTS == MINIFLOAT
    // The last place of this float is a half.
    uint steps = minifloat_steps(word >> index % 2 * 4) >> index % 8 / 2 * 8;
    precise float centred = uintBitsToFloat(steps & 0xffu | opaque(149 << 23)) - uintBitsToFloat(12 | 149 << 23);
#else
    precise float centred = raised_step(index * STEP_BITS % 32 < 16 ? word : word >> 16, bit) -
                            uintBitsToFloat(zero_step(unit) << bit | 150 - bit << 23);
#endif
    if (HAS_FLOAT_ZERO) centred -= zero_fraction(unit);
    return centred;
}
