// nn_loop and nn_cond: calling a user's function on placeholders, and making a loop of what it
// built.
#include "autograd/loops/loop.h"

#include "base/options.h"
#include "graph/effects.h"
#include "ops/definitions.h"
#include "ops/pointwise.h"

#include <nngrad/loop.h>

#include <inttypes.h>

// A draft that is being traced. Each variable that the body assigns becomes one more state.
typedef struct tracer {
    nn_context *nn;
    loop_draft draft;
    int64_t began; // the last serial before the body
    bool may_skip; // there may be no trip
    LIST(nn_tensor) variables;
    subgraph built; // by the body
    bool *varies;   // from trip to trip, for each of those nodes
} tracer;

static void tracer_free(tracer *self)
{
    LIST_FREE(&self->nn->memory, self->variables);
    heap_free(&self->nn->memory, self->varies);
    subgraph_free(self->nn, &self->built);
    loop_draft_free(&self->draft);
}

// ---- Plain numbers ------------------------------------------------------------------------------

// A plain number passes through a loop with all its digits, and is a plain number again behind it.
static bool is_weak(nn_tensor x)
{
    const node *subject = node_of(x.context, x);
    return subject && subject->weak;
}

static nn_tensor with_all_digits(nn_tensor x)
{
    return is_weak(x) ? nn_cast(x, unrounded_dtype(x)) : x;
}

// Whether x is a plain number that would take this dtype from a tensor that it met.
static bool yields_to(nn_tensor x, nn_dtype dtype)
{
    return is_weak(x) && dtype != NN_BOOL &&
           (nn_dtype_is_float(dtype) || !nn_dtype_is_float(type_of(x).dtype));
}

// Gives a first state that is a plain number the dtype that a trip makes of it. True if it changed.
static bool settle_number(nn_tensor *first, nn_tensor next)
{
    nn_dtype dtype = type_of(unmixed(next)).dtype;
    if (!yields_to(*first, dtype) || (is_weak(next) && yields_to(next, type_of(*first).dtype)))
        return false;
    *first =
        is_weak(next) ? as_number(nn_cast(*first, unrounded_dtype(next))) : nn_cast(*first, dtype);
    return true;
}

// ---- Calling the function -----------------------------------------------------------------------

// Takes back what the body assigned to a variable, and carries the variable through the loop.
static void carry_variable(tracer *self, variable *subject)
{
    nn_context *nn = self->nn;
    node *last = subject->assigned;
    node *first = last;
    while (first->op == &op_reassigned && first->serial > self->began)
        first = first->inputs[1];
    if (first == last)
        return;
    bool was_pending = first != subject->stored && first != subject->placeholder;
    subject->assigned = was_pending ? node_retain(first) : NULL;
    subject->references++;
    nn_tensor name = handle_create(nn, NULL, subject, nn->level);
    loop_link link = {.inner = handle_of(nn, first), .next = handle_of(nn, last)};
    node_release(nn, last);
    bool has_drawn = nn->draws > 0 && nn_is_same(name, nn->random_state);
    link.outer = has_drawn ? advance_random_state(link.inner, nn->draws) : link.inner;
    add_link(&self->draft, &self->draft.states, link);
    (void)LIST_PUSH(&nn->memory, self->variables, name);
}

// The node of a variable's first value stands for that of each trip, and so cannot also stand for
// itself. `read` is what the body of this level read.
static void check_held_values(const tracer *self, const held_list *read, int32_t level)
{
    const link_list *states = &self->draft.states;
    for (int32_t i = states->count - self->variables.count; i < states->count; i++) {
        const node *first = node_of(self->nn, states->items[i].inner);
        for (int32_t k = 0; first && k < read->count; k++)
            if (read->items[k].serial == first->serial && read->items[k].level < level)
                fail(self->nn, NN_ERROR_ARGUMENT,
                     "the body assigns to a variable, %s, and also uses a tensor that is its value "
                     "from before the loop: make that tensor with nn_detach",
                     type_text(&first->type).text);
    }
}

