// A folder's classifier as a model: its recipe, its head, and what its folder keeps of those.
#include "fit/data/from_arrays.h"
#include "fit/data/from_table.h"
#include "fit/data/token_samples.h"
#include "fit/tuning/tuning.h"
#include "models/model.h"

#include <stdlib.h>
#include <string.h>

// The member of config.json for what transformers has no place for: the names of the columns, and
// what guessing would answer.
#define NOTES_KEY "nngrad"

static bool reads_text(const nn_model *model)
{
    return model->tuned->info.kind == NN_PRETRAINED_ENCODER;
}

static bool make_features(nn_model *model, features *list, int32_t count)
{
    list->items = allocate(&model->to, (size_t)count, sizeof *list->items);
    list->count = list->items ? count : 0;
    return list->items != NULL;
}

// ---- Inputs -------------------------------------------------------------------------------------

static picture_form folder_pictures(const nn_pretrained_info *info, picture_form form)
{
    form.crop = info->crop;
    form.other_filter = info->bicubic != (info->crop > 0);
    form.aligned = form.resizes_arrays = true;
    form.opacity = false;
    return form;
}

static bool describe_pixels(nn_model *model, picture_form pictures, recipe *form)
{
    const nn_pretrained_info *info = &model->tuned->info;
    form->kind = SAMPLES_PIXELS;
    form->sample = info->picture;
    form->pictures = folder_pictures(info, pictures);
    bool good = make_features(model, &form->inputs, (int32_t)info->picture.sizes[0]);
    for (int32_t i = 0; i < form->inputs.count; i++)
        form->inputs.items[i] = (feature){
            .typical = info->mean[i], .mean = info->mean[i], .deviation = info->deviation[i]};
    return good;
}

static bool describe_texts(nn_model *model, const char *const *columns, int32_t count,
                           int64_t noted_length, recipe *form)
{
    const tuning *tuned = model->tuned;
    int64_t most = tuned->info.max_length;
    if (tuned->options.length > most)
        return BAD_ARGUMENT(&model->to, "takes at most %d tokens, so --length cannot be %d",
                            (int)most, tuned->options.length);
    int64_t usual = noted_length > 0 && noted_length < most ? noted_length : most;
    form->kind = SAMPLES_TABLE;
    form->sample = NN_SHAPE(count);
    form->tokens = tuned->options.length ? tuned->options.length : (int32_t)usual;
    make_features(model, &form->inputs, count);
    for (int32_t i = 0; i < form->inputs.count; i++)
        form->inputs.items[i] =
            (feature){.name = copy_text(&model->to, columns[i]), .kind = COLUMN_TEXT};
    return !nn_failed(model->to.nn);
}

bool tokenize_for(nn_model *model, nn_dataset *data)
{
    int64_t padding = model->tuned->info.padding_token;
    return tokenize_samples(data, tokenizer_of(model), model->form.tokens,
                            padding < 0 ? 0 : (int32_t)padding);
}

// ---- The folder's recipe ------------------------------------------------------------------------

// ImageNet has two classes named "crane".
static void list_classes(nn_model *model, names *classes)
{
    const nn_pretrained_info *info = &model->tuned->info;
    for (int32_t i = 0; i < info->class_count && !nn_failed(model->to.nn); i++) {
        const char *name = info->class_names[i];
        int32_t number = names_add(&model->to, classes, span_of(name));
        for (int32_t copy = 2; number >= 0 && number < i; copy++)
            number = names_add(&model->to, classes,
                               span_of(format_short("%.150s (%d)", name, copy).text));
    }
}

