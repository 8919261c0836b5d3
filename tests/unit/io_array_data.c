// Arrays as data: their parts, 16-bit pixels, and files that are larger than the memory.
#include "picture_helpers.h"

#include <zip.h>

// ---- Writing files ------------------------------------------------------------------------------

// Opens an npy file in the temporary folder, to which the caller adds the elements.
static FILE *begin_npy(const char *name, const char *type, bool fortran, const char *shape)
{
    FILE *file = fopen(temporary_path(name), "wb");
    assert_non_null(file);
    fwrite("\x93NUMPY\1\0\x76\0", 1, 10, file);
    fprintf(file, "%-117s\n",
            formatted("{'descr': '%s', 'fortran_order': %s, 'shape': (%s)}", type,
                      fortran ? "True" : "False", shape));
    return file;
}

// The labels 0, 1, 0, 1 and so on.
static void write_labels(const char *name, int count)
{
    FILE *file = begin_npy(name, "|u1", false, formatted("%d,", count));
    for (int i = 0; i < count; i++)
        fputc(i % 2, file);
    assert_int_equal(fclose(file), 0);
}

static void write_npz(const char *name, zip_int32_t method, const char *const *members)
{
    zip_t *archive = zip_open(temporary_path(name), ZIP_CREATE | ZIP_TRUNCATE, NULL);
    assert_non_null(archive);
    for (zip_uint64_t i = 0; members[i]; i++) {
        zip_source_t *content = zip_source_file(archive, temporary_path(members[i]), 0, -1);
        assert_int_equal(zip_file_add(archive, members[i], content, 0), i);
        zip_set_file_compression(archive, i, method, method == ZIP_CM_DEFLATE);
    }
    assert_int_equal(zip_close(archive), 0);
}

// ---- Parts --------------------------------------------------------------------------------------

// The parts have 10, 4 and 6 samples. A name that is NULL is left out.
static const char *write_parts(nn_context *nn, const char *const names[6])
{
    static const int64_t counts[] = {10, 4, 6};
    static const float x[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9};
    static const int32_t y[] = {0, 1, 0, 1, 0, 1, 0, 1, 0, 1};
    nn_arrays *arrays = nn_arrays_create(nn);
    for (int i = 0; i < 6; i++)
        if (names[i])
            nn_arrays_add_data(arrays, names[i], i % 2 ? (const void *)y : x,
                               i % 2 ? NN_I32 : NN_F32, NN_SHAPE(counts[i / 2]));
    nn_arrays_write(arrays, temporary_path("parts.npz"));
    return temporary_path("parts.npz");
}

static void three_parts_are_found_in_their_usual_spellings(void **state)
{
    static const char *const spellings[][6] = {
        {"x_train", "y_train", "x_val", "y_val", "x_test", "y_test"},
        {"X_train", "Y_train", "X_valid", "Y_valid", "X_test", "Y_test"},
        {"trainX", "trainY", "devX", "devY", "testX", "testY"},
        {"xtrain", "ytrain", "xval", "yval", "xtest", "ytest"},
        {"train_images", "train_labels", "val_images", "val_labels", "test_images", "test_labels"},
        {"x", "y", "validation.x", "validation.y", "test-data", "test-targets"},
    };
    for (size_t i = 0; i < sizeof spellings / sizeof *spellings; i++) {
        const char *path = write_parts(*state, spellings[i]);
        nn_dataset *data = nn_dataset_read(*state, path, NULL);
        assert_ok(*state);
        assert_int_equal(nn_dataset_count(data), 20);
        assert_int_equal(nn_dataset_training_count(data), 10);
        assert_int_equal(nn_dataset_validation_count(data), 4);
        nn_model *model = nn_model_create(data, "linear");
        assert_int_equal(nn_dataset_count(nn_model_read_data(model, path, NULL)), 6);
    }
}

static void a_part_without_targets_is_only_predicted(void **state)
{
    const char *path = write_parts(*state, (const char *[6]){"x_train", "y_train", [4] = "x_test"});
    nn_dataset *data = nn_dataset_read(*state, path, NULL);
    assert_int_equal(nn_dataset_count(data), 10);
    assert_contains(nn_dataset_warnings(data), "\"x_test\" is passed over");
    nn_model *model = nn_model_create(data, "linear");
    assert_int_equal(nn_dataset_count(nn_model_read_data(model, path, NULL)), 6);
}

