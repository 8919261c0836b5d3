// nntrain and nnrun, as a user runs them.
#include "io_helpers.h"
#include "support/mock.h"

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SIDE = 8, PIXELS = SIDE * SIDE };

// A noisy picture with a bright stripe, whose row is the class.
static void draw(int label, uint64_t *seed, uint8_t *pixels)
{
    for (int i = 0; i < PIXELS; i++)
        pixels[i] = (uint8_t)(100 * next_random(seed) + (i / SIDE == 3 * label ? 150 : 0));
}

static void write_idx_part(const char *stem, uint8_t count)
{
    uint8_t images[16 + 255 * PIXELS] = {0, 0, 8, 3, 0, 0, 0, count, 0, 0, 0, SIDE, 0, 0, 0, SIDE};
    uint8_t labels[8 + 255] = {0, 0, 8, 1, 0, 0, 0, count};
    uint64_t seed = count;
    for (int i = 0; i < count; i++) {
        labels[8 + i] = (uint8_t)(i % 3);
        draw(i % 3, &seed, images + 16 + i * PIXELS);
    }
    write_file(formatted("%s-images-idx3-ubyte", stem), images, 16 + (size_t)count * PIXELS);
    write_file(formatted("%s-labels-idx1-ubyte", stem), labels, 8 + (size_t)count);
}

static void write_idx(const char *folder)
{
    write_idx_part(formatted("%s/train", folder), 240);
    write_idx_part(formatted("%s/t10k", folder), 6);
}

static void idx_files_train_a_cnn_with_pytorchs_names(void **state)
{
    write_idx("idx");
    assert_succeeded(run_command("gzip idx/train*"));
    const char *command = "nntrain --model cnn --data idx --epochs 3 --batch 32 --json";
    const char *json =
        output_of(run_command("%s --seed 1 --out a.safetensors | tee lines", command));
    assert_string_equal(output_of(run_command("grep -c '^{\"epoch\": .*}$' lines; wc -l < lines")),
                        "3\n3\n");
    assert_close(last_member(json, "accuracy"), 1, 0);
    assert_true(last_member(json, "loss") < 0.5 && last_member(json, "seconds") > 0);
    nn_arrays *file = nn_arrays_read(*state, temporary_path("a.safetensors"));
    assert_int_equal(nn_arrays_count(file), 6);
    assert_shape(nn_arrays_tensor(file, "3.weight"), 64, 32, 3, 3);
    assert_shape(nn_arrays_tensor(file, "7.weight"), 3, 256);
    assert_string_equal(output_of(run_command("nnrun a.safetensors idx")),
                        "label\n0\n1\n2\n0\n1\n2\n");

    assert_succeeded(run_command("%s --seed 1 --out b.safetensors", command));
    assert_same_files("a.safetensors", "b.safetensors");
    assert_succeeded(
        run_command("%s --seed 2 --out b.safetensors && ! cmp ?.safetensors", command));
    assert_succeeded(run_command("nntrain --model linear:9,relu,linear:10 --data idx --epochs 1"));
    assert_shape(
        nn_arrays_tensor(nn_arrays_read(*state, temporary_path("model.safetensors")), "2.weight"),
        10, 9);
}

