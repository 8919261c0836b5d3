// Running a model node by node.
#include "onnx/samples/samples.h"

#include <nngrad/io/onnx.h>

#include <stdlib.h>

// A body that is run turn by turn adds its steps to the graph each time.
enum { MOST_TURNS = 1 << 20 };

const onnx_operator *find_operator(const char *name)
{
    static const onnx_operator *const families[] = {
        elementwise_operators, shape_operators,     network_operators,  window_operators,
        reduction_operators,   indexing_operators,  resize_operators,   recurrent_operators,
        attention_operators,   quantised_operators, sequence_operators, control_operators,
        selection_operators,   signal_operators,    sampling_operators};
    for (int32_t i = 0; i < COUNT_OF(families); i++)
        for (const onnx_operator *op = families[i]; op->name; op++)
            if (strcmp(op->name, name) == 0)
                return op;
    return NULL;
}

// Whether an input has another number of samples than the fixed one that it declares.
static bool has_other_count(const port *declared, nn_tensor x)
{
    return x.context && declared->shape.rank > 0 && declared->shape.rank == nn_rank(x) &&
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
    const small_type *small = u->model->slots[declared->slot].small;
    if (small)
        return narrowed(x, small, false);
    for (const slot *tensor = u->model->slots;
         dtype != declared->dtype && tensor < u->model->slots + u->model->names.count; tensor++)
        if (tensor->role == ROLE_PARAMETER && tensor->array.dtype == declared->dtype)
            return nn_cast(x, nn_dtype_of(u->values[tensor - u->model->slots].tensor));
    return nn_cast(x, device_dtype(u->nn, declared->dtype));
}

// ---- Nodes --------------------------------------------------------------------------------------

// A node in a body is named after the one that has the body.
static void name_failed_node(const use *u)
{
    nn_status code = nn_error_code(u->nn);
    char *cause = strdup(nn_error_message(u->nn));
    if (!cause)
        return;
    nn_clear_error(u->nn);
    if (u->step->graph != 0)
        refuse_node(u, code, NODE_FORMAT ": %s", NODE_TEXT(u->step->node), cause);
    else if (u->declared > 1)
        report(&u->model->to, code,
               NODE_FORMAT ": %s. The model was exported for %" PRId64
                           " samples and is given %" PRId64
                           ": export it for one, or with a symbolic batch size",
               NODE_TEXT(u->step->node), cause, u->declared, u->samples);
    else
        report(&u->model->to, code, NODE_FORMAT ": %s", NODE_TEXT(u->step->node), cause);
    free(cause);
}

// The upper half of uint64 is held as negative numbers, which these operators treat rightly.
#define BLIND_TO_SIGNS                                                                             \
    "Add BitCast BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast CastLike Concat CumSum " \
    "Equal Expand Flatten Gather Identity If Loop Mul ReduceSum Reshape Scan SequenceAt "          \
    "SequenceInsert Shape Size Slice Split Squeeze Sub Transpose Unsqueeze Where"

static void check_uint64(const use *u)
{
    for (int32_t i = 0; i < listed_inputs(u->step); i++) {
        if (!is_uint64(small_input(u, i)) || step_is_among(u->step, BLIND_TO_SIGNS) ||
            u->values[u->step->inputs[i]].shelf)
            continue;
        if (nn_item(nn_any(nn_less(operand(u, i), nn_integer(u->nn, 0)), NN_ALL_AXES, false)) == 1)
            unsupported(u, "uint64 values from 2^63 on are not supported here");
    }
}

