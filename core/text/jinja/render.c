// Walks a parsed template: evaluates its expressions, and runs its statements.
#include "text/jinja/values.h"

#include <stdlib.h>

enum { DEEPEST_EVALUATION = 400 };

// A loop's turn, a macro and a captured block each have their own variables.
typedef struct scope {
    json_t *variables;
    const struct scope *outer;
} scope;

typedef enum outcome { GO_ON, LEAVE_LOOP, NEXT_TURN } outcome;

static json_t *evaluate(renderer *r, const scope *in, const syntax *node);
static outcome run_body(renderer *r, const scope *in, const syntax *first);

static scope inner_scope(renderer *r, const scope *outer)
{
    return (scope){pooled(r, json_object()), outer};
}

static const scope *scope_with(const scope *in, const char *name)
{
    while (in && !json_object_get(in->variables, name))
        in = in->outer;
    return in;
}

static void descend(renderer *r, const syntax *node)
{
    r->line = node->line;
    spend(r, 1);
    if (++r->depth > DEEPEST_EVALUATION)
        NOT_UNDERSTOOD(r, "is nested more than %d deep", DEEPEST_EVALUATION);
}

// ---- Expressions --------------------------------------------------------------------------------

static json_t *look_up(renderer *r, const scope *in, const char *name)
{
    const scope *holder = scope_with(in, name);
    if (holder) // held in the pool too, since the statement may set the variable anew
        return pooled(r, json_incref(json_object_get(holder->variables, name)));
    return find_builtin(jinja_functions, name) ? new_function(r, new_string(r, span_of(name)))
                                               : UNDEFINED;
}

static json_t *evaluate_defined(renderer *r, const scope *in, const syntax *node)
{
    json_t *value = evaluate(r, in, node);
    if (value == UNDEFINED)
        WRONG(r, "\"%.60s\" is undefined", node->name ? node->name : "[...]");
    return value;
}

static json_t *evaluate_list(renderer *r, const scope *in, const syntax *first)
{
    json_t *list = pooled(r, json_array());
    for (const syntax *item = first; item; item = item->next)
        add_item(r, list, storable(r, evaluate(r, in, item)));
    return list;
}

static json_t *evaluate_dict(renderer *r, const scope *in, const syntax *first)
{
    json_t *dict = pooled(r, json_object());
    for (const syntax *key = first; key; key = key->next->next) {
        const char *name = key_of(r, evaluate(r, in, key));
        set_member(r, dict, name, storable(r, evaluate(r, in, key->next)));
    }
    return dict;
}

static void add_named(renderer *r, invocation *call, const char *name, json_t *value)
{
    call->named = call->named ? call->named : pooled(r, json_object());
    set_member(r, call->named, name, value);
}

static void add_listed(renderer *r, invocation *call, json_t *value)
{
    call->listed = call->listed ? call->listed : pooled(r, json_array());
    add_item(r, call->listed, value);
}

static void add_spread(renderer *r, invocation *call, bool named, json_t *value)
{
    json_t *items = named ? pairs_of(r, value) : items_of(r, value);
    for (size_t i = 0; i < json_array_size(items); i++) {
        json_t *item = json_array_get(items, i);
        if (named)
            add_named(r, call, key_of(r, json_array_get(item, 0)), json_array_get(item, 1));
        else
            add_listed(r, call, item);
    }
}

static invocation gather(renderer *r, const scope *in, json_t *self, const syntax *node)
{
    invocation call = {.self = self};
    for (const syntax *argument = node->b; argument; argument = argument->next) {
        if (argument->kind == SYNTAX_KEYWORD)
            add_named(r, &call, argument->name, evaluate(r, in, argument->a));
        else if (argument->kind == SYNTAX_SPREAD)
            add_spread(r, &call, strcmp(argument->name, "**") == 0, evaluate(r, in, argument->a));
        else
            add_listed(r, &call, evaluate(r, in, argument));
    }
    r->line = node->line;
    return call;
}

static json_t *capture(renderer *r, const scope *inner, const syntax *body)
{
    size_t mark = r->out.length;
    run_body(r, inner, body);
    return take_written(r, mark);
}

static json_t *call_macro(renderer *r, const scope *home, const syntax *macro, invocation call)
{
    scope inner = inner_scope(r, home);
    size_t position = 0, used = 0;
    for (const syntax *parameter = macro->a; parameter; parameter = parameter->next) {
        json_t *value = json_array_get(call.listed, position++);
        value = value ? value : json_object_get(call.named, parameter->name);
        used += value != NULL;
        if (!value)
            value = parameter->a ? evaluate(r, &inner, parameter->a) : UNDEFINED;
        set_member(r, inner.variables, parameter->name, value);
    }
    if (used < json_array_size(call.listed) + json_object_size(call.named))
        WRONG(r, "the macro \"%.60s\" got an argument that it does not take", macro->name);
    return capture(r, &inner, macro->body);
}

