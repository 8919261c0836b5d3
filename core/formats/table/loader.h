// What the reading of rows (load.c), of cells (cells.c) and the choice of kinds (kinds.c) share.
#ifndef FORMATS_TABLE_LOADER_H
#define FORMATS_TABLE_LOADER_H

#include "formats/table/dates.h"
#include "formats/table/table.h"

// Cells of one sort, and the row of the first.
typedef struct example {
    int64_t count;
    place row;
} example;

// What the dates of a column that need an order come to under one.
typedef struct order_tally {
    example impossible;
    double earliest;
    double latest;
} order_tally;

enum { FEW_FRACTIONS = 20 };

// What a pass met in a column that is not known to be text.
typedef struct tally {
    example numbers; // amounts too
    int64_t proofs;  // of the decimal mark
    example ambiguous;
    example other_marked; // numbers only under the other decimal mark
    int64_t digits;       // numbers that are digits alone
    int64_t codes;        // those that a number would not keep: 00501, or past 2^53
    int64_t compact;      // those such as 20240131
    int64_t bracketed;
    int32_t fractions[FEW_FRACTIONS]; // the different ones, packed, which tells 1.1 from 1.10
    int32_t fraction_count;           // one more if there are more

    example bare; // numbers with no unit, other than 0
    example amounts;
    example other_units;
    unit_kind unit_kind; // of the first amount
    char unit[UNIT_BYTES];

    example dates;
    example times;
    int64_t ordered; // dates that need an order
    int64_t dotted;
    example two_ways; // those that are one day with the day first, and another with the month
    order_tally orders[DATE_ORDERS];

    int64_t markers; // such as "NA"
    example words;
} tally;

// A column's `reading`, taken apart.
typedef struct reading {
    char decimal_mark; // 0 if no cell was in doubt
    char separator;
    nn_date_order order;
    const char *unit;
} reading;

typedef struct column_state {
    column_role role; // becomes the column's kind once that is known
    bool trained;     // `earlier` is how a model's training read it
    reading earlier;
    nn_date_order order; // that the pass reads dates in
    tally met;
} column_state;

typedef struct loader {
    csv *source;
    nn_table *table;
    column_state *states;
    number *row;          // being read; only the values and packed values count
    int32_t least_fields; // a row may leave out the empty columns at its end
    line_jump last_jump;
    example totals;
} loader;

static inline void note(example *sort, const loader *load)
{
    if (!sort->count++)
        sort->row = load->source->scan.start;
}

// Fills `row` from the scanner's record.
bool read_cells(loader *load);

// Fails with the line, the column and the text of the example's cell. Moves the scanner.
bool complain(const loader *load, int32_t column, example about, const char *cause);

reading parse_reading(const char *text);

// After a pass: whether the file must be read again with the other decimal mark.
bool needs_other_mark(const loader *load);

// After a pass: gives each column its kind, or fails on a doubt. Sets `again` if that pass read
// some cell in another way.
bool settle_kinds(loader *load, bool *again);

#endif
