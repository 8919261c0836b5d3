// Opens a table: its columns' names, and the lists of columns that the options give.
#include "formats/table/table.h"
#include "formats/table/workbook.h"

#include <stdlib.h>
#include <string.h>

static const nn_table_options default_options = {.size = sizeof default_options};

void nn_table_options_init(nn_table_options *options, size_t size)
{
    sized_write(options, size, &default_options, sizeof default_options);
}

static bool add_heading(csv *source, int32_t column)
{
    span name = {"", 0};
    if (source->has_header && !field_text(&source->scan, source->scan.fields[column], &name))
        return false;
    if (column == 0 && name.length > 2)
        take_start(&name, "# "); // as NumPy writes it

    short_text made = {""};
    int32_t twin = name.length ? names_find(&source->names, name) : -1;
    source->headings[column] =
        (heading){.role = ROLE_DETECT, .unnamed = !name.length, .twin = twin + 1};
    if (twin >= 0)
        source->headings[twin].twin = column + 1;
    if (twin >= 0 || !name.length) {
        append_text(made.text, sizeof made.text, source->has_header ? "column %d" : "%d",
                    column + 1);
        name = span_of(made.text);
    }
    int32_t index = names_add(source->to, &source->names, name);
    return index == column ||
           (index >= 0 && BAD_FILE(source->to, "two columns are named \"%.*s\"", SHOWN(name)));
}

int32_t csv_find(const csv *source, span name, bool by_position)
{
    int32_t found = names_find(&source->names, name);
    if (found >= 0)
        return found;
    for (int32_t i = 0; i < source->names.count; i++) {
        if (!span_resembles(name, names_at(&source->names, i)))
            continue;
        if (found >= 0)
            return -1;
        found = i;
    }
    number position;
    if (found < 0 && by_position && parse_number(name, '.', &position) &&
        position.evidence == EVIDENCE_NONE && position.value >= 1 &&
        position.value <= source->names.count)
        return (int32_t)position.value - 1;
    return found;
}

bool csv_lacks(const csv *source, const char *wanted)
{
    char present[600];
    names_list(&source->names, present, sizeof present);
    if (source->has_header)
        return BAD_FILE(source->to, "has no column %s; its columns are %s", wanted, present);
    return BAD_FILE(source->to,
                    "has no column %s: it seems to have no header, so its columns are named 1 to "
                    "%d (see --header)",
                    wanted, source->names.count);
}

// A name may hold commas itself, so an item that names no column takes in the next.
static bool assign_role(csv *source, const char *list, column_role role)
{
    while (list && *list) {
        const char *end = strchrnul(list, ',');
        span first = without_spaces((span){list, (size_t)(end - list)});
        int32_t column = csv_find(source, first, true);
        while (column < 0 && first.length && *end) {
            end = strchrnul(end + 1, ',');
            column = csv_find(source, without_spaces((span){list, (size_t)(end - list)}), false);
        }
        if (column < 0 && first.length)
            return csv_lacks(source, format_short("\"%.*s\"", SHOWN(first)).text);
        if (column >= 0)
            source->headings[column].role = role;
        list = end + (*end == ',');
    }
    return true;
}

static bool check_options(const csv *source)
{
    const nn_table_options *options = &source->options;
    if (options->decimal_mark && !strchr(".,", options->decimal_mark))
        return BAD_ARGUMENT(source->to, "the decimal mark must be a point or a comma");
    if ((uint8_t)options->separator > '~' || is_digit(options->separator) ||
        (options->separator && strchr("\"\r\n", options->separator)))
        return BAD_ARGUMENT(source->to, "the separator must be ASCII, and no digit or quote");
    return (options->skip_lines >= 0 && (unsigned)options->header <= NN_HEADER_NO &&
            (unsigned)options->date_order <= NN_DATE_YMD) ||
           BAD_ARGUMENT(source->to, "`skip_lines`, `header` or `date_order` is out of range");
}

static bool open_workbook(csv *source, const char *known)
{
    char given = source->decimal_mark;
    sheet_request asked = {source->options.sheet, known, given ? given : '.'};
    sheet_facts facts;
    if (!workbook_to_csv(source->to, &source->file, &asked, &facts))
        return false;
    source->options.separator = ',';
    source->scan.sheet_width = facts.width;
    source->mark_is_fixed = facts.has_fractions;
    if (facts.has_fractions)
        source->decimal_mark = asked.decimal_mark;
    return true;
}

// Replaces the file with CSV in UTF-8.
static bool prepare_text(csv *source, const char *known)
{
    const reporter *to = source->to;
    spool *file = &source->file;
    if (!spool_gunzip(to, file))
        return false;
    if (SPOOL_STARTS_WITH(file, "PK\3\4"))
        return open_workbook(source, known);
    if (SPOOL_STARTS_WITH(file, "\xD0\xCF\x11\xE0"))
        return BAD_FILE(to, "is an old .xls workbook, or one with a password: save it as .xlsx "
                            "without one, or as CSV");
    if (SPOOL_STARTS_WITH(file, "version https://git-lfs"))
        return BAD_FILE(to, "is a Git LFS pointer, not the data: run `git lfs pull`");
    if (source->options.sheet)
        return BAD_ARGUMENT(to, "is no workbook, so it has no sheets (see --sheet)");
    short_text guessed = {""};
    if (file->bytes && !convert_to_utf8(to, file, source->options.encoding, &guessed))
        return false;
    if (*guessed.text)
        append_text(source->notes, sizeof source->notes,
                    "the text is not UTF-8, and was read as %s (see --encoding)\n", guessed.text);
    return true;
}

// Without the byte-order mark before it, and DOS's mark after it.
static bool find_text(csv *source)
{
    enum { END_OF_FILE_MARK = 0x1A };
    scanner *scan = &source->scan;
    char last = 0;
    scan->file = &source->file;
    scan->next = (place){SPOOL_STARTS_WITH(scan->file, "\xEF\xBB\xBF") ? 3 : 0, 1};
    if (scan->file->bytes && !spool_read(source->to, scan->file, scan->file->bytes - 1, 1, &last))
        return false;
    scan->end = scan->file->bytes - (last == END_OF_FILE_MARK);
    return scan->next.offset < scan->end || BAD_FILE(source->to, "the file is empty");
}

bool csv_open(const reporter *to, spool file, const nn_table_options *options, const char *known,
              csv *source)
{
    *source = (csv){.to = to,
                    .file = file,
                    .options = default_options,
                    .scan.to = to,
                    .labels.position = -1,
                    .ids.position = -1};
    sized_read(&source->options, sizeof source->options, options);
    source->decimal_mark = source->options.decimal_mark;
    if (!check_options(source) || !prepare_text(source, known) || !find_text(source))
        return false;
    scanner *scan = &source->scan;
    scan->separator = ',';
    while (scan->next.line <= source->options.skip_lines && scan->next.offset < scan->end)
        scan->sheet_width ? (void)scan_any_record(scan) : (void)scan_line(scan);
    source->rows = scan->next;
    int32_t width = detect_layout(source, known);
    source->headings = width ? allocate(to, (size_t)width, sizeof *source->headings) : NULL;
    bool good = source->headings != NULL;
    for (int32_t i = 0; good && i < width; i++)
        good = add_heading(source, i);
    return good && assign_role(source, source->options.text, ROLE_TEXT) &&
           assign_role(source, source->options.numbers, ROLE_NUMBERS) &&
           assign_role(source, source->options.ignore, ROLE_IGNORED);
}

void csv_close(csv *source)
{
    spool_close(&source->file);
    scanner_free(&source->scan);
    names_free(&source->names);
    free(source->headings);
}
