// Works out from a file's first records its separator, its header and where its rows start.
#include "formats/table/dates.h"
#include "formats/table/table.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { SAMPLE_RECORDS = 200, FEW_RECORDS = 16, SAMPLE_BYTES = 1 << 20 };

// Steps through the records that are looked at. One with a bad quote has no fields.
typedef struct sample {
    scanner *scan;
    size_t begin;
    int32_t count;
} sample;

static sample sample_begin(csv *source)
{
    source->scan.next = source->rows;
    return (sample){.scan = &source->scan, .begin = source->rows.offset};
}

static bool sample_next(sample *records)
{
    if (records->count == SAMPLE_RECORDS ||
        (records->count >= FEW_RECORDS &&
         records->scan->next.offset - records->begin > SAMPLE_BYTES))
        return false;
    scan_result result = scan_record(records->scan);
    if (result == SCAN_END || result == SCAN_FAILED)
        return false;
    if (result != SCAN_RECORD)
        records->scan->count = 0;
    records->count++;
    return true;
}

typedef enum cell_kind {
    CELL_EMPTY,
    CELL_MISSING,
    CELL_WORD,
    CELL_NUMBER,
    CELL_AMOUNT,
    CELL_MOMENT,
    CELL_KINDS
} cell_kind;

static cell_kind kind_of(span text)
{
    number parsed;
    amount priced;
    moment dated;
    if (!text.length)
        return CELL_EMPTY;
    if (parse_number(text, '.', &parsed) || parse_number(text, ',', &parsed))
        return CELL_NUMBER;
    if (means_missing(text))
        return CELL_MISSING;
    if (parse_moment(text, &dated))
        return CELL_MOMENT;
    return parse_amount(text, '.', &priced) || parse_amount(text, ',', &priced) ? CELL_AMOUNT
                                                                                : CELL_WORD;
}

// ---- The separator ------------------------------------------------------------------------------

typedef struct trial {
    char separator;
    int32_t width;    // the commonest number of fields
    int32_t agreeing; // records that have it
    double numbers;   // the share of fields that are numbers, amounts or dates
    bool plausible;
    bool blank; // the file holds nothing but this separator
} trial;

static trial try_separator(csv *source, char separator)
{
    int32_t widths[SAMPLE_RECORDS];
    double numbers = 0;
    double fields = 1e-9;
    source->scan.separator = separator;
    sample records = sample_begin(source);
    while (sample_next(&records)) {
        widths[records.count - 1] = source->scan.count;
        fields += source->scan.count;
        for (int32_t i = 0; i < source->scan.count; i++)
            numbers += kind_of(source->scan.fields[i].text) >= CELL_NUMBER;
    }
    trial result = {.separator = separator, .width = 1, .numbers = numbers / fields};
    for (int32_t i = 0; i < records.count; i++) {
        int32_t agreeing = 0;
        for (int32_t j = i; j < records.count; j++)
            agreeing += widths[j] == widths[i];
        if (widths[i] > 1 && agreeing > result.agreeing) {
            result.width = widths[i];
            result.agreeing = agreeing;
        }
    }
    result.blank = !records.count;
    result.plausible = result.agreeing && (2 * result.agreeing >= records.count || widths[0] > 1 ||
                                           widths[records.count - 1] > 1);
    return result;
}

static trial choose_separator(csv *source, char given)
{
    if (given)
        return try_separator(source, given);
    trial best = {0};
    // The comma comes last, since it is also a decimal mark and common in text.
    for (const char *separator = "\t;|,"; *separator; separator++) {
        trial next = try_separator(source, *separator);
        if (next.blank)
            return next;
        if (next.plausible && (next.agreeing > best.agreeing ||
                               (next.agreeing == best.agreeing && next.numbers > best.numbers)))
            best = next;
    }
    if (best.plausible)
        return best;
    trial spaced = try_separator(source, ' ');
    trial single = try_separator(source, NO_SEPARATOR);
    return spaced.plausible && spaced.numbers > single.numbers + 0.25 ? spaced : single;
}

