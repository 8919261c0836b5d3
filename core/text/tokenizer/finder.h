// Finds a fixed text, a kind of character, or a regular expression.
#ifndef TEXT_TOKENIZER_FINDER_H
#define TEXT_TOKENIZER_FINDER_H

#include "formats/support/text.h"

// The first of these that is set counts.
typedef struct finder {
    struct expression *expression;
    bool (*test)(uint32_t code); // each such character is a match of its own
    span literal;
} finder;

// The pattern is in Oniguruma's syntax, with a zero after it. What PCRE2 has no match for is
// refused.
bool finder_compile(const reporter *to, finder *self, span pattern);
void finder_free(finder *self);

// A finder serves one search at a time.
typedef struct finder_search {
    const reporter *to;
    const finder *wanted;
    span text; // valid UTF-8
    bool has_match;
    size_t start; // of the latest match, which may be empty
    size_t end;
} finder_search;

finder_search finder_start(const reporter *to, const finder *wanted, span text);

// False after the last match, and on failure.
bool finder_next(finder_search *search);

#endif
