// Networks from lists such as "conv:32:3,relu,maxpool:2,flatten,linear:10".
#include "fit/model/model.h"

#include <nngrad/layers.h>

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { MAX_ARGUMENTS = 3 };

// One item of the list, as it is built.
typedef struct item {
    reporter to;
    const char *name;
    double arguments[MAX_ARGUMENTS];
    int count;
    nn_shape shape;  // of a sample: before the layer, and then after it
    int64_t outputs; // that the data needs
    bag_size text;   // until a layer has taken it
} item;

static int64_t argument(const item *layer, int index, int64_t otherwise)
{
    return index < layer->count ? (int64_t)layer->arguments[index] : otherwise;
}

static bool takes_image(const item *layer, int64_t window)
{
    if (layer->shape.rank != 3)
        return FAIL(&layer->to, NN_ERROR_SHAPE, "needs [channels, height, width], but gets %s",
                    shape_text(layer->shape).text);
    return (layer->shape.sizes[1] >= window && layer->shape.sizes[2] >= window) ||
           FAIL(&layer->to, NN_ERROR_SHAPE, "its window is larger than its input, %s",
                shape_text(layer->shape).text);
}

static void slide(item *layer, int64_t window, int64_t padding, int64_t stride)
{
    for (int axis = 1; axis <= 2; axis++)
        layer->shape.sizes[axis] = (layer->shape.sizes[axis] + 2 * padding - window) / stride + 1;
}

static nn_layer *make_linear(item *layer)
{
    if (layer->shape.rank != 1) {
        report(&layer->to, NN_ERROR_SHAPE, "needs a vector, but gets %s: put flatten before it",
               shape_text(layer->shape).text);
        return NULL;
    }
    int64_t inputs = layer->shape.sizes[0];
    layer->shape.sizes[0] = argument(layer, 0, layer->outputs);
    layer->arguments[0] = (double)layer->shape.sizes[0];
    layer->count = 1;
    return nn_linear(layer->to.nn, inputs, layer->shape.sizes[0], NULL);
}

static nn_layer *make_bag(item *layer)
{
    enum { USUAL_WIDTH = 16, WIDE = 32 };
    bag_size text = layer->text;
    if (!text.slots) {
        report(&layer->to, NN_ERROR_ARGUMENT,
               "can only come first, and needs a column of free text");
        return NULL;
    }
    int64_t passed = layer->shape.sizes[0] - 2 * text.slots;
    int64_t width = argument(layer, 0, layer->outputs > USUAL_WIDTH ? WIDE : USUAL_WIDTH);
    layer->shape.sizes[0] = passed + width;
    layer->arguments[0] = (double)width;
    layer->count = 1;
    layer->text = (bag_size){0};
    nn_setting settings[] = {{"passed", (double)passed},
                             {"slots", (double)text.slots},
                             {"count", (double)text.buckets},
                             {"width", (double)width}};
    return nn_layer_build(layer->to.nn, "bag", settings, COUNT_OF(settings));
}

static nn_layer *make_conv(item *layer)
{
    if (!takes_image(layer, 1))
        return NULL;
    int64_t inputs = layer->shape.sizes[0];
    int64_t window = argument(layer, 1, 3);
    nn_conv_layer_options options;
    nn_conv_layer_options_init(&options, sizeof options);
    options.stride[0] = options.stride[1] = argument(layer, 2, 1);
    options.padding[0] = options.padding[1] = window / 2;
    layer->shape.sizes[0] = argument(layer, 0, 0);
    slide(layer, window, window / 2, options.stride[0]);
    return nn_conv2d_layer(layer->to.nn, inputs, layer->shape.sizes[0], window, window, &options);
}

static nn_layer *make_pool(item *layer)
{
    int64_t window = argument(layer, 0, 2);
    if (!takes_image(layer, window))
        return NULL;
    nn_pool_options options;
    nn_pool_options_init(&options, sizeof options);
    options.stride[0] = options.stride[1] = argument(layer, 1, window);
    slide(layer, window, 0, options.stride[0]);
    return (*layer->name == 'm' ? nn_max_pool2d_layer : nn_avg_pool2d_layer)(layer->to.nn, window,
                                                                             window, &options);
}

static nn_layer *make_global_pool(item *layer)
{
    if (!takes_image(layer, 1))
        return NULL;
    layer->shape.sizes[1] = layer->shape.sizes[2] = 1;
    return nn_adaptive_avg_pool2d_layer(layer->to.nn, 1, 1);
}

static nn_layer *make_flatten(item *layer)
{
    size_t count;
    if (!shape_bytes(layer->shape, 1, &count)) {
        report(&layer->to, NN_ERROR_SHAPE, "%s is too large", shape_text(layer->shape).text);
        return NULL;
    }
    layer->shape = NN_SHAPE((int64_t)count);
    return nn_flatten_layer(layer->to.nn);
}

static nn_layer *make_batch_norm(item *layer)
{
    return nn_batch_norm_layer(layer->to.nn, layer->shape.sizes[0], NULL);
}

