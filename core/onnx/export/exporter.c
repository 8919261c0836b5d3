// Exporting a layer through its traces: the batch size, the layouts, the inputs and outputs.
#include "onnx/export/exporter.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { OPSET = 20, IR_VERSION = 9 };

// Odd primes, with which no op takes a short cut.
static const int64_t batch_sizes[TRACES] = {5, 7, 11};

// ---- Numbers that depend on the batch size ------------------------------------------------------

void refuse_batch_size(const exporter *e)
{
    report(&e->w->to, NN_ERROR_UNSUPPORTED,
           "what the layer computes depends on the batch size in a way that cannot stay symbolic: "
           "set batched_inputs to 0");
}

// Finds the line through a number's value in each trace. False if there is none.
static bool fit_line(const double *values, double *slope, double *offset)
{
    *slope = (values[1] - values[0]) / (double)(batch_sizes[1] - batch_sizes[0]);
    *offset = values[0] - *slope * (double)batch_sizes[0];
    return fabs(*slope * (double)batch_sizes[2] + *offset - values[2]) <= 1e-12 * fabs(values[2]);
}

const char *sizes_tensor(exporter *e, const sizes *list)
{
    int64_t slopes[2 * NN_MAX_RANK] = {0};
    int64_t offsets[2 * NN_MAX_RANK] = {0};
    bool is_fixed = true;
    for (int32_t i = 0; i < list->count; i++) {
        offsets[i] = list->items[0][i];
        if (list->items[1][i] == offsets[i] && list->items[2][i] == offsets[i])
            continue;
        const double values[] = {(double)list->items[0][i], (double)list->items[1][i],
                                 (double)list->items[2][i]};
        double slope = 0;
        double offset = 0;
        if (!fit_line(values, &slope, &offset) || slope != floor(slope)) {
            refuse_batch_size(e);
            return "";
        }
        slopes[i] = (int64_t)slope;
        offsets[i] = (int64_t)offset;
        is_fixed = false;
    }
    const char *fixed = integers_constant(e->w, offsets, list->count);
    return is_fixed
               ? fixed
               : NODE(e->w, "Add",
                      NODE(e->w, "Mul", e->batch, integers_constant(e->w, slopes, list->count)),
                      fixed);
}

const char *scalar_tensor(exporter *e, int32_t index, nn_dtype dtype)
{
    writer *w = e->w;
    bool is_float = nn_dtype_is_float(step_at(e, index)->dtype);
    nn_number first = step_at(e, index)->op.attributes[0];
    double values[TRACES];
    bool is_fixed = true;
    for (int32_t t = 0; t < TRACES; t++) {
        nn_number own = e->traces[t].steps[index].op.attributes[0];
        values[t] = is_float ? own.real : (double)own.integer;
        is_fixed = is_fixed && own.integer == first.integer;
    }
    if (is_fixed)
        return number_constant(w, dtype,
                               nn_dtype_is_float(dtype) ? (nn_number){.real = values[0]}
                                                        : (nn_number){.integer = first.integer});
    double slope = 0;
    double offset = 0;
    if (!fit_line(values, &slope, &offset))
        refuse_batch_size(e);
    const char *batch = cast_to(w, NODE(w, "Squeeze", e->batch), NN_I64, NN_F64);
    const char *scaled =
        NODE(w, "Mul", batch, number_constant(w, NN_F64, (nn_number){.real = slope}));
    const char *sum =
        NODE(w, "Add", scaled, number_constant(w, NN_F64, (nn_number){.real = offset}));
    return cast_to(w, sum, NN_F64, dtype);
}

// ---- Layouts ------------------------------------------------------------------------------------

const char *arranged(exporter *e, int32_t index, nn_axes order)
{
    written value = e->values[index];
    int32_t rank = step_at(e, index)->shape.rank;
    int64_t permutation[NN_MAX_RANK] = {0};
    bool moves = false;
    for (int32_t axis = 0; axis < rank; axis++) {
        int32_t wanted = order.count ? order.axes[axis] : axis;
        permutation[wanted] = value.order.count ? value.order.axes[axis] : axis;
        moves = moves || permutation[wanted] != wanted;
    }
    if (!value.name)
        report(&e->w->to, NN_ERROR_UNSUPPORTED, "the layer uses %s, which has no form in ONNX",
               step_at(e, index)->op.name);
    if (!moves || !value.name)
        return text_of(value.name);
    const char *name = NODE(e->w, "Transpose", value.name);
    set_integers(e->w, "perm", permutation, rank);
    return name;
}