static void the_targets_may_be_named(void **state)
{
    nn_dataset_options options = default_options();
    options.target = "kind";
    const char *path =
        write_parts(*state, (const char *[6]){"x_train", "kind_train", "x_val", "kind_val"});
    assert_int_equal(nn_dataset_count(nn_dataset_read(*state, path, &options)), 14);
    nn_dataset_read(*state, path, NULL);
    assert_error(*state, NN_ERROR_FORMAT, "no array \"y\"", "kind_train");
    options.target = "valid";
    path = write_parts(*state, (const char *[6]){"x", "valid"});
    assert_int_equal(nn_dataset_count(nn_dataset_read(*state, path, &options)), 10);
}

// ---- Pixels -------------------------------------------------------------------------------------

static void sixteen_bit_pixels_are_learned_at_any_size(void **state)
{
    FILE *file = begin_npy("x.npy", "<u2", false, "64, 6, 6");
    for (int i = 0; i < 64 * 36; i++)
        fwrite(&(uint16_t){(uint16_t)(1000 + i / 36 % 2 * 80 + i % 5)}, 2, 1, file);
    assert_int_equal(fclose(file), 0);
    write_labels("y.npy", 64);
    write_npz("deep.npz", ZIP_CM_STORE, (const char *[]){"x.npy", "y.npy", NULL});
    for (int64_t channels = 0; channels <= 3; channels += channels + 1) {
        nn_dataset *data = read_dataset(*state, "deep.npz", NULL);
        nn_model *model = channels ? nn_model_adapt(data, write_foreign_network(*state, channels))
                                   : nn_model_create(data, NULL);
        fit(model, data, 15);
        assert_near(stored_accuracy(*state, model, "deep.npz"), 1, 0, 0);
    }
}

// Samples of more than one piece, which are neither native, nor row-major, nor channels first.
static void every_layout_gives_the_same_sample(void **state)
{
    enum { COUNT = 4, HEIGHT = 50, WIDTH = 47, PLANE = HEIGHT * WIDTH };
    FILE *file = begin_npy("x.npy", ">i2", true, "4, 50, 47, 3");
    for (int i = 0; i < COUNT * PLANE * 3; i++) {
        int row = i / COUNT % HEIGHT;
        int column = i / COUNT / HEIGHT % WIDTH;
        int value = i / COUNT / PLANE * PLANE + row * WIDTH + column - 5000 * (i % COUNT);
        fputc(value >> 8, file);
        fputc(value, file);
    }
    assert_int_equal(fclose(file), 0);
    write_labels("y.npy", COUNT);
    write_npz("turned.npz", ZIP_CM_DEFLATE, (const char *[]){"x.npy", "y.npy", NULL});
    nn_dataset_options options = default_options();
    options.raw_inputs = true;
    options.validation = 0;
    nn_dataset *data = read_dataset(*state, "turned.npz", &options);
    nn_tensor sample = input_of(*state, nn_model_create(data, "flatten,linear"), data, 2);
    static double want[3 * PLANE];
    for (int i = 0; i < 3 * PLANE; i++)
        want[i] = 255.0 * (i - 10000);
    assert_shape(sample, 1, 3, HEIGHT, WIDTH);
    assert_array(sample, 0, want, (int64_t)3 * PLANE);
}

static void a_damaged_member_is_named(void **state)
{
    size_t size;
    char *file = read_file(DATA "plain.npz", &size);
    ((char *)memmem(file, size, "\n\1", 2))[1] = 7;
    assert_null(nn_arrays_parse(*state, file, size));
    assert_error(*state, NN_ERROR_FORMAT, "\"a.npy\" is damaged");
}

// ---- Large files --------------------------------------------------------------------------------

enum { LIMIT_MEGABYTES = 64, ROWS = 2200, COLUMNS = 4096, ROW_BYTES = 8 * COLUMNS }; // 72 MB

// 64-bit integers, which are 1 in every other row and else 0.
static void write_large_elements(FILE *file, bool big_endian, bool fortran)
{
    static uint8_t run[COLUMNS][8];
    for (int i = 0; i < (fortran ? COLUMNS : ROWS); i++) {
        memset(run, 0, sizeof run);
        for (int j = 0; j < COLUMNS; j++)
            run[j][big_endian ? 7 : 0] = (uint8_t)((fortran ? j : i) % 2);
        fwrite(run, 8, fortran ? ROWS : COLUMNS, file);
    }
}

