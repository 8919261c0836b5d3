// Making a model, and what it tells of itself.
#include "fit/model/model.h"
#include "fit/data/from_arrays.h"
#include "fit/tuning/tuning.h"

#include <nngrad/ops.h>

#include <stdlib.h>
#include <string.h>

static void free_model(void *object)
{
    nn_model *model = object;
    tuning_free(model->tuned);
    recipe_free(&model->form);
    free(model->layers);
    free(model->new_head);
    free(model->untrained_head);
    free(model->summary.text);
    free(model->class_counts);
    free(model->history);
}

nn_model *model_create_about(nn_context *nn, const char *subject)
{
    return object_give_to_context(object_create(nn, subject, sizeof(nn_model), free_model));
}

nn_model *model_create(nn_context *nn)
{
    return model_create_about(nn, "model");
}

void nn_model_destroy(nn_model *model)
{
    object_destroy(model);
}

bool try_fewer(nn_model *model, int64_t count, int64_t *most)
{
    if (!model->tuned || count < 2 || nn_error_code(model->to.nn) != NN_ERROR_MEMORY)
        return false;
    nn_clear_error(model->to.nn);
    *most = (count + 1) / 2;
    return true;
}

bool is_language_model(const nn_model *model)
{
    return model->tuned && model->tuned->info.kind == NN_PRETRAINED_DECODER;
}

bool is_onnx(const nn_layer *network)
{
    return network && strcmp(nn_layer_kind(network), "onnx") == 0;
}

// Ops check their shapes when they are built, so this computes nothing.
static void try_network(nn_model *model)
{
    nn_scope scope = nn_scope_begin(model->to.nn);
    nn_set_training(model->network, false);
    model_outputs(model, nn_zeros(model->to.nn, NN_F32, recipe_batch_shape(&model->form, 2)));
    nn_scope_end(scope);
}

nn_model *model_complete(nn_model *model, nn_layer *network)
{
    nn_context *nn = model->to.nn;
    model->network = network;
    if (!nn_failed(nn))
        try_network(model);
    if (nn_layer_set_child(object_layer(model), "network", network) == NN_OK)
        return model;
    nn_model_destroy(model);
    return NULL;
}

nn_model *model_complete_for(nn_model *model, nn_layer *network, nn_dataset *data)
{
    model = model_complete(model, network);
    if (!model)
        nn_layer_destroy(network);
    else if (data)
        count_unseen(data, &model->form);
    return model;
}

nn_model *nn_model_create(nn_dataset *data, const char *layers)
{
    nn_model *model = data ? model_create(data->to.nn) : NULL;
    if (!model)
        return NULL;
    nn_layer *network =
        recipe_learn(data, &model->form) ? build_layer_list(model, layers, data) : NULL;
    return model_complete_for(model, network, data);
}

nn_model *nn_model_wrap(nn_dataset *data, nn_layer *network)
{
    nn_model *model = data ? model_create(data->to.nn) : NULL;
    if (!model)
        return NULL;
    if (!network)
        report(&model->to, NN_ERROR_ARGUMENT, "the network is NULL");
    else if (recipe_learn_plain(data, &model->form))
        count_unseen(data, &model->form);
    model->network = network;
    if (!nn_failed(model->to.nn))
        suit_ending(model, data);
    return model_complete(model, network);
}

static bool takes_samples(nn_model *model)
{
    return STATUS_OF(model) == NN_OK && (model->form.outputs.count || refuse_samples(model));
}

bool model_can_use(nn_model *model, nn_dataset *data)
{
    if (!takes_samples(model))
        return false;
    if (!data || data->to.nn != model->to.nn)
        return BAD_ARGUMENT(&model->to, "the dataset is NULL, or of another context");
    const recipe *form = &model->form;
    bool fits = picture_forms_equal(&form->pictures, &data->pictures) &&
                (!data->paths.count || shapes_equal(form->sample, data->sample));
    return form->kind != SAMPLES_PIXELS || fits ||
           reshape_pictures(data, form->sample, &form->pictures);
}

