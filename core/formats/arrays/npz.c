// NumPy's npz format, through libzip: a ZIP archive of npy files, stored or deflated.
#include "formats/arrays/arrays.h"
#include "formats/support/archive.h"

#include <stdlib.h>
#include <string.h>

enum { MEMBER_ALIGNMENT = 8 };

// ---- Reading ------------------------------------------------------------------------------------

typedef struct npz_reader {
    nn_arrays *arrays;
    archive_file file;
    zip_t *archive;
    spool *unpacked; // the compressed members, one after another
    spool *stored;
} npz_reader;

static bool keep_piece(void *user, const void *piece, size_t bytes)
{
    npz_reader *reader = user;
    return spool_append(reader->file.to, reader->unpacked, piece, bytes);
}

// A stored member is used where it is: it ends where libzip has stopped reading it.
static bool read_member(npz_reader *reader, const zip_stat_t *member)
{
    spool *copy = member->comp_method == ZIP_CM_STORE ? NULL : reader->unpacked;
    if ((copy &&
         !keep_piece(reader, (char[MEMBER_ALIGNMENT]){0}, -copy->bytes % MEMBER_ALIGNMENT)) ||
        !archive_read(reader->file.to, reader->archive, member->index, copy ? keep_piece : NULL,
                      reader))
        return false;
    size_t end = copy ? copy->bytes : reader->file.position;
    span name = {member->name, strlen(member->name) - strlen(".npy")};
    return npy_read(reader->arrays, copy ? copy : reader->stored, end - member->size, end, name);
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
    npz_reader reader = {arrays, .file = {.to = &arrays->to, .bytes = file}, .stored = file};
    reader.archive = archive_open(&reader.file);
    reader.unpacked = arrays_keep(arrays, (spool){0});
    bool good = reader.archive && reader.unpacked && read_members(&reader);
    zip_discard(reader.archive);
    return good;
}

// ---- Writing ------------------------------------------------------------------------------------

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
    zip_t *archive = archive_open(&target);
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
