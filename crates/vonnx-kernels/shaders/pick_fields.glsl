// The arguments that picks.glsl reads.
#if COLUMN_STEP
    uint64_t picks;
    uint matrices;
    uint stored_columns;
    uint first_column;
    uint second_column;
#endif
