// Fits a trained network to new data: the form of its inputs, and its last layer.
#include "fit/data/from_arrays.h"
#include "fit/data/from_table.h"
#include "fit/model/model.h"

#include <nngrad/layers.h>
#include <nngrad/ops.h>

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static void swap_features(features *a, features *b)
{
    features spare = *a;
    *a = *b;
    *b = spare;
}

// ---- A network from elsewhere -------------------------------------------------------------------

// Networks for photographs were trained on the middle 224 pixels of a picture resized to 256. Those
// for thumbnails see the whole.
enum { PHOTOGRAPH_SIDE = 224, LARGEST_THUMBNAIL = 96 };
static const double PHOTOGRAPH_CROP = 0.875;

static bool is_channel_count(int64_t size)
{
    return size == 1 || size == 3;
}

// [channels, height, width], with -1 for what the network leaves open.
static nn_shape declared_picture(nn_shape input)
{
    const int64_t *sizes = input.sizes;
    bool channels_last = !is_channel_count(sizes[1]) &&
                         (is_channel_count(sizes[3]) || (sizes[3] == 4 && sizes[1] != 4));
    return channels_last ? NN_SHAPE(sizes[3], sizes[1], sizes[2])
                         : NN_SHAPE(sizes[1], sizes[2], sizes[3]);
}

static bool fit_pictures_to(nn_dataset *data, nn_layer *network)
{
    nn_shape input = nn_onnx_input_shape(network, 0);
    if (data->kind != SAMPLES_PIXELS || input.rank != 4)
        return true;
    nn_shape sample = declared_picture(input);
    if (sample.sizes[0] == 3 && sample.sizes[1] < 0 && sample.sizes[2] < 0 &&
        survey_weights(&data->to, network).pretrained)
        sample = NN_SHAPE(3, PHOTOGRAPH_SIDE, PHOTOGRAPH_SIDE);
    picture_form form = data->pictures;
    bool for_photographs = sample.sizes[0] == 3 && sample.sizes[1] > LARGEST_THUMBNAIL &&
                           sample.sizes[1] == sample.sizes[2];
    // An array of the right size was cropped already.
    if (for_photographs && (data->paths.count || !shapes_equal(sample, data->sample)))
        form.crop = PHOTOGRAPH_CROP;
    return reshape_pictures(data, sample, &form);
}

// As the user knows it: an array's axes are in their stored order.
static nn_shape shape_of_data(const nn_dataset *data)
{
    bool is_array = !data->table && !data->paths.count;
    nn_shape sample = is_array ? data->stored_sample : data->sample;
    nn_shape whole = NN_SHAPE(data->count);
    for (int32_t axis = 0; axis < sample.rank && whole.rank < NN_MAX_RANK; axis++)
        whole.sizes[whole.rank++] = sample.sizes[axis];
    return whole;
}

static bool check_stacked(nn_layer *network, const nn_dataset *data, const reporter *to)
{
    nn_shape sample = data->sample;
    int32_t count = nn_layer_input_count(network);
    char list[400] = "";
    bool are_rows = count > 1 && count <= MOST_INPUTS;
    for (int32_t i = 0; i < count; i++) {
        append_text(list, sizeof list, "%s%s", i ? ", " : "", nn_layer_input_name(network, i));
        are_rows &= nn_onnx_input_shape(network, i).rank == 2;
    }
    if (!are_rows)
        return FAIL(
            to, NN_ERROR_UNSUPPORTED,
            "has %d inputs, and a dataset can feed only one, or up to %d vectors of one length",
            count, MOST_INPUTS);
    return (sample.rank == 3 && sample.sizes[0] == 1 && sample.sizes[1] == count) ||
           FAIL(to, NN_ERROR_SHAPE,
                "has %d inputs, so x must be [samples, %d, length], as from numpy.stack([%s], "
                "axis=1), but is %s",
                count, count, list, shape_text(shape_of_data(data)).text);
}

static bool check_samples(nn_model *model, const nn_dataset *data, const reporter *to)
{
    nn_shape encoded = recipe_batch_shape(&model->form, 2);
    nn_scope scope = nn_scope_begin(to->nn);
    bool takes = graph_takes(model->network, nn_zeros(to->nn, NN_F32, encoded));
    nn_scope_end(scope);
    if (takes)
        return true;
    nn_shape declared = nn_onnx_input_shape(model->network, 0);
    const char *name = nn_layer_input_name(model->network, 0);
    if (declared.rank < 1)
        return FAIL(to, NN_ERROR_SHAPE, "its input \"%s\" has no axis for samples", name);
    if (data->table)
        return FAIL(to, NN_ERROR_SHAPE,
                    "its input \"%s\" takes samples of %s, but the table's %" PRId64
                    " input columns make samples of %s",
                    name, shape_text(sizes_from(declared, 1)).text, shape_elements(data->sample),
                    shape_text(sizes_from(encoded, 1)).text);
    return FAIL(to, NN_ERROR_SHAPE, "its input \"%s\" takes samples of %s, but the data is %s",
                name, shape_text(sizes_from(declared, 1)).text,
                shape_text(shape_of_data(data)).text);
}

