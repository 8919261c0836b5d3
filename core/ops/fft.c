// Fourier transforms.
//
// The kernels transform axis 1 of [outer, n, inner, 2], or of a real [outer, n, inner]. Their
// decompositions lead to shorter transforms, which a plugin may take, and in the end to products
// with small matrices. So the graph grows as log n. Its tables are formulas of positions, which
// the transforms of one plan share.
#include "ops/complex.h"
#include "ops/definitions.h"

#include <inttypes.h>

enum {
    AXIS = 1,
    // Up to this length a product with the whole matrix costs less than the passes that a cut adds,
    LONGEST_DIRECT = 64,
    // and up to this one less than a convolution, which is the way for a prime.
    LONGEST_DIRECT_PRIME = 200
};

static const op_def op_fft, op_irfft;

static nn_tensor complex_transform(nn_tensor z, bool inverse, double scale)
{
    nn_number attributes[] = {[NN_FFT_SCALE] = real(scale), [NN_FFT_INVERSE] = integer(inverse)};
    return unary_node(&op_fft, type_of(z), z, attributes, 2);
}

// ---- Roots of unity -----------------------------------------------------------------------------

static nn_tensor multiple(nn_tensor k, int64_t factor)
{
    return nn_mul(k, integer_literal(k, factor));
}

// cos(2 pi k / n + quarters pi / 2), where |k| < 2 n and |quarters| <= 2. The angle is folded in
// integers, so that the result has all its digits, and 0 and 1 are exact.
static nn_tensor cosine_of(nn_tensor k, int64_t n, nn_tensor quarters, nn_dtype dtype)
{
    k = nn_cast(k, counting_dtype(16 * n));
    nn_tensor angle = multiple(k, 4);
    angle = nn_add(angle, multiple(cast_like(quarters, k), n));
    angle = nn_mod(angle, integer_literal(k, 4 * n));
    angle = nn_abs(nn_sub(angle, integer_literal(k, 2 * n)));
    angle = nn_cast(nn_sub(angle, integer_literal(k, n)), dtype);
    return nn_sin(times(angle, M_PI / 2 / (double)n));
}

// exp(-2 pi i k / n), for a k whose last axis has size 1 and becomes that of the parts.
static nn_tensor roots_of(nn_tensor k, int64_t n, nn_dtype dtype)
{
    return cosine_of(k, n, positions(k.context, NN_SHAPE(2)), dtype);
}

// j k for a transform, and -j k for its inverse, where j and k are positions.
static nn_tensor exponents(nn_context *nn, nn_shape j, nn_shape k, bool inverse)
{
    nn_dtype dtype = counting_dtype(shape_count(&j) * shape_count(&k));
    nn_tensor first = nn_cast(positions(nn, j), dtype);
    return multiple(nn_mul(first, positions(nn, k)), inverse ? -1 : 1);
}

// ---- Complex transforms -------------------------------------------------------------------------

static nn_tensor by_one_product(nn_tensor z, nn_shape shape, bool inverse)
{
    nn_context *nn = z.context;
    int64_t n = shape.sizes[AXIS];
    nn_tensor k = exponents(nn, NN_SHAPE(n, 1, 1, 1), NN_SHAPE(n, 1), inverse);
    nn_tensor to_part = positions(nn, NN_SHAPE(2));
    nn_tensor quarters = nn_sub(to_part, positions(nn, NN_SHAPE(2, 1, 1)));
    nn_tensor matrix = cosine_of(nn_mod(k, integer_literal(k, n)), n, quarters, type_of(z).dtype);
    nn_tensor lines = nn_transpose(z, AXIS, AXIS + 1);
    nn_tensor rows = reshaped(lines, NN_SHAPE(shape.sizes[0] * shape.sizes[2], 2 * n));
    rows = multiplied(rows, reshaped(matrix, NN_SHAPE(2 * n, 2 * n)));
    return nn_transpose(reshaped(rows, type_of(lines).shape), AXIS, AXIS + 1);
}

// Cooley and Tukey's way: a line is a matrix, whose columns are transformed and then its rows.
static nn_tensor by_two_factors(nn_tensor z, nn_shape shape, int64_t rows, bool inverse)
{
    int64_t outer = shape.sizes[0];
    int64_t columns = shape.sizes[AXIS] / rows;
    int64_t inner = shape.sizes[2];
    nn_shape matrices = NN_SHAPE(outer, rows, columns, inner, 2);
    z = complex_transform(reshaped(z, NN_SHAPE(outer, rows, columns * inner, 2)), inverse, 1);
    nn_tensor k = exponents(z.context, NN_SHAPE(rows, 1, 1, 1), NN_SHAPE(columns, 1, 1), inverse);
    nn_tensor roots = roots_of(k, rows * columns, type_of(z).dtype);
    z = nn_complex_mul(reshaped(z, matrices), roots);
    z = complex_transform(reshaped(z, NN_SHAPE(outer * rows, columns, inner, 2)), inverse, 1);
    return reshaped(nn_transpose(reshaped(z, matrices), AXIS, AXIS + 1), shape);
}

