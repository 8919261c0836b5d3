// Sequences of tensors, and optional values. Both live on the host, so they cost no kernel.
#include "onnx/operators/operators.h"

enum { MOST_ITEMS = 1 << 20 };

// Sequences share one as long as each only adds to the end of the last, as a loop's do.
typedef struct shelf {
    int32_t used;
    int32_t capacity;
    value items[];
} shelf;

// With room to grow. On failure it is empty, and `length` is 0.
static value new_sequence(const use *u, int64_t length)
{
    static shelf none;
    if (length > MOST_ITEMS)
        unsupported(u, "a sequence has %" PRId64 " tensors: the most is %d", length, MOST_ITEMS);
    int32_t capacity = nn_failed(u->nn) ? 0 : 2 * (int32_t)length;
    shelf *made = region_allocate(u->memory, 1, sizeof *made + (size_t)capacity * sizeof(value));
    if (!made || nn_failed(u->nn))
        return (value){.shelf = &none};
    *made = (shelf){(int32_t)length, capacity};
    return (value){.shelf = made, .length = (int32_t)length};
}

static value sequence_input(const use *u, int32_t index)
{
    value held = value_at(u, u->step->inputs[index]);
    if (!held.shelf)
        malformed(u, "input %d must be a sequence", index);
    return held.shelf ? held : new_sequence(u, 0);
}

static value item_input(const use *u, int32_t index)
{
    input_shape(u, index); // which refuses what is no tensor
    return value_at(u, u->step->inputs[index]);
}

// A place from 0 to `last`, which the input may count from the end. It is `last` if left out.
static int32_t place_input(const use *u, int32_t index, value sequence, int32_t last)
{
    int64_t given = integer_input(u, index, last);
    int64_t place = given < 0 && has_input(u, index) ? given + sequence.length : given;
    if (place < 0 || place > last)
        refuse_node(u, NN_ERROR_INDEX, "a sequence of %d tensors has no place %" PRId64,
                    sequence.length, given);
    return nn_failed(u->nn) ? ABSENT : (int32_t)place;
}

// ---- Sequences and tensors ----------------------------------------------------------------------

// `sizes` is as for nn_split.
static value parts_of(const use *u, nn_tensor x, int32_t axis, const int64_t *sizes, int64_t count,
                      bool keeps_axis)
{
    value result = new_sequence(u, count);
    nn_tensor *parts = region_allocate(u->memory, (size_t)result.length, sizeof *parts);
    if (!parts || result.length == 0)
        return result;
    nn_split(x, axis, sizes, result.length, parts);
    for (int32_t i = 0; i < result.length; i++)
        result.shelf->items[i].tensor = keeps_axis ? parts[i] : nn_squeeze(parts[i], NN_AXES(axis));
    return result;
}

static nn_tensor joined(const use *u, value sequence, int64_t axis, bool adds_axis)
{
    nn_tensor *parts = region_allocate(u->memory, (size_t)sequence.length, sizeof *parts);
    if (!parts || sequence.length == 0)
        return refuse_node(u, NN_ERROR_SHAPE, "an empty sequence makes no tensor");
    for (int32_t i = 0; i < sequence.length; i++)
        parts[i] = tensor_of(u, sequence.shelf->items[i]);
    return (adds_axis ? nn_stack : nn_concat)(parts, sequence.length,
                                              axis_within(u, axis, nn_rank(parts[0]) + adds_axis));
}

value unstacked(const use *u, nn_tensor x)
{
    return parts_of(u, x, 0, NULL, nn_size(x, 0), false);
}

nn_tensor restacked(const use *u, value sequence)
{
    for (int32_t i = 1; i < sequence.length; i++) {
        nn_shape first = nn_shape_of(tensor_of(u, sequence.shelf->items[0]));
        nn_shape own = nn_shape_of(tensor_of(u, sequence.shelf->items[i]));
        if (!shapes_equal(first, own))
            report(&u->model->to, NN_ERROR_UNSUPPORTED,
                   "an output is a sequence that holds %s and %s, which cannot be stacked",
                   shape_text(first).text, shape_text(own).text);
    }
    return joined(u, sequence, 0, true);
}

static nn_tensor split_to_sequence(const use *u)
{
    nn_tensor x = operand(u, 0);
    int32_t axis = axis_within(u, integer_attribute(u, "axis", 0), nn_rank(x));
    int64_t size = nn_size(x, axis);
    integers given = integer_list(u, NULL, 1);
    if (!given.is_given)
        return set_value(u, 0,
                         parts_of(u, x, axis, NULL, size, integer_attribute(u, "keepdims", 1)));
    if (input_shape(u, 1).rank > 0)
        return set_value(u, 0, parts_of(u, x, axis, given.items, given.count, true));
    int64_t usual = item_or(given, 0, 0);
    int64_t count = usual > 0 ? size / usual + (size % usual > 0) : 0;
    if (usual <= 0 || count > MOST_ITEMS)
        return malformed(u, "cannot split %" PRId64 " elements into parts of %" PRId64, size,
                         usual);
    int64_t *sizes = region_allocate(u->memory, (size_t)count, sizeof *sizes);
    for (int64_t i = 0; sizes && i < count; i++)
        sizes[i] = clamp_integer(size - i * usual, 0, usual);
    return set_value(u, 0, parts_of(u, x, axis, sizes, count, true));
}

