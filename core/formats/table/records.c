// Splits CSV text, in UTF-8, into records and fields.
//
// The text is seen through a window. A record that reaches the window's end is scanned again, with
// the window moved to the record's start, and widened if it was there already.
#include "formats/table/records.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define NO_BREAK_SPACE "\xC2\xA0"

enum { WINDOW_BYTES = 1 << 16 };

// A place in the window.
typedef struct cursor {
    const char *at;
    const char *end;
    int64_t line;
    char separator;
} cursor;

static bool ends_line(char c)
{
    return c == '\n' || c == '\r';
}

static bool is_space(char c)
{
    return c == ' ' || c == '\t';
}

// CR CR LF is what a CR LF becomes when Windows writes it as text.
static void pass_line_end(cursor *c)
{
    size_t left = (size_t)(c->end - c->at);
    if (!left)
        return;
    size_t returns = *c->at != '\r' ? 0 : left > 1 && c->at[1] == '\r' ? 2 : 1;
    c->at += returns < left && c->at[returns] == '\n' ? returns + 1 : 1;
    c->line++;
}

static const char *skip_spaces(const cursor *c, const char *at)
{
    while (at < c->end && (*at == ' ' || (*at == '\t' && c->separator != '\t')))
        at++;
    return at;
}

static span trim(const char *begin, const char *end)
{
    for (;;) {
        if (begin < end && is_space(end[-1]))
            end--;
        else if (begin < end && is_space(*begin))
            begin++;
        else if (end - begin >= 2 && memcmp(end - 2, NO_BREAK_SPACE, 2) == 0)
            end -= 2;
        else if (end - begin >= 2 && memcmp(begin, NO_BREAK_SPACE, 2) == 0)
            begin += 2;
        else
            return (span){begin, (size_t)(end - begin)};
    }
}

static scan_result scan_quoted(cursor *c, const char *begin, field *cell)
{
    const char *at = begin;
    for (;; at++) {
        if (at == c->end) {
            c->at = at;
            return SCAN_UNCLOSED_QUOTE;
        }
        c->line += *at == '\r' || (*at == '\n' && at[-1] != '\r');
        if (*at != '"')
            continue;
        if (at + 1 == c->end || at[1] != '"')
            break;
        cell->escaped = true;
        at++;
    }
    cell->text = trim(begin, at++);
    const char *after = skip_spaces(c, at);
    bool spaced = c->separator == ' ' && after > at;
    c->at = spaced ? at : after;
    return spaced || after == c->end || *after == c->separator || ends_line(*after)
               ? SCAN_RECORD
               : SCAN_TEXT_AFTER_QUOTE;
}

// The first separator or control character, or else a place near the end. It looks at eight bytes
// at once, since a branch for each byte is mispredicted at the end of every field.
static const char *skip_ordinary(const char *at, const char *end, char separator)
{
    const uint64_t ones = UINT64_MAX / 255;
    for (uint64_t word; end - at >= 8; at += 8) {
        memcpy(&word, at, sizeof word);
        uint64_t differences = word ^ (ones * (uint8_t)separator);
        uint64_t below = ((differences - ones) & ~differences) | ((word - ones * ' ') & ~word);
        if (below & (ones * 0x80))
            return at + __builtin_ctzll(below & (ones * 0x80)) / 8;
    }
    return at;
}

// Stops at the separator or the line's end.
static scan_result scan_field(cursor *c, field *cell)
{
    const char *begin = skip_spaces(c, c->at);
    const char *end = c->end;
    cell->escaped = false;
    if (begin < end && *begin == '"')
        return scan_quoted(c, begin + 1, cell);
    char separator = c->separator;
    const char *at = skip_ordinary(begin, end, separator);
    while (at < end && *at != separator && !ends_line(*at) && !(separator == ' ' && *at == '\t'))
        at++;
    bool tight = at > begin && (int8_t)*begin > ' ' && (int8_t)at[-1] > ' ';
    cell->text = tight ? (span){begin, (size_t)(at - begin)} : trim(begin, at);
    c->at = at;
    return SCAN_RECORD;
}

static scan_result scan_fields(scanner *scan, cursor *c)
{
    const char *begin = c->at;
    scan->comment = *begin == '#';
    scan->blank = true;
    for (scan->count = 0; scan->count < MAX_COLUMNS; c->at++) {
        if (!RESERVE(scan->to, scan->fields, scan->capacity, scan->count + 1))
            return SCAN_FAILED;
        field *cell = &scan->fields[scan->count];
        scan_result result = scan_field(c, cell);
        if (result != SCAN_RECORD)
            return result;
        scan->count++;
        scan->blank &= cell->text.length == 0;
        if (c->at == c->end || ends_line(*c->at)) {
            scan->bare = scan->blank && skip_spaces(c, begin) == c->at;
            pass_line_end(c);
            return SCAN_RECORD;
        }
    }
    report(scan->to, NN_ERROR_UNSUPPORTED, "line %" PRId64 ": more than %d columns",
           scan->start.line, MAX_COLUMNS);
    return SCAN_FAILED;
}

// ---- The window ---------------------------------------------------------------------------------

