// The library inside someone's application: it leaves the process as it found it.
//
// Each test runs in a child process, so that it is the first there to load the drivers.
#include "support/support.h"

#include <fenv.h>
#include <locale.h>
#include <sched.h>
#include <signal.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { HANG_SECONDS = 300 };

#define REQUIRE(condition) require(condition, #condition, __LINE__)
static void require(bool holds, const char *condition, int line)
{
    if (!holds) {
        fprintf(stderr, "line %d: not true: %s\n", line, condition);
        _exit(1);
    }
}

// The wait status of a child that runs the function and exits as a program does.
static int status_of(void (*function)(void))
{
    fflush(NULL);
    pid_t child = fork();
    if (child == 0) {
        const int caught_by_cmocka[] = {SIGFPE, SIGILL, SIGSEGV, SIGBUS, SIGSYS};
        for (size_t i = 0; i < sizeof caught_by_cmocka / sizeof(int); i++)
            signal(caught_by_cmocka[i], SIG_DFL);
        alarm(HANG_SECONDS);
        function();
        exit(0);
    }
    int status = -1;
    waitpid(child, &status, 0);
    return status;
}

static void run_in_child(void **state)
{
    assert_int_equal(status_of(*(void (**)(void)) * state), 0);
}

static nn_context *volatile nn;

static void open_with_two_threads(void)
{
    nn_context_options options;
    nn_context_options_init(&options, sizeof options);
    options.threads = 2;
    nn = nn_context_create(&options);
}

// Odd sizes leave vector lanes unused.
static void train_a_little(void)
{
    open_with_two_threads();
    nn_layer *model = nn_sequential(nn);
    nn_append(model, nn_linear(nn, 5, 7, NULL));
    nn_append(model, nn_activation(nn, nn_tanh));
    nn_append(model, nn_linear(nn, 7, 3, NULL));
    nn_optimizer *adam = nn_adamw(model, 1e-2, NULL);
    nn_tensor x = nn_keep(nn_random_uniform(nn, NN_F32, NN_SHAPE(3, 5), -1, 1));
    nn_tensor y = nn_from_i32(nn, (int32_t[]){0, 2, 1}, NN_SHAPE(3));
    double losses[3];
    for (int step = 0; step < 3; step++) {
        nn_tensor loss = nn_cross_entropy(nn_forward(model, x), y, NULL);
        nn_minimize(adam, loss);
        losses[step] = nn_item(loss);
    }
    fputs(nn_error_message(nn), stderr);
    REQUIRE(!nn_failed(nn) && losses[2] < losses[0]);
}

static void on_signal(int number)
{
    _exit(number);
}

static void signal_handlers_affinity_and_locale_stay(void)
{
    struct sigaction before[SIGSYS + 1] = {0};
    cpu_set_t masks[2];
    signal(SIGINT, on_signal);
    signal(SIGFPE, on_signal);
    for (int number = 1; number <= SIGSYS; number++)
        sigaction(number, NULL, &before[number]);
    sched_getaffinity(0, sizeof masks[0], &masks[0]);
    setenv("LC_ALL", "C.UTF-8", 1);

    train_a_little();

    for (int number = 1; number <= SIGSYS; number++) {
        struct sigaction after = {0};
        sigaction(number, NULL, &after);
        REQUIRE(after.sa_handler == before[number].sa_handler);
    }
    sched_getaffinity(0, sizeof masks[1], &masks[1]);
    REQUIRE(CPU_EQUAL(&masks[0], &masks[1]));
    REQUIRE(strcmp(setlocale(LC_ALL, NULL), "C") == 0);
    nn_context_destroy(nn);
}

static void a_caller_may_trap_and_round_as_it_likes(void)
{
    feenableexcept(FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW);
    fesetround(FE_TOWARDZERO);
    int traps = fegetexcept();
    train_a_little();
    nn_context_destroy(nn);
    REQUIRE(fegetexcept() == traps && fegetround() == FE_TOWARDZERO);
    volatile float subnormal = 1e-40F;
    REQUIRE(subnormal * 2 != 0);
}

