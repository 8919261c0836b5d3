// Products, norms, softmax, dropout and losses.
#include "onnx/operators/operators.h"

// ---- Products -----------------------------------------------------------------------------------

static nn_tensor matmul(const use *u)
{
    return nn_matmul(operand(u, 0), operand(u, 1));
}

static nn_tensor scaled(nn_tensor x, double factor)
{
    return factor == 1 ? x : nn_mul_scalar(x, factor);
}

static nn_tensor gemm(const use *u)
{
    nn_tensor a = operand(u, 0);
    nn_tensor b = operand(u, 1);
    if (nn_rank(a) != 2 || nn_rank(b) != 2 || input_shape(u, 2).rank > 2)
        return malformed(u, "the inputs must be matrices, but are %s and %s",
                         shape_text(nn_shape_of(a)).text, shape_text(nn_shape_of(b)).text);
    a = integer_attribute(u, "transA", 0) ? nn_transpose(a, 0, 1) : a;
    b = integer_attribute(u, "transB", 0) ? nn_transpose(b, 0, 1) : b;
    nn_tensor y = scaled(nn_matmul(a, b), real_attribute(u, "alpha", 1));
    double beta = real_attribute(u, "beta", 1);
    nn_dtype dtype = nn_dtype_is_float(nn_dtype_of(a)) ? nn_dtype_of(y) : nn_dtype_of(a);
    if (has_input(u, 2) && beta != 0) {
        nn_tensor bias = scaled(operand(u, 2), beta);
        bias = nn_dtype_is_float(dtype) ? nn_cast(bias, dtype) : bias;
        y = nn_add(y, nn_broadcast(bias, nn_shape_of(y)));
    }
    return nn_cast(y, dtype);
}

static nn_tensor einsum(const use *u)
{
    nn_tensor *operands =
        region_allocate(u->memory, (size_t)u->step->input_count, sizeof *operands);
    for (int32_t i = 0; operands && i < u->step->input_count; i++)
        operands[i] = operand(u, i);
    return nn_einsum(text_attribute(u, "equation", NULL), operands, u->step->input_count);
}

// ---- Softmax ------------------------------------------------------------------------------------

static nn_tensor hardmax(nn_tensor x, int32_t axis)
{
    nn_tensor places =
        with_trailing_ones(counting(x.context, nn_size(x, axis)), nn_rank(x) - 1 - axis);
    return nn_cast(nn_equal(places, nn_argmax(x, NN_AXES(axis), true)), nn_dtype_of(x));
}

// Before opset 13, over all the axes from the given one on.
static nn_tensor softmax(const use *u)
{
    nn_tensor (*function)(nn_tensor, int32_t) = step_is(u->step, "Softmax")   ? nn_softmax
                                                : step_is(u->step, "Hardmax") ? hardmax
                                                                              : nn_log_softmax;
    nn_tensor x = operand(u, 0);
    bool flattens = u->model->opset < 13;
    int32_t axis = axis_within(u, integer_attribute(u, "axis", flattens ? 1 : -1), nn_rank(x));
    return nn_reshape(function(flattens ? nn_flatten(x, axis, -1) : x, axis), nn_shape_of(x));
}

// ---- Norms --------------------------------------------------------------------------------------

static double epsilon_of(const use *u)
{
    return real_attribute(u, "epsilon", 1e-5F);
}

static nn_tensor blended(nn_tensor running, nn_tensor batch, double momentum)
{
    return nn_cast(nn_add(nn_mul_scalar(running, momentum), nn_mul_scalar(batch, 1 - momentum)),
                   nn_dtype_of(running));
}

// A node that was left in evaluation mode, in a model that was exported for training, stays so.
static bool is_training(const use *u)
{
    bool names_no_mode = step_is(u->step, "Dropout") && u->model->opset < 12;
    return nn_is_training(u->layer) &&
           (u->step->says_training || names_no_mode || !u->model->is_for_training);
}

static bool is_buffer(const use *u, int32_t index)
{
    return u->model->slots[u->step->inputs[index]].role == ROLE_BUFFER;
}

static const char *missing_norm_option(const Onnx__NodeProto *node)
{
    const Onnx__AttributeProto *spatial = find_attribute(node, "spatial");
    return spatial && spatial->i != 1 ? "spatial = 0" : NULL;
}

// With statistics of its own, the node follows the layer's mode and updates them as PyTorch does:
// from the unbiased variance. Its outputs follow ONNX, which takes the biased one.
// A node has no mode of its own, so freezing is how one batch norm is told to stay as it is.
static bool is_frozen(const use *u, int32_t index)
{
    const slot *tensor = &u->model->slots[u->step->inputs[index]];
    return tensor->role == ROLE_PARAMETER &&
           nn_is_frozen(nn_layer_variable(u->layer, tensor->name));
}

