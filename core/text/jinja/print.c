// Values as text: what Python's str, repr and json.dumps write.
#include "text/jinja/values.h"

#include <float.h>
#include <stdlib.h>
#include <utf8proc.h>

enum { LONGEST_OUTPUT = 64 << 20, DEEPEST_PRINTED = 200 };

void write_span(renderer *r, span text)
{
    if (text.length > LONGEST_OUTPUT - r->out.length)
        NOT_UNDERSTOOD(r, "writes more than %d MiB", LONGEST_OUTPUT >> 20);
    if (!RESERVE(r->to, r->out.text, r->out.capacity, r->out.length + text.length + 1))
        longjmp(r->escape, 1);
    memcpy(r->out.text + r->out.length, text.text, text.length);
    r->out.length += text.length;
}

static void write_text(renderer *r, const char *text)
{
    write_span(r, span_of(text));
}

void write_character(renderer *r, uint32_t code)
{
    char bytes[4];
    write_span(r, (span){bytes, (size_t)utf8_encode(code, bytes)});
}

json_t *take_written(renderer *r, size_t from)
{
    size_t length = r->out.length - from;
    r->out.length = from;
    return new_string(r, (span){length ? r->out.text + from : "", length});
}

// With the fewest digits that read back the same, and an exponent only for the very small or large.
static void write_real(renderer *r, double value)
{
    enum { LOWEST_PLAIN = -4, HIGHEST_PLAIN = 15 };
    int decimals = 0;
    short_text text = format_short("%.0e", value);
    while (decimals < DBL_DECIMAL_DIG && strtod_l(text.text, NULL, c_locale()) != value)
        text = format_short("%.*e", ++decimals, value);
    spend(r, 10 * (size_t)decimals);
    int exponent = (int)strtol(strchr(text.text, 'e') + 1, NULL, 10);
    if (exponent >= LOWEST_PLAIN && exponent <= HIGHEST_PLAIN)
        text = format_short("%.*f", decimals > exponent ? decimals - exponent : 1, value);
    write_text(r, text.text);
}

static bool is_printable(uint32_t code)
{
    const char *category = utf8proc_category_string((int32_t)code);
    return code == ' ' || (*category != 'C' && *category != 'Z');
}

static void write_escaped(renderer *r, uint32_t code, const json_style *style)
{
    enum { PLANE = 0x10000, HIGH_SURROGATE = 0xD800, LOW_SURROGATE = 0xDC00 };
    static const char meanings[] = "\n\r\t\b\f", letters[] = "nrtbf";
    const char *common = code < ' ' ? memchr(meanings, (int)code, style->python ? 3 : 5) : NULL;
    if (common)
        write_span(r, (span){(char[]){'\\', letters[common - meanings]}, 2});
    else if (style->python && code <= UINT8_MAX)
        write_text(r, format_short("\\x%02x", code).text);
    else if (code < PLANE)
        write_text(r, format_short("\\u%04x", code).text);
    else if (style->python)
        write_text(r, format_short("\\U%08x", code).text);
    else
        write_text(r, format_short("\\u%04x\\u%04x", HIGH_SURROGATE + ((code - PLANE) >> 10),
                                   LOW_SURROGATE + (code & 0x3FF))
                          .text);
}

static void write_quoted(renderer *r, span text, const json_style *style)
{
    bool apostrophes = style->python && (!memchr(text.text, '\'', text.length) ||
                                         memchr(text.text, '"', text.length));
    uint32_t quote = apostrophes ? '\'' : '"';
    write_character(r, quote);
    for (const char *at = text.text, *end = at + text.length; at < end;) {
        uint32_t code;
        at += utf8_decode(at, end, &code);
        if (code == quote || code == '\\')
            write_character(r, '\\');
        if (style->python ? !is_printable(code) : code < ' ' || (style->ascii && code > '~'))
            write_escaped(r, code, style);
        else
            write_character(r, code);
    }
    write_character(r, quote);
}

static void write_indent(renderer *r, const json_style *style, int level)
{
    if (style->indent)
        write_text(r, "\n");
    for (int i = 0; style->indent && i < level; i++)
        write_text(r, style->indent);
}

static void write_container(renderer *r, json_t *value, const json_style *style, int level)
{
    bool keyed = json_is_object(value);
    json_t *items = items_of(r, value);
    if (keyed && style->sorted)
        items = sorted_by(r, items, items, false);
    write_text(r, keyed ? "{" : "[");
    for (size_t i = 0; i < json_array_size(items); i++) {
        json_t *item = json_array_get(items, i);
        write_text(r, i ? style->comma : "");
        write_indent(r, style, level + 1);
        write_styled(r, item, style, level + 1);
        if (keyed) {
            write_text(r, style->colon);
            write_styled(r, item_at(r, value, item), style, level + 1);
        }
    }
    if (json_array_size(items))
        write_indent(r, style, level);
    write_text(r, keyed ? "}" : "]");
}

void write_styled(renderer *r, json_t *value, const json_style *style, int level)
{
    spend(r, 1);
    if (level > DEEPEST_PRINTED)
        NOT_UNDERSTOOD(r, "a value is nested more than %d deep", DEEPEST_PRINTED);
    if (json_is_string(value))
        write_quoted(r, text_of(r, value), style);
    else if (json_is_integer(value))
        write_text(r, format_short("%lld", json_integer_value(value)).text);
    else if (json_is_real(value))
        write_real(r, json_real_value(value));
    else if (json_is_true(value))
        write_text(r, style->python ? "True" : "true");
    else if (json_is_false(value))
        write_text(r, style->python ? "False" : "false");
    else if (is_none(value))
        write_text(r, style->python ? "None" : "null");
    else if (json_is_array(value) || is_dict(value))
        write_container(r, value, style, level);
    else if (value == UNDEFINED && style->python)
        write_text(r, "Undefined");
    else
        WRONG(r, "cannot write %s%s", type_of(value), style->python ? "" : " as JSON");
}

void write_value(renderer *r, json_t *value)
{
    static const json_style repr = {.comma = ", ", .colon = ": ", .python = true};
    if (json_is_string(value))
        write_span(r, text_of(r, value));
    else if (value != UNDEFINED)
        write_styled(r, value, &repr, 0);
}

json_t *string_of(renderer *r, json_t *value)
{
    if (json_is_string(value))
        return value;
    size_t mark = r->out.length;
    write_value(r, value);
    return take_written(r, mark);
}
