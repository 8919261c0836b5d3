// Host memory: counted allocation that reports its own failure, and growable lists.
#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

static void *resize(heap *memory, void *block, size_t count, size_t item_bytes)
{
    size_t bytes = array_bytes(count, item_bytes);
    bytes = bytes ? bytes : 1;
    memory->allocations++;
    void *resized =
        memory->reallocate ? memory->reallocate(memory->user, block, bytes) : realloc(block, bytes);
    if (!resized && memory->error)
        error_set(memory->error, NN_ERROR_MEMORY, "out of host memory: %zu items of %zu bytes",
                  count, item_bytes);
    return resized;
}

void *heap_allocate(heap *memory, size_t count, size_t item_bytes)
{
    void *block = resize(memory, NULL, count, item_bytes);
    return block ? memset(block, 0, count * item_bytes) : NULL;
}

void *heap_allocate_unset(heap *memory, size_t count, size_t item_bytes)
{
    return resize(memory, NULL, count, item_bytes);
}

char *heap_copy_text(heap *memory, const char *text)
{
    size_t bytes = strlen(text) + 1;
    char *copy = resize(memory, NULL, bytes, 1);
    return copy ? memcpy(copy, text, bytes) : NULL;
}

void heap_free(heap *memory, void *block)
{
    if (!memory->reallocate)
        free(block);
    else if (block)
        memory->reallocate(memory->user, block, 0);
}

bool list_grow(heap *memory, void *items, int32_t *capacity, int64_t wanted, size_t item_bytes)
{
    if (wanted > INT32_MAX) {
        error_set(memory->error, NN_ERROR_MEMORY, "a list of %lld items is too long",
                  (long long)wanted);
        return false;
    }
    int64_t doubled = 2 * (int64_t)*capacity + 4;
    if (doubled > wanted)
        wanted = doubled < INT32_MAX ? doubled : INT32_MAX;
    void *block = NULL;
    memcpy(&block, items, sizeof block);
    block = resize(memory, block, (size_t)wanted, item_bytes);
    if (!block)
        return false;
    memcpy(items, &block, sizeof block);
    *capacity = (int32_t)wanted;
    return true;
}
