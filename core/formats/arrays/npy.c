// NumPy's npy format: a Python dictionary with the type, order and shape, then the elements.
#include "formats/arrays/arrays.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { VERSION_AT = 6, LENGTH_AT = 8, HEADER_ALIGNMENT = 64, MAX_TEXT_WIDTH = 1 << 20 };

typedef struct npy_description {
    char type[24]; // such as "<f4"
    bool column_major;
    nn_shape shape;
} npy_description;

// Moves past the word if it comes next.
static bool take(span *rest, const char *word)
{
    while (take_start(rest, " "))
        continue;
    return take_start(rest, word);
}

// The text after the key and its colon, which is empty if there is no such key.
static span value_of(span dictionary, const char *key)
{
    const char *end = dictionary.text + dictionary.length;
    const char *at = memmem(dictionary.text, dictionary.length, key, strlen(key));
    span rest = at ? (span){at, (size_t)(end - at)} : (span){end, 0};
    bool found = take(&rest, key) && (take(&rest, "'") || take(&rest, "\"")) && take(&rest, ":");
    return found ? rest : (span){end, 0};
}

static bool parse_shape(span rest, nn_shape *shape)
{
    if (!take(&rest, "("))
        return false;
    while (!take(&rest, ")")) {
        if (shape->rank == NN_MAX_RANK || !rest.length || !is_digit(*rest.text))
            return false;
        int64_t *size = &shape->sizes[shape->rank++];
        for (; rest.length && is_digit(*rest.text); rest.text++, rest.length--) {
            if (*size > INT64_MAX / 100)
                return false;
            *size = *size * 10 + (*rest.text - '0');
        }
        take(&rest, "L"); // Python 2 wrote long integers so
        take(&rest, ",");
    }
    size_t bytes;
    return shape_bytes(*shape, 1, &bytes);
}

static bool parse_description(span dictionary, npy_description *description)
{
    span type = value_of(dictionary, "descr");
    if (take(&type, "[")) {
        strcpy(description->type, "record");
    } else if (take(&type, "'") || take(&type, "\"")) {
        for (size_t i = 0; i < type.length && i + 1 < sizeof description->type; i++) {
            if (type.text[i] == '\'' || type.text[i] == '"')
                break;
            description->type[i] = type.text[i];
        }
    }
    span order = value_of(dictionary, "fortran_order");
    description->column_major = take(&order, "True");
    return description->type[0] && (description->column_major || take(&order, "False")) &&
           parse_shape(value_of(dictionary, "shape"), &description->shape);
}

// A string of `width` bytes or UTF-32 characters.
static void string_to_utf8(const stored_elements *stored, const uint8_t *at, size_t width,
                           char *target)
{
    int unit = stored->type->bytes;
    bool utf8 = unit == 1 && utf8_is_valid((span){(const char *)at, width});
    if (utf8)
        memcpy(target, at, width);
    for (size_t i = 0; i < width && !utf8; i++, at += unit) {
        uint64_t code = read_unsigned(at, unit, stored->big_endian);
        target += utf8_encode((uint32_t)code, target);
    }
}

// Turns strings into zero-terminated UTF-8.
static bool append_strings(nn_arrays *arrays, span name, nn_shape shape, stored_elements stored,
                           size_t width)
{
    const reporter *to = &arrays->to;
    size_t bytes = width * (size_t)stored.type->bytes;
    size_t room = 4 * width + 1;
    spool *strings = arrays_keep(arrays, (spool){0});
    uint8_t *scratch = allocate(to, room + bytes, 1); // a string as UTF-8, then as it is stored
    bool good = strings && scratch;
    for (size_t i = 0; good && i < (size_t)shape_elements(shape); i++) {
        memset(scratch, 0, room);
        good = spool_read(to, stored.file, stored.offset + i * bytes, bytes, scratch + room);
        string_to_utf8(&stored, scratch + room, width, (char *)scratch);
        good = good && spool_append(to, strings, scratch, room);
    }
    free(scratch);
    if (!good)
        return false;
    shape.sizes[shape.rank++] = (int64_t)room;
    stored = (stored_elements){.file = strings, .type = element_of_dtype(NN_U8)};
    array_entry *entry = arrays_append(arrays, name, shape, stored);
    if (entry)
        entry->array.text = true;
    return entry != NULL;
}

// The characters in each string of a list of strings, and else 0.
static int64_t text_width(const npy_description *description)
{
    const char *type = description->type;
    if ((type[1] != 'U' && type[1] != 'S') || description->column_major ||
        description->shape.rank == NN_MAX_RANK)
        return 0;
    long width = strtol(type + 2, NULL, 10);
    return width > 0 && width <= MAX_TEXT_WIDTH ? width : 0;
}

