// Post-processors, which put special tokens around a text or a pair. Each becomes two frames.
#include "text/tokenizer/tokenizer.h"

static bool add_items(nn_tokenizer *self, token_frame *frame, const frame_item *items,
                      int32_t count)
{
    for (int32_t i = 0; i < count; i++)
        if (!LIST_PUSH(&self->memory, *frame, items[i]))
            return false;
    return true;
}

// `pair` starts with the items for one text.
static bool set_frames(nn_tokenizer *self, const frame_item *pair, int32_t single_count,
                       int32_t count)
{
    return add_items(self, &self->frames[0], pair, single_count) &&
           add_items(self, &self->frames[1], pair, count);
}

static bool is_only_frame(const tokenizer_part *part)
{
    return !part->owner->frames[0].count ||
           FAIL(&part->owner->to, NN_ERROR_UNSUPPORTED,
                "post_processor %s is not understood after another that adds tokens", part->type);
}

static int32_t read_id(const tokenizer_part *part, const char *key, const json_t *id)
{
    if (json_is_integer(id) && json_integer_value(id) >= 0 &&
        json_integer_value(id) < MOST_TOKEN_IDS)
        return (int32_t)json_integer_value(id);
    part_refuse(part, key, "given with valid ids");
    return 0;
}

// From ["[CLS]", 101].
static int32_t marker_id(const tokenizer_part *part, const char *key)
{
    return read_id(part, key, json_array_get(json_object_get(part->json, key), 1));
}

static bool read_bert(const tokenizer_part *part)
{
    int32_t start = marker_id(part, "cls");
    int32_t end = marker_id(part, "sep");
    const frame_item items[] = {{start, 0}, {FIRST_TEXT, 0}, {end, 0}, {SECOND_TEXT, 1}, {end, 1}};
    return is_only_frame(part) && set_frames(part->owner, items, 3, COUNT_OF(items));
}

static bool read_roberta(const tokenizer_part *part)
{
    int32_t start = marker_id(part, "cls");
    int32_t end = marker_id(part, "sep");
    const frame_item items[] = {{start, 0}, {FIRST_TEXT, 0},  {end, 0},
                                {end, 0},   {SECOND_TEXT, 0}, {end, 0}};
    return is_only_frame(part) && set_frames(part->owner, items, 3, COUNT_OF(items));
}

// An item is {"Sequence": {"id": "A", "type_id": 0}}, or the like with "SpecialToken" and a name.
static bool read_template_item(const tokenizer_part *part, const char *key, const json_t *item,
                               token_frame *frame)
{
    nn_tokenizer *self = part->owner;
    const json_t *text = json_object_get(item, "Sequence");
    const json_t *body = text ? text : json_object_get(item, "SpecialToken");
    const char *name = json_string_value(json_object_get(body, "id"));
    int32_t type_id = read_id(part, key, json_object_get(body, "type_id"));
    if (text && name && strcmp(name, "A") == 0)
        return add_items(self, frame, &(frame_item){FIRST_TEXT, type_id}, 1);
    if (text && name && strcmp(name, "B") == 0 && frame == &self->frames[1])
        return add_items(self, frame, &(frame_item){SECOND_TEXT, type_id}, 1);
    const json_t *tokens = json_object_get(part->json, "special_tokens");
    const json_t *ids =
        name && !text ? json_object_get(json_object_get(tokens, name), "ids") : NULL;
    if (!json_is_array(ids))
        return part_refuse(part, key, "a list of the texts and of tokens from \"special_tokens\"");
    for (size_t i = 0; i < json_array_size(ids); i++) {
        frame_item token = {read_id(part, "special_tokens", json_array_get(ids, i)), type_id};
        if (!add_items(self, frame, &token, 1))
            return false;
    }
    return true;
}

static bool read_frame(const tokenizer_part *part, const char *key, token_frame *frame)
{
    const json_t *items = json_object_get(part->json, key);
    for (size_t i = 0; i < json_array_size(items); i++)
        if (!read_template_item(part, key, json_array_get(items, i), frame))
            return false;
    return frame->count || part_refuse(part, key, "a list that is not empty");
}

static bool read_template(const tokenizer_part *part)
{
    return is_only_frame(part) && read_frame(part, "single", &part->owner->frames[0]) &&
           read_frame(part, "pair", &part->owner->frames[1]);
}

// It would only trim the spaces off the tokens' ranges, which keep them here.
static bool read_byte_level(const tokenizer_part *part)
{
    (void)part;
    return true;
}

static bool read_sequence(const tokenizer_part *part)
{
    return read_part_sequence(part, "processors");
}

bool read_post_processor(nn_tokenizer *self, const json_t *json)
{
    static const part_type types[] = {
        {"BertProcessing", read_bert, "cls sep"},
        {"ByteLevel", read_byte_level, BYTE_LEVEL_SETTINGS},
        {"RobertaProcessing", read_roberta, "cls sep trim_offsets add_prefix_space"},
        {"Sequence", read_sequence, "processors"},
        {"TemplateProcessing", read_template, "single pair special_tokens"},
        {0},
    };
    static const frame_item bare[] = {{FIRST_TEXT, 0}, {SECOND_TEXT, 1}};
    return read_tokenizer_part((tokenizer_part){
               .owner = self, .json = json, .role = "post_processor", .types = types}) &&
           (self->frames[0].count || set_frames(self, bare, 1, COUNT_OF(bare)));
}
