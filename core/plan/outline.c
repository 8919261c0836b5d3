// The part of the graph that a run has to compute, and the key under which its plan is cached.
#include "plan/outline.h"

#include "base/table.h"
#include "ops/definitions.h"

bool is_computed(nn_context *nn, node *subject)
{
    if (!subject->storage || !subject->storage->poisoned)
        return subject->storage != NULL;
    bool has_lost_source = subject->op == &op_gather && subject->inputs[0]->op == &op_data &&
                           !subject->inputs[0]->storage; // see keep_lookups
    if (subject->op->form == FORM_DATA || has_lost_source) {
        fail(nn, NN_ERROR_INDEX,
             "the tensor, %s, came from a run that met an index out of range or a bad matrix",
             type_text(&subject->type).text);
        return true;
    }
    pool_release(&nn->pool, subject->storage);
    subject->storage = NULL;
    return false;
}

bool is_number_node(const node *subject)
{
    return subject->weak || subject->op->form == FORM_SCALAR || subject->op->form == FORM_LITERAL;
}

bool is_outline_end(nn_context *nn, node *subject)
{
    return node_is_empty(subject) || (!is_number_node(subject) && is_computed(nn, subject));
}

static uint64_t *write_type(uint64_t *word, const tensor_type *type)
{
    *word++ = (uint64_t)type->dtype << 8 | (uint64_t)type->shape.rank;
    for (int32_t axis = 0; axis < type->shape.rank; axis++)
        *word++ = (uint64_t)type->shape.sizes[axis];
    return word;
}

// Everything about a node that its plan depends on.
static bool add_to_key(nn_context *nn, outline *self, const node *subject, bool is_end)
{
    const op_def *op = is_end ? &op_data : subject->shortcut ? &op_identity : subject->op;
    int32_t input_count = is_end ? 0 : node_source_count(subject);
    bool has_attributes = !is_end && op->form != FORM_SCALAR && op->form != FORM_ALIAS;
    int32_t attribute_count = has_attributes ? subject->attribute_count : 0;
    int64_t most = 4 + (int64_t)subject->result_count * (1 + NN_MAX_RANK) + input_count;
    if (!LIST_RESERVE(&nn->memory, self->key, self->key.count + most + attribute_count))
        return false;
    uint64_t *word = self->key.items + self->key.count;
    *word++ = (uintptr_t)op;
    *word++ = (uint64_t)input_count << 33 | (uint64_t)attribute_count << 1 | subject->weak;
    if (op->form == FORM_KERNEL) {
        *word++ = (uintptr_t)subject->origin;
        *word++ = (uint64_t)subject->result_count << 1 | subject->rough;
    }
    for (int32_t i = 0; i < subject->result_count; i++)
        word = write_type(word, &subject->results[i]);
    for (int32_t i = 0; i < attribute_count; i++)
        *word++ = (uint64_t)subject->attributes[i].integer;
    node *const *sources = node_sources(subject);
    for (int32_t i = 0; i < input_count; i++)
        *word++ = (uint64_t)sources[i]->position;
    self->key.count = (int32_t)(word - self->key.items);
    return true;
}

static bool add_entry(nn_context *nn, outline *self, node *subject, bool is_end)
{
    outline_entry entry = {.subject = subject, .ordinal = NN_NONE, .is_end = is_end};
    node_list *list = NULL;
    if (is_end && !node_is_empty(subject))
        list = &self->leaves;
    else if (subject->op->form == FORM_SCALAR)
        list = &self->scalars;
    if (list) {
        entry.ordinal = list->count;
        if (!LIST_PUSH(&nn->memory, *list, subject))
            return false;
    }
    subject->position = self->entries.count;
    self->has_repeats |= !is_end && subject->runs > 0;
    return LIST_PUSH(&nn->memory, self->entries, entry) && add_to_key(nn, self, subject, is_end);
}

static void refuse_placeholder(nn_context *nn)
{
    if (nn->body_depth > 0)
        fail(nn, NN_ERROR_STATE,
             "the value exists only while the loop, map or step around it runs: make it an output");
    else if (nn->reverse_depth > 0)
        fail(nn, NN_ERROR_STATE,
             "a gradient rule cannot read a value when its op is in a loop, a branch or nn_vmap: "
             "build the gradient from ops, or from another host op");
    else
        fail(nn, NN_ERROR_STATE,
             "the value depends on the inputs or variables of a compiled step, and exists only "
             "while the step runs: make it one of the step's outputs");
}

static bool enter(nn_context *nn, outline *self, node *subject, bool is_trace)
{
    if (subject->walk == nn->walk)
        return true;
    subject->walk = nn->walk;
    bool is_end = is_outline_end(nn, subject);
    bool is_unbound = subject->op == &op_traced_number && !is_trace;
    if (!is_end && !is_unbound && subject->op != &op_placeholder)
        return LIST_PUSH(&nn->memory, self->stack, ((outline_frame){subject, 0}));
    if (!is_end && !is_trace)
        refuse_placeholder(nn);
    return is_usable(nn) && add_entry(nn, self, subject, true);
}

static bool walk_from(nn_context *nn, outline *self, node *root, bool is_trace)
{
    bool ok = enter(nn, self, root, is_trace);
    while (ok && self->stack.count > 0) {
        outline_frame *top = &self->stack.items[self->stack.count - 1];
        if (top->next_input < node_source_count(top->subject)) {
            ok = enter(nn, self, node_sources(top->subject)[top->next_input++], is_trace);
        } else {
            self->stack.count--;
            ok = add_entry(nn, self, top->subject, false);
        }
    }
    return ok;
}

