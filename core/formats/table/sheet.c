// Writes the cells of one sheet as CSV: numbers in full, and dates as ISO 8601 has them.
#include "formats/table/sheet.h"
#include "formats/table/dates.h"
#include "formats/table/numbers.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

// Excel's own limits are 2^20 rows and 2^14 columns. Empty cells cost no room in the file, so their
// number is tied to that of the others.
enum { MAX_ROWS = 1 << 26, MAX_WIDTH = 1 << 14, TOP_ROWS = 200 };
enum { FREE_CELLS = 1 << 24, CELLS_FOR_EACH_FILLED = 1000 };

typedef struct writer {
    const workbook *book;
    sheet *result;
    bool only_top;
    text_buffer shared; // the last shared string
    // The cell being read, counted from 1.
    int64_t row;
    int32_t column;
    char type[12];
    cell_style style;
    bool has_formula;
    // The last cell that was written.
    int64_t last_row;
    int32_t last_column;
    int64_t filled_rows;
    int64_t filled_cells;
} writer;

static bool refuse_cell(const writer *w, const char *cause)
{
    return BAD_FILE(w->book->to, "line %" PRId64 ", column %d: %s", w->row, w->column, cause);
}

// ---- Values as text -----------------------------------------------------------------------------

// Day 1 is 1 January 1900, and day 60 the 29 February that 1900 never had.
static short_text date_text(const workbook *book, double days, shown_as kind)
{
    enum { DAYS_FROM_1900 = 25569, DAYS_FROM_1904 = 24107, LEAP_DAY = 60 };
    int64_t milliseconds = llround(days * DAY_SECONDS * 1000);
    time_t seconds = milliseconds / 1000;
    short_text text = {""};
    if (kind == AS_DATE) {
        time_t origin = book->from_1904 ? DAYS_FROM_1904 : DAYS_FROM_1900 - (days < LEAP_DAY);
        time_t since_1970 = seconds - origin * DAY_SECONDS;
        struct tm date;
        gmtime_r(&since_1970, &date);
        append_text(text.text, sizeof text.text, "%04d-%02d-%02d", date.tm_year + 1900,
                    date.tm_mon + 1, date.tm_mday);
        seconds %= DAY_SECONDS;
        if (!seconds && milliseconds % 1000 == 0)
            return text;
    }
    append_text(text.text, sizeof text.text, "%s%02d:%02d:%02d", *text.text ? " " : "",
                (int)(seconds / 3600), (int)(seconds / 60 % 60), (int)(seconds % 60));
    if (milliseconds % 1000)
        append_text(text.text, sizeof text.text, ".%03d", (int)(milliseconds % 1000));
    return text;
}

static bool reads_back(const short_text *text, double value)
{
    return strtod_l(text->text, NULL, c_locale()) == value;
}

// Excel stores 1.1 as 1.1000000000000001.
static short_text plain_text(span stored, double value, cell_style style)
{
    short_text text = {""};
    if (style.digits && value >= 0) {
        append_text(text.text, sizeof text.text, "%0*.*f",
                    style.digits + style.places + (style.places > 0), style.places, value);
        if (reads_back(&text, value))
            return text;
    }
    bool whole = strspn(stored.text, "-0123456789") == stored.length;
    if (stored.length <= DBL_DIG || (whole && stored.length < sizeof text.text)) {
        memcpy(text.text, stored.text, stored.length + 1);
        return text;
    }
    for (int digits = DBL_DIG; digits <= DBL_DECIMAL_DIG; digits++)
        if (text = format_short("%.*g", digits, value), reads_back(&text, value))
            break;
    return text;
}

static short_text styled_text(const writer *w, span stored, double value)
{
    enum { DAYS_TO_YEAR_10000 = 2957000 };
    shown_as kind = w->style.kind;
    if (kind >= AS_DATE && value >= 0 && value < DAYS_TO_YEAR_10000)
        return date_text(w->book, value, kind);
    short_text text = kind == AS_PERCENT ? format_short("%.*g", DBL_DIG, 100 * value)
                                         : plain_text(stored, value, w->style);
    if (kind == AS_PERCENT)
        append_text(text.text, sizeof text.text, "%%");
    char *point = strchr(text.text, '.');
    w->result->facts.has_fractions |= point != NULL;
    if (point)
        *point = w->book->asked->decimal_mark;
    return text;
}

static bool read_shared(writer *w, const char *stored, span *text)
{
    const workbook *book = w->book;
    char *rest;
    size_t index = strtoull(stored, &rest, 10);
    size_t range[2];
    if (*rest || index >= book->string_ends.bytes / sizeof *range - 1)
        return refuse_cell(w, "refers to a text that the workbook lacks");
    if (!spool_read(book->to, &book->string_ends, index * sizeof *range, sizeof range, range))
        return false;
    size_t length = range[1] - range[0];
    if (!RESERVE(book->to, w->shared.text, w->shared.capacity, length + 1))
        return false;
    *text = (span){spool_view(book->to, &book->strings, range[0], length, w->shared.text), length};
    return text->text != NULL;
}

// ---- Writing ------------------------------------------------------------------------------------

static bool put(const writer *w, const char *text, size_t length)
{
    return w->only_top || spool_append(w->book->to, &w->result->csv, text, length);
}

