// Zip archives, read through libzip from a spool.
#ifndef FORMATS_SUPPORT_ARCHIVE_H
#define FORMATS_SUPPORT_ARCHIVE_H

#include "formats/support/spool.h"

#include <zip.h>

static inline bool archive_recognize(const spool *file)
{
    return SPOOL_STARTS_WITH(file, "PK\3\4") || SPOOL_STARTS_WITH(file, "PK\5\6");
}

// The reporter and the spool must stay where they are until zip_discard. NULL on failure.
zip_t *archive_open(const reporter *to, const spool *file);

// Gives a member to `take` in pieces, and checks its checksum. `take` reports its own failure.
bool archive_read(const reporter *to, zip_t *archive, zip_uint64_t index,
                  bool (*take)(void *user, const void *piece, size_t bytes), void *user);

#endif
