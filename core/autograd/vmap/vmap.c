// nn_vmap: a function of one sample, for many.
#include "autograd/vmap/mapping.h"
#include "ops/pointwise.h"

#include <nngrad/autograd.h>

#include <inttypes.h>

static bool read_size(nn_context *nn, const nn_tensor *inputs, int32_t count, int64_t *size)
{
    nn_shape first = type_of(inputs[0]).shape;
    *size = first.sizes[0];
    for (int32_t i = 0; i < count; i++) {
        tensor_type type;
        if (!read_type(nn, inputs[i], &type))
            return false;
        if (type.shape.rank == 0)
            return REFUSE(nn, NN_ERROR_SHAPE,
                          "input %d has no axis to map: hand what all samples share to the "
                          "function through `user`",
                          i);
        if (type.shape.sizes[0] != *size)
            return REFUSE(
                nn, NN_ERROR_SHAPE,
                "the inputs must have one first size, but input 0 is %s and input %d is %s",
                shape_text(first).text, i, shape_text(type.shape).text);
    }
    return true;
}

// Calls the function with the samples numbered, so that each gets random numbers of its own.
static void call_for_sample(mapping *self, nn_function function, void *user,
                            const nn_tensor *samples, nn_tensor *outputs, int32_t output_count)
{
    nn_context *nn = self->nn;
    const sample_numbers outer = nn->samples;
    int64_t size = self->size > 0 ? self->size : 1;
    nn_tensor number = sample_of(self, nn_cast(positions(nn, NN_SHAPE(self->size)), NN_I32));
    if (outer.count > 0)
        number = nn_add(times(outer.number, (double)size), number);
    nn->samples = (sample_numbers){number, size};
    if (__builtin_mul_overflow(size, outer.count > 0 ? outer.count : 1, &nn->samples.count))
        fail(nn, NN_ERROR_SHAPE, "together with the maps around it, this has too many samples");
    call inside = call_begin(nn, NULL);
    nn->body_depth++;
    if (is_usable(nn))
        function(user, samples, outputs);
    nn->body_depth--;
    nn->samples = outer;
    nn->call_name = inside.outer_name;
    for (int32_t i = 0; i < output_count; i++)
        if (!is_given(outputs[i]))
            fail(nn, NN_ERROR_ARGUMENT, "the function did not set output %d", i);
    call_return_all(inside, outputs, output_count);
}

// A loop that draws assigns the random state, which is then a value in the sample's graph. This
// takes that back and returns it, or NN_NO_TENSOR. `pending` was assigned before, or is NULL.
static nn_tensor take_back_random_state(nn_context *nn, node *pending)
{
    variable *state = slot_of(nn->random_state)->variable;
    if (state->assigned == pending)
        return NN_NO_TENSOR;
    nn_tensor last = handle_of(nn, state->assigned);
    node_release(nn, state->assigned);
    state->assigned = pending ? node_retain(pending) : NULL;
    return last;
}

// If samples made different numbers of trips, the state goes on from the one that drew most.
static void assign_random_state(nn_context *nn, nn_tensor state)
{
    if (type_of(state).shape.rank > 1) {
        nn_tensor drawn = nn_sub(sliced(state, 1, 0, 1), sliced(nn->random_state, 0, 0, 1));
        state = nn_take(state, 0, nn_argmax(drawn, NN_ALL_AXES, false));
    }
    int32_t draws = nn->draws;
    nn_assign(nn->random_state, state);
    nn->draws = draws;
}

// `roots` has room for one more than the outputs.
static void map_function(mapping *self, nn_function function, void *user, const nn_tensor *samples,
                         nn_tensor *roots, nn_tensor *outputs, int32_t count)
{
    nn_context *nn = self->nn;
    node *pending = slot_of(nn->random_state)->variable->assigned; // what follows it holds it
    int32_t draws = nn->draws;
    call_for_sample(self, function, user, samples, roots, count);
    roots[count] = take_back_random_state(nn, pending);
    for (int32_t i = 0; i < count; i++)
        outputs[i] = roots[i] = handle_of(nn, node_of(nn, roots[i]));
    if (self->size > 0)
        map_roots(self, roots, count + 1);
    if (self->size == 0 || !is_usable(nn))
        nn->draws = draws;
    else if (is_given(roots[count]))
        assign_random_state(nn, roots[count]);
    for (int32_t i = 0; i < count; i++) {
        nn_tensor root = self->size > 0 ? roots[i] : nn_zeros_like(roots[i]);
        outputs[i] = spread(root, type_of(outputs[i]).shape.rank, self->size);
    }
}

nn_status nn_vmap(nn_function function, void *user, const nn_tensor *inputs, int32_t input_count,
                  nn_tensor *outputs, int32_t output_count)
{
    nn_context *nn = context_among(inputs, input_count);
    if (!nn || !function || !outputs || output_count < 1)
        return fail(nn, NN_ERROR_ARGUMENT, "vmap: needs a function, an input and an output");
    call c = call_begin(nn, "vmap");
    int64_t size = 0;
    size_t count = (size_t)input_count + (size_t)output_count + 1;
    nn_tensor *samples = read_size(nn, inputs, input_count, &size)
                             ? heap_allocate(&nn->memory, count, sizeof *samples)
                             : NULL;
    if (samples) {
        mapping self = mapping_begin(nn, size);
        for (int32_t i = 0; i < input_count; i++)
            samples[i] = handle_of(nn, node_of(nn, sample_of(&self, inputs[i]))); // may be released
        map_function(&self, function, user, samples, samples + input_count, outputs, output_count);
        mapping_end(&self);
    }
    heap_free(&nn->memory, samples);
    for (int32_t i = 0; i < output_count && !is_usable(nn); i++)
        outputs[i] = invalid_tensor(nn);
    return call_return_all(c, outputs, output_count);
}
