// The walk that maps a graph, and the rules for the forms of op that the planner knows.
#include "autograd/vmap/mapping.h"

#include "autograd/loops/loop.h"
#include "base/region.h"
#include "graph/precision.h"
#include "ops/definitions.h"

#include <string.h>

mapping mapping_begin(nn_context *nn, int64_t size)
{
    return (mapping){.nn = nn, .size = size, .began = nn->node_serial};
}

void mapping_end(mapping *self)
{
    LIST_FREE(&self->nn->memory, self->stand_ins);
}

void bind_sample(mapping *self, nn_tensor sample, nn_tensor mapped)
{
    (void)LIST_PUSH(&self->nn->memory, self->stand_ins, ((stand_in){sample, mapped}));
}

nn_tensor sample_of(mapping *self, nn_tensor mapped)
{
    nn_tensor sample =
        add_node(self->nn, &op_placeholder, row_type(type_of(mapped)), NULL, 0, NULL, 0);
    bind_sample(self, sample, mapped);
    return sample;
}

nn_tensor spread(nn_tensor x, int32_t sample_rank, int64_t size)
{
    tensor_type type = type_of(x);
    if (type.shape.rank > sample_rank)
        return x;
    return check_spare_axis(x.context, &type.shape) ? expanded(x, stacked_type(type, size).shape)
                                                    : invalid_tensor(x.context);
}

bool is_mapped(const map_args *m, int32_t input)
{
    return type_of(m->input[input]).shape.rank > m->subject->inputs[input]->type.shape.rank;
}

void add_like(const map_args *m, const tensor_type *results, const nn_tensor *inputs,
              const nn_number *attributes, nn_tensor *outputs)
{
    const node *subject = m->subject;
    add_node_with_results(m->nn, subject->op, results, subject->result_count, inputs,
                          subject->input_count, attributes ? attributes : subject->attributes,
                          subject->attribute_count, outputs);
}

// ---- Ops that take one more axis as they are ----------------------------------------------------

static bool is_kernel(const op_def *op, const char *name)
{
    return op->kernel && strcmp(op->kernel, name) == 0;
}

static bool has_an_axis_first(const op_def *op)
{
    return op->form == FORM_SLICE || op->form == FORM_ASSEMBLE || op == &op_split ||
           is_kernel(op, "gather") || is_kernel(op, "scatter") || is_kernel(op, "scatter_extremes");
}

static bool takes_any_rank(const op_def *op)
{
    return op->form != FORM_KERNEL || has_an_axis_first(op) || op->gradient == pointwise_gradient ||
           is_kernel(op, "scan");
}

// Every operand gets the new axis, and the attributes that count axes follow.
static void map_in_place(const map_args *m, region *scratch, nn_tensor *outputs)
{
    const node *subject = m->subject;
    const op_def *op = subject->op;
    int32_t count = subject->attribute_count;
    nn_tensor *inputs = region_allocate(scratch, (size_t)subject->input_count, sizeof *inputs);
    tensor_type *results = region_allocate(scratch, (size_t)subject->result_count, sizeof *results);
    nn_number *attributes = region_allocate(scratch, (size_t)count + 1, sizeof *attributes);
    if (!inputs || !results || !attributes)
        return;
    for (int32_t i = 0; i < subject->input_count; i++) {
        int32_t rank = subject->inputs[i]->type.shape.rank;
        bool is_shift = rank == 0 && has_an_axis_first(op);
        inputs[i] = is_shift ? m->input[i] : spread(m->input[i], rank, m->size);
    }
    for (int32_t i = 0; i < subject->result_count; i++)
        results[i] = stacked_type(subject->results[i], m->size);
    if (op->form == FORM_PERMUTE) {
        for (int32_t i = 0; i < count; i++)
            attributes[1 + i].integer = 1 + subject->attributes[i].integer;
        outputs[0] = add_node(m->nn, op, *results, inputs, 1, attributes, count + 1);
        return;
    }
    for (int32_t i = 0; i < count; i++)
        attributes[i] = subject->attributes[i];
    if (has_an_axis_first(op))
        attributes[0].integer++;
    if (op->form == FORM_REDUCE)
        attributes[1].integer <<= 1;
    add_like(m, results, inputs, attributes, outputs);
}

void map_node(const map_args *m, nn_tensor *outputs)
{
    const op_def *op = m->subject->op;
    if (is_loop(op)) {
        map_loop(m, outputs);
        return;
    }
    for (int32_t i = 0; i < m->subject->result_count; i++)
        if (m->subject->results[i].shape.rank == NN_MAX_RANK)
            fail(m->nn, NN_ERROR_SHAPE,
                 "%s leaves nn_vmap no room for another axis: the greatest rank is %d",
                 shape_text(m->subject->results[i].shape).text, NN_MAX_RANK);
    if (!is_usable(m->nn) || (op->kernel && map_kernel(m, outputs)))
        return;
    region scratch = {.memory = &m->nn->memory};
    if (takes_any_rank(op))
        map_in_place(m, &scratch, outputs);
    else if (op->decompose)
        map_composite(m, outputs);
    else
        map_one_by_one(m, outputs);
    region_free(&scratch);
}

