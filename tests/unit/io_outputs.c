// nntrain and nnrun lose nothing: no file that was there, and no run that is stopped.
#include "io_helpers.h"

#define TRAIN "nntrain --data shop.csv --target price --ignore kind "

static int set_up(void **state)
{
    assert_succeeded(run_command("rm -rf ./*"));
    write_shop("shop.csv", 60);
    return context_setup(state);
}

static void earlier_outputs_are_kept_under_numbered_names(void **state)
{
    (void)state;
    const char *train = TRAIN "--epochs 2 --checkpoint run --plot curves.svg";
    assert_succeeded(run_command("%s && mkdir first && cp model.* run curves.svg first", train));
    assert_contains(output_of(run_command("%s --seed 1", train)),
                    "model.safetensors is kept as model.1.safetensors");
    assert_succeeded(run_command("%s --seed 2 --force && %s", train, train));
    assert_same_files("first/model.safetensors", "model.1.safetensors");
    assert_same_files("first/model.safetensors", "model.safetensors");
    assert_same_files("first/run", "run.1");
    assert_same_files("first/curves.svg", "curves.1.svg");
    assert_string_equal(
        output_of(run_command("LC_ALL=C ls -d model* run*")),
        "model.1.safetensors\nmodel.2.safetensors\nmodel.safetensors\nrun\nrun.1\nrun.2\n");

    assert_succeeded(
        run_command("for i in 1 2; do nnrun run shop.csv --output p.csv --id kind; done"));
    assert_same_files("p.csv", "p.1.csv");
}

static void any_other_file_is_refused_before_training(void **state)
{
    nn_save_weights(nn_linear(*state, 2, 2, NULL), temporary_path("weights.safetensors"));
    write_text("logo.svg", "<svg xmlns=\"http://www.w3.org/2000/svg\"/>\n");
    write_text("notes.csv", "price,size,weight\n1,2,3\n");
    assert_succeeded(run_command(TRAIN "--epochs 1 --out m --checkpoint run --plot c.svg && "
                                       "ln -s notes.csv link && mkdir copy && cp *.* m run copy"));
    static const char *const cases[] = {"--out notes.csv",
                                        "--out link --force",
                                        "--out weights.safetensors",
                                        "--out run",
                                        "--out c.svg",
                                        "--checkpoint notes.csv",
                                        "--checkpoint m",
                                        "--plot logo.svg",
                                        "--plot m",
                                        "--model ./m --plot m",
                                        "--model ./m --out m --force",
                                        "--weights m --out m",
                                        "--out new --plot ./new",
                                        "--out copy/new --checkpoint copy/../copy/new"};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        command_result result = run_command(TRAIN "%s", cases[i]);
        assert_refused(result, "would overwrite");
        assert_string_equal(result.out, "");
    }
    assert_refused(run_command(TRAIN "--checkpoint notes.csv --resume"), "notes.csv");
    assert_refused(run_command("nnrun m shop.csv --output notes.csv"), "would overwrite");
    assert_refused(run_command("nnrun m shop.csv --output run"), "would overwrite");
    assert_succeeded(run_command("for f in copy/*; do cmp $f ${f#copy/} || exit; done"));
}

static void an_array_that_is_an_input_is_not_written_over(void **state)
{
    nn_save_layer(nn_linear(*state, 2, 2, NULL), temporary_path("layer"));
    nn_save_tensor(nn_ones(*state, NN_F32, NN_SHAPE(1, 2)), temporary_path("x.npy"));
    assert_succeeded(run_command("for i in 1 2; do nnrun layer --input x.npy --output .; done"));
    assert_same_files("output.npy", "output.1.npy");
    assert_refused(run_command("nnrun layer --input output.npy --output ."), "would overwrite");
}