static json_t *call_method(renderer *r, const scope *in, const syntax *node)
{
    const char *name = node->a->name;
    json_t *self = evaluate_defined(r, in, node->a->a);
    const builtin *method = json_is_string(self) ? find_builtin(jinja_string_methods, name)
                            : is_dict(self)      ? find_builtin(jinja_dict_methods, name)
                                                 : NULL;
    if (!method)
        NOT_UNDERSTOOD(r, "the method \"%.60s\" of %s is not understood", name, type_of(self));
    return run_builtin(r, method, gather(r, in, self, node));
}

static json_t *evaluate_call(renderer *r, const scope *in, const syntax *node)
{
    if (node->a->kind == SYNTAX_ATTRIBUTE)
        return call_method(r, in, node);
    if (node->a->kind != SYNTAX_NAME)
        NOT_UNDERSTOOD(r, "calling the result of an expression is not understood");
    const char *name = node->a->name;
    const scope *home = scope_with(in, name);
    json_t *kind = json_object_get(look_up(r, in, name), KIND_KEY);
    if (json_is_integer(kind))
        return call_macro(r, home, r->macros.items[json_integer_value(kind)],
                          gather(r, in, NULL, node));
    const builtin *function = home ? NULL : find_builtin(jinja_functions, name);
    if (!function)
        NOT_UNDERSTOOD(r, "the function \"%.60s\" is not understood", name);
    return run_builtin(r, function, gather(r, in, NULL, node));
}

// For a node that starts with the value of its `a`.
static json_t *evaluate_on(renderer *r, const scope *in, const syntax *node, json_t *a)
{
    switch (node->kind) {
    case SYNTAX_ATTRIBUTE: // held in the pool too, since a macro may set it anew
        return pooled(r, json_incref(attribute_of(r, a, node->value)));
    case SYNTAX_ITEM:
        return pooled(r, json_incref(item_at(r, a, evaluate(r, in, node->b))));
    case SYNTAX_SLICE:
        return slice_of(r, a, evaluate_list(r, in, node->b));
    case SYNTAX_FILTER:
        return run_filter(r, node->name, gather(r, in, a, node));
    case SYNTAX_TEST:
        return run_test(r, node->name, gather(r, in, a, node));
    case SYNTAX_OPERATOR:
        return apply_operator(r, node->name, a, evaluate(r, in, node->b));
    case SYNTAX_NOT:
        return json_boolean(!is_truthy(a));
    case SYNTAX_AND:
        return is_truthy(a) ? evaluate(r, in, node->b) : a;
    case SYNTAX_OR:
        return is_truthy(a) ? a : evaluate(r, in, node->b);
    default: // a choice
        if (is_truthy(a))
            return evaluate(r, in, node->b);
        return node->c ? evaluate(r, in, node->c) : UNDEFINED;
    }
}

static json_t *evaluate_node(renderer *r, const scope *in, const syntax *node)
{
    switch (node->kind) {
    case SYNTAX_CONSTANT:
        return node->value;
    case SYNTAX_NAME:
        return look_up(r, in, node->name);
    case SYNTAX_LIST:
        return evaluate_list(r, in, node->a);
    case SYNTAX_DICT:
        return evaluate_dict(r, in, node->a);
    case SYNTAX_CALL:
        return evaluate_call(r, in, node);
    case SYNTAX_CAPTURE:
        return capture(r, (scope[]){inner_scope(r, in)}, node->a);
    case SYNTAX_ATTRIBUTE:
    case SYNTAX_ITEM:
    case SYNTAX_SLICE:
        return evaluate_on(r, in, node, evaluate_defined(r, in, node->a));
    default:
        return evaluate_on(r, in, node, evaluate(r, in, node->a));
    }
}

static json_t *evaluate(renderer *r, const scope *in, const syntax *node)
{
    descend(r, node);
    json_t *value = evaluate_node(r, in, node);
    r->depth--;
    return value;
}

// ---- Statements ---------------------------------------------------------------------------------

