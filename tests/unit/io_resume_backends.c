// nn_fit stopped and resumed, on each backend and from the CPU's checkpoint.
#include "io_helpers.h"

static bool count_down(void *user, const nn_progress *progress)
{
    (void)progress;
    return --*(int *)user != 0;
}

// Resumes, and stops at the given call of the progress function, or for 0 never.
static nn_model *train(nn_context *nn, const char *checkpoint, int stop)
{
    nn_seed(nn, 1);
    nn_dataset_options reading;
    nn_dataset_options_init(&reading, sizeof reading);
    reading.target = "kind";
    nn_dataset *data = nn_dataset_read(nn, write_shop("shop.csv", 60), &reading);
    nn_model *model = nn_model_create(data, "linear:8,tanh,dropout:0.2,linear");
    nn_fit_options options;
    nn_fit_options_init(&options, sizeof options);
    options.epochs = 3;
    options.batch = 16;
    options.rate = 0.01;
    options.decay = NN_DECAY_COSINE;
    options.checkpoint = temporary_path(checkpoint);
    options.resume = true;
    options.progress = count_down;
    options.user = &stop;
    nn_fit(model, data, &options);
    return model;
}

static void a_run_stopped_anywhere_ends_with_the_same_bits(void **state)
{
    train(*state, "straight", 0);
    for (int stop = 1; stop <= 5; stop++) {
        const char *name = formatted("stopped%d", stop);
        train(*state, name, stop);
        assert_error(*state, NN_ERROR_INTERRUPTED, "resume it from", name);
        train(*state, name, 0);
        assert_same_files("straight", name);
    }
}

static void a_checkpoint_from_the_cpu_goes_on_here(void **state)
{
    nn_context_options options;
    nn_context_options_init(&options, sizeof options);
    options.backend = "cpu";
    nn_context *cpu = nn_context_create(&options);
    nn_layer *want = nn_model_network(train(cpu, "all_cpu", 0));
    train(cpu, "moved", 6);
    assert_error(cpu, NN_ERROR_INTERRUPTED, "stopped in epoch 2");
    nn_layer *got = nn_model_network(train(*state, "moved", 0));
    assert_tensors_close(nn_layer_variable(got, "0.weight"), nn_layer_variable(want, "0.weight"),
                         1e-4);
    nn_context_destroy(cpu);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(a_run_stopped_anywhere_ends_with_the_same_bits),
        CONTEXT_TEST(a_checkpoint_from_the_cpu_goes_on_here),
    };
    return RUN_TESTS(tests);
}
