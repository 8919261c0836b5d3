// Device memory: buffers that are reused, the arena that all plans share, and the memory limit.
#include "backend/pool.h"

enum {
    GRANULE_BYTES = 64,
    SEARCH_DEPTH = 64,      // spares looked at for one request
    SWEEP_PERIOD = 1 << 16, // acquisitions; a spare that sits through a whole period is freed
    SLACK_BYTES = 8 << 20,  // of spares, beyond a quarter of the most that tensors ever took
    LARGEST_SPARE_BYTES = 1 << 30
};

int64_t pool_rounded(int64_t bytes)
{
    return bytes > 0 ? (bytes + GRANULE_BYTES - 1) / GRANULE_BYTES * GRANULE_BYTES : GRANULE_BYTES;
}

// Four classes to a power of two.
static int32_t size_class(int64_t bytes)
{
    int32_t power = 63 - __builtin_clzll((uint64_t)bytes);
    return 4 * power + (int32_t)((bytes >> (power - 2)) & 3);
}

static void free_buffer(buffer_pool *pool, nn_buffer *buffer, int64_t bytes)
{
    if (buffer)
        pool->device->plugin.release(pool->device->queue, buffer);
    pool->held_bytes -= bytes;
}

static void free_storage(buffer_pool *pool, storage *unused)
{
    free_buffer(pool, unused->buffer, unused->bytes);
    *(unused->newer ? &unused->newer->older : &pool->newest) = unused->older;
    if (unused->older)
        unused->older->newer = unused->newer;
    heap_free(pool->device->memory, unused);
}

static void drop_spares(buffer_pool *pool, bool only_stale)
{
    for (storage **link = &pool->suspects; *link;) {
        storage *listed = *link;
        listed->in_suspects = listed->suspect;
        if (listed->suspect)
            link = &listed->next_suspect;
        else
            *link = listed->next_suspect;
    }
    for (int32_t i = 0; i < POOL_CLASS_COUNT; i++) {
        for (storage **link = &pool->spares[i]; *link;) {
            storage *spare = *link;
            if (only_stale && !spare->stale) {
                spare->stale = true;
                link = &spare->next_spare;
                continue;
            }
            *link = spare->next_spare;
            pool->spare_bytes -= spare->bytes;
            free_storage(pool, spare);
        }
    }
}

static void drop_arena(buffer_pool *pool)
{
    for (int32_t i = 0; i < pool->arena.count; i++)
        free_buffer(pool, pool->arena.items[i].buffer, pool->arena.items[i].bytes);
    pool->arena.count = 0;
}

// Linux lends memory that it lacks, and kills the process when that is used.
int64_t pool_limit(const buffer_pool *pool)
{
    const device *target = pool->device;
    return target->memory_limit || !target->limits.host_memory ? target->memory_limit
                                                               : target->host_bytes;
}

bool pool_admits(buffer_pool *pool, int64_t bytes)
{
    int64_t limit = pool_limit(pool);
    if (limit == 0 || pool->tensor_bytes + bytes <= limit)
        return true;
    error_set(pool->device->memory->error, NN_ERROR_MEMORY,
              "memory limit: %lld bytes are needed (%lld for this work, %lld for existing tensors) "
              "and %lld are allowed on %s",
              (long long)pool->tensor_bytes + bytes, (long long)bytes,
              (long long)pool->tensor_bytes, (long long)limit, pool->device->id);
    return false;
}

static nn_status try_allocate(buffer_pool *pool, int64_t bytes, nn_buffer **buffer)
{
    device *target = pool->device;
    int64_t limit = pool_limit(pool);
    if (limit && pool->held_bytes + bytes > limit)
        return NN_ERROR_MEMORY;
    nn_status status = target->plugin.allocate(target->queue, bytes, buffer);
    if (status != NN_OK)
        return status;
    pool->allocations++;
    pool->held_bytes += bytes;
    if (pool->held_bytes > pool->peak_held_bytes)
        pool->peak_held_bytes = pool->held_bytes;
    return NN_OK;
}

static nn_status allocate(buffer_pool *pool, int64_t bytes, nn_buffer **buffer)
{
    nn_status status = try_allocate(pool, bytes, buffer);
    if (status != NN_ERROR_MEMORY || pool->spare_bytes == 0)
        return status;
    drop_spares(pool, false);
    return try_allocate(pool, bytes, buffer);
}

