// Decoders, which turn tokens back into text. Each is a stage that passes on what has become
// certain, so a stream gives the same text as decoding all at once.
#include "formats/support/object.h"
#include "text/tokenizer/tokenizer.h"

#include <stdlib.h>

#define REPLACEMENT "\xEF\xBF\xBD"

struct decoder_stage {
    nn_text_stream *stream;
    const decoder_step *step; // NULL for the last, which holds the output
    text_buffer held;
    int64_t seen; // tokens before this one
    int64_t stripped;
};

struct nn_text_stream {
    reporter to;
    const nn_tokenizer *tokenizer;
    bool keep_special;
    int32_t count;
    decoder_stage stages[];
};

static void hold(decoder_stage *stage, span text)
{
    text_buffer *held = &stage->held;
    if (!reserve(&stage->stream->to, &held->text, &held->capacity, held->length + text.length + 1,
                 1))
        return;
    memcpy(held->text + held->length, text.text, text.length);
    held->length += text.length;
    held->text[held->length] = '\0';
}

static span held_text(const decoder_stage *stage)
{
    return (span){stage->held.length ? stage->held.text : "", stage->held.length};
}

static void give(decoder_stage *stage, span token)
{
    (stage->step ? stage->step->take : hold)(stage, token);
    stage->seen++;
}

static void pass_on(decoder_stage *stage, span token)
{
    give(stage + 1, token);
}

static void pass_held(decoder_stage *stage)
{
    pass_on(stage, held_text(stage));
    stage->held.length = 0;
}

static void pass_replaced(decoder_stage *stage, span token, span replacement)
{
    size_t done = 0;
    finder_search search = finder_start(&stage->stream->to, &stage->step->find, token);
    for (; finder_next(&search); done = search.end) {
        hold(stage, (span){token.text + done, search.start - done});
        hold(stage, replacement);
    }
    hold(stage, (span){token.text + done, token.length - done});
    pass_held(stage);
}

// ---- Stages -------------------------------------------------------------------------------------

static void take_replacing(decoder_stage *stage, span token)
{
    bool drops = stage->step->drops_first && !stage->seen;
    pass_replaced(stage, token, drops ? span_of("") : stage->step->text);
}

// Puts a space before each token but the first, unless it has the prefix of a word's later part.
static void take_word_part(decoder_stage *stage, span token)
{
    const char *prefix = stage->step->text.text;
    if (stage->seen && !(prefix && take_start(&token, prefix)))
        hold(stage, span_of(" "));
    hold(stage, token);
    pass_held(stage);
}

// A word's suffix is a space, except in the last token. So each waits for the next.
static void pass_waiting(decoder_stage *stage, const char *replacement)
{
    span token = held_text(stage);
    char *block = stage->held.text;
    stage->held = (text_buffer){0};
    if (stage->seen)
        pass_replaced(stage, token, span_of(replacement));
    free(block);
}

static void take_suffixed(decoder_stage *stage, span token)
{
    pass_waiting(stage, " ");
    hold(stage, token);
}

static void finish_suffixed(decoder_stage *stage)
{
    pass_waiting(stage, "");
}

static void take_stripping(decoder_stage *stage, span token)
{
    const decoder_step *step = stage->step;
    if (!step->fuses)
        stage->stripped = 0;
    while (stage->stripped < step->start && take_start(&token, step->text.text))
        stage->stripped++;
    if (token.length)
        stage->stripped = step->start;
    for (int64_t i = 0; i < step->stop && take_end(&token, step->text.text);)
        i++;
    pass_on(stage, token);
}

// How many bytes at the start of the text could begin one character: 0 if the first cannot.
static size_t sound_bytes(span text)
{
    uint8_t first = (uint8_t)text.text[0];
    if (first >= 0x80 && (first < 0xC2 || first > 0xF4))
        return 0;
    // Longer forms than needed, surrogates and what lies past U+10FFFF show in the second byte.
    uint8_t low = first == 0xE0 ? 0xA0 : first == 0xF0 ? 0x90 : 0x80;
    uint8_t high = first == 0xED ? 0x9F : first == 0xF4 ? 0x8F : 0xBF;
    size_t count = 1;
    for (; count < character_bytes(text.text[0]) && count < text.length; count++) {
        if ((uint8_t)text.text[count] < low || (uint8_t)text.text[count] > high)
            break;
        low = 0x80;
        high = 0xBF;
    }
    return count;
}

