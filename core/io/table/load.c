// Reads a CSV file's rows into a table, and settles which columns are numbers.
//
// One pass reads most files. Another is needed if a column turns out to be text after cells that
// looked like numbers, or if the decimal mark first shows far into the file.
#include "table/table.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

// The file's pages are given back as they are read, so that only the table stays in memory.
enum { FORGET_BYTES = 4 << 20 };

typedef struct example {
    int64_t count;
    int64_t line; // of the first
    span text;
} example;

// What a pass met in a column that is not known to be text.
typedef struct tally {
    int64_t numbers;
    int64_t proofs;  // of the decimal mark
    int64_t markers; // such as "NA"
    example ambiguous;
    example other_marked; // numbers only under the other decimal mark
    example words;
} tally;

typedef struct loader {
    csv *source;
    nn_table *table;
    tally *tallies;
    int32_t least_fields; // a row may leave out the empty columns at its end
    example totals;
} loader;

static void note(example *kind, const loader *load, span text)
{
    if (!kind->count++)
        *kind = (example){1, load->source->scan.start.line, text};
}

static bool complain(const loader *load, int32_t column, example about, const char *cause)
{
    span text;
    return field_text(&load->source->scan, (field){about.text, false}, &text) &&
           BAD_FILE(load->source->to, "line %" PRId64 ", column \"%s\": \"%.*s\" %s", about.line,
                    names_at(&load->table->names, column), SHOWN(text), cause);
}

// ---- Cells --------------------------------------------------------------------------------------

// From the end, so that it works in place.
static bool widen(nn_table *table, int64_t filled)
{
    size_t bytes = (size_t)(table->rows + 1) * (size_t)table->width * sizeof(double);
    if (!RESERVE(&table->to, table->cells, table->capacity, bytes))
        return false;
    for (int64_t i = filled - 1; i >= 0; i--) {
        int32_t packed;
        memcpy(&packed, table->cells + i * sizeof packed, sizeof packed);
        double value = unpack_number(packed);
        memcpy(table->cells + i * sizeof value, &value, sizeof value);
    }
    table->wide = true;
    return true;
}

static inline bool store(nn_table *table, int32_t column, double value, int32_t packed)
{
    int64_t index = table->rows * table->width + column;
    if (!table->wide && packed == PACKED_EMPTY && !isnan(value) && !widen(table, index))
        return false;
    if (table->wide)
        ((double *)table->cells)[index] = value;
    else
        ((int32_t *)table->cells)[index] = packed;
    return true;
}

static bool store_word(loader *load, int32_t column, field cell)
{
    span text;
    if (!field_text(&load->source->scan, cell, &text))
        return false;
    int32_t code = names_add(load->source->to, &load->table->columns[column].words, text);
    return code >= 0 && store(load->table, column, code,
                              code < PACKED_LIMIT ? code * PACKED_PLACES : PACKED_EMPTY);
}

static bool store_other(loader *load, int32_t column, field cell)
{
    const csv *source = load->source;
    tally *met = &load->tallies[column];
    number parsed;
    if (means_missing(cell.text))
        met->markers++;
    else if (parse_number(cell.text, other_mark(source->decimal_mark), &parsed))
        note(&met->other_marked, load, cell.text);
    else if (load->table->columns[column].declared)
        return complain(load, column, (example){1, source->scan.start.line, cell.text},
                        "is not a number");
    else {
        note(&met->words, load, cell.text);
        return store_word(load, column, cell);
    }
    return store(load->table, column, NAN, PACKED_EMPTY);
}

static bool store_cell(loader *load, int32_t column, field cell)
{
    if (!cell.text.length)
        return store(load->table, column, NAN, PACKED_EMPTY);
    if (load->table->columns[column].text)
        return store_word(load, column, cell);
    number parsed;
    if (!parse_number(cell.text, load->source->decimal_mark, &parsed))
        return store_other(load, column, cell);
    tally *met = &load->tallies[column];
    met->numbers++;
    met->proofs += parsed.evidence == EVIDENCE_PROOF;
    // Outside files with semicolons, nobody writes 1.234 for thousands without showing it.
    if (!met->proofs && parsed.evidence == EVIDENCE_AMBIGUOUS &&
        (load->source->scan.separator == ';' || load->source->decimal_mark == ',' ||
         memchr(cell.text.text, ',', cell.text.length)))
        note(&met->ambiguous, load, cell.text);
    return store(load->table, column, parsed.value, parsed.packed);
}

