// Losses.
#include "families.h"
#include "harness/op.h"

#include <math.h>

// The operands are the prediction, the target, the weight and the positive weight.
static nn_loss_options read_options(const call *call, const nn_tensor *x)
{
    nn_loss_options options;
    nn_loss_options_init(&options, sizeof options);
    if (has_option(call->text, "sum") || has_option(call->text, "each"))
        options.reduction = has_option(call->text, "sum") ? NN_LOSS_SUM : NN_LOSS_NONE;
    options.weight = x[2];
    options.positive_weight = x[3];
    options.ignore_index = whole_option(call, "ignore", options.ignore_index);
    options.label_smoothing = option(call, "smoothing", 0);
    options.delta = option(call, "delta", 1);
    return options;
}

typedef struct loss {
    nn_tensor (*op)(nn_tensor prediction, nn_tensor target, const nn_loss_options *options);
    // Of one element. The parameter is Huber's delta, or the positive weight.
    double (*reference)(double prediction, double target, double parameter);
} loss;

static nn_tensor build_loss(const call *call, const nn_tensor *x)
{
    nn_loss_options options = read_options(call, x);
    return ((const loss *)call->data)->op(x[0], x[1], &options);
}

static array reduced(const call *call, array losses, double total_weight)
{
    if (has_option(call->text, "each"))
        return losses;
    double divisor = has_option(call->text, "sum") || total_weight == 0 ? 1 : total_weight;
    long double sum = 0;
    array y = new_formulas(losses.dtype, NN_SCALAR_SHAPE);
    for (int64_t i = 0; i < losses.count; i++) {
        sum += losses.values[i];
        y.magnitudes[0] += losses.magnitudes[i] / divisor;
    }
    y.values[0] = (double)sum / divisor;
    return y;
}

// ---- Element by element -------------------------------------------------------------------------

static double squared(double prediction, double target, double unused)
{
    (void)unused;
    return (prediction - target) * (prediction - target);
}

static double absolute(double prediction, double target, double unused)
{
    (void)unused;
    return fabs(prediction - target);
}

static double huber(double prediction, double target, double delta)
{
    double distance = fabs(prediction - target);
    return distance < delta ? distance * distance / 2 : delta * (distance - delta / 2);
}

static double clamped(double logarithm)
{
    return logarithm < -100 ? -100 : logarithm;
}

static double binary_entropy(double p, double target, double positive)
{
    return -positive * target * clamped(log(p)) - (1 - target) * clamped(log1p(-p));
}

static double logit_entropy(double logit, double target, double positive)
{
    double tail = log1p(exp(-fabs(logit)));
    return positive * target * (fmax(-logit, 0) + tail) + (1 - target) * (fmax(logit, 0) + tail);
}

static array elementwise_reference(const call *call, const array *x)
{
    const loss *row = call->data;
    double delta = option(call, "delta", 1);
    array losses = new_formulas(x->dtype, x->shape);
    FOR_EACH(place, x->shape)
    {
        double weight = x[2].values ? value_at(x[2], &place) : 1;
        add_term(losses, place.flat,
                 weight * row->reference(x[0].values[place.flat], x[1].values[place.flat],
                                         x[3].values ? value_at(x[3], &place) : delta));
        losses.magnitudes[place.flat] += op_is(call, "bce") ? fabs(weight) : 0;
    }
    return reduced(call, losses, (double)losses.count);
}

// ---- Over classes -------------------------------------------------------------------------------

// [N, C, ...] as rows of C.
static array classes_last(array x)
{
    nn_axes order = {x.shape.rank, {0, 2, 3, 4, 5, 6, 7}};
    order.axes[x.shape.rank - 1] = x.shape.rank > 1;
    return permuted(x, order);
}

static double log_total(const double *logits, int64_t count)
{
    double top = -INFINITY;
    long double total = 0;
    for (int64_t i = 0; i < count; i++)
        top = fmax(top, logits[i]);
    for (int64_t i = 0; i < count; i++)
        total += exp(logits[i] - top);
    return top + log((double)total);
}

static array class_reference(const call *call, const array *x)
{
    array scores = classes_last(x[0]);
    bool soft = nn_dtype_is_float(x[1].dtype);
    array targets = soft ? classes_last(x[1]) : x[1];
    int64_t classes = size_from_end(scores, 1);
    double smoothing = option(call, "smoothing", 0);
    array losses = new_formulas(x->dtype, without_axis(scores.shape, scores.shape.rank - 1));
    double total_weight = 0;
    for (int64_t i = 0; i < losses.count; i++) {
        if (!soft && targets.values[i] == option(call, "ignore", -100))
            continue;
        const double *row = scores.values + i * classes;
        double shift = op_is(call, "nll") ? 0 : log_total(row, classes);
        for (int64_t j = 0; j < classes; j++) {
            double weight = x[2].values ? x[2].values[j] : 1;
            double target = soft ? targets.values[i * classes + j] : targets.values[i] == (double)j;
            double share = weight * (target * (1 - smoothing) + smoothing / (double)classes);
            total_weight += soft ? 1 / (double)classes : weight * target;
            if (share == 0)
                continue;
            add_term(losses, i, share * shift);
            add_term(losses, i, -share * row[j]);
            losses.magnitudes[i] += fabs(share);
        }
    }
    return reduced(call, losses, total_weight);
}

