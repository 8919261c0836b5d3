// The words, signs and literals inside a template's tags.
#include "text/jinja/syntax.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

enum { DEEPEST_SYNTAX = 100 };

static int current_line(parser *p)
{
    for (; p->counted < p->at; p->counted++)
        p->line += *p->counted == '\n';
    return p->line;
}

void parser_fail(parser *p, nn_status code, const char *format, ...)
{
    char message[MESSAGE_BYTES / 2];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    report(p->to, code, "line %d: %s", current_line(p), message);
    longjmp(p->escape, 1);
}

void parser_expected(parser *p, const char *what)
{
    span found = {p->at, strcspn(p->at, "\n")};
    if (p->at == p->end)
        parser_fail(p, NN_ERROR_FORMAT, "expected %s, but the template ends", what);
    parser_fail(p, NN_ERROR_FORMAT, "expected %s at: %.*s", what, SHOWN(found));
}

void parser_descend(parser *p)
{
    if (++p->depth > DEEPEST_SYNTAX)
        parser_fail(p, NN_ERROR_UNSUPPORTED, "is nested more than %d deep", DEEPEST_SYNTAX);
}

void *parser_allocate(parser *p, size_t bytes)
{
    void *block = region_allocate(&p->result->nodes, 1, bytes);
    if (!block)
        longjmp(p->escape, 1);
    return block;
}

syntax *new_syntax(parser *p, syntax_kind kind, syntax *a, syntax *b)
{
    syntax *node = parser_allocate(p, sizeof *node);
    *node = (syntax){.kind = kind, .line = current_line(p), .a = a, .b = b};
    return node;
}

syntax *new_constant(parser *p, json_t *value)
{
    if (json_array_append_new(p->result->constants, value) != 0)
        parser_fail(p, NN_ERROR_MEMORY, "out of memory");
    syntax *node = new_syntax(p, SYNTAX_CONSTANT, NULL, NULL);
    node->value = value;
    return node;
}

// ---- Words and signs ----------------------------------------------------------------------------

static bool starts_name(char c)
{
    return is_ascii_letter(c) || c == '_';
}

// "-%}" is one token, so that it does not read as a subtraction.
static span next_token(parser *p)
{
    static const char *const signs[] = {"-%}", "+%}", "-}}", "%}", "**",
                                        "//",  "==",  "!=",  "<=", ">="};
    p->at = stripped((span){p->at, (size_t)(p->end - p->at)}, SIDE_LEFT, NULL).text;
    size_t length = 0;
    while (starts_name(p->at[length]) || is_digit(p->at[length]))
        length++;
    for (int32_t i = 0; !length && i < COUNT_OF(signs); i++)
        if (has_prefix(p->at, signs[i]))
            length = strlen(signs[i]);
    return (span){p->at, length ? length : p->at < p->end};
}

bool scan_sees(parser *p, const char *token)
{
    return span_is(next_token(p), token);
}

bool scan_takes(parser *p, const char *token)
{
    if (!scan_sees(p, token))
        return false;
    p->at += strlen(token);
    return true;
}

void scan_expect(parser *p, const char *token)
{
    if (!scan_takes(p, token))
        parser_expected(p, format_short("\"%s\"", token).text);
}

bool scan_sees_name(parser *p)
{
    return starts_name(*next_token(p).text);
}

const char *scan_name(parser *p)
{
    if (!scan_sees_name(p))
        parser_expected(p, "a name");
    span name = next_token(p);
    p->at += name.length;
    return memcpy(parser_allocate(p, name.length + 1), name.text, name.length);
}

// ---- Literals -----------------------------------------------------------------------------------

static uint32_t scan_code(parser *p, uint32_t base, int least_digits, int most_digits)
{
    static const char digits[] = "0123456789abcdef";
    uint32_t code = 0;
    for (int i = 0; i < most_digits; i++, p->at++) {
        const char *digit = memchr(digits, ascii_lower(*p->at), base);
        if (!digit && i < least_digits)
            parser_expected(p, "a hexadecimal digit");
        if (!digit)
            break;
        code = code * base + (uint32_t)(digit - digits);
    }
    return code;
}

// Reads what follows a backslash, as Python does. Returns the bytes written.
static int scan_escape(parser *p, char *target)
{
    static const char letters[] = "\\'\"abfnrtv", meanings[] = "\\'\"\a\b\f\n\r\t\v";
    char c = *p->at;
    if (c >= '0' && c <= '7')
        return utf8_encode(scan_code(p, 8, 1, 3), target);
    if (c == 'N')
        parser_fail(p, NN_ERROR_UNSUPPORTED, "the escape \\N is not understood");
    p->at++;
    int digits = c == 'x' ? 2 : c == 'u' ? 4 : c == 'U' ? 8 : 0;
    if (digits)
        return utf8_encode(scan_code(p, 16, digits, digits), target);
    const char *letter = strchr(letters, c);
    if (letter)
        return utf8_encode((uint32_t)meanings[letter - letters], target);
    target[0] = '\\';
    target[1] = c;
    return c == '\n' ? 0 : 2;
}

static syntax *scan_string(parser *p)
{
    const char *close = p->at + 1;
    while (close < p->end && *close != *p->at)
        close += *close == '\\' && close + 1 < p->end ? 2 : 1;
    if (close == p->end)
        parser_fail(p, NN_ERROR_FORMAT, "a string has no closing quote");
    char *text = parser_allocate(p, (size_t)(close - p->at));
    size_t length = 0;
    for (p->at++; p->at < close;) {
        char c = *p->at++;
        if (c == '\\')
            length += (size_t)scan_escape(p, text + length);
        else
            text[length++] = c;
    }
    p->at++;
    return new_constant(p, json_stringn_nocheck(text, length));
}

static syntax *scan_number(parser *p)
{
    const char *after = p->at + strspn(p->at, "0123456789");
    bool is_index = p->at[-1] == '.'; // as in pairs.0.1
    bool real = !is_index && ((*after == '.' && is_digit(after[1])) || ascii_lower(*after) == 'e');
    char *end;
    errno = 0;
    double fraction = real ? strtod_l(p->at, &end, c_locale()) : 0;
    json_int_t whole = real ? 0 : strtoll(p->at, &end, 10);
    if (errno)
        parser_fail(p, NN_ERROR_UNSUPPORTED, "a number does not fit in 64 bits");
    p->at = end;
    return new_constant(p, real ? json_real(fraction) : json_integer(whole));
}

syntax *scan_literal(parser *p)
{
    char first = *next_token(p).text;
    if (is_digit(first))
        return scan_number(p);
    syntax *joined = NULL; // neighbouring strings are one
    while (scan_sees(p, "'") || scan_sees(p, "\"")) {
        syntax *string = scan_string(p);
        if (joined) {
            string = new_syntax(p, SYNTAX_OPERATOR, joined, string);
            string->name = "~";
        }
        joined = string;
    }
    return joined;
}
