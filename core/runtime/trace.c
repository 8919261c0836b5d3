// A trace: one call of a compiled step's function, recorded as a plan with what to bind to it.
#include "runtime/trace.h"

#include "runtime/evaluate.h"

// Stand-ins for the inputs, as handles of the current level.
static void add_placeholders(nn_context *nn, trace *self, const nn_tensor *inputs, int32_t count,
                             nn_tensor *placeholders)
{
    for (int32_t i = 0; i < count; i++) {
        const node *given = node_of(nn, inputs[i]);
        if (!given)
            return;
        bool is_number = is_plain_number(given);
        self->inputs[i] = (traced_input){given->type, is_number, given->weak, NN_NONE};
        const op_def *op = is_number ? &op_traced_number : &op_placeholder;
        node *made = node_create(nn, op, &given->type, 1, NULL, 0, given->attributes, is_number);
        if (made)
            made->weak = is_number && given->weak;
        placeholders[i] = handle_create(nn, made, NULL, nn->level);
    }
}

static void add_targets(nn_context *nn, trace *self, const nn_tensor *outputs, int32_t count)
{
    outline *wanted = &nn->evaluator->wanted;
    wanted->targets.count = 0;
    for (int32_t i = 0; i < count; i++) {
        if (!is_given(outputs[i]))
            fail(nn, NN_ERROR_ARGUMENT, "the function did not set output %d", i);
        node *output = node_of(nn, outputs[i]);
        if (!output)
            return;
        bool is_empty = node_is_empty(output);
        self->outputs[i] =
            (traced_output){output->type, is_empty ? NN_NONE : wanted->targets.count};
        if (!is_empty && !LIST_PUSH(&nn->memory, wanted->targets, (target){.value = output}))
            return;
    }
    for (int32_t i = 0; i < nn->touched.count; i++) {
        variable *subject = nn->touched.items[i];
        if (!subject->assigned || node_is_empty(subject->assigned))
            continue;
        target commit = {.value = subject->assigned, .old = variable_placeholder(nn, subject)};
        if (!commit.old || !LIST_PUSH(&nn->memory, wanted->targets, commit))
            return;
    }
}

// Returns how many of them are leaves.
static int32_t record_variables(nn_context *nn, trace *self)
{
    int32_t leaves = 0;
    for (int32_t i = 0; i < nn->touched.count; i++) {
        variable *subject = nn->touched.items[i];
        int32_t leaf = outline_ordinal(nn, &nn->evaluator->wanted, subject->placeholder);
        subject->references++;
        self->variables[self->variable_count++] =
            (traced_variable){subject, leaf, subject->assigned && leaf != NN_NONE};
        leaves += leaf != NN_NONE;
    }
    return leaves;
}

static void record_bindings(nn_context *nn, trace *self, node *const *placeholders, int32_t count)
{
    const outline *wanted = &nn->evaluator->wanted;
    region *memory = &self->memory;
    self->variables = region_allocate(memory, (size_t)nn->touched.count, sizeof *self->variables);
    self->constants = region_allocate(memory, (size_t)wanted->leaves.count, sizeof(storage *));
    self->scalars = region_allocate(memory, (size_t)wanted->scalars.count, sizeof(nn_number));
    self->modes = region_copy(memory, nn->modes.items, (size_t)nn->modes.count, sizeof(mode_use));
    if (!is_usable(nn))
        return;
    self->mode_count = nn->modes.count;
    self->leaf_count = wanted->leaves.count;
    int32_t bound = record_variables(nn, self);
    for (int32_t i = 0; i < count; i++) {
        self->inputs[i].ordinal = outline_ordinal(nn, wanted, placeholders[i]);
        bound += self->inputs[i].ordinal != NN_NONE && !self->inputs[i].is_number;
    }
    for (int32_t i = 0; i < wanted->leaves.count; i++) {
        storage *constant = wanted->leaves.items[i]->storage;
        self->constants[i] = constant ? storage_retain(constant) : NULL;
        bound += constant != NULL;
    }
    for (int32_t i = 0; i < wanted->scalars.count; i++)
        self->scalars[i] = wanted->scalars.items[i]->attributes[0];
    if (bound != wanted->leaves.count)
        fail(nn, NN_ERROR_STATE, "the function uses a tensor that was made in another trace");
}

static void record(nn_context *nn, trace *self, const traced_function *step, nn_tensor *handles,
                   node **placeholders)
{
    nn_tensor *outputs = handles + step->input_count;
    for (int32_t i = 0; i < step->input_count; i++)
        placeholders[i] = node_retain(node_of(nn, handles[i])); // the function may release them
    call inside = call_begin(nn, NULL);
    nn->tracing = true;
    step->function(step->user, handles, outputs);
    settle_draws(nn);
    nn->call_name = "call";
    add_targets(nn, self, outputs, step->output_count);
    nn->tracing = false;
    outline *wanted = &nn->evaluator->wanted;
    if (is_usable(nn) && outline_build(nn, wanted, true))
        record_bindings(nn, self, placeholders, step->input_count);
    if (is_usable(nn) && wanted->targets.count > 0)
        self->work = plan_for(nn, wanted);
    call_end(inside);
    for (int32_t i = 0; i < step->input_count; i++)
        node_release(nn, placeholders[i]);
}

trace *trace_create(nn_context *nn, const traced_function *step, const nn_tensor *inputs)
{
    trace *self = heap_allocate(&nn->memory, 1, sizeof *self);
    if (!self)
        return NULL;
    region *memory = &self->memory;
    size_t input_count = (size_t)step->input_count;
    size_t output_count = (size_t)step->output_count;
    *self = (trace){.memory = {&nn->memory, NULL}, .epoch = nn->trace_epoch};
    self->inputs = region_allocate(memory, input_count, sizeof *self->inputs);
    self->outputs = region_allocate(memory, output_count, sizeof *self->outputs);
    nn_tensor *handles = region_allocate(memory, input_count + output_count, sizeof *handles);
    node **placeholders = region_allocate(memory, input_count, sizeof *placeholders);
    call c = call_begin(nn, "call");
    add_placeholders(nn, self, inputs, step->input_count, handles);
    if (is_usable(nn))
        record(nn, self, step, handles, placeholders);
    call_end(c);
    variables_cancel_all(nn);
    nn->draws = 0;
    while (nn->modes.count > 0) {
        const mode_use *use = &nn->modes.items[--nn->modes.count];
        *use->mode = use->before;
    }
    if (is_usable(nn)) {
        nn->counters.traces++;
        return self;
    }
    trace_destroy(nn, self);
    return NULL;
}

void trace_destroy(nn_context *nn, trace *self)
{
    for (int32_t i = 0; i < self->variable_count; i++)
        variable_release(nn, self->variables[i].subject);
    for (int32_t i = 0; i < self->leaf_count; i++)
        pool_release(&nn->pool, self->constants[i]);
    plan_release(nn, self->work);
    region_free(&self->memory);
    heap_free(&nn->memory, self);
}
