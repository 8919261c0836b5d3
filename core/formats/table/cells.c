// Reads each cell as what it looks like, and counts what a column holds.
#include "formats/table/loader.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static const number EMPTY = {.value = NAN, .packed = PACKED_EMPTY};

bool complain(const loader *load, int32_t column, example about, const char *cause)
{
    scanner *scan = &load->source->scan;
    int32_t position = load->table->columns[column].position;
    span text = {"", 0};
    scan->next = about.row;
    if (scan_record(scan) == SCAN_RECORD && position < scan->count &&
        !field_text(scan, scan->fields[position], &text))
        return false;
    return BAD_FILE(scan->to, "line %" PRId64 ", column \"%s\": \"%.*s\" %s", about.row.line,
                    nn_table_column_name(load->table, column), SHOWN(text), cause);
}

static number number_of(double value)
{
    bool fits = fabs(value) < PACKED_LIMIT && value == (int32_t)value;
    return (number){value, fits ? (int32_t)value * PACKED_PLACES : PACKED_EMPTY, EVIDENCE_NONE};
}

// ---- Text ---------------------------------------------------------------------------------------

// Whether it has a space, or a byte of another script, for every other text.
static bool may_be_sentences(const names *texts)
{
    size_t signs = 0;
    for (size_t i = 0; i < texts->text_bytes; i++)
        signs += texts->text[i] == ' ' || texts->text[i] & 0x80;
    return 2 * signs >= (size_t)texts->count;
}

static bool read_word(loader *load, int32_t column, field cell)
{
    nn_table *table = load->table;
    table_column *into = &table->columns[column];
    span text;
    if (!field_text(&load->source->scan, cell, &text))
        return false;
    if (into->spooled) {
        uint32_t length = (uint32_t)text.length;
        load->row[column] = number_of((double)table->texts.bytes);
        return spool_append(&table->to, &table->texts, &length, sizeof length) &&
               spool_append(&table->to, &table->texts, text.text, length);
    }
    bool full = into->most_words && into->words.count == into->most_words;
    int32_t code =
        full ? names_find(&into->words, text) : names_add(&table->to, &into->words, text);
    if (!full && into->words.count == into->most_words && !into->declared &&
        may_be_sentences(&into->words))
        into->most_words = 0;
    if (full && code < 0) {
        into->full_at = into->full_at ? into->full_at : table->rows;
        code = into->most_words - 1;
    }
    load->row[column] = number_of(code);
    return code >= 0;
}

// ---- Numbers ------------------------------------------------------------------------------------

// Between commas or spaces, nobody writes 1.234 for thousands, unless it is money.
static bool is_doubtful(const csv *source, span text, unit_kind kind)
{
    char separator = source->scan.separator;
    return (separator != ',' && separator != ' ') || source->decimal_mark == ',' ||
           memchr(text.text, ',', text.length) || (kind == UNIT_CURRENCY && *text.text != '$');
}

static inline void count_number(loader *load, tally *met, span text, number parsed, unit_kind kind)
{
    note(&met->numbers, load);
    met->proofs += parsed.evidence == EVIDENCE_PROOF;
    if (parsed.evidence == EVIDENCE_AMBIGUOUS && !met->ambiguous.count &&
        is_doubtful(load->source, text, kind))
        note(&met->ambiguous, load);
    if (!met->bare.count && !kind && parsed.value != 0)
        note(&met->bare, load);
}

static void count_digits(tally *met, span text, double value)
{
    for (size_t i = 0; i < text.length; i++)
        if (!is_digit(text.text[i]))
            return;
    // Months and hours have a zero before one digit, and are numbers all the same.
    met->codes += (*text.text == '0' && text.length > 2) || value >= 0x1p53;
    met->compact += met->compact == met->digits && text.length == 8 && !isnan(compact_date(value));
    met->digits++;
}

static void count_fraction(tally *met, int32_t packed)
{
    for (int32_t i = 0; i < met->fraction_count; i++)
        if (met->fractions[i] == packed)
            return;
    if (met->fraction_count < FEW_FRACTIONS)
        met->fractions[met->fraction_count] = packed;
    met->fraction_count++;
}

