// The bytes of a file, mapped or in memory, and their decompression.
#include "support/input.h"
#include "support/memory.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#define ZLIB_CONST
#include <zlib.h>

enum { READ_STEP = 1 << 16, RAW_WINDOW = -MAX_WBITS };

static bool make_room(const reporter *to, input *growing, size_t *capacity)
{
    if (growing->bytes + READ_STEP > *capacity && growing->bytes > memory_limit() / 2)
        return FAIL(to, NN_ERROR_MEMORY, "its content takes more than half of the memory");
    return RESERVE(to, growing->data, *capacity, growing->bytes + READ_STEP);
}

bool input_from_spool(const reporter *to, spool *file, input *whole)
{
    *whole = (input){0};
    void *map = file->stored && file->stored == file->bytes
                    ? mmap(NULL, file->bytes, PROT_READ, MAP_PRIVATE, file->descriptor, 0)
                    : MAP_FAILED;
    bool good = true;
    if (map != MAP_FAILED) {
        *whole = (input){map, file->bytes, INPUT_MAPPED};
    } else if (!file->has_file && !file->capacity) {
        *whole = input_borrow(file->memory, file->bytes);
    } else if (file->bytes > memory_limit() / 2) {
        good = FAIL(to, NN_ERROR_MEMORY, "its content takes more than half of the memory");
    } else {
        uint8_t *copy = allocate(to, file->bytes, 1);
        *whole = (input){copy, file->bytes, INPUT_ALLOCATED};
        good = copy && spool_read(to, file, 0, file->bytes, copy);
    }
    spool_close(file);
    if (!good)
        input_close(whole);
    return good;
}

bool input_open(const reporter *to, const char *path, input *file)
{
    spool opened;
    *file = (input){0};
    return spool_open(to, path, &opened) && input_from_spool(to, &opened, file);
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
        if (status == Z_STREAM_END)
            return true;
        if (status == Z_MEM_ERROR)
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
    spool content = spool_borrow(file->data, file->bytes);
    if (!spool_gunzip(to, &content))
        return false;
    if (content.memory == file->data)
        return true;
    input_close(file);
    return input_from_spool(to, &content, file);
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
