// The IDX format of MNIST: two zeros, a type, a rank, then big-endian sizes and elements.
#include "formats/arrays/arrays.h"

enum { MAGIC_BYTES = 4, SIZE_BYTES = 4, FIRST_TYPE = 8 };

static const element_type *type_of(uint8_t code)
{
    static const char *const numpy_names[] = {"u1", "i1", "", "i2", "i4", "f4", "f8"};
    int index = code - FIRST_TYPE;
    return index >= 0 && index < COUNT_OF(numpy_names) ? element_by_numpy_name(numpy_names[index])
                                                       : NULL;
}

bool idx_recognize(const spool *file)
{
    uint8_t magic[MAGIC_BYTES];
    return read_head(file, magic, sizeof magic) && !magic[0] && !magic[1] && type_of(magic[2]) &&
           magic[3] > 0;
}

bool idx_read(nn_arrays *arrays, spool *file)
{
    uint8_t head[MAGIC_BYTES + NN_MAX_RANK * SIZE_BYTES];
    if (!spool_read(&arrays->to, file, 0, MAGIC_BYTES, head))
        return false;
    const element_type *type = type_of(head[2]);
    nn_shape shape = {.rank = head[3]};
    size_t header = MAGIC_BYTES + (size_t)shape.rank * SIZE_BYTES;
    if (shape.rank > NN_MAX_RANK)
        return BAD_FILE(&arrays->to, "has %d axes, and at most %d are possible", shape.rank,
                        NN_MAX_RANK);
    if (file->bytes < header)
        return BAD_FILE(&arrays->to, "is cut short inside its header");
    if (!spool_read(&arrays->to, file, 0, header, head))
        return false;
    const uint8_t *at = head + MAGIC_BYTES;
    for (int32_t axis = 0; axis < shape.rank; axis++, at += SIZE_BYTES)
        shape.sizes[axis] = (int64_t)read_unsigned(at, SIZE_BYTES, true);
    size_t bytes;
    size_t present = file->bytes - header;
    if (!shape_bytes(shape, (size_t)type->bytes, &bytes) || bytes > present)
        return BAD_FILE(&arrays->to, "is cut short: its header says %s, but %zu bytes follow",
                        shape_text(shape).text, present);
    if (bytes < present)
        return BAD_FILE(&arrays->to, "has %zu bytes more than its header's %s", present - bytes,
                        shape_text(shape).text);
    stored_elements stored = {file, header, .type = type, .big_endian = true};
    return arrays_append(arrays, span_of("array"), shape, stored) != NULL;
}
