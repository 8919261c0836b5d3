// The formats of arrays and pictures. tests/data/make.py wrote the files that come from NumPy and
// Pillow.
#include "picture_helpers.h"

static nn_tensor load_named(nn_context *nn, const char *path, const char *name)
{
    return nn_arrays_tensor(nn_arrays_read(nn, path), name);
}

static void misaligned_safetensors_give_exact_aligned_values(void **state)
{
    const char *header = "{\"a\":{\"dtype\":\"U8\",\"shape\":[3],\"data_offsets\":[0,3]},"
                         "\"b\":{\"dtype\":\"F32\",\"shape\":[2],\"data_offsets\":[3,11]}}";
    for (int spaces = 0; spaces < 4; spaces++) {
        nn_arrays *arrays = parse_safetensors(*state, formatted("%s%*s", header, spaces, ""),
                                              "\1\2\3\0\0\xC0\x3F\0\0\0\xC0", 11);
        assert_values(nn_arrays_tensor(arrays, "a"), 0, 1, 2, 3);
        assert_values(nn_mul_scalar(nn_arrays_tensor(arrays, "b"), 2), 0, 3, -4);
        assert_int_equal((uintptr_t)nn_arrays_get(arrays, "b")->data % sizeof(float), 0);
    }
}

static void the_writer_pads_its_header_and_leaves_no_gaps(void **state)
{
    nn_arrays *arrays = nn_arrays_create(*state);
    nn_arrays_add_data(arrays, "a", "\1\2\3", NN_U8, NN_SHAPE(3));
    nn_arrays_add_data(arrays, "b", (float[]){1.5F, -2}, NN_F32, NN_SHAPE(2));
    nn_arrays_write(arrays, temporary_path("two.safetensors"));
    size_t size;
    const char *file = read_file(temporary_path("two.safetensors"), &size);
    assert_int_equal(size, 8 + 112 + 11);
    assert_memory_equal(
        file,
        "p\0\0\0\0\0\0\0{\"b\":{\"dtype\":\"F32\",\"shape\":[2],\"data_offsets\":[0,8]},"
        "\"a\":{\"dtype\":\"U8\",\"shape\":[3],\"data_offsets\":[8,11]}}     "
        "\0\0\xC0\x3F\0\0\0\xC0\1\2\3",
        size);
}

static void every_dtype_survives_each_format(void **state)
{
    nn_tensor x = nn_from_f32(*state, (float[]){0, 1, 1, 0, 96, 3}, NN_SHAPE(2, 3));
    const char *names[] = {"x.safetensors", "x.npy", "x.npz"};
    for (nn_dtype dtype = NN_F32; dtype <= NN_BOOL; dtype++) {
        for (int i = 0; i < 3; i++) {
            nn_save_tensor(nn_cast(x, dtype), temporary_path(names[i]));
            if (dtype == NN_BF16 && i > 0) {
                assert_error(*state, NN_ERROR_DTYPE, "NumPy has no bf16");
                continue;
            }
            nn_tensor loaded = nn_load_tensor(*state, temporary_path(names[i]));
            assert_int_equal(nn_dtype_of(loaded), dtype);
            assert_tensors_close(loaded, nn_cast(x, dtype), 0);
        }
    }
}

static void shards_are_read_through_their_index(void **state)
{
    nn_arrays *arrays = nn_arrays_create(*state);
    for (int i = 0; i < 3; i++)
        nn_arrays_add_data(arrays, formatted("w%d", i), (float[]){(float)i, 7}, NN_F32,
                           NN_SHAPE(2));
    nn_arrays_write_sharded(arrays, temporary_path("model.safetensors"), 16);
    const char *index = temporary_path("model.safetensors.index.json");
    assert_values(load_named(*state, index, "w1"), 0, 1, 7);
    assert_values(load_named(*state, index, "w2"), 0, 2, 7);
    assert_succeeded(run_command("rm model-00002-of-00002.safetensors"));
    assert_null(nn_arrays_read(*state, index));
    assert_error(*state, NN_ERROR_FILE, "model-00002-of-00002.safetensors", "No such file");
    nn_arrays_read(*state,
                   write_text("out.json", "{\"weight_map\": {\"w\": \"../w.safetensors\"}}"));
    assert_error(*state, NN_ERROR_FORMAT, "not in the index's folder");
}

