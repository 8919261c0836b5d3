// Texts for names and messages.
#include "base/text.h"

#include <stdio.h>

short_text shape_text(nn_shape shape)
{
    short_text out = {"["};
    size_t used = 1;
    for (int32_t i = 0; i < shape.rank && i < NN_MAX_RANK; i++)
        used += (size_t)snprintf(out.text + used, sizeof out.text - used, "%s%lld", i ? ", " : "",
                                 (long long)shape.sizes[i]);
    out.text[used] = ']';
    return out;
}

char *text_format(region *texts, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    size_t bytes = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);
    char *text = region_allocate(texts, bytes, 1);
    if (!text)
        return NULL;
    va_start(arguments, format);
    vsnprintf(text, bytes, format, arguments);
    va_end(arguments);
    return text;
}

char *text_join(region *texts, const char *list, const char *separator, const char *item)
{
    return list && item ? text_format(texts, "%s%s%s", list, *list ? separator : "", item) : NULL;
}

char ascii_lower(char letter)
{
    return letter >= 'A' && letter <= 'Z' ? (char)(letter - 'A' + 'a') : letter;
}

bool text_matches(const char *a, const char *b)
{
    while (*a && ascii_lower(*a) == ascii_lower(*b)) {
        a++;
        b++;
    }
    return *a == *b;
}
