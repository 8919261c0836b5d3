// An allocator that refuses one request, and knows which blocks are still out.
#include "allocator.h"

#include <errno.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <threads.h>

enum { MAX_BLOCKS = 1 << 16, MAX_SEGMENTS = 64 };

allocator_state allocator;

static void *blocks[MAX_BLOCKS];
static struct {
    uintptr_t start;
    uintptr_t bytes;
} segments[MAX_SEGMENTS];
static int segment_count;
static thread_local bool is_test_thread; // a driver's threads are left alone

static bool refuse(void)
{
    if (++allocator.requests != allocator.refused_request)
        return false;
    errno = ENOMEM;
    return true;
}

static void *remember(void *block)
{
    if (block && allocator.live_blocks < MAX_BLOCKS)
        blocks[allocator.live_blocks++] = block;
    return block;
}

static void forget(const void *block)
{
    for (int32_t i = allocator.live_blocks - 1; block && i >= 0; i--) {
        if (blocks[i] == block) {
            blocks[i] = blocks[--allocator.live_blocks];
            return;
        }
    }
}

void *allocator_reallocate(void *user, void *block, size_t bytes)
{
    (void)user;
    if (bytes && refuse())
        return NULL;
    forget(block);
    if (bytes)
        return remember(realloc(block, bytes));
    free(block);
    return NULL;
}

static int note_library(struct dl_phdr_info *library, size_t size, void *user)
{
    (void)size, (void)user;
    for (int i = 0; strstr(library->dlpi_name, "/libnngrad") && i < library->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &library->dlpi_phdr[i];
        if ((segment->p_flags & PF_X) && segment_count < MAX_SEGMENTS) {
            segments[segment_count].start = library->dlpi_addr + segment->p_vaddr;
            segments[segment_count++].bytes = segment->p_memsz;
        }
    }
    return 0;
}

void allocator_find_libraries(void)
{
    is_test_thread = true;
    segment_count = 0;
    dl_iterate_phdr(note_library, NULL);
}

#ifdef REPLACE_MALLOC

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
#define REPLACEMENT __attribute__((visibility("default"), noinline))

void *__libc_malloc(size_t bytes);
void *__libc_calloc(size_t count, size_t bytes);
void *__libc_realloc(void *block, size_t bytes);
void *__libc_memalign(size_t alignment, size_t bytes);
void __libc_free(void *block);

static bool is_watched(const void *caller)
{
    for (int i = 0; is_test_thread && allocator.watch_malloc && i < segment_count; i++) {
        if ((uintptr_t)caller - segments[i].start < segments[i].bytes)
            return true;
    }
    return false;
}

#define WATCH(allocation)                                                                          \
    (!is_watched(__builtin_return_address(0)) ? (allocation)                                       \
     : refuse()                               ? NULL                                               \
                                              : remember(allocation))

static void *move_block(void *block, size_t bytes)
{
    if (is_test_thread)
        forget(block);
    return __libc_realloc(block, bytes);
}

REPLACEMENT void *malloc(size_t bytes)
{
    return WATCH(__libc_malloc(bytes));
}

REPLACEMENT void *calloc(size_t count, size_t bytes)
{
    return WATCH(__libc_calloc(count, bytes));
}

REPLACEMENT void *realloc(void *block, size_t bytes)
{
    return WATCH(move_block(block, bytes));
}

REPLACEMENT void *aligned_alloc(size_t alignment, size_t bytes)
{
    return WATCH(__libc_memalign(alignment, bytes));
}

REPLACEMENT int posix_memalign(void **block, size_t alignment, size_t bytes)
{
    void *made = WATCH(__libc_memalign(alignment, bytes));
    *block = made ? made : *block;
    return made ? 0 : ENOMEM;
}

REPLACEMENT char *strdup(const char *text)
{
    size_t bytes = strlen(text) + 1;
    char *copy = WATCH(__libc_malloc(bytes));
    return copy ? memcpy(copy, text, bytes) : NULL;
}

REPLACEMENT void free(void *block)
{
    if (is_test_thread)
        forget(block);
    __libc_free(block);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

#endif
