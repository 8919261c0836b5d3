// Python's rules for values: truth, order, indexing and arithmetic; and the limits on a rendering.
#include "text/jinja/values.h"

#include <math.h>
#include <stdio.h>

// A step takes some tens of nanoseconds or of bytes, so this bounds both time and memory.
enum { MOST_STEPS = 30000000, BYTES_PER_STEP = 16, STEPS_PER_VALUE = 4, DEEPEST_VALUE = 100 };

json_t jinja_undefined = {JSON_NULL, (size_t)-1};

void render_fail(renderer *r, nn_status code, const char *format, ...)
{
    char message[MESSAGE_BYTES / 2];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    report(r->to, code, "line %d: %s", r->line, message);
    longjmp(r->escape, 1);
}

void spend(renderer *r, size_t steps)
{
    if (steps > (size_t)(MOST_STEPS - r->steps))
        NOT_UNDERSTOOD(r, "takes more than %d steps", MOST_STEPS);
    r->steps += (int64_t)steps;
}

// ---- Making values ------------------------------------------------------------------------------

json_t *pooled(renderer *r, json_t *fresh)
{
    if (!fresh || !PUSH(r->to, r->pool, fresh)) {
        json_decref(fresh);
        render_fail(r, NN_ERROR_MEMORY, "out of memory");
    }
    spend(r, STEPS_PER_VALUE);
    return fresh;
}

void drain_pool(renderer *r, int32_t kept)
{
    while (r->pool.count > kept)
        json_decref(r->pool.items[--r->pool.count]);
}

json_t *new_string(renderer *r, span text)
{
    spend(r, text.length / BYTES_PER_STEP);
    return pooled(r, json_stringn_nocheck(text.length ? text.text : "", text.length));
}

json_t *new_integer(renderer *r, json_int_t value)
{
    return pooled(r, json_integer(value));
}

json_t *new_real(renderer *r, double value)
{
    if (!isfinite(value))
        NOT_UNDERSTOOD(r, "a number that is not finite is not understood");
    return pooled(r, json_real(value));
}

json_t *new_function(renderer *r, json_t *kind)
{
    json_t *function = pooled(r, json_object());
    set_member(r, function, KIND_KEY, kind);
    return function;
}

void add_item(renderer *r, json_t *list, json_t *item)
{
    spend(r, 1);
    if (json_array_append(list, item) != 0)
        render_fail(r, NN_ERROR_MEMORY, "out of memory");
}

void set_member(renderer *r, json_t *object, const char *key, json_t *member)
{
    spend(r, 1 + strlen(key) / BYTES_PER_STEP);
    if (json_object_set_nocheck(object, key, member) != 0)
        render_fail(r, NN_ERROR_MEMORY, "out of memory");
}

const char *key_of(renderer *r, json_t *value)
{
    if (!json_is_string(value))
        NOT_UNDERSTOOD(r, "%s as a key is not understood", type_of(value));
    return text_of(r, value).text;
}

static void check_nesting(renderer *r, json_t *value, int depth)
{
    spend(r, 1);
    if (depth > DEEPEST_VALUE)
        NOT_UNDERSTOOD(r, "a value is nested more than %d deep", DEEPEST_VALUE);
    if (json_is_true(json_object_get(value, KIND_KEY)))
        NOT_UNDERSTOOD(r, "a namespace inside another value is not understood");
    for (size_t i = 0; i < json_array_size(value); i++)
        check_nesting(r, json_array_get(value, i), depth + 1);
    for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at))
        check_nesting(r, json_object_iter_value(at), depth + 1);
}

json_t *storable(renderer *r, json_t *value)
{
    check_nesting(r, value, 0);
    return value;
}

// ---- Types --------------------------------------------------------------------------------------

bool is_none(const json_t *value)
{
    return json_is_null(value) && value != UNDEFINED;
}

bool is_dict(const json_t *value)
{
    return json_is_object(value) && !json_object_get(value, KIND_KEY);
}