// ---- Rows ---------------------------------------------------------------------------------------

static bool check_width(const loader *load)
{
    const scanner *scan = &load->source->scan;
    int32_t width = load->source->names.count;
    int32_t count = scan->count;
    while (count > width && !scan->fields[count - 1].text.length)
        count--;
    if (count >= load->least_fields && count <= width)
        return true;
    return BAD_FILE(scan->to, "line %" PRId64 ", column %d: the row has %d field%s, and %s %d%s",
                    scan->start.line, (count < width ? count : width) + 1, count,
                    count == 1 ? "" : "s",
                    load->source->has_header ? "the header has" : "the others have", width,
                    count > width ? "; a field that holds the separator needs quotes" : "");
}

static bool note_line(nn_table *table, int64_t line)
{
    if (table->jump_count > 0) {
        line_jump last = table->jumps[table->jump_count - 1];
        if (line - last.line == table->rows - last.row)
            return true;
    }
    if (!RESERVE(&table->to, table->jumps, table->jump_capacity, table->jump_count + 1))
        return false;
    table->jumps[table->jump_count++] = (line_jump){table->rows, line};
    return true;
}

static void note_totals(loader *load)
{
    static const char *const words[] = {"total", "totals", "total:", "grand total", "sum", "summe"};
    const field *first = load->source->scan.fields;
    while (!first->text.length)
        first++;
    if (*first->text.text >= 'A' && span_is_among(first->text, words, COUNT_OF(words)))
        note(&load->totals, load, first->text);
}

static bool store_row(loader *load)
{
    nn_table *table = load->table;
    const scanner *scan = &load->source->scan;
    size_t cell_bytes = table->wide ? sizeof(double) : sizeof(int32_t);
    size_t bytes = (size_t)(table->rows + 1) * (size_t)table->width * cell_bytes;
    if (!check_width(load) || !note_line(table, scan->start.line) ||
        !RESERVE(&table->to, table->cells, table->capacity, bytes))
        return false;
    for (int32_t i = 0; i < table->width; i++) {
        int32_t position = table->columns[i].position;
        if (!store_cell(load, i, position < scan->count ? scan->fields[position] : (field){0}))
            return false;
    }
    note_totals(load);
    table->rows++;
    return true;
}

static bool read_rows(loader *load)
{
    csv *source = load->source;
    scanner *scan = &source->scan;
    nn_table *table = load->table;
    table->rows = 0;
    table->jump_count = 0;
    table->wide = false;
    load->totals = (example){0};
    for (int32_t i = 0; i < table->width; i++) {
        load->tallies[i] = (tally){0};
        names_free(&table->columns[i].words);
    }
    scan->next = source->rows;
    size_t forgotten = 0;
    for (scan_result result; (result = scan_record(scan)) != SCAN_END;) {
        if (result != SCAN_RECORD)
            return report_bad_quote(scan, result);
        bool comment = *scan->start.at == '#' && scan->count < load->least_fields;
        if (!comment && !store_row(load))
            return false;
        size_t offset = (size_t)(scan->next.at - (const char *)source->file.data);
        if (offset - forgotten >= FORGET_BYTES) {
            input_forget(&source->file, forgotten, offset);
            forgotten = offset;
        }
    }
    if (load->totals.count == 1 && table->rows > 2 &&
        load->totals.line == nn_table_line(table, table->rows - 1))
        return BAD_FILE(source->to,
                        "line %" PRId64
                        ": \"%.*s\" starts what looks like a row of totals: remove it",
                        load->totals.line, SHOWN(load->totals.text));
    return true;
}

