// A hash table from 64-bit keys to positions in some list.
#ifndef BASE_TABLE_H
#define BASE_TABLE_H

#include "base/memory.h"

// All zeros is an empty table.
typedef struct table {
    struct table_entry *entries;
    size_t capacity; // a power of two
    size_t count;
} table;

static inline uint64_t hash_mix(uint64_t hash, uint64_t word)
{
    hash = (hash ^ word) * 0x9E3779B97F4A7C15u;
    return hash ^ (hash >> 29);
}

// SplitMix64.
static inline uint64_t next_random(uint64_t *state)
{
    uint64_t bits = *state += 0x9E3779B97F4A7C15U;
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9U;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBU;
    return bits ^ (bits >> 31);
}

// Makes room for this many keys in all. False on failure.
bool table_reserve(heap *memory, table *self, size_t count);
// -1 if the key is absent.
int32_t table_get(const table *self, uint64_t key);
// Replaces what the key had. False on failure.
bool table_set(heap *memory, table *self, uint64_t key, int32_t position);
void table_free(heap *memory, table *self);

#endif