const char *plain(exporter *e, int32_t index)
{
    if (!e->values[index].plain)
        e->values[index].plain = arranged(e, index, (nn_axes){0});
    return e->values[index].plain;
}

// ---- Tracing ------------------------------------------------------------------------------------

bool is_named(const traced *self, const char *name)
{
    return strcmp(self->op.name, name) == 0;
}

// The attributes of numbers, slices, assemblies and loops are compared where they are written.
static bool are_alike(const traced *a, const traced *b)
{
    bool may_vary = a->op.input_count == 0 || is_named(a, "slice") || is_named(a, "assemble") ||
                    is_named(a, "loop");
    if (!is_named(a, b->op.name) || a->dtype != b->dtype || a->shape.rank != b->shape.rank ||
        a->op.input_count != b->op.input_count || a->op.attribute_count != b->op.attribute_count)
        return false;
    for (int32_t i = 0; i < a->op.input_count; i++)
        if (a->inputs[i] != b->inputs[i])
            return false;
    for (int32_t i = 0; i < a->op.attribute_count && !may_vary; i++)
        if (a->op.attributes[i].integer != b->op.attributes[i].integer)
            return false;
    return true;
}

bool check_traces(const exporter *e)
{
    for (int32_t t = 1; t < TRACES && !nn_failed(e->w->to.nn); t++) {
        bool is_alike = e->traces[t].count == e->traces[0].count;
        for (int32_t i = 0; is_alike && i < e->traces[t].count; i++)
            is_alike = are_alike(&e->traces[t].steps[i], step_at(e, i));
        if (!is_alike)
            refuse_batch_size(e);
    }
    return !nn_failed(e->w->to.nn);
}

static bool is_batched(const nn_tensor *examples, int32_t index, uint64_t batched_inputs)
{
    return examples[index].context && index < 64 && (batched_inputs >> index & 1) &&
           nn_rank(examples[index]) > 0;
}

static bool make_traces(exporter *e, nn_layer *layer, nn_state *state, const nn_tensor *examples,
                        int32_t count, uint64_t batched_inputs)
{
    nn_tensor *inputs = region_allocate(&e->w->memory, (size_t)count, sizeof *inputs);
    for (int32_t t = 0; inputs && t < TRACES; t++) {
        for (int32_t i = 0; i < count; i++) {
            if (!examples[i].context)
                continue;
            nn_shape shape = nn_shape_of(examples[i]);
            if (is_batched(examples, i, batched_inputs))
                shape.sizes[0] = batch_sizes[t];
            inputs[i] = nn_detach(nn_zeros(e->w->to.nn, nn_dtype_of(examples[i]), shape));
        }
        if (!trace_layer(e->w, layer, state, inputs, count, &e->traces[t]))
            return false;
    }
    return check_traces(e);
}

typedef struct mode {
    nn_layer *layer;
    bool training;
} mode;

typedef LIST(mode) modes; // of a tree of layers, parents first

static void record_modes(const reporter *to, nn_layer *layer, modes *all)
{
    if (!PUSH(to, *all, ((mode){layer, nn_is_training(layer)})))
        return;
    for (int32_t i = 0; i < nn_layer_child_count(layer); i++)
        record_modes(to, nn_layer_child(layer, i), all);
}

// ---- The graph ----------------------------------------------------------------------------------

Onnx__ValueInfoProto *declare(exporter *e, int32_t index, const char *name)
{
    nn_shape shape = step_at(e, index)->shape;
    const char *symbols[NN_MAX_RANK] = {0};
    for (int32_t axis = 0; axis < shape.rank; axis++) {
        int64_t other = e->traces[1].steps[index].shape.sizes[axis];
        symbols[axis] =
            shape.sizes[axis] == batch_sizes[0] && other == batch_sizes[1] ? "batch" : NULL;
        shape.sizes[axis] = shape.sizes[axis] == other ? other : -1;
    }
    return declaration(e->w, name, step_at(e, index)->dtype, shape, symbols);
}

