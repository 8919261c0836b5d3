// JSON through jansson, with failures reported.
#include "formats/support/json.h"

// jansson reads the decimal mark from the thread's locale, and mishandles one of several bytes.
static json_t *parse(const reporter *to, span text, const char *what, bool takes_huge_integers)
{
    json_error_t error = {0};
    locale_t callers = uselocale(c_locale());
    json_t *value = json_loadb(text.text, text.length, JSON_REJECT_DUPLICATES, &error);
    if (!value && takes_huge_integers && json_error_code(&error) == json_error_numeric_overflow)
        value = json_loadb(text.text, text.length, JSON_REJECT_DUPLICATES | JSON_DECODE_INT_AS_REAL,
                           &error);
    uselocale(callers);
    if (!value && (!error.text[0] || json_error_code(&error) == json_error_out_of_memory))
        report(to, NN_ERROR_MEMORY, "out of memory");
    else if (!value)
        report(to, NN_ERROR_FORMAT, "%s is not valid JSON: %s, at byte %d", what, error.text,
               error.position);
    return value;
}

json_t *parse_json(const reporter *to, span text, const char *what)
{
    return parse(to, text, what, false);
}

json_t *parse_json_settings(const reporter *to, span text, const char *what)
{
    return parse(to, text, what, true);
}

char *dump_json(const reporter *to, json_t *value)
{
    locale_t callers = uselocale(c_locale());
    char *text = value ? json_dumps(value, JSON_COMPACT) : NULL;
    uselocale(callers);
    json_decref(value);
    if (!text)
        report(to, NN_ERROR_MEMORY, "out of memory, or a name is not UTF-8");
    return text;
}

json_t *json_with_item(json_t *list, json_t *item)
{
    if (json_array_append_new(list, item) == 0)
        return list;
    json_decref(list);
    return NULL;
}

json_t *json_with_member(json_t *object, const char *key, json_t *member)
{
    if (json_object_set_new(object, key, member) == 0)
        return object;
    json_decref(object);
    return NULL;
}