// Excel reads, and some programs write, a first line such as "sep=;".
static char declared_separator(csv *source)
{
    scanner *scan = &source->scan;
    scan->next = source->rows;
    span line = scan_line(scan);
    size_t quote = line.length && *line.text == '"';
    const char *at = line.text + quote;
    size_t length = strlen("sep=");
    if (line.length - quote <= length || !span_resembles((span){at, length}, "sep=") ||
        !at[length] || !strchr(",;\t| :", at[length]))
        return 0;
    source->rows = scan->next;
    return at[length];
}

// ---- The header ---------------------------------------------------------------------------------

typedef struct column_survey {
    int32_t kinds[CELL_KINDS];
    int32_t proofs[2]; // of a decimal point, and of a decimal comma
    cell_kind last;
    bool numeric;
} column_survey;

typedef struct survey {
    column_survey *columns;
    int32_t width;
    int32_t used; // columns that hold anything
    int32_t used_end;
    bool any_numeric;
} survey;

static void survey_cell(column_survey *column, span text)
{
    column->last = kind_of(text);
    column->kinds[column->last]++;
    amount parsed;
    for (int i = 0; i < 2 && (column->last == CELL_NUMBER || column->last == CELL_AMOUNT); i++)
        column->proofs[i] +=
            parse_amount(text, ".,"[i], &parsed) && parsed.size.evidence == EVIDENCE_PROOF;
}

static void survey_columns(csv *source, survey *seen)
{
    for (sample records = sample_begin(source); sample_next(&records);)
        for (int32_t i = 0; i < seen->width && source->scan.count >= seen->width; i++)
            survey_cell(&seen->columns[i], source->scan.fields[i].text);
    int64_t comma_lead = 0;
    for (int32_t i = 0; i < seen->width; i++) {
        column_survey *column = &seen->columns[i];
        int32_t numbers =
            column->kinds[CELL_NUMBER] + column->kinds[CELL_AMOUNT] + column->kinds[CELL_MOMENT];
        int32_t words = column->kinds[CELL_WORD];
        column->numeric = numbers > words || (column->last >= CELL_NUMBER && words <= 3);
        seen->any_numeric |= column->numeric;
        comma_lead += column->numeric ? column->proofs[1] - column->proofs[0] : 0;
        if (numbers + words + column->kinds[CELL_MISSING]) {
            seen->used++;
            seen->used_end = i + 1;
        }
    }
    if (!source->decimal_mark)
        source->decimal_mark = comma_lead > 0 ? ',' : '.';
}

// The numbers of a record, which may be the names of its columns: years, or wavelengths.
typedef struct series {
    int32_t count;
    double last;
    double step;
    bool uneven;
    bool turns; // it neither only rises nor only falls
    bool other_than_years;
} series;

static void extend_series(series *numbers, double value)
{
    double step = value - numbers->last;
    numbers->turns |= numbers->count && (step == 0 || step * numbers->step < 0);
    numbers->uneven |= numbers->count > 1 && fabs(step - numbers->step) > 1e-9 * fabs(step);
    numbers->other_than_years |= value != floor(value) || value < 1800 || value > 2200;
    numbers->step = numbers->count++ ? step : 0;
    numbers->last = value;
}

typedef enum pattern { PATTERN_NONE, PATTERN_STEPS, PATTERN_YEARS } pattern;

static pattern pattern_of(series numbers)
{
    enum { LONG_SERIES = 8 };
    if (numbers.turns || numbers.count < 2)
        return PATTERN_NONE;
    if (!numbers.other_than_years)
        return PATTERN_YEARS;
    return numbers.count >= (numbers.uneven ? LONG_SERIES : 3) ? PATTERN_STEPS : PATTERN_NONE;
}