// exp(-pi i j^2 / n), or its conjugate, for j below 2 n. The square may wrap around, but what is
// left of it after a rough quotient does not.
static nn_tensor chirp(nn_tensor j, int64_t n, bool inverse, nn_dtype dtype)
{
    j = nn_cast(j, counting_dtype(128 * n));
    nn_tensor quotient = cast_like(times(nn_square(nn_cast(j, NN_F32)), 0.5 / (double)n), j);
    nn_tensor square = nn_mul(j, j);
    nn_tensor rest = nn_sub(square, multiple(quotient, 2 * n));
    rest = nn_mod(multiple(rest, inverse ? -1 : 1), integer_literal(j, 2 * n));
    return roots_of(rest, 2 * n, dtype);
}

// Bluestein's way: j k = (j^2 + k^2 - (k - j)^2) / 2 makes the transform a convolution, which may
// be padded to any length.
static nn_tensor by_convolution(nn_tensor z, int64_t n, bool inverse)
{
    nn_dtype dtype = type_of(z).dtype;
    int64_t padded = 1;
    while (padded < 2 * n - 1)
        padded *= 2;
    nn_tensor place = positions(z.context, NN_SHAPE(1, padded, 1, 1));
    nn_tensor distance = nn_minimum(place, nn_sub(integer_literal(place, padded), place));
    nn_tensor filter = chirp(distance, n, !inverse, dtype);
    filter = masked(filter, is_below(distance, (double)n));
    filter = complex_transform(filter, false, 1 / (double)padded);
    nn_tensor weights = chirp(positions(z.context, NN_SHAPE(n, 1, 1)), n, inverse, dtype);
    z = complex_transform(placed(nn_complex_mul(z, weights), AXIS, 0, padded), false, 1);
    z = complex_transform(nn_complex_mul(z, filter), true, 1);
    return nn_complex_mul(sliced(z, AXIS, 0, n), weights);
}

// The greatest divisor up to the root.
static int64_t middle_divisor(int64_t n)
{
    int64_t divisor = (int64_t)sqrt((double)n);
    while (n % divisor != 0)
        divisor--;
    return divisor;
}

static void fft_decompose(const op_args *a, nn_tensor *outputs)
{
    nn_tensor z = a->input[0];
    nn_shape shape = a->result->shape;
    bool inverse = a->attribute[NN_FFT_INVERSE].integer;
    int64_t n = shape.sizes[AXIS];
    int64_t divisor = middle_divisor(n);
    if (n > LONGEST_DIRECT && divisor > 1)
        z = by_two_factors(z, shape, divisor, inverse);
    else if (n > LONGEST_DIRECT_PRIME)
        z = by_convolution(z, n, inverse);
    else if (n > 1)
        z = by_one_product(z, shape, inverse);
    outputs[0] = times(z, a->attribute[NN_FFT_SCALE].real);
}

static void fft_gradient(const op_args *g, nn_tensor *gradients)
{
    gradients[0] = complex_transform(g->upstream[0], !g->attribute[NN_FFT_INVERSE].integer,
                                     g->attribute[NN_FFT_SCALE].real);
}

// ---- Real transforms ----------------------------------------------------------------------------

// Scales the modes of n real points. Modes 0 and n / 2 are their own mirrors, and so are real.
static nn_tensor weighed(nn_tensor z, int64_t n, double own_mirrors, double others)
{
    nn_tensor k = positions(z.context, NN_SHAPE(nn_size(z, AXIS), 1, 1));
    nn_tensor has_mirror = is_above(k, 0);
    has_mirror = nn_and(has_mirror, nn_less(k, integer_literal(k, (n + 1) / 2)));
    nn_tensor real_mode = replaced(times(z, own_mirrors), is_imaginary(z.context), 0);
    return nn_where(has_mirror, times(z, others), real_mode);
}

