// Losses over classes: cross-entropy and the negative log-likelihood.
#include "ops/losses.h"

// ---- The kernel: logits [rows, classes] and targets [rows] --------------------------------------

nn_tensor is_counted(nn_tensor targets, int64_t ignored)
{
    return nn_not_equal(targets, integer_literal(targets, ignored));
}

static nn_tensor as_column(nn_tensor x)
{
    return nn_unsqueeze(x, 1);
}

// Each row's score for its target; for a row that does not count, its first.
static nn_tensor target_scores(nn_tensor scores, nn_tensor targets, nn_tensor counted)
{
    return upcast(nn_squeeze(gathered(scores, 1, as_column(masked(targets, counted))), NN_AXES(1)));
}

static void cross_entropy_decompose(const op_args *a, nn_tensor *outputs)
{
    nn_tensor counted = is_counted(a->input[1], a->attribute[0].integer);
    nn_tensor picked = target_scores(a->input[0], a->input[1], counted);
    nn_tensor logsumexp = nn_logsumexp(upcast(a->input[0]), NN_AXES(1), false);
    outputs[0] = masked(nn_sub(logsumexp, picked), counted);
    // The same value. Through it the gradient, too, needs the gather that finds a bad target.
    outputs[1] = nn_where(nn_isnan(picked), picked, logsumexp);
}

nn_tensor gradient_of_logits(nn_tensor logits, nn_tensor targets, nn_tensor logsumexp,
                             nn_tensor of_loss, nn_tensor of_logsumexp)
{
    of_loss = as_column(of_loss);
    nn_tensor of_softmax =
        is_given(of_logsumexp) ? nn_add(of_loss, as_column(of_logsumexp)) : of_loss;
    nn_tensor softmax = nn_exp(nn_sub(upcast(logits), as_column(logsumexp)));
    nn_tensor classes = positions(logits.context, NN_SHAPE(type_of(logits).shape.sizes[1]));
    nn_tensor at_target =
        masked(of_loss, nn_equal(classes, as_column(cast_like(targets, classes))));
    return cast_like(nn_sub(nn_mul(of_softmax, softmax), at_target), logits);
}

static void cross_entropy_gradient(const op_args *g, nn_tensor *gradients)
{
    nn_tensor of_loss = is_given(g->upstream[0]) ? g->upstream[0] : nn_zeros_like(g->output[0]);
    of_loss = masked(of_loss, is_counted(g->input[1], g->attribute[0].integer));
    gradients[0] =
        gradient_of_logits(g->input[0], g->input[1], g->output[1], of_loss, g->upstream[1]);
}

const op_def op_cross_entropy = {KERNEL_OP("cross_entropy", "d"), .can_fault = true,
                                 .decompose = cross_entropy_decompose,
                                 .gradient = cross_entropy_gradient};

void add_cross_entropy(nn_tensor logits, nn_tensor targets, int64_t ignored, nn_tensor *outputs)
{
    tensor_type per_row = {dtype_register(type_of(logits).dtype), type_of(targets).shape};
    add_node_with_results(logits.context, &op_cross_entropy, (tensor_type[]){per_row, per_row}, 2,
                          (nn_tensor[]){logits, targets}, 2, (nn_number[]){integer(ignored)}, 1,
                          outputs);
}

// ---- Public losses ------------------------------------------------------------------------------

// A call's arguments, checked.
typedef struct classification {
    nn_loss_options options;
    tensor_type type; // of the scores
    int32_t class_axis;
    int64_t classes;
    nn_shape samples; // the scores' shape without the class axis
    nn_tensor scores; // [rows, classes]
    nn_tensor weight; // [classes], or NN_NO_TENSOR
} classification;

static bool read_classification(nn_context *nn, nn_tensor scores, const nn_loss_options *options,
                                uint32_t taken, classification *self)
{
    if (!read_float_type(nn, scores, "the input", &self->type) ||
        !check_rank(nn, "the input", &self->type.shape, 1) ||
        !read_loss_options(nn, options, taken, &self->options))
        return false;
    self->class_axis = self->type.shape.rank > 1;
    self->classes = self->type.shape.sizes[self->class_axis];
    self->samples = shape_without_axes(&self->type.shape, 1U << self->class_axis);
    if (self->classes == 0)
        return REFUSE(nn, NN_ERROR_SHAPE, "the input %s has no classes",
                      shape_text(self->type.shape).text);
    self->weight = self->options.weight;
    if (!check_optional(nn, "the class weights", self->weight, NN_SHAPE(self->classes)))
        return false;
    if (is_given(self->weight))
        self->weight = nn_cast(self->weight, dtype_register(self->type.dtype));
    self->scores = to_rows(scores, self->class_axis);
    return true;
}

// The targets as [rows].
static nn_tensor read_class_indices(nn_context *nn, classification *self, nn_tensor target)
{
    target = as_indices(nn, target, "the target");
    tensor_type type = type_of(target);
    if (!shape_equal(&type.shape, &self->samples))
        fail(nn, NN_ERROR_SHAPE,
             "the input %s has its classes on axis %d, so the target must be %s, but is %s",
             shape_text(self->type.shape).text, self->class_axis, shape_text(self->samples).text,
             shape_text(type.shape).text);
    if (type.dtype == NN_I32)
        self->options.ignore_index =
            clamp_integer(self->options.ignore_index, INT32_MIN, INT32_MAX);
    return reshaped(target, NN_SHAPE(shape_count(&type.shape)));
}

