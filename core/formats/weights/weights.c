// Variables to and from named arrays.
#include "formats/weights/weights.h"

#include <nngrad/ops.h>

#include <stdlib.h>
#include <string.h>

static const nn_load_options default_options = {.size = sizeof default_options};

void nn_load_options_init(nn_load_options *options, size_t size)
{
    sized_write(options, size, &default_options, sizeof default_options);
}

int32_t first_alias(const nn_state *state, int32_t index)
{
    int32_t first = 0;
    while (first < index &&
           !nn_is_same(nn_state_variable(state, first), nn_state_variable(state, index)))
        first++;
    return first;
}

// ---- Saving -------------------------------------------------------------------------------------

nn_status nn_arrays_add_state(nn_arrays *arrays, const nn_state *state, const char *prefix)
{
    if (STATUS_OF(arrays) == NN_OK && !state)
        report(&arrays->to, NN_ERROR_ARGUMENT, "the list of variables is NULL");
    for (int32_t i = 0; STATUS_OF(arrays) == NN_OK && i < nn_state_count(state); i++) {
        char *name =
            format_text(&arrays->to, "%s%s", prefix ? prefix : "", nn_state_name(state, i));
        nn_arrays_add(arrays, name, nn_state_variable(state, i));
        free(name);
    }
    return STATUS_OF(arrays);
}

void arrays_add_layer(nn_arrays *arrays, nn_layer *layer)
{
    nn_state *state = nn_layer_state(layer);
    nn_arrays_add_state(arrays, state, NULL);
    nn_state_destroy(state);
}

nn_status nn_save_weights(nn_layer *layer, const char *path)
{
    if (!layer)
        return NN_ERROR_ARGUMENT;
    nn_context *nn = nn_layer_context(layer);
    nn_arrays *arrays = arrays_create(nn, "save_weights");
    nn_arrays_set_metadata(arrays, "format", "pt"); // Hugging Face's loaders ask for this
    arrays_add_layer(arrays, layer);
    nn_arrays_write(arrays, path);
    nn_arrays_destroy(arrays);
    return nn_error_code(nn);
}

// ---- Staging ------------------------------------------------------------------------------------

staged stage_begin(nn_context *nn)
{
    return (staged){.scope = nn_scope_begin(nn)};
}

bool stage_hold(staged *stage, const reporter *to, nn_state *list)
{
    if (list && PUSH(to, stage->lists, list))
        return true;
    nn_state_destroy(list);
    return false;
}

// Goes through 32 bits on the host, for a device that lacks the file's dtype.
static nn_tensor upload_narrowed(const reporter *to, const nn_array *array)
{
    int64_t count = shape_elements(array->shape);
    bool real = array->dtype == NN_F64;
    void *narrow = allocate(to, (size_t)count, sizeof(float));
    for (int64_t i = 0; narrow && i < count; i++) {
        if (real)
            ((float *)narrow)[i] = (float)((const double *)array->data)[i];
        else
            ((int32_t *)narrow)[i] = (int32_t)((const int64_t *)array->data)[i];
    }
    nn_tensor x = nn_from_data(to->nn, narrow, real ? NN_F32 : NN_I32, array->shape);
    free(narrow);
    return x;
}

static bool fits(const nn_array *array, nn_tensor variable)
{
    return !array->text && shapes_equal(array->shape, nn_shape_of(variable)) &&
           nn_dtype_is_float(array->dtype) == nn_dtype_is_float(nn_dtype_of(variable));
}

static short_text describe_misfit(const nn_array *array, nn_tensor variable)
{
    return format_short(" is %s %s, not %s %s", array->text ? "text" : nn_dtype_name(array->dtype),
                        shape_text(array->shape).text, nn_dtype_name(nn_dtype_of(variable)),
                        shape_text(nn_shape_of(variable)).text);
}

bool stage_value(staged *stage, const reporter *to, nn_tensor variable, nn_tensor value)
{
    return PUSH(to, stage->values, ((assignment){variable, value})) && !nn_failed(to->nn);
}

static bool stage_array(staged *stage, const reporter *to, const nn_array *array,
                        nn_tensor variable)
{
    nn_dtype dtype = nn_dtype_of(variable);
    nn_tensor value = nn_dtype_size(array->dtype) > sizeof(float) && dtype != array->dtype
                          ? upload_narrowed(to, array)
                          : nn_from_data(to->nn, array->data, array->dtype, array->shape);
    return stage_value(stage, to, variable, nn_cast(value, dtype));
}

bool stage_variable(staged *stage, nn_arrays *arrays, const char *name, nn_tensor variable)
{
    const nn_array *array = nn_arrays_get(arrays, name);
    if (array && !fits(array, variable))
        return BAD_FILE(&arrays->to, "\"%s\"%s", name, describe_misfit(array, variable).text);
    return array && stage_array(stage, &arrays->to, array, variable);
}

nn_status stage_end(staged *stage)
{
    nn_context *nn = stage->scope.context;
    for (int32_t i = 0; i < stage->values.count; i++)
        nn_assign(stage->values.items[i].variable, stage->values.items[i].value);
    nn_scope_end(stage->scope);
    for (int32_t i = 0; i < stage->lists.count; i++)
        nn_state_destroy(stage->lists.items[i]);
    free(stage->lists.items);
    free(stage->values.items);
    return nn_synchronize(nn);
}

