// Tasks for the values that are not element-wise: reductions, kernels and assemblies.
#include "plan/planner.h"

#include "ops/definitions.h"

#include <stdlib.h>
#include <string.h>

// An epilogue that only stores the kernel's result.
static program plain_epilogue(planner *p, const nn_shape *shape, const access *place)
{
    step result = {.opcode = NN_INSTR_RESULT, .type = dtype_register(place->dtype)};
    program tail = formula_of_step(p, shape, result);
    program_store(p, &tail, 0, place);
    return tail;
}

// ---- Reductions ---------------------------------------------------------------------------------

// Moves the reduced axes to the end, drops the axes of size 1, and counts the reduced ones.
static int32_t arrange_body(planner *p, program *body, uint32_t mask, axis_order kept_order,
                            axis_order reduced_order)
{
    axis_order order = row_major;
    int32_t placed = 0;
    int32_t reduced_count = 0;
    nn_shape shape = {0};
    for (uint32_t reduced = 0; reduced <= 1; reduced++) {
        for (int32_t i = 0; i < body->shape.rank; i++) {
            int32_t axis = (reduced ? reduced_order : kept_order).axes[i];
            if ((mask >> axis & 1) != reduced)
                continue;
            order.axes[placed++] = axis;
            if (body->shape.sizes[axis] == 1)
                continue;
            shape.sizes[shape.rank++] = body->shape.sizes[axis];
            reduced_count += (int32_t)reduced;
        }
    }
    *body = program_permuted(p, body, order);
    program_reshape(p, body, &shape);
    return reduced_count;
}

program fuse_reduce(planner *p, value *subject)
{
    value *input = subject->inputs[0];
    const nn_shape *shape = &subject->type.shape;
    nn_reduction reduction = (nn_reduction)subject->attributes[0].integer;
    uint32_t mask = (uint32_t)subject->attributes[1].integer;
    bool finds_position = reduction == NN_REDUCE_ARGMIN || reduction == NN_REDUCE_ARGMAX;
    if (shape_equal(shape, &input->type.shape)) {
        step zero = {.opcode = NN_INSTR_CONSTANT, .type = subject->type.dtype};
        return finds_position ? formula_of_step(p, shape, zero) : input->formula;
    }
    if (program_has_shift(&input->formula) || !formula_fits(p, &input->formula, 2))
        store_value(p, input, false); // leaves room for the store and a workspace
    program body = input->formula;
    axis_order order = program_order(&body);
    int32_t reduced_count = arrange_body(p, &body, mask, order, finds_position ? row_major : order);
    if (reduced_count == NN_MAX_RANK) { // no axis is left for the result
        nn_shape line = NN_SHAPE(shape_count(&body.shape));
        body = formula_of_access(p, &input->type.shape, store_value(p, input, true));
        program_reshape(p, &body, &line);
        reduced_count = 1;
    }
    step yield = {NN_INSTR_YIELD, body.steps[body.result].type, 1, {body.result}, {0}, NULL};
    program_add(p, &body, yield);

    const access *place = access_create(p, subject->type.dtype, shape, order);
    task *reduce = task_create(p, TASK_REDUCE, 0);
    reduce->parts[PART_BODY] = body;
    reduce->parts[PART_TAIL] = plain_epilogue(p, shape, place);
    arrange_body(p, &reduce->parts[PART_TAIL], mask, order, order);
    reduce->attribute_count = 2;
    reduce->attributes = scratch(p, 1 + MAX_ACCUMULATORS, sizeof(nn_number));
    reduce->attributes[0].integer = reduced_count;
    reduce->attributes[1].integer = reduction;
    add_task(p, reduce);
    return formula_of_access(p, shape, place);
}

// ---- Kernels ------------------------------------------------------------------------------------

// The inputs that follow the task's own are numbers, which stand for some of its attributes.
static void take_scalar_attributes(planner *p, task *work, const value *subject)
{
    value *const *next = subject->inputs + work->input_count;
    work->attributes = scratch(p, work->attribute_count, sizeof *work->attributes);
    work->attribute_scalars = scratch(p, work->attribute_count, sizeof *work->attribute_scalars);
    for (int32_t i = 0; i < work->attribute_count; i++) {
        const value *number = subject->op->scalar_attributes >> i & 1 ? *next++ : NULL;
        bool is_data = number && number->op->form == FORM_SCALAR;
        work->attributes[i] = number && !is_data ? number->attributes[0] : subject->attributes[i];
        work->attribute_scalars[i] = is_data ? add_run_scalar(p, number->scalar) : NN_NONE;
    }
}