// The notes may be older than the head, if other programs have trained it since.
bool recipe_from_folder(nn_model *model)
{
    const nn_pretrained_info *info = &model->tuned->info;
    recipe *form = &model->form;
    if (!info->class_count || info->multi_label || !make_features(model, &form->outputs, 1))
        return !nn_failed(model->to.nn);
    json_t *notes = setting(&model->tuned->pretrained->config, NOTES_KEY);
    const char *target = json_string_value(json_object_get(notes, "target"));
    const char *commonest = json_string_value(json_object_get(notes, "commonest"));
    feature *output = form->outputs.items;
    output->name = copy_text(&model->to, target ? target : reads_text(model) ? "label" : "class");
    output->typical = json_number_value(json_object_get(notes, "typical"));
    output->deviation = 1;
    if (info->class_count > 1) {
        output->kind = COLUMN_TEXT;
        list_classes(model, &output->categories);
        int32_t found = commonest ? names_find(&output->categories, span_of(commonest)) : -1;
        output->commonest = found < 0 ? 0 : found;
    }
    form->missing = NN_MISSING_ERROR;
    picture_form pictures;
    if (!reads_text(model))
        return picture_form_from_json(&model->to, json_object_get(notes, "pictures"), &pictures) &&
               describe_pixels(model, pictures, form);
    const char *columns[2];
    for (int32_t i = 0; i < COUNT_OF(columns); i++)
        columns[i] =
            json_string_value(json_array_get(json_object_get(notes, "columns"), (size_t)i));
    form->guesses_column = !columns[0];
    columns[0] = columns[0] ? columns[0] : "text";
    return describe_texts(model, columns, columns[1] ? 2 : 1,
                          json_integer_value(json_object_get(notes, "length")), form);
}

bool refuse_samples(nn_model *model)
{
    if (is_language_model(model))
        return BAD_ARGUMENT(&model->to, "is a language model, which predicts no classes: give it a "
                                        "prompt (see --prompt), or train it on a corpus");
    if (model->tuned->info.multi_label)
        return FAIL(
            &model->to, NN_ERROR_UNSUPPORTED,
            "gives a sample several labels at once, so only its logits can be had (see --input)");
    return FAIL(&model->to, NN_ERROR_STATE,
                "has no head for classes yet: train it on labelled data first");
}

// ---- New data -----------------------------------------------------------------------------------

// From now on the output is `scale` times what it was, plus `shift`.
static void scale_last_layer(nn_model *model, double scale, double shift)
{
    nn_layer *last = nn_layer_find(model->network, model->tuned->pretrained->family->last_layer);
    nn_tensor weight = nn_layer_variable(last, "weight");
    nn_tensor bias = nn_layer_variable(last, "bias");
    nn_scope scope = nn_scope_begin(model->to.nn);
    nn_assign(weight, nn_mul_scalar(weight, scale));
    nn_assign(bias, nn_add_scalar(nn_mul_scalar(bias, scale), shift));
    nn_scope_end(scope);
}

static bool has_same_classes(const recipe *old, const names *classes)
{
    bool same =
        classes->count && old->outputs.count && recipe_classes(old)->count == classes->count;
    for (int32_t i = 0; same && i < classes->count; i++)
        same = names_find(recipe_classes(old), span_of(names_at(classes, i))) >= 0;
    return same;
}

// The model has the recipe for the data, and `old` is what it had.
static void fit_head(nn_model *model, recipe *old)
{
    tuning *tuned = model->tuned;
    feature *output = model->form.outputs.items;
    if (has_same_classes(old, &output->categories)) {
        names own = output->categories;
        output->categories = old->outputs.items[0].categories;
        output->commonest =
            names_find(&output->categories, span_of(names_at(&own, output->commonest)));
        old->outputs.items[0].categories = own;
        return;
    }
    int32_t count = nn_model_output_count(model);
    if (count == 1 && old->outputs.count && tuned->info.class_count == 1 &&
        strcmp(tuned->info.class_names[0], output->name) == 0) {
        const feature *before = old->outputs.items;
        scale_last_layer(model, before->deviation / output->deviation,
                         (before->mean - output->mean) / output->deviation);
        return;
    }
    const char **outputs = (const char **)allocate(&model->to, (size_t)count, sizeof *outputs);
    for (int32_t i = 0; outputs && i < count; i++)
        outputs[i] = nn_model_output_name(model, i);
    nn_pretrained_set_classes(tuned->pretrained, outputs, count);
    free((void *)outputs);
    if (nn_pretrained_describe(tuned->pretrained, &tuned->info, sizeof tuned->info) != NN_OK)
        return;
    free(model->new_head);
    free(model->untrained_head);
    model->new_head = copy_text(&model->to, tuned->info.head);
    model->untrained_head = copy_text(&model->to, tuned->info.head);
}

