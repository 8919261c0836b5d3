// Chat templates, rendered for a short conversation.
#include "fuzz.h"

#include <string.h>

static bool try_input(nn_context *nn, const uint8_t *data, size_t bytes)
{
    char *source = strndup((const char *)data, bytes);
    nn_chat *chat = nn_chat_parse(nn, source);
    free(source);
    bool rendered = nn_chat_render(chat,
                                   "{\"tools\": [{\"a\": [1, 0.5, null]}], \"messages\": ["
                                   "{\"role\": \"user\", \"content\": \" é😀\\n\"},"
                                   "{\"role\": \"assistant\", \"content\": \"\"}]}",
                                   true);
    nn_chat_destroy(chat);
    return rendered;
}
