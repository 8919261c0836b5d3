// Bytes that need not fit in memory: what was appended, or a file that is read in pieces.
#include "formats/support/spool.h"
#include "base/resources.h"
#include "formats/support/text.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

// A piece is what is read or written at once. So much memory is granted without asking.
enum { PIECE_BYTES = 1 << 16, MEMORY_SHARE = 16 };

static atomic_size_t memory_held; // by all spools

static bool may_hold(const spool *growing, size_t capacity)
{
    return capacity <= PIECE_BYTES ||
           memory_held - growing->capacity + capacity <= memory_limit() / MEMORY_SHARE;
}

static bool set_capacity(const reporter *to, spool *growing, size_t capacity)
{
    uint8_t *memory = realloc(growing->memory, capacity);
    if (!memory)
        return OUT_OF_MEMORY(to);
    memory_held += capacity - growing->capacity;
    growing->memory = memory;
    growing->capacity = capacity;
    return true;
}

// ---- Writing ------------------------------------------------------------------------------------

// Not /tmp, which is often memory itself.
static const char *temporary_folder(void)
{
    const char *folder = getenv("TMPDIR");
    return folder && *folder ? folder : "/var/tmp";
}

static bool report_temporary(const reporter *to)
{
    return FAIL(to, NN_ERROR_FILE,
                "is too large for memory, and a temporary file cannot be written in %s: %s (set "
                "TMPDIR to a folder with room)",
                temporary_folder(), strerror(errno));
}

static bool create_file(const reporter *to, spool *growing)
{
    char *path = path_inside(to, temporary_folder(), "nngrad-XXXXXX");
    if (!path)
        return false;
    growing->descriptor = mkostemp(path, O_CLOEXEC);
    growing->has_file = growing->descriptor >= 0 || report_temporary(to);
    if (growing->has_file)
        unlink(path);
    free(path);
    return growing->has_file;
}

static bool write_out(const reporter *to, spool *growing, const uint8_t *data, size_t bytes)
{
    for (size_t done = 0; done < bytes;) {
        ssize_t wrote =
            pwrite(growing->descriptor, data + done, bytes - done, (off_t)(growing->stored + done));
        if (wrote >= 0)
            done += (size_t)wrote;
        else if (errno != EINTR)
            return report_temporary(to);
    }
    growing->stored += bytes;
    return true;
}

// Afterwards the memory has room for `bytes` more, or else it is empty and there is a file.
static bool make_room(const reporter *to, spool *growing, size_t bytes)
{
    size_t held = growing->bytes - growing->stored;
    size_t capacity = held + held / 2 + bytes;
    if (!growing->has_file && may_hold(growing, capacity))
        return set_capacity(to, growing, capacity);
    if (!growing->has_file && !create_file(to, growing))
        return false;
    // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): the spool still owns its memory
    return write_out(to, growing, growing->memory, held) && set_capacity(to, growing, PIECE_BYTES);
}

bool spool_append(const reporter *to, spool *growing, const void *data, size_t bytes)
{
    size_t held = growing->bytes - growing->stored;
    if (bytes > growing->capacity - held && !make_room(to, growing, bytes))
        return false;
    if (bytes > growing->capacity) {
        if (!write_out(to, growing, data, bytes))
            return false;
    } else if (bytes) {
        memcpy(growing->memory + (growing->bytes - growing->stored), data, bytes);
    }
    growing->bytes += bytes;
    return true;
}

void spool_close(spool *file)
{
    if (file->has_file)
        close(file->descriptor);
    if (file->owner == SPOOL_MAPPED)
        munmap(file->memory, file->bytes);
    else if (file->capacity || file->owner == SPOOL_ALLOCATED)
        free(file->memory);
    memory_held -= file->capacity;
    *file = (spool){0};
}

// ---- Reading ------------------------------------------------------------------------------------

bool spool_read(const reporter *to, const spool *from, size_t offset, size_t bytes, void *target)
{
    if (offset > from->bytes || bytes > from->bytes - offset)
        return BAD_FILE(to, "the file is cut short");
    uint8_t *at = target;
    while (bytes && offset < from->stored) {
        size_t wanted = bytes < from->stored - offset ? bytes : from->stored - offset;
        ssize_t got = pread(from->descriptor, at, wanted, (off_t)offset);
        if (got == 0)
            return FAIL(to, NN_ERROR_FILE, "the file became shorter while it was in use");
        if (got < 0 && errno == EINTR)
            continue;
        if (got < 0)
            return FAIL_SYSTEM(to, "read it");
        at += got;
        offset += (size_t)got;
        bytes -= (size_t)got;
    }
    if (bytes)
        memcpy(at, from->memory + (offset - from->stored), bytes);
    return true;
}

const void *spool_view(const reporter *to, const spool *from, size_t offset, size_t bytes,
                       void *scratch)
{
    if (offset >= from->stored && offset < from->bytes && bytes <= from->bytes - offset)
        return from->memory + (offset - from->stored);
    return spool_read(to, from, offset, bytes, scratch) ? scratch : NULL;
}

bool read_head(const spool *file, void *head, size_t bytes)
{
    return spool_read(QUIETLY, file, 0, bytes, head);
}

bool spool_starts_with(const spool *file, const char *magic, size_t length)
{
    char head[64];
    return length <= sizeof head && read_head(file, head, length) &&
           memcmp(head, magic, length) == 0;
}

