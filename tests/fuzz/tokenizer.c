// A tokenizer.json, then a zero byte, then a text to encode and decode with it.
#include "fuzz.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static bool try_input(nn_context *nn, const uint8_t *data, size_t bytes)
{
    size_t file_bytes = strnlen((const char *)data, bytes);
    int file = memfd_create("tokenizer", 0);
    if (file < 0 || write(file, data, file_bytes) != (ssize_t)file_bytes)
        abort();
    char path[64];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    nn_tokenizer *tokenizer = nn_tokenizer_read(nn, path);
    close(file);

    size_t start = file_bytes + (file_bytes < bytes);
    nn_tokens tokens;
    nn_tokenizer_encode(tokenizer, (const char *)data + start, bytes - start, NULL, &tokens,
                        sizeof tokens);
    for (int64_t i = 0; i < tokens.count; i++)
        if (tokens.ranges[i].start > tokens.ranges[i].end ||
            tokens.ranges[i].end > (int64_t)(bytes - start))
            abort();
    nn_text_stream *stream = nn_text_stream_create(tokenizer, true);
    nn_text_stream_add(stream, tokens.ids, tokens.count, NULL);
    nn_text_stream_finish(stream, NULL);
    nn_text_stream_destroy(stream);
    nn_tokenizer_destroy(tokenizer);
    return !nn_failed(nn);
}