// An even number of real points are half as many complex ones. This leads from the modes of either
// to the first `count` of the other: (p + q*) - i exp(-2 pi i k / n) (p - q*), where q runs
// backwards through p.
static nn_tensor unmirrored(nn_tensor p, int64_t n, int64_t count)
{
    nn_context *nn = p.context;
    nn_tensor q = nn_complex_conj(strided(p, AXIS, n / 2, count, -1));
    p = sliced(p, AXIS, 0, count);
    nn_tensor k = positions(nn, NN_SHAPE(count, 1, 1));
    nn_tensor part = positions(nn, NN_SHAPE(2));
    nn_tensor roots = cosine_of(k, n, nn_add(part, integer_literal(part, 1)), type_of(p).dtype);
    nn_tensor turned = nn_complex_mul(nn_sub(p, q), roots);
    return nn_add(nn_add(p, q), turned);
}

static double mirror_weight(const op_args *a)
{
    return a->attribute[NN_FFT_MIRRORED].integer ? 2 : 1;
}

static void rfft_decompose(const op_args *a, nn_tensor *outputs)
{
    nn_shape shape = type_of(a->input[0]).shape;
    int64_t n = shape.sizes[AXIS];
    int64_t modes = a->result->shape.sizes[AXIS];
    double scale = a->attribute[NN_FFT_SCALE].real;
    nn_tensor z;
    if (n % 2 == 0) {
        z = reshaped(a->input[0], NN_SHAPE(shape.sizes[0], n / 2, 2, shape.sizes[2]));
        z = complex_transform(transposed(z), false, 1);
        z = unmirrored(nn_concat((nn_tensor[]){z, sliced(z, AXIS, 0, 1)}, 2, AXIS), n, modes);
        scale /= 2;
    } else {
        z = complex_transform(nn_complex(a->input[0], NN_NO_TENSOR), false, 1);
        z = sliced(z, AXIS, 0, modes);
    }
    outputs[0] = weighed(z, n, scale, scale * mirror_weight(a));
}

static void irfft_decompose(const op_args *a, nn_tensor *outputs)
{
    int64_t n = a->result->shape.sizes[AXIS];
    double scale = a->attribute[NN_FFT_SCALE].real;
    nn_tensor z = weighed(a->input[0], n, scale, scale * mirror_weight(a) / (n % 2 == 0 ? 2 : 1));
    if (n % 2 == 0) { // an inverse is the transform of its modes in reverse
        z = unmirrored(nn_flip(placed(z, AXIS, 0, n / 2 + 1), NN_AXES(AXIS)), n, n / 2);
        outputs[0] = reshaped(transposed(complex_transform(z, false, 1)), a->result->shape);
    } else {
        outputs[0] = complex_part(complex_transform(placed(z, AXIS, 0, n), true, 1), 0);
    }
}

// With the same attributes, each of the two is the other's transpose.
static void real_gradient(const op_args *g, nn_tensor *gradients)
{
    gradients[0] = unary_node(g->op == &op_rfft ? &op_irfft : &op_rfft, type_of(g->input[0]),
                              g->upstream[0], g->attribute, g->attribute_count);
}

static const op_def op_fft = {KERNEL_OP("fft", "d"), .decompose = fft_decompose,
                              .gradient = fft_gradient};
const op_def op_rfft = {KERNEL_OP("rfft", "d"), .decompose = rfft_decompose,
                        .gradient = real_gradient};
static const op_def op_irfft = {KERNEL_OP("irfft", "d"), .decompose = irfft_decompose,
                                .gradient = real_gradient};

// ---- The public ops -----------------------------------------------------------------------------

// `points` is the shape without the axis of the parts.
static bool read_transform(nn_context *nn, const nn_shape *points, nn_axes *axes, nn_fft_norm norm)
{
    uint32_t mask;
    if (!read_axes(nn, points, axes, &mask))
        return false;
    if (axes->count == 0)
        return REFUSE(nn, NN_ERROR_ARGUMENT, "needs at least one axis to transform");
    if ((uint32_t)norm > NN_FFT_FORWARD)
        return REFUSE(nn, NN_ERROR_ARGUMENT, "%d is not an nn_fft_norm", (int)norm);
    return reduced_count(points, mask) > 0 ||
           REFUSE(nn, NN_ERROR_SHAPE, "cannot transform an empty axis of %s",
                  shape_text(*points).text);
}

static double scale_of(nn_fft_norm norm, bool inverse, int64_t n)
{
    if (norm == NN_FFT_ORTHO)
        return 1 / sqrt((double)n);
    return inverse == (norm == NN_FFT_BACKWARD) ? 1 / (double)n : 1;
}

