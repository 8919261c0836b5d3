// Reads the parts of a tokenizer.json, and refuses what is not understood.
#include "formats/support/spool.h"
#include "text/tokenizer/tokenizer.h"

#include <stdlib.h>

// ---- Files and texts ----------------------------------------------------------------------------

// jansson allows no U+0000 in a key, and a vocabulary may have one. While the file is parsed, one
// of these stands for it: they are no characters, and are set aside for such uses.
enum { FIRST_NONCHARACTER = 0xFDD0, LAST_NONCHARACTER = 0xFDEF };

static bool holds(span text, const char *part)
{
    return memmem(text.text, text.length, part, strlen(part));
}

static uint32_t unused_noncharacter(span text)
{
    for (uint32_t code = FIRST_NONCHARACTER; code <= LAST_NONCHARACTER; code++) {
        char bytes[5] = "";
        utf8_encode(code, bytes);
        if (!holds(text, bytes) && !holds(text, format_short("\\u%x", code).text) &&
            !holds(text, format_short("\\u%X", code).text))
            return code;
    }
    return 0;
}

static json_t *parse_with_zeros(nn_tokenizer *self, const reporter *to, span text)
{
    char *copy = allocate(to, text.length + 1, 1);
    if (!copy)
        return NULL;
    memcpy(copy, text.text, text.length);
    self->zero_stand_in = unused_noncharacter(text);
    short_text escape = format_short("\\u%04x", self->zero_stand_in);
    for (char *at = copy; (at = strchr(at, '\\')) && at[1]; at += 2)
        if (has_prefix(at, "\\u0000"))
            memcpy(at, escape.text, strlen("\\u0000"));
    json_t *json = parse_json_settings(to, (span){copy, text.length}, "it");
    free(copy);
    return json;
}

json_t *load_tokenizer_json(nn_tokenizer *self, const reporter *to, const char *path)
{
    spool file;
    if (!spool_open_loaded(to, path, &file))
        return NULL;
    span text = {file.bytes ? (const char *)file.memory : "", file.bytes};
    take_start(&text, "\xEF\xBB\xBF");
    json_t *json = NULL;
    self->zero_stand_in = 0;
    if (take_start(&text, "version https://git-lfs"))
        report(to, NN_ERROR_FORMAT, "it is only a pointer of Git LFS: run `git lfs pull`");
    else if (take_start(&text, "\xFF\xFE") || take_start(&text, "\xFE\xFF"))
        report(to, NN_ERROR_FORMAT, "it is in UTF-16: save it as UTF-8");
    else
        json = holds(text, "\\u0000") ? parse_with_zeros(self, to, text)
                                      : parse_json_settings(to, text, "it");
    spool_close(&file);
    if (json && !json_is_object(json)) {
        report(to, NN_ERROR_FORMAT, "it is not a JSON object");
        json_decref(json);
        return NULL;
    }
    return json;
}

span tokenizer_keep_span(nn_tokenizer *self, span text)
{
    char *copy = region_allocate(&self->store, text.length + 1, 1);
    if (!copy)
        return span_of("");
    size_t length = 0;
    for (size_t at = 0; at < text.length;) {
        size_t start = at;
        if (take_character(text.text, &at) == self->zero_stand_in)
            length++;
        else
            while (start < at)
                copy[length++] = text.text[start++];
    }
    return (span){copy, length};
}

static span string_span(const json_t *string)
{
    return (span){json_string_value(string), json_string_length(string)};
}

span tokenizer_keep_text(nn_tokenizer *self, const json_t *string)
{
    return tokenizer_keep_span(self, string_span(string));
}

span tokenizer_text(nn_tokenizer *self, const json_t *string)
{
    return self->zero_stand_in ? tokenizer_keep_text(self, string) : string_span(string);
}

// ---- Parts --------------------------------------------------------------------------------------

// The word's position in the list, or -1.
static int position_in(const char *list, const char *separator, const char *word)
{
    for (int position = 0; *list; position++) {
        size_t length = strcspn(list, separator);
        if (span_is((span){list, length}, word))
            return position;
        list += length + (list[length] != '\0');
    }
    return -1;
}

static short_text part_name(const tokenizer_part *part)
{
    return format_short("%s%s%s", part->role, *part->type ? " " : "", part->type);
}

// A setting that is off changes nothing, whatever it is.
bool part_has_only(const tokenizer_part *part, const char *settings)
{
    const reporter *to = &part->owner->to;
    if (!json_is_object(part->json))
        return BAD_FILE(to, "%s is not a JSON object", part->role);
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)part->json, key, value)
    {
        if (!json_is_null(value) && !json_is_false(value) && strcmp(key, "type") != 0 &&
            position_in(settings, " ", key) < 0)
            return FAIL(to, NN_ERROR_UNSUPPORTED, "%s: the setting \"%.60s\" is not understood",
                        part_name(part).text, key);
    }
    return true;
}