static void assign(renderer *r, const scope *in, const syntax *target, json_t *value)
{
    if (target->kind == SYNTAX_NAME) {
        set_member(r, in->variables, target->name, value);
    } else if (target->kind == SYNTAX_LIST) {
        json_t *items = items_of(r, value);
        size_t count = 0;
        for (const syntax *part = target->a; part; part = part->next, count++)
            if (count < json_array_size(items))
                assign(r, in, part, json_array_get(items, count));
        if (count != json_array_size(items))
            WRONG(r, "%zu values cannot be given to %zu names", json_array_size(items), count);
    } else {
        json_t *holder = target->kind == SYNTAX_ATTRIBUTE ? evaluate(r, in, target->a) : NULL;
        if (!json_is_true(json_object_get(holder, KIND_KEY)))
            WRONG(r, "only a name or an attribute of a namespace can be set");
        set_member(r, holder, target->name, storable(r, value));
    }
}

static json_t *chosen_items(renderer *r, const scope *in, const syntax *loop)
{
    json_t *items = items_of(r, evaluate(r, in, loop->b));
    if (!loop->c)
        return items;
    json_t *chosen = pooled(r, json_array());
    scope inner = inner_scope(r, in);
    for (size_t i = 0; i < json_array_size(items); i++) {
        assign(r, &inner, loop->a, json_array_get(items, i));
        if (is_truthy(evaluate(r, &inner, loop->c)))
            add_item(r, chosen, json_array_get(items, i));
    }
    return chosen;
}

static json_t *describe_turn(renderer *r, json_t *items, size_t turn)
{
    enum { STEPS = 30 };
    json_int_t at = (json_int_t)turn, count = (json_int_t)json_array_size(items);
    spend(r, STEPS);
    return pooled(r, json_pack("{sI sI sI sI sI si si sb sb sO* sO*}", "index", at + 1, "index0",
                               at, "revindex", count - at, "revindex0", count - at - 1, "length",
                               count, "depth", 1, "depth0", 0, "first", at == 0, "last",
                               at == count - 1, "previtem", json_array_get(items, turn - 1),
                               "nextitem", json_array_get(items, turn + 1)));
}

// As in Jinja, the `else` runs unless some turn came to the end of the body.
static outcome run_loop(renderer *r, const scope *in, const syntax *loop)
{
    json_t *items = chosen_items(r, in, loop);
    bool completed = false;
    outcome last = GO_ON;
    for (size_t i = 0; last != LEAVE_LOOP && i < json_array_size(items); i++) {
        int32_t kept = r->pool.count;
        scope turn = inner_scope(r, in);
        set_member(r, turn.variables, "loop", describe_turn(r, items, i));
        assign(r, &turn, loop->a, json_array_get(items, i));
        last = run_body(r, &turn, loop->body);
        completed |= last == GO_ON;
        drain_pool(r, kept);
    }
    return completed ? GO_ON : run_body(r, (scope[]){inner_scope(r, in)}, loop->otherwise);
}

static void define_macro(renderer *r, const scope *in, const syntax *macro)
{
    set_member(r, in->variables, macro->name, new_function(r, new_integer(r, r->macros.count)));
    if (!PUSH(r->to, r->macros, macro))
        longjmp(r->escape, 1);
}

static outcome run_statement(renderer *r, const scope *in, const syntax *node)
{
    switch (node->kind) {
    case SYNTAX_IF:
        return run_body(r, in, is_truthy(evaluate(r, in, node->a)) ? node->b : node->c);
    case SYNTAX_FOR:
        return run_loop(r, in, node);
    case SYNTAX_BREAK:
        return LEAVE_LOOP;
    case SYNTAX_CONTINUE:
        return NEXT_TURN;
    case SYNTAX_SET:
        assign(r, in, node->a, evaluate(r, in, node->b));
        return GO_ON;
    case SYNTAX_MACRO:
        define_macro(r, in, node);
        return GO_ON;
    default:
        write_value(r, evaluate(r, in, node->a));
        return GO_ON;
    }
}

static outcome run_body(renderer *r, const scope *in, const syntax *first)
{
    outcome result = GO_ON;
    for (const syntax *node = first; node && result == GO_ON; node = node->next) {
        int32_t kept = r->pool.count;
        descend(r, node);
        result = run_statement(r, in, node);
        r->depth--;
        drain_pool(r, kept);
    }
    return result;
}

static json_t *run_template(renderer *r, const jinja_template *parsed, json_t *variables)
{
    if (setjmp(r->escape))
        return NULL;
    scope given = {variables, NULL};
    return json_incref(capture(r, (scope[]){inner_scope(r, &given)}, parsed->body));
}

json_t *jinja_render(const reporter *to, const jinja_template *parsed, json_t *variables)
{
    renderer r = {.to = to, .line = 1};
    json_t *text = run_template(&r, parsed, variables);
    drain_pool(&r, 0);
    free(r.pool.items);
    free(r.macros.items);
    free(r.out.text);
    return text;
}
