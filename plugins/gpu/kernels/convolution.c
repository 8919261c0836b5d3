// Convolution and its two gradients, as products with a batch for each group of channels.
#include "kernels/convolution.h"

#include "kernels/product.h"

#define LOCATE_COST 20
// Weights are first copied into an order that loads as vectors if this many pixels read them.
#define PIXELS_WORTH_PACKING 2048
#define OUTPUTS_WORTH_ROWS 128 // of a group: they fill the longer side of a tile

static int64_t pixel_count(const int64_t *sizes)
{
    return sizes[0] * sizes[1] * sizes[2];
}

static int32_t run_of(const nn_view *image, int64_t group_channels)
{
    int32_t run = gpu_run_along(image, 3);
    return group_channels % run == 0 ? run : group_channels % 4 == 0 ? 4 : 1;
}

// ---- Weights ------------------------------------------------------------------------------------

nn_view gpu_grouped_weights(const nn_launch *launch)
{
    const nn_view *weights = launch->inputs[1];
    nn_view view = *weights;
    view.rank = WEIGHT_RANK;
    for (int32_t axis = OUTPUT; axis < WEIGHT_RANK; axis++) {
        view.sizes[axis] = weights->sizes[axis - 1];
        view.strides[axis] = weights->strides[axis - 1];
    }
    view.sizes[GROUP] = gpu_window_attribute(launch, NN_WINDOW_GROUPS);
    view.sizes[OUTPUT] /= view.sizes[GROUP];
    view.strides[GROUP] = view.sizes[OUTPUT] * view.strides[OUTPUT];
    return view;
}

// `lines` is the axis of the weights that gives the result's columns, and `depth` the other one.
static gpu_factor weight_factor(nn_view weights, int32_t lines, int32_t depth)
{
    bool along_depth = weights.strides[lines] != 1;
    return (gpu_factor){weights, along_depth, gpu_run_along(&weights, along_depth ? depth : lines),
                        lines, .solid = true};
}

static bool packs_weights(const gpu_product *product)
{
    const nn_view *weights = &product->b.view;
    return product->rows >= PIXELS_WORTH_PACKING && product->columns % 4 == 0 &&
           product->depth > 32 && weights->dtype != NN_F64 && weights->strides[OUTPUT] != 1 &&
           weights->strides[CHANNEL] != 1;
}

// The product once its weights are packed, but for where those lie.
static gpu_product with_packed_weights(gpu_product product)
{
    if (packs_weights(&product)) {
        product.b.along_depth = false;
        product.b.run = product.columns % 8 == 0 ? 8 : 4;
    }
    return product;
}

static int64_t bytes_with_weights(const gpu_traits *traits, const gpu_product *product)
{
    const nn_view *weights = &product->b.view;
    int64_t packed = gpu_element_count(weights) * gpu_dtype_bytes(weights->dtype);
    gpu_product changed = with_packed_weights(*product);
    return gpu_product_bytes(traits, &changed) + (packs_weights(product) ? packed : 0);
}

static void add_with_weights(gpu_builder *builder, const gpu_product *described)
{
    gpu_product product = *described;
    if (packs_weights(&product)) {
        int32_t lines = product.b.line_axis;
        const int32_t order[] = {GROUP, KH, KW, lines == OUTPUT ? CHANNEL : OUTPUT, lines};
        nn_view *weights = &product.b.view;
        nn_view from = *weights;
        for (int32_t i = 0; i < WEIGHT_RANK; i++) {
            from.sizes[i] = weights->sizes[order[i]];
            from.strides[i] = weights->strides[order[i]];
        }
        product.b.along_depth = false;
        int64_t first_byte = gpu_product_bytes(gpu_traits_of(builder), &product);
        nn_view to = gpu_dense(gpu_scratch(product.launch, from.dtype, first_byte, 1), WEIGHT_RANK,
                               from.sizes);
        gpu_add_copy(builder, &from, &to);
        weights->slot = to.slot;
        weights->offset = to.offset;
        for (int32_t i = 0; i < WEIGHT_RANK; i++)
            weights->strides[order[i]] = to.strides[i];
        product.b.run = gpu_run_along(weights, lines);
    }
    gpu_add_product(builder, &product);
}

// ---- Forward ------------------------------------------------------------------------------------

// Whether any window reaches into the padding.
static bool overhangs(const nn_launch *launch, const int64_t *image, const int64_t *windows)
{
    bool reaches = false;
    for (int32_t side = 0; side < 2; side++) {
        int64_t last =
            (windows[1 + side] - 1) * gpu_window_attribute(launch, NN_WINDOW_STRIDE_H + side) +
            (gpu_window_attribute(launch, NN_WINDOW_SIZE_H + side) - 1) *
                gpu_window_attribute(launch, NN_WINDOW_DILATION_H + side);
        reaches |=
            gpu_window_attribute(launch, NN_WINDOW_PAD_TOP + side) > 0 || last >= image[1 + side];
    }
    return reaches;
}

