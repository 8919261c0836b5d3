// Kernels that reduce each row and use the result on it: softmax, cross-entropy and layer norm.
#include "kernels/rows.h"

#define MAX_BURST 8          // vectors that a thread holds at once, 32 registers
#define LONG_ROW_BURST 4     // enough loads in flight to fill the memory bus
#define MAX_LANE_ROUNDS 1024 // terms that one thread adds in a row, which bounds the rounding error
#define ELEMENT_OPERATIONS 20

extern const char gpu_rows_source[], gpu_exponentials_source[], gpu_softmax_source[],
    gpu_softmax_grad_source[], gpu_cross_entropy_source[], gpu_layer_norm_source[],
    gpu_layer_norm_grad_source[];

static void print_read(gpu_builder *builder, const char *name, bool aligned)
{
    gpu_print(builder, "vec4 $read_%s(int start, int column, int count, float fill)\n{\n", name);
    gpu_paste(builder, "    vec4 value = vec4(fill, fill, fill, fill);\n");
    if (aligned)
        gpu_print(builder, "    if (column < count) value = $load4_%s(start + column);\n", name);
    for (int i = 0; i < 4 && !aligned; i++)
        gpu_print(builder,
                  "    if (column + %d < count) value.%c = $load_%s(start + column + %d);\n", i,
                  "xyzw"[i], name, i);
    gpu_paste(builder, "    return value;\n}\n");
}

static void print_write(gpu_builder *builder, const char *name, bool aligned)
{
    gpu_print(builder, "void $write_%s(int start, int column, int count, vec4 value)\n{\n", name);
    if (aligned)
        gpu_print(builder, "    if (column < count) $store4_%s(start + column, value);\n", name);
    for (int i = 0; i < 4 && !aligned; i++)
        gpu_print(builder,
                  "    if (column + %d < count) $store_%s(start + column + %d, value.%c);\n", i,
                  name, i, "xyzw"[i]);
    gpu_paste(builder, "}\n");
}

void gpu_row_operand(gpu_builder *builder, const char *name, const nn_view *view, gpu_access access)
{
    bool aligned = gpu_is_aligned(view, view->rank - 1, 4);
    gpu_access wide = access == GPU_LOAD ? GPU_LOAD4 : GPU_STORE4;
    gpu_operand(builder, name, view, aligned ? wide : access);
    (access == GPU_LOAD ? print_read : print_write)(builder, name, aligned);
}

// A thread for each vector gives the shortest wait. Once the device is full, fewer lanes save
// exchanges.
static int64_t choose_lanes(const gpu_traits *traits, int64_t rows, int64_t vectors)
{
    int64_t lanes = gpu_min(INT64_C(1) << gpu_log2_up(vectors), gpu_usual_threads(traits));
    while (lanes > 8 && rows * lanes / 2 >= gpu_busy_threads(traits) &&
           vectors <= lanes / 2 * MAX_BURST)
        lanes /= 2;
    return lanes;
}

int64_t gpu_use_rows(gpu_builder *builder, const nn_view *view)
{
    const gpu_traits *traits = gpu_traits_of(builder);
    int64_t length = view->sizes[view->rank - 1];
    int64_t rows = gpu_element_count(view) / length;
    int64_t lanes = choose_lanes(traits, rows, gpu_divide_up(length, 4));
    int64_t rounds = gpu_divide_up(length, 4 * lanes);
    gpu_constant(builder, "LANES", lanes);
    gpu_constant(builder, "BURST",
                 traits->software      ? 1
                 : rounds <= MAX_BURST ? rounds
                                       : LONG_ROW_BURST);
    gpu_argument(builder, "rows", rows);
    gpu_argument(builder, "length", length);
    gpu_use_lanes(builder);
    gpu_paste(builder, gpu_rows_source);
    return gpu_divide_up(rows * lanes, gpu_usual_threads(traits));
}

bool gpu_takes_operands(const gpu_traits *traits, const nn_launch *launch, int32_t more)
{
    for (int32_t i = 0; i < launch->input_count; i++)
        if (gpu_element_count(launch->inputs[i]) == 0)
            return false;
    return launch->inputs[0]->dtype != NN_F64 &&
           launch->input_count + launch->output_count + more <= traits->max_buffers;
}

// A longer row is better off with the reduce primitive, which spreads it over many groups.
static bool supports_rows(nn_queue *queue, const nn_launch *launch)
{
    const gpu_traits *traits = gpu_queue_traits(queue);
    return gpu_takes_operands(traits, launch, 1) &&
           launch->inputs[0]->sizes[1] <= INT64_C(4) * MAX_LANE_ROUNDS * gpu_usual_threads(traits);
}

