// Settles, from what a pass met, the decimal mark and each column's kind, unit and order of dates.
#include "formats/table/loader.h"

#include <string.h>

// A reading is four fields with nothing between them: the decimal mark, the separator and the order
// of dates, each one character or '-', and then the unit. Model files store it. It holds only what
// settled a doubt, so that a table saved in another way mostly gives the very same file.
static const char ORDER_LETTERS[] = "-dmy";

reading parse_reading(const char *text)
{
    const char *order = strlen(text) >= 3 ? strchr(ORDER_LETTERS, text[2]) : NULL;
    if (!order)
        return (reading){.unit = ""};
    return (reading){strchr(".,", *text) ? *text : '\0', text[1],
                     (nn_date_order)(order - ORDER_LETTERS), text + 3};
}

static void write_reading(table_column *column, reading used)
{
    *column->reading = '\0';
    append_text(column->reading, sizeof column->reading, "%c%c%c%s",
                used.decimal_mark ? used.decimal_mark : '-',
                used.decimal_mark ? used.separator : '-', ORDER_LETTERS[used.order], used.unit);
}

// ---- The kind -----------------------------------------------------------------------------------

static int64_t count_numbers(const tally *met)
{
    return met->numbers.count + met->other_marked.count;
}

// "2 GB" beside "512 MB", or "(1)" beside "(2)".
static bool are_no_amounts(const tally *met)
{
    if (met->unit_kind == UNIT_WORD && 2 * met->amounts.count > met->numbers.count)
        return met->other_units.count || met->bare.count || met->words.count;
    return met->bracketed && met->bracketed == met->numbers.count && !met->amounts.count;
}

// A few values that repeat, among them both x.1 and x.10, or x.2 and x.20.
static bool are_versions(const tally *met)
{
    if (met->fraction_count > FEW_FRACTIONS ||
        2 * (int64_t)met->fraction_count > met->numbers.count + 1)
        return false;
    for (int32_t i = 0; i < met->fraction_count; i++) {
        int32_t digits = met->fractions[i] / PACKED_PLACES;
        if (met->fractions[i] % PACKED_PLACES != 1 || digits % 10 < 1 || digits % 10 > 2)
            continue;
        for (int32_t j = 0; j < met->fraction_count; j++)
            if (met->fractions[j] == 10 * (int64_t)digits * PACKED_PLACES + 2)
                return true;
    }
    return false;
}

static column_kind kind_of(const column_state *state)
{
    enum { FEW_DATES = 3 }; // fewer numbers may look like dates by chance
    const tally *met = &state->met;
    if (state->role < ROLE_DETECT)
        return (column_kind)state->role;
    int64_t numbers = count_numbers(met);
    int64_t moments = met->dates.count + met->times.count;
    bool may_be_text = state->role != ROLE_MEASURE;
    if (may_be_text && met->words.count > numbers + moments)
        return COLUMN_TEXT;
    if (moments > numbers)
        return met->dates.count >= met->times.count ? COLUMN_DATES : COLUMN_TIMES;
    if (may_be_text &&
        (are_no_amounts(met) || are_versions(met) || (met->codes && met->digits == numbers)))
        return COLUMN_TEXT;
    bool compact = met->compact == numbers && numbers >= FEW_DATES;
    return compact ? COLUMN_DATES : COLUMN_NUMBERS;
}

// Refuses the first cell that is not of the column's kind.
static bool check_strays(const loader *load, int32_t column, column_kind kind)
{
    static const char *const names[] = {"a number", "", "a date", "a time of day"};
    const tally *met = &load->states[column].met;
    example none = {0};
    bool compact = met->compact == met->numbers.count && kind == COLUMN_DATES;
    example strays[] = {met->words, kind == COLUMN_DATES ? none : met->dates,
                        kind == COLUMN_TIMES ? none : met->times,
                        kind == COLUMN_NUMBERS || compact ? none : met->numbers,
                        kind == COLUMN_NUMBERS ? none : met->other_marked};
    for (int32_t i = 0; i < COUNT_OF(strays); i++) {
        if (!strays[i].count)
            continue;
        short_text cause = format_short(
            "is not %s%s", names[kind],
            load->table->columns[column].declared
                ? ""
                : ", but most of the column is: mend it, or see --categorical and --ignore");
        return complain(load, column, strays[i], cause.text);
    }
    return true;
}

