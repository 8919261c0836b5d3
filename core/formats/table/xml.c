// Reads a member of a workbook through Expat, in pieces.
#include "formats/table/sheet.h"

#include <expat.h>
#include <stdlib.h>
#include <string.h>

// Excel allows a cell 32,767 characters, and nests nothing deeply.
enum { MAX_TEXT_BYTES = 1 << 20, MAX_DEPTH = 100 };

typedef struct parse {
    xml_reader *reader;
    const char *member;
    XML_Parser parser;
    int depth;
    bool in_text;
    bool in_phonetics; // how to pronounce a Japanese text, which is no part of it
    bool stopped;
} parse;

static const char *local_name(const char *name)
{
    const char *colon = strchr(name, ':');
    return colon ? colon + 1 : name;
}

const char *xml_attribute(const char **attributes, const char *name)
{
    for (; *attributes; attributes += 2)
        if (strcmp(local_name(*attributes), name) == 0)
            return attributes[1];
    return "";
}

static void go_on_if(parse *state, bool good)
{
    state->stopped = !good;
    if (!good)
        XML_StopParser(state->parser, XML_FALSE);
}

static void open_element(void *user, const char *name, const char **attributes)
{
    parse *state = user;
    name = local_name(name);
    state->in_phonetics |= strcmp(name, "rPh") == 0;
    state->in_text = !state->in_phonetics && (*name == 't' || *name == 'v') && !name[1];
    if (state->stopped)
        return;
    if (++state->depth > MAX_DEPTH)
        go_on_if(state, BAD_FILE(state->reader->to, "%s is nested too deeply", state->member));
    else
        go_on_if(state, state->reader->open(state->reader, name, attributes));
}

static void close_element(void *user, const char *name)
{
    parse *state = user;
    name = local_name(name);
    state->depth--;
    state->in_text = false;
    state->in_phonetics &= strcmp(name, "rPh") != 0;
    if (!state->stopped && state->reader->close)
        go_on_if(state, state->reader->close(state->reader, name));
}

static bool add_text(const reporter *to, text_buffer *text, const char *piece, size_t length)
{
    if (text->length + length > MAX_TEXT_BYTES)
        return FAIL(to, NN_ERROR_UNSUPPORTED, "a cell holds more than 1 MiB of text");
    if (!RESERVE(to, text->text, text->capacity, text->length + length + 1))
        return false;
    memcpy(text->text + text->length, piece, length);
    text->length += length;
    text->text[text->length] = '\0';
    return true;
}

static void take_text(void *user, const char *piece, int length)
{
    parse *state = user;
    if (state->in_text && !state->stopped)
        go_on_if(state, add_text(state->reader->to, &state->reader->text, piece, (size_t)length));
}

static bool feed(void *user, const void *piece, size_t bytes)
{
    parse *state = user;
    if (XML_Parse(state->parser, piece, (int)bytes, !piece) == XML_STATUS_OK)
        return true;
    enum XML_Error cause = XML_GetErrorCode(state->parser);
    if (cause == XML_ERROR_NO_MEMORY)
        return OUT_OF_MEMORY(state->reader->to);
    return !state->stopped && BAD_FILE(state->reader->to, "the workbook's %s is damaged: %s",
                                       state->member, XML_ErrorString(cause));
}

bool xml_read(xml_reader *reader, zip_t *archive, const char *member)
{
    zip_int64_t index = zip_name_locate(archive, member, ZIP_FL_NOCASE);
    if (index < 0)
        return BAD_FILE(reader->to, "the workbook lacks its %.100s", member);
    parse state = {reader, member, .parser = XML_ParserCreate(NULL)};
    if (!state.parser)
        return OUT_OF_MEMORY(reader->to);
    XML_SetUserData(state.parser, &state);
    XML_SetElementHandler(state.parser, open_element, close_element);
    XML_SetCharacterDataHandler(state.parser, take_text);
    bool good = add_text(reader->to, &reader->text, "", 0) &&
                archive_read(reader->to, archive, (zip_uint64_t)index, feed, &state) &&
                feed(&state, NULL, 0);
    XML_ParserFree(state.parser);
    free(reader->text.text);
    reader->text = (text_buffer){0};
    return good || reader->done;
}
