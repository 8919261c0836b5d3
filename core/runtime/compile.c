// Compiled steps: finding the trace for a call, and replaying it.
#include "runtime/evaluate.h"
#include "runtime/journal.h"
#include "runtime/run.h"
#include "runtime/trace.h"

#include <nngrad/inspect.h>

#include <string.h>

enum { MOST_TRACES = 256 };

struct nn_compiled {
    owned link;
    nn_context *nn;
    traced_function traced;
    bool is_running;
    int32_t trace_count;
    int64_t held_bytes;         // by those
    trace *traces[MOST_TRACES]; // the most recently used first
    node *arguments[];          // of the current replay, each with a reference
};

static void drop_oldest_trace(nn_compiled *step)
{
    trace *oldest = step->traces[--step->trace_count];
    step->held_bytes -= oldest->held_bytes;
    trace_destroy(step->nn, oldest);
}

static void destroy_step(owned *link)
{
    nn_compiled *step = (nn_compiled *)link;
    owned_remove(step->nn, link);
    while (step->trace_count > 0)
        drop_oldest_trace(step);
    heap_free(&step->nn->memory, step);
}

nn_compiled *nn_compile_update(nn_context *nn, nn_function function, void *user,
                               int32_t input_count, int32_t output_count, int32_t updated_count)
{
    if (is_usable(nn) && (!function || input_count < 0 || output_count < 0 || updated_count < 0))
        error_set(&nn->error, NN_ERROR_ARGUMENT,
                  "compile: needs a function, and counts that are not negative");
    if (is_usable(nn) && (updated_count > input_count || updated_count > output_count))
        error_set(&nn->error, NN_ERROR_ARGUMENT,
                  "compile: %d inputs and %d outputs are too few to update %d variables",
                  input_count, output_count, updated_count);
    if (!is_usable(nn))
        return NULL;
    nn_compiled *step =
        heap_allocate(&nn->memory, 1, sizeof *step + (size_t)input_count * sizeof(node *));
    if (!step)
        return NULL;
    owned_add(nn, &step->link, destroy_step);
    step->nn = nn;
    step->traced = (traced_function){function, user, input_count, output_count, updated_count};
    return step;
}

nn_compiled *nn_compile(nn_context *nn, nn_function function, void *user, int32_t input_count,
                        int32_t output_count)
{
    return nn_compile_update(nn, function, user, input_count, output_count, 0);
}

void nn_compiled_destroy(nn_compiled *step)
{
    if (step && step->is_running)
        error_set(&step->nn->error, NN_ERROR_STATE, "compiled_destroy: the step is being traced");
    else if (step)
        destroy_step(&step->link);
}

// ---- Finding a trace ----------------------------------------------------------------------------

static bool matches(const nn_compiled *step, const trace *candidate)
{
    for (int32_t i = 0; i < step->traced.input_count; i++) {
        const traced_input *traced = &candidate->inputs[i];
        node *given = step->arguments[i];
        if (!type_equal(&traced->type, &node_unrounded(given)->type) ||
            traced->weak != given->weak || traced->is_number != is_plain_number(given))
            return false;
    }
    for (int32_t i = 0; i < candidate->mode_count; i++)
        if (candidate->modes[i].read && *candidate->modes[i].mode != candidate->modes[i].before)
            return false;
    return true;
}

static trace *trace_for(nn_compiled *step, const nn_tensor *inputs)
{
    nn_context *nn = step->nn;
    // The oldest traces are the first to be out of date.
    while (step->trace_count > 0 && step->traces[step->trace_count - 1]->epoch != nn->trace_epoch)
        drop_oldest_trace(step);
    int32_t position = 0;
    while (position < step->trace_count && !matches(step, step->traces[position]))
        position++;
    trace *found = position < step->trace_count ? step->traces[position] : NULL;
    if (!found) {
        step->is_running = true;
        found = trace_create(nn, &step->traced, inputs);
        step->is_running = false;
        if (!found)
            return NULL;
        step->held_bytes += found->held_bytes;
        while (step->trace_count == MOST_TRACES ||
               is_over_budget(nn, step->trace_count + 1, step->held_bytes))
            drop_oldest_trace(step);
        position = step->trace_count++;
    }
    memmove(step->traces + 1, step->traces, (size_t)position * sizeof found);
    return step->traces[0] = found;
}

// ---- Replaying ----------------------------------------------------------------------------------

static const variable *read_by_trace(nn_context *nn, const void *list, int32_t index)
{
    (void)nn;
    const traced_variable *used = (const traced_variable *)list + index;
    return used->leaf != NN_NONE ? used->subject : NULL;
}

