// Models whose tensors are written to a second file.
#include "onnx_files.h"

#include <glob.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *model_path(const char *folder)
{
    mkdir(temporary_path(folder), 0777);
    return temporary_path(formatted("%s/model.onnx", folder));
}

static size_t count_files(const char *path, const char *ending)
{
    glob_t found = {0};
    glob(formatted("%s%s", path, ending), 0, NULL, &found);
    size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

static nn_tensor sample(nn_context *nn)
{
    return nn_reshape(nn_linspace(nn, NN_F32, -1, 1, 30), NN_SHAPE(1, 30));
}

static nn_layer *write_new(nn_context *nn, const char *path)
{
    nn_layer *model = nn_sequential(nn);
    nn_append(model, nn_linear(nn, 30, 41, NULL));
    nn_append(model, nn_linear(nn, 41, 20, NULL));
    nn_onnx_options options;
    nn_onnx_options_init(&options, sizeof options);
    options.external_above = 4000;
    nn_tensor x = sample(nn);
    nn_onnx_write(model, &x, 1, path, &options);
    return model;
}

static void assert_holds(const char *path, nn_layer *model)
{
    nn_context *nn = nn_layer_context(model);
    assert_tensors_close(nn_forward(nn_onnx_read(nn, path), sample(nn)),
                         nn_forward(model, sample(nn)), 1e-6);
}

static void a_large_model_has_its_tensors_beside_it(void **state)
{
    nn_context *nn = *state;
    const char *path = model_path("large");
    nn_layer *model = write_new(nn, path);
    size_t bytes = 0;
    read_file(path, &bytes);
    assert_true(bytes < 4000);
    assert_int_equal(count_files(path, ".*.data"), 1);
    assert_holds(path, model);

    nn_onnx_write(nn_onnx_read(nn, path), NULL, 0, path, NULL);
    assert_int_equal(count_files(path, "*"), 1);
    assert_holds(path, model);
}

static void only_data_that_no_model_needs_is_removed(void **state)
{
    nn_context *nn = *state;
    const char *path = model_path("again");
    const char *foreign = write_text("again/model.onnx.data", "another exporter's");
    write_new(nn, path);
    nn_layer *second = write_new(nn, path);
    assert_int_equal(count_files(path, ".*.data"), 1);

    const char *copy = temporary_path("again/best");
    assert_int_equal(link(path, copy), 0);
    nn_layer *third = write_new(nn, path);
    assert_holds(copy, second);
    assert_holds(path, third);
    assert_string_equal(read_file(foreign, NULL), "another exporter's");
}

static void a_full_disk_leaves_the_old_model_whole(void **state)
{
    nn_context *nn = *state;
    const char *path = model_path("full");
    nn_layer *model = write_new(nn, path);
    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){9000, usual.rlim_max});
    write_new(nn, path);
    setrlimit(RLIMIT_FSIZE, &usual);
    assert_error(nn, NN_ERROR_FILE, "model.onnx");
    assert_int_equal(count_files(path, "*"), 2);
    assert_holds(path, model);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(a_large_model_has_its_tensors_beside_it),
        CONTEXT_TEST(only_data_that_no_model_needs_is_removed),
        CONTEXT_TEST(a_full_disk_leaves_the_old_model_whole),
    };
    return RUN_TESTS(tests);
}
