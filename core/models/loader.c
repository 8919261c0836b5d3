// The weights of a folder and of its adapter, handed out by name while a network is built.
#include "models/loader.h"

#include <fnmatch.h>
#include <math.h>
#include <stdlib.h>

// ---- Files --------------------------------------------------------------------------------------

static short_text network_name(const char *stored, const family *of, bool is_adapter)
{
    static const renaming from_tensorflow[] = {
        {"LayerNorm.weight", "LayerNorm.gamma"}, {"LayerNorm.bias", "LayerNorm.beta"}, {0}};
    static const renaming from_peft[] = {{"", "base_model.model."}, {".", ".base_layer."}, {0}};
    short_text name = renamed(stored, is_adapter ? from_peft : from_tensorflow, true);
    return renamed(name.text, of->file_names, true);
}

void weight_file_open(weight_file *file, nn_arrays *arrays, const family *of, bool is_adapter)
{
    *file = (weight_file){.arrays = arrays};
    if (!arrays)
        return;
    file->states = allocate(&arrays->to, (size_t)nn_arrays_count(arrays), sizeof *file->states);
    for (int32_t i = 0; i < nn_arrays_count(arrays) && !nn_failed(arrays->to.nn); i++) {
        short_text name = network_name(nn_arrays_name(arrays, i), of, is_adapter);
        if (names_add(&arrays->to, &file->names, span_of(name.text)) != i)
            report(&arrays->to, NN_ERROR_FORMAT, "two arrays stand for \"%s\"", name.text);
    }
}

void weight_file_close(weight_file *file)
{
    nn_arrays_destroy(file->arrays);
    names_free(&file->names);
    free(file->states);
}

static bool is_dropped(const char *name, const family *of)
{
    for (const char *const *pattern = of->dropped; pattern && *pattern; pattern++)
        if (fnmatch(*pattern, name, 0) == 0)
            return true;
    return false;
}

void weight_file_check_used(const weight_file *file, const family *of)
{
    char list[400] = "";
    int32_t count = 0;
    for (int32_t i = 0; i < file->names.count; i++)
        if (file->states[i] == ARRAY_UNUSED && !is_dropped(names_at(&file->names, i), of))
            append_text(list, sizeof list, "%s\"%s\"", count++ ? ", " : "",
                        nn_arrays_name(file->arrays, i));
    if (count)
        report(&file->arrays->to, NN_ERROR_FORMAT,
               "the %s that " CONFIG_FILE " describes has no place for %d unexpected weight%s: %s",
               of->name, count, count == 1 ? "" : "s", list);
}

int32_t weight_file_find(const weight_file *file, const family *of, const char *name)
{
    int32_t index = names_find(&file->names, span_of(name));
    if (index < 0 && of->body && is_inside(name, of->body))
        index = names_find(&file->names, span_of(name + strlen(of->body) + 1));
    return index >= 0 && file->states[index] == ARRAY_DROPPED ? -1 : index;
}

nn_tensor weight_file_take(weight_file *file, int32_t index, nn_shape shape, bool transposed)
{
    if (!file->arrays) // it could not be read
        return NN_NO_TENSOR;
    if (transposed)
        shape = NN_SHAPE(shape.sizes[1], shape.sizes[0]);
    const reporter *to = &file->arrays->to;
    const array_entry *entry = nn_failed(to->nn) ? NULL : arrays_rows_at(file->arrays, index);
    if (!entry)
        return (nn_tensor){.context = to->nn};
    const nn_array *array = &entry->array;
    file->states[index] = ARRAY_USED;
    if (!shapes_equal(array->shape, shape))
        report(to, NN_ERROR_FORMAT, "\"%s\" is %s, but the model's settings make it %s",
               array->name, shape_text(array->shape).text, shape_text(shape).text);
    else if (shape.rank > 0 && !nn_dtype_is_float(array->dtype))
        report(to, NN_ERROR_UNSUPPORTED, "\"%s\" is %s, but a weight must be a float", array->name,
               nn_dtype_name(array->dtype));
    const void *data = elements_in_place(&entry->stored);
    void *aligned = data ? NULL : allocate(to, array->bytes, 1);
    if (aligned)
        data = elements_view(to, &entry->stored, 0, shape_elements(array->shape), aligned);
    bool narrows = data && array->dtype == NN_I64 && !nn_supports_dtype(to->nn, NN_I64);
    nn_tensor value = narrows && !nn_failed(to->nn) // a count of batches
                          ? nn_full(to->nn, NN_I32, shape, (double)*(const int64_t *)data)
                          : nn_from_data(to->nn, data, array->dtype, shape);
    free(aligned);
    spool_forget(entry->stored.file);
    return transposed ? nn_transpose(value, 0, 1) : value;
}

// ---- Weights ------------------------------------------------------------------------------------

bool is_stored(const loader *from, const char *name)
{
    return weight_file_find(&from->adapter, from->model->family, name) >= 0 ||
           weight_file_find(&from->base, from->model->family, name) >= 0;
}

nn_shape stored_shape(const loader *from, const char *name)
{
    const weight_file *files[] = {&from->adapter, &from->base};
    for (int32_t i = 0; i < COUNT_OF(files); i++) {
        int32_t index = weight_file_find(files[i], from->model->family, name);
        if (index >= 0)
            return files[i]->arrays->entries[index].array.shape;
    }
    return NN_SCALAR_SHAPE;
}

void note_weight(loader *from, model_weight weight)
{
    nn_pretrained *model = from->model;
    for (int32_t i = 0; weight.is_foreign && i < model->weights.count; i++) {
        if (strcmp(full_name(&model->weights.items[i]).text, full_name(&weight).text) == 0) {
            model->weights.items[i] = weight;
            return;
        }
    }
    (void)PUSH(&model->to, model->weights, weight);
}

static nn_tensor draw(const nn_pretrained *model, nn_shape shape, double fill)
{
    nn_context *nn = model->to.nn;
    if (isnan(fill))
        return nn_random_normal(nn, model->info.dtype, shape, 0, model->initial_deviation);
    return nn_full(nn, model->info.dtype, shape, fill);
}

nn_tensor load_weight(loader *from, model_weight weight, nn_shape shape, double fill)
{
    nn_pretrained *model = from->model;
    short_text name = full_name(&weight);
    int32_t in_base = weight_file_find(&from->base, model->family, name.text);
    int32_t in_adapter = weight_file_find(&from->adapter, model->family, name.text);
    bool transposed = is_transposed(model->family, &weight);
    nn_tensor value = {.context = model->to.nn};
    if (nn_failed(model->to.nn))
        return value;
    if (in_base >= 0)
        from->base.states[in_base] = ARRAY_USED;
    if (in_adapter >= 0)
        value = weight_file_take(&from->adapter, in_adapter, shape, transposed);
    else if (in_base >= 0)
        value = weight_file_take(&from->base, in_base, shape, transposed);
    else if (from->may_draw || from->options.random_weights)
        value = draw(model, shape, fill);
    else
        report(&from->base.arrays->to, NN_ERROR_FORMAT, "the weight \"%s\" %s is missing",
               renamed(name.text, model->family->file_names, false).text, shape_text(shape).text);
    weight.is_foreign = in_adapter >= 0 || (in_base < 0 && !from->options.random_weights);
    weight.shape = shape;
    note_weight(from, weight);
    if (!from->has_dtype)
        model->info.dtype = nn_dtype_of(value);
    from->has_dtype = true;
    bool converts = from->options.convert && nn_dtype_is_float(nn_dtype_of(value));
    return converts ? nn_cast(value, from->options.dtype) : value;
}
