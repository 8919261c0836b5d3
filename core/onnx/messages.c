// ONNX's protobuf messages: unpacking them within bounds, and the tensors that they hold.
#include "onnx/messages.h"

#include "formats/arrays/elements.h"
#include "formats/support/text.h"

#include <nngrad/io/onnx.h>

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

// ---- Unpacking ----------------------------------------------------------------------------------

// protobuf-c recurses without a limit, and makes structs of hundreds of bytes from two. Real models
// nest under ten deep, plus three for each subgraph, and grow at most tenfold.
enum { MAX_DEPTH = 40, MAX_GROWTH = 16, FREE_ALLOWANCE = 1 << 24 };

static bool read_varint(const uint8_t **at, const uint8_t *end, uint64_t *value)
{
    *value = 0;
    for (int shift = 0; *at < end && shift < 64; shift += 7) {
        uint8_t byte = *(*at)++;
        *value |= (uint64_t)(byte & 127) << shift;
        if (byte < 128)
            return true;
    }
    return false;
}

// Reads a field's key, and leaves `at` on its content.
static bool read_field(const uint8_t **at, const uint8_t *end, uint64_t *key, uint64_t *length)
{
    if (!read_varint(at, end, key) || *key < 8 || *key > UINT32_MAX)
        return false;
    uint64_t wire_type = *key & 7;
    *length = wire_type == PROTOBUF_C_WIRE_TYPE_64BIT ? 8 : 4;
    if (wire_type == PROTOBUF_C_WIRE_TYPE_64BIT || wire_type == PROTOBUF_C_WIRE_TYPE_32BIT)
        return true;
    if (wire_type == PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED)
        return read_varint(at, end, length);
    uint64_t number = 0;
    *length = 0;
    return wire_type == PROTOBUF_C_WIRE_TYPE_VARINT && read_varint(at, end, &number);
}

bool next_field(span *message, uint32_t *field_number, span *content)
{
    const uint8_t *at = (const uint8_t *)message->text;
    const uint8_t *end = at + message->length;
    uint64_t key = 0;
    uint64_t length = 0;
    while (read_field(&at, end, &key, &length) && length <= (uint64_t)(end - at)) {
        at += length;
        if ((key & 7) == PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED) {
            *field_number = (uint32_t)(key >> 3);
            *content = (span){(const char *)at - length, length};
            *message = (span){(const char *)at, (size_t)(end - at)};
            return true;
        }
    }
    return false;
}

span field_of(span message, uint32_t field_number)
{
    span content;
    for (uint32_t field = 0; next_field(&message, &field, &content);)
        if (field == field_number)
            return content;
    return span_of("");
}

span repacked(region *memory, const ProtobufCMessage *message)
{
    uint8_t *bytes = region_allocate(memory, protobuf_c_message_get_packed_size(message), 1);
    return bytes ? (span){(const char *)bytes, protobuf_c_message_pack(message, bytes)}
                 : span_of("");
}

span fields_of_node(region *memory, const Onnx__NodeProto *node)
{
    Onnx__NodeProto bare = *node;
    bare.n_attribute = bare.n_input = bare.n_output = 0;
    return repacked(memory, &bare.base);
}

static bool check_framing(const reporter *to, const ProtobufCMessageDescriptor *kind,
                          const uint8_t *file, const uint8_t *at, const uint8_t *end, int depth)
{
    if (depth > MAX_DEPTH)
        return BAD_FILE(to, "messages are nested more than %d deep", MAX_DEPTH);
    while (at < end) {
        ptrdiff_t start = at - file;
        uint64_t key = 0;
        uint64_t length = 0;
        if (!read_field(&at, end, &key, &length))
            return BAD_FILE(
                to, "this is not ONNX, or is cut short: no field can be read at byte %td", start);
        if (length > (uint64_t)(end - at))
            return BAD_FILE(
                to,
                "this is cut short, or is not ONNX: the field at byte %td needs %" PRIu64
                " bytes, and %td are left",
                start, length, end - at);
        const ProtobufCFieldDescriptor *field =
            protobuf_c_message_descriptor_get_field(kind, (unsigned)(key >> 3));
        if (field && field->type == PROTOBUF_C_TYPE_MESSAGE &&
            !check_framing(to, field->descriptor, file, at, at + length, depth + 1))
            return false;
        at += length;
    }
    return true;
}

typedef struct budget {
    size_t left;
    bool exceeded;
    bool exhausted; // the system's memory
} budget;

