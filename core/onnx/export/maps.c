// Element-wise steps as ONNX nodes.
#include "onnx/export/steps.h"

// What a broadcast operand is made from. ONNX broadcasts by itself, and adds leading axes too.
static int32_t before_broadcast(const exporter *e, int32_t index, bool may_lose_axes)
{
    if (is_named(step_at(e, index), "broadcast"))
        index = input_of(e, index, 0);
    if (!is_named(step_at(e, index), "reshape"))
        return index;
    nn_shape outer = step_at(e, index)->shape;
    nn_shape inner = step_at(e, input_of(e, index, 0))->shape;
    bool only_adds_ones =
        inner.rank < outer.rank && memcmp(inner.sizes, outer.sizes + outer.rank - inner.rank,
                                          (size_t)inner.rank * sizeof *inner.sizes) == 0;
    return only_adds_ones && (may_lose_axes || inner.rank == 0) ? input_of(e, index, 0) : index;
}

// Gives the operands in one layout and dtype, and returns that layout. One of them keeps its whole
// shape, so that the result has it.
static nn_axes map_operands(exporter *e, int32_t index, const char **operands)
{
    const traced *self = step_at(e, index);
    int32_t whole = 0;
    for (int32_t i = self->op.input_count - 1; i >= 0; i--)
        whole = is_named(step_at(e, self->inputs[i]), "broadcast") ? whole : i;
    nn_axes order = e->values[self->inputs[whole]].order;
    for (int32_t i = 0; i < self->op.input_count; i++) {
        int32_t source =
            i == whole ? self->inputs[i] : before_broadcast(e, self->inputs[i], order.count == 0);
        nn_dtype dtype = step_at(e, source)->dtype;
        bool is_mixed = nn_dtype_is_float(dtype) && nn_dtype_is_float(self->dtype);
        operands[i] = cast_to(e->w, order.count ? arranged(e, source, order) : plain(e, source),
                              dtype, is_mixed ? self->dtype : dtype);
    }
    return order;
}

static const struct {
    const char *formula; // or NULL for an instruction
    nn_opcode instruction;
    const char *op_type;
} maps[] = {
    {NULL, NN_INSTR_SELECT, "Where"},
    {NULL, NN_INSTR_ADD, "Add"},
    {NULL, NN_INSTR_SUB, "Sub"},
    {NULL, NN_INSTR_MUL, "Mul"},
    {NULL, NN_INSTR_DIV, "Div"},
    {NULL, NN_INSTR_MIN, "Min"},
    {NULL, NN_INSTR_MAX, "Max"},
    {NULL, NN_INSTR_NEG, "Neg"},
    {NULL, NN_INSTR_ABS, "Abs"},
    {NULL, NN_INSTR_EQUAL, "Equal"},
    {NULL, NN_INSTR_NOT_EQUAL, "Equal"},
    {NULL, NN_INSTR_LESS, "Less"},
    {NULL, NN_INSTR_LESS_EQUAL, "LessOrEqual"},
    {NULL, NN_INSTR_AND, "And"},
    {NULL, NN_INSTR_OR, "Or"},
    {NULL, NN_INSTR_XOR, "Xor"},
    {NULL, NN_INSTR_FLOOR, "Floor"},
    {NULL, NN_INSTR_ROUND, "Round"},
    {NULL, NN_INSTR_SQRT, "Sqrt"},
    {NULL, NN_INSTR_LDEXP, "Mul"},
    {NULL, NN_INSTR_EXPONENT, "Log"},
    {NULL, NN_INSTR_EXP, "Exp"},
    {NULL, NN_INSTR_LOG, "Log"},
    {NULL, NN_INSTR_EXPM1, "Exp"},
    {NULL, NN_INSTR_LOG1P, "Log"},
    {NULL, NN_INSTR_SIN, "Sin"},
    {NULL, NN_INSTR_COS, "Cos"},
    {NULL, NN_INSTR_ATAN, "Atan"},
    {NULL, NN_INSTR_TANH, "Tanh"},
    {NULL, NN_INSTR_ERF, "Erf"},
    {NULL, NN_INSTR_POW, "Pow"},
    {NULL, NN_INSTR_FMOD, "Mod"},
    {"relu", 0, "Relu"},
    {"leaky_relu", 0, "PRelu"},
    {"sigmoid", 0, "Sigmoid"},
    {"silu", 0, "Sigmoid"},
    {"softplus", 0, "Softplus"},
    {"gelu", 0, "Gelu"},
    {"gelu_tanh", 0, "Gelu"},
    {"ceil", 0, "Ceil"},
    {"tan", 0, "Tan"},
    {"asin", 0, "Asin"},
    {"acos", 0, "Acos"},
    {"sinh", 0, "Sinh"},
    {"cosh", 0, "Cosh"},
    {"asinh", 0, "Asinh"},
    {"acosh", 0, "Acosh"},
    {"atanh", 0, "Atanh"},
    {"exp2", 0, "Exp"},
    {"log2", 0, "Log"},
};

const char *map_type(const nn_operation *op)
{
    for (int32_t i = 0; i < COUNT_OF(maps) && !op->kernel; i++)
        if (maps[i].formula ? strcmp(maps[i].formula, op->name) == 0
                            : (int32_t)maps[i].instruction == op->instruction)
            return maps[i].op_type;
    return NULL;
}

static const char *with_number(writer *w, const char *op_type, const char *name, nn_dtype dtype,
                               double value)
{
    return NODE(w, op_type, name, number_constant(w, dtype, (nn_number){.real = value}));
}

