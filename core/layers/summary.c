// A model's summary, as a table of text.
#include "layers/builtin.h"

#include <inttypes.h>
#include <stdio.h>

typedef struct text {
    nn_context *nn;
    LIST(char) characters;
} text;

static void PRINTF_LIKE(2, 3) append(text *out, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    int64_t wanted = (int64_t)out->characters.count + length + 1;
    if (length < 0 || !LIST_RESERVE(heap_of(out->nn), out->characters, wanted))
        return;
    va_start(arguments, format);
    vsnprintf(out->characters.items + out->characters.count, (size_t)length + 1, format, arguments);
    va_end(arguments);
    out->characters.count += length;
}

static int64_t own_parameter_count(const nn_layer *layer)
{
    int64_t count = 0;
    for (int32_t i = 0; i < layer->variables.count; i++)
        if (layer->variables.items[i].is_parameter)
            count += nn_element_count(layer->variables.items[i].variable);
    return count;
}

static void append_row(text *out, const named_layer *row, int name_width, int kind_width)
{
    const nn_layer *layer = row->layer;
    append(out, "%-*s  %-*s  %10" PRId64, name_width, *row->name ? row->name : "(model)",
           kind_width, layer->kind, own_parameter_count(layer));
    const char *gap = "  ";
    for (int32_t i = 0; i < layer->settings.count; i++) {
        if (layer->builtin && has_default_value(layer, i))
            continue;
        append(out, "%s%s=%.10g", gap, layer->settings.items[i].name,
               layer->settings.items[i].value);
        gap = " ";
    }
    append(out, "\n");
}

static int wider(int width, const char *word)
{
    return (int)strlen(word) > width ? (int)strlen(word) : width;
}

const char *nn_layer_summary(nn_layer *layer)
{
    if (!layer_is_usable(layer))
        return "";
    text out = {.nn = layer->nn};
    layer_list rows = list_layers(layer);
    int name_width = wider(0, "(model)");
    int kind_width = wider(0, "kind");
    for (int32_t i = 0; i < rows.count; i++) {
        name_width = wider(name_width, rows.items[i].name);
        kind_width = wider(kind_width, rows.items[i].layer->kind);
    }
    append(&out, "%-*s  %-*s  parameters  settings\n", name_width, "layer", kind_width, "kind");
    for (int32_t i = 0; i < rows.count; i++)
        append_row(&out, &rows.items[i], name_width, kind_width);
    append(&out, "%" PRId64 " parameters, %" PRId64 " trainable\n",
           nn_layer_parameter_count(layer, false), nn_layer_parameter_count(layer, true));
    free_layer_list(layer->nn, &rows);
    heap_free(heap_of(layer->nn), layer->summary);
    layer->summary = out.characters.items;
    return nn_failed(layer->nn) ? "" : layer->summary;
}
