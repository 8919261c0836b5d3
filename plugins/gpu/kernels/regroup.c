// Turns a convolution with few or odd channels into one with whole vectors. See regroup.kernel.
#include "kernels/convolution.h"

#include <string.h>

#define UNIT 8 // channels
// For each thread that the device holds. With fewer, the copies' dispatch costs more than it saves.
#define LEAST_MULTIPLIES 1024
#define MOST_GROWTH 4 // of a copy, over both images together
#define ELEMENT_COST 12

static int64_t padded(int64_t channels)
{
    return gpu_divide_up(channels, UNIT) * UNIT;
}

static int64_t groups_of(const nn_launch *launch)
{
    return gpu_window_attribute(launch, NN_WINDOW_GROUPS);
}

// The sizes of the weights, and of y or dy.
static const int64_t *weight_sizes(const nn_launch *launch, gpu_pass pass)
{
    return pass == GPU_WEIGHT_GRAD ? launch->epilogue->domain.sizes : launch->inputs[1]->sizes;
}

static const int64_t *output_sizes(const nn_launch *launch, gpu_pass pass)
{
    return pass == GPU_FORWARD ? launch->epilogue->domain.sizes
                               : launch->inputs[pass == GPU_WEIGHT_GRAD]->sizes;
}

// ---- The new launch -----------------------------------------------------------------------------

static void replace_input(gpu_regrouped *self, int32_t input, const int64_t *sizes)
{
    self->copied[input] = true;
    self->views[input].offset = 0;
    self->views[input] = gpu_dense(self->views[input], 4, sizes);
}

static void pad_image(gpu_regrouped *self, int32_t input)
{
    const int64_t *sizes = self->original->inputs[input]->sizes;
    int64_t groups = groups_of(self->original);
    if (sizes[3] / groups % UNIT != 0)
        replace_input(
            self, input,
            (int64_t[]){sizes[0], sizes[1], sizes[2], groups * padded(sizes[3] / groups)});
}

static void fold_image(gpu_regrouped *self)
{
    const int64_t *x = self->original->inputs[0]->sizes;
    int64_t across = output_sizes(self->original, self->pass)[2];
    replace_input(self, 0, (int64_t[]){x[0], x[1], across, padded(self->fold * x[3])});
    self->attributes[NN_WINDOW_SIZE_W].integer = 1;
    self->attributes[NN_WINDOW_STRIDE_W].integer = 1;
    self->attributes[NN_WINDOW_DILATION_W].integer = 1;
    self->attributes[NN_WINDOW_PAD_LEFT].integer = 0;
}

// The padded channels come last in memory: [O, KH, KW, C] for y, and [C, KH, KW, O] for dx.
static void pad_weights(gpu_regrouped *self)
{
    const int64_t *old = self->original->inputs[1]->sizes;
    int32_t lines = self->pass == GPU_FORWARD ? 0 : 1;
    int64_t channels = self->views[0].sizes[3] / (lines == 0 ? groups_of(self->original) : 1);
    replace_input(self, 1, (int64_t[]){old[lines], old[2], old[3] / self->fold, channels});
    const nn_view stored = self->views[1];
    const int32_t axes[] = {lines, 2, 3, 1 - lines};
    for (int32_t i = 0; i < 4; i++) {
        self->views[1].sizes[axes[i]] = stored.sizes[i];
        self->views[1].strides[axes[i]] = stored.strides[i];
    }
}

// Folding pays if it saves a quarter of the depth.
static int64_t choose_fold(const nn_launch *launch, gpu_pass pass)
{
    const int64_t *weights = weight_sizes(launch, pass);
    bool saves = 4 * padded(weights[3] * weights[1]) <= 3 * weights[3] * padded(weights[1]);
    return saves && pass != GPU_INPUT_GRAD && groups_of(launch) == 1 ? weights[3] : 1;
}