// ---- The decimal mark ---------------------------------------------------------------------------

static bool mark_is_proved(const loader *load)
{
    for (int32_t i = 0; i < load->table->width; i++)
        if (load->states[i].met.proofs && kind_of(&load->states[i]) == COLUMN_NUMBERS)
            return true;
    return load->source->options.decimal_mark;
}

// Training's mark holds for a file that is saved as training's was. 0 if there is none.
static char trained_mark(const loader *load)
{
    char separator = load->source->scan.separator;
    for (int32_t i = 0; i < load->table->width; i++) {
        reading earlier = load->states[i].earlier;
        if (earlier.decimal_mark && (earlier.separator == separator || separator == NO_SEPARATOR))
            return earlier.decimal_mark;
    }
    return 0;
}

bool needs_other_mark(const loader *load)
{
    if (load->source->mark_is_fixed || mark_is_proved(load))
        return false;
    for (int32_t i = 0; i < load->table->width; i++)
        if (load->states[i].met.other_marked.count && kind_of(&load->states[i]) == COLUMN_NUMBERS)
            return true;
    return trained_mark(load) == other_mark(load->source->decimal_mark);
}

static bool check_marks(const loader *load, int32_t column, bool proved)
{
    const tally *met = &load->states[column].met;
    if (met->other_marked.count)
        return complain(load, column, met->other_marked,
                        load->source->decimal_mark == '.'
                            ? "is not a number where the decimal mark is a point (see --decimal)"
                            : "is not a number where the decimal mark is a comma (see --decimal)");
    return proved || !met->ambiguous.count ||
           complain(load, column, met->ambiguous,
                    "may be a fraction or thousands: give the decimal mark (see --decimal)");
}

// ---- Units --------------------------------------------------------------------------------------

// A currency's sign comes and goes with a cell's format. But 12 may be 12% or 1200%.
static bool check_units(const loader *load, int32_t column)
{
    const column_state *state = &load->states[column];
    const tally *met = &state->met;
    const char *trained = state->earlier.unit;
    short_text cause = {""};
    if (met->other_units.count || (met->bare.count && met->unit_kind > UNIT_CURRENCY)) {
        bool lone = met->amounts.count == 1 && met->numbers.count > 2;
        append_text(cause.text, sizeof cause.text,
                    lone ? "is in %s, but the rest of the column is not"
                         : "is not in %s, as other cells of the column are",
                    met->unit);
        example odd = met->other_units.count ? met->other_units : lone ? met->amounts : met->bare;
        return complain(load, column, odd, cause.text);
    }
    if (!state->trained || strcmp(met->unit, trained) == 0)
        return true;
    if (met->amounts.count ? !*trained && met->unit_kind == UNIT_CURRENCY
                           : !met->bare.count || strcmp(trained, "%") != 0)
        return true;
    append_text(cause.text, sizeof cause.text,
                *trained ? "is not in %s, as the column was in training"
                         : "has a unit, but the column had none in training%s",
                trained);
    return complain(load, column, met->amounts.count ? met->amounts : met->bare, cause.text);
}

// ---- The order of dates -------------------------------------------------------------------------

static bool is_possible(const tally *met, nn_date_order order)
{
    return order && !met->orders[order].impossible.count;
}

// Most dates such as 25/12/24 could also start with the year. That is taken seriously only if it
// brings them closer together: days read as years are spread over decades.
static bool may_start_with_year(const tally *met, nn_date_order rival)
{
    const order_tally *years = &met->orders[NN_DATE_YMD];
    const order_tally *others = &met->orders[rival];
    return is_possible(met, NN_DATE_YMD) &&
           years->latest - years->earliest < others->latest - others->earliest;
}

