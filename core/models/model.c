// A loaded model: its names, and what a caller asks of it.
#include "models/modules.h"

short_text join_path(const char *path, const char *name)
{
    return format_short("%s%s%s", path, *path && *name ? "." : "", name);
}

bool is_inside(const char *path, const char *module)
{
    size_t length = strlen(module);
    return strncmp(path, module, length) == 0 && (path[length] == '.' || !path[length]);
}

short_text full_name(const model_weight *weight)
{
    return join_path(weight->module.text, weight->name);
}

short_text renamed(const char *name, const renaming *list, bool to_ours)
{
    short_text result = format_short("%s", name);
    for (; list && list->ours; list++) {
        const char *old = to_ours ? list->theirs : list->ours;
        const char *at = strstr(result.text, old);
        if (at)
            result = format_short("%.*s%s%s", (int)(at - result.text), result.text,
                                  to_ours ? list->ours : list->theirs, at + strlen(old));
    }
    return result;
}

nn_layer *adapter_of(const nn_pretrained *model, const model_weight *weight)
{
    return nn_layer_find(model->network, format_short("%s_lora", full_name(weight).text).text);
}

double layer_setting(const nn_layer *layer, const char *name)
{
    for (int32_t i = 0; i < nn_layer_setting_count(layer); i++)
        if (strcmp(nn_layer_setting(layer, i).name, name) == 0)
            return nn_layer_setting(layer, i).value;
    return 0;
}

bool model_is_decoder(const nn_pretrained *model, const char *function)
{
    return STATUS_OF(model) == NN_OK &&
           (model->family->kind == NN_PRETRAINED_DECODER ||
            BAD_ARGUMENT(&model->to, "%s needs a language model, and a %s is none", function,
                         model->family->name));
}

nn_status nn_pretrained_describe(const nn_pretrained *model, nn_pretrained_info *info, size_t size)
{
    static const nn_pretrained_info nothing = {0};
    sized_write(info, size, model ? &model->info : &nothing, sizeof nothing);
    return STATUS_OF(model);
}

nn_layer *nn_pretrained_network(const nn_pretrained *model)
{
    return model ? model->network : NULL;
}

nn_status nn_pretrained_set_recompute(nn_pretrained *model, bool recompute)
{
    if (STATUS_OF(model) == NN_OK)
        set_recompute(model->network, recompute);
    return STATUS_OF(model);
}

// ---- Running ------------------------------------------------------------------------------------

static bool check_inputs(nn_layer *network, const family *of, const nn_tensor *inputs)
{
    bool takes_pictures = of->kind == NN_PRETRAINED_VISION;
    nn_shape first = nn_shape_of(inputs[0]);
    reporter to = {.nn = nn_layer_context(network), .subject = nn_layer_input_name(network, 0)};
    if (first.rank != (takes_pictures ? 4 : 2) || shape_elements(first) == 0 ||
        nn_dtype_is_float(nn_dtype_of(inputs[0])) != takes_pictures)
        return FAIL(&to, NN_ERROR_SHAPE, "must be %s, not %s %s",
                    takes_pictures ? "floats [batch, channels, height, width]"
                                   : "integers [batch, tokens]",
                    nn_dtype_name(nn_dtype_of(inputs[0])), shape_text(first).text);
    for (int32_t i = 1; i < nn_layer_input_count(network); i++) {
        to.subject = nn_layer_input_name(network, i);
        if (is_given(inputs[i]) && !shapes_equal(nn_shape_of(inputs[i]), first))
            return FAIL(&to, NN_ERROR_SHAPE, "is %s, but input_ids is %s",
                        shape_text(nn_shape_of(inputs[i])).text, shape_text(first).text);
    }
    return true;
}

static void network_forward(nn_layer *self, const nn_tensor *inputs, nn_tensor *outputs)
{
    const family *of = nn_layer_user(self);
    if (check_inputs(self, of, inputs))
        outputs[0] = of->logits(self, of->hidden(self, inputs));
}

enum { MOST_INPUTS = 3 };

nn_layer *network_create(nn_context *nn, const family *of)
{
    static const char *const inputs[][MOST_INPUTS] = {
        [NN_PRETRAINED_DECODER] = {"input_ids", "position_ids", "sequence_ids"},
        [NN_PRETRAINED_ENCODER] = {"input_ids", "attention_mask", "token_type_ids"},
        [NN_PRETRAINED_VISION] = {"pixel_values"}};
    nn_layer_options options;
    nn_layer_options_init(&options, sizeof options);
    options.input_count = of->kind == NN_PRETRAINED_VISION ? 1 : MOST_INPUTS;
    options.optional_input_count = options.input_count - 1;
    options.input_names = inputs[of->kind];
    options.output_names = (const char *const[]){"logits"};
    options.user = (void *)of;
    return nn_layer_create(nn, of->name, network_forward, &options);
}

nn_tensor nn_pretrained_hidden(nn_pretrained *model, const nn_tensor *inputs, int32_t input_count)
{
    nn_tensor hidden = {.context = model ? model->to.nn : NULL};
    if (STATUS_OF(model) != NN_OK)
        return hidden;
    int32_t most = nn_layer_input_count(model->network);
    if (!inputs || input_count < 1 || input_count > most) {
        report(&model->to, NN_ERROR_ARGUMENT, "takes from 1 to %d inputs, not %d", most,
               inputs ? input_count : 0);
        return hidden;
    }
    nn_tensor all[MOST_INPUTS] = {{0}};
    memcpy(all, inputs, (size_t)input_count * sizeof *all);
    nn_scope scope = nn_scope_begin(model->to.nn);
    if (check_inputs(model->network, model->family, all))
        hidden = model->family->hidden(model->network, all);
    return nn_scope_return(scope, hidden);
}
