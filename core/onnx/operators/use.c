// Reading a node's inputs and attributes, and setting its outputs.
#include "base/elements.h"
#include "onnx/operators/operators.h"

#include <stdio.h>
#include <stdlib.h>

nn_tensor refuse_node(const use *u, nn_status code, const char *format, ...)
{
    char *message = NULL;
    va_list arguments;
    va_start(arguments, format);
    bool is_whole = vasprintf(&message, format, arguments) >= 0;
    va_end(arguments);
    nn_fail(u->nn, is_whole ? code : NN_ERROR_MEMORY, is_whole ? message : "out of memory");
    if (is_whole)
        free(message);
    return (nn_tensor){.context = u->nn};
}

// ---- Values on the host -------------------------------------------------------------------------

known *known_create(region *memory, nn_dtype dtype, nn_shape shape)
{
    int64_t count = shape_elements(shape);
    known *self = region_allocate(memory, 1, sizeof *self + (size_t)count * sizeof(nn_number));
    if (self)
        *self = (known){dtype, shape, count};
    return self;
}

known *known_of_array(region *memory, const nn_array *array)
{
    known *self = known_create(memory, array->dtype, array->shape);
    for (int64_t i = 0; self && i < self->count; i++) {
        if (nn_dtype_is_float(array->dtype))
            self->items[i].real = element_real(array->data, array->dtype, i);
        else
            self->items[i].integer = element_integer(array->data, array->dtype, i);
    }
    return self;
}

value on_host(const use *u, nn_dtype dtype, int64_t integer)
{
    known *number = known_create(u->memory, dtype, NN_SCALAR_SHAPE);
    if (number)
        number->items[0].integer = integer;
    return (value){.host = number};
}

double real_item(const known *self, int64_t index)
{
    return nn_dtype_is_float(self->dtype) ? self->items[index].real
                                          : (double)self->items[index].integer;
}

int64_t integer_item(const known *self, int64_t index)
{
    if (!nn_dtype_is_float(self->dtype))
        return self->items[index].integer;
    double real = self->items[index].real;
    return isnan(real) ? 0 : fabs(real) < 0x1p63 ? (int64_t)real : real > 0 ? INT64_MAX : INT64_MIN;
}

// Equal elements become one number in the plan, which needs no upload.
static nn_tensor to_device(const use *u, const known *self)
{
    nn_dtype dtype = device_dtype(u->nn, self->dtype);
    bool is_float = nn_dtype_is_float(dtype);
    bool is_uniform = self->count > 0 && (is_float || fabs(real_item(self, 0)) <= INT32_MAX);
    for (int64_t i = 1; i < self->count; i++)
        is_uniform = is_uniform && self->items[i].integer == self->items[0].integer;
    if (is_uniform || self->count == 0)
        return nn_full(u->nn, dtype, self->shape, is_uniform ? real_item(self, 0) : 0);
    nn_array array = {.data = self->items,
                      .bytes = (size_t)self->count * sizeof(nn_number),
                      .shape = self->shape,
                      .dtype = is_float ? NN_F64 : NN_I64};
    float narrow[MAX_KNOWN];
    if (is_float && dtype != NN_F64) {
        for (int64_t i = 0; i < self->count; i++)
            narrow[i] = (float)self->items[i].real;
        array.data = narrow;
        array.dtype = NN_F32;
    }
    return nn_cast(upload_array(&u->model->to, &array), dtype);
}

// ---- Inputs and outputs -------------------------------------------------------------------------

nn_tensor tensor_of(const use *u, value held)
{
    if (held.tensor.context)
        return held.tensor;
    if (held.host)
        return to_device(u, held.host);
    return malformed(u, "a tensor is needed in place of %s",
                     held.shelf ? "a sequence" : "an empty optional");
}

value value_at(const use *u, int32_t slot_number)
{
    const value *held = &u->values[slot_number];
    if (!held->tensor.context && !held->host && !held->shelf && !held->is_nothing)
        unsupported(u, "\"%s\" is an output that is not computed",
                    u->model->slots[slot_number].name);
    return (value){held->tensor, held->host, held->shelf, held->length,
                   .is_nothing = held->is_nothing};
}

nn_tensor tensor_at(const use *u, int32_t slot_number)
{
    if (slot_number == ABSENT)
        return NN_NO_TENSOR;
    return u->values[slot_number].tensor = tensor_of(u, value_at(u, slot_number));
}

nn_shape shape_at(const use *u, int32_t slot_number)
{
    if (slot_number == ABSENT)
        return NN_SCALAR_SHAPE;
    const value *held = &u->values[slot_number];
    nn_shape shape = held->host ? held->host->shape : nn_shape_of(tensor_at(u, slot_number));
    if (u->sees_declared && held->samples.inner > 0)
        shape.sizes[held->samples.axis] =
            shape.sizes[held->samples.axis] / u->samples * u->declared;
    return shape;
}

