// Sets of named arrays, and the choice of a reader or a writer for a file.
#include "formats/arrays/arrays.h"
#include "formats/pictures/survey.h"
#include "formats/support/archive.h"

#include <stdlib.h>
#include <string.h>

static void free_arrays(void *object)
{
    nn_arrays *arrays = object;
    for (array_store *store; (store = arrays->stores); free(store)) {
        arrays->stores = store->next;
        spool_close(&store->bytes);
    }
    free(arrays->entries);
    names_free(&arrays->names);
    json_decref(arrays->metadata);
}

nn_arrays *arrays_create(nn_context *nn, const char *subject)
{
    nn_arrays *arrays = object_create(nn, subject, sizeof *arrays, free_arrays);
    if (!arrays)
        return NULL;
    arrays->metadata = json_object();
    if (arrays->metadata || OUT_OF_MEMORY(&arrays->to))
        return arrays;
    nn_arrays_destroy(arrays);
    return NULL;
}

nn_arrays *nn_arrays_create(nn_context *nn)
{
    return object_give_to_context(arrays_create(nn, "arrays"));
}

void nn_arrays_destroy(nn_arrays *arrays)
{
    object_destroy(arrays);
}

spool *arrays_keep(nn_arrays *arrays, spool bytes)
{
    array_store *store = allocate(&arrays->to, 1, sizeof *store);
    if (!store) {
        spool_close(&bytes);
        return NULL;
    }
    *store = (array_store){bytes, arrays->stores};
    arrays->stores = store;
    return &store->bytes;
}

// Zeros, in its `memory`.
static spool *arrays_allocate(nn_arrays *arrays, size_t bytes)
{
    void *block = allocate(&arrays->to, bytes, 1);
    return block ? arrays_keep(arrays, spool_adopt(block, bytes)) : NULL;
}

static bool check_new_name(const nn_arrays *arrays, span name)
{
    if (!utf8_is_valid(name) || memchr(name.text, '\0', name.length))
        return BAD_FILE(&arrays->to, "the name of array %d is not UTF-8", arrays->names.count + 1);
    if (names_find(&arrays->names, name) >= 0)
        return BAD_FILE(&arrays->to, "two arrays are named \"%.*s\"", SHOWN(name));
    return true;
}

array_entry *arrays_append(nn_arrays *arrays, span name, nn_shape shape, stored_elements stored)
{
    int32_t index = arrays->names.count;
    if (!check_new_name(arrays, name) ||
        !RESERVE(&arrays->to, arrays->entries, arrays->entry_capacity, index + 1) ||
        names_add(&arrays->to, &arrays->names, name) < 0)
        return NULL;
    array_entry *entry = &arrays->entries[index];
    *entry = (array_entry){.array.shape = shape, .stored = stored};
    if (stored.type) {
        entry->array.dtype = stored.type->dtype;
        entry->array.bytes = (size_t)shape_elements(shape) * nn_dtype_size(stored.type->dtype);
    }
    return entry;
}

// ---- Reading ------------------------------------------------------------------------------------

static bool append_picture(nn_arrays *arrays, const picture *image)
{
    picture_survey survey = {0};
    survey_picture(&survey, image);
    picture_form form = survey_form(&survey, false);
    nn_shape shape = NN_SHAPE(survey.colour ? 3 : 1, survey.height, survey.width);
    stored_elements stored = {
        .file = arrays_allocate(arrays, (size_t)shape_elements(shape) * picture_level_bytes(&form)),
        .type = element_of_dtype(picture_form_is_deep(&form) ? NN_F32 : NN_U8)};
    return stored.file && picture_fit(&arrays->to, image, &form, shape, stored.file->memory) &&
           arrays_append(arrays, span_of("image"), shape, stored);
}

static bool read_picture(nn_arrays *arrays, spool *file)
{
    picture image = {0};
    bool good = spool_load(&arrays->to, file) &&
                picture_decode(&arrays->to, *file, &(picture_form){.aligned = true}, 0, &image) &&
                append_picture(arrays, &image);
    spool_close(file);
    free(image.pixels);
    return good;
}

static bool is_npy(const spool *file)
{
    return SPOOL_STARTS_WITH(file, "\x93NUMPY");
}

bool arrays_recognize(const spool *file)
{
    return safetensors_recognize(file) || is_npy(file) || archive_recognize(file) ||
           idx_recognize(file) || picture_recognize(file);
}

