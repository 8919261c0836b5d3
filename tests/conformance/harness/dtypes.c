// What each dtype can hold, and moving arrays to and from the device.
#include "harness/array.h"

#include <math.h>
#include <string.h>

bool is_narrow_float(nn_dtype dtype)
{
    return nn_dtype_is_float(dtype) && nn_dtype_size(dtype) < sizeof(float);
}

nn_dtype register_dtype(nn_dtype dtype)
{
    return is_narrow_float(dtype) ? NN_F32 : dtype;
}

double epsilon_of(nn_dtype dtype)
{
    return nn_dtype_is_float(dtype) ? ldexp(1, 1 - nn_dtype_info_of(dtype)->digits) : 0;
}

double smallest_normal(nn_dtype dtype)
{
    return nn_dtype_is_float(dtype) ? ldexp(1, 2 - nn_dtype_info_of(dtype)->max_exponent) : 0;
}

nn_dtype floating(nn_dtype dtype)
{
    return nn_dtype_is_float(dtype) ? dtype : NN_F32;
}

static int category(nn_dtype dtype)
{
    return dtype == NN_BOOL ? 0 : nn_dtype_is_float(dtype) ? 2 : 1;
}

nn_dtype promoted(array a, array b)
{
    if (category(a.dtype) != category(b.dtype))
        return category(a.dtype) > category(b.dtype) ? a.dtype : b.dtype;
    if ((a.shape.rank == 0) != (b.shape.rank == 0)) // a tensor with axes outranks one without
        return a.shape.rank ? a.dtype : b.dtype;
    if (a.dtype != b.dtype && nn_dtype_size(a.dtype) == nn_dtype_size(b.dtype))
        return nn_dtype_is_float(a.dtype) ? NN_F32 : NN_I32;
    return nn_dtype_size(a.dtype) > nn_dtype_size(b.dtype) ? a.dtype : b.dtype;
}

// ---- The 16-bit floats, by way of f32's bits ----------------------------------------------------

typedef union single {
    float value;
    uint32_t bits;
} single;

static uint32_t shift_to_nearest_even(uint32_t bits, int shift)
{
    return (bits + (1U << (shift - 1)) - 1 + ((bits >> shift) & 1)) >> shift;
}

static uint16_t encode_narrow(nn_dtype dtype, float value)
{
    if (isnan(value))
        return 0x7fff;
    uint32_t sign = signbit(value) ? 0x8000 : 0;
    single size = {fabsf(value)};
    if (dtype == NN_BF16)
        return (uint16_t)(sign | shift_to_nearest_even(size.bits, 16));
    if (size.value < 0x1p-14F)
        return (uint16_t)(sign | (uint32_t)nearbyintf(size.value * 0x1p24F));
    uint32_t bits = shift_to_nearest_even(size.bits - ((127U - 15) << 23), 13);
    return (uint16_t)(sign | (bits < 0x7c00 ? bits : 0x7c00));
}

static double decode_narrow(nn_dtype dtype, uint32_t bits)
{
    if (dtype == NN_BF16)
        return (single){.bits = bits << 16}.value;
    uint32_t magnitude = bits & 0x7fff;
    double size = (single){.bits = magnitude << 13}.value * 0x1p112;
    if (magnitude >= 0x7c00)
        size = magnitude == 0x7c00 ? INFINITY : NAN;
    return bits & 0x8000 ? -size : size;
}

// ---- Raw memory ---------------------------------------------------------------------------------

void encode(nn_dtype dtype, void *memory, int64_t i, double value)
{
    if (dtype == NN_F32)
        ((float *)memory)[i] = (float)value;
    else if (dtype == NN_F64)
        ((double *)memory)[i] = value;
    else if (is_narrow_float(dtype))
        ((uint16_t *)memory)[i] = encode_narrow(dtype, (float)value);
    else // the low bytes come first
        memcpy((char *)memory + i * nn_dtype_size(dtype),
               &(int64_t){dtype == NN_BOOL ? value != 0 : (int64_t)value}, nn_dtype_size(dtype));
}

double decode(nn_dtype dtype, const void *memory, int64_t i)
{
    if (dtype == NN_F32)
        return ((const float *)memory)[i];
    if (dtype == NN_F64)
        return ((const double *)memory)[i];
    if (is_narrow_float(dtype))
        return decode_narrow(dtype, ((const uint16_t *)memory)[i]);
    uint64_t bits = 0; // all of them, so that a bool that is neither 0 nor 1 shows
    memcpy(&bits, (const char *)memory + i * nn_dtype_size(dtype), nn_dtype_size(dtype));
    uint64_t sign = nn_dtype_lowest(dtype) < 0 ? UINT64_C(1) << (8 * nn_dtype_size(dtype) - 1) : 0;
    return (double)(int64_t)((bits ^ sign) - sign);
}

double round_to(nn_dtype dtype, double value)
{
    union {
        double f64;
        float f32;
        int64_t i64;
        int32_t i32;
        uint16_t narrow;
    } element;
    encode(dtype, &element, 0, value);
    return decode(dtype, &element, 0);
}

// ---- To and from the device ---------------------------------------------------------------------

nn_tensor upload(nn_context *nn, array x)
{
    if (!x.values)
        return NN_NO_TENSOR;
    require_dtype(x.dtype);
    size_t mark = deferred_mark();
    void *memory = scratch((size_t)x.count * nn_dtype_size(x.dtype));
    for (int64_t i = 0; i < x.count; i++)
        encode(x.dtype, memory, i, x.values[i]);
    nn_tensor tensor = nn_from_data(nn, memory, x.dtype, x.shape);
    unwind(mark);
    return tensor;
}

nn_tensor upload_list(nn_dtype dtype, nn_shape shape, const char *numbers)
{
    return upload(context(USUAL), parse_array(dtype, shape, numbers));
}

array download(nn_context *nn, nn_tensor x)
{
    expect_no_error(nn);
    expect(nn_is_valid(x), "the result is an invalid handle, but there is no error");
    array y = new_array(nn_dtype_of(x), nn_shape_of(x));
    size_t bytes = (size_t)y.count * nn_dtype_size(y.dtype);
    size_t mark = deferred_mark();
    void *memory = scratch(bytes);
    nn_to_data(x, memory, bytes);
    expect_no_error(nn);
    for (int64_t i = 0; i < y.count; i++)
        y.values[i] = decode(y.dtype, memory, i);
    unwind(mark);
    return y;
}