// A record that may be the header.
typedef struct candidate {
    place start;
    int32_t count;
    int32_t filled;
    int32_t numbers; // in the columns of numbers
    int32_t words;   // in the same
    bool fraction;   // one of those numbers is not whole
    pattern pattern; // of those numbers
    bool counts_up;  // its fields are 0, 1, 2 and so on
    bool known;      // it holds the name that the caller knows
    bool comment;
} candidate;

// Above plain numbers, "5 kg" or a date is a name.
static cell_kind kind_in_column(span text, const survey *seen, int32_t position)
{
    cell_kind kind = kind_of(text);
    if (kind <= CELL_NUMBER || position >= seen->width)
        return kind <= CELL_NUMBER ? kind : CELL_WORD;
    const column_survey *column = &seen->columns[position];
    return column->kinds[kind] > 1 || column->last == kind ? CELL_NUMBER : CELL_WORD;
}

static candidate look_at_record(csv *source, const survey *seen, const char *known)
{
    scanner *scan = &source->scan;
    candidate record = {.start = scan->start,
                        .count = scan->count,
                        .counts_up = scan->count > 2,
                        .comment = scan->comment};
    series numbers = {0};
    for (int32_t i = 0; i < scan->count; i++) {
        span text = scan->fields[i].text;
        cell_kind kind = kind_in_column(text, seen, i);
        bool numeric = i < seen->width && seen->columns[i].numeric;
        number parsed = {0};
        bool is_number = parse_number(text, source->decimal_mark, &parsed);
        record.filled += kind != CELL_EMPTY;
        record.numbers += numeric && kind == CELL_NUMBER;
        record.words += numeric && kind == CELL_WORD;
        record.fraction |= numeric && is_number && parsed.evidence != EVIDENCE_NONE;
        record.counts_up &= is_number && parsed.evidence == EVIDENCE_NONE && parsed.value == i;
        record.known |= known && kind == CELL_WORD && span_resembles(text, known);
        if (numeric && is_number)
            extend_series(&numbers, parsed.value);
    }
    record.pattern = pattern_of(numbers);
    record.known &= 2 * record.filled > seen->used;
    // pandas leaves its index column without a name.
    record.filled += scan->count && record.filled == scan->count - 1 && !scan->fields->text.length;
    return record;
}

static bool looks_like_row(const candidate *record, const survey *seen)
{
    return record->count >= seen->used_end && record->numbers && !record->words && !record->comment;
}

// The record with the known name, or else the fullest before the first row of numbers.
static candidate find_header(csv *source, const survey *seen, const char *known, candidate *first)
{
    candidate best = {0};
    bool in_rows = false;
    for (sample records = sample_begin(source); sample_next(&records);) {
        candidate record = look_at_record(source, seen, known);
        if (!first->start.line && !record.comment)
            *first = record;
        // With no numbers to go by, only titles come before the header.
        in_rows |= seen->any_numeric ? looks_like_row(&record, seen) : 2 * best.filled > seen->used;
        bool better = !best.start.line || record.filled > best.filled ||
                      (best.comment && !record.comment && record.count >= seen->used_end);
        if (record.known ? !best.known || (better && !in_rows) : !best.known && !in_rows && better)
            best = record;
    }
    return best;
}

// In a table of words alone, a header's words are those that no row repeats.
static bool recurs(csv *source, place start)
{
    enum { COMPARED = 16 };
    names words[COMPARED] = {0};
    scanner *scan = &source->scan;
    scan->next = start;
    bool found = false;
    for (sample records = {scan, start.offset, 0}; !found && sample_next(&records);)
        for (int32_t i = 0; i < COMPARED && i < scan->count; i++) {
            span text = scan->fields[i].text;
            found |= names_find(&words[i], text) >= 0;
            if (records.count == 1 && text.length)
                names_add(source->to, &words[i], text);
        }
    for (int32_t i = 0; i < COMPARED; i++)
        names_free(&words[i]);
    return found;
}