// XML cannot hold control characters, so a workbook writes them as _x000D_, and _ as _x005F_.
static size_t unescape(const char *at, const char *end, char *character)
{
    enum { ESCAPE_BYTES = 7 };
    *character = *at;
    if (*at != '_' || end - at < ESCAPE_BYTES || memcmp(at, "_x00", 4) != 0 || at[6] != '_')
        return 1;
    char *rest;
    long code = strtol((char[]){at[4], at[5], '\0'}, &rest, 16);
    if (*rest || code <= 0 || code > '~')
        return 1;
    *character = (char)code;
    return ESCAPE_BYTES;
}

static bool put_quoted(const writer *w, span text)
{
    bool good = put(w, "\"", 1);
    for (const char *at = text.text, *end = at + text.length; good && at < end;) {
        const char *run = at;
        while (at < end && *at != '"' && *at != '_')
            at++;
        good = put(w, run, (size_t)(at - run));
        if (at < end) {
            char character;
            at += unescape(at, end, &character);
            good = good && (character == '"' ? put(w, "\"\"", 2) : put(w, &character, 1));
        }
    }
    return good && put(w, "\"", 1);
}

static bool move_to(writer *w, int32_t column)
{
    bool good = true;
    for (; good && w->last_row < w->row; w->last_row++, w->last_column = 1)
        good = !w->last_row || put(w, "\n", 1);
    for (; good && w->last_column < column; w->last_column++)
        good = put(w, ",", 1);
    return good;
}

static bool put_cell(writer *w, span text)
{
    if (w->row < w->last_row || (w->row == w->last_row && w->column <= w->last_column))
        return refuse_cell(w, "the sheet's cells are out of order");
    sheet *result = w->result;
    result->facts.width = w->column > result->facts.width ? w->column : result->facts.width;
    w->filled_rows += w->row > w->last_row;
    if (w->row * result->facts.width > FREE_CELLS + ++w->filled_cells * CELLS_FOR_EACH_FILLED)
        return refuse_cell(w, "the cell lies far outside the table: remove it");
    const char *known = w->book->asked->known;
    result->holds_known |= w->only_top && known && span_resembles(text, known);
    return move_to(w, w->column) && put_quoted(w, text);
}

static bool close_cell(writer *w, span stored)
{
    span text = stored;
    short_text made;
    number parsed;
    if (!stored.length)
        return !w->has_formula || w->only_top || strcmp(w->type, "str") == 0 ||
               refuse_cell(w, "the formula has no stored result: open the workbook in a "
                              "spreadsheet, and save it");
    if (strcmp(w->type, "s") == 0 && !read_shared(w, stored.text, &text))
        return false;
    if (strcmp(w->type, "b") == 0)
        text = span_of(*stored.text == '0' ? "FALSE" : "TRUE");
    if ((!*w->type || strcmp(w->type, "n") == 0) && parse_number(stored, '.', &parsed)) {
        made = styled_text(w, stored, parsed.value);
        text = span_of(made.text);
    }
    return !text.length || put_cell(w, text);
}

// ---- Reading ------------------------------------------------------------------------------------

// A cell or row that does not say where it is follows the one before it.
static bool open_cell(writer *w, const char **attributes)
{
    int32_t column = 0;
    for (const char *at = xml_attribute(attributes, "r");
         is_ascii_letter(*at) && column <= MAX_WIDTH;)
        column = column * 26 + (*at++ | 0x20) - 'a' + 1;
    w->column = column ? column : w->column + 1;
    size_t style = strtoull(xml_attribute(attributes, "s"), NULL, 10);
    w->style = style < w->book->style_count ? w->book->styles[style] : (cell_style){0};
    w->has_formula = false;
    *w->type = '\0';
    strncat(w->type, xml_attribute(attributes, "t"), sizeof w->type - 1);
    return (w->column <= MAX_WIDTH && w->row) || refuse_cell(w, "the cell lies outside the sheet");
}

static bool open_element(xml_reader *reader, const char *name, const char **attributes)
{
    writer *w = reader->user;
    w->has_formula |= strcmp(name, "f") == 0;
    if (strcmp(name, "c") == 0) {
        reader->text.length = 0;
        return open_cell(w, attributes);
    }
    if (strcmp(name, "row") != 0)
        return true;
    int64_t row = strtoll(xml_attribute(attributes, "r"), NULL, 10);
    w->row = row > 0 ? row : w->row + 1;
    w->column = 0;
    reader->done = w->only_top && w->filled_rows >= TOP_ROWS;
    return !reader->done &&
           (w->row <= MAX_ROWS || refuse_cell(w, "the row lies outside the sheet"));
}

static bool close_element(xml_reader *reader, const char *name)
{
    writer *w = reader->user;
    if (strcmp(name, "c") == 0)
        return close_cell(w, (span){reader->text.text, reader->text.length});
    // A row with only empty cells differs from one with none, as ",," does from a blank line.
    bool emptied = strcmp(name, "row") == 0 && w->column && w->last_row < w->row;
    return !emptied || (move_to(w, 1) && put_quoted(w, span_of("")));
}

bool read_sheet(const workbook *book, const char *member, bool only_top, sheet *result)
{
    *result = (sheet){0};
    writer w = {book, result, .only_top = only_top};
    xml_reader reader = {book->to, open_element, close_element, .user = &w};
    bool good = xml_read(&reader, book->archive, member);
    free(w.shared.text);
    return good;
}