static void *allocate_within(void *user, size_t bytes)
{
    budget *self = user;
    self->exceeded = self->exceeded || bytes > self->left;
    if (self->exceeded)
        return NULL;
    self->left -= bytes;
    void *block = malloc(bytes);
    self->exhausted = self->exhausted || !block;
    return block;
}

static void free_block(void *user, void *block)
{
    (void)user;
    free(block);
}

void *unpack_message(const reporter *to, const ProtobufCMessageDescriptor *kind, spool bytes)
{
    if (bytes.bytes == 0 || bytes.bytes > INT32_MAX) {
        report(to, NN_ERROR_FORMAT,
               bytes.bytes ? "an ONNX file is at most 2 GB" : "the file is empty");
        return NULL;
    }
    if (!check_framing(to, kind, bytes.memory, bytes.memory, bytes.memory + bytes.bytes, 0))
        return NULL;
    budget allowed = {.left = MAX_GROWTH * bytes.bytes + FREE_ALLOWANCE};
    ProtobufCAllocator allocator = {allocate_within, free_block, &allowed};
    void *message = protobuf_c_message_unpack(kind, &allocator, bytes.bytes, bytes.memory);
    if (!message && allowed.exhausted)
        report(to, NN_ERROR_MEMORY, "out of memory");
    else if (!message)
        report(to, NN_ERROR_FORMAT,
               allowed.exceeded
                   ? "it would take far more memory to unpack than any real model of its size"
                   : "this is not ONNX: a field has the wrong type");
    return message;
}

const char *entry_value(Onnx__StringStringEntryProto *const *entries, size_t count, const char *key)
{
    for (size_t i = 0; i < count; i++)
        if (strcmp(text_of(entries[i]->key), key) == 0)
            return text_of(entries[i]->value);
    return NULL;
}

// ---- Element types ------------------------------------------------------------------------------

bool dtype_from_onnx(int64_t type, nn_dtype *dtype)
{
    for (int32_t i = 0; i < NN_DTYPE_COUNT; i++) {
        if (dtype_to_onnx((nn_dtype)i) == type) {
            *dtype = (nn_dtype)i;
            return true;
        }
    }
    return false;
}

bool holder_from_onnx(nn_context *nn, int64_t type, nn_dtype *dtype)
{
    const small_type *small = small_type_of(type);
    if (!small)
        return dtype_from_onnx(type, dtype);
    *dtype = small->holder;
    return device_dtype(nn, small->holder) == small->holder;
}

int32_t dtype_to_onnx(nn_dtype dtype)
{
    return nn_dtype_info_of(dtype)->onnx;
}

const char *onnx_type_name(int64_t type)
{
    const ProtobufCEnumValue *known =
        protobuf_c_enum_descriptor_get_value(&onnx__tensor_proto__data_type__descriptor, (int)type);
    if (small_type_of(type))
        return small_type_of(type)->name;
    return known ? known->name : "an 8-bit or smaller format";
}

nn_dtype device_dtype(nn_context *nn, nn_dtype dtype)
{
    return dtype == NN_I64 && !nn_supports_dtype(nn, NN_I64) ? NN_I32 : dtype;
}

// ---- External data ------------------------------------------------------------------------------

// Whether a resolved path lies under the folder of another resolved path.
static bool is_beside(const char *path, const char *other)
{
    return other && strncmp(path, other, (size_t)(strrchr(other, '/') - other) + 1) == 0;
}

// With links resolved, the file must be in the model's folder. In a download cache, model and data
// are both links into one folder of blobs, so the folder of the model's own target counts too.
static bool check_location(const reporter *to, const char *model_path, const char *location,
                           const char *path)
{
    char *here = path_beside(to, model_path, ".");
    char *folder = here ? realpath(here, NULL) : NULL;
    char *in_folder = folder ? format_text(to, "%s/", strcmp(folder, "/") ? folder : "") : NULL;
    char *model = realpath(model_path, NULL);
    char *data = realpath(path, NULL);
    struct stat about;
    if (!data || stat(data, &about) != 0)
        report(to, NN_ERROR_FILE, "cannot open the external data \"%s\": %s", location,
               strerror(errno));
    else if (!is_beside(data, in_folder) && !is_beside(data, model))
        report(to, NN_ERROR_FORMAT, "the external data \"%s\" is outside the model's folder",
               location);
    else if (!S_ISREG(about.st_mode))
        report(to, NN_ERROR_FILE, "the external data \"%s\" is not a plain file", location);
    free(here);
    free(folder);
    free(in_folder);
    free(model);
    free(data);
    return !nn_failed(to->nn);
}

