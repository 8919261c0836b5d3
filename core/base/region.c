// Memory that is handed out piece by piece, and freed all at once.
#include "base/region.h"

#include <string.h>

// Blocks double in size, so that a small plan stays small. The C library would map larger ones anew
// each time, and every page of those would fault.
enum { FIRST_BLOCK_BYTES = 4096, LARGEST_BLOCK_BYTES = 64 << 10 };

typedef struct region_block {
    struct region_block *next;
    size_t used;
    size_t capacity;
    _Alignas(int64_t) char bytes[];
} region_block;

void *region_allocate(region *self, size_t count, size_t item_bytes)
{
    size_t bytes =
        (array_bytes(count, item_bytes) + sizeof(int64_t) - 1) / sizeof(int64_t) * sizeof(int64_t);
    region_block *block = self->blocks;
    if (!block || block->capacity - block->used < bytes) {
        size_t capacity = block ? 2 * block->capacity : FIRST_BLOCK_BYTES;
        capacity = capacity < LARGEST_BLOCK_BYTES ? capacity : LARGEST_BLOCK_BYTES;
        capacity = capacity > bytes ? capacity : bytes;
        block = heap_allocate_unset(self->memory, 1, sizeof *block + capacity);
        if (!block)
            return NULL;
        *block = (region_block){.next = self->blocks, .capacity = capacity};
        self->blocks = block;
    }
    block->used += bytes;
    return memset(block->bytes + block->used - bytes, 0, bytes);
}

void *region_copy(region *self, const void *items, size_t count, size_t item_bytes)
{
    void *copy = region_allocate(self, count, item_bytes);
    return copy && count ? memcpy(copy, items, count * item_bytes) : copy;
}

int64_t region_bytes(const region *self)
{
    size_t bytes = 0;
    for (const region_block *block = self->blocks; block; block = block->next)
        bytes += sizeof *block + block->capacity;
    return (int64_t)bytes;
}

void region_free(region *self)
{
    while (self->blocks) {
        region_block *next = self->blocks->next;
        heap_free(self->memory, self->blocks);
        self->blocks = next;
    }
}

void region_reset(region *self)
{
    region_block *newest = self->blocks;
    if (!newest)
        return;
    self->blocks = newest->next;
    region_free(self);
    newest->used = 0;
    newest->next = NULL;
    self->blocks = newest;
}
