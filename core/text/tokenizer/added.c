// Added tokens, such as "<|im_end|>", which are found whole before the text is cut into words.
#include "text/tokenizer/tokenizer.h"
#include "text/tokenizer/unicode.h"

#include <stdlib.h>

// The longest that starts at `start`, or NULL.
static const added_token *token_at(const nn_tokenizer *self, const trie *wanted, passage text,
                                   size_t start, size_t *end)
{
    const added_token *token = NULL;
    int32_t node = TRIE_ROOT;
    for (size_t at = start; at < text.length && (node = trie_step(wanted, node, text.text[at++]));)
        if (wanted->nodes[node].value >= 0) {
            token = &self->added.items[wanted->nodes[node].value];
            *end = at;
        }
    return token;
}

static bool touches_plain_text(const nn_tokenizer *self, origin place)
{
    int64_t first = 0;
    for (int64_t end = self->plain_range_count; first < end;) {
        int64_t middle = first + (end - first) / 2;
        if (self->plain_ranges[middle].end <= place.start)
            first = middle + 1;
        else
            end = middle;
    }
    for (; first < self->plain_range_count && self->plain_ranges[first].start < place.end; first++)
        if (self->plain_ranges[first].start < self->plain_ranges[first].end)
            return true;
    return false;
}

static bool touches_word(passage text, size_t start, size_t end)
{
    return (start && unicode_is_word(take_character_before(text.text, &start))) ||
           (end < text.length && unicode_is_word(take_character(text.text, &end)));
}

// Emits the tokens that it finds, and hands what lies between them to `encode_rest`.
static bool split_at_tokens(nn_tokenizer *self, const trie *wanted, passage text,
                            bool (*encode_rest)(nn_tokenizer *, passage))
{
    size_t done = 0;
    size_t spaces_end = 0;
    for (size_t at = 0, next; at < text.length; at = next) {
        next = at + 1;
        const added_token *token = token_at(self, wanted, text, at, &next);
        if (!token || (token->single_word && touches_word(text, at, next)) ||
            (token->special && touches_plain_text(self, passage_origin(text, at, next))))
            continue;
        size_t start = token->lstrip ? passage_skip_spaces_before(text, at, done) : at;
        if (token->rstrip && spaces_end < next)
            spaces_end = passage_skip_spaces(text, next);
        size_t end = token->rstrip ? spaces_end : next;
        if (done < start && !encode_rest(self, passage_part(text, done, start)))
            return false;
        if (token->lstrip && start < done)
            start = done;
        if (start < end && !emit_token(self, token->id, text, start, end))
            return false;
        done = end;
    }
    return done == text.length || encode_rest(self, passage_part(text, done, text.length));
}

static bool encode_normalized(nn_tokenizer *self, passage text)
{
    text = normalize_passage(self, text);
    return !nn_failed(self->to.nn) &&
           split_at_tokens(self, &self->added.normalized, text, encode_words);
}

bool encode_passage(nn_tokenizer *self, passage text)
{
    return split_at_tokens(self, &self->added.raw, text, encode_normalized);
}

// ---- Reading ------------------------------------------------------------------------------------

static bool read_token(nn_tokenizer *self, const json_t *json, added_token *token)
{
    tokenizer_part part = {.owner = self, .json = json, .role = "an added token", .type = ""};
    if (!part_has_only(&part, "id content single_word lstrip rstrip normalized special"))
        return false;
    bool special = part_flag(&part, "special", false);
    *token = (added_token){.text = part_text(&part, "content", NULL),
                           .id = -1,
                           .single_word = part_flag(&part, "single_word", false),
                           .lstrip = part_flag(&part, "lstrip", false),
                           .rstrip = part_flag(&part, "rstrip", false),
                           .normalized = part_flag(&part, "normalized", !special),
                           .special = special};
    return part_is_read(&part);
}

// As in `tokenizers`, the file's ids are not used: a token keeps the model's id or gets the next
// one. Of two with the same text, the later has its way.
static bool assign_ids(nn_tokenizer *self, int32_t count)
{
    int32_t next_id = self->model.count;
    for (int32_t i = 0; i < count; i++) {
        span text = self->added.items[i].text;
        if (!text.length)
            continue;
        added_token *token = &self->added.items[trie_find(&self->added.all, text)];
        if (token->id < 0)
            token->id = trie_find(&self->model.tokens, text);
        if (token->id < 0)
            token->id = next_id++;
        if (!set_token(self, token->id, text))
            return false;
        token->special |= self->added.items[i].special;
        self->entries.items[token->id].special = token->special;
    }
    return true;
}

static bool index_tokens(nn_tokenizer *self, int32_t count, trie_key *keys, bool normalized)
{
    size_t used = 0;
    for (int32_t i = 0; i < count; i++) {
        const added_token *token = &self->added.items[i];
        if (token->id < 0 || token->normalized != normalized)
            continue;
        span text = token->text;
        if (normalized) {
            passage plain = {.text = text.text, .length = text.length};
            text = tokenizer_keep_span(self, passage_span(normalize_passage(self, plain)));
            self->entries.items[token->id].decoded = text;
        }
        keys[used++] = (trie_key){text, i};
    }
    trie *index = normalized ? &self->added.normalized : &self->added.raw;
    return trie_build(&self->to, &self->store, index, keys, used);
}

static bool read_with_keys(nn_tokenizer *self, const json_t *list, int32_t count, trie_key *keys)
{
    for (int32_t i = 0; i < count; i++) {
        if (!read_token(self, json_array_get(list, (size_t)i), &self->added.items[i]))
            return false;
        keys[i] = (trie_key){self->added.items[i].text, i};
    }
    return trie_build(&self->to, &self->store, &self->added.all, keys, (size_t)count) &&
           assign_ids(self, count) && index_tokens(self, count, keys, false) &&
           index_tokens(self, count, keys, true);
}

bool read_added_tokens(nn_tokenizer *self, const json_t *list)
{
    size_t count = json_array_size(list);
    if ((list && !json_is_null(list) && !json_is_array(list)) || count > MOST_TOKEN_IDS)
        return BAD_FILE(&self->to, "\"added_tokens\" must be a list of at most %d", MOST_TOKEN_IDS);
    self->added.items = region_allocate(&self->store, count, sizeof *self->added.items);
    trie_key *keys = self->added.items ? allocate(&self->to, count, sizeof *keys) : NULL;
    bool done = keys && read_with_keys(self, list, (int32_t)count, keys);
    free(keys);
    return done;
}
