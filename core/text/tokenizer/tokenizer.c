// Reads a tokenizer from its file or folder, and frees it.
#include "text/tokenizer/tokenizer.h"

#include "formats/support/object.h"

#include <stdlib.h>
#include <sys/stat.h>

static const part_type model_types[] = {
    {"BPE", read_bpe,
     "vocab merges dropout unk_token continuing_subword_prefix end_of_word_suffix fuse_unk "
     "byte_fallback ignore_merges"},
    {"Unigram", read_unigram, "vocab unk_id byte_fallback"},
    {"WordPiece", read_wordpiece,
     "vocab unk_token continuing_subword_prefix max_input_chars_per_word"},
    {0},
};

// Older files do not state it.
static const char *model_type(const json_t *model)
{
    if (json_object_get(model, "merges"))
        return "BPE";
    if (json_is_array(json_object_get(model, "vocab")))
        return "Unigram";
    return json_object_get(model, "max_input_chars_per_word") ? "WordPiece" : NULL;
}

static bool read_role(nn_tokenizer *self, const json_t *file, const char *role,
                      const part_type *types, const char *usual_type)
{
    return read_tokenizer_part(
        (tokenizer_part){self, json_object_get(file, role), role, usual_type, types, 0});
}

static bool read_parts(nn_tokenizer *self, const json_t *file)
{
    const json_t *model = json_object_get(file, "model");
    if (!json_is_object(model))
        return BAD_FILE(&self->to, "it has no \"model\", so it is no tokenizer.json");
    tokenizer_part whole = {.owner = self, .json = file, .role = "the tokenizer", .type = ""};
    part_choice(&whole, "version", "1.0", 0);
    return part_has_only(&whole, "version truncation padding added_tokens normalizer pre_tokenizer "
                                 "model post_processor decoder") &&
           read_role(self, file, "normalizer", normalizer_types, NULL) &&
           read_role(self, file, "pre_tokenizer", pre_tokenizer_types, NULL) &&
           read_role(self, file, "model", model_types, model_type(model)) &&
           read_added_tokens(self, json_object_get(file, "added_tokens")) &&
           read_post_processor(self, json_object_get(file, "post_processor")) &&
           read_decoder(self, json_object_get(file, "decoder"));
}

static bool is_in_folder(const reporter *to, const char *folder, const char *name)
{
    char *path = path_inside(to, folder, name);
    bool found = path && lstat(path, &(struct stat){0}) == 0;
    free(path);
    return found;
}

static bool check_folder(const reporter *to, const char *folder)
{
    static const char *const older[] = {
        "vocab.txt", "vocab.json", "tokenizer.model", "spiece.model", "sentencepiece.bpe.model",
        "spm.model"};
    if (is_in_folder(to, folder, "tokenizer.json"))
        return true;
    for (int32_t i = 0; i < COUNT_OF(older); i++)
        if (is_in_folder(to, folder, older[i]))
            return FAIL(to, NN_ERROR_UNSUPPORTED,
                        "it has %s, but no tokenizer.json. Copy that from the model that this one "
                        "was made from, or have transformers write it: "
                        "AutoTokenizer.from_pretrained(FOLDER).save_pretrained(FOLDER)",
                        older[i]);
    return FAIL(to, NN_ERROR_FILE, "it has no tokenizer.json");
}

static void free_steps(heap *memory, text_steps *steps)
{
    for (int32_t i = 0; i < steps->count; i++) {
        finder_free(&steps->items[i].find);
        passage_free(&steps->items[i].out);
    }
    LIST_FREE(memory, *steps);
}

static void free_tokens(token_list *list)
{
    free(list->ids);
    free(list->type_ids);
    free(list->ranges);
}

static void free_tokenizer(void *object)
{
    nn_tokenizer *self = object;
    free_steps(&self->memory, &self->normalizer);
    free_steps(&self->memory, &self->pre_tokenizer);
    for (int32_t i = 0; i < self->decoder.count; i++)
        finder_free(&self->decoder.items[i].find);
    for (int i = 0; i < 2; i++) {
        LIST_FREE(&self->memory, self->frames[i]);
        passage_free(&self->normalized[i]);
    }
    LIST_FREE(&self->memory, self->decoder);
    LIST_FREE(&self->memory, self->entries);
    LIST_FREE(&self->memory, self->named);
    table_free(&self->memory, &self->model.merge_ranks);
    free(self->scratch);
    free_tokens(&self->found);
    free_tokens(&self->result);
    region_free(&self->store);
}

static nn_tokenizer *read_tokenizer(nn_context *nn, const char *path, const char *folder)
{
    nn_tokenizer *self = object_create(nn, path, sizeof *self, free_tokenizer);
    if (!self)
        return NULL;
    self->memory = HEAP_OF(&self->to);
    self->store.memory = &self->memory;
    json_t *file = load_tokenizer_json(self, &self->to, path);
    bool is_read = file && read_parts(self, file);
    json_decref(file);
    if (is_read)
        read_named_tokens(self, folder);
    return object_give_to_context(self);
}

nn_tokenizer *nn_tokenizer_read(nn_context *nn, const char *path)
{
    if (!path) {
        nn_fail(nn, NN_ERROR_ARGUMENT, "nn_tokenizer_read: the path is NULL");
        return NULL;
    }
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISDIR(status.st_mode))
        return read_tokenizer(nn, path, NULL);
    const reporter to = {.nn = nn, .subject = path};
    char *file = check_folder(&to, path) ? path_inside(&to, path, "tokenizer.json") : NULL;
    nn_tokenizer *self = file ? read_tokenizer(nn, file, path) : NULL;
    free(file);
    return self;
}

void nn_tokenizer_destroy(nn_tokenizer *tokenizer)
{
    object_destroy(tokenizer);
}