static void define_patches(gpu_builder *builder, const gpu_product *product, const int64_t *windows,
                           const char *side, bool lines_are_pixels)
{
    const int64_t *image = product->launch->inputs[0]->sizes;
    gpu_define_window(builder, product->launch);
    gpu_define_images(builder, image, windows);
    gpu_divisor(builder, "group_channels", image[3] / product->batches);
    gpu_constant(builder, "OVERHANGS", overhangs(product->launch, image, windows));
    gpu_paste_for(builder, gpu_convolution_patches_source,
                  (gpu_item){.name = side, .flag = lines_are_pixels});
    gpu_define_depth(builder, product);
}

static void define_forward_factors(gpu_builder *builder, const gpu_product *product)
{
    define_patches(builder, product, product->launch->epilogue->domain.sizes, "a", true);
    gpu_address(builder, "locate_b", &product->b.view,
                (gpu_indexing){3, {NN_AXES(GROUP), NN_AXES(OUTPUT), NN_AXES(KH, KW, CHANNEL)}});
}

static void define_forward_emit(gpu_builder *builder, const gpu_product *product, bool vectorized)
{
    gpu_define_epilogue(builder, product->launch, gpu_by_pixel(), vectorized);
    gpu_paste(builder, gpu_convolution_emit_source);
}

static gpu_product describe_forward(const nn_launch *launch)
{
    const nn_view *x = launch->inputs[0];
    nn_view weights = gpu_grouped_weights(launch);
    return (gpu_product){
        .name = "conv",
        .launch = launch,
        .batches = weights.sizes[GROUP],
        .rows = pixel_count(launch->epilogue->domain.sizes),
        .columns = weights.sizes[OUTPUT],
        .depth = gpu_index_size(weights.sizes, NN_AXES(KH, KW, CHANNEL)),
        .a = {.view = *x, .along_depth = true, .run = run_of(x, weights.sizes[CHANNEL])},
        .b = weight_factor(weights, OUTPUT, CHANNEL),
        .locate_cost = LOCATE_COST,
        .can_vectorize = weights.sizes[OUTPUT] % 4 == 0,
        .define_factors = define_forward_factors,
        .define_emit = define_forward_emit};
}

// ---- The gradient for the input -----------------------------------------------------------------

static int64_t period_of(const nn_launch *launch, int32_t axis)
{
    return gpu_window_attribute(launch, NN_WINDOW_DILATION_H + axis) == 1
               ? gpu_window_attribute(launch, NN_WINDOW_STRIDE_H + axis)
               : 1;
}

static int64_t phase_size(const nn_launch *launch, int32_t axis)
{
    return gpu_divide_up(launch->epilogue->domain.sizes[1 + axis], period_of(launch, axis));
}

static int64_t most_taps(const nn_launch *launch, int32_t axis)
{
    return gpu_divide_up(gpu_window_attribute(launch, NN_WINDOW_SIZE_H + axis),
                         period_of(launch, axis));
}

// The factors and `emit` both need these, and may or may not be in one part.
static void define_phases(gpu_builder *builder, const nn_launch *launch)
{
    if (gpu_is_defined(builder, "period_h"))
        return;
    gpu_define_window(builder, launch);
    gpu_define_images(builder, launch->epilogue->domain.sizes, launch->inputs[0]->sizes);
    gpu_divisor_setting(builder, "period_h", period_of(launch, 0));
    gpu_divisor_setting(builder, "period_w", period_of(launch, 1));
    gpu_divisor(builder, "phase_height", phase_size(launch, 0));
    gpu_divisor(builder, "phase_width", phase_size(launch, 1));
    gpu_paste(builder, gpu_convolution_phases_source);
}

static void define_input_factors(gpu_builder *builder, const gpu_product *product)
{
    static const char *const strides[] = {"per_group", "per_output", "per_channel", "per_kh",
                                          "per_kw"};
    const nn_launch *launch = product->launch;
    const nn_view *weights = &product->b.view;
    int64_t leftover_h = gpu_window_attribute(launch, NN_WINDOW_STRIDE_H) / period_of(launch, 0);
    int64_t leftover_w = gpu_window_attribute(launch, NN_WINDOW_STRIDE_W) / period_of(launch, 1);
    define_phases(builder, launch);
    gpu_constant(builder, "LEFTOVER_STRIDES", leftover_h * leftover_w > 1);
    gpu_divisor_setting(builder, "leftover_h", leftover_h);
    gpu_divisor_setting(builder, "leftover_w", leftover_w);
    gpu_divisor_setting(builder, "most_taps", most_taps(launch, 1));
    gpu_divisor_setting(builder, "fewer_taps", most_taps(launch, 1) - 1);
    gpu_divisor(builder, "group_outputs", weights->sizes[OUTPUT]);
    gpu_argument(builder, "outputs", launch->inputs[0]->sizes[3]);
    for (int32_t axis = 0; axis < WEIGHT_RANK; axis++)
        gpu_argument(builder, strides[axis], weights->strides[axis]);
    gpu_paste(builder, gpu_convolution_taps_source);
}

