// Parses a template's text and tags, with the white space of trim_blocks and lstrip_blocks.
#include "text/jinja/syntax.h"

#include <stdlib.h>

enum { LONGEST_SOURCE = 1 << 20 };

static syntax *parse_body(parser *p, const char *closing);

// ---- Text and the edges of tags -----------------------------------------------------------------

static const char *next_tag(const parser *p, const char *from)
{
    while ((from = strchr(from, '{')) && !strspn(from + 1, "{%#"))
        from++;
    return from ? from : p->end;
}

static const char *after_opening(const char *tag)
{
    return tag + 2 + (tag[2] == '-' || tag[2] == '+');
}

// The text up to a tag, less the spaces that the tag takes with it. NULL if there is none.
static syntax *parse_text(parser *p, const char *tag)
{
    span text = {p->at, (size_t)(tag - p->at)};
    span bare = stripped(text, SIDE_RIGHT, NULL);
    if (tag < p->end && tag[2] == '-') {
        text = bare;
    } else if (tag < p->end && tag[1] != '{' && tag[2] != '+') {
        const char *newline = memrchr(bare.text + bare.length, '\n', text.length - bare.length);
        if (newline)
            text.length = (size_t)(newline + 1 - text.text);
        else if (!bare.length && (p->at == p->start || p->at[-1] == '\n'))
            text.length = 0;
    }
    p->at = tag;
    if (!text.length)
        return NULL;
    syntax *constant = new_constant(p, json_stringn_nocheck(text.text, text.length));
    return new_syntax(p, SYNTAX_PRINT, constant, NULL);
}

// `sign` stood before the two characters that closed the tag.
static void skip_after_tag(parser *p, char sign, bool is_block)
{
    if (sign == '-')
        p->at = stripped((span){p->at, (size_t)(p->end - p->at)}, SIDE_LEFT, NULL).text;
    else if (is_block && sign != '+' && *p->at == '\n')
        p->at++;
}

static void close_block(parser *p)
{
    char sign = scan_takes(p, "-%}") ? '-' : scan_takes(p, "+%}") ? '+' : 0;
    if (!sign)
        scan_expect(p, "%}");
    skip_after_tag(p, sign, true);
}

static void skip_comment(parser *p)
{
    const char *close = strstr(p->at, "#}");
    if (!close)
        parser_fail(p, NN_ERROR_FORMAT, "a comment has no end");
    char sign = close > p->at ? close[-1] : 0;
    p->at = close + 2;
    skip_after_tag(p, sign, true);
}

static syntax *parse_print(parser *p)
{
    syntax *node = new_syntax(p, SYNTAX_PRINT, parse_tuple(p, parse_expression), NULL);
    if (scan_takes(p, "-}}"))
        skip_after_tag(p, '-', false);
    else if (has_prefix(p->at, "}}"))
        p->at += 2;
    else
        parser_expected(p, "\"}}\"");
    return node;
}

// ---- Statements: each starts after its name, and stops before its last "%}" ---------------------

// Statements that no `break` may leave, with their closing word.
static syntax *parse_closed_body(parser *p, const char *closing)
{
    int loops = p->loops;
    p->loops = 0;
    syntax *body = parse_body(p, closing);
    scan_expect(p, closing);
    p->loops = loops;
    return body;
}

static syntax *parse_if(parser *p)
{
    syntax *first = NULL;
    syntax **last = &first;
    do {
        *last = new_syntax(p, SYNTAX_IF, parse_condition(p), NULL);
        (*last)->b = parse_body(p, "endif");
        last = &(*last)->c;
    } while (scan_takes(p, "elif"));
    if (scan_takes(p, "else"))
        *last = parse_body(p, "endif");
    scan_expect(p, "endif");
    return first;
}

static syntax *parse_for(parser *p)
{
    syntax *node = new_syntax(p, SYNTAX_FOR, parse_tuple(p, parse_postfix), NULL);
    scan_expect(p, "in");
    node->b = parse_tuple(p, parse_condition);
    if (scan_takes(p, "if"))
        node->c = parse_expression(p);
    if (scan_sees(p, "recursive"))
        parser_fail(p, NN_ERROR_UNSUPPORTED, "a \"recursive\" loop is not understood");
    p->loops++;
    node->body = parse_body(p, "endfor");
    p->loops--;
    if (scan_takes(p, "else"))
        node->otherwise = parse_body(p, "endfor");
    scan_expect(p, "endfor");
    return node;
}

// The text of a block, through any filters that its tag names.
static syntax *parse_capture(parser *p, bool filtered, const char *closing)
{
    syntax *capture = new_syntax(p, SYNTAX_CAPTURE, NULL, NULL);
    syntax *value = filtered ? parse_filter(p, capture) : capture;
    while (scan_takes(p, "|"))
        value = parse_filter(p, value);
    capture->a = parse_closed_body(p, closing);
    return value;
}

static syntax *parse_set(parser *p)
{
    syntax *node = new_syntax(p, SYNTAX_SET, parse_tuple(p, parse_postfix), NULL);
    node->b =
        scan_takes(p, "=") ? parse_tuple(p, parse_expression) : parse_capture(p, false, "endset");
    return node;
}

