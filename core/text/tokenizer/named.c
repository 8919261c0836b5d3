// The tokens that a folder names, such as its "eos_token".
#include "text/tokenizer/tokenizer.h"

#include <stdlib.h>
#include <sys/stat.h>

// Older folders name none, and leave that to their class in transformers.
static const char *const usual_spellings[][2] = {
    {"bos_token", "<s>"},           {"bos_token", "<|endoftext|>"}, {"eos_token", "</s>"},
    {"eos_token", "<|endoftext|>"}, {"unk_token", "[UNK]"},         {"unk_token", "<unk>"},
    {"unk_token", "<|endoftext|>"}, {"pad_token", "[PAD]"},         {"pad_token", "<pad>"},
    {"cls_token", "[CLS]"},         {"cls_token", "<s>"},           {"sep_token", "[SEP]"},
    {"sep_token", "</s>"},          {"mask_token", "[MASK]"},       {"mask_token", "<mask>"}};

// A token is its text, or an object with that as its "content". Flags such as "add_bos_token" are
// neither.
static bool read_names(nn_tokenizer *self, const reporter *to, json_t *json)
{
    const char *name;
    json_t *value;
    json_object_foreach(json, name, value)
    {
        const json_t *content = json_is_object(value) ? json_object_get(value, "content") : value;
        if (!has_suffix(name, "_token") || !json_string_length(content))
            continue;
        span text = tokenizer_text(self, content);
        named_token token = {tokenizer_keep_span(self, span_of(name)).text, find_token(self, text)};
        if (token.id < 0 && nn_tokenizer_named(self, name) < 0)
            return BAD_FILE(to, "its %.60s, \"%.*s\", is not in tokenizer.json", name, SHOWN(text));
        if (!LIST_PUSH(&self->memory, self->named, token))
            return false;
    }
    return true;
}

static bool read_file_if_there(nn_tokenizer *self, const char *folder, const char *name)
{
    enum { NO_LIMIT = 1 << 30 }; // transformers writes 1e30 for none
    char *path = path_inside(&self->to, folder, name);
    if (path && lstat(path, &(struct stat){0}) == 0) {
        reporter to = {.nn = self->to.nn, .subject = path};
        json_t *json = load_tokenizer_json(self, &to, path);
        double length = json_number_value(json_object_get(json, "model_max_length"));
        if (length >= 1 && length < NO_LIMIT)
            self->max_length = (int64_t)length;
        if (json)
            read_names(self, &to, json);
        json_decref(json);
    }
    free(path);
    return !nn_failed(self->to.nn);
}

bool read_named_tokens(nn_tokenizer *self, const char *folder)
{
    if (folder && !(read_file_if_there(self, folder, "tokenizer_config.json") &&
                    read_file_if_there(self, folder, "special_tokens_map.json")))
        return false;
    if (self->named.count)
        return true;
    for (int32_t i = 0; i < COUNT_OF(usual_spellings); i++) {
        named_token token = {usual_spellings[i][0], nn_tokenizer_find(self, usual_spellings[i][1])};
        if (nn_tokenizer_is_special(self, token.id) &&
            !LIST_PUSH(&self->memory, self->named, token))
            return false;
    }
    return true;
}

// The first that has the name counts.
int32_t nn_tokenizer_named(const nn_tokenizer *tokenizer, const char *name)
{
    for (int32_t i = 0; tokenizer && name && i < tokenizer->named.count; i++)
        if (strcmp(tokenizer->named.items[i].name, name) == 0)
            return tokenizer->named.items[i].id;
    return -1;
}

int64_t nn_tokenizer_max_length(const nn_tokenizer *tokenizer)
{
    return tokenizer ? tokenizer->max_length : 0;
}
