// Pass 0 surveys each tile of scores. If the choice is GREEDY, pass 1 takes the first of the best tokens.
#include "routine/tokens.glsl"

void main() {
    if (!start()) return;
    vec4 scores = args.pass == 0 ? scores_in(tile) : floats_by_tile(HIGHEST, -e_INFINITY);
    vec2 best = greatest(scores);
#if GREEDY
    if (thread > 0) return;
    if (args.pass == 0) {
        ENTRY(HIGHEST, tile) = floatBitsToUint(best.x);
        ENTRY(BEST_TOKEN, tile) = tile * TILE + uint(best.y);
    } else {
        INTEGER_AT(args.result, row) = best.x < -LARGEST ? -1 : int(ENTRY(BEST_TOKEN, uint(best.y)));
    }
#elif FEW
    if (thread == 0) ENTRY(HIGHEST, tile) = floatBitsToUint(best.x);
    if (thread < THREADS / TEAM) ENTRY(TEAM_HIGHEST, tile * (THREADS / TEAM) + thread) = floatBitsToUint(by_team[thread].x);
#else
    float lowest = least_of(scores, is_within_reach(scores, max(best.x, -LARGEST)));
    if (thread == 0) {
        ENTRY(HIGHEST, tile) = floatBitsToUint(best.x);
        ENTRY(LOWEST, tile) = floatBitsToUint(lowest);
    }
    for (uint at = tile * THREADS + thread; at < (WEIGHTS - COUNTS) * TILE; at += args.tiles * THREADS) {
        ENTRY(COUNTS, at) = 0;
    }
#endif
}
