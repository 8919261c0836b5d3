// Blocks of memory that are all freed together.
#include "onnx/pile.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct pile_block {
    struct pile_block *older;
    max_align_t content[];
} pile_block;

void *pile_take(pile *self, size_t count, size_t item_bytes)
{
    size_t bytes = 0;
    if (__builtin_mul_overflow(count, item_bytes, &bytes) || bytes > PTRDIFF_MAX)
        bytes = PTRDIFF_MAX;
    pile_block *block = allocate(self->to, 1, sizeof *block + bytes);
    if (!block)
        return NULL;
    block->older = self->newest;
    self->newest = block;
    return block->content;
}

void *pile_copy(pile *self, const void *items, size_t count, size_t item_bytes)
{
    void *copy = pile_take(self, count, item_bytes);
    return copy && count > 0 ? memcpy(copy, items, count * item_bytes) : copy;
}

char *pile_print(pile *self, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    size_t bytes = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);
    char *text = pile_take(self, bytes, 1);
    va_start(arguments, format);
    if (text)
        vsnprintf(text, bytes, format, arguments);
    va_end(arguments);
    return text;
}

void pile_free(pile *self)
{
    while (self->newest) {
        pile_block *block = self->newest;
        self->newest = block->older;
        free(block);
    }
}
