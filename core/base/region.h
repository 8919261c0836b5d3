// Memory that is handed out piece by piece, and freed all at once.
#ifndef BASE_REGION_H
#define BASE_REGION_H

#include "base/memory.h"

typedef struct region {
    heap *memory;
    struct region_block *blocks;
    char *next;     // piece, in the newest block
    size_t cleared; // bytes from there on
} region;

// For region_allocate: at least so many bytes. False on failure.
bool region_clear_more(region *self, size_t bytes);

// Zeroed. NULL on failure.
static inline void *region_allocate(region *self, size_t count, size_t item_bytes)
{
    size_t bytes =
        (array_bytes(count, item_bytes) + sizeof(int64_t) - 1) / sizeof(int64_t) * sizeof(int64_t);
    if (bytes >= self->cleared && !region_clear_more(self, bytes))
        return NULL;
    self->next += bytes;
    self->cleared -= bytes;
    return self->next - bytes;
}

void *region_copy(region *self, const void *items, size_t count, size_t item_bytes);
// Takes back every piece, and keeps the newest block for the next ones.
void region_reset(region *self);
int64_t region_bytes(const region *self); // that it holds
void region_free(region *self);

#endif
