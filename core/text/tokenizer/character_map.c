// SentencePiece's precompiled character map, the normaliser of T5 and XLM-RoBERTa.
//
// It is in Base64: the size of a trie in bytes, that trie as a double array of 32-bit units, and
// the replacements, each ending with a zero.
#include "formats/support/spool.h"
#include "text/tokenizer/tokenizer.h"
#include "text/tokenizer/unicode.h"

// `tokenizers` looks a grapheme up as a whole if it is shorter than this, else by its characters.
enum { LONG_GRAPHEME_BYTES = 6, UNIT_BYTES = 4 };

typedef struct character_map {
    const uint8_t *units;
    size_t unit_count;
    span replacements;
} character_map;

// Past the end, a unit that matches no byte.
static uint32_t unit_at(const character_map *map, size_t index)
{
    if (index >= map->unit_count)
        return UINT32_MAX;
    return (uint32_t)read_unsigned(map->units + UNIT_BYTES * index, UNIT_BYTES, false);
}

static size_t children_offset(uint32_t unit)
{
    return (size_t)(unit >> 10) << (unit & 0x200 ? 8 : 0);
}

// The replacement for the shortest key that starts the text, or NULL.
static const char *look_up(const character_map *map, span text)
{
    const uint32_t is_value = 1U << 31;
    const uint32_t has_value = 1U << 8;
    size_t node = children_offset(unit_at(map, 0));
    for (size_t i = 0; i < text.length && text.text[i]; i++) {
        uint8_t byte = (uint8_t)text.text[i];
        uint32_t unit = unit_at(map, node ^ byte);
        if ((unit & (is_value | 0xFF)) != byte)
            return NULL;
        node ^= byte ^ children_offset(unit);
        if (unit & has_value) {
            size_t at = unit_at(map, node) & ~is_value;
            bool is_sound =
                at < map->replacements.length && (map->replacements.text[at] & 0xC0) != 0x80;
            return is_sound ? map->replacements.text + at : NULL;
        }
    }
    return NULL;
}

static bool replace(const character_map *map, passage part, passage_writer *out)
{
    const char *replacement = look_up(map, passage_span(part));
    if (replacement)
        passage_write(out, span_of(replacement), passage_origin(part, 0, part.length));
    return replacement;
}

static void map_grapheme(const character_map *map, passage grapheme, passage_writer *out)
{
    if (grapheme.length < LONG_GRAPHEME_BYTES && replace(map, grapheme, out))
        return;
    for (size_t start = 0, end; start < grapheme.length; start = end) {
        end = start + character_bytes(grapheme.text[start]);
        if (!replace(map, passage_part(grapheme, start, end), out))
            passage_copy(out, grapheme, start, end);
    }
}

static void map_characters(const text_step *step, passage text, passage_writer *out)
{
    size_t start = 0;
    int32_t state = 0;
    uint32_t previous = 0;
    for (size_t at = 0, next = 0; at < text.length; at = next) {
        uint32_t code = take_character(text.text, &next);
        if (at && unicode_breaks_grapheme(previous, code, &state)) {
            map_grapheme(step->data, passage_part(text, start, at), out);
            start = at;
        }
        previous = code;
    }
    map_grapheme(step->data, passage_part(text, start, text.length), out);
}

// Gives the number of bytes, or 0 if the text is not Base64.
static size_t decode_base64(span text, uint8_t *bytes)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    size_t count = 0;
    uint32_t bits = 0;
    for (size_t i = 0; i < text.length && text.text[i] != '='; i++) {
        const char *digit = text.text[i] ? strchr(digits, text.text[i]) : NULL;
        if (!digit)
            return 0;
        bits = bits << 6 | (uint32_t)(digit - digits);
        if (i % 4)
            bytes[count++] = (uint8_t)(bits >> (6 - 2 * (i % 4)));
    }
    return count;
}

bool read_character_map(const tokenizer_part *part)
{
    nn_tokenizer *self = part->owner;
    span text = part_text(part, "precompiled_charsmap", NULL);
    character_map *map = region_allocate(&self->store, 1, sizeof *map);
    uint8_t *bytes = region_allocate(&self->store, text.length + UNIT_BYTES, 1);
    if (!map || !bytes)
        return false;
    size_t count = decode_base64(text, bytes);
    size_t trie_bytes = read_unsigned(bytes, UNIT_BYTES, false);
    if (count >= UNIT_BYTES && trie_bytes <= count - UNIT_BYTES)
        *map = (character_map){
            bytes + UNIT_BYTES,
            trie_bytes / UNIT_BYTES,
            {(char *)bytes + UNIT_BYTES + trie_bytes, count - UNIT_BYTES - trie_bytes}};
    if (!map->units || !utf8_is_valid(map->replacements))
        return part_refuse(part, "precompiled_charsmap", "a character map in Base64");
    return add_text_step(self, &self->normalizer,
                         (text_step){.rewrite = map_characters, .data = map});
}
