// Device memory: buffers that are reused, the arena that all plans share, and the memory limit.
#ifndef BACKEND_POOL_H
#define BACKEND_POOL_H

#include "backend/device.h"

// A device buffer that holds one dense tensor.
typedef struct storage {
    nn_buffer *buffer;
    int64_t bytes;
    int64_t serial; // in order of allocation
    int32_t references;
    bool suspect;          // written by a run that may yet turn out to have met a bad index
    int32_t run;           // ...the last counted one on which it depends
    bool poisoned;         // ...and did
    bool stale;            // a spare that has not been used since the last sweep
    struct storage *older; // chains all that the pool has allocated
    struct storage *newer;
    struct storage *next_spare;
    struct storage *next_suspect;
    bool in_suspects;
    void (*give_back)(void *lender); // NULL unless the buffer is the caller's own memory
    void *lender;
} storage;

typedef struct chunk {
    nn_buffer *buffer;
    int64_t bytes;
} chunk;

enum { POOL_CLASS_COUNT = 64 * 4 };

typedef struct buffer_pool {
    device *device;
    storage *spares[POOL_CLASS_COUNT]; // by size class
    storage *newest;
    storage *suspects;
    LIST(chunk) arena;
    int64_t tensor_bytes; // in storage that is in use
    int64_t peak_tensor_bytes;
    int64_t spare_bytes;
    int64_t held_bytes; // those two and the arena
    int64_t peak_held_bytes;
    int64_t allocations;
    int64_t acquisitions;
} buffer_pool;

// Storage with one reference. NULL, with an error, if it cannot be had even without the arena.
storage *pool_acquire(buffer_pool *pool, int64_t bytes);
void pool_release(buffer_pool *pool, storage *used);

// The same on the caller's array, for a device with `host_memory`. The lender holds a second
// reference, so the storage is never exclusive, and nothing overwrites it.
storage *pool_borrow(buffer_pool *pool, const void *data, int64_t bytes,
                     void (*give_back)(void *lender), void *lender);

static inline storage *storage_retain(storage *self)
{
    self->references++;
    return self;
}

// The most bytes that the pool may hold; 0 if only the device knows.
int64_t pool_limit(const buffer_pool *pool);

// What a request for `bytes` takes.
int64_t pool_rounded(int64_t bytes);

// False, with an error, if a tensor passes this limit on the size of a buffer.
bool pool_fits_one_buffer(buffer_pool *pool, int64_t bytes, int64_t limit);

// False, with an error, if this much more would not fit beside the tensors that are in use.
bool pool_admits(buffer_pool *pool, int64_t bytes);

// Makes the first `count` chunks of the arena at least this large. Acquiring may take them away.
bool pool_reserve_arena(buffer_pool *pool, const int64_t *chunk_bytes, int32_t count);

void pool_suspect(buffer_pool *pool, storage *written, int32_t run);
// Ends all suspicion: what depends on a run after this one is poisoned.
void pool_judge_suspects(buffer_pool *pool, int32_t last_sound_run);

// Whether a counted run comes after another. The count wraps.
static inline bool is_later_run(int32_t run, int32_t other)
{
    return (int32_t)((uint32_t)run - (uint32_t)other) > 0;
}

// Frees the spares and the arena.
void pool_close(buffer_pool *pool);

// After that, takes every tensor from the device that the pool's has just replaced. On failure sets
// the error, and all stay where they were.
bool pool_move(buffer_pool *pool, const device *left);

#endif
