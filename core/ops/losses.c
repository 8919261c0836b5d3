// Losses that compare a prediction with a target, element by element.
#include "ops/losses.h"

#include "base/options.h"

static const nn_loss_options default_options = {.ignore_index = -100, .delta = 1};

void nn_loss_options_init(nn_loss_options *options, size_t size)
{
    sized_write(options, size, &default_options, sizeof default_options);
}

bool read_loss_options(nn_context *nn, const nn_loss_options *given, uint32_t taken,
                       nn_loss_options *options)
{
    *options = default_options;
    sized_read(options, sizeof *options, given);
    const struct {
        uint32_t flag;
        bool is_set;
        const char *name;
    } fields[] = {
        {TAKES_POSITIVE_WEIGHT, is_given(options->positive_weight), "positive_weight"},
        {TAKES_IGNORE_INDEX, options->ignore_index != default_options.ignore_index, "ignore_index"},
        {TAKES_SMOOTHING, options->label_smoothing != 0, "label_smoothing"},
        {TAKES_DELTA, options->delta != default_options.delta, "delta"},
    };
    for (int32_t i = 0; i < COUNT_OF(fields); i++)
        if (fields[i].is_set && !(taken & fields[i].flag))
            return REFUSE(nn, NN_ERROR_ARGUMENT,
                          "the option %s has no meaning here (see nn_loss_options_init)",
                          fields[i].name);
    if ((uint32_t)options->reduction > NN_LOSS_NONE)
        return REFUSE(nn, NN_ERROR_ARGUMENT, "%d is not a reduction", (int)options->reduction);
    return check_probability(nn, "the label smoothing", options->label_smoothing) &&
           check_positive(nn, "delta", options->delta);
}

nn_tensor reduced_loss(nn_tensor losses, nn_loss_reduction reduction)
{
    if (reduction == NN_LOSS_NONE)
        return losses;
    return (reduction == NN_LOSS_MEAN ? nn_mean : nn_sum)(losses, NN_ALL_AXES, false);
}

typedef nn_tensor (*loss_formula)(nn_tensor prediction, nn_tensor target,
                                  const nn_loss_options *options);

static bool check_weight(nn_context *nn, const char *role, nn_tensor weight, const nn_shape *shape)
{
    tensor_type type;
    if (!is_given(weight))
        return true;
    return read_type(nn, weight, &type) &&
           (shape_fits(&type.shape, shape) ||
            REFUSE(nn, NN_ERROR_SHAPE, "%s %s does not broadcast to the prediction %s", role,
                   shape_text(type.shape).text, shape_text(*shape).text));
}

static nn_tensor build_loss(const char *name, loss_formula loss_of, uint32_t taken,
                            nn_tensor prediction, nn_tensor target, const nn_loss_options *given)
{
    call c = call_begin(prediction.context ? prediction.context : target.context, name);
    tensor_type type;
    tensor_type wanted;
    nn_loss_options options;
    if (!read_float_type(c.nn, prediction, "the prediction", &type) ||
        !read_type(c.nn, target, &wanted) ||
        !check_shape(c.nn, "the target, like the prediction,", &wanted.shape, &type.shape) ||
        !read_loss_options(c.nn, given, taken, &options) ||
        !check_weight(c.nn, "the weight", options.weight, &type.shape) ||
        !check_weight(c.nn, "the positive weight", options.positive_weight, &type.shape) ||
        !read_common_dtype(c.nn, (nn_tensor[]){prediction, target}, 2, &type.dtype))
        return call_abandon(c);
    prediction = nn_cast(prediction, dtype_register(type.dtype));
    nn_tensor losses = loss_of(prediction, cast_like(target, prediction), &options);
    if (is_given(options.weight))
        losses = nn_mul(losses, cast_like(options.weight, losses));
    nn_tensor loss = reduced_loss(losses, options.reduction);
    return call_return(c, nn_cast(loss, unmixed_dtype(c.nn, type.dtype)));
}

// ---- Distances ----------------------------------------------------------------------------------

static nn_tensor squared_error(nn_tensor prediction, nn_tensor target,
                               const nn_loss_options *options)
{
    (void)options;
    return nn_square(nn_sub(prediction, target));
}

