// The filters of lists and numbers, the tests, the methods of dicts, and the global functions.
#include "text/jinja/values.h"

#include <math.h>
#include <stdlib.h>
#include <time.h>

// ---- Calling ------------------------------------------------------------------------------------

const builtin *find_builtin(const builtin *table, const char *name)
{
    while (table->name && (*table->name != *name || strcmp(table->name, name) != 0))
        table++;
    return table->name ? table : NULL;
}

json_t *run_builtin(renderer *r, const builtin *chosen, invocation call)
{
    size_t count = 0, used = 0;
    for (const char *at = chosen->parameters; at && *at; count++) {
        size_t length = strcspn(at, "!?");
        json_t *argument = json_array_get(call.listed, count);
        for (void *key = json_object_iter(call.named); key && !argument;
             key = json_object_iter_next(call.named, key))
            if (span_is((span){at, length}, json_object_iter_key(key)))
                argument = json_object_iter_value(key);
        if (!argument && at[length] == '!')
            WRONG(r, "\"%s\" needs the argument \"%.*s\"", chosen->name, (int)length, at);
        call.at[count] = argument;
        used += argument != NULL;
        at += length + 1;
    }
    if (chosen->parameters && used < json_array_size(call.listed) + json_object_size(call.named))
        NOT_UNDERSTOOD(r, "an argument of \"%s\" is not understood", chosen->name);
    call.variant = chosen->variant;
    return chosen->run(r, &call);
}

json_t *run_filter(renderer *r, const char *name, invocation call)
{
    const builtin *filter = find_builtin(jinja_filters, name);
    if (!filter && !(filter = find_builtin(jinja_string_filters, name)))
        NOT_UNDERSTOOD(r, "the filter \"%.60s\" is not understood", name);
    return run_builtin(r, filter, call);
}

json_t *run_test(renderer *r, const char *name, invocation call)
{
    const builtin *test = find_builtin(jinja_tests, name);
    if (!test)
        NOT_UNDERSTOOD(r, "the test \"%.60s\" is not understood", name);
    return run_builtin(r, test, call);
}

static json_t *or_else(json_t *value, json_t *otherwise)
{
    return value ? value : otherwise;
}

// ---- Lists --------------------------------------------------------------------------------------

static json_t *length(renderer *r, const invocation *call)
{
    if (!json_is_string(call->self))
        return new_integer(r, (json_int_t)json_array_size(items_of(r, call->self)));
    span text = text_of(r, call->self);
    json_int_t characters = 0;
    for (size_t i = 0; i < text.length; i++)
        characters += (text.text[i] & 0xC0) != 0x80;
    return new_integer(r, characters);
}

static json_t *to_list(renderer *r, const invocation *call)
{
    return items_of(r, call->self);
}

static json_t *first_or_last(renderer *r, const invocation *call)
{
    return item_at(r, items_of(r, call->self), new_integer(r, call->variant));
}

static json_t *reverse(renderer *r, const invocation *call)
{
    json_t *whole = json_is_string(call->self) ? call->self : items_of(r, call->self);
    return slice_of(r, whole, pooled(r, json_pack("[nni]", -1)));
}

// A path is an index, or names and indices with dots between them. NULL gives the value itself.
static json_t *follow_path(renderer *r, json_t *value, json_t *path)
{
    if (!json_is_string(path))
        return is_given(path) ? item_at(r, value, path) : value;
    for (const char *at = text_of(r, path).text;; at++) {
        span part = {at, strcspn(at, ".")};
        bool is_index = part.length && strspn(at, "0123456789") == part.length;
        if (value == UNDEFINED)
            WRONG(r, "what should have \"%.*s\" is undefined", SHOWN(part));
        value = item_at(r, value,
                        is_index ? new_integer(r, strtol(at, NULL, 10)) : new_string(r, part));
        if (!*(at += part.length))
            return value;
    }
}

