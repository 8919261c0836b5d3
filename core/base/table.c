// A hash table from 64-bit keys to positions in some list: open addressing, at most half full.
#include "base/table.h"

enum { LEAST_CAPACITY = 64 };

typedef struct table_entry {
    uint64_t key;
    int32_t position;
    bool used;
} table_entry;

static table_entry *find(const table *self, uint64_t key)
{
    size_t mask = self->capacity - 1;
    size_t at = hash_mix(0, key) & mask;
    while (self->entries[at].used && self->entries[at].key != key)
        at = (at + 1) & mask;
    return &self->entries[at];
}

static bool grow(heap *memory, table *self, size_t capacity)
{
    table larger = {.capacity = capacity, .count = self->count};
    larger.entries = heap_allocate(memory, larger.capacity, sizeof(table_entry));
    if (!larger.entries)
        return false;
    for (size_t i = 0; i < self->capacity; i++)
        if (self->entries[i].used)
            *find(&larger, self->entries[i].key) = self->entries[i];
    heap_free(memory, self->entries);
    *self = larger;
    return true;
}

bool table_reserve(heap *memory, table *self, size_t count)
{
    size_t capacity = LEAST_CAPACITY;
    while (capacity < 2 * count)
        capacity *= 2;
    return capacity <= self->capacity || grow(memory, self, capacity);
}

int32_t table_get(const table *self, uint64_t key)
{
    const table_entry *entry = self->count ? find(self, key) : NULL;
    return entry && entry->used ? entry->position : -1;
}

bool table_set(heap *memory, table *self, uint64_t key, int32_t position)
{
    if (2 * self->count >= self->capacity &&
        !grow(memory, self, self->capacity ? 4 * self->capacity : LEAST_CAPACITY))
        return false;
    table_entry *entry = find(self, key);
    self->count += !entry->used;
    *entry = (table_entry){key, position, true};
    return true;
}

void table_free(heap *memory, table *self)
{
    heap_free(memory, self->entries);
    *self = (table){0};
}
