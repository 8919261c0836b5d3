// UTF-8, paths, and numbers as text whatever the program's locale.
#ifndef FORMATS_SUPPORT_TEXT_H
#define FORMATS_SUPPORT_TEXT_H

#include "base/text.h"
#include "formats/support/report.h"

#include <locale.h>

// Part of a longer text, with no terminating zero.
typedef struct span {
    const char *text;
    size_t length;
} span;

span span_of(const char *text);
bool span_is(span part, const char *text);

// Each cuts the text off its end of the span, if it is there.
bool take_start(span *text, const char *start);
bool take_end(span *text, const char *end);
span without_spaces(span text); // around it

// For "%.*s" in a message: at most the first 60 bytes, cut between characters.
int span_shown(span part);
#define SHOWN(part) span_shown(part), (part).text

// The length of the character at `at`, or 0 if it is cut or malformed.
int utf8_decode(const char *at, const char *end, uint32_t *code);
int utf8_encode(uint32_t code, char *target); // 1 to 4 bytes; U+FFFD for what is no character
bool utf8_is_valid(span part);
const char *skip_ascii(const char *at, const char *end);

static inline bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static inline bool is_ascii_letter(char c)
{
    return (c | 0x20) >= 'a' && (c | 0x20) <= 'z';
}

// How many bytes both start with.
static inline size_t common_start(span a, span b)
{
    size_t length = 0;
    while (length < a.length && length < b.length && a.text[length] == b.text[length])
        length++;
    return length;
}

// Whether they differ at most in letter case, or in how Unicode composes their characters.
bool span_resembles(span part, const char *text);

// One spelling for all that resemble each other, except that a single letter keeps its case: "m"
// and "M" often differ in meaning. The caller frees it.
char *plain_spelling(const reporter *to, span part);

bool has_prefix(const char *text, const char *prefix);

// These ignore ASCII letter case.
bool span_is_among(span part, const char *const *texts, int32_t count);
bool has_suffix(const char *text, const char *suffix);

// The path of `name` in the folder of `path`, or in `folder`. The caller frees it.
char *path_beside(const reporter *to, const char *path, const char *name);
char *path_inside(const reporter *to, const char *folder, const char *name);

locale_t c_locale(void);

short_text format_short(const char *format, ...) PRINTF_LIKE(1, 2); // cut as append_text cuts
short_text exact_text(double value); // with digits enough to tell it from any other

// Adds to a message, and ends it with "..." once it is full.
void append_text(char *message, size_t bytes, const char *format, ...) PRINTF_LIKE(3, 4);

// Text of any length. All zeros is an empty one; free its `text`.
typedef struct text_buffer {
    char *text;
    size_t length;
    size_t capacity;
} text_buffer;

void buffer_print(const reporter *to, text_buffer *buffer, const char *format, ...)
    PRINTF_LIKE(3, 4);

#endif
