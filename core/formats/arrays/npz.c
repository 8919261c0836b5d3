// NumPy's npz format, through libzip: a ZIP archive of npy files, stored or deflated.
#include "formats/arrays/arrays.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <zip.h>

enum { PIECE_BYTES = 1 << 16, MEMBER_ALIGNMENT = 8 };

// The file of an archive as libzip sees it: a spool to read, or a stream to write.
typedef struct archive_file {
    const reporter *to;
    spool *bytes;
    size_t position;
    FILE *stream;
    zip_error_t error;
} archive_file;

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

// `what` is the start of a sentence.
static bool report_zip(const reporter *to, zip_error_t *error, nn_status code, const char *what)
{
    if (zip_error_code_zip(error) == ZIP_ER_MEMORY)
        return OUT_OF_MEMORY(to);
    return FAIL(to, code, "%s: %s", what, zip_error_strerror(error));
}

static zip_t *open_archive(archive_file *file, zip_source_callback serve, int flags)
{
    zip_error_t error;
    zip_error_init(&error);
    zip_source_t *source = zip_source_function_create(serve, file, &error);
    zip_t *archive = source ? zip_open_from_source(source, flags, &error) : NULL;
    if (!archive) {
        report_zip(file->to, &error, NN_ERROR_FORMAT, "is cut short, or its directory is damaged");
        zip_source_free(source);
    }
    zip_error_fini(&error);
    return archive;
}

// ---- Reading ------------------------------------------------------------------------------------

typedef struct npz_reader {
    nn_arrays *arrays;
    archive_file file;
    zip_t *archive;
    spool *unpacked; // the compressed members, one after another
    uint8_t *piece;
} npz_reader;

// Passes over a member, so that libzip compares its checksum, and appends it to `copy`, if any.
static bool unpack(npz_reader *reader, const zip_stat_t *member, spool *copy)
{
    const reporter *to = reader->file.to;
    short_text what = {""};
    append_text(what.text, sizeof what.text, "\"%.60s\" is damaged or cannot be unpacked",
                member->name);
    zip_file_t *content = zip_fopen_index(reader->archive, member->index, 0);
    if (!content)
        return report_zip(to, zip_get_error(reader->archive), NN_ERROR_FORMAT, what.text);
    uint64_t total = 0;
    zip_int64_t got = 0;
    bool good = true;
    while (good && total <= member->size &&
           (got = zip_fread(content, reader->piece, PIECE_BYTES)) > 0) {
        total += (uint64_t)got;
        good = !copy || spool_append(to, copy, reader->piece, (size_t)got);
    }
    if (got < 0)
        good = report_zip(to, zip_file_get_error(content), NN_ERROR_FORMAT, what.text);
    zip_fclose(content);
    return good && (total == member->size || BAD_FILE(to, "%s: its size is wrong", what.text));
}

// A stored member is used where it is: it ends where libzip has stopped reading it.
static bool read_member(npz_reader *reader, const zip_stat_t *member)
{
    spool *copy = member->comp_method == ZIP_CM_STORE ? NULL : reader->unpacked;
    if ((copy &&
         !spool_append(reader->file.to, copy, reader->piece, -copy->bytes % MEMBER_ALIGNMENT)) ||
        !unpack(reader, member, copy))
        return false;
    size_t end = copy ? copy->bytes : reader->file.position;
    span name = {member->name, strlen(member->name) - strlen(".npy")};
    return npy_read(reader->arrays, copy ? copy : reader->file.bytes, end - member->size, end,
                    name);
}

// Names the other ZIP files that people mistake for arrays.
static bool refuse_other_archives(const reporter *to, const char *name)
{
    if (has_suffix(name, "data.pkl"))
        return BAD_FILE(to, "is a PyTorch pickle: save it with safetensors.torch.save_file");
    if (has_suffix(name, "workbook.xml") || strcmp(name, "content.xml") == 0)
        return BAD_FILE(to, "is a spreadsheet's own format: save it as CSV");
    return true;
}

