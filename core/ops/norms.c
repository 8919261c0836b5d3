// Normalisation: batch, layer, RMS and group norm.
#include "ops/pointwise.h"

#include <inttypes.h>

enum { ALONG_ROWS = 1U << 1 };

static bool check_epsilon(nn_context *nn, double epsilon)
{
    return (isfinite(epsilon) && epsilon >= 0) ||
           REFUSE(nn, NN_ERROR_ARGUMENT, "epsilon must be 0 or more, but is %g", epsilon);
}

static bool check_affine(nn_context *nn, nn_tensor weight, nn_tensor bias, nn_shape shape,
                         double epsilon)
{
    return check_optional(nn, "the weight", weight, shape) &&
           check_optional(nn, "the bias", bias, shape) && check_epsilon(nn, epsilon);
}

// An optional weight or bias with this type.
static nn_tensor parameter(nn_context *nn, nn_tensor x, tensor_type type, double absent)
{
    return is_given(x) ? reshaped(nn_cast(x, type.dtype), type.shape)
                       : constant_full(nn, type, absent);
}

// ---- Rows: layer and RMS norm -------------------------------------------------------------------

enum { NORM_EPSILON, NORM_IS_RMS, NORM_ATTRIBUTES };

static nn_tensor standardized(nn_tensor x, nn_tensor mean, nn_tensor inverse_deviation)
{
    nn_tensor centred = nn_sub(x, nn_unsqueeze(mean, 1));
    return nn_mul(centred, nn_unsqueeze(inverse_deviation, 1));
}

static void layer_norm_decompose(const op_args *a, nn_tensor *outputs)
{
    nn_tensor x = upcast(a->input[0]);
    bool is_rms = a->attribute[NORM_IS_RMS].integer;
    nn_tensor mean = is_rms ? constant_full(a->nn, a->result[1], 0) : nn_mean(x, NN_AXES(1), false);
    nn_tensor variance = nn_mean(nn_square(nn_sub(x, nn_unsqueeze(mean, 1))), NN_AXES(1), false);
    outputs[1] = mean;
    outputs[2] = nn_rsqrt(plus(variance, a->attribute[NORM_EPSILON].real));
    nn_tensor y = nn_add(nn_mul(standardized(x, mean, outputs[2]), a->input[1]), a->input[2]);
    outputs[0] = nn_cast(y, a->result->dtype);
}

static void layer_norm_grad_decompose(const op_args *a, nn_tensor *outputs)
{
    nn_tensor upstream = nn_mul(upcast(a->input[0]), a->input[2]);
    nn_tensor unit = standardized(a->input[1], a->input[3], a->input[4]);
    nn_tensor rest = nn_sub(upstream, nn_mul(unit, averaged(nn_mul(upstream, unit), ALONG_ROWS)));
    if (!a->attribute[NORM_IS_RMS].integer)
        rest = nn_sub(rest, averaged(upstream, ALONG_ROWS));
    outputs[0] = nn_cast(nn_mul(rest, nn_unsqueeze(a->input[4], 1)), a->result->dtype);
}

static void layer_norm_gradient(const op_args *g, nn_tensor *gradients)
{
    static const op_def op = {KERNEL_OP("layer_norm_grad", "d"),
                              .decompose = layer_norm_grad_decompose};
    nn_tensor upstream = g->upstream[0];
    nn_tensor inputs[] = {upstream, g->input[0], g->input[1], g->output[1], g->output[2]};
    if (g->needed[0])
        gradients[0] = add_node(g->nn, &op, *g->result, inputs, COUNT_OF(inputs), g->attribute,
                                NORM_ATTRIBUTES);
    if (g->needed[1]) {
        nn_tensor unit = standardized(g->input[0], g->output[1], g->output[2]);
        gradients[1] = cast_like(nn_sum(nn_mul(upstream, unit), NN_AXES(0), false), upstream);
    }
    if (g->needed[2])
        gradients[2] = nn_sum(upstream, NN_AXES(0), false);
}

