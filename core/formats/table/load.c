// Reads a file's rows into a table.
//
// One pass reads most files. Another is needed if a column turns out to be text after cells that
// looked like numbers, or if the decimal mark or the order of dates is not the one first tried.
#include "formats/table/loader.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum { CELLS_AT_ONCE = 512 };

// ---- Storing ------------------------------------------------------------------------------------

static bool widen(nn_table *table)
{
    spool wide = {0};
    size_t total = table->cells.bytes / sizeof(int32_t);
    bool good = true;
    for (size_t first = 0; good && first < total; first += CELLS_AT_ONCE) {
        int32_t packed[CELLS_AT_ONCE];
        double values[CELLS_AT_ONCE];
        size_t count = total - first < CELLS_AT_ONCE ? total - first : CELLS_AT_ONCE;
        good = spool_read(&table->to, &table->cells, first * sizeof *packed, count * sizeof *packed,
                          packed);
        for (size_t i = 0; good && i < count; i++)
            values[i] = unpack_number(packed[i]);
        good = good && spool_append(&table->to, &wide, values, count * sizeof *values);
    }
    spool_close(&table->cells);
    table->cells = wide;
    table->wide = true;
    return good;
}

static bool store_cells(nn_table *table, const number *cells, int32_t count)
{
    int32_t packed[CELLS_AT_ONCE];
    double values[CELLS_AT_ONCE];
    bool fits = !table->wide;
    for (int32_t i = 0; i < count; i++) {
        packed[i] = cells[i].packed;
        values[i] = cells[i].value;
        if (packed[i] == PACKED_EMPTY && !isnan(values[i]))
            fits = false;
    }
    if (fits)
        return spool_append(&table->to, &table->cells, packed, (size_t)count * sizeof *packed);
    return (table->wide || widen(table)) &&
           spool_append(&table->to, &table->cells, values, (size_t)count * sizeof *values);
}

static bool note_line(loader *load, int64_t line)
{
    nn_table *table = load->table;
    line_jump *last = &load->last_jump;
    if (table->rows && line - last->line == table->rows - last->row)
        return true;
    *last = (line_jump){table->rows, line};
    return spool_append(&table->to, &table->jumps, last, sizeof *last);
}

