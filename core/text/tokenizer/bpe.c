// Byte-pair encoding. A word starts as its characters, and the neighbours whose merge has the
// lowest rank are joined until none has one. A heap of the pairs makes that O(n log n).
#include "text/tokenizer/tokenizer.h"

typedef struct symbol {
    int32_t id; // -1 once it is part of the one before
    int32_t previous;
    int32_t next;
    uint32_t start; // in the word
    uint32_t end;
} symbol;

typedef struct merger {
    const nn_tokenizer *owner;
    symbol *symbols;
    int32_t count;
    uint64_t *queue; // a heap of rank << 32 | left symbol; some are out of date
    size_t queued;
} merger;

static uint64_t pair_key(int32_t high, int32_t low)
{
    return (uint64_t)high << 32 | (uint32_t)low;
}

// Of merging a symbol with the next; -1 if they do not merge.
static int32_t rank_at(const merger *self, int32_t left)
{
    const word_model *model = &self->owner->model;
    if (left < 0 || self->symbols[left].id < 0 || self->symbols[left].next == self->count)
        return -1;
    const symbol *first = &self->symbols[left];
    int32_t rank =
        table_get(&model->merge_ranks, pair_key(first->id, self->symbols[first->next].id));
    return rank >= 0 && model_may_use(self->owner, model->merged[rank]) ? rank : -1;
}

static void offer(merger *self, int32_t left)
{
    int32_t rank = rank_at(self, left);
    if (rank < 0)
        return;
    uint64_t entry = pair_key(rank, left);
    size_t at = self->queued++;
    for (; at && self->queue[(at - 1) / 2] > entry; at = (at - 1) / 2)
        self->queue[at] = self->queue[(at - 1) / 2];
    self->queue[at] = entry;
}

static uint64_t take_lowest(merger *self)
{
    uint64_t lowest = self->queue[0];
    uint64_t last = self->queue[--self->queued];
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < self->queued; at = child) {
        child += child + 1 < self->queued && self->queue[child + 1] < self->queue[child];
        if (last <= self->queue[child])
            break;
        self->queue[at] = self->queue[child];
    }
    self->queue[at] = last;
    return lowest;
}

static void merge_all(merger *self)
{
    for (int32_t i = 0; i < self->count; i++)
        offer(self, i);
    while (self->queued) {
        uint64_t entry = take_lowest(self);
        int32_t rank = (int32_t)(entry >> 32);
        int32_t at = (int32_t)(uint32_t)entry;
        if (rank_at(self, at) != rank)
            continue;
        symbol *left = &self->symbols[at];
        symbol *right = &self->symbols[left->next];
        left->id = self->owner->model.merged[rank];
        left->end = right->end;
        left->next = right->next;
        right->id = -1;
        if (left->next < self->count)
            self->symbols[left->next].previous = at;
        offer(self, left->previous);
        offer(self, at);
    }
}

static void add_symbol(merger *self, int32_t id, size_t start, size_t end)
{
    self->symbols[self->count] =
        (symbol){id, self->count - 1, self->count + 1, (uint32_t)start, (uint32_t)end};
    self->count++;
}

static int32_t character_id(const word_model *model, passage word, size_t start, size_t end)
{
    int32_t node = start ? trie_walk(&model->tokens, TRIE_ROOT, model->prefix) : TRIE_ROOT;
    node = trie_walk(&model->tokens, node, (span){word.text + start, end - start});
    if (end == word.length)
        node = trie_walk(&model->tokens, node, model->suffix);
    return model->tokens.nodes[node].value;
}

static void add_unknown(merger *self, origin *waiting)
{
    if (waiting->end && self->owner->model.unknown >= 0)
        add_symbol(self, self->owner->model.unknown, waiting->start, waiting->end);
    waiting->end = 0;
}

// A character that has no token becomes its bytes, or the unknown token, or else nothing. As in
// `tokenizers`, an unknown token waits until after any bytes that follow it.
static bool add_characters(merger *self, passage word)
{
    const word_model *model = &self->owner->model;
    origin waiting = {0};
    for (size_t start = 0, end; start < word.length; start = end) {
        end = start + character_bytes(word.text[start]);
        int32_t id = character_id(model, word, start, end);
        if (id >= 0) {
            add_unknown(self, &waiting);
            add_symbol(self, id, start, end);
        } else if (has_byte_tokens(model, (span){word.text + start, end - start})) {
            for (size_t i = start; i < end; i++)
                add_symbol(self, model->byte_ids[(uint8_t)word.text[i]], start, end);
        } else if (model->lacks_unknown) {
            return report_unknown(self->owner, word, start, end);
        } else {
            if (!model->fuse_unknown)
                add_unknown(self, &waiting);
            waiting = (origin){waiting.end ? waiting.start : (uint32_t)start, (uint32_t)end};
        }
    }
    add_unknown(self, &waiting);
    return true;
}

