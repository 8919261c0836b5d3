// The element types that files store, and their conversion to dtypes.
#include "arrays/elements.h"
#include "support/input.h"

#include <math.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "files are used in place");

// A dtype's own type comes before those that widen to it.
static const element_type element_types[] = {
    {"F32", "f4", 4, true, NN_F32},  {"F64", "f8", 8, true, NN_F64},
    {"BF16", "", 2, true, NN_BF16},  {"F16", "f2", 2, true, NN_F16},
    {"I64", "i8", 8, true, NN_I64},  {"I32", "i4", 4, true, NN_I32},
    {"U8", "u1", 1, false, NN_U8},   {"BOOL", "b1", 1, false, NN_BOOL},
    {"I8", "i1", 1, true, NN_I32},   {"I16", "i2", 2, true, NN_I32},
    {"U16", "u2", 2, false, NN_I32}, {"U32", "u4", 4, false, NN_I64},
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

int64_t shape_elements(nn_shape shape)
{
    int64_t count = 1;
    for (int32_t axis = 0; axis < shape.rank; axis++)
        count *= shape.sizes[axis];
    return count;
}

bool shapes_equal(nn_shape a, nn_shape b)
{
    return a.rank == b.rank && memcmp(a.sizes, b.sizes, (size_t)a.rank * sizeof *a.sizes) == 0;
}

bool elements_are_native(const stored_elements *stored)
{
    const element_type *type = stored->type;
    return type == element_of_dtype(type->dtype) && !stored->column_major &&
           (!stored->big_endian || type->bytes == 1) &&
           (uintptr_t)stored->data % (size_t)type->bytes == 0;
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

bool elements_convert(const stored_elements *stored, nn_shape shape, void *target)
{
    const element_type *type = stored->type;
    size_t target_bytes = nn_dtype_size(type->dtype);
    int64_t count = shape_elements(shape);
    if (type == element_of_dtype(type->dtype) && !stored->big_endian && !stored->column_major) {
        memcpy(target, stored->data, (size_t)count * target_bytes);
        return true;
    }
    uint64_t sign = type->is_signed ? (uint64_t)1 << (8 * type->bytes - 1) : 0;
    for (int64_t i = 0; i < count; i++) {
        int64_t position = stored->column_major ? column_major_position(shape, i) : i;
        const uint8_t *at = stored->data + position * type->bytes;
        uint64_t bits = stored->big_endian ? read_big_endian(at, type->bytes)
                                           : read_little_endian(at, type->bytes);
        if (!type->is_signed && bits > INT64_MAX)
            return false;
        bits = (bits ^ sign) - sign;
        memcpy((uint8_t *)target + (size_t)i * target_bytes, &bits, target_bytes);
    }
    return true;
}

static double from_bf16(uint16_t bits)
{
    uint32_t wide = (uint32_t)bits << 16;
    float value;
    memcpy(&value, &wide, sizeof value);
    return value;
}

static double from_f16(uint16_t bits)
{
    int exponent = bits >> 10 & 31;
    int fraction = bits & 1023;
    double size = exponent ? ldexp(1024 + fraction, exponent - 25) : ldexp(fraction, -24);
    if (exponent == 31)
        size = fraction ? NAN : INFINITY;
    return bits >> 15 ? -size : size;
}

void array_to_f64(const nn_array *array, int64_t first, int64_t step, int64_t count,
                  double *numbers)
{
#define READ_AS(type, convert)                                                                     \
    for (int64_t i = 0; i < count; i++)                                                            \
        numbers[i] = convert(((const type *)array->data)[first + i * step]);                       \
    break
    switch (array->dtype) {
    case NN_F32:
        READ_AS(float, (double));
    case NN_F64:
        READ_AS(double, (double));
    case NN_BF16:
        READ_AS(uint16_t, from_bf16);
    case NN_F16:
        READ_AS(uint16_t, from_f16);
    case NN_I64:
        READ_AS(int64_t, (double));
    case NN_I32:
        READ_AS(int32_t, (double));
    case NN_U8:
        READ_AS(uint8_t, (double));
    case NN_BOOL:
        READ_AS(uint8_t, (bool));
    }
#undef READ_AS
}
