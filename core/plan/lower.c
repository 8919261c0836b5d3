// Turns nodes into values: merges equal ones, and decomposes those that the device lacks.
#include "plan/planner.h"

#include "autograd/expand.h"
#include "autograd/loops/loop.h"

#include <string.h>

enum { NOT_LOWERED_YET = INT32_MAX };

// Its inputs are the results of a decomposition that has several.
static const op_def op_results = {.name = "results", .form = FORM_ALIAS};

static void lower_from(planner *p, node *const *roots, int32_t root_count);

static void remember(planner *p, table *where, uint64_t key, int32_t position)
{
    if (!table_set(&p->nn->memory, where, key, position))
        abandon(p);
}

static value *add_value(planner *p, const value *draft)
{
    value *made = scratch(p, 1, sizeof *made);
    *made = *draft;
    made->same = made;
    PUSH(p, p->values, made);
    return made;
}

static void bind_node(planner *p, const node *subject, value *lowered)
{
    PUSH(p, p->bound, lowered);
    remember(p, &p->by_node, (uint64_t)subject->serial, p->bound.count - 1);
}

static value *value_of(const planner *p, const node *subject)
{
    return p->bound.items[table_get(&p->by_node, (uint64_t)subject->serial)];
}

static value *add_data(planner *p, const tensor_type *type, int32_t slot)
{
    value *made = add_value(p, &(value){.op = &op_data, .type = *type, .result_count = 1});
    made->memory = buffer_create(p, type_bytes(type));
    made->memory->slot = slot;
    return made;
}

// Data that a decomposition brought along. It gets its slot when the results have theirs.
static value *add_constant(planner *p, const node *subject)
{
    if (!subject->storage) {
        fail(p->nn, NN_ERROR_STATE, "a custom op uses a tensor that is not one of its inputs");
        abandon(p);
    }
    value *made = add_data(p, &subject->type, INT32_MAX);
    PUSH(p, p->constant_buffers, made->memory);
    PUSH(p, p->constants, subject->storage);
    storage_retain(subject->storage);
    return made;
}

// ---- Equal values -------------------------------------------------------------------------------

static uint64_t hash_value(const value *self)
{
    uint64_t hash = hash_mix(0, (uintptr_t)self->op);
    hash = hash_mix(hash, (uint64_t)self->expansion << 8 | self->type.dtype);
    hash = hash_mix(hash, (uint64_t)self->scalar.ordinal << 1 | self->weak);
    for (int32_t axis = 0; axis < self->type.shape.rank; axis++)
        hash = hash_mix(hash, (uint64_t)self->type.shape.sizes[axis]);
    for (int32_t i = 0; i < self->input_count; i++)
        hash = hash_mix(hash, (uintptr_t)self->inputs[i]);
    for (int32_t i = 0; i < self->attribute_count; i++)
        hash = hash_mix(hash, (uint64_t)self->attributes[i].integer);
    return hash;
}

static bool value_equal(const value *a, const value *b)
{
    bool equal = a->op == b->op && a->expansion == b->expansion && a->weak == b->weak &&
                 a->rough == b->rough && a->scalar.ordinal == b->scalar.ordinal &&
                 type_equal(&a->type, &b->type) && a->input_count == b->input_count &&
                 a->attribute_count == b->attribute_count;
    for (int32_t i = 0; equal && i < a->input_count; i++)
        equal = a->inputs[i] == b->inputs[i];
    for (int32_t i = 0; equal && i < a->attribute_count; i++)
        equal = a->attributes[i].integer == b->attributes[i].integer;
    return equal;
}

// ---- Decompositions -----------------------------------------------------------------------------

static bool has_empty_operand(const value *self)
{
    bool found = false;
    for (int32_t i = 0; i < self->input_count; i++)
        found = found || shape_count(&self->inputs[i]->type.shape) == 0;
    for (int32_t i = 0; self->results && i < self->result_count; i++)
        found = found || shape_count(&self->results[i].shape) == 0;
    return found;
}

static bool needs_decomposing(planner *p, value *self)
{
    const op_def *op = self->op;
    const device *target = &p->nn->device;
    if (op->form == FORM_KERNEL)
        self->kernel = op->kernel ? device_find_kernel(target, op->kernel) : NN_NONE;
    if (op == &op_fixed_loop && is_short_loop(p, self))
        return true;
    if (op->run_on_host || is_loop(op)) {
        p->has_host_work = true;
        return false;
    }
    if (!op->decompose)
        return false;
    if (op->form == FORM_KERNEL)
        return self->kernel == NN_NONE || !p->nn->options.fast_kernels || has_empty_operand(self) ||
               !device_takes(p, self);
    return op->form == FORM_MAP &&
           !(p->nn->options.fast_functions && target->plugin.has_instruction &&
             target->plugin.has_instruction(target->queue, op->instruction,
                                            dtype_register(self->type.dtype)));
}

