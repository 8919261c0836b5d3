// WordPiece: the longest token that fits, again and again. A word that cannot be spelt is unknown.
#include "text/tokenizer/tokenizer.h"

static bool is_too_long(const word_model *model, passage word)
{
    int64_t characters = 0;
    for (size_t at = 0; at < word.length; at += character_bytes(word.text[at]))
        characters++;
    return characters > model->longest_word;
}

// Gives its id and sets `end`, or gives -1.
static int32_t longest_token(const nn_tokenizer *self, passage word, size_t start, size_t *end)
{
    const trie *tokens = &self->model.tokens;
    int32_t node = start ? trie_walk(tokens, TRIE_ROOT, self->model.prefix) : TRIE_ROOT;
    int32_t id = -1;
    for (size_t at = start; at < word.length && (node = trie_step(tokens, node, word.text[at++]));)
        if (model_may_use(self, tokens->nodes[node].value)) {
            id = tokens->nodes[node].value;
            *end = at;
        }
    return id;
}

static bool emit_unknown(nn_tokenizer *self, passage word)
{
    return self->model.unknown < 0 ? report_unknown(self, word, 0, word.length)
                                   : emit_token(self, self->model.unknown, word, 0, word.length);
}

static bool encode_word(nn_tokenizer *self, passage word)
{
    if (is_too_long(&self->model, word))
        return emit_unknown(self, word);
    size_t before = self->found.count;
    for (size_t start = 0, end = 0; start < word.length; start = end) {
        int32_t id = longest_token(self, word, start, &end);
        if (id < 0) {
            self->found.count = before;
            return emit_unknown(self, word);
        }
        if (!emit_token(self, id, word, start, end))
            return false;
    }
    return true;
}

bool read_wordpiece(const tokenizer_part *part)
{
    word_model *model = &part->owner->model;
    if (!read_vocabulary(part, false))
        return false;
    model->encode = encode_word;
    model->prefix = part_text(part, "continuing_subword_prefix", "##");
    model->longest_word = part_count(part, "max_input_chars_per_word", 100);
    model->unknown = trie_find(&model->tokens, part_text(part, "unk_token", "[UNK]"));
    return true;
}
