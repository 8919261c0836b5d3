// The element types that files store, and their conversion to dtypes.
#include "formats/arrays/elements.h"
#include "base/elements.h"
#include "base/resources.h"
#include "formats/support/spool.h"

#include <stdlib.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "files are used in place");

#define OWN_TYPE(dtype, name, kind, bytes, digits, exponent, in_register, safetensors, numpy, ...) \
    {safetensors, numpy, bytes, (kind) >= NN_KIND_SIGNED, dtype},

// A dtype's own type comes before those that widen to it.
static const element_type element_types[] = {
    NN_DTYPES(OWN_TYPE) // then the integers that are no dtype
    {"I8", "i1", 1, true, NN_I32},
    {"I16", "i2", 2, true, NN_I32},
    {"U16", "u2", 2, false, NN_I32},
    {"U32", "u4", 4, false, NN_I64},
    {"U64", "u8", 8, false, NN_I64},
};

const element_type *element_by_safetensors_name(const char *name)
{
    for (int32_t i = 0; i < COUNT_OF(element_types); i++)
        if (strcmp(element_types[i].safetensors, name) == 0)
            return &element_types[i];
    return NULL;
}

const element_type *element_by_numpy_name(const char *name)
{
    for (int32_t i = 0; i < COUNT_OF(element_types); i++)
        if (*name && strcmp(element_types[i].numpy, name) == 0)
            return &element_types[i];
    return NULL;
}

const element_type *element_of_dtype(nn_dtype dtype)
{
    for (int32_t i = 0; i < COUNT_OF(element_types); i++)
        if (element_types[i].dtype == dtype)
            return &element_types[i];
    return NULL;
}

bool shape_bytes(nn_shape shape, size_t element_bytes, size_t *bytes)
{
    if (shape.rank < 0 || shape.rank > NN_MAX_RANK)
        return false;
    // An empty array's other sizes are bounded too, and leave room for widening to 8 bytes.
    int64_t product = (int64_t)element_bytes;
    bool empty = false;
    for (int32_t axis = 0; axis < shape.rank; axis++) {
        int64_t size = shape.sizes[axis];
        empty |= size == 0;
        if (size < 0 || __builtin_mul_overflow(product, size ? size : 1, &product))
            return false;
    }
    *bytes = empty ? 0 : (size_t)product;
    return product <= PTRDIFF_MAX / 8;
}

nn_shape sizes_from(nn_shape shape, int32_t first)
{
    nn_shape last = {0};
    for (int32_t axis = first; axis < shape.rank; axis++)
        last.sizes[last.rank++] = shape.sizes[axis];
    return last;
}

int64_t shape_elements(nn_shape shape)
{
    return sizes_product(&shape, 0, shape.rank);
}

nn_shape with_first_axis(nn_shape shape, int64_t size)
{
    nn_shape longer = NN_SHAPE(size);
    for (int32_t axis = 0; axis < shape.rank && longer.rank < NN_MAX_RANK; axis++)
        longer.sizes[longer.rank++] = shape.sizes[axis];
    return longer;
}

bool shapes_equal(nn_shape a, nn_shape b)
{
    return a.rank == b.rank && memcmp(a.sizes, b.sizes, (size_t)a.rank * sizeof *a.sizes) == 0;
}

// ---- Reading ------------------------------------------------------------------------------------

static bool needs_conversion(const stored_elements *stored)
{
    const element_type *type = stored->type;
    return type != element_of_dtype(type->dtype) || (stored->big_endian && type->bytes > 1);
}

const void *elements_in_place(const stored_elements *stored)
{
    const spool *file = stored->file;
    if (stored->column_major || needs_conversion(stored) || !file->memory ||
        stored->offset < file->stored)
        return NULL;
    const uint8_t *at = file->memory + (stored->offset - file->stored);
    return (uintptr_t)at % (size_t)stored->type->bytes == 0 ? at : NULL;
}

// Goes backwards, so that `target` may be `source`. False if a u64 is too large for an i64.
static bool convert(const stored_elements *stored, const uint8_t *source, int64_t count,
                    uint8_t *target)
{
    const element_type *type = stored->type;
    size_t target_bytes = nn_dtype_size(type->dtype);
    uint64_t sign = type->is_signed ? (uint64_t)1 << (8 * type->bytes - 1) : 0;
    for (int64_t i = count - 1; i >= 0; i--) {
        const uint8_t *at = source + i * type->bytes;
        uint64_t bits = read_unsigned(at, type->bytes, stored->big_endian);
        if (!type->is_signed && bits > INT64_MAX)
            return false;
        bits = (bits ^ sign) - sign;
        memcpy(target + (size_t)i * target_bytes, &bits, target_bytes);
    }
    return true;
}

