// Running a node on all the samples of a call at once, where that keeps them apart.
#include "onnx/samples/samples.h"

// How the samples pass through a node.
typedef struct passage {
    int32_t lane;
    int64_t size; // that the lane had at export
    int64_t inner;
} passage;

static bool needs_spreading(int64_t size, passage way)
{
    return size == way.size && (size > 1 || way.lane >= 0);
}

static bool input_can_pass(const use *u, int32_t index, passage way)
{
    use declared = as_declared(u);
    const value *held = value_of(u, index);
    placing at = {axis_in_lane(u, index, way.lane), way.inner};
    int64_t size = at.axis == ABSENT ? 1 : input_shape(&declared, index).sizes[at.axis];
    for (int32_t other = 0; other < index && other < NN_MAX_RANK; other++)
        if (u->step->inputs[other] == u->step->inputs[index] &&
            axis_in_lane(u, other, way.lane) != at.axis)
            return false;
    if (holds_samples(held))
        return at.axis != ABSENT && size == way.size &&
               (u->declared == 1 ||
                (held->samples.axis == at.axis && held->samples.inner == at.inner));
    if (at.axis == ABSENT || !needs_spreading(size, way))
        return size == 1;
    return is_same_for_all(u, index, at) || counting_step(u, index, at) != 0;
}

// False if a count of the samples would reach a result other than as an index into them.
static bool follow_counting(const use *u, int64_t *stride)
{
    *stride = 0;
    for (int32_t i = 0; i < u->step->input_count; i++) {
        int64_t own = has_input(u, i) ? value_of(u, i)->stride : 0;
        if (own == 0)
            continue;
        int32_t last = input_shape(u, i).rank - 1;
        bool is_column = i == 0 && step_is(u->step, "Concat") &&
                         input_shape(u, i).sizes[last] == 1 &&
                         axis_within(u, integer_attribute(u, "axis", 0), last + 1) == last;
        bool passes = step_is_among(u->step, RESHAPING_OPERATORS " Add Transpose Expand");
        if (*stride != 0 || !(step_is(u->step, "Identity") || (own > 0 && (passes || is_column))))
            return false;
        *stride = is_column ? -own : own;
    }
    return true;
}

static void place_outputs(const use *u, int32_t lane, int64_t inner, int64_t stride)
{
    int32_t count = step_is(u->step, "BatchNormalization") ? 1 : u->step->output_count;
    for (int32_t i = 0; i < count && !nn_failed(u->nn); i++) {
        value *result = has_output(u, i) ? &u->values[u->step->outputs[i]] : NULL;
        if (!result || !result->tensor.context)
            continue;
        result->samples = (placing){lane < 0 ? lane + nn_rank(result->tensor) : lane, inner};
        result->stride = stride;
    }
}

static bool run_in_lane(const use *u, passage way)
{
    for (int32_t i = 0; i < u->step->input_count; i++)
        if (has_input(u, i) && (i == 0 || !step_is(u->step, "CastLike")) &&
            !input_can_pass(u, i, way))
            return false;
    for (int32_t i = 0; i < u->step->input_count; i++) {
        placing at = {has_input(u, i) ? axis_in_lane(u, i, way.lane) : ABSENT, way.inner};
        if (at.axis != ABSENT && holds_samples(value_of(u, i)))
            move_samples(u, u->step->inputs[i], at);
        else if (at.axis != ABSENT && needs_spreading(input_shape(u, i).sizes[at.axis], way))
            spread(u, i, at, way.lane < 0);
    }
    int64_t stride = 0;
    if (!follow_counting(u, &stride))
        return false;
    run_node(u);
    place_outputs(u, way.lane, way.inner, stride);
    return true;
}

// The samples stay where they are among the elements. If they lie between two axes, either would
// do: the later one is taken unless it is the last, which most operators work along.
static bool reshape_samples(const use *u)
{
    use declared = as_declared(u);
    const value *held = value_of(u, 0);
    nn_shape shape = reshaped_by(&declared);
    int64_t after = around(nn_shape_of(held->tensor), held->samples, u->samples).sizes[2];
    placing to = {0};
    for (int32_t axis = 0; axis < shape.rank && shape_elements(shape) > 0; axis++) {
        int64_t later = sizes_product(&shape, axis + 1, shape.rank);
        int64_t inner = after % later == 0 ? after / later : 0;
        bool is_settled =
            to.inner > 0 && (shape.sizes[to.axis] == u->declared || axis == shape.rank - 1);
        if (inner > 0 && shape.sizes[axis] % (u->declared * inner) == 0 && !is_settled)
            to = (placing){axis, inner};
    }
    int64_t stride = 0;
    if (to.inner == 0 || !follow_counting(u, &stride))
        return false;
    set_output(u, 0, nn_reshape(held->tensor, for_samples(u, shape, to.axis)));
    place_outputs(u, to.axis, to.inner, stride);
    return true;
}

