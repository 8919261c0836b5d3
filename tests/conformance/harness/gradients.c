// An op's gradients against those of another context, and the error that rounding explains in one.
//
// The model. No reference knows the terms of a gradient, so an element's error is measured against
// the largest element or the size of a term, and never against a constant. It may be off by:
//
//   computing  The op takes 1 + ulps roundings for a term and log2 n for a sum, where no sum is
//              longer than the largest tensor. A derivative takes at most four times the operations
//              of its function (Baur and Strassen), and so of the roundings.
//   narrowing  In bf16 and f16 a rule may read the op's rounded result, and may round its terms
//              before they are summed: two roundings, unless the op's row counts more. Each is
//              epsilon / 2 of the largest element of that operand's gradient. Matrix units add
//              nothing to speak of: truncating 4096 times in f32 is one rounding of f16.
//              Under TF32 the operands are rounded too, which doubles the roundings of f16. An
//              op that magnifies them, as large scores do, gets the share that its result has.
//   storing    As in compare.c.
#include "harness/op.h"

#include <math.h>

// One element, or a few, can be small by chance. So many show how large a gradient's terms are.
enum { TELLING_ELEMENTS = 24, USUAL_ROUNDINGS = 2 };

bool is_differentiable(array x)
{
    return x.values && nn_dtype_is_float(x.dtype);
}

void gradients_of(const call *call, nn_tensor y, nn_tensor upstream, const nn_tensor *x,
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

double size_of_terms(const call *call, array y, array upstream)
{
    double loss = 0;
    for (int64_t i = 0; i < y.count; i++)
        loss += fabs(upstream.values[i] * (y.magnitudes ? y.magnitudes[i] : y.values[i]));
    double operands = 0;
    for (const array *x = call->operands; x < call->operands + call->count; x++)
        for (int64_t i = 0; is_differentiable(*x) && i < x->count; i++)
            operands += fabs(x->values[i]);
    // The terms of a long sum have either sign, so it is as large as the root of their number.
    return operands > 0 ? loss / operands / sqrt((double)y.terms) : 0;
}

double derivative_error(const op_row *row, const call *call, array y, int order)
{
    double longest = fmax(1, (double)y.count);
    for (int i = 0; i < call->count; i++)
        longest = fmax(longest, (double)call->operands[i].count);
    return pow(4, order) * (1 + row->ulps + log2(longest)) *
           epsilon_of(register_dtype(call->dtype));
}

// ---- One context against another ----------------------------------------------------------------

typedef struct outcome {
    array value;
    array gradients[MAX_OPERANDS]; // without values where the operand has none
} outcome;

static outcome run_backward(const op_row *row, call *call, array upstream)
{
    nn_tensor x[MAX_OPERANDS];
    nn_tensor gradients[MAX_OPERANDS];
    upload_operands(call, DENSE, x);
    nn_tensor y = row->build(call, x);
    expect_no_error(call->nn);
    upstream.dtype = nn_dtype_of(y);
    nn_want(y);
    gradients_of(call, y, upload(call->nn, upstream), x, gradients);
    outcome self = {download(call->nn, y)};
    for (int i = 0; i < call->count; i++)
        if (gradients[i].context)
            self.gradients[i] = download(call->nn, gradients[i]);
    return self;
}

// The largest element of each gradient; for short ones, over several random upstream gradients.
static void measure_gradients(const op_row *row, call *trusted, outcome first, double *largest)
{
    int64_t fewest = TELLING_ELEMENTS;
    for (int i = 0; i < trusted->count; i++) {
        largest[i] = largest_size(first.gradients[i]);
        if (first.gradients[i].count > 0 && first.gradients[i].count < fewest)
            fewest = first.gradients[i].count;
    }
    for (int64_t seen = fewest; seen < TELLING_ELEMENTS; seen += fewest) {
        outcome other =
            run_backward(row, trusted, random_array(first.value.dtype, first.value.shape, -1, 1));
        for (int i = 0; i < trusted->count; i++)
            largest[i] = fmax(largest[i], largest_size(other.gradients[i]));
    }
}

static double largest_product(array a, array b)
{
    double largest = 0;
    for (int64_t i = 0; i < a.count; i++)
        largest = fmax(largest, fabs(a.values[i] * b.values[i]));
    return largest;
}

static double share_allowed(array y)
{
    double size = largest_size(y);
    y.values = y.allowances;
    return size > 0 ? largest_size(y) / size : 0;
}

static void expect_same_gradients(const op_row *row, call *tested, call *trusted)
{
    array y = row->reference(tested, tested->operands);
    array upstream = random_array(y.dtype, y.shape, -1, 1);
    outcome got = run_backward(row, tested, upstream);
    outcome expected = run_backward(row, trusted, upstream);
    double largest[MAX_OPERANDS] = {0};
    measure_gradients(row, trusted, expected, largest);
    double overall = 0;
    for (int i = 0; i < tested->count; i++)
        overall = fmax(overall, largest[i]);

    // Both sides compute, but only the tested one is sure to be narrow.
    double computing =
        2 * derivative_error(row, tested, y, 1) * fmax(overall, size_of_terms(tested, y, upstream));
    double narrowing =
        is_narrow_float(tested->dtype) ? epsilon_of(tested->dtype) / 2 : factor_epsilon();
    narrowing *= row->gradient_roundings ? row->gradient_roundings : USUAL_ROUNDINGS;
    narrowing *= is_narrow_float(trusted->dtype) ? 2 : 1;
    if (factor_epsilon() > 0)
        narrowing = fmax(narrowing, share_allowed(y));
    double cancelled = row->gradient_cancels ? fmax(overall, largest_product(y, upstream)) : 0;
    for (int i = 0; i < tested->count; i++) {
        if (!got.gradients[i].values)
            continue;
        expected.gradients[i].dtype = tested->operands[i].dtype;
        expect_rounded_within(formatted("the gradient of operand %d", i), got.gradients[i],
                              expected.gradients[i],
                              computing + narrowing * fmax(largest[i], cancelled));
    }
    expect_close("the result, computed with its gradients", got.value, y, row->ulps);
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