// ---- Matching names -----------------------------------------------------------------------------

typedef struct complaint {
    int32_t count;
    char list[440];
} complaint;

enum { MISSING, UNEXPECTED, MISSHAPED, CONFLICTING, COMPLAINTS };

typedef struct matching {
    nn_arrays *arrays;
    const nn_state *state;
    nn_load_options options;
    const nn_array **sources; // for each variable, at the first of its names
    complaint complaints[COMPLAINTS];
} matching;

static void complain(complaint *about, const char *name, const char *detail)
{
    append_text(about->list, sizeof about->list, "%s\"%s\"%s", about->count++ ? ", " : "", name,
                detail);
}

static bool hold_the_same(const nn_array *a, const nn_array *b)
{
    return a->dtype == b->dtype && memcmp(a->data, b->data, a->bytes) == 0;
}

static bool match_array(matching *match, int32_t index)
{
    const char *name = nn_arrays_name(match->arrays, index);
    size_t skipped = strlen(match->options.prefix);
    if (strncmp(name, match->options.prefix, skipped) != 0)
        return true;
    int32_t entry = nn_state_find(match->state, name + skipped);
    if (entry < 0) {
        if (!match->options.allow_unexpected)
            complain(&match->complaints[UNEXPECTED], name, "");
        return true;
    }
    const nn_array *array = arrays_at(match->arrays, index);
    if (!array)
        return false;
    nn_tensor variable = nn_state_variable(match->state, entry);
    const nn_array **source = &match->sources[first_alias(match->state, entry)];
    if (!fits(array, variable))
        complain(&match->complaints[MISSHAPED], name, describe_misfit(array, variable).text);
    else if (*source && fits(*source, variable) && !hold_the_same(*source, array))
        complain(&match->complaints[CONFLICTING], name, "");
    *source = array;
    return true;
}

static void find_missing(matching *match)
{
    for (int32_t i = 0; i < nn_state_count(match->state); i++) {
        const char *name = nn_state_name(match->state, i);
        // Files from before PyTorch had this counter are still about, and it loads them too.
        if (!match->sources[i] && first_alias(match->state, i) == i &&
            !has_suffix(name, "num_batches_tracked"))
            complain(&match->complaints[MISSING], name, "");
    }
}

static bool check_matching(matching *match)
{
    static const char *const titles[] = {"missing", "unexpected", "mis-shaped",
                                         "shared here, but with different values in the file"};
    char message[MESSAGE_BYTES] = "";
    for (int i = 0; i < COMPLAINTS; i++)
        if (match->complaints[i].count)
            append_text(message, sizeof message, "%s%d %s: %s", *message ? "; " : "",
                        match->complaints[i].count, titles[i], match->complaints[i].list);
    return !*message ||
           BAD_FILE(&match->arrays->to, "the weights do not fit%s%s: %s",
                    *match->options.prefix ? " under " : "", match->options.prefix, message);
}

bool stage_state(staged *stage, nn_arrays *arrays, const nn_state *state,
                 const nn_load_options *options)
{
    if (!state)
        return BAD_ARGUMENT(&arrays->to, "the list of variables is NULL");
    matching match = {.arrays = arrays, .state = state, .options = default_options};
    sized_read(&match.options, sizeof match.options, options);
    if (!match.options.prefix)
        match.options.prefix = "";
    match.sources = allocate(&arrays->to, (size_t)nn_state_count(state), sizeof *match.sources);
    bool good = match.sources != NULL;
    for (int32_t i = 0; good && i < nn_arrays_count(arrays); i++)
        good = match_array(&match, i);
    if (good && !match.options.allow_missing)
        find_missing(&match);
    good = good && check_matching(&match);
    for (int32_t i = 0; good && i < nn_state_count(state); i++)
        if (match.sources[i])
            good = stage_array(stage, &arrays->to, match.sources[i], nn_state_variable(state, i));
    free(match.sources);
    return good;
}

nn_status nn_arrays_load_state(nn_arrays *arrays, const nn_state *state,
                               const nn_load_options *options)
{
    if (STATUS_OF(arrays) != NN_OK)
        return STATUS_OF(arrays);
    staged stage = stage_begin(arrays->to.nn);
    stage_state(&stage, arrays, state, options);
    return stage_end(&stage);
}

void arrays_load_layer(nn_arrays *arrays, nn_layer *layer, const nn_load_options *options)
{
    nn_state *state = nn_layer_state(layer);
    nn_arrays_load_state(arrays, state, options);
    nn_state_destroy(state);
}

nn_status nn_load_weights(nn_layer *layer, const char *path, const nn_load_options *options)
{
    if (!layer)
        return NN_ERROR_ARGUMENT;
    nn_context *nn = nn_layer_context(layer);
    nn_arrays *arrays = arrays_read(nn, path);
    arrays_load_layer(arrays, layer, options);
    nn_arrays_destroy(arrays);
    return nn_error_code(nn);
}
