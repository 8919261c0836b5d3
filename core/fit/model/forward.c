// Runs a model's network on encoded samples, whatever form it takes them in and answers in.
#include "fit/data/token_samples.h"
#include "fit/model/model.h"

#include <nngrad/inspect.h>
#include <nngrad/ops.h>

#include <string.h>

// But for the number of samples.
static bool fits(nn_tensor x, nn_shape declared)
{
    bool same = declared.rank == nn_rank(x);
    for (int32_t axis = 1; same && axis < declared.rank; axis++)
        same = declared.sizes[axis] < 0 || declared.sizes[axis] == nn_size(x, axis);
    return same;
}

// A dataset puts a sample's channels first, and gives one to a sample of two axes.
static nn_tensor as_declared(nn_layer *network, nn_tensor x)
{
    nn_shape declared = nn_onnx_input_shape(network, 0);
    x = nn_cast(x, nn_onnx_input_dtype(network, 0));
    if (nn_rank(x) != 4 || fits(x, declared))
        return x;
    if (declared.rank == 3 && nn_size(x, 1) == 1)
        return nn_reshape(x, NN_SHAPE(nn_size(x, 0), nn_size(x, 2), nn_size(x, 3)));
    nn_tensor channels_last = nn_permute(x, NN_AXES(0, 2, 3, 1));
    return fits(channels_last, declared) ? channels_last : x;
}

bool graph_takes(nn_layer *network, nn_tensor inputs)
{
    int32_t count = nn_layer_input_count(network);
    nn_tensor each =
        count == 1 ? as_declared(network, inputs)
                   : nn_select(nn_reshape(inputs, NN_SHAPE(nn_size(inputs, 0), count, -1)), 1, 0);
    bool takes = true;
    for (int32_t i = 0; i < count; i++) {
        nn_shape declared = nn_onnx_input_shape(network, i);
        takes &= declared.rank < 0 || fits(each, declared);
    }
    return takes;
}

// A network with several inputs, such as token ids and their mask, takes a row of the sample each.
static nn_tensor run_graph(nn_layer *network, nn_tensor x, bool as_scores)
{
    nn_tensor inputs[MOST_INPUTS];
    int32_t count = nn_layer_input_count(network);
    if (count == 1)
        inputs[0] = as_declared(network, x);
    for (int32_t i = 0; count > 1 && i < count && i < MOST_INPUTS; i++) {
        nn_tensor row = nn_slice(nn_reshape(x, NN_SHAPE(nn_size(x, 0), count, -1)), 1, i, i + 1, 1);
        inputs[i] = nn_cast(nn_squeeze(row, NN_AXES(1)), nn_onnx_input_dtype(network, i));
    }
    count = count < MOST_INPUTS ? count : MOST_INPUTS;
    if (as_scores)
        return nn_onnx_scores(network, inputs, count);
    nn_tensor output = NN_NO_TENSOR;
    nn_forward_many(network, inputs, count, &output, 1);
    return output;
}

// The function that made `y`, seen through reshapes; `argument` gets what it was applied to.
static nn_onnx_ending ending_of(nn_tensor y, nn_tensor *argument)
{
    nn_operation step;
    for (; nn_operation_of(y, &step, sizeof step) == NN_OK && step.input_count == 1;
         y = *argument) {
        *argument = nn_operation_input(y, 0);
        if (strcmp(step.name, "sigmoid") == 0)
            return NN_ONNX_SIGMOID;
        if (strcmp(step.name, "softmax") == 0)
            return step.attributes[0].integer ? NN_ONNX_LOG_SOFTMAX : NN_ONNX_SOFTMAX;
        if (strcmp(step.name, "reshape") != 0 && strcmp(step.name, "identity") != 0)
            break;
    }
    return NN_ONNX_SCORES;
}

nn_tensor network_forward(nn_layer *network, nn_tensor inputs, bool as_scores)
{
    if (is_onnx(network))
        return run_graph(network, inputs, as_scores);
    nn_tensor outputs = nn_forward(network, inputs);
    nn_tensor scores;
    return as_scores && ending_of(outputs, &scores) ? nn_reshape(scores, nn_shape_of(outputs))
                                                    : outputs;
}

nn_onnx_ending model_ending(nn_model *model)
{
    if (is_onnx(model->network))
        return nn_onnx_ending_of(model->network);
    nn_scope scope = nn_scope_begin(model->to.nn);
    nn_tensor zeros = nn_zeros(model->to.nn, NN_F32, recipe_batch_shape(&model->form, 2));
    nn_tensor scores;
    nn_onnx_ending ending = ending_of(nn_forward(model->network, zeros), &scores);
    nn_scope_end(scope);
    return ending;
}

// Without the axes of size 1 that a convolution leaves.
static nn_tensor as_rows(nn_tensor outputs, int64_t batch)
{
    int32_t long_axes = 0;
    for (int32_t axis = 1; axis < nn_rank(outputs); axis++)
        long_axes += nn_size(outputs, axis) > 1;
    bool is_rows = nn_rank(outputs) > 0 && nn_size(outputs, 0) == batch && long_axes <= 1;
    return is_rows ? nn_reshape(outputs, NN_SHAPE(batch, -1)) : outputs;
}

static nn_tensor run_on_tokens(nn_layer *network, nn_tensor x)
{
    nn_tensor inputs[TOKEN_ROWS];
    for (int32_t i = 0; i < TOKEN_ROWS; i++)
        inputs[i] = nn_cast(nn_select(x, 1, i), NN_I32);
    nn_tensor logits = NN_NO_TENSOR;
    nn_forward_many(network, inputs, TOKEN_ROWS, &logits, 1);
    return logits;
}

nn_tensor model_outputs(nn_model *model, nn_tensor inputs)
{
    // What a list of layers ends in was trained as a part of the network.
    bool as_scores = model_classifies(model) && !model->layers;
    nn_tensor given =
        nn_cast(model->form.tokens ? run_on_tokens(model->network, inputs)
                                   : network_forward(model->network, inputs, as_scores),
                NN_F32);
    int64_t batch = nn_size(inputs, 0);
    nn_tensor outputs = as_rows(given, batch);
    // The softmax of (0, z) is the sigmoid of z.
    if (shapes_equal(nn_shape_of(outputs), NN_SHAPE(batch, 1)) &&
        recipe_classes(&model->form)->count == 2)
        outputs = nn_concat((nn_tensor[]){nn_zeros_like(outputs), outputs}, 2, 1);
    nn_shape wanted = NN_SHAPE(batch, recipe_output_count(&model->form));
    if (!shapes_equal(nn_shape_of(outputs), wanted))
        report(&model->to, NN_ERROR_SHAPE, "the network gives %s, but the data's %d %s need %s",
               shape_text(nn_shape_of(given)).text, recipe_output_count(&model->form),
               model_classifies(model) ? "classes" : "targets", shape_text(wanted).text);
    return outputs;
}