bool is_numeric(const json_t *value)
{
    return json_is_number(value) || json_is_boolean(value);
}

static bool is_whole(const json_t *value)
{
    return json_is_integer(value) || json_is_boolean(value);
}

double numeric_value(const json_t *value)
{
    return json_is_true(value) ? 1 : json_number_value(value);
}

bool is_truthy(const json_t *value)
{
    return numeric_value(value) != 0 || json_string_length(value) || json_array_size(value) ||
           json_object_size(value);
}

const char *type_of(const json_t *value)
{
    static const char *const names[] = {
        [JSON_OBJECT] = "a dict",      [JSON_ARRAY] = "a list", [JSON_STRING] = "a string",
        [JSON_INTEGER] = "an integer", [JSON_REAL] = "a float", [JSON_TRUE] = "a boolean",
        [JSON_FALSE] = "a boolean",    [JSON_NULL] = "none"};
    const json_t *kind = json_object_get(value, KIND_KEY);
    if (kind)
        return json_is_true(kind) ? "a namespace" : "a function";
    return value == UNDEFINED ? "an undefined value" : names[json_typeof(value)];
}

span text_of(renderer *r, json_t *string)
{
    if (!json_is_string(string))
        WRONG(r, "expected a string, but got %s", type_of(string));
    spend(r, json_string_length(string) / BYTES_PER_STEP);
    return (span){json_string_value(string), json_string_length(string)};
}

json_int_t integer_of(renderer *r, json_t *value)
{
    if (!is_whole(value))
        WRONG(r, "expected an integer, but got %s", type_of(value));
    return json_is_true(value) ? 1 : json_integer_value(value);
}

// ---- Comparing ----------------------------------------------------------------------------------

bool values_equal(renderer *r, json_t *a, json_t *b)
{
    spend(r, 1);
    if (a == b)
        return true;
    if ((is_numeric(a) && is_numeric(b)) || (json_is_string(a) && json_is_string(b)))
        return values_order(r, a, b) == 0;
    bool same = json_is_array(a) && json_is_array(b) && json_array_size(a) == json_array_size(b);
    for (size_t i = 0; same && i < json_array_size(a); i++)
        same = values_equal(r, json_array_get(a, i), json_array_get(b, i));
    if (!is_dict(a) || !is_dict(b) || json_object_size(a) != json_object_size(b))
        return same;
    for (void *at = json_object_iter(a); at; at = json_object_iter_next(a, at)) {
        json_t *other = json_object_get(b, json_object_iter_key(at));
        if (!other || !values_equal(r, json_object_iter_value(at), other))
            return false;
    }
    return true;
}

#define ORDER(a, b) (((a) > (b)) - ((a) < (b)))

int values_order(renderer *r, json_t *a, json_t *b)
{
    spend(r, 1);
    if (is_whole(a) && is_whole(b))
        return ORDER(integer_of(r, a), integer_of(r, b));
    if (is_numeric(a) && is_numeric(b))
        return ORDER(numeric_value(a), numeric_value(b));
    if (json_is_string(a) && json_is_string(b)) {
        size_t left = json_string_length(a), right = json_string_length(b);
        span shorter = text_of(r, left < right ? a : b);
        int order = memcmp(json_string_value(a), json_string_value(b), shorter.length);
        return order ? ORDER(order, 0) : ORDER(left, right);
    }
    if (!json_is_array(a) || !json_is_array(b))
        WRONG(r, "cannot compare %s with %s", type_of(a), type_of(b));
    for (size_t i = 0; i < json_array_size(a) && i < json_array_size(b); i++)
        if (!values_equal(r, json_array_get(a, i), json_array_get(b, i)))
            return values_order(r, json_array_get(a, i), json_array_get(b, i));
    return ORDER(json_array_size(a), json_array_size(b));
}

