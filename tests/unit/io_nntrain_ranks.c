// nntrain --distributed, with several ranks on this machine.
#include "support/mpirun.h"
#include "support/support.h"
#include "support/tiny_models.h"

#include <nngrad/io.h>

// 103 samples are left for training, so the last batch of 3 goes to one rank alone.
#define TRAIN "nntrain --data table.csv --target y --batch 25 --rate 0.01 --json "
#define RANK TRAIN "--distributed "
#define PLAIN_MODEL "--model linear:8,tanh,linear "

static void write_table(const char *name, int shift)
{
    const char *text = "a,b,y\n";
    for (int i = 0; i < 129; i++)
        text = formatted("%s%.3f,%.3f,%s\n", text, sin(i + shift), cos(3 * i),
                         sin(i + shift) > cos(3 * i) ? "over" : "under");
    write_text(name, text);
}

static int set_up(void **state)
{
    write_table("table.csv", 0);
    return context_setup(state);
}

static void assert_same_weights(nn_context *nn, const char *got_name, const char *want_name)
{
    nn_arrays *got = nn_arrays_read(nn, temporary_path(got_name));
    nn_arrays *want = nn_arrays_read(nn, temporary_path(want_name));
    assert_true(nn_arrays_count(want) >= 4);
    for (int32_t i = 0; i < nn_arrays_count(want); i++) {
        const char *name = nn_arrays_name(want, i);
        assert_tensors_close(nn_arrays_tensor(got, name), nn_arrays_tensor(want, name), 1e-5);
    }
}

static double last_number(const char *json, const char *key)
{
    for (const char *later; (later = strstr(json + 1, "{\"epoch\""));)
        json = later;
    const char *found = strstr(json, formatted("\"%s\":", key));
    assert_non_null(found);
    return strtod(found + strlen(key) + 3, NULL);
}

static void ranks_give_the_weights_and_metrics_of_one_process(void **state)
{
    static const char *const options[] = {"--clip 0.5", "--accumulate 2 --schedule cosine"};
    for (int ranks = 2; ranks <= 3; ranks++) {
        command_result one = run_command(TRAIN PLAIN_MODEL "--epochs 3 --out one.safetensors %s",
                                         options[ranks - 2]);
        command_result many =
            run_command(MPIRUN "-n %d " RANK PLAIN_MODEL "--epochs 3 --out many.safetensors %s",
                        ranks, options[ranks - 2]);
        assert_succeeded(one);
        assert_succeeded(many);
        assert_same_weights(*state, "many.safetensors", "one.safetensors");
        assert_close(last_number(many.out, "loss"), last_number(one.out, "loss"), 1e-5);
        assert_close(last_number(many.out, "validation_loss"),
                     last_number(one.out, "validation_loss"), 1e-5);
        assert_close(last_number(many.out, "accuracy"), last_number(one.out, "accuracy"), 0);
        int lines = 0;
        for (const char *letter = many.out; *letter; letter++)
            lines += *letter == '\n';
        assert_int_equal(lines, 3); // rank 0 alone prints
    }
}

// Rows hold different numbers of tokens that count, and a rank may get none.
static void ranks_share_out_the_tokens_of_a_language_model(void **state)
{
#define TUNE                                                                                       \
    "nntrain --model llama --data pairs.jsonl --optimizer sgd --rate 0.1 --clip 0 --batch 4 "      \
    "--epochs 2 --length 64 --json "
    write_tiny_model("llama", "llama", NULL);
    const char *text = "";
    for (int i = 0; i < 23; i++)
        text = formatted("%s{\"prompt\": \"%d?\", \"completion\": \"%.*s\"}\n", text, i, 1 + i,
                         "abcdefghijklmnopqrstuvwxyz");
    write_text("pairs.jsonl", text);
    command_result one = run_command(TUNE "--out one");
    command_result many = run_command(MPIRUN "-n 3 " TUNE "--distributed --out many");
    assert_succeeded(one);
    assert_succeeded(many);
    assert_same_weights(*state, "many/adapter_model.safetensors", "one/adapter_model.safetensors");
    assert_close(last_number(many.out, "loss"), last_number(one.out, "loss"), 1e-5);
    assert_close(last_number(many.out, "validation_loss"), last_number(one.out, "validation_loss"),
                 1e-5);
}

