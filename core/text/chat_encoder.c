// Keeps special tokens that a conversation spells apart from those that its template writes.
//
// Such a conversation is rendered again with a mark inside each spelling. The two texts then differ
// by those marks alone, wherever the template moved, trimmed or quoted the strings.
#include "text/chat.h"

#include <stdlib.h>

#define MARK "\xEF\xB7\x90" // U+FDD0, which Unicode keeps for a program's own use

bool chat_encoder_open(const reporter *to, chat_encoder *encoder, nn_tokenizer *tokenizer)
{
    *encoder = (chat_encoder){.tokenizer = tokenizer};
    if (!tokenizer)
        return BAD_ARGUMENT(to, "the tokenizer is NULL");
    for (int32_t id = 0; id < nn_tokenizer_size(tokenizer); id++) {
        if (!nn_tokenizer_is_special(tokenizer, id) || !*nn_tokenizer_token(tokenizer, id))
            continue;
        span spelling = span_of(nn_tokenizer_token(tokenizer, id));
        encoder->starts_one[(uint8_t)*spelling.text] = true;
        if (!PUSH(to, encoder->spellings, spelling))
            return false;
    }
    return true;
}

void chat_encoder_close(chat_encoder *encoder)
{
    free(encoder->spellings.items);
    free(encoder->plain.items);
}

span chat_encoder_find(const chat_encoder *encoder, span text)
{
    for (size_t at = 0; at < text.length; at++) {
        if (!encoder->starts_one[(uint8_t)text.text[at]])
            continue;
        for (int32_t i = 0; i < encoder->spellings.count; i++) {
            span spelling = encoder->spellings.items[i];
            if (spelling.length <= text.length - at &&
                memcmp(text.text + at, spelling.text, spelling.length) == 0)
                return (span){text.text + at, spelling.length};
        }
    }
    return (span){0};
}

// The mark goes after a spelling's first character.
static json_t *marked_text(const chat_encoder *encoder, span text, bool *changed)
{
    char *marked = NULL;
    size_t length = 0;
    FILE *stream = open_memstream(&marked, &length);
    if (!stream)
        return NULL;
    for (span found; (found = chat_encoder_find(encoder, text)).length; *changed = true) {
        uint32_t code;
        size_t head = (size_t)(found.text - text.text) +
                      (size_t)utf8_decode(found.text, found.text + found.length, &code);
        fwrite(text.text, 1, head, stream);
        fputs(MARK, stream);
        text = (span){text.text + head, text.length - head};
    }
    fwrite(text.text, 1, text.length, stream);
    bool good = !ferror(stream);
    json_t *string = fclose(stream) == 0 && good ? json_stringn_nocheck(marked, length) : NULL;
    free(marked);
    return string;
}

// NULL without memory.
static json_t *marked_copy(const chat_encoder *encoder, json_t *value, int depth, bool *changed)
{
    enum { DEEPEST = 200 }; // no template reaches further
    if (json_is_string(value) && chat_encoder_find(encoder, string_span(value)).length)
        return marked_text(encoder, string_span(value), changed);
    if (depth > DEEPEST || !(json_is_array(value) || json_is_object(value)))
        return json_incref(value);
    json_t *copy = json_is_array(value) ? json_array() : json_object();
    for (size_t i = 0; i < json_array_size(value); i++)
        copy = json_with_item(copy,
                              marked_copy(encoder, json_array_get(value, i), depth + 1, changed));
    const char *name;
    json_t *member;
    json_object_foreach(value, name, member)
    {
        json_t *key = chat_encoder_find(encoder, span_of(name)).length
                          ? marked_text(encoder, span_of(name), changed)
                          : json_string(name);
        copy = json_with_member(copy, json_string_value(key),
                                marked_copy(encoder, member, depth + 1, changed));
        json_decref(key);
    }
    return copy;
}

static bool locate_marks(const reporter *to, chat_encoder *encoder, span text, span marked)
{
    size_t at = 0;
    while (marked.length) {
        span rest = {text.text + at, text.length - at};
        if (at && !take_start(&rest, MARK) && take_start(&marked, MARK)) {
            if (!PUSH(to, encoder->plain, ((nn_text_range){(int64_t)at - 1, (int64_t)at})))
                return false;
        } else if (at < text.length && *marked.text == text.text[at]) {
            marked = (span){marked.text + 1, marked.length - 1};
            at++;
        } else {
            break;
        }
    }
    return (at == text.length && !marked.length) ||
           BAD_FILE(to, "the text spells a special token that the chat template acts on, so it "
                        "cannot stay text (see --special-tokens)");
}

bool chat_encode(const reporter *to, chat_encoder *encoder, nn_chat *chat, json_t *conversation,
                 bool open_answer, span text, nn_tokens *tokens)
{
    bool changed = false;
    encoder->plain.count = 0;
    json_t *copy = marked_copy(encoder, conversation, 0, &changed);
    json_t *marked = copy && changed ? chat_render(to, chat, copy, open_answer) : NULL;
    bool good = (copy || OUT_OF_MEMORY(to)) &&
                (!changed || (marked && locate_marks(to, encoder, text, string_span(marked))));
    json_decref(copy);
    json_decref(marked);
    nn_encode_options options;
    nn_encode_options_init(&options, sizeof options);
    options.add_special = false;
    options.plain_ranges = encoder->plain.items;
    options.plain_range_count = encoder->plain.count;
    return good && nn_tokenizer_encode(encoder->tokenizer, text.text, text.length, &options, tokens,
                                       sizeof *tokens) == NN_OK;
}
