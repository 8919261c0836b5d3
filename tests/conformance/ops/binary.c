// Element-wise ops of two or three tensors: their arithmetic, broadcasting and promotion.
#include "families.h"
#include "harness/op.h"

#include <math.h>

typedef enum result_dtype { PROMOTED, FLOATING, TRUTH } result_dtype;

typedef struct binary {
    const char *name;
    nn_tensor (*op)(nn_tensor a, nn_tensor b);
    // `type` is the dtype that the op computes in.
    double (*reference)(double a, double b, nn_dtype type);
    uint32_t dtypes;
    result_dtype result;
    int order;
    double ulps;
    const char *const *calls;
    nn_tensor (*with_number)(nn_tensor a, double b); // in place of `op`
} binary;

#define FORMULA(name, expression)                                                                  \
    static double name(double a, double b, nn_dtype type)                                          \
    {                                                                                              \
        bool by_zero = b == 0 && !nn_dtype_is_float(type);                                         \
        (void)by_zero;                                                                             \
        return (expression);                                                                       \
    }

static double python_remainder(double a, double b)
{
    double rest = fmod(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

static double python_quotient(double a, double b)
{
    if (b == 0)
        return a / b;
    double rest = fmod(a, b);
    return rint((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0));
}

FORMULA(add, a + b)
FORMULA(subtract, a - b)
FORMULA(multiply, (a) * (b))
FORMULA(divide, a / b)
FORMULA(power, pow(a, b))
FORMULA(floor_divide, by_zero ? 0 : python_quotient(a, b))
FORMULA(modulo, by_zero ? 0 : python_remainder(a, b))
FORMULA(trunc_divide, by_zero ? 0 : trunc(type == NN_F32 ? (float)(a / b) : a / b))
FORMULA(trunc_modulo, by_zero ? 0 : fmod(a, b))
FORMULA(minimum, a < b || isnan(a) ? a : b)
FORMULA(maximum, a > b || isnan(a) ? a : b)
FORMULA(angle, atan2(a, b))
FORMULA(equal, a == b)
FORMULA(not_equal, a != b)
FORMULA(less, a < b)
FORMULA(less_equal, a <= b)
FORMULA(greater, a > b)
FORMULA(greater_equal, a >= b)
FORMULA(both, a != 0 && b != 0)
FORMULA(either, a != 0 || b != 0)
FORMULA(just_one, (a != 0) != (b != 0))
FORMULA(common_bits, (double)((int64_t)a &(int64_t)b))
FORMULA(all_bits, (double)((int64_t)a | (int64_t)b))
FORMULA(different_bits, (double)((int64_t)a ^ (int64_t)b))
FORMULA(shift_left,
        b<0 || b> 63 ? 0 : (double)nn_dtype_wrap(type, (int64_t)((uint64_t)(int64_t)a << (int)b)))
FORMULA(shift_right, floor(ldexp(a, b < 0 ? -64 : -(int)b)))

#define EDGES "31x1:edges 31:edges values"
#define MIXED                                                                                      \
    "5:i32 5 once", "5:u8 5:i32 once", "5:bool 5:u8 once", "5:bf16 5:f16 once", "5:f64 5 once",    \
        "5:f16 scalar:f64 once", "5:i64 scalar:bf16 once", "5:i32 scalar:i64 once"

// The map kernel's own shapes: around vector widths, tiles and workgroups, and in every rank.
static const char *const map_calls[] = {
    "3x7 3x7", "2x1x3 4x1", "scalar scalar", "scalar 5", "1 1", "0x3 3", "2x0 1", "15 15", "16 16",
    "17 17", "63 63", "65 1", "255 255", "256 256", "257 257", "1023 1023", "1025 1025",
    "4099 4099", "*33x65 65", "33x65 33x1", "513x3 3", "257x2 257x1",
    "2x3x1x2x1x3x2x2 3x2x1x2x1x1x2", "5x6x7x8 6x1x1", "100003 100003", "263x257 257", "3x30011 3x1",
    "4x19x31x33 19x1x1",
    // Large enough for copies on any device, with and without vectors.
    "2052x1060 1060", "1096x1021 1096x1", EDGES, MIXED, NULL};
static const char *const plain_calls[] = {"3x7 3x7", "2x1x3 4x1", "scalar 5", EDGES, MIXED, NULL};
static const char *const ratio_calls[] = {"3x7:-9~9 3x7:1~3",
                                          "2x1x3:-9~9 4x1:-4~-1 floats",
                                          "41:-30~30 41:-6~7 integers",
                                          "517:wide 517:wide values",
                                          EDGES,
                                          "5:i32 5:1~2 once",
                                          NULL};
static const char *const power_calls[] = {"3x7:0.3~3 3x7 floats",
                                          "2x1x3:0.3~3 4x1 floats",
                                          "9x1:-4~5 7:0~7 integers",
                                          "7x1:-3~0 6=-3,-2,0,1,2,5 values floats",
                                          "31x1:edges 31:edges values floats",
                                          NULL};
static const char *const logic_calls[] = {"3x7:ties 7:ties", EDGES, "9:i32:ties 9:ties once",
                                          "2:i32=16777217,1 2:i32=16777216,1 once", NULL};
static const char *const bit_calls[] = {"3x7:-200~200 7:-200~200", "5:u8 5:i32 once",
                                        "5:bool 5:u8 once", NULL};
static const char *const shift_calls[] = {
    "9x1:-200~200 14=-1,0,1,2,7,8,30,31,32,33,62,63,64,100", "5:u8 5:i32=0,9,3 once",
    "3x1:i32=2147483647,-2147483648,-1 4:i32=0,1,30,31 once", NULL};
static const char *const number_calls[] = {"3x7 b=0.1", "5 b=-3.5", "31:edges b=2.5 values", NULL};
static const char *const exponent_calls[] = {"3x7 b=0",
                                             "3x7 b=1",
                                             "3x7 b=2",
                                             "3x7 b=3",
                                             "5 b=7",
                                             "9:0.4~2 b=-1",
                                             "9:0.4~2 b=-2",
                                             "9:0.4~2 b=0.5",
                                             "9:0.4~2 b=-0.5",
                                             "9:0.4~2 b=2.3",
                                             "31:edges b=2 values",
                                             "31:edges b=-3 values",
                                             "31:edges b=1.5 values",
                                             NULL};

#define OP(name) #name, nn_##name
#define WITH_NUMBER(name) #name, .with_number = nn_##name, .reference

static const binary binaries[] = {
    {OP(add), add, ANY_DTYPE, PROMOTED, 2, 1, map_calls},
    {OP(sub), subtract, NUMBERS, PROMOTED, 2, 1, plain_calls},
    {OP(mul), multiply, ANY_DTYPE, PROMOTED, 2, 1, plain_calls},
    {OP(div), divide, NUMBERS, FLOATING, 2, 3, ratio_calls},
    {OP(pow), power, NUMBERS, PROMOTED, 2, 4, power_calls},
    {OP(floor_div), floor_divide, NUMBERS, PROMOTED, 1, 3, ratio_calls},
    {OP(mod), modulo, NUMBERS, PROMOTED, 2, 4, ratio_calls},
    {OP(trunc_div), trunc_divide, NUMBERS, PROMOTED, 1, 3, ratio_calls},
    {OP(fmod), trunc_modulo, NUMBERS, PROMOTED, 2, 4, ratio_calls},
    {OP(minimum), minimum, ANY_DTYPE, PROMOTED, 2, 0, plain_calls},
    {OP(maximum), maximum, ANY_DTYPE, PROMOTED, 2, 0, plain_calls},
    {OP(atan2), angle, NUMBERS, FLOATING, 2, 8, ratio_calls},
    {OP(equal), equal, ANY_DTYPE, TRUTH, 0, 0, logic_calls},
    {OP(not_equal), not_equal, ANY_DTYPE, TRUTH, 0, 0, logic_calls},
    {OP(less), less, ANY_DTYPE, TRUTH, 0, 0, logic_calls},
    {OP(less_equal), less_equal, ANY_DTYPE, TRUTH, 0, 0, logic_calls},
    {OP(greater), greater, ANY_DTYPE, TRUTH, 0, 0, logic_calls},
    {OP(greater_equal), greater_equal, ANY_DTYPE, TRUTH, 0, 0, logic_calls},
    {OP(and), both, ANY_DTYPE, TRUTH, 0, 0, logic_calls},
    {OP(or), either, ANY_DTYPE, TRUTH, 0, 0, logic_calls},
    {OP(xor), just_one, ANY_DTYPE, TRUTH, 0, 0, logic_calls},
    {OP(bitwise_and), common_bits, ANY_DTYPE & ~FLOATS, PROMOTED, 0, 0, bit_calls},
    {OP(bitwise_or), all_bits, ANY_DTYPE & ~FLOATS, PROMOTED, 0, 0, bit_calls},
    {OP(bitwise_xor), different_bits, ANY_DTYPE & ~FLOATS, PROMOTED, 0, 0, bit_calls},
    {OP(bitwise_left_shift), shift_left, INTEGERS, PROMOTED, 0, 0, shift_calls},
    {OP(bitwise_right_shift), shift_right, INTEGERS, PROMOTED, 0, 0, shift_calls},
    {WITH_NUMBER(add_scalar) = add, NUMBERS, FLOATING, 2, 1, number_calls},
    {WITH_NUMBER(sub_scalar) = subtract, NUMBERS, FLOATING, 2, 1, number_calls},
    {WITH_NUMBER(mul_scalar) = multiply, NUMBERS, FLOATING, 2, 1, number_calls},
    {WITH_NUMBER(div_scalar) = divide, NUMBERS, FLOATING, 2, 3, number_calls},
    {WITH_NUMBER(pow_scalar) = power, FLOATS, FLOATING, 3, 6, exponent_calls},
};

static nn_tensor build_binary(const call *call, const nn_tensor *x)
{
    const binary *row = call->data;
    return row->op ? row->op(x[0], x[1]) : row->with_number(x[0], option(call, "b", 0));
}

// An operand as the op sees it. Finite differences move f32 values by less than f32 can hold.
static double converted(array x, const cursor *place, nn_dtype dtype)
{
    double value = value_at(x, place);
    return x.dtype == dtype || (x.shape.rank == 0 && is_narrow_float(dtype))
               ? value
               : round_to(dtype, value);
}

// The core's stand-in for pow loses accuracy as the exponent grows, and that for fmod is exact only
// up to a quotient. docs/ops.md states both.
static void allow_for_lowering(const call *call, double a, double b, nn_dtype type,
                               double *magnitude)
{
    const binary *row = call->data;
    if (row->reference == power && is_lowered(call->nn, NN_INSTR_POW, type))
        *magnitude *= 1 + fmin(fabs(b * log(fabs(a))), 0.35 * fabs(b)) / row->ulps;
    if ((row->op == nn_mod || row->op == nn_fmod) && is_lowered(call->nn, NN_INSTR_FMOD, type) &&
        fabs(a / b) > (type == NN_F64 ? 0x1p150 : 0x1p60))
        *magnitude = fabs(b) / epsilon_of(type);
}

static array binary_reference(const call *call, const array *x)
{
    const binary *row = call->data;
    array a = x[0];
    array b = x[1];
    if (row->with_number) {
        b = new_array(floating(a.dtype), NN_SCALAR_SHAPE);
        b.values[0] = round_to(a.dtype == NN_F64 ? NN_F64 : NN_F32, option(call, "b", 0));
    }
    nn_dtype type = row->result == FLOATING ? floating(promoted(a, b)) : promoted(a, b);
    array y = new_sums(row->result == TRUTH ? NN_BOOL : type, broadcast_shape(a.shape, b.shape), 1);
    nn_dtype computed = is_narrow_float(type) ? NN_F32 : type;
    FOR_EACH(place, y.shape)
    {
        double first = converted(a, &place, type);
        double second = converted(b, &place, type);
        add_term(y, place.flat, row->reference(first, second, computed));
        if (nn_dtype_is_float(type))
            allow_for_lowering(call, first, second, computed, &y.magnitudes[place.flat]);
    }
    return y;
}

// ---- Other ops ----------------------------------------------------------------------------------

static nn_tensor build_where(const call *call, const nn_tensor *x)
{
    (void)call;
    return nn_where(x[0], x[1], x[2]);
}

static array where_reference(const call *call, const array *x)
{
    (void)call;
    array y = new_array(promoted(x[1], x[2]),
                        broadcast_shape(x[0].shape, broadcast_shape(x[1].shape, x[2].shape)));
    FOR_EACH(place, y.shape)
    y.values[place.flat] = value_at(x[value_at(x[0], &place) != 0 ? 1 : 2], &place);
    return y;
}

static nn_tensor build_clip(const call *call, const nn_tensor *x)
{
    if (!op_is(call, "scalar"))
        return nn_clip(x[0], x[1], x[2]);
    return nn_clip_scalar(x[0], option(call, "low", -INFINITY), option(call, "high", INFINITY));
}

static array clip_reference(const call *call, const array *x)
{
    double low = option(call, "low", -INFINITY);
    double high = option(call, "high", INFINITY);
    array y = copy_of(x[0]);
    FOR_EACH(place, y.shape)
    {
        double *value = &y.values[place.flat];
        *value = maximum(*value, x[1].values ? value_at(x[1], &place) : low, y.dtype);
        *value = minimum(*value, x[2].values ? value_at(x[2], &place) : high, y.dtype);
    }
    return y;
}

static nn_tensor build_prelu(const call *call, const nn_tensor *x)
{
    (void)call;
    return nn_prelu(x[0], x[1]);
}

static array prelu_reference(const call *call, const array *x)
{
    (void)call;
    array y = copy_of(x[0]);
    FOR_EACH(place, y.shape)
    if (y.values[place.flat] < 0)
        y.values[place.flat] *= x[1].values[x[1].count > 1 ? place.at[1] : 0];
    return y;
}

static nn_tensor build_inversion(const call *call, const nn_tensor *x)
{
    (void)call;
    return nn_bitwise_not(x[0]);
}

static array inversion_reference(const call *call, const array *x)
{
    array y = copy_of(x[0]);
    for (int64_t i = 0; i < y.count; i++)
        y.values[i] = call->dtype == NN_BOOL ? 1 - y.values[i] : -1 - y.values[i];
    return y;
}

static const op_row rows[] = {
    {"bitwise_not", build_inversion, inversion_reference, ANY_DTYPE & ~FLOATS, 0, 0,
     CALLS("3x7:-200~200")},
    {"where", build_where, where_reference, ANY_DTYPE, 2, 0,
     CALLS("3x7:bool 3x7 3x7", "2x1x3:bool 4x1 scalar", "31:bool 31:edges 31x1:edges values",
           "5:bool 5:i32 5 once")},
    {"clip", build_clip, clip_reference, NUMBERS, 2, 0,
     CALLS("3x7 3x7 3x7", "3x7 7 none", "3x7 none scalar", "31x31:edges 31x1:edges 31=3 values")},
    {"clip_scalar", build_clip, clip_reference, FLOATS, 2, 0,
     CALLS("3x7 low=-0.5 high=1", "3x7 low=0.25", "31:edges low=-1 high=2 values")},
    {"prelu", build_prelu, prelu_reference, FLOATS, 3, 1,
     CALLS("2x3x4 3", "4x5 5", "7 1", "2x3x2x2 1")},
};

void add_binary_cases(void)
{
    for (const binary *row = binaries; row < binaries + COUNT(binaries); row++)
        add_ops("binary",
                &(op_row){row->name, build_binary, binary_reference, row->dtypes, row->order,
                          row->ulps, row->calls, .data = row},
                1);
    add_ops("binary", rows, COUNT(rows));
}