static nn_tensor concat_from_sequence(const use *u)
{
    if (!has_attribute(u, "axis"))
        return malformed(u, "the attribute \"axis\" is missing");
    value sequence = sequence_input(u, 0);
    bool adds_axis = integer_attribute(u, "new_axis", 0);
    const known *sizes =
        adds_axis ? NULL : joined_on_host(u, sequence.shelf->items, sequence.length);
    return sizes ? set_value(u, 0, (value){.host = sizes})
                 : joined(u, sequence, integer_attribute(u, "axis", 0), adds_axis);
}

// ---- Items --------------------------------------------------------------------------------------

static nn_tensor construct(const use *u)
{
    value result = new_sequence(u, u->step->input_count);
    for (int32_t i = 0; i < result.length; i++)
        result.shelf->items[i] = item_input(u, i);
    return set_value(u, 0, result);
}

static nn_tensor length_of(const use *u)
{
    return set_value(u, 0, on_host(u, NN_I64, sequence_input(u, 0).length));
}

static nn_tensor item_at(const use *u)
{
    value sequence = sequence_input(u, 0);
    int32_t place = place_input(u, 1, sequence, sequence.length - 1);
    return place == ABSENT ? NN_NO_TENSOR : set_value(u, 0, sequence.shelf->items[place]);
}

// A copy in which the items from `place` on are moved by one, up or down.
static value with_moved_tail(const use *u, value old, int32_t place, int32_t shift)
{
    value result = new_sequence(u, old.length + shift);
    for (int32_t i = 0; i < old.length && !nn_failed(u->nn); i++)
        if (i < place + shift || i >= place || shift > 0)
            result.shelf->items[i < place ? i : i + shift] = old.shelf->items[i];
    return result;
}

static nn_tensor insert(const use *u)
{
    value sequence = sequence_input(u, 0);
    value item = item_input(u, 1);
    int32_t place = place_input(u, 2, sequence, sequence.length);
    if (place == sequence.shelf->used && place < sequence.shelf->capacity)
        sequence.length = ++sequence.shelf->used;
    else
        sequence = with_moved_tail(u, sequence, place, 1);
    if (!nn_failed(u->nn))
        sequence.shelf->items[place] = item;
    return set_value(u, 0, sequence);
}

static nn_tensor erase(const use *u)
{
    value sequence = sequence_input(u, 0);
    int32_t place = place_input(u, 1, sequence, sequence.length - 1);
    if (place == sequence.length - 1)
        sequence.length = place < 0 ? 0 : place;
    else
        sequence = with_moved_tail(u, sequence, place + 1, -1);
    return set_value(u, 0, sequence);
}

// An input that is a tensor is the same for every item.
static nn_tensor sequence_map(const use *u)
{
    int32_t count = listed_inputs(u->step);
    int32_t result_count = u->step->output_count;
    int32_t length = sequence_input(u, 0).length;
    const body *inner = body_named(u, "body", count, result_count);
    value *items =
        region_allocate(u->memory, (size_t)count + 2 * (size_t)result_count, sizeof *items);
    if (!inner || !items)
        return NN_NO_TENSOR;
    value *made = items + count;
    value *results = made + result_count;
    for (int32_t k = 0; k < result_count; k++)
        results[k] = new_sequence(u, length);
    for (int32_t i = 0; i < length && !nn_failed(u->nn); i++) {
        for (int32_t k = 0; k < count; k++) {
            items[k] = value_at(u, u->step->inputs[k]);
            if (items[k].shelf && items[k].length != length)
                return malformed(u, "its sequences have %d and %d tensors", length,
                                 items[k].length);
            items[k] = items[k].shelf ? items[k].shelf->items[i] : items[k];
        }
        run_body(u, inner, items, made);
        for (int32_t k = 0; k < result_count; k++)
            results[k].shelf->items[i] = made[k];
    }
    for (int32_t k = 1; k < result_count; k++)
        set_value(u, k, results[k]);
    return set_value(u, 0, results[0]);
}

// ---- Optional values ----------------------------------------------------------------------------

// One that is not empty is what it holds.
static value optional_input(const use *u)
{
    return has_input(u, 0) ? value_at(u, u->step->inputs[0]) : (value){.is_nothing = true};
}

static nn_tensor optional(const use *u)
{
    return set_value(u, 0, optional_input(u));
}

static nn_tensor has_element(const use *u)
{
    return set_value(u, 0, on_host(u, NN_BOOL, !optional_input(u).is_nothing));
}

static nn_tensor get_element(const use *u)
{
    return optional_input(u).is_nothing ? malformed(u, "the optional is empty") : optional(u);
}

const onnx_operator sequence_operators[] = {
    {"ConcatFromSequence", 1, 1, 1, concat_from_sequence, .attributes = "axis new_axis"},
    {"Optional", 0, 1, 1, optional, .attributes = "type"},
    {"OptionalGetElement", 1, 1, 1, get_element, .attributes = ""},
    {"OptionalHasElement", 0, 1, 1, has_element, .attributes = ""},
    {"SequenceAt", 2, 2, 1, item_at, .attributes = ""},
    {"SequenceConstruct", 1, ANY_NUMBER, 1, construct, .attributes = ""},
    {"SequenceEmpty", 0, 0, 1, construct, .attributes = "dtype"},
    {"SequenceErase", 1, 2, 1, erase, .attributes = ""},
    {"SequenceInsert", 2, 3, 1, insert, .attributes = ""},
    {"SequenceLength", 1, 1, 1, length_of, .attributes = ""},
    {"SequenceMap", 1, ANY_NUMBER, ANY_NUMBER, sequence_map, .bodies = "body"},
    {"SplitToSequence", 1, 2, 1, split_to_sequence, .attributes = "axis keepdims"},
    {0},
};
