// Chat templates: a conversation as the text that a language model was trained on.
// See docs/chat-templates.md.
#ifndef NNGRAD_IO_CHAT_H
#define NNGRAD_IO_CHAT_H

#include <nngrad/io/tokenizer.h>

#ifdef __cplusplus
extern "C" {
#endif

// A model's templates, which are written in Jinja, and the spellings of its special tokens.
typedef struct nn_chat nn_chat;

// Reads a Hugging Face folder's chat_template.jinja and additional_chat_templates/, or else the
// templates in its tokenizer_config.json or chat_template.json. A folder may have none. A
// template's faults show when it is first rendered.
NN_API nn_chat *nn_chat_read(nn_context *nn, const char *folder);

// The same from a template's text, which is copied. It has no special tokens.
NN_API nn_chat *nn_chat_parse(nn_context *nn, const char *source);

NN_API bool nn_chat_has_template(const nn_chat *chat);

// Renders a conversation as transformers does. It is JSON: a list of messages such as
// {"role": "user", "content": "Hello"}, or an object with "messages" and further variables for the
// template, such as "tools". With `open_answer` the text ends where the assistant's next answer
// begins. The text lives until the next call on `chat`. NULL on failure: the template raised an
// error, passed a limit, or has a construct that is not understood, which the message names.
NN_API const char *nn_chat_render(nn_chat *chat, const char *conversation, bool open_answer);

// The same as tokens, which nn_tokenizer_encode fills in. Special tokens come from the template
// alone: none is added around the text, and one's spelling in the conversation stays text.
NN_API nn_status nn_chat_encode(nn_chat *chat, nn_tokenizer *tokenizer, const char *conversation,
                                bool open_answer, nn_tokens *tokens, size_t size);

NN_API void nn_chat_destroy(nn_chat *chat);

#ifdef __cplusplus
}
#endif

#endif