int32_t sample_axis(const use *u)
{
    placing at = u->values[u->step->inputs[0]].samples;
    return at.inner > 0 && !u->sees_declared ? at.axis : ABSENT;
}

bool has_input(const use *u, int32_t index)
{
    return step_input(u->step, index) != ABSENT;
}

nn_tensor operand(const use *u, int32_t index)
{
    return tensor_at(u, step_input(u->step, index));
}

nn_shape input_shape(const use *u, int32_t index)
{
    return shape_at(u, step_input(u->step, index));
}

const small_type *small_input(const use *u, int32_t index)
{
    return has_input(u, index) ? u->model->slots[u->step->inputs[index]].small : NULL;
}

const small_type *small_output(const use *u)
{
    return has_output(u, 0) ? u->model->slots[u->step->outputs[0]].small : NULL;
}

bool has_output(const use *u, int32_t index)
{
    return index < u->step->output_count && u->step->outputs[index] != ABSENT;
}

void set_output(const use *u, int32_t index, nn_tensor x)
{
    if (has_output(u, index))
        u->values[u->step->outputs[index]].tensor = x;
}

nn_tensor set_value(const use *u, int32_t index, value held)
{
    if (has_output(u, index))
        u->values[u->step->outputs[index]] = held;
    return held.tensor;
}

const known *read_value(const use *u, value held)
{
    if (held.host)
        return held.host;
    nn_tensor x = tensor_of(u, held);
    known *read = nn_failed(u->nn) ? NULL : known_create(u->memory, nn_dtype_of(x), nn_shape_of(x));
    if (read && nn_dtype_is_float(read->dtype))
        nn_to_f64(x, &read->items->real, read->count);
    else if (read)
        nn_to_i64(x, &read->items->integer, read->count);
    return read;
}

const known *whole_input(const use *u, int32_t index)
{
    if (!has_input(u, index))
        return NULL;
    const known *read = read_value(u, value_at(u, u->step->inputs[index]));
    if (read && read->count <= MAX_KNOWN &&
        !nn_dtype_is_float(read->dtype)) // floats keep their history
        u->values[u->step->inputs[index]].host = read;
    return read;
}

const known *known_input(const use *u, int32_t index)
{
    enum { MOST_READ = 1 << 20 };
    if (shape_elements(input_shape(u, index)) <= MOST_READ)
        return whole_input(u, index);
    malformed(u, "input %d, which decides a shape, is %s", index,
              shape_text(input_shape(u, index)).text);
    return NULL;
}

static const known *single_input(const use *u, int32_t index)
{
    const known *given = known_input(u, index);
    if (!given || given->count == 1)
        return given;
    malformed(u, "input %d must be one number, but is %s", index, shape_text(given->shape).text);
    return NULL;
}

double real_input(const use *u, int32_t index, double absent)
{
    const known *given = single_input(u, index);
    return given ? real_item(given, 0) : absent;
}

int64_t integer_input(const use *u, int32_t index, int64_t absent)
{
    const known *given = single_input(u, index);
    return given ? integer_item(given, 0) : absent;
}

// ---- Attributes ---------------------------------------------------------------------------------

#define OF_TYPE(type) ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__##type, #type

static const Onnx__AttributeProto *typed_attribute(const use *u, const char *name,
                                                   Onnx__AttributeProto__AttributeType type,
                                                   const char *type_name)
{
    const Onnx__AttributeProto *found = find_attribute(u->step->node, name);
    if (!found || found->type == type)
        return found;
    malformed(u, "the attribute \"%s\" must be of type %s", name, type_name);
    return NULL;
}

bool has_attribute(const use *u, const char *name)
{
    return find_attribute(u->step->node, name) != NULL;
}

int64_t integer_attribute(const use *u, const char *name, int64_t absent)
{
    const Onnx__AttributeProto *found = typed_attribute(u, name, OF_TYPE(INT));
    return found ? found->i : absent;
}

int64_t size_attribute(const use *u, const char *name)
{
    int64_t size = integer_attribute(u, name, 0);
    if (size >= 1 && size <= INT32_MAX)
        return size;
    malformed(u, "the attribute \"%s\" must be given and positive, but is %" PRId64, name, size);
    return 1;
}

int64_t size_attribute_or(const use *u, const char *name, int64_t absent)
{
    return has_attribute(u, name) ? size_attribute(u, name) : absent;
}

double real_attribute(const use *u, const char *name, double absent)
{
    const Onnx__AttributeProto *found = typed_attribute(u, name, OF_TYPE(FLOAT));
    return found ? found->f : absent;
}

const char *text_attribute(const use *u, const char *name, const char *absent)
{
    const Onnx__AttributeProto *found = typed_attribute(u, name, OF_TYPE(STRING));
    if (!found)
        return absent;
    return found->s.len ? text_of(text_format(u->memory, "%.*s", (int)found->s.len,
                                              (const char *)found->s.data))
                        : "";
}