// A kernel's view of a tensor.
static nn_shape around_axis(const nn_shape *shape, int32_t axis, bool is_complex)
{
    nn_shape lines = NN_SHAPE(sizes_product(shape, 0, axis), shape->sizes[axis],
                              sizes_product(shape, axis + 1, shape->rank - is_complex), 2);
    return leading_axes(lines, !is_complex);
}

static nn_tensor along_axes(nn_tensor z, nn_axes axes, bool inverse, nn_fft_norm norm)
{
    nn_shape shape = type_of(z).shape;
    for (int32_t i = 0; i < axes.count && !nn_failed(z.context); i++)
        z = complex_transform(reshaped(z, around_axis(&shape, axes.axes[i], true)), inverse,
                              scale_of(norm, inverse, shape.sizes[axes.axes[i]]));
    return reshaped(z, shape);
}

static nn_tensor build_fft(const char *name, nn_tensor z, nn_axes axes, bool inverse,
                           nn_fft_norm norm)
{
    call c = call_begin(z.context, name);
    tensor_type type;
    if (!read_complex_type(c.nn, z, "the input", &type))
        return call_abandon(c);
    nn_shape points = leading_axes(type.shape, 1);
    if (!read_transform(c.nn, &points, &axes, norm))
        return call_abandon(c);
    return call_return(c, nn_cast(along_axes(upcast(z), axes, inverse, norm), type.dtype));
}

nn_tensor nn_fft(nn_tensor z, nn_axes axes, nn_fft_norm norm)
{
    return build_fft("fft", z, axes, false, norm);
}

nn_tensor nn_ifft(nn_tensor z, nn_axes axes, nn_fft_norm norm)
{
    return build_fft("ifft", z, axes, true, norm);
}

// From x, of shape `from`, to the shape `to`.
static nn_tensor real_transform(nn_tensor x, const nn_shape *from, const nn_shape *to, int32_t axis,
                                nn_fft_norm norm)
{
    bool inverse = from->rank > to->rank;
    double scale = scale_of(norm, inverse, (inverse ? to : from)->sizes[axis]);
    nn_number attributes[] = {[NN_FFT_SCALE] = real(scale), [NN_FFT_MIRRORED] = integer(inverse)};
    tensor_type type = {type_of(x).dtype, around_axis(to, axis, !inverse)};
    x = reshaped(x, around_axis(from, axis, inverse));
    return reshaped(unary_node(inverse ? &op_irfft : &op_rfft, type, x, attributes, 2), *to);
}

nn_tensor nn_rfft(nn_tensor x, nn_axes axes, nn_fft_norm norm)
{
    call c = call_begin(x.context, "rfft");
    tensor_type type;
    if (!read_float_type(c.nn, x, "the input", &type) || !check_spare_axis(c.nn, &type.shape) ||
        !read_transform(c.nn, &type.shape, &axes, norm))
        return call_abandon(c);
    int32_t axis = axes.axes[--axes.count];
    nn_shape modes = shape_with_size(type.shape, axis, type.shape.sizes[axis] / 2 + 1);
    modes.sizes[modes.rank++] = 2;
    nn_tensor z = real_transform(upcast(x), &type.shape, &modes, axis, norm);
    return call_return(c, nn_cast(along_axes(z, axes, false, norm), type.dtype));
}

nn_tensor nn_irfft(nn_tensor z, nn_axes axes, int64_t length, nn_fft_norm norm)
{
    call c = call_begin(z.context, "irfft");
    tensor_type type;
    if (!read_complex_type(c.nn, z, "the input", &type))
        return call_abandon(c);
    nn_shape points = leading_axes(type.shape, 1);
    if (!read_transform(c.nn, &points, &axes, norm))
        return call_abandon(c);
    int32_t axis = axes.axes[--axes.count];
    int64_t given = points.sizes[axis];
    int64_t n = points.sizes[axis] = length != 0 ? length : 2 * (given - 1);
    if (n < 1)
        return call_fail(c, NN_ERROR_ARGUMENT,
                         "the length must be above 0, but is %" PRId64 " for axis %d of %s", n,
                         axis, shape_text(type.shape).text);
    if (!check_new_type(c.nn, &(tensor_type){type.dtype, points}))
        return call_abandon(c);
    nn_shape modes = shape_with_size(type.shape, axis, clamp_integer(given, 1, n / 2 + 1));
    z = along_axes(upcast(sliced(z, axis, 0, modes.sizes[axis])), axes, true, norm);
    return call_return(c, nn_cast(real_transform(z, &modes, &points, axis, norm), type.dtype));
}
