// Kernel binaries, and their cache on disk. A cache that cannot be used costs only time.
#ifndef GPU_RUNTIME_BLOB_H
#define GPU_RUNTIME_BLOB_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The bytes come from malloc. Empty is all zeros.
typedef struct gpu_blob {
    unsigned char *bytes;
    size_t size;
} gpu_blob;

typedef struct gpu_digest {
    uint64_t halves[2];
} gpu_digest;

// Goes on from an earlier digest, or from zeros.
gpu_digest gpu_digest_add(gpu_digest digest, const void *bytes, size_t size);

// Empty if the entry is missing or damaged. In all of these, `directory` may be NULL.
gpu_blob gpu_cache_load(const char *directory, gpu_digest key);
void gpu_cache_store(const char *directory, gpu_digest key, gpu_blob blob);

// Fills `value` if there is an entry of just that size.
bool gpu_cache_read(const char *directory, gpu_digest key, void *value, size_t size);

// Makes the directory if need be.
bool gpu_cache_is_writable(const char *directory);

// Removes the entries that were used longest ago, until the rest fit in `bytes`.
void gpu_cache_trim(const char *directory, int64_t bytes);

#endif