// 2 to an i32 power, which is clipped to the dtype's normal numbers. Pow need not be exact.
static const char *power_of_two(writer *w, const char *exponent, nn_dtype dtype)
{
    nn_dtype wide = dtype == NN_F64 ? NN_F64 : NN_F32;
    int32_t most = nn_dtype_info_of(wide)->max_exponent - 1;
    nn_array table = {
        .shape = NN_SHAPE(2 * most), .dtype = wide, .bytes = 2 * most * nn_dtype_size(wide)};
    void *powers = region_allocate(&w->memory, table.bytes, 1);
    for (int32_t i = 0; powers && i < 2 * most; i++) {
        if (wide == NN_F64)
            ((double *)powers)[i] = ldexp(1, i + 1 - most);
        else
            ((float *)powers)[i] = ldexpf(1, i + 1 - most);
    }
    table.data = powers;
    const char *place = NODE(w, "Add", exponent, number_constant(w, NN_I32, (nn_number){most - 1}));
    place = NODE(w, "Clip", place, number_constant(w, NN_I32, (nn_number){0}),
                 number_constant(w, NN_I32, (nn_number){2 * most - 1}));
    return cast_to(w, NODE(w, "Gather", add_constant(w, table), place), wide, dtype);
}

// floor(log2 |x|): the nearest exponent, or the one below.
static const char *exponent_of(writer *w, const char *x, nn_dtype dtype)
{
    const char *size = NODE(w, "Abs", x);
    const char *nearest =
        NODE(w, "Round", with_number(w, "Mul", NODE(w, "Log", size), dtype, M_LOG2E));
    nearest = with_number(w, "Min", nearest, dtype, nn_dtype_info_of(dtype)->max_exponent - 1);
    nearest = cast_to(w, nearest, dtype, NN_I32);
    const char *is_above = NODE(w, "Less", size, power_of_two(w, nearest, dtype));
    return NODE(w, "Sub", nearest, cast_to(w, is_above, NN_BOOL, NN_I32));
}

// A convolution with its bias, or nothing.
static written biased_convolution(exporter *e, int32_t index)
{
    const traced *self = step_at(e, index);
    if (self->op.instruction != NN_INSTR_ADD)
        return named(NULL);
    const traced *sum = step_at(e, self->inputs[0]);
    int32_t bias = before_broadcast(e, self->inputs[1], true);
    bool fits = (is_named(sum, "conv") || is_named(sum, "conv_input_grad")) &&
                step_at(e, bias)->dtype == sum->dtype &&
                shapes_equal(step_at(e, bias)->shape, NN_SHAPE(sum->shape.sizes[3]));
    return fits ? convolution_with(e, self->inputs[0], plain(e, bias)) : named(NULL);
}

written translate_map(exporter *e, int32_t index)
{
    writer *w = e->w;
    const traced *self = step_at(e, index);
    written result = biased_convolution(e, index);
    if (result.name)
        return result;
    const char *operands[3] = {"", "", ""};
    result.order = map_operands(e, index, operands);
    if (self->op.instruction == NN_INSTR_SELECT &&
        self->dtype == NN_BOOL) { // ONNX Runtime has none
        const char *otherwise = NODE(w, "And", NODE(w, "Not", operands[0]), operands[2]);
        result.name = NODE(w, "Or", NODE(w, "And", operands[0], operands[1]), otherwise);
        return result;
    }
    if (self->op.instruction == NN_INSTR_EXPONENT) {
        result.name = exponent_of(w, operands[0], step_at(e, self->inputs[0])->dtype);
        return result;
    }
    if (self->op.instruction == NN_INSTR_LDEXP)
        operands[1] = power_of_two(w, operands[1], self->dtype);
    const char *op_type = map_type(&self->op);
    if (self->op.instruction >= NN_INSTR_AND && self->op.instruction <= NN_INSTR_XOR &&
        self->dtype != NN_BOOL)
        op_type = text_of(text_format(&w->memory, "Bitwise%s", op_type));
    if (is_named(self, "log1p") || is_named(self, "exp2"))
        operands[0] = is_named(self, "exp2")
                          ? with_number(w, "Mul", operands[0], self->dtype, M_LN2)
                          : with_number(w, "Add", operands[0], self->dtype, 1);
    result.name = add_node(w, op_type, operands, self->op.input_count);
    if (self->op.instruction == NN_INSTR_FMOD)
        set_integer(w, "fmod", 1);
    else if (is_named(self, "gelu_tanh"))
        set_text(w, "approximate", "tanh");
    else if (is_named(self, "not_equal"))
        result.name = NODE(w, "Not", result.name);
    else if (is_named(self, "silu"))
        result.name = NODE(w, "Mul", operands[0], result.name);
    else if (is_named(self, "expm1"))
        result.name = with_number(w, "Sub", result.name, self->dtype, 1);
    else if (is_named(self, "log2"))
        result.name = with_number(w, "Mul", result.name, self->dtype, M_LOG2E);
    return result;
}

// A plain number is rounded only once, to the dtype that it is cast to.
written translate_cast(exporter *e, int32_t index)
{
    int32_t source = input_of(e, index, 0);
    nn_dtype dtype = step_at(e, index)->dtype;
    if (is_scalar(step_at(e, source)) && nn_dtype_is_float(dtype))
        return named(scalar_tensor(e, source, dtype));
    written value = e->values[source];
    return (written){
        .name = value.name ? cast_to(e->w, value.name, step_at(e, source)->dtype, dtype) : NULL,
        .order = value.order};
}
