// Putting tensors side by side and taking them apart: concat, stack, roll, split, pad.
#include "graph/owned.h"
#include "ops/builder.h"
#include "ops/pointwise.h"

#include <inttypes.h>

static void assemble_gradient(const op_args *g, nn_tensor *gradients)
{
    int32_t axis = (int32_t)g->attribute[PARTS_AXIS].integer;
    int32_t count = g->attribute_count - PARTS_STARTS;
    nn_tensor shift = g->input_count > count ? g->input[count] : NN_NO_TENSOR;
    for (int32_t i = 0; i < count; i++)
        if (g->needed[i])
            gradients[i] = shifted_slice(
                g->upstream[0], axis, g->attribute[PARTS_STARTS + i].integer,
                type_of(g->input[i]).shape.sizes[axis], g->attribute[PARTS_STEP].integer, shift);
}

const op_def op_assemble = {
    .name = "assemble", .form = FORM_ASSEMBLE, .gradient = assemble_gradient};

// The operands of an assemble node, as they are collected.
typedef struct assembly {
    nn_context *nn;
    nn_tensor *parts;
    nn_number *attributes;
    int32_t count;
} assembly;

static assembly assembly_begin(nn_context *nn, int32_t axis, int32_t most_parts)
{
    assembly self = {.nn = nn};
    self.parts = heap_allocate(heap_of(nn), most_parts, sizeof *self.parts);
    self.attributes =
        heap_allocate(heap_of(nn), PARTS_STARTS + (size_t)most_parts, sizeof *self.attributes);
    if (self.attributes) {
        self.attributes[PARTS_AXIS] = integer(axis);
        self.attributes[PARTS_STEP] = integer(1);
    }
    return self;
}

static void assembly_add(assembly *self, nn_tensor part, int64_t start)
{
    nn_shape shape = type_of(part).shape;
    if (!self->parts || !self->attributes || shape_count(&shape) == 0)
        return;
    self->attributes[PARTS_STARTS + self->count] = integer(start);
    self->parts[self->count++] = part;
}

static nn_tensor assembly_end(assembly *self, tensor_type type)
{
    nn_tensor result;
    if (self->count == 0)
        result = constant_full(self->nn, type, 0);
    else if (self->count == 1 && nn_element_count(self->parts[0]) == shape_count(&type.shape))
        result = self->parts[0];
    else
        result = add_node(self->nn, &op_assemble, type, self->parts, self->count, self->attributes,
                          PARTS_STARTS + self->count);
    heap_free(heap_of(self->nn), self->parts);
    heap_free(heap_of(self->nn), self->attributes);
    return result;
}

nn_tensor placed(nn_tensor x, int32_t axis, int64_t start, int64_t size)
{
    tensor_type type = type_of(x);
    type.shape.sizes[axis] = size;
    assembly parts = assembly_begin(x.context, axis, 1);
    assembly_add(&parts, x, start);
    return assembly_end(&parts, type);
}

// ---- Concat, stack and roll ---------------------------------------------------------------------

static bool read_joined_type(nn_context *nn, const nn_tensor *xs, int32_t count, int32_t *axis,
                             bool stack, tensor_type *type)
{
    nn_shape first = type_of(xs[0]).shape;
    if (!read_type(nn, stack ? nn_unsqueeze(xs[0], *axis) : xs[0], type) ||
        !read_axis(nn, &type->shape, axis) || !read_common_dtype(nn, xs, count, &type->dtype))
        return false;
    type->shape.sizes[*axis] = 0;
    for (int32_t i = 0; i < count; i++) {
        nn_shape shape = type_of(xs[i]).shape;
        int64_t size = stack ? 1 : shape.sizes[*axis];
        nn_shape wanted = stack ? first : shape_with_size(first, *axis, size);
        if (!shape_equal(&shape, &wanted))
            return REFUSE(nn, NN_ERROR_SHAPE,
                          "tensor %d is %s, which does not join tensor 0's %s along axis %d", i,
                          shape_text(shape).text, shape_text(first).text, *axis);
        type->shape.sizes[*axis] += size;
        if (!check_new_type(nn, type))
            return false;
    }
    return true;
}