bool translate_all(exporter *e)
{
    e->values = region_allocate(&e->w->memory, (size_t)e->traces[0].count, sizeof *e->values);
    for (int32_t i = 0; i < e->traces[0].count && !nn_failed(e->w->to.nn); i++)
        e->values[i] = translate(e, i);
    return !nn_failed(e->w->to.nn);
}

static void write_graph(exporter *e, nn_layer *layer, const nn_tensor *examples, int32_t count,
                        uint64_t batched_inputs)
{
    writer *w = e->w;
    int32_t output_count = nn_layer_output_count(layer);
    w->graph.input = region_allocate(&w->memory, (size_t)count, sizeof *w->graph.input);
    w->graph.output = region_allocate(&w->memory, (size_t)output_count, sizeof *w->graph.output);
    for (int32_t i = 0; i < count && !nn_failed(w->to.nn); i++) {
        if (!examples[i].context)
            continue;
        const char *name = nn_layer_input_name(layer, i);
        w->graph.input[w->graph.n_input] = declare(e, (int32_t)w->graph.n_input, name);
        w->graph.n_input++;
        if (!e->batch && is_batched(examples, i, batched_inputs)) {
            e->batch = NODE(w, "Shape", name);
            set_integer(w, "end", 1);
        }
    }
    translate_all(e);
    for (int32_t i = 0; e->traces[0].outputs && i < output_count && !nn_failed(w->to.nn); i++) {
        const char *name = nn_layer_output_name(layer, i);
        for (int32_t k = 0; k < count; k++) // as a recurrent layer's state is on both sides
            if (strcmp(text_of(name), nn_layer_input_name(layer, k)) == 0)
                name = text_format(&w->memory, "%s_out", name);
        NODE(w, "Identity", plain(e, e->traces[0].outputs[i]));
        rename_output(w, name);
        w->graph.output[w->graph.n_output++] = declare(e, e->traces[0].outputs[i], name);
    }
    drop_unused(w);
}

static void write_header(writer *w, const nn_layer *layer)
{
    Onnx__OperatorSetIdProto opset = ONNX__OPERATOR_SET_ID_PROTO__INIT;
    opset.has_version = true;
    opset.version = OPSET;
    add_opset(w, &opset);
    w->model.has_ir_version = true;
    w->model.ir_version = IR_VERSION;
    w->graph.name = text_format(&w->memory, "%s", nn_layer_kind(layer));
}

// Names in the file outlive the list of variables.
static void keep_names(exporter *e)
{
    for (traced *step = e->traces[0].steps; step < e->traces[0].steps + e->traces[0].count; step++)
        if (step->name)
            step->name = text_format(&e->w->memory, "%s", step->name);
}

void write_traced(writer *w, nn_layer *layer, const nn_tensor *examples, int32_t count,
                  uint64_t batched_inputs)
{
    if (count > nn_layer_input_count(layer)) {
        report(&w->to, NN_ERROR_ARGUMENT, "the layer has %d inputs, but there are %d examples",
               nn_layer_input_count(layer), count);
        return;
    }
    exporter e = {.w = w};
    modes before = {0};
    record_modes(&w->to, layer, &before);
    if (!nn_failed(w->to.nn))
        nn_set_training(layer, false);
    nn_state *state = nn_layer_state(layer);
    if (make_traces(&e, layer, state, examples, count, batched_inputs)) {
        keep_names(&e);
        write_header(w, layer);
        write_graph(&e, layer, examples, count, batched_inputs);
    }
    for (int32_t i = 0; i < before.count; i++)
        nn_set_training(before.items[i].layer, before.items[i].training);
    free(before.items);
    for (int32_t t = 0; t < TRACES; t++)
        free(e.traces[t].steps);
    nn_state_destroy(state);
}
