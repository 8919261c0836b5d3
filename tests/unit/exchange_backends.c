// Wrapped host arrays and DLPack.
#include "support/support.h"

#include <sys/mman.h>
#include <unistd.h>

static void count_release(void *user)
{
    ++*(int *)user;
}

static bool on_cpu(nn_context *nn)
{
    return nn_context_device_kind(nn) == NN_DEVICE_CPU;
}

static void a_wrapped_array_is_held_until_nothing_needs_it(void **state)
{
    nn_context *nn = *state;
    const float data[] = {1, 2, 3, 4, 5, 6};
    int releases = 0;
    nn_counters before;
    nn_counters after;
    nn_get_counters(nn, &before, sizeof before);
    nn_tensor x = nn_wrap_data(nn, data, NN_F32, NN_SHAPE(2, 3), count_release, &releases);
    nn_get_counters(nn, &after, sizeof after);
    assert_int_equal(after.upload_bytes - before.upload_bytes, on_cpu(nn) ? 0 : sizeof data);

    nn_tensor doubled = nn_add(x, x);
    nn_release(x);
    assert_int_equal(releases, !on_cpu(nn));
    assert_values(doubled, 0, 2, 4, 6, 8, 10, 12);
    nn_release(doubled);
    assert_int_equal(releases, 1);
}

static void halve(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    nn_tensor variable = *(nn_tensor *)user;
    nn_assign(variable, nn_mul_scalar(variable, 0.5));
    outputs[0] = nn_add_scalar(inputs[0], 1);
}

// The array is read-only, and ends where the mapping does.
static void a_wrapped_array_is_never_written_or_overrun(void **state)
{
    nn_context *nn = *state;
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    char *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    float *data = (float *)(pages + page) - 3 * 7;
    for (int i = 0; i < 3 * 7; i++)
        data[i] = 8;
    mprotect(pages, page, PROT_READ);
    mprotect(pages + page, page, PROT_NONE);

    int releases = 0;
    nn_scope scope = nn_scope_begin(nn);
    nn_tensor x = nn_wrap_data(nn, data, NN_F32, NN_SHAPE(3, 7), count_release, &releases);
    assert_close(nn_item(nn_sum(x, NN_ALL_AXES, false)), 168, 0);
    assert_close(nn_item(nn_max(nn_matmul(nn_reshape(x, NN_SHAPE(7, 3)), x), NN_ALL_AXES, false)),
                 192, 0);
    assert_close(nn_item(nn_max(nn_softmax(x, 1), NN_ALL_AXES, false)), 1.0 / 7, 1e-6);
    nn_tensor variable = nn_variable(x);
    nn_scope_end(scope);

    nn_compiled *step = nn_compile(nn, halve, &variable, 1, 1);
    for (int i = 0; i < 3; i++) {
        scope = nn_scope_begin(nn);
        x = nn_wrap_data(nn, data, NN_F32, NN_SHAPE(3, 7), count_release, &releases);
        nn_call(step, &x, &x);
        assert_close(nn_item(nn_sum(x, NN_ALL_AXES, false)), 189, 0);
        nn_scope_end(scope);
    }
    assert_close(nn_item(nn_max(variable, NN_ALL_AXES, false)), 1, 0);
    assert_int_equal(releases, 4);
    munmap(pages, 2 * page);
}

static void what_cannot_be_wrapped_is_copied_or_refused_and_released(void **state)
{
    nn_context *nn = *state;
    int releases = 0;
    _Alignas(4) const uint8_t bytes[] = {0, 7, 0, 0, 0};
    nn_tensor odd = nn_wrap_data(nn, bytes + 1, NN_I32, NN_SHAPE(1), count_release, &releases);
    nn_tensor flags = nn_wrap_data(nn, bytes, NN_BOOL, NN_SHAPE(2), count_release, &releases);
    assert_int_equal(releases, 2);
    assert_values(odd, 0, 7);
    assert_values(flags, 0, 0, 1);
    nn_wrap_data(nn, bytes, NN_I32, NN_SHAPE(-1), count_release, &releases);
    assert_error(nn, NN_ERROR_SHAPE, "wrap_data", "-1");
    nn_wrap_data(nn, NULL, NN_I32, NN_SHAPE(1), count_release, &releases);
    assert_error(nn, NN_ERROR_ARGUMENT, "wrap_data");
    assert_int_equal(releases, 4);

    nn_context *other = nn_context_create(NULL);
    nn_wrap_data(other, bytes, NN_I32, NN_SHAPE(1), count_release, &releases);
    nn_context_destroy(other);
    assert_int_equal(releases, 5);
}

#if __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>

static void count_deletion(DLManagedTensor *tensor)
{
    count_release(tensor->manager_ctx);
}

static void dlpack_import_follows_strides_and_offset(void **state)
{
    nn_context *nn = *state;
    int32_t data[] = {0, 1, 2, 3, 4, 5, 6};
    int deletions = 0;
    DLManagedTensor given = {{data, {kDLCPU, 0}, 2, {kDLInt, 32, 1}, (int64_t[]){2, 3}, NULL, 4},
                             &deletions,
                             count_deletion};
    nn_scope scope = nn_scope_begin(nn);
    assert_values(nn_from_dlpack(nn, &given), 0, 1, 2, 3, 4, 5, 6);
    assert_int_equal(deletions, !on_cpu(nn));
    nn_scope_end(scope);
    given.dl_tensor.strides = (int64_t[]){-1, 2};
    assert_values(nn_from_dlpack(nn, &given), 0, 1, 3, 5, 0, 2, 4);

    given.dl_tensor.dtype.bits = 16;
    nn_from_dlpack(nn, &given);
    assert_error(nn, NN_ERROR_DTYPE, "from_dlpack", "16 bits");
    given.dl_tensor.ndim = 9;
    nn_from_dlpack(nn, &given);
    assert_error(nn, NN_ERROR_SHAPE, "rank 9");
    given.dl_tensor.device.device_type = kDLOpenCL;
    nn_from_dlpack(nn, &given);
    assert_error(nn, NN_ERROR_UNSUPPORTED, "not host memory");
    assert_int_equal(deletions, 5);
}

static void a_dlpack_export_outlives_its_context(void **state)
{
    nn_context *other = nn_context_create(NULL);
    nn_tensor x = nn_from_f32(other, (float[]){1, 2, 3, 4, 5, 6}, NN_SHAPE(2, 3));
    DLManagedTensor *exported = nn_to_dlpack(nn_add(x, x));
    nn_release(x);
    assert_null(nn_to_dlpack(x));
    nn_context_destroy(other);

    const DLTensor *tensor = &exported->dl_tensor;
    assert_true(tensor->dtype.code == kDLFloat && tensor->dtype.bits == 32 && tensor->ndim == 2);
    assert_true(tensor->shape[0] == 2 && tensor->strides[0] == 3 && tensor->strides[1] == 1);
    assert_values(nn_from_dlpack(*state, exported), 0, 2, 4, 6, 8, 10, 12);
}
#endif

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(a_wrapped_array_is_held_until_nothing_needs_it),
        CONTEXT_TEST(a_wrapped_array_is_never_written_or_overrun),
        CONTEXT_TEST(what_cannot_be_wrapped_is_copied_or_refused_and_released),
#if __has_include(<dlpack/dlpack.h>)
        CONTEXT_TEST(dlpack_import_follows_strides_and_offset),
        CONTEXT_TEST(a_dlpack_export_outlives_its_context),
#endif
    };
    return RUN_TESTS(tests);
}
