// The bytes of a file, mapped or in memory, and their decompression.
#include "support/input.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#define ZLIB_CONST
#include <zlib.h>

enum { READ_STEP = 1 << 16, GZIP_WINDOW = 16 + MAX_WBITS, RAW_WINDOW = -MAX_WBITS };

// What a pipe or a compressed stream may grow to: half of the machine's memory.
static size_t growth_limit(void)
{
    return (size_t)sysconf(_SC_PHYS_PAGES) / 2 * (size_t)sysconf(_SC_PAGESIZE);
}

static bool make_room(const reporter *to, input *growing, size_t *capacity)
{
    if (growing->bytes > growth_limit())
        return FAIL(to, NN_ERROR_MEMORY, "its content takes more than half of the memory");
    return RESERVE(to, growing->data, *capacity, growing->bytes + READ_STEP);
}

static bool read_stream(const reporter *to, int descriptor, input *file)
{
    size_t capacity = 0;
    file->owner = INPUT_ALLOCATED;
    while (make_room(to, file, &capacity)) {
        ssize_t got = read(descriptor, (uint8_t *)file->data + file->bytes, READ_STEP);
        if (got == 0)
            return true;
        if (got > 0)
            file->bytes += (size_t)got;
        else if (errno != EINTR)
            return FAIL_SYSTEM(to, "read it");
    }
    return false;
}

static bool load(const reporter *to, int descriptor, input *file)
{
    struct stat status;
    if (fstat(descriptor, &status) != 0)
        return FAIL_SYSTEM(to, "read it");
    if (S_ISDIR(status.st_mode))
        return FAIL(to, NN_ERROR_FILE, "is a folder, not a file");
    if (S_ISREG(status.st_mode) && status.st_size > 0) {
        void *map = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
        if (map != MAP_FAILED) {
            *file = (input){map, (size_t)status.st_size, INPUT_MAPPED};
            return true;
        }
    }
    return read_stream(to, descriptor, file);
}

bool input_open(const reporter *to, const char *path, input *file)
{
    *file = (input){0};
    if (!path)
        return BAD_ARGUMENT(to, "the path is NULL");
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return FAIL_SYSTEM(to, "open it");
    bool loaded = load(to, descriptor, file);
    close(descriptor);
    if (!loaded)
        input_close(file);
    return loaded;
}

// Grows the result as data arrives, so that a false size in a header costs no memory.
static bool run_inflate(const reporter *to, z_stream *stream, input packed, size_t limit,
                        input *result)
{
    size_t capacity = 0;
    while (make_room(to, result, &capacity)) {
        stream->next_in = packed.data;
        stream->avail_in = packed.bytes < UINT_MAX ? (uInt)packed.bytes : UINT_MAX;
        stream->next_out = (uint8_t *)result->data + result->bytes;
        stream->avail_out = READ_STEP;
        int status = inflate(stream, Z_NO_FLUSH);
        packed.bytes -= (size_t)(stream->next_in - packed.data);
        packed.data = stream->next_in;
        result->bytes += READ_STEP - stream->avail_out;
        if (result->bytes > limit)
            return BAD_FILE(to, "the compressed data holds more than its header says");
        if (status == Z_STREAM_END && !INPUT_STARTS_WITH(&packed, "\x1f\x8b"))
            return true;
        if (status == Z_STREAM_END) // gzip files may be concatenated
            inflateReset(stream);
        else if (status == Z_MEM_ERROR)
            return OUT_OF_MEMORY(to);
        else if (status == Z_BUF_ERROR)
            return BAD_FILE(to, "the compressed data is cut short");
        else if (status != Z_OK)
            return BAD_FILE(to, "the compressed data is damaged: %s",
                            stream->msg ? stream->msg : "not a deflate stream");
    }
    return false;
}

static bool expand(const reporter *to, input packed, int window, size_t limit, input *result)
{
    z_stream stream = {0};
    *result = (input){.owner = INPUT_ALLOCATED};
    if (inflateInit2(&stream, window) != Z_OK)
        return OUT_OF_MEMORY(to);
    bool expanded = run_inflate(to, &stream, packed, limit, result);
    inflateEnd(&stream);
    if (!expanded)
        input_close(result);
    return expanded;
}

bool input_gunzip(const reporter *to, input *file)
{
    // A safetensors file starts with a length that may look like gzip's mark; its header follows.
    bool sized_json = file->bytes > 8 && file->data[8] == '{';
    if (!INPUT_STARTS_WITH(file, "\x1f\x8b\x08") || sized_json)
        return true;
    input plain;
    if (!expand(to, *file, GZIP_WINDOW, SIZE_MAX, &plain))
        return false;
    input_close(file);
    *file = plain;
    return true;
}

bool input_inflate(const reporter *to, input packed, size_t bytes, input *result)
{
    if (bytes / DEFLATE_MAX_RATIO > packed.bytes)
        return BAD_FILE(to, "a header claims %zu bytes, which %zu compressed bytes cannot hold",
                        bytes, packed.bytes);
    if (!expand(to, packed, RAW_WINDOW, bytes, result))
        return false;
    if (result->bytes == bytes)
        return true;
    input_close(result);
    return BAD_FILE(to, "the compressed data holds less than its header says");
}

void input_forget(const input *file, size_t begin, size_t end)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    begin -= begin % page;
    end -= end % page;
    if (file->owner == INPUT_MAPPED && end > begin)
        madvise((void *)(file->data + begin), end - begin, MADV_DONTNEED);
}

bool input_starts_with(const input *file, const char *magic, size_t length)
{
    return file->bytes >= length && memcmp(file->data, magic, length) == 0;
}

void input_close(input *file)
{
    if (file->owner == INPUT_MAPPED)
        munmap((void *)file->data, file->bytes);
    else if (file->owner == INPUT_ALLOCATED)
        free((void *)file->data);
    *file = (input){0};
}

uint64_t read_little_endian(const uint8_t *at, int bytes)
{
    uint64_t value = 0;
    for (int i = bytes - 1; i >= 0; i--)
        value = value << 8 | at[i];
    return value;
}

uint64_t read_big_endian(const uint8_t *at, int bytes)
{
    uint64_t value = 0;
    for (int i = 0; i < bytes; i++)
        value = value << 8 | at[i];
    return value;
}
