// NumPy's npz format: a ZIP archive of npy files, stored or deflated, with or without ZIP64.
#include "arrays/arrays.h"

#include <stdlib.h>
#include <string.h>
#include <zlib.h>

// The fixed part of each record, in bytes.
enum { LOCAL_BYTES = 30, CENTRAL_BYTES = 46, END_BYTES = 22, LOCATOR_BYTES = 20, END64_BYTES = 56 };
enum { MAX_COMMENT = 0xFFFF, STORED = 0, DEFLATED = 8, ZIP64_FIELD = 1, ZIP64_VERSION = 45 };
enum { FLAG_ENCRYPTED = 1, FLAG_UTF8 = 1 << 11, FIRST_DAY_OF_1980 = 0x21 };

typedef struct member {
    span name;
    uint64_t flags;
    uint64_t method;
    uint64_t checksum;
    uint64_t bytes;
    uint64_t packed_bytes;
    uint64_t offset; // of its local header
} member;

// The record at this offset if it lies in the file and has this signature, and else NULL.
static const uint8_t *record_at(input file, uint64_t offset, size_t bytes, const char *signature)
{
    bool inside = offset <= file.bytes && bytes <= file.bytes - offset;
    return inside && memcmp(file.data + offset, signature, 4) == 0 ? file.data + offset : NULL;
}

static bool find_directory(input file, uint64_t *offset, uint64_t *count)
{
    for (size_t back = END_BYTES; back <= file.bytes && back <= END_BYTES + MAX_COMMENT; back++) {
        size_t at = file.bytes - back;
        const uint8_t *end = record_at(file, at, END_BYTES, "PK\5\6");
        if (!end)
            continue;
        const uint8_t *locator = record_at(file, at - LOCATOR_BYTES, LOCATOR_BYTES, "PK\6\7");
        const uint8_t *wide =
            locator ? record_at(file, read_little_endian(locator + 8, 8), END64_BYTES, "PK\6\6")
                    : NULL;
        *count = wide ? read_little_endian(wide + 32, 8) : read_little_endian(end + 10, 2);
        *offset = wide ? read_little_endian(wide + 48, 8) : read_little_endian(end + 16, 4);
        return true;
    }
    return false;
}

// A 32-bit field that is all ones has its value in the ZIP64 extra field.
static void read_wide_fields(const uint8_t *extra, size_t bytes, member *entry)
{
    while (bytes >= 4) {
        size_t length = read_little_endian(extra + 2, 2);
        if (length > bytes - 4)
            return;
        uint64_t *fields[] = {&entry->bytes, &entry->packed_bytes, &entry->offset};
        size_t used = 0;
        for (int i = 0; i < COUNT_OF(fields) && read_little_endian(extra, 2) == ZIP64_FIELD; i++) {
            if (*fields[i] == UINT32_MAX && used + 8 <= length) {
                *fields[i] = read_little_endian(extra + 4 + used, 8);
                used += 8;
            }
        }
        extra += 4 + length;
        bytes -= 4 + length;
    }
}

// Sizes come from the central directory, because NumPy leaves those of local headers all ones.
static bool next_member(input file, uint64_t *offset, member *entry)
{
    const uint8_t *at = record_at(file, *offset, CENTRAL_BYTES, "PK\1\2");
    if (!at)
        return false;
    size_t name_bytes = read_little_endian(at + 28, 2);
    size_t extra_bytes = read_little_endian(at + 30, 2);
    *offset += CENTRAL_BYTES + name_bytes + extra_bytes + read_little_endian(at + 32, 2);
    if (*offset > file.bytes)
        return false;
    *entry = (member){
        .name = {(const char *)at + CENTRAL_BYTES, name_bytes},
        .flags = read_little_endian(at + 8, 2),
        .method = read_little_endian(at + 10, 2),
        .checksum = read_little_endian(at + 16, 4),
        .packed_bytes = read_little_endian(at + 20, 4),
        .bytes = read_little_endian(at + 24, 4),
        .offset = read_little_endian(at + 42, 4),
    };
    read_wide_fields(at + CENTRAL_BYTES + name_bytes, extra_bytes, entry);
    return true;
}

static bool read_member(nn_arrays *arrays, input file, const member *entry)
{
    const reporter *to = &arrays->to;
    const uint8_t *local = record_at(file, entry->offset, LOCAL_BYTES, "PK\3\4");
    uint64_t start = local ? entry->offset + LOCAL_BYTES + read_little_endian(local + 26, 2) +
                                 read_little_endian(local + 28, 2)
                           : UINT64_MAX;
    if (start > file.bytes || entry->packed_bytes > file.bytes - start)
        return BAD_FILE(to, "\"%.*s\" lies outside the file", SHOWN(entry->name));
    if ((entry->flags & FLAG_ENCRYPTED) || (entry->method != STORED && entry->method != DEFLATED))
        return FAIL(to, NN_ERROR_UNSUPPORTED, "\"%.*s\" is encrypted, or not packed by deflate",
                    SHOWN(entry->name));
    input content = {.data = file.data + start, .bytes = entry->packed_bytes};
    if (entry->method == DEFLATED &&
        !(input_inflate(to, content, entry->bytes, &content) && arrays_adopt(arrays, content)))
        return false;
    if (crc32_z(0, content.data, content.bytes) != entry->checksum)
        return BAD_FILE(to, "\"%.*s\" is damaged: its checksum is wrong", SHOWN(entry->name));
    span name = {entry->name.text, entry->name.length - strlen(".npy")};
    return npy_read(arrays, content, name);
}

