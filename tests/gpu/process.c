// The plugins inside someone's program: its locale and its threads.
#include "common.h"

#include <locale.h>
#include <pthread.h>
#include <unistd.h>

// Nothing is cached, so that the driver's compiler runs too.
static nn_context *cold_context(const char *folder)
{
    nn_context_options options;
    nn_context_options_init(&options, sizeof options);
    options.cache_directory = temporary_path(folder);
    return nn_context_create(&options);
}

static void a_decimal_comma_reaches_no_kernel(void **state)
{
    (void)state;
    if (access("/usr/share/i18n/locales/de_DE", R_OK) != 0)
        skip(); // needs the package `locales`
    assert_succeeded(run_command("localedef -i de_DE -f ISO-8859-1 ./de_DE"));
    setenv("LOCPATH", temporary_path(""), 1);
    assert_non_null(setlocale(LC_ALL, "de_DE"));
    nn_context *nn = cold_context("locale");
    nn_tensor x = nn_from_f32(nn, (const float[]){-2}, NN_SHAPE(1));
    double leaky = nn_item(nn_leaky_relu(x, 0.25));
    double gelu = nn_item(nn_gelu_tanh(x));
    nn_context_destroy(nn);
    assert_string_equal(formatted("%.2f", 0.25), "0,25");
    assert_non_null(setlocale(LC_ALL, "C"));
    assert_close(leaky, -0.5, 0);
    assert_close(gelu, -0.04540231, 1e-6);
}

static void *compute_alone(void *succeeded)
{
    nn_context *nn = nn_context_create(NULL);
    *(bool *)succeeded = computes(nn);
    nn_context_destroy(nn);
    return NULL;
}

static void each_thread_can_have_a_context(void **state)
{
    (void)state;
    pthread_t threads[3];
    bool succeeded[3] = {0};
    for (int i = 0; i < 3; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, compute_alone, &succeeded[i]), 0);
    for (int i = 0; i < 3; i++)
        pthread_join(threads[i], NULL);
    assert_true(succeeded[0] && succeeded[1] && succeeded[2]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_decimal_comma_reaches_no_kernel),
        cmocka_unit_test(each_thread_can_have_a_context),
    };
    return RUN_TESTS(tests);
}