// Defines $write_result, which stores to the first output or runs the epilogue.
static void define_result(gpu_builder *builder, const nn_launch *launch)
{
    if (!launch->epilogue) {
        gpu_row_operand(builder, "result", launch->outputs[0], GPU_STORE);
        return;
    }
    bool wide = launch->inputs[0]->sizes[1] % 4 == 0 && gpu_can_widen(launch->epilogue, NN_AXES(1));
    gpu_program(builder, launch->epilogue,
                (gpu_program_form){.name = wide ? "store4_result" : "store_result",
                                   .indexing = {1, {NN_AXES(0, 1)}},
                                   .wide = wide,
                                   .parameters = wide ? "vec4 result0" : "float result0"});
    print_write(builder, "result", wide);
}

// `helper` may be "".
static void finish_rows(gpu_builder *builder, const nn_launch *launch, const char *name,
                        const char *helper, const char *source)
{
    int64_t groups = gpu_use_rows(builder, launch->inputs[0]);
    gpu_paste(builder, helper);
    gpu_paste(builder, source);
    gpu_finish_part(builder, name, groups,
                    ELEMENT_OPERATIONS * (double)gpu_element_count(launch->inputs[0]));
}

static void build_softmax(gpu_builder *builder, const nn_launch *launch)
{
    gpu_row_operand(builder, "x", launch->inputs[0], GPU_LOAD);
    define_result(builder, launch);
    gpu_constant(builder, "LOGARITHM", launch->attributes[0].integer);
    finish_rows(builder, launch, "softmax", gpu_exponentials_source, gpu_softmax_source);
}

static void build_softmax_grad(gpu_builder *builder, const nn_launch *launch)
{
    gpu_row_operand(builder, "dy", launch->inputs[0], GPU_LOAD);
    gpu_row_operand(builder, "y", launch->inputs[1], GPU_LOAD);
    define_result(builder, launch);
    gpu_constant(builder, "LOGARITHM", launch->attributes[0].integer);
    finish_rows(builder, launch, "softmax_grad", "", gpu_softmax_grad_source);
}

static void build_cross_entropy(gpu_builder *builder, const nn_launch *launch)
{
    const nn_view *targets = launch->inputs[1];
    int64_t ignored = launch->attributes[0].integer;
    gpu_row_operand(builder, "x", launch->inputs[0], GPU_LOAD);
    gpu_operand(builder, "logit", launch->inputs[0], GPU_LOAD);
    gpu_operand(builder, "targets", targets, GPU_LOAD);
    gpu_operand(builder, "loss", launch->outputs[0], GPU_STORE);
    gpu_operand(builder, "logsumexp", launch->outputs[1], GPU_STORE);
    gpu_define(builder, "TARGET", gpu_type_name(targets->dtype));
    gpu_define(builder, "TARGET_BITS", targets->dtype == NN_I64 ? "long_bits" : "int_bits");
    gpu_argument(builder, "target_stride", targets->strides[0]);
    gpu_argument(builder, "ignored_low", (int32_t)ignored);
    gpu_argument(builder, "ignored_high", ignored >> 32);
    gpu_use_faults(builder, targets->dtype);
    finish_rows(builder, launch, "cross_entropy", gpu_exponentials_source,
                gpu_cross_entropy_source);
}

static void build_layer_norm(gpu_builder *builder, const nn_launch *launch)
{
    gpu_row_operand(builder, "x", launch->inputs[0], GPU_LOAD);
    gpu_row_operand(builder, "weight", launch->inputs[1], GPU_LOAD);
    gpu_row_operand(builder, "bias", launch->inputs[2], GPU_LOAD);
    define_result(builder, launch);
    gpu_operand(builder, "mean", launch->outputs[1], GPU_STORE);
    gpu_operand(builder, "rstd", launch->outputs[2], GPU_STORE);
    gpu_real_argument(builder, "epsilon", (float)launch->attributes[0].real);
    gpu_constant(builder, "RMS", launch->attributes[1].integer);
    finish_rows(builder, launch, "layer_norm", "", gpu_layer_norm_source);
}

static void build_layer_norm_grad(gpu_builder *builder, const nn_launch *launch)
{
    gpu_row_operand(builder, "dy", launch->inputs[0], GPU_LOAD);
    gpu_row_operand(builder, "x", launch->inputs[1], GPU_LOAD);
    gpu_row_operand(builder, "weight", launch->inputs[2], GPU_LOAD);
    gpu_operand(builder, "mean", launch->inputs[3], GPU_LOAD);
    gpu_operand(builder, "rstd", launch->inputs[4], GPU_LOAD);
    define_result(builder, launch);
    gpu_constant(builder, "RMS", launch->attributes[1].integer);
    finish_rows(builder, launch, "layer_norm_grad", "", gpu_layer_norm_grad_source);
}

GPU_FUSING_KERNEL(softmax, build_softmax, supports_rows, NULL);
GPU_FUSING_KERNEL(softmax_grad, build_softmax_grad, supports_rows, NULL);
GPU_KERNEL(cross_entropy, build_cross_entropy, supports_rows, NULL);
GPU_FUSING_KERNEL(layer_norm, build_layer_norm, supports_rows, NULL);
GPU_FUSING_KERNEL(layer_norm_grad, build_layer_norm_grad, supports_rows, NULL);
