// The habits of other vendors' OpenCL drivers. This program stands in for some of the loader's
// calls.
#include "common.h"

#include <nngrad/probe.h>

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <dlfcn.h>
#include <stdatomic.h>
#include <sys/wait.h>

#define REAL(function)                                                                             \
    ((__typeof__(function) *)dlsym(dlopen("libOpenCL.so.1", RTLD_NOW | RTLD_NOLOAD), #function))
#define QUERY_INTEL_EUS 0x4254

static struct {
    const char *intel_extensions; // makes the device an Intel GPU
    cl_uint units;
    cl_uint subslice;
    bool rusticl;       // with no device
    size_t group_limit; // of every kernel
    bool exhausted;     // no kernel can start
    bool cuts_variable; // as Khronos's loader does to OCL_ICD_FILENAMES
    atomic_int sources; // that this process has compiled
} driver;

static int reset_driver(void **state)
{
    (void)state;
    memset(&driver, 0, sizeof driver);
    return 0;
}

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
NN_API cl_int clGetDeviceInfo(cl_device_id id, cl_device_info name, size_t size, void *value,
                              size_t *written)
{
    const struct {
        cl_device_info name;
        cl_ulong value;
    } answers[] = {{CL_DEVICE_TYPE, CL_DEVICE_TYPE_GPU},
                   {CL_DEVICE_VENDOR_ID, 0x8086},
                   {CL_DEVICE_MAX_COMPUTE_UNITS, driver.units},
                   {QUERY_INTEL_EUS, driver.subslice}};
    for (size_t i = 0; driver.intel_extensions && i < sizeof answers / sizeof *answers; i++) {
        if (answers[i].name == name) {
            memcpy(value, &answers[i].value, size);
            return CL_SUCCESS;
        }
    }
    if (!driver.intel_extensions || name != CL_DEVICE_EXTENSIONS)
        return REAL(clGetDeviceInfo)(id, name, size, value, written);
    snprintf(value, size, "%s", driver.intel_extensions);
    return CL_SUCCESS;
}

NN_API cl_int clGetPlatformInfo(cl_platform_id id, cl_platform_info name, size_t size, void *value,
                                size_t *written)
{
    if (!driver.rusticl || name != CL_PLATFORM_NAME)
        return REAL(clGetPlatformInfo)(id, name, size, value, written);
    snprintf(value, size, "rusticl");
    return CL_SUCCESS;
}

NN_API cl_int clGetDeviceIDs(cl_platform_id platform, cl_device_type type, cl_uint room,
                             cl_device_id *ids, cl_uint *count)
{
    return driver.rusticl ? CL_DEVICE_NOT_FOUND
                          : REAL(clGetDeviceIDs)(platform, type, room, ids, count);
}

NN_API cl_int clGetKernelWorkGroupInfo(cl_kernel kernel, cl_device_id id,
                                       cl_kernel_work_group_info name, size_t size, void *value,
                                       size_t *written)
{
    if (!driver.group_limit || name != CL_KERNEL_WORK_GROUP_SIZE)
        return REAL(clGetKernelWorkGroupInfo)(kernel, id, name, size, value, written);
    *(size_t *)value = driver.group_limit;
    return CL_SUCCESS;
}

NN_API cl_int clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel, cl_uint rank,
                                     const size_t *offset, const size_t *total, const size_t *group,
                                     cl_uint count, const cl_event *awaited, cl_event *event)
{
    if (driver.exhausted || (driver.group_limit && *group > driver.group_limit))
        return CL_OUT_OF_RESOURCES;
    return REAL(clEnqueueNDRangeKernel)(queue, kernel, rank, offset, total, group, count, awaited,
                                        event);
}

NN_API cl_int clGetPlatformIDs(cl_uint room, cl_platform_id *ids, cl_uint *count)
{
    char *files = driver.cuts_variable ? getenv("OCL_ICD_FILENAMES") : NULL;
    for (char *colon = files; colon && (colon = strchr(colon, ':'));)
        *colon++ = '\0';
    return REAL(clGetPlatformIDs)(room, ids, count);
}

NN_API cl_program clCreateProgramWithSource(cl_context context, cl_uint count, const char **texts,
                                            const size_t *lengths, cl_int *code)
{
    driver.sources++;
    return REAL(clCreateProgramWithSource)(context, count, texts, lengths, code);
}
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)

