// The life of a corpus, and what it says about itself.
#include "fit/corpus/corpus.h"

#include "formats/support/object.h"

#include <inttypes.h>
#include <stdlib.h>

enum { SHORTEST_ROW = 4, LONGEST_ROW = 1 << 20, USUAL_MAX_LENGTH = 2048 };

void nn_corpus_options_init(nn_corpus_options *options, size_t size)
{
    nn_corpus_options defaults = {.max_length = USUAL_MAX_LENGTH, .validation = -1};
    sized_write(options, size, &defaults, sizeof defaults);
}

static void free_corpus(void *object)
{
    nn_corpus *corpus = object;
    for (int i = 0; i < CORPUS_PARTS; i++) {
        free(corpus->parts[i].pieces.items);
        free(corpus->parts[i].order);
    }
    free(corpus->ids);
    free(corpus->counted);
    free(corpus->samples.items);
    free(corpus->summary.text);
    free(corpus->warnings.text);
    free(corpus->preview.text);
    free(corpus->batch);
}

static bool take_options(nn_corpus *corpus, const nn_corpus_options *given)
{
    nn_corpus_options *options = &corpus->options;
    nn_corpus_options_init(options, sizeof *options);
    sized_read(options, sizeof *options, given);
    int32_t length = options->length ? options->length : options->max_length;
    if (length < SHORTEST_ROW || length > LONGEST_ROW)
        return BAD_ARGUMENT(&corpus->to, "the length is %d, but must be from %d to %d", length,
                            SHORTEST_ROW, LONGEST_ROW);
    return options->validation == -1 || (options->validation >= 0 && options->validation < 1) ||
           BAD_ARGUMENT(&corpus->to, "the validation share is %g, but must be from 0 to below 1",
                        options->validation);
}

static bool read_samples(nn_corpus *corpus, nn_chat *chat)
{
    corpus->templated = nn_chat_has_template(chat);
    corpus->begin_token = nn_tokenizer_named(corpus->tokenizer, "bos_token");
    corpus->end_token = nn_tokenizer_named(corpus->tokenizer, "eos_token");
    corpus_reader reader = {corpus, corpus->templated ? chat : NULL, .line = 1, .to = corpus->to};
    bool good = chat_encoder_open(&corpus->to, &reader.encoder, corpus->tokenizer);
    if (corpus->options.special_tokens) // then no spelling is kept as text
        reader.encoder.spellings.count = 0;
    good = good && read_corpus_file(&reader);
    chat_encoder_close(&reader.encoder);
    return good && (corpus->samples.count || BAD_FILE(&corpus->to, "has no samples"));
}

// ---- What was read ------------------------------------------------------------------------------

static short_text amount(int64_t count, const char *noun)
{
    return format_short("%" PRId64 " %s%s", count, noun, count == 1 ? "" : "s");
}

static void summarize(nn_corpus *corpus)
{
    static const char *const nouns[RECORD_KINDS] = {"text", "completion", "conversation"};
    const reporter *to = &corpus->to;
    const corpus_part *training = &corpus->parts[NN_CORPUS_TRAINING];
    text_buffer *line = &corpus->summary;
    if (corpus->is_plain)
        buffer_print(to, line, "plain text in %s", amount(corpus->samples.count, "sample").text);
    for (int kind = 0; kind < RECORD_KINDS; kind++)
        if (corpus->kinds[kind])
            buffer_print(to, line, "%s%s%s", line->length ? ", " : "",
                         amount(corpus->kinds[kind], nouns[kind]).text,
                         kind == RECORD_PAIR && corpus->templated ? " in the chat template" : "");
    buffer_print(
        to, line,
        "; %" PRId64 " held out; training on %s, %" PRId64 " of them in the loss, in %s of %d",
        corpus->parts[NN_CORPUS_VALIDATION].samples, amount(training->tokens, "token").text,
        training->loss_tokens, amount(training->row_count, "row").text, corpus->options.length);
}

static void warn(nn_corpus *corpus, const char *text)
{
    buffer_print(&corpus->to, &corpus->warnings, "%s%s", corpus->warnings.length ? "; " : "", text);
}

static void warn_of(nn_corpus *corpus, incident what, const char *happened)
{
    if (!what.count)
        return;
    warn(corpus, happened);
    if (what.count == 1)
        buffer_print(&corpus->to, &corpus->warnings, ": line %" PRId64, what.first_line);
    else
        buffer_print(&corpus->to, &corpus->warnings,
                     ": %" PRId64 " samples, first on line %" PRId64, what.count, what.first_line);
}

static void gather_warnings(nn_corpus *corpus)
{
    if (*corpus->guessed_encoding.text)
        warn(corpus,
             format_short("read as %s (see --encoding)", corpus->guessed_encoding.text).text);
    warn_of(corpus, corpus->empty, "skipped an empty text");
    warn_of(corpus, corpus->spelled,
            "kept a special token's spelling as text (see --special-tokens)");
    warn_of(corpus, corpus->cut,
            format_short("split what is longer than %d tokens over several rows (see --length)",
                         corpus->options.length)
                .text);
    warn_of(corpus, corpus->out_of_reach, "left out the start of a prompt that does not fit");
    if (corpus->end_token < 0)
        warn(corpus, "the tokenizer names no eos_token, so none ends a text");
}