// The body counts its draws from the start of a trip, and adds them to the random state at its end.
static void call_function(nn_context *nn, nn_function body, void *user, const nn_tensor *inputs,
                          nn_tensor *outputs)
{
    int32_t draws = nn->draws;
    int32_t recompute_depth = nn->recompute_depth;
    nn->draws = nn->recompute_depth = 0;
    nn->body_depth++;
    if (is_usable(nn))
        body(user, inputs, outputs);
    if (nn->draws > 0)
        nn_assign(nn->random_state, advance_random_state(nn->random_state, nn->draws));
    nn->body_depth--;
    nn->draws = draws;
    nn->recompute_depth = recompute_depth;
}

static void call_body(tracer *self, nn_function body, void *user, const nn_tensor *inputs,
                      nn_tensor *outputs, int32_t output_count)
{
    nn_context *nn = self->nn;
    held_list *outer_values = nn->held_values;
    held_list values = {0};
    nn->held_values = &values;
    self->began = nn->node_serial;
    call inside = call_begin(nn, NULL);
    call_function(nn, body, user, inputs, outputs);
    nn->call_name = inside.outer_name;
    for (int32_t i = 0; i < output_count; i++)
        if (!is_given(outputs[i]))
            fail(nn, NN_ERROR_ARGUMENT, "the function did not set output %d", i);
    call_return_all(inside, outputs, output_count);
    nn->held_values = outer_values;
    for (int32_t i = 0; outer_values && i < values.count; i++)
        (void)LIST_PUSH(&nn->memory, *outer_values, values.items[i]);
    for (int32_t i = 0; i < nn->touched.count; i++)
        if (nn->touched.items[i]->assigned)
            carry_variable(self, nn->touched.items[i]);
    if (self->draft.steps > 1)
        check_held_values(self, &values, inside.level);
    LIST_FREE(&nn->memory, values);
}

// ---- What is inside -----------------------------------------------------------------------------

// What is the same at each trip is computed once, before the loop. If there may be no trip, that is
// safe only for the cast of a capture.
static bool stays_inside(void *user, node *subject)
{
    tracer *self = user;
    int32_t position = subgraph_position(&self->built, subject);
    if (position == NN_NONE)
        return is_built_since(&self->began, subject);
    if (position < self->built.parameter_count)
        return false;
    if (self->varies[position] || is_view(subject))
        return true;
    bool casts_capture =
        subject->op == &op_cast && !is_built_since(&self->began, subject->inputs[0]);
    return self->may_skip && !casts_capture;
}

static bool find_what_varies(tracer *self)
{
    nn_context *nn = self->nn;
    const loop_draft *draft = &self->draft;
    node_list roots = {0};
    for (int32_t i = 0; i < draft->states.count; i++) {
        subgraph_add_parameter(nn, &self->built, node_of(nn, draft->states.items[i].inner));
        (void)LIST_PUSH(&nn->memory, roots, node_of(nn, draft->states.items[i].next));
    }
    for (int32_t i = 0; i < draft->rows.count; i++)
        subgraph_add_parameter(nn, &self->built, node_of(nn, draft->rows.items[i].inner));
    for (int32_t i = 0; i < draft->outputs.count; i++)
        (void)LIST_PUSH(&nn->memory, roots, node_of(nn, draft->outputs.items[i].inner));
    if (is_given(draft->stop))
        (void)LIST_PUSH(&nn->memory, roots, node_of(nn, draft->stop));
    if (subgraph_find(nn, &self->built, &roots, was_built_by_call, &(call_start){nn, self->began}))
        self->varies =
            subgraph_dependents(nn, &self->built, draft->states.count + draft->rows.count);
    LIST_FREE(&nn->memory, roots);
    return is_usable(nn);
}

static void finish_loop(tracer *self, bool checkpoint)
{
    loop_draft *draft = &self->draft;
    self->may_skip = is_given(draft->count);
    if (!is_usable(self->nn) || !find_what_varies(self))
        return;
    (checkpoint ? add_checkpointed_loop : add_loop)(draft, stays_inside, self);
}