static void assert_units(const char *extensions, cl_uint reported, cl_uint subslice, int units)
{
    driver.intel_extensions = extensions;
    driver.units = reported;
    driver.subslice = subslice;
    nn_context *nn = nn_context_create(NULL);
    assert_ok(nn);
    assert_int_equal(device_counter(nn, "compute_units"), units);
    nn_context_destroy(nn);
}

static void intels_execution_units_are_counted_by_the_subslice(void **state)
{
    (void)state;
    const char *modern = "cl_intel_subgroups cl_intel_device_attribute_query";
    assert_units(modern, 96, 16, 6);  // Iris Xe
    assert_units(modern, 160, 8, 20); // Arc B580
    assert_units("cl_intel_subgroups", 24, 0, 2);
    assert_units("", 6, 0, 6); // another driver for the same GPU
}

static void rusticl_without_a_device_names_its_variable(void **state)
{
    (void)state;
    driver.rusticl = true;
    nn_probe *probe = nn_probe_create("opencl");
    const nn_plugin_info *plugin = nn_probe_plugin(probe, 0);
    for (int32_t i = 1; strcmp(plugin->name, "opencl") != 0; i++)
        plugin = nn_probe_plugin(probe, i);
    assert_contains(plugin->error, "Rusticl is installed");
    assert_contains(plugin->error, "RUSTICL_ENABLE");
    nn_probe_destroy(probe);
}

// Smaller groups cut these sums in two, and so need workspace that was not planned.
static void a_greedy_kernel_runs_in_smaller_groups(void **state)
{
    (void)state;
    enum { ROWS = 600, LENGTH = 2048 };
    driver.group_limit = 48;
    nn_context *nn = nn_context_create(NULL);
    float *values = malloc(sizeof(float[LENGTH][ROWS]));
    double sums[ROWS] = {0};
    for (int i = 0; i < LENGTH * ROWS; i++)
        sums[i % ROWS] += values[i] = (float)(i % 7);
    nn_tensor x = nn_from_f32(nn, values, NN_SHAPE(LENGTH, ROWS));
    free(values);
    for (int run = 0; run < 2; run++)
        assert_array(nn_sum(x, NN_AXES(0), false), 0, sums, ROWS);
    nn_context_destroy(nn);
}

// Smaller groups would leave more partial sums than were planned.
static void smaller_groups_still_sum_a_convolutions_channels(void **state)
{
    (void)state;
    enum { SIDE = 40, CHANNELS = 8 };
    driver.group_limit = 48;
    nn_context *nn = nn_context_create(NULL);
    nn_conv_options options;
    nn_conv_options_init(&options, sizeof options);
    options.groups = CHANNELS;
    nn_tensor numbers = nn_reshape(nn_arange(nn, NN_F32, 0, CHANNELS, 1), NN_SHAPE(1, -1, 1, 1));
    nn_tensor x = nn_broadcast(numbers, NN_SHAPE(1, CHANNELS, SIDE + 1, SIDE + 1));
    nn_tensor y =
        nn_conv2d(x, nn_ones(nn, NN_F32, NN_SHAPE(CHANNELS, 1, 2, 2)), NN_NO_TENSOR, &options);
    double sums[CHANNELS];
    for (int i = 0; i < CHANNELS; i++)
        sums[i] = 4 * SIDE * SIDE * i;
    assert_array(nn_sum(y, NN_AXES(0, 2, 3), false), 0, sums, CHANNELS);
    nn_context_destroy(nn);
}

