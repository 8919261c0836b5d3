// Making built-in layers from their table rows, and their settings to and from names.
#include "layers/builtin.h"

#include <nngrad/random.h>

enum { MOST_FIELDS = 24 };

static double read_field(const void *config, const field *from)
{
    const void *place = (const char *)config + from->offset;
    switch (from->type) {
    case FIELD_INT64:
        return (double)*(const int64_t *)place;
    case FIELD_INT32:
        return *(const int32_t *)place;
    case FIELD_BOOL:
        return *(const bool *)place;
    default:
        return *(const double *)place;
    }
}

static void write_field(void *config, const field *to, double value)
{
    void *place = (char *)config + to->offset;
    switch (to->type) {
    case FIELD_INT64:
        *(int64_t *)place = (int64_t)value;
        break;
    case FIELD_INT32:
        *(int32_t *)place = (int32_t)value;
        break;
    case FIELD_BOOL:
        *(bool *)place = value != 0;
        break;
    default:
        *(double *)place = value;
    }
}

static bool check_field(nn_context *nn, const field *rule, double value)
{
    bool is_integer = rule->type != FIELD_REAL;
    if (isfinite(value) && value >= rule->low && value <= rule->high &&
        (!is_integer || value == floor(value)))
        return true;
    fail(nn, NN_ERROR_ARGUMENT, "%s must be a %s number from %.10g to %.10g, not %.10g", rule->name,
         is_integer ? "whole" : "finite", rule->low, rule->high, value);
    return false;
}

bool has_default_value(const nn_layer *layer, int32_t setting)
{
    const field *which = &layer->builtin->fields[setting];
    return read_field(layer->config, which) == read_field(layer->builtin->defaults, which);
}

// ---- Creating -----------------------------------------------------------------------------------

static int32_t count_names(const char *const *names)
{
    int32_t count = 1;
    while (names && names[count])
        count++;
    return count;
}

static void *copy_config(nn_context *nn, const layer_kind *kind, const void *config)
{
    void *copy = heap_allocate(heap_of(nn), 1, kind->config_bytes);
    if (copy && config)
        memcpy(copy, config, kind->config_bytes);
    return copy;
}

nn_layer *builtin_shell(nn_context *nn, const layer_kind *kind, const void *config)
{
    nn_setting settings[MOST_FIELDS];
    for (int32_t i = 0; i < kind->field_count; i++) {
        settings[i] = (nn_setting){kind->fields[i].name, read_field(config, &kind->fields[i])};
        check_field(nn, &kind->fields[i], settings[i].value);
    }
    nn_layer_options options = {.size = sizeof options,
                                .settings = settings,
                                .setting_count = kind->field_count,
                                .input_count = count_names(kind->inputs),
                                .optional_input_count = count_names(kind->inputs) - 1,
                                .output_count = count_names(kind->outputs),
                                .input_names = kind->inputs,
                                .output_names = kind->outputs};
    nn_layer *layer = nn_layer_create(nn, kind->name, kind->forward, &options);
    if (layer) {
        layer->builtin = kind;
        layer->config = copy_config(nn, kind, config);
    }
    return layer;
}

nn_layer *builtin_create(nn_context *nn, const layer_kind *kind, const void *config)
{
    call c = call_begin(nn, kind->name);
    nn_layer *layer = builtin_shell(nn, kind, config);
    if (layer_is_usable(layer) && kind->fill)
        kind->fill(layer);
    return finish_layer(c, layer);
}

// ---- Building by name ---------------------------------------------------------------------------

static const layer_kind *find_kind(const char *name)
{
    static const layer_kind *const singles[] = {&sequential_kind, &residual_kind, &lora_kind,
                                                &blocks_kind, &bag_kind};
    static const layer_kind *const families[] = {
        activation_kinds, attention_kinds, convolution_kinds, linear_kinds,
        norm_kinds,       pooling_kinds,   recurrent_kinds,   volume_kinds};
    for (int32_t i = 0; i < COUNT_OF(singles); i++)
        if (strcmp(singles[i]->name, name) == 0)
            return singles[i];
    for (int32_t i = 0; i < COUNT_OF(families); i++)
        for (const layer_kind *kind = families[i]; kind->name; kind++)
            if (strcmp(kind->name, name) == 0)
                return kind;
    return NULL;
}

static void apply_setting(nn_context *nn, const layer_kind *kind, void *config, nn_setting setting)
{
    const char *name = setting.name ? setting.name : "";
    for (int32_t i = 0; i < kind->field_count; i++) {
        if (strcmp(kind->fields[i].name, name) != 0)
            continue;
        if (check_field(nn, &kind->fields[i], setting.value))
            write_field(config, &kind->fields[i], setting.value);
        return;
    }
    fail(nn, NN_ERROR_ARGUMENT, "there is no setting \"%s\"", name);
}

nn_layer *nn_layer_build(nn_context *nn, const char *kind, const nn_setting *settings,
                         int32_t setting_count)
{
    const layer_kind *found = kind ? find_kind(kind) : NULL;
    if (!found)
        fail(nn, NN_ERROR_ARGUMENT, "\"%s\" is no built-in kind of layer", kind ? kind : "");
    if (!found || nn_failed(nn))
        return NULL;
    call c = call_begin(nn, found->name);
    void *config = copy_config(nn, found, found->defaults);
    for (int32_t i = 0; config && settings && i < setting_count; i++)
        apply_setting(nn, found, config, settings[i]);
    nn_layer *layer = config ? builtin_create(nn, found, config) : NULL;
    heap_free(heap_of(nn), config);
    return finish_layer(c, layer);
}

// ---- For the layers' own files ------------------------------------------------------------------

void add_child(nn_layer *layer, const char *name, nn_layer *child)
{
    if (layer_adopt(layer, name, child) != NN_OK)
        nn_layer_destroy(child);
}

nn_shape tidy_shape(nn_shape shape)
{
    for (int32_t axis = 0; axis < NN_MAX_RANK; axis++)
        if (axis >= shape.rank)
            shape.sizes[axis] = 0;
    return shape;
}

void add_uniform(nn_layer *layer, const char *name, nn_shape shape, double fan)
{
    double bound = 1 / sqrt(fan);
    nn_add_parameter(layer, name, nn_random_uniform(layer->nn, NN_F32, shape, -bound, bound));
}

nn_tensor optional_weight(nn_layer *layer, int32_t index)
{
    return index < layer->variables.count ? nn_weight(layer, index) : NN_NO_TENSOR;
}
