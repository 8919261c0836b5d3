// The CPU plugin's threads as the kernel sees them, its instruction sets, and Winograd's error.
#include "support/support.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <unistd.h>

// ---- A system that refuses bindings -------------------------------------------------------------

static bool refuses_binding;
static int refusals;

// Takes the place of the C library's, for the plugin too.
NN_API int set_affinity(pthread_t thread, size_t size,
                        const cpu_set_t *mask) __asm__("pthread_setaffinity_np");

int set_affinity(pthread_t thread, size_t size, const cpu_set_t *mask)
{
    refusals += refuses_binding;
    int (*real)(pthread_t, size_t, const cpu_set_t *);
    *(void **)&real = dlsym(RTLD_NEXT, "pthread_setaffinity_np");
    return refuses_binding ? EPERM : real(thread, size, mask);
}

// ---- Threads ------------------------------------------------------------------------------------

static nn_context *open_cpu(int32_t threads, nn_pinning pinning)
{
    nn_context_options options;
    nn_context_options_init(&options, sizeof options);
    options.backend = "cpu";
    options.threads = threads;
    options.pinning = pinning;
    return nn_context_create(&options);
}

static void check_product(nn_context *nn)
{
    enum { SIDE = 256 };
    static float values[SIDE * SIDE];
    for (int i = 0; i < SIDE * SIDE; i++)
        values[i] = 0.5F;
    nn_tensor x = nn_from_f32(nn, values, NN_SHAPE(SIDE, SIDE));
    assert_int_equal(nn_to_f32(nn_matmul(x, x), values, SIDE * SIDE), NN_OK);
    for (int i = 0; i < SIDE * SIDE; i++)
        assert_close(values[i], SIDE / 4.0, 0);
}

typedef struct census {
    int workers, pinned;
    cpu_set_t cpus; // all that any of them may run on
} census;

static census count_workers(void)
{
    census found = {0};
    DIR *tasks = opendir("/proc/self/task");
    assert_non_null(tasks);
    for (const struct dirent *entry; (entry = readdir(tasks));) {
        char name[32] = "";
        FILE *file = fopen(formatted("/proc/self/task/%s/comm", entry->d_name), "r");
        bool ours = file && fgets(name, sizeof name, file) && strcmp(name, "nngrad\n") == 0;
        if (file)
            fclose(file);
        cpu_set_t mask;
        if (!ours || sched_getaffinity((pid_t)strtol(entry->d_name, NULL, 10), sizeof mask, &mask))
            continue;
        found.workers++;
        found.pinned += CPU_COUNT(&mask) == 1;
        CPU_OR(&found.cpus, &found.cpus, &mask);
    }
    closedir(tasks);
    return found;
}

static cpu_set_t whole_mask;

// A joined thread lingers in /proc for a moment.
static int restore(void **state)
{
    (void)state;
    refuses_binding = false;
    unsetenv("NN_CPU_ISA");
    for (int tries = 0; tries < 2000 && count_workers().workers > 0; tries++)
        usleep(1000);
    return sched_setaffinity(0, sizeof whole_mask, &whole_mask) | count_workers().workers;
}

// As taskset does, with the last CPUs of the mask.
static cpu_set_t keep_cpus(int count)
{
    if (CPU_COUNT(&whole_mask) < count)
        skip();
    cpu_set_t mask = whole_mask;
    for (int cpu = 0; CPU_COUNT(&mask) > count; cpu++)
        CPU_CLR(cpu, &mask);
    assert_int_equal(sched_setaffinity(0, sizeof mask, &mask), 0);
    return mask;
}

static void assert_inside(const cpu_set_t *cpus, const cpu_set_t *mask)
{
    cpu_set_t both;
    CPU_OR(&both, cpus, mask);
    assert_true(CPU_EQUAL(&both, mask));
}

static void the_default_keeps_to_the_mask(void **state)
{
    for (int count = 1; count <= 2; count++) {
        cpu_set_t mask = keep_cpus(count);
        nn_context *nn = open_cpu(0, NN_PIN_AUTO);
        check_product(nn);
        census found = count_workers();
        assert_true(found.workers < count);
        assert_inside(&found.cpus, &mask);
        nn_context_destroy(nn);
        assert_int_equal(restore(state), 0);
    }
}

static void more_threads_than_cpus_keep_to_the_mask_too(void **state)
{
    (void)state;
    cpu_set_t mask = keep_cpus(1);
    nn_context *nn = open_cpu(5, NN_PIN_ALWAYS);
    check_product(nn);
    census found = count_workers();
    assert_int_equal(found.workers, 4);
    assert_inside(&found.cpus, &mask);
    nn_context_destroy(nn);
}

static void only_a_lone_pool_is_pinned(void **state)
{
    (void)state;
    cpu_set_t mask = keep_cpus(2);
    nn_context *first = open_cpu(2, NN_PIN_AUTO);
    nn_context *second = open_cpu(2, NN_PIN_AUTO);
    check_product(first);
    check_product(second);
    assert_contains(nn_context_device_details(first), "\"pinned\":true");
    assert_contains(nn_context_device_details(second), "\"pinned\":false");
    census found = count_workers();
    assert_int_equal(found.workers, 2);
    assert_int_equal(found.pinned, 1);
    assert_inside(&found.cpus, &mask);
    nn_context_destroy(first);
    nn_context_destroy(second);
}

