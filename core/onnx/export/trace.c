// A layer's forward pass as a list of steps, for one batch size.
#include "onnx/export/trace.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct tracer {
    writer *w;
    trace *result;
    names seen;             // a key for each step, numbered as they are
    names decomposed;       // the identities of those that were,
    nn_tensor **expansions; // and their new outputs
    size_t expansion_capacity;
    LIST(nn_tensor) pending; // a stack: the walk does not recurse
} tracer;

static short_text key_of(int64_t identity, int32_t output)
{
    return format_short("%" PRIx64 ".%d", (uint64_t)identity, output);
}

static nn_operation operation_of(nn_tensor x)
{
    nn_operation op;
    nn_operation_of(x, &op, sizeof op);
    if (strcmp(op.name, "placeholder") == 0 && op.attribute_count == 1)
        op.name = "scalar"; // which a body has from outside
    return op;
}

static int32_t step_of(const tracer *self, nn_tensor x)
{
    nn_operation op = operation_of(x);
    return names_find(&self->seen, span_of(key_of(op.identity, op.output).text));
}

static void add_step(tracer *self, traced made)
{
    trace *result = self->result;
    made.dtype = nn_dtype_of(made.tensor);
    made.shape = nn_shape_of(made.tensor);
    if (RESERVE(&self->w->to, result->steps, result->capacity, (size_t)result->count + 1) &&
        names_add(&self->w->to, &self->seen,
                  span_of(key_of(made.op.identity, made.op.output).text)) == result->count)
        result->steps[result->count++] = made;
}

static void add_named(tracer *self, nn_tensor x, const char *name, bool is_variable)
{
    nn_operation op = operation_of(x);
    op = (nn_operation){
        .name = "data", .instruction = NN_NONE, .identity = op.identity, .output = op.output};
    add_step(self, (traced){.tensor = x, .op = op, .name = name, .is_variable = is_variable});
}

// All the outputs of one step share one decomposition.
static nn_tensor decomposition_of(tracer *self, nn_tensor x, const nn_operation *op)
{
    int32_t count = self->decomposed.count;
    if (!RESERVE(&self->w->to, self->expansions, self->expansion_capacity, (size_t)count + 1))
        return NN_NO_TENSOR;
    int32_t index =
        names_add(&self->w->to, &self->decomposed, span_of(key_of(op->identity, 0).text));
    if (index == count) {
        self->expansions[index] =
            region_allocate(&self->w->memory, (size_t)op->output_count, sizeof x);
        nn_decompose(x, self->expansions[index]);
    }
    return nn_failed(x.context) ? NN_NO_TENSOR : self->expansions[index][op->output];
}

// Adds x's step if those of its inputs are there. Else leaves them, and x, to be visited.
static void visit(tracer *self, nn_tensor x)
{
    nn_operation op = operation_of(x);
    if (op.instruction == NN_INSTR_RANDOM)
        report(&self->w->to, NN_ERROR_UNSUPPORTED,
               "the layer draws random numbers in evaluation mode, which ONNX cannot repeat");
    bool is_opened = op.has_decomposition && !has_translation(&op);
    nn_tensor opened = is_opened ? decomposition_of(self, x, &op) : NN_NO_TENSOR;
    if (is_opened)
        op = (nn_operation){.name = "identity",
                            .instruction = NN_NONE,
                            .identity = op.identity,
                            .output = op.output,
                            .input_count = 1};
    int32_t *inputs = region_allocate(&self->w->memory, (size_t)op.input_count, sizeof *inputs);
    bool is_ready = true;
    for (int32_t i = 0; inputs && i < op.input_count; i++) {
        nn_tensor source = is_opened ? opened : nn_operation_input(x, i);
        inputs[i] = step_of(self, source);
        if (inputs[i] != ABSENT)
            continue;
        if (is_ready)
            (void)PUSH(&self->w->to, self->pending, x);
        (void)PUSH(&self->w->to, self->pending, source);
        is_ready = false;
    }
    if (is_ready)
        add_step(self, (traced){.tensor = x, .op = op, .inputs = inputs});
}

static int32_t trace_from(tracer *self, nn_tensor output)
{
    (void)PUSH(&self->w->to, self->pending, output);
    while (self->pending.count > 0 && !nn_failed(self->w->to.nn)) {
        nn_tensor x = self->pending.items[--self->pending.count];
        if (step_of(self, x) == ABSENT)
            visit(self, x);
    }
    return step_of(self, output);
}

static bool finish_trace(tracer *self, const nn_tensor *outputs, int32_t count)
{
    writer *w = self->w;
    self->result->outputs = region_allocate(&w->memory, (size_t)count, sizeof(int32_t));
    for (int32_t i = 0; i < count && !nn_failed(w->to.nn); i++)
        self->result->outputs[i] = trace_from(self, outputs[i]);
    names_free(&self->seen);
    names_free(&self->decomposed);
    free(self->expansions);
    free(self->pending.items);
    return !nn_failed(w->to.nn);
}

bool trace_layer(writer *w, nn_layer *layer, nn_state *state, const nn_tensor *inputs,
                 int32_t count, trace *result)
{
    tracer self = {.w = w, .result = result};
    int32_t output_count = nn_layer_output_count(layer);
    nn_tensor *outputs = region_allocate(&w->memory, (size_t)output_count, sizeof *outputs);
    for (int32_t i = 0; i < count; i++)
        if (inputs[i].context)
            add_named(&self, inputs[i], nn_layer_input_name(layer, i), false);
    for (int32_t i = 0; i < nn_state_count(state); i++)
        add_named(&self, nn_state_variable(state, i), nn_state_name(state, i), true);
    nn_forward_many(layer, inputs, count, outputs, output_count);
    return finish_trace(&self, outputs, output_count);
}

bool trace_body(writer *w, const nn_tensor *parameters, const char *const *given_names,
                int32_t count, const nn_tensor *outputs, int32_t output_count, trace *result)
{
    tracer self = {.w = w, .result = result};
    for (int32_t i = 0; i < count; i++)
        if (parameters[i].context && operation_of(parameters[i]).attribute_count == 0)
            add_named(&self, parameters[i], given_names[i], false);
    return finish_trace(&self, outputs, output_count);
}
