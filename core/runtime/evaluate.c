// Computing nodes, together with the pending assignments.
#include "runtime/evaluate.h"
#include "runtime/journal.h"

#include "ops/internal.h"
#include "runtime/run.h"

#include <stdlib.h>
#include <string.h>

void settle_draws(nn_context *nn)
{
    if (nn->draws == 0 || !is_usable(nn))
        return;
    call c = call_begin(nn, "random");
    nn_assign(nn->random_state, advance_random_state(nn->random_state, nn->draws));
    call_end(c);
}

// The storage of which the node is only another name or shape, or NULL.
static storage *aliased_storage(nn_context *nn, node *subject)
{
    while (!is_computed(nn, subject)) {
        op_form form = subject->op->form;
        if ((form != FORM_ALIAS && form != FORM_RESHAPE) || subject->input_count != 1)
            return NULL;
        subject = subject->inputs[0];
    }
    return is_usable(nn) ? subject->storage : NULL;
}

// ---- Targets ------------------------------------------------------------------------------------

static void begin_targets(nn_context *nn)
{
    nn->evaluator->wanted.targets.count = 0;
    nn->walk++;
}

static void add_target(nn_context *nn, target added)
{
    added.value->walk = nn->walk;
    (void)LIST_PUSH(&nn->memory, nn->evaluator->wanted.targets, added);
}

static void add_output(nn_context *nn, node *subject, bool sheds)
{
    if (!subject || subject->walk == nn->walk)
        return;
    if (node_unrounded(subject) != subject)
        add_output(nn, node_unrounded(subject), false); // what later runs start from
    sheds = sheds || subject->variable;                 // gradients stop there anyway
    node_pin_storage(subject);
    storage *known = node_is_empty(subject) ? NULL : aliased_storage(nn, subject);
    if (known && !subject->storage)
        subject->storage = storage_retain(known);
    if (!known && !node_is_empty(subject))
        add_target(nn, (target){.value = subject, .sheds = sheds});
    else if (sheds)
        node_drop_inputs(nn, subject);
}

// The list's own reference does not count: nobody could read what only it holds.
static void add_outputs_of(nn_context *nn, const node_list *list, bool sheds)
{
    for (int32_t i = 0; i < list->count; i++)
        if (list->items[i]->references > 1)
            add_output(nn, list->items[i], sheds);
}

static bool needs_commit(const variable *self)
{
    return self->assigned && !node_is_empty(self->assigned);
}

// ---- Running ------------------------------------------------------------------------------------

static void hand_out_results(nn_context *nn, plan *ran)
{
    const outline *wanted = &nn->evaluator->wanted;
    for (int32_t i = 0; i < wanted->targets.count; i++) {
        const target *goal = &wanted->targets.items[i];
        pool_release(&nn->pool, goal->value->storage);
        if (goal->in_place) {
            goal->value->storage = goal->old->storage;
            goal->old->storage = NULL;
        } else {
            goal->value->storage = take_result(nn, ran, i, !goal->old);
        }
    }
    release_results(nn, ran);
    note_run(nn, wanted);
    for (int32_t i = 0; i < wanted->targets.count; i++)
        if (wanted->targets.items[i].sheds)
            node_drop_inputs(nn, wanted->targets.items[i].value);
}

// Takes over the reference to the outline's plan, which is NULL after a failure.
static void run_outline(nn_context *nn, plan *found)
{
    evaluator *self = nn->evaluator;
    const outline *wanted = &self->wanted;
    if (found && LIST_RESERVE(&nn->memory, self->scalars, wanted->scalars.count)) {
        for (int32_t i = 0; i < wanted->leaves.count; i++)
            found->leaves[i] = wanted->leaves.items[i]->storage;
        for (int32_t i = 0; i < wanted->scalars.count; i++)
            self->scalars.items[i] = wanted->scalars.items[i]->attributes[0];
        if (run_plan(nn, found, self->scalars.items))
            hand_out_results(nn, found);
    }
    plan_release(nn, found);
}

static void run_leg(nn_context *nn)
{
    outline *wanted = &nn->evaluator->wanted;
    if (is_usable(nn) && wanted->targets.count > 0 && outline_build(nn, wanted, false))
        run_outline(nn, plan_for(nn, wanted));
}

static int by_last_leg(const void *a, const void *b)
{
    return ((const crossing *)a)->last_leg - ((const crossing *)b)->last_leg;
}

