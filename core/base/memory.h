// Host memory: counted allocation that reports its own failure, and growable lists.
#ifndef BASE_MEMORY_H
#define BASE_MEMORY_H

#include "base/error.h"

#define COUNT_OF(array) ((int32_t)(sizeof(array) / sizeof((array)[0])))

typedef struct heap {
    void *(*reallocate)(void *user, void *block, size_t bytes); // NULL: the C library's
    void *user;
    error_state *error; // gets NN_ERROR_MEMORY; NULL if `reallocate` reports that itself
    int64_t allocations;
} heap;

// On overflow, a size that no allocator can give, and that may still be rounded up.
static inline size_t array_bytes(size_t count, size_t item_bytes)
{
    size_t bytes = 0;
    bool overflows = __builtin_mul_overflow(count, item_bytes, &bytes);
    return overflows || bytes > SIZE_MAX / 4 ? SIZE_MAX / 4 : bytes;
}

// Zeroed memory for `count` items, which may be none. NULL only on failure.
void *heap_allocate(heap *memory, size_t count, size_t item_bytes);
void *heap_allocate_unset(heap *memory, size_t count, size_t item_bytes); // likewise, not zeroed
char *heap_copy_text(heap *memory, const char *text);
void heap_free(heap *memory, void *block);

// A growable array. All zeros is an empty one.
#define LIST(type)                                                                                 \
    struct {                                                                                       \
        type *items;                                                                               \
        int32_t count;                                                                             \
        int32_t capacity;                                                                          \
    }

// Each is false on failure, and leaves the list as it was.
#define LIST_RESERVE(memory, list, wanted)                                                         \
    ((wanted) <= (list).capacity ||                                                                \
     list_grow(memory, &(list).items, &(list).capacity, wanted, sizeof *(list).items))
#define LIST_PUSH(memory, list, item)                                                              \
    (LIST_RESERVE(memory, list, (int64_t)(list).count + 1) &&                                      \
     ((list).items[(list).count] = (item), ++(list).count))

#define LIST_FREE(memory, list)                                                                    \
    (heap_free(memory, (list).items), (list).items = NULL, (list).count = (list).capacity = 0)

// `items` is the address of the list's pointer.
bool list_grow(heap *memory, void *items, int32_t *capacity, int64_t wanted, size_t item_bytes);

#endif
