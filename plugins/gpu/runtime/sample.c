// Plans of one launch that the runtime makes for itself, to check a device or to time it.
#include "runtime/sample.h"

#include "codegen/builder.h"
#include "runtime/queue.h"

#include <stdlib.h>
#include <string.h>

enum { A, B, RESULT };

// ---- The plan -----------------------------------------------------------------------------------

static nn_view matrix(int32_t slot, nn_dtype dtype, int64_t rows, int64_t columns)
{
    return (nn_view){sizeof(nn_view), slot, NN_NONE, dtype, 2, 0, {rows, columns}, {columns, 1}};
}

// Its views are the operands from `first_view` on.
static nn_program begin_program(const gpu_sample *self, int32_t first_view, int32_t view_count,
                                int32_t first_step)
{
    const nn_view *view = self->views[first_view];
    return (nn_program){.size = sizeof(nn_program),
                        .domain = {.rank = view->rank, .sizes = {view->sizes[0], view->sizes[1]}},
                        .view_count = view_count,
                        .views = self->views + first_view,
                        .instructions = self->steps + first_step};
}

// Its arguments are the latest registers.
static void add_step(gpu_sample *self, nn_program *program, nn_opcode opcode, int32_t arguments,
                     int64_t number)
{
    int32_t first = program->instruction_count - arguments;
    ptrdiff_t at = program->instructions - self->steps + program->instruction_count++;
    self->steps[at] = &self->instructions[at];
    self->instructions[at] = (nn_instruction){.size = sizeof(nn_instruction),
                                              .opcode = opcode,
                                              .type = self->operands[RESULT].dtype,
                                              .argument_count = arguments,
                                              .arguments = {first, first + 1},
                                              .number.integer = number};
}

static void add_epilogue(gpu_sample *self)
{
    self->epilogue = begin_program(self, RESULT, 1, self->body.instruction_count);
    add_step(self, &self->epilogue, NN_INSTR_RESULT, 0, 0);
    add_step(self, &self->epilogue, NN_INSTR_STORE, 1, 0);
    self->launch.epilogue = &self->epilogue;
}

static void describe_product(gpu_sample *self)
{
    self->launch.input_count = 2;
    self->launch.inputs = self->views;
    add_epilogue(self);
}

static void describe_row_sums(gpu_sample *self)
{
    static const nn_number attributes[] = {{.integer = 1}, {.integer = NN_REDUCE_SUM}};
    self->operands[RESULT].rank = 1;
    self->body = begin_program(self, A, 1, 0);
    add_step(self, &self->body, NN_INSTR_LOAD, 0, A);
    add_step(self, &self->body, NN_INSTR_YIELD, 1, 0);
    self->launch.body = &self->body;
    self->launch.attribute_count = 2;
    self->launch.attributes = attributes;
    add_epilogue(self);
}

static void describe_quotients(gpu_sample *self)
{
    self->body = begin_program(self, A, GPU_SAMPLE_OPERANDS, 0);
    add_step(self, &self->body, NN_INSTR_LOAD, 0, A);
    add_step(self, &self->body, NN_INSTR_LOAD, 0, B);
    add_step(self, &self->body, NN_INSTR_DIV, 2, 0);
    add_step(self, &self->body, NN_INSTR_STORE, 1, RESULT);
    self->launch.body = &self->body;
}

static void describe_later_rows(gpu_sample *self)
{
    nn_view *operands = self->operands;
    int64_t rows = operands[RESULT].sizes[0];
    nn_number distance = {.integer = operands[A].sizes[1]};
    operands[RESULT] =
        gpu_dense(operands[RESULT], 4, (int64_t[]){1, rows, 1, operands[RESULT].sizes[1]});
    operands[A] = gpu_dense(operands[A], 4, operands[RESULT].sizes);
    operands[B] = gpu_dense(operands[B], 3, (int64_t[]){1, 1, rows});
    const nn_view *views[] = {&operands[A], &operands[A], &operands[A], &operands[RESULT],
                              &operands[B]};
    memcpy(self->attended, views, sizeof views);
    self->attributes[NN_ATTENTION_CAUSAL].integer = 1;
    self->attributes[NN_ATTENTION_FEATURES].integer = NN_ATTENTION_WINDOWED;
    self->attributes[NN_ATTENTION_DIAGONAL] = self->attributes[NN_ATTENTION_FIRST_DIAGONAL] =
        distance;
    self->launch.input_count = 3;
    self->launch.inputs = self->attended;
    self->launch.output_count = 2;
    self->launch.outputs = self->attended + 3;
    self->launch.attribute_count = sizeof self->attributes / sizeof *self->attributes;
    self->launch.attributes = self->attributes;
    self->launch.rough_products = true;
}