// A task with new buffers for its results, and no inputs yet.
static task *kernel_task(planner *p, const value *subject)
{
    const op_def *op = subject->op;
    int32_t input_count = subject->input_count - (subject->op == &op_scatter) -
                          __builtin_popcount(op->scalar_attributes);
    int32_t output_count = op->has_epilogue ? 0 : subject->result_count;
    task *work = task_create(p, TASK_KERNEL, input_count + output_count);
    work->kernel = subject->kernel;
    work->input_count = input_count;
    work->attribute_count = subject->attribute_count;
    work->attributes = subject->attributes;
    if (op->scalar_attributes)
        take_scalar_attributes(p, work, subject);
    work->origin = subject->origin;
    work->rough = subject->rough;
    work->can_fault = op->can_fault;
    work->explain_fault = op->explain_fault;
    for (int32_t i = 0; i < subject->result_count; i++) {
        const tensor_type *type = subject->results ? &subject->results[i] : &subject->type;
        const access *place = access_create(p, type->dtype, &type->shape, row_major);
        if (op->has_epilogue)
            work->parts[PART_TAIL] = plain_epilogue(p, &type->shape, place);
        else
            work->parts[PART_OPERANDS + input_count + i] =
                formula_of_step(p, &type->shape, (step){.opcode = NN_INSTR_STORE, .place = place});
    }
    return work;
}

bool device_takes(planner *p, const value *subject)
{
    task *trial = kernel_task(p, subject);
    for (int32_t i = 0; i < trial->input_count; i++) {
        const tensor_type *type = &subject->inputs[i]->type;
        trial->parts[PART_OPERANDS + i] = formula_of_access(
            p, &type->shape, access_create(p, type->dtype, &type->shape, row_major));
    }
    const device *target = &p->nn->device;
    const nn_kernel *kernel = target->plugin.kernels[subject->kernel];
    return task_fits(p, trial) &&
           (!kernel->supports || kernel->supports(target->queue, trial_launch(p, trial)));
}

static const access *operand_access(planner *p, value *input, char layout)
{
    const nn_shape *shape = &input->type.shape;
    const access *place = value_in_memory(input);
    if (layout != 'r')
        return store_value(p, input, layout == 'd');
    bool has_rows = place && (shape->rank == 0 || shape->sizes[shape->rank - 1] == 1 ||
                              place->strides[shape->rank - 1] == 1);
    return has_rows ? place : store_value(p, input, true);
}

program kernel_output(planner *p, const task *work, int32_t index)
{
    const program *output = &work->parts[PART_OPERANDS + work->input_count + index];
    output = output->count ? output : &work->first_output;
    return formula_of_access(p, &output->shape, output->steps[0].place);
}

program fuse_kernel(planner *p, value *subject)
{
    task *work = kernel_task(p, subject);
    for (int32_t i = 0; i < work->input_count; i++) {
        value *input = subject->inputs[i];
        work->parts[PART_OPERANDS + i] = formula_of_access(
            p, &input->type.shape, operand_access(p, input, layout_of(subject->op, i)));
    }
    if (subject->patched)
        aim_patch(p, subject, work);
    const program *tail = &work->parts[PART_TAIL];
    program formula = tail->count ? formula_of_access(p, &tail->shape, tail->steps[1].place)
                                  : kernel_output(p, work, 0);
    if (subject->op == &op_scatter && !subject->patched) {
        store_formula(p, &subject->inputs[2]->formula, formula_as_load(&formula), false);
        work->overwrites = true;
    }
    if (!tail->count && subject->op->decompose && kernel_row(p, work->kernel).takes_epilogue) {
        program *output = &work->parts[PART_OPERANDS + work->input_count];
        work->first_output = *output;
        work->parts[PART_TAIL] = plain_epilogue(p, &output->shape, output->steps[0].place);
        output->count = 0;
    }
    subject->work = work;
    if (!subject->patched || is_early_patch(subject))
        add_task(p, work);
    return formula;
}

// ---- Assemblies ---------------------------------------------------------------------------------

typedef struct span {
    int64_t start;
    int64_t count;
} span;

static int by_start(const void *a, const void *b)
{
    int64_t first = ((const span *)a)->start;
    int64_t second = ((const span *)b)->start;
    return (first > second) - (first < second);
}

static void fill_zeros(planner *p, const program *whole, int32_t axis, span gap)
{
    if (gap.count <= 0)
        return;
    program part = program_sliced(p, whole, axis, gap.start, gap.count, 1, NN_NONE);
    step zero = {.opcode = NN_INSTR_CONSTANT, .type = part.steps[0].type};
    program zeros = formula_of_step(p, &part.shape, zero);
    store_formula(p, &zeros, part.steps[0].place, false);
}

