// The members of the JSON objects in which a plugin describes a device.
#include "details.h"

#include "common/format.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_DEPTH = 16, LABEL_WIDTH = 18 };

// Both are pieces of the JSON text; the name has its quotes.
typedef struct member {
    const char *name;
    int name_length;
    const char *value;
    int value_length;
} member;

// Each skip function returns what follows the thing, or NULL if it is malformed.

static const char *skip_blanks(const char *text)
{
    return text ? text + strspn(text, " \t\r\n") : NULL;
}

static const char *skip_sign(const char *text, char sign)
{
    text = skip_blanks(text);
    return text && *text == sign ? skip_blanks(text + 1) : NULL;
}

static const char *skip_string(const char *text)
{
    if (!text || *text != '"')
        return NULL;
    for (text++; *text != '"'; text++) {
        if ((unsigned char)*text < ' ' || (*text == '\\' && !*++text))
            return NULL;
    }
    return text + 1;
}

static const char *skip_scalar(const char *text)
{
    static const char *const words[] = {"true", "false", "null"};
    for (size_t i = 0; i < sizeof words / sizeof *words; i++) {
        if (strncmp(text, words[i], strlen(words[i])) == 0)
            return text + strlen(words[i]);
    }
    char *end = NULL;
    (void)strtod(text, &end);
    return end > text && end == text + strspn(text, "+-.0123456789eE") ? end : skip_string(text);
}

static const char *skip_value(const char *text, int depth)
{
    if (!text || depth > MAX_DEPTH)
        return NULL;
    if (*text != '{' && *text != '[')
        return skip_scalar(text);
    char close = *text == '{' ? '}' : ']';
    text = skip_blanks(text + 1);
    for (bool first = true; text && *text != close; first = false) {
        text = first ? text : skip_sign(text, ',');
        text = close == '}' ? skip_sign(skip_string(text), ':') : text;
        text = skip_blanks(skip_value(text, depth + 1));
    }
    return text ? text + 1 : NULL;
}

static bool is_object(const char *text)
{
    const char *end = skip_sign(text, '{') ? skip_blanks(skip_value(skip_blanks(text), 0)) : NULL;
    return end && !*end;
}

// Steps through a well-formed object, starting from a zeroed member.
static bool next_member(const char *object, member *current)
{
    const char *name = current->name ? skip_sign(current->value + current->value_length, ',')
                                     : skip_sign(object, '{');
    const char *name_end = skip_string(name);
    const char *value = skip_sign(name_end, ':');
    const char *value_end = skip_value(value, 0);
    if (!name || !value || !value_end)
        return false;
    *current = (member){name, (int)(name_end - name), value, (int)(value_end - value)};
    return true;
}

static bool has_member(const char *object, const member *wanted)
{
    for (member current = {0}; is_object(object) && next_member(object, &current);) {
        if (strncmp(current.name, wanted->name, (size_t)wanted->name_length) == 0)
            return true;
    }
    return false;
}

static void print_each(const char *taken, const char *first, const char *second,
                       void (*print)(const member *))
{
    static const char malformed[] = "{\"details_error\": \"the plugin's details are not JSON\"}";
    first = !first || is_object(first) ? first : malformed;
    second = !second || is_object(second) ? second : malformed;
    for (member current = {0}; next_member(first, &current);) {
        if (!has_member(taken, &current))
            print(&current);
    }
    for (member current = {0}; next_member(second, &current);) {
        if (!has_member(taken, &current) && !has_member(first, &current))
            print(&current);
    }
}

static void print_as_json(const member *item)
{
    printf(",%.*s:", item->name_length, item->name);
    for (int i = 0; i < item->value_length; i++)
        putchar(item->value[i] == '\n' ? ' ' : item->value[i]);
}

// Leaves out the quotes and the outer brackets.
static void print_plain_value(const char *value, int length)
{
    int outer = *value == '[' || *value == '{';
    bool quoted = false;
    for (int i = outer; i < length - outer; i++) {
        if (value[i] == '"')
            quoted = !quoted;
        else if (quoted)
            putchar(value[i] == '\\' ? value[++i] : value[i]);
        else if (value[i] == ',' || value[i] == ':')
            printf("%c ", value[i]);
        else if (value[i] > ' ')
            putchar(value[i]);
    }
}

static void print_as_text(const member *item)
{
    static const char unit[] = "_bytes\"";
    int unit_length = (int)strlen(unit);
    bool is_size = item->name_length > unit_length && *item->value >= '0' && *item->value <= '9' &&
                   strncmp(item->name + item->name_length - unit_length, unit, strlen(unit)) == 0;
    int length = item->name_length - 1 - (is_size ? unit_length : 1);
    printf("      ");
    for (int i = 1; i <= length; i++)
        putchar(item->name[i] == '_' ? ' ' : item->name[i]);
    printf("%*s ", length < LABEL_WIDTH ? LABEL_WIDTH - length : 0, "");
    if (is_size)
        fputs(format_bytes(strtoll(item->value, NULL, 10)).text, stdout);
    else if (*item->value == 't' || *item->value == 'f')
        fputs(*item->value == 't' ? "yes" : "no", stdout);
    else
        print_plain_value(item->value, item->value_length);
    putchar('\n');
}

void print_details_json(const char *taken, const char *first, const char *second)
{
    print_each(taken, first, second, print_as_json);
}

void print_details_text(const char *first, const char *second)
{
    print_each(NULL, first, second, print_as_text);
}
