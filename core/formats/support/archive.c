// Zip archives, through libzip.
#include "formats/support/archive.h"
#include "formats/support/text.h"

#include <errno.h>
#include <stdlib.h>

static zip_int64_t refuse(archive_file *file, int code)
{
    zip_error_set(&file->error, code, errno);
    return -1;
}

static zip_int64_t serve_reading(void *state, void *data, zip_uint64_t length,
                                 zip_source_cmd_t command)
{
    archive_file *file = state;
    size_t size = file->bytes->bytes;
    switch (command) {
    case ZIP_SOURCE_READ:
        length = length < size - file->position ? length : size - file->position;
        if (!spool_read(file->to, file->bytes, file->position, length, data))
            return refuse(file, ZIP_ER_READ);
        file->position += length;
        return (zip_int64_t)length;
    case ZIP_SOURCE_SEEK: {
        zip_int64_t position =
            zip_source_seek_compute_offset(file->position, size, data, length, &file->error);
        file->position = position < 0 ? file->position : (size_t)position;
        return position < 0 ? -1 : 0;
    }
    case ZIP_SOURCE_TELL:
        return (zip_int64_t)file->position;
    case ZIP_SOURCE_STAT:
        *(zip_stat_t *)data = (zip_stat_t){.valid = ZIP_STAT_SIZE, .size = size};
        return sizeof(zip_stat_t);
    case ZIP_SOURCE_ERROR:
        return zip_error_to_data(&file->error, data, length);
    case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_SEEKABLE;
    default:
        return 0;
    }
}

static zip_int64_t serve_writing(void *state, void *data, zip_uint64_t length,
                                 zip_source_cmd_t command)
{
    archive_file *file = state;
    const zip_source_args_seek_t *seek = data;
    switch (command) {
    case ZIP_SOURCE_WRITE:
        return fwrite(data, 1, length, file->stream) == length ? (zip_int64_t)length
                                                               : refuse(file, ZIP_ER_WRITE);
    case ZIP_SOURCE_SEEK_WRITE:
        return fseeko(file->stream, seek->offset, seek->whence) ? refuse(file, ZIP_ER_SEEK) : 0;
    case ZIP_SOURCE_TELL_WRITE:
        return ftello(file->stream) < 0 ? refuse(file, ZIP_ER_TELL) : ftello(file->stream);
    case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_WRITABLE;
    default:
        return serve_reading(state, data, length, command);
    }
}

bool report_zip(const reporter *to, zip_error_t *error, nn_status code, const char *what)
{
    if (zip_error_code_zip(error) == ZIP_ER_MEMORY)
        return OUT_OF_MEMORY(to);
    return FAIL(to, code, "%s: %s", what, zip_error_strerror(error));
}

zip_t *archive_open(archive_file *file)
{
    zip_error_t error;
    zip_error_init(&error);
    zip_source_t *source =
        zip_source_function_create(file->stream ? serve_writing : serve_reading, file, &error);
    zip_t *archive =
        source ? zip_open_from_source(source, file->stream ? ZIP_TRUNCATE : ZIP_RDONLY, &error)
               : NULL;
    if (!archive) {
        report_zip(file->to, &error, NN_ERROR_FORMAT, "is cut short, or its directory is damaged");
        zip_source_free(source);
    }
    zip_error_fini(&error);
    return archive;
}

bool archive_read(const reporter *to, zip_t *archive, zip_uint64_t index, piece_function take,
                  void *user)
{
    enum { PIECE_BYTES = 1 << 16 };
    zip_stat_t member = {.name = ""};
    zip_file_t *content =
        zip_stat_index(archive, index, 0, &member) == 0 ? zip_fopen_index(archive, index, 0) : NULL;
    short_text what =
        format_short("\"%.60s\" is damaged or cannot be unpacked", member.name ? member.name : "");
    if (!content)
        return report_zip(to, zip_get_error(archive), NN_ERROR_FORMAT, what.text);
    void *piece = allocate(to, PIECE_BYTES, 1);
    uint64_t total = 0;
    zip_int64_t got = 0;
    bool good = piece != NULL;
    while (good && total <= member.size && (got = zip_fread(content, piece, PIECE_BYTES)) > 0) {
        total += (uint64_t)got;
        good = !take || take(user, piece, (size_t)got);
    }
    if (got < 0)
        good = report_zip(to, zip_file_get_error(content), NN_ERROR_FORMAT, what.text);
    free(piece);
    zip_fclose(content);
    return good && (total == member.size || BAD_FILE(to, "%s: its size is wrong", what.text));
}