static void bad_input_is_named_and_writes_no_model(void **state)
{
    (void)state;
    write_idx("good");
    write_shop("shop.csv", 30);
    assert_succeeded(
        run_command("cp -r good cut; truncate -s 1000 cut/train-images*; cp -r good gone; "
                    "rm gone/t10k-labels*; cp -r good uneven; "
                    "cp good/t10k-labels* uneven/train-labels-idx1-ubyte; mkdir bare"));
    static const char *const cases[][2] = {
        {"--data nowhere", "nowhere: cannot open it: No such file"},
        {"--data cut", "cut/train-images-idx3-ubyte: is cut short"},
        {"--data gone", "t10k-labels-idx1-ubyte, gzipped or not, is missing"},
        {"--data uneven", "240 samples, but targets of shape [6]"},
        {"--data bare", "neither IDX files"},
        {"--data good --model conv:8,rellu", "layer 2, \"rellu\": unknown layer"},
        {"--data good --model conv:8,linear:3", "gets [8, 8, 8]: put flatten before it"},
        {"--data good --model flatten,linear:2", "2 outputs, but the data has 3 classes"},
        {"--data good --model maxpool:9", "window is larger"},
        {"--data good --model conv:x", "write it as conv:CHANNELS"},
        {"--data good --model relu,", "layer 2, \"\": unknown layer"},
        {"--data good --backend nonesuch", "nonesuch"},
        {"--data good --plot no/curves.svg", "no/curves.svg: cannot write it"},
        {"--data good --epochs 0", "--epochs"},
        {"--data good --resume", "--checkpoint"},
        {"--data shop.csv", "--target"},
        {"--data shop.csv --target prize", "no column \"prize\"; its columns are \"size\""},
        {"--data shop.csv --target kind --ignore wieght", "no column \"wieght\""},
        {"--data shop.csv --target kind --task regression", "line 2, column \"kind\""},
        {"--data shop.csv --target kind --model cnn", "needs [channels, height, width]"},
        {"--data shop.csv --target kind --checkpoint ./shop.csv", "would overwrite --data"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        assert_refused(run_command("nntrain --out never %s", cases[i][0]), cases[i][1]);
    assert_int_not_equal(access(temporary_path("never"), F_OK), 0);
    assert_refused(run_command("nnrun " DATA "plain.npz shop.csv"), "is no nngrad model");
    assert_contains(output_of(run_command("nntrain --help; nnrun --version")), "nnrun (nngrad)");
}

static void two_commands_go_from_a_spreadsheet_to_predictions(void **state)
{
    (void)state;
    write_shop("shop.csv", 300);
    write_text("new.csv", "id;colour;weight;size\nA1;red;2,5;8\nA2;blue;7;2\n");
    const char *told =
        output_of(run_command("nntrain --data shop.csv --target price --ignore kind"));
    assert_contains(told, "regression on \"price\"; 240 for training, 60 held out");
    assert_contains(told, "model: linear:64,relu,linear:64,relu,linear:1");
    assert_contains(told, "always guessing the mean");
    char *rest = (char *)output_of(run_command("nnrun model.safetensors - < new.csv | tail -n +2"));
    assert_near(strtod(rest, &rest), 129, 0, 1);
    assert_near(strtod(rest, &rest), 92, 0, 1);

    const char *json = output_of(run_command("nntrain --data shop.csv --target kind --ignore price "
                                             "--epochs 100 --json --plot curves.svg"));
    assert_true(last_member(json, "accuracy") > 0.93 && last_member(json, "baseline") < 0.7);
    assert_contains(json, "\"classes\": [{\"name\": \"cheap\"");
    assert_string_equal(output_of(run_command("nnrun model.safetensors new.csv --id id")),
                        "kind,id\ndear,A1\ncheap,A2\n");
    assert_contains(output_of(run_command("nnrun model.safetensors shop.csv --score")),
                    "on 300 samples");
    assert_refused(run_command("nnrun model.safetensors new.csv > /dev/full"), "No space left");
}

static void a_resaved_spreadsheet_gives_the_same_model(void **state)
{
    (void)state;
    write_shop("shop.csv", 50);
    const char *train = "nntrain --target price --epochs 2 --json";
    assert_true(
        last_member(output_of(run_command("%s --data shop.csv --out plain", train)), "rmse") > 0);
    assert_succeeded(run_command("(echo 'Our shop;;;;'; echo; sed -E 's/([^,]*),(.*)/\\2,\\1/' "
                                 "shop.csv | tr ,. ';,') | sed 's/$/\\r/' | "
                                 "iconv -t UTF-16 > excel.csv && %s --data excel.csv --out excel",
                                 train));
    assert_same_files("plain", "excel");
}

static void a_folder_of_pictures_trains_and_predicts(void **state)
{
    nn_arrays_read(*state, DATA "rgb.png");
    nn_arrays_read(*state, DATA "halves.jpg");
    skip_without_library(*state);
    assert_succeeded(
        run_command("mkdir -p pets/flat/more pets/tall pets/.cache; touch pets/tall/Thumbs.db; "
                    "for i in 1 2 3 4 5 6; do cp " DATA "halves.jpg pets/flat/more/$i.JPG; "
                    "cp " DATA "turned.jpg pets/tall/$i.jpeg; done; cp " DATA "rgb.png pets/tall"));
    command_result trained = run_command("nntrain --data pets --epochs 20 --image-size 8x12");
    assert_contains(output_of(trained),
                    "13 pictures of [3, 8, 12]; classification of \"class\" into 2");
    assert_contains(trained.err, "pets/tall/Thumbs.db");
    assert_string_equal(output_of(run_command("nnrun model.safetensors pets | sed -n '1,2p;8p'")),
                        "class,file\nflat,pets/flat/more/1.JPG\ntall,pets/tall/1.jpeg\n");
    assert_contains(output_of(run_command("nnrun model.safetensors " DATA "cmyk.jpg")), "\nflat,");

    // With no room in the cache, every epoch decodes the files again, to the same effect.
    nn_dataset_options options;
    nn_dataset_options_init(&options, sizeof options);
    options.image_height = 8;
    options.image_width = 12;
    options.cache_bytes = 0;
    nn_dataset *data = nn_dataset_read(*state, temporary_path("pets"), &options);
    nn_model *model = nn_model_create(data, NULL);
    nn_fit_options fit;
    nn_fit_options_init(&fit, sizeof fit);
    fit.epochs = 20;
    nn_fit(model, data, &fit);
    nn_model_save(model, temporary_path("uncached"));
    assert_same_files("model.safetensors", "uncached");
    assert_succeeded(run_command("truncate -s 200 pets/tall/3.jpeg"));
    nn_fit(model, data, &fit);
    assert_error(*state, NN_ERROR_FORMAT, "pets/tall/3.jpeg", "damaged");
}

// ---- Checkpoints --------------------------------------------------------------------------------

#define LONG_RUN                                                                                   \
    "nntrain --data idx --model conv:4,batchnorm,relu,flatten,dropout:0.2,linear --epochs 40 "     \
    "--batch 8 --accumulate 2 --schedule cosine --warmup 5 --patience 100 --json"

// Sends the signal some time after an epoch has ended, and returns the exit status.
static int run_until_signal(int number, double seconds)
{
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    const char *command =
        formatted("cd '%s' && exec " BUILD_DIRECTORY "/bin/" LONG_RUN
                  " --checkpoint run --resume --out resumed --plot resumed.svg 2>/dev/null",
                  temporary_path(""));
    pid_t child = fork();
    if (child == 0) {
        dup2(ends[1], STDOUT_FILENO);
        execl("/bin/sh", "sh", "-c", command, (char *)NULL);
        _exit(127);
    }
    close(ends[1]);
    char first;
    if (read(ends[0], &first, 1) == 1) {
        usleep((useconds_t)(1e6 * seconds));
        kill(child, number);
    }
    int status;
    waitpid(child, &status, 0);
    close(ends[0]);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

static void a_run_killed_at_random_ends_with_the_same_bits(void **state)
{
    (void)state;
    assert_succeeded(run_command("rm -rf idx"));
    write_idx("idx");
    double epoch = last_member(
        output_of(run_command(LONG_RUN " --out straight --plot straight.svg")), "seconds");
    static const int signals[] = {SIGKILL, SIGINT, SIGKILL, SIGTERM};
    uint64_t seed = (uint64_t)getpid();
    int stops = 0;
    for (int status = 1; status; stops++) {
        int number = signals[stops % 4];
        status = run_until_signal(number, 2 * epoch * next_random(&seed));
        assert_true(status == 0 || status == (number == SIGKILL ? -number : 128 + number));
    }
    assert_true(stops > 1);
    assert_same_files("straight", "resumed");
    assert_same_files("straight.svg", "resumed.svg");
    assert_contains(output_of(run_command("nnrun run idx --score")), "accuracy 100.00%");
    assert_refused(run_command(LONG_RUN " --checkpoint run --resume --batch 4"),
                   "its batch is 8, not 4");
    assert_refused(run_command(LONG_RUN " --checkpoint run --resume --freeze 0"),
                   "its number of trained parameters");
}

static void a_failure_leaves_the_last_good_checkpoint(void **state)
{
    write_shop("shop.csv", 100);
    const char *train = "nntrain --data shop.csv --target price --optimizer sgd --checkpoint last "
                        "--resume --out no";
    assert_refused(run_command("%s --rate 30 --model linear --epochs 99", train), "not finite");
    nn_arrays *file = nn_arrays_read(*state, temporary_path("last"));
    assert_true(nn_item(nn_arrays_tensor(file, "model.0.bias")) < INFINITY);
    assert_int_not_equal(access(temporary_path("no"), F_OK), 0);

    assert_succeeded(run_command("rm last; %s --epochs 1; cp last earlier", train));
    assert_refused(run_command("ulimit -f 8; %s --epochs 2", train), "last: cannot write it");
    assert_same_files("last", "earlier");
    assert_refused(run_command("%s --epochs 2 --precision bf16", train), "is fp32, not bf16");
    assert_succeeded(run_command("sed -i 2d shop.csv; truncate -s 999 earlier"));
    assert_refused(run_command("%s --epochs 2", train), "is from another run");
    assert_refused(run_command("%s --checkpoint earlier", train), "earlier: is cut short");
}

// The mocks are too slow to train on, so the move shows by being refused, and a limit ends the run.
static void a_large_job_asks_for_the_better_matrix_units(void **state)
{
    (void)state;
    add_mock("vulkan", "discrete");
    add_mock("opencl", "closed matrices");
    write_idx("idx");
    assert_refused(run_command("NN_BACKEND=auto NN_MEMORY_LIMIT=20M nntrain --data idx --epochs 1 "
                               "--model conv:256:3,conv:256:3,flatten,linear --batch 200"),
                   "staying on vulkan:0");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(idx_files_train_a_cnn_with_pytorchs_names),
        cmocka_unit_test(bad_input_is_named_and_writes_no_model),
        cmocka_unit_test(two_commands_go_from_a_spreadsheet_to_predictions),
        cmocka_unit_test(a_resaved_spreadsheet_gives_the_same_model),
        CONTEXT_TEST(a_folder_of_pictures_trains_and_predicts),
        cmocka_unit_test(a_run_killed_at_random_ends_with_the_same_bits),
        CONTEXT_TEST(a_failure_leaves_the_last_good_checkpoint),
        MOCK_TEST(a_large_job_asks_for_the_better_matrix_units),
    };
    return RUN_TESTS(tests);
}
