// Finding plugins, refusing bad ones, choosing a device, and reading the NN_* variables.
#include "support/mock.h"
#include "support/support.h"

#include <dlfcn.h>
#include <unistd.h>

static nn_context *open_backend(const char *backend)
{
    if (backend)
        setenv("NN_BACKEND", backend, 1);
    else
        unsetenv("NN_BACKEND");
    return nn_context_create(NULL);
}

#define assert_chooses(backend, id) check_choice(HERE, backend, id)
static void check_choice(place where, const char *backend, const char *id)
{
    nn_context *nn = open_backend(backend);
    check_ok(where, nn);
    if (strcmp(nn_context_device_id(nn), id) != 0)
        fail_at(where, "chose %s, not %s", nn_context_device_id(nn), id);
    nn_context_destroy(nn);
}

#define assert_refuses(backend, ...) check_refusal(HERE, backend, ARRAY(text_part, __VA_ARGS__))
static void check_refusal(place where, const char *backend, const text_part *parts, int64_t count)
{
    nn_context *nn = open_backend(backend);
    check_error(where, nn, NN_ERROR_BACKEND, parts, count);
    assert_true(nn_failed(nn)); // clearing cannot give it a device
    assert_false(nn_is_valid(nn_scalar(nn, 1)));
    nn_context_destroy(nn);
}

static void names_take_any_case_blanks_and_an_index(void **state)
{
    (void)state;
    add_mock("two", "integrated discrete");
    assert_chooses("CPU", "cpu:0");
    assert_chooses(" cpu:0 \r\n", "cpu:0");
    assert_chooses("Two:0", "two:0");
    assert_chooses("two", "two:1");
    assert_chooses("absent, vulkan ,,cpu,two", "cpu:0");
}

static void an_unknown_backend_says_what_there_is(void **state)
{
    assert_refuses("cuda", "NN_BACKEND=cuda", "libnngrad-cuda.so", *state, "/lib/nngrad",
                   "Available: cpu:0. Run nnprobe");
    assert_refuses("vulkan", "NN_BACKEND=vulkan: no mock driver found. Available: cpu:0.");
    assert_refuses("cpu:1", "cpu has no device 1");
    assert_refuses("cpu:-1", "must be a number");
    assert_refuses("cpu:99999999999999999999", "must be a number");
    assert_refuses("cuda,vulkan", "cuda: no plugin", "vulkan: no mock driver");
    assert_refuses("libnngrad-cpu.so", "by its path");
}

static void auto_takes_the_best_real_gpu(void **state)
{
    (void)state;
    const char *const rows[][3] = {
        // Vulkan's devices, OpenCL's, and the choice
        {"software", "software", "cpu:0"},
        {"software", "integrated", "opencl:0"},
        {"integrated", "integrated", "vulkan:0"},
        {"integrated", "integrated discrete", "opencl:1"},
        {"software discrete discrete", "discrete", "vulkan:1"},
        {"closed", "integrated", "opencl:0"},
        {"closed", "", "cpu:0"},
    };
    for (size_t i = 0; i < sizeof rows / sizeof *rows; i++) {
        new_mock_folder();
        add_mock("vulkan", rows[i][0]);
        add_mock("opencl", rows[i][1]);
        assert_chooses(NULL, rows[i][2]);
        assert_chooses("", rows[i][2]);
        assert_chooses("Auto", rows[i][2]);
    }
}

static void only_the_named_plugin_is_opened(void **state)
{
    (void)state;
    const char *path = add_mock("other", "discrete");
    assert_chooses("cpu", "cpu:0");
    assert_null(dlopen(path, RTLD_NOW | RTLD_NOLOAD));
    assert_chooses("other", "other:0");
    assert_non_null(dlopen(path, RTLD_NOW | RTLD_NOLOAD));
}

static void an_option_wins_over_the_variable(void **state)
{
    (void)state;
    nn_context_options options;
    nn_context_options_init(&options, sizeof options);
    options.backend = "cpu";
    options.threads = 1;
    setenv("NN_BACKEND", "absent", 1);
    setenv("NN_THREADS", "many", 1);
    nn_context *nn = nn_context_create(&options);
    unsetenv("NN_THREADS");
    assert_ok(nn);
    nn_context_destroy(nn);
}

static void the_search_path_comes_first_and_never_means_the_working_directory(void **state)
{
    const char *path = add_mock("here", "discrete");
    add_mock("cpu", "closed");
    assert_refuses("cpu", "cannot open cpu:0", "the device is busy");
    assert_int_equal(chdir(temporary_path(*state)), 0);
    setenv("NN_PLUGIN_PATH", ":/absent::", 1);
    assert_refuses("here", "no plugin libnngrad-here.so in /absent, ");
    assert_chooses("./libnngrad-here.so", "mock:0");
    assert_chooses(formatted("%s:0", path), "mock:0");
    assert_int_equal(chdir("/"), 0);
}