// Counts the references that the run ends: those of variables to their old values, and those of
// nodes that shed their inputs or die.
static void count_vanishing(outline *self)
{
    outline_entry *entries = self->entries.items;
    for (int32_t i = 0; i < self->targets.count; i++) {
        const target *goal = &self->targets.items[i];
        entries[goal->value->position].sheds = goal->sheds;
        if (goal->old)
            entries[goal->old->position].vanishing++;
    }
    for (int32_t i = self->entries.count - 1; i >= 0; i--) {
        const node *subject = entries[i].subject;
        bool lets_go = entries[i].sheds || entries[i].vanishing == subject->references;
        for (int32_t k = 0; lets_go && !entries[i].is_end && k < node_source_count(subject); k++)
            entries[node_sources(subject)[k]->position].vanishing++;
    }
}

static bool can_overwrite(const outline *self, const node *old)
{
    return old->storage && old->storage->references == 1 &&
           self->entries.items[old->position].vanishing == old->references;
}

bool outline_add_target(nn_context *nn, outline *self, outline_entry *entry)
{
    entry->is_target = true;
    return LIST_PUSH(&nn->memory, self->targets, (target){.value = entry->subject});
}

bool scatters_into_old(const target *goal)
{
    const node *source = goal->value->input_count > 0 ? goal->value->inputs[0] : NULL;
    return source && source->op == &op_scatter && source->inputs[2] == goal->old;
}

static bool is_lasting_lookup(const outline_entry *entry, const node *table)
{
    const node *subject = entry->subject;
    return subject->op == &op_gather && subject->inputs[0] == table && !subject->recomputed &&
           !subject->shortcut && entry->vanishing < subject->references;
}

// A table of which a few rows change is overwritten even though a loss can still reach it, if only
// through gathers. Those are stored, and their gradient needs no more of the table than its type.
static bool keep_lookups(nn_context *nn, outline *self, const node *old)
{
    outline_entry *entries = self->entries.items;
    int32_t reaching = old->references - entries[old->position].vanishing;
    int64_t elements = 0;
    for (int32_t i = 0; i < self->entries.count; i++) {
        if (is_lasting_lookup(&entries[i], old)) {
            reaching--;
            elements += shape_count(&entries[i].subject->type.shape);
        }
    }
    if (reaching > 0 || !old->storage || old->storage->references > 1 ||
        elements > shape_count(&old->type.shape) / 2)
        return true;
    entries[old->position].vanishing = old->references;
    for (int32_t i = 0; i < self->entries.count; i++) {
        if (!is_lasting_lookup(&entries[i], old))
            continue;
        node_pin_storage(entries[i].subject);
        entries[i].subject->was_forgotten = true; // and so is never forgotten again
        if (!entries[i].is_end && !entries[i].is_target &&
            !outline_add_target(nn, self, &entries[i]))
            return false;
    }
    return true;
}

static bool plan_overwriting(nn_context *nn, outline *self)
{
    count_vanishing(self);
    for (int32_t i = 0; i < self->targets.count; i++) {
        const target *goal = &self->targets.items[i];
        if (goal->old && scatters_into_old(goal) && !can_overwrite(self, goal->old) &&
            !keep_lookups(nn, self, goal->old))
            return false;
    }
    return true;
}

// Four independent chains hide the latency of the multiplications.
static uint64_t hash_key(const uint64_t *words, int32_t count)
{
    uint64_t chains[4] = {0};
    for (int32_t i = 0; i < count; i++)
        chains[i & 3] = hash_mix(chains[i & 3], words[i]);
    return hash_mix(hash_mix(chains[0], chains[1]), hash_mix(chains[2], chains[3]));
}

bool outline_build(nn_context *nn, outline *self, bool is_trace)
{
    nn->walk++;
    self->leaves.count = self->scalars.count = self->key.count = 0;
    self->entries.count = self->stack.count = 0;
    self->has_commits = self->has_repeats = false;
    for (int32_t i = 0; i < self->targets.count; i++) {
        const target *goal = &self->targets.items[i];
        self->has_commits = self->has_commits || goal->old;
        if (!walk_from(nn, self, goal->value, is_trace) ||
            (goal->old && !walk_from(nn, self, goal->old, is_trace)))
            return false;
        self->entries.items[goal->value->position].is_target = true;
    }
    if (!is_trace && ((self->has_repeats && !store_repeats(nn, self)) ||
                      (self->has_commits && !plan_overwriting(nn, self))))
        return false;
    for (int32_t i = 0; i < self->targets.count; i++) {
        target *goal = &self->targets.items[i];
        goal->in_place = goal->old && (is_trace || can_overwrite(self, goal->old));
        uint64_t old = goal->old ? (uint64_t)goal->old->position + 1 : 0;
        uint64_t word = (uint64_t)goal->value->position << 33 | old << 1 | goal->in_place;
        if (!LIST_PUSH(&nn->memory, self->key, word))
            return false;
    }
    if (!LIST_PUSH(&nn->memory, self->key, (uint64_t)self->targets.count << 1 | self->is_body))
        return false;
    self->hash = hash_key(self->key.items, self->key.count);
    return true;
}

int32_t outline_ordinal(const nn_context *nn, const outline *self, const node *subject)
{
    return subject && subject->walk == nn->walk ? self->entries.items[subject->position].ordinal
                                                : NN_NONE;
}

void outline_free(heap *memory, outline *self)
{
    LIST_FREE(memory, self->targets);
    LIST_FREE(memory, self->leaves);
    LIST_FREE(memory, self->scalars);
    LIST_FREE(memory, self->key);
    LIST_FREE(memory, self->entries);
    LIST_FREE(memory, self->stack);
}
