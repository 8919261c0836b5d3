// Folders of pictures as data: their parts, what can be learned from them, and broken files.
#include "picture_helpers.h"

#include <zlib.h>

// ---- Writing pictures ---------------------------------------------------------------------------

enum { SIDE = 8, PIXELS = SIDE * SIDE, MOST_BYTES = 8 * PIXELS };

typedef struct drawing {
    int channels; // grey or RGB, with the opacity if the count is even
    int bytes;    // of a level
    unsigned levels[PIXELS][4];
} drawing;

static uint8_t *put_big_endian(uint8_t *at, unsigned long value, int bytes)
{
    while (bytes--)
        *at++ = (uint8_t)(value >> 8 * bytes);
    return at;
}

static uint8_t *put_row(uint8_t *at, const drawing *image, int y)
{
    for (int i = 0; i < SIDE * image->channels; i++)
        at = put_big_endian(at, image->levels[y * SIDE + i / image->channels][i % image->channels],
                            image->bytes);
    return at;
}

static uint8_t *put_chunk(uint8_t *at, const char type[4], const uint8_t *data, size_t bytes)
{
    at = put_big_endian(at, bytes, 4);
    memcpy(mempcpy(at, type, 4), data, bytes);
    return put_big_endian(at + 4 + bytes, crc32(0, at, 4 + (uInt)bytes), 4);
}

static void write_png(const char *name, const drawing *image)
{
    static const uint8_t colour_types[] = {0, 0, 4, 2, 6};
    uint8_t header[13] = {
        [3] = SIDE, [7] = SIDE, (uint8_t)(8 * image->bytes), colour_types[image->channels]};
    uint8_t rows[MOST_BYTES + SIDE] = {0};
    uint8_t *end = rows;
    for (int y = 0; y < SIDE; y++)
        end = put_row(end + 1, image, y);
    uint8_t packed[2 * MOST_BYTES];
    uLongf packed_bytes = sizeof packed;
    assert_int_equal(compress(packed, &packed_bytes, rows, (uLong)(end - rows)), Z_OK);
    uint8_t file[3 * MOST_BYTES] = "\x89PNG\r\n\x1a\n";
    end = put_chunk(file + 8, "IHDR", header, sizeof header);
    end = put_chunk(put_chunk(end, "IDAT", packed, packed_bytes), "IEND", header, 0);
    write_file(name, file, (size_t)(end - file));
}

static void write_grey_tiff(const char *name, const drawing *image)
{
    enum { FIELDS = 6, PIXELS_AT = 8 + 2 + 12 * FIELDS + 4 };
    unsigned bytes = (unsigned)image->bytes;
    const unsigned fields[FIELDS][2] = {{256, SIDE}, {257, SIDE},      {258, 8 * bytes},
                                        {262, 1},    {273, PIXELS_AT}, {279, PIXELS * bytes}};
    uint8_t file[PIXELS_AT + MOST_BYTES] = {'M', 'M', 0, '*', 0, 0, 0, 8, 0, FIELDS};
    uint8_t *end = file + 10;
    for (int i = 0; i < FIELDS; i++) // a tag, then one short
        end = put_big_endian(
            put_big_endian(end, (unsigned long)fields[i][0] << 48 | 3UL << 32 | 1, 8),
            fields[i][1] << 16, 4);
    end = file + PIXELS_AT;
    for (int y = 0; y < SIDE; y++)
        end = put_row(end, image, y);
    write_file(name, file, (size_t)(end - file));
}

// A bar of `ink` on `paper`, lying or standing as the class says, at a place that the index gives.
static drawing bar(int label, int index, int channels, int bytes, const unsigned *ink,
                   const unsigned *paper)
{
    drawing image = {channels, bytes, {{0}}};
    for (int at = 0; at < PIXELS; at++) {
        int across = (label ? at % SIDE : at / SIDE) - (1 + index % 2 * 3);
        memcpy(image.levels[at], across >= 0 && across < 2 ? ink : paper,
               (size_t)channels * sizeof *ink);
    }
    return image;
}

// ---- Parts --------------------------------------------------------------------------------------