bool gpu_regroup(gpu_regrouped *self, const gpu_traits *traits, const nn_launch *launch,
                 gpu_pass pass)
{
    const int64_t *weights = weight_sizes(launch, pass);
    int64_t outputs = gpu_index_size(output_sizes(launch, pass), gpu_axis_range(0, 4));
    double multiplies = (double)outputs * (double)gpu_index_size(weights, gpu_axis_range(1, 4));
    if ((weights[1] % UNIT == 0 && weights[0] / groups_of(launch) % UNIT == 0) ||
        launch->inputs[0]->dtype == NN_F64 ||
        multiplies < LEAST_MULTIPLIES * (double)gpu_busy_threads(traits))
        return false;

    *self = (gpu_regrouped){.launch = *launch,
                            .original = launch,
                            .pass = pass,
                            .fold = choose_fold(launch, pass),
                            .views = {*launch->inputs[0], *launch->inputs[1]},
                            .inputs = {&self->views[0], &self->views[1]}};
    memcpy(self->attributes, launch->attributes, sizeof self->attributes);
    self->launch.inputs = self->inputs;
    self->launch.attributes = self->attributes;
    if (self->fold > 1)
        fold_image(self);
    else
        pad_image(self, 0);
    if (pass == GPU_WEIGHT_GRAD)
        pad_image(self, 1);
    else
        pad_weights(self);
    int64_t images = gpu_element_count(launch->inputs[0]) + outputs;
    return gpu_element_count(&self->views[0]) <= MOST_GROWTH * images &&
           gpu_regrouped_bytes(self) <= traits->max_buffer_bytes / 4;
}

// ---- The copies ---------------------------------------------------------------------------------

static int64_t copy_bytes(const gpu_regrouped *self, int32_t input)
{
    const nn_view *view = &self->views[input];
    return self->copied[input] ? gpu_element_count(view) * gpu_dtype_bytes(view->dtype) : 0;
}

int64_t gpu_regrouped_bytes(const gpu_regrouped *self)
{
    return copy_bytes(self, 0) + copy_bytes(self, 1);
}

// Each of these defines the source of a copy, and returns the length of its lines.
static int64_t define_image(gpu_builder *builder, const gpu_regrouped *self, int32_t input)
{
    const nn_view *image = self->original->inputs[input];
    int64_t channels = image->sizes[3] / groups_of(self->original);
    int64_t fold = input == 0 ? self->fold : 1;
    gpu_constant(builder, "FOLDS", fold > 1);
    if (fold > 1) {
        gpu_define_window(builder, self->original);
        gpu_define_images(builder, image->sizes, self->views[0].sizes);
    } else {
        nn_view lines =
            gpu_dense(*image, 2, (int64_t[]){gpu_element_count(image) / channels, channels});
        gpu_address(builder, "in_from", &lines, (gpu_indexing){2, {NN_AXES(0), NN_AXES(1)}});
    }
    return fold * channels;
}

static int64_t define_weights(gpu_builder *builder, const gpu_regrouped *self)
{
    nn_view weights = gpu_grouped_weights(self->original);
    gpu_indexing indexing = {2, {NN_AXES(GROUP, OUTPUT, KH, KW), NN_AXES(CHANNEL)}};
    if (self->pass == GPU_INPUT_GRAD)
        indexing = (gpu_indexing){2, {NN_AXES(CHANNEL, KH, KW, GROUP), NN_AXES(OUTPUT)}};
    else if (self->fold > 1)
        indexing = (gpu_indexing){2, {NN_AXES(GROUP, OUTPUT, KH), NN_AXES(KW, CHANNEL)}};
    gpu_constant(builder, "FOLDS", false);
    gpu_address(builder, "in_from", &weights, indexing);
    return gpu_index_size(weights.sizes, indexing.indices[1]);
}

void gpu_add_regrouping(gpu_builder *builder, gpu_regrouped *self, int64_t first_byte)
{
    for (int32_t input = 0; input < 2; input++) {
        nn_view *copy = &self->views[input];
        if (!self->copied[input])
            continue;
        int64_t count = gpu_element_count(copy);
        nn_view to = gpu_scratch(self->original, copy->dtype, first_byte, count);
        copy->slot = to.slot;
        copy->offset = to.offset;
        first_byte += copy_bytes(self, input);
        gpu_operand(builder, "from", self->original->inputs[input], GPU_LOAD);
        gpu_operand(builder, "to", &to, GPU_STORE4);
        int64_t length = input == 0 || self->pass == GPU_WEIGHT_GRAD
                             ? define_image(builder, self, input)
                             : define_weights(builder, self);
        gpu_argument(builder, "length", length);
        gpu_divisor(builder, "padded", padded(length));
        gpu_paste(builder, gpu_regroup_source);
        gpu_finish_elements(builder, "regroup", count / UNIT, ELEMENT_COST * (double)count);
    }
}
