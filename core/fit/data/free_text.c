// Free text as hashed pieces with TF-IDF weights. docs/formats.md states the rules, which saved
// models depend on.
#include "fit/data/free_text.h"

#include <math.h>
#include <stdlib.h>
#include <utf8proc.h>

enum {
    PART_LETTERS = 4,
    FEWEST_BUCKETS = 1 << 10,
    MOST_BUCKETS = 1 << 18, // of all columns together; every update goes over all of their rows
    FEW_TEXTS = 100,
    SLOT_MULTIPLE = 64,
    MOST_SLOTS = 1024,
    RARITY_STEPS = 4, // to each factor of e
    HIGHEST_RARITY = 'Z' - '0',
};

// Of one text's factors. It sets how fast the buckets learn beside the other weights; with 1, they
// took twice the epochs and ended lower.
static const double FACTORS_NORM = 4;

// ---- Pieces -------------------------------------------------------------------------------------

typedef struct pieces {
    const reporter *to;
    LIST(uint32_t) hashes;
    int64_t words;
} pieces;

// FNV-1a, over code points.
static const uint32_t HASH_START = 2166136261U;

static uint32_t hash_more(uint32_t hash, uint32_t code)
{
    return (hash ^ code) * 16777619U;
}

static bool add_piece(pieces *found, uint32_t hash)
{
    return PUSH(found->to, found->hashes, hash ^ (hash >> 16));
}

typedef enum character_role { SEPARATES, JOINS_WORD, IS_WORD } character_role;

// Thai, Lao, Tibetan, Burmese, Khmer, Chinese and Japanese put no spaces between words.
static bool is_written_unspaced(uint32_t code)
{
    return (code >= 0xE00 && code < 0x10A0) || (code >= 0x1780 && code < 0x1800) ||
           (code >= 0x3040 && code < 0xA000) || (code >= 0x20000 && code < 0x40000);
}

static character_role role_of(uint32_t code)
{
    if (code < 0x80 && (is_ascii_letter((char)code) || is_digit((char)code)))
        return JOINS_WORD;
    if (code < 0x80)
        return code == '!' || code == '?' ? IS_WORD : SEPARATES;
    char category = *utf8proc_category_string((int32_t)code);
    if (category == 'S' || is_written_unspaced(code))
        return IS_WORD;
    return strchr("LMN", category) ? JOINS_WORD : SEPARATES;
}

// The word itself, it with the word before, and each run of its letters with a space at either end.
static bool add_word(pieces *found, span word, uint32_t *previous)
{
    uint32_t whole = HASH_START, last[PART_LETTERS] = {[PART_LETTERS - 1] = ' '};
    const char *at = word.text, *end = at + word.length;
    for (int64_t letters = 1; at <= end; letters++) {
        uint32_t code = ' ';
        at += at < end ? utf8_decode(at, end, &code) : 1;
        code = code < 0x80 ? (uint32_t)ascii_lower((char)code) : code;
        whole = hash_more(whole, code);
        memmove(last, last + 1, sizeof last - sizeof *last);
        last[PART_LETTERS - 1] = code;
        uint32_t part = hash_more(HASH_START, '#');
        for (int i = 0; i < PART_LETTERS; i++)
            part = hash_more(part, last[i]);
        if (letters >= PART_LETTERS - 1 && !add_piece(found, part))
            return false;
    }
    bool good = add_piece(found, whole) &&
                (!found->words++ || add_piece(found, hash_more(hash_more(*previous, '+'), whole)));
    *previous = whole;
    return good;
}

static bool find_pieces(pieces *found, const char *text)
{
    const char *end = text + strlen(text);
    char *plain = NULL;
    if (skip_ascii(text, end) < end) {
        if (!(text = plain = plain_spelling(found->to, span_of(text))))
            return false;
        end = text + strlen(text);
    }
    found->hashes.count = 0;
    found->words = 0;
    uint32_t previous = 0;
    bool good = true;
    for (const char *at = text, *start = text; good && at <= end;) {
        uint32_t code = ' ';
        int length = at < end ? utf8_decode(at, end, &code) : 0;
        character_role role = length ? role_of(code) : SEPARATES;
        if (role != JOINS_WORD && start < at)
            good = add_word(found, (span){start, (size_t)(at - start)}, &previous);
        if (role == IS_WORD && good)
            good = add_word(found, (span){at, (size_t)length}, &previous);
        at += length ? length : 1;
        start = role == JOINS_WORD ? start : at;
    }
    free(plain);
    return good;
}

double mean_word_count(const reporter *to, const names *texts)
{
    enum { JUDGED_TEXTS = 1000 };
    pieces found = {.to = to};
    int32_t count = texts->count < JUDGED_TEXTS ? texts->count : JUDGED_TEXTS;
    double words = 0;
    for (int32_t i = 0; i < count; i++) {
        // Without a space, ASCII is an address, a path or a code.
        span text = span_of(names_at(texts, i));
        bool is_one = !strpbrk(text.text, " \n") &&
                      skip_ascii(text.text, text.text + text.length) == text.text + text.length;
        words += is_one || !find_pieces(&found, text.text) ? 1 : (double)found.words;
    }
    free(found.hashes.items);
    return count ? words / count : 0;
}

// ---- Learning -----------------------------------------------------------------------------------

typedef struct bucket_use {
    int64_t texts;
    int64_t last_text;
} bucket_use;