static syntax *parse_macro(parser *p)
{
    syntax *node = new_syntax(p, SYNTAX_MACRO, NULL, NULL);
    node->name = scan_name(p);
    scan_expect(p, "(");
    node->a = parse_arguments(p);
    for (const syntax *parameter = node->a; parameter; parameter = parameter->next)
        if (parameter->kind != SYNTAX_NAME && parameter->kind != SYNTAX_KEYWORD)
            parser_fail(p, NN_ERROR_FORMAT, "a parameter of \"%s\" is not a name", node->name);
    node->body = parse_closed_body(p, "endmacro");
    return node;
}

static syntax *parse_filter_block(parser *p)
{
    return new_syntax(p, SYNTAX_PRINT, parse_capture(p, true, "endfilter"), NULL);
}

static syntax *parse_generation(parser *p)
{
    return new_syntax(p, SYNTAX_PRINT, parse_capture(p, false, "endgeneration"), NULL);
}

static syntax *parse_jump(parser *p, syntax_kind kind)
{
    if (!p->loops)
        parser_fail(p, NN_ERROR_FORMAT, "\"break\" or \"continue\" is outside a loop");
    return new_syntax(p, kind, NULL, NULL);
}

static syntax *parse_break(parser *p)
{
    return parse_jump(p, SYNTAX_BREAK);
}

static syntax *parse_continue(parser *p)
{
    return parse_jump(p, SYNTAX_CONTINUE);
}

static syntax *parse_statement(parser *p)
{
    static const struct {
        const char *name;
        syntax *(*parse)(parser *p);
    } statements[] = {{"if", parse_if},
                      {"for", parse_for},
                      {"set", parse_set},
                      {"macro", parse_macro},
                      {"filter", parse_filter_block},
                      {"generation", parse_generation},
                      {"break", parse_break},
                      {"continue", parse_continue}};
    const char *name = scan_name(p);
    for (int32_t i = 0; i < COUNT_OF(statements); i++)
        if (strcmp(name, statements[i].name) == 0) {
            syntax *node = statements[i].parse(p);
            close_block(p);
            return node;
        }
    parser_fail(p, NN_ERROR_UNSUPPORTED, "the tag \"%.60s\" is not understood here", name);
}

static bool sees_end_of_body(parser *p)
{
    return scan_sees(p, "else") || scan_sees(p, "elif") || has_prefix(p->at, "end");
}

// Closes the tag that opens a body, and stops before the word that ends it. With no `closing` word
// it reads the whole template.
static syntax *parse_body(parser *p, const char *closing)
{
    if (closing)
        close_block(p);
    parser_descend(p);
    syntax *first = NULL;
    for (syntax **last = &first;;) {
        const char *tag = next_tag(p, p->at);
        if ((*last = parse_text(p, tag)))
            last = &(*last)->next;
        if (tag == p->end && closing)
            parser_expected(p, format_short("\"%s\"", closing).text);
        if (tag == p->end)
            break;
        p->at = after_opening(tag);
        if (tag[1] == '#') {
            skip_comment(p);
            continue;
        }
        if (tag[1] == '%' && closing && sees_end_of_body(p))
            break;
        *last = tag[1] == '{' ? parse_print(p) : parse_statement(p);
        last = &(*last)->next;
    }
    p->depth--;
    return first;
}

// ---- Templates ----------------------------------------------------------------------------------

// Every kind of line end becomes "\n", and the last one goes.
static void take_source(parser *p, span source)
{
    take_start(&source, "\xEF\xBB\xBF");
    char *text = parser_allocate(p, source.length + 1);
    size_t length = 0;
    for (size_t i = 0; i < source.length; i++)
        if (source.text[i] != '\n' || !i || source.text[i - 1] != '\r')
            text[length++] = source.text[i] == '\r' ? '\n' : source.text[i];
    if (length && text[length - 1] == '\n')
        text[--length] = '\0';
    p->start = p->at = p->counted = text;
    p->end = text + length;
}

static bool parse_source(parser *p, span source)
{
    if (setjmp(p->escape))
        return false;
    take_source(p, source);
    p->result->body = parse_body(p, NULL);
    return true;
}

static bool check_source(const reporter *to, span source)
{
    if (source.length > LONGEST_SOURCE)
        return FAIL(to, NN_ERROR_UNSUPPORTED, "is longer than %d bytes", LONGEST_SOURCE);
    return (utf8_is_valid(source) && !memchr(source.text, 0, source.length)) ||
           BAD_FILE(to, "is not text in UTF-8");
}

jinja_template *jinja_parse(const reporter *to, span source)
{
    jinja_template *parsed = check_source(to, source) ? allocate(to, 1, sizeof *parsed) : NULL;
    if (!parsed)
        return NULL;
    parsed->memory = HEAP_OF(to);
    parsed->nodes.memory = &parsed->memory;
    parsed->constants = json_array();
    bool good = parse_source(&(parser){.to = to, .result = parsed, .line = 1}, source);
    parsed->memory.user = NULL; // freeing reports nothing
    if (good)
        return parsed;
    jinja_free(parsed);
    return NULL;
}

void jinja_free(jinja_template *parsed)
{
    if (!parsed)
        return;
    region_free(&parsed->nodes);
    json_decref(parsed->constants);
    free(parsed);
}