static void define_input_emit(gpu_builder *builder, const gpu_product *product, bool vectorized)
{
    define_phases(builder, product->launch);
    gpu_define_epilogue(builder, product->launch, gpu_by_pixel(), vectorized);
    gpu_paste(builder, gpu_convolution_pixels_source);
}

static gpu_product describe_input_grad(const nn_launch *launch)
{
    const nn_view *dy = launch->inputs[0];
    nn_view weights = gpu_grouped_weights(launch);
    return (gpu_product){
        .name = "conv_input_grad",
        .launch = launch,
        .batches = weights.sizes[GROUP] * period_of(launch, 0) * period_of(launch, 1),
        .rows = dy->sizes[0] * phase_size(launch, 0) * phase_size(launch, 1),
        .columns = weights.sizes[CHANNEL],
        .depth = most_taps(launch, 0) * most_taps(launch, 1) * weights.sizes[OUTPUT],
        .a = {.view = *dy, .along_depth = true, .run = run_of(dy, weights.sizes[OUTPUT])},
        .b = weight_factor(weights, CHANNEL, OUTPUT),
        .locate_cost = LOCATE_COST,
        .can_vectorize = weights.sizes[CHANNEL] % 4 == 0,
        .define_factors = define_input_factors,
        .define_emit = define_input_emit};
}

// ---- The gradient for the weights ---------------------------------------------------------------

// With a row for each output, as in memory, neighbouring threads store to one stretch of it.
static bool has_output_rows(const nn_launch *launch)
{
    return launch->inputs[1]->sizes[3] / gpu_window_attribute(launch, NN_WINDOW_GROUPS) >=
           OUTPUTS_WORTH_ROWS;
}

static void define_weight_factors(gpu_builder *builder, const gpu_product *product)
{
    bool by_output = has_output_rows(product->launch);
    const nn_view *dy = product->launch->inputs[1];
    define_patches(builder, product, dy->sizes, by_output ? "b" : "a", false);
    gpu_argument(builder, "outputs", dy->sizes[3]);
    gpu_paste_for(builder, gpu_convolution_locate_dy_source,
                  (gpu_item){.name = by_output ? "a" : "b"});
}

// The product's rows and columns may be padded, and the epilogue's are not.
static void define_weight_emit(gpu_builder *builder, const gpu_product *product, bool vectorized)
{
    const nn_launch *launch = product->launch;
    const int64_t *weights = launch->epilogue->domain.sizes;
    int64_t fold = weights[3] / gpu_window_attribute(launch, NN_WINDOW_SIZE_W);
    gpu_divisor(builder, "padded_channels", launch->inputs[0]->sizes[3] / product->batches);
    gpu_constant(builder, "OUTPUT_ROWS", has_output_rows(launch));
    gpu_argument(builder, "real_channels", fold * weights[1]);
    gpu_argument(builder, "real_outputs", weights[0] / product->batches);
    gpu_define_epilogue(builder, launch, (gpu_indexing){2, {NN_AXES(0), NN_AXES(2, 3, 1)}},
                        vectorized);
    gpu_paste(builder, gpu_convolution_emit_weight_source);
}

static gpu_product describe_weight_grad(const nn_launch *launch)
{
    const nn_view *x = launch->inputs[0];
    const nn_view *dy = launch->inputs[1];
    int64_t groups = gpu_window_attribute(launch, NN_WINDOW_GROUPS);
    int64_t taps = gpu_window_attribute(launch, NN_WINDOW_SIZE_H) *
                   gpu_window_attribute(launch, NN_WINDOW_SIZE_W);
    int64_t channels = x->sizes[3] / groups;
    int64_t outputs = dy->sizes[3] / groups;
    gpu_factor patches = {.view = *x, .run = run_of(x, channels)};
    gpu_factor pixels = {.view = *dy, .solid = true, .strided = true, .run = run_of(dy, outputs)};
    const int64_t *weights = launch->epilogue->domain.sizes;
    bool by_output = has_output_rows(launch);
    return (gpu_product){.name = "conv_weight_grad",
                         .launch = launch,
                         .batches = groups,
                         .rows = by_output ? outputs : taps * channels,
                         .columns = by_output ? taps * channels : outputs,
                         .depth = pixel_count(dy->sizes),
                         .a = by_output ? pixels : patches,
                         .b = by_output ? patches : pixels,
                         .locate_cost = LOCATE_COST,
                         .can_vectorize =
                             by_output && weights[2] * weights[3] == 1 && weights[1] % 4 == 0,
                         .define_factors = define_weight_factors,
                         .define_emit = define_weight_emit};
}

