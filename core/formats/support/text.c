// UTF-8, paths, and numbers as text whatever the program's locale.
#include "formats/support/text.h"

#include <float.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <utf8proc.h>

enum { SHOWN_BYTES = 60, REPLACEMENT_CHARACTER = 0xFFFD };

span span_of(const char *text)
{
    return (span){text, strlen(text)};
}

bool span_is(span part, const char *text)
{
    return strlen(text) == part.length && memcmp(part.text, text, part.length) == 0;
}

bool take_start(span *text, const char *start)
{
    size_t length = strlen(start);
    if (text->length < length || memcmp(text->text, start, length) != 0)
        return false;
    *text = (span){text->text + length, text->length - length};
    return true;
}

bool take_end(span *text, const char *end)
{
    size_t length = strlen(end);
    if (text->length < length || memcmp(text->text + text->length - length, end, length) != 0)
        return false;
    text->length -= length;
    return true;
}

span without_spaces(span text)
{
    while (take_start(&text, " ") || take_end(&text, " "))
        continue;
    return text;
}

static bool continues_character(char byte)
{
    return (byte & 0xC0) == 0x80;
}

int span_shown(span part)
{
    if (part.length <= SHOWN_BYTES)
        return (int)part.length;
    int length = SHOWN_BYTES;
    while (length > 0 && continues_character(part.text[length]))
        length--;
    return length;
}

int utf8_decode(const char *at, const char *end, uint32_t *code)
{
    utf8proc_int32_t value;
    utf8proc_ssize_t length = utf8proc_iterate((const uint8_t *)at, end - at, &value);
    *code = length > 0 ? (uint32_t)value : (uint8_t)*at;
    return length > 0 ? (int)length : 0;
}

int utf8_encode(uint32_t code, char *target)
{
    bool valid = utf8proc_codepoint_valid((int32_t)code);
    return (int)utf8proc_encode_char(valid ? (int32_t)code : REPLACEMENT_CHARACTER,
                                     (uint8_t *)target);
}

const char *skip_ascii(const char *at, const char *end)
{
    for (uint64_t word; end - at >= 8; at += 8) {
        memcpy(&word, at, sizeof word);
        if (word & UINT64_MAX / 255 * 0x80)
            break;
    }
    while (at < end && !(*at & 0x80))
        at++;
    return at;
}

bool utf8_is_valid(span part)
{
    const char *end = part.text + part.length;
    uint32_t code;
    for (int length; part.text < end; part.text += length) {
        length = utf8_decode(part.text, end, &code);
        if (!length)
            return false;
    }
    return true;
}

static bool is_ascii(span part)
{
    return skip_ascii(part.text, part.text + part.length) == part.text + part.length;
}

// NULL for what is not UTF-8, and without memory.
static char *map_spelling(span part, utf8proc_option_t options)
{
    uint8_t *mapped = NULL;
    utf8proc_map((const uint8_t *)part.text, (utf8proc_ssize_t)part.length, &mapped,
                 options | UTF8PROC_COMPOSE | UTF8PROC_COMPAT | UTF8PROC_IGNORE);
    return (char *)mapped;
}

char *plain_spelling(const reporter *to, span part)
{
    uint32_t code;
    int first = part.length ? utf8_decode(part.text, part.text + part.length, &code) : 0;
    char *plain = map_spelling(part, (size_t)first < part.length ? UTF8PROC_CASEFOLD : 0);
    return plain ? plain : format_text(to, "%.*s", (int)part.length, part.text);
}

bool span_resembles(span part, const char *text)
{
    span other = span_of(text);
    if (is_ascii(part) && is_ascii(other))
        return other.length == part.length &&
               strncasecmp_l(part.text, text, part.length, c_locale()) == 0;
    char *a = map_spelling(part, UTF8PROC_CASEFOLD);
    char *b = map_spelling(other, UTF8PROC_CASEFOLD);
    bool same = a && b ? strcmp(a, b) == 0 : span_is(part, text);
    free(a);
    free(b);
    return same;
}

bool span_is_among(span part, const char *const *texts, int32_t count)
{
    for (int32_t i = 0; i < count; i++)
        if (strlen(texts[i]) == part.length &&
            strncasecmp_l(part.text, texts[i], part.length, c_locale()) == 0)
            return true;
    return false;
}

bool has_prefix(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool has_suffix(const char *text, const char *suffix)
{
    size_t length = strlen(text);
    size_t tail = strlen(suffix);
    return length >= tail && strcasecmp_l(text + length - tail, suffix, c_locale()) == 0;
}

char *path_beside(const reporter *to, const char *path, const char *name)
{
    const char *slash = strrchr(path, '/');
    return format_text(to, "%.*s%s", slash ? (int)(slash - path) + 1 : 0, path, name);
}

char *path_inside(const reporter *to, const char *folder, const char *name)
{
    return format_text(to, "%s%s%s", folder, has_suffix(folder, "/") ? "" : "/", name);
}

static locale_t plain_locale;

static void make_plain_locale(void)
{
    plain_locale = newlocale(LC_ALL_MASK, "C", (locale_t)0);
}

locale_t c_locale(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_plain_locale);
    return plain_locale;
}

short_text exact_text(double value)
{
    short_text plain = format_short("%.*g", DBL_DIG, value);
    bool exact = strtod_l(plain.text, NULL, c_locale()) == value;
    return exact ? plain : format_short("%.*g", DBL_DECIMAL_DIG, value);
}

PRINTF_LIKE(3, 0)
static void append_list(char *message, size_t bytes, const char *format, va_list arguments)
{
    size_t used = strlen(message);
    locale_t callers = uselocale(c_locale());
    int length = vsnprintf(message + used, bytes - used, format, arguments);
    uselocale(callers);
    if (length < 0 || (size_t)length < bytes - used)
        return;
    size_t cut = bytes - sizeof "...";
    while (cut > 0 && continues_character(message[cut]))
        cut--;
    memset(message + cut, '.', bytes - 1 - cut);
}

void append_text(char *message, size_t bytes, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    append_list(message, bytes, format, arguments);
    va_end(arguments);
}

short_text format_short(const char *format, ...)
{
    short_text result = {""};
    va_list arguments;
    va_start(arguments, format);
    append_list(result.text, sizeof result.text, format, arguments);
    va_end(arguments);
    return result;
}

void buffer_print(const reporter *to, text_buffer *buffer, const char *format, ...)
{
    char *added;
    va_list arguments;
    va_start(arguments, format);
    locale_t callers = uselocale(c_locale());
    int length = vasprintf(&added, format, arguments);
    uselocale(callers);
    va_end(arguments);
    if (length < 0) {
        report(to, NN_ERROR_MEMORY, "out of memory");
        return;
    }
    if (RESERVE(to, buffer->text, buffer->capacity, buffer->length + (size_t)length + 1)) {
        memcpy(buffer->text + buffer->length, added, (size_t)length + 1);
        buffer->length += (size_t)length;
    }
    free(added);
}