// Makes a folder from words such as "train/cat:3", each for so many pictures in that subfolder.
static const char *lay_out(const char *layout)
{
    static int made;
    const char *root = formatted("layout%d", ++made);
    char folder[100];
    char count;
    for (int used; sscanf(layout, " %99[^:]:%c%n", folder, &count, &used) == 2; layout += used) {
        for (int i = 0; i < count - '0'; i++) {
            drawing image = bar(0, i, 1, 1, (unsigned[]){200}, (unsigned[]){0});
            write_png(formatted("%s/%s/%d.png", root, folder, i), &image);
        }
    }
    return root;
}

static const struct {
    const char *layout;
    const char *classes;
    int64_t count;     // of pictures in all parts
    int64_t predicted; // of those that a trained model is given
} layouts[] = {
    {"Train/a:4 Train/b:5 Test/a:1 Test/b:2", "a b", 12, 3},
    {"TRAINING/a:4 TRAINING/b:5 Testing/A:1 Testing/B:2", "a b", 12, 3},
    {"seg_train/a:4 seg_train/b:5 seg_test/a:1 seg_test/b:2", "a b", 12, 3},
    {"seg_train/seg_train/a:4 seg_train/seg_train/b:5 seg_test/seg_test/a:1 "
     "seg_test/seg_test/b:2 seg_pred/seg_pred:7",
     "a b", 12, 3},
    {"train/a:4 train/b:5 val/a:1 val/b:1 test/a:1 test/b:2", "a b", 14, 3},
    {"Training Set/a:4 Training Set/b:5 validation-data/a:1 validation-data/b:1", "a b", 11, 2},
    {"trainset/a:4 trainset/b:5 TestImages/b:2", "a b", 11, 2},
    {"train2017/images/a:4 train2017/images/b:5 val2017/images/a:2", "a b", 11, 2},
    {"archive/pets/train/a:4 archive/pets/train/b:5 archive/pets/valid/b:2", "a b", 11, 2},
    {"train/a:4 train/b:5 test:6", "a b", 9, 6},
    {"train/a:4 train/b:5 test/unknown:6", "a b", 9, 6},
    {"train/a:4 train/b:5 test/a:2 masks/a:3", "a b", 11, 2},
    {"train/a:4 train/b:5", "a b", 9, 9},
    {"train/train:4 train/car:5 test/train:2", "car train", 11, 2},
    {"train:4 car:5", "car train", 9, 9},
    {"train/steam:4 car/red:5", "car train", 9, 9},
    {"train:4 car:5 test:3", "car test train", 12, 12},
    {"train:4 test_tube:5", "test_tube train", 9, 9},
    {"trainer/x:4 contest/x:5", "contest trainer", 9, 9},
};

static void parts_are_told_from_classes(void **state)
{
    for (size_t i = 0; i < sizeof layouts / sizeof *layouts; i++) {
        print_message("%s\n", layouts[i].layout);
        const char *root = lay_out(layouts[i].layout);
        nn_dataset *data = read_dataset(*state, root, NULL);
        assert_int_equal(nn_dataset_count(data), layouts[i].count);
        nn_model *model = nn_model_create(data, "flatten,linear");
        const char *classes = nn_model_output_name(model, 0);
        for (int32_t j = 1; j < nn_model_output_count(model); j++)
            classes = formatted("%s %s", classes, nn_model_output_name(model, j));
        assert_string_equal(classes, layouts[i].classes);
        assert_int_equal(nn_dataset_count(nn_model_read_data(model, temporary_path(root), NULL)),
                         layouts[i].predicted);
    }
}

static void three_folders_are_three_parts(void **state)
{
    const char *root = lay_out("train/a:4 train/b:5 val/a:1 val/b:1 test/a:1 test/b:2 pred:1");
    nn_dataset *data = read_dataset(*state, root, NULL);
    assert_int_equal(nn_dataset_training_count(data), 9);
    assert_int_equal(nn_dataset_validation_count(data), 2);
    assert_contains(nn_dataset_warnings(data), "pred is passed over");
}

static void parts_without_classes_are_refused(void **state)
{
    nn_dataset_read(*state, temporary_path(lay_out("train:4 test:5")), NULL);
    assert_error(*state, NN_ERROR_FORMAT, "a subfolder for each class");
    nn_dataset_read(*state, temporary_path(lay_out("val/a:4 test/a:5")), NULL);
    assert_error(*state, NN_ERROR_FORMAT, "none to train on");
}

// ---- Learning -----------------------------------------------------------------------------------

typedef drawing (*artist)(int label, int index);

