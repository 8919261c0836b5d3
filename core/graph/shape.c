// Shapes and dtypes, and how they read in a message.
#include "graph/shape.h"

#include <nngrad/tensor.h>

#include <math.h>
#include <stdio.h>
#include <string.h>

static const struct {
    const char *name;
    size_t bytes;
    nn_dtype in_register;
} dtypes[DTYPE_COUNT] = {
    [NN_F32] = {"f32", 4, NN_F32},   [NN_F64] = {"f64", 8, NN_F64},
    [NN_BF16] = {"bf16", 2, NN_F32}, [NN_F16] = {"f16", 2, NN_F32},
    [NN_I64] = {"i64", 8, NN_I64},   [NN_I32] = {"i32", 4, NN_I32},
    [NN_U8] = {"u8", 1, NN_I32},     [NN_BOOL] = {"bool", 1, NN_BOOL},
};

size_t nn_dtype_size(nn_dtype dtype)
{
    return (uint32_t)dtype < DTYPE_COUNT ? dtypes[dtype].bytes : 0;
}

const char *nn_dtype_name(nn_dtype dtype)
{
    return (uint32_t)dtype < DTYPE_COUNT ? dtypes[dtype].name : "invalid";
}

bool nn_dtype_is_float(nn_dtype dtype)
{
    return (uint32_t)dtype <= NN_F16;
}

nn_dtype dtype_register(nn_dtype dtype)
{
    return dtypes[dtype].in_register;
}

int64_t shape_count(const nn_shape *shape)
{
    uint64_t count = 1;
    for (int32_t i = 0; i < shape->rank; i++)
        count *= (uint64_t)shape->sizes[i];
    return (int64_t)count;
}

bool shape_equal(const nn_shape *a, const nn_shape *b)
{
    if (a->rank != b->rank)
        return false;
    for (int32_t i = 0; i < a->rank; i++)
        if (a->sizes[i] != b->sizes[i])
            return false;
    return true;
}

bool type_equal(const tensor_type *a, const tensor_type *b)
{
    return a->dtype == b->dtype && shape_equal(&a->shape, &b->shape);
}

int64_t type_bytes(const tensor_type *type)
{
    return shape_count(&type->shape) * (int64_t)dtypes[type->dtype].bytes;
}

short_text shape_text(const nn_shape *shape)
{
    short_text out = {"["};
    size_t used = 1;
    for (int32_t i = 0; i < shape->rank && i < NN_MAX_RANK; i++)
        used += (size_t)snprintf(out.text + used, sizeof out.text - used, "%s%lld", i ? ", " : "",
                                 (long long)shape->sizes[i]);
    out.text[used] = ']';
    return out;
}

short_text type_text(const tensor_type *type)
{
    short_text out;
    snprintf(out.text, sizeof out.text, "%.8s %.190s", nn_dtype_name(type->dtype),
             shape_text(&type->shape).text);
    return out;
}

// Saturates, where a plain cast would be undefined, and could trap.
static int64_t real_to_integer(double real)
{
    if (isnan(real))
        return 0;
    if (fabs(real) >= 0x1p63)
        return real > 0 ? INT64_MAX : INT64_MIN;
    return (int64_t)real;
}

nn_number number_convert(nn_number number, nn_dtype from, nn_dtype to)
{
    bool from_float = nn_dtype_is_float(from);
    if (nn_dtype_is_float(to))
        return from_float ? number : (nn_number){.real = (double)number.integer};
    if (to == NN_BOOL)
        return (nn_number){.integer = from_float ? number.real != 0 : number.integer != 0};
    int64_t whole = from_float ? real_to_integer(number.real) : number.integer;
    if (to == NN_I32)
        whole = (int32_t)whole;
    return (nn_number){.integer = to == NN_U8 ? (uint8_t)whole : whole};
}

static double f16_to_double(uint16_t bits)
{
    int exponent = (bits >> 10) & 31;
    int fraction = bits & 1023;
    double size = fraction ? NAN : INFINITY;
    if (exponent < 31)
        size = exponent ? ldexp(1024 + fraction, exponent - 25) : ldexp(fraction, -24);
    return bits >> 15 ? -size : size;
}

static double bf16_to_double(uint16_t bits)
{
    uint32_t wide = (uint32_t)bits << 16;
    float real = 0;
    memcpy(&real, &wide, sizeof real);
    return real;
}

nn_number number_load(const void *data, nn_dtype dtype, int64_t index)
{
    switch (dtype) {
    case NN_F32:
        return (nn_number){.real = ((const float *)data)[index]};
    case NN_F64:
        return (nn_number){.real = ((const double *)data)[index]};
    case NN_BF16:
        return (nn_number){.real = bf16_to_double(((const uint16_t *)data)[index])};
    case NN_F16:
        return (nn_number){.real = f16_to_double(((const uint16_t *)data)[index])};
    case NN_I64:
        return (nn_number){.integer = ((const int64_t *)data)[index]};
    case NN_I32:
        return (nn_number){.integer = ((const int32_t *)data)[index]};
    default:
        return (nn_number){.integer = ((const uint8_t *)data)[index]};
    }
}
