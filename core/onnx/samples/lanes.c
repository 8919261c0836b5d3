// The axes that each operator carries through, place by place.
#include "onnx/samples/samples.h"

// An axis of an input, with the shapes that the node had at export.
typedef struct along {
    const use *u;
    int32_t input;
    int32_t axis;
    int32_t rank;
} along;

static int32_t named_axis(const use *u, int64_t absent)
{
    return axis_within(u, integer_attribute(u, "axis", absent), input_shape(u, 0).rank);
}

static int32_t kept_if(bool is_kept, int32_t lane)
{
    return is_kept ? lane : NO_LANE;
}

// The place of the axis in a list of axes, which stands for all of them if it is left out.
static int32_t place_in(along a, integers axes)
{
    for (int32_t i = 0; i < axes.count; i++)
        if (axes.items[i] == a.axis || axes.items[i] == a.axis - a.rank)
            return i;
    return axes.count > 0 ? ABSENT : a.axis;
}

// ---- Element by element, and shapes -------------------------------------------------------------

static int32_t broadcast(along a)
{
    return a.axis - a.rank;
}

static int32_t expand(along a)
{
    nn_shape shape = expanded_by(a.u);
    return kept_if(shape.sizes[shape.rank - a.rank + a.axis] == input_shape(a.u, 0).sizes[a.axis],
                   broadcast(a));
}

static int32_t transpose(along a)
{
    nn_axes order = permutation_of(a.u);
    for (int32_t lane = 0; lane < order.count; lane++)
        if (order.axes[lane] == a.axis)
            return lane;
    return NO_LANE;
}

static int32_t slice(along a)
{
    slicing cut = slicing_of(a.u);
    return kept_if(cut.step[a.axis] == 1 &&
                       cut.shape.sizes[a.axis] == input_shape(a.u, 0).sizes[a.axis],
                   a.axis);
}

static int32_t tile(along a)
{
    return kept_if(item_or(integer_list(a.u, NULL, 1), a.axis, 0) == 1, a.axis);
}

static int32_t pad(along a)
{
    integers amounts = integer_list(a.u, "pads", 1);
    int32_t place = place_in(a, integer_list(a.u, NULL, 3));
    return kept_if(place == ABSENT || (item_or(amounts, place, 1) == 0 &&
                                       item_or(amounts, amounts.count / 2 + place, 1) == 0),
                   a.axis);
}

static int32_t triangle(along a)
{
    return kept_if(a.axis < a.rank - 2, a.axis);
}

// ---- Along an axis ------------------------------------------------------------------------------

static int32_t beside_first(along a)
{
    return kept_if(a.axis != named_axis(a.u, 0), a.axis);
}

static int32_t beside_last(along a)
{
    return kept_if(a.axis != named_axis(a.u, -1), a.axis);
}

static int32_t softmax(along a)
{
    return a.u->model->opset < 13 ? kept_if(a.axis < named_axis(a.u, 1), a.axis) : beside_last(a);
}

static int32_t running_sum(along a)
{
    return kept_if(a.axis != axis_within(a.u, integer_input(a.u, 1, 0), a.rank), a.axis);
}

static int32_t transform(along a)
{
    int64_t axis =
        a.u->model->opset < 20 ? integer_attribute(a.u, "axis", 1) : integer_input(a.u, 2, -2);
    return kept_if(a.axis < a.rank - 1 && a.axis != axis_within(a.u, axis, a.rank), a.axis);
}

static int32_t quantisation(along a)
{
    nn_shape scale = input_shape(a.u, 1);
    return kept_if(shape_elements(scale) == 1 || (scale.rank == 1 && a.axis != named_axis(a.u, 1)),
                   a.axis);
}

static int32_t layer_norm(along a)
{
    return kept_if(broadcast(a) < named_axis(a.u, -1) - input_shape(a.u, 0).rank, broadcast(a));
}

static int32_t reduction(along a)
{
    bool picks = step_is_among(a.u->step, "ArgMax ArgMin");
    int64_t only = picks ? named_axis(a.u, 0) : 0;
    integers listed = picks ? (integers){true, 1, &only} : integer_list(a.u, "axes", 1);
    if (listed.count == 0)
        return kept_if(integer_attribute(a.u, "noop_with_empty_axes", 0), a.axis);
    nn_axes axes = axes_within(a.u, listed, a.rank);
    int32_t lane = a.axis;
    for (int32_t i = 0; i < axes.count && !integer_attribute(a.u, "keepdims", 1); i++)
        lane -= axes.axes[i] < a.axis;
    return kept_if(place_in(a, listed) == ABSENT, lane);
}

// ---- Products -----------------------------------------------------------------------------------

static int32_t matmul(along a)
{
    int32_t summed = a.input == 0 || a.rank == 1 ? a.rank - 1 : a.rank - 2;
    bool has_vector = input_shape(a.u, !a.input).rank == 1; // which leaves no axis
    return kept_if(a.axis != summed, broadcast(a) + (has_vector && a.axis < summed));
}

