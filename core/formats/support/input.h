// The bytes of a file, mapped or in memory.
#ifndef FORMATS_SUPPORT_INPUT_H
#define FORMATS_SUPPORT_INPUT_H

#include "formats/support/spool.h"

// Deflate cannot shrink data by more than this, so a larger claim is false.
enum { DEFLATE_MAX_RATIO = 1032 };

typedef enum input_owner { INPUT_BORROWED, INPUT_MAPPED, INPUT_ALLOCATED } input_owner;

typedef struct input {
    const uint8_t *data;
    size_t bytes;
    input_owner owner;
} input;

// Maps a plain file, and reads anything else, such as a pipe. A failure leaves nothing to close.
bool input_open(const reporter *to, const char *path, input *file);

// All of a spool at once, for a format that cannot be read in pieces. Closes the spool.
bool input_from_spool(const reporter *to, spool *file, input *whole);

static inline input input_borrow(const void *data, size_t bytes)
{
    return data ? (input){data, bytes, INPUT_BORROWED} : (input){.data = (const uint8_t *)""};
}

// Gives the pages of this range back to the system. Reading them again is slower, but works.
void input_forget(const input *file, size_t begin, size_t end);

void input_close(input *file);

uint64_t read_little_endian(const uint8_t *at, int bytes);
uint64_t read_big_endian(const uint8_t *at, int bytes);

#endif
