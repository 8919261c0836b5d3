// Refuses each allocation of a small training run in turn. The run must end in an error that says
// so, or recover and give the very same result, and must leave nothing behind.
#include "allocator.h"
#include "support/support.h"

#include <nngrad/io/checkpoint.h>
#include <nngrad/io/weights.h>

typedef struct trainer {
    nn_layer *model;
    nn_optimizer *adam;
} trainer;

static void settle(void *decay, const nn_tensor *inputs, nn_tensor *outputs)
{
    nn_tensor noisy = nn_dropout(inputs[0], 0.1, true);
    outputs[0] = nn_matmul(noisy, *(nn_tensor *)decay);
}

static nn_tensor slope_of_a_loop(nn_context *nn)
{
    nn_tensor decay = nn_eye(nn, NN_F32, 2, 2);
    nn_tensor state = decay;
    nn_loop_description loop = {sizeof loop, .steps = 3, .state_count = 1, .checkpoint = true};
    nn_loop(nn, settle, &decay, &loop, NN_NO_TENSOR, &state, &state);
    return nn_sum(nn_grad(nn_sum(state, NN_ALL_AXES, false), decay), NN_ALL_AXES, false);
}

static void train_step(void *user, const nn_tensor *batch, nn_tensor *loss)
{
    const trainer *self = user;
    *loss = nn_cross_entropy(nn_forward(self->model, batch[0]), batch[1], NULL);
    nn_minimize(self->adam, *loss);
}

static double train_save_and_load(nn_context *nn)
{
    trainer self = {nn_sequential(nn), NULL};
    nn_append(self.model, nn_conv2d_layer(nn, 1, 2, 3, 3, NULL));
    nn_append(self.model, nn_activation(nn, nn_relu));
    nn_append(self.model, nn_max_pool2d_layer(nn, 2, 2, NULL));
    nn_append(self.model, nn_flatten_layer(nn));
    nn_append(self.model, nn_linear(nn, 8, 3, NULL));
    self.adam = nn_adamw(self.model, 0.1, NULL);
    nn_checkpoint *checkpoint = nn_checkpoint_create(nn);
    nn_checkpoint_add_layer(checkpoint, "model", self.model);
    nn_checkpoint_add_optimizer(checkpoint, "adam", self.adam);

    nn_tensor batch[2];
    batch[0] = nn_keep(nn_random_uniform(nn, NN_F32, NN_SHAPE(2, 1, 6, 6), 0, 1));
    batch[1] = nn_from_i32(nn, (int32_t[]){2, 0}, NN_SHAPE(2));
    nn_tensor loss;
    nn_scope scope = nn_scope_begin(nn);
    train_step(&self, batch, &loss);
    nn_scope_end(scope);
    nn_checkpoint_save(checkpoint, temporary_path("checkpoint.safetensors"));
    nn_checkpoint_load(checkpoint, temporary_path("checkpoint.safetensors"));
    nn_call(nn_compile(nn, train_step, &self, 2, 1), batch, &loss);

    nn_save_layer(self.model, temporary_path("model.safetensors"));
    nn_layer *loaded = nn_load_layer(nn, temporary_path("model.safetensors"));
    return nn_item(nn_cross_entropy(nn_forward(loaded, batch[0]), batch[1], NULL)) +
           nn_item(slope_of_a_loop(nn));
}

static void member_trip(void *user, const nn_tensor *states, nn_tensor *next)
{
    next[0] = nn_logsumexp(nn_forward_ensemble(user, states[0]), NN_AXES(0), false);
}

static void own_trips(void *user, const nn_tensor *sample, nn_tensor *outputs)
{
    nn_loop_description loop = {sizeof loop, .steps = 2, .state_count = 1};
    nn_loop(sample->context, member_trip, user, &loop, sample[1], sample, outputs);
}

// A map around a loop around a map. Running it would only repeat the other run's allocations.
static double differentiate_maps(nn_context *nn)
{
    nn_layer *members = nn_sequential(nn);
    for (int i = 0; i < 2; i++)
        nn_append(members, nn_linear(nn, 2, 2, NULL));
    nn_tensor x[] = {nn_ones(nn, NN_F32, NN_SHAPE(3, 2)), nn_arange(nn, NN_I32, 0, 3, 1)};
    nn_tensor y = NN_NO_TENSOR;
    nn_vmap(own_trips, members, x, 2, &y, 1);
    return (double)nn_element_count(nn_grad(nn_sum(y, NN_ALL_AXES, false), x[0]));
}