static void a_program_may_exit_with_work_in_flight(void)
{
    open_with_two_threads();
    nn_tensor x = nn_variable(nn_ones(nn, NN_F32, NN_SHAPE(64, 64)));
    nn_tensor product = nn_matmul(x, x);
    REQUIRE(nn_evaluate(nn, &product, 1) == NN_OK);
}

static double mean_of_a_large_product(void)
{
    nn_tensor x = nn_full(nn, NN_F32, NN_SHAPE(512, 512), 0.5);
    return nn_item(nn_mean(nn_matmul(x, x), NN_ALL_AXES, false));
}

static void use_the_inherited_context(void)
{
    double mean = mean_of_a_large_product();
    if (nn_context_device_kind(nn) == NN_DEVICE_CPU)
        REQUIRE(mean == 128);
    else
        REQUIRE(nn_failed(nn) && strstr(nn_error_message(nn), "fork"));
    nn_context_destroy(nn);
    _exit(0);
}

static void after_a_fork_the_cpu_works_and_a_gpu_refuses(void)
{
    open_with_two_threads();
    REQUIRE(mean_of_a_large_product() == 128);
    REQUIRE(status_of(use_the_inherited_context) == 0);
    REQUIRE(mean_of_a_large_product() == 128);
    nn_context_destroy(nn);
}

// A thread that spun would use as much CPU time as the pause lasts.
static void an_idle_context_uses_no_cpu(void)
{
    const struct timespec pause = {.tv_nsec = 100000000};
    open_with_two_threads();
    REQUIRE(mean_of_a_large_product() == 128);
    clock_t used = CLOCKS_PER_SEC;
    for (int tries = 0; tries < 30 && used > CLOCKS_PER_SEC / 1000; tries++) {
        clock_t start = clock();
        nanosleep(&pause, NULL);
        used = clock() - start;
    }
    REQUIRE(used <= CLOCKS_PER_SEC / 1000);
    nn_context_destroy(nn);
}

static void the_library_can_be_opened_and_closed_repeatedly(void **state)
{
    (void)state;
    const char *host = "'" BUILD_DIRECTORY "/tests/mock-host'";
    assert_succeeded(run_command("ln -s '%s/lib/libnngrad.so' link.so", BUILD_DIRECTORY));
    command_result result = run_command("%s ./link.so", host);
    assert_succeeded(result);
    assert_string_equal(result.out, "2 \n4 \n6 \n");

    result = run_command("mkdir drivers && OCL_ICD_VENDORS=$PWD/drivers VK_ICD_FILENAMES=none.json "
                         "VK_DRIVER_FILES=none.json %s ./link.so",
                         host);
    assert_succeeded(result);
    const char *backend = getenv("NN_BACKEND");
    bool needs_driver =
        backend && (strcmp(backend, "vulkan") == 0 || strcmp(backend, "opencl") == 0);
    assert_contains(result.out, needs_driver ? "Available: cpu:0." : "2 \n4 \n6 \n");
}

#define CHILD_TEST(function)                                                                       \
    {                                                                                              \
#function, run_in_child, NULL, NULL, &(void (*)(void))                                     \
        {                                                                                          \
            function                                                                               \
        }                                                                                          \
    }

int main(void)
{
    const struct CMUnitTest tests[] = {
        CHILD_TEST(signal_handlers_affinity_and_locale_stay),
        CHILD_TEST(a_caller_may_trap_and_round_as_it_likes),
        CHILD_TEST(a_program_may_exit_with_work_in_flight),
        CHILD_TEST(after_a_fork_the_cpu_works_and_a_gpu_refuses),
        CHILD_TEST(an_idle_context_uses_no_cpu),
        cmocka_unit_test(the_library_can_be_opened_and_closed_repeatedly),
    };
    return RUN_TESTS(tests);
}