static bool load(nn_arrays *arrays, spool *file, const char *path)
{
    if (!file || !spool_gunzip(&arrays->to, file))
        return false;
    if (file->bytes == 0)
        return BAD_FILE(&arrays->to, "the file is empty");
    if (picture_recognize(file))
        return read_picture(arrays, file);
    if (safetensors_recognize(file))
        return safetensors_read(arrays, file);
    if (is_npy(file))
        return npy_read(arrays, file, 0, file->bytes, span_of("array"));
    if (archive_recognize(file))
        return npz_read(arrays, file);
    if (idx_recognize(file))
        return idx_read(arrays, file);
    if (SPOOL_STARTS_WITH(file, "{") || SPOOL_STARTS_WITH(file, "\xEF\xBB\xBF{"))
        return shard_index_read(arrays, file, path);
    if (SPOOL_STARTS_WITH(file, "version https://git-lfs"))
        return BAD_FILE(&arrays->to, "is a Git LFS pointer, not the data: run `git lfs pull`");
    return BAD_FILE(&arrays->to, "is not a safetensors, npy, npz or IDX file, nor a picture");
}

nn_arrays *arrays_from_spool(nn_context *nn, spool file, const char *path)
{
    nn_arrays *arrays = arrays_create(nn, path ? path : "arrays in memory");
    if (!arrays)
        spool_close(&file);
    else if (load(arrays, arrays_keep(arrays, file), path))
        return arrays;
    nn_arrays_destroy(arrays);
    return NULL;
}

nn_arrays *arrays_read(nn_context *nn, const char *path)
{
    nn_arrays *arrays = arrays_create(nn, path ? path : "arrays_read");
    spool file;
    if (arrays && spool_open_loaded(&arrays->to, path, &file) &&
        load(arrays, arrays_keep(arrays, file), path))
        return arrays;
    nn_arrays_destroy(arrays);
    return NULL;
}

nn_arrays *nn_arrays_read(nn_context *nn, const char *path)
{
    return object_give_to_context(arrays_read(nn, path));
}

nn_arrays *nn_arrays_parse(nn_context *nn, const void *data, size_t bytes)
{
    return object_give_to_context(arrays_from_spool(nn, spool_borrow(data, bytes), NULL));
}

int32_t nn_arrays_count(const nn_arrays *arrays)
{
    return arrays ? arrays->names.count : 0;
}

const char *nn_arrays_name(const nn_arrays *arrays, int32_t index)
{
    return index >= 0 && index < nn_arrays_count(arrays) ? names_at(&arrays->names, index) : NULL;
}

bool nn_arrays_has(const nn_arrays *arrays, const char *name)
{
    return arrays && name && names_find(&arrays->names, span_of(name)) >= 0;
}

static bool make_row_major(nn_arrays *arrays, array_entry *entry)
{
    stored_elements *stored = &entry->stored;
    if (!stored->type)
        return FAIL(&arrays->to, NN_ERROR_UNSUPPORTED,
                    "\"%s\" has elements of type %s, which cannot be read: save it as numbers "
                    "of a plain type",
                    entry->array.name, entry->type_name);
    if (!stored->column_major)
        return true;
    spool *rows = arrays_keep(arrays, (spool){0});
    if (!rows || !elements_transpose(&arrays->to, stored, entry->array.shape, rows))
        return false;
    *stored = (stored_elements){rows, .type = stored->type, .big_endian = stored->big_endian};
    return true;
}

const array_entry *arrays_rows_at(nn_arrays *arrays, int32_t index)
{
    array_entry *entry = &arrays->entries[index];
    entry->array.name = names_at(&arrays->names, index);
    return make_row_major(arrays, entry) ? entry : NULL;
}

const nn_array *arrays_at(nn_arrays *arrays, int32_t index)
{
    if (!arrays_rows_at(arrays, index))
        return NULL;
    const stored_elements *stored = &arrays->entries[index].stored;
    nn_array *array = &arrays->entries[index].array;
    if (!array->data)
        array->data = elements_in_place(stored);
    spool *copy = array->data ? NULL : arrays_allocate(arrays, array->bytes);
    if (copy)
        array->data =
            elements_view(&arrays->to, stored, 0, shape_elements(array->shape), copy->memory);
    return array->data ? array : NULL;
}

const nn_array *nn_arrays_get(nn_arrays *arrays, const char *name)
{
    if (STATUS_OF(arrays) != NN_OK)
        return NULL;
    int32_t only = arrays->names.count == 1 ? 0 : -1;
    int32_t index = name ? names_find(&arrays->names, span_of(name)) : only;
    if (index >= 0)
        return arrays_at(arrays, index);
    char present[400];
    names_list(&arrays->names, present, sizeof present);
    if (name)
        report(&arrays->to, NN_ERROR_FORMAT, "has no array \"%s\"; it holds %s", name,
               *present ? present : "none");
    else
        report(&arrays->to, NN_ERROR_FORMAT, "holds %d arrays, not one: %s", arrays->names.count,
               present);
    return NULL;
}