nn_dtype dtype_attribute(const use *u, const char *name, nn_dtype absent)
{
    int64_t type = integer_attribute(u, name, dtype_to_onnx(absent));
    nn_dtype dtype = absent;
    bool is_held = small_type_of(type) && small_type_of(type) == small_output(u);
    if (is_held ? !holder_from_onnx(u->nn, type, &dtype) : !dtype_from_onnx(type, &dtype))
        unsupported(u, "the element type %s is not supported", onnx_type_name(type));
    return dtype;
}

int32_t choice_attribute(const use *u, const char *name, const char *const *choices)
{
    const char *text = text_attribute(u, name, choices[0]);
    for (int32_t i = 0; choices[i]; i++)
        if (strcmp(text, choices[i]) == 0)
            return i;
    unsupported(u, "the %s \"%s\" is not supported", name, text);
    return 0;
}

integers integer_list(const use *u, const char *name, int32_t input_index)
{
    const Onnx__AttributeProto *found = name ? typed_attribute(u, name, OF_TYPE(INTS)) : NULL;
    if (found)
        return (integers){true, (int32_t)found->n_ints, found->ints};
    const known *given = input_index == ABSENT ? NULL : known_input(u, input_index);
    if (given && nn_dtype_is_float(given->dtype))
        malformed(u, "input %d must hold integers, not %s", input_index,
                  nn_dtype_name(given->dtype));
    else if (given)
        return (integers){true, (int32_t)given->count, &given->items->integer};
    return (integers){0};
}

// ---- Small helpers ------------------------------------------------------------------------------

int32_t axis_within(const use *u, int64_t axis, int32_t rank)
{
    if (axis >= -rank && axis < rank)
        return (int32_t)(axis < 0 ? axis + rank : axis);
    malformed(u, "axis %" PRId64 " is out of range for rank %d", axis, rank);
    return 0;
}

nn_axes axes_within(const use *u, integers list, int32_t rank)
{
    nn_axes axes = {0};
    uint32_t seen = 0;
    for (int32_t i = 0; i < list.count; i++) {
        int32_t axis = axis_within(u, list.items[i], rank);
        if (seen >> axis & 1)
            malformed(u, "axis %d is named twice", axis);
        if (nn_failed(u->nn))
            return (nn_axes){0};
        seen |= 1U << axis;
        axes.axes[axes.count++] = axis;
    }
    return axes;
}

nn_shape shape_from(const use *u, integers list)
{
    nn_shape shape = {0};
    if (list.count > NN_MAX_RANK)
        unsupported(u, "a shape has %d axes: the most is %d", list.count, NN_MAX_RANK);
    for (; list.count <= NN_MAX_RANK && shape.rank < list.count; shape.rank++)
        shape.sizes[shape.rank] = list.items[shape.rank];
    return shape;
}

bool repeats_along(const nn_array *array, int64_t outer, int64_t count)
{
    if (array->bytes == 0)
        return true;
    size_t block = array->bytes / (size_t)outer;
    size_t slice = block / (size_t)count;
    for (const char *at = array->data; at < (const char *)array->data + array->bytes; at += block)
        if (memcmp(at, at + slice, block - slice) != 0)
            return false;
    return true;
}

nn_tensor with_trailing_ones(nn_tensor x, int32_t count)
{
    x = nn_reshape(x, NN_SHAPE(nn_element_count(x)));
    for (int32_t i = 0; i < count; i++)
        x = nn_unsqueeze(x, -1);
    return x;
}

nn_tensor number_like(nn_tensor x, double value)
{
    return nn_full(x.context, nn_dtype_of(x), NN_SCALAR_SHAPE, value);
}

nn_tensor shifted(nn_tensor x, int32_t axis, int64_t distance, double fill)
{
    return nn_pad(x, axis, distance, -distance, NN_PAD_CONSTANT, fill);
}

nn_tensor at_least_f32(nn_tensor x)
{
    return nn_dtype_size(nn_dtype_of(x)) == 2 ? nn_cast(x, NN_F32) : x;
}

nn_tensor indices_from(const use *u, const int64_t *items, nn_shape shape)
{
    return upload_array(&u->model->to,
                        &(nn_array){.data = items,
                                    .bytes = (size_t)shape_elements(shape) * sizeof *items,
                                    .shape = shape,
                                    .dtype = NN_I64});
}

nn_tensor counting(nn_context *nn, int64_t count)
{
    return nn_arange(nn, device_dtype(nn, NN_I64), 0, (double)count, 1);
}

nn_axes axes_from(int32_t first, int32_t rank)
{
    nn_axes axes = {0};
    for (int32_t axis = first; axis < rank; axis++)
        axes.axes[axes.count++] = axis;
    return axes;
}