// Normalises x as [rows, length], and keeps its shape.
static nn_tensor normalized_rows(nn_tensor x, int64_t length, nn_tensor weight, nn_tensor bias,
                                 double epsilon, bool is_rms)
{
    static const op_def op = {KERNEL_OP("layer_norm", "d"), .decompose = layer_norm_decompose,
                              .gradient = layer_norm_gradient, .saved_outputs = 2};
    nn_context *nn = x.context;
    tensor_type type = type_of(x);
    if (shape_count(&type.shape) == 0)
        return x;
    int64_t count = shape_count(&type.shape) / length;
    tensor_type row = {type.dtype, NN_SHAPE(length)};
    tensor_type statistic = {dtype_register(type.dtype), NN_SHAPE(count)};
    tensor_type results[] = {{type.dtype, NN_SHAPE(count, length)}, statistic, statistic};
    nn_tensor inputs[] = {reshaped(x, results->shape), parameter(nn, weight, row, 1),
                          parameter(nn, bias, row, 0)};
    nn_tensor outputs[3];
    add_node_with_results(nn, &op, results, 3, inputs, 3,
                          (nn_number[]){real(epsilon), integer(is_rms)}, NORM_ATTRIBUTES, outputs);
    return reshaped(outputs[0], type.shape);
}

static nn_tensor build_layer_norm(const char *name, nn_tensor x, int32_t axis_count,
                                  nn_tensor weight, nn_tensor bias, double epsilon, bool is_rms)
{
    call c = call_begin(x.context, name);
    tensor_type type;
    if (!read_float_type(c.nn, x, "the input", &type))
        return call_abandon(c);
    if (axis_count < 1 || axis_count > type.shape.rank)
        return call_fail(c, NN_ERROR_ARGUMENT, "cannot normalise the last %d axes of %s",
                         axis_count, shape_text(type.shape).text);
    nn_shape row = shape_without_axes(&type.shape, (1U << (type.shape.rank - axis_count)) - 1);
    if (!check_affine(c.nn, weight, bias, row, epsilon))
        return call_abandon(c);
    return call_return(c, normalized_rows(x, shape_count(&row), weight, bias, epsilon, is_rms));
}

nn_tensor nn_layer_norm(nn_tensor x, int32_t axis_count, nn_tensor weight, nn_tensor bias,
                        double epsilon)
{
    return build_layer_norm("layer_norm", x, axis_count, weight, bias, epsilon, false);
}

nn_tensor nn_rms_norm(nn_tensor x, int32_t axis_count, nn_tensor weight, double epsilon)
{
    return build_layer_norm("rms_norm", x, axis_count, weight, NN_NO_TENSOR, epsilon, true);
}

// Checks x [N, C, ...] and its parameters. `channels` gets the type in which those meet x.
static bool read_channels(nn_context *nn, nn_tensor x, nn_tensor weight, nn_tensor bias,
                          double epsilon, tensor_type *type, tensor_type *channels)
{
    if (!read_float_type(nn, x, "the input", type) || !check_rank(nn, "the input", &type->shape, 2))
        return false;
    *channels = (tensor_type){dtype_register(type->dtype),
                              shape_along(type->shape.rank, 1, type->shape.sizes[1])};
    return check_affine(nn, weight, bias, NN_SHAPE(type->shape.sizes[1]), epsilon);
}

// ---- Batch norm ---------------------------------------------------------------------------------

enum { BATCH_X, BATCH_WEIGHT, BATCH_BIAS, BATCH_EPSILON, BATCH_INPUTS };

static uint32_t all_but_channels(const nn_shape *shape)
{
    return ((1U << shape->rank) - 1) & ~(1U << 1);
}

static nn_tensor with_statistics(const nn_tensor *inputs, nn_tensor mean, nn_tensor variance)
{
    nn_tensor scale =
        nn_mul(inputs[BATCH_WEIGHT], nn_rsqrt(nn_add(variance, inputs[BATCH_EPSILON])));
    nn_tensor y = nn_add(nn_mul(nn_sub(inputs[BATCH_X], mean), scale), inputs[BATCH_BIAS]);
    return cast_like(y, inputs[BATCH_X]);
}

// Both statistics come from one pass over x, as moments about the mean of its first samples. That
// is within sqrt(SAMPLED_SHARE) deviations of the true mean, so at most four bits cancel.
enum { SAMPLED_SHARE = 16 };

// An x that mixed precision has rounded to bf16 needs no such guess. The rounding has added about
// 2^-20 mean^2 to its variance, which is more than cancels in f32 moments about zero. Those wait
// for nothing, and so can be summed by the kernel that computes x.
enum { BATCH_IS_ROUNDED, BATCH_ATTRIBUTES };