// The targets' side is learned as for any model.
static bool learn_recipe(nn_model *model, nn_dataset *data, recipe *form)
{
    const nn_pretrained_info *info = &model->tuned->info;
    picture_form pictures = folder_pictures(info, data->pictures);
    if (reads_text(model) ? !data->table : data->kind != SAMPLES_PIXELS)
        return BAD_FILE(&data->to, "a %s learns from %s", info->family,
                        reads_text(model) ? "a table with a column of text" : "pictures");
    if (data->target_count != 1)
        return BAD_FILE(&data->to, "has %d targets, and a %s learns one", data->target_count,
                        info->family);
    recipe learned = {0};
    bool good = (reads_text(model) ? order_columns(data, NULL)
                                   : reshape_pictures(data, info->picture, &pictures)) &&
                recipe_learn(data, &learned);
    *form = (recipe){.missing = learned.missing, .outputs = learned.outputs};
    learned.outputs = (features){0};
    const char *columns[2] = {0};
    for (int32_t i = 0; reads_text(model) && i < learned.inputs.count; i++)
        columns[i] = learned.inputs.items[i].name;
    good =
        good && (reads_text(model) ? describe_texts(model, columns, learned.inputs.count, 0, form)
                                   : describe_pixels(model, pictures, form));
    recipe_free(&learned);
    return good;
}

nn_dataset *nn_model_read_training_data(nn_model *model, const char *path,
                                        const nn_dataset_options *options)
{
    if (STATUS_OF(model) != NN_OK)
        return NULL;
    if (!model->tuned || is_language_model(model))
        report(&model->to, NN_ERROR_ARGUMENT,
               "model_read_training_data needs a classifier from a Hugging Face folder");
    nn_dataset *data = nn_failed(model->to.nn) ? NULL
                       : reads_text(model)     ? dataset_read_texts(model->to.nn, path, options)
                                               : nn_dataset_read(model->to.nn, path, options);
    if (data &&
        (data->size_given || data->raw_inputs || data->given.means || data->given.deviations))
        report(&model->to, NN_ERROR_ARGUMENT,
               "states its own preprocessing, so it takes no --image-size, --mean, --std or "
               "--raw-inputs");
    recipe form = {0};
    if (data && !nn_failed(model->to.nn) && learn_recipe(model, data, &form)) {
        recipe old = model->form;
        model->form = form;
        form = old;
        fit_head(model, &form);
        if (reads_text(model))
            tokenize_for(model, data);
    }
    recipe_free(&form);
    if (!nn_failed(model->to.nn))
        return data;
    nn_dataset_destroy(data);
    return NULL;
}

// ---- Saving -------------------------------------------------------------------------------------

static json_t *notes_of(const nn_model *model)
{
    const recipe *form = &model->form;
    const feature *output = form->outputs.items;
    json_t *notes =
        model_classifies(model)
            ? json_pack("{s:s, s:s}", "target", output->name, "commonest",
                        names_at(&output->categories, output->commonest))
            : json_pack("{s:s, s:f}", "target", output->name, "typical", output->typical);
    if (!reads_text(model))
        return json_with_member(notes, "pictures", picture_form_to_json(&form->pictures));
    json_t *columns = json_array();
    for (int32_t i = 0; !form->guesses_column && i < form->inputs.count; i++)
        columns = json_with_item(columns, json_string(form->inputs.items[i].name));
    notes = json_with_member(notes, "columns", columns);
    return json_with_member(notes, "length", json_integer(form->tokens));
}

// A number is learned standardised, but other programs expect it in its own units.
nn_status save_classifier(nn_model *model, const char *path)
{
    feature *output = model->form.outputs.items;
    if (!model_classifies(model)) {
        scale_last_layer(model, output->deviation, output->mean);
        output->mean = 0;
        output->deviation = 1;
    }
    if (json_object_set_new(model->tuned->pretrained->config.json, NOTES_KEY, notes_of(model)) != 0)
        report(&model->to, NN_ERROR_MEMORY, "out of memory");
    return save_folder(model, path, true);
}