static nn_layer *make_group_norm(item *layer)
{
    return nn_group_norm_layer(layer->to.nn, argument(layer, 0, 1), layer->shape.sizes[0], NULL);
}

static nn_layer *make_layer_norm(item *layer)
{
    return nn_layer_norm_layer(layer->to.nn, layer->shape, NULL);
}

static nn_layer *make_dropout(item *layer)
{
    double probability = layer->count ? layer->arguments[0] : 0.5;
    if (probability < 0 || probability >= 1)
        report(&layer->to, NN_ERROR_ARGUMENT, "the probability must be at least 0, and below 1");
    return nn_dropout_layer(layer->to.nn, probability);
}

static nn_layer *make_activation(item *layer)
{
    nn_setting setting = {*layer->name == 'e' ? "alpha" : "slope", layer->arguments[0]};
    return nn_layer_build(layer->to.nn, layer->name, &setting, layer->count);
}

static const struct layer_rule {
    const char *name;
    nn_layer *(*make)(item *layer);
    const char *arguments;
    int least;
    int most;
    bool real; // its arguments are no sizes
} rules[] = {
    {"linear", make_linear, "[:OUTPUTS]", 0, 1, false},
    {"bag", make_bag, "[:WIDTH]", 0, 1, false},
    {"conv", make_conv, ":CHANNELS[:WINDOW[:STRIDE]]", 1, 3, false},
    {"maxpool", make_pool, "[:WINDOW[:STRIDE]]", 0, 2, false},
    {"avgpool", make_pool, "[:WINDOW[:STRIDE]]", 0, 2, false},
    {"globalpool", make_global_pool, "", 0, 0, false},
    {"flatten", make_flatten, "", 0, 0, false},
    {"batchnorm", make_batch_norm, "", 0, 0, false},
    {"groupnorm", make_group_norm, ":GROUPS", 1, 1, false},
    {"layernorm", make_layer_norm, "", 0, 0, false},
    {"dropout", make_dropout, "[:PROBABILITY]", 0, 1, true},
    {"relu", make_activation, "", 0, 0, false},
    {"leaky_relu", make_activation, "[:SLOPE]", 0, 1, true},
    {"prelu", make_activation, "", 0, 0, false},
    {"elu", make_activation, "[:ALPHA]", 0, 1, true},
    {"gelu", make_activation, "", 0, 0, false},
    {"silu", make_activation, "", 0, 0, false},
    {"sigmoid", make_activation, "", 0, 0, false},
    {"tanh", make_activation, "", 0, 0, false},
    {"softplus", make_activation, "", 0, 0, false},
};

// ---- The list -----------------------------------------------------------------------------------

// The text up to the next separator, without spaces around it. Moves past the separator.
static span next_part(span *rest, char separator)
{
    const char *found = memchr(rest->text, separator, rest->length);
    span part = {rest->text, found ? (size_t)(found - rest->text) : rest->length};
    *rest = found ? (span){found + 1, rest->length - part.length - 1} : (span){0};
    return without_spaces(part);
}

static const struct layer_rule *find_rule(const item *layer, span name)
{
    char known[400] = "";
    for (int32_t i = 0; i < COUNT_OF(rules); i++) {
        if (span_resembles(name, rules[i].name))
            return &rules[i];
        append_text(known, sizeof known, "%s%s", i ? ", " : "", rules[i].name);
    }
    if (span_resembles(name, "softmax"))
        report(&layer->to, NN_ERROR_ARGUMENT, "leave it out: loss and predictions apply softmax");
    report(&layer->to, NN_ERROR_ARGUMENT, "unknown layer. A model is mlp, cnn or a list of: %s",
           known);
    return NULL;
}

static nn_layer *make_layer(item *layer, span text)
{
    const struct layer_rule *rule = find_rule(layer, next_part(&text, ':'));
    if (!rule)
        return NULL;
    layer->name = rule->name;
    bool good = true;
    for (layer->count = 0; good && text.text; layer->count++) {
        number parsed;
        good = layer->count < rule->most && parse_number(next_part(&text, ':'), '.', &parsed) &&
               (rule->real || (parsed.value >= 1 && parsed.value <= INT32_MAX &&
                               parsed.value == floor(parsed.value)));
        if (good)
            layer->arguments[layer->count] = parsed.value;
    }
    if (good && layer->count >= rule->least)
        return rule->make(layer);
    report(&layer->to, NN_ERROR_ARGUMENT, "write it as %s%s%s", rule->name, rule->arguments,
           rule->most && !rule->real ? ", with whole numbers above 0" : "");
    return NULL;
}

