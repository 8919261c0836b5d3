// Every format gives the same pixels for the same picture, and resizing follows Pillow's.
// tests/data/make.py wrote the files.
#include "picture_helpers.h"

#include <glob.h>

enum { HEIGHT = 3, WIDTH = 18, PIXELS = HEIGHT * WIDTH };

static double colour_level(int at)
{
    return (13 * (at % WIDTH) + 7 * (at / WIDTH % HEIGHT) + 90 * (at / PIXELS)) % 256;
}

static double deep_level(int at)
{
    return (1000 + colour_level(at)) / 257;
}

static double white_on_black(int at)
{
    return at % 2 ? 255 : 0;
}

static double veiled_white(int at)
{
    (void)at;
    return 0.2 * 20 + 0.8 * 255;
}

static void check_group(nn_context *nn, const char *name, size_t files, int channels,
                        double (*level)(int at))
{
    double want[3 * PIXELS];
    for (int at = 0; at < channels * PIXELS; at++)
        want[at] = level(at);
    glob_t found;
    assert_int_equal(glob(formatted(DATA "same/%s*", name), 0, NULL, &found), 0);
    assert_int_equal(found.gl_pathc, files);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        print_message("%s\n", strrchr(found.gl_pathv[i], '/') + 1);
        nn_tensor image = load_picture(nn, found.gl_pathv[i]);
        assert_shape(image, channels, HEIGHT, WIDTH);
        assert_int_equal(nn_dtype_of(image), level == deep_level ? NN_F32 : NN_U8);
        assert_array(image, 1e-6, want, (int64_t)channels * PIXELS);
    }
    globfree(&found);
}

static void colour_is_the_same_in_every_format_layout_and_orientation(void **state)
{
    check_group(*state, "colour", 18, 3, colour_level);
}

static void grey_has_one_channel_however_it_is_stored(void **state)
{
    check_group(*state, "grey", 10, 1, colour_level);
}

static void deep_pictures_keep_their_fractions(void **state)
{
    check_group(*state, "deep", 5, 1, deep_level);
}

static void transparency_is_white_unless_that_hides_the_shapes(void **state)
{
    check_group(*state, "clear", 7, 1, white_on_black);
    check_group(*state, "veil", 4, 1, veiled_white);
}

// A cut may spare the pixels, if it takes only padding or a later frame.
static void a_cut_picture_is_refused_or_whole(void **state)
{
    const char *names[] = {"colour.bmp",  "grey.bmp",          "colour.gif",
                           "colour.webp", "colour-frames.gif", "colour.tif",
                           "deep.png",    "colour-tiles.tif",  "deep-big-endian.tif"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        const char *path = formatted(DATA "same/%s", names[i]);
        nn_tensor whole = load_picture(*state, path);
        size_t size;
        const char *file = read_file(path, &size);
        for (size_t cut = 0; cut < size; cut++) {
            nn_arrays *arrays = nn_arrays_parse(*state, file, cut);
            if (arrays)
                assert_tensors_close(nn_arrays_tensor(arrays, NULL), whole, 0);
            else
                assert_int_equal(nn_error_code(*state), NN_ERROR_FORMAT);
            nn_arrays_destroy(arrays);
            nn_clear_error(*state);
        }
    }
}

static void a_table_that_starts_like_a_picture_is_a_table(void **state)
{
    const char *text = "BMI,age_in_years,y\n20,30,1.5\n25,41,2.5\n22,35,4\n";
    nn_dataset_options options = default_options();
    options.target = "y";
    assert_int_equal(nn_dataset_count(nn_dataset_parse(*state, text, strlen(text), &options)), 3);
}

// ---- Resizing -----------------------------------------------------------------------------------

static void assert_within(nn_context *nn, nn_tensor got, const char *name, double levels)
{
    nn_tensor want = nn_arrays_tensor(nn_arrays_read(nn, DATA "resized.npz"), name);
    nn_tensor error = nn_abs(nn_sub(got, nn_cast(want, NN_F32)));
    double errors[1024];
    nn_to_f64(error, errors, nn_element_count(want));
    skip_without_library(nn);
    for (int64_t i = 0; i < nn_element_count(want); i++)
        assert_near(errors[i], 0, 0, levels + 1e-3);
}