// Gives a variable a copy of its value if anything else can see the one that it has.
static bool make_exclusive(nn_context *nn, variable *subject)
{
    node *shared = subject->stored;
    journal_note(nn, subject);
    if (shared->references == 1 && shared->storage->references == 1)
        return is_usable(nn);
    device *target = &nn->device;
    int64_t bytes = type_bytes(&subject->type);
    storage *copy = pool_acquire(&nn->pool, bytes);
    if (copy)
        device_check(target, target->plugin.copy(target->queue, copy->buffer,
                                                 shared->storage->buffer, bytes));
    node *own = data_node(nn, &subject->type, copy);
    if (!own)
        return false;
    own->variable = subject->identity;
    own->trail = trail_own(subject->trail);
    subject->stored = own;
    node_release(nn, shared);
    return true;
}

static bool bind_leaves(nn_compiled *step, trace *self)
{
    nn_context *nn = step->nn;
    storage **leaves = self->work->leaves;
    if (!store_first_values(nn, read_by_trace, self->variables, self->variable_count))
        return false;
    for (int32_t i = 0; i < self->leaf_count; i++) {
        leaves[i] = self->constants[i];
        if (leaves[i] && leaves[i]->poisoned)
            fail(nn, NN_ERROR_INDEX,
                 "call: the function captured a tensor from a run that met an index out of range "
                 "or a bad matrix");
    }
    for (int32_t i = 0; i < self->variable_count; i++) {
        const traced_variable *used = &self->variables[i];
        if (used->is_assigned && !make_exclusive(nn, used->subject))
            return false;
        if (used->leaf != NN_NONE)
            leaves[used->leaf] = used->subject->stored->storage;
    }
    for (int32_t i = 0; i < step->traced.input_count; i++) {
        int32_t ordinal = self->inputs[i].ordinal;
        if (ordinal != NN_NONE && self->inputs[i].is_number)
            self->scalars[ordinal] = step->arguments[i]->attributes[0];
        else if (ordinal != NN_NONE)
            leaves[ordinal] = node_unrounded(step->arguments[i])->storage;
    }
    return is_usable(nn);
}

// The step's own reverse passes end at its inputs, so they must have nothing to find beyond them.
// What an earlier call computed, such as a recurrent state, is where they are meant to end.
static bool check_inputs(const nn_compiled *step, const trace *self)
{
    nn_context *nn = step->nn;
    for (int32_t i = 0; i < step->traced.input_count; i++) {
        if (!self->inputs[i].has_gradient || !node_is_differentiable(step->arguments[i]))
            continue;
        int64_t mark = trail_new_mark(nn);
        trail_mark_sources(trail_of(nn, step->arguments[i]), mark, false, 0);
        for (int32_t k = 0; k < self->variable_count; k++)
            if (self->variables[k].has_gradient &&
                trail_is_marked(self->variables[k].subject->trail, mark))
                fail(nn, NN_ERROR_ARGUMENT,
                     "input %d was computed from a variable whose gradient the step takes, and no "
                     "gradient flows out of a compiled step: compute it inside, or pass it through "
                     "nn_detach",
                     i);
    }
    return is_usable(nn);
}

static nn_tensor output_handle(const nn_compiled *step, const traced_output *output,
                               storage *result)
{
    nn_context *nn = step->nn;
    node *made = data_node(nn, &output->type, result);
    if (made && nn_dtype_is_float(output->type.dtype) &&
        (made->trail = trail_create(nn, made->serial))) {
        made->trail->is_cut = true;
        trail_add(nn, made->trail, output->sources);
        for (int32_t i = 0; i < step->traced.input_count; i++)
            if (output->reaches[i])
                trail_add(nn, made->trail, trail_of(nn, step->arguments[i]));
    }
    return handle_create(nn, made, NULL, nn->level);
}

static void replay(nn_compiled *step, trace *self, nn_tensor *outputs)
{
    nn_context *nn = step->nn;
    plan *work = self->work;
    if (work && !(bind_leaves(step, self) && run_plan(nn, work, self->scalars)))
        return;
    for (int32_t i = 0; i < self->mode_count; i++)
        if (self->modes[i].written)
            *self->modes[i].mode = self->modes[i].after;
    for (int32_t i = step->traced.updated_count; outputs && i < step->traced.output_count; i++) {
        const traced_output *output = &self->outputs[i];
        storage *result =
            output->target == NN_NONE ? NULL : take_result(nn, work, output->target, true);
        outputs[i] = output_handle(step, output, result);
    }
    if (work)
        release_results(nn, work);
}