static bool read_members(npz_reader *reader)
{
    const reporter *to = reader->file.to;
    zip_int64_t count = zip_get_num_entries(reader->archive, 0);
    size_t unclaimed = reader->file.bytes->bytes;
    for (zip_int64_t i = 0; i < count; i++) {
        zip_stat_t member;
        if (zip_stat_index(reader->archive, (zip_uint64_t)i, 0, &member) != 0)
            return report_zip(to, zip_get_error(reader->archive), NN_ERROR_FORMAT,
                              "its directory is damaged");
        // Members that shared bytes would let a small file claim any amount of memory.
        if (member.comp_size > unclaimed)
            return BAD_FILE(to, "its members claim more bytes than the file holds");
        unclaimed -= member.comp_size;
        if (!refuse_other_archives(to, member.name) ||
            (has_suffix(member.name, ".npy") && !read_member(reader, &member)))
            return false;
    }
    return !count || reader->arrays->names.count ||
           BAD_FILE(to, "is a ZIP archive with no npy file in it: unpack it");
}

bool npz_read(nn_arrays *arrays, spool *file)
{
    npz_reader reader = {arrays, .file = {.to = &arrays->to, .bytes = file}};
    reader.archive = open_archive(&reader.file, serve_reading, ZIP_RDONLY);
    reader.unpacked = arrays_keep(arrays, (spool){0});
    reader.piece = allocate(&arrays->to, PIECE_BYTES, 1);
    bool good = reader.archive && reader.unpacked && reader.piece && read_members(&reader);
    free(reader.piece);
    zip_discard(reader.archive);
    return good;
}

// ---- Writing ------------------------------------------------------------------------------------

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

// The header and the elements must last until the archive is closed.
static bool add_member(const reporter *to, zip_t *archive, const nn_array *array,
                       npy_header *header)
{
    enum { FIRST_DAY_OF_1980 = 0x21 }; // so that equal arrays give equal files
    if (!array || !npy_make_header(to, array, header))
        return false;
    if (strlen(array->name) > UINT16_MAX - strlen(".npy"))
        return BAD_ARGUMENT(to, "a name is too long for a ZIP archive");
    zip_buffer_fragment_t parts[] = {{(uint8_t *)header->data, header->bytes},
                                     {(uint8_t *)array->data, array->bytes}};
    char *name = format_text(to, "%s.npy", array->name);
    zip_source_t *content = name ? zip_source_buffer_fragment(archive, parts, 2, 0) : NULL;
    zip_int64_t index = content ? zip_file_add(archive, name, content, ZIP_FL_ENC_UTF_8) : -1;
    free(name);
    if (index < 0)
        zip_source_free(content);
    return (index >= 0 &&
            zip_set_file_compression(archive, (zip_uint64_t)index, ZIP_CM_STORE, 0) == 0 &&
            zip_file_set_dostime(archive, (zip_uint64_t)index, 0, FIRST_DAY_OF_1980, 0) == 0) ||
           report_zip(to, zip_get_error(archive), NN_ERROR_FILE, "cannot write it");
}

void npz_write(nn_arrays *arrays, output *file)
{
    static const char EMPTY_ARCHIVE[22] = "PK\5\6"; // which libzip would not write
    int32_t count = arrays->names.count;
    if (!count) {
        output_write(file, EMPTY_ARCHIVE, sizeof EMPTY_ARCHIVE);
        return;
    }
    archive_file target = {.to = &file->to, .bytes = &(spool){0}, .stream = file->stream};
    zip_t *archive = open_archive(&target, serve_writing, ZIP_TRUNCATE);
    npy_header *headers = allocate(&file->to, (size_t)count, sizeof *headers);
    bool good = archive && headers;
    for (int32_t i = 0; good && i < count; i++)
        good = add_member(&file->to, archive, arrays_at(arrays, i), &headers[i]);
    if (good && zip_close(archive) != 0)
        good = report_zip(&file->to, zip_get_error(archive), NN_ERROR_FILE, "cannot write it");
    if (!good)
        zip_discard(archive);
    free(headers);
}