uint64_t read_unsigned(const uint8_t *at, int bytes, bool big_endian)
{
    uint64_t value = 0;
    for (int i = 0; i < bytes; i++)
        value = value << 8 | at[big_endian ? i : bytes - 1 - i];
    return value;
}

bool spool_cache(const reporter *to, spool *file)
{
    spool cached = {.bytes = file->bytes};
    if (!file->stored || !may_hold(&cached, file->bytes))
        return true;
    bool good = set_capacity(to, &cached, file->bytes) &&
                spool_read(to, file, 0, file->bytes, cached.memory);
    spool_close(good ? file : &cached);
    if (good)
        *file = cached;
    return good;
}

// ---- Files, pipes and gzip ----------------------------------------------------------------------

static bool copy_stream(const reporter *to, int descriptor, spool *copy)
{
    uint8_t *piece = allocate(to, PIECE_BYTES, 1);
    bool good = piece != NULL;
    for (ssize_t got; good && (got = read(descriptor, piece, PIECE_BYTES)) != 0;)
        good = got > 0 ? spool_append(to, copy, piece, (size_t)got)
                       : errno == EINTR || FAIL_SYSTEM(to, "read it");
    free(piece);
    return good;
}

bool spool_open(const reporter *to, const char *path, spool *file)
{
    *file = (spool){0};
    if (!path)
        return BAD_ARGUMENT(to, "the path is NULL");
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return FAIL_SYSTEM(to, "open it");
    struct stat status;
    bool good = fstat(descriptor, &status) == 0 || FAIL_SYSTEM(to, "read it");
    good = good && (!S_ISDIR(status.st_mode) || FAIL(to, NN_ERROR_FILE, "is a folder, not a file"));
    if (good && S_ISREG(status.st_mode) && status.st_size > 0) {
        size_t bytes = (size_t)status.st_size;
        *file = (spool){bytes, bytes, descriptor, .has_file = true};
        return true;
    }
    good = good && copy_stream(to, descriptor, file);
    close(descriptor);
    if (!good)
        spool_close(file);
    return good;
}

bool spool_load(const reporter *to, spool *file)
{
    if (!file->has_file && !file->capacity)
        return true;
    void *map = file->stored && file->stored == file->bytes
                    ? mmap(NULL, file->bytes, PROT_READ, MAP_PRIVATE, file->descriptor, 0)
                    : MAP_FAILED;
    spool loaded = {0};
    bool good = true;
    if (map != MAP_FAILED) {
        loaded = (spool){.bytes = file->bytes, .memory = map, .owner = SPOOL_MAPPED};
    } else if (file->bytes > memory_limit() / 2) {
        good = FAIL(to, NN_ERROR_MEMORY, "its content takes more than half of the memory");
    } else {
        loaded = spool_adopt(allocate(to, file->bytes, 1), file->bytes);
        good = loaded.memory && spool_read(to, file, 0, file->bytes, loaded.memory);
    }
    if (!good)
        spool_close(&loaded);
    spool_close(file);
    *file = loaded;
    return good;
}

bool spool_open_loaded(const reporter *to, const char *path, spool *file)
{
    return spool_open(to, path, file) && spool_load(to, file);
}

void spool_forget(const spool *file)
{
    if (file->owner == SPOOL_MAPPED)
        madvise(file->memory, file->bytes, MADV_DONTNEED);
}

static bool is_gzip_at(const reporter *to, const spool *file, size_t offset)
{
    // A safetensors file starts with a length that may look like gzip's mark; its header follows.
    uint8_t head[9] = {0};
    size_t left = file->bytes - offset;
    return spool_read(to, file, offset, left < sizeof head ? left : sizeof head, head) &&
           memcmp(head, "\x1f\x8b\x08", 3) == 0 && head[8] != '{';
}

// `pieces` has room for two: one that is read, and one that is written.
static bool run_inflate(const reporter *to, z_stream *stream, const spool *packed, uint8_t *pieces,
                        spool *plain)
{
    for (size_t offset = 0;;) {
        if (!stream->avail_in) {
            size_t left = packed->bytes - offset;
            stream->next_in = pieces;
            stream->avail_in = left < PIECE_BYTES ? (uInt)left : PIECE_BYTES;
            if (!spool_read(to, packed, offset, stream->avail_in, pieces))
                return false;
            offset += stream->avail_in;
        }
        stream->next_out = pieces + PIECE_BYTES;
        stream->avail_out = PIECE_BYTES;
        int status = inflate(stream, Z_NO_FLUSH);
        if (!spool_append(to, plain, pieces + PIECE_BYTES, PIECE_BYTES - stream->avail_out))
            return false;
        if (status == Z_STREAM_END && !is_gzip_at(to, packed, offset - stream->avail_in))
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
}

bool spool_gunzip(const reporter *to, spool *file)
{
    enum { GZIP_WINDOW = 16 + MAX_WBITS };
    if (!is_gzip_at(to, file, 0))
        return true;
    z_stream stream = {0};
    if (inflateInit2(&stream, GZIP_WINDOW) != Z_OK)
        return OUT_OF_MEMORY(to);
    spool plain = {0};
    uint8_t *pieces = allocate(to, 2, PIECE_BYTES);
    bool good = pieces && run_inflate(to, &stream, file, pieces, &plain);
    free(pieces);
    inflateEnd(&stream);
    spool_close(good ? file : &plain);
    if (good)
        *file = plain;
    return good;
}