bool read_tokenizer_part(tokenizer_part part)
{
    const reporter *to = &part.owner->to;
    if (!part.json || json_is_null(part.json))
        return true;
    const char *stated = json_string_value(json_object_get(part.json, "type"));
    part.type = stated ? stated : part.type;
    if (!part.type)
        return BAD_FILE(to, "%s has no \"type\"", part.role);
    char known[400] = "";
    for (const part_type *type = part.types; type->name; type++) {
        if (strcmp(type->name, part.type) == 0)
            return part_has_only(&part, type->settings) && type->read(&part) && part_is_read(&part);
        append_text(known, sizeof known, "%s%s", *known ? ", " : "", type->name);
    }
    return FAIL(to, NN_ERROR_UNSUPPORTED, "the %s \"%.60s\" is not understood. These are: %s",
                part.role, part.type, known);
}

bool read_part_sequence(const tokenizer_part *part, const char *key)
{
    const json_t *list = json_object_get(part->json, key);
    if (!json_is_array(list))
        return part_refuse(part, key, "a list");
    if (part->depth >= MOST_TEXT_STEPS)
        return BAD_FILE(&part->owner->to, "%s is nested too deeply", part->role);
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!read_tokenizer_part((tokenizer_part){part->owner, json_array_get(list, i), part->role,
                                                  NULL, part->types, part->depth + 1}))
            return false;
    return true;
}

bool part_refuse(const tokenizer_part *part, const char *key, const char *wanted)
{
    return BAD_FILE(&part->owner->to, "%s: \"%s\" must be %s", part_name(part).text, key, wanted);
}

bool part_is_read(const tokenizer_part *part)
{
    return !nn_failed(part->owner->to.nn);
}

// ---- Settings -----------------------------------------------------------------------------------

static const json_t *setting(const tokenizer_part *part, const char *key)
{
    const json_t *value = json_object_get(part->json, key);
    return json_is_null(value) ? NULL : value;
}

bool part_flag(const tokenizer_part *part, const char *key, bool usual)
{
    const json_t *value = setting(part, key);
    if (value && !json_is_boolean(value))
        return part_refuse(part, key, "true or false");
    return value ? json_is_true(value) : usual;
}

int64_t part_count(const tokenizer_part *part, const char *key, int64_t usual)
{
    const json_t *value = setting(part, key);
    if (json_is_integer(value) && json_integer_value(value) >= 0)
        return json_integer_value(value);
    if (value)
        part_refuse(part, key, "a whole number, 0 or more");
    return usual;
}

span part_text(const tokenizer_part *part, const char *key, const char *usual)
{
    const json_t *value = setting(part, key);
    if (json_is_string(value))
        return tokenizer_keep_text(part->owner, value);
    if (value || !usual)
        part_refuse(part, key, "a text");
    return span_of(usual ? usual : "");
}

span part_character(const tokenizer_part *part, const char *key)
{
    span text = part_text(part, key, NULL);
    if (text.length != character_bytes(text.text[0]))
        part_refuse(part, key, "one character");
    return text;
}

int part_choice(const tokenizer_part *part, const char *key, const char *choices, int usual)
{
    if (!setting(part, key))
        return usual;
    span given = part_text(part, key, NULL);
    int position = position_in(choices, "|", given.text);
    if (position < 0)
        part_refuse(part, key, format_short("%s, and not \"%.*s\"", choices, SHOWN(given)).text);
    return position < 0 ? usual : position;
}

finder part_pattern(const tokenizer_part *part)
{
    const json_t *pattern = setting(part, "pattern");
    const json_t *literal = json_object_get(pattern, "String");
    const json_t *expression = json_object_get(pattern, "Regex");
    finder result = {.literal = span_of("")};
    if (json_is_string(literal))
        result.literal = tokenizer_keep_text(part->owner, literal);
    else if (json_is_string(expression))
        finder_compile(&part->owner->to, &result, tokenizer_text(part->owner, expression));
    else
        part_refuse(part, "pattern", "a String or a Regex");
    return result;
}

prepend_scheme part_prepend_scheme(const tokenizer_part *part)
{
    int scheme = part_choice(part, "prepend_scheme", "always|first|never", PREPEND_ALWAYS);
    return part_flag(part, "add_prefix_space", true) ? (prepend_scheme)scheme : PREPEND_NEVER;
}
