// Zip archives, through libzip.
#ifndef FORMATS_SUPPORT_ARCHIVE_H
#define FORMATS_SUPPORT_ARCHIVE_H

#include "formats/support/spool.h"

#include <stdio.h>
#include <zip.h>

static inline bool archive_recognize(const spool *file)
{
    return SPOOL_STARTS_WITH(file, "PK\3\4") || SPOOL_STARTS_WITH(file, "PK\5\6");
}

// The file of an archive as libzip sees it: a spool to read, or a stream to write.
typedef struct archive_file {
    const reporter *to;
    const spool *bytes;
    size_t position; // how far libzip has read
    FILE *stream;
    zip_error_t error;
} archive_file;

// To write it if it has a stream. The file must stay where it is until zip_discard or zip_close.
// NULL on failure.
zip_t *archive_open(archive_file *file);

// Gives a member to `take` in pieces, and checks its size and checksum. `take` may be NULL, and
// reports its own failure.
typedef bool (*piece_function)(void *user, const void *piece, size_t bytes);
bool archive_read(const reporter *to, zip_t *archive, zip_uint64_t index, piece_function take,
                  void *user);

// `what` is the start of a sentence. Returns false.
bool report_zip(const reporter *to, zip_error_t *error, nn_status code, const char *what);

#endif
