// Groups over MPI, with several ranks on this machine. The ranks are mpi/ranks.c.
#include "support/mock.h"
#include "support/mpirun.h"
#include "support/support.h"

#define RANKS BUILD_DIRECTORY "/tests/mpi-ranks "

static void ranks_end_with_the_weights_of_one_process(void **state)
{
    (void)state;
    assert_succeeded(run_command(MPIRUN "-n 2 " RANKS));
    assert_succeeded(run_command(MPIRUN "-n 3 " RANKS "f64"));
    assert_succeeded(run_command(MPIRUN "-n 3 " RANKS "'own communicator'"));
    assert_succeeded(run_command(MPIRUN "-n 2 " RANKS "buckets"));
}

static void the_example_learns(void **state)
{
    (void)state;
    assert_succeeded(run_command(MPIRUN "-n 3 " BUILD_DIRECTORY "/examples/data_parallel"));
}

static void a_cpu_rank_pairs_with_a_vulkan_rank(void **state)
{
    (void)state;
    int status = run_command("NN_BACKEND=vulkan nnprobe").status;
    if (status == 1) // it found no such device
        skip();
    assert_int_equal(status, 0);
    command_result result = run_command(MPIRUN "-n 1 " RANKS ": -n 1 env NN_BACKEND=vulkan " RANKS);
    assert_succeeded(result);
    assert_contains(result.out, "rank 1 on vulkan:");
}

static void running_statistics_are_averaged_and_draws_differ(void **state)
{
    (void)state;
    assert_succeeded(run_command(MPIRUN "-n 2 " RANKS "buffers"));
}

static void trouble_on_one_rank_reaches_the_others(void **state)
{
    (void)state;
    static const char *const troubles[][2] = {
        {"fails", "rank 0 on cpu:0: rank 1 failed: the disk is on fire"},
        {"'bad index'", "rank 0 on cpu:0: rank 1 failed: cross_entropy"},
        {"leaves", "rank 1 has left the group"},
        {"'other model'", "ranks 0 and 1 differ in their models"},
        {"'other data'", "ranks 0 and 1 differ in their data"},
    };
    for (size_t i = 0; i < sizeof troubles / sizeof *troubles; i++) {
        command_result result = run_command(MPIRUN "-n 2 " RANKS "%s", troubles[i][0]);
        assert_contains(result.out, troubles[i][1]);
        assert_int_equal(result.status, 1);
    }
    command_result result = run_command(MPIRUN "-n 1 " RANKS ": -n 1 env NN_BACKEND=absent " RANKS);
    assert_contains(result.out, "rank 0 on cpu:0: rank 1 failed: NN_BACKEND=absent");
    assert_int_equal(run_command(MPIRUN "-n 2 " RANKS "killed").status, 128 + 9);
}

static void ranks_take_the_gpus_of_their_machine_in_turn(void **state)
{
    (void)state;
    add_mock("vulkan", "software integrated integrated");
    const char *out = run_command("NN_BACKEND=auto " MPIRUN "-n 3 " RANKS "devices").out;
    assert_contains(out, "rank 0 on vulkan:1");
    assert_contains(out, "rank 1 on vulkan:2");
    assert_contains(out, "rank 2 on vulkan:1");
    assert_contains(run_command("NN_BACKEND=vulkan:0 " MPIRUN "-n 2 " RANKS "devices").out,
                    "rank 1 on vulkan:0");
}

static void every_rank_passes_over_a_slow_gpu(void **state)
{
    (void)state;
    add_mock("cpu", "processor gflops=100");
    add_mock("vulkan", "integrated gflops=4");
    const char *out = run_command("NN_CACHE_DIR= NN_BACKEND= " MPIRUN "-n 2 " RANKS "devices").out;
    assert_contains(out, "rank 0 on cpu:0: fine");
    assert_contains(out, "rank 1 on cpu:0: fine");
}

static void ranks_divide_whole_cores_within_the_quota(void **state)
{
    (void)state;
    static const char *const rows[][4] = {
        // Each rank's first CPU and count of them, the quota, and a rank's threads
        {"0 12", "0 12", "max 100000", "3"},
        {"0 32", "0 32", "400000 100000", "2"},
        {"0 16", "16 16", "600000 100000", "3"},
        {"0 8", "8 8", "max 100000", "4"},
    };
    for (size_t i = 0; i < sizeof rows / sizeof *rows; i++) {
        const char *const *row = rows[i];
        command_result result = run_command(
            MPIRUN "-n 1 " RANKS "cores '%s' '%s' : -n 1 " RANKS "cores '%s' '%s' | grep -c '%s'",
            row[0], row[2], row[1], row[2], formatted("\"threads\":%s,", row[3]));
        assert_string_equal(result.out, "2\n");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ranks_end_with_the_weights_of_one_process),
        cmocka_unit_test(the_example_learns),
        cmocka_unit_test(a_cpu_rank_pairs_with_a_vulkan_rank),
        cmocka_unit_test(running_statistics_are_averaged_and_draws_differ),
        cmocka_unit_test(trouble_on_one_rank_reaches_the_others),
        cmocka_unit_test(ranks_divide_whole_cores_within_the_quota),
        MOCK_TEST(every_rank_passes_over_a_slow_gpu),
        MOCK_TEST(ranks_take_the_gpus_of_their_machine_in_turn),
    };
    if (run_command("test -x " RANKS "&& command -v mpirun").status != 0) {
        puts("skipped: MPI is not there (Debian: libopenmpi-dev openmpi-bin)");
        return 77;
    }
    return RUN_TESTS(tests);
}