static void write_large_npy(const char *type, bool fortran)
{
    FILE *file = begin_npy("x.npy", type, fortran, formatted("%d, %d", ROWS, COLUMNS));
    write_large_elements(file, *type == '>', fortran);
    assert_int_equal(fclose(file), 0);
    write_labels("y.npy", ROWS);
}

static void assert_predicts(const char *data)
{
    const char *command =
        formatted("nnrun large.safetensors %s | sed 1d | paste - - | uniq -c", data);
    assert_contains(output_within(LIMIT_MEGABYTES, command), formatted(" %d 0\t1\n", ROWS / 2));
}

static void assert_trains_and_predicts(const char *data)
{
    output_within(LIMIT_MEGABYTES,
                  formatted("rm -f large.safetensors; nntrain --data %s --model flatten,linear "
                            "--epochs 1 --batch 16 --out large.safetensors",
                            data));
    assert_predicts(data);
}

static void a_large_npz_or_npy_file_need_not_fit_in_memory(void **state)
{
    (void)state;
    const char *const members[] = {"x.npy", "y.npy", NULL};
    write_large_npy("<i8", false);
    write_npz("large.npz", ZIP_CM_STORE, members);
    assert_trains_and_predicts("large.npz");
    assert_predicts("x.npy");
    write_large_npy(">u8", true);
    write_npz("large.npz", ZIP_CM_DEFLATE, members);
    assert_trains_and_predicts("large.npz");
    assert_succeeded(run_command("rm large.npz x.npy"));
}

static void a_large_safetensors_file_need_not_fit_in_memory(void **state)
{
    (void)state;
    FILE *file = fopen(temporary_path("data.safetensors"), "wb");
    assert_non_null(file);
    const char *header =
        formatted("{\"y\":{\"dtype\":\"U8\",\"shape\":[%d],\"data_offsets\":[0,%d]},"
                  "\"x\":{\"dtype\":\"I64\",\"shape\":[%d,%d],\"data_offsets\":[%d,%d]}}",
                  ROWS, ROWS, ROWS, COLUMNS, ROWS, ROWS + ROWS * ROW_BYTES);
    fwrite(&(uint64_t){strlen(header)}, 8, 1, file);
    fputs(header, file);
    for (int i = 0; i < ROWS; i++)
        fputc(i % 2, file);
    write_large_elements(file, false, false);
    assert_int_equal(fclose(file), 0);
    assert_trains_and_predicts("data.safetensors");
    assert_succeeded(run_command("rm data.safetensors"));
}

// The elements are big-endian doubles: 2 in every other row, and else 0.
static void a_large_gzipped_idx_file_need_not_fit_in_memory(void **state)
{
    (void)state;
    uint8_t labels[8 + ROWS] = {0, 0, 8, 1, 0, 0, ROWS >> 8, ROWS & 255};
    for (int i = 0; i < ROWS; i++)
        labels[8 + i] = (uint8_t)(i % 2);
    write_file("idx/train-labels-idx1-ubyte", labels, sizeof labels);
    FILE *file = fopen(temporary_path("idx/train-images-idx3-ubyte"), "wb");
    assert_non_null(file);
    fwrite((uint8_t[]){0, 0, 14, 2, 0, 0, ROWS >> 8, ROWS & 255, 0, 0, COLUMNS >> 8, 0}, 1, 12,
           file);
    static uint8_t row[ROW_BYTES];
    for (int i = 0; i < ROWS; i++) {
        for (int j = 0; j < ROW_BYTES; j += 8)
            row[j] = i % 2 ? 0x40 : 0;
        fwrite(row, 1, sizeof row, file);
    }
    assert_int_equal(fclose(file), 0);
    assert_succeeded(run_command("gzip -1 idx/*"));
    assert_trains_and_predicts("idx");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(three_parts_are_found_in_their_usual_spellings),
        CONTEXT_TEST(a_part_without_targets_is_only_predicted),
        CONTEXT_TEST(the_targets_may_be_named),
        CONTEXT_TEST(sixteen_bit_pixels_are_learned_at_any_size),
        CONTEXT_TEST(every_layout_gives_the_same_sample),
        CONTEXT_TEST(a_damaged_member_is_named),
        cmocka_unit_test(a_large_npz_or_npy_file_need_not_fit_in_memory),
        cmocka_unit_test(a_large_safetensors_file_need_not_fit_in_memory),
        cmocka_unit_test(a_large_gzipped_idx_file_need_not_fit_in_memory),
    };
    return RUN_TESTS(tests);
}
