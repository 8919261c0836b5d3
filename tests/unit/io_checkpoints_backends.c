// A resumed run has the unbroken run's bits, whatever was frozen when, and with 16-bit weights.
#include "layer_helpers.h"

#include <nngrad/io.h>

enum { STEPS = 6, NEVER = -1 };

// The first layer is frozen from step `from`, or from the set-up for 0, until step `until`.
typedef struct recipe {
    nn_rule rule;
    nn_dtype dtype;
    int from;
    int until;
} recipe;

typedef struct run {
    recipe plan;
    nn_layer *model;
    nn_optimizer *optimizer;
    nn_checkpoint *checkpoint;
} run;

static run set_up(nn_context *nn, recipe plan)
{
    run self = {plan, small_network(nn), nn_optimizer_create(nn, plan.rule),
                nn_checkpoint_create(nn)};
    nn_layer_convert(self.model, plan.dtype);
    nn_freeze(self.model, "0", plan.from == 0);
    nn_optimizer_options options;
    nn_sgd_options_init(&options, sizeof options);
    options.iterations = options.history = 2;
    nn_optimizer_add_layer(self.optimizer, self.model, NULL, 0.003, &options);
    nn_checkpoint_add_layer(self.checkpoint, "model", self.model);
    nn_checkpoint_add_optimizer(self.checkpoint, "optimizer", self.optimizer);
    return self;
}

static nn_tensor loss_of(void *user)
{
    const run *self = user;
    nn_tensor x = wave(nn_layer_context(self->model), 5, NN_SHAPE(5, 3));
    return total(nn_square(nn_forward(self->model, nn_cast(x, self->plan.dtype))));
}

static void train(run *self, int first, int end)
{
    for (int step = first; step < end; step++) {
        if (step == self->plan.from || step == self->plan.until)
            nn_freeze(self->model, "0", step == self->plan.from);
        nn_minimize_function(self->optimizer, loss_of, self);
    }
}

static void check_resuming(nn_context *nn, recipe plan)
{
    run unbroken = set_up(nn, plan);
    train(&unbroken, 0, STEPS);
    for (int stop = 0; stop < STEPS; stop++) {
        run stopped = set_up(nn, plan);
        train(&stopped, 0, stop);
        nn_arrays *saved = nn_arrays_create(nn);
        nn_checkpoint_store(stopped.checkpoint, saved);
        train(&stopped, stop, STEPS);
        run resumed[] = {set_up(nn, plan), stopped}; // a new process, and going back in this one
        for (int i = 0; i < 2; i++) {
            nn_checkpoint_restore(resumed[i].checkpoint, saved);
            assert_ok(nn);
            train(&resumed[i], stop, STEPS);
            assert_same_weights(resumed[i].model, unbroken.model, 0);
        }
    }
}

static void freezing_and_thawing_survive_a_resume(void **state)
{
    const recipe recipes[] = {
        {NN_ADAM, NN_F32, 0, 2}, {NN_ADAM, NN_F32, 2, NEVER}, {NN_RMSPROP, NN_F32, 1, 4},
        {NN_SGD, NN_F32, 0, 2},  {NN_LBFGS, NN_F32, 0, 2},    {NN_ADAMW, NN_F16, NEVER, NEVER},
        {NN_ADAM, NN_F16, 0, 2}, {NN_SGD, NN_BF16, 2, 4},     {NN_LBFGS, NN_BF16, 2, 4}};
    for (size_t i = 0; i < sizeof recipes / sizeof *recipes; i++)
        check_resuming(*state, recipes[i]);
}

// As version 0.1 wrote it.
static nn_arrays *without_flags_and_masters(nn_checkpoint *checkpoint, nn_context *nn)
{
    nn_arrays *saved = nn_arrays_create(nn);
    nn_arrays *older = nn_arrays_create(nn);
    nn_checkpoint_store(checkpoint, saved);
    for (int32_t i = 0; i < nn_arrays_count(saved); i++) {
        const char *name = nn_arrays_name(saved, i);
        if (!strstr(name, "nngrad.frozen") && !strstr(name, "master_weight"))
            nn_arrays_add(older, name, nn_arrays_tensor(saved, name));
    }
    const char *const keys[] = {"nngrad.format", "nngrad.checkpoint"};
    for (int i = 0; i < 2; i++)
        nn_arrays_set_metadata(older, keys[i], nn_arrays_metadata(saved, keys[i]));
    return older;
}

static void a_file_with_no_flags_shows_them_by_its_state(void **state)
{
    nn_context *nn = *state;
    const recipe recipes[] = {
        {NN_ADAM, NN_F32, 0, 2}, {NN_ADAM, NN_F32, 0, 5}, {NN_ADAM, NN_F16, NEVER, NEVER}};
    for (int i = 0; i < 3; i++) {
        run unbroken = set_up(nn, recipes[i]);
        train(&unbroken, 0, 4);
        run resumed = set_up(nn, recipes[i]);
        nn_freeze(resumed.model, "0", i == 0);
        nn_checkpoint_restore(resumed.checkpoint,
                              without_flags_and_masters(unbroken.checkpoint, nn));
        train(&unbroken, 4, STEPS);
        train(&resumed, 4, STEPS);
        assert_same_weights(resumed.model, unbroken.model,
                            recipes[i].dtype == NN_F16 ? 0x1p-10 : 0);
    }
}

static void another_optimizer_is_refused_and_freezes_nothing(void **state)
{
    nn_context *nn = *state;
    nn_arrays *saved = nn_arrays_create(nn);
    nn_checkpoint_store(set_up(nn, (recipe){NN_SGD, NN_F32, 0, NEVER}).checkpoint, saved);
    run other = set_up(nn, (recipe){NN_RMSPROP, NN_F32, NEVER, NEVER});
    nn_checkpoint_restore(other.checkpoint, saved);
    assert_error(nn, NN_ERROR_FORMAT, "optimizer.state.2.square_avg", "missing");
    assert_false(nn_is_frozen(nn_layer_variable(other.model, "0.weight")));
}

static void gradients_that_wait_survive_a_resume(void **state)
{
    nn_context *nn = *state;
    nn_arrays *saved = nn_arrays_create(nn);
    run runs[2];
    for (int i = 0; i < 2; i++) {
        runs[i] = set_up(nn, (recipe){NN_SGD, NN_F32, NEVER, NEVER});
        nn_accumulate(runs[i].optimizer, nn_mul_scalar(loss_of(&runs[i]), 3 + i));
        (i ? nn_checkpoint_restore : nn_checkpoint_store)(runs[i].checkpoint, saved);
        nn_minimize(runs[i].optimizer, loss_of(&runs[i]));
    }
    assert_same_weights(runs[1].model, runs[0].model, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(freezing_and_thawing_survive_a_resume),
        CONTEXT_TEST(a_file_with_no_flags_shows_them_by_its_state),
        CONTEXT_TEST(gradients_that_wait_survive_a_resume),
        CONTEXT_TEST(another_optimizer_is_refused_and_freezes_nothing),
    };
    return RUN_TESTS(tests);
}