bool value_contains(renderer *r, json_t *whole, json_t *part)
{
    if (json_is_string(whole)) {
        span text = text_of(r, whole), wanted = text_of(r, part);
        return memmem(text.text, text.length, wanted.text, wanted.length);
    }
    if (is_dict(whole))
        return json_is_string(part) && json_object_get(whole, key_of(r, part));
    json_t *items = items_of(r, whole);
    for (size_t i = 0; i < json_array_size(items); i++)
        if (values_equal(r, json_array_get(items, i), part))
            return true;
    return false;
}

// ---- Parts --------------------------------------------------------------------------------------

static size_t character_bytes(const char *at)
{
    size_t length = 1;
    while ((at[length] & 0xC0) == 0x80)
        length++;
    return length;
}

json_t *items_of(renderer *r, json_t *value)
{
    if (json_is_array(value))
        return value;
    if (!is_dict(value) && !json_is_string(value) && value != UNDEFINED)
        WRONG(r, "cannot go through %s", type_of(value));
    json_t *items = pooled(r, json_array());
    for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at))
        add_item(r, items, new_string(r, span_of(json_object_iter_key(at))));
    const char *text = json_string_value(value);
    for (size_t i = 0; i < json_string_length(value); i += character_bytes(text + i))
        add_item(r, items, new_string(r, (span){text + i, character_bytes(text + i)}));
    return items;
}

static json_t *method_of(renderer *r, json_t *whole, json_t *name)
{
    const builtin *methods = is_dict(whole)          ? jinja_dict_methods
                             : json_is_string(whole) ? jinja_string_methods
                                                     : NULL;
    return methods && find_builtin(methods, key_of(r, name)) ? new_function(r, name) : NULL;
}

// Jinja tries a["b"] and a.b for each other, in the order in which they were asked for.
json_t *item_at(renderer *r, json_t *whole, json_t *key)
{
    json_t *found = NULL;
    if (json_is_string(key)) {
        found = json_object_get(whole, key_of(r, key));
        found = found ? found : method_of(r, whole, key);
    } else if (is_whole(key) && (json_is_array(whole) || json_is_string(whole))) {
        json_t *items = items_of(r, whole);
        json_int_t index = integer_of(r, key);
        found = json_array_get(items, (size_t)index + (index < 0 ? json_array_size(items) : 0));
    }
    return found ? found : UNDEFINED;
}

json_t *attribute_of(renderer *r, json_t *whole, json_t *name)
{
    json_t *method = method_of(r, whole, name);
    return method ? method : item_at(r, whole, name);
}

static json_int_t slice_bound(renderer *r, json_t *bound, json_int_t count, bool backwards,
                              json_int_t otherwise)
{
    if (is_none(bound))
        return otherwise;
    json_int_t at = integer_of(r, bound);
    at += at < 0 ? count : 0;
    return at < 0 ? -backwards : at >= count ? count - backwards : at;
}

// Where each character starts is not kept, so a slice walks from one to the next.
static const char *walk_characters(const char *at, json_int_t count)
{
    for (; count > 0; count--)
        at += character_bytes(at);
    while (count < 0)
        count += (*--at & 0xC0) != 0x80;
    return at;
}

json_t *slice_of(renderer *r, json_t *whole, json_t *bounds)
{
    if (!json_is_array(whole) && !json_is_string(whole))
        WRONG(r, "cannot slice %s", type_of(whole));
    json_t *stride = json_array_get(bounds, 2);
    json_int_t step = is_none(stride) ? 1 : integer_of(r, stride);
    if (step == 0 || step > INT32_MAX || step < -INT32_MAX)
        WRONG(r, "a slice cannot have a step of %lld", step);
    bool back = step < 0;
    json_int_t count = json_integer_value(run_filter(r, "length", (invocation){.self = whole}));
    json_int_t start = slice_bound(r, json_array_get(bounds, 0), count, back, back ? count - 1 : 0);
    json_int_t stop = slice_bound(r, json_array_get(bounds, 1), count, back, back ? -1 : count);
    json_t *items = pooled(r, json_array());
    const char *at = json_string_value(whole);
    size_t mark = r->out.length;
    for (json_int_t i = start; back ? i > stop : i < stop; i += step) {
        if (at) {
            at = walk_characters(at, i == start ? start : step);
            write_span(r, (span){at, character_bytes(at)});
        } else {
            add_item(r, items, json_array_get(whole, (size_t)i));
        }
    }
    return at ? take_written(r, mark) : items;
}