static bool encode_word(nn_tokenizer *self, passage word)
{
    int32_t whole = trie_find(&self->model.tokens, passage_span(word));
    if (!model_may_use(self, whole))
        whole = -1;
    bool remembers = whole >= 0 && !self->entries.items[whole].special;
    if (whole >= 0 && (self->model.ignore_merges || self->entries.items[whole].merges_whole))
        return emit_token(self, whole, word, 0, word.length);

    // There are at most as many symbols as bytes. Each merge adds at most one entry to the queue.
    size_t queue_room = 2 * word.length;
    uint64_t *queue = word_scratch(self, queue_room * sizeof *queue + word.length * sizeof(symbol));
    if (!queue)
        return false;
    merger work = {.owner = self, .symbols = (symbol *)(queue + queue_room), .queue = queue};
    if (!add_characters(&work, word))
        return false;
    merge_all(&work);
    const symbol *symbols = work.symbols;
    if (remembers && work.count && symbols[0].next == work.count && symbols[0].id == whole)
        self->entries.items[whole].merges_whole = true;
    for (int32_t i = 0; i < work.count; i = symbols[i].next)
        if (!emit_token(self, symbols[i].id, word, symbols[i].start, symbols[i].end))
            return false;
    return true;
}

// ---- Reading ------------------------------------------------------------------------------------

// A merge is "a b" or ["a", "b"].
static bool split_merge(nn_tokenizer *self, const json_t *merge, span *left, span *right)
{
    if (json_is_string(merge)) {
        span both = tokenizer_text(self, merge);
        const char *space = memchr(both.text, ' ', both.length);
        if (!space)
            return false;
        *left = (span){both.text, (size_t)(space - both.text)};
        *right = (span){space + 1, both.length - left->length - 1};
        return true;
    }
    if (json_array_size(merge) != 2 || !json_is_string(json_array_get(merge, 0)) ||
        !json_is_string(json_array_get(merge, 1)))
        return false;
    *left = tokenizer_text(self, json_array_get(merge, 0));
    *right = tokenizer_text(self, json_array_get(merge, 1));
    return true;
}

static bool read_merge(nn_tokenizer *self, const json_t *merge, int32_t rank)
{
    word_model *model = &self->model;
    span left;
    span right;
    if (json_is_string(merge) && has_prefix(json_string_value(merge), "#version"))
        return true;
    if (!split_merge(self, merge, &left, &right))
        return BAD_FILE(&self->to, "merge %d must be two tokens", rank + 1);
    span ending = right;
    take_start(&ending, model->prefix.text);
    int32_t node = trie_walk(&model->tokens, TRIE_ROOT, left);
    int32_t first = model->tokens.nodes[node].value;
    int32_t second = trie_find(&model->tokens, right);
    model->merged[rank] = model->tokens.nodes[trie_walk(&model->tokens, node, ending)].value;
    if (first < 0 || second < 0 || model->merged[rank] < 0)
        return BAD_FILE(
            &self->to, "merge %d, of \"%.*s\" and \"%.*s\", needs a token that is not in \"vocab\"",
            rank + 1, SHOWN(left), SHOWN(right));
    return table_set(&self->memory, &model->merge_ranks, pair_key(first, second), rank);
}

static bool read_merges(const tokenizer_part *part)
{
    nn_tokenizer *self = part->owner;
    const json_t *merges = json_object_get(part->json, "merges");
    size_t count = json_array_size(merges);
    if (!json_is_array(merges) || count > INT32_MAX)
        return part_refuse(part, "merges", "a list");
    if (!(self->model.merged = region_allocate(&self->store, count, sizeof(int32_t))))
        return false;
    for (size_t rank = 0; rank < count; rank++)
        if (!read_merge(self, json_array_get(merges, rank), (int32_t)rank))
            return false;
    return true;
}

bool read_bpe(const tokenizer_part *part)
{
    const reporter *to = &part->owner->to;
    word_model *model = &part->owner->model;
    if (json_number_value(json_object_get(part->json, "dropout")) != 0)
        return FAIL(to, NN_ERROR_UNSUPPORTED,
                    "model BPE: \"dropout\" would make the ids random: set it to null");
    model->encode = encode_word;
    model->prefix = part_text(part, "continuing_subword_prefix", "");
    model->suffix = part_text(part, "end_of_word_suffix", "");
    model->fuse_unknown = part_flag(part, "fuse_unk", false);
    model->ignore_merges = part_flag(part, "ignore_merges", false);
    if (!read_vocabulary(part, false))
        return false;
    if (model->byte_fallback && (model->prefix.length || model->suffix.length))
        return FAIL(to, NN_ERROR_UNSUPPORTED,
                    "model BPE: \"byte_fallback\" is not understood together with "
                    "\"continuing_subword_prefix\" or \"end_of_word_suffix\"");
    span unknown = part_text(part, "unk_token", "");
    model->unknown = unknown.length ? trie_find(&model->tokens, unknown) : -1;
    model->lacks_unknown = unknown.length && model->unknown < 0;
    return read_merges(part);
}