// ---- With the output layer ----------------------------------------------------------------------

// The operands are the rows, the layer's weight and the targets. The loss gets their dtype.
static nn_tensor build_affine_loss(const call *call, const nn_tensor *x)
{
    nn_loss_options options = read_options(call, (nn_tensor[4]){0});
    return nn_cast(nn_affine_cross_entropy(x[0], x[1], x[2], &options), nn_dtype_of(x[0]));
}

// The logits are rounded to that dtype too.
static array affine_reference(const call *call, const array *x)
{
    int64_t classes = size_from_end(x[1], 2);
    int64_t width = size_from_end(x[1], 1);
    array logits = new_sums(x->dtype, NN_SHAPE(x[2].count, classes), width);
    double largest = 0;
    for (int64_t i = 0; i < logits.count; i++) {
        add_products(logits, i, x[0].values + i / classes * width, 1,
                     x[1].values + i % classes * width, 1, width);
        largest = fmax(largest, fabs(logits.values[i]));
    }
    array y = class_reference(call, (array[]){logits, x[2], {0}});
    allow_rounding(y, 0, largest * (has_option(call->text, "sum") ? (double)x[2].count : 1));
    return y;
}

#define DISTANCE_CALLS                                                                             \
    "3x7 3x7", "3x4 3x4 4:0.5~2 sum", "5 5 each", "scalar scalar", "67x130 67x130"

static const op_row rows[] = {
    {"mse_loss", build_loss, elementwise_reference, FLOATS, 2, 3, CALLS(DISTANCE_CALLS),
     .data = &(const loss){nn_mse_loss, squared}},
    {"mae_loss", build_loss, elementwise_reference, FLOATS, 2, 3, CALLS(DISTANCE_CALLS),
     .data = &(const loss){nn_mae_loss, absolute}},
    {"huber_loss", build_loss, elementwise_reference, FLOATS, 2, 3,
     CALLS(DISTANCE_CALLS, "3x7 3x7 delta=0.3 each"), .data = &(const loss){nn_huber_loss, huber}},
    {"bce_loss", build_loss, elementwise_reference, FLOATS, 2, 3,
     CALLS("3x7 3x7", "3x4 3x4 3x1 sum", "5 5 each", "4=0,1 4=0,1,1,0 each values"), .low = 0.05,
     .high = 0.95, .data = &(const loss){nn_bce_loss, binary_entropy}},
    {"bce_with_logits_loss", build_loss, elementwise_reference, FLOATS, 3, 3,
     CALLS("3x7 3x7:0~1", "3x4 3x4:0~1 3x1:0.5~2 4:0.5~2 sum", "5:-30~30 5:0~1 each",
           "5=-1000,1000,0 5=0,1 each values"),
     .data = &(const loss){nn_bce_with_logits_loss, logit_entropy}},
    {"cross_entropy", build_loss, class_reference, FLOATS, 2, 3,
     CALLS("4x5 4:index:0~5", "5 scalar:i32=3", "2x3x2x2 2x2x2:index:0~3 each", "3x1 3:i32=0",
           "6x4 6:i32=0,3,1,1,2,3 4:0.5~2 ignore=1", "4x5 4:index=0,-100,4,2 smoothing=0.3",
           "5x4 5:i32=3,0,2,2,1 4:0.5~2 smoothing=0.2 ignore=0", "2x3 2:i32=-100", "3x4 3x4:0~0.5",
           "2x3x2 2x3x2:0~0.5 3:0.5~2 smoothing=0.1 sum",
           "2x3=-inf,1,2,1000,-1000,0 2:i32=2,1 each values", "*33x10 33:i32:0~10",
           "5x65 5:index:0~65 each", "3x1025:-20~20 3:i32:0~1025 sum", "521x65 521:i32:0~65",
           "3x30011 3:index:0~30011 each"),
     "cross_entropy", .spreads_nan = true, .data = &(const loss){nn_cross_entropy, NULL}},
    {"affine_cross_entropy", build_affine_loss, affine_reference, FLOATS, 2, 3,
     CALLS("4x3 5x3 4:index:0~5", "2x3x4 7x4 2x3:i32=0,6,-100,2,2,1 sum",
           "4x3 5x3 4:i32=3,0,2,2 ignore=2", "2x3 5x3 2:i32=-100",
           // Rounding a logit moves its probability in proportion to its size, which the bound
           // on gradients takes to be near 1.
           "67x24 130x24:-0.25~0.25 67:i32:0~130", "67x24 130x24 67:i32:0~130 values"),
     .spreads_nan = true},
    {"nll_loss", build_loss, class_reference, FLOATS, 2, 3,
     CALLS("4x5 4:index:0~5", "2x3x2 2x2:i32:0~3 each", "6x4 6:i32=0,3,1,1,2,3 4:0.5~2 ignore=1"),
     .data = &(const loss){nn_nll_loss, NULL}},
};

void add_loss_cases(void)
{
    add_ops("loss", rows, COUNT(rows));
}