static void pass_whole_characters(decoder_stage *stage, bool is_last)
{
    span rest = held_text(stage);
    while (rest.length) {
        size_t bytes = sound_bytes(rest);
        bool is_whole = bytes == character_bytes(rest.text[0]);
        if (!is_whole && bytes == rest.length && !is_last)
            break;
        pass_on(stage, is_whole ? (span){rest.text, bytes} : span_of(REPLACEMENT));
        bytes += !bytes;
        rest = (span){rest.text + bytes, rest.length - bytes};
    }
    if (rest.length)
        memmove(stage->held.text, rest.text, rest.length);
    stage->held.length = rest.length;
}

// A token with a character that stands for no byte is its own text.
static void take_byte_level(decoder_stage *stage, span token)
{
    size_t before = stage->held.length;
    for (size_t at = 0; at < token.length;) {
        int byte = byte_of_character(take_character(token.text, &at));
        if (byte < 0) {
            stage->held.length = before;
            hold(stage, token);
            break;
        }
        hold(stage, (span){&(char){(char)byte}, 1});
    }
    pass_whole_characters(stage, false);
}

static void finish_byte_level(decoder_stage *stage)
{
    pass_whole_characters(stage, true);
}

// One bad byte spoils its whole run of byte tokens, so a run is held until it ends.
static void finish_byte_run(decoder_stage *stage)
{
    if (stage->held.length && utf8_is_valid(held_text(stage)))
        pass_held(stage);
    for (; stage->held.length; stage->held.length--)
        pass_on(stage, span_of(REPLACEMENT));
}

static void take_byte_token(decoder_stage *stage, span token)
{
    span digits = token;
    if (take_start(&digits, "<0x") && take_end(&digits, ">") && digits.length == 2 &&
        strspn(digits.text, "0123456789ABCDEFabcdef") == 2) {
        hold(stage, (span){&(char){(char)strtol(digits.text, NULL, 16)}, 1});
        return;
    }
    finish_byte_run(stage);
    pass_on(stage, token);
}

// ---- Reading ------------------------------------------------------------------------------------

static bool is_fused(const nn_tokenizer *self)
{
    return self->decoder.count && self->decoder.items[self->decoder.count - 1].fuses;
}

// Takes the finder over. A step that needs whole tokens must wait for all of a fused one.
static bool add(nn_tokenizer *self, decoder_step step)
{
    static const decoder_step gather = {.take = hold, .finish = pass_held};
    bool takes_parts = step.fuses && step.take != take_byte_level;
    if (self->decoder.count >= MOST_TEXT_STEPS)
        report(&self->to, NN_ERROR_UNSUPPORTED, "the decoder has more than %d steps",
               MOST_TEXT_STEPS);
    else if ((takes_parts || !is_fused(self) || LIST_PUSH(&self->memory, self->decoder, gather)) &&
             LIST_PUSH(&self->memory, self->decoder, step))
        return true;
    finder_free(&step.find);
    return false;
}

static bool read_sequence(const tokenizer_part *part)
{
    return read_part_sequence(part, "decoders");
}

static bool read_byte_level(const tokenizer_part *part)
{
    return add(part->owner,
               (decoder_step){.take = take_byte_level, .finish = finish_byte_level, .fuses = true});
}

static bool read_byte_fallback(const tokenizer_part *part)
{
    return add(part->owner, (decoder_step){.take = take_byte_token, .finish = finish_byte_run});
}

static bool read_fuse(const tokenizer_part *part)
{
    return add(part->owner, (decoder_step){.take = pass_on, .fuses = true});
}

static bool read_replace(const tokenizer_part *part)
{
    return add(part->owner, (decoder_step){.take = take_replacing,
                                           .find = part_pattern(part),
                                           .text = part_text(part, "content", NULL)});
}

static bool read_metaspace(const tokenizer_part *part)
{
    return add(part->owner,
               (decoder_step){.take = take_replacing,
                              .find.literal = part_character(part, "replacement"),
                              .text = span_of(" "),
                              .drops_first = part_prepend_scheme(part) != PREPEND_NEVER});
}

static bool read_strip(const tokenizer_part *part)
{
    decoder_step step = {.take = take_stripping,
                         .text = part_character(part, "content"),
                         .start = part_count(part, "start", 0),
                         .stop = part_count(part, "stop", 0)};
    if (!step.text.text[0])
        return part_refuse(part, "content", "a character other than U+0000");
    step.fuses = is_fused(part->owner) && !step.stop;
    return add(part->owner, step);
}

static bool read_suffix(const tokenizer_part *part)
{
    return add(part->owner, (decoder_step){.take = take_suffixed,
                                           .finish = finish_suffixed,
                                           .find.literal = part_text(part, "suffix", "</w>")});
}