static bool is_element_wise(const value *self)
{
    bool same_shapes = self->result_count == 1;
    for (int32_t i = 0; i < self->input_count; i++)
        same_shapes = same_shapes && shape_equal(&self->inputs[i]->type.shape, &self->type.shape);
    return same_shapes && !self->op->kernel;
}

// The decomposition gets placeholders, so that what it builds depends on the key alone.
static value *decompose(planner *p, const node *subject, const value *self)
{
    nn_context *nn = p->nn;
    nn_tensor *inputs = scratch(p, self->input_count, sizeof *inputs);
    nn_tensor *outputs = scratch(p, self->result_count, sizeof *outputs);
    node **roots = scratch(p, self->result_count, sizeof *roots);
    value **results = scratch(p, self->result_count, sizeof *results);
    call c = call_begin(nn, NULL);
    for (int32_t i = 0; i < self->input_count; i++) {
        inputs[i] = add_node(nn, &op_placeholder, self->inputs[i]->type, NULL, 0, NULL, 0);
        if (!is_usable(nn))
            abandon(p);
        bind_node(p, node_of(nn, inputs[i]), self->inputs[i]);
    }
    if (!expand_node(nn, subject, inputs, outputs))
        abandon(p);
    for (int32_t i = 0; i < self->result_count; i++)
        roots[i] = node_of(nn, outputs[i]);
    int32_t outer = p->expansion;
    p->expansion = is_element_wise(self) ? ++p->expansion_count : outer;
    p->depth++;
    lower_from(p, roots, self->result_count);
    p->depth--;
    p->expansion = outer;
    for (int32_t i = 0; i < self->result_count; i++)
        results[i] = value_of(p, roots[i]);
    call_end(c);
    if (self->result_count == 1)
        return results[0];
    return add_value(p, &(value){.op = &op_results, .inputs = results});
}

// ---- Nodes --------------------------------------------------------------------------------------

static value draft_of(planner *p, const node *subject)
{
    value draft = {.op = subject->op,
                   .type = subject->type,
                   .result_count = subject->result_count,
                   .input_count = subject->input_count,
                   .attribute_count = subject->attribute_count,
                   .inputs = scratch(p, subject->input_count, sizeof(value *)),
                   .attributes = scratch(p, subject->attribute_count, sizeof(nn_number)),
                   .origin = subject->origin,
                   .weak = subject->weak,
                   .rough = subject->rough};
    for (int32_t i = 0; i < draft.input_count; i++)
        draft.inputs[i] = value_of(p, subject->inputs[i]);
    for (int32_t i = 0; i < draft.attribute_count; i++)
        draft.attributes[i] = subject->attributes[i];
    if (draft.result_count > 1)
        draft.results = memcpy(scratch(p, draft.result_count, sizeof(tensor_type)),
                               subject->results, (size_t)draft.result_count * sizeof(tensor_type));
    // A step that a function and its derivative have in common is cheaper to compute twice than to
    // keep in memory from the forward pass to the backward one.
    if (draft.op->form == FORM_MAP)
        draft.expansion = p->expansion;
    if (draft.op->form == FORM_SCALAR)
        draft.op = &op_literal; // the outline's own scalars are bound already
    return draft;
}

static bool is_data(const node *subject)
{
    return subject->op->form == FORM_DATA || (subject->storage && !is_number_node(subject));
}

static value *lower_node(planner *p, const node *subject)
{
    if (p->depth > 0 && subject->variable) {
        fail(p->nn, NN_ERROR_STATE, "a custom op reads a variable that is not one of its inputs");
        abandon(p);
    }
    if (node_is_empty(subject))
        return add_data(p, &subject->type, NN_NONE);
    if (is_data(subject))
        return add_constant(p, subject);
    if (subject->shortcut)
        return value_of(p, subject->shortcut);
    value draft = draft_of(p, subject);
    if (draft.op->form == FORM_OUTPUT && draft.inputs[0]->op == &op_results)
        return draft.inputs[0]->inputs[draft.attributes[0].integer];
    value *simpler = simplify(p, &draft);
    if (simpler)
        return simpler;
    uint64_t hash = hash_value(&draft);
    int32_t known = draft.op == &op_opaque ? NN_NONE : table_get(&p->by_content, hash);
    if (known != NN_NONE && value_equal(p->values.items[known], &draft))
        return p->values.items[known]->same;
    value *made = add_value(p, &draft);
    remember(p, &p->by_content, hash, p->values.count - 1);
    if (needs_decomposing(p, made))
        made->same = decompose(p, subject, made);
    return made->same;
}