static nn_tensor build_join(const char *name, const nn_tensor *xs, int32_t count, int32_t axis,
                            bool stack)
{
    call c = call_begin(context_among(xs, count), name);
    tensor_type type;
    if (!c.nn || !read_joined_type(c.nn, xs, count, &axis, stack, &type))
        return call_abandon(c);
    assembly parts = assembly_begin(c.nn, axis, count);
    int64_t start = 0;
    for (int32_t i = 0; i < count; i++) {
        nn_tensor part = nn_cast(stack ? nn_unsqueeze(xs[i], axis) : xs[i], type.dtype);
        assembly_add(&parts, part, start);
        start += type_of(part).shape.sizes[axis];
    }
    return call_return(c, assembly_end(&parts, type));
}

nn_tensor nn_concat(const nn_tensor *xs, int32_t count, int32_t axis)
{
    return build_join("concat", xs, count, axis, false);
}

nn_tensor nn_stack(const nn_tensor *xs, int32_t count, int32_t axis)
{
    return build_join("stack", xs, count, axis, true);
}

nn_tensor nn_roll(nn_tensor x, int32_t axis, int64_t shift)
{
    call c = call_begin(x.context, "roll");
    tensor_type type;
    if (!read_type(c.nn, x, &type) || !read_axis(c.nn, &type.shape, &axis))
        return call_abandon(c);
    int64_t size = type.shape.sizes[axis];
    int64_t wrapped = size > 0 ? (shift % size + size) % size : 0;
    if (wrapped == 0)
        return call_return(c, x);
    nn_tensor parts[] = {sliced(x, axis, size - wrapped, wrapped),
                         sliced(x, axis, 0, size - wrapped)};
    return call_return(c, nn_concat(parts, 2, axis));
}

// ---- Split --------------------------------------------------------------------------------------

static void split_decompose(const op_args *a, nn_tensor *outputs)
{
    int32_t axis = (int32_t)a->attribute[PARTS_AXIS].integer;
    for (int32_t i = 0; i < a->output_count; i++)
        outputs[i] = sliced(a->input[0], axis, a->attribute[PARTS_STARTS + i].integer,
                            a->result[i].shape.sizes[axis]);
}

// The reason for one op with many results: the parts' gradients are written once, not summed.
static void split_gradient(const op_args *g, nn_tensor *gradients)
{
    assembly parts =
        assembly_begin(g->nn, (int32_t)g->attribute[PARTS_AXIS].integer, g->output_count);
    for (int32_t i = 0; i < g->output_count; i++)
        if (is_given(g->upstream[i]))
            assembly_add(&parts, g->upstream[i], g->attribute[PARTS_STARTS + i].integer);
    gradients[0] = assembly_end(&parts, type_of(g->input[0]));
}

static bool check_split(nn_context *nn, const nn_shape *shape, int32_t axis, const int64_t *sizes,
                        int32_t count)
{
    int64_t left = shape->sizes[axis];
    if (!sizes)
        return left % count == 0 ||
               REFUSE(nn, NN_ERROR_SHAPE, "axis %d of %s does not divide into %d equal parts", axis,
                      shape_text(*shape).text, count);
    for (int32_t i = 0; i < count; i++) {
        if (sizes[i] < 0 || sizes[i] > left)
            return REFUSE(nn, NN_ERROR_SHAPE,
                          "part %d has size %" PRId64 ", but %" PRId64 " of axis %d of %s are left",
                          i, sizes[i], left, axis, shape_text(*shape).text);
        left -= sizes[i];
    }
    return left == 0 || REFUSE(nn, NN_ERROR_SHAPE, "the parts leave %" PRId64 " of axis %d of %s",
                               left, axis, shape_text(*shape).text);
}

const op_def op_split = {COMPOSITE_OP("split", split_decompose), .gradient = split_gradient};

// Reading one result of an op costs as much as all of them, so beyond this each part is a slice.
enum { MOST_RESULTS = 64 };