// The arguments after the first few, for the filter or test that one of those names.
static invocation passed_on(renderer *r, const invocation *call, size_t taken)
{
    if (json_array_size(call->listed) < taken)
        WRONG(r, "a filter lacks the name of what it applies");
    json_t *bounds = pooled(r, json_pack("[Inn]", (json_int_t)taken));
    return (invocation){.listed = slice_of(r, call->listed, bounds), .named = call->named};
}

static json_t *items_or_nothing(renderer *r, json_t *value)
{
    return items_of(r, is_truthy(value) ? value : UNDEFINED);
}

static json_t *map(renderer *r, const invocation *call)
{
    json_t *path = json_object_get(call->named, "attribute");
    json_t *otherwise = json_object_get(call->named, "default");
    invocation each = path ? *call : passed_on(r, call, 1);
    const char *filter = path ? NULL : key_of(r, json_array_get(call->listed, 0));
    if (filter && strcmp(filter, "map") == 0)
        NOT_UNDERSTOOD(r, "mapping \"map\" is not understood");
    json_t *items = items_or_nothing(r, call->self), *results = pooled(r, json_array());
    for (size_t i = 0; i < json_array_size(items); i++) {
        each.self = json_array_get(items, i);
        json_t *result = filter ? run_filter(r, filter, each) : follow_path(r, each.self, path);
        add_item(r, results, result == UNDEFINED && is_given(otherwise) ? otherwise : result);
    }
    return results;
}

enum { REJECTS = 1, BY_ATTRIBUTE = 2 };

static json_t *select_items(renderer *r, const invocation *call)
{
    size_t paths = call->variant & BY_ATTRIBUTE ? 1 : 0;
    json_t *path = paths ? json_array_get(call->listed, 0) : NULL;
    json_t *test = json_array_get(call->listed, paths);
    invocation each = test ? passed_on(r, call, paths + 1) : *call;
    json_t *items = items_or_nothing(r, call->self), *chosen = pooled(r, json_array());
    spend(r, json_array_size(items));
    for (size_t i = 0; i < json_array_size(items); i++) {
        each.self = follow_path(r, json_array_get(items, i), path);
        bool passes = is_truthy(test ? run_test(r, key_of(r, test), each) : each.self);
        if (passes != (call->variant & REJECTS))
            add_item(r, chosen, json_array_get(items, i));
    }
    return chosen;
}

// ---- Order --------------------------------------------------------------------------------------

// By insertion, with a binary search: what templates sort is short.
json_t *sorted_by(renderer *r, json_t *items, json_t *keys, bool reversed)
{
    enum { MOVES_PER_STEP = 32 };
    json_t *sorted = pooled(r, json_array()), *sorted_keys = pooled(r, json_array());
    for (size_t i = 0; i < json_array_size(items); i++) {
        json_t *key = json_array_get(keys, i);
        size_t low = 0;
        for (size_t high = i; low < high;) {
            size_t middle = (low + high) / 2;
            int order = values_order(r, key, json_array_get(sorted_keys, middle));
            if (reversed ? order > 0 : order < 0)
                high = middle;
            else
                low = middle + 1;
        }
        spend(r, (i - low) / MOVES_PER_STEP);
        if (json_array_insert(sorted, low, json_array_get(items, i)) != 0 ||
            json_array_insert(sorted_keys, low, key) != 0)
            render_fail(r, NN_ERROR_MEMORY, "out of memory");
    }
    return sorted;
}

static json_t *keys_for(renderer *r, json_t *items, json_t *case_sensitive, json_t *path)
{
    json_t *keys = pooled(r, json_array());
    for (size_t i = 0; i < json_array_size(items); i++) {
        json_t *key = follow_path(r, json_array_get(items, i), path);
        bool folded = json_is_string(key) && !is_truthy(case_sensitive);
        add_item(r, keys, folded ? run_filter(r, "lower", (invocation){.self = key}) : key);
    }
    return keys;
}

static json_t *sort(renderer *r, const invocation *call)
{
    json_t *items = items_of(r, call->self);
    return sorted_by(r, items, keys_for(r, items, call->at[1], call->at[2]),
                     is_truthy(call->at[0]));
}