// ---- Choosing -----------------------------------------------------------------------------------

static bool supports(nn_queue *queue, const nn_launch *launch)
{
    (void)queue;
    return gpu_window_attribute(launch, NN_WINDOW_PAD_TOP) >= 0 &&
           gpu_window_attribute(launch, NN_WINDOW_PAD_LEFT) >= 0 &&
           gpu_element_count(launch->inputs[0]) > 0 && gpu_element_count(launch->inputs[1]) > 0;
}

static gpu_product describe(const nn_launch *launch, gpu_pass pass)
{
    return pass == GPU_FORWARD      ? describe_forward(launch)
           : pass == GPU_INPUT_GRAD ? describe_input_grad(launch)
                                    : describe_weight_grad(launch);
}

static int64_t product_bytes(const gpu_traits *traits, const nn_launch *launch, gpu_pass pass)
{
    gpu_product product = describe(launch, pass);
    return (pass == GPU_WEIGHT_GRAD ? gpu_product_bytes : bytes_with_weights)(traits, &product);
}

static int64_t workspace_bytes(const gpu_traits *traits, const nn_launch *launch, gpu_pass pass)
{
    if (gpu_convolves_directly(traits, launch, pass))
        return gpu_direct_bytes(traits, launch, pass);
    gpu_regrouped regrouped;
    if (gpu_regroup(&regrouped, traits, launch, pass))
        return product_bytes(traits, &regrouped.launch, pass) + gpu_regrouped_bytes(&regrouped);
    return product_bytes(traits, launch, pass);
}

static void build(gpu_builder *builder, const nn_launch *launch, gpu_pass pass)
{
    const gpu_traits *traits = gpu_traits_of(builder);
    if (gpu_convolves_directly(traits, launch, pass)) {
        gpu_add_direct(builder, launch, pass);
        return;
    }
    gpu_regrouped regrouped;
    if (gpu_regroup(&regrouped, traits, launch, pass)) {
        launch = &regrouped.launch;
        gpu_add_regrouping(builder, &regrouped, product_bytes(traits, launch, pass));
    }
    gpu_product product = describe(launch, pass);
    (pass == GPU_WEIGHT_GRAD ? gpu_add_product : add_with_weights)(builder, &product);
}

static int64_t count_sums(const gpu_traits *traits, const nn_launch *launch, gpu_pass pass)
{
    if (pass == GPU_WEIGHT_GRAD)
        return 0;
    if (gpu_convolves_directly(traits, launch, pass))
        return gpu_direct_sums(traits, launch, pass);
    gpu_regrouped regrouped;
    if (gpu_regroup(&regrouped, traits, launch, pass))
        launch = &regrouped.launch;
    gpu_product product = with_packed_weights(describe(launch, pass));
    return gpu_product_sums(traits, &product);
}

#define CONVOLUTION_KERNEL(kernel, pass)                                                           \
    static int64_t kernel##_count(const gpu_traits *traits, const nn_launch *launch)               \
    {                                                                                              \
        return count_sums(traits, launch, pass);                                                   \
    }                                                                                              \
    static int64_t kernel##_bytes(const gpu_traits *traits, const nn_launch *launch)               \
    {                                                                                              \
        return workspace_bytes(traits, launch, pass);                                              \
    }                                                                                              \
    static void add_##kernel(gpu_builder *builder, const nn_launch *launch)                        \
    {                                                                                              \
        build(builder, launch, pass);                                                              \
    }                                                                                              \
    static bool kernel##_wants(nn_queue *queue, const nn_launch *launch)                           \
    {                                                                                              \
        return gpu_product_wants_epilogue(queue, launch) ||                                        \
               gpu_convolves_directly(gpu_queue_traits(queue), launch, pass);                      \
    }                                                                                              \
    GPU_SUMMING_KERNEL(kernel, supports, kernel##_wants, kernel##_count, kernel##_bytes,           \
                       add_##kernel)

CONVOLUTION_KERNEL(conv, GPU_FORWARD);
CONVOLUTION_KERNEL(conv_input_grad, GPU_INPUT_GRAD);
CONVOLUTION_KERNEL(conv_weight_grad, GPU_WEIGHT_GRAD);
