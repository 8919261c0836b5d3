// Running a model node by node.
#include "onnx/operators/operators.h"

#include <nngrad/io/onnx.h>

#include <stdio.h>

const onnx_operator *find_operator(const char *name)
{
    static const onnx_operator *const families[] = {
        elementwise_operators, shape_operators,    network_operators, window_operators,
        reduction_operators,   indexing_operators, resize_operators,  recurrent_operators};
    for (int32_t i = 0; i < COUNT_OF(families); i++)
        for (const onnx_operator *op = families[i]; op->name; op++)
            if (strcmp(op->name, name) == 0)
                return op;
    return NULL;
}

static bool has_one_sample(const port *declared)
{
    return declared->shape.rank > 1 && declared->shape.sizes[0] == 1;
}

// A model that was exported for one sample is given a whole batch, if every output has room for it.
static int64_t samples_in(const model *source, const nn_tensor *inputs)
{
    bool takes_more = source->input_count > 0 && has_one_sample(&source->inputs[0]);
    for (int32_t i = 0; i < source->output_count; i++)
        takes_more = takes_more && has_one_sample(&source->outputs[i]);
    return takes_more && nn_rank(inputs[0]) > 1 ? nn_size(inputs[0], 0) : 1;
}

// That batch must come out as it went in, with no sample's sizes changed.
static void check_samples(const use *u, const port *declared, nn_shape wanted, nn_tensor y)
{
    nn_shape shape = nn_shape_of(y);
    bool fits = shape.rank == wanted.rank && shape.sizes[0] == u->samples;
    for (int32_t axis = 1; fits && axis < shape.rank; axis++)
        fits = wanted.sizes[axis] < 0 || wanted.sizes[axis] == shape.sizes[axis];
    if (!fits)
        report(&u->model->to, NN_ERROR_SHAPE,
               "the model was exported for one sample, and with %" PRId64
               " its output \"%s\" is %s: export it with a symbolic batch size",
               u->samples, u->model->slots[declared->slot].name, shape_text(shape).text);
}

// A node that reduces, picks from or reshapes the one sample that it expects would mix a batch's.
// That shows as a result with no axis for them.
static void follow_samples(const use *u)
{
    bool reads_samples = false;
    int32_t count = step_is(u->step, "CastLike") ? 1 : u->step->input_count;
    for (int32_t i = 0; i < count; i++)
        reads_samples |= has_input(u, i) && u->values[u->step->inputs[i]].holds_samples;
    for (int32_t i = 0; reads_samples && i < u->step->output_count; i++) {
        value *result = has_output(u, i) ? &u->values[u->step->outputs[i]] : NULL;
        if (!result || !result->tensor.context || (i > 0 && step_is(u->step, "BatchNormalization")))
            continue;
        nn_shape shape = nn_shape_of(result->tensor);
        result->holds_samples = shape.rank > 0 && shape.sizes[0] % u->samples == 0;
        for (int32_t axis = 1; axis < shape.rank; axis++)
            result->holds_samples |= shape.sizes[axis] == u->samples;
        if (!result->holds_samples)
            unsupported(u, "its result %s mixes the %" PRId64 " samples", shape_text(shape).text,
                        u->samples);
    }
}

// An input takes its declared dtype, unless the weights were converted to the one that it has.
static nn_tensor checked_input(const use *u, const port *declared, nn_tensor x)
{
    const char *name = u->model->slots[declared->slot].name;
    nn_shape shape = nn_shape_of(x);
    bool fits = declared->shape.rank < 0 || declared->shape.rank == shape.rank;
    for (int32_t axis = 0; fits && axis < declared->shape.rank; axis++)
        fits = declared->shape.sizes[axis] < 0 ||
               declared->shape.sizes[axis] == shape.sizes[axis] ||
               (axis == 0 && has_one_sample(declared) && shape.sizes[0] == u->samples);
    if (!fits)
        report(&u->model->to, NN_ERROR_SHAPE, "the input \"%s\" must be %s, but is %s", name,
               shape_text(declared->shape).text, shape_text(shape).text);
    nn_dtype dtype = nn_dtype_of(x);
    if (nn_dtype_is_float(dtype) && !nn_dtype_is_float(declared->dtype))
        report(&u->model->to, NN_ERROR_DTYPE, "the input \"%s\" must be %s, but is %s", name,
               nn_dtype_name(declared->dtype), nn_dtype_name(dtype));
    for (const slot *tensor = u->model->slots;
         dtype != declared->dtype && tensor < u->model->slots + u->model->names.count; tensor++)
        if (tensor->role == ROLE_PARAMETER && tensor->array.dtype == declared->dtype)
            return nn_cast(x, nn_dtype_of(u->values[tensor - u->model->slots].tensor));
    return nn_cast(x, device_dtype(u->nn, declared->dtype));
}