static bool append_elements(nn_arrays *arrays, span name, const npy_description *description,
                            spool *file, size_t begin, size_t end)
{
    const char *type = description->type;
    nn_shape shape = description->shape;
    int64_t width = text_width(description);
    const char *unit = type[1] == 'U' ? "u4" : "u1";
    stored_elements stored = {
        .file = file,
        .offset = begin,
        .type = strchr("<>|=", type[0]) ? element_by_numpy_name(width ? unit : type + 1) : NULL,
        .big_endian = type[0] == '>',
        .column_major = description->column_major && shape_elements(shape) > 1,
    };
    size_t bytes;
    if (stored.type &&
        (!shape_bytes(shape, (size_t)(stored.type->bytes * (width ? width : 1)), &bytes) ||
         bytes > end - begin))
        return BAD_FILE(&arrays->to, "is cut short: \"%.*s\" is %s %s, but has %zu bytes",
                        SHOWN(name), type, shape_text(shape).text, end - begin);
    if (stored.type && width)
        return append_strings(arrays, name, shape, stored, (size_t)width);
    array_entry *entry = arrays_append(arrays, name, shape, stored);
    if (entry)
        append_text(entry->type_name, sizeof entry->type_name, "%s",
                    type[1] == 'O' ? "object (a pickle)" : type);
    return entry != NULL;
}

bool npy_read(nn_arrays *arrays, spool *file, size_t begin, size_t end, span name)
{
    const reporter *to = &arrays->to;
    uint8_t head[LENGTH_AT + sizeof(uint32_t)];
    if (end - begin < sizeof head || !spool_read(to, file, begin, sizeof head, head) ||
        memcmp(head, "\x93NUMPY", VERSION_AT) != 0)
        return BAD_FILE(to, "\"%.*s\" has no npy header", SHOWN(name));
    int version = head[VERSION_AT];
    if (version < 1 || version > 3)
        return FAIL(to, NN_ERROR_UNSUPPORTED, "npy version %d is unknown", version);
    int length_bytes = version == 1 ? 2 : 4;
    size_t start = begin + LENGTH_AT + (size_t)length_bytes;
    size_t length = read_unsigned(head + LENGTH_AT, length_bytes, false);
    if (length > end - start)
        return BAD_FILE(to, "is cut short inside the header of \"%.*s\"", SHOWN(name));
    npy_description description = {0};
    char *dictionary = allocate(to, length, 1);
    bool good = dictionary && spool_read(to, file, start, length, dictionary) &&
                (parse_description((span){dictionary, length}, &description) ||
                 BAD_FILE(to, "the header of \"%.*s\" is malformed, or has more than %d axes",
                          SHOWN(name), NN_MAX_RANK));
    free(dictionary);
    return good && append_elements(arrays, name, &description, file, start + length, end);
}

// ---- Writing ------------------------------------------------------------------------------------

bool npy_make_header(const reporter *to, const nn_array *array, npy_header *header)
{
    const element_type *type = element_of_dtype(array->dtype);
    if (!*type->numpy)
        return FAIL(to, NN_ERROR_DTYPE, "NumPy has no %s: cast \"%s\", or write safetensors",
                    nn_dtype_name(array->dtype), array->name);
    size_t start = LENGTH_AT + sizeof(uint16_t);
    char *text = header->data + start;
    size_t room = sizeof header->data - start;
    memset(header, 0, sizeof *header);
    append_text(text, room, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
                type->bytes == 1 ? '|' : '<', type->numpy);
    for (int32_t axis = 0; axis < array->shape.rank; axis++)
        append_text(text, room, "%" PRId64 ",", array->shape.sizes[axis]);
    append_text(text, room, "), }");
    int padding = (int)(-(start + strlen(text) + 1) % HEADER_ALIGNMENT);
    append_text(text, room, "%*s\n", padding, "");
    uint16_t length = (uint16_t)strlen(text);
    memcpy(header->data, "\x93NUMPY\1", LENGTH_AT);
    memcpy(header->data + LENGTH_AT, &length, sizeof length);
    header->bytes = start + length;
    return true;
}

void npy_write(nn_arrays *arrays, output *file)
{
    const nn_array *array = nn_arrays_get(arrays, NULL);
    npy_header header;
    if (!array || !npy_make_header(&file->to, array, &header))
        return;
    output_write(file, header.data, header.bytes);
    output_write(file, array->data, array->bytes);
}
