// Mapping a loop: one loop, around the mapped body.
//
// If the count or the stopping test differs between samples, the loop is *ragged*. It runs until
// the last sample is done. Meanwhile a sample that is done keeps its state, gives rows of zeros,
// and computes on the values of one that is not. So it meets no bad index, and no NaN reaches a
// gradient.
#include "autograd/loops/loop.h"
#include "autograd/vmap/mapping.h"
#include "ops/pointwise.h"

typedef struct loop_mapper {
    const map_args *m;
    loop_form form;
    loop_draft sample; // the loop as it was
    mapping body;
    bool *maps_state;
    bool is_ragged;
    nn_tensor *roots; // in the order of the node's results

    loop_draft draft;
    // In the body of a ragged loop, for each sample.
    nn_tensor is_active;
    nn_tensor has_more; // rows after this one
    nn_tensor stand_by; // of rank 1: an active sample
} loop_mapper;

// a for the active samples, and b for the others.
static nn_tensor if_active(const loop_mapper *self, nn_tensor a, nn_tensor b)
{
    nn_shape along = shape_along(type_of(a).shape.rank, 0, self->m->size);
    return nn_where(reshaped(self->is_active, along), a, b);
}

// ---- Going in -----------------------------------------------------------------------------------

// The two states that a ragged loop gains come after its own.
enum { IS_RUNNING, TRIPS };

static void add_activity(loop_mapper *self)
{
    nn_context *nn = self->m->nn;
    nn_shape samples = NN_SHAPE(self->m->size);
    self->is_active =
        add_state(&self->draft, constant_full(nn, (tensor_type){NN_BOOL, samples}, 1));
    add_state(&self->draft, constant_full(nn, (tensor_type){NN_I32, samples}, 0));
    self->has_more = self->is_active;
    if (self->form.is_counted && is_mapped(self->m, self->form.parameter_count)) {
        nn_tensor counts = self->draft.count;
        nn_tensor row = add_row(&self->draft, positions(nn, NN_SHAPE(self->form.steps)));
        self->is_active = nn_and(self->is_active, nn_less(row, counts));
        self->has_more = nn_and(self->is_active, nn_less(plus(row, 1), counts));
        nn_tensor least = nn_min(counts, NN_ALL_AXES, false); // which the loop refuses if negative
        self->draft.count = nn_where(is_below(least, 0), least, nn_max(counts, NN_ALL_AXES, false));
    }
    self->stand_by = nn_argmax(self->is_active, NN_ALL_AXES, true);
}

static void bind_parameter(loop_mapper *self, const loop_link *link, nn_tensor mapped)
{
    if (self->is_ragged)
        mapped = if_active(self, mapped, nn_take(mapped, 0, self->stand_by));
    bind_sample(&self->body, link->inner, mapped);
}

// What is not mapped keeps its placeholder.
static void add_parameters(loop_mapper *self)
{
    const map_args *m = self->m;
    const loop_draft *sample = &self->sample;
    loop_draft *draft = &self->draft;
    int32_t input = 0;
    for (; input < sample->states.count; input++) {
        nn_tensor inner = sample->states.items[input].inner;
        if (self->maps_state[input])
            add_state(draft, spread(m->input[input], type_of(inner).shape.rank, m->size));
        else
            add_link(draft, &draft->states, (loop_link){m->input[input], .inner = inner});
    }
    if (self->is_ragged)
        add_activity(self);
    for (int32_t i = 0; i < sample->states.count && is_usable(m->nn); i++)
        if (self->maps_state[i])
            bind_parameter(self, &sample->states.items[i], draft->states.items[i].inner);
    for (int32_t i = 0; i < sample->rows.count; i++, input++) {
        const loop_link *row = &sample->rows.items[i];
        if (is_mapped(m, input))
            bind_parameter(self, row, add_row(draft, moved_axis(m->input[input], 0, 1)));
        else
            add_link(draft, &draft->rows, (loop_link){m->input[input], .inner = row->inner});
    }
    for (int32_t i = 0; i < sample->captures.count; i++, input++) {
        const loop_link *capture = &sample->captures.items[i];
        if (is_mapped(m, input))
            bind_parameter(self, capture, m->input[input]);
        else
            add_link(draft, &draft->captures,
                     (loop_link){m->input[input], .inner = capture->inner});
    }
}

// ---- The body -----------------------------------------------------------------------------------

static nn_tensor sample_root(const loop_mapper *self, int32_t index)
{
    int32_t states = self->form.state_count;
    if (index < states)
        return self->sample.states.items[index].next;
    if (index == states)
        return self->sample.stop;
    return self->m->wanted[index] ? self->sample.outputs.items[index - states - 1].inner
                                  : NN_NO_TENSOR;
}

static bool is_root_mapped(const loop_mapper *self, int32_t index)
{
    return is_given(self->roots[index]) &&
           type_of(self->roots[index]).shape.rank > type_of(sample_root(self, index)).shape.rank;
}

// False if that shows more states, or the stopping test, to be mapped than was thought.
static bool map_body(loop_mapper *self)
{
    const map_args *m = self->m;
    const loop_form *form = &self->form;
    loop_draft_free(&self->draft);
    self->draft = (loop_draft){m->nn, form->steps, .reverse = form->reverse};
    self->draft.count = form->is_counted ? m->input[form->parameter_count] : NN_NO_TENSOR;
    self->body.stand_ins.count = 0;
    for (int32_t i = 0; i < form->state_count; i++)
        self->maps_state[i] = self->maps_state[i] || self->is_ragged || is_mapped(m, i);
    add_parameters(self);
    for (int32_t i = 0; i < form->root_count; i++)
        self->roots[i] = sample_root(self, i);
    map_roots(&self->body, self->roots, form->root_count);
    bool holds = true;
    for (int32_t i = 0; i <= form->state_count; i++) {
        bool *known = i < form->state_count ? &self->maps_state[i] : &self->is_ragged;
        if (!*known && is_root_mapped(self, i)) {
            *known = true;
            holds = false;
        }
    }
    return holds;
}

