// Parses expressions, from those that bind tightest to those that bind loosest.
#include "text/jinja/syntax.h"

static syntax *named(syntax *node, const char *name)
{
    node->name = name;
    return node;
}

// Items with commas between them, and perhaps one after them, up to and with `close`.
static syntax *parse_items(parser *p, const char *close, syntax *(*parse_item)(parser *p))
{
    syntax *first = NULL;
    for (syntax **last = &first; !scan_takes(p, close);) {
        if (first && !scan_takes(p, ","))
            parser_expected(p, format_short("\",\" or \"%s\"", close).text);
        if (first && scan_takes(p, close))
            break;
        for (*last = parse_item(p); *last;)
            last = &(*last)->next;
    }
    return first;
}

static syntax *parse_pair(parser *p)
{
    syntax *key = parse_expression(p);
    scan_expect(p, ":");
    key->next = parse_expression(p);
    return key;
}

static syntax *parse_argument(parser *p)
{
    const char *stars = scan_takes(p, "**") ? "**" : scan_takes(p, "*") ? "*" : NULL;
    if (stars)
        return named(new_syntax(p, SYNTAX_SPREAD, parse_expression(p), NULL), stars);
    syntax *value = parse_expression(p);
    if (value->kind != SYNTAX_NAME || !scan_takes(p, "="))
        return value;
    return named(new_syntax(p, SYNTAX_KEYWORD, parse_expression(p), NULL), value->name);
}

syntax *parse_arguments(parser *p)
{
    return parse_items(p, ")", parse_argument);
}

syntax *parse_tuple(parser *p, syntax *(*parse_item)(parser *p))
{
    syntax *first = parse_item(p);
    if (!scan_sees(p, ","))
        return first;
    for (syntax *last = first; scan_takes(p, ",") && !scan_sees(p, ")"); last = last->next)
        last->next = parse_item(p);
    return new_syntax(p, SYNTAX_LIST, first, NULL);
}

static syntax *parse_primary(parser *p)
{
    syntax *literal = scan_literal(p);
    if (literal)
        return literal;
    if (scan_takes(p, "true") || scan_takes(p, "True"))
        return new_constant(p, json_true());
    if (scan_takes(p, "false") || scan_takes(p, "False"))
        return new_constant(p, json_false());
    if (scan_takes(p, "none") || scan_takes(p, "None"))
        return new_constant(p, json_null());
    if (scan_takes(p, "["))
        return new_syntax(p, SYNTAX_LIST, parse_items(p, "]", parse_expression), NULL);
    if (scan_takes(p, "{"))
        return new_syntax(p, SYNTAX_DICT, parse_items(p, "}", parse_pair), NULL);
    if (scan_takes(p, "(")) {
        syntax *inner = scan_sees(p, ")") ? new_syntax(p, SYNTAX_LIST, NULL, NULL)
                                          : parse_tuple(p, parse_expression);
        scan_expect(p, ")");
        return inner;
    }
    if (!scan_sees_name(p))
        parser_expected(p, "a value");
    return named(new_syntax(p, SYNTAX_NAME, NULL, NULL), scan_name(p));
}

static syntax *parse_bound(parser *p)
{
    bool absent = scan_sees(p, ":") || scan_sees(p, "]");
    return absent ? new_constant(p, json_null()) : parse_expression(p);
}

static syntax *parse_subscript(parser *p, syntax *whole)
{
    syntax *node = new_syntax(p, SYNTAX_ITEM, whole, parse_bound(p));
    if (scan_takes(p, ":")) {
        node->kind = SYNTAX_SLICE;
        node->b->next = parse_bound(p);
        node->b->next->next = scan_takes(p, ":") ? parse_bound(p) : new_constant(p, json_null());
    }
    scan_expect(p, "]");
    return node;
}

static syntax *parse_attribute(parser *p, syntax *whole)
{
    syntax *index = scan_literal(p);
    if (index)
        return new_syntax(p, SYNTAX_ITEM, whole, index);
    syntax *node = named(new_syntax(p, SYNTAX_ATTRIBUTE, whole, NULL), scan_name(p));
    node->value = new_constant(p, json_string(node->name))->value;
    return node;
}

syntax *parse_postfix(parser *p)
{
    for (syntax *node = parse_primary(p);;) {
        if (scan_takes(p, "."))
            node = parse_attribute(p, node);
        else if (scan_takes(p, "["))
            node = parse_subscript(p, node);
        else if (scan_takes(p, "("))
            node = new_syntax(p, SYNTAX_CALL, node, parse_arguments(p));
        else
            return node;
    }
}

