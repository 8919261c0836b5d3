// ONNX's element types that are no dtype.
#include "onnx/small.h"

#include "base/memory.h"

#include <nngrad/ops.h>

#include <math.h>
#include <string.h>

static const small_type small_types[] = {
    {"INT2", 26, NN_I32, NN_KIND_SIGNED, .bits = 2},
    {"INT4", 22, NN_I32, NN_KIND_SIGNED, .bits = 4},
    {"INT8", 3, NN_I32, NN_KIND_SIGNED, .bits = 8},
    {"INT16", 5, NN_I32, NN_KIND_SIGNED, .bits = 16},
    {"UINT2", 25, NN_U8, NN_KIND_UNSIGNED, .bits = 2},
    {"UINT4", 21, NN_U8, NN_KIND_UNSIGNED, .bits = 4},
    {"UINT16", 4, NN_I32, NN_KIND_UNSIGNED, .bits = 16},
    {"UINT32", 12, NN_I64, NN_KIND_UNSIGNED, .bits = 32},
    {"UINT64", 13, NN_I64, NN_KIND_UNSIGNED, .bits = 64},
    {"FLOAT4E2M1", 23, NN_F32, NN_KIND_FLOAT, 4, 1, 1, SPECIALS_NONE, 6},
    {"FLOAT8E4M3FN", 17, NN_F32, NN_KIND_FLOAT, 8, 3, 7, SPECIALS_LAST, 448},
    {"FLOAT8E4M3FNUZ", 18, NN_F32, NN_KIND_FLOAT, 8, 3, 8, SPECIALS_MINUS_ZERO, 240},
    {"FLOAT8E5M2", 19, NN_F32, NN_KIND_FLOAT, 8, 2, 15, SPECIALS_IEEE, 57344},
    {"FLOAT8E5M2FNUZ", 20, NN_F32, NN_KIND_FLOAT, 8, 2, 16, SPECIALS_MINUS_ZERO, 57344},
};

const small_type *small_type_of(int64_t onnx_type)
{
    for (const small_type *type = small_types; type < small_types + COUNT_OF(small_types); type++)
        if (type->onnx == onnx_type)
            return type;
    return NULL;
}

bool is_uint64(const small_type *type)
{
    return type && type->bits == 64;
}

double small_lowest(const small_type *type)
{
    return type->kind == NN_KIND_FLOAT    ? -type->largest
           : type->kind == NN_KIND_SIGNED ? -ldexp(1, type->bits - 1)
                                          : 0;
}

double small_highest(const small_type *type)
{
    return type->kind == NN_KIND_FLOAT ? type->largest
                                       : small_lowest(type) + ldexp(1, type->bits) - 1;
}

// ---- On the host --------------------------------------------------------------------------------

static float real_of(const small_type *type, uint64_t code)
{
    uint64_t sign = 1U << (type->bits - 1);
    uint64_t one = 1U << type->fraction_bits;
    uint64_t magnitude = code % sign;
    int exponent = (int)(magnitude / one);
    double size = ldexp((double)(exponent ? one + magnitude % one : 2 * magnitude),
                        exponent - type->bias - type->fraction_bits);
    if (size > type->largest)
        size = type->specials == SPECIALS_IEEE && magnitude % one == 0 ? INFINITY : NAN;
    if (code == sign && type->specials == SPECIALS_MINUS_ZERO)
        size = NAN;
    return (float)(code >= sign ? -size : size);
}

void widen_small(const small_type *type, const uint8_t *packed, int64_t count, void *held)
{
    size_t width = nn_dtype_size(type->holder);
    uint64_t mask = UINT64_MAX >> (64 - type->bits);
    uint64_t sign = type->kind == NN_KIND_SIGNED ? mask / 2 + 1 : 0;
    for (int64_t i = 0; i < count; i++) {
        uint64_t code = 0;
        memcpy(&code, packed + i * type->bits / 8, (size_t)(type->bits + 7) / 8);
        code = code >> (i * type->bits % 8) & mask;
        if (type->kind == NN_KIND_FLOAT)
            ((float *)held)[i] = real_of(type, code);
        else
            memcpy((char *)held + i * width, &(uint64_t){(code ^ sign) - sign}, width);
    }
}

// ---- On the device ------------------------------------------------------------------------------

nn_tensor straight_through(nn_tensor rounded, nn_tensor x)
{
    nn_tensor zeros = nn_where(nn_isfinite(x), nn_sub(nn_detach(x), x), nn_zeros_like(x));
    return nn_sub(nn_detach(rounded), zeros); // which keeps the sign of a zero
}

// The power of two at or below |x|, but at least the type's smallest normal number. Comparisons
// find it exactly, as a logarithm would not.
static nn_tensor binade_of(nn_tensor x, const small_type *type)
{
    nn_tensor size = nn_abs(x);
    nn_tensor power = nn_full(x.context, nn_dtype_of(x), NN_SCALAR_SHAPE, ldexp(1, 1 - type->bias));
    for (int jump = 1 << (type->bits - 2 - type->fraction_bits); jump > 0; jump /= 2) {
        nn_tensor higher = nn_mul_scalar(power, ldexp(1, jump));
        power = nn_where(nn_greater_equal(size, higher), higher, power);
    }
    return power;
}

static nn_tensor rounded_to(nn_tensor x, const small_type *type, bool saturates)
{
    nn_context *nn = x.context;
    x = nn_dtype_of(x) == NN_F64 ? x : nn_cast(x, NN_F32);
    if (saturates || type->specials == SPECIALS_NONE)
        x = nn_clip_scalar(x, -type->largest, type->largest);
    nn_tensor spacing = nn_mul_scalar(binade_of(x, type), ldexp(1, -type->fraction_bits));
    nn_tensor y = nn_mul(nn_round(nn_div(x, spacing)), spacing);
    y = nn_where(nn_greater(nn_abs(y), nn_scalar(nn, type->largest)),
                 nn_mul_scalar(y, type->specials == SPECIALS_IEEE ? INFINITY : NAN), y);
    if (type->specials == SPECIALS_MINUS_ZERO)
        y = nn_where(nn_equal(y, nn_scalar(nn, 0)), nn_zeros_like(y), y);
    if (type->specials == SPECIALS_NONE)
        y = nn_where(nn_isnan(y), nn_zeros_like(y), y);
    return nn_cast(straight_through(y, x), type->holder);
}

nn_tensor narrowed(nn_tensor x, const small_type *type, bool saturates)
{
    nn_context *nn = x.context;
    if (type->kind == NN_KIND_FLOAT)
        return rounded_to(x, type, saturates);
    if (is_uint64(type) && nn_dtype_is_float(nn_dtype_of(x))) {
        x = nn_dtype_of(x) == NN_F64 ? x : nn_cast(x, NN_F32);
        x = nn_where(nn_less(x, nn_scalar(nn, 0x1p63)), x, nn_sub_scalar(x, 0x1p64));
    }
    x = nn_cast(x, type->holder == NN_I64 ? NN_I64 : NN_I32);
    if (is_uint64(type))
        return x;
    nn_tensor lowest = nn_integer(nn, (int64_t)small_lowest(type));
    nn_tensor period = nn_integer(nn, INT64_C(1) << type->bits);
    return nn_cast(nn_add(nn_mod(nn_sub(x, lowest), period), lowest), type->holder);
}