// As with a layer, a step that is skipped takes back what was assigned on the way to these results.
static void assign_variables(const tracer *self, nn_tensor *results, int32_t count)
{
    const link_list *states = &self->draft.states;
    int32_t first = states->count - self->variables.count;
    effects_begin(self->nn);
    for (int32_t i = 0; i < self->variables.count && is_usable(self->nn); i++)
        nn_assign(self->variables.items[i], states->items[first + i].outer);
    effects_end(self->nn, results, count);
}

// ---- Loops --------------------------------------------------------------------------------------

static bool check_counts(nn_context *nn, const nn_loop_description *given,
                         const nn_loop_description *about)
{
    enum { MOST_TENSORS = 1 << 16 };
    if (!given || given->size == 0)
        return REFUSE(nn, NN_ERROR_ARGUMENT, "needs a description, with its size set");
    int32_t counts[] = {about->state_count, about->input_count, about->output_count};
    for (int32_t i = 0; i < COUNT_OF(counts); i++)
        if (counts[i] < 0 || counts[i] > MOST_TENSORS)
            return REFUSE(nn, NN_ERROR_ARGUMENT,
                          "%d states, %d inputs and %d outputs: each must be from 0 to %d",
                          counts[0], counts[1], counts[2], MOST_TENSORS);
    return true;
}

static bool read_steps(nn_context *nn, const nn_loop_description *about, const nn_tensor *inputs,
                       bool is_counted, int64_t *steps)
{
    *steps = about->steps;
    for (int32_t i = 0; i < about->input_count; i++) {
        tensor_type type;
        if (!read_type(nn, inputs[about->state_count + i], &type) ||
            !check_rank(nn, "an input", &type.shape, 1))
            return false;
        *steps = i == 0 && *steps == 0 ? type.shape.sizes[0] : *steps;
        if (type.shape.sizes[0] != *steps)
            return REFUSE(nn, NN_ERROR_SHAPE, "input %d is %s, and there are %" PRId64 " steps", i,
                          shape_text(type.shape).text, *steps);
    }
    if (*steps == 0 && about->input_count == 0 && !is_counted)
        return REFUSE(nn, NN_ERROR_ARGUMENT,
                      "`steps` is 0, and there is no input to take it from: set it to the most "
                      "trips there can be. A loop that may make none takes a count");
    if (*steps < 0 || *steps > INT32_MAX)
        return REFUSE(nn, NN_ERROR_ARGUMENT, "%" PRId64 " steps: there can be from 0 to %d", *steps,
                      INT32_MAX);
    if (about->stops && about->reverse)
        return REFUSE(nn, NN_ERROR_ARGUMENT,
                      "a loop that stops cannot run in reverse: flip its inputs with nn_flip");
    return is_usable(nn);
}

// A count or a condition, with rank 0.
static nn_tensor single(nn_context *nn, nn_tensor x, const char *role, bool is_bool)
{
    tensor_type type;
    if (!read_type(nn, x, &type) || (is_bool && !check_dtype(nn, role, type.dtype, NN_BOOL)))
        return invalid_tensor(nn);
    if (shape_count(&type.shape) != 1)
        fail(nn, NN_ERROR_SHAPE, "%s is %s, but must have one element", role,
             shape_text(type.shape).text);
    x = handle_of(nn, node_of(nn, x)); // a variable as it is now
    return reshaped(is_bool ? x : as_indices(nn, x, role), NN_SCALAR_SHAPE);
}

// Under mixed precision a state may come back in f32 for 16 bits, or the reverse.
static void set_next_state(nn_context *nn, loop_link *state, nn_tensor next, int32_t index)
{
    tensor_type before = type_of(state->inner);
    state->next = next;
    if (yields_to(next, before.dtype))
        state->next = nn_cast(next, before.dtype);
    else if (type_of(next).dtype != before.dtype)
        state->next = before.dtype == NN_F32 ? unmixed(next) : autocast(next);
    tensor_type after = type_of(state->next);
    if (!type_equal(&before, &after))
        fail(nn, before.dtype == after.dtype ? NN_ERROR_SHAPE : NN_ERROR_DTYPE,
             "state %d enters the body as %s, and leaves it as %s", index, type_text(&before).text,
             type_text(&after).text);
}

