// Normalisers, which rewrite a text before it is cut into words.
#include "text/tokenizer/tokenizer.h"
#include "text/tokenizer/unicode.h"

bool add_text_step(nn_tokenizer *self, text_steps *steps, text_step step)
{
    if (steps->count >= MOST_TEXT_STEPS)
        report(&self->to, NN_ERROR_UNSUPPORTED, "a Sequence has more than %d steps",
               MOST_TEXT_STEPS);
    else if (LIST_PUSH(&self->memory, *steps, step))
        return true;
    finder_free(&step.find);
    return false;
}

passage normalize_passage(nn_tokenizer *self, passage text)
{
    for (int32_t i = 0; i < self->normalizer.count && text.length; i++) {
        const text_step *step = &self->normalizer.items[i];
        passage_writer *out = &self->normalized[i % 2];
        passage_reset(out, &self->to);
        step->rewrite(step, text, out);
        text = passage_written(out);
    }
    return text;
}

// ---- Rewrites -----------------------------------------------------------------------------------

void rewrite_matches(const text_step *step, passage text, passage_writer *out)
{
    size_t done = 0;
    finder_search search = finder_start(out->to, &step->find, passage_span(text));
    for (; finder_next(&search); done = search.end) {
        passage_copy(out, text, done, search.start);
        passage_write(out, step->text, passage_origin(text, search.start, search.end));
    }
    passage_copy(out, text, done, text.length);
}

void rewrite_as_bytes(const text_step *step, passage text, passage_writer *out)
{
    (void)step;
    for (size_t at = 0; at < text.length;) {
        size_t end = at + character_bytes(text.text[at]);
        origin from = passage_origin(text, at, end);
        while (at < end)
            passage_write_code(out, character_of_byte((uint8_t)text.text[at++]), from);
    }
}

static void prepend(const text_step *step, passage text, passage_writer *out)
{
    passage_write(out, step->text, passage_origin(text, 0, character_bytes(text.text[0])));
    passage_copy(out, text, 0, text.length);
}

static void strip_left(const text_step *step, passage text, passage_writer *out)
{
    (void)step;
    passage_copy(out, text, passage_skip_spaces(text, 0), text.length);
}

static void strip_right(const text_step *step, passage text, passage_writer *out)
{
    (void)step;
    passage_copy(out, text, 0, passage_skip_spaces_before(text, text.length, 0));
}

static void lowercase(const text_step *step, passage text, passage_writer *out)
{
    enum { DOTTED_CAPITAL_I = 0x130, DOT_ABOVE = 0x307 };
    (void)step;
    for (size_t start = 0, end = 0; start < text.length; start = end) {
        uint32_t code = take_character(text.text, &end);
        origin from = passage_origin(text, start, end);
        passage_write_code(out, unicode_lowercase(code), from);
        if (code == DOTTED_CAPITAL_I)
            passage_write_code(out, DOT_ABOVE, from);
    }
}

static void surround_matches(const text_step *step, passage text, passage_writer *out)
{
    size_t done = 0;
    finder_search search = finder_start(out->to, &step->find, passage_span(text));
    for (; finder_next(&search); done = search.end) {
        origin from = passage_origin(text, search.start, search.end);
        passage_copy(out, text, done, search.start);
        passage_write(out, step->text, from);
        passage_copy(out, text, search.start, search.end);
        passage_write(out, step->text, from);
    }
    passage_copy(out, text, done, text.length);
}

static bool bert_drops(uint32_t code)
{
    return code == 0xFFFD ||
           (code != '\t' && code != '\n' && code != '\r' && unicode_is_control(code));
}

static bool nmt_blanks(uint32_t code)
{
    return code == '\t' || code == '\n' || code == '\f' || code == '\r' || code == 0x1680 ||
           (code >= 0x200B && code <= 0x200F) || code == 0x2028 || code == 0x2029 ||
           code == 0x2581 || code == 0xFEFF || code == 0xFFFD;
}

static bool nmt_drops(uint32_t code)
{
    return (code >= 1 && code < ' ') || code == 0x7F || code == 0x8F || code == 0x9F;
}

// ---- Reading ------------------------------------------------------------------------------------

static bool add(const tokenizer_part *part, text_step step)
{
    return add_text_step(part->owner, &part->owner->normalizer, step);
}

static bool add_replacement(const tokenizer_part *part, bool (*test)(uint32_t), const char *text)
{
    return add(part,
               (text_step){.rewrite = rewrite_matches, .find.test = test, .text = span_of(text)});
}

static bool read_sequence(const tokenizer_part *part)
{
    return read_part_sequence(part, "normalizers");
}

static bool read_form(const tokenizer_part *part)
{
    return add_normal_form(part->owner, strchr(part->type, 'K'), strchr(part->type, 'C'));
}

static bool read_lowercase(const tokenizer_part *part)
{
    return add(part, (text_step){.rewrite = lowercase});
}

static bool read_bert(const tokenizer_part *part)
{
    bool lowers = part_flag(part, "lowercase", true);
    if (part_flag(part, "clean_text", true)) {
        add_replacement(part, bert_drops, "");
        add_replacement(part, unicode_is_space, " ");
    }
    if (part_flag(part, "handle_chinese_chars", true))
        add(part, (text_step){.rewrite = surround_matches,
                              .find.test = unicode_is_ideograph,
                              .text = span_of(" ")});
    if (part_flag(part, "strip_accents", lowers)) {
        add_normal_form(part->owner, false, false);
        add_replacement(part, unicode_is_accent, "");
    }
    return !lowers || read_lowercase(part);
}

static bool read_strip(const tokenizer_part *part)
{
    return (!part_flag(part, "strip_left", true) ||
            add(part, (text_step){.rewrite = strip_left})) &&
           (!part_flag(part, "strip_right", true) ||
            add(part, (text_step){.rewrite = strip_right}));
}

static bool read_strip_accents(const tokenizer_part *part)
{
    return add_replacement(part, unicode_is_mark, "");
}

static bool read_nmt(const tokenizer_part *part)
{
    return add_replacement(part, nmt_blanks, " ") && add_replacement(part, nmt_drops, "");
}

static bool read_replace(const tokenizer_part *part)
{
    return add(part, (text_step){.rewrite = rewrite_matches,
                                 .find = part_pattern(part),
                                 .text = part_text(part, "content", NULL)});
}

static bool read_prepend(const tokenizer_part *part)
{
    return add(part, (text_step){.rewrite = prepend, .text = part_text(part, "prepend", NULL)});
}

static bool read_byte_level(const tokenizer_part *part)
{
    return add(part, (text_step){.rewrite = rewrite_as_bytes});
}

const part_type normalizer_types[] = {
    {"BertNormalizer", read_bert, "clean_text handle_chinese_chars strip_accents lowercase"},
    {"ByteLevel", read_byte_level, ""},
    {"Lowercase", read_lowercase, ""},
    {"NFC", read_form, ""},
    {"NFD", read_form, ""},
    {"NFKC", read_form, ""},
    {"NFKD", read_form, ""},
    {"Nmt", read_nmt, ""},
    {"Precompiled", read_character_map, "precompiled_charsmap"},
    {"Prepend", read_prepend, "prepend"},
    {"Replace", read_replace, "pattern content"},
    {"Sequence", read_sequence, "normalizers"},
    {"Strip", read_strip, "strip_left strip_right"},
    {"StripAccents", read_strip_accents, ""},
    {0},
};
