// Draws a token when top-k keeps at most FEW. One workgroup does it, from the survey.
//
// The best k tokens lie in the k tiles with the highest scores, there in the best k teams, and there in the best k
// quads. So no level has more than a tile of candidates, and few of those reach the lowest score that the level above kept.
#include "routine/tokens.glsl"

const uint TILES = 0, TEAMS = 1, QUADS = 2, TOKENS = 3;

// Each is a highest score, and the number of what has it. Those that are kept are in order.
shared vec2 candidates[TILE], kept[FEW];
shared uint candidate_counts[TOKENS + 1];
shared float running_weights[FEW];

float highest_in(uint level, uint part) {
    if (level <= TEAMS) return uintBitsToFloat(ENTRY(level == TILES ? HIGHEST : TEAM_HIGHEST, part));
    vec4 scores = scores_of(level == QUADS ? part : part / 4);
    return level == QUADS ? max(max(scores.x, scores.y), max(scores.z, scores.w)) : scores[part % 4];
}

// Replaces the kept by the best of their parts, and returns how many those are.
uint narrow(uint level, uint count, uint top_k) {
    uint parts = level == TILES ? args.tiles : level == TEAMS ? THREADS / TEAM : level == QUADS ? TEAM : 4;
    float least = level > TILES && count == top_k ? kept[count - 1].x : -LARGEST;
    // All loads start before any is used.
    vec2 found[4];
    [[unroll]] for (uint i = 0; i < 4; i++) {
        uint at = min(i * THREADS + thread, count * parts - 1);
        uint part = level == TILES ? at : uint(kept[at / parts].y) * parts + at % parts;
        found[i] = vec2(highest_in(level, part), part);
    }
    [[unroll]] for (uint i = 0; i < 4; i++) {
        if (i * THREADS + thread < count * parts && found[i].x >= least) candidates[atomicAdd(candidate_counts[level], 1)] = found[i];
    }
    barrier();
    count = candidate_counts[level];
    for (uint at = thread; at < count; at += THREADS) {
        vec2 own = candidates[at];
        uint place = 0;
        for (uint i = 0; i < count; i++) {
            vec2 other = candidates[i];
            place += uint(other.x > own.x) | (uint(other.x == own.x) & uint(other.y < own.y));
        }
        if (place < top_k) kept[place] = own;
    }
    barrier();
    return min(count, top_k);
}

// The first place whose running weight reaches the target, or else `last`.
uint first_reaching(float target, uint last) {
    uint first = 0;
    while (first < last) {
        uint middle = (first + last) / 2;
        if (running_weights[middle] >= target) last = middle;
        else first = middle + 1;
    }
    return first;
}

void main() {
    if (!start()) return;
    if (thread <= TOKENS) candidate_counts[thread] = 0;
    barrier();
    uint top_k = clamp(uint(settings.top_k), 1, FEW), count = 1;
    HOT_LOOP for (uint level = TILES; level <= TOKENS; level++) {
        if (count > 0) count = narrow(level, count, top_k);
    }
    if (thread < count) candidates[thread].x = exp(max(kept[thread].x - kept[0].x, -LARGEST) / temperature());
    barrier();
    if (thread < count) {
        float sum = 0.0;
        for (uint i = 0; i <= thread; i++) sum += candidates[i].x;
        running_weights[thread] = sum;
    }
    barrier();
    if (thread > 0) return;
    int token = -1;
    if (count > 0) {
        uint last = first_reaching(settings.top_p * running_weights[count - 1], count - 1);
        token = int(kept[first_reaching(settings.token_draw * running_weights[last], last)].y);
    }
    INTEGER_AT(args.result, row) = token;
}