static const char *choose_list(const recipe *form, const char *list, int64_t samples)
{
    static const char mlp[] = "linear:256,relu,linear:128,relu,linear";
    static const char cnn[] = "conv:32:3,relu,maxpool:2,conv:64:3,relu,maxpool:2,flatten,linear";
    if (list && span_resembles(span_of(list), "mlp"))
        return mlp;
    if (list)
        return span_resembles(span_of(list), "cnn") ? cnn : list;
    if (recipe_bag(form).slots)
        return "bag,linear:64,relu,dropout:0.2,linear";
    nn_shape shape = recipe_input_shape(form);
    int64_t side =
        shape.rank == 3 ? (int64_t)fmin((double)shape.sizes[1], (double)shape.sizes[2]) : 0;
    if (side > 32)
        return "conv:16:3,relu,maxpool:2,conv:32:3,relu,maxpool:2,conv:64:3,relu,maxpool:2,"
               "conv:64:3,relu,maxpool:2,flatten,dropout:0.25,linear";
    if (side >= 8)
        return cnn;
    if (shape_elements(shape) > 128)
        return mlp;
    // So few samples choose the best epoch badly, so the network must bear a wrong choice.
    return samples < 150 ? "linear:128,relu,dropout:0.2,linear:64,relu,linear"
                         : "linear:64,relu,linear:64,relu,linear";
}

// Labels such as 0, 1 and 4 may be meant for a last layer with ten outputs.
static bool fill_in_classes(nn_model *model, int64_t outputs)
{
    feature *target = &model->form.outputs.items[0];
    names all = {0};
    bool covers = true;
    for (int64_t i = 0; covers && i < outputs; i++)
        covers = names_add(&model->to, &all, span_of(exact_text((double)i).text)) >= 0;
    for (int32_t i = 0; covers && i < target->categories.count; i++)
        covers = names_find(&all, span_of(names_at(&target->categories, i))) >= 0;
    if (covers)
        target->commonest =
            names_find(&all, span_of(names_at(&target->categories, target->commonest)));
    names_free(covers ? &target->categories : &all);
    if (covers)
        target->categories = all;
    return covers;
}

static bool is_never_negative(const char *name)
{
    return strcmp(name, "sigmoid") == 0 || strcmp(name, "relu") == 0 ||
           strcmp(name, "softplus") == 0;
}

// The loss and the predictions turn scores into probabilities themselves.
static bool is_implied_at_end(const nn_model *model, const item *layer, span text)
{
    return span_resembles(text, "sigmoid") && model_classifies(model) && *layer->name;
}

static bool check_end(nn_model *model, const item *last, bool integer_classes)
{
    if (last->shape.rank != 1)
        return FAIL(&last->to, NN_ERROR_SHAPE, "ends the model with %s: add flatten,linear",
                    shape_text(last->shape).text);
    int64_t outputs = last->shape.sizes[0];
    bool classifies = model_classifies(model);
    if (is_never_negative(last->name) && (!classifies || outputs == 1))
        return FAIL(&last->to, NN_ERROR_ARGUMENT, "leave it out: it is never negative, but %s",
                    classifies ? "the first of two classes needs a score below 0"
                               : "the targets are standardised to a mean of 0");
    if (outputs == last->outputs || (classifies && last->outputs == 2 && outputs == 1))
        return true;
    if (classifies && integer_classes && strcmp(last->name, "linear") == 0 &&
        fill_in_classes(model, outputs))
        return true;
    return FAIL(&last->to, NN_ERROR_SHAPE,
                "ends the model with %" PRId64 " outputs, but the data has %" PRId64 " %s", outputs,
                last->outputs, classifies ? "classes" : "to predict");
}

nn_layer *build_layer_list(nn_model *model, const char *list, const nn_dataset *data)
{
    nn_context *nn = model->to.nn;
    span rest = span_of(choose_list(&model->form, list, count_rows(data, USES_LEARNING)));
    // With no layer for it, an MLP's weights have the names that they have in PyTorch.
    span first = next_part(&(span){rest.text, rest.length}, ',');
    first = next_part(&first, ':');
    model->form.flatten = span_resembles(first, "linear");
    short_text subject;
    item layer = {.to = {.nn = nn},
                  .name = "",
                  .shape = recipe_input_shape(&model->form),
                  .outputs = recipe_output_count(&model->form),
                  .text = recipe_bag(&model->form)};
    bool implies_bag = layer.text.slots && !span_resembles(first, "bag");
    nn_layer *network = nn_sequential(nn);
    text_buffer full = {0};
    for (int position = !implies_bag; rest.text && !nn_failed(nn); position++) {
        span text = position ? next_part(&rest, ',') : span_of("bag");
        if (!rest.text && is_implied_at_end(model, &layer, text))
            break;
        subject = format_short("layer %d, \"%.*s\"", position, SHOWN(text));
        layer.to.subject = subject.text;
        nn_layer *made = make_layer(&layer, text);
        if (nn_append(network, made) != NN_OK) {
            nn_layer_destroy(made);
            break;
        }
        buffer_print(&model->to, &full, "%s%s", full.length ? "," : "", layer.name);
        for (int i = 0; i < layer.count; i++)
            buffer_print(&model->to, &full, ":%s", exact_text(layer.arguments[i]).text);
    }
    model->layers = full.text;
    if (!nn_failed(nn))
        check_end(model, &layer, data->integer_targets);
    return network;
}
