// Making, walking and rearranging arrays on the host.
#include "harness/array.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

array new_array(nn_dtype dtype, nn_shape shape)
{
    int64_t count = shape_count(shape);
    return (array){dtype, shape, count, scratch((size_t)count * sizeof(double)), .terms = 1};
}

array new_sums(nn_dtype dtype, nn_shape shape, int64_t terms)
{
    array sums = new_array(dtype, shape);
    sums.magnitudes = scratch((size_t)sums.count * sizeof(double));
    sums.allowances = scratch((size_t)sums.count * sizeof(double));
    sums.terms = terms > 1 ? terms : 1;
    return sums;
}

array new_formulas(nn_dtype dtype, nn_shape shape)
{
    return new_sums(dtype, shape, 4);
}

array copy_of(array x)
{
    array copy = new_array(x.dtype, x.shape);
    memcpy(copy.values, x.values, (size_t)x.count * sizeof(double));
    return copy;
}

array reshaped(array x, nn_shape shape)
{
    x.shape = shape;
    return x;
}

array random_array(nn_dtype dtype, nn_shape shape, double low, double high)
{
    array x = new_array(dtype, shape);
    bool whole = !nn_dtype_is_float(dtype);
    double least = smallest_normal(dtype);
    for (int64_t i = 0; i < x.count; i++) {
        double value = random_between(low, high);
        value = round_to(dtype, whole ? floor(value) : value);
        x.values[i] = fabs(value) < least ? least : value;
    }
    return x;
}

array parse_array(nn_dtype dtype, nn_shape shape, const char *numbers)
{
    array x = new_array(dtype, shape);
    const char *next = numbers;
    for (int64_t i = 0; i < x.count; i++) {
        char *end = NULL;
        x.values[i] = round_to(dtype, strtod(next, &end));
        expect(end != next, "\"%s\" is no list of numbers", numbers);
        next = *end == ',' ? end + 1 : numbers;
    }
    return x;
}

void add_term(array sums, int64_t i, double term)
{
    sums.values[i] += term;
    sums.magnitudes[i] += fabs(term);
}

// A partial sum is no larger than its terms' sizes together, in whichever order they come.
void add_running_term(array sums, int64_t i, double term)
{
    add_term(sums, i, term);
    sums.allowances[i] += epsilon_of(register_dtype(sums.dtype)) / 2 * sums.magnitudes[i];
}

void allow_rounding(array sums, int64_t i, double size)
{
    sums.allowances[i] += epsilon_of(sums.dtype) / 2 * fabs(size);
}

static bool products_are_rough;

static void end_rough_products(void *nn)
{
    products_are_rough = false;
    nn_clear_error(nn);
    nn_set_precision(nn, NN_PRECISION_FP32);
}

void use_rough_products(nn_context *nn)
{
    products_are_rough = true;
    nn_set_precision(nn, NN_PRECISION_TF32);
    defer(end_rough_products, nn);
}

double factor_epsilon(void)
{
    return products_are_rough ? epsilon_of(NN_F16) : 0;
}

// Two roundings to nearest move a product by 0.3 epsilon on average, either way. This is 8 times
// that, which factors of 8 bits exceed, and so do truncated ones in a sum of positive terms.
double rough_error(double norm)
{
    return 2.5 * factor_epsilon() * norm;
}

// A term that repeats is rounded the same way each time, and a product need not sum in blocks.
void add_products(array sums, int64_t i, const double *a, int64_t a_stride, const double *b,
                  int64_t b_stride, int64_t count)
{
    double sum = 0;
    double magnitude = sums.magnitudes[i];
    double repeated = 0;
    double previous = 0;
    double squares = 0;
    for (int64_t k = 0; k < count; k++) {
        double product = a[k * a_stride] * b[k * b_stride];
        sum += product;
        magnitude += fabs(product);
        repeated += product == previous && product != 0 ? magnitude : 0;
        previous = product;
        squares += product * product;
    }
    sums.values[i] += sum;
    sums.magnitudes[i] = magnitude;
    sums.allowances[i] += epsilon_of(register_dtype(sums.dtype)) / 2 * repeated;
    sums.allowances[i] += products_are_rough ? rough_error(sqrt(squares)) : 0;
}

double largest_size(array x)
{
    double largest = 0;
    for (int64_t i = 0; i < x.count; i++)
        if (isfinite(x.values[i]) && fabs(x.values[i]) > largest)
            largest = fabs(x.values[i]);
    return largest;
}

