// Complex numbers and Fourier transforms. The references add up the definitions, term by term.
#include "families.h"
#include "harness/op.h"

#include <complex.h>
#include <math.h>

static double complex number_at(array z, int64_t i)
{
    return z.values[2 * i] + z.values[2 * i + 1] * I;
}

// With the shape of its complex numbers, for flat_index.
static array numbers_of(array z)
{
    z.shape.rank--;
    return z;
}

static array new_complex(nn_dtype dtype, nn_shape shape, int64_t terms)
{
    return new_sums(dtype, with_axis(shape, shape.rank, 2), terms);
}

// ---- Arithmetic ---------------------------------------------------------------------------------

static nn_tensor build_arithmetic(const call *call, const nn_tensor *x)
{
    return op_is(call, "conj")     ? nn_complex_conj(x[0])
           : op_is(call, "matmul") ? nn_complex_matmul(x[0], x[1])
           : op_is(call, "mul")    ? nn_complex_mul(x[0], x[1])
                                   : nn_complex(x[0], x[1]);
}

static array complex_reference(const call *call, const array *x)
{
    (void)call;
    nn_shape shape = x[1].values ? broadcast_shape(x[0].shape, x[1].shape) : x[0].shape;
    array y = new_array(x->dtype, with_axis(shape, shape.rank, 2));
    FOR_EACH(place, shape)
    {
        y.values[2 * place.flat] = value_at(x[0], &place);
        y.values[2 * place.flat + 1] = x[1].values ? value_at(x[1], &place) : 0;
    }
    return y;
}

static array conj_reference(const call *call, const array *x)
{
    (void)call;
    array y = copy_of(x[0]);
    for (int64_t i = 1; i < y.count; i += 2)
        y.values[i] = -y.values[i];
    return y;
}

static void add_product(array y, int64_t i, double complex a, double complex b)
{
    add_term(y, 2 * i, creal(a) * creal(b));
    add_term(y, 2 * i, -cimag(a) * cimag(b));
    add_term(y, 2 * i + 1, creal(a) * cimag(b));
    add_term(y, 2 * i + 1, cimag(a) * creal(b));
}

static array mul_reference(const call *call, const array *x)
{
    (void)call;
    array a = numbers_of(x[0]);
    array b = numbers_of(x[1]);
    nn_shape shape = broadcast_shape(a.shape, b.shape);
    array y = new_complex(a.dtype, shape, 2);
    FOR_EACH(place, shape)
    {
        add_product(y, place.flat, number_at(a, flat_index(a, &place)),
                    number_at(b, flat_index(b, &place)));
    }
    return y;
}

static array matmul_reference(const call *call, const array *x)
{
    (void)call;
    array a = numbers_of(x[0]); // becomes [..., M, 1, K]
    array b = numbers_of(x[1]); // and [..., 1, K, N]
    int64_t inner = size_from_end(a, 1);
    a.shape = with_axis(a.shape, a.shape.rank, 1);
    b.shape = with_axis(b.shape, b.shape.rank - 2, 1);
    nn_shape all = broadcast_shape(a.shape, b.shape);
    array y = new_complex(a.dtype, without_axis(all, all.rank - 2), 2 * inner);
    int64_t columns = size_from_end(b, 1);
    FOR_EACH(place, all)
    {
        add_product(y, place.flat / (inner * columns) * columns + place.flat % columns,
                    number_at(a, flat_index(a, &place)), number_at(b, flat_index(b, &place)));
    }
    return y;
}

// ---- Transforms: the options are `axes`, `norm`, `length` and `modes` ---------------------------

static nn_tensor build_transform(const call *call, const nn_tensor *x)
{
    nn_axes axes = axes_option(call, "axes");
    nn_fft_norm norm = (nn_fft_norm)whole_option(call, "norm", NN_FFT_BACKWARD);
    if (has_option(call->text, "modes"))
        return nn_slice(nn_rfft(x[0], axes, norm), axes.axes[0], 0, whole_option(call, "modes", 0),
                        1);
    return op_is(call, "irfft")  ? nn_irfft(x[0], axes, whole_option(call, "length", 0), norm)
           : op_is(call, "rfft") ? nn_rfft(x[0], axes, norm)
           : op_is(call, "ifft") ? nn_ifft(x[0], axes, norm)
                                 : nn_fft(x[0], axes, norm);
}

