// The methods of strings, and the filters that work on text.
#include "text/jinja/values.h"

#include <utf8proc.h>

// ---- Stripping ----------------------------------------------------------------------------------

static bool is_stripped(span character, const span *characters)
{
    if (characters)
        return memmem(characters->text, characters->length, character.text, character.length);
    uint32_t code;
    utf8_decode(character.text, character.text + character.length, &code);
    const utf8proc_property_t *about = utf8proc_get_property((int32_t)code);
    return about->category == UTF8PROC_CATEGORY_ZS || about->bidi_class == UTF8PROC_BIDI_CLASS_WS ||
           about->bidi_class == UTF8PROC_BIDI_CLASS_B || about->bidi_class == UTF8PROC_BIDI_CLASS_S;
}

static span edge_character(span text, text_side side)
{
    size_t length = 1;
    while (length < text.length &&
           (text.text[side == SIDE_LEFT ? length : text.length - length] & 0xC0) == 0x80)
        length++;
    return (span){side == SIDE_LEFT ? text.text : text.text + text.length - length, length};
}

static span without_edge(span text, text_side side, size_t bytes)
{
    return (span){text.text + (side == SIDE_LEFT ? bytes : 0), text.length - bytes};
}

span stripped(span text, text_side sides, const span *characters)
{
    for (text_side side = SIDE_LEFT; side <= SIDE_RIGHT; side++)
        while (sides & side && text.length && is_stripped(edge_character(text, side), characters))
            text = without_edge(text, side, edge_character(text, side).length);
    return text;
}

static span own_text(renderer *r, const invocation *call)
{
    return text_of(r, string_of(r, call->self));
}

static json_t *strip(renderer *r, const invocation *call)
{
    enum { COMPARISONS_PER_STEP = 256 };
    span text = own_text(r, call);
    span characters = is_given(call->at[0]) ? text_of(r, call->at[0]) : (span){0};
    spend(r, text.length * characters.length / COMPARISONS_PER_STEP);
    return new_string(r, stripped(text, call->variant, characters.text ? &characters : NULL));
}

// ---- Searching ----------------------------------------------------------------------------------

static bool has_edge(span text, text_side side, span edge)
{
    size_t offset = side == SIDE_LEFT ? 0 : text.length - edge.length;
    return edge.length <= text.length && memcmp(text.text + offset, edge.text, edge.length) == 0;
}

static json_t *starts_or_ends(renderer *r, const invocation *call)
{
    json_t *edges = call->at[0];
    span text = own_text(r, call);
    if (!json_is_array(edges))
        return json_boolean(has_edge(text, call->variant, text_of(r, edges)));
    spend(r, json_array_size(edges));
    for (size_t i = 0; i < json_array_size(edges); i++)
        if (has_edge(text, call->variant, text_of(r, json_array_get(edges, i))))
            return json_true();
    return json_false();
}

static json_t *remove_edge(renderer *r, const invocation *call)
{
    span text = own_text(r, call), edge = text_of(r, call->at[0]);
    size_t bytes = has_edge(text, call->variant, edge) ? edge.length : 0;
    return new_string(r, without_edge(text, call->variant, bytes));
}

static json_t *find(renderer *r, const invocation *call)
{
    span text = own_text(r, call), part = text_of(r, call->at[0]);
    const char *found = memmem(text.text, text.length, part.text, part.length);
    if (!found)
        return new_integer(r, -1);
    json_t *before = new_string(r, (span){text.text, (size_t)(found - text.text)});
    return run_filter(r, "length", (invocation){.self = before});
}

static json_t *split_at_spaces(renderer *r, span text, json_int_t cuts)
{
    json_t *parts = pooled(r, json_array());
    while ((text = stripped(text, SIDE_LEFT, NULL)).length) {
        span rest = cuts-- ? text : without_edge(text, SIDE_LEFT, text.length);
        while (rest.length && !is_stripped(edge_character(rest, SIDE_LEFT), NULL))
            rest = without_edge(rest, SIDE_LEFT, edge_character(rest, SIDE_LEFT).length);
        add_item(r, parts, new_string(r, (span){text.text, text.length - rest.length}));
        text = rest;
    }
    return parts;
}

