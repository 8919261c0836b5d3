// Running a model node by node.
#include "onnx/samples/samples.h"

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

// Whether an input has another number of samples than the fixed one that it declares.
static bool has_other_count(const port *declared, nn_tensor x)
{
    return declared->shape.rank > 0 && declared->shape.rank == nn_rank(x) &&
           declared->shape.sizes[0] > 0 && nn_size(x, 0) > 0 && nn_size(x, 0) <= INT32_MAX &&
           nn_size(x, 0) != declared->shape.sizes[0];
}

static void count_samples(use *u, const nn_tensor *inputs)
{
    for (int32_t i = 0; i < u->model->input_count && u->samples == 0; i++) {
        if (has_other_count(&u->model->inputs[i], inputs[i])) {
            u->samples = nn_size(inputs[i], 0);
            u->declared = u->model->inputs[i].shape.sizes[0];
        }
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
               (axis == 0 && u->samples > 0 && declared->shape.sizes[0] == u->declared &&
                shape.sizes[0] == u->samples);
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
    if (u->declared > 1)
        append_text(message, sizeof message,
                    ". The model was exported for %" PRId64 " samples and is given %" PRId64
                    ": export it for one, or with a symbolic batch size",
                    u->declared, u->samples);
    report(&u->model->to, code, "%s: %s", node_text(u->step->node).text, message);
}

void run_node(const use *u)
{
    const known *folded = has_output(u, 0) ? fold(u) : NULL;
    if (folded) {
        u->values[u->step->outputs[0]].host = folded;
        return;
    }
    if (u->origins && u->step->mask_inputs)
        respell_masks(u);
    set_output(u, 0, u->step->op->build(u));
}

static void run_step(const use *u)
{
    int32_t index = (int32_t)(u->step - u->model->steps);
    bool is_ending = index == u->model->ending.first || index == u->model->ending.last;
    if (is_ending && imported_of(u->layer)->gives_scores)
        u->values[u->step->outputs[0]] = u->values[u->step->inputs[0]];
    else if (u->samples > 0)
        run_on_samples(u);
    else if (!(has_output(u, 0) && u->values[u->step->outputs[0]].tensor.context) &&
             !run_with_siblings(u))
        run_node(u);
    if (nn_failed(u->nn))
        name_failed_node(u);
    else if (u->origins)
        note_origins(u);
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
    region memory = {&HEAP_OF(&source->to), NULL};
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
    region_free(&memory);
    return result;
}

void run_model(nn_layer *layer, const nn_tensor *inputs, nn_tensor *outputs)
{
    const model *source = imported_of(layer)->model;
    region memory = {&HEAP_OF(&source->to), NULL};
    use u = {.nn = source->to.nn,
             .layer = layer,
             .model = source,
             .memory = &memory,
             .values = region_allocate(&memory, (size_t)source->names.count, sizeof(value))};
    if (!u.values)
        return;
    if (source->masks)
        u.origins = region_allocate(&memory, (size_t)source->names.count, sizeof *u.origins);
    count_samples(&u, inputs);
    for (int32_t i = 0; i < source->names.count; i++) {
        const slot *tensor = &source->slots[i];
        u.values[i] = stored_at(layer, tensor);
        if (u.declared > 1 && tensor->role == ROLE_CONSTANT && !tensor->host &&
            tensor->array.dtype == NN_I64 &&
            shape_elements(tensor->array.shape) <= MAX_KNOWN_INDICES)
            u.values[i].host = known_of_array(&memory, &tensor->array);
    }
    for (int32_t i = 0; i < source->input_count; i++) {
        const port *declared = &source->inputs[i];
        value *given = &u.values[declared->slot];
        given->tensor = checked_input(&u, declared, inputs[i]);
        given->samples.inner = has_other_count(declared, inputs[i]);
    }
    for (u.step = source->steps; u.step < source->steps + source->step_count && !nn_failed(u.nn);
         u.step++)
        if (!u.step->is_resolved)
            run_step(&u);
    for (int32_t i = 0; i < source->output_count && !nn_failed(u.nn); i++)
        outputs[i] = (u.samples > 0 ? output_for_samples : tensor_at)(&u, source->outputs[i].slot);
    region_free(&memory);
}
