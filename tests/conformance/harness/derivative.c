// Checks of an op's derivatives.
//
// The loss is sum(weights * bend(y)), where bend(y) = y + y^order / 4 above the first order, so
// that even a linear op has a derivative of every order. The library differentiates it along
// order - 1 random directions, and then gives the whole gradient. Finite differences of the f64
// reference give that gradient along a few probes: single elements, and all elements at once.
#include "harness/op.h"

#include <inttypes.h>
#include <math.h>

enum { MAX_ORDER = 3, SINGLE_PROBES = 6 };

// One array for each operand; those without values do not move.
typedef struct direction {
    array along[MAX_OPERANDS];
} direction;

typedef struct problem {
    const op_row *row;
    call call;
    int order;
    array weights;
    direction directions[MAX_ORDER]; // the last one is the probe
} problem;

typedef struct estimate {
    double value;
    double error;
} estimate;

static bool is_differentiable(array x)
{
    return x.values && nn_dtype_is_float(x.dtype);
}

// ---- By the library -----------------------------------------------------------------------------

// Sets a gradient for each float operand, and NN_NO_TENSOR for the others.
static void gradients_of(const call *call, nn_tensor y, nn_tensor upstream, const nn_tensor *x,
                         nn_tensor *gradients)
{
    nn_tensor floats[MAX_OPERANDS];
    nn_tensor results[MAX_OPERANDS] = {0};
    int count = 0;
    for (int i = 0; i < call->count; i++)
        if (is_differentiable(call->operands[i]))
            floats[count++] = x[i];
    nn_vjp(y, upstream, floats, count, results);
    nn_evaluate(call->nn, results, count);
    expect_no_error(call->nn);
    for (int i = call->count - 1; i >= 0; i--)
        gradients[i] = is_differentiable(call->operands[i]) ? results[--count] : NN_NO_TENSOR;
}

static void differentiate(problem *self, nn_tensor *gradients)
{
    call *call = &self->call;
    nn_tensor x[MAX_OPERANDS];
    upload_operands(call, call->dtype == NN_F64 ? STRIDED : DENSE, x);
    nn_tensor y = self->row->build(call, x);
    if (self->order > 1) {
        nn_tensor power = self->order == 2 ? nn_mul(y, y) : nn_mul(nn_mul(y, y), y);
        y = nn_add(y, nn_mul_scalar(power, 0.25));
    }
    gradients_of(call, y, upload(call->nn, self->weights), x, gradients);

    for (int level = 0; level + 1 < self->order; level++) {
        nn_tensor one = nn_ones(call->nn, call->dtype, NN_SCALAR_SHAPE);
        nn_tensor slope = nn_zeros_like(one);
        for (int i = 0; i < call->count; i++) {
            array along = self->directions[level].along[i];
            if (along.values)
                slope = nn_add(slope, nn_sum(nn_mul(gradients[i], upload(call->nn, along)),
                                             NN_ALL_AXES, false));
        }
        gradients_of(call, slope, one, x, gradients);
    }
}

// ---- By finite differences ----------------------------------------------------------------------

// The loss at the operands plus steps[level] times each direction.
static estimate loss_at(const problem *self, const double *steps)
{
    size_t mark = deferred_mark();
    array moved[MAX_OPERANDS];
    for (int i = 0; i < MAX_OPERANDS; i++) {
        array x = self->call.operands[i];
        moved[i] = is_differentiable(x) ? copy_of(x) : x;
        for (int level = 0; level < self->order; level++) {
            array along = self->directions[level].along[i];
            for (int64_t j = 0; j < along.count; j++)
                moved[i].values[j] += steps[level] * along.values[j];
        }
    }
    array y = self->row->reference(&self->call, moved);
    long double loss = 0;
    double squares = 0;
    for (int64_t j = 0; j < y.count; j++) {
        double value = y.values[j];
        double power = value * (self->order == 2 ? 1 : value) * (self->order > 1 ? 0.25 : 0);
        double size = y.magnitudes ? y.magnitudes[j] : fabs(value);
        double noise = self->weights.values[j] * size * (1 + 3 * fabs(power));
        loss += self->weights.values[j] * (value + power * value);
        squares += noise * noise;
    }
    unwind(mark);
    return (estimate){(double)loss, 8 * epsilon_of(NN_F64) * (sqrt(squares) + fabs((double)loss))};
}

// The mixed central difference: the loss at each corner of a box, with alternating signs.
static estimate central_difference(const problem *self, double step)
{
    estimate sum = {0, 0};
    for (int corner = 0; corner < 1 << self->order; corner++) {
        double steps[MAX_ORDER];
        double factor = 1;
        for (int level = 0; level < self->order; level++) {
            steps[level] = corner >> level & 1 ? step : -step;
            factor /= 2 * steps[level];
        }
        estimate loss = loss_at(self, steps);
        sum.value += factor * loss.value;
        sum.error += fabs(factor) * loss.error;
    }
    return sum;
}

// Two step sizes give Richardson's extrapolation, and a bound on its error.
static estimate finite_difference(const problem *self)
{
    static const double steps[MAX_ORDER + 1] = {0, 0x1p-20, 0x1p-14, 0x1p-11};
    estimate coarse = central_difference(self, 2 * steps[self->order]);
    estimate fine = central_difference(self, steps[self->order]);
    double change = fine.value - coarse.value;
    return (estimate){fine.value + change / 3, 2 * (fabs(change) + fine.error)};
}

// ---- Comparing the two --------------------------------------------------------------------------