static void count_amount(loader *load, tally *met, span text, const amount *parsed)
{
    count_number(load, met, text, parsed->size, parsed->kind);
    met->bracketed += parsed->bracketed;
    if (!parsed->kind)
        return;
    if (!met->amounts.count) {
        met->unit_kind = parsed->kind;
        memcpy(met->unit, parsed->unit, sizeof met->unit);
    }
    note(&met->amounts, load);
    if (strcmp(met->unit, parsed->unit) != 0)
        note(&met->other_units, load);
}

// ---- Dates --------------------------------------------------------------------------------------

static double count_moment(loader *load, column_state *state, const moment *parsed)
{
    tally *met = &state->met;
    const double *seconds = parsed->seconds;
    note(parsed->has_date ? &met->dates : &met->times, load);
    for (int i = NN_DATE_DMY; parsed->needs_order && i < DATE_ORDERS; i++) {
        order_tally *order = &met->orders[i];
        if (isnan(seconds[i]))
            note(&order->impossible, load);
        order->earliest = met->ordered ? fmin(order->earliest, seconds[i]) : seconds[i];
        order->latest = met->ordered ? fmax(order->latest, seconds[i]) : seconds[i];
    }
    met->ordered += parsed->needs_order;
    met->dotted += parsed->dotted;
    if (islessgreater(seconds[NN_DATE_DMY], seconds[NN_DATE_MDY]))
        note(&met->two_ways, load);
    return seconds[state->order];
}

// ---- Any cell -----------------------------------------------------------------------------------

static bool read_other(loader *load, int32_t column, field cell)
{
    column_state *state = &load->states[column];
    tally *met = &state->met;
    number *value = &load->row[column];
    char mark = load->source->decimal_mark;
    bool may_date = state->role != ROLE_NUMBERS;
    moment dated;
    amount priced;
    *value = EMPTY;
    int32_t word = names_find(&load->table->columns[column].words, cell.text);
    if (word >= 0 && !cell.escaped) {
        note(&met->words, load);
        *value = number_of(word);
    } else if (means_missing(cell.text)) {
        met->markers++;
    } else if (parse_number(cell.text, other_mark(mark), &priced.size)) {
        note(&met->other_marked, load);
    } else if (may_date && parse_moment(cell.text, &dated)) {
        *value = number_of(count_moment(load, state, &dated));
    } else if (parse_amount(cell.text, mark, &priced)) {
        count_amount(load, met, cell.text, &priced);
        *value = priced.size;
    } else if (parse_amount(cell.text, other_mark(mark), &priced)) {
        note(&met->other_marked, load);
    } else {
        note(&met->words, load);
        return state->role < ROLE_DETECT || read_word(load, column, cell);
    }
    return true;
}

static inline bool read_cell(loader *load, int32_t column, field cell)
{
    column_state *state = &load->states[column];
    tally *met = &state->met;
    number *value = &load->row[column];
    if (!cell.text.length) {
        *value = EMPTY;
        return true;
    }
    if (state->role == ROLE_TEXT)
        return read_word(load, column, cell);
    if (!parse_number(cell.text, load->source->decimal_mark, value))
        return read_other(load, column, cell);
    if (state->role == ROLE_DATES && !isnan(compact_date(value->value))) {
        note(&met->dates, load);
        *value = number_of(compact_date(value->value));
        return true;
    }
    if (met->digits == met->numbers.count)
        count_digits(met, cell.text, value->value);
    if (met->fraction_count <= FEW_FRACTIONS && value->evidence)
        count_fraction(met, value->packed);
    count_number(load, met, cell.text, *value, UNIT_NONE);
    return true;
}

bool read_cells(loader *load)
{
    const scanner *scan = &load->source->scan;
    for (int32_t i = 0; i < load->table->width; i++) {
        int32_t position = load->table->columns[i].position;
        if (!read_cell(load, i, position < scan->count ? scan->fields[position] : (field){0}))
            return false;
    }
    return true;
}
