// Text on its way to tokens, which remembers where each of its bytes came from.
#include "text/tokenizer/passage.h"

#include "text/tokenizer/unicode.h"

#include <stdlib.h>

size_t passage_skip_spaces(passage text, size_t at)
{
    for (size_t next = at; at < text.length && unicode_is_space(take_character(text.text, &next));)
        at = next;
    return at;
}

size_t passage_skip_spaces_before(passage text, size_t at, size_t limit)
{
    for (size_t next = at; at > limit && unicode_is_space(take_character_before(text.text, &next));)
        at = next;
    return at;
}

void passage_reset(passage_writer *out, const reporter *to)
{
    out->to = to;
    out->length = 0;
    out->failed = false;
}

static bool grow(passage_writer *out, size_t wanted)
{
    if (wanted > INT32_MAX)
        return BAD_ARGUMENT(out->to, "the text takes more than 2 GiB once it is normalised");
    size_t capacity = out->capacity;
    return reserve(out->to, &out->origins, &capacity, wanted, sizeof *out->origins) &&
           RESERVE(out->to, out->text, out->capacity, capacity);
}

void passage_write(passage_writer *out, span text, origin from)
{
    size_t end = out->length + text.length;
    if (out->failed || (end > out->capacity && !grow(out, end))) {
        out->failed = true;
        return;
    }
    for (size_t i = 0; i < text.length; i++) {
        out->text[out->length + i] = text.text[i];
        out->origins[out->length + i] = from;
    }
    out->length = end;
}

void passage_write_code(passage_writer *out, uint32_t code, origin from)
{
    char bytes[4] = {(char)code};
    passage_write(out, (span){bytes, code < 0x80 ? 1 : (size_t)utf8_encode(code, bytes)}, from);
}

void passage_copy(passage_writer *out, passage text, size_t from, size_t to)
{
    for (size_t bytes; from < to; from += bytes) {
        bytes = character_bytes(text.text[from]);
        passage_write(out, (span){text.text + from, bytes},
                      passage_origin(text, from, from + bytes));
    }
}

void passage_free(passage_writer *out)
{
    free(out->text);
    free(out->origins);
}

// The bytes that Latin-1 cannot print move, in order, to U+0100 and after.
enum { MOVED_CONTROLS = 0x100, MOVED_DELETE = 0x121, MOVED_SOFT_HYPHEN = 0x143 };

uint32_t character_of_byte(uint8_t byte)
{
    if (byte <= ' ')
        return MOVED_CONTROLS + byte;
    if (byte >= 0x7F && byte <= 0xA0)
        return MOVED_DELETE + (byte - 0x7F);
    return byte == 0xAD ? MOVED_SOFT_HYPHEN : byte;
}

int byte_of_character(uint32_t code)
{
    if (code < MOVED_CONTROLS)
        return character_of_byte((uint8_t)code) == code ? (int)code : -1;
    if (code < MOVED_DELETE)
        return (int)code - MOVED_CONTROLS;
    if (code < MOVED_SOFT_HYPHEN)
        return (int)code - MOVED_DELETE + 0x7F;
    return code == MOVED_SOFT_HYPHEN ? 0xAD : -1;
}