static bool is_plain_relative_path(const char *location)
{
    for (const char *part = location; *part;
         part += strcspn(part, "/") + (strchr(part, '/') != NULL))
        if (strcspn(part, "/") == 2 && strncmp(part, "..", 2) == 0)
            return false;
    return location[0] != '\0' && location[0] != '/';
}

// A number that is malformed reads as one that no file can satisfy.
static uint64_t external_number(const Onnx__TensorProto *tensor, const char *key, uint64_t absent)
{
    const char *text = entry_value(tensor->external_data, tensor->n_external_data, key);
    char *end = NULL;
    uint64_t number = text ? strtoull(text, &end, 10) : absent;
    return !text || (is_digit(text[0]) && *end == '\0') ? number : UINT64_MAX;
}

static void *read_external(const reporter *to, const Onnx__TensorProto *tensor,
                           const char *model_path, const nn_array *array)
{
    const char *location =
        text_of(entry_value(tensor->external_data, tensor->n_external_data, "location"));
    if (!model_path || !is_plain_relative_path(location)) {
        report(to, NN_ERROR_FORMAT, "tensor \"%s\" is in the file \"%s\", %s", array->name,
               location,
               model_path ? "which is outside the model's folder"
                          : "but a model in memory has no folder");
        return NULL;
    }
    char *path = path_beside(to, model_path, location);
    spool file;
    void *data = NULL;
    if (path && check_location(to, model_path, location, path) &&
        spool_open_loaded(to, path, &file)) {
        uint64_t offset = external_number(tensor, "offset", 0);
        if (external_number(tensor, "length", array->bytes) != array->bytes ||
            offset > file.bytes || array->bytes > file.bytes - offset)
            report(to, NN_ERROR_FORMAT,
                   "the %zu bytes of tensor \"%s\" are not at its offset and length in \"%s\", "
                   "which has %zu",
                   array->bytes, array->name, location, file.bytes);
        else if ((data = allocate(to, array->bytes, 1)))
            spool_read(to, &file, offset, array->bytes, data);
        spool_close(&file);
    }
    free(path);
    return data;
}

// ---- Tensors ------------------------------------------------------------------------------------

typedef struct listed {
    const void *items;
    size_t count;
    size_t stride; // in bytes
} listed;

// The typed field for a dtype. Elements narrower than 32 bits take an int32 each, and those
// narrower than 8 take one for each byte.
static listed listed_elements(const Onnx__TensorProto *tensor, nn_dtype dtype)
{
    const small_type *small = small_type_of(tensor->data_type);
    if (small && small->holder == NN_I64)
        return (listed){tensor->uint64_data, tensor->n_uint64_data, sizeof(uint64_t)};
    switch (small ? NN_I32 : dtype) {
    case NN_F32:
        return (listed){tensor->float_data, tensor->n_float_data, sizeof(float)};
    case NN_F64:
        return (listed){tensor->double_data, tensor->n_double_data, sizeof(double)};
    case NN_I64:
        return (listed){tensor->int64_data, tensor->n_int64_data, sizeof(int64_t)};
    default:
        return (listed){tensor->int32_data, tensor->n_int32_data, sizeof(int32_t)};
    }
}

static void *read_listed(const reporter *to, const Onnx__TensorProto *tensor, const nn_array *array)
{
    listed field = listed_elements(tensor, array->dtype);
    const small_type *small = small_type_of(tensor->data_type);
    size_t width = small ? (size_t)(small->bits + 7) / 8 : nn_dtype_size(array->dtype);
    if (field.count * width != array->bytes) {
        report(to, NN_ERROR_FORMAT, "tensor \"%s\" is %s, but has %zu elements", array->name,
               shape_text(array->shape).text, field.count);
        return NULL;
    }
    uint8_t *data = allocate(to, array->bytes, 1);
    for (size_t i = 0; data && i < field.count; i++)
        memcpy(data + i * width, (const uint8_t *)field.items + i * field.stride, width);
    return data;
}

static void drop_other_forms(Onnx__TensorProto *tensor)
{
    for (size_t i = 0; i < tensor->n_external_data; i++)
        protobuf_c_message_free_unpacked(&tensor->external_data[i]->base, NULL);
    tensor->n_external_data = tensor->n_int32_data = tensor->n_int64_data = 0;
    tensor->n_float_data = tensor->n_double_data = tensor->n_uint64_data = 0;
    tensor->has_data_location = false;
    tensor->data_location = ONNX__TENSOR_PROTO__DATA_LOCATION__DEFAULT;
}

