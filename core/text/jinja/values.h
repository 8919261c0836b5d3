// The interpreter's state, and what Python does with values.
//
// Values are borrowed. A new one lies in the renderer's pool until its statement ends, unless a
// variable or another value holds it by then. So a failure may jump out from anywhere.
#ifndef TEXT_JINJA_VALUES_H
#define TEXT_JINJA_VALUES_H

#include "text/jinja/syntax.h"

typedef struct renderer {
    const reporter *to;
    text_buffer out; // a new string is written at its end, and then taken off
    LIST(json_t *) pool;
    LIST(const syntax *) macros;
    int64_t steps;
    int depth;
    int line;
    jmp_buf escape;
} renderer;

// What a name that is not set gives. To jansson it looks like null.
extern json_t jinja_undefined;
#define UNDEFINED (&jinja_undefined)

// An object with this key, which is not UTF-8, is no dict. The key's value is true in a namespace,
// a macro's index, or the name of a function.
#define KIND_KEY "\xFF"

// ---- values.c -----------------------------------------------------------------------------------

_Noreturn void render_fail(renderer *r, nn_status code, const char *format, ...) PRINTF_LIKE(3, 4);
#define WRONG(r, ...) render_fail(r, NN_ERROR_FORMAT, __VA_ARGS__)
#define NOT_UNDERSTOOD(r, ...) render_fail(r, NN_ERROR_UNSUPPORTED, __VA_ARGS__)

void spend(renderer *r, size_t steps);
span text_of(renderer *r, json_t *string); // pays for one pass over it; fails for other values
json_int_t integer_of(renderer *r, json_t *value);

json_t *pooled(renderer *r, json_t *fresh);
void drain_pool(renderer *r, int32_t kept);
json_t *new_string(renderer *r, span text);
json_t *new_integer(renderer *r, json_int_t value);
json_t *new_real(renderer *r, double value);
json_t *new_function(renderer *r, json_t *kind);
void add_item(renderer *r, json_t *list, json_t *item);
void set_member(renderer *r, json_t *object, const char *key, json_t *member);
const char *key_of(renderer *r, json_t *value);

// Returns a value that may go inside another: one that cannot make a cycle or a very deep tree.
json_t *storable(renderer *r, json_t *value);

bool is_none(const json_t *value);
bool is_dict(const json_t *value);
bool is_numeric(const json_t *value); // as in Python, a boolean is
bool is_truthy(const json_t *value);  // NULL, an argument that was not given, is not
double numeric_value(const json_t *value);
const char *type_of(const json_t *value); // "a string"

bool values_equal(renderer *r, json_t *a, json_t *b);
int values_order(renderer *r, json_t *a, json_t *b);
bool value_contains(renderer *r, json_t *whole, json_t *part);
json_t *items_of(renderer *r, json_t *value); // the list that a loop goes through
json_t *item_at(renderer *r, json_t *whole, json_t *key);
json_t *attribute_of(renderer *r, json_t *whole, json_t *name);
json_t *slice_of(renderer *r, json_t *whole, json_t *bounds);
json_t *apply_operator(renderer *r, const char *sign, json_t *a, json_t *b);

// ---- print.c ------------------------------------------------------------------------------------

typedef struct json_style {
    const char *indent; // NULL: all on one line
    const char *comma;
    const char *colon;
    bool ascii;
    bool sorted;
    bool python; // as repr, not as json.dumps
} json_style;

void write_span(renderer *r, span text);
void write_character(renderer *r, uint32_t code);
void write_value(renderer *r, json_t *value); // as str
void write_styled(renderer *r, json_t *value, const json_style *style, int level);
json_t *take_written(renderer *r, size_t from); // what was written since `out` had that length
json_t *string_of(renderer *r, json_t *value);

// ---- Filters, tests, methods and functions ------------------------------------------------------

enum { MOST_PARAMETERS = 4 };

typedef struct invocation {
    json_t *self;                // what is filtered or tested, or whose method it is
    json_t *listed, *named;      // the arguments; each may be NULL
    json_t *at[MOST_PARAMETERS]; // the same by parameter: NULL if not given
    int variant;
} invocation;

// A table of these ends with one that has no name.
typedef struct builtin {
    const char *name;
    json_t *(*run)(renderer *r, const invocation *call);
    const char *parameters; // names, each followed by "!" if it is needed or else by "?"; NULL: any
    int variant;
} builtin;

extern const builtin jinja_filters[], jinja_string_filters[], jinja_tests[], jinja_functions[],
    jinja_dict_methods[], jinja_string_methods[];

const builtin *find_builtin(const builtin *table, const char *name);
json_t *run_builtin(renderer *r, const builtin *chosen, invocation call);
json_t *run_filter(renderer *r, const char *name, invocation call);
json_t *run_test(renderer *r, const char *name, invocation call);

static inline bool is_given(const json_t *argument)
{
    return argument && !is_none(argument);
}

json_t *pairs_of(renderer *r, json_t *dict);
json_t *sorted_by(renderer *r, json_t *items, json_t *keys, bool reversed); // stable

#endif
