// Turns a text or a conversation into tokens, and decides which of them count in the loss.
#include "fit/corpus/corpus.h"

#include <stdlib.h>

// The tokenizer needs many bytes for each token that it holds, so a long text goes in blocks.
enum { BLOCK_BYTES = 1 << 20 };

static bool add_token(nn_corpus *corpus, int32_t id, bool counted)
{
    size_t at = corpus->token_count;
    if (!RESERVE(&corpus->to, corpus->ids, corpus->ids_capacity, at + 1) ||
        !RESERVE(&corpus->to, corpus->counted, corpus->counted_capacity, at + 1))
        return false;
    corpus->ids[at] = id;
    corpus->counted[at] = counted;
    corpus->token_count++;
    return true;
}

// The tokens since `start` become a sample.
static bool close_sample(corpus_reader *reader, size_t start)
{
    nn_corpus *corpus = reader->corpus;
    size_t count = corpus->token_count - start;
    if (count < 2 || !memchr(corpus->counted + start + 1, true, count - 1))
        return BAD_FILE(&reader->to, "has too few tokens to learn from");
    corpus->counted[start] = false; // nothing predicts it
    token_run sample = {.start = (int64_t)start, .count = (int64_t)count, .line = reader->line};
    return PUSH(&reader->to, corpus->samples, sample);
}

// ---- Texts --------------------------------------------------------------------------------------

// A block ends where tokens do: before a line's first letter, or else before a word's space.
static size_t block_length(span text)
{
    if (text.length <= BLOCK_BYTES)
        return text.length;
    const uint8_t *bytes = (const uint8_t *)text.text;
    for (size_t at = BLOCK_BYTES; at > BLOCK_BYTES / 2; at--)
        if (bytes[at - 2] > ' ' && bytes[at - 1] == '\n' && bytes[at] > ' ')
            return at;
    for (size_t at = BLOCK_BYTES; at > BLOCK_BYTES / 2; at--)
        if (bytes[at - 1] > ' ' && bytes[at] == ' ')
            return at;
    size_t at = BLOCK_BYTES;
    while (at > BLOCK_BYTES / 2 && (bytes[at] & 0xC0) == 0x80)
        at--;
    return at;
}

// Of the tokens that the tokenizer puts around a text, only those before its first block stay, and
// not one that the text begins with already.
static bool add_block(nn_corpus *corpus, span block, size_t offset, size_t counted_from)
{
    nn_encode_options options;
    nn_encode_options_init(&options, sizeof options);
    options.add_special = offset == 0;
    options.plain = !corpus->options.special_tokens;
    nn_tokens tokens;
    if (nn_tokenizer_encode(corpus->tokenizer, block.text, block.length, &options, &tokens,
                            sizeof tokens) != NN_OK)
        return false;
    int64_t end = tokens.count;
    while (end > 1 && !tokens.ranges[end - 1].end)
        end--;
    bool doubled = end > 1 && !tokens.ranges[0].end && tokens.ids[0] == tokens.ids[1];
    for (int64_t i = doubled; i < end; i++)
        if (!add_token(corpus, tokens.ids[i], offset + (size_t)tokens.ranges[i].end > counted_from))
            return false;
    return true;
}

bool add_text_sample(corpus_reader *reader, span text, size_t counted_from)
{
    nn_corpus *corpus = reader->corpus;
    size_t start = corpus->token_count;
    span spelling = chat_encoder_find(&reader->encoder, text);
    if (spelling.length) {
        int64_t line = reader->line;
        for (const char *at = text.text; corpus->is_plain && at < spelling.text; at++)
            line += *at == '\n';
        note_incident(&corpus->spelled, line);
    }
    for (size_t offset = 0, length; offset < text.length; offset += length) {
        length = block_length((span){text.text + offset, text.length - offset});
        if (!add_block(corpus, (span){text.text + offset, length}, offset, counted_from))
            return false;
    }
    size_t count = corpus->token_count;
    bool ended =
        count > start && corpus->ids[count - 1] == corpus->end_token && corpus->counted[count - 1];
    return (ended || corpus->end_token < 0 || add_token(corpus, corpus->end_token, true)) &&
           close_sample(reader, start);
}

// ---- Where an answer is -------------------------------------------------------------------------