// What a loop has had to compute again and again stays, as a place for it to start from.
static void end_crossing(nn_context *nn, node *subject)
{
    if (subject->is_passing && subject->runs <= MOST_RUNS) {
        pool_release(&nn->pool, subject->storage);
        subject->storage = NULL;
    }
    subject->is_passing = false;
    node_release(nn, subject);
}

// Only the last leg has the run's own targets, so a failure still changes no variable.
static void run_in_legs(nn_context *nn, crossing_list *born, crossing *dying, const target *goals,
                        int32_t goal_count)
{
    int32_t living = born->count;
    qsort(dying, (size_t)living, sizeof *dying, by_last_leg);
    for (int32_t i = 0; i < living; i++)
        node_retain(dying[i].subject);
    while (born->count > 0 && is_usable(nn)) {
        int32_t leg = born->items[born->count - 1].leg;
        begin_targets(nn);
        while (born->count > 0 && born->items[born->count - 1].leg == leg) {
            node *subject = born->items[--born->count].subject;
            subject->is_passing = true;
            add_target(nn, (target){.value = subject});
        }
        run_leg(nn);
        while (living > 0 && dying[living - 1].last_leg >= leg)
            end_crossing(nn, dying[--living].subject);
    }
    begin_targets(nn);
    for (int32_t i = 0; i < goal_count && is_usable(nn); i++) {
        if (goals[i].old)
            add_target(nn, goals[i]);
        else
            add_output(nn, goals[i].value, goals[i].sheds);
    }
    run_leg(nn);
    while (living > 0)
        end_crossing(nn, dying[--living].subject);
}

static void *copy_of(nn_context *nn, const void *items, int32_t count, size_t item_bytes)
{
    void *copy = heap_allocate(&nn->memory, (size_t)count, item_bytes);
    return copy ? memcpy(copy, items, (size_t)count * item_bytes) : NULL;
}

// Runs the targets as one plan, or else lists the crossings between their legs.
static void run_or_cut(nn_context *nn, crossing_list *crossings)
{
    outline *wanted = &nn->evaluator->wanted;
    if (!cut_into_legs(nn, wanted, crossings) || crossings->count > 0 ||
        !outline_build(nn, wanted, false))
        return;
    plan *found = plan_in_cache(nn, wanted);
    if (found ||
        (cut_off_steady_leg(nn, &nn->evaluator->known, wanted, crossings) && crossings->count == 0))
        run_outline(nn, found ? found : plan_for(nn, wanted));
    wanted->sizes_vary = crossings->count > 0;
}

static bool run_targets(nn_context *nn)
{
    const outline *wanted = &nn->evaluator->wanted;
    int32_t goal_count = wanted->targets.count; // an outline may add more
    crossing_list crossings = {0};
    if (is_usable(nn) && goal_count > 0)
        run_or_cut(nn, &crossings);
    if (is_usable(nn) && crossings.count > 0) {
        crossing *dying = copy_of(nn, crossings.items, crossings.count, sizeof *dying);
        target *goals = copy_of(nn, wanted->targets.items, goal_count, sizeof *goals);
        if (dying && goals)
            run_in_legs(nn, &crossings, dying, goals, goal_count);
        heap_free(&nn->memory, dying);
        heap_free(&nn->memory, goals);
    }
    nn->evaluator->wanted.sizes_vary = false;
    if (crossings.items)
        LIST_FREE(&nn->memory, crossings);
    return is_usable(nn);
}

static bool may_evaluate(nn_context *nn, bool may_trace)
{
    refuse_host_op(nn);
    if (nn->planning)
        fail(nn, NN_ERROR_STATE, "a custom op's decomposition cannot read or store a value");
    else if (nn->body_depth > 0 && !may_trace)
        fail(nn, NN_ERROR_STATE, "a value cannot be read inside %s: make it an output",
             nn->samples.count > 0 ? "nn_vmap" : "the body of a loop or a branch");
    else if (nn->tracing && !may_trace)
        fail(nn, NN_ERROR_STATE,
             "a value cannot be read inside a compiled step: make it one of the step's outputs");
    return is_usable(nn);
}

bool evaluate_apart(nn_context *nn, node *const *nodes, int32_t count)
{
    if (!is_usable(nn) || !may_evaluate(nn, true))
        return false;
    begin_targets(nn);
    for (int32_t i = 0; i < count; i++)
        add_output(nn, nodes[i], true);
    return run_targets(nn);
}

// ---- Assignments --------------------------------------------------------------------------------