static void write_folder(const char *root, artist draw, const char *suffix)
{
    enum { TRAINING = 32, TEST = 8 };
    for (int i = 0; i < 2 * (TRAINING + TEST); i++) {
        drawing image = draw(i % 2, i / 2);
        const char *name = formatted("%s/%s/%d/%02d.%s", root, i < 2 * TRAINING ? "train" : "test",
                                     i % 2, i, suffix);
        (*suffix == 'p' ? write_png : write_grey_tiff)(name, &image);
    }
}

static drawing grey_bars(int label, int index)
{
    return bar(label, index, 1, 1, (unsigned[]){200}, (unsigned[]){30});
}

static void assert_learned(nn_context *nn, const char *root, const char *pretrained)
{
    nn_dataset *data = read_dataset(nn, root, NULL);
    nn_model *model = pretrained ? nn_model_adapt(data, pretrained) : nn_model_create(data, NULL);
    fit(model, data, 15);
    assert_near(stored_accuracy(nn, model, root), 1, 0, 0);
}

// By a network made for the data, by foreign ones, and by a model of ordinary pictures.
static void assert_learned_by_all(nn_context *nn, const char *root, artist draw, const char *suffix)
{
    write_folder(root, draw, suffix);
    assert_learned(nn, root, NULL);
    write_folder("ordinary", grey_bars, "png");
    nn_model_save(
        nn_model_create(read_dataset(nn, "ordinary", NULL), "flatten,linear:32,relu,linear"),
        temporary_path("ordinary.safetensors"));
    assert_learned(nn, root, temporary_path("ordinary.safetensors"));
    assert_learned(nn, root, write_foreign_network(nn, 1));
    assert_learned(nn, root, write_foreign_network(nn, 3));
}

static drawing deep_bars(int label, int index)
{
    return bar(label, index, 1, 2, (unsigned[]){1080}, (unsigned[]){1000});
}

static drawing deep_planes(int label, int index)
{
    unsigned level = (label ? 1080 : 1000) + (unsigned)index % 5;
    return bar(label, index, 1, 2, &level, &level);
}

static void sixteen_bit_levels_that_share_a_byte_are_learned(void **state)
{
    assert_learned_by_all(*state, "deep-bars", deep_bars, "png");
    assert_learned_by_all(*state, "deep-planes", deep_planes, "tif");
}

static drawing white_bars(int label, int index)
{
    return bar(label, index, 4, 1, (unsigned[]){255, 255, 255, 255},
               (unsigned[]){255, 255, 255, 0});
}

static drawing black_bars(int label, int index)
{
    return bar(label, index, 2, 1, (unsigned[]){0, 255}, (unsigned[]){0, 0});
}

static drawing white_black_and_grey_bars(int label, int index)
{
    unsigned grey = (unsigned[]){255, 0, 128}[index % 3];
    return bar(label, index, 2, 1, (unsigned[]){grey, 255}, (unsigned[]){grey, 0});
}

static void shapes_on_transparency_are_learned(void **state)
{
    assert_learned_by_all(*state, "white", white_bars, "png");
    assert_learned_by_all(*state, "black", black_bars, "png");
    assert_learned_by_all(*state, "mixed", white_black_and_grey_bars, "png");
}

static drawing bars_of_every_grey(int label, int index)
{
    unsigned grey = (unsigned)(index * 83 % 256);
    return bar(label, index, 2, 1, (unsigned[]){grey, 255}, (unsigned[]){grey, 0});
}

static void opacity_is_a_channel_if_no_backdrop_shows_every_shape(void **state)
{
    write_folder("greys", bars_of_every_grey, "png");
    assert_contains(nn_dataset_summary(read_dataset(*state, "greys", NULL)), "[2, 8, 8]");
    assert_learned(*state, "greys", NULL);
}

static void colour_in_one_picture_of_many_is_kept(void **state)
{
    drawing grey = grey_bars(0, 0);
    for (int i = 0; i < 300; i++)
        write_png(formatted("rare/%d/%03d.png", i % 2, i), &grey);
    assert_contains(nn_dataset_summary(read_dataset(*state, "rare", NULL)), "[1, 8, 8]");
    drawing red = bar(0, 0, 3, 1, (unsigned[]){200, 0, 0}, (unsigned[]){0, 0, 0});
    write_png("rare/0/002.png", &red);
    assert_contains(nn_dataset_summary(read_dataset(*state, "rare", NULL)), "[3, 8, 8]");
}