// Rows of a table, slices, a value that is read on the way, and sizes that change.
static double train_on_changing_sizes(nn_context *nn)
{
    nn_tensor table = nn_variable(nn_ones(nn, NN_F32, NN_SHAPE(1 << 16, 1)));
    nn_tensor steps = nn_variable(nn_ones(nn, NN_F32, NN_SHAPE(9)));
    nn_optimizer *optimizers[] = {nn_optimizer_create(nn, NN_SGD),
                                  nn_optimizer_create(nn, NN_ADAM)};
    nn_optimizer_add_variables(optimizers[0], &table, 1, 0.1, NULL);
    nn_optimizer_add_variables(optimizers[1], &steps, 1, 0.1, NULL);
    nn_tensor rows = nn_from_i32(nn, (int32_t[]){4, 2, 4}, NN_SHAPE(3));
    nn_tensor y = nn_add(nn_embedding(table, rows), nn_embedding(table, rows));
    nn_minimize(optimizers[0], nn_sum(y, NN_ALL_AXES, false));
    double total = nn_item(nn_sum(y, NN_ALL_AXES, false));
    for (int64_t size = 2; size < 7; size++) {
        nn_tensor x = nn_ones(nn, NN_F32, NN_SHAPE(size));
        for (int t = 0; t < 9; t++)
            x = nn_mul(x, nn_select(steps, 0, t * 2 % 9));
        nn_minimize(optimizers[1], nn_mean(x, NN_ALL_AXES, false));
    }
    return total + nn_item(nn_sum(steps, NN_ALL_AXES, false));
}

static double (*run)(nn_context *nn) = train_save_and_load;

// Returns whether the run failed. The first run, which refuses nothing, sets `loss`.
static bool run_refusing(int64_t request, bool through_malloc, double *loss)
{
    nn_context_options options;
    nn_context_options_init(&options, sizeof options);
    options.threads = 1;
    options.reallocate = through_malloc ? NULL : allocator_reallocate;
    allocator = (allocator_state){.watch_malloc = through_malloc, .refused_request = request};
    nn_context *nn = nn_context_create(&options);
    double got = run(nn);
    bool failed = nn_failed(nn);
    if (failed ? !request || !strcasestr(nn_error_message(nn), "memory") : request && got != *loss)
        fail_at(HERE, "refusing request %lld: loss %g, error \"%s\"", (long long)request, got,
                nn_error_message(nn));
    *loss = request ? *loss : got;
    nn_context_destroy(nn);
    allocator.watch_malloc = false;
    if (allocator.live_blocks)
        fail_at(HERE, "refusing request %lld leaks %d blocks", (long long)request,
                allocator.live_blocks);
    return failed;
}

static void refuse_each_request(bool through_malloc)
{
    double loss = NAN;
    run_refusing(0, false, &loss);
    allocator_find_libraries();
    run_refusing(0, through_malloc, &loss);
    int64_t requests = allocator.requests;
    int64_t failures = 0;
    for (int64_t request = 1; request <= requests; request++)
        failures += run_refusing(request, through_malloc, &loss);
    print_message("%lld requests refused, of which %lld were recovered from\n", (long long)requests,
                  (long long)(requests - failures));
    assert_true(requests > 100 && failures > requests / 2);
    assert_string_equal(run_command("ls -A | grep -v '^.std'").out,
                        "checkpoint.safetensors\nmodel.safetensors\n");
}

static void any_allocation_of_a_map_may_fail(void **state)
{
    (void)state;
    run = differentiate_maps;
    refuse_each_request(false);
}

static void any_allocation_of_sparse_and_changing_steps_may_fail(void **state)
{
    (void)state;
    run = train_on_changing_sizes;
    refuse_each_request(false);
}

#ifdef REPLACE_MALLOC
// Device memory is among them, on the CPU.
static void any_allocation_of_the_libraries_and_plugins_may_fail(void **state)
{
    (void)state;
    refuse_each_request(true);
}

static void the_callers_allocator_gets_every_block_back(void **state)
{
    (void)state;
    double loss = NAN;
    assert_false(run_refusing(0, false, &loss));
    assert_true(allocator.requests > 100);
}
#else
static void any_allocation_of_the_core_may_fail(void **state)
{
    (void)state;
    refuse_each_request(false);
}
#endif

int main(void)
{
    const struct CMUnitTest tests[] = {
#ifdef REPLACE_MALLOC
        cmocka_unit_test(any_allocation_of_the_libraries_and_plugins_may_fail),
        cmocka_unit_test(the_callers_allocator_gets_every_block_back),
#else
        cmocka_unit_test(any_allocation_of_the_core_may_fail),
#endif
        cmocka_unit_test(any_allocation_of_a_map_may_fail),
        cmocka_unit_test(any_allocation_of_sparse_and_changing_steps_may_fail),
    };
    return RUN_TESTS(tests);
}
