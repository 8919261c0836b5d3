// The update formulas. Each variable's update is one node, which the planner expands and fuses, so
// that a loop that builds its graph anew at each step spends almost nothing on it.
#include "train/optimizer.h"

// The attributes of an update, all reals.
enum { DECAY, MOMENTUM, BETA1, BETA2, ALPHA, EPSILON, NESTEROV, CENTERED, POSITION, SETTING_COUNT };

// Its inputs. The results are the variable's next value, and then the moments'.
enum { VARIABLE, GRADIENT, FACTORS, MOMENTS };

// What a formula works on, in one dtype. It changes `value` and the moments.
typedef struct update {
    nn_tensor value;
    nn_tensor gradient;
    nn_tensor factors; // the rate, except in Adam
    nn_tensor *moments;
    double setting[SETTING_COUNT];
} update;

typedef struct update_op {
    op_def def;
    void (*formula)(update *u);
    bool decays_by_itself; // otherwise weight decay is L2, added to the gradient
} update_op;

// Moves an average towards a new observation.
static nn_tensor tracked(nn_tensor average, nn_tensor observed, double smoothing)
{
    return nn_add(times(average, smoothing), times(observed, 1 - smoothing));
}

static void descend(update *u, nn_tensor rate, nn_tensor direction)
{
    u->value = nn_sub(u->value, nn_mul(rate, direction));
}

static void sgd(update *u)
{
    double momentum = u->setting[MOMENTUM];
    nn_tensor direction = u->gradient;
    if (momentum != 0)
        direction = u->moments[0] = nn_add(times(u->moments[0], momentum), u->gradient);
    if (u->setting[NESTEROV] != 0)
        direction = nn_add(u->gradient, times(direction, momentum));
    descend(u, u->factors, direction);
}

static void adagrad(update *u)
{
    u->moments[0] = nn_add(u->moments[0], nn_mul(u->gradient, u->gradient));
    descend(u, u->factors, nn_div(u->gradient, plus(nn_sqrt(u->moments[0]), u->setting[EPSILON])));
}

static void rmsprop(update *u)
{
    nn_tensor *moment = u->moments;
    nn_tensor variance = *moment =
        tracked(*moment, nn_mul(u->gradient, u->gradient), u->setting[ALPHA]);
    if (u->setting[CENTERED] != 0) {
        moment++;
        *moment = tracked(*moment, u->gradient, u->setting[ALPHA]);
        // Rounding can take the difference below zero.
        variance = nn_sub(variance, nn_mul(*moment, *moment));
        variance = nn_maximum(variance, literal(variance, 0));
    }
    nn_tensor direction = nn_div(u->gradient, plus(nn_sqrt(variance), u->setting[EPSILON]));
    if (u->setting[MOMENTUM] != 0) {
        moment++;
        direction = *moment = nn_add(times(*moment, u->setting[MOMENTUM]), direction);
    }
    descend(u, u->factors, direction);
}

// ---- Adam ---------------------------------------------------------------------------------------

// The rows of Adam's factors, which have a column for each member of the group:
// rate / (1 - beta1^t), 1 / sqrt(1 - beta2^t), and 1 - rate * weight decay.
enum { STEP_SIZE, CORRECTION, SHRINKAGE, FACTOR_COUNT };

static nn_tensor bias_correction(nn_tensor step, double beta)
{
    return beta == 0 ? nn_ones_like(step) : nn_neg(nn_expm1(times(step, log(beta))));
}

// Everything is broadcast first, so that all the factors are one kernel and one buffer.
static void factors_decompose(const op_args *a, nn_tensor *outputs)
{
    const tensor_type *type = &a->result[0];
    nn_tensor rate = expanded(a->input[0], type->shape);
    nn_tensor step = plus(nn_cast(expanded(a->input[1], type->shape), type->dtype), 1);
    nn_tensor row = expanded(positions(a->nn, NN_SHAPE(FACTOR_COUNT, 1)), type->shape);
    nn_tensor step_size = nn_div(rate, bias_correction(step, a->attribute[BETA1].real));
    nn_tensor correction = nn_rsqrt(bias_correction(step, a->attribute[BETA2].real));
    nn_tensor shrinkage = one_minus(times(rate, a->attribute[DECAY].real));
    nn_tensor rest =
        nn_where(nn_equal(row, integer_literal(row, CORRECTION)), correction, shrinkage);
    outputs[0] = nn_where(nn_equal(row, integer_literal(row, STEP_SIZE)), step_size, rest);
}

static nn_tensor factor(const update *u, int64_t row)
{
    nn_tensor one = sliced(sliced(u->factors, 0, row, 1), 1, (int64_t)u->setting[POSITION], 1);
    return reshaped(one, NN_SCALAR_SHAPE);
}

