// A kernel that HOLDS_B takes an epilogue in three parts: the loads that depend only on the column, once; those for
// each result, before it multiplies; and the arithmetic. An epilogue that does not define those does all in the last.
#if HOLDS_B && !defined(LOADS_AHEAD)
#define ColumnLoads bool
#define ResultLoads bool
#define load_for_column(col) true
#define load_for_result(row, col) true
FinishedQuad epilogue4(uint row, uint col, SumQuad sums, bool of_column, bool of_result) { return epilogue4(row, col, sums); }
#endif
