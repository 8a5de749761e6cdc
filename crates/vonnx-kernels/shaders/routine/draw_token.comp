// Draws a token from those that top-k and top-p keep, without sorting.
//
// A token's rank is its distance below the best score, in 2^20 steps over the scores within reach, and its weight follows
// from that. Histograms of a rank's two digits then say where to cut. They hold integers, so atomics repeat exactly.
// Tokens of the rank at the cut are kept in their order, as far as there is room.
#include "routine/tokens.glsl"

const uint COUNT_RANKS = 0, COUNT_TOP_K = 1, COUNT_TOP_P = 2, WEIGH_TILES = 3, DRAW = 4;
const uint RANKS = TILE * TILE, NONE = 0xffffffffu;

float highest, ranks_per_score, decay_per_rank;

shared uint bins[2][TILE];
shared uint first_reaching, last_with_any;

uvec4 ranks_in(uint tile) {
    vec4 scores = scores_in(tile);
    bvec4 is_ranked = is_within_reach(scores, highest);
    vec4 steps = mix(vec4(0.0), highest - scores, is_ranked) * ranks_per_score;
    return mix(uvec4(NONE), min(uvec4(steps), RANKS - 1), is_ranked);
}

vec4 weights_at(vec4 ranks) { return exp(-ranks * decay_per_rank); }

uvec4 own_entries() { return thread * 4 + uvec4(0, 1, 2, 3); }

vec4 histogram(uint array) {
    uvec4 at = own_entries();
    return vec4(ENTRY(array, at.x), ENTRY(array, at.y), ENTRY(array, at.z), ENTRY(array, at.w));
}

// Four of the workgroup's entries, with the count and the weight of those before them and of all.
struct Tally {
    vec4 counts, weights;
    vec2 before, total;
};

Tally tally(vec4 counts, vec4 weights) {
    vec2 own = vec2(dot(counts, vec4(1.0)), dot(weights, vec4(1.0))), before = vec2(0.0), total = vec2(0.0);
    by_thread[thread] = own;
    barrier();
    uint team = thread / TEAM;
    HOT_LOOP for (uint i = 0; i < TEAM; i++) before += i < thread % TEAM ? by_thread[team * TEAM + i] : vec2(0.0);
    if (thread % TEAM == TEAM - 1) by_team[team] = before + own;
    barrier();
    HOT_LOOP for (uint i = 0; i < THREADS / TEAM; i++) {
        if (i == team) before += total;
        total += by_team[i];
    }
    return Tally(counts, weights, before, total);
}

// An entry, with the count and the weight of those before it.
struct Found {
    uint entry;
    vec2 before;
};

shared vec2 before_found;

// The first entry that is not empty and brings the count or the weight up to `target`, or else the last that is not empty.
Found find(Tally all, bool by_weight, float target) {
    if (thread == 0) first_reaching = NONE, last_with_any = 0;
    barrier();
    vec2 running[5];
    running[0] = all.before;
    uint reaching = NONE, last = 0;
    [[unroll]] for (uint i = 0; i < 4; i++) {
        running[i + 1] = running[i] + vec2(all.counts[i], all.weights[i]);
        if (all.weights[i] > 0.0) {
            last = thread * 4 + i;
            if ((by_weight ? running[i + 1].y : running[i + 1].x) >= target) reaching = min(reaching, last);
        }
    }
    if (reaching != NONE) atomicMin(first_reaching, reaching);
    else if (last > 0) atomicMax(last_with_any, last);
    barrier();
    uint entry = first_reaching != NONE ? first_reaching : last_with_any;
    [[unroll]] for (uint i = 0; i < 4; i++) {
        if (entry == thread * 4 + i) before_found = running[i];
    }
    barrier();
    return Found(entry, before_found);
}

// Adds the tile's ranks to a histogram: all by their high digit, or those of one high digit by their low one.
void count_ranks(uint array, uint high_digit) {
    uvec4 ranks = ranks_in(tile), at = own_entries();
    [[unroll]] for (uint i = 0; i < 4; i++) bins[0][at[i]] = 0, bins[1][at[i]] = 0;
    barrier();
    [[unroll]] for (uint i = 0; i < 4; i++) {
        uint high = ranks[i] / TILE, low = ranks[i] % TILE;
        if (array == COUNTS ? ranks[i] != NONE : high == high_digit) {
            atomicAdd(bins[0][array == COUNTS ? high : low], 1);
            if (array == COUNTS) atomicAdd(bins[1][high], low);
        }
    }
    barrier();
    [[unroll]] for (uint i = 0; i < 4; i++) {
        uint bin = i * THREADS + thread;
        if (bins[0][bin] > 0) atomicAdd(ENTRY(array, bin), bins[0][bin]);
        if (bins[1][bin] > 0) atomicAdd(ENTRY(DIGIT_SUMS, bin), bins[1][bin]);
    }
}

