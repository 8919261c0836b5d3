// The shared runtime on made-up devices: how they are reported, and what keys their kernels.
#include "runtime/devices.h"
#include "runtime/blob.h"
#include "support/support.h"

#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define NOBODY 65534

static nn_device_entry reported[GPU_MAX_DEVICES];
static int reported_count;

static void add_device(void *self, const nn_device_entry *device)
{
    (void)self;
    nn_device_entry *copy = &reported[reported_count++];
    *copy = *device;
    copy->card = device->card ? formatted("%s", device->card) : NULL;
    copy->details = formatted("%s", device->details);
}

static void report(const gpu_description *devices, int32_t count)
{
    static gpu_device_list list;
    list.count = count;
    memcpy(list.devices, devices, count * sizeof *devices);
    reported_count = 0;
    assert_int_equal(gpu_report_devices(&(nn_host){.add_device = add_device}, &list), NN_OK);
    assert_int_equal(reported_count, count);
}

static gpu_description card(const char *driver)
{
    gpu_description device = {.name = "card", .uuid = {7}, .vendor = 0x1002, .no_matrix_units = ""};
    (void)snprintf(device.driver, sizeof device.driver, "%s", driver);
    return device;
}

static void software_devices_are_labelled(void **state)
{
    (void)state;
    gpu_description devices[] = {card("llvmpipe"), card("a \"quoted\" driver")};
    devices[0].software = true;
    report(devices, 2);
    assert_int_equal(reported[0].kind, NN_DEVICE_SOFTWARE);
    assert_null(reported[0].card);
    assert_int_equal(reported[1].kind, NN_DEVICE_GPU);
    assert_contains(reported[1].details, "\"vendor\": \"AMD\"");
    assert_contains(reported[1].details, "a \\u0022quoted\\u0022 driver");
}

static void one_card_under_two_drivers_is_one_card(void **state)
{
    (void)state;
    gpu_description devices[] = {card("radv"), card("amdvlk")};
    report(devices, 2);
    assert_string_equal(reported[0].card, reported[1].card);
    devices[1].uuid[0]++;
    for (int i = 0; i < 2; i++)
        gpu_set_pci_address(&devices[i], 0, 0x2d, 0, 1);
    report(devices, 2);
    assert_string_equal(reported[0].card, "0000:2d:00.1");
    assert_string_equal(reported[1].card, "0000:2d:00.1");
}

static void two_cards_with_one_uuid_stay_two(void **state)
{
    (void)state;
    report((gpu_description[]){card("radv"), card("radv")}, 2);
    assert_string_not_equal(reported[0].card, reported[1].card);
}

// In a child, which gives up the rights of root if it has them.
static void a_closed_device_node_is_named(void **state)
{
    (void)state;
    assert_int_equal(chmod(write_text("dev/dri/renderD128", ""), 0), 0);
    assert_succeeded(run_command("chmod a+rx . dev dev/dri"));
    pid_t child = fork();
    if (child == 0) {
        gpu_text message = {0};
        if (chdir(temporary_path("")) == 0 && (getuid() != 0 || setuid(NOBODY) == 0))
            gpu_explain_permissions(&message, "dev");
        _exit(!strstr(text_string(&message), "No permission to open dev/dri/renderD128"));
    }
    int status = -1;
    waitpid(child, &status, 0);
    assert_int_equal(status, 0);
}

static bool cached(const char *folder, gpu_digest key)
{
    gpu_blob found = gpu_cache_load(folder, key);
    free(found.bytes);
    return found.size > 0;
}

static void another_drivers_binary_is_not_used(void **state)
{
    (void)state;
    const char *folder = temporary_path("drivers");
    gpu_description older = card("radv 22.3");
    gpu_description newer = card("radv 22.4");
    gpu_cache_store(folder, gpu_device_digest(&older), (gpu_blob){(unsigned char[]){1, 2}, 2});
    assert_true(cached(folder, gpu_device_digest(&older)));
    assert_false(cached(folder, gpu_device_digest(&newer)));
}

static void trimming_removes_the_oldest_kernels_and_nothing_else(void **state)
{
    (void)state;
    const char *folder = temporary_path("full");
    static unsigned char bytes[1000];
    gpu_cache_store(folder, (gpu_digest){{1}}, (gpu_blob){bytes, sizeof bytes});
    write_file("full/notes", bytes, sizeof bytes);
    assert_succeeded(run_command("touch -d yesterday full/*"));
    gpu_cache_store(folder, (gpu_digest){{2}}, (gpu_blob){bytes, sizeof bytes});
    gpu_cache_trim(folder, 1500);
    assert_false(cached(folder, (gpu_digest){{1}}));
    assert_true(cached(folder, (gpu_digest){{2}}));
    assert_int_equal(access(temporary_path("full/notes"), F_OK), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(software_devices_are_labelled),
        cmocka_unit_test(one_card_under_two_drivers_is_one_card),
        cmocka_unit_test(two_cards_with_one_uuid_stay_two),
        cmocka_unit_test(a_closed_device_node_is_named),
        cmocka_unit_test(another_drivers_binary_is_not_used),
        cmocka_unit_test(trimming_removes_the_oldest_kernels_and_nothing_else),
    };
    return RUN_TESTS(tests);
}
