// A parsed template, and the parser's state.
#ifndef TEXT_JINJA_SYNTAX_H
#define TEXT_JINJA_SYNTAX_H

#include "text/jinja/jinja.h"

#include <setjmp.h>

// Beside each kind, what it has. Any part may start a list, which is linked by `next`.
typedef enum syntax_kind {
    SYNTAX_CONSTANT,  // value
    SYNTAX_NAME,      // name
    SYNTAX_LIST,      // [a...], or a tuple
    SYNTAX_DICT,      // {a...}: keys and values in turn
    SYNTAX_ATTRIBUTE, // a.value, which is also the name
    SYNTAX_ITEM,      // a[b]
    SYNTAX_SLICE,     // a[b...]: start, stop and step
    SYNTAX_CALL,      // a(b...)
    SYNTAX_KEYWORD,   // name=a, among arguments or parameters
    SYNTAX_SPREAD,    // *a or **a, among arguments; the name is the sign
    SYNTAX_FILTER,    // a|name(b...)
    SYNTAX_TEST,      // a is name(b...)
    SYNTAX_OPERATOR,  // a name b
    SYNTAX_NOT,       // not a
    SYNTAX_AND,       // a and b
    SYNTAX_OR,        // a or b
    SYNTAX_CHOICE,    // b if a else c
    SYNTAX_CAPTURE,   // the text that the statements a... print

    SYNTAX_PRINT,    // {{ a }}, or plain text
    SYNTAX_IF,       // if a: b... else: c...
    SYNTAX_FOR,      // for a in b if c: body... else: otherwise...
    SYNTAX_SET,      // set a = b
    SYNTAX_MACRO,    // macro name(a...): body...
    SYNTAX_BREAK,    // leaves the loop
    SYNTAX_CONTINUE, // goes to its next item
} syntax_kind;

typedef struct syntax {
    syntax_kind kind;
    int line;
    const char *name;
    json_t *value;
    struct syntax *a, *b, *c, *body, *otherwise;
    struct syntax *next;
} syntax;

struct jinja_template {
    heap memory;
    region nodes;
    json_t *constants; // owns the nodes' values
    syntax *body;
};

// A failure jumps to `escape`. All that was allocated belongs to the template by then.
typedef struct parser {
    const reporter *to;
    jinja_template *result;
    const char *start, *at, *end; // of the source, which ends with a zero
    const char *counted;          // `line` is the line of this place
    int line;
    int depth;
    int loops; // around this place, in its macro or block
    jmp_buf escape;
} parser;

// ---- scan.c: each skips the spaces before what it reads -----------------------------------------

_Noreturn void parser_fail(parser *p, nn_status code, const char *format, ...) PRINTF_LIKE(3, 4);
_Noreturn void parser_expected(parser *p, const char *what);
void parser_descend(parser *p); // the caller takes one off `depth` when it is done

void *parser_allocate(parser *p, size_t bytes);
syntax *new_syntax(parser *p, syntax_kind kind, syntax *a, syntax *b);
syntax *new_constant(parser *p, json_t *value); // takes the value over

bool scan_sees(parser *p, const char *token); // a whole word or sign, which it leaves there
bool scan_takes(parser *p, const char *token);
void scan_expect(parser *p, const char *token);
bool scan_sees_name(parser *p);
const char *scan_name(parser *p);
syntax *scan_literal(parser *p); // a string or a number; NULL if neither is there

// ---- expressions.c ------------------------------------------------------------------------------

syntax *parse_expression(parser *p);
syntax *parse_condition(parser *p);                               // one that stops before an `if`
syntax *parse_tuple(parser *p, syntax *(*parse_item)(parser *p)); // or one item with no comma
syntax *parse_arguments(parser *p);                               // after their "("
syntax *parse_filter(parser *p, syntax *input);                   // after its "|"
syntax *parse_postfix(parser *p);

// ---- strings.c ----------------------------------------------------------------------------------

typedef enum text_side { SIDE_LEFT = 1, SIDE_RIGHT = 2, SIDE_BOTH = 3 } text_side;

// Python's strip: without these characters, or if that is NULL without white space.
span stripped(span text, text_side sides, const span *characters);

#endif