// ---- Arithmetic ---------------------------------------------------------------------------------

static json_t *whole_arithmetic(renderer *r, const char *sign, json_int_t a, json_int_t b)
{
    json_int_t result = 1;
    bool overflows = false;
    if (*sign == '+') {
        overflows = __builtin_add_overflow(a, b, &result);
    } else if (*sign == '-') {
        overflows = __builtin_sub_overflow(a, b, &result);
    } else if (strcmp(sign, "**") == 0) {
        spend(r, (size_t)b);
        for (json_int_t i = 0; i < b && !overflows; i++)
            overflows = __builtin_mul_overflow(result, a, &result);
    } else if (*sign == '*' || b == -1) {
        overflows = __builtin_mul_overflow(*sign == '%' ? 0 : a, b, &result);
    } else { // division rounds down
        bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
        result = *sign == '%' ? a % b + rounded_up * b : a / b - rounded_up;
    }
    if (overflows)
        NOT_UNDERSTOOD(r, "a number does not fit in 64 bits");
    return new_integer(r, result);
}

static json_t *arithmetic(renderer *r, const char *sign, json_t *a, json_t *b)
{
    double x = numeric_value(a), y = numeric_value(b);
    bool power = strcmp(sign, "**") == 0, fraction = strcmp(sign, "/") == 0;
    if ((*sign == '/' || *sign == '%') && y == 0)
        WRONG(r, "division by zero");
    if (is_whole(a) && is_whole(b) && !fraction && !(power && y < 0))
        return whole_arithmetic(r, sign, integer_of(r, a), integer_of(r, b));
    if (*sign == '+' || *sign == '-')
        return new_real(r, *sign == '+' ? x + y : x - y);
    if (*sign == '*' || fraction)
        return new_real(r, power ? pow(x, y) : fraction ? x / y : x * y);
    double rest = fmod(x, y);
    rest += rest != 0 && (rest < 0) != (y < 0) ? y : 0;
    return new_real(r, *sign == '%' ? rest : round((x - rest) / y));
}

// `a` as often as asked, and then `b` if there is one: as a list, or as text.
static json_t *concatenate(renderer *r, bool as_list, json_t *a, json_int_t times, json_t *b)
{
    json_t *list = as_list ? pooled(r, json_array()) : NULL;
    size_t mark = r->out.length;
    spend(r, (size_t)(times > 0 ? times : 0));
    for (json_int_t i = 0; i < times + (b != NULL); i++) {
        json_t *part = i < times ? a : b;
        if (!list)
            write_value(r, part);
        for (size_t k = 0; list && k < json_array_size(part); k++)
            add_item(r, list, json_array_get(part, k));
    }
    return list ? list : take_written(r, mark);
}

json_t *apply_operator(renderer *r, const char *sign, json_t *a, json_t *b)
{
    bool is_list = json_is_array(a), is_sequence = is_list || json_is_string(a);
    bool times = strcmp(sign, "*") == 0;
    if (*sign == '~')
        return concatenate(r, false, a, 1, b);
    if (is_numeric(a) && is_numeric(b))
        return arithmetic(r, sign, a, b);
    if (*sign == '+' && is_sequence && json_typeof(a) == json_typeof(b))
        return concatenate(r, is_list, a, 1, b);
    if (times && is_sequence && is_whole(b))
        return concatenate(r, is_list, a, integer_of(r, b), NULL);
    if (times && is_whole(a) && (json_is_array(b) || json_is_string(b)))
        return apply_operator(r, sign, b, a);
    if (*sign == '%' && json_is_string(a))
        NOT_UNDERSTOOD(r, "formatting a string with %% is not understood");
    WRONG(r, "\"%s\" cannot take %s and %s", sign, type_of(a), type_of(b));
}