static json_t *sort_dict(renderer *r, const invocation *call)
{
    json_t *pairs = pairs_of(r, call->self);
    bool by_value = call->at[1] && span_is(text_of(r, call->at[1]), "value");
    return sorted_by(r, pairs, keys_for(r, pairs, call->at[0], new_integer(r, by_value)),
                     is_truthy(call->at[2]));
}

static json_t *extreme(renderer *r, const invocation *call)
{
    json_t *items = items_of(r, call->self);
    json_t *keys = keys_for(r, items, call->at[0], call->at[1]);
    return or_else(json_array_get(sorted_by(r, items, keys, call->variant), 0), UNDEFINED);
}

static json_t *unique(renderer *r, const invocation *call)
{
    json_t *items = items_of(r, call->self), *keys = keys_for(r, items, call->at[0], call->at[1]);
    json_t *seen = pooled(r, json_array()), *kept = pooled(r, json_array());
    for (size_t i = 0; i < json_array_size(items); i++)
        if (!value_contains(r, seen, json_array_get(keys, i))) {
            add_item(r, seen, json_array_get(keys, i));
            add_item(r, kept, json_array_get(items, i));
        }
    return kept;
}

// ---- Dicts --------------------------------------------------------------------------------------

json_t *pairs_of(renderer *r, json_t *dict)
{
    if (!is_dict(dict))
        WRONG(r, "expected a dict, but got %s", type_of(dict));
    json_t *pairs = pooled(r, json_array());
    for (void *at = json_object_iter(dict); at; at = json_object_iter_next(dict, at)) {
        json_t *key = new_string(r, span_of(json_object_iter_key(at)));
        add_item(r, pairs, pooled(r, json_pack("[OO]", key, json_object_iter_value(at))));
    }
    return pairs;
}

static json_t *dict_items(renderer *r, const invocation *call)
{
    return call->self == UNDEFINED ? items_of(r, UNDEFINED) : pairs_of(r, call->self);
}

static json_t *dict_values(renderer *r, const invocation *call)
{
    return keys_for(r, pairs_of(r, call->self), json_true(), new_integer(r, 1));
}

static json_t *dict_get(renderer *r, const invocation *call)
{
    if (value_contains(r, call->self, call->at[0]))
        return item_at(r, call->self, call->at[0]);
    return or_else(call->at[1], json_null());
}

// ---- Single values ------------------------------------------------------------------------------

static json_t *or_default(renderer *r, const invocation *call)
{
    bool lacking = call->self == UNDEFINED || (is_truthy(call->at[1]) && !is_truthy(call->self));
    return lacking ? or_else(call->at[0], new_string(r, span_of(""))) : call->self;
}

static json_t *to_number(renderer *r, const invocation *call)
{
    bool whole = call->variant == JSON_INTEGER, readable = is_numeric(call->self);
    double value = numeric_value(call->self);
    if (call->self == UNDEFINED)
        WRONG(r, "an undefined value is no number");
    if (whole && json_is_integer(call->self))
        return call->self;
    if (json_is_string(call->self)) {
        span text = stripped(text_of(r, call->self), SIDE_BOTH, NULL);
        char *end;
        value = strtod_l(text.text, &end, c_locale());
        readable = text.length && end == text.text + text.length && !strpbrk(text.text, "xX");
    }
    if (!readable && call->at[0])
        return call->at[0];
    value = readable ? value : 0;
    if (whole && !(fabs(value) <= 0x1p53))
        NOT_UNDERSTOOD(r, "%g is too large for \"int\"", value);
    return whole ? new_integer(r, (json_int_t)value) : new_real(r, value);
}

static json_t *absolute(renderer *r, const invocation *call)
{
    json_t *sign = new_integer(r, values_order(r, call->self, json_false()) < 0 ? -1 : 1);
    return apply_operator(r, "*", call->self, sign);
}

// ---- Tests --------------------------------------------------------------------------------------