static const struct {
    const char *kernel;
    void (*describe)(gpu_sample *self);
} kinds[] = {[GPU_PRODUCT] = {"matmul", describe_product},
             [GPU_ROW_SUMS] = {"reduce", describe_row_sums},
             [GPU_QUOTIENTS] = {"map", describe_quotients},
             [GPU_LATER_ROWS] = {"attention", describe_later_rows}};

void gpu_sample_describe(gpu_sample *sample, gpu_problem problem)
{
    bool sums = problem.kind != GPU_QUOTIENTS;
    *sample = (gpu_sample){
        .operands = {matrix(A, problem.dtype, problem.rows, sums ? problem.depth : problem.columns),
                     matrix(B, problem.dtype, sums ? problem.depth : problem.rows, problem.columns),
                     matrix(RESULT, gpu_register_type(problem.dtype), problem.rows,
                            problem.columns)},
        .views = {&sample->operands[A], &sample->operands[B], &sample->operands[RESULT]},
        .launch.size = sizeof(nn_launch),
        .launches = {&sample->launch},
        .plan = {.size = sizeof(nn_plan),
                 .launch_count = 1,
                 .slot_count = GPU_SAMPLE_OPERANDS,
                 .first_commit = 1,
                 .launches = sample->launches}};
    while (strcmp(gpu_kernel_of(&sample->launch)->name, kinds[problem.kind].kernel) != 0)
        sample->launch.kernel++;
    kinds[problem.kind].describe(sample);
}

// ---- Running ------------------------------------------------------------------------------------

static void store_number(void *elements, nn_dtype dtype, int64_t index, int32_t number)
{
    float value = (float)number;
    uint32_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    if (dtype == NN_F64)
        ((double *)elements)[index] = number;
    else if (dtype == NN_F32)
        ((float *)elements)[index] = value;
    else if (dtype == NN_BF16 || number == 0)
        ((uint16_t *)elements)[index] = (uint16_t)(bits >> 16);
    else // f16 has 13 bits less of fraction, and its exponent's bias is lower by 112
        ((uint16_t *)elements)[index] =
            (uint16_t)((bits >> 16 & 0x8000) | (((bits & INT32_MAX) >> 13) - (112 << 10)));
}

// The result starts as NaNs, so that a kernel that writes nothing is wrong.
static nn_status upload(nn_queue *queue, gpu_sample *self, int32_t operand, gpu_filler *fill)
{
    const nn_view *view = &self->operands[operand];
    int64_t count = gpu_element_count(view);
    int64_t bytes = gpu_divide_up(count * gpu_dtype_bytes(view->dtype), 64) * 64;
    void *elements = malloc((size_t)bytes);
    if (!elements)
        return gpu_out_of_memory(queue->host);
    memset(elements, 0xff, (size_t)bytes);
    for (int64_t i = 0; i < count && operand != RESULT; i++)
        store_number(elements, view->dtype, i, fill(operand, i));
    nn_status status = gpu_allocate(queue, bytes, &self->buffers[operand]);
    if (status == NN_OK)
        status = api_write(queue->device, self->buffers[operand], elements, bytes);
    free(elements);
    return status;
}

nn_status gpu_sample_open(nn_queue *queue, const gpu_traits *traits, gpu_sample *sample,
                          gpu_filler *fill)
{
    nn_status status = gpu_prepare_for(queue, traits, &sample->plan, &sample->prepared);
    for (int32_t i = 0; i < GPU_SAMPLE_OPERANDS && status == NN_OK; i++)
        status = upload(queue, sample, i, fill);
    return status;
}

void gpu_sample_close(nn_queue *queue, gpu_sample *sample)
{
    if (sample->prepared)
        gpu_discard(queue, sample->prepared);
    for (int32_t i = 0; i < GPU_SAMPLE_OPERANDS; i++)
        if (sample->buffers[i])
            api_release(queue->device, sample->buffers[i]);
}

nn_status gpu_sample_run(nn_queue *queue, gpu_sample *sample)
{
    gpu_counters counters = queue->counters; // which count only a program's own work
    nn_run run = {.size = sizeof run, .buffers = sample->buffers};
    nn_status status = gpu_run(queue, sample->prepared, &run);
    queue->counters = counters;
    return status == NN_OK ? api_wait(queue->device) : status;
}

nn_status gpu_sample_read(nn_queue *queue, gpu_sample *sample, double *results)
{
    const nn_view *view = &sample->operands[RESULT];
    int64_t count = gpu_element_count(view);
    nn_status status = api_read(queue->device, results, sample->buffers[RESULT],
                                count * gpu_dtype_bytes(view->dtype));
    nn_status waited = api_wait(queue->device);
    for (int64_t i = count - 1; i >= 0 && view->dtype == NN_F32; i--) {
        float value = 0;
        memcpy(&value, (char *)results + i * sizeof value, sizeof value);
        results[i] = value;
    }
    return status == NN_OK ? waited : status;
}