// Its file tells only the dtype and the shape of its input.
static bool learn_for_graph(nn_model *model, nn_dataset *data, const reporter *to)
{
    nn_layer *network = model->network;
    if (data->table && !order_columns(data, NULL))
        return false;
    if (!is_onnx(network))
        return recipe_learn_plain(data, &model->form);
    if (nn_layer_input_count(network) != 1 && !check_stacked(network, data, to))
        return false;
    if (!fit_pictures_to(data, network) || !recipe_learn_plain(data, &model->form))
        return false;
    model->form.flatten = nn_onnx_input_shape(network, 0).rank == 2;
    model->form.integers =
        !nn_dtype_is_float(nn_onnx_input_dtype(network, 0)) && data->kind != SAMPLES_PIXELS;
    return check_samples(model, data, to);
}

// ---- A model of ours ----------------------------------------------------------------------------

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
    if (data->table && old->kind == SAMPLES_TABLE && !order_columns(data, &old->inputs))
        return false;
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
    form->integers = old->integers;
    swap_features(&form->inputs, &old->inputs);
    if (!form->integers && !recipe_scale_as_given(data, form))
        return false;
    *keeps_outputs = covers_outputs(old, form);
    if (!*keeps_outputs)
        return true;
    const feature *learned = &form->outputs.items[0];
    if (learned->categories.count)
        old->outputs.items[0].commonest = names_find(
            recipe_classes(old), span_of(names_at(&learned->categories, learned->commonest)));
    for (int32_t i = 0; i < form->outputs.count; i++)
        old->outputs.items[i].typical = form->outputs.items[i].typical;
    swap_features(&form->outputs, &old->outputs);
    return true;
}

// ---- The last layer -----------------------------------------------------------------------------

static nn_shape outputs_of_two(nn_model *model)
{
    nn_scope scope = nn_scope_begin(model->to.nn);
    nn_set_training(model->network, false);
    nn_tensor zeros = nn_zeros(model->to.nn, NN_F32, recipe_batch_shape(&model->form, 2));
    nn_shape outputs = nn_shape_of(network_forward(model->network, zeros, false));
    nn_scope_end(scope);
    return outputs;
}

// Of each sample.
static int64_t count_outputs(nn_model *model)
{
    return shape_elements(outputs_of_two(model)) / 2;
}

static bool refuse_outputs(nn_model *model, const reporter *to, nn_status code, const char *reason)
{
    nn_shape given = outputs_of_two(model);
    bool has_samples = given.rank > 1 && given.sizes[0] == 2;
    nn_shape each = has_samples ? sizes_from(given, 1) : NN_SHAPE(shape_elements(given) / 2);
    int32_t count = recipe_output_count(&model->form);
    return FAIL(to, code, "gives %s for each sample, but the data has %s%d %s. %s",
                shape_text(each).text, model_classifies(model) ? "one label for each, of " : "",
                count,
                model_classifies(model) ? "classes"
                : count == 1            ? "target"
                                        : "targets",
                reason);
}

// No new last layer makes one row of a sample's several, such as one for each position.
static bool check_one_row(nn_model *model, const reporter *to)
{
    nn_shape given = outputs_of_two(model);
    int32_t long_axes = 0;
    for (int32_t axis = 1; axis < given.rank; axis++)
        long_axes += given.sizes[axis] > 1;
    return long_axes <= 1 ||
           refuse_outputs(model, to, NN_ERROR_SHAPE,
                          "Export a model that gives one row for each sample, such as the last "
                          "position's or the mean");
}

static bool has_fitting_outputs(nn_model *model)
{
    int64_t outputs = count_outputs(model);
    return outputs == recipe_output_count(&model->form) ||
           (outputs == 1 && recipe_classes(&model->form)->count == 2);
}

static void replace_head(nn_model *model, const reporter *to)
{
    nn_layer *network = model->network;
    int32_t outputs = recipe_output_count(&model->form);
    if (is_onnx(network) && !nn_onnx_head_pattern(network)) {
        refuse_outputs(model, to, NN_ERROR_UNSUPPORTED,
                       "It cannot get a new last layer, since it does not end in a Gemm, MatMul or "
                       "Conv with weights of its own");
        return;
    }
    if (is_onnx(network)) {
        model->network = nn_onnx_with_new_head(network, outputs);
        nn_layer_destroy(network);
        if (model->network)
            model->new_head = copy_text(to, nn_onnx_head_pattern(model->network));
        return;
    }
    int32_t last = nn_layer_child_count(network) - 1;
    nn_layer *head = nn_layer_child(network, last);
    if (!head || strcmp(nn_layer_kind(head), "linear") != 0) {
        refuse_outputs(model, to, NN_ERROR_UNSUPPORTED,
                       "It cannot get a new last layer, since its own is not linear");
        return;
    }
    model->new_head = copy_text(to, nn_layer_child_name(network, last));
    nn_layer *fresh =
        nn_linear(to->nn, nn_size(nn_layer_variable(head, "weight"), 1), outputs, NULL);
    if (nn_layer_set_child(network, model->new_head, fresh) != NN_OK)
        nn_layer_destroy(fresh);
}