// ---- The walk -----------------------------------------------------------------------------------

// What has become of a node of the sample's graph.
typedef struct image {
    nn_tensor *results; // NULL: it stays as it is
    bool *wanted;
} image;

typedef struct walk {
    const mapping *mapping;
    subgraph graph;
    image *images;
    region scratch;
} walk;

static image *image_of(const walk *self, const node *subject)
{
    return &self->images[subgraph_position(&self->graph, subject)];
}

static nn_tensor value_of(const walk *self, node *subject)
{
    const nn_tensor *results = image_of(self, subject)->results;
    return results ? results[0] : handle_of(self->mapping->nn, subject);
}

static void find_wanted(walk *self)
{
    for (int32_t i = 0; i < self->graph.nodes.count && is_usable(self->mapping->nn); i++) {
        const node *subject = self->graph.nodes.items[i];
        bool *wanted = region_allocate(&self->scratch, (size_t)subject->result_count, sizeof(bool));
        self->images[i].wanted = wanted;
        if (wanted && subject->result_count == 1)
            wanted[0] = true;
        if (i >= self->graph.parameter_count && subject->op->form == FORM_OUTPUT &&
            !subject->shortcut)
            image_of(self, subject->inputs[0])->wanted[subject->attributes[0].integer] = true;
    }
}

// A plain number keeps its digits for a cast, and a mapped one is no longer a plain number.
static node *source_of(const node *subject, int32_t input)
{
    node *source = subject->inputs[input];
    return subject->op == &op_cast && !source->shortcut ? node_unrounded(source) : source;
}

// Its inputs may have been replaced and yet not be mapped, as is a loop's counter.
static void rebuild(walk *self, const node *subject, image *into)
{
    nn_context *nn = self->mapping->nn;
    nn_tensor *inputs =
        region_allocate(&self->scratch, (size_t)subject->input_count, sizeof *inputs);
    if (!inputs)
        return;
    map_args m = {nn, subject, inputs, into->wanted, self->mapping->size};
    call c = call_begin(nn, NULL);
    nn->call_name = subject->origin;
    int32_t outer = inherit_begin(nn, subject->rough);
    nn->recompute_depth += subject->recomputed;
    bool any_mapped = false;
    for (int32_t i = 0; i < subject->input_count; i++) {
        inputs[i] = value_of(self, source_of(subject, i));
        any_mapped = any_mapped || is_mapped(&m, i);
    }
    if (any_mapped)
        map_node(&m, into->results);
    else
        add_like(&m, subject->results, inputs, NULL, into->results);
    nn->recompute_depth -= subject->recomputed;
    inherit_end(nn, outer);
    call_return_all(c, into->results, subject->result_count);
}

static void visit(walk *self, const node *subject, image *into)
{
    node *const *sources = node_sources(subject);
    bool changes = false;
    for (int32_t i = 0; i < node_source_count(subject); i++)
        changes = changes || image_of(self, sources[i])->results;
    if (!changes)
        return;
    if (subject->shortcut || subject->op->form == FORM_OUTPUT) {
        int64_t index = subject->shortcut ? 0 : subject->attributes[0].integer;
        into->results = image_of(self, sources[0])->results + index;
        return;
    }
    into->results =
        region_allocate(&self->scratch, (size_t)subject->result_count, sizeof(nn_tensor));
    if (into->results)
        rebuild(self, subject, into);
}

static bool find_graph(walk *self, const nn_tensor *roots, int32_t count)
{
    nn_context *nn = self->mapping->nn;
    call_start start = {nn, self->mapping->began};
    node_list ends = {0};
    for (int32_t i = 0; i < self->mapping->stand_ins.count; i++)
        subgraph_add_parameter(nn, &self->graph,
                               node_of(nn, self->mapping->stand_ins.items[i].sample));
    for (int32_t i = 0; i < count; i++)
        if (is_given(roots[i]))
            (void)LIST_PUSH(&nn->memory, ends, node_of(nn, roots[i]));
    if (subgraph_find(nn, &self->graph, &ends, was_built_by_call, &start))
        self->images =
            region_allocate(&self->scratch, (size_t)self->graph.nodes.count, sizeof(image));
    LIST_FREE(&nn->memory, ends);
    return self->images != NULL;
}

void map_roots(const mapping *self, nn_tensor *roots, int32_t count)
{
    nn_context *nn = self->nn;
    walk w = {.mapping = self, .scratch = {.memory = &nn->memory}};
    call c = call_begin(nn, NULL);
    if (find_graph(&w, roots, count)) {
        find_wanted(&w);
        for (int32_t i = 0; i < self->stand_ins.count; i++)
            w.images[i].results = &self->stand_ins.items[i].mapped;
        for (int32_t i = w.graph.parameter_count; i < w.graph.nodes.count && is_usable(nn); i++)
            visit(&w, w.graph.nodes.items[i], &w.images[i]);
        for (int32_t i = 0; i < count && is_usable(nn); i++)
            roots[i] = is_given(roots[i]) ? value_of(&w, node_of(nn, roots[i])) : roots[i];
    }
    call_return_all(c, roots, count);
    subgraph_free(nn, &w.graph);
    region_free(&w.scratch);
}
