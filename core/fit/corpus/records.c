// Splits a file into records: one plain text, or JSON objects, each with the line it starts on.
#include "fit/corpus/corpus.h"

#include "formats/table/table.h"

#include <inttypes.h>
#include <stdlib.h>

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

static void advance(corpus_reader *reader, span *text, size_t bytes)
{
    for (size_t i = 0; i < bytes; i++)
        reader->line +=
            text->text[i] == '\n' ||
            (text->text[i] == '\r' && (i + 1 == text->length || text->text[i + 1] != '\n'));
    *text = (span){text->text + bytes, text->length - bytes};
}

// Files that were joined have marks between their lines, and DOS ends one with Ctrl-Z.
static void skip_blanks(corpus_reader *reader, span *text)
{
    while (text->length) {
        if (*text->text && strchr(" \t\r\n\x1A", *text->text))
            advance(reader, text, 1);
        else if (!take_start(text, BYTE_ORDER_MARK) && !take_start(text, "\xC2\xA0"))
            break;
    }
}

// ---- JSON ---------------------------------------------------------------------------------------

static bool add_joined(corpus_reader *reader, span prompt, span completion)
{
    char *text = allocate(&reader->to, prompt.length + completion.length, 1);
    if (!text)
        return false;
    memcpy(mempcpy(text, prompt.text, prompt.length), completion.text, completion.length);
    bool good =
        add_text_sample(reader, (span){text, prompt.length + completion.length}, prompt.length);
    free(text);
    return good;
}

static bool add_conversation(corpus_reader *reader, json_t *record)
{
    if (!reader->chat)
        return BAD_FILE(&reader->to, "has messages, but the model has no chat template. Use its "
                                     "instruction-tuned version, or give its folder a "
                                     "chat_template.jinja");
    size_t first_answer = 0;
    json_t *conversation = conversation_of(&reader->to, record, &first_answer);
    bool good = conversation && add_chat_sample(reader, conversation, first_answer);
    json_decref(conversation);
    return good;
}

static bool refuse_record(corpus_reader *reader, json_t *record)
{
    char keys[200] = "";
    for (void *at = json_object_iter(record); at; at = json_object_iter_next(record, at))
        if (!json_is_null(json_object_iter_value(at)))
            append_text(keys, sizeof keys, "%s\"%s\"", *keys ? ", " : "", json_object_iter_key(at));
    return BAD_FILE(&reader->to,
                    "expected an object with \"messages\", with \"prompt\" and \"completion\", or "
                    "with \"text\"%s%s",
                    *keys ? ", but it has " : "", keys);
}

static bool add_record(corpus_reader *reader, json_t *record)
{
    nn_corpus *corpus = reader->corpus;
    json_t *prompt = member_unless_null(record, "prompt");
    json_t *completion = member_unless_null(record, "completion");
    json_t *text = member_unless_null(record, "text");
    if (member_unless_null(record, "messages")) {
        corpus->kinds[RECORD_CHAT]++;
        return add_conversation(reader, record);
    }
    if (prompt && completion) {
        corpus->kinds[RECORD_PAIR]++;
        return !reader->chat && json_is_string(prompt) && json_is_string(completion)
                   ? add_joined(reader, string_span(prompt), string_span(completion))
                   : add_conversation(reader, record);
    }
    if (!text)
        return refuse_record(reader, record);
    if (!json_is_string(text))
        return BAD_FILE(&reader->to, "\"text\" is not a string");
    if (!json_string_length(text)) {
        note_incident(&corpus->empty, reader->line);
        return true;
    }
    corpus->kinds[RECORD_TEXT]++;
    return add_text_sample(reader, string_span(text), 0);
}

// A record may take several lines.
static bool read_record(corpus_reader *reader, span *text)
{
    char subject[MESSAGE_BYTES / 2] = "";
    append_text(subject, sizeof subject, "%.900s, line %" PRId64, reader->corpus->to.subject,
                reader->line);
    reader->to.subject = subject;
    json_error_t error = {0};
    locale_t callers = uselocale(c_locale());
    json_t *record =
        json_loadb(text->text, text->length,
                   JSON_DISABLE_EOF_CHECK | JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &error);
    uselocale(callers);
    if (!record && (!error.text[0] || json_error_code(&error) == json_error_out_of_memory))
        report(&reader->to, NN_ERROR_MEMORY, "out of memory");
    else if (!record)
        report(&reader->to, NN_ERROR_FORMAT, "is not valid JSON: %s, at column %d of line %" PRId64,
               error.text, error.column, reader->line + error.line - 1);
    bool good = record && add_record(reader, record);
    if (good)
        advance(reader, text, (size_t)error.position);
    json_decref(record);
    reader->to = reader->corpus->to;
    return good;
}

static bool read_records(corpus_reader *reader, span text)
{
    skip_blanks(reader, &text);
    bool in_list = take_start(&text, "[");
    for (skip_blanks(reader, &text); text.length; skip_blanks(reader, &text)) {
        if (in_list && take_start(&text, "]"))
            in_list = false;
        else if (!take_start(&text, ",") && !read_record(reader, &text))
            return false;
    }
    return !in_list ||
           BAD_FILE(&reader->to, "line %" PRId64 ": the list has no \"]\": the file is cut short",
                    reader->line);
}

// ---- Files --------------------------------------------------------------------------------------

static bool read_plain(corpus_reader *reader, span text)
{
    take_start(&text, BYTE_ORDER_MARK);
    char *plain = allocate(&reader->to, text.length, 1);
    if (!plain)
        return false;
    size_t length = 0;
    for (size_t i = 0; i < text.length; i++)
        if (text.text[i] != '\n' || !i || text.text[i - 1] != '\r')
            plain[length++] = text.text[i] == '\r' ? '\n' : text.text[i];
    reader->corpus->is_plain = true;
    bool good = add_text_sample(reader, (span){plain, length}, 0);
    free(plain);
    return good;
}

static bool has_ending(const char *path, const char *const *endings)
{
    for (; *endings; endings++)
        if (has_suffix(path, *endings) || has_suffix(path, format_short("%s.gz", *endings).text))
            return true;
    return false;
}

static bool read_content(corpus_reader *reader, span text)
{
    static const char *const json_endings[] = {".jsonl", ".json", ".ndjson", NULL};
    corpus_reader ahead = {0};
    span start = text;
    skip_blanks(&ahead, &start);
    if (!start.length)
        return BAD_FILE(&reader->to, "is empty");
    take_start(&start, "[");
    skip_blanks(&ahead, &start);
    bool opens_object = take_start(&start, "{");
    skip_blanks(&ahead, &start);
    if ((opens_object && take_start(&start, "\"")) || has_ending(reader->to.subject, json_endings))
        return read_records(reader, text);
    return read_plain(reader, text);
}

bool read_corpus_file(corpus_reader *reader)
{
    static const char *const tables[] = {".csv", ".tsv", ".xlsx", ".parquet", ".arrow", NULL};
    nn_corpus *corpus = reader->corpus;
    const reporter *to = &corpus->to;
    spool file = {0};
    bool good =
        spool_open(to, to->subject, &file) &&
        (!has_ending(to->subject, tables) ||
         BAD_FILE(to, "is a table, but a language model trains on plain text or on JSON "
                      "lines with \"messages\", \"prompt\" and \"completion\", or \"text\"")) &&
        spool_gunzip(to, &file) &&
        convert_to_utf8(to, &file, corpus->options.encoding, &corpus->guessed_encoding) &&
        spool_load(to, &file) &&
        read_content(reader, (span){(const char *)file.memory, file.bytes});
    spool_close(&file);
    return good;
}
