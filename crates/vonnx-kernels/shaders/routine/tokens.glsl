// Shared by the kernels that choose a token. A thread takes four neighbouring entries of a tile or of an array.
#include "routine/head.glsl"

layout(set = 0, binding = 0) uniform Args {
    uint64_t result, workspace, logits, marks, settings;
    uint rows, size, tiles, workgroups_per_row, mark_words, pass;
} args;

layout(buffer_reference, buffer_reference_align = 4) buffer Word { uint value; };
layout(buffer_reference, buffer_reference_align = 4) readonly buffer Settings {
    float penalty, temperature, top_k, top_p, tile_draw, token_draw, first_mark_word;
};

const uint TILE = THREADS * 4;
const float LARGEST = 3.4028234e38;

// The arrays of a row's workspace. By tile: its highest score, and that token or else its lowest score within reach.
const uint HIGHEST = 0, BEST_TOKEN = 1, LOWEST = 1;
// Histograms of ranks, which the survey clears: the count and the sum of the low digits by high digit, and the counts
// by low digit at the high digits where top-k and top-p cut.
const uint COUNTS = 2, DIGIT_SUMS = 3, TOP_K_COUNTS = 4, TOP_P_COUNTS = 5;
// By tile: the weight of its tokens before the cut, and how many are right at it.
const uint WEIGHTS = 6, TIES = 7;
// In place of all but the first, when drawing among few: the highest score of each team of threads.
const uint TEAM_HIGHEST = 1;

// A token this far below the best, at a temperature of 1, is 4e-11 times as likely, and is never drawn.
const float REACH = 24.0;

const uint PENALISED = 1, BANNED = 2;

uint row, tile, thread;
Settings settings;

#define ENTRY(array, index) Word(args.workspace + (uint64_t(row) * ARRAYS + (array)) * (TILE * 4) + (index) * 4).value

// Whether the workgroup has work.
bool start() {
    row = workgroup_index() / args.workgroups_per_row;
    tile = workgroup_index() % args.workgroups_per_row;
    thread = gl_LocalInvocationIndex;
    settings = Settings(args.settings + uint64_t(row) * 28);
    return row < args.rows;
}

float temperature() { return clamp(settings.temperature, 1e-20, 1e20); }

// Four logits after penalties. They are finite, or minus infinity for a token that cannot be chosen.
vec4 scores_of(uint quad) {
    uint first = quad * 4, word = first / 16 - uint(settings.first_mark_word), marks = 0;
    if (word < args.mark_words) marks = Word(args.marks + (uint64_t(row) * args.mark_words + word) * 4).value >> first % 16 * 2;
    vec4 scores;
    [[unroll]] for (uint i = 0; i < 4; i++) {
        float logit = load_element(args.logits, row * args.size + min(first + i, args.size - 1)), score = logit;
        if ((marks >> 2 * i & PENALISED) != 0) score = logit < 0.0 ? logit * settings.penalty : logit / settings.penalty;
        // A banned token is still better than none.
        score = (marks >> 2 * i & BANNED) != 0 ? -LARGEST : clamp(score, -LARGEST, LARGEST);
        scores[i] = first + i >= args.size || isnan(logit) || logit < -LARGEST ? -e_INFINITY : score;
    }
    return scores;
}

vec4 scores_in(uint tile) { return scores_of(tile * THREADS + thread); }

// Four of an array by tile.
vec4 floats_by_tile(uint array, float beyond) {
    vec4 values = vec4(beyond);
    [[unroll]] for (uint i = 0; i < 4; i++) {
        if (thread * 4 + i < args.tiles) values[i] = uintBitsToFloat(ENTRY(array, thread * 4 + i));
    }
    return values;
}

bvec4 is_within_reach(vec4 scores, float highest) { return lessThanEqual(highest - scores, vec4(REACH * temperature())); }

// A workgroup combines its threads' values in teams, and then the teams'.
const uint TEAM = 16;
shared vec2 by_thread[THREADS], by_team[THREADS / TEAM];

// The greatest of the workgroup's values, and the first position that has it.
vec2 greatest(vec4 values) {
    vec2 best = vec2(values.x, thread * 4);
    [[unroll]] for (uint i = 1; i < 4; i++) best = values[i] > best.x ? vec2(values[i], thread * 4 + i) : best;
    by_thread[thread] = best;
    barrier();
    if (thread % TEAM == 0) {
        HOT_LOOP for (uint i = 1; i < TEAM; i++) best = by_thread[thread + i].x > best.x ? by_thread[thread + i] : best;
        by_team[thread / TEAM] = best;
    }
    barrier();
    best = by_team[0];
    HOT_LOOP for (uint i = 1; i < THREADS / TEAM; i++) best = by_team[i].x > best.x ? by_team[i] : best;
    return best;
}

float least_of(vec4 values, bvec4 counts) { return -greatest(mix(vec4(-LARGEST), -values, counts)).x; }