nn_tensor nn_mse_loss(nn_tensor prediction, nn_tensor target, const nn_loss_options *options)
{
    return build_loss("mse_loss", squared_error, 0, prediction, target, options);
}

static nn_tensor absolute_error(nn_tensor prediction, nn_tensor target,
                                const nn_loss_options *options)
{
    (void)options;
    return nn_abs(nn_sub(prediction, target));
}

nn_tensor nn_mae_loss(nn_tensor prediction, nn_tensor target, const nn_loss_options *options)
{
    return build_loss("mae_loss", absolute_error, 0, prediction, target, options);
}

// With the error clipped to delta, one formula covers the parabola and the two lines.
static nn_tensor huber_error(nn_tensor prediction, nn_tensor target, const nn_loss_options *options)
{
    nn_tensor error = nn_sub(prediction, target);
    nn_tensor slope = nn_clip_scalar(error, -options->delta, options->delta);
    return nn_mul(slope, nn_sub(error, times(slope, 0.5)));
}

nn_tensor nn_huber_loss(nn_tensor prediction, nn_tensor target, const nn_loss_options *options)
{
    return build_loss("huber_loss", huber_error, TAKES_DELTA, prediction, target, options);
}

// ---- Binary cross-entropy -----------------------------------------------------------------------

// PyTorch's bounds, which keep the loss and its gradient finite at probabilities of 0 and 1.
static const double lowest_logarithm = -100;
static const double smallest_divisor = 1e-12;

static nn_tensor at_least(nn_tensor x, double low)
{
    return nn_clip(x, literal(x, low), NN_NO_TENSOR);
}

static nn_tensor log_chance_value(const operands *p)
{
    return at_least(nn_log(p->x), lowest_logarithm);
}

static nn_tensor log_chance_gradient(const operands *p)
{
    return nn_div(p->upstream, at_least(p->x, smallest_divisor));
}

static nn_tensor log_complement_value(const operands *p)
{
    return at_least(nn_log1p(nn_neg(p->x)), lowest_logarithm);
}

static nn_tensor log_complement_gradient(const operands *p)
{
    return nn_neg(nn_div(p->upstream, at_least(one_minus(p->x), smallest_divisor)));
}

// The mean, as the target weighs them, of what it costs if the answer is yes and if it is no.
static nn_tensor expected_cost(nn_tensor if_yes, nn_tensor if_no, nn_tensor target,
                               const nn_loss_options *options)
{
    if (is_given(options->positive_weight))
        if_yes = nn_mul(if_yes, cast_like(options->positive_weight, if_yes));
    if_yes = nn_mul(target, if_yes);
    return nn_add(if_yes, nn_mul(one_minus(target), if_no));
}

static nn_tensor entropy_of_probabilities(nn_tensor prediction, nn_tensor target,
                                          const nn_loss_options *options)
{
    static const pointwise_op log_chance = {
        FORMULA("log_chance"), GIVES_FLOAT, log_chance_value, {log_chance_gradient}};
    static const pointwise_op log_complement = {
        FORMULA("log_complement"), GIVES_FLOAT, log_complement_value, {log_complement_gradient}};
    nn_tensor if_yes = nn_neg(apply_unary(&log_chance, prediction));
    return expected_cost(if_yes, nn_neg(apply_unary(&log_complement, prediction)), target, options);
}

nn_tensor nn_bce_loss(nn_tensor probabilities, nn_tensor target, const nn_loss_options *options)
{
    return build_loss("bce_loss", entropy_of_probabilities, TAKES_POSITIVE_WEIGHT, probabilities,
                      target, options);
}

static nn_tensor entropy_of_logits(nn_tensor prediction, nn_tensor target,
                                   const nn_loss_options *options)
{
    nn_tensor if_yes = nn_softplus(nn_neg(prediction));
    return expected_cost(if_yes, nn_softplus(prediction), target, options);
}

nn_tensor nn_bce_with_logits_loss(nn_tensor logits, nn_tensor target,
                                  const nn_loss_options *options)
{
    return build_loss("bce_with_logits_loss", entropy_of_logits, TAKES_POSITIVE_WEIGHT, logits,
                      target, options);
}