const void *elements_view(const reporter *to, const stored_elements *stored, int64_t first,
                          int64_t count, void *scratch)
{
    size_t width = (size_t)stored->type->bytes;
    size_t bytes = (size_t)count * width;
    const uint8_t *source =
        spool_view(to, stored->file, stored->offset + (size_t)first * width, bytes, scratch);
    if (!source)
        return NULL;
    if (!needs_conversion(stored))
        return (uintptr_t)source % width ? memcpy(scratch, source, bytes) : source;
    if (convert(stored, source, count, scratch))
        return scratch;
    report(to, NN_ERROR_UNSUPPORTED, "an array holds a number too large for i64");
    return NULL;
}

bool elements_to_f64(const reporter *to, const stored_elements *stored, int64_t first,
                     int64_t count, int64_t planes, double *numbers)
{
    double scratch[3 * 1024]; // whole pixels of 1 to 4 planes
    nn_array piece = {.dtype = stored->type->dtype};
    int64_t most = (int64_t)(sizeof scratch / nn_dtype_size(piece.dtype));
    for (int64_t done = 0; done < count; done += most) {
        int64_t length = count - done < most ? count - done : most;
        piece.data = elements_view(to, stored, first + done, length, scratch);
        if (!piece.data)
            return false;
        for (int64_t i = 0; i < planes; i++)
            array_to_f64(&piece, i, planes, length / planes, numbers + (i * count + done) / planes);
    }
    return true;
}

static int64_t column_major_position(nn_shape shape, int64_t row_major)
{
    int64_t position = 0;
    for (int32_t axis = shape.rank - 1; axis >= 0; axis--) {
        position = position * shape.sizes[axis] + row_major % shape.sizes[axis];
        row_major /= shape.sizes[axis];
    }
    return position;
}

// Fills a block with `count` rows. Each column of it is one run of the file.
static bool gather_rows(const reporter *to, const stored_elements *stored, nn_shape shape,
                        size_t first, size_t count, uint8_t *block)
{
    size_t width = (size_t)stored->type->bytes;
    size_t columns = (size_t)(shape_elements(shape) / shape.sizes[0]);
    uint8_t *scratch = block + count * columns * width;
    for (size_t column = 0; column < columns; column++) {
        size_t start = (size_t)column_major_position(shape, (int64_t)column) + first;
        const uint8_t *run =
            spool_view(to, stored->file, stored->offset + start * width, count * width, scratch);
        if (!run)
            return false;
        for (size_t row = 0; row < count; row++)
            memcpy(block + (row * columns + column) * width, run + row * width, width);
    }
    return true;
}

bool elements_transpose(const reporter *to, const stored_elements *stored, nn_shape shape,
                        spool *rows)
{
    enum { MEMORY_SHARE = 16 };
    size_t count = (size_t)shape.sizes[0];
    size_t width = (size_t)stored->type->bytes;
    size_t row_bytes = (size_t)shape_elements(shape) / count * width;
    size_t most = memory_limit() / MEMORY_SHARE / (row_bytes + width) + 1;
    uint8_t *block = allocate(to, most < count ? most : count, row_bytes + width);
    bool good = block != NULL;
    for (size_t first = 0; good && first < count; first += most) {
        size_t taken = count - first < most ? count - first : most;
        good = gather_rows(to, stored, shape, first, taken, block) &&
               spool_append(to, rows, block, taken * row_bytes);
    }
    free(block);
    return good;
}

// ---- Numbers ------------------------------------------------------------------------------------

void array_to_f64(const nn_array *array, int64_t first, int64_t step, int64_t count,
                  double *numbers)
{
#define READ_AS(dtype, ...)                                                                        \
    case dtype:                                                                                    \
        for (int64_t i = 0; i < count; i++)                                                        \
            numbers[i] = element_real(array->data, dtype, first + i * step);                       \
        break;
    switch (array->dtype) { // a loop for each, so that none asks for the dtype again
        NN_DTYPES(READ_AS)
    }
}
