// Encodes a text or a pair: checks it, collects its tokens, shortens them and frames them.
#include "text/tokenizer/tokenizer.h"

#include <inttypes.h>

// Some of the tokens that were found.
typedef struct token_run {
    size_t first;
    size_t count;
} token_run;

static bool push_token(const reporter *to, token_list *list, int32_t id, int32_t type_id,
                       nn_text_range range)
{
    size_t at = list->count;
    if (at == list->capacity &&
        !(reserve(to, &list->ids, &(size_t){at}, at + 1, sizeof *list->ids) &&
          reserve(to, &list->type_ids, &(size_t){at}, at + 1, sizeof *list->type_ids) &&
          RESERVE(to, list->ranges, list->capacity, at + 1)))
        return false;
    list->ids[at] = id;
    list->type_ids[at] = type_id;
    list->ranges[at] = range;
    list->count++;
    return true;
}

bool emit_token(nn_tokenizer *self, int32_t id, passage word, size_t from, size_t to)
{
    origin place = passage_origin(word, from, to);
    return push_token(&self->to, &self->found, id, 0, (nn_text_range){place.start, place.end});
}

bool report_unknown(const nn_tokenizer *self, passage word, size_t from, size_t to)
{
    span text = passage_span(passage_part(word, from, to));
    return BAD_FILE(&self->to,
                    "it has no token for \"%.*s\", at byte %u of the text, and no unknown token",
                    SHOWN(text), passage_origin(word, from, to).start);
}

void *word_scratch(nn_tokenizer *self, size_t bytes)
{
    return reserve(&self->to, &self->scratch, &self->scratch_bytes, bytes, 1) ? self->scratch
                                                                              : NULL;
}

static bool check_text(const reporter *to, span text)
{
    if (!text.text && text.length)
        return BAD_ARGUMENT(to, "the text is NULL");
    if (text.length > NN_MOST_TEXT_BYTES)
        return BAD_ARGUMENT(to,
                            "the text has %zu bytes, and the limit is %d MiB: encode it in parts",
                            text.length, NN_MOST_TEXT_BYTES >> 20);
    if (!text.length || utf8_is_valid(text))
        return true;
    const char *at = text.text;
    uint32_t code;
    int line = 1;
    for (int bytes; (bytes = utf8_decode(at, text.text + text.length, &code)); at += bytes)
        line += code == '\n';
    return BAD_ARGUMENT(to, "line %d of the text is not UTF-8: byte %td is 0x%02X", line,
                        at - text.text, code);
}

static bool check_options(const reporter *to, const nn_encode_options *options)
{
    if (options->max_tokens < 0)
        return BAD_ARGUMENT(to, "max_tokens is negative");
    if (options->plain_range_count < 0 || (options->plain_range_count && !options->plain_ranges))
        return BAD_ARGUMENT(to, "plain_ranges is NULL, or its count is negative");
    for (int64_t i = 0, end = 0; i < options->plain_range_count;
         end = options->plain_ranges[i++].end)
        if (options->plain_ranges[i].start < end ||
            options->plain_ranges[i].end < options->plain_ranges[i].start)
            return BAD_ARGUMENT(to, "plain_ranges[%" PRId64 "] is out of order", i);
    return true;
}

static bool find_tokens(nn_tokenizer *self, span text, const nn_text_range *plain_ranges,
                        int64_t plain_range_count, token_run *run)
{
    self->plain_ranges = plain_ranges;
    self->plain_range_count = plain_range_count;
    run->first = self->found.count;
    bool done = encode_passage(self, (passage){.text = text.text, .length = text.length});
    run->count = self->found.count - run->first;
    return done;
}

// The shorter text stays whole if it takes at most half the room.
static void shorten(token_run runs[2], size_t room)
{
    bool first_is_longer = runs[0].count > runs[1].count;
    token_run *shorter = &runs[first_is_longer];
    token_run *longer = &runs[!first_is_longer];
    if (shorter->count > room / 2 && shorter->count + longer->count > room)
        shorter->count = room / 2;
    if (longer->count > room - shorter->count)
        longer->count = room - shorter->count;
}

static bool fit(const reporter *to, const token_frame *frame, const nn_encode_options *options,
                token_run runs[2])
{
    int64_t special = 0;
    for (int32_t i = 0; i < frame->count; i++)
        special += options->add_special && frame->items[i].id >= 0;
    if (options->max_tokens < special)
        return BAD_ARGUMENT(to,
                            "max_tokens is %" PRId64 ", and the special tokens alone are %" PRId64,
                            options->max_tokens, special);
    shorten(runs, (size_t)(options->max_tokens - special));
    return true;
}

static bool fill_frame(nn_tokenizer *self, const token_frame *frame, const token_run runs[2],
                       bool add_special)
{
    const token_list *found = &self->found;
    for (int32_t i = 0; i < frame->count; i++) {
        frame_item item = frame->items[i];
        if (item.id >= 0 && add_special &&
            !push_token(&self->to, &self->result, item.id, item.type_id, (nn_text_range){0, 0}))
            return false;
        token_run run = item.id >= 0 ? (token_run){0} : runs[item.id == SECOND_TEXT];
        for (size_t at = run.first; at < run.first + run.count; at++)
            if (!push_token(&self->to, &self->result, found->ids[at], item.type_id,
                            found->ranges[at]))
                return false;
    }
    return true;
}

static void encode(nn_tokenizer *self, span text, nn_encode_options options, nn_tokens *tokens)
{
    static const nn_text_range everything = {0, INT64_MAX};
    const reporter call = {.nn = self->to.nn, .subject = "nn_tokenizer_encode"};
    span pair = {options.pair, options.pair_bytes};
    if (!check_options(&call, &options) || !check_text(&call, text) || !check_text(&call, pair))
        return;
    if (options.plain) {
        options.plain_ranges = &everything;
        options.plain_range_count = 1;
    }
    const token_frame *frame = &self->frames[options.pair != NULL];
    token_run runs[2];
    self->found.count = self->result.count = 0;
    if (find_tokens(self, text, options.plain_ranges, options.plain_range_count, &runs[0]) &&
        find_tokens(self, pair, &everything, options.plain, &runs[1]) &&
        (!options.max_tokens || fit(&call, frame, &options, runs)) &&
        fill_frame(self, frame, runs, options.add_special))
        *tokens =
            (nn_tokens){.count = (int64_t)self->result.count,
                        .ids = self->result.ids,
                        .type_ids = self->result.type_ids,
                        .ranges = self->result.ranges,
                        .dropped = (int64_t)(self->found.count - runs[0].count - runs[1].count)};
}

static const nn_encode_options usual_options = {.add_special = true};

void nn_encode_options_init(nn_encode_options *options, size_t size)
{
    sized_write(options, size, &usual_options, sizeof usual_options);
}

nn_status nn_tokenizer_encode(nn_tokenizer *tokenizer, const char *text, size_t bytes,
                              const nn_encode_options *options, nn_tokens *tokens, size_t size)
{
    nn_encode_options chosen = usual_options;
    sized_read(&chosen, sizeof chosen, options);
    nn_tokens result = {0};
    if (STATUS_OF(tokenizer) == NN_OK)
        encode(tokenizer, (span){text, bytes}, chosen, &result);
    sized_write(tokens, size, &result, sizeof result);
    return STATUS_OF(tokenizer);
}
