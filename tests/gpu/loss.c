// A lost device. This program stands in for the call that waits for the device in each API.
#include "common.h"

#include <dlfcn.h>

#define VULKAN_DEVICE_LOST (-4)
#define OPENCL_OUT_OF_RESOURCES (-5)

static bool lost;

static void *loader_function(const char *library, const char *name)
{
    return dlsym(dlopen(library, RTLD_NOW | RTLD_NOLOAD), name);
}

// NOLINTBEGIN(readability-identifier-naming)
NN_API int vkWaitForFences(void *device, uint32_t count, const void *fences, uint32_t all,
                           uint64_t timeout)
{
    __typeof__(vkWaitForFences) *wait = loader_function("libvulkan.so.1", __func__);
    int result = wait(device, count, fences, all, timeout);
    return lost ? VULKAN_DEVICE_LOST : result;
}

NN_API int clFinish(void *queue)
{
    __typeof__(clFinish) *finish = loader_function("libOpenCL.so.1", __func__);
    int result = finish(queue);
    return lost ? OPENCL_OUT_OF_RESOURCES : result;
}
// NOLINTEND(readability-identifier-naming)

static void a_lost_device_is_an_error_that_stays(void **state)
{
    (void)state;
    nn_context *nn = nn_context_create(NULL);
    assert_true(computes(nn));
    lost = true;
    assert_false(computes(nn));
    assert_error(nn, NN_ERROR_DEVICE_LOST, "the device was lost");
    assert_int_equal(nn_error_code(nn), NN_ERROR_DEVICE_LOST);
    nn_context_destroy(nn);

    lost = false;
    nn = nn_context_create(NULL);
    assert_true(computes(nn));
    nn_context_destroy(nn);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_lost_device_is_an_error_that_stays)};
    return RUN_TESTS(tests);
}
