// Keeps the most recently used plans, by their outlines' keys.
#include "plan/plan.h"

#include "base/table.h"

#include <string.h>

// A plan's memory grows with its key, so the words bound the cache's: to some tens of megabytes.
enum { MOST_PLANS = 256, MOST_KEY_WORDS = 2 << 20 };

typedef struct cache_entry {
    uint64_t hash;
    uint64_t *key;
    int32_t key_count;
    plan *kept;
} cache_entry;

typedef struct plan_cache {
    cache_entry entries[MOST_PLANS]; // the most recently used first
    int32_t count;
    int64_t key_words;
    LIST(fault_source) origins; // by tag; a fault record may outlive its plan
} plan_cache;

// Four independent chains hide the latency of the multiplications.
static uint64_t hash_key(const uint64_t *words, int32_t count)
{
    uint64_t chains[4] = {0};
    for (int32_t i = 0; i < count; i++)
        chains[i & 3] = hash_mix(chains[i & 3], words[i]);
    return hash_mix(hash_mix(chains[0], chains[1]), hash_mix(chains[2], chains[3]));
}

static void put_first(plan_cache *cache, int32_t position, cache_entry entry)
{
    memmove(cache->entries + 1, cache->entries, (size_t)position * sizeof entry);
    cache->entries[0] = entry;
}

static void drop_oldest(nn_context *nn, plan_cache *cache)
{
    cache_entry *oldest = &cache->entries[--cache->count];
    cache->key_words -= oldest->key_count;
    heap_free(&nn->memory, oldest->key);
    plan_release(nn, oldest->kept);
}

static bool add_plan(nn_context *nn, plan_cache *cache, const outline *wanted, uint64_t hash)
{
    cache_entry entry = {.hash = hash, .key_count = wanted->key.count};
    entry.key = heap_allocate(&nn->memory, (size_t)entry.key_count, sizeof *entry.key);
    entry.kept = entry.key ? plan_build(nn, wanted) : NULL;
    if (!entry.kept) {
        heap_free(&nn->memory, entry.key);
        return false;
    }
    memcpy(entry.key, wanted->key.items, (size_t)entry.key_count * sizeof *entry.key);
    cache->key_words += entry.key_count;
    // Two very large plans that take turns, as training and validation do, both stay.
    while (cache->count == MOST_PLANS || (cache->count > 3 && cache->key_words > MOST_KEY_WORDS))
        drop_oldest(nn, cache);
    put_first(cache, cache->count++, entry);
    return true;
}

plan *plan_for(nn_context *nn, const outline *wanted)
{
    if (!nn->plans && !(nn->plans = heap_allocate(&nn->memory, 1, sizeof *nn->plans)))
        return NULL;
    plan_cache *cache = nn->plans;
    uint64_t hash = hash_key(wanted->key.items, wanted->key.count);
    int32_t position = 0;
    for (; position < cache->count; position++) {
        const cache_entry *entry = &cache->entries[position];
        if (entry->hash == hash && entry->key_count == wanted->key.count &&
            memcmp(entry->key, wanted->key.items, (size_t)entry->key_count * sizeof hash) == 0)
            break;
    }
    if (position < cache->count)
        put_first(cache, position, cache->entries[position]);
    else if (!add_plan(nn, cache, wanted, hash))
        return NULL;
    cache->entries[0].kept->references++;
    return cache->entries[0].kept;
}

void plan_cache_free(nn_context *nn)
{
    if (!nn->plans)
        return;
    while (nn->plans->count > 0)
        drop_oldest(nn, nn->plans);
    LIST_FREE(&nn->memory, nn->plans->origins);
    heap_free(&nn->memory, nn->plans);
    nn->plans = NULL;
}

int32_t fault_tag(nn_context *nn, fault_source source)
{
    plan_cache *cache = nn->plans;
    for (int32_t tag = 0; tag < cache->origins.count; tag++)
        if (cache->origins.items[tag].origin == source.origin &&
            cache->origins.items[tag].explain == source.explain)
            return tag;
    return LIST_PUSH(&nn->memory, cache->origins, source) ? cache->origins.count - 1 : NN_NONE;
}

fault_source fault_source_of(const nn_context *nn, int32_t tag)
{
    bool is_known = nn->plans && tag >= 0 && tag < nn->plans->origins.count;
    return is_known ? nn->plans->origins.items[tag] : (fault_source){"a kernel", NULL};
}
