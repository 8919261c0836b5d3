// Rendering and encoding conversations that are JSON values already.
#ifndef TEXT_CHAT_H
#define TEXT_CHAT_H

#include "formats/support/json.h"

#include <nngrad/io/chat.h>

// A new string, or NULL. The conversation is an object with "messages". A failure's message has the
// subject of `to`, and then the template's file and line.
json_t *chat_render(const reporter *to, nn_chat *chat, json_t *conversation, bool open_answer);

// Encodes text in which only the template may spell special tokens.
typedef struct chat_encoder {
    nn_tokenizer *tokenizer;
    LIST(span) spellings; // of its special tokens
    bool starts_one[UINT8_MAX + 1];
    LIST(nn_text_range) plain; // where the latest conversation spelled one
} chat_encoder;

// Close it after a failure too.
bool chat_encoder_open(const reporter *to, chat_encoder *encoder, nn_tokenizer *tokenizer);
void chat_encoder_close(chat_encoder *encoder);

// The first spelling of a special token in the text, or an empty span.
span chat_encoder_find(const chat_encoder *encoder, span text);

// `text` is what chat_render gave for the conversation.
bool chat_encode(const reporter *to, chat_encoder *encoder, nn_chat *chat, json_t *conversation,
                 bool open_answer, span text, nn_tokens *tokens);

static inline span string_span(const json_t *string)
{
    return (span){json_string_value(string), json_string_length(string)};
}

#endif
