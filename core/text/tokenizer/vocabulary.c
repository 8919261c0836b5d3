// The tokens of a model, and finding a token by its text or its id.
#include "text/tokenizer/tokenizer.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

bool set_token(nn_tokenizer *self, int32_t id, span text)
{
    if (!LIST_RESERVE(&self->memory, self->entries, id + 1))
        return false;
    while (self->entries.count <= id)
        self->entries.items[self->entries.count++] = (token_entry){0};
    self->entries.items[id].text = self->entries.items[id].decoded = text;
    return true;
}

static bool read_ids(nn_tokenizer *self, const json_t *vocabulary, trie_key *keys)
{
    const char *text;
    json_t *value;
    json_object_foreach((json_t *)vocabulary, text, value)
    {
        json_int_t id = json_is_integer(value) ? json_integer_value(value) : -1;
        if (id < 0 || id >= MOST_TOKEN_IDS)
            return BAD_FILE(&self->to, "the id of \"%.*s\" must be a whole number from 0 to %d",
                            SHOWN(span_of(text)), MOST_TOKEN_IDS - 1);
        *keys = (trie_key){tokenizer_keep_span(self, span_of(text)), (int32_t)id};
        if (!set_token(self, (int32_t)id, keys++->text))
            return false;
    }
    return true;
}

// `tokenizers` reads a number as its digits, rounded to a double, over a power of ten. That may be
// off in the last bit, which decides between the spellings of a run such as "----------". Its files
// have the fewest digits that give the number back.
static double score_as_they_read_it(double score)
{
    char text[40];
    int decimals = DBL_DIG - 1;
    do
        snprintf(text, sizeof text, "%.*e", decimals, score);
    while (strtod(text, NULL) != score && ++decimals < DBL_DECIMAL_DIG);
    uint64_t digits = 0;
    const char *at = text;
    for (; *at != 'e'; at++)
        digits = is_digit(*at) ? 10 * digits + (uint64_t)(*at - '0') : digits;
    long places = decimals - strtol(at + 1, NULL, 10);
    if (decimals < DBL_DIG || places < 0 || places > DBL_MAX_10_EXP)
        return score;
    return copysign((double)digits / pow(10, (double)places), score);
}

static bool read_scores(nn_tokenizer *self, const json_t *vocabulary, trie_key *keys)
{
    for (int32_t id = 0; id < self->model.count; id++) {
        const json_t *text = json_array_get(json_array_get(vocabulary, (size_t)id), 0);
        const json_t *score = json_array_get(json_array_get(vocabulary, (size_t)id), 1);
        if (!json_is_string(text) || !json_is_number(score))
            return BAD_FILE(&self->to, "token %d of \"vocab\" must be a text with a score", id);
        keys[id] = (trie_key){tokenizer_keep_text(self, text), id};
        if (!set_token(self, id, keys[id].text))
            return false;
        self->entries.items[id].score = score_as_they_read_it(json_number_value(score));
    }
    return true;
}

bool read_vocabulary(const tokenizer_part *part, bool has_scores)
{
    nn_tokenizer *self = part->owner;
    word_model *model = &self->model;
    const json_t *vocabulary = json_object_get(part->json, "vocab");
    size_t count = has_scores ? json_array_size(vocabulary) : json_object_size(vocabulary);
    if (!count || count > MOST_TOKEN_IDS)
        return part_refuse(part, "vocab",
                           format_short("%s of 1 to %d tokens", has_scores ? "a list" : "an object",
                                        MOST_TOKEN_IDS)
                               .text);
    model->count = (int32_t)count;
    trie_key *keys = allocate(&self->to, count, sizeof *keys);
    bool done = keys && (has_scores ? read_scores : read_ids)(self, vocabulary, keys) &&
                trie_build(&self->to, &self->store, &model->tokens, keys, count);
    free(keys);
    for (int byte = 0; done && byte < COUNT_OF(model->byte_ids); byte++)
        model->byte_ids[byte] =
            trie_find(&model->tokens, span_of(format_short("<0x%02X>", byte).text));
    model->byte_fallback = part_flag(part, "byte_fallback", false);
    return done;
}

bool has_byte_tokens(const word_model *model, span text)
{
    for (size_t i = 0; i < text.length; i++)
        if (model->byte_ids[(uint8_t)text.text[i]] < 0)
            return false;
    return model->byte_fallback;
}

int32_t find_token(const nn_tokenizer *self, span text)
{
    int32_t added = trie_find(&self->added.all, text);
    return added >= 0 ? self->added.items[added].id : trie_find(&self->model.tokens, text);
}

int32_t nn_tokenizer_size(const nn_tokenizer *tokenizer)
{
    return tokenizer ? tokenizer->entries.count : 0;
}

int32_t nn_tokenizer_find(const nn_tokenizer *tokenizer, const char *token)
{
    return tokenizer && token ? find_token(tokenizer, span_of(token)) : -1;
}

const char *nn_tokenizer_token(const nn_tokenizer *tokenizer, int32_t id)
{
    return id >= 0 && id < nn_tokenizer_size(tokenizer) ? tokenizer->entries.items[id].text.text
                                                        : NULL;
}

bool nn_tokenizer_is_special(const nn_tokenizer *tokenizer, int32_t id)
{
    return nn_tokenizer_token(tokenizer, id) && tokenizer->entries.items[id].special;
}