// The signal comes once 300 epochs are printed. sh would make a background job ignore SIGINT.
static command_result stopped_by(const char *signal, const char *options)
{
    return run_command(
        "rm -f pid; mkfifo lines; (head -n 300 >/dev/null; kill -%s $(cat pid); cat) <lines &"
        "sh -c 'echo $$ > pid; exec " TRAIN "--epochs 100000000 %s > lines'; "
        "status=$?; wait; rm lines; exit $status",
        signal, options);
}

static void a_stopped_run_saves_the_model_so_far(void **state)
{
    (void)state;
    static const struct {
        const char *signal;
        int status;
        const char *options;
    } cases[] = {
        {"INT", 130, ""}, {"TERM", 143, "--patience 100000000"}, {"TERM", 143, "--lora 2"}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        command_result result = stopped_by(cases[i].signal, cases[i].options);
        assert_int_equal(result.status, cases[i].status);
        assert_contains(result.out, "saved the model so far as model.safetensors");
        assert_contains(
            output_of(run_command("nnrun model.safetensors shop.csv --score; rm model.*")),
            "R² 0.9");
    }
}

static void a_reader_that_leaves_does_not_end_the_run(void **state)
{
    (void)state;
    assert_succeeded(
        run_command(TRAIN "--epochs 3000 | head -n 1; nnrun model.safetensors shop.csv"));
}

static nn_tensor stored_array(nn_context *nn, const char *path, const char *name)
{
    return nn_arrays_tensor(nn_arrays_read(nn, path), name);
}

// Version 0.1 wrote these after four epochs, and printed this RMSE for its twelve validation rows.
static void a_run_of_the_first_format_goes_on(void **state)
{
    static const char *const cases[][3] = {
        {"run.safetensors", "", "RMSE 4.558"},
        {"patient-run.safetensors", "--patience 50", "the same samples chose its epoch"}};
    for (int i = 0; i < 2; i++) {
        const char *stored = formatted(STORED "%s", cases[i][0]);
        const char *resume = formatted(TRAIN "--checkpoint run --resume --force %s", cases[i][1]);
        assert_contains(
            output_of(run_command("cp %s run; chmod u+w run; %s --epochs 4", stored, resume)),
            cases[i][2]);
        assert_tensors_close(stored_array(*state, temporary_path("model.safetensors"), "0.weight"),
                             stored_array(*state, stored, "model.0.weight"), 0);
        assert_contains(output_of(run_command("%s --epochs 6 && %s --epochs 9", resume, resume)),
                        "epoch 7/9");
        assert_tensors_close(
            nn_slice(stored_array(*state, temporary_path("run"), "history"), 0, 0, 4, 1),
            stored_array(*state, stored, "history"), 0);
        assert_refused(run_command("cp %s run; %s --seed 1", stored, resume),
                       "is from another run");
    }
}

// Version 0.1 read the codes as numbers, and the percentages and NA as categories.
static void a_run_of_the_first_format_reads_its_columns_as_it_did(void **state)
{
    (void)state;
    write_text("old.csv",
               "zip,cut,region,y\n00501,5%,NA,1.5\n10001,none,EU,2.5\n00501,5%,Asia,3.5\n"
               "20002,none,NA,0.5\n10001,none,EU,2\n");
    const char *train = "nntrain --data old.csv --target y --epochs 3 --force";
    assert_contains(
        output_of(run_command(
            "cp " STORED "codes-run.safetensors run; chmod u+w run; %s --checkpoint run --resume",
            train)),
        "epoch 3/3");
    assert_succeeded(run_command("%s --model " STORED "codes-run.safetensors", train));
}

#define TEST(test) cmocka_unit_test_setup_teardown(test, set_up, context_teardown)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(earlier_outputs_are_kept_under_numbered_names),
        TEST(any_other_file_is_refused_before_training),
        TEST(an_array_that_is_an_input_is_not_written_over),
        TEST(a_stopped_run_saves_the_model_so_far),
        TEST(a_reader_that_leaves_does_not_end_the_run),
        TEST(a_run_of_the_first_format_goes_on),
        TEST(a_run_of_the_first_format_reads_its_columns_as_it_did),
    };
    return RUN_TESTS(tests);
}