// A bit for each of jansson's types, and for what looks like one of them.
enum {
    IS_DICT = 1 << JSON_OBJECT,
    IS_LIST = 1 << JSON_ARRAY,
    IS_STRING = 1 << JSON_STRING,
    IS_INTEGER = 1 << JSON_INTEGER,
    IS_FLOAT = 1 << JSON_REAL,
    IS_TRUE = 1 << JSON_TRUE,
    IS_FALSE = 1 << JSON_FALSE,
    IS_NONE = 1 << JSON_NULL,
    IS_UNDEFINED = IS_NONE << 1,
    IS_NAMESPACE = IS_NONE << 2,
    IS_FUNCTION = IS_NONE << 3,
    IS_ITERABLE = IS_DICT | IS_LIST | IS_STRING | IS_UNDEFINED,
};

static json_t *has_type(renderer *r, const invocation *call)
{
    (void)r;
    const json_t *kind = json_object_get(call->self, KIND_KEY);
    int type = call->self == UNDEFINED ? IS_UNDEFINED : 1 << json_typeof(call->self);
    if (kind)
        type = json_is_true(kind) ? IS_NAMESPACE : IS_FUNCTION;
    return json_boolean(type & call->variant);
}

enum { BELOW = 1, SAME = 2, ABOVE = 4 };

static json_t *is_ordered(renderer *r, const invocation *call)
{
    return json_boolean(call->variant & 1 << (1 + values_order(r, call->self, call->at[0])));
}

static json_t *is_equal(renderer *r, const invocation *call)
{
    return json_boolean(values_equal(r, call->self, call->at[0]) == call->variant);
}

static json_t *is_same(renderer *r, const invocation *call)
{
    (void)r;
    return json_boolean(call->self == call->at[0]);
}

static json_t *is_in(renderer *r, const invocation *call)
{
    return json_boolean(value_contains(r, call->at[0], call->self));
}

static json_t *has_remainder(renderer *r, const invocation *call)
{
    json_t *rest = apply_operator(r, "%", call->self, or_else(call->at[0], new_integer(r, 2)));
    return json_boolean(numeric_value(rest) == call->variant);
}

// ---- Functions ----------------------------------------------------------------------------------

static json_t *range(renderer *r, const invocation *call)
{
    enum { LONGEST_RANGE = 100000 }; // as in Jinja's sandbox
    json_int_t at = call->at[1] ? integer_of(r, call->at[0]) : 0;
    json_int_t stop = integer_of(r, or_else(call->at[1], call->at[0]));
    json_int_t step = call->at[2] ? integer_of(r, call->at[2]) : 1;
    if (!step || ((double)stop - (double)at) / (double)step > LONGEST_RANGE)
        WRONG(r, "a range has more than %d items", LONGEST_RANGE);
    json_t *items = pooled(r, json_array());
    for (bool ended = false; !ended && (step > 0 ? at < stop : at > stop);) {
        add_item(r, items, new_integer(r, at));
        ended = __builtin_add_overflow(at, step, &at);
    }
    return items;
}

static json_t *make_dict(renderer *r, const invocation *call)
{
    json_t *made = call->variant ? new_function(r, json_true()) : pooled(r, json_object());
    json_t *sources[] = {json_array_get(call->listed, 0), call->named};
    for (int32_t i = 0; i < COUNT_OF(sources); i++) {
        json_t *pairs =
            sources[i] && !json_is_array(sources[i]) ? pairs_of(r, sources[i]) : sources[i];
        for (size_t k = 0; k < json_array_size(pairs); k++) {
            json_t *pair = json_array_get(pairs, k);
            if (json_array_size(pair) != 2)
                WRONG(r, "a dict is made of pairs");
            set_member(r, made, key_of(r, json_array_get(pair, 0)),
                       storable(r, json_array_get(pair, 1)));
        }
    }
    return made;
}

static json_t *raise_exception(renderer *r, const invocation *call)
{
    render_fail(r, NN_ERROR_ARGUMENT, "the template says: %.500s",
                json_string_value(string_of(r, call->at[0])));
}

