// Properties of characters, as the `tokenizers` library has them.
#ifndef TEXT_TOKENIZER_UNICODE_H
#define TEXT_TOKENIZER_UNICODE_H

#include <stdbool.h>
#include <stdint.h>

// A character that older tables know, of the same category and length; most are their own.
uint32_t unicode_stand_in(uint32_t code);

// A grapheme is what a reader takes for one character. `state` starts as 0.
bool unicode_breaks_grapheme(uint32_t before, uint32_t after, int32_t *state);

// Whether it is newer than the tables for normal forms, which therefore leave it alone.
bool unicode_is_past_forms(uint32_t code);

bool unicode_is_space(uint32_t code);
bool unicode_is_numeric(uint32_t code);
bool unicode_is_word(uint32_t code); // as \w
bool unicode_is_mark(uint32_t code);
bool unicode_is_accent(uint32_t code);      // a mark that takes no room
bool unicode_is_punctuation(uint32_t code); // with all of ASCII's symbols
bool unicode_is_control(uint32_t code);     // with formatting and private characters
bool unicode_is_ideograph(uint32_t code);
uint32_t unicode_lowercase(uint32_t code);

#endif
