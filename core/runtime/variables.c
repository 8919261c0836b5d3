// Making variables, and the random state.
#include "runtime/variables.h"

#include "runtime/evaluate.h"
#include "runtime/run.h"

nn_tensor nn_variable(nn_tensor x)
{
    nn_context *nn = x.context;
    call c = call_begin(nn, "variable");
    nn_tensor made = variable_create(nn, x);
    const variable *self = made.slot ? slot_of(made)->variable : NULL;
    // A variable is never spoilt by a fault that turns up later.
    if (self && evaluate_apart(nn, &self->stored, 1) && self->stored->storage &&
        self->stored->storage->suspect)
        wait_for_device(nn);
    if (call_end(c) == NN_OK)
        return made;
    nn_release(made);
    return invalid_tensor(nn);
}

nn_tensor random_state_for(nn_context *nn, uint64_t seed)
{
    uint32_t words[] = {0, 0, (uint32_t)seed, (uint32_t)(seed >> 32)};
    return nn_from_data(nn, words, NN_I32, NN_SHAPE(COUNT_OF(words)));
}

void nn_seed(nn_context *nn, uint64_t seed)
{
    call c = call_begin(nn, "seed");
    if (is_usable(nn))
        variable_set(nn->random_state, random_state_for(nn, seed));
    call_end(c);
}

nn_tensor nn_random_state(nn_context *nn)
{
    if (is_usable(nn))
        settle_draws(nn);
    return is_usable(nn) ? nn->random_state : invalid_tensor(nn);
}