nn_status nn_split(nn_tensor x, int32_t axis, const int64_t *sizes, int32_t count, nn_tensor *parts)
{
    call c = call_begin(x.context, "split");
    if (count < 1 || !parts) {
        fail(c.nn, NN_ERROR_ARGUMENT, "needs room for at least one part, but got %d",
             parts ? count : 0);
        return call_end(c);
    }
    for (int32_t i = 0; i < count; i++)
        parts[i] = invalid_tensor(c.nn);
    tensor_type type;
    if (!read_type(c.nn, x, &type) || !read_axis(c.nn, &type.shape, &axis) ||
        !check_split(c.nn, &type.shape, axis, sizes, count))
        return call_end(c);

    heap *memory = heap_of(c.nn);
    tensor_type *results = heap_allocate(memory, count, sizeof *results);
    nn_number *attributes = heap_allocate(memory, PARTS_STARTS + (size_t)count, sizeof *attributes);
    if (results && attributes) {
        attributes[PARTS_AXIS] = integer(axis);
        attributes[PARTS_STEP] = integer(1);
        int64_t start = 0;
        for (int32_t i = 0; i < count; i++) {
            int64_t size = sizes ? sizes[i] : type.shape.sizes[axis] / count;
            results[i] = (tensor_type){type.dtype, shape_with_size(type.shape, axis, size)};
            attributes[PARTS_STARTS + i] = integer(start);
            start += size;
        }
        if (count <= MOST_RESULTS)
            add_node_with_results(c.nn, &op_split, results, count, &x, 1, attributes,
                                  PARTS_STARTS + count, parts);
        for (int32_t i = 0; count > MOST_RESULTS && i < count; i++) {
            start = attributes[PARTS_STARTS + i].integer;
            parts[i] = nn_slice(x, axis, start, start + results[i].shape.sizes[axis], 1);
        }
    }
    heap_free(memory, results);
    heap_free(memory, attributes);
    return call_return_all(c, parts, count);
}

// ---- Pad ----------------------------------------------------------------------------------------

// What goes before x, or after it.
static nn_tensor border(nn_tensor x, int32_t axis, int64_t count, bool after, nn_pad_mode mode,
                        double value)
{
    tensor_type type = type_of(x);
    int64_t size = type.shape.sizes[axis];
    nn_shape shape = shape_with_size(type.shape, axis, count);
    switch (mode) {
    case NN_PAD_REFLECT:
        return strided(x, axis, after ? size - 2 : count, count, -1);
    case NN_PAD_REPLICATE:
        return expanded(sliced(x, axis, after ? size - 1 : 0, 1), shape);
    case NN_PAD_CIRCULAR:
        return sliced(x, axis, after ? 0 : size - count, count);
    default:
        return nn_full(x.context, type.dtype, shape, value);
    }
}

static bool check_padding(nn_context *nn, const nn_shape *shape, int32_t axis, int64_t before,
                          int64_t after, nn_pad_mode mode)
{
    const int64_t unlimited = INT64_MAX / 4;
    int64_t size = shape->sizes[axis];
    const int64_t widest[] = {[NN_PAD_CONSTANT] = unlimited,
                              [NN_PAD_REFLECT] = size ? size - 1 : 0,
                              [NN_PAD_REPLICATE] = size ? unlimited : 0,
                              [NN_PAD_CIRCULAR] = size};
    if ((uint32_t)mode >= (uint32_t)COUNT_OF(widest))
        return REFUSE(nn, NN_ERROR_ARGUMENT, "%d is not a padding mode", (int)mode);
    if (before > widest[mode] || after > widest[mode])
        return REFUSE(nn, NN_ERROR_SHAPE,
                      "this mode adds at most %" PRId64 " to axis %d of %s, but got %" PRId64
                      " and %" PRId64,
                      widest[mode], axis, shape_text(*shape).text, before, after);
    if (before < -size || after < -size || size + before + after < 0)
        return REFUSE(nn, NN_ERROR_SHAPE,
                      "%" PRId64 " and %" PRId64 " cut more than axis %d of %s has", before, after,
                      axis, shape_text(*shape).text);
    return true;
}

nn_tensor nn_pad(nn_tensor x, int32_t axis, int64_t before, int64_t after, nn_pad_mode mode,
                 double value)
{
    call c = call_begin(x.context, "pad");
    tensor_type type;
    if (!read_type(c.nn, x, &type) || !read_axis(c.nn, &type.shape, &axis) ||
        !check_padding(c.nn, &type.shape, axis, before, after, mode))
        return call_abandon(c);
    int64_t size = type.shape.sizes[axis];
    int64_t front = before > 0 ? before : 0;
    type.shape.sizes[axis] += front + (after > 0 ? after : 0);
    if (!check_new_type(c.nn, &type))
        return call_abandon(c);
    bool zeros = mode == NN_PAD_CONSTANT && value == 0;
    assembly parts = assembly_begin(c.nn, axis, 3);
    if (before > 0 && !zeros)
        assembly_add(&parts, border(x, axis, before, false, mode, value), 0);
    assembly_add(&parts, x, front);
    if (after > 0 && !zeros)
        assembly_add(&parts, border(x, axis, after, true, mode, value), front + size);
    return call_return(
        c, sliced(assembly_end(&parts, type), axis, front - before, size + before + after));
}