syntax *parse_filter(parser *p, syntax *input)
{
    syntax *node = named(new_syntax(p, SYNTAX_FILTER, input, NULL), scan_name(p));
    if (scan_takes(p, "("))
        node->b = parse_arguments(p);
    return node;
}

// One argument needs no parentheses: x is divisibleby 3.
static syntax *parse_test(parser *p, syntax *input)
{
    bool negated = scan_takes(p, "not");
    syntax *node = named(new_syntax(p, SYNTAX_TEST, input, NULL), scan_name(p));
    bool ends = scan_sees(p, "else") || scan_sees(p, "or") || scan_sees(p, "and");
    if (scan_takes(p, "("))
        node->b = parse_arguments(p);
    else if (!ends && (scan_sees_name(p) || is_digit(*p->at) || strspn(p->at, "'\"[{")))
        node->b = parse_postfix(p);
    return negated ? new_syntax(p, SYNTAX_NOT, node, NULL) : node;
}

static syntax *parse_signed(parser *p)
{
    int sign = scan_takes(p, "-") ? -1 : scan_takes(p, "+");
    if (!sign)
        return parse_postfix(p);
    parser_descend(p);
    syntax *factor = new_constant(p, json_integer(sign));
    syntax *node = named(new_syntax(p, SYNTAX_OPERATOR, factor, parse_signed(p)), "*");
    p->depth--;
    return node;
}

static syntax *parse_filtered(parser *p)
{
    for (syntax *node = parse_signed(p);;) {
        if (scan_takes(p, "|"))
            node = parse_filter(p, node);
        else if (scan_takes(p, "is"))
            node = parse_test(p, node);
        else
            return node;
    }
}

static const char *take_one_of(parser *p, const char *const *tokens)
{
    while (*tokens && !scan_takes(p, *tokens))
        tokens++;
    return *tokens;
}

static syntax *parse_arithmetic(parser *p, int level)
{
    static const char *const levels[][5] = {{"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}};
    if (level == COUNT_OF(levels))
        return parse_filtered(p);
    syntax *node = parse_arithmetic(p, level + 1);
    for (const char *sign; (sign = take_one_of(p, levels[level]));)
        node = named(new_syntax(p, SYNTAX_OPERATOR, node, parse_arithmetic(p, level + 1)), sign);
    return node;
}

// Comparisons are tests of the same names, and a < b < c means a < b and b < c.
static syntax *parse_comparison(parser *p)
{
    static const char *const signs[] = {"==", "!=", "<", "<=", ">", ">=", "in", NULL};
    syntax *left = parse_arithmetic(p, 0);
    for (syntax *all = NULL;;) {
        bool negated = scan_takes(p, "not");
        if (negated && !scan_sees(p, "in"))
            parser_expected(p, "\"in\"");
        const char *sign = take_one_of(p, signs);
        if (!sign)
            return all ? all : left;
        syntax *right = parse_arithmetic(p, 0);
        syntax *test = named(new_syntax(p, SYNTAX_TEST, left, right), sign);
        test = negated ? new_syntax(p, SYNTAX_NOT, test, NULL) : test;
        all = all ? new_syntax(p, SYNTAX_AND, all, test) : test;
        left = right;
    }
}

static syntax *parse_not(parser *p)
{
    parser_descend(p);
    syntax *node =
        scan_takes(p, "not") ? new_syntax(p, SYNTAX_NOT, parse_not(p), NULL) : parse_comparison(p);
    p->depth--;
    return node;
}

static syntax *parse_and(parser *p)
{
    syntax *node = parse_not(p);
    while (scan_takes(p, "and"))
        node = new_syntax(p, SYNTAX_AND, node, parse_not(p));
    return node;
}

syntax *parse_condition(parser *p)
{
    syntax *node = parse_and(p);
    while (scan_takes(p, "or"))
        node = new_syntax(p, SYNTAX_OR, node, parse_and(p));
    return node;
}

syntax *parse_expression(parser *p)
{
    syntax *node = parse_condition(p);
    while (scan_takes(p, "if")) {
        node = new_syntax(p, SYNTAX_CHOICE, parse_condition(p), node);
        parser_descend(p);
        node->c = scan_takes(p, "else") ? parse_expression(p) : NULL;
        p->depth--;
    }
    return node;
}
