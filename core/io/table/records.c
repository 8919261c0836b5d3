// Splits CSV text into records and fields, and brings it into UTF-8.
#include "table/records.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define NO_BREAK_SPACE "\xC2\xA0"

static bool ends_line(char c)
{
    return c == '\n' || c == '\r';
}

static bool is_space(char c)
{
    return c == ' ' || c == '\t';
}

static void pass_line_end(scanner *scan)
{
    const char *at = scan->next.at;
    if (at == scan->end)
        return;
    bool pair = *at == '\r' && at + 1 < scan->end && at[1] == '\n';
    scan->next = (place){at + 1 + pair, scan->next.line + 1};
}

void skip_line(scanner *scan)
{
    while (scan->next.at < scan->end && !ends_line(*scan->next.at))
        scan->next.at++;
    pass_line_end(scan);
}

static const char *skip_spaces(const scanner *scan, const char *at)
{
    while (at < scan->end && (*at == ' ' || (*at == '\t' && scan->separator != '\t')))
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

static scan_result scan_quoted(scanner *scan, const char *begin, field *cell)
{
    const char *at = begin;
    for (;; at++) {
        if (at == scan->end)
            return SCAN_UNCLOSED_QUOTE;
        scan->next.line += *at == '\r' || (*at == '\n' && at[-1] != '\r');
        if (*at != '"')
            continue;
        if (at + 1 == scan->end || at[1] != '"')
            break;
        cell->escaped = true;
        at++;
    }
    cell->text = trim(begin, at++);
    const char *after = skip_spaces(scan, at);
    bool spaced = scan->separator == ' ' && after > at;
    scan->next.at = spaced ? at : after;
    return spaced || after == scan->end || *after == scan->separator || ends_line(*after)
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
static scan_result scan_field(scanner *scan, field *cell)
{
    const char *begin = skip_spaces(scan, scan->next.at);
    const char *end = scan->end;
    cell->escaped = false;
    if (begin < end && *begin == '"')
        return scan_quoted(scan, begin + 1, cell);
    char separator = scan->separator;
    const char *at = skip_ordinary(begin, end, separator);
    while (at < end && *at != separator && !ends_line(*at) && !(separator == ' ' && *at == '\t'))
        at++;
    bool tight = at > begin && (int8_t)*begin > ' ' && (int8_t)at[-1] > ' ';
    cell->text = tight ? (span){begin, (size_t)(at - begin)} : trim(begin, at);
    scan->next.at = at;
    return SCAN_RECORD;
}

static scan_result scan_fields(scanner *scan, bool *blank)
{
    for (scan->count = 0; scan->count < MAX_COLUMNS; scan->next.at++) {
        if (!RESERVE(scan->to, scan->fields, scan->capacity, scan->count + 1))
            return SCAN_FAILED;
        field *cell = &scan->fields[scan->count];
        scan_result result = scan_field(scan, cell);
        if (result != SCAN_RECORD)
            return result;
        scan->count++;
        *blank &= cell->text.length == 0;
        if (scan->next.at == scan->end || ends_line(*scan->next.at)) {
            pass_line_end(scan);
            return SCAN_RECORD;
        }
    }
    report(scan->to, NN_ERROR_UNSUPPORTED, "line %" PRId64 ": more than %d columns",
           scan->start.line, MAX_COLUMNS);
    return SCAN_FAILED;
}

scan_result scan_record(scanner *scan)
{
    while (scan->next.at < scan->end) {
        scan->start = scan->next;
        bool blank = true;
        scan_result result = scan_fields(scan, &blank);
        if (result != SCAN_RECORD) {
            scan->next = scan->start;
            skip_line(scan);
        }
        if (result != SCAN_RECORD || !blank)
            return result;
    }
    return SCAN_END;
}

void scanner_free(scanner *scan)
{
    free(scan->fields);
    free(scan->scratch);
}

// ---- Encodings ----------------------------------------------------------------------------------

static uint32_t from_windows_1252(uint8_t byte)
{
    static const uint16_t from_0x80[] = {
        0x20AC, 0x81,   0x201A, 0x192,  0x201E, 0x2026, 0x2020, 0x2021, 0x2C6,  0x2030, 0x160,
        0x2039, 0x152,  0x8D,   0x17D,  0x8F,   0x90,   0x2018, 0x2019, 0x201C, 0x201D, 0x2022,
        0x2013, 0x2014, 0x2DC,  0x2122, 0x161,  0x203A, 0x153,  0x9D,   0x17E,  0x178};
    return byte >= 0x80 && byte < 0xA0 ? from_0x80[byte - 0x80] : byte;
}

bool field_text(scanner *scan, field cell, span *text)
{
    *text = cell.text;
    bool ordinary = !cell.escaped;
    for (size_t i = 0; i < text->length; i++)
        ordinary &= text->text[i] >= ' ' && text->text[i] <= '~';
    if (ordinary)
        return true;
    if (memchr(text->text, '\0', text->length))
        return BAD_FILE(scan->to, "line %" PRId64 ": holds a zero byte, which is no text",
                        scan->start.line);
    if (!RESERVE(scan->to, scan->scratch, scan->scratch_capacity, 3 * text->length + 1))
        return false;
    bool utf8 = utf8_is_valid(*text);
    char *target = scan->scratch;
    for (const char *at = text->text, *end = at + text->length; at < end; at++) {
        if (*at == '\r' && at + 1 < end && at[1] == '\n')
            continue;
        if (utf8 || *at == '\r')
            *target++ = *at == '\r' ? '\n' : *at;
        else
            target += utf8_encode(from_windows_1252((uint8_t)*at), target);
        at += *at == '"' && cell.escaped;
    }
    *text = trim(scan->scratch, target);
    return true;
}

static bool widen_to_utf8(const reporter *to, input *file, int unit, bool big_endian)
{
    uint64_t (*read_unit)(const uint8_t *, int) = big_endian ? read_big_endian : read_little_endian;
    if (file->bytes % (size_t)unit)
        return BAD_FILE(to, "is UTF-%d, and cut short inside a character", 8 * unit);
    char *text = allocate(to, file->bytes / 2, 3);
    if (!text)
        return false;
    char *target = text;
    for (const uint8_t *at = file->data, *end = at + file->bytes; at < end; at += unit) {
        uint32_t code = (uint32_t)read_unit(at, unit);
        bool high = unit == 2 && code >> 10 == 0xD800 >> 10 && end - at >= 4;
        uint32_t low = high ? (uint32_t)read_unit(at + 2, 2) : 0;
        if (low >> 10 == 0xDC00 >> 10) {
            code = 0x10000 + ((code & 0x3FF) << 10 | (low & 0x3FF));
            at += 2;
        }
        target += utf8_encode(code, target);
    }
    input_close(file);
    *file = (input){(uint8_t *)text, (size_t)(target - text), INPUT_ALLOCATED};
    return true;
}

// Without a mark, UTF-16 shows in the zeros beside separators and digits, all on one side.
static bool convert_wide_text(const reporter *to, input *file)
{
    enum { LOOKED_AT = 1024 };
    if (INPUT_STARTS_WITH(file, "\xFF\xFE\0\0") || INPUT_STARTS_WITH(file, "\0\0\xFE\xFF"))
        return widen_to_utf8(to, file, 4, !file->data[0]);
    if (INPUT_STARTS_WITH(file, "\xFF\xFE") || INPUT_STARTS_WITH(file, "\xFE\xFF"))
        return widen_to_utf8(to, file, 2, file->data[0] == 0xFE);
    size_t zeros[2] = {0};
    size_t length = file->bytes < LOOKED_AT ? file->bytes : LOOKED_AT;
    for (size_t i = 0; i < length; i++)
        zeros[i % 2] += !file->data[i];
    for (int side = 0; side < 2; side++)
        if (zeros[side] > length / 8 && zeros[!side] < zeros[side] / 8 + 1)
            return widen_to_utf8(to, file, 2, side == 0);
    return true;
}

bool prepare_text(const reporter *to, input *file, span *text)
{
    enum { LOOKED_AT = 256, END_OF_FILE_MARK = 0x1A };
    if (!input_gunzip(to, file))
        return false;
    if (INPUT_STARTS_WITH(file, "PK\3\4") || INPUT_STARTS_WITH(file, "\xD0\xCF\x11\xE0"))
        return BAD_FILE(to, "is a spreadsheet's own format, or an archive: save it as CSV");
    if (INPUT_STARTS_WITH(file, "version https://git-lfs"))
        return BAD_FILE(to, "is a Git LFS pointer, not the data: run `git lfs pull`");
    if (!convert_wide_text(to, file))
        return false;
    size_t mark = INPUT_STARTS_WITH(file, "\xEF\xBB\xBF") ? 3 : 0;
    *text = (span){(const char *)file->data + mark, file->bytes - mark};
    if (text->length && text->text[text->length - 1] == END_OF_FILE_MARK)
        text->length--;
    int controls = 0;
    for (size_t i = 0; i < text->length && i < LOOKED_AT; i++)
        controls += (uint8_t)text->text[i] < '\t';
    return controls < 2 || BAD_FILE(to, "is neither text nor a known format of arrays");
}