static nn_tensor batch_normalization(const use *u)
{
    nn_tensor x = operand(u, 0);
    nn_tensor batch = nn_rank(x) == 1 ? nn_unsqueeze(x, 1) : x;
    bool owns_statistics = is_buffer(u, 3) && is_buffer(u, 4);
    bool training = owns_statistics ? is_training(u) && !is_frozen(u, 1) : u->step->says_training;
    set_output(u, 1, operand(u, 3));
    set_output(u, 2, operand(u, 4));
    if (!training)
        return nn_reshape(nn_batch_norm(batch, operand(u, 3), operand(u, 4), operand(u, 1),
                                        operand(u, 2), epsilon_of(u)),
                          nn_shape_of(x));
    nn_tensor mean;
    nn_tensor variance;
    nn_tensor y = nn_batch_norm_training(batch, operand(u, 1), operand(u, 2), epsilon_of(u), &mean,
                                         &variance);
    if (nn_failed(u->nn))
        return y;
    double momentum = real_attribute(u, "momentum", 0.9F);
    double share = (double)nn_size(batch, 1) / fmax((double)nn_element_count(x), 1);
    mean = blended(operand(u, 3), mean, momentum);
    set_output(u, 1, mean);
    set_output(u, 2, blended(operand(u, 4), nn_mul_scalar(variance, 1 - share), momentum));
    if (owns_statistics) {
        nn_assign(operand(u, 3), mean);
        nn_assign(operand(u, 4), blended(operand(u, 4), variance, momentum));
    }
    return nn_reshape(y, nn_shape_of(x));
}

static nn_tensor instance_normalization(const use *u)
{
    nn_tensor x = operand(u, 0);
    return nn_group_norm(x, nn_size(x, 1), operand(u, 1), operand(u, 2), epsilon_of(u));
}

// Before opset 21, the scale and bias have an element for each group.
static nn_tensor group_normalization(const use *u)
{
    nn_tensor x = operand(u, 0);
    int64_t groups = size_attribute(u, "num_groups");
    nn_tensor affine[] = {operand(u, 1), operand(u, 2)};
    for (int32_t i = 0; i < 2 && u->model->opset < 21; i++)
        affine[i] = nn_flatten(
            nn_broadcast(nn_unsqueeze(affine[i], 1), NN_SHAPE(groups, nn_size(x, 1) / groups)), 0,
            1);
    return nn_group_norm(x, groups, affine[0], affine[1], epsilon_of(u));
}

// A scale or bias of another shape than the normalised axes broadcasts.
static nn_tensor layer_normalization(const use *u)
{
    nn_tensor x = operand(u, 0);
    int32_t axis = axis_within(u, integer_attribute(u, "axis", -1), nn_rank(x));
    nn_axes axes = axes_from(axis, nn_rank(x));
    if (u->step->output_count > 1) {
        nn_tensor stashed = nn_cast(x, dtype_attribute(u, "stash_type", NN_F32));
        set_output(u, 1, nn_mean(stashed, axes, true));
        set_output(u, 2,
                   nn_rsqrt(nn_add_scalar(nn_variance(stashed, axes, 0, true), epsilon_of(u))));
    }
    nn_shape row = sizes_from(nn_shape_of(x), axis);
    bool fits = shapes_equal(input_shape(u, 1), row) &&
                (!has_input(u, 2) || shapes_equal(input_shape(u, 2), row));
    nn_tensor scale = fits ? operand(u, 1) : NN_NO_TENSOR;
    nn_tensor y = step_is(u->step, "RMSNormalization")
                      ? nn_rms_norm(x, axes.count, scale, epsilon_of(u))
                      : nn_layer_norm(x, axes.count, scale, fits ? operand(u, 2) : NN_NO_TENSOR,
                                      epsilon_of(u));
    if (!fits)
        y = has_input(u, 2) ? nn_add(nn_mul(y, operand(u, 1)), operand(u, 2))
                            : nn_mul(y, operand(u, 1));
    return nn_cast(y, nn_dtype_of(operand(u, 1)));
}

static nn_tensor lp_normalization(const use *u)
{
    nn_tensor x = operand(u, 0);
    int32_t axis = axis_within(u, integer_attribute(u, "axis", -1), nn_rank(x));
    nn_tensor norm =
        nn_norm(at_least_f32(x), (double)integer_attribute(u, "p", 2), NN_AXES(axis), true);
    norm = nn_where(nn_equal(norm, number_like(norm, 0)), number_like(norm, 1), norm);
    return nn_cast(nn_div(x, norm), nn_dtype_of(x));
}

static nn_tensor mean_variance_normalization(const use *u)
{
    nn_tensor x = operand(u, 0);
    integers listed = integer_list(u, "axes", ABSENT);
    nn_axes axes = listed.is_given ? axes_within(u, listed, nn_rank(x)) : NN_AXES(0, 2, 3);
    nn_tensor wide = at_least_f32(x);
    nn_tensor spread = nn_add_scalar(nn_sqrt(nn_variance(wide, axes, 0, true)), 1e-9);
    return nn_cast(nn_div(nn_sub(wide, nn_mean(wide, axes, true)), spread), nn_dtype_of(x));
}