// Whether the record holds a known name that is a number, and cannot be meant as a position.
static bool holds_number_name(csv *source, const candidate *record, const char *known)
{
    number position;
    if (!known || !parse_number(span_of(known), '.', &position) ||
        (position.evidence == EVIDENCE_NONE && position.value >= 1 &&
         position.value <= record->count))
        return false;
    scanner *scan = &source->scan;
    scan->next = record->start;
    int32_t count = scan_record(scan) == SCAN_RECORD ? scan->count : 0;
    for (int32_t i = 0; i < count; i++)
        if (span_is(scan->fields[i].text, known))
            return true;
    return false;
}

// The first row of numbers, with its pattern only if the rows below it seldom have that.
static candidate find_first_row(csv *source, const survey *seen)
{
    candidate row = {0};
    int32_t below = 0;
    int32_t alike = 0;
    for (sample records = sample_begin(source); sample_next(&records);) {
        candidate record = look_at_record(source, seen, NULL);
        below += row.start.line != 0;
        alike += row.start.line && record.pattern == row.pattern;
        if (!row.start.line && looks_like_row(&record, seen))
            row = record;
    }
    if (4 * alike >= below)
        row.pattern = PATTERN_NONE;
    return row;
}

static bool ask_about_header(const csv *source, const candidate *record)
{
    return BAD_FILE(source->to,
                    "line %" PRId64 ": may be the header or a row of numbers (see --header)",
                    record->start.line);
}

static bool choose_header(csv *source, const survey *seen, const char *known)
{
    nn_header given = source->options.header;
    candidate first = {0};
    candidate best = find_header(source, seen, known, &first);
    if (given != NN_HEADER_NO && !best.known && 2 * best.filled <= seen->used) {
        candidate row = find_first_row(source, seen);
        row.known = row.start.line &&
                    (row.pattern == PATTERN_YEARS || holds_number_name(source, &row, known));
        if (row.known)
            best = row;
        else if (row.pattern && given == NN_HEADER_DETECT)
            return ask_about_header(source, &row);
    }
    bool full = best.count >= seen->used_end && 2 * best.filled > seen->used;
    if (best.comment && !full) // a comment is no header, and needs no explaining
        best = (candidate){0};
    if (given == NN_HEADER_YES && !best.start.line)
        best = first;
    source->has_header = best.start.line && given != NN_HEADER_NO;
    if (given == NN_HEADER_DETECT && !best.known) {
        if (best.start.line ? best.fraction : first.counts_up)
            return ask_about_header(source, best.start.line ? &best : &first);
        if (source->has_header && !full && best.count)
            return BAD_FILE(source->to,
                            "line %" PRId64 ": has %d name%s, but the rows have %d columns (see "
                            "--separator, --header and --skip-lines)",
                            best.start.line, best.filled, best.filled == 1 ? "" : "s", seen->used);
        if (source->has_header && !seen->any_numeric && recurs(source, best.start))
            source->has_header = false;
    }
    source->rows = source->has_header ? best.start : first.start;
    return source->rows.line || BAD_FILE(source->to, "holds no rows");
}

int32_t detect_layout(csv *source, const char *known)
{
    scanner *scan = &source->scan;
    char declared = declared_separator(source);
    char given = source->options.separator;
    trial chosen = choose_separator(source, given ? given : declared);
    scan->separator = chosen.separator;
    survey seen = {.width = chosen.width};
    seen.columns = allocate(source->to, (size_t)seen.width, sizeof *seen.columns);
    if (!seen.columns)
        return 0;
    survey_columns(source, &seen);
    bool good = !nn_failed(source->to->nn) && choose_header(source, &seen, known);
    free(seen.columns);
    if (!good)
        return 0;
    scan->next = source->rows;
    scan_result result = scan_record(scan);
    if (result != SCAN_RECORD)
        return report_bad_quote(scan, result);
    if (source->has_header)
        source->rows = scan->next;
    // Empty fields past the last column that holds anything are only trailing separators.
    int32_t width = scan->count;
    while (width > seen.used_end && !scan->fields[width - 1].text.length)
        width--;
    return source->has_header || width > seen.used_end ? width : seen.used_end;
}
