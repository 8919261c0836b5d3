// Keeps the most recently used plans, by their outlines' keys.
#include "plan/plan.h"

#include <string.h>

enum {
    MOST_PLANS = 256,
    LEAST_PLANS =
        4, // however large: training and validation take turns, and each may have two legs
    // A large model has large plans, which are a small part of all that it takes.
    LEAST_BUDGET = 48 << 20,
    MOST_BUDGET = 512 << 20,
    DEVICE_SHARE = 8,
    MOST_ON_TRIAL = 2 // the legs of one step
};

typedef struct cache_entry {
    uint64_t hash;
    uint64_t *key;
    int32_t key_count;
    plan *kept;
    bool is_on_trial; // sizes keep changing, and it has been wanted only once
} cache_entry;

typedef struct plan_cache {
    cache_entry entries[MOST_PLANS]; // the most recently used first
    int32_t count;
    int64_t bytes;
    uint64_t tried[MOST_PLANS]; // a ring: the hashes of the latest plans that were put on trial
    uint32_t trials;
    LIST(fault_source) origins; // by tag; a fault record may outlive its plan
} plan_cache;

static void put_first(plan_cache *cache, int32_t position, cache_entry entry)
{
    memmove(cache->entries + 1, cache->entries, (size_t)position * sizeof entry);
    cache->entries[0] = entry;
}

bool is_over_budget(const nn_context *nn, int32_t count, int64_t bytes)
{
    return count > LEAST_PLANS &&
           (bytes > MOST_BUDGET || bytes > LEAST_BUDGET + nn->pool.peak_held_bytes / DEVICE_SHARE);
}

static int64_t entry_bytes(const cache_entry *entry)
{
    return entry->kept->held_bytes + entry->key_count * (int64_t)sizeof *entry->key;
}

static void drop_entry(nn_context *nn, plan_cache *cache, int32_t position)
{
    cache_entry *entry = &cache->entries[position];
    cache->bytes -= entry_bytes(entry);
    heap_free(&nn->memory, entry->key);
    plan_release(nn, entry->kept);
    memmove(entry, entry + 1, (size_t)(--cache->count - position) * sizeof *entry);
}

// While sizes keep changing, most never come again. So a plan stays only if it is wanted twice, and
// the next is built in memory that the processor still has at hand. On a GPU it would cost too much
// to build any twice.
static bool put_on_trial(nn_context *nn, plan_cache *cache, const outline *wanted)
{
    if (!wanted->sizes_vary || !nn->device.limits.host_memory)
        return false;
    for (int32_t i = 0; i < MOST_PLANS; i++)
        if (cache->tried[i] == wanted->hash)
            return false;
    cache->tried[cache->trials++ % MOST_PLANS] = wanted->hash;
    for (int32_t i = 0, on_trial = 1; i < cache->count; i++)
        if (cache->entries[i].is_on_trial && ++on_trial > MOST_ON_TRIAL)
            drop_entry(nn, cache, i--);
    return true;
}

static plan *add_plan(nn_context *nn, plan_cache *cache, const outline *wanted)
{
    cache_entry entry = {.hash = wanted->hash, .key_count = wanted->key.count};
    entry.is_on_trial = put_on_trial(nn, cache, wanted);
    entry.key = heap_allocate_unset(&nn->memory, (size_t)entry.key_count, sizeof *entry.key);
    entry.kept = entry.key ? plan_build(nn, wanted) : NULL;
    if (!entry.kept) {
        heap_free(&nn->memory, entry.key);
        return NULL;
    }
    memcpy(entry.key, wanted->key.items, (size_t)entry.key_count * sizeof *entry.key);
    cache->bytes += entry_bytes(&entry);
    while (cache->count == MOST_PLANS || is_over_budget(nn, cache->count + 1, cache->bytes))
        drop_entry(nn, cache, cache->count - 1);
    put_first(cache, cache->count++, entry);
    entry.kept->references++;
    return entry.kept;
}

plan *plan_in_cache(nn_context *nn, const outline *wanted)
{
    plan_cache *cache = nn->plans;
    for (int32_t i = 0; cache && i < cache->count; i++) {
        cache_entry entry = cache->entries[i];
        if (entry.hash == wanted->hash && entry.key_count == wanted->key.count &&
            memcmp(entry.key, wanted->key.items, (size_t)entry.key_count * sizeof *entry.key) ==
                0) {
            entry.is_on_trial = false;
            put_first(cache, i, entry);
            entry.kept->references++;
            return entry.kept;
        }
    }
    return NULL;
}

plan *plan_for(nn_context *nn, const outline *wanted)
{
    if (!nn->plans && !(nn->plans = heap_allocate(&nn->memory, 1, sizeof *nn->plans)))
        return NULL;
    plan *found = plan_in_cache(nn, wanted);
    return found ? found : add_plan(nn, nn->plans, wanted);
}

void plan_cache_free(nn_context *nn)
{
    if (!nn->plans)
        return;
    while (nn->plans->count > 0)
        drop_entry(nn, nn->plans, nn->plans->count - 1);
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
