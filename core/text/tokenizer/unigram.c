// Unigram: of all the ways to spell a word, the one whose tokens' scores have the highest sum.
#include "text/tokenizer/tokenizer.h"

#include <math.h>

enum { UNKNOWN_PENALTY = 10 }; // below the lowest score

// The best way to spell the word up to some byte.
typedef struct spelling {
    double score;
    int32_t id;     // of its last token
    uint32_t bytes; // of that token; 0 while there is no way
    uint32_t next;  // where the token after it ends, once the best way for the whole word is known
} spelling;

static void consider(spelling *best, size_t start, size_t end, int32_t id, double score)
{
    score += best[start].score;
    if (!best[end].bytes || score > best[end].score)
        best[end] = (spelling){.score = score, .id = id, .bytes = (uint32_t)(end - start)};
}

static bool find_spellings(const nn_tokenizer *self, passage word, spelling *best)
{
    const word_model *model = &self->model;
    for (size_t start = 0, next; start < word.length; start = next) {
        next = start + character_bytes(word.text[start]);
        bool is_known = false;
        int32_t node = TRIE_ROOT;
        for (size_t end = start;
             end < word.length && (node = trie_step(&model->tokens, node, word.text[end++]));) {
            int32_t id = model->tokens.nodes[node].value;
            if (!model_may_use(self, id))
                continue;
            consider(best, start, end, id, self->entries.items[id].score);
            is_known |= end == next;
        }
        if (!is_known)
            consider(best, start, next, model->unknown, model->unknown_score);
        if (best[next].id < 0)
            return report_unknown(self, word, start, next);
    }
    return true;
}

static bool emit_unknown(nn_tokenizer *self, passage word, size_t start, size_t end)
{
    const word_model *model = &self->model;
    span text = {word.text + start, end - start};
    int32_t id = trie_find(&model->tokens, text);
    if (model_may_use(self, id))
        return emit_token(self, id, word, start, end);
    if (!has_byte_tokens(model, text))
        return emit_token(self, model->unknown, word, start, end);
    for (size_t next; start < end; start = next) {
        next = start + character_bytes(word.text[start]);
        for (size_t at = start; at < next; at++)
            if (!emit_token(self, model->byte_ids[(uint8_t)word.text[at]], word, start, next))
                return false;
    }
    return true;
}

static bool encode_word(nn_tokenizer *self, passage word)
{
    size_t bytes = (word.length + 1) * sizeof(spelling);
    spelling *best = word_scratch(self, bytes);
    if (!best || !find_spellings(self, word, memset(best, 0, bytes)))
        return false;
    for (size_t end = word.length; end; end -= best[end].bytes)
        best[end - best[end].bytes].next = (uint32_t)end;
    int32_t unknown = self->model.unknown;
    for (size_t start = 0, end; start < word.length; start = end) {
        end = best[start].next;
        int32_t id = best[end].id;
        while (id == unknown && end < word.length && best[best[end].next].id == unknown)
            end = best[end].next;
        if (id == unknown ? !emit_unknown(self, word, start, end)
                          : !emit_token(self, id, word, start, end))
            return false;
    }
    return true;
}

bool read_unigram(const tokenizer_part *part)
{
    nn_tokenizer *self = part->owner;
    word_model *model = &self->model;
    if (!read_vocabulary(part, true))
        return false;
    int64_t unknown = part_count(part, "unk_id", -1);
    if (unknown >= model->count)
        return part_refuse(part, "unk_id", "the id of a token");
    double lowest = INFINITY;
    for (int32_t id = 0; id < model->count; id++)
        lowest = fmin(lowest, self->entries.items[id].score);
    model->encode = encode_word;
    model->unknown = (int32_t)unknown;
    model->unknown_score = lowest - UNKNOWN_PENALTY;
    return true;
}
