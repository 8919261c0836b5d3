// Finds a fixed text, a kind of character, or a regular expression.
#include "text/tokenizer/finder.h"

#include "text/tokenizer/passage.h"
#include "text/tokenizer/unicode.h"

#include <stdlib.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

// One match may take this much backtracking, and a little more for each byte of the text.
enum { MATCH_STEPS = 10000000, MATCH_STEPS_PER_BYTE = 8 };

typedef struct expression {
    pcre2_code *code;
    pcre2_match_data *match;
    pcre2_match_context *limits;
    char *copy; // of the text, with stand-ins for the characters that PCRE2 may not know
    size_t copy_capacity;
} expression;

// ---- From Oniguruma's syntax to PCRE2's ---------------------------------------------------------

#define WORD_CHARACTERS                                                                            \
    "\\p{L}\\p{M}\\p{Nd}\\p{Nl}\\p{Pc}\\x{24B6}-\\x{24E9}\\x{1F130}-\\x{1F149}"                    \
    "\\x{1F150}-\\x{1F169}\\x{1F170}-\\x{1F189}"
// Outside brackets, Oniguruma also counts Latin-1's superscripts and fractions.
#define WORD_CLASS WORD_CHARACTERS "\\xB2\\xB3\\xB9\\xBC-\\xBE"
#define WORD "[" WORD_CLASS "]"

static const struct {
    const char *theirs;
    const char *outside; // of brackets; NULL where it is refused
    const char *inside;
} escapes[] = {
    {"\\w", WORD, WORD_CHARACTERS},
    {"\\W", "[^" WORD_CLASS "]", NULL},
    {"\\b", "(?:(?<=" WORD ")(?!" WORD ")|(?<!" WORD ")(?=" WORD "))", "\\x08"},
    {"\\h", "[0-9A-Fa-f]", "0-9A-Fa-f"},
    {"\\v", "\\x0B", "\\x0B"},
};

typedef struct translation {
    const reporter *to;
    span rest;
    text_buffer out;
    int depth; // of brackets
} translation;

static bool write_as(translation *self, size_t bytes, const char *replacement)
{
    if (replacement)
        buffer_print(self->to, &self->out, "%s", replacement);
    else
        buffer_print(self->to, &self->out, "%.*s", (int)bytes, self->rest.text);
    self->rest.text += bytes;
    self->rest.length -= bytes;
    return true;
}

static bool keep(translation *self, size_t bytes)
{
    return write_as(self, bytes, NULL);
}

static bool translate_property(translation *self)
{
    const char *name = self->rest.text + strlen("\\p{");
    size_t length = self->rest.text[2] == '{' ? strcspn(name, "}") : 0;
    if (!length || !name[length])
        return false;
    if (length <= 2 && strchr("LMNPSZ", name[0]))
        return keep(self, strlen("\\p{}") + length);
    // A bare script's name would also match what that script shares with others.
    short_text script = format_short("%.3ssc:%.*s}", self->rest.text, (int)length, name);
    bool is_category = length <= 2 && name[0] == 'C';
    return write_as(self, strlen("\\p{}") + length, is_category ? NULL : script.text);
}

static bool translate_escape(translation *self)
{
    const char *at = self->rest.text;
    for (int32_t i = 0; i < COUNT_OF(escapes); i++) {
        const char *ours = self->depth ? escapes[i].inside : escapes[i].outside;
        if (has_prefix(at, escapes[i].theirs))
            return ours && write_as(self, 2, ours);
    }
    if (at[1] == 'p' || at[1] == 'P')
        return translate_property(self);
    if (at[1] == 'u' && strspn(at + 2, "0123456789ABCDEFabcdef") >= 4)
        return write_as(self, 6, format_short("\\x{%.4s}", at + 2).text);
    if (at[1] == 'x' && at[2] == '{' && strchr(at, '}'))
        return keep(self, strcspn(at, "}") + 1);
    if (at[1] == 'x') // above 7F it is a byte, and not a character
        return at[2] >= '0' && at[2] <= '7' && keep(self, 2);
    bool is_word = is_ascii_letter(at[1]) || is_digit(at[1]);
    return at[1] && (!is_word || strchr("sSdDrntfaeAzZ", at[1])) && keep(self, 2);
}

// Brackets within brackets add their characters.
static bool translate_inside_brackets(translation *self)
{
    const char *at = self->rest.text;
    if (has_prefix(at, "&&") || has_prefix(at, "[:") || has_prefix(at, "[^") ||
        has_prefix(at, "[-") || has_prefix(at, "[]"))
        return false;
    if (*at == '[' || (*at == ']' && self->depth > 1)) {
        self->depth += *at == '[' ? 1 : -1;
        return !has_prefix(at, "]-") && write_as(self, 1, "");
    }
    if (has_prefix(at, "-]"))
        return write_as(self, 1, "\\-");
    self->depth -= *at == ']';
    return keep(self, 1);
}

static bool translate_next(translation *self)
{
    static const char *const groups[] = {"(?:", "(?i:", "(?=", "(?!", "(?<=", "(?<!", "(?>"};
    const char *at = self->rest.text;
    if (!*at)
        return write_as(self, 1, "\\x00");
    if (*at == '\\')
        return translate_escape(self);
    if (self->depth)
        return translate_inside_brackets(self);
    if (*at == '[') {
        size_t opening = 1 + (at[1] == '^');
        self->depth = 1;
        return keep(self, opening + (at[opening] == ']'));
    }
    if (has_prefix(at, "{,") && is_digit(at[2]))
        return write_as(self, 2, "{0,");
    if (has_prefix(at, "}+") || has_prefix(at, "(*"))
        return false;
    if (*at == '{' && is_digit(at[1]) && has_prefix(at + 1 + strspn(at + 1, "0123456789"), "}?"))
        return false;
    for (int32_t i = 0; i < COUNT_OF(groups); i++)
        if (has_prefix(at, groups[i]))
            return keep(self, strlen(groups[i]));
    if (has_prefix(at, "(?i)") && !self->out.length)
        return keep(self, strlen("(?i)"));
    return !has_prefix(at, "(?") && keep(self, 1);
}