static json_t *strftime_now(renderer *r, const invocation *call)
{
    enum { STEPS = 100 };
    char text[256];
    struct tm local;
    spend(r, STEPS);
    localtime_r(&(time_t){time(NULL)}, &local);
    size_t bytes = strftime_l(text, sizeof text, key_of(r, call->at[0]), &local, c_locale());
    if (!bytes && is_truthy(call->at[0]))
        NOT_UNDERSTOOD(r, "a date is longer than %zu bytes", sizeof text - 1);
    return new_string(r, (span){text, bytes});
}

const builtin jinja_filters[] = {
    {"abs", absolute, "", 0},
    {"count", length, "", 0},
    {"d", or_default, "default_value?boolean?", 0},
    {"default", or_default, "default_value?boolean?", 0},
    {"dictsort", sort_dict, "case_sensitive?by?reverse?", 0},
    {"first", first_or_last, "", 0},
    {"float", to_number, "default?", JSON_REAL},
    {"int", to_number, "default?", JSON_INTEGER},
    {"items", dict_items, "", 0},
    {"last", first_or_last, "", -1},
    {"length", length, "", 0},
    {"list", to_list, "", 0},
    {"map", map, NULL, 0},
    {"max", extreme, "case_sensitive?attribute?", true},
    {"min", extreme, "case_sensitive?attribute?", false},
    {"reject", select_items, NULL, REJECTS},
    {"rejectattr", select_items, NULL, REJECTS | BY_ATTRIBUTE},
    {"reverse", reverse, "", 0},
    {"select", select_items, NULL, 0},
    {"selectattr", select_items, NULL, BY_ATTRIBUTE},
    {"sort", sort, "reverse?case_sensitive?attribute?", 0},
    {"unique", unique, "case_sensitive?attribute?", 0},
    {0},
};

const builtin jinja_tests[] = {
    {"==", is_equal, "other!", true},
    {"!=", is_equal, "other!", false},
    {"<", is_ordered, "other!", BELOW},
    {"<=", is_ordered, "other!", BELOW | SAME},
    {">", is_ordered, "other!", ABOVE},
    {">=", is_ordered, "other!", ABOVE | SAME},
    {"boolean", has_type, "", IS_TRUE | IS_FALSE},
    {"callable", has_type, "", IS_FUNCTION | IS_UNDEFINED},
    {"defined", has_type, "", ~IS_UNDEFINED},
    {"divisibleby", has_remainder, "num!", 0},
    {"eq", is_equal, "other!", true},
    {"equalto", is_equal, "other!", true},
    {"even", has_remainder, "", 0},
    {"false", has_type, "", IS_FALSE},
    {"float", has_type, "", IS_FLOAT},
    {"ge", is_ordered, "other!", ABOVE | SAME},
    {"gt", is_ordered, "other!", ABOVE},
    {"in", is_in, "seq!", 0},
    {"integer", has_type, "", IS_INTEGER},
    {"iterable", has_type, "", IS_ITERABLE},
    {"le", is_ordered, "other!", BELOW | SAME},
    {"lt", is_ordered, "other!", BELOW},
    {"mapping", has_type, "", IS_DICT},
    {"ne", is_equal, "other!", false},
    {"none", has_type, "", IS_NONE},
    {"number", has_type, "", IS_INTEGER | IS_FLOAT | IS_TRUE | IS_FALSE},
    {"odd", has_remainder, "", 1},
    {"sameas", is_same, "other!", 0},
    {"sequence", has_type, "", IS_ITERABLE},
    {"string", has_type, "", IS_STRING},
    {"true", has_type, "", IS_TRUE},
    {"undefined", has_type, "", IS_UNDEFINED},
    {0},
};

const builtin jinja_dict_methods[] = {
    {"get", dict_get, "key!default?", 0},
    {"items", dict_items, "", 0},
    {"keys", to_list, "", 0},
    {"values", dict_values, "", 0},
    {0},
};

const builtin jinja_functions[] = {
    {"dict", make_dict, NULL, false},
    {"namespace", make_dict, NULL, true},
    {"raise_exception", raise_exception, "message!", 0},
    {"range", range, "start!stop?step?", 0},
    {"strftime_now", strftime_now, "format!", 0},
    {0},
};