static int32_t gemm(along a)
{
    if (a.input == 2)
        return a.axis + 2 - a.rank;
    int32_t lane = integer_attribute(a.u, a.input == 0 ? "transA" : "transB", 0) ? !a.axis : a.axis;
    return kept_if(lane == a.input, lane);
}

// The axis of a letter that occurs once among these, where "..." stands for some. Else ABSENT.
static int32_t axis_of_letter(span letters, char letter, int32_t dotted)
{
    int32_t found = ABSENT;
    int32_t count = 0;
    for (int32_t i = 0, axis = 0; i < (int32_t)letters.length; i++) {
        if (letters.text[i] == letter) {
            found = axis;
            count++;
        }
        if (letters.text[i] == '.')
            axis += i > 0 && letters.text[i - 1] == '.' ? 0 : dotted;
        else
            axis += letters.text[i] != ' ';
    }
    return count == 1 ? found : ABSENT;
}

static span einsum_term(const char *equation, int32_t index)
{
    for (; index > 0 && strchr(equation, ','); index--)
        equation = strchr(equation, ',') + 1;
    return (span){equation, strcspn(equation, ",-")};
}

static int32_t dotted_axes(const along *a, const char *equation, int32_t index)
{
    span term = einsum_term(equation, index);
    int32_t count = input_shape(a->u, index).rank;
    for (size_t i = 0; i < term.length; i++)
        count -= term.text[i] != '.' && term.text[i] != ' ';
    return count;
}

static int32_t einsum(along a)
{
    const char *equation = text_attribute(a.u, "equation", "");
    const char *arrow = strstr(equation, "->");
    if (!arrow)
        return NO_LANE;
    span term = einsum_term(equation, a.input);
    span result = span_of(arrow + 2);
    int32_t own = dotted_axes(&a, equation, a.input);
    int32_t all = 0;
    for (int32_t i = 0; i < a.u->step->input_count; i++)
        all = dotted_axes(&a, equation, i) > all ? dotted_axes(&a, equation, i) : all;
    for (size_t i = 0; i < term.length; i++) {
        bool is_letter = term.text[i] != '.' && term.text[i] != ' ';
        if (is_letter && axis_of_letter(term, term.text[i], own) == a.axis) {
            int32_t lane = axis_of_letter(result, term.text[i], all);
            return kept_if(lane != ABSENT, lane);
        }
    }
    return kept_if(term.text[0] == '.' && result.text[0] == '.' && a.axis < own,
                   a.axis + all - own);
}

// ---- Indexing -----------------------------------------------------------------------------------

static int32_t gather(along a)
{
    int32_t axis = named_axis(a.u, 0);
    if (a.input == 1)
        return axis + a.axis;
    return kept_if(a.axis != axis, a.axis < axis ? a.axis : a.axis + input_shape(a.u, 1).rank - 1);
}

static int32_t gather_nd(along a)
{
    nn_shape indices = input_shape(a.u, 1);
    int64_t shared = integer_attribute(a.u, "batch_dims", 0);
    if (a.input == 1 || a.axis < shared || indices.rank < 1)
        return kept_if(a.axis < indices.rank - 1, a.axis);
    int64_t past = a.axis - shared - indices.sizes[indices.rank - 1];
    return kept_if(past >= 0, (int32_t)(indices.rank - 1 + past));
}

static int32_t scatter_nd(along a)
{
    nn_shape indices = input_shape(a.u, 1);
    int32_t depth = indices.rank > 0 ? (int32_t)indices.sizes[indices.rank - 1] : NN_MAX_RANK;
    int32_t lane = a.input == 0 ? a.axis : a.axis - (indices.rank - 1) + depth;
    return kept_if(lane >= depth, lane);
}

static int32_t one_hot(along a)
{
    return a.axis + (a.axis >= axis_within(a.u, integer_attribute(a.u, "axis", -1), a.rank + 1));
}

// ---- Layers -------------------------------------------------------------------------------------

// MaxPool's indices count through all the samples.
static int32_t batch_first(along a)
{
    return kept_if(a.axis == 0 && !(step_is(a.u->step, "MaxPool") && has_output(a.u, 1)), 0);
}

static int32_t resize(along a)
{
    const Onnx__AttributeProto *listed = find_attribute(a.u->step->node, "scales");
    int32_t place = place_in(a, integer_list(a.u, "axes", ABSENT));
    const known *scales = listed ? NULL : known_input(a.u, a.u->model->opset < 11 ? 1 : 2);
    const char *coordinates = text_attribute(a.u, "coordinate_transformation_mode", "");
    if (place == ABSENT || strcmp(coordinates, "tf_crop_and_resize") == 0)
        return kept_if(place == ABSENT, a.axis);
    if (listed)
        return kept_if((size_t)place < listed->n_floats && listed->floats[place] == 1, a.axis);
    if (scales && place < scales->count)
        return kept_if(real_item(scales, place) == 1, a.axis);
    return kept_if(
        !has_attribute(a.u, "keep_aspect_ratio_policy") ||
            CHOICE(a.u, "keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller") == 0,
        kept_if(item_or(integer_list(a.u, NULL, 3), place, 0) == input_shape(a.u, 0).sizes[a.axis],
                a.axis));
}

