// UTF-8, paths, and numbers as text whatever the program's locale.
#include "support/text.h"

#include <float.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { SHOWN_BYTES = 60, LAST_CHARACTER = 0x10FFFF, REPLACEMENT_CHARACTER = 0xFFFD };

span span_of(const char *text)
{
    return (span){text, strlen(text)};
}

bool span_is(span part, const char *text)
{
    return strlen(text) == part.length && memcmp(part.text, text, part.length) == 0;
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

static bool is_character(uint32_t code)
{
    return code <= LAST_CHARACTER && (code < 0xD800 || code > 0xDFFF);
}

int utf8_decode(const char *at, const char *end, uint32_t *code)
{
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    uint8_t lead = (uint8_t)*at;
    *code = lead;
    if (lead < 0x80)
        return 1;
    int length = lead >= 0xF0 ? 4 : lead >= 0xE0 ? 3 : 2;
    if (lead < 0xC0 || lead > 0xF4 || end - at < length)
        return 0;
    uint32_t value = lead & (0x7FU >> length);
    for (int i = 1; i < length; i++) {
        if (!continues_character(at[i]))
            return 0;
        value = value << 6 | (at[i] & 0x3F);
    }
    if (value < smallest[length] || !is_character(value))
        return 0;
    *code = value;
    return length;
}

int utf8_encode(uint32_t code, char *target)
{
    static const uint8_t leads[] = {0, 0, 0xC0, 0xE0, 0xF0};
    if (!is_character(code))
        code = REPLACEMENT_CHARACTER;
    int length = 1 + (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    for (int i = length - 1; i > 0; i--, code >>= 6)
        target[i] = (char)(0x80 | (code & 0x3F));
    target[0] = (char)(leads[length] | code);
    return length;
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

bool span_resembles(span part, const char *text)
{
    return strlen(text) == part.length &&
           strncasecmp_l(part.text, text, part.length, c_locale()) == 0;
}

bool span_is_among(span part, const char *const *texts, int32_t count)
{
    for (int32_t i = 0; i < count; i++)
        if (span_resembles(part, texts[i]))
            return true;
    return false;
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

short_text shape_text(nn_shape shape)
{
    short_text result = {"["};
    for (int32_t axis = 0; axis < shape.rank && axis < NN_MAX_RANK; axis++)
        append_text(result.text, sizeof result.text, "%s%" PRId64, axis ? ", " : "",
                    shape.sizes[axis]);
    append_text(result.text, sizeof result.text, "]");
    return result;
}

short_text number_text(double value, int digits)
{
    short_text result = {""};
    append_text(result.text, sizeof result.text, "%.*g", digits, value);
    return result;
}

short_text exact_text(double value)
{
    short_text plain = number_text(value, DBL_DIG);
    bool exact = strtod_l(plain.text, NULL, c_locale()) == value;
    return exact ? plain : number_text(value, DBL_DECIMAL_DIG);
}

void append_text(char *message, size_t bytes, const char *format, ...)
{
    size_t used = strlen(message);
    va_list arguments;
    va_start(arguments, format);
    locale_t callers = uselocale(c_locale());
    int length = vsnprintf(message + used, bytes - used, format, arguments);
    uselocale(callers);
    va_end(arguments);
    if (length < 0 || (size_t)length < bytes - used)
        return;
    size_t cut = bytes - sizeof "...";
    while (cut > 0 && continues_character(message[cut]))
        cut--;
    memset(message + cut, '.', bytes - 1 - cut);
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