// ---- The kinds of the columns -------------------------------------------------------------------

static bool is_mostly_words(const tally *met)
{
    return met->words.count > met->numbers + met->other_marked.count;
}

static bool mark_is_proved(const loader *load)
{
    for (int32_t i = 0; i < load->table->width; i++)
        if (load->tallies[i].proofs && !is_mostly_words(&load->tallies[i]))
            return true;
    return load->source->options.decimal_mark;
}

static bool needs_other_mark(const loader *load)
{
    for (int32_t i = 0; i < load->table->width; i++)
        if (load->tallies[i].other_marked.count && !is_mostly_words(&load->tallies[i]))
            return !mark_is_proved(load);
    return false;
}

static bool check_numbers(const loader *load, int32_t column, bool proved)
{
    const tally *met = &load->tallies[column];
    if (met->words.count)
        return complain(load, column, met->words,
                        "is not a number, but most of the column is: mend it, or see "
                        "--categorical and --ignore");
    if (met->other_marked.count)
        return complain(load, column, met->other_marked,
                        load->source->decimal_mark == '.'
                            ? "is not a number where the decimal mark is a point (see --decimal)"
                            : "is not a number where the decimal mark is a comma (see --decimal)");
    return proved || !met->ambiguous.count ||
           complain(load, column, met->ambiguous,
                    "may be a fraction or thousands: give the decimal mark (see --decimal)");
}

static bool read_table(loader *load)
{
    if (!read_rows(load))
        return false;
    if (needs_other_mark(load)) {
        load->source->decimal_mark = other_mark(load->source->decimal_mark);
        if (!read_rows(load))
            return false;
    }
    bool proved = mark_is_proved(load);
    bool again = false;
    for (int32_t i = 0; i < load->table->width; i++) {
        const tally *met = &load->tallies[i];
        if (is_mostly_words(met)) {
            load->table->columns[i].text = true;
            load->table->columns[i].kind = COLUMN_TEXT;
            again |= met->numbers + met->markers + met->other_marked.count > 0;
        } else if (!check_numbers(load, i, proved)) {
            return false;
        }
    }
    return !again || read_rows(load);
}

static bool choose_columns(loader *load)
{
    const csv *source = load->source;
    nn_table *table = load->table;
    for (int32_t i = 0; i < source->names.count; i++) {
        const heading *head = &source->headings[i];
        if (!head->unnamed || !source->has_header)
            load->least_fields = i + 1;
        if (head->role >= ROLE_IGNORED)
            continue;
        const char *name = names_at(&source->names, i);
        if (head->twin && source->headings[head->twin - 1].role != ROLE_IGNORED)
            return BAD_FILE(source->to,
                            "columns %d and %d are both named \"%s\": rename one, or give its "
                            "number to --ignore",
                            i + 1, head->twin, name);
        if (names_add(source->to, &table->names, span_of(name)) < 0)
            return false;
        table->columns[table->width++] =
            (table_column){.kind = head->role == ROLE_TEXT ? COLUMN_TEXT : COLUMN_NUMBERS,
                           .text = head->role == ROLE_TEXT,
                           .declared = head->role != ROLE_DETECT,
                           .unnamed = head->unnamed,
                           .position = i};
    }
    // Short rows stay within a small factor of the header, so that memory follows the file's size.
    if (load->least_fields < source->names.count / 2)
        load->least_fields = source->names.count / 2;
    return true;
}

nn_table *csv_load(csv *source)
{
    size_t width = (size_t)source->names.count;
    nn_table *table = object_create(source->to->nn, source->to->subject, sizeof *table);
    if (!table)
        return NULL;
    table->columns = allocate(source->to, width, sizeof *table->columns);
    loader load = {source, table, .tallies = allocate(source->to, width, sizeof(tally))};
    bool good = table->columns && load.tallies && choose_columns(&load) && read_table(&load);
    free(load.tallies);
    if (good)
        return table;
    nn_table_destroy(table);
    return NULL;
}