// Counts the texts that use each bucket, and gives the number of texts, or 0 on failure. `sizes`
// counts them by the slots that they need, in multiples.
static int64_t count_uses(const nn_dataset *data, int32_t column, int32_t buckets, bucket_use *uses,
                          int64_t *sizes)
{
    pieces found = {.to = &data->to};
    row_walk walk = walk_in_order(data, USES_LEARNING);
    int64_t texts = 0;
    for (int64_t row; (row = next_row(&walk)) >= 0;) {
        const char *text = nn_table_text(data->table, row, column);
        if (!find_pieces(&found, text ? text : ""))
            break;
        texts++;
        int32_t distinct = 0;
        for (int32_t i = 0; i < found.hashes.count; i++) {
            bucket_use *use = &uses[found.hashes.items[i] % (uint32_t)buckets];
            if (use->last_text != texts) {
                *use = (bucket_use){use->texts + 1, texts};
                distinct++;
            }
        }
        sizes[((distinct < MOST_SLOTS ? distinct : MOST_SLOTS) + SLOT_MULTIPLE - 1) /
              SLOT_MULTIPLE]++;
    }
    free(found.hashes.items);
    return nn_failed(data->to.nn) ? 0 : texts;
}

bool learn_free_text(const nn_dataset *data, int32_t column, int32_t text_columns, feature *input)
{
    enum { LONG_ONE_IN = 100 }; // so many texts may have more pieces than there are slots
    size_t bytes = data->table->columns[column].words.text_bytes;
    int32_t buckets = FEWEST_BUCKETS;
    while ((size_t)buckets < bytes && 2 * (int64_t)buckets * text_columns <= MOST_BUCKETS)
        buckets *= 2;
    int64_t sizes[MOST_SLOTS / SLOT_MULTIPLE + 1] = {0};
    bucket_use *uses = allocate(&data->to, (size_t)buckets, sizeof *uses);
    input->rarity = allocate(&data->to, (size_t)buckets + 1, 1);
    int64_t texts = uses && input->rarity ? count_uses(data, column, buckets, uses, sizes) : 0;
    // What only one text has can only be learned by heart. But a few texts share too little.
    int64_t fewest_uses = texts < FEW_TEXTS ? 1 : 2;
    for (int32_t i = 0; texts && i < buckets; i++) {
        double rarity = RARITY_STEPS * (1 + log((double)(1 + texts) / (double)(1 + uses[i].texts)));
        input->rarity[i] =
            (char)('0' + (uses[i].texts >= fewest_uses ? fmin(round(rarity), HIGHEST_RARITY) : 0));
    }
    free(uses);
    int32_t multiples = COUNT_OF(sizes) - 1;
    for (int64_t longer = sizes[multiples]; multiples > 1 && longer <= texts / LONG_ONE_IN;)
        longer += sizes[--multiples];
    input->buckets = buckets;
    input->slots = multiples * SLOT_MULTIPLE;
    return texts > 0;
}

// ---- Encoding -----------------------------------------------------------------------------------

typedef struct weighted {
    int32_t bucket;
    float weight;
} weighted;

static int compare_weights(const void *left, const void *right)
{
    const weighted *a = left, *b = right;
    return a->weight == b->weight ? a->bucket - b->bucket : a->weight < b->weight ? 1 : -1;
}

// Gathers the known buckets at the start of `list`, a zeroed hash table of `room` places, which is
// a power of two. Returns how many there are.
static int32_t weigh_buckets(const feature *input, const pieces *found, weighted *list, size_t room)
{
    for (int32_t i = 0; i < found->hashes.count; i++) {
        int32_t bucket = (int32_t)(found->hashes.items[i] % (uint32_t)input->buckets);
        size_t at = (size_t)bucket & (room - 1);
        while (list[at].weight && list[at].bucket != bucket)
            at = (at + 1) & (room - 1);
        list[at] = (weighted){bucket, list[at].weight + 1};
    }
    int32_t count = 0;
    for (size_t at = 0; at < room; at++) {
        int rarity = list[at].weight ? input->rarity[list[at].bucket] - '0' : 0;
        if (rarity > 0)
            list[count++] =
                (weighted){list[at].bucket, (1 + logf(list[at].weight)) * (float)rarity};
    }
    return count;
}

bool encode_free_text(const reporter *to, const feature *input, const char *text,
                      int32_t first_bucket, float *buckets, float *factors)
{
    pieces found = {.to = to};
    bool good = find_pieces(&found, text);
    size_t room = 1;
    while (room < 2 * (size_t)found.hashes.count)
        room *= 2;
    weighted *list = good ? allocate(to, room, sizeof *list) : NULL;
    good = list != NULL;
    int32_t count = good ? weigh_buckets(input, &found, list, room) : 0;
    if (good && count > input->slots) {
        qsort(list, (size_t)count, sizeof *list, compare_weights);
        count = input->slots;
    }
    double squares = 0;
    for (int32_t i = 0; i < count; i++)
        squares += (double)list[i].weight * list[i].weight;
    float scale = count ? (float)(FACTORS_NORM / sqrt(squares)) : 0;
    // Empty slots name different buckets, since the gradients of one bucket are added in turn.
    for (int32_t i = 0; i < input->slots; i++) {
        buckets[i] = (float)(first_bucket + (i < count ? list[i].bucket : i % input->buckets));
        factors[i] = i < count ? list[i].weight * scale : 0;
    }
    free(list);
    free(found.hashes.items);
    return good;
}