// `handles` has room for the body's inputs and outputs. The latter become the loop's. False if
// a first state in `inputs` has got another dtype, with which the body has to be traced again.
static bool trace_loop(tracer *self, nn_function body, void *user, const nn_loop_description *about,
                       nn_tensor *inputs, nn_tensor *handles)
{
    nn_context *nn = self->nn;
    loop_draft *draft = &self->draft;
    int32_t states = about->state_count;
    int32_t rows_end = states + about->output_count;
    nn_tensor *results = handles + states + about->input_count;
    for (int32_t i = 0; i < states + about->input_count; i++) {
        nn_tensor inner = (i < states ? add_state : add_row)(draft, with_all_digits(inputs[i]));
        // A handle of its own, which the body may release.
        handles[i] = is_weak(inputs[i]) ? as_number(inner) : handle_of(nn, node_of(nn, inner));
    }
    for (int32_t i = 0; i < rows_end + about->stops; i++)
        results[i] = NN_NO_TENSOR;
    call_body(self, body, user, handles, results, rows_end + about->stops);
    bool has_changed = false;
    for (int32_t i = 0; i < states && is_usable(nn); i++)
        has_changed |= is_weak(inputs[i]) && settle_number(&inputs[i], results[i]);
    if (has_changed)
        return false;
    for (int32_t i = 0; i < states && is_usable(nn); i++)
        set_next_state(nn, &draft->states.items[i], results[i], i);
    for (int32_t i = states; i < rows_end; i++) {
        nn_shape row = type_of(results[i]).shape;
        if (check_spare_axis(nn, &row))
            add_link(draft, &draft->outputs, (loop_link){.inner = results[i]});
    }
    if (about->stops)
        draft->stop = single(nn, results[rows_end], "the body's last output", true);
    finish_loop(self, about->checkpoint);
    for (int32_t i = 0; i < rows_end + about->stops && is_usable(nn); i++)
        results[i] = i < states     ? draft->states.items[i].outer
                     : i < rows_end ? draft->outputs.items[i - states].outer
                                    : draft->trips;
    assign_variables(self, results, rows_end + about->stops);
    for (int32_t i = 0; i < states && is_usable(nn); i++)
        results[i] = is_weak(inputs[i]) ? as_number(results[i]) : results[i];
    return true;
}

// Copies results that were built apart, since `outputs` may be the inputs' own array.
static nn_status return_results(call c, nn_tensor *results, nn_tensor *outputs, int32_t count)
{
    for (int32_t i = 0; i < count; i++)
        outputs[i] = is_usable(c.nn) ? results[i] : invalid_tensor(c.nn);
    return call_return_all(c, outputs, count);
}

nn_status nn_loop(nn_context *nn, nn_function body, void *user,
                  const nn_loop_description *description, nn_tensor count, const nn_tensor *inputs,
                  nn_tensor *outputs)
{
    call c = call_begin(nn, "loop");
    nn_loop_description about = {0};
    sized_read(&about, sizeof about, description);
    if (!nn || !check_counts(nn, description, &about))
        return call_end(c);
    int32_t input_count = about.state_count + about.input_count;
    int32_t output_count = about.state_count + about.output_count + about.stops;
    if (!body || (!inputs && input_count > 0) || (!outputs && output_count > 0)) {
        fail(nn, NN_ERROR_ARGUMENT, "the body, the inputs or the outputs are NULL");
        return call_end(c);
    }
    nn_tensor *handles =
        heap_allocate(&nn->memory, 2 * (size_t)input_count + output_count, sizeof *handles);
    loop_draft blank = {.nn = nn, .reverse = about.reverse};
    if (is_given(count))
        blank.count = single(nn, count, "the count", false);
    if (handles && read_steps(nn, &about, inputs, is_given(count), &blank.steps)) {
        nn_tensor *given = handles + input_count + output_count;
        for (int32_t i = 0; i < input_count; i++)
            given[i] = handle_of(nn, node_of(nn, inputs[i])); // as it is before the body
        for (bool is_done = false; !is_done && is_usable(nn);) {
            tracer self = {.nn = nn, .draft = blank};
            is_done = trace_loop(&self, body, user, &about, given, handles);
            tracer_free(&self);
        }
    }
    nn_status status =
        return_results(c, handles ? handles + input_count : NULL, outputs, output_count);
    heap_free(&nn->memory, handles);
    return status;
}