static nn_tensor guessed_mean(const op_args *a, uint32_t mask)
{
    if (a->attribute[BATCH_IS_ROUNDED].integer)
        return constant_full(a->nn, a->result[1], 0);
    int64_t count = (a->result->shape.sizes[0] + SAMPLED_SHARE - 1) / SAMPLED_SHARE;
    return averaged(upcast(sliced(nn_detach(a->input[BATCH_X]), 0, 0, count)), mask);
}

static void batch_norm_decompose(const op_args *a, nn_tensor *outputs)
{
    uint32_t mask = all_but_channels(&a->result->shape);
    nn_tensor guess = guessed_mean(a, mask);
    nn_tensor centred = nn_sub(a->input[BATCH_X], guess);
    nn_tensor error = averaged(centred, mask);
    nn_tensor variance = nn_sub(averaged(nn_square(centred), mask), nn_square(error));
    outputs[1] = nn_add(guess, error);
    outputs[2] = nn_clip(variance, literal(variance, 0), NN_NO_TENSOR);
    outputs[0] = with_statistics(a->input, outputs[1], outputs[2]);
}

// Two sums in one pass, and then one map.
static void batch_norm_gradient(const op_args *g, nn_tensor *gradients)
{
    uint32_t mask = all_but_channels(&g->result->shape);
    double share = 1 / (double)reduced_count(&g->result->shape, mask);
    nn_tensor upstream = upcast(g->upstream[0]);
    nn_tensor centred = nn_sub(g->input[BATCH_X], g->output[1]);
    nn_tensor inverse = nn_rsqrt(nn_add(g->output[2], g->input[BATCH_EPSILON]));
    nn_tensor total = reduced(upstream, NN_REDUCE_SUM, mask);
    gradients[BATCH_BIAS] = total;
    gradients[BATCH_WEIGHT] =
        nn_mul(reduced(nn_mul(upstream, centred), NN_REDUCE_SUM, mask), inverse);
    nn_tensor slope = times(nn_mul(gradients[BATCH_WEIGHT], inverse), share);
    nn_tensor rest = nn_sub(upstream, times(total, share));
    rest = nn_sub(rest, nn_mul(centred, slope));
    gradients[BATCH_X] =
        nn_cast(nn_mul(rest, nn_mul(g->input[BATCH_WEIGHT], inverse)), g->result->dtype);
}

static void set_batch_inputs(nn_tensor x, nn_tensor weight, nn_tensor bias, double epsilon,
                             tensor_type channels, nn_tensor *inputs)
{
    inputs[BATCH_X] = x;
    inputs[BATCH_WEIGHT] = parameter(x.context, weight, channels, 1);
    inputs[BATCH_BIAS] = parameter(x.context, bias, channels, 0);
    inputs[BATCH_EPSILON] = add_scalar(x.context, channels.dtype, real(epsilon), false);
}

// The inputs are those of training, then the mean and the variance. All but x are [C] or a scalar.
static void given_statistics_decompose(const op_args *a, nn_tensor *outputs)
{
    const nn_shape *shape = &a->result->shape;
    nn_tensor inputs[BATCH_INPUTS + 2];
    for (int32_t i = 0; i < COUNT_OF(inputs); i++) {
        bool is_per_channel = i != BATCH_X && i != BATCH_EPSILON;
        inputs[i] = is_per_channel
                        ? reshaped(a->input[i], shape_along(shape->rank, 1, shape->sizes[1]))
                        : a->input[i];
    }
    outputs[0] = with_statistics(inputs, inputs[BATCH_INPUTS], inputs[BATCH_INPUTS + 1]);
}