static void npz_files_from_numpy_are_read(void **state)
{
    assert_values(load_named(*state, DATA "plain.npz", "b"), 0, 3);
    assert_values(load_named(*state, DATA "compressed.npz", "b"), 0, 3);
    assert_values(load_named(*state, DATA "compressed.npz", "a"), 0, 1, 2);
    nn_arrays *kinds = nn_arrays_read(*state, DATA "kinds.npz");
    const char *grids[] = {"fortran", "big_endian", "half", "short"};
    for (int i = 0; i < 4; i++) {
        assert_shape(nn_arrays_tensor(kinds, grids[i]), 2, 3);
        assert_values(nn_arrays_tensor(kinds, grids[i]), 0, 1, -2, 3, 4, 5, -6);
    }
    assert_values(nn_arrays_tensor(kinds, "flags"), 0, 1, 0, 1, 1, 1, 0);
    assert_values(nn_arrays_tensor(kinds, "scalar"), 0, 2.5);
    assert_shape(nn_arrays_tensor(kinds, "empty"), 0, 3);
    const nn_array *words = nn_arrays_get(kinds, "words");
    assert_string_equal((const char *)words->data + words->shape.sizes[1], "Bär");
    assert_null(nn_arrays_get(kinds, "objects"));
    assert_error(*state, NN_ERROR_UNSUPPORTED, "objects", "pickle");
    assert_null(nn_arrays_get(kinds, "complex"));
    assert_error(*state, NN_ERROR_UNSUPPORTED, "<c8");
    assert_null(nn_arrays_get(kinds, "absent"));
    assert_error(*state, NN_ERROR_FORMAT, "no array \"absent\"", "\"fortran\"");
}

static void idx_is_big_endian_and_may_be_gzipped(void **state)
{
    const char *path = write_file("x.idx", "\0\0\x0B\2\0\0\0\1\0\0\0\2\1\2\xFF\xFE", 16);
    assert_values(nn_load_tensor(*state, path), 0, 258, -2);
    assert_succeeded(run_command("gzip x.idx && head -c 25 x.idx.gz > cut.gz"));
    assert_values(nn_load_tensor(*state, temporary_path("x.idx.gz")), 0, 258, -2);
    nn_load_tensor(*state, temporary_path("cut.gz"));
    assert_error(*state, NN_ERROR_FORMAT, "cut.gz", "cut short");
}

static void png_of_any_kind_becomes_grey_or_rgb(void **state)
{
    assert_values(load_picture(*state, DATA "rgb.png"), 0, 255, 0, 0, 10, 0, 255, 0, 20, 0, 0, 255,
                  30);
    assert_tensors_close(load_picture(*state, DATA "palette.png"),
                         load_picture(*state, DATA "rgb.png"), 0);
    assert_shape(load_picture(*state, DATA "grey16.png"), 1, 2, 2);
    assert_values(load_picture(*state, DATA "grey16.png"), 0, 0, 255, 128, 1);
    assert_values(load_picture(*state, DATA "alpha.png"), 0, 255, 9, 255, 8, 255, 7);
}

static void jpeg_of_any_kind_is_upright_rgb(void **state)
{
    const char *names[] = {"halves.jpg", "progressive.jpg", "cmyk.jpg", "turned.jpg"};
    for (int i = 0; i < 4; i++) {
        bool turned = i == 3;
        nn_tensor image = load_picture(*state, formatted(DATA "%s", names[i]));
        assert_shape(image, 3, turned ? 16 : 8, turned ? 8 : 16);
        double values[3][128];
        nn_to_f64(image, &values[0][0], 3 * 128);
        for (int at = 0; at < 128; at++) {
            bool red = turned ? at < 64 : at % 16 < 8;
            assert_near(values[0][at], red ? 200 : 0, 0, 3);
            assert_near(values[2][at], red ? 0 : 200, 0, 3);
        }
    }
}

