// Zip archives, read through libzip from a spool.
#include "formats/support/archive.h"

#include <stdlib.h>

typedef struct cursor {
    const reporter *to;
    const spool *file;
    size_t offset;
    zip_error_t error;
} cursor;

static zip_int64_t read_on(cursor *at, void *data, size_t bytes)
{
    size_t left = at->file->bytes - at->offset;
    bytes = bytes < left ? bytes : left;
    if (!spool_read(at->to, at->file, at->offset, bytes, data)) {
        zip_error_set(&at->error, ZIP_ER_READ, 0);
        return -1;
    }
    at->offset += bytes;
    return (zip_int64_t)bytes;
}

static zip_int64_t serve(void *user, void *data, zip_uint64_t bytes, zip_source_cmd_t command)
{
    cursor *at = user;
    switch (command) {
    case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_SEEKABLE;
    case ZIP_SOURCE_OPEN:
        at->offset = 0;
        return 0;
    case ZIP_SOURCE_READ:
        return read_on(at, data, bytes);
    case ZIP_SOURCE_SEEK: {
        zip_int64_t offset =
            zip_source_seek_compute_offset(at->offset, at->file->bytes, data, bytes, &at->error);
        if (offset < 0)
            return -1;
        at->offset = (size_t)offset;
        return 0;
    }
    case ZIP_SOURCE_TELL:
        return (zip_int64_t)at->offset;
    case ZIP_SOURCE_STAT:
        ((zip_stat_t *)data)->size = at->file->bytes;
        ((zip_stat_t *)data)->valid |= ZIP_STAT_SIZE;
        return sizeof(zip_stat_t);
    case ZIP_SOURCE_ERROR:
        return zip_error_to_data(&at->error, data, bytes);
    case ZIP_SOURCE_FREE:
        free(at);
        return 0;
    default:
        return 0;
    }
}

static bool report_zip(const reporter *to, zip_error_t *error)
{
    if (zip_error_code_zip(error) == ZIP_ER_MEMORY)
        return OUT_OF_MEMORY(to);
    return BAD_FILE(to, "the zip archive is damaged or cut short: %s", zip_error_strerror(error));
}

zip_t *archive_open(const reporter *to, const spool *file)
{
    cursor *at = allocate(to, 1, sizeof *at);
    if (!at)
        return NULL;
    *at = (cursor){.to = to, .file = file};
    zip_error_t error;
    zip_error_init(&error);
    zip_source_t *source = zip_source_function_create(serve, at, &error);
    zip_t *archive = source ? zip_open_from_source(source, ZIP_RDONLY, &error) : NULL;
    if (!archive) {
        report_zip(to, &error);
        source ? zip_source_free(source) : free(at);
    }
    zip_error_fini(&error);
    return archive;
}

bool archive_read(const reporter *to, zip_t *archive, zip_uint64_t index,
                  bool (*take)(void *user, const void *piece, size_t bytes), void *user)
{
    enum { PIECE_BYTES = 1 << 16 };
    zip_file_t *member = zip_fopen_index(archive, index, 0);
    if (!member)
        return report_zip(to, zip_get_error(archive));
    void *piece = allocate(to, PIECE_BYTES, 1);
    bool good = piece != NULL;
    for (zip_int64_t got; good && (got = zip_fread(member, piece, PIECE_BYTES)) != 0;)
        good =
            got > 0 ? take(user, piece, (size_t)got) : report_zip(to, zip_file_get_error(member));
    free(piece);
    zip_fclose(member);
    return good;
}
