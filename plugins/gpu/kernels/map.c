// Element-wise work: the map primitive, and copies that other kernels need.
#include "kernels/kernels.h"

void gpu_finish_elements(gpu_builder *builder, const char *name, int64_t count, double operations)
{
    gpu_argument(builder, "element_count", count);
    gpu_paste(builder, gpu_map_elements_source);
    gpu_finish_part(builder, name, gpu_divide_up(count, gpu_usual_threads(gpu_traits_of(builder))),
                    operations);
}

static void add_map(gpu_builder *builder, const nn_program *body)
{
    nn_axes all = gpu_axis_range(0, body->domain.rank);
    int64_t count = gpu_index_size(body->domain.sizes, all);
    // Vectors save bandwidth. Until the device is full, more threads are the faster way.
    bool vectorized =
        count >= 2 * gpu_busy_threads(gpu_traits_of(builder)) && gpu_can_vectorize(body, all);
    gpu_program(
        builder, body,
        (gpu_program_form){.name = "body", .indexing = {1, {all}}, .vectorized = vectorized});
    gpu_constant(builder, "WIDTH", vectorized ? 4 : 1);
    gpu_paste(builder, gpu_map_source);
    gpu_check_size(builder, count);
    gpu_finish_elements(builder, "map", vectorized ? count / 4 : count,
                        (double)count * body->instruction_count);
}

void gpu_add_copy(gpu_builder *builder, const nn_view *from, const nn_view *to)
{
    nn_dtype type = gpu_register_type(from->dtype);
    nn_instruction load = {.opcode = NN_INSTR_LOAD, .type = type};
    nn_instruction store = {.opcode = NN_INSTR_STORE, .type = type, .number = {.integer = 1}};
    nn_program copy = {.domain = {.rank = to->rank},
                       .view_count = 2,
                       .instruction_count = 2,
                       .views = (const nn_view *const[]){from, to},
                       .instructions = (const nn_instruction *const[]){&load, &store}};
    for (int32_t axis = 0; axis < to->rank; axis++)
        copy.domain.sizes[axis] = to->sizes[axis];
    add_map(builder, &copy);
}

void gpu_define_epilogue(gpu_builder *builder, const nn_launch *launch, gpu_indexing indexing,
                         bool vectorized)
{
    gpu_define(builder, "RESULT", vectorized ? "vec4" : gpu_type_name(launch->inputs[0]->dtype));
    gpu_program(builder, launch->epilogue,
                (gpu_program_form){.name = "epilogue",
                                   .indexing = indexing,
                                   .vectorized = vectorized,
                                   .parameters = "$RESULT result0"});
}

static void build_map(gpu_builder *builder, const nn_launch *launch)
{
    add_map(builder, launch->body);
}

GPU_KERNEL(map, build_map, .supports = NULL);