static int32_t attention(along a)
{
    enum { MASK = 3 };
    return kept_if(a.axis == 0 && (a.input != MASK || a.rank == 4), 0);
}

// With positions, the tables are shared.
static int32_t rotary_embedding(along a)
{
    return kept_if(a.axis == 0 && (a.input == 0 || a.input == 3 || !has_input(a.u, 3)), 0);
}

static int32_t recurrent(along a)
{
    enum { LENGTHS = 4 };
    if (integer_attribute(a.u, "layout", 0))
        return kept_if(a.axis == 0, 0);
    return kept_if(a.axis == (a.input != LENGTHS), -2);
}

// ---- The table ----------------------------------------------------------------------------------

typedef struct rule {
    const char *operators;
    uint32_t inputs; // a bit for each that has lanes; the last stands for all from there on
    int32_t (*lane)(along a);
} rule;

enum { FIRST = 1, FIRST_TWO = 3, FIRST_THREE = 7 };

static const rule rules[] = {
    {"Dropout CastLike", FIRST, broadcast},
    {"Expand", FIRST, expand},
    {"Transpose", FIRST, transpose},
    {"Slice", FIRST, slice},
    {"Tile", FIRST, tile},
    {"Pad", FIRST, pad},
    {"Trilu", FIRST, triangle},
    {"Split", FIRST, beside_first},
    {"Concat GatherElements Scatter ScatterElements", FROM_INPUT(0), beside_first},
    {"LpNormalization TopK", FIRST, beside_last},
    {"Softmax LogSoftmax Hardmax", FIRST, softmax},
    {"CumProd CumSum", FIRST, running_sum},
    {"LayerNormalization RMSNormalization", FIRST_THREE, layer_norm},
    {"ArgMax ArgMin ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin "
     "ReduceProd ReduceSum ReduceSumSquare",
     FIRST, reduction},
    {"MatMul", FIRST_TWO, matmul},
    {"Gemm", FIRST_THREE, gemm},
    {"Einsum", FROM_INPUT(0), einsum},
    {"Gather", FIRST_TWO, gather},
    {"GatherND", FIRST_TWO, gather_nd},
    {"ScatterND", FIRST | 1U << 2, scatter_nd},
    {"OneHot", FIRST, one_hot},
    {"Conv ConvTranspose AveragePool MaxPool GlobalAveragePool GlobalLpPool GlobalMaxPool LRN "
     "BatchNormalization InstanceNormalization GroupNormalization DepthToSpace SpaceToDepth "
     "LpPool Col2Im STFT ConvInteger QLinearConv",
     FIRST, batch_first},
    {"GridSample", FIRST_TWO, batch_first},
    {"DeformConv", FIRST | 1U << 2 | 1U << 4, batch_first},
    {"CausalConvWithState", FIRST | 1U << 3, batch_first},
    {"LinearAttention", FROM_INPUT(0), batch_first},
    {"QuantizeLinear DequantizeLinear", FIRST, quantisation},
    {"DFT", FIRST, transform},
    {"Det", FIRST, triangle},
    {"Resize Upsample", FIRST, resize},
    {"Attention", FROM_INPUT(0), attention},
    {"RotaryEmbedding", FROM_INPUT(0), rotary_embedding},
    {"RNN GRU LSTM", FIRST | 7U << 4, recurrent}, // and the lengths and starting states
};

static rule rule_for(const step *current)
{
    for (const rule *each = rules; each < rules + COUNT_OF(rules); each++)
        if (step_is_among(current, each->operators))
            return *each;
    for (const onnx_operator *op = elementwise_operators; op->name; op++)
        if (current->op == op)
            return (rule){op->name, FROM_INPUT(0), broadcast};
    return (rule){0};
}

bool has_lanes(const step *current, int32_t input_index)
{
    return step_input(current, input_index) != ABSENT &&
           rule_for(current).inputs >> (input_index < 31 ? input_index : 31) & 1;
}

int32_t lane_of(const use *u, int32_t input_index, int32_t axis)
{
    use declared = as_declared(u);
    along a = {&declared, input_index, axis, input_shape(u, input_index).rank};
    int32_t lane = has_lanes(u->step, input_index) ? rule_for(u->step).lane(a) : NO_LANE;
    return kept_if(!nn_failed(u->nn), lane);
}

int32_t axis_in_lane(const use *u, int32_t input_index, int32_t lane)
{
    for (int32_t axis = 0; axis < input_shape(u, input_index).rank; axis++)
        if (lane_of(u, input_index, axis) == lane)
            return axis;
    return ABSENT;
}
