// Brings a file of text into UTF-8.
#include "formats/table/table.h"

#include <errno.h>
#include <iconv.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <uchardet.h>

enum { PIECE_BYTES = 1 << 16, LONGEST_CHARACTER = 4, GUESSED_FROM_BYTES = 1 << 20 };

typedef struct reader {
    const reporter *to;
    const spool *file;
    char *room; // for two pieces: one that is read, and one that is written
} reader;

// The text is NULL on failure.
static span piece_at(const reader *from, size_t offset)
{
    size_t left = from->file->bytes - offset;
    size_t length = left < PIECE_BYTES ? left : PIECE_BYTES;
    return (span){spool_view(from->to, from->file, offset, length, from->room), length};
}

static int64_t line_at(const reader *from, size_t end)
{
    int64_t line = 1;
    for (size_t offset = 0; offset < end; offset += PIECE_BYTES) {
        span piece = piece_at(from, offset);
        for (size_t i = 0; piece.text && i < piece.length && offset + i < end; i++)
            line += piece.text[i] == '\n';
    }
    return line;
}

// ---- Which encoding it is -----------------------------------------------------------------------

// Without a mark, UTF-16 shows in the zeros beside separators and digits, all on one side.
static const char *wide_encoding(const reader *from)
{
    enum { LOOKED_AT = 1024 };
    const spool *file = from->file;
    if (SPOOL_STARTS_WITH(file, "\xFF\xFE\0\0") || SPOOL_STARTS_WITH(file, "\0\0\xFE\xFF"))
        return "UTF-32";
    if (SPOOL_STARTS_WITH(file, "\xFF\xFE") || SPOOL_STARTS_WITH(file, "\xFE\xFF"))
        return "UTF-16";
    span head = piece_at(from, 0);
    size_t zeros[2] = {0};
    size_t length = head.length < LOOKED_AT ? head.length : LOOKED_AT;
    for (size_t i = 0; head.text && i < length; i++)
        zeros[i % 2] += !head.text[i];
    for (int side = 0; side < 2; side++)
        if (zeros[side] > length / 8 && zeros[!side] < zeros[side] / 8 + 1)
            return side ? "UTF-16LE" : "UTF-16BE";
    return NULL;
}

static bool is_text(const reader *from)
{
    enum { LOOKED_AT = 256 };
    span head = piece_at(from, 0);
    int controls = 0;
    for (size_t i = 0; head.text && i < head.length && i < LOOKED_AT; i++)
        controls += (uint8_t)head.text[i] < '\t';
    return head.text &&
           (controls < 2 || BAD_FILE(from->to, "is neither text nor a known format of arrays"));
}

// The bytes past ASCII, read as UTF-8.
typedef struct census {
    int64_t characters;
    int64_t faults;
    size_t first_fault;
} census;

static bool take_census(const reader *from, census *found)
{
    for (size_t offset = 0; offset < from->file->bytes;) {
        span piece = piece_at(from, offset);
        if (!piece.text)
            return false;
        const char *end = piece.text + piece.length;
        const char *stop = end - (offset + piece.length < from->file->bytes) * LONGEST_CHARACTER;
        const char *at = piece.text;
        for (uint32_t code; (at = skip_ascii(at, stop)) < stop;) {
            int length = utf8_decode(at, end, &code);
            if (!length && !found->faults++)
                found->first_fault = offset + (size_t)(at - piece.text);
            found->characters += length > 0;
            at += length ? length : 1;
        }
        offset += (size_t)(at - piece.text);
    }
    return true;
}

// Latin letters past ASCII stand among plain ones, and other scripts in runs of their own.
static bool looks_latin(span text)
{
    enum { NO_BREAK_SPACE = 0xA0 };
    int64_t runs = 0;
    int64_t apart = 0;
    const char *end = text.text + text.length;
    for (const char *at = text.text; (at = skip_ascii(at, end)) < end; runs++) {
        bool touches = at > text.text && is_ascii_letter(at[-1]);
        int length = 0;
        for (; at < end && *at & 0x80; at++)
            length += (uint8_t)*at != NO_BREAK_SPACE;
        apart += length > 1 && !touches && !(at < end && is_ascii_letter(*at));
    }
    return 3 * apart < runs;
}

