// Leaves and views as ONNX nodes.
#include "onnx/export/steps.h"

static sizes shape_in_traces(const exporter *e, int32_t index)
{
    sizes list = {.count = step_at(e, index)->shape.rank};
    for (int32_t t = 0; t < TRACES; t++)
        memcpy(list.items[t], e->traces[t].steps[index].shape.sizes,
               sizeof step_at(e, index)->shape.sizes);
    return list;
}

// Gives a tensor the shape of a step. A lone size that depends on the batch can be left open.
const char *shaped_like(exporter *e, const char *name, int32_t index)
{
    sizes list = shape_in_traces(e, index);
    int32_t varying = 0;
    for (int32_t axis = 0; axis < list.count; axis++)
        varying += list.items[0][axis] != list.items[1][axis];
    bool is_empty = shape_elements(step_at(e, index)->shape) == 0;
    for (int32_t axis = 0; axis < list.count && varying == 1 && !is_empty; axis++)
        if (list.items[0][axis] != list.items[1][axis])
            list.items[0][axis] = list.items[1][axis] = list.items[2][axis] = -1;
    name = NODE(e->w, "Reshape", name, sizes_tensor(e, &list));
    if (is_empty)
        set_integer(e->w, "allowzero", 1);
    return name;
}

const char *expanded_like(exporter *e, const char *name, int32_t index)
{
    sizes list = shape_in_traces(e, index);
    return NODE(e->w, "Expand", name, sizes_tensor(e, &list));
}

const char *element_count(exporter *e, int32_t index)
{
    sizes count = {.count = 1};
    for (int32_t t = 0; t < TRACES; t++)
        count.items[t][0] = shape_elements(e->traces[t].steps[index].shape);
    return sizes_tensor(e, &count);
}

written translate_data(exporter *e, int32_t index)
{
    const traced *self = step_at(e, index);
    if (self->is_variable)
        add_initializer(e->w, tensor_message(e->w, self->name, nn_detach(self->tensor)), NULL);
    if (self->name)
        return named(self->name);
    nn_array array = downloaded(e->w, self->tensor);
    const traced *other = &e->traces[1].steps[index];
    nn_array again =
        other->op.identity == self->op.identity ? array : downloaded(e->w, other->tensor);
    if (!nn_failed(e->w->to.nn) &&
        (again.bytes != array.bytes || memcmp(again.data, array.data, array.bytes) != 0))
        refuse_batch_size(e);
    return named(add_constant(e->w, array));
}

written translate_scalar(exporter *e, int32_t index)
{
    return named(scalar_tensor(e, index, step_at(e, index)->dtype));
}

written translate_iota(exporter *e, int32_t index)
{
    writer *w = e->w;
    const char *end = NODE(w, "Squeeze", element_count(e, index));
    const char *all = NODE(w, "Range", number_constant(w, NN_I64, (nn_number){0}), end,
                           number_constant(w, NN_I64, (nn_number){1}));
    return named(shaped_like(e, cast_to(w, all, NN_I64, step_at(e, index)->dtype), index));
}

written translate_alias(exporter *e, int32_t index)
{
    plain_input(e, index, 0); // which reports an input that has no form
    return e->values[input_of(e, index, 0)];
}

written translate_reshape(exporter *e, int32_t index)
{
    return named(shaped_like(e, plain_input(e, index, 0), index));
}

written translate_broadcast(exporter *e, int32_t index)
{
    return named(expanded_like(e, plain_input(e, index, 0), index));
}

written translate_permute(exporter *e, int32_t index)
{
    written source = translate_alias(e, index);
    written result = {.name = source.name, .order.count = step_at(e, index)->shape.rank};
    bool moves = false;
    for (int32_t axis = 0; axis < result.order.count; axis++) {
        int32_t from = (int32_t)attribute_of(e, index, axis);
        result.order.axes[axis] = source.order.count ? source.order.axes[from] : from;
        moves = moves || result.order.axes[axis] != axis;
    }
    return moves ? result : named(source.name);
}

// The scalar that a slice or an assembly may add to its start.
static int64_t shift_in(const trace *one, const traced *self, int32_t position)
{
    return self->op.input_count > position
               ? one->steps[self->inputs[position]].op.attributes[0].integer
               : 0;
}

written translate_slice(exporter *e, int32_t index)
{
    int64_t axis = attribute_of(e, index, 0);
    int64_t stride = attribute_of(e, index, 2);
    sizes starts = {.count = 1};
    sizes ends = {.count = 1};
    for (int32_t t = 0; t < TRACES; t++) {
        const traced *self = &e->traces[t].steps[index];
        starts.items[t][0] = self->op.attributes[1].integer + shift_in(&e->traces[t], self, 1);
        int64_t end = starts.items[t][0] + self->shape.sizes[axis] * stride;
        ends.items[t][0] = end < 0 ? INT64_MIN : end;
    }
    return named(NODE(e->w, "Slice", plain_input(e, index, 0), sizes_tensor(e, &starts),
                      sizes_tensor(e, &ends), one_integer(e->w, axis), one_integer(e->w, stride)));
}

// The zeros before a part of an assembly, and after it if it is the last.
static sizes gaps_around(const exporter *e, int32_t index, int32_t part, int32_t count)
{
    sizes gaps = {.count = 2};
    for (int32_t t = 0; t < TRACES; t++) {
        const traced *steps = e->traces[t].steps;
        const traced *self = &steps[index];
        int64_t axis = self->op.attributes[0].integer;
        const nn_number *starts = self->op.attributes + 2;
        int64_t start = starts[part].integer + shift_in(&e->traces[t], self, count);
        gaps.items[t][0] =
            start -
            (part ? starts[part - 1].integer + steps[self->inputs[part - 1]].shape.sizes[axis] : 0);
        gaps.items[t][1] = part < count - 1 ? 0
                                            : self->shape.sizes[axis] - start -
                                                  steps[self->inputs[part]].shape.sizes[axis];
    }
    return gaps;
}

written translate_assemble(exporter *e, int32_t index)
{
    int32_t count = step_at(e, index)->op.attribute_count - 2;
    const char **parts = region_allocate(&e->w->memory, (size_t)count, sizeof *parts);
    if (!parts || attribute_of(e, index, 1) != 1)
        return named(NULL);
    for (int32_t i = 0; i < count; i++) {
        sizes gaps = gaps_around(e, index, i, count);
        parts[i] = plain_input(e, index, i);
        if (gaps.items[0][0] || gaps.items[0][1] || gaps.items[1][0] || gaps.items[1][1])
            parts[i] = NODE(e->w, "Pad", parts[i], sizes_tensor(e, &gaps), "",
                            one_integer(e->w, attribute_of(e, index, 0)));
    }
    const char *name = add_node(e->w, "Concat", parts, count);
    set_integer(e->w, "axis", attribute_of(e, index, 0));
    return named(name);
}
