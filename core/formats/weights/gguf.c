// Writing GGUF, llama.cpp's format: typed metadata, then tensors.
#include "formats/weights/gguf.h"

enum { VERSION = 3, ALIGNMENT = 32 };
enum { VALUE_F32 = 6, VALUE_TEXT = 8, TENSOR_F32 = 0 };

typedef struct writer {
    output file;
    size_t bytes;
} writer;

static void put(writer *to, const void *data, size_t bytes)
{
    output_write(&to->file, data, bytes);
    to->bytes += bytes;
}

static void put_u32(writer *to, uint32_t value)
{
    put(to, &value, sizeof value);
}

static void put_u64(writer *to, uint64_t value)
{
    put(to, &value, sizeof value);
}

static void put_text(writer *to, const char *text)
{
    put_u64(to, strlen(text));
    put(to, text, strlen(text));
}

static void align(writer *to)
{
    put(to, (const char[ALIGNMENT]){0}, -to->bytes % ALIGNMENT);
}

static void put_entry(writer *to, const gguf_entry *entry)
{
    put_text(to, entry->key);
    put_u32(to, entry->text ? VALUE_TEXT : VALUE_F32);
    if (entry->text)
        put_text(to, entry->text);
    else
        put(to, &entry->number, sizeof entry->number);
}

// Sizes are listed innermost first.
static void put_description(writer *to, const nn_array *array, size_t offset)
{
    put_text(to, array->name);
    put_u32(to, (uint32_t)array->shape.rank);
    for (int32_t axis = array->shape.rank - 1; axis >= 0; axis--)
        put_u64(to, (uint64_t)array->shape.sizes[axis]);
    put_u32(to, TENSOR_F32);
    put_u64(to, offset);
}

nn_status gguf_write(nn_arrays *arrays, const gguf_entry *entries, int32_t entry_count,
                     const char *path)
{
    writer to = {0};
    if (!output_open(arrays->to.nn, path, &to.file))
        return output_close(&to.file);
    int32_t count = nn_arrays_count(arrays);
    put(&to, "GGUF", 4);
    put_u32(&to, VERSION);
    put_u64(&to, (uint64_t)count);
    put_u64(&to, (uint64_t)entry_count);
    for (int32_t i = 0; i < entry_count; i++)
        put_entry(&to, &entries[i]);
    const nn_array *array;
    size_t offset = 0;
    for (int32_t i = 0; i < count && (array = arrays_at(arrays, i)); i++) {
        put_description(&to, array, offset);
        offset += array->bytes + -array->bytes % ALIGNMENT;
    }
    align(&to);
    for (int32_t i = 0; i < count && (array = arrays_at(arrays, i)); i++) {
        put(&to, array->data, array->bytes);
        align(&to);
    }
    return output_close(&to.file);
}
