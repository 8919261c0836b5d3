// A tree of built-in layers as JSON, and the network that such a description builds.
#include "formats/weights/weights.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_DEPTH = 64, MAX_SETTINGS = 64, MAX_LAYERS = 10000 };

typedef struct met_layer {
    nn_layer *layer;
    size_t uses; // of it and all inside it
} met_layer;

// The layers met so far, in the order of the description. A repeat refers to its place here.
typedef struct walk {
    const reporter *to;
    met_layer *seen;
    size_t count;
    size_t capacity;
    size_t uses;     // with repeats, which could otherwise double at every level
    double elements; // that the file holds, and that no layer built so far needs
} walk;

static bool remember(walk *tree, nn_layer *layer)
{
    if (!RESERVE(tree->to, tree->seen, tree->capacity, tree->count + 1))
        return false;
    tree->seen[tree->count++] = (met_layer){layer, 0};
    tree->uses++;
    return true;
}

static bool check_limits(const walk *tree, int depth)
{
    return (depth <= MAX_DEPTH && tree->uses < MAX_LAYERS) ||
           FAIL(tree->to, NN_ERROR_UNSUPPORTED, "more than %d layers, or more than %d deep",
                MAX_LAYERS, MAX_DEPTH);
}

// ---- Describing ---------------------------------------------------------------------------------

bool layers_can_be_described(const nn_layer *layer)
{
    for (int32_t i = 0; i < nn_layer_child_count(layer); i++)
        if (!layers_can_be_described(nn_layer_child(layer, i)))
            return false;
    return nn_layer_is_builtin(layer);
}

static json_t *describe_settings(const nn_layer *layer)
{
    json_t *settings = json_object();
    for (int32_t i = 0; i < nn_layer_setting_count(layer); i++) {
        nn_setting setting = nn_layer_setting(layer, i);
        bool whole = fabs(setting.value) < 0x1p53 && setting.value == floor(setting.value);
        settings = json_with_member(settings, setting.name,
                                    whole ? json_integer((json_int_t)setting.value)
                                          : json_real(setting.value));
    }
    return settings;
}

static json_t *describe(walk *tree, nn_layer *layer, int depth)
{
    for (size_t i = 0; i < tree->count; i++) {
        if (tree->seen[i].layer != layer)
            continue;
        tree->uses += tree->seen[i].uses;
        return check_limits(tree, depth) ? json_pack("{s:I}", "same_as", (json_int_t)i) : NULL;
    }
    size_t index = tree->count;
    size_t uses_before = tree->uses;
    if (!nn_layer_is_builtin(layer))
        report(tree->to, NN_ERROR_UNSUPPORTED,
               "a layer of kind \"%s\" is not built in, so a file cannot rebuild it: save the "
               "weights alone",
               nn_layer_kind(layer));
    if (nn_failed(tree->to->nn) || !check_limits(tree, depth) || !remember(tree, layer))
        return NULL;
    json_t *node = json_pack("{s:s}", "kind", nn_layer_kind(layer));
    if (nn_layer_setting_count(layer))
        node = json_with_member(node, "settings", describe_settings(layer));
    json_t *children = nn_layer_child_count(layer) ? json_array() : NULL;
    for (int32_t i = 0; i < nn_layer_child_count(layer); i++) {
        json_t *child = describe(tree, nn_layer_child(layer, i), depth + 1);
        json_t *name = json_string(nn_layer_child_name(layer, i));
        children = json_with_item(children, json_with_member(child, "name", name));
    }
    tree->seen[index].uses = tree->uses - uses_before;
    return nn_layer_child_count(layer) ? json_with_member(node, "children", children) : node;
}

json_t *layers_to_json(const reporter *to, nn_layer *layer)
{
    walk tree = {.to = to};
    json_t *root = describe(&tree, layer, 0);
    free(tree.seen);
    nn_state *state = nn_layer_state(layer);
    json_t *tied = json_object();
    for (int32_t i = 0; i < nn_state_count(state); i++) {
        int32_t first = first_alias(state, i);
        if (first != i)
            tied = json_with_member(tied, nn_state_name(state, i),
                                    json_string(nn_state_name(state, first)));
    }
    nn_state_destroy(state);
    return json_with_member(root, "tied", tied);
}

