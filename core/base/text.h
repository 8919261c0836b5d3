// Texts for names and messages. Letter case is ASCII's, whatever the caller's locale.
#ifndef BASE_TEXT_H
#define BASE_TEXT_H

#include "base/region.h"

// Lives until the end of the expression: fail(nn, code, "%s", shape_text(shape).text)
typedef struct short_text {
    char text[200];
} short_text;

short_text shape_text(nn_shape shape); // "[128, 784]"

// Each returns NULL, with an error, only if memory runs out.
char *text_format(region *texts, const char *format, ...) PRINTF_LIKE(2, 3);
// `list`, the separator unless the list is empty, and `item`. NULL in, NULL out.
char *text_join(region *texts, const char *list, const char *separator, const char *item);

char ascii_lower(char letter);
bool text_matches(const char *a, const char *b); // in any letter case

#endif