// With the bytes that it takes in the file.
static bool describe_tensor(const reporter *to, const Onnx__TensorProto *tensor, nn_array *array)
{
    *array = (nn_array){.name = text_of(tensor->name)};
    if (!holder_from_onnx(to->nn, tensor->data_type, &array->dtype))
        return FAIL(to, NN_ERROR_UNSUPPORTED, "tensor \"%s\" holds %s, which is not supported",
                    array->name, onnx_type_name(tensor->data_type));
    if (tensor->n_dims > NN_MAX_RANK)
        return FAIL(to, NN_ERROR_UNSUPPORTED, "tensor \"%s\" has %zu axes: the most is %d",
                    array->name, tensor->n_dims, NN_MAX_RANK);
    for (size_t i = 0; i < tensor->n_dims; i++)
        array->shape.sizes[array->shape.rank++] = tensor->dims[i];
    if (!shape_bytes(array->shape, nn_dtype_size(array->dtype), &array->bytes))
        return BAD_FILE(to, "tensor \"%s\" cannot have the shape %s", array->name,
                        shape_text(array->shape).text);
    const small_type *small = small_type_of(tensor->data_type);
    size_t count = (size_t)shape_elements(array->shape);
    if (small)
        array->bytes = count / 8 * small->bits + (count % 8 * small->bits + 7) / 8;
    return true;
}

static bool widen_array(region *memory, const small_type *small, nn_array *array)
{
    int64_t count = shape_elements(array->shape);
    void *held = region_allocate(memory, (size_t)count, nn_dtype_size(array->dtype));
    if (held)
        widen_small(small, array->data, count, held);
    array->data = held;
    array->bytes = (size_t)count * nn_dtype_size(array->dtype);
    return held != NULL;
}

bool settle_tensor(const reporter *to, region *memory, Onnx__TensorProto *tensor,
                   const char *model_path, nn_array *array)
{
    if (!describe_tensor(to, tensor, array))
        return false;
    const small_type *small = small_type_of(tensor->data_type);
    bool is_external = tensor->data_location == ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL;
    if (is_external || !tensor->has_raw_data) {
        uint8_t *data = is_external ? read_external(to, tensor, model_path, array)
                                    : read_listed(to, tensor, array);
        if (!data)
            return false;
        free(tensor->raw_data.data);
        tensor->raw_data = (ProtobufCBinaryData){array->bytes, data};
        tensor->has_raw_data = true;
    }
    drop_other_forms(tensor);
    array->data = tensor->raw_data.data;
    if (tensor->raw_data.len != array->bytes)
        return BAD_FILE(to, "tensor \"%s\" is %s %s, which takes %zu bytes, but has %zu",
                        array->name, small ? small->name : nn_dtype_name(array->dtype),
                        shape_text(array->shape).text, array->bytes, tensor->raw_data.len);
    return !small || widen_array(memory, small, array);
}

// Where i32 stands in for i64, numbers beyond it saturate: models use them to mean "to the end".
nn_tensor upload_array(const reporter *to, const nn_array *array)
{
    if (device_dtype(to->nn, array->dtype) == array->dtype)
        return nn_from_data(to->nn, array->data, array->dtype, array->shape);
    const int64_t *wide = array->data;
    size_t count = array->bytes / sizeof *wide;
    int32_t *narrow = allocate(to, count, sizeof *narrow);
    for (size_t i = 0; narrow && i < count; i++)
        narrow[i] = (int32_t)clamp_integer(wide[i], INT32_MIN, INT32_MAX);
    nn_tensor x = nn_from_i32(to->nn, narrow, array->shape);
    free(narrow);
    return x;
}

nn_tensor nn_onnx_read_tensor(nn_context *nn, const char *path)
{
    reporter to = {.nn = nn, .subject = path ? path : "onnx_read_tensor"};
    nn_tensor x = {.context = nn};
    spool file;
    if (!nn || nn_failed(nn) || !spool_open_loaded(&to, path, &file))
        return x;
    Onnx__TensorProto *tensor = unpack_message(&to, &onnx__tensor_proto__descriptor, file);
    spool_close(&file);
    nn_array array;
    region memory = {.memory = &HEAP_OF(&to)};
    if (tensor && settle_tensor(&to, &memory, tensor, path, &array))
        x = upload_array(&to, &array);
    region_free(&memory);
    if (tensor)
        protobuf_c_message_free_unpacked(&tensor->base, NULL);
    return x;
}
