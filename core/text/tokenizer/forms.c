// Unicode's normal forms. utf8proc has the tables, but its own loop would lose where each character
// came from, and takes quadratic time to sort a long run of marks.
#include "text/tokenizer/tokenizer.h"
#include "text/tokenizer/unicode.h"

#include <stdlib.h>
#include <utf8proc.h>

enum { LONGEST_DECOMPOSITION = 18 }; // of U+FDFA

typedef struct letter {
    int32_t code;
    int32_t combining_class; // 0 for what is no mark
    origin from;
    size_t position;
} letter;

// A letter with the marks that follow it.
typedef struct cluster {
    passage_writer *out;
    bool composed;
    letter *letters;
    size_t count;
    size_t capacity;
} cluster;

static int compare_marks(const void *left, const void *right)
{
    const letter *a = left;
    const letter *b = right;
    if (a->combining_class != b->combining_class)
        return a->combining_class - b->combining_class;
    return a->position < b->position ? -1 : 1;
}

// Marks that change places share one origin, so that origins stay in order.
static void sort_marks(cluster *self)
{
    bool sorted = true;
    for (size_t i = 1; i < self->count; i++)
        sorted &= self->letters[i - 1].combining_class <= self->letters[i].combining_class;
    if (sorted)
        return;
    size_t first = self->letters[0].combining_class == 0;
    origin all = {self->letters[first].from.start, self->letters[self->count - 1].from.end};
    qsort(self->letters, self->count, sizeof *self->letters, compare_marks);
    for (size_t i = first; i < self->count; i++)
        self->letters[i].from = all;
}

static bool compose(letter *base, const letter *next)
{
    // Nothing below the first composes. utf8proc would swallow the second after a Hangul syllable.
    enum { FIRST_MARK = 0x300, HANGUL_BEFORE_FINALS = 0x11A7 };
    int32_t pair[] = {base->code, next->code};
    if (base->combining_class || next->code < FIRST_MARK || next->code == HANGUL_BEFORE_FINALS ||
        utf8proc_normalize_utf32(pair, 2, UTF8PROC_COMPOSE | UTF8PROC_STABLE) != 1 ||
        unicode_is_past_forms((uint32_t)pair[0]))
        return false;
    base->code = pair[0];
    base->from.end = next->from.end;
    return true;
}

static void settle(cluster *self)
{
    sort_marks(self);
    if (!self->composed || self->count < 2)
        return;
    size_t kept = 1;
    for (size_t i = 1; i < self->count; i++) {
        letter mark = self->letters[i];
        bool blocked = self->letters[kept - 1].combining_class == mark.combining_class;
        if (blocked || !compose(&self->letters[0], &mark))
            self->letters[kept++] = mark;
    }
    self->count = kept;
    for (size_t i = 1; i < kept; i++)
        if (self->letters[i].from.end < self->letters[0].from.end)
            self->letters[i].from.end = self->letters[0].from.end;
}

static void flush(cluster *self)
{
    for (size_t i = 0; i < self->count; i++)
        passage_write_code(self->out, (uint32_t)self->letters[i].code, self->letters[i].from);
    self->count = 0;
}

static void take_letter(cluster *self, letter next)
{
    if (!next.combining_class) {
        settle(self);
        if (self->composed && self->count == 1 && compose(&self->letters[0], &next))
            return;
        flush(self);
    }
    next.position = self->count;
    if (RESERVE(self->out->to, self->letters, self->capacity, self->count + 1))
        self->letters[self->count++] = next;
    else
        self->out->failed = true;
}

static void normalize(const text_step *step, passage text, passage_writer *out)
{
    utf8proc_option_t form = *(const utf8proc_option_t *)step->data;
    cluster pending = {.out = out, .composed = form & UTF8PROC_COMPOSE};
    for (size_t start = 0, end = 0; start < text.length && !out->failed; start = end) {
        uint32_t code = take_character(text.text, &end);
        origin from = passage_origin(text, start, end);
        if (code < 0x80 || unicode_is_past_forms(code)) {
            take_letter(&pending, (letter){.code = (int32_t)code, .from = from});
            continue;
        }
        int32_t parts[LONGEST_DECOMPOSITION];
        utf8proc_ssize_t count =
            utf8proc_decompose_char((int32_t)code, parts, COUNT_OF(parts), form, NULL);
        for (int32_t i = 0; i < count && i < COUNT_OF(parts); i++)
            take_letter(
                &pending,
                (letter){parts[i], utf8proc_get_property(parts[i])->combining_class, from, 0});
    }
    settle(&pending);
    flush(&pending);
    free(pending.letters);
}

bool add_normal_form(nn_tokenizer *self, bool compatible, bool composed)
{
    utf8proc_option_t form =
        (composed ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) | (compatible ? UTF8PROC_COMPAT : 0);
    const void *kept = region_copy(&self->store, &form, 1, sizeof form);
    return kept &&
           add_text_step(self, &self->normalizer, (text_step){.rewrite = normalize, .data = kept});
}