nn_tensor nn_arrays_tensor(nn_arrays *arrays, const char *name)
{
    const nn_array *array = nn_arrays_get(arrays, name);
    if (array && array->text)
        report(&arrays->to, NN_ERROR_DTYPE, "\"%s\" holds text, not numbers", array->name);
    else if (array)
        return nn_from_data(arrays->to.nn, array->data, array->dtype, array->shape);
    return (nn_tensor){.context = arrays ? arrays->to.nn : NULL};
}

const char *nn_arrays_metadata(const nn_arrays *arrays, const char *key)
{
    return arrays && key ? json_string_value(json_object_get(arrays->metadata, key)) : NULL;
}

nn_tensor nn_load_tensor(nn_context *nn, const char *path)
{
    nn_arrays *arrays = nn_arrays_read(nn, path);
    nn_tensor x = arrays ? nn_arrays_tensor(arrays, NULL) : (nn_tensor){.context = nn};
    nn_arrays_destroy(arrays);
    return x;
}

// ---- Writing ------------------------------------------------------------------------------------

// Copies the elements from `x` if it is a tensor, and else from `data`.
static bool add_copy(nn_arrays *arrays, const char *name, nn_tensor x, const void *data,
                     nn_dtype dtype, nn_shape shape)
{
    size_t bytes;
    const element_type *type = element_of_dtype(dtype);
    if (!name || strcmp(name, "__metadata__") == 0)
        return BAD_ARGUMENT(&arrays->to, "an array cannot be named %s", name ? name : "NULL");
    if (!type || !shape_bytes(shape, (size_t)type->bytes, &bytes))
        return BAD_ARGUMENT(&arrays->to, "\"%s\" has an invalid dtype or shape", name);
    if (bytes && !data && !nn_is_valid(x))
        return BAD_ARGUMENT(&arrays->to, "\"%s\" has no data", name);
    spool *copy = arrays_allocate(arrays, bytes);
    if (!copy || (nn_is_valid(x) && nn_to_data(x, copy->memory, bytes) != NN_OK))
        return false;
    if (data)
        memcpy(copy->memory, data, bytes);
    stored_elements stored = {.file = copy, .type = type};
    return arrays_append(arrays, span_of(name), shape, stored) != NULL;
}

nn_status nn_arrays_add(nn_arrays *arrays, const char *name, nn_tensor x)
{
    if (STATUS_OF(arrays) == NN_OK &&
        !add_copy(arrays, name, x, NULL, nn_dtype_of(x), nn_shape_of(x)))
        report(&arrays->to, NN_ERROR_HANDLE, "the context of \"%s\" has failed", name);
    return STATUS_OF(arrays);
}

nn_status nn_arrays_add_data(nn_arrays *arrays, const char *name, const void *data, nn_dtype dtype,
                             nn_shape shape)
{
    if (STATUS_OF(arrays) == NN_OK)
        add_copy(arrays, name, NN_NO_TENSOR, data, dtype, shape);
    return STATUS_OF(arrays);
}

nn_status nn_arrays_set_metadata(nn_arrays *arrays, const char *key, const char *value)
{
    if (STATUS_OF(arrays) != NN_OK)
        return STATUS_OF(arrays);
    if (!key || !value || !utf8_is_valid(span_of(key)) || !utf8_is_valid(span_of(value)))
        report(&arrays->to, NN_ERROR_ARGUMENT, "metadata must be UTF-8 text");
    else if (json_object_set_new(arrays->metadata, key, json_string(value)) != 0)
        report(&arrays->to, NN_ERROR_MEMORY, "out of memory");
    return STATUS_OF(arrays);
}

nn_status nn_arrays_write(nn_arrays *arrays, const char *path)
{
    if (!arrays)
        return NN_ERROR_ARGUMENT;
    output file;
    if (!output_open(arrays->to.nn, path, &file))
        return output_close(&file);
    if (has_suffix(path, ".npy"))
        npy_write(arrays, &file);
    else if (has_suffix(path, ".npz"))
        npz_write(arrays, &file);
    else
        safetensors_write(arrays, 0, arrays->names.count, &file);
    return output_close(&file);
}

nn_status nn_save_tensor(nn_tensor x, const char *path)
{
    if (!x.context)
        return NN_ERROR_HANDLE;
    nn_arrays *arrays = nn_arrays_create(x.context);
    nn_arrays_add(arrays, "array", x);
    nn_arrays_write(arrays, path);
    nn_arrays_destroy(arrays);
    return nn_error_code(x.context);
}