// Takes the oldest spare that fits. A loop then meets the same few buffers in the same places, and
// a GPU plugin can keep what it recorded for them.
static storage *take_spare(buffer_pool *pool, int64_t bytes)
{
    storage **best = NULL;
    storage **link = &pool->spares[size_class(bytes)];
    bool exact = pool->device->memory_limit != 0; // under a limit, no byte is wasted
    for (int32_t depth = 0; *link && depth < SEARCH_DEPTH; depth++, link = &(*link)->next_spare) {
        const storage *spare = *link;
        if (spare->bytes < bytes || (exact && spare->bytes != bytes))
            continue;
        if (!best || spare->bytes < (*best)->bytes ||
            (spare->bytes == (*best)->bytes && spare->serial < (*best)->serial))
            best = link;
    }
    if (!best)
        return NULL;
    storage *taken = *best;
    *best = taken->next_spare;
    pool->spare_bytes -= taken->bytes;
    return taken;
}

bool pool_fits_one_buffer(buffer_pool *pool, int64_t bytes, int64_t limit)
{
    if (bytes > limit)
        error_set(pool->device->memory->error, NN_ERROR_MEMORY,
                  "a tensor of %lld bytes exceeds the limit of %s for one buffer, %lld bytes",
                  (long long)bytes, pool->device->id, (long long)limit);
    return bytes <= limit;
}

static storage *create_storage(buffer_pool *pool, int64_t bytes)
{
    device *target = pool->device;
    if (!pool_fits_one_buffer(pool, bytes, target->limits.max_buffer_bytes))
        return NULL;
    storage *made =
        pool_admits(pool, bytes) ? heap_allocate(target->memory, 1, sizeof *made) : NULL;
    if (!made)
        return NULL;
    int64_t allowance = pool->peak_tensor_bytes + pool->peak_tensor_bytes / 4 + SLACK_BYTES;
    if (pool->spare_bytes && pool->tensor_bytes + pool->spare_bytes + bytes > allowance)
        drop_spares(pool, false);
    nn_status status = allocate(pool, bytes, &made->buffer);
    if (status == NN_ERROR_MEMORY && pool->arena.count) {
        drop_arena(pool);
        status = allocate(pool, bytes, &made->buffer);
    }
    if (!device_check(target, status)) {
        heap_free(target->memory, made);
        return NULL;
    }
    made->bytes = bytes;
    made->serial = pool->allocations;
    made->older = pool->newest;
    if (made->older)
        made->older->newer = made;
    pool->newest = made;
    return made;
}

storage *pool_acquire(buffer_pool *pool, int64_t bytes)
{
    if (++pool->acquisitions % SWEEP_PERIOD == 0)
        drop_spares(pool, true);
    bytes = pool_rounded(bytes);
    storage *taken = take_spare(pool, bytes);
    if (!taken && !(taken = create_storage(pool, bytes)))
        return NULL;
    taken->references = 1;
    taken->poisoned = false;
    taken->stale = false;
    pool->tensor_bytes += taken->bytes;
    if (pool->tensor_bytes > pool->peak_tensor_bytes)
        pool->peak_tensor_bytes = pool->tensor_bytes;
    return taken;
}

storage *pool_borrow(buffer_pool *pool, const void *data, int64_t bytes,
                     void (*give_back)(void *lender), void *lender)
{
    storage *made = heap_allocate(pool->device->memory, 1, sizeof *made);
    if (made)
        *made = (storage){.buffer = (nn_buffer *)data,
                          .bytes = bytes,
                          .references = 2,
                          .give_back = give_back,
                          .lender = lender};
    return made;
}

static void end_loan(buffer_pool *pool, storage *borrowed)
{
    char unused = 0; // a read waits for queued work, and leaves the fault record where it is
    pool->device->plugin.read(pool->device->queue, &unused, borrowed->buffer, 1);
    borrowed->give_back(borrowed->lender);
    heap_free(pool->device->memory, borrowed);
}