static void a_header_that_claims_too_much_is_refused(void **state)
{
    nn_arrays_parse(*state, "\0\0\x08\3\xFF\xFF\xFF\xFF\0\0\xFF\xFF\0\0\0\x1C\1", 17);
    assert_error(*state, NN_ERROR_FORMAT, "cut short", "4294967295");
    nn_arrays_parse(*state, "\0\0\0\0\1\0\0\0{}", 10);
    assert_error(*state, NN_ERROR_FORMAT, "claims 4294967296 bytes");
    parse_safetensors(
        *state,
        "{\"a\":{\"dtype\":\"F32\",\"shape\":[4294967296,4294967296],\"data_offsets\":[0,0]}}", "",
        0);
    assert_error(*state, NN_ERROR_FORMAT, "\"a\"", "invalid shape");
    parse_safetensors(*state,
                      "{\"a\":{\"dtype\":\"U8\",\"shape\":[2],\"data_offsets\":[0,2]},"
                      "\"b\":{\"dtype\":\"U8\",\"shape\":[2],\"data_offsets\":[1,3]}}",
                      "abc", 3);
    assert_error(*state, NN_ERROR_FORMAT, "overlap");
    const char npy[] =
        "\x93NUMPY\1\0\x43\0{'descr': '<f4', 'fortran_order': False, 'shape': (1000000000000,)}";
    nn_arrays_parse(*state, npy, sizeof npy);
    assert_error(*state, NN_ERROR_FORMAT, "cut short", "1000000000000");
}

static void every_cut_file_is_refused(void **state)
{
    nn_tensor x = nn_ones(*state, NN_F32, NN_SHAPE(3));
    const char *paths[] = {
        DATA "plain.npz",  DATA "compressed.npz",       DATA "rgb.png",
        DATA "halves.jpg", temporary_path("whole.npy"), temporary_path("whole.safetensors")};
    nn_save_tensor(x, paths[4]);
    nn_save_tensor(x, paths[5]);
    for (int i = 0; i < 6; i++) {
        size_t size;
        const char *file = read_file(paths[i], &size);
        // A JPEG's last two bytes only mark its end.
        for (size_t cut = 0; cut < size - (i == 3 ? 2 : 0); cut++) {
            assert_null(nn_arrays_parse(*state, file, cut));
            assert_true(nn_failed(*state));
            nn_clear_error(*state);
        }
    }
}

static void a_path_that_cannot_be_used_is_named(void **state)
{
    nn_arrays_read(*state, temporary_path(""));
    assert_error(*state, NN_ERROR_FILE, "is a folder");
    nn_check_writable(*state, temporary_path("no/such/file"));
    assert_error(*state, NN_ERROR_FILE, "no/such/file", "No such file");
    nn_arrays_read(*state, write_text("pointer", "version https://git-lfs.github.com/spec/v1\n"));
    assert_error(*state, NN_ERROR_FORMAT, "git lfs pull");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(misaligned_safetensors_give_exact_aligned_values),
        CONTEXT_TEST(the_writer_pads_its_header_and_leaves_no_gaps),
        CONTEXT_TEST(every_dtype_survives_each_format),
        CONTEXT_TEST(shards_are_read_through_their_index),
        CONTEXT_TEST(npz_files_from_numpy_are_read),
        CONTEXT_TEST(idx_is_big_endian_and_may_be_gzipped),
        CONTEXT_TEST(png_of_any_kind_becomes_grey_or_rgb),
        CONTEXT_TEST(jpeg_of_any_kind_is_upright_rgb),
        CONTEXT_TEST(a_header_that_claims_too_much_is_refused),
        CONTEXT_TEST(every_cut_file_is_refused),
        CONTEXT_TEST(a_path_that_cannot_be_used_is_named),
    };
    return RUN_TESTS(tests);
}