// The order that the column's own cells show, if they do.
static nn_date_order proved_order(const tally *met)
{
    bool day = is_possible(met, NN_DATE_DMY);
    bool month = is_possible(met, NN_DATE_MDY);
    if (!met->ordered || (day && month))
        return NN_DATE_DETECT;
    if (!day && !month)
        return is_possible(met, NN_DATE_YMD) ? NN_DATE_YMD : NN_DATE_DETECT;
    nn_date_order order = day ? NN_DATE_DMY : NN_DATE_MDY;
    return may_start_with_year(met, order) ? NN_DATE_DETECT : order;
}

// The one order that the file's columns show, if there is just one.
static nn_date_order order_of_file(const loader *load)
{
    nn_date_order found = NN_DATE_DETECT;
    for (int32_t i = 0; i < load->table->width; i++) {
        const column_state *state = &load->states[i];
        nn_date_order order = kind_of(state) == COLUMN_DATES ? proved_order(&state->met) : found;
        if (order && found && order != found)
            return NN_DATE_DETECT;
        found = order ? order : found;
    }
    return found;
}

static bool choose_order(loader *load, int32_t column, nn_date_order of_file, nn_date_order *order)
{
    const column_state *state = &load->states[column];
    const tally *met = &state->met;
    nn_date_order given = load->source->options.date_order;
    *order = given;
    if (!met->ordered || is_possible(met, given))
        return true;
    if (given)
        return complain(load, column, met->orders[given].impossible,
                        "is no date in the order of --date-order");
    nn_date_order choices[] = {state->earlier.order, proved_order(met), of_file};
    for (int32_t i = 0; i < COUNT_OF(choices); i++)
        if (is_possible(met, *order = choices[i]))
            return true;
    const order_tally *day = &met->orders[NN_DATE_DMY];
    const order_tally *month = &met->orders[NN_DATE_MDY];
    if (day->impossible.count && month->impossible.count)
        return complain(load, column,
                        (day->impossible.count < month->impossible.count ? day : month)->impossible,
                        "has its day and month in another order than the rest of the column");
    if (day->impossible.count || month->impossible.count || may_start_with_year(met, NN_DATE_DMY))
        return complain(load, column, met->dates,
                        "may start with its day, month or year: give the order (see --date-order)");
    *order = met->two_ways.count ? NN_DATE_DMY : NN_DATE_DETECT;
    if (met->two_ways.count && met->dotted < met->ordered)
        return complain(load, column, met->two_ways,
                        "may start with its day or its month: give the order (see --date-order)");
    if (met->two_ways.count)
        append_text(load->source->notes, sizeof load->source->notes,
                    "column \"%.60s\": dates with points were read as day.month.year (see "
                    "--date-order)\n",
                    nn_table_column_name(load->table, column));
    return true;
}

// ---- All columns --------------------------------------------------------------------------------

// Whether the pass read some cell as what the column turned out not to be.
static bool was_misread(const column_state *state, column_kind kind, nn_date_order order)
{
    const tally *met = &state->met;
    if (kind == COLUMN_TEXT)
        return count_numbers(met) + met->markers + met->dates.count + met->times.count > 0;
    return kind == COLUMN_DATES &&
           (met->numbers.count || (met->ordered && order && order != state->order));
}

bool settle_kinds(loader *load, bool *again)
{
    const csv *source = load->source;
    bool proved = mark_is_proved(load) || trained_mark(load) == source->decimal_mark;
    nn_date_order of_file = order_of_file(load);
    for (int32_t i = 0; i < load->table->width; i++) {
        column_state *state = &load->states[i];
        table_column *column = &load->table->columns[i];
        column_kind kind = kind_of(state);
        bool doubted = kind == COLUMN_NUMBERS && state->met.ambiguous.count;
        reading used = {doubted ? source->decimal_mark : '\0', source->scan.separator,
                        .unit = kind == COLUMN_NUMBERS ? state->met.unit : ""};
        if ((kind != COLUMN_TEXT && !check_strays(load, i, kind)) ||
            (kind == COLUMN_NUMBERS && !(check_marks(load, i, proved) && check_units(load, i))) ||
            (kind == COLUMN_DATES && !choose_order(load, i, of_file, &used.order)))
            return false;
        *again |= was_misread(state, kind, used.order);
        state->role = (column_role)kind;
        state->order = used.order ? used.order : state->order;
        column->kind = kind;
        write_reading(column, used);
    }
    return true;
}
