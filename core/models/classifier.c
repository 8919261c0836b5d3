// What all classifiers share: their last layer, and the names of their classes.
#include "models/classifier.h"

#include <stdlib.h>

bool is_of_head(const family *of, const char *name)
{
    for (const char *const *head = of->heads; head && *head; head++)
        if (is_inside(name, *head))
            return true;
    return false;
}

// ---- Classes ------------------------------------------------------------------------------------

static void add_class(nn_pretrained *model, const char *name)
{
    char *copy = copy_text(&model->to, name);
    if (!copy || !PUSH(&model->to, model->classes, copy))
        free(copy);
    model->info.class_count = model->classes.count;
    model->info.class_names = (const char *const *)model->classes.items;
}

json_t *classes_to_json(const nn_pretrained *model)
{
    json_t *list = json_array();
    for (int32_t i = 0; i < model->classes.count; i++)
        list = json_with_item(list, json_string(model->classes.items[i]));
    return list;
}

// An adapter with a head of its own knows its classes only if this library wrote it.
static void read_classes(loader *from, int64_t count)
{
    nn_pretrained *model = from->model;
    const char *noted = nn_arrays_metadata(from->adapter.arrays, CLASSES_KEY);
    json_t *own = noted ? parse_json(&from->adapter.arrays->to, span_of(noted), CLASSES_KEY) : NULL;
    json_t *list = own ? own : setting(&model->config, "label_names");
    json_t *map = own ? NULL : setting(&model->config, "id2label");
    bool fit = (int64_t)(list ? json_array_size(list) : json_object_size(map)) == count;
    for (int64_t i = 0; i < count && !nn_failed(model->to.nn); i++) {
        short_text number = format_short("%lld", (long long)i);
        const char *name = json_string_value(list ? json_array_get(list, (size_t)i)
                                                  : json_object_get(map, number.text));
        add_class(model, fit && name ? name : format_short("LABEL_%s", number.text).text);
    }
    const char *problem = setting_text(&model->config, "problem_type", "");
    model->info.multi_label = fit && !own && strcmp(problem, "multi_label_classification") == 0;
    model->has_new_classes = own || !fit;
    json_decref(own);
}

// ---- The head -----------------------------------------------------------------------------------

// 0 if the files have no head.
static int64_t stored_classes(const loader *from)
{
    const settings *config = &from->model->config;
    size_t named = json_object_size(setting(config, "id2label"));
    if (from->options.random_weights)
        return setting_count(config, "num_classes", named ? (int64_t)named : 2);
    nn_shape shape = stored_shape(from, join_path(from->model->family->last_layer, "weight").text);
    return shape.rank > 0 && shape_elements(shape) > 0 ? shape.sizes[0] : 0;
}

void add_head_layer(site root, const char *path)
{
    root.from->may_draw = stored_classes(root.from) == 0;
    add_linear(root, path, root.info->width, root.info->width, true);
    root.from->may_draw = false;
}

void add_last_layer(site root)
{
    int64_t count = stored_classes(root.from);
    if (count == 0)
        return;
    add_linear(root, root.from->model->family->last_layer, root.info->width, count, true);
    read_classes(root.from, count);
}

nn_tensor classify(nn_layer *network, const char *last_layer, nn_tensor features)
{
    if (!nn_layer_find(network, last_layer))
        report(&(reporter){.nn = features.context, .subject = nn_layer_kind(network)},
               NN_ERROR_STATE,
               "this model has no head for classes yet, so it gives no logits: train it on "
               "labelled data first (from C, call nn_pretrained_set_classes)");
    return run(network, last_layer, features);
}

static bool check_classes(const nn_pretrained *model, const char *const *classes, int32_t count)
{
    if (model->family->kind == NN_PRETRAINED_DECODER)
        return BAD_ARGUMENT(&model->to, "is a language model, which has no classes");
    if (!classes || count < 1)
        return BAD_ARGUMENT(&model->to, "a head needs the name of at least one class");
    for (int32_t i = 0; i < count; i++)
        if (!classes[i] || !utf8_is_valid(span_of(classes[i])))
            return BAD_ARGUMENT(&model->to, "the name of class %d is NULL, or not UTF-8", i);
    return true;
}

nn_status nn_pretrained_set_classes(nn_pretrained *model, const char *const *classes, int32_t count)
{
    if (STATUS_OF(model) != NN_OK || !check_classes(model, classes, count))
        return STATUS_OF(model);
    bool same = count == model->classes.count;
    for (int32_t i = 0; same && i < count; i++)
        same = strcmp(classes[i], model->classes.items[i]) == 0;
    if (same)
        return NN_OK;
    loader nothing = {.model = model, .has_dtype = true, .may_draw = true};
    site root = {&nothing, &model->config, &model->info, .layer = model->network};
    add_linear(root, model->family->last_layer, model->info.width, count, true);
    if (STATUS_OF(model) != NN_OK)
        return STATUS_OF(model);
    char **old = model->classes.items; // the new names may be among these
    int32_t old_count = model->classes.count;
    memset(&model->classes, 0, sizeof model->classes);
    for (int32_t i = 0; i < count; i++)
        add_class(model, classes[i]);
    while (old_count > 0)
        free(old[--old_count]);
    free(old);
    model->has_new_classes = true;
    model->info.multi_label = false;
    return STATUS_OF(model);
}
