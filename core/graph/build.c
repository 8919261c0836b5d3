// What an op's builder uses: checking handles, adding nodes, failing with the op's name.
#include "graph/context.h"

call call_begin(nn_context *nn, const char *name)
{
    if (!nn)
        return (call){0};
    refuse_host_op(nn);
    call c = {nn, ++nn->level, nn->call_level, nn->call_name};
    nn->call_level = c.level;
    if (!name || !nn->call_name)
        nn->call_name = name;
    return c;
}

nn_status call_return_all(call c, nn_tensor *results, int32_t count)
{
    if (!c.nn)
        return NN_ERROR_HANDLE;
    level_end(c.nn, c.level, results, count);
    c.nn->call_level = c.outer_level;
    c.nn->call_name = c.outer_name;
    return c.nn->error.code;
}

nn_status call_end(call c)
{
    return call_return_all(c, NULL, 0);
}

nn_tensor call_return(call c, nn_tensor result)
{
    if (!checked_slot(c.nn, result))
        return call_abandon(c);
    call_return_all(c, &result, 1);
    return result;
}

nn_tensor call_abandon(call c)
{
    call_end(c);
    return invalid_tensor(c.nn);
}

nn_tensor call_fail(call c, nn_status code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (c.nn)
        error_set_list(&c.nn->error, code, c.nn->call_name, format, arguments);
    va_end(arguments);
    return call_abandon(c);
}

nn_status fail(nn_context *nn, nn_status code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (nn)
        code = error_set_list(&nn->error, code, nn->call_name, format, arguments);
    va_end(arguments);
    return code;
}

bool is_tracing(const nn_context *nn)
{
    return nn && (nn->tracing || nn->body_depth > 0);
}

// Notes which ops are near a new node, and offers it to the table of rewrites.
static inline void finish_node(nn_context *nn, node *made, uint64_t behind)
{
    uint64_t own = op_bit(made->op);
    made->nearby = op_hides_inputs(made->op) ? own : own | behind;
    if (nn->rewrites.roots & own)
        nn->rewrites.apply(nn, made, own | behind);
}

static node *create_from_handles(nn_context *nn, const op_def *op, const tensor_type *results,
                                 int32_t result_count, const nn_tensor *inputs, int32_t input_count,
                                 const nn_number *attributes, int32_t attribute_count)
{
    for (int32_t i = 0; i < input_count; i++)
        if (!node_of(nn, inputs[i]))
            return NULL;
    node *made =
        node_create(nn, op, results, result_count, NULL, input_count, attributes, attribute_count);
    if (!made)
        return NULL;
    uint64_t behind = 0;
    for (int32_t i = 0; i < input_count; i++) {
        const handle_slot *slot = &nn->slots.items[inputs[i].slot]; // checked above
        made->inputs[i] =
            node_retain(slot->variable ? variable_value(nn, slot->variable) : slot->value);
        behind |= made->inputs[i]->nearby;
    }
    finish_node(nn, made, behind);
    return made;
}

nn_tensor add_node(nn_context *nn, const op_def *op, tensor_type type, const nn_tensor *inputs,
                   int32_t input_count, const nn_number *attributes, int32_t attribute_count)
{
    node *made =
        create_from_handles(nn, op, &type, 1, inputs, input_count, attributes, attribute_count);
    return made ? handle_create(nn, made, NULL, nn->level) : invalid_tensor(nn);
}

nn_tensor add_alias(nn_context *nn, const op_def *op, nn_tensor x)
{
    const node *input = node_of(nn, x);
    return input ? add_node(nn, op, input->type, &x, 1, NULL, 0) : invalid_tensor(nn);
}

nn_tensor result_of(nn_context *nn, node *producer, int32_t index)
{
    if (!producer || producer->result_count == 1)
        return handle_of(nn, producer);
    nn_number number = {.integer = index};
    node *part =
        node_create(nn, &op_output, &producer->results[index], 1, &producer, 1, &number, 1);
    if (part)
        finish_node(nn, part, producer->nearby);
    return handle_create(nn, part, NULL, nn->level);
}

void add_node_with_results(nn_context *nn, const op_def *op, const tensor_type *results,
                           int32_t result_count, const nn_tensor *inputs, int32_t input_count,
                           const nn_number *attributes, int32_t attribute_count, nn_tensor *outputs)
{
    node *producer = create_from_handles(nn, op, results, result_count, inputs, input_count,
                                         attributes, attribute_count);
    for (int32_t i = 0; i < result_count; i++)
        outputs[i] = result_of(nn, producer, i);
    node_release(nn, producer);
}

static nn_tensor add_number(nn_context *nn, const op_def *op, nn_dtype dtype, nn_number value,
                            bool weak)
{
    node *made = node_create(nn, op, &(tensor_type){.dtype = dtype}, 1, NULL, 0, &value, 1);
    if (!made)
        return invalid_tensor(nn);
    made->weak = weak;
    return handle_create(nn, made, NULL, nn->level);
}

nn_tensor add_scalar(nn_context *nn, nn_dtype dtype, nn_number value, bool weak)
{
    return add_number(nn, &op_scalar, dtype, value, weak);
}

nn_tensor add_literal(nn_context *nn, nn_dtype dtype, nn_number value, bool weak)
{
    return add_number(nn, &op_literal, dtype, value, weak);
}

nn_tensor take_draw(nn_context *nn, nn_tensor *earlier_draws)
{
    *earlier_draws = invalid_tensor(nn);
    if (!is_usable(nn))
        return invalid_tensor(nn);
    int64_t count = nn->samples.count > 0 ? nn->samples.count : 1;
    if (nn->planning || count > INT32_MAX - nn->draws) {
        fail(nn, NN_ERROR_STATE,
             nn->planning ? "a custom op cannot draw random numbers: pass them in as an input"
                          : "too many random draws with no run in between");
        return invalid_tensor(nn);
    }
    *earlier_draws = add_scalar(nn, NN_I32, (nn_number){.integer = nn->draws}, false);
    nn->draws += (int32_t)count;
    return handle_of(nn, node_of(nn, nn->random_state));
}

nn_tensor sample_number(const nn_context *nn)
{
    return nn && nn->samples.count > 0 ? nn->samples.number : NN_NO_TENSOR;
}