static bool targets_are_shares(const nn_dataset *data)
{
    row_walk walk = walk_in_order(data, USES_LEARNING);
    for (int64_t row; (row = next_row(&walk)) >= 0;) {
        const double *targets = targets_of(data, row);
        for (int32_t i = 0; i < data->target_count; i++)
            if (targets[i] < 0 || targets[i] > 1)
                return false;
    }
    return true;
}

bool suit_ending(nn_model *model, const nn_dataset *data)
{
    nn_layer *network = model->network;
    nn_set_training(network, false);
    nn_onnx_ending ending = model_ending(model);
    if (model_classifies(model)) {
        // The loss is that of a softmax, so the graph that is written must apply one too.
        if (ending == NN_ONNX_SIGMOID && is_onnx(network) && count_outputs(model) > 1)
            nn_onnx_set_ending(network, NN_ONNX_SOFTMAX);
    } else if (ending && ending != NN_ONNX_LOG_SOFTMAX && !model->new_head &&
               targets_are_shares(data)) {
        for (int32_t i = 0; i < model->form.outputs.count; i++) {
            model->form.outputs.items[i].mean = 0;
            model->form.outputs.items[i].deviation = 1;
        }
    } else if (ending && is_onnx(network)) {
        nn_onnx_set_ending(network, NN_ONNX_SCORES);
    } else if (ending) {
        report(&model->to, NN_ERROR_ARGUMENT,
               "the network ends in a sigmoid or softmax, but the targets are not all from 0 to 1");
    }
    return !nn_failed(model->to.nn);
}

static void adapt(nn_model *model, nn_dataset *data, recipe *old, const reporter *to)
{
    bool is_ours = old->inputs.count > 0;
    bool keeps_outputs = true;
    if (!(is_ours ? learn_for_model(model, data, old, to, &keeps_outputs)
                  : learn_for_graph(model, data, to)) ||
        !check_one_row(model, to))
        return;
    if (!(keeps_outputs && has_fitting_outputs(model)) && !nn_failed(to->nn))
        replace_head(model, to);
    if (nn_failed(to->nn) || !suit_ending(model, data))
        return;
    const char *untrained = model->new_head;
    if (!is_ours && !choose_scaling(model, data) && !untrained)
        untrained = nn_onnx_head_pattern(model->network);
    model->untrained_head = untrained ? copy_text(to, untrained) : NULL;
}

nn_model *nn_model_adapt(nn_dataset *data, const char *path)
{
    nn_model *model = data ? model_create(data->to.nn) : NULL;
    if (!model)
        return NULL;
    recipe old = {0};
    model->network = read_network(data->to.nn, path, &old);
    if (model->network)
        adapt(model, data, &old, &(reporter){.nn = data->to.nn, .subject = path});
    recipe_free(&old);
    return model_complete_for(model, model->network, data);
}

// ---- Other variables for an ONNX network --------------------------------------------------------

static void rename_head(nn_model *model, char **pattern)
{
    if (!*pattern)
        return;
    free(*pattern);
    *pattern = copy_text(&model->to, nn_onnx_head_pattern(model->network));
}

static nn_status take_network(nn_model *model, nn_layer *changed)
{
    if (nn_layer_set_child(object_layer(model), "network", changed) != NN_OK) {
        nn_layer_destroy(changed);
        return STATUS_OF(model);
    }
    model->network = changed;
    rename_head(model, &model->new_head);
    rename_head(model, &model->untrained_head);
    return STATUS_OF(model);
}

nn_status nn_model_set_role(nn_model *model, const char *pattern, nn_onnx_role role)
{
    return STATUS_OF(model) != NN_OK
               ? STATUS_OF(model)
               : take_network(model, nn_onnx_with_role(model->network, pattern, role));
}

nn_status nn_model_match_checkpoint(nn_model *model, const char *path)
{
    if (STATUS_OF(model) != NN_OK || !is_onnx(model->network))
        return STATUS_OF(model);
    nn_arrays *saved = arrays_read(model->to.nn, path);
    if (saved)
        take_network(model, nn_onnx_for_stored(model->network, saved, "model."));
    nn_arrays_destroy(saved);
    return STATUS_OF(model);
}
