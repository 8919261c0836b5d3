// Reading and writing the elements of a view, in every dtype.
#include "example.h"

#include <math.h>

// C has no 16-bit floats, so they are taken apart by hand: a sign, an exponent, a fraction.
typedef struct half_format {
    int fraction_bits;
    int bias; // of the exponent
} half_format;

static half_format format_of(nn_dtype dtype)
{
    return dtype == NN_BF16 ? (half_format){7, 127} : (half_format){10, 15};
}

static double from_half(uint16_t bits, half_format format)
{
    int one = 1 << format.fraction_bits;
    int exponent = (bits & 0x7fff) >> format.fraction_bits;
    int fraction = bits & (one - 1);
    double size;
    if (exponent == 2 * format.bias + 1)
        size = fraction ? NAN : INFINITY;
    else if (exponent == 0)
        size = ldexp(fraction, 1 - format.bias - format.fraction_bits);
    else
        size = ldexp(one + fraction, exponent - format.bias - format.fraction_bits);
    return bits & 0x8000 ? -size : size;
}

static uint16_t to_half(double x, half_format format)
{
    int sign = signbit(x) ? 0x8000 : 0;
    int infinity = (2 * format.bias + 1) << format.fraction_bits;
    if (isnan(x))
        return 0x7fff;
    if (fabs(x) >= ldexp(2, format.bias))
        return (uint16_t)(sign | infinity);
    int exponent = ilogb(fmax(fabs(x), ldexp(1, 1 - format.bias)));
    int steps = (int)rint(ldexp(fabs(x), format.fraction_bits - exponent));
    // The leading one of `steps`, and any carry from rounding, add themselves to the exponent.
    return (uint16_t)(sign | (((exponent + format.bias - 1) << format.fraction_bits) + steps));
}

bool is_float(nn_dtype dtype)
{
    return dtype == NN_F32 || dtype == NN_F64 || dtype == NN_BF16 || dtype == NN_F16;
}

bool advance(position *place, int32_t rank, const int64_t *sizes)
{
    for (int32_t axis = rank - 1; axis >= 0; axis--) {
        if (++place->at[axis] < sizes[axis])
            return true;
        place->at[axis] = 0;
    }
    return false;
}

int64_t locate(const job *job, const nn_view *view, const position *place)
{
    int64_t element = view->offset;
    if (view->shift != NN_NONE)
        element += job->run->scalars[view->shift].integer;
    for (int32_t axis = 0; axis < view->rank; axis++)
        element += place->at[axis] * view->strides[axis];
    return element;
}

nn_number load(const job *job, const nn_view *view, int64_t element)
{
    const void *memory = job->run->buffers[view->slot];
    switch (view->dtype) {
    case NN_F32:
        return (nn_number){.real = ((const float *)memory)[element]};
    case NN_F64:
        return (nn_number){.real = ((const double *)memory)[element]};
    case NN_BF16:
    case NN_F16:
        return (nn_number){
            .real = from_half(((const uint16_t *)memory)[element], format_of(view->dtype))};
    case NN_I64:
        return (nn_number){.integer = ((const int64_t *)memory)[element]};
    case NN_I32:
        return (nn_number){.integer = ((const int32_t *)memory)[element]};
    default:
        return (nn_number){.integer = ((const uint8_t *)memory)[element]};
    }
}

void store(const job *job, const nn_view *view, int64_t element, nn_number value)
{
    void *memory = job->run->buffers[view->slot];
    switch (view->dtype) {
    case NN_F32:
        ((float *)memory)[element] = (float)value.real;
        break;
    case NN_F64:
        ((double *)memory)[element] = value.real;
        break;
    case NN_BF16:
    case NN_F16:
        ((uint16_t *)memory)[element] = to_half(value.real, format_of(view->dtype));
        break;
    case NN_I64:
        ((int64_t *)memory)[element] = value.integer;
        break;
    case NN_I32:
        ((int32_t *)memory)[element] = (int32_t)value.integer;
        break;
    default:
        ((uint8_t *)memory)[element] = (uint8_t)value.integer;
    }
}

nn_number narrow(nn_number value, nn_dtype dtype)
{
    if (dtype == NN_F32)
        value.real = (float)value.real;
    else if (dtype == NN_BF16 || dtype == NN_F16)
        value.real = from_half(to_half(value.real, format_of(dtype)), format_of(dtype));
    else if (dtype == NN_I32)
        value.integer = (int32_t)value.integer;
    else if (dtype == NN_U8)
        value.integer = (uint8_t)value.integer;
    return value;
}