// Computes the inputs that are not plain numbers, and all that is pending.
static bool compute_inputs(nn_context *nn, const nn_tensor *inputs, int32_t count)
{
    for (int32_t i = 0; i < count; i++) {
        node *given = node_of(nn, inputs[i]);
        if (given)
            node_pin_storage(node_unrounded(given)); // the next run must not take it away
        if (given && !is_plain_number(given) && !is_computed(nn, given))
            nn_want(inputs[i]);
    }
    if (nn->touched.count || nn->kept.count || nn->wanted.count || nn->draws)
        evaluate_pending(nn);
    return is_usable(nn);
}

// Makes an argument the only way to reach the value of the variable that it updates.
static void claim_argument(nn_compiled *step, int32_t index, nn_tensor input)
{
    nn_context *nn = step->nn;
    variable *subject = variable_of(nn, input);
    if (!subject || node_is_empty(subject->stored))
        return;
    if (subject->stored->walk == nn->walk)
        fail(nn, NN_ERROR_ARGUMENT, "input %d updates a variable that the step has already", index);
    node_release(nn, step->arguments[index]);
    if (is_usable(nn))
        make_exclusive(nn, subject);
    step->arguments[index] = node_retain(subject->stored);
    subject->stored->walk = nn->walk;
}

static bool claim_arguments(nn_compiled *step, const trace *self, const nn_tensor *inputs)
{
    nn_context *nn = step->nn;
    nn->walk++;
    for (int32_t i = 0; i < self->variable_count; i++)
        self->variables[i].subject->stored->walk = nn->walk;
    for (int32_t i = 0; i < step->traced.updated_count; i++)
        claim_argument(step, i, inputs[i]);
    return is_usable(nn);
}

static void call_compiled(nn_compiled *step, const nn_tensor *inputs, nn_tensor *outputs)
{
    nn_context *nn = step->nn;
    int32_t count = step->traced.input_count;
    if (!compute_inputs(nn, inputs, count))
        return;
    for (int32_t i = 0; i < count; i++)
        step->arguments[i] = node_retain(node_of(nn, inputs[i]));
    trace *found = trace_for(step, inputs);
    if (found && check_inputs(step, found) && claim_arguments(step, found, inputs))
        replay(step, found, outputs);
    for (int32_t i = 0; i < count; i++)
        node_release(nn, step->arguments[i]);
}

// The outputs may be the inputs' own array, so the function writes to another.
static void call_inline(nn_compiled *step, const nn_tensor *inputs, nn_tensor *outputs)
{
    nn_context *nn = step->nn;
    int32_t count = step->traced.output_count;
    nn_tensor *results = heap_allocate(&nn->memory, (size_t)count, sizeof *results);
    if (!results)
        return;
    nn->call_name = NULL;
    step->traced.function(step->traced.user, inputs, results);
    nn->call_name = "call";
    int32_t updated_count = step->traced.updated_count;
    for (int32_t i = 0; i < count && updated_count > 0; i++) // a result may be such a variable
        results[i] = handle_of(nn, node_of(nn, results[i]));
    for (int32_t i = 0; i < count; i++)
        if (i < updated_count)
            nn_assign(inputs[i], results[i]);
        else if (checked_slot(nn, results[i]))
            outputs[i] = results[i];
    heap_free(&nn->memory, results);
}

nn_status nn_call(nn_compiled *step, const nn_tensor *inputs, nn_tensor *outputs)
{
    if (!step)
        return NN_ERROR_HANDLE;
    nn_context *nn = step->nn;
    int32_t output_count = outputs ? step->traced.output_count : 0;
    call c = call_begin(nn, "call");
    if ((!inputs && step->traced.input_count > 0) || output_count != step->traced.output_count)
        fail(nn, NN_ERROR_ARGUMENT, "the inputs or the outputs are NULL");
    else if (is_usable(nn) && (is_tracing(nn) || nn->planning))
        call_inline(step, inputs, outputs);
    else if (is_usable(nn))
        call_compiled(step, inputs, outputs);
    for (int32_t i = 0; i < output_count && i < step->traced.updated_count; i++)
        outputs[i] = NN_NO_TENSOR;
    for (int32_t i = 0; i < output_count && !is_usable(nn); i++)
        outputs[i] = invalid_tensor(nn);
    return call_return_all(c, outputs, output_count);
}

nn_status nn_check_call_arrays(const nn_compiled *step, int32_t input_count, int32_t output_count)
{
    if (!step)
        return NN_ERROR_ARGUMENT;
    call c = call_begin(step->nn, "call");
    if (input_count < step->traced.input_count || output_count < step->traced.output_count)
        fail(c.nn, NN_ERROR_ARGUMENT,
             "the step has %d inputs and %d outputs, and the arrays hold %d and %d",
             step->traced.input_count, step->traced.output_count, input_count, output_count);
    return call_end(c);
}