// One node, so that an exporter can tell the statistics from the weights.
nn_tensor nn_batch_norm(nn_tensor x, nn_tensor mean, nn_tensor variance, nn_tensor weight,
                        nn_tensor bias, double epsilon)
{
    static const op_def op = {
        COMPOSITE_OP("batch_norm_with_statistics", given_statistics_decompose)};
    call c = call_begin(x.context, "batch_norm");
    tensor_type type;
    tensor_type channels;
    if (!read_channels(c.nn, x, weight, bias, epsilon, &type, &channels))
        return call_abandon(c);
    channels.shape = NN_SHAPE(type.shape.sizes[1]);
    if (!node_of(c.nn, mean) || !node_of(c.nn, variance) ||
        !check_optional(c.nn, "the mean", mean, channels.shape) ||
        !check_optional(c.nn, "the variance", variance, channels.shape))
        return call_abandon(c);
    nn_tensor inputs[BATCH_INPUTS + 2];
    set_batch_inputs(x, weight, bias, epsilon, channels, inputs);
    inputs[BATCH_INPUTS] = nn_cast(mean, channels.dtype);
    inputs[BATCH_INPUTS + 1] = nn_cast(variance, channels.dtype);
    return call_return(c, add_node(c.nn, &op, type, inputs, COUNT_OF(inputs), NULL, 0));
}

// Gives y, and the mean and unbiased variance as constants [C].
static void add_batch_norm(nn_context *nn, const nn_tensor *inputs, tensor_type channels,
                           nn_tensor *outputs)
{
    static const op_def op = {COMPOSITE_OP("batch_norm", batch_norm_decompose),
                              .gradient = batch_norm_gradient, .saved_outputs = 2};
    tensor_type type = type_of(inputs[BATCH_X]);
    int64_t count = reduced_count(&type.shape, all_but_channels(&type.shape));
    if (count < 2) {
        fail(nn, NN_ERROR_SHAPE,
             "training needs more than one value for each channel, but the input is %s",
             shape_text(type.shape).text);
        return;
    }
    bool is_rounded = type.dtype == NN_BF16 && unmixed_dtype(nn, type.dtype) != type.dtype;
    add_node_with_results(nn, &op, (tensor_type[]){type, channels, channels}, 3, inputs,
                          BATCH_INPUTS, (nn_number[]){integer(is_rounded)}, BATCH_ATTRIBUTES,
                          outputs);
    nn_shape flat = NN_SHAPE(type.shape.sizes[1]);
    outputs[1] = reshaped(nn_detach(outputs[1]), flat);
    outputs[2] = reshaped(times(nn_detach(outputs[2]), (double)count / (double)(count - 1)), flat);
}

nn_tensor nn_batch_norm_training(nn_tensor x, nn_tensor weight, nn_tensor bias, double epsilon,
                                 nn_tensor *mean, nn_tensor *variance)
{
    call c = call_begin(x.context, "batch_norm");
    nn_tensor inputs[BATCH_INPUTS];
    nn_tensor outputs[] = {invalid_tensor(c.nn), invalid_tensor(c.nn), invalid_tensor(c.nn)};
    tensor_type type;
    tensor_type channels;
    if (read_channels(c.nn, x, weight, bias, epsilon, &type, &channels)) {
        set_batch_inputs(x, weight, bias, epsilon, channels, inputs);
        add_batch_norm(c.nn, inputs, channels, outputs);
    }
    outputs[1] = mean ? outputs[1] : NN_NO_TENSOR;
    outputs[2] = variance ? outputs[2] : NN_NO_TENSOR;
    call_return_all(c, outputs, 3);
    if (mean)
        *mean = outputs[1];
    if (variance)
        *variance = outputs[2];
    return outputs[0];
}

// ---- Group norm ---------------------------------------------------------------------------------
//
// It has batch norm's inputs, and the number of groups as its attribute. Each channel is summed by
// itself, and only those sums are grouped, so x stays in whatever layout it has.

enum { GROUP_Y, GROUP_MEAN, GROUP_INVERSE, GROUP_OUTPUTS };

static uint32_t within_channel(const nn_shape *shape)
{
    return ((1U << shape->rank) - 1) & ~3U;
}

// For each sample's channel, from that channel's sum: the mean over its group's elements.
static nn_tensor group_means(const op_args *a, nn_tensor sums)
{
    const nn_shape *shape = &a->result->shape;
    int64_t groups = a->attribute[0].integer;
    nn_shape grouped = NN_SHAPE(shape->sizes[0], groups, shape->sizes[1] / groups);
    nn_tensor totals = reduced(reshaped(sums, grouped), NN_REDUCE_SUM, 1U << 2);
    int64_t count = sizes_product(shape, 1, shape->rank) / groups;
    return reshaped(expanded(divided(totals, (double)count), grouped), type_of(sums).shape);
}