static nn_tensor class_weighted(const classification *self, nn_tensor x)
{
    return is_given(self->weight) ? nn_mul(x, self->weight) : x;
}

static nn_tensor blended(nn_tensor x, nn_tensor other, double share)
{
    x = nn_mul_scalar(x, 1 - share);
    return nn_add(x, nn_mul_scalar(other, share));
}

// Weighs and reduces the rows' losses. `spread` is the loss of a uniform target, if smoothed.
static nn_tensor finish_indexed(const classification *self, nn_tensor losses, nn_tensor targets,
                                nn_tensor spread)
{
    nn_tensor counted = is_counted(targets, self->options.ignore_index);
    nn_tensor weights = cast_like(counted, losses);
    if (is_given(self->weight)) {
        weights = masked(gathered(self->weight, 0, masked(targets, counted)), counted);
        losses = nn_mul(losses, weights);
    }
    if (is_given(spread))
        losses = blended(losses, masked(spread, counted), self->options.label_smoothing);
    if (self->options.reduction != NN_LOSS_MEAN)
        return reduced_loss(reshaped(losses, self->samples), self->options.reduction);
    // The divisor is built first, so that the gradient, which needs only that, waits for no sum.
    nn_tensor divisor = nn_sum(weights, NN_ALL_AXES, false);
    divisor = replaced(divisor, is_exactly(divisor, 0), 1);
    return nn_div(nn_sum(losses, NN_ALL_AXES, false), divisor);
}

static nn_tensor entropy_of_indices(nn_context *nn, classification *self, nn_tensor target)
{
    nn_tensor targets = read_class_indices(nn, self, target);
    nn_tensor outputs[2];
    add_cross_entropy(self->scores, targets, self->options.ignore_index, outputs);
    nn_tensor spread = NN_NO_TENSOR;
    if (self->options.label_smoothing != 0)
        spread = nn_mean(class_weighted(self, nn_sub(as_column(outputs[1]), self->scores)),
                         NN_AXES(1), false);
    return finish_indexed(self, outputs[0], targets, spread);
}

static nn_tensor entropy_of_distributions(nn_context *nn, const classification *self,
                                          nn_tensor target)
{
    nn_shape shape = type_of(target).shape;
    if (!shape_equal(&shape, &self->type.shape))
        fail(nn, NN_ERROR_SHAPE,
             "a float target holds distributions, and must be %s, but is %s; class indices must be "
             "integers (see nn_cast)",
             shape_text(self->type.shape).text, shape_text(shape).text);
    nn_tensor logarithms = nn_log_softmax(upcast(self->scores), 1);
    nn_tensor chances = cast_like(to_rows(target, self->class_axis), logarithms);
    if (self->options.label_smoothing != 0)
        chances = blended(chances, literal(chances, 1 / (double)self->classes),
                          self->options.label_smoothing);
    // A class that is ruled out on both sides costs nothing, where 0 * -infinity would be NaN.
    nn_tensor is_ruled_out = is_exactly(logarithms, -INFINITY);
    logarithms = replaced(logarithms, nn_and(is_ruled_out, is_exactly(chances, 0)), 0);
    nn_tensor losses =
        nn_neg(nn_sum(nn_mul(class_weighted(self, chances), logarithms), NN_AXES(1), false));
    return reduced_loss(reshaped(losses, self->samples), self->options.reduction);
}

nn_tensor nn_cross_entropy(nn_tensor logits, nn_tensor target, const nn_loss_options *options)
{
    call c = call_begin(logits.context ? logits.context : target.context, "cross_entropy");
    tensor_type type;
    if (!read_type(c.nn, target, &type))
        return call_abandon(c);
    bool has_indices = !nn_dtype_is_float(type.dtype);
    classification self;
    if (!read_classification(c.nn, logits, options,
                             TAKES_SMOOTHING | (has_indices ? TAKES_IGNORE_INDEX : 0), &self))
        return call_abandon(c);
    nn_tensor loss = has_indices ? entropy_of_indices(c.nn, &self, target)
                                 : entropy_of_distributions(c.nn, &self, target);
    return call_return(c, nn_cast(loss, unmixed_dtype(c.nn, self.type.dtype)));
}

nn_tensor nn_nll_loss(nn_tensor log_probabilities, nn_tensor target, const nn_loss_options *options)
{
    call c = call_begin(log_probabilities.context ? log_probabilities.context : target.context,
                        "nll_loss");
    classification self;
    if (!read_classification(c.nn, log_probabilities, options, TAKES_IGNORE_INDEX, &self))
        return call_abandon(c);
    nn_tensor targets = read_class_indices(c.nn, &self, target);
    nn_tensor counted = is_counted(targets, self.options.ignore_index);
    nn_tensor losses = masked(nn_neg(target_scores(self.scores, targets, counted)), counted);
    nn_tensor loss = finish_indexed(&self, losses, targets, NN_NO_TENSOR);
    return call_return(c, nn_cast(loss, unmixed_dtype(c.nn, self.type.dtype)));
}