// In bytes of the whole conversation's text. What closes the turn is `tail` bytes long at most.
typedef struct answer {
    size_t start, end, tail;
} answer;

// The first `count` messages, with a stand-in for the one at `swapped`, if that is among them.
static json_t *render_some(const reporter *to, nn_chat *chat, json_t *conversation, size_t count,
                           size_t swapped, bool open_answer)
{
    json_t *messages = json_object_get(conversation, "messages"), *some = json_array();
    for (size_t i = 0; i < count; i++)
        some = json_with_item(some, i == swapped
                                        ? json_pack("{ss ss}", "role", "assistant", "content", "\1")
                                        : json_incref(json_array_get(messages, i)));
    json_t *shorter = json_with_member(json_copy(conversation), "messages", some);
    json_t *text =
        shorter || OUT_OF_MEMORY(to) ? chat_render(to, chat, shorter, open_answer) : NULL;
    json_decref(shorter);
    return text;
}

// `text` renders the first `count` messages. Finds what changes in it with another answer.
static bool find_change(const reporter *to, nn_chat *chat, json_t *conversation, size_t count,
                        size_t index, span text, answer *found)
{
    json_t *rendered = render_some(to, chat, conversation, count, index, false);
    if (!rendered)
        return false;
    span other = string_span(rendered);
    size_t start = common_start(text, other), tail = 0;
    while (start + tail < text.length && start + tail < other.length &&
           text.text[text.length - 1 - tail] == other.text[other.length - 1 - tail])
        tail++;
    *found = (answer){start, text.length - tail, tail};
    json_decref(rendered);
    return start < other.length ||
           BAD_FILE(to, "the chat template leaves out message %zu", index + 1);
}

// The model writes all that follows its prompt, which may be more than the message's content. A
// template may refuse the messages before an answer, as when there are none.
static bool start_at_prompt(corpus_reader *reader, json_t *conversation, size_t index, span whole,
                            answer *found)
{
    error_state failure;
    error_clear(&failure);
    json_t *prompt = render_some(&(reporter){.subject = "", .held = &failure}, reader->chat,
                                 conversation, index, SIZE_MAX, true);
    size_t length = json_string_length(prompt);
    if (length && length <= found->end && common_start(string_span(prompt), whole) == length)
        found->start = length;
    json_decref(prompt);
    return failure.code != NN_ERROR_MEMORY || OUT_OF_MEMORY(&reader->to);
}

static json_t *calls_of(json_t *conversation, size_t index)
{
    return json_object_get(json_array_get(json_object_get(conversation, "messages"), index),
                           "tool_calls");
}

// Moves an answer from its place in `prefix` to that in the whole, which is not before `from`. A
// template may insist on the call that a tool's result follows, and so refuse the stand-in. A
// call's text is distinct enough to be searched for instead.
static bool find_again(corpus_reader *reader, json_t *conversation, size_t index, span prefix,
                       span whole, size_t from, answer *found)
{
    size_t count = json_array_size(json_object_get(conversation, "messages"));
    error_state failure;
    error_clear(&failure);
    reporter trial = {.subject = reader->to.subject, .held = &failure};
    answer changed;
    if (find_change(&trial, reader->chat, conversation, count, index, whole, &changed)) {
        *found = (answer){changed.start, changed.end, found->tail};
        return true;
    }
    size_t length = found->end - found->start;
    const char *same =
        calls_of(conversation, index) && failure.code != NN_ERROR_MEMORY
            ? memmem(whole.text + from, whole.length - from, prefix.text + found->start, length)
            : NULL;
    if (!same) {
        nn_fail(reader->to.nn, failure.code, failure.message);
        return false;
    }
    found->start = (size_t)(same - whole.text);
    found->end = found->start + length;
    return true;
}

// Otherwise the model would learn to answer with nothing.
static bool check_calls(const reporter *to, json_t *calls, size_t index, span text)
{
    for (size_t i = 0; i < json_array_size(calls); i++) {
        json_t *call = json_array_get(calls, i), *function = member_unless_null(call, "function");
        span name = string_span(json_object_get(function ? function : call, "name"));
        if (name.length && !memmem(text.text, text.length, name.text, name.length))
            return BAD_FILE(to, "the chat template leaves out the call of \"%.*s\" in message %zu",
                            SHOWN(name), index + 1);
    }
    return true;
}