static void pinning_can_be_turned_off(void **state)
{
    (void)state;
    keep_cpus(2);
    nn_context *nn = open_cpu(2, NN_PIN_NEVER);
    check_product(nn);
    assert_int_equal(count_workers().workers, 1);
    assert_int_equal(count_workers().pinned, 0);
    nn_context_destroy(nn);
}

static void a_refused_binding_is_not_fatal(void **state)
{
    (void)state;
    cpu_set_t mask = keep_cpus(2);
    refuses_binding = true;
    nn_context *nn = open_cpu(2, NN_PIN_ALWAYS);
    check_product(nn);
    assert_true(refusals > 0);
    assert_contains(nn_context_device_details(nn), "\"pinned\":false");
    census found = count_workers();
    assert_true(CPU_EQUAL(&found.cpus, &mask));
    nn_context_destroy(nn);
}

// ---- Instruction sets ---------------------------------------------------------------------------

static void an_unknown_instruction_set_is_named(void **state)
{
    (void)state;
    setenv("NN_CPU_ISA", "mmx", 1);
    nn_context *nn = open_cpu(1, NN_PIN_AUTO);
    assert_true(nn_failed(nn));
    assert_contains(nn_error_message(nn), "NN_CPU_ISA=mmx");
    assert_contains(nn_error_message(nn), "portable");
    nn_context_destroy(nn);
}

// Many threads cut the work differently, so they are tried even where the cores are few.
static void every_instruction_set_conforms_on_many_threads(void **state)
{
    (void)state;
    static const char *const names[] = {"portable", "avx2", "avx512", "neon"};
    nn_context *usual = open_cpu(1, NN_PIN_AUTO);
    int tried = 0;
    for (int i = 0; i < 4; i++) {
        if (!strstr(nn_context_device_details(usual), formatted("\"%s\"", names[i])))
            continue;
        setenv("NN_CPU_ISA", names[i], 1);
        nn_context *nn = open_cpu(1, NN_PIN_AUTO);
        assert_contains(nn_context_device_details(nn), formatted("\"isa\":\"%s\"", names[i]));
        nn_context_destroy(nn);
        assert_succeeded(run_command("NN_THREADS=%d nnconform --sample 100 cpu >&2", 13 - 4 * i));
        tried++;
    }
    assert_true(tried > 0);
    nn_context_destroy(usual);
}

// ---- Winograd -----------------------------------------------------------------------------------

static double relative_error(nn_tensor got, nn_tensor want)
{
    nn_tensor worst = nn_max(nn_abs(nn_sub(nn_cast(got, NN_F64), want)), NN_ALL_AXES, false);
    return nn_item(worst) / nn_item(nn_max(nn_abs(want), NN_ALL_AXES, false));
}

// The bound that docs/performance.md states. f64 never takes Winograd's way.
static void winograd_is_within_1e_5_of_the_largest_result(void **state)
{
    nn_context *nn = *state;
    nn_conv_options options;
    nn_conv_options_init(&options, sizeof options);
    options.padding[0] = options.padding[1] = 1;
    const int64_t cases[][3] = {{4, 64, 28}, {2, 256, 14}, {8, 256, 7}}; // images, channels, side
    for (int i = 0; i < 3; i++) {
        nn_shape image = NN_SHAPE(cases[i][0], cases[i][1], cases[i][2], cases[i][2]);
        nn_tensor x = nn_relu(nn_random_normal(nn, NN_F32, image, 0, 1));
        nn_tensor w = nn_random_normal(nn, NN_F32, NN_SHAPE(cases[i][1], cases[i][1], 3, 3), 0, 1);
        nn_tensor dy = nn_random_normal(nn, NN_F32, image, 0, 1);
        nn_tensor results[2][3];
        for (int wide = 0; wide < 2; wide++) {
            nn_tensor inputs = nn_cast(x, wide ? NN_F64 : NN_F32);
            nn_tensor weights = nn_cast(w, wide ? NN_F64 : NN_F32);
            results[wide][0] = nn_conv2d(inputs, weights, (nn_tensor){0}, &options);
            nn_tensor loss = nn_sum(nn_mul(results[wide][0], dy), NN_ALL_AXES, false);
            results[wide][1] = nn_grad(loss, inputs);
            results[wide][2] = nn_grad(loss, weights);
        }
        for (int j = 0; j < 3; j++)
            assert_near(relative_error(results[0][j], results[1][j]), 0, 0, 1e-5);
    }
}

#define RESTORING(test) cmocka_unit_test_teardown(test, restore)

int main(void)
{
    unsetenv("NN_THREADS");
    sched_getaffinity(0, sizeof whole_mask, &whole_mask);
    const struct CMUnitTest tests[] = {RESTORING(the_default_keeps_to_the_mask),
                                       RESTORING(more_threads_than_cpus_keep_to_the_mask_too),
                                       RESTORING(only_a_lone_pool_is_pinned),
                                       RESTORING(pinning_can_be_turned_off),
                                       RESTORING(a_refused_binding_is_not_fatal),
                                       RESTORING(an_unknown_instruction_set_is_named),
                                       RESTORING(every_instruction_set_conforms_on_many_threads),
                                       CONTEXT_TEST(winograd_is_within_1e_5_of_the_largest_result)};
    return RUN_TESTS(tests);
}
