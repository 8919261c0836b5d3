// A corpus: its tokens, the samples that they make up, and the rows that those are packed into.
#ifndef FIT_CORPUS_CORPUS_H
#define FIT_CORPUS_CORPUS_H

#include "text/chat.h"

#include <nngrad/io/corpus.h>

enum { CORPUS_PARTS = 2 };

// Some of the corpus's tokens: a record of the file, or a piece of one that fits in a row. A piece
// takes `count` - 1 places there, since its last token is only a target.
typedef struct token_run {
    int64_t start;
    int64_t count;
    int64_t context; // so many first tokens are no targets here, whatever `counted` says
    int64_t line;
    int32_t sample;
    bool restarts; // a piece whose first token gives way to the one that begins a text
} token_run;

typedef struct corpus_part {
    LIST(token_run) pieces;
    int64_t samples, tokens, loss_tokens;
    // The layout of one epoch. Row r holds the pieces order[starts[r]] to before order[starts[r +
    // 1]].
    int64_t epoch;
    int32_t row_count;
    int32_t *order, *starts;
    int32_t *rows; // the order in which they are given
} corpus_part;

// Records that something befell, for a warning.
typedef struct incident {
    int64_t count;
    int64_t first_line;
} incident;

typedef enum record_kind { RECORD_TEXT, RECORD_PAIR, RECORD_CHAT, RECORD_KINDS } record_kind;

struct nn_corpus {
    reporter to;
    nn_corpus_options options;
    nn_tokenizer *tokenizer;
    int32_t begin_token, end_token; // -1: none
    bool is_plain;                  // the file is one text, and each piece of it a sample
    bool templated;                 // prompts and completions went through the chat template

    int32_t *ids;
    bool *counted; // in the loss
    size_t token_count, ids_capacity, counted_capacity;
    LIST(token_run) samples;
    corpus_part parts[CORPUS_PARTS];

    int64_t kinds[RECORD_KINDS];
    incident empty, spelled, cut, out_of_reach;
    short_text guessed_encoding;
    text_buffer summary, warnings, preview;
    int32_t *batch;
    size_t batch_capacity;
};

static inline void note_incident(incident *what, int64_t line)
{
    if (!what->count++)
        what->first_line = line;
}

// What turns records into samples.
typedef struct corpus_reader {
    nn_corpus *corpus;
    nn_chat *chat; // NULL unless it has a template
    chat_encoder encoder;
    int64_t line;
    reporter to; // names that line
} corpus_reader;

// records.c
bool read_corpus_file(corpus_reader *reader);

// samples.c: each adds one. `counted_from` is the byte where the loss begins.
bool add_text_sample(corpus_reader *reader, span text, size_t counted_from);
bool add_chat_sample(corpus_reader *reader, json_t *conversation, size_t first_answer);

// conversations.c: a record's messages as templates expect them, with its tools. NULL on failure.
json_t *conversation_of(const reporter *to, json_t *record, size_t *first_answer);

// rows.c: cuts the samples into pieces, holds some out, and counts the rows.
bool arrange_corpus(nn_corpus *corpus);

static inline json_t *member_unless_null(const json_t *object, const char *name)
{
    json_t *member = json_object_get(object, name);
    return json_is_null(member) ? NULL : member;
}

static inline bool has_role(const json_t *message, const char *role)
{
    return span_is(string_span(json_object_get(message, "role")), role);
}

#endif