// Spreadsheets save in Windows' code pages. A table has too few words for uchardet to tell those
// from their relatives: it takes "Malmö" for IBM852, and "señor" for ISO-8859-10.
static const char *usual_relative(const char *guess)
{
    static const char *const relatives[][2] = {
        {"SHIFT_JIS", "CP932"},           {"MAC-CYRILLIC", "WINDOWS-1251"},
        {"ISO-8859-9", "WINDOWS-1254"},   {"ISO-8859-1", "WINDOWS-1252"},
        {"ISO-8859-2", "WINDOWS-1252"},   {"ISO-8859-3", "WINDOWS-1252"},
        {"ISO-8859-4", "WINDOWS-1252"},   {"ISO-8859-10", "WINDOWS-1252"},
        {"ISO-8859-13", "WINDOWS-1252"},  {"ISO-8859-15", "WINDOWS-1252"},
        {"ISO-8859-16", "WINDOWS-1252"},  {"IBM852", "WINDOWS-1252"},
        {"WINDOWS-1257", "WINDOWS-1252"}, {"MAC-CENTRALEUROPE", "WINDOWS-1252"}};
    for (int32_t i = 0; i < COUNT_OF(relatives); i++)
        if (strcmp(guess, relatives[i][0]) == 0)
            return relatives[i][1];
    return guess;
}

static bool guess_encoding(const reader *from, size_t first_fault, short_text *guessed)
{
    uchardet_t detector = uchardet_new();
    size_t begin = first_fault < PIECE_BYTES / 2 ? 0 : first_fault - PIECE_BYTES / 2;
    for (size_t offset = begin; offset < from->file->bytes && offset - begin < GUESSED_FROM_BYTES;
         offset += PIECE_BYTES) {
        span piece = piece_at(from, offset);
        if (piece.text)
            uchardet_handle_data(detector, piece.text, piece.length);
    }
    uchardet_data_end(detector);
    append_text(guessed->text, sizeof guessed->text, "%s",
                usual_relative(uchardet_get_charset(detector)));
    uchardet_delete(detector);
    span around = piece_at(from, begin);
    if (!around.text)
        return false;
    if (*guessed->text && (strcmp(guessed->text, "WINDOWS-1252") != 0 || looks_latin(around)))
        return true;
    return BAD_FILE(from->to,
                    "line %" PRId64 ": is not UTF-8, and has too little text to tell its encoding "
                    "(see --encoding)",
                    line_at(from, first_fault));
}

// Leaves `encoding` NULL for UTF-8.
static bool detect_encoding(const reader *from, const char **encoding, short_text *guessed)
{
    census found = {0};
    if ((*encoding = wide_encoding(from)))
        return true;
    if (!is_text(from) || !take_census(from, &found))
        return false;
    if (!found.faults)
        return true;
    if (found.characters > 2 * found.faults || SPOOL_STARTS_WITH(from->file, "\xEF\xBB\xBF"))
        return BAD_FILE(from->to,
                        "line %" PRId64 ": is not UTF-8, as the rest of the file is: mend it, or "
                        "see --encoding",
                        line_at(from, found.first_fault));
    *encoding = guessed->text;
    return guess_encoding(from, found.first_fault, guessed);
}

// ---- Converting ---------------------------------------------------------------------------------

static bool run_iconv(const reader *from, iconv_t converter, const char *encoding, spool *text)
{
    char *written = from->room + PIECE_BYTES;
    for (size_t offset = 0; offset < from->file->bytes;) {
        span piece = piece_at(from, offset);
        if (!piece.text)
            return false;
        bool last = offset + piece.length == from->file->bytes;
        char *at = (char *)piece.text;
        char *target = written;
        size_t room = PIECE_BYTES;
        int cause = iconv(converter, &at, &piece.length, &target, &room) == (size_t)-1 ? errno : 0;
        if (last && !cause) // a letter may wait for an accent
            iconv(converter, NULL, NULL, &target, &room);
        if (!spool_append(from->to, text, written, PIECE_BYTES - room))
            return false;
        offset += (size_t)(at - piece.text);
        if (cause == EINVAL && last)
            return BAD_FILE(from->to, "is %s, and cut short inside a character", encoding);
        if (cause == EILSEQ)
            return BAD_FILE(from->to, "line %" PRId64 ": is not %s (see --encoding)",
                            line_at(&(reader){from->to, text, from->room}, text->bytes), encoding);
    }
    return true;
}

static bool convert(const reader *from, const char *encoding, spool *text)
{
    iconv_t converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)converter == -1)
        return errno == EINVAL
                   ? BAD_ARGUMENT(from->to, "the encoding \"%.60s\" is not among `iconv --list`",
                                  encoding)
                   : FAIL_SYSTEM(from->to, "convert its text");
    bool good = run_iconv(from, converter, encoding, text);
    iconv_close(converter);
    return good;
}

bool convert_to_utf8(const reporter *to, spool *file, const char *encoding, short_text *guessed)
{
    reader from = {to, file, allocate(to, 2, PIECE_BYTES)};
    bool good = from.room && (encoding || detect_encoding(&from, &encoding, guessed));
    if (good && encoding) {
        spool text = {0};
        good = convert(&from, encoding, &text);
        spool_close(file);
        *file = text;
    }
    free(from.room);
    return good;
}