nn_corpus *nn_corpus_read(nn_context *nn, const char *path, nn_tokenizer *tokenizer, nn_chat *chat,
                          const nn_corpus_options *options)
{
    nn_corpus *corpus = object_create(nn, path ? path : __func__, sizeof *corpus, free_corpus);
    if (!corpus)
        return NULL;
    corpus->tokenizer = tokenizer;
    if ((path || BAD_ARGUMENT(&corpus->to, "the path is NULL")) && take_options(corpus, options) &&
        read_samples(corpus, chat) && arrange_corpus(corpus)) {
        summarize(corpus);
        gather_warnings(corpus);
    } else { // a tokenizer of another context keeps its failure to itself
        report(&corpus->to, NN_ERROR_ARGUMENT, "the tokenizer's context has failed");
    }
    return object_give_to_context(corpus);
}

void nn_corpus_destroy(nn_corpus *corpus)
{
    object_destroy(corpus);
}

static const corpus_part *part_of(const nn_corpus *corpus, nn_corpus_part part)
{
    static const corpus_part none;
    return corpus && (unsigned)part < CORPUS_PARTS ? &corpus->parts[part] : &none;
}

int32_t nn_corpus_length(const nn_corpus *corpus)
{
    return corpus ? corpus->options.length : 0;
}

int64_t nn_corpus_sample_count(const nn_corpus *corpus, nn_corpus_part part)
{
    return part_of(corpus, part)->samples;
}

int64_t nn_corpus_row_count(const nn_corpus *corpus, nn_corpus_part part)
{
    return part_of(corpus, part)->row_count;
}

int64_t nn_corpus_token_count(const nn_corpus *corpus, nn_corpus_part part)
{
    return part_of(corpus, part)->tokens;
}

int64_t nn_corpus_loss_token_count(const nn_corpus *corpus, nn_corpus_part part)
{
    return part_of(corpus, part)->loss_tokens;
}

const char *nn_corpus_summary(const nn_corpus *corpus)
{
    return corpus ? corpus->summary.text : "";
}

const char *nn_corpus_warnings(const nn_corpus *corpus)
{
    return corpus && corpus->warnings.text ? corpus->warnings.text : "";
}

// ---- Previews -----------------------------------------------------------------------------------

// The data must not steer a terminal.
static void show_text(nn_corpus *corpus, const char *text, size_t bytes)
{
    for (const char *end = text + bytes; text < end;) {
        uint32_t code;
        int length = utf8_decode(text, end, &code);
        bool controls = (code < ' ' && code != '\n' && code != '\t') || (code > '~' && code < 0xA0);
        if (controls)
            buffer_print(&corpus->to, &corpus->preview, "?");
        else
            buffer_print(&corpus->to, &corpus->preview, "%.*s", length, text);
        text += length ? length : 1;
    }
}

// A decoder may hold text back, or change the start of one. So a run of tokens is shown as what it
// adds to the text of those before it.
static void show_sample(nn_corpus *corpus, token_run sample, const char *before, const char *after)
{
    const reporter *to = &corpus->to;
    const int32_t *ids = corpus->ids + sample.start;
    const bool *counted = corpus->counted + sample.start;
    nn_text_stream *stream = nn_text_stream_create(corpus->tokenizer, true);
    size_t shown = 0;
    bool inside = false;
    for (int64_t end = 1; end <= sample.count; end++) {
        if (end < sample.count && inside == (end >= sample.context && counted[end]))
            continue;
        buffer_print(to, &corpus->preview, "%s", inside ? before : "");
        size_t decoded = 0;
        for (int step = 0; step < 3; step++) {
            size_t bytes = 0;
            const int32_t *first = sample.restarts ? &corpus->begin_token : ids;
            const char *text = step == 0   ? nn_text_stream_add(stream, first, 1, &bytes)
                               : step == 1 ? nn_text_stream_add(stream, ids + 1, end - 1, &bytes)
                                           : nn_text_stream_finish(stream, &bytes);
            size_t known = shown > decoded ? shown - decoded : 0;
            if (known < bytes)
                show_text(corpus, text + known, bytes - known);
            decoded += bytes;
        }
        shown = decoded;
        buffer_print(to, &corpus->preview, "%s", inside ? after : "");
        inside = !inside;
    }
    nn_text_stream_destroy(stream);
}

const char *nn_corpus_preview(nn_corpus *corpus, int64_t sample, const char *before,
                              const char *after)
{
    if (!corpus || nn_failed(corpus->to.nn))
        return NULL;
    corpus->preview.length = 0;
    if (sample < 0 || sample >= corpus->samples.count)
        report(&corpus->to, NN_ERROR_ARGUMENT, "has %s, and none with the index %" PRId64,
               amount(corpus->samples.count, "sample").text, sample);
    else
        show_sample(corpus, corpus->samples.items[sample], before ? before : "",
                    after ? after : "");
    return nn_failed(corpus->to.nn) ? NULL : corpus->preview.text;
}