// Results that may have left the range of a small integer wrap round, or stop at its ends.
static nn_tensor kept_in_range(const use *u, nn_tensor y)
{
    const small_type *type = small_output(u);
    if (!type || type->kind == NN_KIND_FLOAT)
        return y;
    if (step_is_among(u->step, "ReduceMax ReduceMin Resize") && !is_uint64(type))
        return nn_clip(y, number_like(y, small_lowest(type)), number_like(y, small_highest(type)));
    bool computes = step_is_among(
        u->step,
        "Abs Add BitShift BitwiseNot CumProd CumSum Div Einsum Gemm MatMul Mul Neg Pow PRelu "
        "ReduceL1 ReduceL2 ReduceProd ReduceSum ReduceSumSquare ScatterElements ScatterND "
        "Shrink Sub");
    return computes ? narrowed(y, type, false) : y;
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
    check_uint64(u);
    set_output(u, 0, kept_in_range(u, u->step->op->build(u)));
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

// The steps of a graph that come before this one.
static void run_graph(use u, int32_t graph, int32_t end)
{
    const step *steps = u.model->steps;
    for (int32_t i = u.model->first_steps[graph]; i != ABSENT && i < end && !nn_failed(u.nn);
         i = steps[i].next) {
        u.step = &steps[i];
        if (!u.step->is_resolved)
            run_step(&u);
    }
}

// ---- Bodies -------------------------------------------------------------------------------------

const body *body_named(const use *u, const char *name, int32_t input_count, int32_t output_count)
{
    for (int32_t i = 0; i < u->step->body_count; i++) {
        const body *inner = &u->step->bodies[i];
        if (strcmp(inner->attribute->name, name) != 0)
            continue;
        if (inner->input_count == input_count &&
            (inner->output_count == output_count || output_count == ANY_NUMBER))
            return inner;
        malformed(u, "its %s cannot have %d inputs and %d outputs", name, inner->input_count,
                  inner->output_count);
    }
    malformed(u, "the graph \"%s\" is missing", name);
    return NULL;
}

// What an earlier turn left.
static void forget_results(const use *u, int32_t graph)
{
    const step *steps = u->model->steps;
    for (int32_t i = u->model->first_steps[graph]; i != ABSENT; i = steps[i].next)
        for (int32_t k = 0; k < steps[i].output_count && !steps[i].is_resolved; k++)
            if (steps[i].outputs[k] != ABSENT)
                u->values[steps[i].outputs[k]] = (value){0};
}

void need_turns(const use *u, int64_t count)
{
    if (count > *u->turns_left)
        unsupported(u, "loops that are run turn by turn may take at most %d turns", MOST_TURNS);
}

void run_body(const use *u, const body *inner, const value *inputs, value *outputs)
{
    need_turns(u, 1);
    --*u->turns_left;
    use within = *u;
    within.samples = within.declared = 0;
    within.sees_declared = false;
    forget_results(u, inner->number);
    for (int32_t i = 0; i < inner->input_count; i++)
        u->values[inner->inputs[i].slot] = inputs[i];
    run_graph(within, inner->number, (int32_t)(u->step - u->model->steps));
    for (int32_t i = 0; i < inner->output_count; i++)
        outputs[i] = nn_failed(u->nn) ? (value){.tensor.context = u->nn}
                                      : value_at(u, inner->outputs[i].slot);
}

// ---- The model ----------------------------------------------------------------------------------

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
    region memory = {.memory = &HEAP_OF(&source->to)};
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

static value given_value(const use *u, const port *declared, nn_tensor x)
{
    if (declared->is_optional && !x.context)
        return (value){.is_nothing = true};
    x = checked_input(u, declared, x);
    return declared->is_sequence ? unstacked(u, x) : (value){.tensor = x};
}

static nn_tensor result_at(const use *u, int32_t slot_number)
{
    const value *held = &u->values[slot_number];
    if (held->is_nothing)
        report(&u->model->to, NN_ERROR_UNSUPPORTED, "the output \"%s\" is an empty optional",
               u->model->slots[slot_number].name);
    if (held->shelf)
        return restacked(u, *held);
    return (u->samples > 0 ? output_for_samples : tensor_at)(u, slot_number);
}

void run_model(nn_layer *layer, const nn_tensor *inputs, nn_tensor *outputs)
{
    const model *source = imported_of(layer)->model;
    region memory = {.memory = &HEAP_OF(&source->to)};
    use u = {.nn = source->to.nn,
             .layer = layer,
             .model = source,
             .memory = &memory,
             .turns_left = &(int32_t){MOST_TURNS},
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
        *given = given_value(&u, declared, inputs[i]);
        given->samples.inner = has_other_count(declared, inputs[i]);
    }
    run_graph(u, 0, source->step_count);
    for (int32_t i = 0; i < source->output_count && !nn_failed(u.nn); i++)
        outputs[i] = result_at(&u, source->outputs[i].slot);
    region_free(&memory);
}