// As in x[arange(n), i]: indices that count the samples give each its own elements.
static bool pick_own(const use *u)
{
    const value *data = value_of(u, 0);
    const value *indices = value_of(u, 1);
    bool is_nd = step_is(u->step, "GatherND");
    nn_shape shape = input_shape(u, 1);
    int32_t axis =
        is_nd ? 0 : axis_within(u, integer_attribute(u, "axis", 0), input_shape(u, 0).rank);
    if (u->declared == 1 || data->samples.axis != axis || data->stride != 0 ||
        shape.rank <= is_nd || input_shape(u, 0).sizes[axis] != u->samples * data->samples.inner ||
        (is_nd && integer_attribute(u, "batch_dims", 0) != 0))
        return false;
    placing at = indices->samples;
    if (!holds_samples(indices)) {
        at = (placing){0, shape.sizes[0] / u->declared};
        if (at.inner == 0 || shape.sizes[0] % u->declared != 0 || counting_step(u, 1, at) == 0)
            return false;
        spread(u, 1, at, false);
    }
    bool has_columns = is_nd && shape.sizes[shape.rank - 1] > 1;
    if (indices->stride != (has_columns ? -1 : 1) * data->samples.inner)
        return false;
    run_node(u);
    place_outputs(u, axis + at.axis, at.inner, 0);
    return true;
}

static bool run_together(const use *u, int32_t first)
{
    bool reshapes = step_is_among(u->step, RESHAPING_OPERATORS);
    for (int32_t i = first; i < u->step->input_count; i++)
        if (has_input(u, i) && holds_samples(value_of(u, i)) &&
            (!value_of(u, i)->tensor.context ||
             !(reshapes ? i == 0 : has_lanes(u->step, i) || step_is(u->step, "CastLike"))))
            return false;
    if (reshapes)
        return reshape_samples(u);
    use declared = as_declared(u);
    nn_shape shape = input_shape(&declared, first);
    placing own = value_of(u, first)->samples;
    passage way = {lane_of(u, first, own.axis), shape.sizes[own.axis], own.inner};
    if (way.lane != NO_LANE && run_in_lane(u, way))
        return true;
    for (int32_t axis = 0; axis < shape.rank && u->declared == 1; axis++) {
        way = (passage){lane_of(u, first, axis), shape.sizes[axis], shape.sizes[axis]};
        if (way.lane != NO_LANE && way.size > 0 && run_in_lane(u, way))
            return true;
    }
    return first == 0 && step_is_among(u->step, "Gather GatherND") && pick_own(u);
}

static int32_t first_with_samples(const use *u)
{
    for (int32_t i = 0; i < u->step->input_count; i++) {
        bool gives_only_dtype =
            i == 1 && step_is(u->step, "CastLike") && value_of(u, i)->tensor.context;
        if (has_input(u, i) && holds_samples(value_of(u, i)) && !gives_only_dtype)
            return i;
    }
    return ABSENT;
}

void run_on_samples(const use *u)
{
    for (int32_t i = 0; i < u->step->input_count; i++)
        if (has_input(u, i))
            take_back_spread(value_of(u, i));
    int32_t first = first_with_samples(u);
    bool draws = step_is_among(u->step, "Bernoulli RandomNormal RandomNormalLike RandomUniform "
                                        "RandomUniformLike");
    bool measures =
        step_is_among(u->step, "Shape Size") && (first == ABSENT || value_of(u, 0)->tensor.context);
    if (measures || (first == ABSENT && !(draws && u->declared == 1))) {
        use declared = as_declared(u);
        run_node(&declared);
        if (u->declared > 1)
            note_repeats(u);
    } else if (first != ABSENT && run_together(u, first)) {
        return;
    } else if (u->declared == 1) {
        run_apart(u);
    } else {
        nn_fail(u->nn, NN_ERROR_SHAPE, "it does not treat each sample alike and by itself");
    }
}
