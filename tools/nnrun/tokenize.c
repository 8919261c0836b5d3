// Prints the token ids of a text file.
#include "nnrun/tokenize.h"

#include "common/outputs.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

// Gives the number of bytes. The caller frees the text.
static size_t read_text(nn_context *nn, const char *path, char **text)
{
    size_t room = NN_MOST_TEXT_BYTES + 1;
    FILE *file = strcmp(path, "-") == 0 ? stdin : fopen(path, "re");
    size_t bytes = 0;
    FILE *copy = file ? open_memstream(text, &bytes) : NULL;
    char piece[1 << 16];
    bool copied = copy;
    for (size_t count; copied && bytes < room && (count = fread(piece, 1, sizeof piece, file));)
        copied = fwrite(piece, 1, count, copy) == count && fflush(copy) == 0;
    if (!copied || ferror(file))
        tool_fail(nn, NN_ERROR_FILE, "%s: cannot read: %s", path, strerror(errno));
    else if (bytes >= room)
        tool_fail(nn, NN_ERROR_ARGUMENT, "%s: it is larger than %d MiB: split it", path,
                  NN_MOST_TEXT_BYTES >> 20);
    if (copy)
        fclose(copy);
    if (file && file != stdin)
        fclose(file);
    return bytes;
}

static void print_ids(const nn_tokens *tokens)
{
    putchar('[');
    for (int64_t i = 0; i < tokens->count; i++)
        printf("%s%d", i ? ", " : "", tokens->ids[i]);
    puts("]");
}

static void name_file_in_error(nn_context *nn, const char *path)
{
    char message[1024];
    snprintf(message, sizeof message, "%s", nn_error_message(nn));
    nn_status code = nn_error_code(nn);
    nn_clear_error(nn);
    tool_fail(nn, code, "%s: %s", path, message);
}

void tokenize_file(nn_context *nn, const char *model, const char *path)
{
    nn_tokenizer *tokenizer = nn_tokenizer_read(nn, model);
    char *text = NULL;
    size_t bytes = tokenizer ? read_text(nn, path, &text) : 0;
    if (text && !nn_failed(nn)) {
        size_t mark = strlen(BYTE_ORDER_MARK);
        size_t start = strncmp(text, BYTE_ORDER_MARK, mark) == 0 ? mark : 0;
        nn_tokens tokens;
        if (nn_tokenizer_encode(tokenizer, text + start, bytes - start, NULL, &tokens,
                                sizeof tokens) == NN_OK)
            print_ids(&tokens);
        else
            name_file_in_error(nn, path);
    }
    free(text);
}
