// Small ONNX files for tests, written field by field. Their memory lasts until the program exits.
#ifndef UNIT_ONNX_FILES_H
#define UNIT_ONNX_FILES_H

#include "support/support.h"

#include <nngrad/io.h>

typedef struct blob {
    const char *data;
    size_t size;
} blob;

enum {
    ONNX_FLOAT = 1,
    ONNX_UINT8 = 2,
    ONNX_INT8 = 3,
    ONNX_INT64 = 7,
    ONNX_STRING = 8,
    ONNX_BOOL = 9
};

#define JOIN(...) joined(ARRAY(blob, __VA_ARGS__))

static inline blob joined(const blob *parts, int64_t count)
{
    size_t size = 0;
    for (int64_t i = 0; i < count; i++)
        size += parts[i].size;
    char *data = (char *)formatted("%*s", (int)size, "");
    for (int64_t i = 0, used = 0; i < count; used += (int64_t)parts[i++].size)
        if (parts[i].size)
            memcpy(data + used, parts[i].data, parts[i].size);
    return (blob){data, size};
}

static inline blob varint(uint64_t value)
{
    char bytes[10];
    size_t size = 0;
    for (; value > 127; value >>= 7)
        bytes[size++] = (char)(value | 128);
    bytes[size++] = (char)value;
    return JOIN({bytes, size});
}

static inline blob number_field(uint64_t field, int64_t value)
{
    return JOIN(varint(field << 3), varint((uint64_t)value));
}

static inline blob bytes_field(uint64_t field, blob content)
{
    return JOIN(varint(field << 3 | 2), varint(content.size), content);
}

static inline blob text_field(uint64_t field, const char *text)
{
    return bytes_field(field, (blob){text, strlen(text)});
}

// A field for each of the words.
static inline blob word_fields(uint64_t field, const char *words)
{
    blob all = {0};
    for (size_t length; (length = strcspn(words, " ")) > 0;
         words += length + (words[length] == ' '))
        all = JOIN(all, bytes_field(field, (blob){words, length}));
    return all;
}

// ---- Parts of a node ----------------------------------------------------------------------------

#define NO_ATTRIBUTES ((blob){0})

static inline blob integer_attribute(const char *name, int64_t value)
{
    return bytes_field(5, JOIN(text_field(1, name), number_field(3, value), number_field(20, 2)));
}

static inline blob integers_attribute(const char *name, const int64_t *items, int64_t count)
{
    blob all = JOIN(text_field(1, name), number_field(20, 7));
    for (int64_t i = 0; i < count; i++)
        all = JOIN(all, number_field(8, items[i]));
    return bytes_field(5, all);
}

static inline blob list_attribute(const char *name, int64_t only_item)
{
    return integers_attribute(name, &only_item, 1);
}

static inline blob reals_attribute(const char *name, const float *items, int64_t count)
{
    blob packed = {(const char *)items, (size_t)count * sizeof *items};
    return bytes_field(5, JOIN(text_field(1, name), bytes_field(7, packed), number_field(20, 6)));
}

static inline blob text_attribute(const char *name, const char *text)
{
    return bytes_field(5, JOIN(text_field(1, name), text_field(4, text), number_field(20, 3)));
}

static inline blob words_attribute(const char *name, const char *words)
{
    return bytes_field(5, JOIN(text_field(1, name), word_fields(9, words), number_field(20, 8)));
}

// A graph of these parts, whose inputs and outputs declare only their names.
static inline blob graph_attribute(const char *name, const char *inputs, const char *outputs,
                                   blob parts)
{
    for (uint64_t field = 11; field <= 12; field++) {
        const char *words = field == 11 ? inputs : outputs;
        for (size_t length; (length = strcspn(words, " ")) > 0;
             words += length + (words[length] == ' '))
            parts = JOIN(parts, bytes_field(field, bytes_field(1, (blob){words, length})));
    }
    return bytes_field(5, JOIN(text_field(1, name), bytes_field(6, parts), number_field(20, 5)));
}

static inline blob mark(uint64_t field, const char *key, const char *value)
{
    return bytes_field(field, JOIN(text_field(1, key), text_field(2, value)));
}

// PyTorch's marks of a node that a call of this module made.
static inline blob called(const char *module, const char *function, const char *arguments)
{
    return JOIN(
        mark(9, "pkg.torch.onnx.fx_node",
             formatted("%%%s : [num_users=1] = call_function[target=torch.ops.aten.%s."
                       "default](args = (%s), kwargs = {})",
                       function, function, arguments)),
        mark(9, "pkg.torch.onnx.name_scopes", formatted("['', '%s', '%s']", module, function)));
}

