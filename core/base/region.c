// Memory that is handed out piece by piece, and freed all at once.
#include "base/region.h"

#include <string.h>

// Blocks double in size, so that a small plan stays small. The C library would map larger ones anew
// each time, and every page of those would fault.
enum { FIRST_BLOCK_BYTES = 4096, LARGEST_BLOCK_BYTES = 64 << 10 };

typedef struct region_block {
    struct region_block *next;
    size_t capacity;
    _Alignas(int64_t) char bytes[];
} region_block;

// Pieces are tiny, so they are cleared many at a time: few enough to stay in the nearest cache.
enum { CLEARED_BYTES = 1024 };

static bool add_block(region *self, size_t bytes)
{
    size_t capacity = self->blocks ? 2 * self->blocks->capacity : FIRST_BLOCK_BYTES;
    capacity = capacity < LARGEST_BLOCK_BYTES ? capacity : LARGEST_BLOCK_BYTES;
    capacity = capacity > bytes ? capacity : bytes;
    region_block *block = heap_allocate_unset(self->memory, 1, sizeof *block + capacity);
    if (!block)
        return false;
    *block = (region_block){.next = self->blocks, .capacity = capacity};
    *self = (region){self->memory, block, block->bytes, 0};
    return true;
}

static size_t room_in(const region *self)
{
    return self->blocks->capacity - (size_t)(self->next - self->blocks->bytes);
}

bool region_clear_more(region *self, size_t bytes)
{
    if ((!self->blocks || room_in(self) < bytes) && !add_block(self, bytes))
        return false;
    size_t cleared = room_in(self) - bytes > CLEARED_BYTES ? bytes + CLEARED_BYTES : room_in(self);
    memset(self->next + self->cleared, 0, cleared - self->cleared);
    self->cleared = cleared;
    return true;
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
    self->cleared = 0;
}

void region_reset(region *self)
{
    region_block *newest = self->blocks;
    if (!newest)
        return;
    self->blocks = newest->next;
    region_free(self);
    newest->next = NULL;
    *self = (region){self->memory, newest, newest->bytes, 0};
}