// Tokens before this rank are kept, and so many at it.
uint cut_rank = RANKS;
float cut_ties = 0.0;

// Cuts for top-k and then for top-p. If this pass is to count the low digits of either, it returns their high digit.
uint cut() {
    vec4 counts = histogram(COUNTS);
    // A bin spans 2% of a weight at most, so the weight at its mean rank is within 1e-4 of its mean weight.
    Tally coarse = tally(counts, counts * weights_at(vec4(own_entries() * TILE) + histogram(DIGIT_SUMS) / max(counts, 1.0)));
    float kept_weight = coarse.total.y;
    for (uint pass = COUNT_TOP_K; pass <= COUNT_TOP_P; pass++) {
        bool by_weight = pass == COUNT_TOP_P;
        if (by_weight ? settings.top_p >= 1.0 : settings.top_k < 1.0) continue;
        float target = by_weight ? settings.top_p * kept_weight : settings.top_k;
        Found high = find(coarse, by_weight, target);
        if (pass == args.pass) return high.entry;

        counts = histogram(by_weight ? TOP_P_COUNTS : TOP_K_COUNTS);
        Tally fine = tally(counts, counts * weights_at(vec4(high.entry * TILE + own_entries())));
        fine.before += high.before;
        Found low = find(fine, by_weight, target);
        uint rank = high.entry * TILE + low.entry;
        float weight = weights_at(vec4(rank)).x;
        float ties = max(by_weight ? ceil((target - low.before.y) / weight) : target - low.before.x, 1.0);
        ties = min(ties, float(ENTRY(by_weight ? TOP_P_COUNTS : TOP_K_COUNTS, low.entry)));
        if (rank < cut_rank || (rank == cut_rank && ties < cut_ties)) cut_rank = rank, cut_ties = ties;
        kept_weight = low.before.y + ties * weight;
    }
    return NONE;
}

// For each token of a tile, whether it is at the cut, and its weight if it is before it.
Tally weigh_tile(uint tile) {
    uvec4 ranks = ranks_in(tile);
    return tally(vec4(equal(ranks, uvec4(cut_rank))), mix(vec4(0.0), weights_at(vec4(ranks)), lessThan(ranks, uvec4(cut_rank))));
}

// Draws an entry. Its count is of tokens at the cut, and the first `room` of those add their weight.
Found draw(Tally entries, float room, float number) {
    vec4 weights = entries.weights;
    room -= entries.before.x;
    [[unroll]] for (uint i = 0; i < 4; i++) {
        weights[i] += clamp(room, 0.0, entries.counts[i]) * weights_at(vec4(cut_rank)).x;
        room -= entries.counts[i];
    }
    Tally kept = tally(entries.counts, weights);
    return find(kept, true, number * kept.total.y);
}

void main() {
    if (!start()) return;
    bool has_top_k = settings.top_k >= 1.0, has_top_p = settings.top_p < 1.0;
    bool is_wanted[] = {has_top_k || has_top_p, has_top_k, has_top_p, true, true};
    if (!is_wanted[args.pass]) return;

    vec4 tile_highest = floats_by_tile(HIGHEST, -e_INFINITY), tile_lowest = floats_by_tile(LOWEST, 0.0);
    highest = greatest(tile_highest).x;
    if (highest < -LARGEST) {
        if (args.pass == DRAW && thread == 0) INTEGER_AT(args.result, row) = -1;
        return;
    }
    float lowest = least_of(tile_lowest, is_within_reach(tile_highest, highest));
    float spread = clamp(highest - lowest, 1e-25, REACH * temperature());
    ranks_per_score = RANKS / spread;
    decay_per_rank = spread / temperature() / RANKS;

    uint high_digit = args.pass > COUNT_RANKS && is_wanted[COUNT_RANKS] ? cut() : NONE;
    if (args.pass < WEIGH_TILES) {
        count_ranks(args.pass == COUNT_RANKS ? COUNTS : args.pass == COUNT_TOP_K ? TOP_K_COUNTS : TOP_P_COUNTS, high_digit);
        return;
    }
    Found chosen = Found(tile, vec2(0.0));
    if (args.pass == DRAW) {
        chosen = draw(tally(floats_by_tile(TIES, 0.0), floats_by_tile(WEIGHTS, 0.0)), cut_ties, settings.tile_draw);
    }
    Tally tokens = weigh_tile(chosen.entry);
    if (args.pass == DRAW) {
        uint token = chosen.entry * TILE + draw(tokens, cut_ties - chosen.before.x, settings.token_draw).entry;
        if (thread == 0) INTEGER_AT(args.result, row) = int(token);
    } else if (thread == 0) {
        ENTRY(TIES, tile) = floatBitsToUint(tokens.total.x);
        ENTRY(WEIGHTS, tile) = floatBitsToUint(tokens.total.y);
    }
}