// The window over the channels is a pool along the rows of [N, 1, C, everything else].
static nn_tensor local_response_normalization(const use *u)
{
    nn_tensor x = operand(u, 0);
    int64_t size = size_attribute(u, "size");
    nn_pool_options options;
    nn_pool_options_init(&options, sizeof options);
    options.stride[0] = 1;
    options.padding[0] = (size - 1) / 2;
    options.padding_end[0] = size / 2;
    nn_tensor squares =
        nn_reshape(nn_square(at_least_f32(x)), NN_SHAPE(nn_size(x, 0), 1, nn_size(x, 1), -1));
    nn_tensor means = nn_reshape(nn_avg_pool2d(squares, size, 1, &options), nn_shape_of(x));
    nn_tensor divisor = nn_add_scalar(nn_mul_scalar(means, real_attribute(u, "alpha", 1e-4F)),
                                      real_attribute(u, "bias", 1));
    return nn_cast(nn_div(x, nn_pow_scalar(divisor, real_attribute(u, "beta", 0.75))),
                   nn_dtype_of(x));
}

// ---- Dropout ------------------------------------------------------------------------------------

// It follows the layer's mode, unless the model is told its mode through an input.
static nn_tensor dropout(const use *u)
{
    nn_tensor x = operand(u, 0);
    bool is_told = has_input(u, 2) && !u->model->slots[u->step->inputs[2]].is_stored;
    bool training = is_told ? integer_input(u, 2, 0) : is_training(u);
    double ratio = training ? real_input(u, 1, real_attribute(u, "ratio", 0.5)) : 0;
    if (is_told && ratio != 0 && has_attribute(u, "seed"))
        return unsupported(u, "another generator's numbers for a given seed cannot be reproduced");
    nn_tensor factors = nn_dropout(nn_ones_like(x), ratio, training);
    set_output(u, 1,
               nn_cast(nn_cast(factors, NN_BOOL), u->model->opset < 10 ? nn_dtype_of(x) : NN_BOOL));
    return ratio == 0 ? x : nn_mul(x, factors);
}

// ---- Losses -------------------------------------------------------------------------------------

static nn_tensor class_loss(const use *u)
{
    nn_loss_options options;
    nn_loss_options_init(&options, sizeof options);
    options.reduction = (nn_loss_reduction)CHOICE(u, "reduction", "mean", "sum", "none");
    options.ignore_index = integer_attribute(u, "ignore_index", INT64_MIN);
    options.weight = operand(u, 2);
    if (step_is(u->step, "NegativeLogLikelihoodLoss"))
        return nn_nll_loss(operand(u, 0), operand(u, 1), &options);
    if (has_output(u, 1))
        set_output(u, 1, nn_log_softmax(operand(u, 0), 1));
    return nn_cross_entropy(operand(u, 0), operand(u, 1), &options);
}

const onnx_operator network_operators[] = {
    {"MatMul", 2, 2, 1, matmul, .attributes = ""},
    {"Gemm", 2, 3, 1, gemm, .attributes = "alpha beta transA transB"},
    {"Einsum", 1, ANY_NUMBER, 1, einsum, .attributes = "equation"},
    {"Softmax", 1, 1, 1, softmax, .attributes = "axis"},
    {"LogSoftmax", 1, 1, 1, softmax, .attributes = "axis"},
    {"Hardmax", 1, 1, 1, softmax, .attributes = "axis"},
    {"BatchNormalization", 5, 5, 5, batch_normalization,
     .attributes = "epsilon momentum spatial training_mode", .missing_option = missing_norm_option},
    {"InstanceNormalization", 3, 3, 1, instance_normalization, .attributes = "epsilon"},
    {"GroupNormalization", 3, 3, 1, group_normalization,
     .attributes = "epsilon num_groups stash_type"},
    {"LayerNormalization", 2, 3, 3, layer_normalization, .attributes = "axis epsilon stash_type"},
    {"RMSNormalization", 2, 2, 1, layer_normalization, .attributes = "axis epsilon stash_type"},
    {"LpNormalization", 1, 1, 1, lp_normalization, .attributes = "axis p"},
    {"MeanVarianceNormalization", 1, 1, 1, mean_variance_normalization, .attributes = "axes"},
    {"LRN", 1, 1, 1, local_response_normalization, .attributes = "alpha beta bias size"},
    {"Dropout", 1, 3, 2, dropout, "ratio seed", .settings = FROM_INPUT(1)},
    {"NegativeLogLikelihoodLoss", 2, 3, 1, class_loss, "ignore_index reduction",
     .settings = FROM_INPUT(1)},
    {"SoftmaxCrossEntropyLoss", 2, 3, 2, class_loss, "ignore_index reduction",
     .settings = FROM_INPUT(1)},
    {0},
};