static bool move_window(scanner *scan, size_t length)
{
    size_t left = scan->end - scan->next.offset;
    length = length < left ? length : left;
    scan->window = (span){0};
    scan->window_offset = scan->next.offset;
    if (scan->file->stored && !RESERVE(scan->to, scan->room, scan->room_capacity, length))
        return false;
    const char *text = spool_view(scan->to, scan->file, scan->next.offset, length, scan->room);
    scan->window = (span){text, text ? length : 0};
    return text != NULL;
}

static bool open_cursor(scanner *scan, cursor *c)
{
    if (scan->next.offset - scan->window_offset >= scan->window.length &&
        !move_window(scan, WINDOW_BYTES))
        return false;
    *c = (cursor){scan->window.text + (scan->next.offset - scan->window_offset),
                  scan->window.text + scan->window.length, scan->next.line, scan->separator};
    return true;
}

// Whether what lies past the window could have changed the scan: a line end takes three bytes.
static bool needs_more(const scanner *scan, const cursor *c)
{
    return c->end - c->at < 2 && scan->window_offset + scan->window.length < scan->end;
}

static bool is_widest(const scanner *scan)
{
    return scan->window_offset == scan->next.offset && scan->window.length >= MAX_RECORD_BYTES;
}

static bool see_more(scanner *scan)
{
    if (is_widest(scan))
        return FAIL(scan->to, NN_ERROR_UNSUPPORTED, "line %" PRId64 ": is longer than %d MiB",
                    scan->next.line, MAX_RECORD_BYTES >> 20);
    bool at_start = scan->window_offset == scan->next.offset;
    return move_window(scan, at_start ? 2 * scan->window.length : WINDOW_BYTES);
}

static void close_cursor(scanner *scan, const cursor *c)
{
    scan->next = (place){scan->window_offset + (size_t)(c->at - scan->window.text),
                         scan->sheet_width ? scan->next.line + 1 : c->line};
}

span scan_line(scanner *scan)
{
    for (cursor c; scan->next.offset < scan->end && open_cursor(scan, &c);) {
        span line = {c.at, 0};
        for (; c.at < c.end && !ends_line(*c.at); c.at++)
            line.length++;
        pass_line_end(&c);
        if (!needs_more(scan, &c)) {
            close_cursor(scan, &c);
            return line;
        }
        if (!see_more(scan))
            break;
    }
    scan->next.offset = scan->end;
    return (span){"", 0};
}

// ---- Records ------------------------------------------------------------------------------------

static bool fill_up(scanner *scan)
{
    if (!RESERVE(scan->to, scan->fields, scan->capacity, scan->sheet_width))
        return false;
    while (scan->count < scan->sheet_width)
        scan->fields[scan->count++] = (field){.text = {"", 0}};
    return true;
}

scan_result scan_any_record(scanner *scan)
{
    if (scan->next.offset >= scan->end)
        return SCAN_END;
    scan->start = scan->next;
    for (cursor c; open_cursor(scan, &c);) {
        scan_result result = scan_fields(scan, &c);
        bool given_up = result == SCAN_FAILED || (result != SCAN_RECORD && is_widest(scan));
        if (needs_more(scan, &c) && !given_up) {
            if (!see_more(scan))
                break;
        } else if (result != SCAN_RECORD) {
            scan_line(scan);
            return result;
        } else {
            close_cursor(scan, &c);
            return fill_up(scan) ? SCAN_RECORD : SCAN_FAILED;
        }
    }
    return SCAN_FAILED;
}

scan_result scan_record(scanner *scan)
{
    scan_result result;
    do
        result = scan_any_record(scan);
    while (result == SCAN_RECORD && scan->blank);
    return result;
}

bool field_text(scanner *scan, field cell, span *text)
{
    *text = cell.text;
    bool ordinary = !cell.escaped;
    for (size_t i = 0; i < text->length; i++)
        ordinary &= (uint8_t)text->text[i] >= ' ';
    if (ordinary)
        return true;
    if (memchr(text->text, '\0', text->length))
        return BAD_FILE(scan->to, "line %" PRId64 ": holds a zero byte, which is no text",
                        scan->start.line);
    if (!RESERVE(scan->to, scan->scratch, scan->scratch_capacity, text->length + 1))
        return false;
    char *target = scan->scratch;
    for (const char *at = text->text, *end = at + text->length; at < end; at++) {
        if (*at == '\r' && at + 1 < end && at[1] == '\n')
            continue;
        *target++ = *at == '\r' ? '\n' : *at;
        at += *at == '"' && cell.escaped;
    }
    *text = (span){scan->scratch, (size_t)(target - scan->scratch)};
    return true;
}

bool report_bad_quote(const scanner *scan, scan_result result)
{
    return result != SCAN_FAILED &&
           BAD_FILE(scan->to, "line %" PRId64 ", column %d: %s", scan->start.line, scan->count + 1,
                    result == SCAN_UNCLOSED_QUOTE
                        ? "a quote is opened and never closed"
                        : "a quote is not closed, or text follows it; a quote inside quotes is "
                          "written twice");
}

void scanner_free(scanner *scan)
{
    free(scan->room);
    free(scan->fields);
    free(scan->scratch);
}
