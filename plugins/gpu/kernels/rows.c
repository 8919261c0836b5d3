// Shares rows out among threads, for kernels that reduce each row and use the result on it.
#include "kernels/rows.h"

#define MAX_BURST 8          // vectors that a thread holds at once, 32 registers
#define LONG_ROW_BURST 4     // enough loads in flight to fill the memory bus
#define MAX_LANE_ROUNDS 1024 // terms that one thread adds in a row, which bounds the rounding error
#define ELEMENT_OPERATIONS 20

void gpu_row_operand(gpu_builder *builder, const char *name, const nn_view *view, gpu_access access)
{
    bool aligned = gpu_is_aligned(view, view->rank - 1, 4);
    gpu_access vectorized = access == GPU_LOAD ? GPU_LOAD4 : GPU_STORE4;
    gpu_operand(builder, name, view, aligned ? vectorized : access);
    gpu_paste_for(builder, access == GPU_LOAD ? gpu_rows_read_source : gpu_rows_write_source,
                  (gpu_item){.name = name, .flag = aligned});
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
    int64_t burst = traits->software ? 1 : rounds <= MAX_BURST ? rounds : LONG_ROW_BURST;
    gpu_constant(builder, "LANES", lanes);
    gpu_constant(builder, "BURST", burst);
    gpu_constant(builder, "WHOLE", burst == rounds);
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
bool gpu_supports_rows(nn_queue *queue, const nn_launch *launch)
{
    const gpu_traits *traits = gpu_queue_traits(queue);
    return gpu_takes_operands(traits, launch, 1) &&
           launch->inputs[0]->sizes[1] <= INT64_C(4) * MAX_LANE_ROUNDS * gpu_usual_threads(traits);
}

void gpu_row_result(gpu_builder *builder, const nn_launch *launch)
{
    if (!launch->epilogue) {
        gpu_row_operand(builder, "result", launch->outputs[0], GPU_STORE);
        return;
    }
    bool vectorized =
        launch->inputs[0]->sizes[1] % 4 == 0 && gpu_can_vectorize(launch->epilogue, NN_AXES(1));
    gpu_program(builder, launch->epilogue,
                (gpu_program_form){.name = vectorized ? "store4_result" : "store_result",
                                   .indexing = {1, {NN_AXES(0, 1)}},
                                   .vectorized = vectorized,
                                   .parameters = vectorized ? "vec4 result0" : "float result0"});
    gpu_paste_for(builder, gpu_rows_write_source, (gpu_item){.name = "result", .flag = vectorized});
}

void gpu_finish_rows(gpu_builder *builder, const nn_launch *launch, const char *name,
                     const char *source)
{
    int64_t groups = gpu_use_rows(builder, launch->inputs[0]);
    gpu_paste(builder, source);
    gpu_finish_part(builder, name, groups,
                    ELEMENT_OPERATIONS * (double)gpu_element_count(launch->inputs[0]));
}

// ---- With sums down the columns -----------------------------------------------------------------

#define MAX_SUM_VECTORS 12  // that a thread holds for all accumulators, 48 registers
#define MAX_SUMMED_ROWS 256 // by one thread, which bounds the rounding error
#define SUMMING_GROUPS 4    // that a compute unit has registers for
#define ROW_BURST 4         // rows whose loads are in flight at once

static int64_t thread_vectors(const gpu_traits *traits, const nn_view *x)
{
    return gpu_divide_up(x->sizes[1] / 4, gpu_usual_threads(traits));
}

// The rows that a group's lanes take at once.
static int64_t block_rows(const gpu_traits *traits, const nn_view *x)
{
    return gpu_usual_threads(traits) / choose_lanes(traits, x->sizes[0], x->sizes[1] / 4);
}

// One for each group. There are as few as fill the device, and each gets equally many rows.
int64_t gpu_count_row_sums(nn_queue *queue, const nn_launch *launch)
{
    const gpu_traits *traits = gpu_queue_traits(queue);
    const nn_view *x = launch->inputs[0];
    if (!gpu_can_vectorize(launch->epilogue, NN_AXES(1)) ||
        thread_vectors(traits, x) * launch->sums->sizes[0] > MAX_SUM_VECTORS)
        return 0;
    int64_t blocks = gpu_divide_up(x->sizes[0], block_rows(traits, x));
    int64_t turns = gpu_divide_up(blocks, (int64_t)SUMMING_GROUPS * traits->compute_units);
    return gpu_divide_up(blocks, gpu_min(turns, MAX_SUMMED_ROWS / block_rows(traits, x)));
}

void gpu_finish_summing_rows(gpu_builder *builder, const nn_launch *launch, const char *name,
                             const char *source)
{
    const gpu_traits *traits = gpu_traits_of(builder);
    const nn_view *x = launch->inputs[0];
    int64_t threads = gpu_usual_threads(traits);
    int64_t block = block_rows(traits, x);
    int64_t across = gpu_even_share(x->sizes[1] / 4, threads);
    int64_t teams = gpu_min(threads >> gpu_log2_up(across), block);
    gpu_use_rows(builder, x);
    gpu_use_shared(builder, 4 * (threads + 2 * block));
    gpu_constant(builder, "VECTORS", thread_vectors(traits, x));
    gpu_constant(builder, "TEAMS", teams);
    gpu_constant(builder, "ROW_BURST", traits->software ? 1 : gpu_min(block / teams, ROW_BURST));
    gpu_divisor(builder, "across", across);
    gpu_define_epilogue(builder, launch, (gpu_indexing){2, {NN_AXES(0), NN_AXES(1)}}, true);
    gpu_paste(builder, source);
    gpu_finish_part(builder, name, launch->sums->sizes[1],
                    ELEMENT_OPERATIONS * (double)gpu_element_count(x));
}
