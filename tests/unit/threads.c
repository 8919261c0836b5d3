// Contexts in several threads. tests/slow/threads runs this under ThreadSanitizer.
#include "support/support.h"

#include <pthread.h>
#include <stdatomic.h>

enum { THREAD_COUNT = 3, STEPS = 6 };

typedef struct job {
    nn_context *nn;
    nn_layer *model;
    nn_optimizer *adam;
    atomic_int steps;
    double loss;
} job;

// Large enough that the pool shares out the convolution and the products.
static void set_up(job *self)
{
    nn_context_options options;
    nn_context_options_init(&options, sizeof options);
    options.threads = 3;
    nn_context *nn = self->nn = nn_context_create(&options);
    self->model = nn_sequential(nn);
    nn_append(self->model, nn_conv2d_layer(nn, 3, 16, 3, 3, NULL));
    nn_append(self->model, nn_activation(nn, nn_relu));
    nn_append(self->model, nn_max_pool2d_layer(nn, 2, 2, NULL));
    nn_append(self->model, nn_flatten_layer(nn));
    nn_append(self->model, nn_linear(nn, 16 * 8 * 8, 64, NULL));
    self->adam = nn_adamw(self->model, 1e-3, NULL);
}

static void *step(void *user)
{
    job *self = user;
    nn_scope scope = nn_scope_begin(self->nn);
    nn_tensor x = nn_random_normal(self->nn, NN_F32, NN_SHAPE(32, 3, 18, 18), 0, 1);
    nn_tensor y = nn_random_integers(self->nn, NN_I32, NN_SHAPE(32), 0, 64);
    nn_tensor loss = nn_cross_entropy(nn_forward(self->model, x), y, NULL);
    nn_minimize(self->adam, loss);
    self->loss = nn_item(loss);
    nn_scope_end(scope);
    self->steps++;
    return NULL;
}

static void *train(void *user)
{
    job *self = user;
    set_up(self);
    while (self->steps < STEPS)
        step(self);
    return NULL;
}

static void assert_trained_as_if_alone(job *jobs, int count)
{
    job alone = {0};
    train(&alone);
    assert_true(isfinite(alone.loss));
    for (int i = 0; i < count; i++) {
        assert_ok(jobs[i].nn);
        assert_close(jobs[i].loss, alone.loss, 0);
        nn_context_destroy(jobs[i].nn);
    }
    nn_context_destroy(alone.nn);
}

static void contexts_in_parallel_share_nothing(void **state)
{
    (void)state;
    job jobs[THREAD_COUNT] = {0};
    pthread_t threads[THREAD_COUNT];
    for (int i = 0; i < THREAD_COUNT; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, train, &jobs[i]), 0);
    for (int i = 0; i < THREAD_COUNT; i++)
        pthread_join(threads[i], NULL);
    assert_trained_as_if_alone(jobs, THREAD_COUNT);
}

static void a_context_may_pass_from_thread_to_thread(void **state)
{
    (void)state;
    job shared = {0};
    set_up(&shared);
    while (shared.steps < STEPS) {
        pthread_t thread;
        assert_int_equal(pthread_create(&thread, NULL, step, &shared), 0);
        pthread_join(thread, NULL);
    }
    assert_trained_as_if_alone(&shared, 1);
}

static void *interrupt_after_two_steps(void *user)
{
    job *self = user;
    while (self->steps < 2)
        sched_yield();
    nn_interrupt(self->nn);
    return NULL;
}

static void another_thread_may_interrupt(void **state)
{
    (void)state;
    job running = {0};
    set_up(&running);
    assert_ok(running.nn);
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, interrupt_after_two_steps, &running), 0);
    while (!nn_failed(running.nn) || running.steps < 2)
        step(&running);
    pthread_join(thread, NULL);
    assert_error(running.nn, NN_ERROR_INTERRUPTED, "interrupt");
    step(&running);
    assert_ok(running.nn);
    assert_true(isfinite(running.loss));
    nn_context_destroy(running.nn);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(contexts_in_parallel_share_nothing),
        cmocka_unit_test(a_context_may_pass_from_thread_to_thread),
        cmocka_unit_test(another_thread_may_interrupt),
    };
    return RUN_TESTS(tests);
}