// The first `count` modes at length n, with zeros for the points that z lacks.
static array transformed(const call *call, array z, int axis, int64_t n, int64_t count)
{
    bool inverse = call->op[0] == 'i';
    const double powers[] = {inverse, 0.5, !inverse};
    double scale = pow((double)n, -powers[whole_option(call, "norm", 0)]);
    double complex *roots = scratch((size_t)n * sizeof *roots);
    for (int64_t k = 0; k < n; k++)
        roots[k] = scale * cexpl((inverse ? 2 : -2) * acosl(-1) * I * k / n);
    nn_shape shape = numbers_of(z).shape;
    int64_t given = shape.sizes[axis];
    int64_t inner = 1;
    for (int later = axis + 1; later < shape.rank; later++)
        inner *= shape.sizes[later];
    shape.sizes[axis] = count;
    array y = new_complex(z.dtype, shape, z.terms * n);
    for (int64_t i = 0; i < y.count / 2; i++) {
        int64_t first = i / inner / count * given * inner + i % inner;
        int64_t k = i / inner % count;
        long double complex sum = 0;
        for (int64_t j = 0, turn = 0; j < given; j++, turn += turn + k < n ? k : k - n)
            sum += number_at(z, first + j * inner) * roots[turn];
        y.values[2 * i] = (double)creall(sum);
        y.values[2 * i + 1] = (double)cimagl(sum);
    }
    return y;
}

// All n modes of a real signal, from the first few.
static array with_mirrors(array z, int axis, int64_t n)
{
    array half = numbers_of(z);
    nn_shape shape = half.shape;
    shape.sizes[axis] = n;
    array all = new_complex(z.dtype, shape, z.terms);
    FOR_EACH(place, shape)
    {
        cursor from = place;
        int64_t k = place.at[axis];
        from.at[axis] = 2 * k > n ? n - k : k;
        if (from.at[axis] >= half.shape.sizes[axis])
            continue;
        double complex mode = number_at(z, flat_index(half, &from));
        all.values[2 * place.flat] = creal(mode);
        all.values[2 * place.flat + 1] = 2 * k > n ? -cimag(mode) : cimag(mode);
    }
    return all;
}

static array real_part(array z)
{
    array y = new_sums(z.dtype, numbers_of(z).shape, z.terms);
    for (int64_t i = 0; i < y.count; i++)
        y.values[i] = z.values[2 * i];
    return y;
}

static array transform_reference(const call *call, const array *x)
{
    bool to_real = op_is(call, "irfft");
    bool from_real = !to_real && op_is(call, "rfft");
    array y = from_real ? complex_reference(call, (array[]){x[0], {0}}) : x[0];
    y.terms = 1;
    nn_axes axes = axes_option(call, "axes");
    int rank = y.shape.rank - 1;
    for (int i = 0, count = axes.count < 0 ? rank : axes.count; i < count; i++) {
        int axis = axes.count < 0 ? i : (axes.axes[i] + rank) % rank;
        int64_t n = y.shape.sizes[axis];
        if (to_real && i == count - 1) {
            n = whole_option(call, "length", 2 * (n - 1));
            y = real_part(transformed(call, with_mirrors(y, axis, n), axis, n, n));
        } else {
            y = transformed(call, y, axis, n,
                            from_real && i == count - 1 ? whole_option(call, "modes", n / 2 + 1)
                                                        : n);
        }
    }
    double largest = largest_size(y); // a transform spreads its errors over all modes
    for (int64_t i = 0; i < y.count; i++)
        y.magnitudes[i] = largest;
    return y;
}