// Two classes of one picture each, both this one.
static nn_dataset *twins(nn_context *nn, const char *name, int32_t height, int32_t width)
{
    assert_succeeded(run_command("rm -rf twins; mkdir -p twins/a twins/b; cp " DATA "%s twins/a; "
                                 "cp " DATA "%s twins/b",
                                 name, name));
    nn_dataset_options options = default_options();
    options.image_height = height;
    options.image_width = width;
    options.raw_inputs = true;
    options.validation = 0;
    return read_dataset(nn, "twins", &options);
}

static nn_tensor stretched(nn_context *nn, const char *name, int32_t height, int32_t width)
{
    nn_dataset *data = twins(nn, name, height, width);
    return input_of(nn, nn_model_create(data, "flatten,linear"), data, 0);
}

// Pillow rounds between its two passes, which may cost one level.
static void stretching_follows_pillow(void **state)
{
    assert_within(*state, stretched(*state, "noise.png", 5, 8), "smaller", 1);
    assert_within(*state, stretched(*state, "noise.png", 16, 25), "larger", 1);
}

// It is decoded at an eighth of its size, where the picture ends inside the last pixel. JPEG's loss
// and that pixel's made-up part cost up to three levels; a shift would cost sixteen.
static void a_reduced_jpeg_is_not_shifted(void **state)
{
    assert_within(*state, stretched(*state, "ramp.jpg", 8, 8), "ramp", 3);
}

// What a stored model is fed, with this in place of what it says of pictures.
static nn_tensor seen_with_form(nn_context *nn, const char *name, int32_t side, const char *form)
{
    nn_dataset *data = twins(nn, name, side, side);
    nn_model_save(nn_model_create(data, "flatten,linear"), temporary_path("plain.safetensors"));
    skip_without_library(nn);
    nn_arrays *file = nn_arrays_read(nn, temporary_path("plain.safetensors"));
    const char *recipe = nn_arrays_metadata(file, "nngrad.data");
    const char *begin = strstr(recipe, "\"pictures\":");
    assert_non_null(begin);
    nn_arrays_set_metadata(
        file, "nngrad.data",
        formatted("%.*s%s%s", (int)(begin - recipe), recipe, form, strchr(begin, '}') + 2));
    nn_model *model = nn_arrays_model(file);
    return input_of(nn, model, nn_model_read_data(model, formatted(DATA "%s", name), NULL), 0);
}

static void cropping_follows_torchvision(void **state)
{
    const char *form = "\"pictures\":{\"crop\":0.875,\"levels\":[0,0],\"shade\":0,"
                       "\"opacity\":false,\"aligned\":true,\"resizes_arrays\":true},";
    assert_within(*state, seen_with_form(*state, "noise.png", 7, form), "cropped", 1);
}

static void a_model_stored_with_no_form_gets_whole_levels_over_white(void **state)
{
    assert_values(seen_with_form(*state, "same/clear.png", 1, ""), 1e-6, 255);
    assert_values(seen_with_form(*state, "same/deep.png", 1, ""), 1e-6, 4);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(colour_is_the_same_in_every_format_layout_and_orientation),
        CONTEXT_TEST(grey_has_one_channel_however_it_is_stored),
        CONTEXT_TEST(deep_pictures_keep_their_fractions),
        CONTEXT_TEST(transparency_is_white_unless_that_hides_the_shapes),
        CONTEXT_TEST(a_cut_picture_is_refused_or_whole),
        CONTEXT_TEST(a_table_that_starts_like_a_picture_is_a_table),
        CONTEXT_TEST(stretching_follows_pillow),
        CONTEXT_TEST(a_reduced_jpeg_is_not_shifted),
        CONTEXT_TEST(cropping_follows_torchvision),
        CONTEXT_TEST(a_model_stored_with_no_form_gets_whole_levels_over_white),
    };
    return RUN_TESTS(tests);
}