// With at most so many cuts, unless that is NULL or negative.
static json_t *split_at(renderer *r, span text, json_t *separator, json_t *most)
{
    json_int_t cuts = is_given(most) && integer_of(r, most) >= 0 ? integer_of(r, most) : -1;
    if (!is_given(separator))
        return split_at_spaces(r, text, cuts);
    span mark = text_of(r, separator);
    if (!mark.length)
        NOT_UNDERSTOOD(r, "searching for an empty string is not understood");
    json_t *parts = pooled(r, json_array());
    for (const char *at; cuts-- && (at = memmem(text.text, text.length, mark.text, mark.length));) {
        size_t length = (size_t)(at - text.text);
        add_item(r, parts, new_string(r, (span){text.text, length}));
        text = without_edge(text, SIDE_LEFT, length + mark.length);
    }
    add_item(r, parts, new_string(r, text));
    return parts;
}

static json_t *split(renderer *r, const invocation *call)
{
    return split_at(r, own_text(r, call), call->at[0], call->at[1]);
}

static json_t *count(renderer *r, const invocation *call)
{
    return new_integer(r, (json_int_t)json_array_size(split(r, call)) - 1);
}

static json_t *joined(renderer *r, json_t *items, json_t *separator)
{
    size_t mark = r->out.length;
    spend(r, json_array_size(items));
    for (size_t i = 0; i < json_array_size(items); i++) {
        if (i && separator)
            write_value(r, separator);
        write_value(r, json_array_get(items, i));
    }
    return take_written(r, mark);
}

static json_t *join_method(renderer *r, const invocation *call)
{
    return joined(r, items_of(r, call->at[0]), call->self);
}

static json_t *join_filter(renderer *r, const invocation *call)
{
    return joined(r, items_of(r, call->self), call->at[0]);
}

static json_t *replace(renderer *r, const invocation *call)
{
    json_t *parts = split_at(r, own_text(r, call), string_of(r, call->at[0]), call->at[2]);
    return joined(r, parts, call->at[1]);
}

// ---- Changing -----------------------------------------------------------------------------------

enum { CASE_LOWER, CASE_UPPER, CASE_SENTENCE, CASE_WORDS, CASE_RUNS_OF_LETTERS };

static json_t *change_case(renderer *r, const invocation *call)
{
    enum { SHARP_S = 0xDF };
    span text = own_text(r, call);
    spend(r, text.length);
    size_t mark = r->out.length;
    bool raised = call->variant != CASE_LOWER;
    for (const char *at = text.text, *end = at + text.length; at < end;) {
        uint32_t code;
        span character = {at, (size_t)utf8_decode(at, end, &code)};
        at += character.length;
        int32_t upper = utf8proc_toupper((int32_t)code), lower = utf8proc_tolower((int32_t)code);
        if (raised && code == SHARP_S)
            write_span(r, span_of("SS"));
        else
            write_character(r, (uint32_t)(raised ? upper : lower));
        if (call->variant == CASE_WORDS)
            raised = is_stripped(character, NULL) || is_stripped(character, &(span){"-({[<", 5});
        else
            raised = call->variant == CASE_RUNS_OF_LETTERS ? upper == lower
                                                           : call->variant == CASE_UPPER;
    }
    return take_written(r, mark);
}

// A width of spaces, or the text itself.
static json_t *indentation(renderer *r, json_t *width)
{
    return json_is_string(width) ? width
                                 : apply_operator(r, "*", new_string(r, span_of(" ")), width);
}