static nn_dataset *read_data(nn_model *model, const char *path, spool memory,
                             const nn_dataset_options *options)
{
    nn_dataset *data = takes_samples(model)
                           ? dataset_read(model->to.nn, path, memory, options, &model->form)
                           : NULL;
    if (data && model->form.tokens && !tokenize_for(model, data)) {
        nn_dataset_destroy(data);
        return NULL;
    }
    if (data)
        count_unseen(data, &model->form);
    return data;
}

nn_dataset *nn_model_read_data(nn_model *model, const char *path, const nn_dataset_options *options)
{
    return read_data(model, path, (spool){0}, options);
}

nn_dataset *nn_model_parse_data(nn_model *model, const void *data, size_t bytes,
                                const nn_dataset_options *options)
{
    return read_data(model, NULL, spool_borrow(data, bytes), options);
}

// ---- What it tells ------------------------------------------------------------------------------

nn_layer *nn_model_network(const nn_model *model)
{
    return model ? model->network : NULL;
}

nn_task nn_model_task(const nn_model *model)
{
    if (!model || !model->form.outputs.count)
        return NN_TASK_DETECT;
    return model_classifies(model) ? NN_TASK_CLASSIFICATION : NN_TASK_REGRESSION;
}

const char *nn_model_new_head(const nn_model *model)
{
    return model ? model->new_head : NULL;
}

const char *nn_model_layers(const nn_model *model)
{
    return model && model->layers ? model->layers : "";
}

int32_t nn_model_output_count(const nn_model *model)
{
    return model && model->form.outputs.count ? recipe_output_count(&model->form) : 0;
}

const char *nn_model_output_name(const nn_model *model, int32_t index)
{
    if (index < 0 || index >= nn_model_output_count(model))
        return NULL;
    return model_classifies(model) ? names_at(recipe_classes(&model->form), index)
                                   : model->form.outputs.items[index].name;
}

const char *nn_model_target_name(const nn_model *model)
{
    if (model && is_language_model(model))
        return "the next token";
    return model && model->form.outputs.count ? model->form.outputs.items[0].name : "";
}

static void summarize_features(nn_model *model, const features *list)
{
    enum { SHOWN_UNNAMED = 8 };
    for (int32_t i = 0; i < list->count && (list->items[i].name || i < SHOWN_UNNAMED); i++) {
        const feature *item = &list->items[i];
        char words[400];
        names_list(&item->categories, words, sizeof words);
        if (item->name)
            buffer_print(&model->to, &model->summary, "  \"%s\": ", item->name);
        else
            buffer_print(&model->to, &model->summary, "  [%d]: ", i);
        if (item->categories.count)
            buffer_print(&model->to, &model->summary, "one of %d: %s\n", item->categories.count,
                         words);
        else if (item->kind == COLUMN_TEXT && model->form.tokens)
            buffer_print(&model->to, &model->summary, "text, as up to %d tokens\n",
                         model->form.tokens);
        else if (item->buckets)
            buffer_print(&model->to, &model->summary,
                         "free text, as up to %d pieces in %d buckets\n", item->slots,
                         item->buckets);
        else if (item->deviation == 0)
            buffer_print(&model->to, &model->summary,
                         "always %g in training, so it has no effect\n", item->mean);
        else if (item->kind != COLUMN_NUMBERS)
            buffer_print(&model->to, &model->summary, "a %s, as a trend and %d cycle%s\n",
                         item->kind == COLUMN_DATES ? "date" : "time of day", item->cycle_count,
                         item->cycle_count == 1 ? "" : "s");
        else
            buffer_print(&model->to, &model->summary, "a number, mean %g, deviation %g\n",
                         item->mean, item->deviation);
    }
}

const char *nn_model_summary(nn_model *model)
{
    static const char *const kinds[] = {"columns of a table", "arrays", "pictures"};
    if (STATUS_OF(model) != NN_OK || !model->form.outputs.count)
        return "";
    const recipe *form = &model->form;
    model->summary.length = 0;
    buffer_print(&model->to, &model->summary, "samples: %s, %s\n", kinds[form->kind],
                 shape_text(form->sample).text);
    summarize_features(model, &form->inputs);
    buffer_print(&model->to, &model->summary, "task: %s\n",
                 model_classifies(model) ? "classification" : "regression");
    summarize_features(model, &form->outputs);
    return nn_failed(model->to.nn) ? "" : printable(model->summary.text);
}