nn_status nn_save_layer(nn_layer *layer, const char *path)
{
    if (!layer)
        return NN_ERROR_ARGUMENT;
    nn_context *nn = nn_layer_context(layer);
    nn_arrays *arrays = check_safetensors_path(nn, path) ? arrays_create(nn, "save_layer") : NULL;
    if (!arrays)
        return nn_error_code(nn);
    format_stamp(arrays);
    metadata_set_json(arrays, LAYERS_KEY, layers_to_json(&arrays->to, layer));
    arrays_add_layer(arrays, layer);
    nn_arrays_write(arrays, path);
    nn_arrays_destroy(arrays);
    return nn_error_code(nn);
}

// ---- Building -----------------------------------------------------------------------------------

static double setting_or_one(const json_t *settings, const char *name)
{
    return fmax(1, json_number_value(json_object_get(settings, name)));
}

// The settings whose product is at most the number of elements in a kind's own variables. They let
// a description that claims more than its file holds be refused before anything is allocated.
static const struct {
    const char *kind; // the start of its name
    const char *factors[NN_MAX_RANK];
} footprints[] = {
    {"linear", {"inputs", "outputs"}},
    {"embedding", {"count", "width"}},
    {"bag", {"count", "width"}},
    {"conv", {"inputs", "outputs", "window", "window_h", "window_w"}},
    {"conv", {"outputs", "output_size", "output_size_h", "output_size_w"}},
    {"batch_norm", {"channels"}},
    {"group_norm", {"channels"}},
    {"layer_norm", {"size0", "size1", "size2", "size3", "size4", "size5", "size6", "size7"}},
    {"rms_norm", {"size0", "size1", "size2", "size3", "size4", "size5", "size6", "size7"}},
    {"standardize", {"size0", "size1", "size2", "size3", "size4", "size5", "size6", "size7"}},
    {"prelu", {"slopes"}},
    {"lstm", {"width", "width", "layers"}},
    {"lstm", {"width", "inputs"}},
    {"gru", {"width", "width", "layers"}},
    {"gru", {"width", "inputs"}},
    {"rnn", {"width", "width", "layers"}},
    {"rnn", {"width", "inputs"}},
    {"attention", {"width", "width"}},
    {"transformer", {"width", "width"}},
    {"transformer", {"width", "hidden"}},
    {"lora", {"rank", "rows"}},
    {"lora", {"rank", "columns"}},
};

static double least_elements(const json_t *node)
{
    const char *kind = json_string_value(json_object_get(node, "kind"));
    const json_t *settings = json_object_get(node, "settings");
    if (json_object_get(settings, "affine") && strcmp(kind, "batch_norm") != 0 &&
        json_number_value(json_object_get(settings, "affine")) == 0)
        return 0;
    double least = 0;
    for (int32_t i = 0; i < COUNT_OF(footprints); i++) {
        if (!has_prefix(kind, footprints[i].kind))
            continue;
        double product = *kind == 'c' ? 1 / setting_or_one(settings, "groups") : 1;
        for (int j = 0; j < NN_MAX_RANK && footprints[i].factors[j]; j++)
            product *= setting_or_one(settings, footprints[i].factors[j]);
        least = fmax(least, floor(product));
    }
    return least;
}

static nn_layer *build_alone(walk *tree, const json_t *node)
{
    const char *kind = json_string_value(json_object_get(node, "kind"));
    json_t *given = json_object_get(node, "settings");
    nn_setting settings[MAX_SETTINGS];
    int32_t count = 0;
    bool good = kind && json_object_size(given) <= MAX_SETTINGS;
    for (void *at = json_object_iter(given); at && good; at = json_object_iter_next(given, at)) {
        const json_t *value = json_object_iter_value(at);
        settings[count++] = (nn_setting){json_object_iter_key(at), json_number_value(value)};
        good = json_is_number(value);
    }
    if (!good) {
        report(tree->to, NN_ERROR_FORMAT, "layer %zu has no kind, or bad settings", tree->count);
        return NULL;
    }
    if (least_elements(node) > tree->elements) {
        report(tree->to, NN_ERROR_FORMAT, "its %.60s layer claims more weights than the file holds",
               kind);
        return NULL;
    }
    return nn_layer_build(tree->to->nn, kind, settings, count);
}

static bool build_inside(walk *tree, nn_layer *layer, const json_t *node, int depth);

