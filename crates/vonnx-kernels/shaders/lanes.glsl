// Where the elements of a left fragment or of sums lie in a subgroup, on a device that is known to hold them as NVIDIA's do.
// Lane 4 g + t has two rows, g and g + 8, and in each the pairs of columns that start at 2 t and at 2 t + 8.

// Whether element i is in the lower row, and whether it is in the second pair.
#define IS_LOWER(i) (BY_ROW == 1 ? (i) / 4 : (i) / 2 % 2)
#define IS_SECOND(i) (BY_ROW == 1 ? (i) / 2 % 2 : (i) / 4)
#define LANE_PAIR(fragment, lower, second) fragment[BY_ROW == 1 ? 4 * lower + 2 * second : 2 * lower + 4 * second], \
                                           fragment[BY_ROW == 1 ? 4 * lower + 2 * second + 1 : 2 * lower + 4 * second + 1]
#define LANE_QUAD(Quad, fragment, lower) Quad(LANE_PAIR(fragment, lower, 0), LANE_PAIR(fragment, lower, 1))

uint lane_row(const uint lower) { return gl_SubgroupInvocationID / 4 + 8 * lower; }
