// nnprobe as a user runs it.
#include "support/mock.h"
#include "support/support.h"

// Python reads the JSON as `report`, with its plugins and devices by name and id.
#define assert_json(result, condition) check_json(HERE, result, condition)
static void check_json(place where, command_result result, const char *condition)
{
    write_text("report.json", result.out);
    write_text("check.py", formatted("import json\n"
                                     "report = json.load(open('report.json'))\n"
                                     "plugins = {p['name']: p for p in report['plugins']}\n"
                                     "devices = {d['id']: d for d in report['devices']}\n"
                                     "assert (%s), report\n",
                                     condition));
    check_command(where, run_command("python3 check.py"), NULL);
}

static void json_describes_the_cpu_and_every_plugin(void **state)
{
    (void)state;
    add_mock("old", "abi");
    command_result result = run_command("NN_BACKEND= NN_THREADS=1 nnprobe --json");
    assert_succeeded(result);
    assert_json(result, "report['selected'] == 'cpu:0' and (cpu := devices['cpu:0'])"
                        " and cpu['kind'] == 'cpu' and cpu['memory_bytes'] > 0 and cpu['name']"
                        " and cpu['isa'] and cpu['threads'] == 1 and len(cpu['cpus']) >= 1"
                        " and plugins['cpu']['loaded'] and plugins['cpu']['error'] is None"
                        " and not plugins['old']['loaded'] and 'ABI' in plugins['old']['error']"
                        " and plugins['old']['path'].endswith('/libnngrad-old.so')");
}

static void gpus_show_their_details_and_which_are_one_card(void **state)
{
    (void)state;
    add_mock("opencl", "discrete garbled");
    add_mock("vulkan", "software discrete");
    assert_json(run_command("nnprobe --json --backend auto"),
                "report['selected'] == 'vulkan:1' and (gpu := devices['vulkan:1'])"
                " and gpu['same_as'] == 'opencl:0' and gpu['name'] == 'Mock \"device\"'"
                " and gpu['vendor'] == 'A, B' and gpu['units'] == [1, {'f64': True}]"
                " and devices['vulkan:0']['kind'] == 'software'"
                " and 'not JSON' in devices['opencl:0']['details_error']");
    const char *text = run_command("NN_BACKEND=auto nnprobe | tr -s ' '").out;
    assert_contains(text, "* vulkan:1 Mock \"device\"\n kind gpu, discrete\n memory 6.0 GiB\n"
                          " same card as opencl:0\n vendor A, B\n");
    assert_contains(text, " cache 2.0 KiB\n");
}

static void a_backend_that_cannot_be_had_fails_after_the_report(void **state)
{
    (void)state;
    command_result result = run_command("NN_BACKEND=vulkan nnprobe --json");
    assert_refused(result, "NN_BACKEND=vulkan: no mock driver found");
    assert_json(result, "report['selected'] is None and 'cpu:0' in devices");
    assert_refused(run_command("NN_CPU_ISA=mmx NN_BACKEND=cpu nnprobe"), "mmx");
}

static void ops_tells_native_kernels_from_decomposed_ones(void **state)
{
    (void)state;
    add_mock("plain", "software");
    assert_json(run_command("nnprobe --json --ops"),
                "'conv' in devices['cpu:0']['native'] and (plain := devices['plain:0'])"
                " and 'conv' in plain['decomposed'] and 'matmul' in plain['native']"
                " and not set(plain['native']) & set(plain['decomposed'])");
    assert_contains(run_command("nnprobe --ops | tr -s ' '").out,
                    "decomposed conv conv_input_grad");
}

static void test_passes_a_right_device_and_fails_a_wrong_one(void **state)
{
    (void)state;
    add_mock("bad", "software wrong");
    command_result result = run_command("NN_MEMORY_LIMIT=2M nnprobe --json --test");
    assert_refused(result, "bad:0 failed the test: matmul");
    assert_json(result, "(test := devices['cpu:0']['test'])['passed']"
                        " and test['matmul_gflops'] > 0 and test['bandwidth_gbps'] > 0"
                        " and not devices['bad:0']['test']['passed']");
}

static void the_report_has_results_and_nothing_personal(void **state)
{
    add_mock("mock", "discrete wrong");
    write_text("Jo Smith/libnngrad-twin.so", "");
    add_mock("twin", "");
    write_text("nngrad-report.json", "an earlier one");
    command_result result = run_command(
        "NN_PLUGIN_PATH=\"$PWD/Jo Smith:$NN_PLUGIN_PATH\" NN_MEMORY_LIMIT=64M nnprobe --report");
    assert_succeeded(result);
    assert_contains(result.out, "nngrad-report.1.json");
    assert_string_equal(read_file(temporary_path("nngrad-report.json"), NULL), "an earlier one");
    result = run_command("cat nngrad-report.1.json");
    assert_json(result, "(cpu := devices['cpu:0'])['test']['matmul_gflops'] > 0"
                        " and cpu['conformance']['passed'] > 30"
                        " and cpu['conformance']['failed'] == 0"
                        " and (bad := devices['mock:0']['conformance'])['failed'] > 0"
                        " and any(case['result'] == 'failed' for case in bad['cases'])"
                        " and plugins['twin']['error'] == 'hidden by .../libnngrad-twin.so'"
                        " and report['system'].startswith('Linux')");
    const char *const personal[] = {temporary_path(""), BUILD_DIRECTORY, *state, "Smith",
                                    "0000:01:00.0"};
    for (size_t i = 0; i < sizeof personal / sizeof *personal; i++)
        assert_null(strstr(result.out, personal[i]));
}

static void the_command_line_is_checked(void **state)
{
    (void)state;
    assert_contains(run_command("nnprobe --help").out, "Usage: nnprobe");
    assert_contains(run_command("nnprobe --version").out, nn_version());
    assert_refused(run_command("nnprobe --jason"), "unknown option --jason");
    assert_refused(run_command("nnprobe --backend"), "needs a value");
    assert_refused(run_command("nnprobe cpu"), "unexpected argument");
    assert_refused(run_command("nnprobe >/dev/full"), "cannot write");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MOCK_TEST(json_describes_the_cpu_and_every_plugin),
        MOCK_TEST(gpus_show_their_details_and_which_are_one_card),
        MOCK_TEST(a_backend_that_cannot_be_had_fails_after_the_report),
        MOCK_TEST(ops_tells_native_kernels_from_decomposed_ones),
        MOCK_TEST(test_passes_a_right_device_and_fails_a_wrong_one),
        MOCK_TEST(the_report_has_results_and_nothing_personal),
        MOCK_TEST(the_command_line_is_checked),
    };
    return RUN_TESTS(tests);
}