static bool read_wordpiece_decoder(const tokenizer_part *part)
{
    static const char *const cleanups[][2] = {
        {" .", "."},   {" ?", "?"},     {" !", "!"},    {" ,", ","},
        {" ' ", "'"},  {" n't", "n't"}, {" 'm", "'m"},  {" do not", " don't"},
        {" 's", "'s"}, {" 've", "'ve"}, {" 're", "'re"}};
    add(part->owner,
        (decoder_step){.take = take_word_part, .text = part_text(part, "prefix", "##")});
    for (int32_t i = 0; i < COUNT_OF(cleanups) && part_flag(part, "cleanup", true); i++)
        add(part->owner, (decoder_step){.take = take_replacing,
                                        .find.literal = span_of(cleanups[i][0]),
                                        .text = span_of(cleanups[i][1])});
    return part_is_read(part);
}

bool read_decoder(nn_tokenizer *self, const json_t *json)
{
    static const part_type types[] = {
        {"BPEDecoder", read_suffix, "suffix"},
        {"ByteFallback", read_byte_fallback, ""},
        {"ByteLevel", read_byte_level, BYTE_LEVEL_SETTINGS},
        {"Fuse", read_fuse, ""},
        {"Metaspace", read_metaspace, METASPACE_SETTINGS},
        {"Replace", read_replace, "pattern content"},
        {"Sequence", read_sequence, "decoders"},
        {"Strip", read_strip, "content start stop"},
        {"WordPiece", read_wordpiece_decoder, "prefix cleanup"},
        {0},
    };
    if (!json || json_is_null(json))
        return add(self, (decoder_step){.take = take_word_part});
    return read_tokenizer_part(
        (tokenizer_part){.owner = self, .json = json, .role = "decoder", .types = types});
}

// ---- Streams ------------------------------------------------------------------------------------

static void free_stream(void *object)
{
    nn_text_stream *stream = object;
    for (int32_t i = 0; i < stream->count; i++)
        free(stream->stages[i].held.text);
}

nn_text_stream *nn_text_stream_create(nn_tokenizer *tokenizer, bool keep_special)
{
    if (!tokenizer)
        return NULL;
    int32_t steps = tokenizer->decoder.count;
    size_t bytes = sizeof(nn_text_stream) + (size_t)(steps + 1) * sizeof(decoder_stage);
    nn_text_stream *stream =
        object_create(tokenizer->to.nn, tokenizer->to.subject, bytes, free_stream);
    if (!stream)
        return NULL;
    stream->tokenizer = tokenizer;
    stream->keep_special = keep_special;
    stream->count = steps + 1;
    for (int32_t i = 0; i <= steps; i++)
        stream->stages[i] = (decoder_stage){
            .stream = stream, .step = i < steps ? &tokenizer->decoder.items[i] : NULL};
    return object_give_to_context(stream);
}

void nn_text_stream_destroy(nn_text_stream *stream)
{
    object_destroy(stream);
}

static const char *take_output(nn_text_stream *stream, size_t *bytes)
{
    span text = span_of("");
    if (stream) {
        decoder_stage *output = &stream->stages[stream->count - 1];
        text = nn_failed(stream->to.nn) ? text : held_text(output);
        output->held.length = 0;
    }
    if (bytes)
        *bytes = text.length;
    return text.text;
}

const char *nn_text_stream_add(nn_text_stream *stream, const int32_t *ids, int64_t count,
                               size_t *bytes)
{
    if (stream && (count < 0 || (count && !ids)))
        nn_fail(stream->to.nn, NN_ERROR_ARGUMENT,
                "nn_text_stream_add: ids is NULL, or count is negative");
    for (int64_t i = 0; i < count && ids && STATUS_OF(stream) == NN_OK; i++) {
        const nn_tokenizer *tokenizer = stream->tokenizer;
        if (nn_tokenizer_token(tokenizer, ids[i]) &&
            (stream->keep_special || !nn_tokenizer_is_special(tokenizer, ids[i])))
            give(stream->stages, tokenizer->entries.items[ids[i]].decoded);
    }
    return take_output(stream, bytes);
}

static void release_held(nn_text_stream *stream)
{
    for (int32_t i = 0; stream && i < stream->count - 1; i++)
        if (stream->stages[i].step->finish)
            stream->stages[i].step->finish(&stream->stages[i]);
}

nn_status nn_text_stream_skip(nn_text_stream *stream, const int32_t *ids, int64_t count)
{
    nn_text_stream_add(stream, ids, count, NULL);
    release_held(stream);
    take_output(stream, NULL);
    return STATUS_OF(stream);
}

const char *nn_text_stream_finish(nn_text_stream *stream, size_t *bytes)
{
    release_held(stream);
    for (int32_t i = 0; stream && i < stream->count; i++)
        stream->stages[i].seen = stream->stages[i].stripped = 0;
    return take_output(stream, bytes);
}