// ---- Parts of a graph ---------------------------------------------------------------------------

static inline blob node_with(const char *op_type, const char *inputs, const char *outputs,
                             blob attributes)
{
    return bytes_field(1, JOIN(word_fields(1, inputs), word_fields(2, outputs),
                               text_field(4, op_type), attributes));
}

static inline blob node(const char *op_type, const char *inputs, const char *outputs)
{
    return node_with(op_type, inputs, outputs, NO_ATTRIBUTES);
}

// `content` is the tensor's other fields.
static inline blob initializer(const char *name, int64_t type, nn_shape shape, blob content)
{
    for (int32_t axis = 0; axis < shape.rank; axis++)
        content = JOIN(content, number_field(1, shape.sizes[axis]));
    return bytes_field(5, JOIN(text_field(8, name), number_field(2, type), content));
}

#define RAW(type, ...)                                                                             \
    bytes_field(9, (blob){(const char *)(type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__})})
#define WEIGHT(name, shape, ...) initializer(name, ONNX_FLOAT, shape, RAW(float, __VA_ARGS__))
#define NUMBER(name, value) WEIGHT(name, NN_SCALAR_SHAPE, value)
#define INTEGERS(name, shape, ...) initializer(name, ONNX_INT64, shape, RAW(int64_t, __VA_ARGS__))

#define TRUTH(name, value) initializer(name, ONNX_BOOL, NN_SCALAR_SHAPE, RAW(bool, value))

// Of any shape.
static inline blob port(uint64_t field, const char *name, int64_t type)
{
    return bytes_field(
        field, JOIN(text_field(1, name), bytes_field(2, bytes_field(1, number_field(1, type)))));
}

// A size of -1 is left open.
static inline blob shaped_port(uint64_t field, const char *name, int64_t type, nn_shape shape)
{
    blob sizes = {0};
    for (int32_t axis = 0; axis < shape.rank; axis++)
        sizes =
            JOIN(sizes, bytes_field(1, shape.sizes[axis] < 0 ? text_field(2, "n")
                                                             : number_field(1, shape.sizes[axis])));
    blob tensor = JOIN(number_field(1, type), bytes_field(2, sizes));
    return bytes_field(field, JOIN(text_field(1, name), bytes_field(2, bytes_field(1, tensor))));
}

// PyTorch's marks of a graph, and of a tensor that it folded from the values in a Python list.
static inline blob signature(const char *lines)
{
    return mark(16, "pkg.torch.export.ExportedProgram.graph_signature", lines);
}

static inline blob folded(const char *name, const char *list)
{
    return bytes_field(
        13, JOIN(text_field(1, name), mark(4, "pkg.onnxscript.optimizer.folded_from", list)));
}

// A model from the float input "x" to the float output "y".
#define MODEL(opset, ...)                                                                          \
    model_file(opset, JOIN(__VA_ARGS__, port(11, "x", ONNX_FLOAT), port(12, "y", ONNX_FLOAT)))

static inline blob model_file(int64_t opset, blob graph)
{
    return JOIN(number_field(1, 8), bytes_field(7, graph), bytes_field(8, number_field(2, opset)));
}

// The same with an input of a fixed shape.
#define MODEL_FOR(shape, ...)                                                                      \
    model_file(                                                                                    \
        18, JOIN(__VA_ARGS__, shaped_port(11, "x", ONNX_FLOAT, shape), port(12, "y", ONNX_FLOAT)))

static inline nn_layer *parse(nn_context *nn, blob file)
{
    return nn_onnx_parse(nn, file.data, file.size);
}

// With any one bit of the file changed, running it on x gives either a result or a message.
static inline void assert_each_flipped_bit_is_handled(nn_context *nn, blob file, nn_tensor x)
{
    for (size_t i = 0; i < file.size * 8; i++) {
        ((char *)file.data)[i / 8] ^= (char)(1 << i % 8);
        nn_scope scope = nn_scope_begin(nn);
        nn_layer *model = parse(nn, file);
        assert_true(nn_is_valid(nn_forward(model, x)) != (nn_error_message(nn)[0] != '\0'));
        nn_layer_destroy(model);
        nn_scope_end(scope);
        nn_clear_error(nn);
        ((char *)file.data)[i / 8] ^= (char)(1 << i % 8);
    }
}

static inline nn_layer *written_and_read(nn_layer *layer)
{
    const char *path = temporary_path("written.onnx");
    nn_onnx_write(layer, NULL, 0, path, NULL);
    return nn_onnx_read(nn_layer_context(layer), path);
}

#endif