// A layer joins its parent before it gets children, so that destroying the root frees all.
static bool build_child(walk *tree, nn_layer *parent, const json_t *item, names *taken, int depth)
{
    const char *name = json_string_value(json_object_get(item, "name"));
    const json_t *repeat = json_object_get(item, "same_as");
    size_t earlier = (size_t)json_integer_value(repeat);
    if (!name || strchr(name, '.') || names_find(taken, span_of(name)) >= 0 ||
        earlier >= tree->count)
        return BAD_FILE(tree->to, "layer %zu has a bad name or reference", tree->count);
    tree->uses += repeat ? tree->seen[earlier].uses : 0;
    if (!check_limits(tree, depth) || names_add(tree->to, taken, span_of(name)) < 0)
        return false;
    nn_layer *child = repeat ? tree->seen[earlier].layer : build_alone(tree, item);
    if (nn_layer_set_child(parent, name, child) != NN_OK) {
        nn_layer_destroy(repeat ? NULL : child);
        return false;
    }
    return repeat || build_inside(tree, child, item, depth + 1);
}

static bool build_inside(walk *tree, nn_layer *layer, const json_t *node, int depth)
{
    walk before = *tree;
    if (!remember(tree, layer))
        return false;
    const json_t *children = json_object_get(node, "children");
    names taken = {0};
    bool good = true;
    for (size_t i = 0; good && i < json_array_size(children); i++)
        good = build_child(tree, layer, json_array_get(children, i), &taken, depth);
    names_free(&taken);
    tree->seen[before.count].uses = tree->uses - before.uses;
    // A block's footprint may be that of its children, so the larger of the two counts.
    tree->elements = fmin(tree->elements, before.elements - least_elements(node));
    return good;
}

static void tie_variables(nn_layer *layer, json_t *tied)
{
    for (void *at = json_object_iter(tied); at; at = json_object_iter_next(tied, at)) {
        const char *first = json_string_value(json_object_iter_value(at));
        nn_layer_set_variable(layer, json_object_iter_key(at),
                              nn_layer_variable(layer, first ? first : ""));
    }
}

// Counts the elements of the arrays with the prefix, and finds the widest float dtype among them.
static double survey_arrays(const nn_arrays *arrays, const char *prefix, nn_dtype *dtype)
{
    double elements = 0;
    size_t widest = 0;
    for (int32_t i = 0; i < nn_arrays_count(arrays); i++) {
        const array_entry *entry = &arrays->entries[i];
        if (!entry->stored.type || !has_prefix(nn_arrays_name(arrays, i), prefix))
            continue;
        elements += (double)shape_elements(entry->array.shape);
        if (nn_dtype_is_float(entry->array.dtype) && nn_dtype_size(entry->array.dtype) > widest) {
            *dtype = entry->array.dtype;
            widest = nn_dtype_size(*dtype);
        }
    }
    return elements;
}

nn_layer *layers_from_arrays(nn_arrays *arrays, const char *prefix)
{
    nn_context *nn = arrays->to.nn;
    json_t *root = metadata_json(arrays, LAYERS_KEY);
    nn_dtype dtype = NN_F32;
    walk tree = {.to = &arrays->to, .elements = survey_arrays(arrays, prefix, &dtype)};
    nn_layer *layer = root ? build_alone(&tree, root) : NULL;
    if (layer && build_inside(&tree, layer, root, 1)) {
        tie_variables(layer, json_object_get(root, "tied"));
        if (dtype != NN_F32)
            nn_layer_convert(layer, dtype);
        nn_load_options options = {.size = sizeof options, .prefix = prefix};
        arrays_load_layer(arrays, layer, &options);
        nn_set_training(layer, false);
    }
    free(tree.seen);
    json_decref(root);
    if (!nn_failed(nn))
        return layer;
    nn_layer_destroy(layer);
    return NULL;
}

nn_layer *nn_arrays_layer(nn_arrays *arrays)
{
    bool good = STATUS_OF(arrays) == NN_OK && format_check(arrays, LAYERS_KEY, "network");
    return good ? layers_from_arrays(arrays, "") : NULL;
}

nn_layer *nn_load_layer(nn_context *nn, const char *path)
{
    nn_arrays *arrays = arrays_read(nn, path);
    nn_layer *layer = nn_arrays_layer(arrays);
    nn_arrays_destroy(arrays);
    return layer;
}