static void reach(planner *p, node *subject)
{
    if (table_get(&p->by_node, (uint64_t)subject->serial) != NN_NONE)
        return;
    remember(p, &p->by_node, (uint64_t)subject->serial, NOT_LOWERED_YET);
    PUSH(p, p->lowering, subject);
}

// A radix sort. Serials lie close together, so it takes two or three passes.
static void sort_by_serial(planner *p, node **nodes, int32_t count)
{
    enum { DIGIT_BITS = 6, DIGITS = 1 << DIGIT_BITS };
    int64_t least = INT64_MAX;
    int64_t most = 0;
    for (int32_t i = 0; i < count; i++) {
        least = nodes[i]->serial < least ? nodes[i]->serial : least;
        most = nodes[i]->serial > most ? nodes[i]->serial : most;
    }
    node **sorted = scratch(p, count, sizeof *sorted);
    for (int32_t shift = 0; shift < 63 && (most - least) >> shift; shift += DIGIT_BITS) {
        int32_t starts[DIGITS + 1] = {0};
        for (int32_t i = 0; i < count; i++)
            starts[((nodes[i]->serial - least) >> shift & (DIGITS - 1)) + 1]++;
        for (int32_t digit = 1; digit < DIGITS; digit++)
            starts[digit] += starts[digit - 1];
        for (int32_t i = 0; i < count; i++)
            sorted[starts[(nodes[i]->serial - least) >> shift & (DIGITS - 1)]++] = nodes[i];
        memcpy(nodes, sorted, (size_t)count * sizeof *nodes);
    }
}

// Nodes are lowered, and later run, in the order in which they were built: the order in which a
// forward and a backward pass free their values soonest.
static void lower_from(planner *p, node *const *roots, int32_t root_count)
{
    int32_t first = p->lowering.count;
    for (int32_t i = 0; i < root_count; i++)
        reach(p, roots[i]);
    for (int32_t i = first; i < p->lowering.count; i++) {
        const node *subject = p->lowering.items[i];
        bool is_end = node_is_empty(subject) || is_data(subject);
        for (int32_t k = 0; !is_end && k < node_source_count(subject); k++)
            reach(p, node_sources(subject)[k]);
    }
    int32_t end = p->lowering.count;
    if (end > first)
        sort_by_serial(p, p->lowering.items + first, end - first);
    for (int32_t i = first; i < end; i++) {
        const node *subject = p->lowering.items[i];
        bind_node(p, subject, lower_node(p, subject));
    }
    p->lowering.count = first;
}

void lower_graph(planner *p)
{
    const outline *wanted = p->wanted;
    if (!table_reserve(&p->nn->memory, &p->by_node, (size_t)wanted->entries.count) ||
        !table_reserve(&p->nn->memory, &p->by_content, (size_t)wanted->entries.count))
        abandon(p);
    for (int32_t i = 0; i < wanted->leaves.count; i++)
        bind_node(p, wanted->leaves.items[i], add_data(p, &wanted->leaves.items[i]->type, i));
    for (int32_t i = 0; i < wanted->scalars.count; i++) {
        const node *number = wanted->scalars.items[i];
        value draft = {.op = &op_scalar, .type = number->type, .weak = number->weak};
        draft.scalar = (scalar_source){i, number->type.dtype, number->type.dtype, 1};
        bind_node(p, number, add_value(p, &draft));
    }
    int32_t count = wanted->targets.count;
    const target *targets = wanted->targets.items;
    node **roots = scratch(p, 2 * (int64_t)count, sizeof *roots);
    for (int32_t i = 0; i < count; i++) {
        roots[i] = targets[i].value;
        roots[count + i] = targets[i].old ? targets[i].old : targets[i].value;
    }
    lower_from(p, roots, 2 * count);
    p->news = scratch(p, count, sizeof *p->news);
    p->olds = scratch(p, count, sizeof *p->olds);
    for (int32_t i = 0; i < count; i++) {
        p->news[i] = value_of(p, targets[i].value);
        p->olds[i] = targets[i].old ? value_of(p, targets[i].old) : NULL;
    }
}