static const char *const fft_calls[] = {
    "1x2", "2x2", "3x5x2 axes=-1", "4x3x2 axes=0 norm=1", "2x3x4x2 norm=2", "0x4x2 axes=1",
    // Each radix, with lines that end inside a vector, side by side and one after another.
    "*19x24x2 axes=1", "35x19x2 axes=0", "3x22x7x2 axes=1", "5x61x2 axes=1", "2x128x2 axes=1",
    // Primes and their multiples, which take a convolution.
    "3x67x2 axes=1", "211x9x2 axes=0", "2x422x2 axes=1", "2053x2 large",
    // Long lines, which are cut in two, and enough of them for several threads.
    "1001x2", "600x3x2 axes=0", "2x2048x2 axes=1 large", "9x32x40x2 large", NULL};

static const char *const rfft_calls[] = {
    "1", "2", "3x5 axes=-1", "6x3 axes=0 norm=1", "2x3x4 norm=2", "4x3x2 axes=2,0", "0x4 axes=1",
    // Only the first modes.
    "2x8 axes=1 modes=2", "9x9x2 axes=1 modes=1", "2x1100 axes=1 modes=37",
    // As above, at even and odd lengths.
    "*19x48 axes=1", "19x45 axes=1", "70x19 axes=0", "33x19 axes=0", "3x134 axes=1", "2x211 axes=1",
    "1001", "1202x3 axes=0", "2x1100 axes=1", "2x4096 axes=1 large", "9x32x40 large", NULL};

static const char *const irfft_calls[] = {
    "1x2 length=1", "2x2", "3x3x2 axes=-1 length=5", "4x3x2 axes=0 norm=1", "2x3x3x2 norm=2",
    "3x3x2x2 axes=2,0 length=5", "0x4x2 axes=1",
    // Too many modes, and too few.
    "2x6x2 axes=1 length=4", "2x2x2 axes=1 length=8", "2x2x2 axes=1 length=7",
    "3x100x2 axes=1 length=2048 large", "9x17x2 axes=0 length=64",
    // As above.
    "*19x25x2 axes=1", "19x23x2 axes=1 length=45", "36x19x2 axes=0", "17x19x2 axes=0 length=33",
    "3x68x2 axes=1", "2x106x2 axes=1 length=211", "501x2 length=1001", "602x3x2 axes=0",
    "2x551x2 axes=1", "9x32x21x2 large", NULL};

static const op_row rows[] = {
    {"complex", build_arithmetic, complex_reference, FLOATS, 1, 0,
     CALLS("2x3 2x3", "3x1 4", "5 none", "scalar scalar")},
    {"complex_conj", build_arithmetic, conj_reference, FLOATS, 1, 0, CALLS("2", "3x5x2")},
    {"complex_mul", build_arithmetic, mul_reference, FLOATS, 3, 1,
     CALLS("2 2", "3x4x2 3x4x2", "3x1x2 4x2", "5x37x2 37x2", "3x1x1x2 3x5x7x2", "2x1x3x9x2 4x3x1x2",
           "20x1031x2 1031x2"),
     "complex_mul"},
    {"complex_matmul", build_arithmetic, matmul_reference, 1 << NN_F32 | 1 << NN_F64, 2, 1,
     CALLS("2x3x2 3x4x2", "2x1x3x2 3x2x2", "2x1x2x1x2 3x1x2x2", "7x5x17x2 7x17x9x2")},
    {"fft", build_transform, transform_reference, FLOATS, 3, 1, fft_calls, "fft",
     .spreads_nan = true},
    {"ifft", build_transform, transform_reference, FLOATS, 2, 1,
     CALLS("3x5x2 axes=-1", "4x3x2 axes=0 norm=1", "2x3x4x2 norm=2", "19x24x2", "2x211x2 axes=1",
           "2x630x2 axes=1"),
     "fft", .spreads_nan = true},
    {"rfft", build_transform, transform_reference, FLOATS, 3, 1, rfft_calls, "rfft",
     .spreads_nan = true},
    {"irfft", build_transform, transform_reference, FLOATS, 3, 1, irfft_calls, "irfft",
     .spreads_nan = true},
};

void add_fourier_cases(void)
{
    add_ops("fourier", rows, COUNT(rows));
}