// The conversation up to the answer usually renders as the start of the whole. Where the template
// rewrites a turn once others follow it, the answer is looked for in the whole itself. `found`
// holds the answer before, or zeros.
static bool find_answer(corpus_reader *reader, json_t *conversation, size_t index, span whole,
                        answer *found)
{
    const reporter *to = &reader->to;
    size_t from = found->end;
    json_t *rendered = render_some(to, reader->chat, conversation, index + 1, SIZE_MAX, false);
    span prefix = string_span(rendered);
    bool good = rendered &&
                find_change(to, reader->chat, conversation, index + 1, index, prefix, found) &&
                (common_start(prefix, whole) >= found->end ||
                 find_again(reader, conversation, index, prefix, whole, from, found));
    json_decref(rendered);
    return good && start_at_prompt(reader, conversation, index, whole, found) &&
           (found->start >= from ||
            BAD_FILE(to, "cannot tell where the chat template puts message %zu", index + 1)) &&
           check_calls(to, calls_of(conversation, index), index,
                       (span){whole.text + found->start, found->end - found->start});
}

// ---- Conversations ------------------------------------------------------------------------------

// Marks the answer's tokens from token `*next` on, and those up to the first special one in its
// tail. Without one, the turn ends with whatever special token comes next, or with the end token.
static bool count_answer(nn_corpus *corpus, const nn_tokens *tokens, size_t start, answer found,
                         int64_t *next)
{
    int64_t at = *next;
    while (at < tokens->count && (size_t)tokens->ranges[at].end <= found.start)
        at++;
    for (bool ended = false; !ended; at++) {
        if (at == tokens->count) {
            *next = at;
            return corpus->end_token < 0 || corpus->token_count > start + (size_t)at ||
                   add_token(corpus, corpus->end_token, true);
        }
        nn_text_range range = tokens->ranges[at];
        ended = (size_t)range.end > found.end &&
                (tokens->ids[at] == corpus->end_token ||
                 nn_tokenizer_is_special(corpus->tokenizer, tokens->ids[at]));
        if (!ended && (size_t)range.start >= found.end + found.tail)
            break;
        corpus->counted[start + (size_t)at] = true;
    }
    *next = at;
    return true;
}

// A "weight" of 0 keeps an answer out of the loss.
static bool is_answer(const json_t *message)
{
    const json_t *weight = json_object_get(message, "weight");
    return has_role(message, "assistant") &&
           !(json_is_number(weight) && json_number_value(weight) == 0);
}

static bool add_rendered(corpus_reader *reader, json_t *conversation, size_t first_answer,
                         span whole)
{
    nn_corpus *corpus = reader->corpus;
    size_t start = corpus->token_count;
    nn_tokens tokens;
    if (!chat_encode(&reader->to, &reader->encoder, reader->chat, conversation, false, whole,
                     &tokens))
        return false;
    if (reader->encoder.plain.count)
        note_incident(&corpus->spelled, reader->line);
    for (int64_t i = 0; i < tokens.count; i++)
        if (!add_token(corpus, tokens.ids[i], false))
            return false;
    json_t *messages = json_object_get(conversation, "messages");
    int64_t next = 0;
    answer found = {0};
    for (size_t i = first_answer; i < json_array_size(messages); i++) {
        if (is_answer(json_array_get(messages, i)) &&
            !(find_answer(reader, conversation, i, whole, &found) &&
              count_answer(corpus, &tokens, start, found, &next)))
            return false;
    }
    return close_sample(reader, start);
}

bool add_chat_sample(corpus_reader *reader, json_t *conversation, size_t first_answer)
{
    json_t *messages = json_object_get(conversation, "messages");
    while (first_answer < json_array_size(messages) &&
           !is_answer(json_array_get(messages, first_answer)))
        first_answer++;
    if (first_answer == json_array_size(messages))
        return BAD_FILE(&reader->to, "has no answer by the \"assistant\" to learn from");
    json_t *whole = chat_render(&reader->to, reader->chat, conversation, false);
    bool good = whole && add_rendered(reader, conversation, first_answer, string_span(whole));
    json_decref(whole);
    return good;
}
