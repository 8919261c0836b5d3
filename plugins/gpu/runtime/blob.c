// The cache on disk: a file for each key, which holds a digest of the key and content, and the
// content.
#include "runtime/blob.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#define PREFIX "kernel-"
#define MAX_ENTRY_BYTES (256 << 20)

gpu_digest gpu_digest_add(gpu_digest digest, const void *bytes, size_t size)
{
    XXH128_hash_t pair[] = {{digest.halves[0], digest.halves[1]}, XXH3_128bits(bytes, size)};
    XXH128_hash_t both = XXH3_128bits(pair, sizeof pair);
    return (gpu_digest){{both.low64, both.high64}};
}

static bool entry_path(char *path, const char *directory, gpu_digest key, const char *suffix)
{
    return directory && snprintf(path, PATH_MAX, "%s/" PREFIX "%016" PRIx64 "%016" PRIx64 "%s",
                                 directory, key.halves[0], key.halves[1], suffix) < PATH_MAX;
}

static gpu_blob read_entry(int file, gpu_digest key)
{
    struct stat status;
    gpu_digest stored;
    if (fstat(file, &status) != 0 || status.st_size <= (off_t)sizeof stored ||
        status.st_size > MAX_ENTRY_BYTES || read(file, &stored, sizeof stored) != sizeof stored)
        return (gpu_blob){0};

    gpu_blob blob = {.size = (size_t)status.st_size - sizeof stored};
    blob.bytes = malloc(blob.size);
    if (blob.bytes && read(file, blob.bytes, blob.size) == (ssize_t)blob.size) {
        gpu_digest found = gpu_digest_add(key, blob.bytes, blob.size);
        if (memcmp(&found, &stored, sizeof found) == 0)
            return blob;
    }
    free(blob.bytes);
    return (gpu_blob){0};
}

gpu_blob gpu_cache_load(const char *directory, gpu_digest key)
{
    char path[PATH_MAX];
    int file = entry_path(path, directory, key, "") ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (file < 0)
        return (gpu_blob){0};
    gpu_blob blob = read_entry(file, key);
    futimens(file, NULL); // for gpu_cache_trim
    close(file);
    return blob;
}

bool gpu_cache_read(const char *directory, gpu_digest key, void *value, size_t size)
{
    gpu_blob blob = gpu_cache_load(directory, key);
    bool found = blob.bytes && blob.size == size;
    if (found)
        memcpy(value, blob.bytes, size);
    free(blob.bytes);
    return found;
}

static void make_parents(char *path)
{
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, S_IRWXU);
        *slash = '/';
    }
}

bool gpu_cache_is_writable(const char *directory)
{
    char path[PATH_MAX];
    if (!entry_path(path, directory, (gpu_digest){0}, ""))
        return false;
    make_parents(path);
    *strrchr(path, '/') = '\0';
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode) && access(path, W_OK) == 0;
}

void gpu_cache_store(const char *directory, gpu_digest key, gpu_blob blob)
{
    char path[PATH_MAX];
    char draft[PATH_MAX];
    if (!blob.size || !entry_path(path, directory, key, "") ||
        !entry_path(draft, directory, key, ".XXXXXX"))
        return;
    make_parents(path);
    int file = mkostemp(draft, O_CLOEXEC);
    if (file < 0)
        return;
    gpu_digest digest = gpu_digest_add(key, blob.bytes, blob.size);
    bool written = write(file, &digest, sizeof digest) == sizeof digest &&
                   write(file, blob.bytes, blob.size) == (ssize_t)blob.size;
    if (close(file) != 0 || !written || rename(draft, path) != 0)
        unlink(draft);
}

typedef struct entry {
    char name[64];
    time_t used;
    int64_t bytes;
} entry;

static int newest_first(const void *a, const void *b)
{
    time_t left = ((const entry *)a)->used;
    time_t right = ((const entry *)b)->used;
    return (left < right) - (left > right);
}

static size_t list_entries(DIR *folder, entry **entries)
{
    size_t count = 0;
    size_t capacity = 0;
    for (struct dirent *item = readdir(folder); item; item = readdir(folder)) {
        struct stat status;
        size_t length = strlen(item->d_name);
        if (strncmp(item->d_name, PREFIX, strlen(PREFIX)) != 0 ||
            length >= sizeof(*entries)->name || fstatat(dirfd(folder), item->d_name, &status, 0))
            continue;
        if (count == capacity) {
            capacity = 2 * capacity + 256;
            entry *grown = realloc(*entries, capacity * sizeof *grown);
            if (!grown)
                break;
            *entries = grown;
        }
        (*entries)[count] = (entry){.used = status.st_mtime, .bytes = status.st_size};
        memcpy((*entries)[count++].name, item->d_name, length);
    }
    return count;
}

void gpu_cache_trim(const char *directory, int64_t bytes)
{
    DIR *folder = directory ? opendir(directory) : NULL;
    if (!folder)
        return;
    entry *entries = NULL;
    size_t count = list_entries(folder, &entries);
    if (count)
        qsort(entries, count, sizeof *entries, newest_first);
    for (size_t i = 0; i < count; i++) {
        bytes -= entries[i].bytes;
        if (bytes < 0)
            unlinkat(dirfd(folder), entries[i].name, 0);
    }
    free(entries);
    closedir(folder);
}