static bool store_row(loader *load)
{
    nn_table *table = load->table;
    const csv *source = load->source;
    if (!note_line(load, source->scan.start.line) || !read_cells(load))
        return false;
    if (source->scan.blank && source->names.count > 1 &&
        !spool_append(&table->to, &table->blank_rows, &table->rows, sizeof table->rows))
        return false;
    for (int32_t first = 0; first < table->width; first += CELLS_AT_ONCE) {
        int32_t left = table->width - first;
        if (!store_cells(table, load->row + first, left < CELLS_AT_ONCE ? left : CELLS_AT_ONCE))
            return false;
    }
    table->rows++;
    return true;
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

static span first_text(const scanner *scan)
{
    const field *first = scan->fields;
    while (!first->text.length)
        first++;
    return first->text;
}

static void note_totals(loader *load)
{
    static const char *const words[] = {"total", "totals", "total:", "grand total", "sum", "summe"};
    span text = first_text(&load->source->scan);
    if (*text.text >= 'A' && span_is_among(text, words, COUNT_OF(words)))
        note(&load->totals, load);
}

static bool check_totals(const loader *load)
{
    scanner *scan = &load->source->scan;
    const nn_table *table = load->table;
    if (load->totals.count != 1 || table->rows <= 2 ||
        load->totals.row.line != nn_table_line(table, table->rows - 1))
        return true;
    scan->next = load->totals.row;
    return scan_record(scan) == SCAN_RECORD &&
           BAD_FILE(scan->to,
                    "line %" PRId64 ": \"%.*s\" starts what looks like a row of totals: remove it",
                    scan->start.line, SHOWN(first_text(scan)));
}

// With one column, a blank line is how a spreadsheet saves an empty cell.
static bool is_empty_row(const csv *source)
{
    return source->names.count == 1 || (source->keeps_blank_rows && !source->scan.bare);
}

// Where the blank records at the end of the file begin. They are no rows, except that a single
// column's "" is an empty cell even there.
static size_t end_of_rows(csv *source)
{
    scanner *scan = &source->scan;
    size_t end = scan->start.offset;
    bool single = source->names.count == 1 && !scan->sheet_width;
    scan_result result = SCAN_RECORD;
    for (; result == SCAN_RECORD && scan->blank; result = scan_any_record(scan))
        if (single && !scan->bare)
            return scan->next.offset;
    return result == SCAN_END ? end : scan->start.offset;
}

static void start_over(loader *load)
{
    nn_table *table = load->table;
    table->rows = 0;
    table->wide = false;
    spool_close(&table->cells);
    spool_close(&table->jumps);
    spool_close(&table->blank_rows);
    spool_close(&table->texts);
    load->totals = (example){0};
    for (int32_t i = 0; i < table->width; i++) {
        load->states[i].met = (tally){0};
        names_free(&table->columns[i].words);
        table->columns[i].full_at = 0;
    }
    load->source->scan.next = load->source->rows;
}

static bool read_rows(loader *load)
{
    scanner *scan = &load->source->scan;
    start_over(load);
    size_t rows_reach = 0; // blank records before this are followed by a row
    for (scan_result result; (result = scan_any_record(scan)) != SCAN_END;) {
        if (result != SCAN_RECORD)
            return report_bad_quote(scan, result);
        if (scan->blank ? !is_empty_row(load->source)
                        : scan->comment && scan->count < load->least_fields)
            continue;
        if (scan->blank && scan->start.offset >= rows_reach) {
            place blank = scan->start;
            if ((rows_reach = end_of_rows(load->source)) == blank.offset)
                break;
            scan->next = blank;
            continue;
        }
        if (!(scan->blank || check_width(load)) || !store_row(load))
            return false;
        if (!scan->blank)
            note_totals(load);
    }
    return check_totals(load);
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
    bool again = false;
    return settle_kinds(load, &again) && (!again || read_rows(load));
}

// ---- Columns ------------------------------------------------------------------------------------

// Gives its number, or -1 on failure.
static int32_t add_column(loader *load, int32_t position, const heading *head)
{
    const csv *source = load->source;
    nn_table *table = load->table;
    int32_t name =
        names_add(source->to, &table->names, span_of(names_at(&source->names, position)));
    if (name < 0)
        return -1;
    table->columns[table->width] = (table_column){.most_words = head->most_words,
                                                  .declared = head->role < ROLE_DETECT,
                                                  .unnamed = head->unnamed && source->has_header,
                                                  .name = name,
                                                  .position = position};
    column_state *state = &load->states[table->width];
    state->role = head->role;
    state->trained = head->reading != NULL;
    state->earlier = parse_reading(head->reading ? head->reading : "");
    state->order = source->options.date_order ? source->options.date_order
                   : state->earlier.order     ? state->earlier.order
                                              : NN_DATE_DMY;
    return table->width++;
}

static bool add_copy(loader *load, column_copy *copy)
{
    heading head = {ROLE_TEXT, .most_words = copy->most_words};
    copy->column = copy->position < 0 ? -1 : add_column(load, copy->position, &head);
    return copy->position < 0 || copy->column >= 0;
}

static bool choose_columns(loader *load)
{
    csv *source = load->source;
    for (int32_t i = 0; i < source->names.count; i++) {
        heading *head = &source->headings[i];
        if (!head->unnamed || !source->has_header)
            load->least_fields = i + 1;
        head->column = -1;
        if (head->role >= ROLE_IGNORED && i != source->labels.position)
            continue;
        if (head->twin && source->headings[head->twin - 1].role != ROLE_IGNORED)
            return BAD_FILE(source->to,
                            "columns %d and %d are both named \"%s\": rename one, or give its "
                            "number to --ignore",
                            i + 1, head->twin, names_at(&source->names, i));
        if (head->role < ROLE_IGNORED && (head->column = add_column(load, i, head)) < 0)
            return false;
    }
    // Short rows stay within a small factor of the header, so that memory follows the file's size.
    if (load->least_fields < source->names.count / 2)
        load->least_fields = source->names.count / 2;
    if (!add_copy(load, &source->labels) || !add_copy(load, &source->ids))
        return false;
    load->table->labels = source->labels.column;
    if (source->ids.column >= 0)
        load->table->columns[source->ids.column].spooled = true;
    return true;
}

nn_table *csv_load(csv *source)
{
    enum { COPIES = 2 };
    const reporter *to = source->to;
    size_t width = (size_t)source->names.count + COPIES;
    nn_table *table = table_create(to);
    if (!table)
        return NULL;
    table->columns = allocate(to, width, sizeof *table->columns);
    table->shown = allocate(to, 1, sizeof *table->shown);
    loader load = {source, table, allocate(to, width, sizeof *load.states),
                   .row = allocate(to, width, sizeof *load.row)};
    bool good = table->columns && table->shown && load.states && load.row &&
                choose_columns(&load) && read_table(&load) && !nn_failed(to->nn);
    free(load.states);
    free(load.row);
    if (good)
        return table;
    nn_table_destroy(table);
    return NULL;
}