static void group_norm_decompose(const op_args *a, nn_tensor *outputs)
{
    uint32_t mask = within_channel(&a->result->shape);
    nn_tensor x = upcast(a->input[BATCH_X]);
    outputs[GROUP_MEAN] = group_means(a, reduced(x, NN_REDUCE_SUM, mask));
    nn_tensor squares = nn_square(nn_sub(x, outputs[GROUP_MEAN]));
    nn_tensor variance = group_means(a, reduced(squares, NN_REDUCE_SUM, mask));
    outputs[GROUP_INVERSE] = nn_rsqrt(nn_add(variance, a->input[BATCH_EPSILON]));
    outputs[GROUP_Y] = with_statistics(a->input, outputs[GROUP_MEAN], variance);
}

// Two sums in one pass, and then one map.
static void group_norm_gradient(const op_args *g, nn_tensor *gradients)
{
    uint32_t mask = within_channel(&g->result->shape);
    nn_tensor weight = g->input[BATCH_WEIGHT];
    nn_tensor inverse = g->output[GROUP_INVERSE];
    nn_tensor upstream = upcast(g->upstream[0]);
    nn_tensor centred = nn_sub(g->input[BATCH_X], g->output[GROUP_MEAN]);
    nn_tensor totals = reduced(upstream, NN_REDUCE_SUM, mask);
    nn_tensor moments = nn_mul(reduced(nn_mul(upstream, centred), NN_REDUCE_SUM, mask), inverse);
    gradients[BATCH_BIAS] = reduced(totals, NN_REDUCE_SUM, 1U);
    gradients[BATCH_WEIGHT] = reduced(moments, NN_REDUCE_SUM, 1U);
    nn_tensor offset = nn_mul(group_means(g, nn_mul(totals, weight)), inverse);
    nn_tensor slope = nn_mul(group_means(g, nn_mul(moments, weight)), nn_square(inverse));
    nn_tensor rest = nn_sub(nn_mul(upstream, nn_mul(weight, inverse)), offset);
    gradients[BATCH_X] = nn_cast(nn_sub(rest, nn_mul(centred, slope)), g->result->dtype);
}

nn_tensor nn_group_norm(nn_tensor x, int64_t groups, nn_tensor weight, nn_tensor bias,
                        double epsilon)
{
    static const op_def op = {COMPOSITE_OP("group_norm", group_norm_decompose),
                              .gradient = group_norm_gradient, .saved_outputs = 2};
    call c = call_begin(x.context, "group_norm");
    tensor_type type;
    tensor_type channels;
    if (!read_channels(c.nn, x, weight, bias, epsilon, &type, &channels))
        return call_abandon(c);
    if (groups < 1 || type.shape.sizes[1] % groups != 0)
        return call_fail(c, NN_ERROR_ARGUMENT,
                         "the %" PRId64 " channels of %s do not make %" PRId64 " groups",
                         type.shape.sizes[1], shape_text(type.shape).text, groups);
    if (shape_count(&type.shape) == 0)
        return call_return(c, x);
    nn_tensor inputs[BATCH_INPUTS];
    nn_tensor outputs[GROUP_OUTPUTS];
    set_batch_inputs(x, weight, bias, epsilon, channels, inputs);
    channels.shape.sizes[0] = type.shape.sizes[0];
    add_node_with_results(c.nn, &op, (tensor_type[]){type, channels, channels}, GROUP_OUTPUTS,
                          inputs, BATCH_INPUTS, (nn_number[]){integer(groups)}, 1, outputs);
    return call_return(c, outputs[GROUP_Y]);
}

// ---- Unit vectors -------------------------------------------------------------------------------

nn_tensor nn_normalize(nn_tensor x, double order, int32_t axis, double epsilon)
{
    call c = call_begin(x.context, "normalize");
    tensor_type type;
    if (!read_float_type(c.nn, x, "the input", &type) || !check_epsilon(c.nn, epsilon))
        return call_abandon(c);
    nn_tensor norm = nn_norm(upcast(x), order, NN_AXES(axis), true);
    return call_return(
        c, cast_like(nn_div(x, nn_clip(norm, nn_scalar(c.nn, epsilon), NN_NO_TENSOR)), x));
}