// Assignments of values that are in storage already, as when weights are loaded, need no kernel,
// unless a fault might have to hold them back.
static bool commit_by_sharing(nn_context *nn)
{
    for (int32_t i = 0; i < nn->touched.count; i++) {
        const variable *self = nn->touched.items[i];
        if (needs_commit(self) && (nn->may_have_fault || !aliased_storage(nn, self->assigned)))
            return false;
    }
    for (int32_t i = 0; i < nn->touched.count; i++)
        add_output(nn, nn->touched.items[i]->assigned, true);
    return true;
}

bool store_first_values(nn_context *nn, variable_at pick, const void *list, int32_t count)
{
    begin_targets(nn);
    for (int32_t i = 0; i < count; i++) {
        const variable *self = pick(nn, list, i);
        if (self && !self->stored->storage)
            add_output(nn, self->stored, true);
    }
    return nn->evaluator->wanted.targets.count == 0 ? is_usable(nn)
                                                    : may_evaluate(nn, true) && run_targets(nn);
}

// Storing these first gives the first step of a loop the same plan as the others.
static const variable *about_to_change(nn_context *nn, const void *list, int32_t index)
{
    const variable *self = ((variable *const *)list)[index];
    bool is_lazy = needs_commit(self) && !self->stored->storage;
    return is_lazy && !aliased_storage(nn, self->assigned) ? self : NULL;
}

static void add_commits(nn_context *nn)
{
    for (int32_t i = 0; i < nn->touched.count; i++) {
        const variable *self = nn->touched.items[i];
        if (needs_commit(self))
            add_target(nn, (target){.value = self->assigned, .old = self->stored, .sheds = true});
    }
}

static bool run_pending(nn_context *nn, const nn_tensor *tensors, int32_t count)
{
    if (!store_first_values(nn, about_to_change, nn->touched.items, nn->touched.count))
        return false;
    begin_targets(nn);
    for (int32_t i = 0; i < nn->touched.count; i++)
        if (nn->touched.items[i]->assigned)
            nn->touched.items[i]->assigned->walk = nn->walk; // reading it needs no second target
    add_outputs_of(nn, &nn->kept, true);
    add_outputs_of(nn, &nn->wanted, false);
    for (int32_t i = 0; i < count; i++)
        add_output(nn, node_of(nn, tensors[i]), false);
    if (nn->evaluator->wanted.targets.count == 0) {
        nn->walk++;
        if (commit_by_sharing(nn))
            return is_usable(nn);
    }
    add_commits(nn);
    return run_targets(nn);
}

bool evaluate(nn_context *nn, const nn_tensor *tensors, int32_t count)
{
    for (int32_t i = 0; i < count; i++)
        checked_slot(nn, tensors[i]);
    if (!is_usable(nn) || !may_evaluate(nn, false))
        return false;
    int32_t draws = nn->draws;
    settle_draws(nn);
    for (int32_t i = 0; i < nn->touched.count; i++)
        if (nn->touched.items[i]->assigned)
            journal_note(nn, nn->touched.items[i]);
    bool ran = is_usable(nn) && run_pending(nn, tensors, count);
    for (int32_t i = 0; ran && i < nn->touched.count; i++)
        variable_adopt(nn, nn->touched.items[i]);
    if (!ran)
        nn->draws = draws;
    // After a failure the assignments are taken back, or every later run would fail the same way.
    variables_cancel_all(nn);
    nodes_release(nn, &nn->kept);
    nodes_release(nn, &nn->wanted);
    return ran;
}

nn_status evaluate_pending(nn_context *nn)
{
    if (is_usable(nn) && !is_tracing(nn) && !nn->planning)
        evaluate(nn, NULL, 0);
    return nn_error_code(nn);
}

nn_status nn_evaluate(nn_context *nn, const nn_tensor *tensors, int32_t count)
{
    call c = call_begin(nn, "evaluate");
    if (count < 0 || (count > 0 && !tensors))
        fail(nn, NN_ERROR_ARGUMENT, "needs a list of %d tensors", count);
    else
        evaluate(nn, tensors, count);
    return call_end(c);
}

nn_status nn_synchronize(nn_context *nn)
{
    call c = call_begin(nn, "synchronize");
    if (evaluate(nn, NULL, 0))
        wait_for_device(nn);
    return call_end(c);
}

void nn_want(nn_tensor x)
{
    call c = call_begin(x.context, "want");
    node *subject = node_of(c.nn, x);
    if (subject && !is_tracing(c.nn) && !c.nn->planning &&
        LIST_PUSH(&c.nn->memory, c.nn->wanted, subject))
        node_retain(subject);
    call_end(c);
}