static void batch_norm_and_dropout_train_on_uneven_shares(void **state)
{
    (void)state;
    command_result result = run_command(
        MPIRUN "-n 3 " RANK "--epochs 8 --model linear:16,batchnorm,relu,dropout:0.1,linear");
    assert_succeeded(result);
    assert_true(last_number(result.out, "accuracy") > 0.85);
}

static void a_rank_with_other_options_or_data_ends_the_job(void **state)
{
    (void)state;
    write_table("other.csv", 1);
    assert_refused(run_command(MPIRUN "-n 1 " RANK ": -n 1 " RANK "--seed 5"),
                   "ranks 0 and 1 differ in seed");
    assert_refused(
        run_command(
            MPIRUN
            "-n 1 " RANK
            ": -n 1 nntrain --distributed --data other.csv --target y --batch 25 --rate 0.01"),
        "differ in checksum of the data");
    assert_refused(run_command(MPIRUN "-n 1 " RANK
                                      ": -n 1 nntrain --distributed --data absent.csv --target y"),
                   "rank 1 failed: absent.csv");
}

#define SAVING PLAIN_MODEL "--optimizer sgd --checkpoint run.safetensors "

// Rank 1 of a job without end gets a signal, once there is a checkpoint.
static command_result run_until_signal(const char *name)
{
    write_text("doomed.sh",
               formatted("\"$@\" &\n"
                         "while kill -0 $! && [ ! -e run.safetensors ]; do sleep 0.01; done\n"
                         "kill -%s $!\n"
                         "wait $!\n",
                         name));
    const char *rank = RANK SAVING "--epochs 1000000";
    return run_command("rm -f run.safetensors; " MPIRUN "-n 1 %s : -n 1 sh doomed.sh %s", rank,
                       rank);
}

static void assert_resumes_on_three_ranks(nn_context *nn)
{
    const nn_array *history =
        nn_arrays_get(nn_arrays_read(nn, temporary_path("run.safetensors")), "history");
    assert_non_null(history);
    int epochs = (int)history->shape.sizes[0] + 3;
    command_result resumed = run_command(
        MPIRUN "-n 3 " RANK SAVING "--epochs %d --resume --out many.safetensors", epochs);
    assert_succeeded(resumed);
    assert_contains(resumed.err, "resuming from");
    assert_succeeded(run_command(TRAIN SAVING "--epochs %d --out one.safetensors", epochs));
    assert_same_weights(nn, "many.safetensors", "one.safetensors");
}

static void a_killed_job_resumes_with_another_number_of_ranks(void **state)
{
    assert_int_equal(run_until_signal("KILL").status, 128 + 9);
    assert_resumes_on_three_ranks(*state);
}

static void sigterm_to_one_rank_stops_all_at_a_checkpoint(void **state)
{
    command_result stopped = run_until_signal("TERM");
    assert_int_equal(stopped.status, 128 + 15);
    assert_contains(stopped.err, "resume it from run.safetensors");
    assert_resumes_on_three_ranks(*state);
}

#define TEST(test) cmocka_unit_test_setup_teardown(test, set_up, context_teardown)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(ranks_give_the_weights_and_metrics_of_one_process),
        TEST(ranks_share_out_the_tokens_of_a_language_model),
        TEST(batch_norm_and_dropout_train_on_uneven_shares),
        TEST(a_rank_with_other_options_or_data_ends_the_job),
        TEST(a_killed_job_resumes_with_another_number_of_ranks),
        TEST(sigterm_to_one_rank_stops_all_at_a_checkpoint),
    };
    if (run_command("test -e " BUILD_DIRECTORY "/lib/libnngrad-mpi.so && command -v mpirun")
            .status != 0) {
        puts("skipped: MPI is not there (Debian: libopenmpi-dev openmpi-bin)");
        return 77;
    }
    return RUN_TESTS(tests);
}
