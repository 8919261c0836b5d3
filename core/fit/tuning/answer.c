// A language model's answer to a prompt, token by token.
#include "fit/tuning/tuning.h"

#include <nngrad/nn.h>

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static const nn_answer_options default_options = {.size = sizeof default_options,
                                                  .max_tokens = 512};

void nn_answer_options_init(nn_answer_options *options, size_t size)
{
    sized_write(options, size, &default_options, sizeof default_options);
}

typedef struct speaker {
    nn_model *model;
    nn_answer_options options;
    nn_text_stream *stream;
    int32_t turn_end; // the chat template's token for that, or -1
} speaker;

// ---- The prompt ---------------------------------------------------------------------------------

static json_t *with_message(json_t *messages, const char *role, const char *text)
{
    return text ? json_with_item(messages, json_pack("{s:s, s:s}", "role", role, "content", text))
                : messages;
}

// With no answer, it ends where one would begin.
static nn_tokens encode_chat(speaker *self, const char *prompt, const char *answer)
{
    nn_model *model = self->model;
    json_t *messages = with_message(json_array(), "system", self->options.system);
    messages = with_message(with_message(messages, "user", prompt), "assistant", answer);
    char *conversation = dump_json(&model->to, messages);
    nn_tokens tokens = {0};
    if (conversation)
        nn_chat_encode(chat_of(model), tokenizer_of(model), conversation, !answer, &tokens,
                       sizeof tokens);
    free(conversation);
    return tokens;
}

// A base model's folder may not list it among its end tokens, though chats taught it to end so.
static int32_t find_turn_end(speaker *self)
{
    enum { MOST_AFTER_ANSWER = 3 };
    nn_tokens tokens = encode_chat(self, "?", "a b c d");
    for (int64_t i = tokens.count - 1; i >= 0 && i >= tokens.count - MOST_AFTER_ANSWER; i--)
        if (nn_tokenizer_is_special(tokenizer_of(self->model), tokens.ids[i]))
            return tokens.ids[i];
    return -1;
}

static nn_tokens encode_prompt(speaker *self, const char *prompt)
{
    nn_model *model = self->model;
    if (!self->options.raw && nn_chat_has_template(chat_of(model))) {
        self->turn_end = find_turn_end(self);
        return encode_chat(self, prompt, NULL);
    }
    if (self->options.system)
        report(&model->to, NN_ERROR_ARGUMENT, "a system message needs a chat template");
    nn_encode_options options;
    nn_encode_options_init(&options, sizeof options);
    options.plain = !self->options.raw;
    nn_tokens tokens = {0};
    nn_tokenizer_encode(tokenizer_of(model), prompt, strlen(prompt), &options, &tokens,
                        sizeof tokens);
    return tokens;
}

// ---- The answer ---------------------------------------------------------------------------------

static bool ends_answer(const speaker *self, int32_t id)
{
    const tuning *tuned = self->model->tuned;
    for (int32_t i = 0; i < tuned->info.end_token_count; i++)
        if (tuned->info.end_tokens[i] == id)
            return true;
    return id == self->turn_end || id == nn_tokenizer_named(tuned->tokenizer, "eos_token");
}

static int32_t next_token(const speaker *self, const int32_t *ids, int64_t count)
{
    nn_context *nn = self->model->to.nn;
    double temperature = self->options.temperature;
    nn_scope scope = nn_scope_begin(nn);
    nn_tensor logits = nn_pretrained_next(self->model->tuned->pretrained,
                                          nn_from_i32(nn, ids, NN_SHAPE(1, count)));
    int32_t id = -1;
    nn_to_i32(temperature > 0 ? nn_random_categorical(nn_div_scalar(logits, temperature))
                              : nn_argmax(logits, NN_AXES(1), false),
              &id, 1);
    nn_scope_end(scope);
    return id;
}

// Whether to go on.
static bool say(const speaker *self, const char *text, size_t bytes)
{
    const nn_answer_options *options = &self->options;
    buffer_print(&self->model->to, &self->model->tuned->answer, "%s", text);
    return !bytes || !options->on_text || options->on_text(options->user, text, bytes);
}

static void speak(speaker *self, const nn_tokens *prompt, int64_t most)
{
    tuning *tuned = self->model->tuned;
    int32_t id = next_token(self, prompt->ids, prompt->count);
    size_t bytes;
    for (int64_t said = 1; !nn_failed(self->model->to.nn) && !ends_answer(self, id); said++) {
        const char *text = nn_text_stream_add(self->stream, &id, 1, &bytes);
        if (!say(self, text, bytes))
            return;
        tuned->answer_was_cut = said == most;
        if (tuned->answer_was_cut)
            break;
        id = next_token(self, &id, 1);
    }
    const char *rest = nn_text_stream_finish(self->stream, &bytes);
    say(self, rest, bytes);
}

static bool check_request(const speaker *self, const char *prompt)
{
    const nn_answer_options *given = &self->options;
    const reporter *to = &self->model->to;
    if (!prompt || !utf8_is_valid(span_of(prompt)) ||
        (given->system && !utf8_is_valid(span_of(given->system))))
        return BAD_ARGUMENT(to, "the prompt or the system message is not UTF-8 text");
    return (given->max_tokens > 0 && given->temperature >= 0 && isfinite(given->temperature)) ||
           BAD_ARGUMENT(to, "max_tokens must be above 0, and the temperature not below");
}

static void answer(speaker *self, const char *text)
{
    nn_model *model = self->model;
    tuning *tuned = model->tuned;
    nn_tokens prompt = encode_prompt(self, text);
    int64_t room = tuned->info.max_length - prompt.count;
    if (!prompt.count || room < 1) {
        report(&model->to, NN_ERROR_ARGUMENT,
               "the prompt has %" PRId64 " tokens, and must have from 1 to %" PRId64, prompt.count,
               tuned->info.max_length - 1);
        return;
    }
    int64_t most = room < self->options.max_tokens ? room : self->options.max_tokens;
    self->stream = nn_text_stream_create(tuned->tokenizer, false);
    if (self->turn_end < 0) // a text that goes on keeps the space before its next word
        nn_text_stream_skip(self->stream, prompt.ids, prompt.count);
    nn_set_training(model->network, false);
    nn_pretrained_set_cache(tuned->pretrained, 1, prompt.count + most);
    speak(self, &prompt, most);
    nn_pretrained_set_cache(tuned->pretrained, 0, 0);
    nn_text_stream_destroy(self->stream);
}

const char *nn_model_answer(nn_model *model, const char *prompt, const nn_answer_options *options)
{
    speaker self = {model, default_options, .turn_end = -1};
    sized_read(&self.options, sizeof self.options, options);
    if (!require_language_model(model, "a prompt") || !check_request(&self, prompt))
        return NULL;
    text_buffer earlier = model->tuned->answer; // which may be the prompt
    model->tuned->answer = (text_buffer){0};
    model->tuned->answer_was_cut = false;
    answer(&self, prompt);
    free(earlier.text);
    const char *text = model->tuned->answer.text;
    return nn_failed(model->to.nn) ? NULL : text ? text : "";
}

bool nn_model_answer_was_cut(const nn_model *model)
{
    return model && model->tuned && model->tuned->answer_was_cut;
}