static void adam(update *u)
{
    u->moments[0] = tracked(u->moments[0], u->gradient, u->setting[BETA1]);
    u->moments[1] = tracked(u->moments[1], nn_mul(u->gradient, u->gradient), u->setting[BETA2]);
    nn_tensor deviation = nn_mul(nn_sqrt(u->moments[1]), factor(u, CORRECTION));
    descend(u, factor(u, STEP_SIZE), nn_div(u->moments[0], plus(deviation, u->setting[EPSILON])));
}

static void adamw(update *u)
{
    if (u->setting[DECAY] != 0)
        u->value = nn_mul(u->value, factor(u, SHRINKAGE));
    adam(u);
}

// ---- The nodes ----------------------------------------------------------------------------------

static void update_decompose(const op_args *a, nn_tensor *outputs)
{
    const update_op *op = (const update_op *)a->op;
    update u = {.value = a->input[VARIABLE],
                .gradient = a->input[GRADIENT],
                .factors = cast_like(a->input[FACTORS], a->input[GRADIENT]),
                .moments = outputs + 1};
    for (int32_t i = 0; i < SETTING_COUNT; i++)
        u.setting[i] = a->attribute[i].real;
    for (int32_t i = MOMENTS; i < a->input_count; i++)
        u.moments[i - MOMENTS] = a->input[i];
    if (u.setting[DECAY] != 0 && !op->decays_by_itself)
        u.gradient = nn_add(u.gradient, times(u.value, u.setting[DECAY]));
    op->formula(&u);
    outputs[0] = u.value;
}

#define UPDATE(function) .def = {COMPOSITE_OP(#function, update_decompose)}, .formula = (function)

static const update_op updates[] = {
    [NN_SGD] = {UPDATE(sgd)},
    [NN_ADAM] = {UPDATE(adam)},
    [NN_ADAMW] = {UPDATE(adamw), .decays_by_itself = true},
    [NN_ADAGRAD] = {UPDATE(adagrad)},
    [NN_RMSPROP] = {UPDATE(rmsprop)},
};

static void write_settings(const nn_optimizer_options *options, int32_t position,
                           nn_number *attributes)
{
    attributes[DECAY] = real(options->weight_decay);
    attributes[MOMENTUM] = real(options->momentum);
    attributes[BETA1] = real(options->beta1);
    attributes[BETA2] = real(options->beta2);
    attributes[ALPHA] = real(options->alpha);
    attributes[EPSILON] = real(options->epsilon);
    attributes[NESTEROV] = real(options->nesterov);
    attributes[CENTERED] = real(options->centered);
    attributes[POSITION] = real(position);
}

int32_t moment_names(nn_rule rule, const nn_optimizer_options *options, const char **names)
{
    int32_t count = 0;
    if (rule == NN_ADAM || rule == NN_ADAMW) {
        names[count++] = "exp_avg";
        names[count++] = "exp_avg_sq";
        return count;
    }
    if (rule == NN_ADAGRAD || rule == NN_RMSPROP)
        names[count++] = rule == NN_ADAGRAD ? "sum" : "square_avg";
    if (options->centered)
        names[count++] = "grad_avg";
    if (options->momentum != 0)
        names[count++] = "momentum_buffer";
    return count;
}

nn_tensor group_factors(nn_rule rule, const parameter_group *group, nn_tensor rate)
{
    static const op_def op = {COMPOSITE_OP("adam_factors", factors_decompose)};
    if (rule != NN_ADAM && rule != NN_ADAMW)
        return rate;
    nn_number attributes[SETTING_COUNT];
    write_settings(&group->options, 0, attributes);
    tensor_type type = {nn_dtype_of(rate), NN_SHAPE(FACTOR_COUNT, nn_element_count(group->steps))};
    nn_tensor inputs[] = {rate, group->steps};
    return add_node(rate.context, &op, type, inputs, COUNT_OF(inputs), attributes, SETTING_COUNT);
}

bool rests_at_zero(nn_rule rule, const nn_optimizer_options *options)
{
    return (rule == NN_SGD || (rule == NN_ADAGRAD && options->epsilon > 0)) &&
           options->momentum == 0 && options->weight_decay == 0;
}

void build_update(nn_optimizer *self, member *trained, const gradient_rows *rows,
                  int32_t moment_count, nn_tensor factors, nn_tensor *results)
{
    nn_number attributes[SETTING_COUNT];
    write_settings(&self->groups.items[trained->group].options, trained->position, attributes);
    nn_tensor inputs[MOMENTS + MOST_MOMENTS] = {precise_value(trained, rows->places), rows->values,
                                                factors};
    tensor_type types[1 + MOST_MOMENTS] = {type_of(rows->values)};
    for (int32_t i = 0; i < moment_count; i++) {
        inputs[MOMENTS + i] = rows_of(trained->moments[i], rows->places);
        types[1 + i] = types[0];
    }
    add_node_with_results(self->nn, &updates[self->rule].def, types, 1 + moment_count, inputs,
                          MOMENTS + moment_count, attributes, SETTING_COUNT, results);
}
