// Checks of an op's derivatives.
//
// The loss is sum(weights * bend(y)), where bend(y) = y + y^order / 4 above the first order, so
// that even a linear op has a derivative of every order. The library differentiates it along
// order - 1 random directions, and then gives the whole gradient. Finite differences of the f64
// reference give that gradient along a few probes: single elements, and all elements at once.
// The two may differ by the error of the differences, and by the rounding that gradients.c derives.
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
    double error; // that rounding explains, as a share of the largest element or term
    direction directions[MAX_ORDER]; // the last one is the probe
} problem;

typedef struct estimate {
    double value;
    double error;
} estimate;

// ---- By the library -----------------------------------------------------------------------------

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
    if (!(expected.error <= 1e-2 * scale))
        return false;
    double tolerance = expected.error + self->error * scale;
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
    problem.error = derivative_error(problem.row, call, y, problem.order);
    double scale = size_of_terms(call, y, problem.weights);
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