// ---- Branches -----------------------------------------------------------------------------------

// A loop of one trip or none, so the outputs are zero unless it is taken.
static void trace_branch(nn_tensor is_taken, nn_function function, void *user,
                         const nn_tensor *inputs, nn_tensor *outputs, int32_t count)
{
    nn_context *nn = is_taken.context;
    tracer self = {.nn = nn, .draft = {.nn = nn, .steps = 1, .count = nn_cast(is_taken, NN_I32)}};
    call_body(&self, function, user, inputs, outputs, count);
    for (int32_t i = 0; i < count; i++) {
        nn_tensor whole = with_all_digits(outputs[i]);
        nn_tensor line = reshaped(whole, NN_SHAPE(nn_element_count(whole)));
        add_link(&self.draft, &self.draft.outputs, (loop_link){.inner = line});
    }
    finish_loop(&self, false);
    for (int32_t i = 0; i < count && is_usable(nn); i++) {
        nn_tensor taken = reshaped(self.draft.outputs.items[i].outer, type_of(outputs[i]).shape);
        outputs[i] = is_weak(outputs[i]) ? as_number(taken) : taken;
    }
    assign_variables(&self, outputs, count);
    tracer_free(&self);
}

// Under mixed precision one branch may end in a product, and so in 16 bits.
static nn_tensor choose(nn_tensor condition, nn_tensor first, nn_tensor second, int32_t index)
{
    if (is_weak(first) && is_weak(second))
        return as_number(nn_where(condition, with_all_digits(first), with_all_digits(second)));
    if (yields_to(first, type_of(second).dtype))
        first = nn_cast(first, type_of(second).dtype);
    if (yields_to(second, type_of(first).dtype))
        second = nn_cast(second, type_of(first).dtype);
    bool differ = type_of(first).dtype != type_of(second).dtype;
    first = differ ? unmixed(first) : first;
    second = differ ? unmixed(second) : second;
    tensor_type a = type_of(first);
    tensor_type b = type_of(second);
    if (!type_equal(&a, &b))
        fail(condition.context, a.dtype == b.dtype ? NN_ERROR_SHAPE : NN_ERROR_DTYPE,
             "output %d is %s if the condition holds, and %s if not", index, type_text(&a).text,
             type_text(&b).text);
    return nn_where(condition, first, second);
}

nn_status nn_cond(nn_tensor condition, nn_function if_true, nn_function if_false, void *user,
                  const nn_tensor *inputs, nn_tensor *outputs, int32_t output_count)
{
    call c = call_begin(condition.context, "cond");
    nn_context *nn = c.nn;
    if (!nn || !if_true || !if_false || output_count < 0 || (!outputs && output_count > 0)) {
        fail(nn, NN_ERROR_ARGUMENT, "needs two functions, and room for %d outputs", output_count);
        return call_end(c);
    }
    condition = single(nn, condition, "the condition", true);
    nn_tensor *results = heap_allocate(&nn->memory, (size_t)output_count, 2 * sizeof *results);
    if (is_usable(nn)) {
        nn_tensor *others = results + output_count;
        nn_tensor otherwise = nn_not(condition);
        trace_branch(condition, if_true, user, inputs, results, output_count);
        trace_branch(otherwise, if_false, user, inputs, others, output_count);
        for (int32_t i = 0; i < output_count; i++)
            results[i] = choose(condition, results[i], others[i], i);
    }
    nn_status status = return_results(c, results, outputs, output_count);
    heap_free(&nn->memory, results);
    return status;
}