static bool ends_with(span name, const char *suffix)
{
    size_t length = strlen(suffix);
    return name.length >= length && memcmp(name.text + name.length - length, suffix, length) == 0;
}

// Names the other ZIP files that people mistake for data.
static bool refuse_other_archives(const reporter *to, span name)
{
    if (ends_with(name, "data.pkl"))
        return BAD_FILE(to, "is a PyTorch pickle: save it with safetensors.torch.save_file");
    if (ends_with(name, "workbook.xml") || span_is(name, "content.xml"))
        return BAD_FILE(to, "is a spreadsheet's own format: save it as CSV");
    return true;
}

bool npz_read(nn_arrays *arrays, input file)
{
    uint64_t offset;
    uint64_t count;
    if (!find_directory(file, &offset, &count))
        return BAD_FILE(&arrays->to, "is cut short: its ZIP directory is missing");
    size_t unclaimed = file.bytes;
    for (uint64_t i = 0; i < count; i++) {
        member entry;
        if (!next_member(file, &offset, &entry))
            return BAD_FILE(&arrays->to, "its ZIP directory is damaged");
        // Members that shared bytes would let a small file claim any amount of memory.
        if (entry.packed_bytes > unclaimed)
            return BAD_FILE(&arrays->to, "its members claim more bytes than the file holds");
        unclaimed -= entry.packed_bytes;
        if (!refuse_other_archives(&arrays->to, entry.name) ||
            (ends_with(entry.name, ".npy") && !read_member(arrays, file, &entry)))
            return false;
    }
    return !count || arrays->names.count ||
           BAD_FILE(&arrays->to, "is a ZIP archive with no npy file in it: unpack it");
}

// ---- Writing ------------------------------------------------------------------------------------

// Writes a member's local or central header. Every size is ZIP64, so no archive is too large.
static void write_header(output *file, const member *entry, bool central)
{
    int wide_fields = central ? 3 : 2;
    output_write(file, central ? "PK\1\2" : "PK\3\4", 4);
    if (central)
        output_little_endian(file, ZIP64_VERSION, 2);
    output_little_endian(file, ZIP64_VERSION, 2);
    output_little_endian(file, FLAG_UTF8, 2);
    output_little_endian(file, STORED, 4); // and the time of day
    output_little_endian(file, FIRST_DAY_OF_1980, 2);
    output_little_endian(file, entry->checksum, 4);
    output_little_endian(file, UINT64_MAX, 8); // both sizes
    output_little_endian(file, entry->name.length + strlen(".npy"), 2);
    output_little_endian(file, 4 + 8 * (uint64_t)wide_fields, 2);
    if (central) {
        output_little_endian(file, 0, 6); // comment length, disk, internal attributes
        output_little_endian(file, 0, 4); // external attributes
        output_little_endian(file, UINT32_MAX, 4);
    }
    output_print(file, "%s.npy", entry->name.text);
    output_little_endian(file, ZIP64_FIELD, 2);
    output_little_endian(file, 8 * (uint64_t)wide_fields, 2);
    output_little_endian(file, entry->bytes, 8);
    output_little_endian(file, entry->bytes, 8);
    if (central)
        output_little_endian(file, entry->offset, 8);
}

static bool write_member(output *file, const nn_array *array, member *entry)
{
    npy_header header;
    if (!array || !npy_make_header(&file->to, array, &header))
        return false;
    if (strlen(array->name) > UINT16_MAX - strlen(".npy"))
        return BAD_ARGUMENT(&file->to, "a name is too long for a ZIP archive");
    uLong checksum = crc32_z(0, (const uint8_t *)header.data, header.bytes);
    *entry = (member){
        .name = span_of(array->name),
        .checksum = crc32_z(checksum, array->data, array->bytes),
        .bytes = header.bytes + array->bytes,
        .offset = file->written,
    };
    write_header(file, entry, false);
    output_write(file, header.data, header.bytes);
    output_write(file, array->data, array->bytes);
    return true;
}

static void write_end(output *file, uint64_t directory, uint64_t count)
{
    uint64_t end = file->written;
    if (count) { // NumPy knows an empty archive by its plain end record
        output_write(file, "PK\6\6", 4);
        output_little_endian(file, END64_BYTES - 12, 8);
        output_little_endian(file, ZIP64_VERSION << 16 | ZIP64_VERSION, 4);
        output_little_endian(file, 0, 8); // disk numbers
        output_little_endian(file, count, 8);
        output_little_endian(file, count, 8);
        output_little_endian(file, end - directory, 8);
        output_little_endian(file, directory, 8);
        output_write(file, "PK\6\7\0\0\0", 8);
        output_little_endian(file, end, 8);
        output_little_endian(file, 1, 4); // disks
    }
    output_write(file, "PK\5\6\0\0\0", 8);
    output_little_endian(file, count ? UINT32_MAX : 0, 4);
    output_little_endian(file, count ? UINT64_MAX : 0, 8);
    output_little_endian(file, 0, 2); // comment length
}

void npz_write(nn_arrays *arrays, output *file)
{
    int32_t count = arrays->names.count;
    member *entries = allocate(&file->to, (size_t)count, sizeof *entries);
    bool good = entries != NULL;
    for (int32_t i = 0; i < count && good; i++)
        good = write_member(file, arrays_at(arrays, i), &entries[i]);
    uint64_t directory = file->written;
    for (int32_t i = 0; i < count && good; i++)
        write_header(file, &entries[i], true);
    write_end(file, directory, (uint64_t)count);
    free(entries);
}
