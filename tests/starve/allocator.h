// An allocator that refuses one request, and knows which blocks are still out.
#ifndef STARVE_ALLOCATOR_H
#define STARVE_ALLOCATOR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct allocator_state {
    bool watch_malloc; // also count what nngrad's libraries and plugins ask of the C library
    int64_t requests;
    int64_t refused_request; // counting from 1; 0: none
    int32_t live_blocks;
} allocator_state;

extern allocator_state allocator;

// Notes where the libraries and plugins are. Call it once they are loaded.
void allocator_find_libraries(void);

// For nn_context_options.reallocate.
void *allocator_reallocate(void *user, void *block, size_t bytes);

#endif
