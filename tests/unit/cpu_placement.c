// How many threads the CPU plugin takes, and on which CPUs, given mock machines and cgroups.
#include "support/support.h"
#include "topology.h"

static topology machine;
static placement chosen;

// The kernel numbers the first CPU of every core before any sibling.
static void make_machine(int cores, int siblings)
{
    machine = (topology){.cores = cores};
    for (int core = 0; core < cores; core++) {
        for (int sibling = 0; sibling < siblings; sibling++) {
            machine.cpus[machine.cpu_count++] = sibling * cores + core;
            machine.core_of[sibling * cores + core] = core;
        }
    }
}

static int threads_for(uint64_t cpus, int limit, int wanted)
{
    cpu_set_t mask;
    CPU_ZERO(&mask);
    for (int cpu = 0; cpu < 64; cpu++)
        if (cpus >> cpu & 1)
            CPU_SET(cpu, &mask);
    place_threads(&chosen, &machine, &mask, limit, wanted);
    return chosen.threads;
}

static int threads_under_quota(const char *quota)
{
    write_text("flat/proc/self/cgroup", "0::/\n");
    write_text("flat/sys/fs/cgroup/cpu.max", quota);
    make_machine(16, 1);
    return threads_for(0xffff, cgroup_cpu_limit(temporary_path("flat")), 0);
}

static void the_cgroup_quota_limits_the_default(void **state)
{
    (void)state;
    assert_int_equal(threads_under_quota("200000 100000\n"), 2);
    assert_false(chosen.covers_mask);
    assert_int_equal(threads_under_quota("50000 100000\n"), 1);
    assert_int_equal(threads_under_quota("250000 100000\n"), 3);
    assert_int_equal(threads_under_quota("6400000 100000\n"), 16);
    assert_int_equal(threads_under_quota("max 100000\n"), 16);
    assert_true(chosen.covers_mask);
}

static void a_quota_that_makes_no_sense_is_no_limit(void **state)
{
    (void)state;
    assert_int_equal(threads_under_quota(""), 16);
    assert_int_equal(threads_under_quota("200000 0\n"), 16);
    assert_int_equal(threads_under_quota("99999999999999999999999 1\n"), 16);
    assert_int_equal(cgroup_cpu_limit(temporary_path("nothing")), 0);
}

static void the_tightest_enclosing_group_counts(void **state)
{
    (void)state;
    write_text("nested/proc/self/cgroup", "0::/batch/job/step\n");
    write_text("nested/sys/fs/cgroup/batch/cpu.max", "800000 100000\n");
    write_text("nested/sys/fs/cgroup/batch/job/cpu.max", "300000 100000\n");
    write_text("nested/sys/fs/cgroup/batch/job/step/cpu.max", "max 100000\n");
    write_text("nested/sys/fs/cgroup/other/cpu.max", "100000 100000\n");
    assert_int_equal(cgroup_cpu_limit(temporary_path("nested")), 3);
}

// In a container the group's own folder is mounted at the top, whatever its name says.
static void version_1_is_read_too(void **state)
{
    (void)state;
    write_text("old/proc/self/cgroup", "5:cpuset:/small\n4:cpu,cpuacct:/docker/1f\n");
    write_text("old/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "400000\n");
    write_text("old/sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
    write_text("old/sys/fs/cgroup/cpu/small/cpu.cfs_quota_us", "100000\n");
    write_text("old/sys/fs/cgroup/cpu/small/cpu.cfs_period_us", "100000\n");
    assert_int_equal(cgroup_cpu_limit(temporary_path("old")), 4);
    write_text("old/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
    assert_int_equal(cgroup_cpu_limit(temporary_path("old")), 0);
}

static void threads_stay_inside_the_mask(void **state)
{
    (void)state;
    make_machine(16, 1);
    assert_int_equal(threads_for(1 << 2 | 1 << 3, 0, 0), 2);
    assert_int_equal(chosen.cpu_count, 2);
    assert_memory_equal(chosen.cpus, ((int[]){2, 3}), 2 * sizeof(int));
}

static void physical_cores_come_before_siblings(void **state)
{
    (void)state;
    make_machine(4, 2);
    assert_int_equal(threads_for(0xff, 0, 0), 4);
    assert_true(chosen.covers_mask);
    assert_memory_equal(chosen.cpus, ((int[]){0, 1, 2, 3, 4, 5, 6, 7}), 8 * sizeof(int));
    // CPUs 1 and 5 share a core; 6 is alone on another.
    assert_int_equal(threads_for(1 << 1 | 1 << 5 | 1 << 6, 0, 0), 2);
    assert_memory_equal(chosen.cpus, ((int[]){1, 6, 5}), 3 * sizeof(int));
}

static void a_count_that_is_asked_for_wins(void **state)
{
    (void)state;
    make_machine(4, 2);
    assert_int_equal(threads_for(0xff, 1, 8), 8);
    assert_true(chosen.covers_mask);
    assert_int_equal(threads_for(0xff, 0, 3), 3);
    assert_false(chosen.covers_mask);
    assert_int_equal(threads_for(0xff, 0, 9), 9);
    assert_false(chosen.covers_mask);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_cgroup_quota_limits_the_default),
                                       cmocka_unit_test(a_quota_that_makes_no_sense_is_no_limit),
                                       cmocka_unit_test(the_tightest_enclosing_group_counts),
                                       cmocka_unit_test(version_1_is_read_too),
                                       cmocka_unit_test(threads_stay_inside_the_mask),
                                       cmocka_unit_test(physical_cores_come_before_siblings),
                                       cmocka_unit_test(a_count_that_is_asked_for_wins)};
    return RUN_TESTS(tests);
}