static void too_few_resources_are_no_lost_device(void **state)
{
    (void)state;
    driver.group_limit = 16;
    nn_context *nn = nn_context_create(NULL);
    assert_false(computes(nn));
    assert_error(nn, NN_ERROR_UNSUPPORTED, "only 16 threads of the map kernel");
    driver.group_limit = 0;
    driver.exhausted = true;
    assert_false(computes(nn));
    assert_error(nn, NN_ERROR_MEMORY, "the map kernel", "ran out of resources");
    driver.exhausted = false;
    assert_true(computes(nn));
    nn_context_destroy(nn);
}

static void the_list_of_drivers_stays_whole_for_other_processes(void **state)
{
    (void)state;
    nn_context_destroy(nn_context_create(NULL)); // the real loader reads the variable only once
    driver.cuts_variable = true;
    setenv("OCL_ICD_FILENAMES", "first.so:second.so:third.so", 1);
    nn_probe_destroy(nn_probe_create("opencl"));
    assert_string_equal(getenv("OCL_ICD_FILENAMES"), "first.so:second.so:third.so");
    unsetenv("OCL_ICD_FILENAMES");
}

enum { MANY_KERNELS = 12 };

// Each result has a length of its own and one more addition than the last, and so its own kernel.
static void compute_with_many_kernels(void)
{
    nn_context_options options;
    nn_context_options_init(&options, sizeof options);
    options.cache_directory = "";
    options.threads = 2;
    nn_context *nn = nn_context_create(&options);
    nn_tensor results[MANY_KERNELS];
    for (int i = 0; i < MANY_KERNELS; i++) {
        results[i] = uploaded_ones(nn, NN_SHAPE(i + 2));
        for (int times = 0; times <= i; times++)
            results[i] = nn_add(results[i], results[i]);
    }
    nn_evaluate(nn, results, MANY_KERNELS);
    for (int i = 0; i < MANY_KERNELS; i++) {
        double values[MANY_KERNELS + 1];
        assert_int_equal(nn_to_f64(results[i], values, i + 2), NN_OK);
        assert_close(values[i + 1], 2 << i, 0);
    }
    assert_int_equal(device_counter(nn, "kernels_compiled"), MANY_KERNELS);
    assert_int_equal(waitpid(-1, NULL, WNOHANG), -1); // no process is left
    nn_context_destroy(nn);
}

static void many_kernels_are_compiled_by_other_processes(void **state)
{
    (void)state;
    compute_with_many_kernels();
    assert_int_equal(driver.sources, 0);
}

static void kernels_are_compiled_here_if_those_find_no_device(void **state)
{
    (void)state;
    nn_context_destroy(nn_context_create(NULL));
    setenv("OCL_ICD_VENDORS", "/dev/null", 1);
    compute_with_many_kernels();
    assert_int_equal(driver.sources, MANY_KERNELS);
}

int main(void)
{
    setenv("NN_GPU_CHECK", "0", 1); // which would only give PoCL more to compile
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(intels_execution_units_are_counted_by_the_subslice, reset_driver),
        cmocka_unit_test_setup(rusticl_without_a_device_names_its_variable, reset_driver),
        cmocka_unit_test_setup(a_greedy_kernel_runs_in_smaller_groups, reset_driver),
        cmocka_unit_test_setup(smaller_groups_still_sum_a_convolutions_channels, reset_driver),
        cmocka_unit_test_setup(too_few_resources_are_no_lost_device, reset_driver),
        cmocka_unit_test_setup(the_list_of_drivers_stays_whole_for_other_processes, reset_driver),
        cmocka_unit_test_setup(many_kernels_are_compiled_by_other_processes, reset_driver),
        cmocka_unit_test_setup(kernels_are_compiled_here_if_those_find_no_device, reset_driver),
    };
    return RUN_TESTS(tests);
}
