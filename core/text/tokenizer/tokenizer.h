// The inside of a tokenizer. A text passes through its parts in this order:
//
//   added tokens ─▶ normaliser ─▶ added tokens ─▶ pre-tokenizer ─▶ model ─▶ post-processor
//
// Added tokens are found whole, some before the text is normalised and some after. The
// pre-tokenizer cuts the rest into words, and the model cuts each word into tokens.
#ifndef TEXT_TOKENIZER_TOKENIZER_H
#define TEXT_TOKENIZER_TOKENIZER_H

#include "base/table.h"
#include "text/tokenizer/finder.h"
#include "text/tokenizer/passage.h"
#include "text/tokenizer/settings.h"
#include "text/tokenizer/trie.h"

#include <nngrad/io/tokenizer.h>

enum { MOST_TOKEN_IDS = 1 << 24, MOST_TEXT_STEPS = 64 };

// ---- Normalisers and pre-tokenizers: lists of steps ---------------------------------------------

// What becomes of a match when a text is split.
typedef enum split_rule {
    SPLIT_REMOVED,
    SPLIT_ISOLATED,
    SPLIT_WITH_PREVIOUS,
    SPLIT_WITH_NEXT,
    SPLIT_CONTIGUOUS
} split_rule;

typedef struct text_step text_step;
typedef void rewrite_function(const text_step *step, passage text, passage_writer *out);

// It rewrites a passage, which is never empty, or splits it.
struct text_step {
    rewrite_function *rewrite; // NULL to split
    finder find;
    span text;        // a replacement or a prefix
    const void *data; // whatever else `rewrite` needs
    split_rule rule;
    bool invert; // the rule is for what does not match
    passage_writer out;
};

typedef LIST(text_step) text_steps;

// Takes the finder over, also on failure.
bool add_text_step(nn_tokenizer *self, text_steps *steps, text_step step);

rewrite_function rewrite_matches; // of `find`, as `text`
rewrite_function rewrite_as_bytes;

bool add_normal_form(nn_tokenizer *self, bool compatible, bool composed);
part_reader read_character_map;

// The result lasts until the next call.
passage normalize_passage(nn_tokenizer *self, passage text);

// Runs the pre-tokenizer, and the model on each word.
bool encode_words(nn_tokenizer *self, passage text);

// ---- Models -------------------------------------------------------------------------------------

typedef struct token_entry {
    span text;    // with a zero after it; NULL if the id has no token
    span decoded; // what the decoder gets: an added token's is normalised, if it is matched so
    double score; // Unigram's
    bool special;
    bool merges_whole; // BPE has been seen to make this one token of its text
} token_entry;

typedef struct word_model {
    bool (*encode)(nn_tokenizer *self, passage word);
    trie tokens;
    int32_t count;
    int32_t unknown; // an id, or -1
    bool fuse_unknown;
    bool byte_fallback;
    int32_t byte_ids[256]; // of "<0x00>" and so on, or -1
    span prefix;           // of a token that continues a word
    span suffix;           // of one that ends it
    // BPE
    table merge_ranks; // by the two ids
    int32_t *merged;   // the id that each rank makes
    bool ignore_merges;
    bool lacks_unknown; // it names an unknown token, which is not in its vocabulary
    // WordPiece
    int64_t longest_word;
    // Unigram
    double unknown_score;
} word_model;

part_reader read_bpe, read_wordpiece, read_unigram;

// From "vocab": an object of ids, or for Unigram a list of texts with scores.
bool read_vocabulary(const tokenizer_part *part, bool has_scores);
bool set_token(nn_tokenizer *self, int32_t id, span text);

// Whether the model has a token for each of these bytes, and is to use them.
bool has_byte_tokens(const word_model *model, span text);

// Each takes the bytes `from` to `to` of the word.
bool emit_token(nn_tokenizer *self, int32_t id, passage word, size_t from, size_t to);
bool report_unknown(const nn_tokenizer *self, passage word, size_t from, size_t to); // gives false

// Working memory for one word, which the next call takes back. NULL on failure.
void *word_scratch(nn_tokenizer *self, size_t bytes);

// ---- Added tokens -------------------------------------------------------------------------------

typedef struct added_token {
    span text;
    int32_t id;
    bool single_word;
    bool lstrip;
    bool rstrip;
    bool normalized;
    bool special;
} added_token;

// The tries give positions in `items`.
typedef struct added_tokens {
    added_token *items;
    trie all;
    trie raw;
    trie normalized;
} added_tokens;

bool read_added_tokens(nn_tokenizer *self, const json_t *list);
int32_t find_token(const nn_tokenizer *self, span text); // added or not; -1 if it is neither

// All but the post-processor.
bool encode_passage(nn_tokenizer *self, passage text);

// ---- Post-processors and decoders ---------------------------------------------------------------

enum { FIRST_TEXT = -1, SECOND_TEXT = -2 };

// The result is made of these, in order.
typedef struct frame_item {
    int32_t id; // or one of the texts
    int32_t type_id;
} frame_item;

typedef LIST(frame_item) token_frame;

bool read_post_processor(nn_tokenizer *self, const json_t *json);

typedef struct decoder_stage decoder_stage;

// It takes tokens' texts one by one, and passes others on.
typedef struct decoder_step {
    void (*take)(decoder_stage *stage, span token);
    void (*finish)(decoder_stage *stage); // NULL if it holds nothing back
    finder find;
    span text;
    int64_t start; // how many to strip
    int64_t stop;
    bool drops_first;
    bool fuses; // all that it passes on is one token, a part at a time
} decoder_step;

bool read_decoder(nn_tokenizer *self, const json_t *json);

// ---- The whole ----------------------------------------------------------------------------------

typedef struct named_token {
    const char *name;
    int32_t id;
} named_token;

typedef struct token_list {
    int32_t *ids;
    int32_t *type_ids;
    nn_text_range *ranges;
    size_t count;
    size_t capacity;
} token_list;

struct nn_tokenizer {
    reporter to;
    heap memory;
    region store;
    uint32_t zero_stand_in; // while a file is read: the character that stands for U+0000 in it

    LIST(token_entry) entries; // by id
    added_tokens added;
    text_steps normalizer;
    text_steps pre_tokenizer;
    word_model model;
    token_frame frames[2]; // for one text, and for a pair
    LIST(decoder_step) decoder;
    LIST(named_token) named;
    int64_t max_length;

    // While it encodes
    const nn_text_range *plain_ranges;
    int64_t plain_range_count;
    passage_writer normalized[2];
    void *scratch;
    size_t scratch_bytes;
    token_list found; // in the texts
    token_list result;
};

// Some models could spell a special token from its letters. Plain text must not give one that way.
static inline bool model_may_use(const nn_tokenizer *self, int32_t id)
{
    if (id < 0 || !self->plain_range_count)
        return id >= 0;
    const token_entry *entry = &self->entries.items[id];
    return !entry->special || entry->text.length == character_bytes(entry->text.text[0]);
}

bool read_named_tokens(nn_tokenizer *self, const char *folder); // which may be NULL

#endif
