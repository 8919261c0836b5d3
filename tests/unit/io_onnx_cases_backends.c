// ONNX's own operator tests, from ../shared/onnx-cases.tar.xz beside the checkout, or from the
// folder that NN_ONNX_CASES names. Skipped if there is neither.
//
// Each case is a folder with model.onnx and test_data_set_0/{input,output}_N.pb, and must pass.
// NN_ONNX_FILTER picks cases by a part of their name.
#include "support/support.h"

#include <nngrad/io/onnx.h>

#include <dirent.h>
#include <unistd.h>

#define ARCHIVE SOURCE_DIRECTORY "/../shared/onnx-cases.tar.xz"

enum { MOST_TENSORS = 64 };

static void check_output(nn_context *nn, nn_tensor got, nn_tensor want)
{
    nn_shape shape = nn_shape_of(got);
    nn_shape wanted = nn_shape_of(want);
    nn_dtype dtype = nn_dtype_of(want);
    if (nn_dtype_of(got) != dtype || shape.rank != wanted.rank ||
        memcmp(shape.sizes, wanted.sizes, shape.rank * sizeof *shape.sizes) != 0) {
        nn_fail(nn, NN_ERROR_SHAPE, "an output has the wrong dtype or shape");
        return;
    }
    int64_t count = nn_element_count(want);
    double *values = calloc(2 * (size_t)count + 1, sizeof *values);
    assert_non_null(values);
    nn_to_f64(got, values, count);
    nn_to_f64(want, values + count, count);
    bool is_narrow = dtype == NN_F16 || dtype == NN_BF16;
    double relative = is_narrow ? 1e-2 : nn_dtype_is_float(dtype) ? 1e-3 : 0;
    for (int64_t i = 0; i < count && !nn_failed(nn); i++)
        if (!is_close(values[i], values[count + i], relative, relative * (is_narrow ? 0.1 : 0.01)))
            nn_fail(nn, NN_ERROR_STATE,
                    formatted("element %lld is %g, not %g", (long long)i, values[i],
                              values[count + i]));
    free(values);
}

static void run_case(nn_context *nn, const char *folder)
{
    nn_layer *model = nn_onnx_read(nn, formatted("%s/model.onnx", folder));
    int32_t input_count = nn_layer_input_count(model);
    int32_t output_count = nn_layer_output_count(model);
    assert_true(input_count <= MOST_TENSORS && output_count <= MOST_TENSORS);
    nn_tensor inputs[MOST_TENSORS];
    nn_tensor outputs[MOST_TENSORS];
    for (int32_t i = 0; i < input_count; i++)
        inputs[i] = nn_onnx_read_tensor(nn, formatted("%s/test_data_set_0/input_%d.pb", folder, i));
    nn_forward_many(model, inputs, input_count, outputs, output_count);
    for (int32_t i = 0; i < output_count; i++)
        check_output(
            nn, outputs[i],
            nn_onnx_read_tensor(nn, formatted("%s/test_data_set_0/output_%d.pb", folder, i)));
    nn_layer_destroy(model);
}

static const char *folder_of_cases(void)
{
    if (getenv("NN_ONNX_CASES"))
        return getenv("NN_ONNX_CASES");
    assert_succeeded(run_command("'%s' -E tar xf '%s'", CMAKE_COMMAND, ARCHIVE));
    return temporary_path("onnx-cases");
}

// Many GPUs have no f64, and then cannot be asked for it.
static bool needs_missing_dtype(nn_context *nn)
{
    bool names_f64 =
        nn_error_code(nn) == NN_ERROR_UNSUPPORTED && strstr(nn_error_message(nn), "f64");
    nn_clear_error(nn);
    return names_f64 && !nn_supports_dtype(nn, NN_F64);
}

static void each_case_passes(void **state)
{
    nn_context *nn = *state;
    const char *root = folder_of_cases();
    const char *filter = getenv("NN_ONNX_FILTER");
    DIR *folders = opendir(root);
    if (!folders) {
        fail_msg("%s is no folder", root);
        return;
    }
    int passed = 0;
    int left_out = 0;
    int failed = 0;
    for (const struct dirent *entry; (entry = readdir(folders));) {
        if (strncmp(entry->d_name, "test_", 5) != 0 || (filter && !strstr(entry->d_name, filter)))
            continue;
        nn_scope scope = nn_scope_begin(nn);
        run_case(nn, formatted("%s/%s", root, entry->d_name));
        if (nn_failed(nn))
            print_message("%s: %s\n", entry->d_name, nn_error_message(nn));
        ++*(!nn_failed(nn) ? &passed : needs_missing_dtype(nn) ? &left_out : &failed);
        nn_scope_end(scope);
    }
    closedir(folders);
    print_message("%d passed, %d failed, %d need f64\n", passed, failed, left_out);
    assert_true(passed > 0);
    assert_int_equal(failed, 0);
}

int main(void)
{
    enum { SKIPPED = 77 };
    if (!getenv("NN_ONNX_CASES") && access(ARCHIVE, F_OK) != 0) {
        puts("skipped: there is no " ARCHIVE ", and NN_ONNX_CASES is not set");
        return SKIPPED;
    }
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(each_case_passes),
    };
    return RUN_TESTS(tests);
}