static json_t *indent(renderer *r, const invocation *call)
{
    json_t *margin = indentation(r, call->at[0] ? call->at[0] : new_integer(r, 4));
    json_t *newline = new_string(r, span_of("\n"));
    json_t *lines = split_at(r, own_text(r, call), newline, NULL);
    size_t mark = r->out.length;
    for (size_t i = 0; i < json_array_size(lines); i++) {
        json_t *line = json_array_get(lines, i);
        if (i)
            write_value(r, newline);
        if (i ? is_truthy(line) || is_truthy(call->at[2]) : is_truthy(call->at[1]))
            write_value(r, margin);
        write_value(r, line);
    }
    return take_written(r, mark);
}

// Only {} and {{ }}.
static json_t *format(renderer *r, const invocation *call)
{
    span text = own_text(r, call);
    spend(r, text.length);
    size_t mark = r->out.length;
    for (size_t used = 0; text.length;) {
        const char *at = text.text;
        if (used < json_array_size(call->listed) && take_start(&text, "{}")) {
            write_value(r, json_array_get(call->listed, used++));
            continue;
        }
        if (*at != '{' && *at != '}')
            text = without_edge(text, SIDE_LEFT, 1);
        else if (!take_start(&text, "{{") && !take_start(&text, "}}"))
            NOT_UNDERSTOOD(r, "the format \"%.*s\" is not understood", SHOWN(text));
        write_span(r, (span){at, 1});
    }
    return take_written(r, mark);
}

static json_t *to_string(renderer *r, const invocation *call)
{
    return string_of(r, call->self);
}

static json_t *to_json(renderer *r, const invocation *call)
{
    json_t *width = call->at[1], *separators = call->at[2];
    json_style style = {.comma = is_given(width) ? "," : ", ",
                        .colon = ": ",
                        .ascii = is_truthy(call->at[0]),
                        .sorted = is_truthy(call->at[3])};
    if (is_given(width))
        style.indent = text_of(r, indentation(r, width)).text;
    if (is_given(separators)) {
        if (json_array_size(separators) != 2)
            WRONG(r, "tojson needs two separators");
        style.comma = text_of(r, json_array_get(separators, 0)).text;
        style.colon = text_of(r, json_array_get(separators, 1)).text;
    }
    size_t mark = r->out.length;
    write_styled(r, call->self, &style, 0);
    return take_written(r, mark);
}

const builtin jinja_string_methods[] = {
    {"capitalize", change_case, "", CASE_SENTENCE},
    {"count", count, "sub!", 0},
    {"endswith", starts_or_ends, "suffix!", SIDE_RIGHT},
    {"find", find, "sub!", 0},
    {"format", format, NULL, 0},
    {"join", join_method, "iterable!", 0},
    {"lower", change_case, "", CASE_LOWER},
    {"lstrip", strip, "chars?", SIDE_LEFT},
    {"removeprefix", remove_edge, "prefix!", SIDE_LEFT},
    {"removesuffix", remove_edge, "suffix!", SIDE_RIGHT},
    {"replace", replace, "old!new!count?", 0},
    {"rstrip", strip, "chars?", SIDE_RIGHT},
    {"split", split, "sep?maxsplit?", 0},
    {"startswith", starts_or_ends, "prefix!", SIDE_LEFT},
    {"strip", strip, "chars?", SIDE_BOTH},
    {"title", change_case, "", CASE_RUNS_OF_LETTERS},
    {"upper", change_case, "", CASE_UPPER},
    {0},
};

const builtin jinja_string_filters[] = {
    {"capitalize", change_case, "", CASE_SENTENCE},
    {"indent", indent, "width?first?blank?", 0},
    {"join", join_filter, "d?", 0},
    {"lower", change_case, "", CASE_LOWER},
    {"replace", replace, "old!new!count?", 0},
    {"safe", to_string, "", 0},
    {"string", to_string, "", 0},
    {"title", change_case, "", CASE_WORDS},
    {"tojson", to_json, "ensure_ascii?indent?separators?sort_keys?", 0},
    {"trim", strip, "chars?", SIDE_BOTH},
    {"upper", change_case, "", CASE_UPPER},
    {0},
};
