// How the workgroups of a recurrent layer pass its state to each other within one dispatch.
//
// Each number has a word of its own in each step, which is EMPTY until it is sent. Vulkan does not promise that two
// workgroups run at once, so a thread waits only so long. Then it gives up and goes on with anything, and the next
// dispatch takes the same steps again, in one workgroup for each group of sequences.

layout(buffer_reference, buffer_reference_align = 4) coherent buffer Word { uint bits; };

// A NaN, which is sent as another.
#define EMPTY 0xffffffffu
// The first word is EMPTY unless a thread gave up.
#define OUTCOME Word(args.relay).bits
#define RELAXED gl_ScopeDevice, gl_StorageSemanticsNone, gl_SemanticsRelaxed

// The loads that a thread spends on one wait: some milliseconds, for other kernels to make room.
uint patience = ENDS_LONG_LOOPS == 1 ? 4 : 8192;

Word word_of(uint state, uint step, uint index) {
    uint round = (step - args.step) * (states.length() - 1) + state / 2;
    return Word(args.relay + 4 * uint64_t(ROWS * SIZE * (1 + round * groups() + group) + index));
}

void send(uint state, uint step, float value) {
    atomicStore(word_of(state, step, member * SIZE + own.index).bits, min(floatBitsToUint(value), EMPTY - 1), RELAXED);
}

void receive(uint state, uint step) {
    const uint WORDS = (ROWS * SIZE + THREADS - 1) / THREADS;
    if (SPAN == RESCUE) controlBarrier(gl_ScopeWorkgroup, gl_ScopeWorkgroup, gl_StorageSemanticsBuffer, gl_SemanticsAcquireRelease);
    uint bits[WORDS];
    [[dont_unroll]] for (uint polls = 0;; polls++) {
        uint most = 0;
        [[unroll]] for (uint i = 0; i < WORDS; i++) {
            bits[i] = atomicLoad(word_of(state, step, min(thread + i * THREADS, ROWS * SIZE - 1)).bits, RELAXED);
            most = max(most, bits[i]);
        }
        if (SPAN == RESCUE || most != EMPTY) break;
        if (polls >= patience) {
            atomicStore(OUTCOME, 0u, RELAXED);
            patience = 0;
            break;
        }
    }
    [[unroll]] for (uint i = 0; i < WORDS; i++) {
        uint index = thread + i * THREADS;
        if (index < ROWS * SIZE) share(state, index / SIZE, index % SIZE, uintBitsToFloat(bits[i]));
    }
    barrier();
}