// ---- Shapes -------------------------------------------------------------------------------------

int64_t shape_count(nn_shape shape)
{
    int64_t count = 1;
    for (int axis = 0; axis < shape.rank; axis++)
        count *= shape.sizes[axis];
    return count;
}

bool same_shape(nn_shape a, nn_shape b)
{
    return a.rank == b.rank && !memcmp(a.sizes, b.sizes, (size_t)a.rank * sizeof *a.sizes);
}

nn_shape broadcast_shape(nn_shape a, nn_shape b)
{
    nn_shape longer = a.rank >= b.rank ? a : b;
    nn_shape shorter = a.rank >= b.rank ? b : a;
    int64_t *aligned = longer.sizes + longer.rank - shorter.rank;
    for (int axis = 0; axis < shorter.rank; axis++)
        if (aligned[axis] == 1)
            aligned[axis] = shorter.sizes[axis];
    return longer;
}

nn_shape with_axis(nn_shape shape, int axis, int64_t size)
{
    for (int i = shape.rank++; i > axis; i--)
        shape.sizes[i] = shape.sizes[i - 1];
    shape.sizes[axis] = size;
    return shape;
}

nn_shape without_axis(nn_shape shape, int axis)
{
    shape.rank--;
    for (int i = axis; i < shape.rank; i++)
        shape.sizes[i] = shape.sizes[i + 1];
    return shape;
}

int64_t size_from_end(array x, int distance)
{
    return distance <= x.shape.rank ? x.shape.sizes[x.shape.rank - distance] : 1;
}

const char *shape_text(nn_shape shape)
{
    enum { ROOM = NN_MAX_RANK * 24 };
    char *text = scratch(ROOM);
    size_t length = (size_t)snprintf(text, ROOM, "[");
    for (int axis = 0; axis < shape.rank; axis++)
        length += (size_t)snprintf(text + length, ROOM - length, "%s%" PRId64, axis ? ", " : "",
                                   shape.sizes[axis]);
    text[length] = ']';
    return text;
}

// ---- Walks --------------------------------------------------------------------------------------

cursor cursor_start(nn_shape shape)
{
    return (cursor){.shape = shape, .count = shape_count(shape)};
}

void cursor_step(cursor *place)
{
    place->flat++;
    for (int axis = place->shape.rank - 1; axis >= 0; axis--) {
        if (++place->at[axis] < place->shape.sizes[axis])
            return;
        place->at[axis] = 0;
    }
}

int64_t flat_index(array x, const cursor *place)
{
    const int64_t *at = place->at + place->shape.rank - x.shape.rank;
    int64_t flat = 0;
    for (int axis = 0; axis < x.shape.rank; axis++)
        if (x.shape.sizes[axis] != 1)
            flat = flat * x.shape.sizes[axis] + at[axis];
    return flat;
}

double value_at(array x, const cursor *place)
{
    return x.values[flat_index(x, place)];
}

array permuted(array x, nn_axes order)
{
    nn_shape shape = x.shape;
    int64_t strides[NN_MAX_RANK] = {0};
    for (int axis = 0; axis < shape.rank; axis++) {
        shape.sizes[axis] = x.shape.sizes[order.axes[axis]];
        strides[axis] = 1;
        for (int inner = order.axes[axis] + 1; inner < shape.rank; inner++)
            strides[axis] *= x.shape.sizes[inner];
    }
    array y = x.magnitudes ? new_sums(x.dtype, shape, x.terms) : new_array(x.dtype, shape);
    FOR_EACH(place, shape)
    {
        int64_t from = 0;
        for (int axis = 0; axis < shape.rank; axis++)
            from += place.at[axis] * strides[axis];
        y.values[place.flat] = x.values[from];
        if (x.magnitudes) {
            y.magnitudes[place.flat] = x.magnitudes[from];
            y.allowances[place.flat] = x.allowances[from];
        }
    }
    y.truncated = x.truncated;
    return y;
}

array swapped(array x, int first, int second)
{
    if (first == second || x.shape.rank == 0)
        return x;
    nn_axes order = {x.shape.rank, {0, 1, 2, 3, 4, 5, 6, 7}};
    order.axes[first] = second;
    order.axes[second] = first;
    return permuted(x, order);
}