static void a_file_that_is_no_plugin_is_named_with_its_reason(void **state)
{
    size_t size = 0;
    const char *library = read_file(BUILD_DIRECTORY "/tests/libmock-plugin.so", &size);
    const char *folder = *state;
    write_file(formatted("%s/libnngrad-cut.so", folder), library, 5000);
    write_text(formatted("%s/libnngrad-empty.so", folder), "");
    write_text(formatted("%s/libnngrad-text.so", folder), formatted("%200s", "words"));
    write_text(formatted("%s/libnngrad-folder.so/file", folder), "");
    assert_succeeded(run_command("ln -s absent %s/libnngrad-dangling.so", folder));
    assert_succeeded(run_command("mkfifo %s/libnngrad-pipe.so", folder));
    assert_refuses("cut", "libnngrad-cut.so", "cut short");
    assert_refuses("empty", "libnngrad-empty.so", "too short");
    assert_refuses("text", "libnngrad-text.so", "invalid ELF header");
    assert_refuses("folder", "not a file");
    assert_refuses("pipe", "not a file");
    assert_refuses("dangling", "No such file");
    assert_refuses(BUILD_DIRECTORY "/lib/libnngrad.so", "does not export nn_plugin_entry");
    assert_chooses(NULL, "cpu:0");
}

static void a_plugin_that_breaks_the_contract_is_refused(void **state)
{
    (void)state;
    const char *const rows[][2] = {
        {"abi", "ABI version 2"},      {"small", "size 32"},
        {"hollow", "lacks `run`"},     {"primitive", "lacks the primitive"},
        {"null", "returned no table"}, {"limits", "48 is not a power of two"},
    };
    for (size_t i = 0; i < sizeof rows / sizeof *rows; i++) {
        add_mock(rows[i][0], formatted("discrete %s", rows[i][0]));
        assert_refuses(rows[i][0], rows[i][1]);
    }
    assert_chooses(NULL, "cpu:0");
    add_mock("newer", "discrete newer");
    assert_chooses("newer", "newer:0");
}

static void a_kernel_of_an_older_version_is_passed_over(void **state)
{
    (void)state;
    add_mock("dated", "discrete dated");
    nn_context *nn = open_backend("dated");
    nn_tensor keys = nn_zeros(nn, NN_F32, NN_SHAPE(2, 1));
    nn_tensor values = nn_from_f32(nn, (const float[]){2, 4}, NN_SHAPE(2, 1));
    assert_values(nn_attention(keys, keys, values, NULL), 1e-6, 3, 3);
    nn_context_destroy(nn);
}

static void a_variable_that_makes_no_sense_is_an_error(void **state)
{
    (void)state;
    const char *const rows[][2] = {
        {"NN_THREADS", "-1"},         {"NN_THREADS", "2x"},
        {"NN_THREADS", "4294967297"}, {"NN_MEMORY_LIMIT", "G"},
        {"NN_MEMORY_LIMIT", "-2G"},   {"NN_MEMORY_LIMIT", "1,5G"},
        {"NN_MEMORY_LIMIT", "1.5"},   {"NN_MEMORY_LIMIT", "9999999999T"},
        {"NN_LOG", "loud"},
    };
    for (size_t i = 0; i < sizeof rows / sizeof *rows; i++) {
        setenv(rows[i][0], rows[i][1], 1);
        nn_context *nn = open_backend("cpu");
        unsetenv(rows[i][0]);
        assert_error(nn, NN_ERROR_ARGUMENT, formatted("%s=%s: expected", rows[i][0], rows[i][1]));
        nn_context_destroy(nn);
    }
}

static void a_memory_limit_takes_units(void **state)
{
    (void)state;
    static const float data[2 << 18];
    const char *const spellings[] = {"1572864", "1536k", "1.5M", "1.5 MiB", "1536KB"};
    for (size_t i = 0; i < sizeof spellings / sizeof *spellings; i++) {
        setenv("NN_MEMORY_LIMIT", spellings[i], 1);
        nn_context *nn = open_backend("cpu");
        unsetenv("NN_MEMORY_LIMIT");
        nn_release(nn_variable(nn_from_f32(nn, data, NN_SHAPE(1 << 17))));
        assert_ok(nn);
        nn_variable(nn_from_f32(nn, data, NN_SHAPE(2 << 18)));
        assert_error(nn, NN_ERROR_MEMORY, "1572864");
        nn_context_destroy(nn);
    }
}

// The core refuses it, and does not leave that to an allocator that may lend what it lacks.
static void the_cpu_is_limited_to_the_memory_that_there_is(void **state)
{
    (void)state;
    nn_context *nn = open_backend("cpu");
    nn_variable(nn_random_uniform(nn, NN_F32, NN_SHAPE(1 << 22, 1 << 22), 0, 1));
    nn_synchronize(nn);
    assert_error(nn, NN_ERROR_MEMORY, "are allowed on cpu");
    nn_context_destroy(nn);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MOCK_TEST(names_take_any_case_blanks_and_an_index),
        MOCK_TEST(an_unknown_backend_says_what_there_is),
        MOCK_TEST(auto_takes_the_best_real_gpu),
        MOCK_TEST(only_the_named_plugin_is_opened),
        MOCK_TEST(an_option_wins_over_the_variable),
        MOCK_TEST(the_search_path_comes_first_and_never_means_the_working_directory),
        MOCK_TEST(a_file_that_is_no_plugin_is_named_with_its_reason),
        MOCK_TEST(a_plugin_that_breaks_the_contract_is_refused),
        MOCK_TEST(a_kernel_of_an_older_version_is_passed_over),
        MOCK_TEST(a_variable_that_makes_no_sense_is_an_error),
        MOCK_TEST(a_memory_limit_takes_units),
        MOCK_TEST(the_cpu_is_limited_to_the_memory_that_there_is),
    };
    return RUN_TESTS(tests);
}
