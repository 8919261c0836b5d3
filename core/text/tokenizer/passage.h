// Text on its way to tokens, which remembers where each of its bytes came from.
#ifndef TEXT_TOKENIZER_PASSAGE_H
#define TEXT_TOKENIZER_PASSAGE_H

#include "formats/support/text.h"

// Bytes of the caller's text.
typedef struct origin {
    uint32_t start;
    uint32_t end;
} origin;

// Always valid UTF-8.
typedef struct passage {
    const char *text;
    size_t length;
    const origin *origins; // for each byte; NULL while this is still the caller's own text
    size_t offset;         // in that text, if so
} passage;

static inline size_t character_bytes(char first)
{
    uint8_t byte = (uint8_t)first;
    return byte < 0x80 ? 1 : byte < 0xE0 ? 2 : byte < 0xF0 ? 3 : 4;
}

// The character at `*at`, which moves past it.
static inline uint32_t take_character(const char *text, size_t *at)
{
    size_t bytes = character_bytes(text[*at]);
    uint32_t code = (uint8_t)text[(*at)++];
    if (bytes > 1)
        code &= 0x7FU >> bytes;
    while (--bytes)
        code = code << 6 | (text[(*at)++] & 0x3F);
    return code;
}

// The character that ends at `*at`, which moves to its start.
static inline uint32_t take_character_before(const char *text, size_t *at)
{
    do
        --*at;
    while ((text[*at] & 0xC0) == 0x80);
    return take_character(text, &(size_t){*at});
}

static inline span passage_span(passage text)
{
    return (span){text.text, text.length};
}

static inline passage passage_part(passage text, size_t from, size_t to)
{
    return (passage){text.text + from, to - from, text.origins ? text.origins + from : NULL,
                     text.offset + from};
}

// The passage must not be empty, though the part may be.
static inline origin passage_origin(passage text, size_t from, size_t to)
{
    if (!text.origins)
        return (origin){(uint32_t)(text.offset + from), (uint32_t)(text.offset + to)};
    if (from < to)
        return (origin){text.origins[from].start, text.origins[to - 1].end};
    uint32_t place = from ? text.origins[from - 1].end : text.origins[0].start;
    return (origin){place, place};
}

// Where the spaces that start at `at` end, and where those that end there start.
size_t passage_skip_spaces(passage text, size_t at);
size_t passage_skip_spaces_before(passage text, size_t at, size_t limit);

// Makes a passage. After a failure it takes no more, until it is reset.
typedef struct passage_writer {
    const reporter *to;
    char *text;
    origin *origins;
    size_t length;
    size_t capacity;
    bool failed;
} passage_writer;

void passage_reset(passage_writer *out, const reporter *to);
void passage_write(passage_writer *out, span text, origin from);
void passage_write_code(passage_writer *out, uint32_t code, origin from);
void passage_copy(passage_writer *out, passage text, size_t from, size_t to);
void passage_free(passage_writer *out);

// Empty after a failure.
static inline passage passage_written(const passage_writer *out)
{
    if (out->failed || !out->length)
        return (passage){.text = ""};
    return (passage){out->text, out->length, out->origins, 0};
}

// Byte-level tokenizers spell each byte as a printable character. -1 for one that is no byte.
uint32_t character_of_byte(uint8_t byte);
int byte_of_character(uint32_t code);

#endif