// ---- Compiling and searching --------------------------------------------------------------------

static short_text pcre_message(int code)
{
    short_text message = {""};
    pcre2_get_error_message(code, (PCRE2_UCHAR *)message.text, sizeof message.text);
    return message;
}

static bool compile(const reporter *to, expression *self, const char *translated, span pattern)
{
    int error = 0;
    PCRE2_SIZE place = 0;
    self->code = pcre2_compile((PCRE2_SPTR)translated, PCRE2_ZERO_TERMINATED,
                               PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE, &error, &place, NULL);
    if (!self->code && error != PCRE2_ERROR_HEAP_FAILED)
        return FAIL(to, NN_ERROR_UNSUPPORTED, "the Regex \"%.*s\" is not understood: %s",
                    SHOWN(pattern), pcre_message(error).text);
    self->match = pcre2_match_data_create(1, NULL);
    self->limits = pcre2_match_context_create(NULL);
    if (!self->code || !self->match || !self->limits)
        return OUT_OF_MEMORY(to);
    pcre2_jit_compile(self->code, PCRE2_JIT_COMPLETE); // without it, PCRE2 interprets
    return true;
}

bool finder_compile(const reporter *to, finder *self, span pattern)
{
    translation work = {.to = to, .rest = pattern};
    while (work.rest.length && !nn_failed(to->nn))
        if (!translate_next(&work))
            report(to, NN_ERROR_UNSUPPORTED, "the Regex \"%.*s\" is not understood at \"%.*s\"",
                   SHOWN(pattern), SHOWN(work.rest));
    bool done = !nn_failed(to->nn) && (self->expression = allocate(to, 1, sizeof(expression))) &&
                compile(to, self->expression, work.out.text ? work.out.text : "", pattern);
    free(work.out.text);
    return done;
}

void finder_free(finder *self)
{
    if (!self->expression)
        return;
    pcre2_code_free(self->expression->code);
    pcre2_match_data_free(self->expression->match);
    pcre2_match_context_free(self->expression->limits);
    free(self->expression->copy);
    free(self->expression);
}

static span with_stand_ins(const reporter *to, expression *self, span text)
{
    span result = text;
    for (size_t at = 0; at < text.length;) {
        size_t start = at;
        uint32_t code = take_character(text.text, &at);
        uint32_t stand_in = code < 0x80 ? code : unicode_stand_in(code);
        if (stand_in == code)
            continue;
        if (result.text == text.text) {
            if (!RESERVE(to, self->copy, self->copy_capacity, text.length))
                return text;
            result.text = memcpy(self->copy, text.text, text.length);
        }
        utf8_encode(stand_in, self->copy + start);
    }
    return result;
}

finder_search finder_start(const reporter *to, const finder *wanted, span text)
{
    if (wanted->expression) {
        uint64_t steps = MATCH_STEPS + (uint64_t)MATCH_STEPS_PER_BYTE * text.length;
        pcre2_set_match_limit(wanted->expression->limits,
                              steps < UINT32_MAX ? (uint32_t)steps : UINT32_MAX);
        text = with_stand_ins(to, wanted->expression, text);
    }
    return (finder_search){.to = to, .wanted = wanted, .text = text};
}

static int run_expression(const expression *self, span text, size_t at, uint32_t options)
{
    return pcre2_match(self->code, (PCRE2_SPTR)text.text, text.length, at,
                       options | PCRE2_NO_UTF_CHECK, self->match, self->limits);
}

static bool find_expression(finder_search *search, size_t at)
{
    const expression *self = search->wanted->expression;
    int result = run_expression(self, search->text, at, 0);
    if (result == PCRE2_ERROR_JIT_STACKLIMIT) // the interpreter backtracks on the heap
        result = run_expression(self, search->text, at, PCRE2_NO_JIT);
    if (result == PCRE2_ERROR_NOMATCH)
        return false;
    if (result < 0)
        return FAIL(search->to, result == PCRE2_ERROR_NOMEMORY ? NN_ERROR_MEMORY : NN_ERROR_FORMAT,
                    "its Regex fails on this text: %s", pcre_message(result).text);
    search->start = pcre2_get_ovector_pointer(self->match)[0];
    search->end = pcre2_get_ovector_pointer(self->match)[1];
    return true;
}

static bool find_from(finder_search *search, size_t at)
{
    const finder *wanted = search->wanted;
    span text = search->text;
    if (wanted->expression)
        return find_expression(search, at);
    if (wanted->test) {
        for (search->end = at; search->end < text.length;) {
            search->start = search->end;
            if (wanted->test(take_character(text.text, &search->end)))
                return true;
        }
        return false;
    }
    const char *found =
        memmem(text.text + at, text.length - at, wanted->literal.text, wanted->literal.length);
    if (!found)
        return false;
    search->start = (size_t)(found - text.text);
    search->end = search->start + wanted->literal.length;
    return true;
}

bool finder_next(finder_search *search)
{
    size_t at = search->end;
    if (!search->text.length || !find_from(search, at))
        return false;
    if (search->has_match && search->end == at) // an empty match may not touch the one before
        return at < search->text.length &&
               find_from(search, at + character_bytes(search->text.text[at]));
    search->has_match = true;
    return true;
}
