// Bytes that need not fit in memory: what was appended, or a file that is read in pieces.
#ifndef FORMATS_SUPPORT_SPOOL_H
#define FORMATS_SUPPORT_SPOOL_H

#include "formats/support/report.h"

typedef enum spool_owner { SPOOL_BORROWED, SPOOL_MAPPED, SPOOL_ALLOCATED } spool_owner;

// The first `stored` bytes are in a file, and the rest in memory. All the spools of a process share
// a sixteenth of the memory that it may use; one that would pass that moves to a temporary file
// with no name, in $TMPDIR or /var/tmp. All zeros is an empty spool, and a spool may be moved.
typedef struct spool {
    size_t bytes;
    size_t stored;
    int descriptor; // if `has_file`
    bool has_file;
    uint8_t *memory;
    size_t capacity;   // of memory that counts towards that share
    spool_owner owner; // of memory that does not
} spool;

// Reads a plain file where it is, and copies anything else, such as a pipe. A failure leaves
// nothing to close. Nothing may be appended to the result, nor to a borrowed spool.
bool spool_open(const reporter *to, const char *path, spool *file);

static inline spool spool_borrow(const void *data, size_t bytes)
{
    return (spool){.bytes = data ? bytes : 0, .memory = (uint8_t *)(data ? data : "")};
}

// Takes over a block from malloc.
static inline spool spool_adopt(void *block, size_t bytes)
{
    return (spool){.bytes = bytes, .memory = block, .owner = SPOOL_ALLOCATED};
}

// Puts all of it in `memory`, for a format that cannot be read in pieces. A plain file is mapped.
// A failure leaves nothing to close.
bool spool_load(const reporter *to, spool *file);
bool spool_open_loaded(const reporter *to, const char *path, spool *file);

// Gives a mapped file's pages back to the system. Reading them again is slower, but works.
void spool_forget(const spool *file);

// Replaces gzipped content with what it holds, and leaves other content alone.
bool spool_gunzip(const reporter *to, spool *file);

// Brings a file into memory if there is room, so that many small reads are cheap.
bool spool_cache(const reporter *to, spool *file);

bool spool_append(const reporter *to, spool *growing, const void *data, size_t bytes);

// Any number of threads may read at once, while none appends. A range past the end is an error.
bool spool_read(const reporter *to, const spool *from, size_t offset, size_t bytes, void *target);

// The same without a copy where that can be: gives the bytes in place, or in `scratch`, which has
// room for them. NULL on failure.
const void *spool_view(const reporter *to, const spool *from, size_t offset, size_t bytes,
                       void *scratch);

// A file's first bytes, to tell its format by. False, with no failure, if it lacks them.
bool read_head(const spool *file, void *head, size_t bytes);

// False also if the bytes cannot be read. `length` is at most 64.
bool spool_starts_with(const spool *file, const char *magic, size_t length);
#define SPOOL_STARTS_WITH(file, literal) spool_starts_with(file, literal, sizeof(literal) - 1)

void spool_close(spool *file); // leaves it empty

uint64_t read_unsigned(const uint8_t *at, int bytes, bool big_endian);

#endif
