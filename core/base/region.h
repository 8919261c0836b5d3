// Memory that is handed out piece by piece, and freed all at once.
#ifndef BASE_REGION_H
#define BASE_REGION_H

#include "base/memory.h"

typedef struct region {
    heap *memory;
    struct region_block *blocks;
} region;

// Zeroed. NULL on failure.
void *region_allocate(region *self, size_t count, size_t item_bytes);
void *region_copy(region *self, const void *items, size_t count, size_t item_bytes);
// Takes back every piece, and keeps the newest block for the next ones.
void region_reset(region *self);
int64_t region_bytes(const region *self); // that it holds
void region_free(region *self);

#endif
