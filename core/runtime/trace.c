// A trace: one call of a compiled step's function, recorded as a plan with what to bind to it.
#include "runtime/trace.h"

#include "ops/internal.h"
#include "runtime/evaluate.h"

// Stand-ins for the inputs, as handles of the current level.
static void add_placeholders(nn_context *nn, trace *self, const nn_tensor *inputs, int32_t count,
                             nn_tensor *placeholders)
{
    for (int32_t i = 0; i < count; i++) {
        node *given = node_of(nn, inputs[i]);
        if (!given)
            return;
        bool is_number = is_plain_number(given);
        bool weak = given->weak;
        given = node_unrounded(given);
        self->inputs[i] = (traced_input){given->type, is_number, weak, .ordinal = NN_NONE};
        const op_def *op = is_number ? &op_traced_number : &op_placeholder;
        node *made = node_create(nn, op, &given->type, 1, NULL, 0, given->attributes, is_number);
        if (made)
            made->weak = is_number && weak;
        placeholders[i] = handle_create(nn, made, NULL, nn->level);
        if (weak && !is_number)
            placeholders[i] = as_number(placeholders[i]);
    }
}

// The target that stores an output over the input that it updates.
static target update_of(nn_context *nn, nn_tensor output, node *old, int32_t index)
{
    node *fresh = node_of(nn, add_alias(nn, &op_detach, output)); // outputs may be one node
    if (fresh && !type_equal(&fresh->type, &old->type))
        fail(nn, fresh->type.dtype == old->type.dtype ? NN_ERROR_SHAPE : NN_ERROR_DTYPE,
             "output %d is %s, and the variable that it updates is %s", index,
             type_text(&fresh->type).text, type_text(&old->type).text);
    return (target){.value = fresh, .old = old};
}

static void add_targets(nn_context *nn, trace *self, const traced_function *step,
                        const nn_tensor *outputs, node *const *placeholders)
{
    outline *wanted = &nn->evaluator->wanted;
    wanted->targets.count = 0;
    for (int32_t i = 0; i < step->output_count; i++) {
        if (!is_given(outputs[i]))
            fail(nn, NN_ERROR_ARGUMENT, "the function did not set output %d", i);
        node *output = node_of(nn, outputs[i]);
        if (!output)
            return;
        bool is_empty = node_is_empty(output);
        self->outputs[i].type = output->type;
        self->outputs[i].target = is_empty ? NN_NONE : wanted->targets.count;
        target goal = i < step->updated_count ? update_of(nn, outputs[i], placeholders[i], i)
                                              : (target){.value = output};
        if (!is_usable(nn) || (!is_empty && !LIST_PUSH(&nn->memory, wanted->targets, goal)))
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
        self->variables[self->variable_count++] = (traced_variable){
            subject, leaf, subject->assigned && leaf != NN_NONE, subject->has_gradient};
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
        self->inputs[i].has_gradient = placeholders[i]->has_gradient;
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

static void record_sources(nn_context *nn, trace *self, traced_output *output, nn_tensor built,
                           node *const *placeholders, int32_t count)
{
    output->reaches = region_allocate(&self->memory, (size_t)count, sizeof(bool));
    output->sources = trail_create(nn, INT64_MAX);
    if (!is_usable(nn))
        return;
    trail_add(nn, output->sources, trail_of(nn, node_of(nn, built)));
    int64_t mark = trail_new_mark(nn);
    trail_mark_sources(output->sources, mark, true, 0);
    for (int32_t i = 0; i < count; i++)
        output->reaches[i] = trail_is_marked(placeholders[i]->trail, mark);
}

static void record(nn_context *nn, trace *self, const traced_function *step, nn_tensor *handles,
                   node **placeholders)
{
    nn_tensor *outputs = handles + step->input_count;
    for (int32_t i = 0; i < step->input_count; i++) // the function may release the handles
        placeholders[i] = node_retain(node_unrounded(node_of(nn, handles[i])));
    call inside = call_begin(nn, NULL);
    nn->tracing = true;
    nn->trace_began = nn->node_serial;
    step->function(step->user, handles, outputs);
    settle_draws(nn);
    nn->call_name = "call";
    add_targets(nn, self, step, outputs, placeholders);
    for (int32_t i = 0; i < step->output_count && is_usable(nn); i++, self->output_count++)
        if (i >= step->updated_count)
            record_sources(nn, self, &self->outputs[i], outputs[i], placeholders,
                           step->input_count);
    nn->tracing = false;
    outline *wanted = &nn->evaluator->wanted;
    if (is_usable(nn) && outline_build(nn, wanted, true) && store_constants(nn)) {
        add_targets(nn, self, step, outputs, placeholders);
        outline_build(nn, wanted, true);
    }
    if (is_usable(nn))
        record_bindings(nn, self, placeholders, step->input_count);
    if (is_usable(nn) && wanted->targets.count > 0)
        self->work = plan_for(nn, wanted);
    call_end(inside);
    for (int32_t i = 0; i < step->input_count; i++)
        node_release(nn, placeholders[i]);
}

static int64_t count_held_bytes(const trace *self)
{
    int64_t bytes = region_bytes(&self->memory) + (self->work ? self->work->held_bytes : 0);
    for (int32_t i = 0; i < self->leaf_count; i++)
        if (self->constants[i] && self->constants[i]->references == 1)
            bytes += self->constants[i]->bytes;
    return bytes;
}

trace *trace_create(nn_context *nn, const traced_function *step, const nn_tensor *inputs)
{
    trace *self = heap_allocate(&nn->memory, 1, sizeof *self);
    if (!self)
        return NULL;
    region *memory = &self->memory;
    size_t input_count = (size_t)step->input_count;
    size_t output_count = (size_t)step->output_count;
    *self = (trace){.memory = {.memory = &nn->memory}, .epoch = nn->trace_epoch};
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
    for (int32_t i = 0; i < self->output_count; i++)
        trail_shorten(nn, self->outputs[i].sources);
    nn->draws = 0;
    while (nn->modes.count > 0) {
        const mode_use *use = &nn->modes.items[--nn->modes.count];
        *use->mode = use->before;
    }
    table_free(&nn->memory, &nn->mode_positions);
    if (is_usable(nn)) {
        self->held_bytes = count_held_bytes(self);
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
    for (int32_t i = 0; i < self->output_count; i++)
        trail_disown(nn, self->outputs[i].sources);
    plan_release(nn, self->work);
    region_free(&self->memory);
    heap_free(&nn->memory, self);
}
