// The safetensors format: the length of a JSON header, the header, then each array's bytes.
#include "formats/arrays/arrays.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

// The format's own limit on the header.
enum { LENGTH_BYTES = 8, MAX_HEADER_BYTES = 100000000 };

bool shape_from_json(const json_t *list, nn_shape *shape)
{
    if (!json_is_array(list) || json_array_size(list) > NN_MAX_RANK)
        return false;
    *shape = (nn_shape){.rank = (int32_t)json_array_size(list)};
    for (int32_t axis = 0; axis < shape->rank; axis++) {
        const json_t *size = json_array_get(list, (size_t)axis);
        shape->sizes[axis] = json_is_integer(size) ? json_integer_value(size) : -1;
    }
    size_t bytes;
    return shape_bytes(*shape, 1, &bytes);
}

json_t *shape_to_json(nn_shape shape)
{
    json_t *list = json_array();
    for (int32_t axis = 0; axis < shape.rank; axis++)
        list = json_with_item(list, json_integer(shape.sizes[axis]));
    return list;
}

// ---- Reading ------------------------------------------------------------------------------------

typedef struct extent {
    json_int_t begin;
    json_int_t end;
    const char *name;
} extent;

json_t *read_json(const reporter *to, const spool *file, size_t offset, size_t bytes,
                  const char *what)
{
    if (bytes > MAX_HEADER_BYTES) {
        report(to, NN_ERROR_FORMAT, "%s is longer than %d bytes", what, MAX_HEADER_BYTES);
        return NULL;
    }
    char *text = allocate(to, bytes, 1);
    json_t *value = text && spool_read(to, file, offset, bytes, text)
                        ? parse_json(to, (span){text, bytes}, what)
                        : NULL;
    free(text);
    return value;
}

bool safetensors_recognize(const spool *file)
{
    uint8_t head[LENGTH_BYTES + 1];
    return read_head(file, head, sizeof head) && head[LENGTH_BYTES] == '{' &&
           read_unsigned(head, LENGTH_BYTES, false) >> 48 == 0 && !idx_recognize(file);
}

// `body` is where the bytes after the header begin.
static bool read_entry(nn_arrays *arrays, json_t *description, stored_elements body, extent *place)
{
    const reporter *to = &arrays->to;
    const char *name = place->name;
    const char *type_name;
    json_t *sizes;
    nn_shape shape;
    if (json_unpack(description, "{s:s, s:o, s:[II!]}", "dtype", &type_name, "shape", &sizes,
                    "data_offsets", &place->begin, &place->end) != 0)
        return BAD_FILE(to, "\"%s\" lacks a dtype, a shape or two data offsets", name);
    if (!shape_from_json(sizes, &shape))
        return BAD_FILE(to, "\"%s\" has an invalid shape, or more than %d axes", name, NN_MAX_RANK);
    if (place->begin < 0 || place->end < place->begin)
        return BAD_FILE(to, "\"%s\" has invalid data offsets", name);
    size_t body_bytes = body.file->bytes - body.offset;
    if ((uint64_t)place->end > body_bytes)
        return BAD_FILE(to, "is cut short: \"%s\" ends at byte %lld of the data, which has %zu",
                        name, place->end, body_bytes);
    const element_type *type = element_by_safetensors_name(type_name);
    size_t bytes;
    if (type && (!shape_bytes(shape, (size_t)type->bytes, &bytes) ||
                 bytes != (size_t)(place->end - place->begin)))
        return BAD_FILE(to, "\"%s\" is %s %s, which does not match its %lld bytes", name, type_name,
                        shape_text(shape).text, place->end - place->begin);
    stored_elements stored = {body.file, body.offset + (size_t)place->begin, .type = type};
    array_entry *entry = arrays_append(arrays, span_of(name), shape, stored);
    if (entry)
        append_text(entry->type_name, sizeof entry->type_name, "%s", type_name);
    return entry != NULL;
}

static bool read_metadata(nn_arrays *arrays, json_t *metadata)
{
    if (json_is_null(metadata))
        return true;
    if (!json_is_object(metadata))
        return BAD_FILE(&arrays->to, "its metadata is not a JSON object");
    return json_object_update(arrays->metadata, metadata) == 0 || OUT_OF_MEMORY(&arrays->to);
}

static int compare_extents(const void *left, const void *right)
{
    const extent *a = left;
    const extent *b = right;
    if (a->begin != b->begin)
        return a->begin < b->begin ? -1 : 1;
    return (a->end > b->end) - (a->end < b->end);
}