// Probes one element of a gradient, or for `element` -1 all of them. Returns false if differences
// cannot tell, as when the steps cross a kink.
static bool probe(problem *self, int operand, array gradient, int64_t element, double scale)
{
    array along = new_array(NN_F64, gradient.shape);
    if (element >= 0)
        along.values[element] = 1;
    else
        along = random_array(NN_F64, gradient.shape, -1, 1);
    self->directions[self->order - 1] = (direction){0};
    self->directions[self->order - 1].along[operand] = along;

    long double got = 0;
    for (int64_t j = 0; j < gradient.count; j++)
        if (along.values[j] != 0)
            got += gradient.values[j] * along.values[j];
    scale *= element >= 0 ? 1 : sqrt((double)gradient.count);
    estimate expected = finite_difference(self);
    if (!(expected.error < 1e-2 * scale))
        return false;
    double tolerance =
        expected.error + (16 << 2 * self->order) * epsilon_of(gradient.dtype) * scale;
    expect(fabs((double)got - expected.value) <= tolerance,
           "derivative %d by operand %d %s, along %s %" PRId64 ": %.12g, but finite differences "
           "give %.12g, tolerance %.3g",
           self->order, operand, shape_text(gradient.shape),
           element >= 0 ? "element" : "a mix of all", element >= 0 ? element : gradient.count,
           (double)got, expected.value, tolerance);
    return true;
}

static void probe_gradient(problem *self, int operand, array gradient, double scale, int singles)
{
    array x = self->call.operands[operand];
    expect(gradient.dtype == x.dtype && same_shape(gradient.shape, x.shape),
           "the gradient of operand %d is %s %s", operand, nn_dtype_name(gradient.dtype),
           shape_text(gradient.shape));
    if (x.count == 0)
        return;
    bool told = probe(self, operand, gradient, -1, scale);
    for (int64_t i = 0; i < singles && i < x.count; i++) {
        int64_t element = i == 0 || x.count <= singles ? x.count - 1 - i : random_below(x.count);
        told |= probe(self, operand, gradient, element, scale);
    }
    expect(told, "operand %d lies on a kink: finite differences tell nothing here", operand);
}

void check_derivative(const test_case *self)
{
    problem problem = {self->data, start_call(self->data, self->text, self->dtype), self->number};
    call *call = &problem.call;
    array y = problem.row->reference(call, call->operands);
    problem.weights = random_array(y.dtype, y.shape, -1, 1);
    for (int level = 0; level + 1 < problem.order; level++)
        for (int i = 0; i < call->count; i++)
            if (is_differentiable(call->operands[i]))
                problem.directions[level].along[i] =
                    random_array(call->dtype, call->operands[i].shape, -1, 1);

    nn_tensor tensors[MAX_OPERANDS];
    differentiate(&problem, tensors);
    array gradients[MAX_OPERANDS] = {0};
    double scale = 1;
    for (int i = 0; i < call->count; i++)
        if (is_differentiable(call->operands[i])) {
            gradients[i] = download(call->nn, tensors[i]);
            scale = fmax(scale, largest_size(gradients[i]));
        }
    for (int i = 0; i < call->count; i++)
        if (gradients[i].values)
            probe_gradient(&problem, i, gradients[i], scale,
                           self->size == CASE_TINY ? SINGLE_PROBES : 1);
}

// ---- Fast kernels against their decompositions --------------------------------------------------

// results[0] is the value, and results[1 + i] the gradient of operand i.
static void value_and_gradients(const op_row *row, call *call, array *upstream, array *results)
{
    nn_tensor x[MAX_OPERANDS];
    nn_tensor gradients[MAX_OPERANDS];
    upload_operands(call, DENSE, x);
    nn_tensor y = row->build(call, x);
    expect_no_error(call->nn);
    if (!upstream->values)
        *upstream = random_array(nn_dtype_of(y), nn_shape_of(y), -1, 1);
    upstream->dtype = nn_dtype_of(y);
    nn_want(y);
    gradients_of(call, y, upload(call->nn, *upstream), x, gradients);
    results[0] = download(call->nn, y);
    for (int i = 0; i < call->count; i++)
        results[1 + i] = gradients[i].context ? download(call->nn, gradients[i]) : (array){0};
}

static void expect_same_gradients(const op_row *row, call *tested, call *trusted)
{
    array upstream = {0};
    array got[1 + MAX_OPERANDS];
    array expected[1 + MAX_OPERANDS];
    value_and_gradients(row, tested, &upstream, got);
    value_and_gradients(row, trusted, &upstream, expected);
    double roundings = is_narrow_float(tested->dtype) ? 4 : 128;
    for (int i = 0; i <= tested->count; i++) {
        if (!got[i].values)
            continue;
        char what[] = "the gradient of operand 0";
        what[sizeof what - 2] = (char)('0' + i - 1);
        expected[i].dtype = got[i].dtype;
        double scale = fmax(1, largest_size(expected[i]));
        expect_within(i ? what : "the result", got[i], expected[i],
                      roundings * epsilon_of(tested->dtype) * scale);
    }
}

void expect_gradients_of_usual_context(const op_row *row, call *call)
{
    struct call usual = *call;
    usual.nn = context(USUAL);
    expect_same_gradients(row, call, &usual);
}

void check_against_primitives(const test_case *self)
{
    const op_row *row = self->data;
    call fast = start_call(row, self->text, self->dtype);
    bool narrow = is_narrow_float(self->dtype);
    if (!narrow && !nn_has_kernel(fast.nn, row->kernel))
        skip_case("the plugin has no fast kernel \"%s\"", row->kernel);

    call plain = fast;
    plain.nn = context(PRIMITIVES);
    plain.dtype = narrow ? NN_F32 : self->dtype;
    for (int i = 0; i < plain.count; i++)
        if (plain.operands[i].dtype == self->dtype)
            plain.operands[i].dtype = plain.dtype;
    expect_same_gradients(row, &fast, &plain);
}