void pool_release(buffer_pool *pool, storage *used)
{
    if (!used || --used->references > (used->give_back ? 1 : 0))
        return;
    if (used->give_back) {
        end_loan(pool, used);
        return;
    }
    used->suspect = false;
    storage **spares = &pool->spares[size_class(used->bytes)];
    used->next_spare = *spares;
    *spares = used;
    pool->tensor_bytes -= used->bytes;
    pool->spare_bytes += used->bytes;
    if (used->bytes > LARGEST_SPARE_BYTES) {
        used->stale = true;
        drop_spares(pool, true);
    }
}

static nn_status grow_arena(buffer_pool *pool, const int64_t *chunk_bytes, int32_t count)
{
    for (int32_t i = 0; i < count; i++) {
        chunk *piece = &pool->arena.items[i];
        if (i == pool->arena.count)
            pool->arena.items[pool->arena.count++] = (chunk){0};
        if (piece->bytes >= chunk_bytes[i])
            continue;
        free_buffer(pool, piece->buffer, piece->bytes);
        *piece = (chunk){0};
        nn_buffer *buffer = NULL;
        nn_status status = allocate(pool, chunk_bytes[i], &buffer);
        if (status != NN_OK)
            return status;
        *piece = (chunk){buffer, chunk_bytes[i]};
    }
    return NN_OK;
}

bool pool_reserve_arena(buffer_pool *pool, const int64_t *chunk_bytes, int32_t count)
{
    if (!LIST_RESERVE(pool->device->memory, pool->arena, count))
        return false;
    bool had_chunks = pool->arena.count > 0;
    nn_status status = grow_arena(pool, chunk_bytes, count);
    if (status == NN_ERROR_MEMORY && had_chunks) { // other plans may have made them too large
        drop_arena(pool);
        status = grow_arena(pool, chunk_bytes, count);
    }
    return status == NN_OK || device_check(pool->device, status);
}

void pool_suspect(buffer_pool *pool, storage *written, int32_t run)
{
    written->suspect = true;
    written->run = run;
    if (written->in_suspects)
        return;
    written->in_suspects = true;
    written->next_suspect = pool->suspects;
    pool->suspects = written;
}

void pool_judge_suspects(buffer_pool *pool, int32_t last_sound_run)
{
    for (storage *listed = pool->suspects; listed; listed = listed->next_suspect) {
        listed->poisoned = listed->suspect && is_later_run(listed->run, last_sound_run);
        listed->suspect = false;
        listed->in_suspects = false;
    }
    pool->suspects = NULL;
}

void pool_close(buffer_pool *pool)
{
    drop_spares(pool, false);
    drop_arena(pool);
    LIST_FREE(pool->device->memory, pool->arena);
}

// ---- Moving to another device -------------------------------------------------------------------

static bool copy_from(buffer_pool *pool, const device *left, const storage *source,
                      nn_buffer **copy)
{
    device *target = pool->device;
    if (!pool_fits_one_buffer(pool, source->bytes, target->limits.max_buffer_bytes) ||
        !device_check(target, target->plugin.allocate(target->queue, source->bytes, copy)))
        return false;
    void *bytes = heap_allocate(target->memory, (size_t)source->bytes, 1);
    nn_fault fault = {.size = sizeof fault};
    bool copied =
        bytes &&
        device_check(target,
                     left->plugin.read(left->queue, bytes, source->buffer, source->bytes)) &&
        device_check(target, left->plugin.finish(left->queue, &fault)) &&
        device_check(target, target->plugin.write(target->queue, *copy, bytes, source->bytes));
    heap_free(target->memory, bytes);
    return copied;
}

bool pool_move(buffer_pool *pool, const device *left)
{
    device *target = pool->device;
    LIST(nn_buffer *) copies = {0};
    bool moved = true;
    for (const storage *each = pool->newest; moved && each; each = each->older)
        moved = LIST_PUSH(target->memory, copies, NULL) &&
                copy_from(pool, left, each, &copies.items[copies.count - 1]);
    storage *each = pool->newest;
    for (int32_t i = 0; each && i < copies.count; i++, each = each->older) {
        if (moved) {
            left->plugin.release(left->queue, each->buffer);
            each->buffer = copies.items[i];
        } else if (copies.items[i]) {
            target->plugin.release(target->queue, copies.items[i]);
        }
    }
    LIST_FREE(target->memory, copies);
    return moved;
}