// ---- Files --------------------------------------------------------------------------------------

static void a_picture_is_known_by_its_content(void **state)
{
    assert_succeeded(run_command(
        "mkdir -p any/a any/b; cd " DATA "same; to=$OLDPWD/any; cp colour.webp $to/a/1.WEBP; "
        "cp colour.bmp $to/a/2.Bmp; cp colour.tif $to/a/3.tiff; cp colour.gif $to/a/4.png; "
        "cp colour.png $to/b/5; cp colour.webp $to/b/6.jpg.download; cp ../halves.jpg "
        "$to/b/7.jfif; "
        "echo BMW > $to/b/notes.txt; mkfifo $to/b/pipe.png"));
    nn_dataset *data = read_dataset(*state, "any", NULL);
    assert_int_equal(nn_dataset_count(data), 7);
    assert_contains(nn_dataset_warnings(data), "2, such as");
    nn_model *model = nn_model_create(data, NULL);
    double answers[6][2];
    nn_model_predict(model, data, 0, 6, &answers[0][0]);
    skip_without_library(*state);
    for (int i = 1; i < 6; i++)
        assert_close(answers[i][0], answers[0][0], 1e-6);
}

static void broken_pictures_are_named_and_left_out(void **state)
{
    write_folder("flawed", grey_bars, "png");
    assert_succeeded(run_command("cd flawed; truncate -s -20 train/0/10.png test/0/66.png; "
                                 ": > train/1/empty.png; echo '<html>' > train/1/page.jpg; "
                                 "ln -s nowhere train/1/lost.png"));
    nn_dataset_options options = default_options();
    options.validation = 0;
    nn_dataset *data = read_dataset(*state, "flawed", &options);
    const char *named[] = {"train/0/10.png", "test/0/66.png", "empty.png", "page.jpg", "lost.png"};
    for (int i = 0; i < 5; i++)
        assert_contains(nn_dataset_warnings(data), named[i]);
    assert_int_equal(nn_dataset_training_count(data), 63);
    nn_model *model = nn_model_create(data, NULL);
    fit(model, data, 15);
    assert_near(stored_accuracy(*state, model, "flawed"), 1, 0, 0);

    nn_dataset *fresh = nn_model_read_data(model, temporary_path("flawed/test/0"), NULL);
    assert_contains(nn_dataset_warnings(fresh), "66.png");
    double answers[8][2];
    assert_int_equal(nn_model_predict(model, fresh, 0, 8, &answers[0][0]), NN_OK);
    for (int i = 0; i < 8; i++)
        assert_true(i == 1 ? isnan(answers[i][0]) : answers[i][0] > 0.5);
    nn_model_read_data(model, temporary_path("flawed/test/0/66.png"), NULL);
    assert_error(*state, NN_ERROR_FORMAT, "66.png", "cut short");
}

// As samples, the pictures take 72 MB.
static void a_folder_need_not_fit_in_memory(void **state)
{
    for (int i = 0; i < 1100; i++) {
        drawing image = grey_bars(i % 2, i / 2);
        write_png(formatted("large/%d/%03d.png", i % 2, i), &image);
    }
    nn_dataset_options options = default_options();
    options.image_height = options.image_width = 9;
    nn_model_create(read_dataset(*state, "large", &options), NULL);
    skip_without_library(*state);
    output_within(64, "nntrain --data large --image-size 256x256 --epochs 1 --batch 4 --rate 0.01 "
                      "--model avgpool:32,flatten,linear --out large.safetensors");
    assert_string_equal(output_within(64, "nnrun large.safetensors large | grep -c '^1,large/1/'"),
                        "550\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(parts_are_told_from_classes),
        CONTEXT_TEST(three_folders_are_three_parts),
        CONTEXT_TEST(parts_without_classes_are_refused),
        CONTEXT_TEST(sixteen_bit_levels_that_share_a_byte_are_learned),
        CONTEXT_TEST(shapes_on_transparency_are_learned),
        CONTEXT_TEST(opacity_is_a_channel_if_no_backdrop_shows_every_shape),
        CONTEXT_TEST(colour_in_one_picture_of_many_is_kept),
        CONTEXT_TEST(a_picture_is_known_by_its_content),
        CONTEXT_TEST(broken_pictures_are_named_and_left_out),
        CONTEXT_TEST(a_folder_need_not_fit_in_memory),
    };
    return RUN_TESTS(tests);
}