// Arrays that shared bytes would let a small file claim any amount of memory.
static bool check_disjoint(const reporter *to, extent *places, size_t count)
{
    qsort(places, count, sizeof *places, compare_extents);
    for (size_t i = 1; i < count; i++)
        if (places[i].begin < places[i - 1].end)
            return BAD_FILE(to, "\"%s\" and \"%s\" overlap", places[i - 1].name, places[i].name);
    return true;
}

static bool read_entries(nn_arrays *arrays, json_t *header, stored_elements body)
{
    extent *places = allocate(&arrays->to, json_object_size(header), sizeof *places);
    size_t count = 0;
    bool good = places != NULL;
    for (void *at = json_object_iter(header); at && good; at = json_object_iter_next(header, at)) {
        places[count].name = json_object_iter_key(at);
        if (strcmp(places[count].name, "__metadata__") == 0)
            good = read_metadata(arrays, json_object_iter_value(at));
        else
            good = read_entry(arrays, json_object_iter_value(at), body, &places[count++]);
    }
    good = good && check_disjoint(&arrays->to, places, count);
    free(places);
    return good;
}

bool safetensors_read(nn_arrays *arrays, spool *file)
{
    uint64_t length;
    if (!spool_read(&arrays->to, file, 0, LENGTH_BYTES, &length))
        return false;
    size_t rest = file->bytes - LENGTH_BYTES;
    if (length > rest)
        return BAD_FILE(&arrays->to, "is cut short: its header claims %" PRIu64 " bytes of %zu",
                        length, rest);
    json_t *header = read_json(&arrays->to, file, LENGTH_BYTES, length, "its header");
    stored_elements body = {.file = file, .offset = LENGTH_BYTES + length};
    bool good = header && read_entries(arrays, header, body);
    json_decref(header);
    return good;
}

// ---- Writing ------------------------------------------------------------------------------------

// Wide elements come first, so that every array is aligned and there are no gaps.
static bool order_by_width(nn_arrays *arrays, int32_t first, int32_t end, int32_t *order)
{
    for (size_t width = sizeof(double); width; width /= 2) {
        for (int32_t i = first; i < end; i++) {
            const nn_array *array = arrays_at(arrays, i);
            if (!array)
                return false;
            if (nn_dtype_size(array->dtype) == width)
                *order++ = i;
        }
    }
    return true;
}

static char *make_header(const nn_arrays *arrays, const int32_t *order, int32_t count)
{
    json_t *header = json_object();
    bool failed = json_object_size(arrays->metadata) &&
                  json_object_set(header, "__metadata__", arrays->metadata) != 0;
    json_int_t offset = 0;
    for (int32_t i = 0; i < count && !failed; i++) {
        const nn_array *array = &arrays->entries[order[i]].array;
        json_int_t end = offset + (json_int_t)array->bytes;
        json_t *entry =
            json_pack("{s:s, s:o, s:[II]}", "dtype", element_of_dtype(array->dtype)->safetensors,
                      "shape", shape_to_json(array->shape), "data_offsets", offset, end);
        failed = json_object_set_new(header, array->name, entry) != 0;
        offset = end;
    }
    char *text = failed ? NULL : json_dumps(header, JSON_COMPACT);
    json_decref(header);
    return text;
}

static void write_ordered(const nn_arrays *arrays, const int32_t *order, int32_t count,
                          output *file)
{
    char *header = make_header(arrays, order, count);
    if (!header) {
        report(&file->to, NN_ERROR_MEMORY, "out of memory");
        return;
    }
    size_t length = strlen(header);
    size_t padding = -length % LENGTH_BYTES;
    if (length + padding > MAX_HEADER_BYTES)
        report(&file->to, NN_ERROR_UNSUPPORTED, "the header would be longer than %d bytes",
               MAX_HEADER_BYTES);
    output_write(file, &(uint64_t){length + padding}, LENGTH_BYTES);
    output_print(file, "%s%*s", header, (int)padding, "");
    free(header);
    for (int32_t i = 0; i < count; i++) {
        const nn_array *array = &arrays->entries[order[i]].array;
        output_write(file, array->data, array->bytes);
    }
}

void safetensors_write(nn_arrays *arrays, int32_t first, int32_t end, output *file)
{
    int32_t *order = allocate(&file->to, (size_t)(end - first), sizeof *order);
    if (order && order_by_width(arrays, first, end, order))
        write_ordered(arrays, order, end - first, file);
    free(order);
}