// ---- Coming out ---------------------------------------------------------------------------------

static nn_tensor spread_root(const loop_mapper *self, int32_t index)
{
    return spread(self->roots[index], type_of(sample_root(self, index)).shape.rank, self->m->size);
}

static void finish_ragged_trip(loop_mapper *self)
{
    int32_t states = self->form.state_count;
    loop_link *state = self->draft.states.items;
    loop_link *added = state + states;
    for (int32_t i = 0; i < states; i++)
        state[i].next = if_active(self, state[i].next, state[i].inner);
    for (int32_t i = states + 1; i < self->form.root_count; i++)
        if (is_given(self->roots[i]))
            self->roots[i] = if_active(self, spread_root(self, i), nn_zeros_like(self->roots[i]));
    added[TRIPS].next = nn_add(added[TRIPS].inner, nn_cast(self->is_active, NN_I32));
    added[IS_RUNNING].next = added[IS_RUNNING].inner;
    if (!self->form.stops)
        return;
    added[IS_RUNNING].next = nn_and(self->has_more, nn_not(self->roots[states]));
    self->draft.stop = nn_not(nn_any(added[IS_RUNNING].next, NN_ALL_AXES, false));
}

static void add_mapped_loop(loop_mapper *self, int32_t recompute_depth, nn_tensor *outputs)
{
    nn_context *nn = self->m->nn;
    loop_draft *draft = &self->draft;
    int32_t states = self->form.state_count;
    for (int32_t i = 0; i < states; i++)
        draft->states.items[i].next = self->maps_state[i] ? spread_root(self, i) : self->roots[i];
    draft->stop = self->roots[states];
    if (self->is_ragged)
        finish_ragged_trip(self);
    for (int32_t i = states + 1; i < self->form.root_count; i++)
        if (is_given(self->roots[i]))
            add_link(draft, &draft->outputs, (loop_link){.inner = self->roots[i]});
    nn->recompute_depth = recompute_depth;
    add_loop(draft, is_built_since, &self->body.began);
    if (!is_usable(nn))
        return;
    for (int32_t i = 0; i < states; i++)
        outputs[i] = draft->states.items[i].outer;
    outputs[states] = self->is_ragged ? draft->states.items[states + TRIPS].outer : draft->trips;
    const loop_link *output = draft->outputs.items;
    for (int32_t i = states + 1; i < self->form.root_count; i++)
        if (is_given(self->roots[i]))
            outputs[i] = moved_axis(output++->outer, is_root_mapped(self, i), 0);
}

void map_loop(const map_args *m, nn_tensor *outputs)
{
    nn_context *nn = m->nn;
    const node *subject = m->subject;
    loop_mapper self = {m, loop_form_of(subject->attributes), .sample = {.nn = nn},
                        .body = mapping_begin(nn, m->size), .draft = {.nn = nn}};
    self.is_ragged = self.form.is_counted && is_mapped(m, self.form.parameter_count);
    self.maps_state = heap_allocate(&nn->memory, (size_t)self.form.state_count, sizeof(bool));
    self.roots = heap_allocate(&nn->memory, (size_t)self.form.root_count, sizeof(nn_tensor));
    nn_tensor *inputs = heap_allocate(&nn->memory, (size_t)subject->input_count, sizeof *inputs);
    int32_t recompute_depth = nn->recompute_depth; // which is for the loop, and not for its body
    nn->recompute_depth = 0;
    for (int32_t i = 0; inputs && i < subject->input_count; i++)
        inputs[i] = handle_of(nn, subject->inputs[i]);
    if (is_usable(nn))
        open_loop(&self.sample, subject->attributes, inputs);
    while (is_usable(nn) && !map_body(&self))
        continue;
    if (is_usable(nn))
        add_mapped_loop(&self, recompute_depth, outputs);
    nn->recompute_depth = recompute_depth;
    heap_free(&nn->memory, inputs);
    heap_free(&nn->memory, self.roots);
    heap_free(&nn->memory, self.maps_state);
    loop_draft_free(&self.draft);
    loop_draft_free(&self.sample);
    mapping_end(&self.body);
}

// ---- Any other op -------------------------------------------------------------------------------

void map_one_by_one(const map_args *m, nn_tensor *outputs)
{
    nn_context *nn = m->nn;
    const node *subject = m->subject;
    int64_t began = nn->node_serial;
    loop_draft draft = {.nn = nn, .steps = m->size};
    nn_tensor *inputs = heap_allocate(&nn->memory, (size_t)subject->input_count, sizeof *inputs);
    if (m->size > INT32_MAX)
        fail(nn, NN_ERROR_UNSUPPORTED, "nn_vmap can call this op for at most %d samples",
             INT32_MAX);
    for (int32_t i = 0; inputs && i < subject->input_count; i++)
        inputs[i] = is_mapped(m, i) ? add_row(&draft, m->input[i]) : m->input[i];
    if (is_usable(nn))
        add_like(m, subject->results, inputs, NULL, outputs);
    for (int32_t i = 0; i < subject->result_count; i++)
        add_link(&draft, &draft.outputs, (loop_link){.inner = outputs[i]});
    if (is_usable(nn))
        add_loop(&draft, is_built_since, &began);
    for (int32_t i = 0; i < subject->result_count && is_usable(nn); i++)
        outputs[i] = draft.outputs.items[i].outer;
    heap_free(&nn->memory, inputs);
    loop_draft_free(&draft);
}
