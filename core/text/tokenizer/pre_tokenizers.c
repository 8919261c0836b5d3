// Pre-tokenizers, which cut a text into words. Each step hands its pieces straight to the next.
#include "text/tokenizer/tokenizer.h"
#include "text/tokenizer/unicode.h"

#define GPT2_WORDS                                                                                 \
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"
#define SPLIT_RULES "Removed|Isolated|MergedWithPrevious|MergedWithNext|Contiguous"

static bool run_from(nn_tokenizer *self, int32_t index, passage text);

// The text comes as stretches that match or do not, and the rule joins some of them into pieces.
typedef struct splitter {
    nn_tokenizer *owner;
    int32_t index;
    passage text;
    size_t start; // of the piece so far
    size_t end;
    bool after_match;
} splitter;

static bool joins_previous(split_rule rule, bool after_match, bool is_match)
{
    return (rule == SPLIT_WITH_PREVIOUS && is_match && !after_match) ||
           (rule == SPLIT_WITH_NEXT && after_match && !is_match) ||
           (rule == SPLIT_CONTIGUOUS && after_match == is_match);
}

static bool pass_piece(splitter *self)
{
    passage piece = passage_part(self->text, self->start, self->end);
    self->start = self->end;
    return run_from(self->owner, self->index + 1, piece);
}

static bool take_stretch(splitter *self, size_t end, bool found)
{
    const text_step *step = &self->owner->pre_tokenizer.items[self->index];
    bool is_match = found != step->invert;
    if (!joins_previous(step->rule, self->after_match, is_match) && !pass_piece(self))
        return false;
    self->end = end;
    self->after_match = is_match;
    if (is_match && step->rule == SPLIT_REMOVED)
        self->start = end;
    return true;
}

static bool split(nn_tokenizer *self, int32_t index, passage text)
{
    splitter pieces = {.owner = self, .index = index, .text = text};
    finder_search search =
        finder_start(&self->to, &self->pre_tokenizer.items[index].find, passage_span(text));
    while (finder_next(&search))
        if ((search.start > pieces.end && !take_stretch(&pieces, search.start, false)) ||
            !take_stretch(&pieces, search.end, true))
            return false;
    return !nn_failed(self->to.nn) &&
           (pieces.end == text.length || take_stretch(&pieces, text.length, false)) &&
           pass_piece(&pieces);
}

static bool run_from(nn_tokenizer *self, int32_t index, passage text)
{
    if (!text.length)
        return true;
    if (index == self->pre_tokenizer.count)
        return self->model.encode(self, text);
    text_step *step = &self->pre_tokenizer.items[index];
    if (!step->rewrite)
        return split(self, index, text);
    passage_reset(&step->out, &self->to);
    step->rewrite(step, text, &step->out);
    return !step->out.failed && run_from(self, index + 1, passage_written(&step->out));
}

bool encode_words(nn_tokenizer *self, passage text)
{
    return run_from(self, 0, text);
}

static void ensure_prefix(const text_step *step, passage text, passage_writer *out)
{
    if (text.length < step->text.length ||
        memcmp(text.text, step->text.text, step->text.length) != 0)
        passage_write(out, step->text, passage_origin(text, 0, character_bytes(text.text[0])));
    passage_copy(out, text, 0, text.length);
}

static void ensure_first_prefix(const text_step *step, passage text, passage_writer *out)
{
    if (passage_origin(text, 0, 1).start == 0)
        ensure_prefix(step, text, out);
    else
        passage_copy(out, text, 0, text.length);
}

// ---- Reading ------------------------------------------------------------------------------------

static bool add(const tokenizer_part *part, text_step step)
{
    return add_text_step(part->owner, &part->owner->pre_tokenizer, step);
}

static bool add_split(const tokenizer_part *part, bool (*test)(uint32_t), split_rule rule)
{
    return add(part, (text_step){.find.test = test, .rule = rule});
}

static split_rule rule_of(const tokenizer_part *part)
{
    return (split_rule)part_choice(part, "behavior", SPLIT_RULES, SPLIT_ISOLATED);
}

static bool read_sequence(const tokenizer_part *part)
{
    return read_part_sequence(part, "pretokenizers");
}

static bool read_whitespace_split(const tokenizer_part *part)
{
    return add_split(part, unicode_is_space, SPLIT_REMOVED);
}

static bool read_whitespace(const tokenizer_part *part)
{
    return read_whitespace_split(part) && add_split(part, unicode_is_word, SPLIT_CONTIGUOUS);
}

static bool read_punctuation(const tokenizer_part *part)
{
    return add_split(part, unicode_is_punctuation, rule_of(part));
}

static bool read_bert(const tokenizer_part *part)
{
    return read_whitespace_split(part) && read_punctuation(part);
}

static bool read_digits(const tokenizer_part *part)
{
    bool singly = part_flag(part, "individual_digits", false);
    return add_split(part, unicode_is_numeric, singly ? SPLIT_ISOLATED : SPLIT_CONTIGUOUS);
}

static bool read_delimiter(const tokenizer_part *part)
{
    return add(part, (text_step){.find.literal = part_character(part, "delimiter"),
                                 .rule = SPLIT_REMOVED});
}

static bool read_split(const tokenizer_part *part)
{
    return add(part, (text_step){.find = part_pattern(part),
                                 .rule = rule_of(part),
                                 .invert = part_flag(part, "invert", false)});
}

static bool read_byte_level(const tokenizer_part *part)
{
    if (part_flag(part, "add_prefix_space", true))
        add(part, (text_step){.rewrite = ensure_prefix, .text = span_of(" ")});
    if (part_flag(part, "use_regex", true)) {
        text_step words = {.rule = SPLIT_ISOLATED};
        finder_compile(&part->owner->to, &words.find, span_of(GPT2_WORDS));
        add(part, words);
    }
    return add(part, (text_step){.rewrite = rewrite_as_bytes});
}

static bool read_metaspace(const tokenizer_part *part)
{
    span mark = part_character(part, "replacement");
    prepend_scheme scheme = part_prepend_scheme(part);
    add(part, (text_step){.rewrite = rewrite_matches, .find.literal = span_of(" "), .text = mark});
    if (scheme != PREPEND_NEVER)
        add(part,
            (text_step){.rewrite = scheme == PREPEND_FIRST ? ensure_first_prefix : ensure_prefix,
                        .text = mark});
    return !part_flag(part, "split", true) ||
           add(part, (text_step){.find.literal = mark, .rule = SPLIT_WITH_NEXT});
}

const part_type pre_tokenizer_types[] = {
    {"BertPreTokenizer", read_bert, ""},
    {"ByteLevel", read_byte_level, BYTE_LEVEL_SETTINGS},
    {"CharDelimiterSplit", read_delimiter, "delimiter"},
    {"Digits", read_digits, "individual_digits"},
    {"Metaspace", read_metaspace, METASPACE_SETTINGS},
    {"Punctuation", read_punctuation, "behavior"},
    {"Sequence", read_sequence, "pretokenizers"},
    {"Split", read_split, "pattern behavior invert"},
    {"Whitespace", read_whitespace, ""},
    {"WhitespaceSplit", read_whitespace_split, ""},
    {0},
};
