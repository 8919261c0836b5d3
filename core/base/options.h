// Structs that start with their size, and may be older or newer than the library's.
#ifndef BASE_OPTIONS_H
#define BASE_OPTIONS_H

#include <stddef.h>
#include <string.h>

// Hands the library's struct to a caller whose own has `size` bytes.
static inline void sized_write(void *theirs, size_t size, const void *ours, size_t our_size)
{
    if (!theirs || size < sizeof size)
        return;
    memset(theirs, 0, size);
    memcpy(theirs, ours, size < our_size ? size : our_size);
    memcpy(theirs, &size, sizeof size);
}

// Overwrites the defaults in `ours` with the fields that the caller's struct, if any, has.
static inline void sized_read(void *ours, size_t our_size, const void *theirs)
{
    size_t size = 0;
    if (theirs)
        memcpy(&size, theirs, sizeof size);
    if (size > sizeof size)
        memcpy(ours, theirs, size < our_size ? size : our_size);
    memcpy(ours, &our_size, sizeof our_size);
}

#endif