static void fill_gaps(planner *p, const program *whole, int32_t axis, span *parts, int32_t count)
{
    qsort(parts, (size_t)count, sizeof *parts, by_start);
    int64_t covered = 0;
    for (int32_t i = 0; i < count; i++) {
        fill_zeros(p, whole, axis, (span){covered, parts[i].start - covered});
        covered = parts[i].start + parts[i].count;
    }
    fill_zeros(p, whole, axis, (span){covered, whole->shape.sizes[axis] - covered});
}

// Moves a part that has a temporary to itself into the assembly, if it is laid out the same there.
static bool adopt_part(planner *p, const value *part, const access *window)
{
    const access *place = value_in_memory(part);
    if (!p->nn->options.fuse || !access_is_full(place, &part->type.shape) ||
        place->dtype != window->dtype)
        return false;
    buffer *memory = place->memory;
    int64_t offset = window->offset * (int64_t)nn_dtype_size(window->dtype);
    if (memory->slot != NN_NONE || memory->parent || memory->stands_alone ||
        memory->bytes != type_bytes(&part->type) || offset % p->limits.alignment != 0 ||
        memcmp(place->strides, window->strides, sizeof place->strides) != 0)
        return false;
    memory->parent = window->memory;
    memory->offset = offset;
    if (memory->parent->writer < memory->writer)
        memory->parent->writer = memory->writer;
    return true;
}

static bool loads_from(const program *formula, const buffer *memory)
{
    for (int32_t i = 0; i < formula->count; i++)
        if (formula->steps[i].place && formula->steps[i].place->memory == memory)
            return true;
    return false;
}

// Has a kernel store an output straight into the assembly, if nothing else uses that output.
static bool redirect_part(planner *p, const value *whole, int32_t index, const access *window)
{
    const value *part = whole->inputs[index];
    const access *place = value_in_memory(part);
    if (!p->nn->options.fuse || !place || place->memory->writer == NN_NONE ||
        place->memory->is_shared || place->dtype != window->dtype)
        return false;
    int32_t writer = place->memory->writer;
    task *host = p->tasks.items[writer];
    if (host->kind != TASK_KERNEL || !kernel_row(p, host->kernel).strided_outputs)
        return false;
    for (int32_t i = 0; i < whole->input_count; i++)
        if (i != index && loads_from(&whole->inputs[i]->formula, place->memory))
            return false;
    program copy = part->formula;
    program_store(p, &copy, copy.result, window);
    if (!redirect_output(p, host, &copy))
        return false;
    window->memory->writer = writer > window->memory->writer ? writer : window->memory->writer;
    return true;
}

program fuse_assemble(planner *p, value *subject)
{
    const nn_shape *shape = &subject->type.shape;
    int32_t axis = (int32_t)subject->attributes[PARTS_AXIS].integer;
    int64_t stride = subject->attributes[PARTS_STEP].integer;
    int32_t count = subject->attribute_count - PARTS_STARTS;
    int32_t shift = subject->input_count > count ? subject->inputs[count]->scalar.ordinal : NN_NONE;
    axis_order order = row_major;
    if (count > 0 && !subject->needs_dense)
        order = subject->wanted_order ? *subject->wanted_order
                                      : program_order(&subject->inputs[0]->formula);
    program whole =
        formula_of_access(p, shape, access_create(p, subject->type.dtype, shape, order));
    // Where the gaps are scattered or not known yet, the parts go on top of zeros.
    bool overwrites = stride != 1 || shift != NN_NONE;
    if (overwrites)
        fill_zeros(p, &whole, axis, (span){0, shape->sizes[axis]});
    span *parts = scratch(p, count, sizeof *parts);
    int32_t part_count = 0;
    for (int32_t i = 0; i < count; i++) {
        const value *input = subject->inputs[i];
        span part = {subject->attributes[PARTS_STARTS + i].integer, input->type.shape.sizes[axis]};
        if (part.count == 0)
            continue;
        parts[part_count++] = part;
        program window = program_sliced(p, &whole, axis, part.start, part.count, stride, shift);
        const access *place = window.steps[0].place;
        if (overwrites || !(adopt_part(p, input, place) || redirect_part(p, subject, i, place)))
            store_formula(p, &input->formula, place, overwrites);
    }
    if (!overwrites)
        fill_gaps(p, &whole, axis, parts, part_count);
    return whole;
}