static void name_failed_node(const use *u)
{
    nn_status code = nn_error_code(u->nn);
    char message[MESSAGE_BYTES];
    snprintf(message, sizeof message, "%.1500s", nn_error_message(u->nn));
    nn_clear_error(u->nn);
    report(&u->model->to, code, "%s: %s%s", node_text(u->step->node).text, message,
           u->samples == 1
               ? ""
               : " (the model was exported for one sample: export it with a symbolic batch size)");
}

static void run_step(const use *u)
{
    const imported *self = imported_of(u->layer);
    int32_t index = (int32_t)(u->step - u->model->steps);
    if (self->gives_scores && (index == u->model->ending.first || index == u->model->ending.last)) {
        u->values[u->step->outputs[0]] = u->values[u->step->inputs[0]];
        return;
    }
    const known *folded = has_output(u, 0) ? fold(u) : NULL;
    if (folded) {
        u->values[u->step->outputs[0]].host = folded;
    } else {
        nn_tensor fused = recognise(u);
        set_output(u, 0, fused.context ? fused : u->step->op->build(u));
        follow_samples(u);
    }
    if (nn_failed(u->nn))
        name_failed_node(u);
}

static value stored_at(nn_layer *layer, const slot *tensor)
{
    return (value){.tensor =
                       is_variable(tensor) ? nn_weight(layer, tensor->variable) : tensor->constant,
                   .host = tensor->host};
}

// A copy is at most a few steps from its parameter. Each of them sees only its own inputs.
nn_tensor stored_value(nn_layer *layer, int32_t slot_number)
{
    const model *source = imported_of(layer)->model;
    const slot *tensor = &source->slots[slot_number];
    pile memory = {&source->to, NULL};
    value values[2] = {stored_at(layer, tensor)};
    use u = {.nn = source->to.nn, .model = source, .values = values, .memory = &memory};
    nn_tensor result;
    if (tensor->is_stored) {
        result = tensor->role == ROLE_NONE ? upload_array(&source->to, &tensor->array)
                                           : tensor_at(&u, 0);
    } else {
        step alone = *producer_of(source, slot_number);
        values[0] = (value){.tensor = stored_value(layer, alone.inputs[0])};
        if (alone.input_count > 1)
            values[1] = stored_at(layer, &source->slots[alone.inputs[1]]);
        alone.inputs = (int32_t[]){0, 1};
        u.step = &alone;
        result = alone.op->build(&u);
    }
    pile_free(&memory);
    return result;
}

void run_model(nn_layer *layer, const nn_tensor *inputs, nn_tensor *outputs)
{
    const model *source = imported_of(layer)->model;
    pile memory = {&source->to, NULL};
    use u = {.nn = source->to.nn,
             .layer = layer,
             .model = source,
             .memory = &memory,
             .samples = samples_in(source, inputs),
             .values = pile_take(&memory, (size_t)source->names.count, sizeof(value))};
    if (!u.values)
        return;
    for (int32_t i = 0; i < source->names.count; i++)
        u.values[i] = stored_at(layer, &source->slots[i]);
    for (int32_t i = 0; i < source->input_count; i++) {
        const port *declared = &source->inputs[i];
        value *given = &u.values[declared->slot];
        given->tensor = checked_input(&u, declared, inputs[i]);
        given->holds_samples =
            u.samples > 1 && has_one_sample(declared) && nn_size(given->tensor, 0) > 1;
    }
    for (u.step = source->steps; u.step < source->steps + source->step_count && !nn_failed(u.nn);
         u.step++)
        if (!u.step->is_resolved)
            run_step(&u);
    for (int32_t i = 0; i < source->output_count; i++)
        outputs[i] = tensor_at(&u, source->outputs[i].slot);
    for (int32_t i = 0; i < source->output_count && u.samples != 1; i++)
        check_samples(&u, &source->outputs[i], nn_onnx_output_shape(layer, i), outputs[i]);
    pile_free(&memory);
}
