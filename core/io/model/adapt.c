// Fits a trained network to new data: the form of its inputs, and its last layer.
#include "data/from_arrays.h"
#include "model/model.h"

#include <nngrad/io/onnx.h>
#include <nngrad/layers.h>
#include <nngrad/ops.h>

#include <stdlib.h>
#include <string.h>

static void swap_features(features *a, features *b)
{
    features spare = *a;
    *a = *b;
    *b = spare;
}

// A network from elsewhere tells only the dtype and the shape of its input.
static bool learn_for_graph(nn_model *model, nn_dataset *data, nn_layer *network,
                            const reporter *to)
{
    if (!is_onnx(network))
        return recipe_learn(data, &model->form);
    if (nn_layer_input_count(network) != 1)
        return FAIL(to, NN_ERROR_UNSUPPORTED, "has %d inputs, and a dataset can feed only one",
                    nn_layer_input_count(network));
    nn_shape declared = nn_onnx_input_shape(network, 0);
    if (declared.rank == 4 &&
        !reshape_pictures(data, NN_SHAPE(declared.sizes[1], declared.sizes[2], declared.sizes[3]),
                          &data->pictures))
        return false;
    if (!recipe_learn(data, &model->form))
        return false;
    model->form.flatten = declared.rank == 2;
    bool integers = !nn_dtype_is_float(nn_onnx_input_dtype(network, 0));
    for (int32_t i = 0; integers && i < model->form.inputs.count; i++) {
        model->form.inputs.items[i].mean = 0;
        model->form.inputs.items[i].deviation = 1;
    }
    return true;
}

static bool have_same_inputs(const recipe *a, const recipe *b)
{
    bool same = (a->kind == SAMPLES_TABLE) == (b->kind == SAMPLES_TABLE) &&
                shapes_equal(a->sample, b->sample);
    for (int32_t i = 0; same && a->kind == SAMPLES_TABLE && i < a->inputs.count; i++)
        same = span_resembles(span_of(a->inputs.items[i].name), b->inputs.items[i].name);
    return same;
}

static bool covers_outputs(const recipe *old, const recipe *now)
{
    const names *classes = recipe_classes(now);
    for (int32_t i = 0; i < classes->count; i++)
        if (names_find(recipe_classes(old), span_of(names_at(classes, i))) < 0)
            return false;
    return classes->count ||
           (!recipe_classes(old)->count && old->outputs.count == now->outputs.count &&
            strcmp(old->outputs.items[0].name, now->outputs.items[0].name) == 0);
}

// The weights expect the encoding that they were trained with, so it stays.
static bool learn_for_model(nn_model *model, nn_dataset *data, recipe *old, const reporter *to,
                            bool *keeps_outputs)
{
    recipe *form = &model->form;
    picture_form pictures = picture_form_continued(&old->pictures, &data->pictures);
    if ((old->kind == SAMPLES_PIXELS && !reshape_pictures(data, old->sample, &pictures)) ||
        !recipe_learn(data, form))
        return false;
    if (!have_same_inputs(old, form))
        return FAIL(to, NN_ERROR_SHAPE, "was trained on samples of %s%s, and the data has %s",
                    shape_text(old->sample).text,
                    old->kind == SAMPLES_TABLE ? " with other columns" : "",
                    shape_text(form->sample).text);
    form->flatten = old->flatten;
    swap_features(&form->inputs, &old->inputs);
    *keeps_outputs = covers_outputs(old, form);
    if (!*keeps_outputs)
        return true;
    const feature *learned = &form->outputs.items[0];
    if (learned->categories.count)
        old->outputs.items[0].commonest = names_find(
            recipe_classes(old), span_of(names_at(&learned->categories, learned->commonest)));
    swap_features(&form->outputs, &old->outputs);
    return true;
}

static bool has_fitting_outputs(nn_model *model, nn_layer *network)
{
    nn_scope scope = nn_scope_begin(model->to.nn);
    nn_set_training(network, false);
    nn_tensor zeros = nn_zeros(model->to.nn, NN_F32, recipe_batch_shape(&model->form, 2));
    int64_t outputs = nn_element_count(network_forward(network, zeros)) / 2;
    nn_scope_end(scope);
    return outputs == recipe_output_count(&model->form) ||
           (outputs == 1 && recipe_classes(&model->form)->count == 2);
}

// Returns the network to use from now on.
static nn_layer *replace_head(nn_model *model, nn_layer *network, const reporter *to)
{
    int32_t outputs = recipe_output_count(&model->form);
    if (is_onnx(network)) {
        nn_layer *changed = nn_onnx_with_new_head(network, outputs);
        nn_layer_destroy(network);
        if (changed)
            model->new_head = copy_text(to, nn_onnx_head_pattern(changed));
        return changed;
    }
    int32_t last = nn_layer_child_count(network) - 1;
    nn_layer *head = nn_layer_child(network, last);
    if (!head || strcmp(nn_layer_kind(head), "linear") != 0) {
        report(to, NN_ERROR_UNSUPPORTED,
               "its outputs do not suit the data, and its last layer is not linear");
        return network;
    }
    model->new_head = copy_text(to, nn_layer_child_name(network, last));
    nn_layer *fresh =
        nn_linear(to->nn, nn_size(nn_layer_variable(head, "weight"), 1), outputs, NULL);
    if (nn_layer_set_child(network, model->new_head, fresh) != NN_OK)
        nn_layer_destroy(fresh);
    return network;
}

nn_model *nn_model_adapt(nn_dataset *data, const char *path)
{
    nn_model *model = data ? model_create(data->to.nn) : NULL;
    if (!model)
        return NULL;
    reporter to = {.nn = data->to.nn, .subject = path};
    recipe old = {0};
    nn_layer *network = read_network(to.nn, path, &old);
    bool keeps_outputs = true;
    bool good =
        network && (old.inputs.count ? learn_for_model(model, data, &old, &to, &keeps_outputs)
                                     : learn_for_graph(model, data, network, &to));
    if (good && !(keeps_outputs && has_fitting_outputs(model, network)) && !nn_failed(to.nn))
        network = replace_head(model, network, &to);
    recipe_free(&old);
    model = model_complete(model, network);
    if (model)
        count_unseen(data, &model->form);
    else
        nn_layer_destroy(network);
    return model;
}
