// The bytes of a file, mapped or in memory.
#include "formats/support/input.h"
#include "formats/support/memory.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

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

void input_forget(const input *file, size_t begin, size_t end)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    begin -= begin % page;
    end -= end % page;
    if (file->owner == INPUT_MAPPED && end > begin)
        madvise((void *)(file->data + begin), end - begin, MADV_DONTNEED);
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
