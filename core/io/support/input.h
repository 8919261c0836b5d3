// The bytes of a file, mapped or in memory, and their decompression.
#ifndef IO_SUPPORT_INPUT_H
#define IO_SUPPORT_INPUT_H

#include "support/spool.h"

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

// Replaces gzipped content with what it holds, and leaves other content alone.
bool input_gunzip(const reporter *to, input *file);

// Expands a raw deflate stream that must hold exactly `bytes`.
bool input_inflate(const reporter *to, input packed, size_t bytes, input *result);

// Gives the pages of this range back to the system. Reading them again is slower, but works.
void input_forget(const input *file, size_t begin, size_t end);

bool input_starts_with(const input *file, const char *magic, size_t length);
#define INPUT_STARTS_WITH(file, literal) input_starts_with(file, literal, sizeof(literal) - 1)

void input_close(input *file);

uint64_t read_little_endian(const uint8_t *at, int bytes);
uint64_t read_big_endian(const uint8_t *at, int bytes);

#endif
